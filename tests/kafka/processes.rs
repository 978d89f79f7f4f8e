//! `antifraude` and the `count` example as real processes.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use umavez_demo::audit::event_id;
use umavez_demo::kafka::{Reader, eventually};
use umavez_demo::process::{Service, free_address, get, metric};

use crate::fleet::*;
use crate::harness::*;

fn page(address: SocketAddr, path: &str) -> (u16, String) {
    eventually(|| get(address, path)).unwrap()
}

fn service(app: &App, provider_url: &str) -> Service {
    antifraude(app, provider_url, app.dir.path())
}

#[test]
fn an_outage_is_redriven_by_itself_and_a_replay_on_a_lost_disk_buys_nothing() {
    let mut run = Fleet::new(Job::Antifraude, 1);
    let pages = free_address().unwrap();
    run.instances[0].set("ANTIFRAUDE_LISTEN", pages.to_string()).start().unwrap();
    run.generator.send(500).unwrap();
    run.await_outputs(500);

    run.provider.set_down(true);
    run.generator.send(2000).unwrap();
    let mut letters = Reader::new(&CLUSTER, &run.app.dlq).unwrap();
    wait_for("a letter for each", || {
        letters.rows().unwrap().iter().filter_map(event_id).collect::<HashSet<_>>().len() >= 2000
    });
    wait_for("the breaker's gauge", || metric(&page(pages, "/metrics").1, "umavez_breaker_open") == 1.0);
    assert_eq!(["/healthz", "/readyz"].map(|path| page(pages, path).0), [200, 200]);
    assert!(run.provider.bill().calls < 1500, "{:?}", run.provider.bill());
    run.provider.set_down(false);
    let written = || metric(&page(pages, "/metrics").1, r#"umavez_records_total{outcome="written"}"#);
    wait_for("the redrive", || written() == 2500.0);
    assert!(run.finish(1, 0).redriven >= 2000);

    run.app.group().reset_to_earliest().unwrap();
    std::fs::remove_dir_all(run.state_dir(0)).unwrap();
    let calls = run.provider.bill().calls;
    run.instances[0].start().unwrap();
    run.finish(2, 0);
    assert_eq!(run.provider.bill().calls, calls);
}

#[test]
fn bounded_memory_under_a_backlog_of_large_records_and_a_provider_that_hangs() {
    let (app, silent) = (App::new(4), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let padding = "x".repeat(100_000);
    (0..6000)
        .for_each(|id| app.sender.send(&id.to_string(), format!(r#"{{"eventId":{id},"note":"{padding}"}}"#)).unwrap());
    app.sender.flush().unwrap();
    let (mut service, pages) =
        (service(&app, &format!("http://{}/", silent.local_addr().unwrap())), free_address().unwrap());
    service
        .set("ANTIFRAUDE_LISTEN", pages.to_string())
        .set("ANTIFRAUDE_ADAPT", "false")
        .set("ANTIFRAUDE_TIMEOUT", "1h")
        .set("ANTIFRAUDE_DEADLINE", "1h")
        .start()
        .unwrap();
    wait_for("every slot to be taken", || {
        get(pages, "/metrics").is_ok_and(|(_, page)| metric(&page, "umavez_calls_in_flight") == SLOTS as f64)
    });
    std::thread::sleep(Duration::from_secs(3));

    let peak_kib = memory_kib(&service, "VmHWM");
    assert!(peak_kib < 350 << 10, "{peak_kib} KiB for a backlog of 600 MB");
}

#[test]
fn a_state_directory_that_another_process_holds_is_refused() {
    let (app, pages) = (App::new(1), free_address().unwrap());
    let [mut first, mut second] = [(); 2].map(|()| service(&app, "http://127.0.0.1:1/"));
    first.set("ANTIFRAUDE_LISTEN", pages.to_string()).start().unwrap();
    wait_for("readiness", || get(pages, "/readyz").is_ok_and(|(status, _)| status == 200));
    second.start().unwrap();
    assert_eq!(second.wait().unwrap().code(), Some(1));
    assert!(second.log().contains("is locked by another process"), "{}", second.log());
    first.stop().unwrap();
}

#[test]
fn without_a_broker_it_is_alive_not_ready_and_stops_when_told() {
    let (app, pages) = (App::new(1), free_address().unwrap());
    let mut service = service(&app, "http://127.0.0.1:1/");
    service
        .set("ANTIFRAUDE_BROKERS", free_address().unwrap().to_string())
        .set("ANTIFRAUDE_LISTEN", pages.to_string())
        .start()
        .unwrap();
    wait_for("the complaint", || service.log().contains("Connection refused"));
    assert_eq!(["/healthz", "/readyz"].map(|path| page(pages, path).0), [200, 503]);
    service.stop().unwrap();
}

#[test]
fn local_state_never_runs_ahead_so_counts_are_exact_through_kills() {
    let mut fleet = Fleet::new(Job::Count, 1);
    let (group, keys) = (fleet.app.group(), (0..1000).map(|key| key.to_string()).collect::<Vec<_>>());
    for round in 0..6 {
        fleet.app.send(keys.iter().cycle().take(100_000).map(|key| (&**key, "")));
        let waiting = group.lag().unwrap();
        fleet.start(0);
        wait_for("a commit", || group.lag().unwrap() < waiting);
        // A stop saves to disk, which the kills after it must then agree with.
        if round % 3 == 0 { fleet.instances[0].stop().unwrap() } else { fleet.instances[0].kill() }
    }
    fleet.start(0);
    fleet.finish(1, 4);
}

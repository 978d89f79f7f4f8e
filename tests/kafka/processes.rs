//! `antifraude` and the `count` example as real processes.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use umavez_demo::audit::{Evidence, Report, audit, event_id};
use umavez_demo::kafka::{Reader, Sender, eventually};
use umavez_demo::process::{Service, Signal, free_address, get, metric};
use umavez_demo::provider::{Behaviour, Provider};
use umavez_demo::purchases::{Generator, Mix};

use crate::harness::*;

const ANTIFRAUDE: &str = env!("CARGO_BIN_EXE_antifraude");
const SLOTS: usize = 64;

struct Deployment {
    service: Service,
    provider: Provider,
    generator: Generator,
    output: Reader<'static>,
    app: App,
}

impl Deployment {
    fn new(mix: Mix) -> Self {
        let app = App::new(4);
        CLUSTER.create_topic(&app.output, 4, &[]).unwrap();
        let behaviour = Behaviour { latency: Duration::from_millis(20), ..Behaviour::default() };
        let provider = Provider::start(([127, 0, 0, 1], 0).into(), behaviour).unwrap();
        let mut service = service(&app, &provider.url());
        service.set("ANTIFRAUDE_BREAKER_REST", "1s").set("ANTIFRAUDE_REDRIVE_DELAY", "1s");
        // A starved test machine must not turn a slow answer into a second purchase.
        service.set("ANTIFRAUDE_TIMEOUT", "15s");
        let generator = Generator::new(Sender::new(&CLUSTER, &app.input).unwrap(), mix);
        Self { service, provider, generator, output: Reader::new(&CLUSTER, &app.output).unwrap(), app }
    }

    fn await_decisions(&mut self, count: usize) {
        wait_for("decisions", || {
            self.service.require_alive().unwrap();
            self.output.rows().unwrap().len() >= count
        });
    }

    fn finish(&mut self, generations: usize, kills: usize) -> Report {
        self.await_decisions(generations * self.generator.sent() as usize);
        self.app.await_no_lag();
        self.service.stop().unwrap();
        let report = audit(&Evidence {
            input: &self.app.read(&self.app.input, 0),
            output: self.output.rows().unwrap(),
            letters: &self.app.read(&self.app.dlq, 0),
            ledger: &self.provider.ledger(),
            generations,
            repeats_allowed: kills * 2 * SLOTS,
        });
        assert!(report.holds(), "{report:?}\n{}", self.service.log());
        report
    }
}

fn page(address: SocketAddr, path: &str) -> (u16, String) {
    eventually(|| get(address, path)).unwrap()
}

fn service(app: &App, provider_url: &str) -> Service {
    Service::antifraude(Path::new(ANTIFRAUDE), &CLUSTER.brokers, &app.id, provider_url, app.dir.path())
}

#[test]
fn once_in_order_and_paid_once_through_kills() {
    let mut run = Deployment::new(Mix { cards: 40, malformed: 0.005, ..Mix::default() });
    run.generator.send(12_000).unwrap();
    for kill in 1..=5 {
        run.service.start().unwrap();
        run.await_decisions(kill * 1500);
        run.service.kill();
    }
    run.service.start().unwrap();
    let report = run.finish(1, 5);
    assert!(report.duplicates > 0 && report.malformed > 0 && report.paid_again > 0, "{report:?}");
}

#[test]
fn one_owner_an_instance_frozen_past_its_session_commits_nothing_and_rejoins() {
    let mut run = Deployment::new(Mix::default());
    let mut other = service(&run.app, &run.provider.url());
    other.set("ANTIFRAUDE_STATE_DIR", run.app.dir.path().join("other")).set("ANTIFRAUDE_TIMEOUT", "15s");
    run.generator.send(6000).unwrap();
    run.service.set("ANTIFRAUDE_TIMEOUT", "5s").start().unwrap();
    run.await_decisions(1000);
    run.service.signal(Signal::STOP).unwrap();
    other.start().unwrap();
    run.await_decisions(6000);

    run.service.signal(Signal::CONT).unwrap();
    other.stop().unwrap();
    run.generator.send(500).unwrap();
    // What it starts on waking, before it learns of its loss, is allowed for like two more kills.
    run.finish(1, 3);
    let log = run.service.log();
    assert!(log.contains("the group went on without this instance") && !log.contains("the breaker opened"), "{log}");
}

#[test]
fn an_outage_is_redriven_by_itself_and_a_replay_on_a_lost_disk_buys_nothing() {
    let mut run = Deployment::new(Mix::default());
    let pages = free_address().unwrap();
    run.service.set("ANTIFRAUDE_LISTEN", pages.to_string()).start().unwrap();
    run.generator.send(500).unwrap();
    run.await_decisions(500);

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
    std::fs::remove_dir_all(run.app.dir.path().join("state")).unwrap();
    let calls = run.provider.bill().calls;
    run.service.start().unwrap();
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
        .set("ANTIFRAUDE_TIMEOUT", "1h")
        .set("ANTIFRAUDE_DEADLINE", "1h")
        .start()
        .unwrap();
    wait_for("every slot to be taken", || {
        get(pages, "/metrics").is_ok_and(|(_, page)| metric(&page, "umavez_calls_in_flight") == SLOTS as f64)
    });
    std::thread::sleep(Duration::from_secs(3));

    let status = std::fs::read_to_string(format!("/proc/{}/status", service.id().unwrap())).unwrap();
    let peak_kib: usize =
        status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap();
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
    let app = App::new(4);
    // Cargo builds the examples along with the tests of the whole workspace.
    let mut service = Service::new(
        &Path::new(ANTIFRAUDE).with_file_name("examples/count"),
        &[],
        "COUNT_",
        app.dir.path().join("log"),
    );
    service
        .set("COUNT_BROKERS", &CLUSTER.brokers)
        .set("COUNT_APPLICATION_ID", &app.id)
        .set("COUNT_STATE_DIR", app.dir.path());
    service.set("COUNT_INPUT_TOPIC", &app.input).set("COUNT_OUTPUT_TOPIC", &app.output);
    CLUSTER.create_topic(&app.output, 4, &[]).unwrap();
    let (group, keys) = (app.group(), (0..1000).map(|key| key.to_string()).collect::<Vec<_>>());
    for round in 0..6 {
        app.send(keys.iter().cycle().take(100_000).map(|key| (&**key, "")));
        let waiting = group.lag().unwrap();
        service.start().unwrap();
        wait_for("a commit", || group.lag().unwrap() < waiting);
        // A stop saves to disk, which the kills after it must then agree with.
        if round % 3 == 0 { service.stop().unwrap() } else { service.kill() }
    }
    service.start().unwrap();
    app.await_no_lag();
    service.stop().unwrap();

    let mut counts = HashMap::<_, usize>::new();
    for row in app.read(&app.output, 600_000) {
        let count = counts.entry(row.key).or_default();
        *count += 1;
        assert_eq!(row.value, count.to_string());
    }
    assert!(counts.values().all(|&count| count == 600));
}

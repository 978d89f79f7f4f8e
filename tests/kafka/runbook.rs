//! Each section of the runbook, with two instances under load, and then the audit.

use std::collections::HashSet;
use std::time::Duration;

use umavez_demo::audit::event_id;
use umavez_demo::kafka::Sender;
use umavez_demo::purchases::Generator;

use crate::commands::*;
use crate::fleet::*;
use crate::harness::*;

#[test]
fn every_section_of_the_runbook_has_a_test() {
    let tests = [include_str!("runbook.rs"), include_str!("erasure.rs")].concat();
    for title in RUNBOOK.lines().filter_map(|line| line.strip_prefix("## ")) {
        assert!(tests.contains(&format!("Runbook::open({title:?})")), "{title}");
    }
}

#[test]
fn the_provider_is_down() {
    let (mut book, mut fleet) =
        (Runbook::open("The provider is down"), Fleet::at_work(200, &[("ANTIFRAUDE_REDRIVE_DELAY", "1h")]));
    let load = fleet.begin_load();
    fleet.provider.set_down(true);
    fleet.app.read(&fleet.app.dlq, 100);
    assert_says(
        &book.follow(&fleet, &[]),
        &["2 member(s)", "@127.0.0.1", "breaker-open", "of which 5 are shown", "Times are in"],
    );

    book.follow(&fleet, &[]);
    // For the calls in flight.
    std::thread::sleep(Duration::from_secs(3));
    let standing = |fleet: &Fleet| (fleet.provider.bill().calls, fleet.app.read(&fleet.app.dlq, 0).len());
    let before = standing(&fleet);
    fleet.provider.set_down(false);
    fleet.restart(0);
    fleet.await_log(0, "calls are paused");
    std::thread::sleep(Duration::from_secs(3));
    let status = fleet.ask("status");
    assert_eq!((standing(&fleet), &status["paused"]), (before, &true.into()));
    assert!(sum(&status["partitions"], "lag") > 100 && sum(&status["partitions"], "oldest_waiting_ms") > 4 * 6000);
    assert_eq!(sum(&status["partitions"], "letters_waiting"), before.1 as u64);

    book.follow(&fleet, &[]);
    fleet.end_load(load);
    // A fresh purchase may have met a breaker that was still open.
    wait_for("no letter", || fleet.ask("dlq redrive --yes")["outcome"] == "nothing-to-do");
    assert!(fleet.finish(1, 0).redriven >= 100);
}

#[test]
fn a_poison_record() {
    let (mut book, mut fleet) =
        (Runbook::open("A poison record"), Fleet::at_work(200, &[("ANTIFRAUDE_LOG", "info,umavez::steps=trace")]));
    let load = fleet.begin_load();
    fleet.provider.refuse(Some("refused-1"));
    fleet.app.send_to(1, "card-secret", r#"{"eventId":"refused-1","note":"payload\u001b"}"#);
    fleet.app.send_to(1, "card-secret", r#"{"eventId":"refused-1","note":"payload\u001b"}"#);
    fleet.app.send_to(2, "card-secret", "payload\x1b[2J");
    let letters = fleet.app.read(&fleet.app.dlq, 2);
    let named =
        format!("running partition={} offset={}\n", letters[0].partition, letters[0].header("__streams.errors.offset"));
    assert!(fleet.instances.iter().any(|it| it.log().contains(&named)));
    let place =
        |partition| format!("{partition}:{}", letters.iter().find(|it| it.partition == partition).unwrap().offset);
    for line in [
        "dlq list",
        &format!("dlq show {}", place(2)),
        "explain refused-1",
        "dlq list --json",
        "explain refused-1 --json",
    ] {
        let said = fleet.say(line).with_status(0);
        assert!(
            !said.contains("card-secret") && !said.contains("payload\\") && !said.contains("payload\x1b"),
            "{said}"
        );
    }
    assert_says(&fleet.say(&format!("dlq show {} --payload", place(2))).with_status(0), &[r"payload\u{1b}[2J"]);
    let variables = [("LETTER", &*place(1)), ("EVENT_ID", "refused-1")];
    assert_says(&book.follow(&fleet, &variables), &["refused", "unreadable", "2 letter(s)", "key: card-secret"]);

    fleet.provider.refuse(None);
    book.follow(&fleet, &variables);
    let (story, score) = (fleet.ask("explain refused-1"), fleet.provider.ledger()["refused-1"][0]);
    let each = |rows: &str, field: &str| {
        story[rows].as_array().unwrap().iter().map(|row| row[field].clone()).collect::<Vec<_>>()
    };
    assert_eq!(each("records", "part"), ["first", "duplicate"]);
    assert_eq!(
        (each("answers", "answer"), each("dead_letters", "state")),
        (vec![score.into()], vec!["redriven".into()])
    );
    assert_eq!(each("decisions", "decision"), [if score < 70.0 { "approved" } else { "flagged" }]);
    book.follow(&fleet, &[]);
    assert_eq!(fleet.ask("dlq list --settled --error UNREADABLE")["letters"][0]["state"], "discarded");
    assert_eq!(fleet.ask("dlq redrive --yes")["outcome"], "nothing-to-do");

    // The pause stands in for the record's hanging every instance.
    fleet.ask("pause");
    fleet.app.send_to(3, "card-secret", r#"{"eventId":"hangs"}"#);
    let poison = fleet.app.read(&fleet.app.input, 0).into_iter().find(|row| row.value.contains("hangs")).unwrap();
    assert_says(
        &book.follow(&fleet, &[("PARTITION", "3"), ("OFFSET", &poison.offset.to_string())]),
        &["Up to 1 record(s)", "Done"],
    );
    fleet.ask("resume");
    fleet.end_load(load);
    fleet.given_up.insert("hangs".into());
    fleet.finish(1, 0);
    assert!(!fleet.provider.ledger().contains_key("hangs"));
    [
        ("explain Refused-1", 4),
        ("dlq show 1:999999", 4),
        ("skip -p 9 --offset 1", 2),
        ("dlq list --since 01/02/2027", 2),
    ]
    .into_iter()
    .for_each(|(line, status)| _ = fleet.say(line).with_status(status));
}

#[test]
fn the_threshold_was_wrong() {
    let (mut book, mut fleet) = (Runbook::open("The threshold was wrong"), Fleet::at_work(1000, &[]));
    let (trial, scores) = (format!("{}.trial", fleet.app.id), fleet.provider.ledger());
    let would_change = scores.values().filter(|score| (50.0..70.0).contains(&score[0])).count();
    fleet.provider.refuse(Some("unscored"));
    fleet.app.send_to(0, "card", r#"{"eventId":"unscored"}"#);
    fleet.app.read(&fleet.app.dlq, 1);
    let calls = fleet.provider.bill().calls;
    let verdict =
        format!("{would_change} decision(s) would change, {} would not, and 1 could not", 1000 - would_change);
    assert_says(
        &book.follow(&fleet, &[("TRIAL_TOPIC", &trial)]),
        &[&verdict, "approved -> flagged", "unscored", "no stored answer"],
    );
    let tried = fleet.app.read(&trial, 1000);
    assert!(tried.len() == 1000 && tried.iter().all(|row| row.value.contains(r#""threshold":50"#)));
    assert_eq!(tried.iter().filter(|row| row.header("umavez.trial.verdict") == "changed").count(), would_change);
    fleet.say(&format!("replay --from-start --output-topic {} --yes", fleet.app.output)).with_status(2);
    let effect = &fleet.ask("replay --from-offset 0 --dry-run")["effect"];
    assert_eq!(["events", "cached", "calls"].map(|field| effect[field].as_u64().unwrap()), [1001, 1000, 1]);
    assert_says(&fleet.say("replay --from-start").with_status(3), &["--yes"]);
    assert_eq!((fleet.provider.bill().calls, fleet.outputs()), (calls, 1000));

    fleet.replayed_before = Some(jiff::Timestamp::now().as_millisecond());
    let load = fleet.begin_load();
    let under_load = fleet.ask(&format!("replay --from-start --output-topic {trial} --yes"));
    assert!(under_load["effect"]["changed"] == 0 && under_load["effect"]["same"].as_u64() >= Some(1000));
    assert_says(&book.follow(&fleet, &[]), &["dry run", "Done"]);
    assert_eq!(fleet.ask("replay --from 1h --yes")["outcome"], "nothing-to-do");
    fleet.end_load(load);
    fleet.given_up.insert("unscored".into());
    fleet.finish(2, 0);
}

#[test]
fn a_disk_is_lost() {
    let (mut book, mut fleet) = (Runbook::open("A disk is lost"), Fleet::at_work(500, &[]));
    let load = fleet.begin_load();
    fleet.instances[1].kill();
    std::fs::remove_dir_all(fleet.state_dir(1)).unwrap();
    fleet.restart(1);
    assert_says(
        &book.follow(&fleet, &[]),
        &["0 problem(s)", "it has 1 replica(s)", "takes connections", "In all: lag"],
    );
    assert_says(&fleet.say("skip --lost-changelog --yes").with_status(3), &["Stop every instance"]);
    fleet.end_load(load);
    fleet.finish(1, 1);

    CLUSTER.delete_topics(&fleet.app.internal("changelog")).unwrap();
    fleet.start(0);
    assert!(!fleet.instances[0].wait().unwrap().success());
    fleet.await_log(0, "--lost-changelog");
    book.follow(&fleet, &[]);
    fleet.start_all();
    let sent = fleet.generator.sent() as usize;
    fleet.app.send([("card", r#"{"eventId":"after"}"#)]);
    fleet.await_outputs(sent + 1);
    fleet.finish(1, 1);
}

#[test]
fn retention_took_unprocessed_records() {
    let (mut book, mut fleet) = (Runbook::open("Retention took unprocessed records"), Fleet::at_work(200, &[]));
    fleet.stop_all();
    let gone = ["gone-1", "gone-2"].map(String::from);
    gone.iter().for_each(|id| fleet.app.send_to(0, "card", &format!(r#"{{"eventId":"{id}"}}"#)));
    fleet.deleted_input = fleet.app.read(&fleet.app.input, 0).into_iter().filter(|row| row.partition == 0).collect();
    fleet.app.delete_input_before(fleet.app.group().positions().unwrap()[0].1);
    let load = fleet.begin_load();
    fleet.start(0);
    assert!(!fleet.instances[0].wait().unwrap().success());
    let advice = "antifraude skip --partition 0 --to-earliest";
    fleet.await_log(0, advice);
    assert_says(&fleet.say("check").with_status(1), &[advice]);
    assert_says(&book.follow(&fleet, &[]), &["Up to 2 record(s)", "No instance is running"]);
    fleet.start_all();
    fleet.end_load(load);
    fleet.given_up.extend(gone);
    fleet.finish(1, 0);
}

/// Every purchase so far comes again, by the input's present number of partitions, and some new ones.
fn send_all_again(fleet: &mut Fleet) {
    let sent = fleet.generator.sent();
    fleet.generator = Generator::new(Sender::new(&CLUSTER, &fleet.app.input).unwrap(), clean());
    fleet.send(sent + 200);
}

#[test]
fn more_partitions() {
    let (mut book, mut fleet) = (Runbook::open("More partitions"), Fleet::at_work(1000, &[]));
    assert_says(&fleet.say("grow --to 6 --yes").with_status(3), &["stop every instance"]);
    fleet.stop_all();
    fleet.send(1);
    assert_says(&fleet.say("grow --to 6 --yes").with_status(3), &["has a lag of"]);
    fleet.start(0);
    fleet.finish(1, 0);
    assert_says(&book.follow(&fleet, &[]), &["From 4 to 6", "Done"]);
    assert_eq!(fleet.ask("grow --to 6 --yes")["outcome"], "nothing-to-do");
    fleet.start_all();
    send_all_again(&mut fleet);
    assert!(fleet.finish(1, 0).duplicates > 1000);
    let used: HashSet<_> = fleet.app.read(&fleet.app.input, 0).iter().map(|row| row.partition).collect();
    assert_eq!(used.len(), 6);

    let original = fleet.app.read(&fleet.app.input, 0).into_iter().find(|row| row.partition == 5).unwrap();
    fleet.start(0);
    // Where this key goes among six partitions, and among seven.
    [3, 4].into_iter().for_each(|partition| fleet.app.send_to(partition, "abc", r#"{"eventId":"twice"}"#));
    fleet.given_up.insert("twice".into());
    fleet.app.await_no_lag();
    fleet.app.grow_input(7);
    fleet.await_log(0, "antifraude grow");
    assert!(!fleet.instances[0].wait().unwrap().success());
    let erasure = Said::by(fleet.command("forget --key abc --yes").env("ANTIFRAUDE_ERASURE_KEY", SECRET));
    assert_says(&erasure.with_status(3), &["antifraude grow"]);
    assert_says(&book.follow(&fleet, &[]), &["From 6 to 7", "has grown already. 1 event(s)", "  twice", "Done"]);
    fleet.start_all();
    send_all_again(&mut fleet);
    fleet.finish(1, 0);
    let story = fleet.ask(&format!("explain {}", event_id(&original).unwrap()));
    assert_eq!(["origins", "answers", "decisions"].map(|rows| story[rows].as_array().unwrap().len()), [1, 1, 1]);
}

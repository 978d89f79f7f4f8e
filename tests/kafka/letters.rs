//! Dead letters that an operator redrives.

use std::process::Stdio;

use umavez_demo::kafka::Row;

use crate::fleet::*;
use crate::harness::*;

const BY_HAND: [(&str, &str); 1] = [("ANTIFRAUDE_REDRIVE", "false")];

/// Leaves the provider up again.
fn make_letters(fleet: &mut Fleet, count: u64) {
    fleet.provider.set_down(true);
    fleet.send(count);
    fleet.app.await_no_lag();
    fleet.app.read(&fleet.app.dlq, count as usize);
    fleet.provider.set_down(false);
}

#[test]
fn a_malformed_record_near_the_size_limit_goes_round_100_times_unchanged() {
    let fleet = Fleet::at_work(20, &[]);
    let mut random = fastrand::Rng::with_seed(1);
    let value: String = std::iter::repeat_with(|| random.alphanumeric()).take(999_000).collect();
    let headers =
        rdkafka::message::OwnedHeaders::new().insert(rdkafka::message::Header { key: "own", value: Some("kept") });
    fleet
        .app
        .sender
        .send_with(|record| record.partition(0).key("card").payload(value.as_bytes()).headers(headers))
        .unwrap();
    fleet.app.sender.flush().unwrap();
    let mut reader = umavez_demo::kafka::Reader::new(&CLUSTER, &fleet.app.dlq).unwrap();
    for round in 0..=100 {
        wait_for("the next letter", || reader.rows().unwrap().len() > round);
        if round < 100 {
            let (offset, way) = (reader.rows().unwrap()[round].offset, ["", " --to-source"][round % 2]);
            assert_eq!(
                fleet.ask(&format!("dlq redrive --letter 0:{offset} --yes --wait 0s{way}"))["effect"]["total"],
                1
            );
        }
    }
    let letters = reader.rows().unwrap();
    let is_whole = |letter: &Row| letter.value == value && letter.key == "card" && letter.header("own") == "kept";
    assert!(letters.len() == 101 && letters.iter().all(is_whole));
    let shape = |letter: &Row| (letter.header_count, letter.header("__streams.errors.offset").to_owned());
    assert!(letters.iter().all(|letter| shape(letter) == shape(&letters[0])));
    assert_eq!(letters[100].header("umavez.redrives"), "100");
    assert_eq!(fleet.app.read(&fleet.app.input, 0).iter().filter(|row| row.value == value).count(), 51);
    assert_eq!(fleet.ask("dlq list")["summary"]["total"], 1);
}

#[test]
fn once_kills_in_the_middle_of_a_redrive_give_one_decision_each() {
    for way in ["", " --to-source"] {
        let mut fleet = Fleet::at_work(100, &BY_HAND);
        make_letters(&mut fleet, 4000);
        let line = format!("dlq redrive --yes{way}");
        let mut command = fleet.command(&line).stdout(Stdio::null()).spawn().unwrap();
        for instance in 0..2 {
            fleet.await_outputs(500 + 700 * instance);
            _ = command.kill();
            fleet.restart(instance);
        }
        command.wait().unwrap();
        // Copies that met an open breaker are letters again.
        wait_for("every decision", || fleet.say(&line).status == 0 && fleet.outputs() >= 4100);
        assert_eq!(fleet.finish(1, 2).redriven, 4000);
        assert_eq!(fleet.ask("dlq list")["summary"]["total"], 0);
    }
}

#[test]
fn once_a_replay_over_waiting_letters_decides_each_once() {
    let mut fleet = Fleet::at_work(100, &[("ANTIFRAUDE_REDRIVE_DELAY", "1h")]);
    make_letters(&mut fleet, 500);
    // A new process has a closed breaker.
    fleet.stop_all();
    assert_eq!(fleet.ask("dlq redrive --partition 0,1 --yes")["outcome"], "ordered");
    assert_eq!(fleet.ask("replay --from-start --yes")["effect"]["calls"], 500);
    fleet.start_all();
    fleet.await_outputs(700);
    wait_for("no letter", || fleet.ask("dlq redrive --yes")["outcome"] == "nothing-to-do");
    fleet.app.await_no_lag();
    fleet.stop_all();
    let output = fleet.app.read(&fleet.app.output, 700);
    let replayed =
        output.iter().filter(|row| row.header("umavez.generation") == "1").filter_map(umavez_demo::audit::event_id);
    assert_eq!((output.len(), replayed.collect::<std::collections::HashSet<_>>().len()), (700, 600));
    assert_eq!(fleet.provider.bill().billed, 600);
}

#[test]
fn filters_choose_exactly_their_letters() {
    let mut fleet = Fleet::at_work(20, &BY_HAND);
    fleet.provider.set_down(true);
    let purchases = ["a1", "b1", "a2", "b2", "a3"].map(|id| (&id[..1], format!(r#"{{"eventId":"{id}"}}"#)));
    for (count, (key, value)) in purchases.iter().enumerate() {
        fleet.app.send_to(0, key, value);
        fleet.app.read(&fleet.app.dlq, count + 1);
    }
    fleet.app.send_to(0, "a", "not JSON");
    let third = fleet.app.read(&fleet.app.dlq, 6)[2].timestamp.unwrap();
    fleet.provider.set_down(false);
    let ids = |line: &str| {
        let listed = fleet.ask(format!("dlq list {line}").trim_end());
        listed["letters"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].as_str().unwrap_or("-"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    for (filter, expected) in [
        ("--key a", "a1 a2 a3 -"),
        ("--key-hex 62", "b1 b2"),
        ("--key a --class Transient", "a1 a2 a3"),
        ("--id b2 --id a1", "a1 b2"),
        ("--error unreadable,refused", "-"),
        (&format!("--since {third} --key b"), "b2"),
        (&format!("--until {third}"), "a1 b1"),
        ("--partition 1", ""),
    ] {
        assert_eq!(ids(filter), expected, "{filter}");
    }
    fleet.ask("dlq discard --id a2 --yes");
    assert_eq!(fleet.ask("dlq redrive --key a --class transient --yes")["effect"]["total"], 2);
    assert_eq!(ids(""), "b1 b2 -");
    fleet.await_outputs(22);
    fleet.given_up.extend(["b1", "b2", "a2"].map(String::from));
    fleet.finish(1, 0);
    assert_eq!(fleet.outputs(), 22);
}

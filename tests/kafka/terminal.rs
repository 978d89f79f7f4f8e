//! What a person at a terminal meets: the question, waiting, Ctrl-C, and the narrower options.

use std::io::Write;
use std::process::{Command, Stdio};

use umavez_demo::kafka::{Reader, Sender};

use crate::fleet::*;
use crate::harness::*;

fn orders_topic(fleet: &Fleet) -> String {
    format!("{}-umavez-orders", fleet.app.id)
}

#[test]
fn a_change_is_asked_for_and_can_be_left_or_interrupted_and_run_again() {
    let mut fleet = Fleet::at_work(100, &[]);
    let mut orders = Reader::new(&CLUSTER, &orders_topic(&fleet)).unwrap();
    for (answer, status, given) in [("\n", 3, 0), ("Yes\n", 0, 1)] {
        let line = format!("{} replay --from-start --partition 1", fleet.instances[0].program().display());
        let mut terminal = fleet.instances[0].with_settings("script".as_ref());
        let mut child =
            terminal.args(["-qec", &line, "/dev/null"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut keys = child.stdin.take().unwrap();
        keys.write_all(answer.as_bytes()).unwrap();
        let ended = child.wait_with_output().unwrap();
        assert_says(&String::from_utf8_lossy(&ended.stdout), &["will be decided again", "Go on? [y/N]"]);
        assert_eq!((ended.status.code(), orders.rows().unwrap().len()), (Some(status), given));
    }
    let generations =
        |fleet: &Fleet| [0, 1].map(|it| fleet.ask("status")["partitions"][it]["generation"].as_u64().unwrap());
    assert_eq!(generations(&fleet), [0, 1]);
    assert_says(&fleet.say("replay --from 1h -p 0 --zone -03:00 --dry-run").with_status(0), &["UTC-03"]);
    assert_says(&fleet.say("status --stream other").with_status(2), &[&fleet.app.input]);

    fleet.ask("pause");
    let end = CLUSTER.extents(&fleet.app.input).unwrap()[0].1;
    (0..3).for_each(|id| fleet.app.send_to(0, "card", &format!(r#"{{"eventId":"waits-{id}"}}"#)));
    wait_for("their admission", || fleet.ask("status")["partitions"][0]["lag"] == 3);
    assert_eq!(fleet.ask(&format!("skip -p 0 --to-offset {} --yes", end + 2))["effect"]["partitions"][0]["records"], 2);
    fleet.ask("resume");
    fleet.app.await_no_lag();
    assert_eq!([0, 1, 2].map(|id| fleet.provider.ledger().contains_key(&format!("waits-{id}"))), [false, false, true]);

    fleet.provider.refuse(Some("refused"));
    fleet.app.send_to(0, "card", r#"{"eventId":"refused"}"#);
    fleet.app.read(&fleet.app.dlq, 1);
    fleet.provider.refuse(None);
    fleet.ask("pause");
    let given = orders.rows().unwrap().len();
    let mut redrive = fleet.command("dlq redrive --yes --wait 1h").stdout(Stdio::null()).spawn().unwrap();
    wait_for("the order", || orders.rows().unwrap().len() > given);
    Command::new("kill").args(["-INT", &redrive.id().to_string()]).status().unwrap();
    assert_eq!(redrive.wait().unwrap().code(), Some(130));
    fleet.say("dlq redrive --yes --wait 100ms").with_status(5);
    assert_eq!(orders.rows().unwrap().len(), given + 1);
    fleet.stop_all();
}

#[test]
fn a_replay_is_not_taken_for_an_old_one_while_a_narrower_one_is_under_way() {
    let mut fleet = Fleet::at_work(100, &[]);
    let end = CLUSTER.extents(&fleet.app.input).unwrap()[0].1;
    fleet.provider.refuse(Some("refused"));
    fleet.app.send_to(0, "card", r#"{"eventId":"refused"}"#);
    fleet.app.read(&fleet.app.dlq, 1);
    // Two hours ago: replay partition 0, up to its end.
    let order = [
        b"\x01\x02",
        &[fleet.app.input.len() as u8][..],
        fleet.app.input.as_bytes(),
        b"\0\x01\0\0",
        &[2 * end as u8 + 2, 0],
    ]
    .concat();
    let (sender, time) =
        (Sender::new(&CLUSTER, &orders_topic(&fleet)).unwrap(), jiff::Timestamp::now().as_millisecond() - 7_200_000);
    sender
        .send_with(|record| record.key("umavez").payload(&order).timestamp(time))
        .and_then(|()| sender.flush())
        .unwrap();
    fleet.app.read(&fleet.app.dlq, 2);

    fleet.ask("pause");
    fleet.ask(&format!("replay -p 0 --from-offset {} --yes", end - 1));
    wait_for("the narrower replay", || fleet.ask("status")["partitions"][0]["generation"] == 2);
    assert_eq!(fleet.ask("replay -p 0 --from-start --dry-run")["outcome"], "dry-run");
    fleet.stop_all();
}

//! An operator's orders to a running application.

use umavez::codec::Text;
use umavez::testing::{Reply, Setup, TestDriver, TestRecord};
use umavez::{CallError, Guard, Topology};

use crate::jobs::*;

fn refused() -> Reply {
    Reply::error(CallError::permanent("422"))
}

/// `parked` has a permanent letter and `waiting` a transient one. The provider would now answer both.
fn job_with_letters(setup: Setup) -> TestDriver {
    let mut job = job_with(Guard::default(), setup);
    job.reply("parked", [refused(), score()]);
    job.reply("waiting", [Reply::error(CallError::unavailable("401")), score()]);
    ["parked", "waiting", "fine"].into_iter().for_each(|id| job.send(id, id));
    job.run_until_idle();
    job
}

#[test]
fn a_pause_starts_no_call_through_restarts_and_an_open_breaker_until_it_is_resumed() {
    let mut job = job();
    outage(&mut job);
    let (calls, letters) = (job.total_calls(), job.dead_letters().len());
    job.reply_to_all(|_| score());
    job.pause();
    job.run_until_idle();
    send_many(&mut job, "new", 10);
    job.advance(seconds(600));
    job.lose_disk();
    job.advance(seconds(600));
    assert_eq!((job.total_calls(), job.dead_letters().len(), job.status().paused), (calls, letters, true));
    job.resume();
    job.advance(seconds(600));
    assert_eq!((job.output().len(), job.status().paused), (40, false));
}

#[test]
fn an_order_given_while_nothing_runs_is_carried_out_once() {
    let mut job = job();
    job.send("a", "e1");
    job.run_until_idle();
    job.stop();
    job.replay(0);
    job.abort_next_commit();
    for _ in 0..3 {
        job.run_until_idle();
        job.lose_disk();
    }
    assert_eq!((headers(&job.output(), "umavez.generation"), job.total_calls()), (vec!["0".into(), "1".into()], 1));
}

#[test]
fn a_replay_from_beyond_an_unfinished_record_keeps_that_record() {
    let mut job = job();
    job.reply("slow", [Reply::hang(), score()]);
    ["slow", "e1", "e2"].into_iter().for_each(|id| job.send(id, id));
    job.advance(seconds(1));
    job.replay(2);
    job.run_until_idle();
    let mut output = texts(&job.output());
    output.sort();
    assert_eq!(output, ["e1=7", "e2=7", "e2=7", "slow=7"]);
}

#[test]
fn a_replay_keeps_or_empties_the_stores_even_where_that_takes_several_transactions() {
    for (resets, last) in [(false, "2"), (true, "1")] {
        let mut setup = Setup::default();
        setup.config.memory = 16 << 20;
        let mut job = TestDriver::with(counting(), setup).unwrap();
        send_many(&mut job, "key", 25_000);
        job.run_until_idle();
        if resets {
            job.replay_with_empty_stores(0)
        } else {
            job.replay(0)
        }
        job.run_until_idle();
        let output = texts(&job.output());
        assert!(output.len() == 50_000 && output[25_000..].iter().all(|count| count == last));
    }
}

#[test]
fn a_skip_gives_up_only_its_own_records_read_or_not() {
    let mut job = job();
    job.reply("poison", [Reply::hang()]);
    ["e0", "poison"].into_iter().for_each(|id| job.send("a", id));
    job.advance(seconds(1));
    job.crash();
    ["e2", "unread", "e4"].into_iter().for_each(|id| job.send("a", id));
    job.skip(1..2);
    job.skip(3..4);
    job.run_until_idle();
    assert_eq!(
        (texts(&job.output()), job.committed_offset(0)),
        (["e0=7", "e2=7", "e4=7"].map(String::from).into(), Some(5))
    );
}

#[test]
fn a_skip_accepts_a_gap_and_the_error_names_it() {
    let mut setup = Setup::default();
    setup.config.program = Some("antifraude".into());
    let mut job = job_with(Guard::default(), setup);
    job.run_until_idle();
    job.stop();
    send_many(&mut job, "e", 3);
    job.delete_records("in", 2);
    assert!(refusal(&mut job).ends_with("go on: antifraude skip --partition 0 --to-earliest"));
    job.skip(0..2);
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["e2=7"]);
}

#[test]
fn once_a_redrive_decides_each_letter_once_however_often_it_is_ordered() {
    for (automatic, to_source) in [(true, false), (false, false), (true, true), (false, true)] {
        let mut setup = Setup::default();
        setup.config.redrive.automatic = automatic;
        let mut job = job_with_letters(setup);
        for _ in 0..2 {
            if to_source { job.redrive_to_source() } else { job.redrive() }
        }
        job.lose_next_commit_reply();
        job.advance(seconds(5));
        assert_eq!(texts(&job.output()), ["fine=7", "parked=7", "waiting=7"]);
        job.redrive();
        job.lose_disk();
        job.advance(seconds(3600));
        assert_eq!((job.output().len(), job.dead_letters().len()), (3, 2));
        assert_eq!(job.records("in").len(), if to_source { 5 } else { 3 });
    }
}

#[test]
fn once_a_letter_that_was_redriven_by_itself_is_not_redriven_by_an_order() {
    let mut job = job_with_letters(Setup::default());
    job.advance(seconds(60));
    job.redrive();
    job.advance(seconds(60));
    assert_eq!(texts(&job.output()), ["fine=7", "waiting=7", "parked=7"]);
}

#[test]
fn a_discarded_letter_is_never_redriven_but_a_later_one_is() {
    let mut job = job_with_letters(Setup::default());
    job.discard();
    job.reply("later", [refused(), score()]);
    job.send("a", "later");
    job.advance(seconds(3600));
    job.redrive();
    job.advance(seconds(3600));
    assert_eq!(texts(&job.output()), ["fine=7", "later=7"]);
}

#[test]
fn a_discard_calls_off_a_redrive_that_is_still_to_come() {
    let mut job = job_with_letters(Setup::default());
    job.pause();
    job.redrive();
    job.advance(seconds(60));
    job.discard();
    job.resume();
    job.advance(seconds(3600));
    assert_eq!(texts(&job.output()), ["fine=7"]);
}

#[test]
fn once_a_replay_over_waiting_letters_decides_each_once_also_with_a_redrive_ordered() {
    let mut job = job_with_letters(Setup::default());
    job.redrive();
    job.replay(0);
    job.advance(seconds(3600));
    let mut output = texts(&job.output());
    output.sort();
    assert_eq!(output, ["fine=7", "fine=7", "parked=7", "waiting=7"]);
}

#[test]
fn once_only_one_copy_of_a_republished_letter_passes_and_none_in_a_replay() {
    // With no dedup step, nothing else would stop them.
    let topology = Topology::new();
    let risk = external(&topology, "risk", Guard::default());
    topology.stream("in", Text).call(&risk, |event| id_of(event)).map(|(event, _)| event).to("out", Text);
    let mut job = TestDriver::new(topology);
    job.reply("e1", [refused(), score().after(seconds(1))]);
    job.send_record(&TestRecord { timestamp: Some(5), ..TestRecord::new("a", "e1") });
    job.run_until_idle();
    job.redrive_to_source();
    job.advance(millis(500));
    let copy = job.records("in").pop().unwrap();
    job.send_record(&copy);
    job.run_until_idle();
    assert_eq!((headers(&job.output(), "umavez.origin"), job.output()[0].timestamp), (vec!["in:0:0".into()], Some(5)));
    for (from, outputs) in [(1, 1), (0, 2)] {
        job.replay(from);
        job.run_until_idle();
        assert_eq!(job.output().len(), outputs);
    }
}

#[test]
fn a_letter_that_lost_its_value_is_not_redriven_as_a_tombstone() {
    let mut job = job_with(Guard::default(), Setup { max_message_bytes: 2000, ..Setup::default() });
    job.reply("e1", [refused()]);
    job.send("a", format!("e1 {}", "x".repeat(1800)));
    job.run_until_idle();
    job.redrive();
    job.run_until_idle();
    assert_eq!(
        (headers(&job.dead_letters(), "umavez.truncated"), job.status().tally.tombstones),
        (vec!["value".into()], 0)
    );
}

#[test]
fn a_record_that_is_no_order_is_passed_over() {
    let mut job = job();
    job.send_to("test-umavez-orders", &TestRecord::new("a", "{}"));
    job.send("a", "e1");
    job.run_until_idle();
    job.replay(0);
    job.run_until_idle();
    assert_eq!(job.output().len(), 2);
    job.send_to("test-umavez-orders", &TestRecord::new("umavez", b"\x02"));
    assert!(refusal(&mut job).contains("later release"));
}

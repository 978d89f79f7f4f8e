//! A test for each invariant in `docs/guarantees.md`. `tests/kafka` has them on a real broker.

use umavez::codec::Text;
use umavez::testing::{Reply, Setup, TestDriver};
use umavez::{Guard, Topology};

use crate::jobs::*;

type Fault = fn(&mut TestDriver);

const COMMIT_FAULTS: [Fault; 3] =
    [TestDriver::abort_next_commit, TestDriver::refuse_next_commit, TestDriver::lose_next_commit_reply];

#[test]
fn once_each_record_has_one_outcome_wherever_the_process_dies() {
    for (moment, fault) in (0..40)
        .flat_map(|moment| [TestDriver::crash, TestDriver::lose_disk, TestDriver::stop].map(|fault| (moment, fault)))
    {
        let mut job = job();
        job.reply("slow", [score().after(millis(25))]);
        [("a", "slow"), ("b", "e1"), ("b", "e1"), ("b", "e1 other"), ("a", "e2")]
            .into_iter()
            .for_each(|(key, value)| job.send(key, value));
        job.advance(millis(moment));
        fault(&mut job);
        job.run_until_idle();
        let mut output = texts(&job.output());
        output.sort();
        assert_eq!(output, ["e1=7", "e2=7", "slow=7"], "at {moment} ms");
        assert_eq!(causes(&job), ["conflicting-id"], "at {moment} ms");
    }
}

#[test]
fn once_state_changes_once_whatever_becomes_of_a_commit() {
    for fault in COMMIT_FAULTS {
        let mut job = TestDriver::new(counting());
        for _ in 0..3 {
            job.send("a", "");
            fault(&mut job);
            job.run_until_idle();
        }
        assert_eq!(texts(&job.output()), ["1", "2", "3"]);
    }
}

#[test]
fn order_a_keys_outputs_follow_its_input_while_its_calls_overlap() {
    let mut job = job();
    for (id, delay) in [("e1", 900), ("e2", 600), ("e3", 300)] {
        job.reply(id, [score().after(millis(delay))]);
        job.send("card", id);
    }
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["e1=7", "e2=7", "e3=7"]);
    assert!(job.elapsed() < seconds(1));
}

#[test]
fn paid_once_an_answer_survives_whatever_becomes_of_its_transaction() {
    for fault in COMMIT_FAULTS {
        let mut job = job();
        job.reply("in-flight", [score().after(seconds(1))]);
        job.send("a", "e1");
        job.send("b", "in-flight");
        fault(&mut job);
        job.run_until_idle();
        assert_eq!(texts(&job.output()), ["e1=7", "in-flight=7"]);
        assert_eq!(job.total_calls(), 2);
    }
}

#[test]
fn paid_once_an_answer_that_comes_during_a_recovery_is_kept() {
    for delay in 10..30 {
        let mut job = job();
        job.reply("e2", [score().after(millis(delay))]);
        job.send("a", "e1");
        job.send("b", "e2");
        job.abort_next_commit();
        job.run_until_idle();
        assert_eq!((job.output().len(), job.total_calls()), (2, 2), "after {delay} ms");
    }
}

#[test]
fn paid_once_a_journalled_answer_survives_a_lost_disk_before_its_commit() {
    let mut job = job();
    (0..100).for_each(|_| job.refuse_next_commit());
    job.send("a", "e1");
    job.advance(millis(100));
    assert_eq!((job.output().len(), job.calls("e1")), (0, 1));
    job.lose_disk();
    job.run_until_idle();
    assert_eq!((job.output().len(), job.calls("e1")), (1, 1));
}

#[test]
fn paid_once_a_graceful_stop_repeats_no_call_and_starts_none() {
    let mut job = job_with(Guard { max_in_flight: 4, ..Guard::default() }, Setup::default());
    job.reply_to_all(|_| score().after(seconds(1)));
    send_many(&mut job, "e", 10);
    job.advance(millis(500));
    job.stop();
    assert_eq!((job.output().len(), job.total_calls()), (4, 4));
    job.lose_disk();
    job.run_until_idle();
    assert_eq!((job.output().len(), job.total_calls()), (10, 10));
}

#[test]
fn paid_once_a_kill_repeats_at_most_twice_the_slots() {
    for moment in 5..40 {
        let mut job = job_with(Guard { max_in_flight: 8, ..Guard::default() }, Setup::default());
        job.reply_to_all(|_| score().after(std::time::Duration::from_micros(100)));
        send_many(&mut job, "e", 500);
        job.advance(millis(moment));
        job.crash();
        job.run_until_idle();
        assert!(job.total_calls() <= 500 + 16, "{} calls, killed at {moment} ms", job.total_calls());
    }
}

fn calls_without_dedup() -> TestDriver {
    let topology = Topology::new();
    let risk = external(&topology, "risk", Guard::default());
    topology.stream("in", Text).call(&risk, |id| id.clone()).map(|(_, score)| score).to("out", Text);
    TestDriver::new(topology)
}

#[test]
fn paid_once_concurrent_askers_share_a_call() {
    let mut job = calls_without_dedup();
    job.answer("e1", 7u8);
    ["a", "b", "c"].into_iter().for_each(|key| job.send(key, "e1"));
    job.run_until_idle();
    assert_eq!((job.output().len(), job.calls("e1")), (3, 1));
}

#[test]
fn paid_once_an_asker_that_is_read_just_before_the_answer_comes_shares_it() {
    let mut job = calls_without_dedup();
    job.reply("e1", [score().after(millis(0))]);
    (0..5000).for_each(|_| job.send("a", "e1"));
    job.run_until_idle();
    assert_eq!((job.output().len(), job.calls("e1")), (5000, 1));
}

#[test]
fn no_decision_without_its_answer_which_never_changes_until_it_expires() {
    let mut job = calls_without_dedup();
    job.reply("e1", [Reply::answer(1u8), Reply::answer(2u8)]);
    job.send("a", "e1");
    job.run_until_idle();
    // Only the transaction's own changelog is left to know it.
    job.lose_disk();
    job.delete_records("test-in-journal", i64::MAX);
    for days in [29, 2] {
        job.advance(seconds(days * 24 * 3600));
        job.send("a", "e1");
        job.run_until_idle();
    }
    assert_eq!(texts(&job.output()), ["1", "1", "2"]);
}

#[test]
fn no_waiting_a_slow_call_holds_up_only_its_own_key() {
    let mut job = job_with(Guard { timeout: seconds(60), deadline: seconds(60), ..Guard::default() }, Setup::default());
    job.reply("slow", [score().after(seconds(30))]);
    job.send("a", "slow");
    job.send("a", "behind");
    send_many(&mut job, "e", 1000);
    job.advance(seconds(1));
    assert_eq!(job.output().len(), 1000);
    job.run_until_idle();
    assert_eq!(texts(&job.output()[1000..]), ["slow=7", "behind=7"]);
}

#[test]
fn honest_offsets_the_group_stays_at_the_first_unfinished_record() {
    let mut job = job();
    job.reply("slow", [score().after(seconds(1))]);
    ["e1", "slow", "e2"].into_iter().for_each(|id| job.send(id, id));
    job.advance(millis(500));
    assert_eq!((job.committed_offset(0), job.output().len(), job.status().lag), (Some(1), 2, 1));
    job.run_until_idle();
    assert_eq!((job.committed_offset(0), job.status().lag), (Some(3), 0));
}

#[test]
fn local_state_never_runs_ahead_of_an_aborted_commit() {
    // A save falls due after 30 s, so one of these aborts hits the batch that carries it.
    for aborted_at in 0..40 {
        let mut job = TestDriver::new(counting());
        job.advance(millis(29_980));
        for moment in 0..40 {
            job.send("a", "");
            if moment == aborted_at {
                job.abort_next_commit();
            }
            job.advance(millis(1));
        }
        job.crash();
        job.run_until_idle();
        assert_eq!(
            texts(&job.output()),
            (1..=40).map(|count| count.to_string()).collect::<Vec<_>>(),
            "at {aborted_at} ms"
        );
    }
}

#[test]
fn bounded_a_backlog_behind_a_hung_call_stays_in_kafka() {
    for (padding, most) in [(0, 20_000), (100_000, 20)] {
        let mut setup = Setup::default();
        setup.config.memory = 16 << 20;
        let mut job = job_with(Guard { timeout: seconds(60), deadline: seconds(60), ..Guard::default() }, setup);
        job.reply("hung", [Reply::hang(), score()]);
        job.send("card", "hung");
        (0..2 * most).for_each(|number| job.send("card", format!("e{number} {}", "x".repeat(padding))));
        job.advance(seconds(50));
        assert!((2..=most).contains(&job.status().unfinished), "{:?}", job.status());
        job.advance(seconds(600));
        assert_eq!(job.output().len(), 2 * most + 1);
    }
}

#[test]
fn bounded_state_beyond_the_memory_goes_to_disk_and_comes_back() {
    let mut setup = Setup::default();
    setup.config.memory = 16 << 20;
    let mut job = TestDriver::with(counting(), setup).unwrap();
    (0..2).for_each(|_| send_many(&mut job, "key", 60_000));
    job.run_until_idle();
    assert_eq!(texts(&job.output()), [["1"; 60_000], ["2"; 60_000]].concat());
}

#[test]
fn nothing_silent_input_lost_to_retention_stops_until_the_gap_is_accepted() {
    let mut job = job();
    job.send("a", "e1");
    job.run_until_idle();
    send_many(&mut job, "gone", 3);
    job.send("a", "e2");
    job.delete_records("in", 4);
    let message = refusal(&mut job);
    assert!(
        message.starts_with("in[0] now starts at offset 4, but this application stopped at 1. Up to 3 records"),
        "{message}"
    );
    assert!(message.contains("--topic in:0 --to-offset 4"), "{message}");
    job.reset_offsets(4);
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["e1=7", "e2=7"]);
}

#[test]
fn nothing_silent_dead_letters_lost_to_retention_stop_the_instance() {
    let mut job = job();
    outage(&mut job);
    job.stop();
    job.delete_records(DLQ, 10);
    assert!(refusal(&mut job).starts_with("in.test.dlq[0] now starts at offset 10"));
}

#[test]
fn nothing_silent_a_lost_changelog_stops_the_instance() {
    let mut job = job();
    job.send("a", "e1");
    job.run_until_idle();
    job.lose_disk();
    job.delete_records("test-in-changelog", i64::MAX);
    assert!(refusal(&mut job).starts_with("test-in-changelog has lost what this application stored for partition 0"));
}

#[test]
fn nothing_silent_an_answer_that_cannot_be_read_is_not_bought_again() {
    let mut job = job();
    job.answer("e1", "not a number".to_owned());
    job.send("a", "e1");
    assert!(refusal(&mut job).contains("or raise the version in its guard"));
    assert_eq!(job.dead_letters(), []);
}

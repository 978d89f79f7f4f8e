//! Calls that were sent and gave no answer: retried, looked up or parked.

use umavez::codec::Text;
use umavez::testing::{Reply, Setup, TestDriver};
use umavez::{Bill, CallContext, CallError, Guard, InDoubt, Topology};

use crate::jobs::*;

fn job_that(in_doubt: InDoubt) -> TestDriver {
    job_with(Guard { in_doubt, ..Guard::default() }, Setup::default())
}

fn bill(job: &TestDriver) -> (u64, i64, u64) {
    let Bill { paid, in_doubt, repeated, .. } = job.status().externals[0].bill;
    (paid, in_doubt, repeated)
}

fn reset() -> Reply {
    Reply::error(CallError::in_doubt("reset"))
}

/// Kills the instance while the call for `e1` is in flight. A later one is answered.
fn kill_in_flight(job: &mut TestDriver) {
    job.reply("e1", [Reply::hang(), score()]);
    job.advance(millis(500));
    job.lose_disk();
}

#[test]
fn paid_once_a_call_that_a_kill_cut_short_is_looked_up_and_no_other() {
    let mut job = job_that(InDoubt::LookUp);
    job.reply_to_look_ups(|_| Reply::answer(9u8));
    job.reply("failed", [failure(), failure(), score()]);
    ["e1", "answered", "failed"].into_iter().for_each(|id| job.send(id, id));
    kill_in_flight(&mut job);
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["answered=7", "e1=9", "failed=7"]);
    assert_eq!(["e1", "answered", "failed"].map(|id| (job.calls(id), job.look_ups(id))), [(1, 1), (1, 0), (3, 0)]);
    assert_eq!(bill(&job), (3, 0, 0));
}

#[test]
fn paid_once_a_look_up_that_finds_nothing_is_believed_only_after_the_settle_time() {
    for (is_billed_late, calls, output) in [(true, 1, "e1=9"), (false, 2, "e1=7")] {
        let mut job = job_that(InDoubt::LookUp);
        job.reply("e1", [reset(), score()]);
        job.reply_to_look_ups(|_| Reply::not_found());
        job.send("card", "e1");
        job.advance(millis(4900));
        assert_eq!((job.calls("e1"), job.look_ups("e1")), (1, 1));
        job.reply_to_look_ups(move |_| if is_billed_late { Reply::answer(9u8) } else { Reply::not_found() });
        job.run_until_idle();
        assert_eq!((job.calls("e1"), texts(&job.output()), bill(&job)), (calls, vec![output.into()], (1, 0, 0)));
    }
}

#[test]
fn paid_once_a_doubt_outlasts_its_dead_letter_and_a_lost_disk() {
    let mut job = job_that(InDoubt::LookUp);
    job.reply("e1", [Reply::hang(), score()]);
    job.reply_to_look_ups(|_| failure());
    job.send("card", "e1");
    job.run_until_idle();
    assert_eq!((causes(&job), bill(&job)), (vec!["call-failed".into()], (0, 1, 0)));
    job.lose_disk();
    job.reply_to_look_ups(|_| Reply::answer(9u8));
    job.advance(seconds(40));
    assert_eq!((texts(&job.output()), job.calls("e1"), bill(&job)), (vec!["e1=9".into()], 1, (1, 0, 0)));
}

#[test]
fn paid_once_park_repeats_no_call_that_may_be_billed_even_in_a_replay() {
    let mut job = job_that(InDoubt::Park);
    let garbled = Reply::error(CallError::unusable("HTML"));
    for (id, first) in [("reset", reset()), ("garbled", garbled), ("late", Reply::hang()), ("503", failure())] {
        job.reply(id, [first, score()]);
        job.send(id, id);
    }
    job.run_until_idle();
    job.send("card", "e1");
    kill_in_flight(&mut job);
    job.run_until_idle();
    job.replay(0);
    job.advance(seconds(3600));
    assert_eq!(["reset", "garbled", "late", "e1", "503"].map(|id| job.calls(id)), [1, 1, 1, 1, 2]);
    assert_eq!((causes(&job), bill(&job)), (vec!["in-doubt".into(); 8], (1, 4, 0)));
    assert_eq!(headers(&job.dead_letters(), "umavez.error.class"), ["permanent"; 8]);
}

#[test]
fn a_redrive_repeats_a_parked_call_once_also_through_a_kill() {
    let mut job = job_that(InDoubt::Park);
    job.reply("e1", [reset()]);
    job.send("card", "e1");
    job.run_until_idle();
    job.redrive_to_source();
    kill_in_flight(&mut job);
    job.run_until_idle();
    assert_eq!((job.calls("e1"), job.dead_letters().len()), (2, 2));
    job.redrive();
    job.run_until_idle();
    assert_eq!((job.calls("e1"), texts(&job.output()), bill(&job)), (3, vec!["e1=7".into()], (1, 2, 2)));
}

#[test]
fn only_calls_in_flight_are_parked_not_those_that_wait_or_outlive_an_abort() {
    let mut job = job_with(Guard { in_doubt: InDoubt::Park, max_in_flight: 2, ..Guard::default() }, Setup::default());
    job.reply_to_all(|_| score().after(seconds(1)));
    job.reply("e0", [score()]);
    send_many(&mut job, "e", 20);
    job.abort_next_commit();
    job.advance(millis(1500));
    job.crash();
    job.advance(millis(500));
    job.stop();
    job.run_until_idle();
    assert_eq!((job.dead_letters().len(), job.output().len(), job.total_calls()), (2, 18, 20));
}

#[test]
fn retry_repeats_a_call_in_doubt_and_counts_it() {
    let mut job = job();
    job.reply("e1", [reset(), Reply::hang(), score()]);
    ["e1", "e1", "e2"].into_iter().for_each(|id| job.send("card", id));
    job.run_until_idle();
    job.lose_disk();
    job.run_until_idle();
    assert_eq!((job.output().len(), bill(&job)), (2, (2, 2, 2)));
}

#[test]
fn a_stop_waits_for_a_long_call_until_the_drain_and_then_counts_it_as_abandoned() {
    let guard = Guard { timeout: seconds(120), deadline: seconds(600), in_doubt: InDoubt::LookUp, ..Guard::default() };
    for (drain, stops_after, abandoned) in [(guard.drain, 45, 0), (seconds(10), 11, 1)] {
        let mut job = job_with(Guard { drain, ..guard }, Setup::default());
        job.reply("e1", [score().after(seconds(45))]);
        job.reply_to_look_ups(|_| score());
        job.send("card", "e1");
        job.advance(seconds(1));
        job.stop();
        assert_eq!(job.elapsed().as_secs(), stops_after);
        job.run_until_idle();
        assert_eq!((job.output().len(), job.calls("e1"), job.status().externals[0].bill.abandoned), (1, 1, abandoned));
    }
}

#[test]
fn look_up_without_a_way_to_look_up_is_refused() {
    let topology = Topology::new();
    let guard = Guard { in_doubt: InDoubt::LookUp, ..Guard::default() };
    let risk = topology.external("risk", guard, |_: String, _: CallContext| async { Ok(7u8) });
    topology.stream("in", Text).call(&risk, String::clone).map(|(_, score)| score).to("out", Text);
    assert!(TestDriver::with(topology, Setup::default()).unwrap_err().to_string().contains("look_up_with"));
}

#[test]
fn paid_once_a_long_call_that_a_kill_cut_short_gets_its_whole_timeout_to_be_billed() {
    let guard = Guard { timeout: seconds(60), deadline: seconds(600), in_doubt: InDoubt::LookUp, ..Guard::default() };
    let mut job = job_with(guard, Setup::default());
    job.reply_to_look_ups(|_| Reply::not_found());
    job.send("card", "e1");
    kill_in_flight(&mut job);
    job.advance(seconds(59));
    job.reply_to_look_ups(|_| Reply::answer(9u8));
    job.run_until_idle();
    assert_eq!((texts(&job.output()), job.calls("e1")), (vec!["e1=9".into()], 1));
}

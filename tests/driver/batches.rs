//! Several items in one request.

use umavez::codec::Text;
use umavez::testing::{Reply, TestDriver};
use umavez::{Batching, CallError, Guard, InDoubt, Topology};

use crate::jobs::*;

fn batching(guard: Guard) -> TestDriver {
    let topology = Topology::new();
    let never = |_| std::future::pending::<Result<Vec<Result<u8, _>>, _>>();
    let risk = topology.batch_external("risk", guard, Batching { size: 4, linger: millis(100) }, never);
    topology.stream("in", Text).call(&risk, String::clone).map(|(id, _)| id).to("out", Text);
    let mut job = TestDriver::new(topology);
    job.reply_to_all(|_| score());
    job.run_until_idle();
    job
}

fn requests(job: &TestDriver) -> Vec<String> {
    job.requests().iter().map(|ids| ids.join(" ")).collect()
}

#[test]
fn a_batch_goes_when_it_is_full_or_has_lingered_and_holds_no_cached_item() {
    for in_doubt in [InDoubt::Retry, InDoubt::Park] {
        let mut job = batching(Guard { in_doubt, ..Guard::default() });
        send_many(&mut job, "e", 3);
        job.advance(millis(50));
        send_many(&mut job, "e", 6);
        job.advance(millis(90));
        assert_eq!(requests(&job), ["e0 e1 e2 e3"]);
        job.advance(millis(50));
        send_many(&mut job, "e", 7);
        job.run_until_idle();
        assert_eq!(requests(&job), ["e0 e1 e2 e3", "e4 e5", "e6"]);
        assert_eq!(
            (job.output().len(), job.status().tally.cache_hits, job.status().externals[0].bill.paid),
            (16, 9, 7)
        );
    }
}

#[test]
fn each_item_has_its_own_retry_and_dead_letter_and_the_slots_count_requests() {
    let mut job = batching(Guard { max_in_flight: 1, ..Guard::default() });
    job.reply("e1", [failure(), score()]);
    job.reply("e2", [Reply::error(CallError::permanent("no such street"))]);
    send_many(&mut job, "e", 8);
    job.advance(millis(5));
    assert_eq!(job.total_calls(), 4);
    job.run_until_idle();
    assert_eq!(requests(&job), ["e0 e1 e2 e3", "e4 e5 e6 e7", "e1"]);
    assert_eq!((job.output().len(), texts(&job.dead_letters())), (7, vec!["e2".into()]));
}

#[test]
fn one_bad_item_that_gets_its_batch_refused_takes_no_other_with_it() {
    let mut job = batching(Guard::default());
    job.reply("e2", [Reply::batch_error(CallError::permanent("400"))]);
    send_many(&mut job, "e", 4);
    job.run_until_idle();
    assert_eq!((job.requests().len(), job.output().len(), texts(&job.dead_letters())), (5, 3, vec!["e2".into()]));
}

#[test]
fn a_kill_parks_no_item_that_lingers() {
    let mut job = batching(Guard { in_doubt: InDoubt::Park, ..Guard::default() });
    send_many(&mut job, "e", 6);
    job.advance(millis(50));
    job.crash();
    job.run_until_idle();
    assert_eq!((job.output().len(), job.total_calls()), (6, 6));
}

#[test]
fn an_item_near_its_deadline_shortens_no_others_timeout() {
    let mut job = batching(Guard::default());
    job.reply_to_all(|_| score().after(seconds(1)));
    job.reply("late", [Reply::error(CallError::RetryAfter("503".into(), millis(14_800))), score()]);
    job.send("a", "late");
    job.advance(millis(14_850));
    job.send("b", "fresh");
    job.run_until_idle();
    assert_eq!(requests(&job), ["late", "late fresh"]);
}

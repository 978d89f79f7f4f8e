//! What records do instead of becoming dead letters: wait, or take a fallback.

use umavez::codec::Text;
use umavez::testing::{Reply, Setup, TestDriver};
use umavez::{CallError, ErasureKey, Guard, InDoubt, Recall, Topology, WhenOpen};

use crate::jobs::*;

fn pausing() -> TestDriver {
    job_with(Guard { when_open: WhenOpen::Pause, ..Guard::default() }, Setup::default())
}

#[test]
fn order_holds_through_an_outage_under_pause_with_no_dead_letter() {
    for (reply, records) in
        [(failure(), 200), (Reply::hang(), 200), (Reply::error(CallError::unavailable("401")), 200), (failure(), 1)]
    {
        let mut job = pausing();
        job.reply_to_all(move |_| reply.clone());
        (0..records).for_each(|number| job.send("card", format!("e{number}")));
        job.advance(seconds(3600));
        assert!(job.total_calls() < 200 && job.committed_offset(0) == Some(0), "{}", job.total_calls());
        job.reply_to_all(|_| score());
        job.advance(seconds(70));
        assert_eq!(texts(&job.output()), Vec::from_iter((0..records).map(|number| format!("e{number}=7"))));
        assert!(job.dead_letters().is_empty());
    }
}

#[test]
fn under_pause_a_record_is_given_up_only_once_it_keeps_failing_while_others_succeed() {
    let mut job = pausing();
    job.reply("poison", [failure()]);
    job.send("card", "poison");
    job.advance(seconds(3600));
    assert!(job.dead_letters().is_empty());
    for number in 0..100 {
        job.send("other", format!("e{number}"));
        job.advance(seconds(1));
    }
    assert_eq!((job.output().len(), &*causes(&job)[0]), (100, "call-failed"));
}

/// The fallback is the key's last score, or 50 for a `small` event.
fn falling_back(in_doubt: InDoubt) -> TestDriver {
    let topology = Topology::new();
    let risk = external(&topology, "risk", Guard { in_doubt, ..Guard::default() });
    topology
        .stream("in", Text)
        .dedup_by(String::clone)
        .call_or_else(&risk, String::clone, Recall::within(seconds(600)), |id, last| {
            last.or(id.starts_with("small").then_some(50))
        })
        .map(|(id, score)| format!("{id}={score:?}"))
        .to("out", Text);
    let mut setup = Setup::default();
    (setup.config.redrive.automatic, setup.config.erasure_key) = (false, ErasureKey::new("0123456789abcdef").ok());
    let mut job = TestDriver::with(topology, setup).expect("valid settings");
    job.reply_to_all(|_| Reply::error(CallError::unavailable("402")));
    job
}

#[test]
fn a_fallback_is_the_keys_recent_answer_or_the_programs_and_is_never_stored() {
    let mut job = falling_back(InDoubt::Retry);
    job.reply("first", [score().after(seconds(1))]);
    job.reply("refused", [Reply::error(CallError::permanent("422"))]);
    [("a", "first"), ("a", "second"), ("b", "small"), ("b", "large"), ("a", "refused")]
        .into_iter()
        .for_each(|(key, id)| job.send(key, id));
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["small=Fallback(50)", "first=Provider(7)", "second=Fallback(7)"]);
    assert_eq!((causes(&job), job.status().tally.fallbacks), (vec!["unavailable".into(), "refused".into()], 2));

    // A replay makes an old answer no more recent.
    job.advance(seconds(600));
    job.answer("small", 1u8);
    job.replay(0);
    job.run_until_idle();
    assert_eq!(texts(&job.output()[3..]), ["first=Provider(7)", "small=Provider(1)", "large=Fallback(1)"]);
}

#[test]
fn no_fallback_stands_in_for_a_parked_call_or_uses_an_erased_answer() {
    for forget in [|job: &mut TestDriver| job.forget_key("a"), |job: &mut TestDriver| job.forget_id("first")] {
        let mut job = falling_back(InDoubt::Park);
        job.answer("first", 7u8);
        job.reply("small", [Reply::hang()]);
        [("a", "first"), ("b", "small")].into_iter().for_each(|(key, id)| job.send(key, id));
        job.run_until_idle();
        forget(&mut job);
        job.run_until_idle();
        job.send("a", "later");
        job.run_until_idle();
        assert_eq!((job.output().len(), causes(&job)), (1, vec!["in-doubt".into(), "unavailable".into()]));
    }
}

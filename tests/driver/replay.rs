//! Where an application starts, and what an operator's change of offsets does.

use std::time::UNIX_EPOCH;

use umavez::testing::{Reply, Setup, TestDriver, TestRecord};
use umavez::{CallError, Guard, StartFrom};

use crate::jobs::*;

fn starting_from(start: StartFrom) -> TestDriver {
    let mut setup = Setup::default();
    setup.config.start_from = Some(start);
    job_with(Guard::default(), setup)
}

#[test]
fn a_replay_decides_the_same_from_the_cache_as_the_next_generation() {
    let mut job = job();
    ["e1", "e2", "e1"].into_iter().for_each(|id| job.send("a", id));
    for offset in [0, 1] {
        job.run_until_idle();
        job.reset_offsets(offset);
        job.lose_disk();
    }
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["e1=7", "e2=7", "e1=7", "e2=7", "e2=7"]);
    assert_eq!(headers(&job.output(), "umavez.generation"), ["0", "0", "1", "1", "2"]);
    assert_eq!((job.total_calls(), job.status().tally.cache_hits), (2, 1));
}

#[test]
fn a_reset_to_the_same_offset_is_no_replay_and_a_higher_one_keeps_what_is_done() {
    for (offset, expected) in [(0, &["done=7", "hung1=7", "hung2=7"][..]), (1, &["done=7", "hung2=7"])] {
        let mut job = job();
        ["hung1", "hung2"].into_iter().for_each(|id| job.reply(id, [Reply::hang(), score()]));
        ["hung1", "hung2", "done"].into_iter().for_each(|id| job.send(id, id));
        job.advance(seconds(1));
        job.reset_offsets(offset);
        job.run_until_idle();
        assert_eq!(texts(&job.output()), expected);
        assert!(headers(&job.output(), "umavez.generation").iter().all(|generation| generation == "0"));
    }
}

fn job_with_two_letters() -> TestDriver {
    let mut job = job();
    for id in ["e0", "e1"] {
        job.reply(id, [Reply::error(CallError::unavailable("401")), score()]);
        job.send(id, id);
    }
    job.run_until_idle();
    job
}

#[test]
fn a_replay_takes_over_the_dead_letters_that_it_covers_and_no_others() {
    let mut job = job_with_two_letters();
    job.reset_offsets(1);
    job.advance(seconds(3600));
    assert_eq!(texts(&job.output()), ["e1=7", "e0=7"]);
    assert_eq!(headers(&job.output(), "umavez.generation"), ["1", "0"]);
}

#[test]
fn a_replay_that_is_skipped_past_covers_only_what_it_read() {
    let mut job = job_with_two_letters();
    job.reset_offsets(0);
    // Long enough to commit the new generation, and not to read a record.
    job.advance(millis(2));
    job.reset_offsets(1);
    job.advance(seconds(3600));
    assert_eq!(texts(&job.output()), ["e1=7", "e0=7"]);
    assert_eq!(headers(&job.output(), "umavez.generation"), ["1", "0"]);
}

#[test]
fn a_replay_that_is_given_up_leaves_the_letters_that_it_never_reached() {
    let mut job = job_with(Guard { max_in_flight: 1, ..Guard::default() }, Setup::default());
    job.reply_to_all(|_| Reply::error(CallError::permanent("422")));
    send_many(&mut job, "refused", 200);
    job.reply("late", [Reply::error(CallError::unavailable("401")), score()]);
    job.send("a", "late");
    job.run_until_idle();
    job.reset_offsets(0);
    job.advance(millis(200));
    job.reset_offsets(201);
    job.advance(seconds(3600));
    assert_eq!(texts(&job.output()), ["late=7"]);
}

#[test]
fn a_replay_over_own_stores_stops_unless_they_are_to_be_kept() {
    for keeps in [false, true] {
        let mut setup = Setup::default();
        setup.config.keep_state_on_replay = keeps;
        let mut job = TestDriver::with(counting(), setup).unwrap();
        job.send("a", "");
        job.run_until_idle();
        job.reset_offsets(0);
        assert_eq!(
            job.try_run_until_idle().is_err_and(|error| error.to_string().contains("keep_state_on_replay")),
            !keeps
        );
        assert_eq!(job.output().len(), if keeps { 2 } else { 1 });
    }
}

#[test]
fn a_new_application_does_not_buy_a_large_backlog_unasked() {
    let mut job = job();
    (0..100_001).for_each(|_| job.send("a", "e1"));
    assert!(refusal(&mut job).contains("up to 100001 paid calls"));
    assert_eq!(job.total_calls(), 0);
}

#[test]
fn latest_is_where_it_first_started_not_where_it_restarts() {
    let mut job = starting_from(StartFrom::Latest);
    job.send("a", "before");
    job.run_until_idle();
    job.lose_disk();
    job.send("a", "while-down");
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["while-down=7"]);
}

#[test]
fn a_time_starts_at_the_first_record_from_then() {
    let mut job = starting_from(StartFrom::Time(UNIX_EPOCH + millis(20)));
    for timestamp in [10, 20, 30] {
        job.send_record(&TestRecord { timestamp: Some(timestamp), ..TestRecord::new("a", format!("at{timestamp}")) });
    }
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["at20=7", "at30=7"]);
}

//! What the status says of dead letters and of undecided records.

use umavez::testing::{Reply, Setup, TestDriver};
use umavez::{CallError, Guard};

use crate::jobs::*;

fn letters(job: &mut TestDriver) -> [u64; 3] {
    job.run_until_idle();
    let letters = job.status().letters;
    [letters.waiting, letters.from_outage, letters.parked]
}

#[test]
fn open_letters_are_counted_through_crashes_and_orders() {
    let mut setup = Setup { partitions: 3, ..Setup::default() };
    setup.config.redrive.automatic = false;
    let mut job = job_with(Guard::default(), setup);
    job.reply("wrong", [Reply::error(CallError::permanent("422"))]);
    job.reply("early", [Reply::error(CallError::unavailable("403")), score()]);
    ["wrong", "early"].into_iter().for_each(|id| job.send(id, id));
    job.advance(seconds(600));
    outage(&mut job);
    assert_eq!(letters(&mut job), [31, 30, 1]);
    job.lose_disk();
    assert_eq!(letters(&mut job), [31, 30, 1]);
    assert!((seconds(600)..seconds(610)).contains(&job.status().letters.oldest_waiting.unwrap()));

    job.reply_to_all(|_| score());
    job.redrive();
    job.advance(seconds(5));
    assert_eq!((letters(&mut job), job.status().letters.oldest_waiting), ([0, 0, 1], None));
    job.discard();
    job.advance(seconds(5));
    assert_eq!(letters(&mut job), [0, 0, 0]);
}

#[test]
fn letters_that_retention_takes_leave_the_count_within_an_hour() {
    let mut job = job();
    job.reply_to_all(|_| Reply::error(CallError::permanent("422")));
    send_many(&mut job, "wrong", 5);
    assert_eq!(letters(&mut job), [0, 0, 5]);
    job.delete_records(DLQ, 3);
    job.advance(seconds(3700));
    assert_eq!(letters(&mut job), [0, 0, 2]);
}

#[test]
fn a_record_is_undecided_until_its_outcome_is_committed() {
    let mut job = job();
    job.reply("slow", [score().after(millis(1500))]);
    job.send("a", "slow");
    job.advance(seconds(1));
    job.send("b", "quick");
    job.advance(millis(100));
    assert_eq!(job.status().oldest_undecided, Some(millis(1100)));
    (0..200).for_each(|_| job.refuse_next_commit());
    job.advance(millis(900));
    assert_eq!((job.status().lag, job.status().oldest_undecided), (0, Some(seconds(2))));
    job.run_until_idle();
    assert_eq!(job.status().oldest_undecided, None);
}

//! How far event time has got in a task.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Clock {
    /// Of the times that are believed.
    pub(super) highest: Option<i64>,
    /// The last record's time, if it was too far ahead to be believed alone.
    pub(super) leap: Option<i64>,
    /// For each repartition and each task that writes it: the time that it may still send records for.
    pub(super) holds: BTreeMap<String, Vec<i64>>,
}

impl Clock {
    /// False if the time is in the future. No time is believed beyond the wall clock, nor one that leaps ahead until the
    /// next record leaps too. The first is such a leap.
    pub(super) fn observe(&mut self, time: i64, longest_leap: i64, unix_ms: i64) -> bool {
        if time > unix_ms.saturating_add(longest_leap) {
            return false;
        }
        let time = time.min(unix_ms);
        let is_near =
            |time: i64, believed: Option<i64>| believed.is_some_and(|it| time <= it.saturating_add(longest_leap));
        let higher = match self.leap.take().filter(|_| !is_near(time, self.highest)) {
            Some(leap) => {
                self.highest = self.highest.max(Some(leap.min(time)));
                leap.max(time)
            }
            None => time,
        };
        if is_near(higher, self.highest) {
            self.highest = self.highest.max(Some(higher));
        } else {
            self.leap = Some(higher);
        }
        true
    }

    pub(super) fn least_hold(&self) -> i64 {
        self.holds.values().flatten().copied().min().unwrap_or(i64::MAX)
    }
}

#[test]
fn a_leap_is_believed_only_with_a_second_witness_and_nothing_beyond_the_wall_clock() {
    let highest_after = |times: &[i64]| {
        let mut clock = Clock::default();
        times.iter().for_each(|&time| _ = clock.observe(time, 10, 1000));
        clock.highest
    };
    assert_eq!(highest_after(&[5]), None);
    assert_eq!(highest_after(&[5, 3, 15]), Some(15));
    assert_eq!(highest_after(&[500, 5, 6]), Some(6));
    assert_eq!(highest_after(&[5, 6, 500, 7, 600, 8]), Some(8));
    assert_eq!(highest_after(&[5, 6, 500, 501]), Some(501));
    assert_eq!(highest_after(&[100, 200, 300]), Some(200));
    assert_eq!(highest_after(&[5, 6, 2000, 2001, 2002]), Some(6));
    assert_eq!(highest_after(&[995, 996, 1005]), Some(1000));
}

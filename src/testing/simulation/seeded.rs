//! The fate that a seed gives. Each seed also chooses how likely each mishap is, often never, since
//! some faults show only where others do not hide them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Simulation;
use super::job::Job;
use super::oracle::{self, Oracle};
use super::provider::Ledger;
use crate::engine::Batch;
use crate::ids::Place;
use crate::testing::Reply;
use crate::testing::disk::Disk;
use crate::testing::fate::{Chance, CommitFault, Fate, Hop, Sight};
use crate::testing::world::Pid;
use crate::{CallError, Error, Offset};

pub(super) const SLOW_EVENT: &str = "slow";

pub(super) struct Seeded {
    pub(super) job: Job,
    pub(super) random: fastrand::Rng,
    pub(super) oracle: Oracle,
    pub(super) ledger: Ledger,
    /// One for each instance.
    pub(super) disks: Vec<Arc<Disk>>,
    /// Nothing goes wrong any more.
    pub(super) is_calm: bool,
    /// The oracle knows only the jobs that `Job` builds.
    pub(super) is_watched: bool,
    pub(super) is_provider_down: bool,
    /// An operator keeps every instance down.
    pub(super) is_halted: bool,
    /// When the log cleaner first met each tombstone, which is when its retention begins.
    pub(super) tombstones: BTreeMap<(Place, Offset), Duration>,
    odds: Odds,
    chances: u64,
}

struct Odds {
    long_delay: f64,
    crash: f64,
    commit_fault: f64,
    call_fault: f64,
    journal_fault: f64,
    takeover: f64,
    slowest_call_ms: u64,
}

impl Seeded {
    pub(super) fn new(job: Job, mut random: fastrand::Rng) -> Self {
        let mut up_to = |most: f64| [0.0, most / 5.0, most][random.usize(..3)];
        let odds = Odds {
            long_delay: up_to(0.1),
            crash: up_to(0.01),
            commit_fault: up_to(0.25),
            call_fault: up_to(0.4),
            journal_fault: up_to(0.1),
            takeover: up_to(1.0),
            slowest_call_ms: [5, 100, 1500][random.usize(..3)],
        };
        let disks = (0..random.usize(2..=4)).map(|_| Disk::new(random.u64(..))).collect();
        Self {
            job,
            random,
            oracle: Oracle::default(),
            ledger: Ledger::default(),
            disks,
            is_calm: false,
            is_watched: true,
            is_provider_down: false,
            is_halted: false,
            chances: 0,
            tombstones: BTreeMap::new(),
            odds,
        }
    }

    fn goes_wrong(&mut self, odds: f64) -> bool {
        !self.is_calm && self.random.f64() < odds
    }

    /// Nothing but outages makes a call fail.
    pub(super) fn has_only_outages(&self) -> bool {
        self.odds.call_fault == 0.0
    }

    pub(super) fn spare_the_calls(&mut self) {
        self.odds.call_fault = 0.0;
    }

    pub(super) fn up_to_ms(&mut self, most: u64) -> Duration {
        Duration::from_micros(self.random.u64(1..=most * 1000))
    }
}

impl Fate for Seeded {
    fn delay(&mut self, hop: Hop) -> Duration {
        let most = if self.goes_wrong(self.odds.long_delay) {
            600
        } else if hop == Hop::Disk {
            40
        } else {
            4
        };
        self.up_to_ms(most)
    }

    /// Every answer differs, so that an output shows which one it used.
    fn reply_to(&mut self, id: &str) -> Reply {
        let (answer, usual) =
            (self.random.u64(1..), self.up_to_ms(if self.is_calm { 20 } else { self.odds.slowest_call_ms }));
        let failure = |error| Reply::error(error).after(usual);
        // How long the provider works on it, if it bills it.
        let (reply, work) = match self.random.u8(..11) {
            _ if id == SLOW_EVENT => (Reply::answer(answer).after(Duration::from_millis(1900)), Some(usual)),
            _ if self.is_provider_down => (failure(CallError::transient("down")), None),
            _ if !self.goes_wrong(self.odds.call_fault) => (Reply::answer(answer).after(usual), Some(usual)),
            0 => (Reply::hang(), self.random.bool().then(|| self.up_to_ms(4900))),
            1 => (Reply::answer(answer).after(Duration::from_millis(1990) + self.up_to_ms(20)), Some(usual)),
            2 => {
                self.oracle.refused.insert(id.to_owned());
                (failure(CallError::permanent("refused")), None)
            }
            3 => (failure(CallError::Throttled(Some(self.up_to_ms(500)))), None),
            4 | 5 => (failure(CallError::unavailable("unpaid")), None),
            6 | 7 => (failure(CallError::in_doubt("reset")), self.random.bool().then(|| self.up_to_ms(4900))),
            8 => (failure(CallError::unusable("garbled")), Some(usual)),
            _ => (failure(CallError::transient("failed")), None),
        };
        if self.is_watched {
            self.ledger.note_call(id, self.job);
            work.into_iter().for_each(|work| self.ledger.bill(id, answer, work, self.job));
        }
        reply
    }

    fn reply_to_look_up(&mut self, id: &str) -> Reply {
        let reply = match self.random.bool() {
            _ if !self.goes_wrong(self.odds.call_fault) => {
                self.ledger.look_up(id).map_or(Reply::not_found(), Reply::answer)
            }
            true => Reply::hang(),
            false => Reply::error(CallError::in_doubt("reset")),
        };
        reply.after(self.up_to_ms(100))
    }

    fn commit_fault(&mut self, _: &Batch) -> Option<CommitFault> {
        use CommitFault::*;
        let fault = [Abort, Refuse, LoseReply, CommitLate, LeaveOpen][self.random.usize(..5)];
        self.goes_wrong(self.odds.commit_fault).then_some(fault)
    }

    fn happens(&mut self, chance: Chance) -> bool {
        // Each turn of each process comes by here.
        self.chances += 1;
        assert!(self.chances < 2_000_000, "the simulation does not end");
        let happens = self.goes_wrong(match chance {
            Chance::Crash => self.odds.crash,
            Chance::JournalFails => self.odds.journal_fault,
            Chance::TakesOver => self.odds.takeover,
            Chance::SkipTurn | Chance::ReadPauses => 0.15,
            Chance::LateResponse => 0.5,
        });
        // A record that is sent again may land behind the account's offset.
        self.ledger.is_blurred |= happens && matches!(chance, Chance::JournalFails);
        happens
    }

    fn witness(world: &mut Simulation, pid: Pid, sight: Sight<'_>) {
        if world.fate.is_watched {
            oracle::witness(world, pid, sight);
        }
        for (_, error) in world.failures.drain(..) {
            assert!(matches!(error, Error::Disk(_)), "nothing silent: an instance stopped for no fault: {error}");
        }
    }
}

//! A question that is under way, and the lines that it waits in.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::guard::call::{Purpose, Request, Subject};
use crate::guard::doubt::Doubt;
use crate::guard::health::Lane;
use crate::guard::policy::{Guard, InDoubt};
use crate::ids::Slot;
use crate::time::{Now, millis};
use crate::trace::Trace;

pub(super) struct Ask {
    pub(super) request: Request,
    pub(super) trace: Option<Arc<Trace>>,
    pub(super) waiters: SmallVec<[Slot; 2]>,
    pub(super) lane: Lane,
    pub(super) phase: Phase,
    pub(super) asked_at: Instant,
    /// Calls that were sent.
    pub(super) attempts: u32,
    /// What is left of the deadline for all attempts.
    pub(super) time_left: Duration,
    /// Its task is going away, so no retry follows the attempt in flight.
    pub(super) is_last_attempt: bool,
    /// Most have none.
    pub(super) trouble: Option<Box<Trouble>>,
}

#[derive(Default)]
pub(super) struct Trouble {
    /// Those that used up a retry.
    pub(super) failures: u32,
    pub(super) excuses: u32,
    pub(super) has_stalled: bool,
    /// With the time from which a look-up that finds nothing is believed.
    pub(super) doubt: Option<(Doubt, Instant)>,
    /// Its batch was refused as a whole.
    pub(super) goes_alone: bool,
    /// Its retries are used up, and it waits for the provider.
    pub(super) is_waiting: bool,
    pub(super) failed_at: Option<Instant>,
    /// Failures since whose last one the provider had answered others.
    pub(super) strikes: u32,
}

impl Ask {
    pub(super) fn trouble(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }

    pub(super) fn has(&self, trouble: impl FnOnce(&Trouble) -> bool) -> bool {
        self.trouble.as_deref().is_some_and(trouble)
    }

    pub(super) fn doubt(&self) -> Option<Doubt> {
        Some(self.trouble.as_ref()?.doubt?.0)
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.doubt().is_some_and(Doubt::is_open)
    }

    pub(super) fn purpose(&self, guard: &Guard) -> Purpose {
        if guard.in_doubt == InDoubt::LookUp && self.is_in_doubt() { Purpose::LookUp } else { Purpose::Call }
    }

    pub(super) fn raise(&mut self, doubt: Doubt, guard: &Guard, now: Now) {
        let longest = guard.timeout + guard.settle_time;
        let age = Duration::from_millis(now.unix_ms.saturating_sub(doubt.since).clamp(0, millis(longest)) as u64);
        self.trouble().doubt = Some((doubt, now.instant + longest.saturating_sub(age)));
    }
}

/// A time, and a serial that also names a flight.
pub(super) type Timer = (Instant, u64);

/// Where intents are journalled, a call goes Unannounced → Announcing → Ready → InFlight. Otherwise it begins at Ready.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Unannounced,
    /// With the serial of its intent.
    Announcing(u64),
    Ready(Option<u64>),
    InFlight(u64),
    Pausing(Timer),
}

pub(super) type Queue = VecDeque<Arc<Subject>>;

#[derive(Default)]
pub(super) struct Line {
    pub(super) unannounced: Queue,
    pub(super) announcing: usize,
    pub(super) ready: Queue,
    pub(super) flights: usize,
}

impl Line {
    pub(super) fn queued(&self) -> usize {
        self.unannounced.len() + self.announcing + self.ready.len()
    }
}

//! Has the journal announce each call before it is sent, so that after a kill it is known which are in doubt.
//!
//! Intents go a little ahead of the slots, or each slot would stand empty while Kafka acknowledges one. But a kill
//! leaves those in doubt too, so they are withdrawn as soon as they cannot start.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Dispatcher, News, Note, Phase};
use crate::guard::call::Subject;
use crate::guard::health::Lane;

/// As many calls are announced ahead as started in this time.
pub(super) const FORESIGHT: Duration = Duration::from_millis(20);

impl Dispatcher {
    pub(super) fn announce(&mut self, now: Instant) {
        let soon_free = (self.recent_starts.counts(now).all as usize).min(self.load.slots());
        for lane in Lane::BOTH {
            let is_behind = lane == Lane::Letters && self.lines[Lane::Fresh as usize].queued() > 0;
            let wanted = if is_behind { 0 } else { self.openings(lane, soon_free, now) };
            if wanted == 0 {
                self.withdraw(lane);
            }
            let (size, line) = (self.service.batching.size, &self.lines[lane as usize]);
            let (queued, room) = (line.unannounced.len(), wanted.saturating_sub(line.announcing + line.ready.len()));
            let lingers = queued >= size || self.lingers_until(&line.unannounced).is_some_and(|until| now < until);
            let count = if lingers { queued - queued % size } else { queued }.min(room);
            let line = &mut self.lines[lane as usize];
            for subject in line.unannounced.drain(..if self.terms.is_sure { count } else { 0 }) {
                let Some(ask) = self.asks.get_mut(&subject) else { continue };
                self.serial += 1;
                (ask.phase, line.announcing) = (Phase::Announcing(self.serial), line.announcing + 1);
                self.notes.push_back(Note::free(subject, News::Intent(self.serial), None));
            }
        }
    }

    fn withdraw(&mut self, lane: Lane) {
        let line = &mut self.lines[lane as usize];
        for subject in std::mem::take(&mut line.ready).into_iter().rev() {
            let Some(ask) = self.asks.get_mut(&subject) else { continue };
            let Phase::Ready(intent @ Some(_)) = ask.phase else {
                line.ready.push_front(subject);
                continue;
            };
            ask.phase = Phase::Unannounced;
            self.notes.push_back(Note::free(subject.clone(), News::Nothing, intent));
            line.unannounced.push_front(subject);
        }
    }

    /// Kafka has this intent.
    pub(crate) fn handle_announced(&mut self, subject: Arc<Subject>, intent: u64) {
        if let Some(ask) = self.asks.get_mut(&subject).filter(|ask| ask.phase == Phase::Announcing(intent)) {
            let line = &mut self.lines[ask.lane as usize];
            (ask.phase, line.announcing) = (Phase::Ready(Some(intent)), line.announcing - 1);
            line.ready.push_back(subject);
        }
    }

    /// Whether a slot stands empty for want of an acknowledgement.
    pub(crate) fn awaits_the_journal(&self) -> bool {
        self.flights.len() < self.load.slots()
            && self.lines.iter().any(|line| line.announcing > 0 && line.ready.is_empty())
    }
}

//! Measures what fresh records' calls wait for, which tells a diagnosis whose limit it is.

use std::time::Instant;

use super::Dispatcher;
use crate::guard::health::Lane;
use crate::guard::{CallVitals, Holdup, Outages};

impl Dispatcher {
    /// Once all that could start has started.
    pub(super) fn note_holdup(&mut self, now: Instant) {
        let fresh = &self.lines[Lane::Fresh as usize];
        let present = match fresh.queued() {
            0 => None,
            _ if self.is_stopped() || !self.health.is_closed(Lane::Fresh) => None,
            _ if !self.terms.is_sure || !self.terms.journal_has_room => Some(Holdup::Kafka),
            // With intents, calls that could start wait for theirs to be acknowledged.
            _ => self.load.holdup(self.flights.len(), now).or((fresh.announcing > 0).then_some(Holdup::Kafka)),
        };
        if let Some((holdup, since)) = std::mem::replace(&mut self.holdup, present.map(|it| (it, now))) {
            self.metrics.vitals.held[holdup as usize] += now.saturating_duration_since(since);
        }
    }

    pub(crate) fn vitals(&self, now: Instant) -> CallVitals {
        let mut vitals = self.metrics.vitals;
        self.holdup.iter().for_each(|&(it, since)| vitals.held[it as usize] += now.saturating_duration_since(since));
        let oldest = self.flights.values().map(|flight| flight.began).min();
        CallVitals { longest_flight: now.saturating_duration_since(oldest.unwrap_or(now)), ..vitals }
    }

    pub(crate) fn outages(&self) -> &Outages {
        &self.outages
    }
}

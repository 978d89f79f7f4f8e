//! Keeps what was erased from coming back by a replay, a redrive, a duplicate or a late answer.

use super::bench::{Arrival, Awaited, Workbench};
use crate::error::Error;
use crate::ids::Source;
use crate::orders::Erasures;
use crate::store::{Key, Kind, Value, format, split_key};

impl Workbench {
    /// `key` is that of a claim or an answer.
    pub(super) fn is_erased(&mut self, key: &Key, unix_ms: i64) -> Result<bool, Error> {
        let Some(erasures) = &self.erasures else { return Ok(false) };
        let id = erasures.digest_of(key);
        Ok(erasures.have_id(&id)
            || erasures.have_keys() && self.cache.get_unexpired(&Erasures::mark_of(&id), unix_ms)?.is_some())
    }

    pub(super) fn has_erased(&mut self, arrival: Arrival<'_>, unix_ms: i64) -> Result<Result<bool, Awaited>, Error> {
        let Some(erasures) = &self.erasures else { return Ok(Ok(false)) };
        let is_covered = covers(erasures, arrival);
        match self.ids(arrival) {
            Ok(ids) => ids.iter().try_fold(is_covered, |found, id| Ok(found || self.is_erased(id, unix_ms)?)).map(Ok),
            Err(awaited) => Ok(Err(awaited)),
        }
    }

    /// True if the record's key was erased. It may have been unfinished then, with an answer and no claim to find it by.
    pub(super) fn erase_if_covered(
        &mut self,
        arrival: Arrival<'_>,
        unix_ms: i64,
    ) -> Result<Result<bool, Awaited>, Error> {
        let Some(erasures) = self.erasures.as_ref().filter(|it| covers(it, arrival)).cloned() else {
            return Ok(Ok(false));
        };
        let ids = match self.ids(arrival) {
            Ok(ids) => ids,
            Err(awaited) => return Ok(Err(awaited)),
        };
        // A call's id may be shared with other keys, and so may an id that another record has claimed.
        for claim in ids.iter().filter(|key| Kind::of(key) == Some(Kind::Claim)) {
            if self.is_erased(claim, unix_ms)?
                || self.claims.is_held(claim)
                || self.cache.get_unexpired(claim, unix_ms)?.is_some()
            {
                continue;
            }
            let id = split_key(claim).unwrap_or_default().1;
            let deadline = unix_ms.saturating_add(self.retention_ms);
            self.cache.put(Erasures::mark_of(&erasures.secret.digest(id)), format::marker(deadline));
            for answer in
                self.answer_stores.iter().flat_map(|store| Kind::OF_CALLS.map(|kind| kind.beside(&store.key(id))))
            {
                // A tombstone would name the id too.
                if self.cache.get(&answer)?.is_some() {
                    self.cache.put(answer, Value::new());
                }
            }
        }
        Ok(Ok(true))
    }
}

/// An erasure knows the ends of the first input only, and has deleted the timers that it covers.
fn covers(erasures: &Erasures, Arrival { record, trip, .. }: Arrival<'_>) -> bool {
    trip.inlet.map_or(trip.source == Source::DeadLetters, |inlet| inlet == Source::Input) && erasures.cover(record)
}

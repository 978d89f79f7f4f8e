//! What has become of one partition's events, judged from its topics alone: once, order and honest offsets.

use std::collections::{BTreeMap, BTreeSet};

use super::job::HIGHEST_COUNT;
use crate::ids::Offset;

struct Event {
    /// Of its first record. Later ones are duplicates.
    origin: Offset,
    /// By generation: whether its outcome there is final, or a transient letter.
    outcomes: BTreeMap<usize, bool>,
    /// An operator skipped its first record before it had an outcome, so a duplicate may take its place.
    was_skipped: bool,
    was_dead_lettered: bool,
    key: u8,
    /// The generation and the offset of a permanent letter whose redrive nobody has ordered.
    parked: Vec<(usize, Offset)>,
    is_erased: bool,
}

#[derive(Default)]
pub(super) struct Outcomes {
    events: BTreeMap<String, Event>,
    /// Where each generation after the first began.
    replays: Vec<Offset>,
    /// What an operator skipped, with the generation it was skipped in.
    skipped: BTreeSet<(usize, Offset)>,
    committed: Offset,
    sequence: u64,
    reset: Option<Offset>,
    /// By generation and key.
    last_decided: BTreeMap<(usize, Vec<u8>), Offset>,
    counts: BTreeMap<Vec<u8>, u8>,
}

impl Outcomes {
    pub(super) fn note_input(&mut self, id: &str, key: u8, origin: Offset) {
        let event = Event {
            origin,
            outcomes: BTreeMap::new(),
            was_skipped: false,
            was_dead_lettered: false,
            key,
            parked: Vec::new(),
            is_erased: false,
        };
        self.events.entry(id.to_owned()).or_insert(event);
    }

    pub(super) fn note_reset(&mut self, offset: Offset) {
        self.reset = Some(offset);
    }

    pub(super) fn note_replay(&mut self, from: Offset) {
        self.replays.push(from);
    }

    /// `None` while a reset is pending.
    pub(super) fn settled_offset(&self) -> Option<Offset> {
        self.reset.is_none().then_some(self.committed)
    }

    pub(super) fn note_parked(&mut self, id: &str, generation: usize, letter: Offset) {
        self.events.get_mut(id).unwrap().parked.push((generation, letter));
    }

    /// A permanent letter below `end` now counts as a transient one.
    pub(super) fn note_redrive(&mut self, end: Offset) {
        for event in self.events.values_mut() {
            for (generation, _) in event.parked.extract_if(.., |(_, letter)| *letter < end) {
                event.outcomes.insert(generation, false);
                event.was_dead_lettered = true;
            }
        }
    }

    pub(super) fn note_erasure(&mut self, key: u8, end: Offset) {
        self.counts.remove(&[key][..]);
        for event in self.events.values_mut().filter(|event| event.key == key) {
            event.is_erased |= event.origin < end;
        }
    }

    /// Without its first record, nothing ties an event to the erasure.
    pub(super) fn is_erased(&self, id: &str) -> bool {
        self.events.get(id).is_some_and(|event| event.is_erased && !event.was_skipped)
    }

    /// Comes before the transaction's records.
    pub(super) fn begin_commit(&mut self, sequence: u64) {
        self.sequence += 1;
        assert_eq!(sequence, self.sequence, "one owner: a commit does not follow the partition's last one");
        match self.reset.take() {
            Some(offset) if offset < self.committed => self.replays.push(offset),
            Some(offset) => {
                let generation = self.replays.len();
                for event in self.events.values_mut().filter(|event| (self.committed..offset).contains(&event.origin)) {
                    event.was_skipped |= event.outcomes.is_empty();
                    self.skipped.insert((generation, event.origin));
                }
            }
            None => {}
        }
    }

    pub(super) fn note_outcome(&mut self, id: &str, generation: usize, is_final: bool) {
        assert!(!self.is_erased(id), "erased: {id} has an outcome");
        let event = self.events.get_mut(id).unwrap();
        let is_superseded = event.outcomes.range(generation + 1..).next().is_some();
        assert!(!is_superseded, "once: {id} has an outcome of generation {generation} after one of a later replay");
        let before = event.outcomes.insert(generation, is_final);
        assert_ne!(before, Some(true), "once: {id} has a second outcome in generation {generation}");
        event.was_dead_lettered |= !is_final;
    }

    pub(super) fn note_output(&mut self, id: &str, generation: usize, key: &[u8], count: u8) {
        self.note_outcome(id, generation, true);
        let event = &self.events[id];
        if !event.was_dead_lettered && !event.was_skipped {
            let before = self.last_decided.insert((generation, key.to_vec()), event.origin);
            assert!(before < Some(event.origin), "order: {id} comes after a later record of its key");
        }
        if count > 0 {
            let before = self.counts.insert(key.to_vec(), count).unwrap_or(0);
            assert_eq!(count, before % HIGHEST_COUNT + 1, "once: {id} did not see its key's last committed state");
        }
    }

    /// The generation in which an event is owed an outcome, unless an operator gave it up.
    fn owed(&self, event: &Event) -> Option<usize> {
        let generation = self.replays.iter().rposition(|&from| from <= event.origin).map_or(0, |index| index + 1);
        let is_skipped = (generation..=self.replays.len()).any(|since| self.skipped.contains(&(since, event.origin)));
        (!is_skipped && !event.was_skipped && !event.is_erased).then_some(generation)
    }

    pub(super) fn end_commit(&mut self, offset: Offset) {
        self.committed = offset;
        for (id, event) in &self.events {
            let Some(generation) = self.owed(event) else { continue };
            let is_finished = event.outcomes.contains_key(&generation);
            assert!(
                is_finished || event.origin >= offset,
                "honest offsets: {offset} is past {id}, which has no outcome"
            );
            assert!(!is_finished || event.origin != offset, "honest offsets: {offset} is at {id}, which is finished");
        }
    }

    /// Even a skip leaves no transient letter undecided.
    pub(super) fn is_finished(&self, end: Offset) -> bool {
        let is_decided = |event: &Event| {
            (event.is_erased || event.outcomes.last_key_value().is_none_or(|(_, &is_final)| is_final))
                && self.owed(event).is_none_or(|generation| event.outcomes.contains_key(&generation))
        };
        self.reset.is_none() && self.committed == end && self.events.values().all(is_decided)
    }

    pub(super) fn has_outcome(&self, id: &str) -> bool {
        self.events.get(id).is_some_and(|event| !event.outcomes.is_empty())
    }
}

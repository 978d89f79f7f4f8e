//! A task's account, and its calls in doubt.

use std::ops::ControlFlow::{Break, Continue};

use super::Task;
use super::bench::Workbench;
use super::letter::Trip;
use crate::error::Error;
use crate::guard::{Account, Doubt, Finding, InDoubt, Question, Usage};
use crate::ids::Offset;
use crate::record::Facts;
use crate::store::{Key, Kind, Space, Storage, Value, format};
use crate::time::millis;
use crate::topology::Plan;

/// Hashes of the keys that may have a doubt, which spare nearly every call a read of the disk. `None` if they are too many.
pub(super) struct Doubted(Option<foldhash::HashSet<u64>>);

impl Doubted {
    const MOST: usize = 20_000;

    pub(super) fn read(storage: &dyn Storage, space: Space) -> Result<Self, Error> {
        let mut doubted = Self(Some(foldhash::HashSet::default()));
        storage.scan(space, &Kind::Doubt.only_key(), &mut |key, _| {
            doubted.add(key);
            Ok(if doubted.0.is_some() { Continue(()) } else { Break(()) })
        })?;
        Ok(doubted)
    }

    /// An answer's key has the hash of its doubt's.
    fn hash(key: &[u8]) -> u64 {
        xxhash_rust::xxh3::xxh3_64(key.get(1..).unwrap_or_default())
    }

    fn add(&mut self, key: &[u8]) {
        self.0.take_if(|all| all.insert(Self::hash(key)) && all.len() > Self::MOST);
    }

    fn may_have(&self, key: &[u8]) -> bool {
        self.0.as_ref().is_none_or(|all| all.contains(&Self::hash(key)))
    }
}

impl Workbench {
    fn doubt(&mut self, key: &Key, unix_ms: i64) -> Result<Option<Doubt>, Error> {
        self.cache.get_unexpired(key, unix_ms)?.as_deref().map(Doubt::read).transpose()
    }

    /// Tells the last run's questions of earlier calls for the same ids.
    pub(super) fn add_doubts(&mut self, plan: &Plan, doubted: &Doubted, trip: Trip, unix_ms: i64) -> Result<(), Error> {
        let mut questions = std::mem::take(&mut self.questions);
        for Question { external, subject, doubt, .. } in
            questions.iter_mut().filter(|it| doubted.may_have(&it.subject.key))
        {
            let guard = &plan.externals[external.0].guard;
            let key = Kind::Doubt.beside(&subject.key);
            *doubt = self.doubt(&key, unix_ms)?;
            // A doubt that came after the letter is of this very redrive, cut short.
            let is_accepted = |it: &&mut Doubt| it.is_open() && trip.was_parked_in_doubt && it.since <= trip.written;
            if let Some(doubt) = doubt.as_mut().filter(is_accepted).filter(|_| guard.in_doubt == InDoubt::Park) {
                doubt.finding = Finding::Accepted;
                self.cache.put(key, doubt.stored(unix_ms.saturating_add(millis(guard.expiry))));
            }
        }
        self.questions = questions;
        Ok(())
    }
}

impl Task {
    /// The first answer stays, and the newest doubt.
    pub(crate) fn keep(&mut self, key: Key, value: Value, unix_ms: i64) -> Result<(), Error> {
        let is_news = match Kind::of(&key) {
            Some(Kind::Doubt) => self.bench.doubt(&key, unix_ms)? < Some(Doubt::read(&value)?),
            _ => self.bench.cache.get_unexpired(&key, unix_ms)?.is_none(),
        };
        if is_news && !self.bench.is_erased(&key, unix_ms)? {
            if Kind::of(&key) == Some(Kind::Doubt) {
                self.doubted.add(&key);
            }
            self.keep_first_answer(key, value);
        }
        Ok(())
    }

    /// For an answer that a record still waits for, which the store therefore lacks.
    pub(crate) fn keep_first_answer(&mut self, key: Key, answer: Value) {
        self.bench.cache.put(key, answer);
        self.has_changed = true;
    }

    /// A former owner announced a call for the answer under `key`, and the journal does not say how it ended.
    pub(crate) fn inherit_intent(&mut self, key: &Key, unix_ms: i64) -> Result<(), Error> {
        let plan = self.plan.clone();
        let name = crate::store::split_key(key).unwrap_or_default().0;
        let Some(service) = plan.externals.iter().find(|it| it.store(Kind::Answer).as_str().as_bytes() == name) else {
            return Ok(());
        };
        let mut usage = Usage::default();
        if let Some(answer) = self.bench.cache.get_unexpired(key, unix_ms)? {
            (usage.bill.paid, usage.bill.weight) = (1, service.weight_of(&format::without_deadline(&answer)));
        } else {
            let key = Kind::Doubt.beside(key);
            let before = self.bench.doubt(&key, unix_ms)?;
            usage.bill.in_doubt = 1;
            usage.bill.repeated = before.is_some_and(Doubt::may_be_billed).into();
            let deadline = unix_ms.saturating_add(millis(service.guard.expiry));
            self.keep(key, Doubt::after(before, unix_ms).stored(deadline), unix_ms)?;
        }
        let charge = if usage.bill.paid > 0 { usage.bill.weight } else { service.price() };
        crate::guard::Period::BOTH.into_iter().for_each(|period| usage.charge(period, charge, unix_ms));
        self.checkpoint.account.add(&service.name, &usage);
        // What the journal says from here on takes these doubts for counted.
        (self.has_changed, self.must_commit_first) = (true, true);
        Ok(())
    }

    /// Kafka has acknowledged this instance's journal record at `offset`, whose answers have been kept by now.
    pub(crate) fn handle_journalled(&mut self, offset: Offset, usages: &[(String, Usage)]) {
        let account = &mut self.checkpoint.account;
        // The restore has read those before.
        if offset >= self.journal_restored_to {
            usages.iter().for_each(|(external, usage)| account.add(external, usage));
        }
        account.journal_end = account.journal_end.max(offset.next());
        // A late answer may be for what is being erased, and must be below the cut.
        self.has_changed |= self.is_interim;
    }

    pub(crate) fn account(&self) -> &Account {
        &self.checkpoint.account
    }

    pub(crate) fn facts(&self) -> &Facts {
        &self.filling.facts
    }
}

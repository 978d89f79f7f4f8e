//! The steps of a stream. Each is a closure that hands its results to the next one.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Topology;
use super::call::{CallStep, Recall, Sourced};
use super::external::External;
use super::plan::NamedStep;
use crate::codec::{Decode, Encode};
use crate::ids::ExternalId;
use crate::record::Record;
use crate::store::{Kind, StoreName};
use crate::task::{Cause, Entry, Failure, Flow, Gate, Pass, Skip, Step};
use crate::time::DAY;

/// Values of type `V` on their way from a topic to a topic.
///
/// Steps run on the instance's processing thread, so they must not block. A step that panics makes
/// its record a permanent dead letter, and undoes the record's outputs and changes of state.
#[must_use = "a stream does nothing until it ends in `.to(topic, codec)`"]
pub struct Stream<'t, V> {
    topology: &'t mut Topology,
    outline: Outline,
    connect: Connect<V>,
}

/// Puts the steps so far in front of the rest.
type Connect<V> = Box<dyn FnOnce(&Outline, Step<V>) -> Entry>;

/// What the plan must know of a stream's steps.
#[derive(Default)]
pub(super) struct Outline {
    pub(super) input: String,
    pub(super) dead_letters: Option<String>,
    pub(super) steps: Vec<NamedStep>,
    pub(super) claim_expiries: Vec<Duration>,
}

pub(super) struct Finished {
    pub(super) outline: Outline,
    pub(super) output: String,
    pub(super) entry: Entry,
}

impl<'t, V: Send + 'static> Stream<'t, V> {
    pub(super) fn read<C: Decode<Item = V>>(topology: &'t mut Topology, input: String, codec: C) -> Self {
        let connect = move |outline: &Outline, next: Step<V>| -> Entry {
            let has_dedup = !outline.claim_expiries.is_empty();
            Box::new(move |pass| {
                let Record { value, headers, .. } = pass.record();
                let unreadable = |error| Failure::new(Cause::Unreadable, error);
                let item = match value {
                    Some(bytes) => codec.decode(bytes, headers).map_err(unreadable)?,
                    None => match codec.tombstone() {
                        Some(item) => item,
                        None => return pass.skip(Skip::Tombstone),
                    },
                };
                if has_dedup {
                    pass.set_fingerprint(codec.fingerprint(&item, value.unwrap_or_default()).map_err(unreadable)?);
                }
                next(pass, item)
            })
        };
        Self { topology, outline: Outline { input, ..Outline::default() }, connect: Box::new(connect) }
    }

    fn link<U>(self, link: impl FnOnce(Step<U>) -> Step<V> + 'static) -> Stream<'t, U> {
        let Self { topology, outline, connect } = self;
        Stream { topology, outline, connect: Box::new(move |outline, next| connect(outline, link(next))) }
    }

    fn then<U: 'static>(
        self,
        step: impl Fn(&mut Pass<'_>, V, &Step<U>) -> Flow + Send + Sync + 'static,
    ) -> Stream<'t, U> {
        self.link(|next| Arc::new(move |pass, value| step(pass, value, &next)))
    }

    /// Names the topic for this stream's dead letters. Default: `<input>.<application id>.dlq`.
    pub fn dead_letters_to(mut self, topic: impl Into<String>) -> Self {
        self.outline.dead_letters = Some(topic.into());
        self
    }

    /// Keeps the values for which `keep` is true.
    pub fn filter(self, keep: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.then(move |pass, value, next| if keep(&value) { next(pass, value) } else { Ok(()) })
    }

    /// Turns each value into another.
    pub fn map<U: 'static>(self, map: impl Fn(V) -> U + Send + Sync + 'static) -> Stream<'t, U> {
        self.then(move |pass, value, next| next(pass, map(value)))
    }

    /// Like `map`, with the record's key, headers, timestamp and position in view.
    pub fn map_record<U: 'static>(self, map: impl Fn(Record<'_>, V) -> U + Send + Sync + 'static) -> Stream<'t, U> {
        self.then(move |pass, value, next| next(pass, map(pass.record(), value)))
    }

    /// Pairs each value with its record's key, as `codec` reads it. A key that it cannot read makes
    /// the record a permanent dead letter.
    pub fn with_key<K: Decode>(self, codec: K) -> Stream<'t, (Option<K::Item>, V)> {
        self.then(move |pass, value, next| {
            let Record { key, headers, .. } = pass.record();
            let key = key.map(|key| codec.decode(key, headers)).transpose();
            let key = key.map_err(|error| Failure::new(Cause::Unreadable, format_args!("in the key, {error}")))?;
            next(pass, (key, value))
        })
    }

    /// Like `map`, but an error makes the record a permanent dead letter. Its text goes into the
    /// letter's headers and the log, so keep the payload out of it.
    pub fn try_map<U: 'static, E: Display>(
        self,
        map: impl Fn(V) -> Result<U, E> + Send + Sync + 'static,
    ) -> Stream<'t, U> {
        self.then(move |pass, value, next| {
            next(pass, map(value).map_err(|error| Failure::new(Cause::StepFailed, error))?)
        })
    }

    /// Turns each value into any number of others. They keep their order, and commit or fail
    /// together.
    pub fn flat_map<I: IntoIterator<Item: 'static>>(
        self,
        expand: impl Fn(V) -> I + Send + Sync + 'static,
    ) -> Stream<'t, I::Item> {
        self.then(move |pass, value, next| expand(value).into_iter().try_for_each(|item| next(pass, item)))
    }

    /// Lets each id through once per partition in 30 days.
    ///
    /// A record that repeats an id with the same content is counted and dropped. With other
    /// content it becomes a permanent dead letter. The record that came first passes again in a
    /// replay or a redrive. A stream has at most one such step, before any `call` or `stateful`.
    pub fn dedup_by<Id: Into<String>>(self, id: impl Fn(&V) -> Id + Send + Sync + 'static) -> Self {
        self.dedup_within(30 * DAY, id)
    }

    /// Like [`dedup_by`](Self::dedup_by), remembering each id for `expiry`.
    pub fn dedup_within<Id: Into<String>>(
        mut self,
        expiry: Duration,
        id: impl Fn(&V) -> Id + Send + Sync + 'static,
    ) -> Self {
        self.outline.claim_expiries.push(expiry);
        self.outline.steps.push(NamedStep::Dedup);
        let claims = StoreName::new(Kind::Claim, "");
        self.then(move |pass, value, next| {
            let Some(key) = pass.key_for_id(&claims, &id(&value).into())? else { return Ok(()) };
            if pass.claim(key, expiry)? { next(pass, value) } else { pass.skip(Skip::Duplicate) }
        })
    }

    /// Turns each value into another, with the state that the store `name` holds for the record's
    /// key. The state is `None` at first, and leaving `None` deletes it.
    ///
    /// A key's records come one at a time, in order. Records without a key are counted and
    /// skipped. The state is stored with bincode, which has no field names: when `S` changes, take
    /// a new name.
    ///
    /// ```
    /// use umavez::codec::{Json, Text};
    ///
    /// let mut topology = umavez::Topology::new();
    /// topology
    ///     .stream("payments", Json::<u64>::new())
    ///     .stateful("totals", |cents, total: &mut Option<u64>| *total.insert(total.unwrap_or(0) + cents))
    ///     .to("totals", Text);
    ///
    /// let mut job = umavez::testing::TestDriver::new(topology);
    /// job.send("card-1", "100");
    /// job.send("card-1", "250");
    /// job.run_until_idle();
    /// assert_eq!(job.output()[1].text(), "350");
    /// ```
    pub fn stateful<S, U>(
        mut self,
        name: &str,
        step: impl Fn(V, &mut Option<S>) -> U + Send + Sync + 'static,
    ) -> Stream<'t, U>
    where
        S: Serialize + DeserializeOwned,
        U: 'static,
    {
        self.outline.steps.push(NamedStep::Store(name.to_owned(), std::any::type_name::<S>()));
        let store = StoreName::new(Kind::State, name);
        self.link(|next: Step<U>| {
            Gate::KeysTurn.before(move |pass, value| match pass.update_state(&store, |state| step(value, state))? {
                Some(result) => next(pass, result),
                None => pass.skip(Skip::Keyless),
            })
        })
    }

    /// Pairs each value with the answer that `external` gives for it.
    ///
    /// The answer is bought once for each `id` in a partition, and then comes from the store until
    /// it expires. Calls run concurrently, and outputs still keep their order per key.
    pub fn call<Answer, Id>(
        mut self,
        external: &External<V, Answer>,
        id: impl Fn(&V) -> Id + Send + Sync + 'static,
    ) -> Stream<'t, (V, Answer)>
    where
        V: Clone,
        Answer: DeserializeOwned + 'static,
        Id: Into<String>,
    {
        let (index, service) = (self.enlist(external), external.service.clone());
        self.link(move |next| CallStep::new(index, &service, |answer| answer, next).into_step(id))
    }

    /// Like [`call`](Self::call), with a stand-in where the record would become a transient dead letter.
    ///
    /// `fallback` gets the last answer that the record's key had, as far as `recall` allows. Where it gives
    /// `None`, the record is dead-lettered after all.
    pub fn call_or_else<Answer, Id>(
        mut self,
        external: &External<V, Answer>,
        id: impl Fn(&V) -> Id + Send + Sync + 'static,
        recall: Recall<Answer>,
        fallback: impl Fn(&V, Option<Answer>) -> Option<Answer> + Send + Sync + 'static,
    ) -> Stream<'t, (V, Sourced<Answer>)>
    where
        V: Clone,
        Answer: DeserializeOwned + 'static,
        Id: Into<String>,
    {
        let (index, service) = (self.enlist(external), external.service.clone());
        self.link(move |next| {
            CallStep::new(index, &service, Sourced::Provider, next)
                .or_else(&service, recall, Box::new(fallback))
                .into_step(id)
        })
    }

    fn enlist<Answer>(&mut self, external: &External<V, Answer>) -> ExternalId {
        let known = &mut self.topology.externals;
        let index = known.iter().position(|service| Arc::ptr_eq(service, &external.service)).unwrap_or_else(|| {
            known.push(external.service.clone());
            known.len() - 1
        });
        self.outline.steps.push(NamedStep::Call(ExternalId(index)));
        ExternalId(index)
    }

    /// Ends the stream: writes each value to `topic`, with its record's key, timestamp and trace
    /// headers. Readers of that topic must use `isolation.level=read_committed`.
    pub fn to(self, topic: impl Into<String>, codec: impl Encode<V>) {
        let Self { topology, outline, connect } = self;
        let entry = connect(&outline, Gate::InOrder.before(move |pass, value| pass.output(&codec, &value)));
        topology.streams.push(Finished { outline, output: topic.into(), entry });
    }
}

impl<V> std::fmt::Debug for Stream<'_, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Stream").field(&self.outline.input).finish()
    }
}

//! Steps that need nothing but the record.

use std::fmt::Display;

use crate::codec::Decode;
use crate::record::{Cause, Failure, Record};
use crate::store::Key;
use crate::task::Halt;
use crate::topology::graph::Op;
use crate::topology::{Rekeyed, Stream};

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Keeps the values for which `keep` is true.
    pub fn filter(self, keep: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.then(Op::Plain("filter"), move |pass, value, next| if keep(&value) { next(pass, value) } else { Ok(()) })
    }

    /// Turns each value into another.
    pub fn map<U: 'static>(self, map: impl Fn(V) -> U + Send + Sync + 'static) -> Stream<'t, U, K> {
        self.then(Op::Plain("map"), move |pass, value, next| next(pass, map(value)))
    }

    /// Turns each value into another, or into none.
    pub fn filter_map<U: 'static>(self, map: impl Fn(V) -> Option<U> + Send + Sync + 'static) -> Stream<'t, U, K> {
        self.then(Op::Plain("filter_map"), move |pass, value, next| map(value).map_or(Ok(()), |it| next(pass, it)))
    }

    /// Like `map`, with the record's key, headers, timestamp and position in view.
    pub fn map_record<U: 'static>(self, map: impl Fn(Record<'_>, V) -> U + Send + Sync + 'static) -> Stream<'t, U, K> {
        self.then(Op::Plain("map_record"), move |pass, value, next| {
            let mapped = map(pass.record(), value);
            next(pass, mapped)
        })
    }

    /// Pairs each value with its record's key, as `codec` reads it. A key that it cannot read makes
    /// the record a permanent dead letter.
    pub fn with_key<C: Decode>(self, codec: C) -> Stream<'t, (Option<C::Item>, V), K> {
        self.then(Op::Plain("with_key"), move |pass, value, next| {
            let Record { key, headers, .. } = pass.record();
            let key = key.map(|key| codec.decode(key, headers)).transpose();
            next(pass, (key.map_err(|error| Halt::of_codec(Cause::Unreadable, error.within("the key")))?, value))
        })
    }

    /// Like `map`, but an error makes the record a permanent dead letter. Its text goes into the
    /// letter's headers and the log, so keep the payload out of it.
    pub fn try_map<U: 'static, E: Display>(
        self,
        map: impl Fn(V) -> Result<U, E> + Send + Sync + 'static,
    ) -> Stream<'t, U, K> {
        self.then(Op::Plain("try_map"), move |pass, value, next| {
            next(pass, map(value).map_err(|error| Failure::new(Cause::StepFailed, error))?)
        })
    }

    /// Turns each value into any number of others. They keep their order, and commit or fail
    /// together.
    pub fn flat_map<I: IntoIterator<Item: 'static>>(
        self,
        expand: impl Fn(V) -> I + Send + Sync + 'static,
    ) -> Stream<'t, I::Item, K> {
        self.then(Op::Spread("flat_map"), move |pass, value, next| {
            expand(value).into_iter().try_for_each(|item| next(pass, item))
        })
    }

    /// Shows each value to `look`. That may happen more than once for a record, as after a crash.
    pub fn inspect(self, look: impl Fn(&V) + Send + Sync + 'static) -> Self {
        self.then(Op::Plain("inspect"), move |pass, value, next| {
            look(&value);
            next(pass, value)
        })
    }

    /// Gives each value another key. It stays in its partition, so steps with state need a
    /// [`repartition`](Self::repartition) first. A sink puts it where Java's producer would.
    pub fn key_by<New: AsRef<[u8]>>(self, key: impl Fn(&V) -> New + Send + Sync + 'static) -> Stream<'t, V, Rekeyed> {
        self.retyped().then(Op::Plain("key_by"), move |pass, value, next| {
            pass.under_key(Key::from_slice(key(&value).as_ref()), |pass| next(pass, value))
        })
    }

    /// Takes each record's event time from its value, in milliseconds since 1970, and not from its timestamp in Kafka.
    /// Only filters and maps may come before it.
    pub fn timed_by(self, time: impl Fn(&V) -> i64 + Send + Sync + 'static) -> Self {
        self.then(Op::TimedBy, move |pass, value, next| {
            let time = time(&value);
            pass.note_own_time(time);
            pass.at_time(time, |pass| next(pass, value))
        })
    }
}

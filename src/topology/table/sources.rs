//! The tables that are stored: those of a topic, and those of a stream.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use super::{Change, Getter, Table};
use crate::codec::{Decode, Ignored};
use crate::record::{Cause, Headers};
use crate::store::{Kind, StoreName, format};
use crate::task::{Gate, Halt, Once, Pass, Skip, Step, read_state};
use crate::topology::graph::{Holds, Op, Port, StorePlan, Wiring};
use crate::topology::{Partitioned, Stream, Topology};

/// What is stored for a key.
type Row<V> = (i64, V);

fn timestamp(pass: &Pass<'_>) -> i64 {
    pass.record().timestamp.unwrap_or(-1)
}

/// A stored value has no headers.
pub(super) fn decode_stored<C: Decode>(codec: &C, topic: &str, bytes: &[u8]) -> Result<C::Item, Halt> {
    let item = codec.decode(bytes, Headers::default());
    item.map_err(|error| Halt::of_codec(Cause::Unreadable, error.within(format_args!("the table {topic}"))))
}

impl<'t, V: Clone + Send + 'static> Table<'t, V> {
    pub(in crate::topology) fn read<C: Decode<Item = V>>(topology: &'t Topology, topic: String, codec: C) -> Self {
        let source = Stream::read(topology, Op::Table(topic.clone()), Vec::new(), Ignored);
        let plan = StorePlan::new(&topic, "a table of its topic", Holds::Rows(std::any::type_name::<Vec<u8>>()));
        let (store, name) = (StoreName::new(Kind::State, &topic), topic.clone());
        let decode = Arc::new(move |bytes: &[u8]| decode_stored(&codec, &name, bytes));
        let (own_store, own_decode) = (store.clone(), decode.clone());
        let get: Getter<V> = Arc::new(move |pass| {
            let Some(stored) = pass.stored_state(&own_store)? else { return Ok(None) };
            let (time, bytes): Row<&[u8]> = read_state(&own_store, &stored)?;
            Ok(Some((time, own_decode(bytes)?)))
        });
        source.store(plan, get, move |wiring, next| {
            let once = Once::new(&topic, wiring.precedes_a_call);
            Gate::KeysTurn.before(move |pass, ()| {
                let (record, time) = (pass.original(), timestamp(pass));
                if record.key.is_none() {
                    return pass.skip(Skip::Keyless);
                }
                // What cannot be read becomes a dead letter here, and not at each look-up.
                let new = record.value.map(&*decode).transpose()?;
                let old = pass.once(&once, |pass| {
                    let old = next.as_ref().map(|_| pass.state::<Row<ByteBuf>>(&store, &[])).transpose()?.flatten();
                    let row =
                        record.value.and_then(|bytes| format::encode(&(time, serde_bytes::Bytes::new(bytes))).ok());
                    pass.put_state(&store, &[], row.unwrap_or_default()).map(|()| old)
                })?;
                pass.skip(Skip::Stored)?;
                let Some(next) = &next else { return Ok(()) };
                next(pass, (old.map(|(_, bytes)| decode(&bytes)).transpose()?, new))
            })
        })
    }
}

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// How many records each key has had, in the store `name`. Records without a key are counted and skipped.
    pub fn count(self, name: &str) -> Table<'t, u64>
    where
        K: Partitioned,
    {
        self.fold(name, "a count", i64::max, |count, _| Some(count.unwrap_or(0) + 1))
    }

    /// Each key's first value, combined with every later one.
    pub fn reduce(self, name: &str, combine: impl Fn(V, V) -> V + Send + Sync + 'static) -> Table<'t, V>
    where
        K: Partitioned,
        V: Clone + Serialize + DeserializeOwned,
    {
        self.fold(name, "a reduction", i64::max, move |all, value| match all {
            Some(all) => Some(combine(all, value)),
            None => Some(value),
        })
    }

    /// For each key, `A`'s default with every value added to it. It is stored with bincode: when `A` changes, take a new name.
    pub fn aggregate<A>(self, name: &str, add: impl Fn(&mut A, &V) + Send + Sync + 'static) -> Table<'t, A>
    where
        K: Partitioned,
        A: Default + Clone + Serialize + DeserializeOwned + Send + 'static,
    {
        self.fold(name, "an aggregate", i64::max, move |all, value| {
            let mut all = all.unwrap_or_default();
            add(&mut all, &value);
            Some(all)
        })
    }

    /// `stamp` gives a row's timestamp from its old one and the record's.
    fn fold<A: Clone + Serialize + DeserializeOwned + Send + 'static>(
        self,
        name: &str,
        shape: &str,
        stamp: fn(i64, i64) -> i64,
        fold: impl Fn(Option<A>, V) -> Option<A> + Send + Sync + 'static,
    ) -> Table<'t, A> {
        let plan = StorePlan::new(name, shape, Holds::Rows(std::any::type_name::<A>()));
        let store = StoreName::new(Kind::State, name);
        let own_store = store.clone();
        self.store(plan, Arc::new(move |pass| pass.state(&own_store, &[])), move |wiring, next| {
            let once = Once::new(store.as_str(), wiring.precedes_a_call);
            Gate::KeysTurn.before(move |pass, value| {
                let own = timestamp(pass);
                let update = |row: &mut Option<Row<A>>| {
                    let (time, old) = row.take().map_or((own, None), |(time, old)| (stamp(time, own), Some(old)));
                    let shown = next.as_ref().and_then(|_| old.clone());
                    *row = fold(old, value).map(|new| (time, new));
                    (time, (shown, next.as_ref().and(row.as_ref()).map(|(_, new)| new.clone())))
                };
                let Some((time, change)) = pass.once(&once, |pass| pass.update_state(&store, update))? else {
                    return pass.skip(Skip::Keyless);
                };
                pass.skip(Skip::Stored)?;
                next.as_ref().map_or(Ok(()), |next| pass.at_time(time, |pass| next(pass, change)))
            })
        })
    }

    fn store<A: Clone + 'static>(
        self,
        plan: StorePlan,
        get: Getter<A>,
        wire: impl FnOnce(&mut Wiring, Option<Step<Change<A>>>) -> Step<V> + Send + 'static,
    ) -> Table<'t, A> {
        let changes = Port::default();
        let own = changes.clone();
        let node = self.attach(Op::Store(plan), move |wiring| wire(wiring, own.listeners()));
        Table { topology: self.topology, node, changes, get, lag: self.lag }
    }
}

impl<'t, V: Clone + Serialize + DeserializeOwned + Send + 'static, K> Stream<'t, Option<V>, K> {
    /// Each key's last value, in the store `name`. `None` deletes the key.
    pub fn to_table(self, name: &str) -> Table<'t, V>
    where
        K: Partitioned,
    {
        self.fold(name, "a table of its stream", |_, own| own, |_, value| value)
    }
}

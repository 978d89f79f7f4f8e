//! Steps that go by a record's id: routing, and dropping duplicates.

use std::time::Duration;

use crate::store::StoreName;
use crate::task::Skip;
use crate::time::DAY;
use crate::topology::graph::{Op, Routes};
use crate::topology::{Rekeyed, Stream};

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Has each record decided in the partition of its id, so that a [`dedup_by`](Self::dedup_by) or a
    /// [`call`](Self::call) for that id holds across partitions. It is for ids that are not tied to the key.
    ///
    /// The record travels as it is, through a topic of the application's, and keeps its key, its place in dead letters and
    /// its partition in the output. A key's records lose their order. Only filters and maps may come before this step,
    /// and they run again where the record arrives. One that `dedup_by` let through before the stream had a route stays
    /// where its answers are.
    pub fn route_by<Id: Into<String>>(self, id: impl Fn(&V) -> Id + Send + Sync + 'static) -> Stream<'t, V, Rekeyed> {
        self.route(Routes::All, id).retyped()
    }

    /// Like [`route_by`](Self::route_by), for the records whose key is missing or empty: librdkafka scatters both. The
    /// others stay, in their order.
    pub fn route_keyless_by<Id: Into<String>>(self, id: impl Fn(&V) -> Id + Send + Sync + 'static) -> Self {
        self.route(Routes::Keyless, id)
    }

    fn route<Id: Into<String>>(self, which: Routes, id: impl Fn(&V) -> Id + Send + Sync + 'static) -> Self {
        let claims = StoreName::claims();
        self.then(Op::Route(which), move |pass, value, next| {
            let is_meant = which == Routes::All || pass.original().key.is_none_or(<[u8]>::is_empty);
            if is_meant && pass.send_to_the_partition_of(&id(&value).into(), &claims)? {
                Ok(())
            } else {
                next(pass, value)
            }
        })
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
        self,
        expiry: Duration,
        id: impl Fn(&V) -> Id + Send + Sync + 'static,
    ) -> Self {
        let claims = StoreName::claims();
        self.then(Op::Dedup(expiry), move |pass, value, next| {
            let Some(key) = pass.key_for_id(&claims, &id(&value).into())? else { return Ok(()) };
            if pass.claim(key, expiry)? { next(pass, value) } else { pass.skip(Skip::Duplicate) }
        })
    }
}

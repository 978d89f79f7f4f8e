//! Orders as an operator gives them. Each method gives the order's offset.

use super::World;
use crate::ids::{Offset, Partition, TopicId};
use crate::orders::{self, Action, Criteria, Erasure, Order, Settlement, Way};
use crate::store::format;
use crate::testing::fate::Fate;

impl<F: Fate> World<F> {
    pub(in crate::testing) fn give(&mut self, order: &Order) -> Offset {
        let value = format::encode(order).unwrap_or_default();
        self.cluster.append(orders::record(self.plan.streams[0].orders, &value, self.now().unix_ms))
    }

    pub(in crate::testing) fn order(&mut self, action: Action) -> Offset {
        self.give(&Order::For(self.plan.name(self.plan.streams[0].input).to_owned(), action))
    }

    pub(in crate::testing) fn ends(&self, topic: TopicId) -> Vec<Offset> {
        (0..self.cluster.facts[topic].partitions)
            .map(|it| self.cluster.stable_extent((topic, Partition(it))).end)
            .collect()
    }

    pub(in crate::testing) fn settle_all(&mut self, way: Way) -> Offset {
        let letters = self.plan.streams[0].dead_letters;
        let offsets = (0..)
            .map(Partition)
            .zip(self.ends(letters).into_iter().map(|end| [(); 2].map(|()| Vec::from([Offset(0)..end]))));
        let criteria = Criteria { is_transient: None, errors: Vec::new(), written: i64::MIN..i64::MAX };
        self.order(Action::Settle(Settlement {
            way,
            topic: self.cluster.facts[letters].id,
            criteria,
            offsets: offsets.collect(),
        }))
    }

    pub(in crate::testing) fn forget(&mut self, keys: &[&[u8]], ids: &[&[u8]]) -> Offset {
        let Some(secret) = &self.plan.config.erasure_key else { panic!("erasing needs `Setup::config.erasure_key`") };
        let [keys, ids] = [keys, ids].map(|all| all.iter().map(|it| secret.digest(it)).collect());
        self.order(Action::Forget(Erasure {
            key_print: secret.print(),
            keys,
            ids,
            ends: self.ends(self.plan.streams[0].input),
        }))
    }
}

//! The rules that can flag a purchase whatever its score. Both are off by default.

use std::time::Duration;

use umavez::codec::Ignored;
use umavez::{Stream, Topology};

use crate::purchase::{Purchase, id_in_field};

const VELOCITY_STORE: &str = "velocity";

#[derive(Clone, Copy)]
pub(crate) struct Velocity {
    /// A key's purchase is flagged if it makes more than this many in the window.
    pub(crate) limit: u64,
    pub(crate) window: Duration,
}

pub(crate) struct Blocklist {
    pub(crate) topic: String,
    /// Of the field that is looked up.
    pub(crate) path: Vec<String>,
}

/// What the rules that are on say of a purchase.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Findings {
    /// With whether that is too many.
    pub(crate) velocity: Option<(u64, bool)>,
    /// Inside, `None` if the purchase has nothing to look up.
    pub(crate) is_blocked: Option<Option<bool>>,
}

impl Findings {
    pub(crate) fn flag(self) -> bool {
        self.velocity.is_some_and(|(_, is_too_many)| is_too_many) || self.is_blocked == Some(Some(true))
    }
}

/// They come before the call, so that its length or its failure changes nothing that they say of other purchases.
pub(crate) fn apply<'t>(
    topology: &'t Topology,
    mut purchases: Stream<'t, Purchase>,
    velocity: Option<Velocity>,
    blocklist: Option<Blocklist>,
) -> Stream<'t, Purchase> {
    if let Some(Blocklist { topic, path }) = blocklist {
        let keyed =
            purchases.map(move |purchase| (purchase.field(&path).and_then(|it| id_in_field(it).ok()), purchase));
        let blocked = topology.global_table(topic, Ignored);
        let looked_up = keyed.left_join_global(&blocked, |(key, _)| key.as_deref().map(String::from));
        purchases = looked_up.map(|((key, mut purchase), row)| {
            purchase.findings.is_blocked = Some(key.map(|_| row.is_some()));
            purchase
        });
    }
    let Some(Velocity { limit, window }) = velocity else {
        topology.retire(VELOCITY_STORE);
        return purchases;
    };
    purchases.trailing(window).grace(window).count(VELOCITY_STORE).map(move |(mut purchase, count)| {
        purchase.findings.velocity = Some((count, count > limit));
        purchase
    })
}

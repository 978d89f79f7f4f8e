//! Finds partitions that a kill between the two rounds of a handover has left with no owner, and causes a rebalance.

use super::member::Member;
use crate::topology::Plan;

#[derive(Default)]
pub(in crate::kafka) enum Orphans {
    #[default]
    Unseen,
    /// The first look may fall within an ordinary handover.
    SeenOnce,
    /// The subscription is changed, until the next look.
    Claimed,
    /// Every partition has had an owner since this process began.
    RuledOut,
}

impl Orphans {
    pub(in crate::kafka) fn look(&mut self, plan: &Plan, member: &Member, partitions: usize) {
        let has_any =
            || member.count_owned_after_a_restart(&plan.config.application_id).map(|owned| owned < partitions);
        *self = match self {
            Self::RuledOut => return,
            Self::Claimed => {
                member.also_subscribe_to(None);
                Self::Unseen
            }
            Self::Unseen | Self::SeenOnce => match (has_any(), &self) {
                (None, _) => Self::Unseen,
                (Some(false), _) => Self::RuledOut,
                (Some(true), Self::Unseen) => Self::SeenOnce,
                (Some(true), _) => {
                    tracing::warn!("some partitions have no owner; asking the group for a rebalance");
                    member.also_subscribe_to(Some(plan.name(plan.streams[0].orders)));
                    Self::Claimed
                }
            },
        };
    }
}

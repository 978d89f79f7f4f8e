//! What each rebalance means for this member. librdkafka leaves one case out: a member that is evicted in
//! mid-rebalance hears of no loss. It gets a new id, and goes on claiming partitions that others have had since.

/// An unbroken stretch in the group. Work counts only under the one it was done in, since the
/// broker does not check who owns a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::kafka) struct Membership {
    pub(in crate::kafka) id: String,
    losses: u64,
}

#[derive(Clone, Copy)]
pub(in crate::kafka) enum Change {
    Assign(usize),
    Revoke(usize),
    /// Only some, if one of several inputs is gone.
    Lose(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::kafka) enum Reaction {
    /// The engine is told, and answers a revoke when it is ready.
    PassOn,
    /// The rest answer at once.
    Ignore,
    Lose,
    /// The group may have let the claim stand while the real owner is still handing over.
    LoseAndUnsubscribe,
    Subscribe,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Member,
    /// Unsubscribed, until librdkafka has given up every claim.
    Disowning,
    Closing,
}

#[derive(Default)]
pub(in crate::kafka) struct Tenure {
    pub(in crate::kafka) membership: Membership,
    /// As librdkafka sees it.
    pub(in crate::kafka) partitions: usize,
    /// Since its last loss.
    pub(in crate::kafka) has_joined: bool,
    phase: Phase,
}

impl Tenure {
    /// `id` is the member's id now.
    pub(in crate::kafka) fn handle(&mut self, change: Change, id: String) -> Reaction {
        let was_evicted = self.partitions > 0 && id != self.membership.id;
        self.membership.id = id;
        self.has_joined |= matches!(change, Change::Assign(_)) && self.phase != Phase::Disowning;
        self.partitions = match change {
            Change::Assign(count) => self.partitions + count,
            Change::Revoke(count) | Change::Lose(count) => self.partitions.saturating_sub(count),
        };
        match self.phase {
            Phase::Member if was_evicted || matches!(change, Change::Lose(_)) => {
                self.membership.losses += 1;
                self.has_joined = false;
                if self.partitions == 0 {
                    return Reaction::Lose;
                }
                self.phase = Phase::Disowning;
                Reaction::LoseAndUnsubscribe
            }
            Phase::Member => Reaction::PassOn,
            Phase::Disowning if self.partitions == 0 => {
                self.phase = Phase::Member;
                Reaction::Subscribe
            }
            Phase::Disowning | Phase::Closing => Reaction::Ignore,
        }
    }

    pub(in crate::kafka) fn is_member(&self) -> bool {
        self.phase == Phase::Member
    }

    /// Nothing more will be committed.
    pub(in crate::kafka) fn close(&mut self) {
        self.phase = Phase::Closing;
    }
}

#[cfg(test)]
mod tests {
    use super::Change::*;
    use super::*;

    fn reactions(changes: &[(Change, &str)]) -> (Vec<Reaction>, u64) {
        let mut tenure = Tenure::default();
        (changes.iter().map(|&(change, id)| tenure.handle(change, id.into())).collect(), tenure.membership.losses)
    }

    #[test]
    fn one_owner_a_member_with_a_new_id_gives_up_what_it_still_claims() {
        let changes = [(Assign(4), "a"), (Revoke(1), "b"), (Assign(1), "b"), (Revoke(4), "b"), (Assign(2), "c")];
        let expected =
            [Reaction::PassOn, Reaction::LoseAndUnsubscribe, Reaction::Ignore, Reaction::Subscribe, Reaction::PassOn];
        assert_eq!(reactions(&changes), (expected.into(), 1));
    }

    #[test]
    fn what_is_left_after_a_partial_loss_is_given_up_too() {
        assert_eq!(reactions(&[(Assign(4), "a"), (Lose(2), "a")]).0[1], Reaction::LoseAndUnsubscribe);
    }

    #[test]
    fn a_loss_counts_even_where_the_id_stays_and_a_new_id_with_no_claim_is_none() {
        let changes = [(Assign(2), "a"), (Lose(2), "a"), (Assign(0), "a"), (Assign(2), "b")];
        assert_eq!(
            reactions(&changes),
            (vec![Reaction::PassOn, Reaction::Lose, Reaction::PassOn, Reaction::PassOn], 1)
        );
    }
}

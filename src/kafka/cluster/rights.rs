//! The operations of Kafka's ACLs, and which of them an instance needs.

use serde::Serialize;

use crate::topology::Role;

/// With the numbers of Kafka's protocol, and the names of `kafka-acls.sh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Right {
    Read = 3,
    Write = 4,
    Delete = 6,
    Alter = 7,
    DescribeConfigs = 10,
}

impl Right {
    /// What a running instance does with a topic.
    pub(crate) fn needed_on(role: Role) -> &'static [Self] {
        use Right::*;
        match role {
            Role::Input | Role::Global | Role::Orders => &[Read, DescribeConfigs],
            Role::Output => &[Write, DescribeConfigs],
            Role::DeadLetters | Role::Ledger | Role::State => &[Read, Write, DescribeConfigs],
            Role::Journal | Role::Transit | Role::Onward => &[Read, Write, Delete, DescribeConfigs],
        }
    }
}

/// What the broker says that this client may do with a resource.
#[derive(Clone, Copy)]
pub(crate) struct Rights(u32);

impl Rights {
    pub(in crate::kafka) const ALL: Self = Self(u32::MAX);

    pub(in crate::kafka) fn from_codes(codes: impl Iterator<Item = u8>) -> Self {
        Self(codes.fold(0, |all, code| all | 1u32.unbounded_shl(code.into())))
    }

    pub(crate) fn allow(self, right: Right) -> bool {
        self.0 & 1 << right as u8 != 0
    }
}

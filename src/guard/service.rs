//! An external service with its types erased.

use std::sync::Arc;

use super::account::Weight;
use super::call::{AnswerFuture, Items};
use super::policy::{Batching, Guard, InDoubt};
use crate::error::{Error, require};
use crate::store::{Kind, StoreName};
use crate::time::LONGEST;

/// Makes the future of one attempt. None of the user's call runs until that is polled.
pub(crate) type AttemptFn = Arc<dyn Fn(Items<'_>) -> AnswerFuture + Send + Sync>;

/// Of an answer as `format::encode` writes it.
type WeighFn = Arc<dyn Fn(&[u8]) -> Option<f64> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) name: String,
    pub(crate) guard: Guard,
    pub(crate) batching: Batching,
    pub(crate) call: AttemptFn,
    pub(crate) look_up: Option<AttemptFn>,
    pub(crate) weigh: Option<WeighFn>,
    /// Reads a stored answer for an operator.
    pub(crate) show: fn(&[u8]) -> Option<serde_json::Value>,
}

impl Service {
    /// Each version has stores of its own.
    pub(crate) fn store(&self, kind: Kind) -> StoreName {
        match self.guard.version {
            1 => StoreName::new(kind, &self.name),
            version => StoreName::new(kind, &format!("{}@{version}", self.name)),
        }
    }

    pub(crate) fn price(&self) -> Weight {
        Weight::new(self.guard.price)
    }

    pub(crate) fn weight_of(&self, answer: &[u8]) -> Weight {
        let weight = self.weigh.as_ref().and_then(|weigh| weigh(answer));
        Weight::new(weight.filter(|weight| (0.0..=Weight::MOST).contains(weight)).unwrap_or(self.guard.price))
    }

    pub(crate) fn validate(&self, threads: usize) -> Result<(), Error> {
        let Self { name, guard, batching, .. } = self;
        require(!name.contains('@'), || {
            format!("the external {name} may not have @ in its name, which marks versions")
        })?;
        require(guard.in_doubt != InDoubt::LookUp || self.look_up.is_some(), || {
            format!("{name} has the policy InDoubt::LookUp, and no way to look up. Give it one with `look_up_with`.")
        })?;
        require((1..=10_000).contains(&batching.size) && batching.linger <= LONGEST, || {
            format!("a batch of {name} must have 1 to 10,000 items, and linger for under 100 years")
        })?;
        guard.validate(name, threads)
    }
}

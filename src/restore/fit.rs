//! Whether the topology still fits what a task has stored.

use super::resume::Situation;
use crate::error::Error;
use crate::store::Log;
use crate::task::Checkpoint;
use crate::topology::{InletKind, Plan, REPARTITION, StorePlan, StreamPlan};

/// The shape of what was retired when its stream had no store left, and so no changelog to take the deletions.
const LEFT_IN_THE_CHANGELOG: &str = "retired";

fn is_given_up(plan: &Plan, stream: &StreamPlan, name: &str, shape: &str) -> bool {
    let is_named = |it: &String| it == name || name.strip_suffix(REPARTITION) == Some(it);
    shape == LEFT_IN_THE_CHANGELOG || !stream.shape.contains_key(name) && plan.retired.iter().any(is_named)
}

pub(crate) fn stores_to_empty<'a>(
    plan: &Plan,
    stream: &StreamPlan,
    checkpoint: &'a Checkpoint,
) -> impl Iterator<Item = &'a String> {
    checkpoint.annex.shape.iter().filter(|(name, shape)| is_given_up(plan, stream, name, shape)).map(|(name, _)| name)
}

impl Situation<'_> {
    pub(super) fn require_fit(&self, checkpoint: &Checkpoint) -> Result<(), Error> {
        let (stream, stored) = (self.stream(), &checkpoint.annex.shape);
        let refuse = |problem: String| {
            let input = self.plan.name(stream.input);
            Err(Error::Config(format!("the topology no longer fits what the stream of {input} has stored: {problem}")))
        };
        for (name, was) in stored.iter().filter(|(name, was)| !is_given_up(self.plan, stream, name, was)) {
            let has_moved = stream.downstream.iter().any(|&it| self.plan.streams[it].shape.contains_key(name));
            let retire = format!("`topology.retire({:?})`", name.strip_suffix(REPARTITION).unwrap_or(name));
            match stream.shape.get(name) {
                Some(is) if is == was => {}
                Some(is) => {
                    return refuse(format!(
                        "{name:?} was {was}, and is now {is}. Change it back, or give the new one another name and delete \
                         the old with {retire}. A topic that is read in another way needs a start without it first."
                    ));
                }
                None if has_moved => {
                    return refuse(format!(
                        "{name:?} is now after a repartition, where it would begin empty. Move it back, or give it another \
                         name and delete the old with {retire}."
                    ));
                }
                // It loses nothing by lying there.
                None if was == StorePlan::PLAIN => {}
                None => {
                    return refuse(format!(
                        "{name:?} was {was}, and is gone. Put it back, or add {retire} to give up its state, and any \
                         results or records that wait in it."
                    ));
                }
            }
        }
        let input = self.plan.name(stream.input);
        if stream.inlets[0].kind == InletKind::Table && stored.get(input).is_none_or(|it| it == LEFT_IN_THE_CHANGELOG) {
            return refuse(
                "it is now a table, which would lack the rows read so far. Start under a new application id.".into(),
            );
        }
        Ok(())
    }

    /// Once what is retired has been deleted.
    pub(super) fn take_shape(&self, checkpoint: &mut Checkpoint) {
        let shape = &mut checkpoint.annex.shape;
        let retired: Vec<_> =
            shape.extract_if(.., |name, shape| is_given_up(self.plan, self.stream(), name, shape)).collect();
        if !retired.is_empty() && self.stream().state.is_none() {
            shape.extend(retired.into_iter().map(|(name, _)| (name, LEFT_IN_THE_CHANGELOG.into())));
            if checkpoint.log_topics[Log::State as usize].take().is_some() {
                let input = self.plan.name(self.stream().input);
                tracing::warn!(
                    "the stream of {input} has no store left. Delete its state-changelog topic, which nothing cleans now"
                );
            }
        }
        shape.extend(self.stream().shape.clone());
    }
}

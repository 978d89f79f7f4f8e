//! The whole group's finding, from the bulletins that its instances commit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::operator::Operator;
use crate::Error;
use crate::diagnosis::Finding;
use crate::ids::{Offset, Partition};
use crate::kafka::{BULLETIN_INTERVAL_MS, Bulletin};
use crate::restore::{Cluster, GroupOffset};
use crate::task::Stamp;

/// An owner commits for a partition with lag well within this time, whatever its provider does.
const PATIENCE: Duration = Duration::from_millis(3 * BULLETIN_INTERVAL_MS as u64);

pub(super) struct Patient<'a> {
    pub(super) partition: Partition,
    /// As the group names it.
    pub(super) owner: Option<&'a str>,
    /// Of the input, when the command began.
    pub(super) end: Offset,
}

impl Patient<'_> {
    fn is_behind(&self, committed: Option<&GroupOffset>) -> bool {
        committed.is_none_or(|it| it.offset < self.end)
    }
}

pub(super) fn examine(operator: &mut Operator, members: usize, patients: &[Patient<'_>]) -> Result<Finding, Error> {
    if operator.book.is_paused {
        return Ok(Finding::Paused);
    } else if members == 0 {
        return Ok(Finding::NoInstance);
    }
    let places: Vec<_> = patients.iter().map(|it| (operator.stream().input, it.partition)).collect();
    let (began, first) = (Instant::now(), operator.session.remote.glimpse_offsets(&places)?);
    // No clock is compared with another: an owner that lives shows it by a new commit.
    let mut offsets = first.clone();
    loop {
        let is_silent =
            |&index: &usize| patients[index].is_behind(offsets[index].as_ref()) && offsets[index] == first[index];
        let silent: Vec<_> = (0..patients.len()).filter(is_silent).collect();
        if silent.is_empty() {
            return Ok(most_urgent(&offsets));
        } else if began.elapsed() >= PATIENCE {
            let application = &operator.plan.config.application_id;
            let is_new_here =
                |&index: &usize| has_yet_to_commit(patients[index].owner, offsets[index].as_ref(), application);
            let (partitions, ms) = (silent.len(), PATIENCE.as_millis() as u64);
            let of_the_silent = match silent.iter().all(is_new_here) {
                true => Finding::Restoring { partitions, left: 0 },
                false => Finding::NoCommits { partitions, ms },
            };
            return Ok(of_the_silent);
        }
        operator.session.sleep((began.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(250)))?;
        offsets = operator.session.remote.glimpse_offsets(&places)?;
    }
}

/// Only a static member has its writer's name. Of another, nothing can be told.
fn has_yet_to_commit(owner: Option<&str>, offset: Option<&GroupOffset>, application: &str) -> bool {
    let writer = offset.and_then(|it| Stamp::writer(&it.metadata));
    owner.is_none_or(|owner| writer.is_none_or(|writer| owner.starts_with(application) && owner != writer))
}

/// Of each writer's newest bulletin.
fn most_urgent(offsets: &[Option<GroupOffset>]) -> Finding {
    let mut bulletins: Vec<_> = offsets.iter().flatten().filter_map(|it| Bulletin::read(&it.metadata)).collect();
    bulletins.sort_by_key(|(_, bulletin)| bulletin.at);
    let newest = BTreeMap::from_iter(bulletins).into_values().filter_map(|bulletin| bulletin.finding);
    // The orders say that sooner.
    newest.filter(|&it| it != Finding::Paused).max_by_key(|it| it.condition()).unwrap_or_default()
}

#[test]
fn the_most_urgent_of_each_instances_newest_findings_counts() {
    let offset = |(writer, at, finding)| {
        let metadata = format!(r#"umavez 1 7 - {writer} {{"at":{at},"finding":"{finding}"}}"#);
        Some(GroupOffset { offset: Offset(0), metadata })
    };
    let offsets = [("a", 2, "healthy"), ("a", 1, "flow-slow"), ("b", 1, "memory"), ("c", 1, "paused")].map(offset);
    assert_eq!(most_urgent(&offsets), Finding::Memory);
    let is_new = |owner| has_yet_to_commit(owner, offsets[0].as_ref(), "a");
    assert_eq!([Some("a"), Some("a-2"), Some("dynamic"), None].map(is_new), [false, true, false, true]);
}

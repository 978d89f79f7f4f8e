//! Watches every step, and panics at the first that breaks an invariant.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::job::Shape;
use super::orders::Desk;
use super::outcomes::Outcomes;
use super::purse::Purse;
use super::seeded::SLOW_EVENT;
use super::{Simulation, faults};
use crate::engine::Batch;
use crate::guard::Subject;
use crate::guard::journal::{Entry, entries_in};
use crate::ids::{Offset, Partition, TaskId};
use crate::record::Record;
use crate::store::{Key, Kind, Positions, Space, StoreName, Value, format, split_key};
use crate::task::Checkpoint;
use crate::testing::fate::Sight;
use crate::testing::world::Pid;
use crate::{Bill, Guard, InDoubt, WhenOpen};

/// Every committed change of a key, which compaction does not touch.
type Changes = Vec<(Offset, Option<Value>)>;

#[derive(Default)]
pub(super) struct Oracle {
    pub(super) outcomes: BTreeMap<Partition, Outcomes>,
    pub(super) purse: Purse,
    pub(super) desk: Desk,
    pub(super) digest: xxhash_rust::xxh3::Xxh3Default,
    changes: BTreeMap<Partition, BTreeMap<Key, Changes>>,
    /// The ids that the provider has refused.
    pub(super) refused: BTreeSet<String>,
    seen: usize,
}

pub(super) fn witness(world: &mut Simulation, pid: Pid, sight: Sight<'_>) {
    let (oracle, job) = (&mut world.fate.oracle, world.fate.job);
    oracle.digest.update(&(world.elapsed.as_nanos() ^ u128::from(pid) << 64).to_le_bytes());
    match sight {
        Sight::Called(ticket) => {
            world.fate.ledger.now = world.elapsed;
            world.fate.ledger.note_request(pid, job);
            for subject in &ticket.subjects {
                let (Subject { task, id, .. }, is_owner) =
                    (&**subject, world.group.owner_of(subject.task) == Some(pid));
                assert!(!oracle.desk.is_paused(task.partition), "paused: a call for {id}");
                assert!(!oracle.outcomes[&task.partition].is_erased(id), "erased: a call for {id}");
                oracle.purse.note_call(pid, subject, is_owner, job.slots * job.batch, world.elapsed);
            }
        }
        Sight::CallFailed(subject) => oracle.purse.note_failed(pid, &subject.key),
        Sight::CallCancelled(ticket) => {
            let excused_after = if job.abandons() { Duration::from_millis(300) } else { Guard::default().timeout };
            ticket
                .subjects
                .iter()
                .for_each(|it| oracle.purse.note_cancelled(pid, &it.key, excused_after, world.elapsed));
        }
        Sight::Released(tasks) => oracle.purse.note_released(pid, tasks),
        Sight::Journalled => read_news(world, Some(pid)),
        Sight::Committed(batch) => check_commit(world, batch),
        Sight::WroteToDisk => check_disk(world, pid),
    }
}

fn check_commit(world: &mut Simulation, batch: &Batch) {
    for part in batch.iter() {
        let Oracle { outcomes, desk, .. } = &mut world.fate.oracle;
        let outcomes = outcomes.entry(part.task.partition).or_default();
        outcomes.begin_commit(part.stamp.sequence);
        let stored = part.logs[0].iter().find(|it| it.key.and_then(Kind::of) == Some(Kind::Checkpoint)).unwrap().value;
        desk.note_checkpoint(part.task.partition, Checkpoint::read(stored.unwrap()).unwrap().orders.read_to, outcomes);
    }
    read_news(world, None);
    for part in batch.iter() {
        world.fate.oracle.outcomes.entry(part.task.partition).or_default().end_commit(part.offset);
    }
    let job = world.fate.job;
    for status in world.processes.values().map(|process| process.engine.status(world.now())) {
        // A partition's share shrinks when others arrive, so each may hold a whole one; and one record always fits.
        let most = (job.memory / 3 / 700 + 2) * job.partitions as usize;
        assert!(status.unfinished <= most, "bounded: {} records are unfinished", status.unfinished);
        assert!(status.externals.iter().all(|it| it.calls_in_flight <= job.slots), "bounded: too many calls");
    }
}

fn text(bytes: Option<&[u8]>) -> &str {
    str::from_utf8(bytes.unwrap()).unwrap()
}

fn generation(record: Record<'_>) -> usize {
    record.headers.text("umavez.generation").map_or(0, |number| number.parse().unwrap())
}

/// Reads what Kafka has committed since the last time. `writer` wrote the journal's part of it.
pub(super) fn read_news(world: &mut Simulation, writer: Option<Pid>) {
    let (job, has_only_outages) = (world.fate.job, world.fate.has_only_outages());
    let (oracle, stream) = (&mut world.fate.oracle, &world.plan.streams[0]);
    for (topic, record) in world.cluster.news(&mut oracle.seen) {
        let outcomes = oracle.outcomes.entry(record.partition).or_default();
        if topic == stream.input {
            outcomes.note_input(text(record.value), record.key.unwrap()[0], record.offset);
        } else if topic == stream.outputs[0] {
            let [id, answer, count] = text(record.value).split(' ').collect::<Vec<_>>()[..] else { unreachable!() };
            outcomes.note_output(id, generation(record), record.key.unwrap(), count.parse().unwrap());
            if job.shape != Shape::Count && !(job.falls_back && answer == "0") {
                oracle
                    .purse
                    .note_used(&StoreName::new(Kind::Answer, "risk").key(id.as_bytes()), answer.parse().unwrap());
            }
        } else if topic == stream.dead_letters {
            let cause = record.headers.text("__streams.errors.exception").unwrap();
            let providers = ["refused", "call-failed", "timeout", "throttled", "unavailable", "breaker-open"];
            let is_parked = cause == "in-doubt" && job.in_doubt == InDoubt::Park;
            let is_spared = job.when_open == WhenOpen::Pause && has_only_outages && job.in_doubt != InDoubt::Park;
            assert!(!is_spared, "when open: an outage gave a dead letter for {cause}");
            assert!(providers.contains(&cause) || is_parked, "nothing silent: a dead letter for {cause}");
            let is_final = record.headers.text("umavez.error.class") == Some("permanent");
            let is_earned = is_parked
                || oracle.refused.contains(text(record.value))
                || record.headers.text("umavez.redrives").unwrap().parse::<u32>().unwrap() >= 5;
            assert!(!is_final || is_earned, "once: {} is parked for no reason", text(record.value));
            outcomes.note_outcome(text(record.value), generation(record), is_final);
            if is_final {
                outcomes.note_parked(text(record.value), generation(record), record.offset);
            }
        } else if Some(topic) == stream.journal {
            let is_owner = world.group.owner_of(TaskId { stream: 0, partition: record.partition }) == writer;
            world.fate.ledger.is_blurred |= !is_owner;
            for entry in entries_in(record).unwrap() {
                if let Entry::Keep { key, .. } = entry
                    && Kind::of(&key) == Some(Kind::Answer)
                {
                    oracle.purse.note_journalled(writer.unwrap(), key.into_vec().into(), is_owner);
                }
            }
        } else if topic != stream.orders {
            let key = Key::from_slice(record.key.unwrap());
            if record.value.is_none() && Kind::of(&key).is_some_and(|kind| Kind::OF_CALLS.contains(&kind)) {
                world.fate.ledger.erase(text(split_key(&key).map(|(_, id)| id)));
            }
            match record.value.filter(|_| Kind::of(&key) == Some(Kind::Answer)) {
                Some(answer) => oracle.purse.note_committed(key.clone(), format::decode_expiring(answer).unwrap()),
                None => oracle.purse.note_deleted(&key),
            }
            let changes = oracle.changes.entry(record.partition).or_default().entry(key).or_default();
            changes.push((record.offset, record.value.map(Value::from_slice)));
        }
    }
}

/// A copy holds only what was committed below its positions, and lacks only what a catch-up will bring.
fn check_disk(world: &Simulation, pid: Pid) {
    let Some(process) = world.processes.get(&pid) else { return };
    let spaces = process.mount.disk.spaces();
    for partition in (0..world.fate.job.partitions).map(Partition) {
        let Some(stored) = spaces.get(&Space::new("in", partition).0) else { continue };
        let mut positions: Positions = format::decode(&stored[&Kind::Positions.only_key()]).unwrap();
        let nothing = BTreeMap::new();
        let committed = world.fate.oracle.changes.get(&partition).unwrap_or(&nothing);
        let is_committed = |key: &Key| committed.contains_key(key) || Kind::of(key) == Some(Kind::Positions);
        assert!(stored.keys().all(is_committed), "local state never runs ahead: a key was never committed");
        for (key, changes) in committed {
            let position = *positions.of(Kind::log_of(key));
            let (reflected, later) = changes.split_at(changes.partition_point(|(offset, _)| *offset < position));
            let is_right = match (stored.get(key), later.is_empty()) {
                (value, true) => value == reflected.last().and_then(|(_, value)| value.as_ref()),
                (Some(value), false) => reflected.iter().any(|(_, committed)| committed.as_ref() == Some(value)),
                (None, false) => true,
            };
            let (key, value) = (key.escape_ascii(), stored.get(key));
            assert!(is_right, "local state never runs ahead: {key} is {value:?} with {positions:?} of {changes:?}");
        }
    }
}

pub(super) fn is_finished(world: &mut Simulation) -> bool {
    let input = world.plan.streams[0].input;
    let ends = |partition| world.cluster.stable_extent((input, partition)).end;
    !world.fate.is_halted
        && world.fate.oracle.desk.is_clear()
        && world.fate.oracle.outcomes.iter().all(|(&partition, it)| it.is_finished(ends(partition)))
}

pub(super) fn check_that_nothing_erased_is_stored(world: &Simulation) {
    for (partition, changes) in &world.fate.oracle.changes {
        let stored = changes.iter().filter(|(key, changes)| {
            matches!(Kind::of(key), Some(Kind::Claim | Kind::Answer | Kind::Doubt))
                && changes.last().unwrap().1.is_some()
        });
        for id in stored.map(|(key, _)| text(split_key(key).map(|(_, id)| id))) {
            assert!(!world.fate.oracle.outcomes[partition].is_erased(id), "erased: {id} is stored");
        }
    }
}

pub(super) fn check_the_account_and_that_a_slow_call_holds_up_only_its_key(world: &mut Simulation) {
    // Every freeze and every rebalance has ended by then, and a broken disk has been noticed.
    world.run(world.elapsed + 2 * super::MINUTE, |_| false);
    let letters = |world: &Simulation| {
        let all = world.processes.values().map(|it| it.engine.status(world.now()).letters);
        all.fold((0, 0), |sum, it| (sum.0 + it.waiting, sum.1 + it.parked))
    };
    let (kept_up, had_owners) = (letters(world), !world.processes.is_empty());
    world.processes.keys().copied().collect::<Vec<_>>().into_iter().for_each(|pid| world.stop(pid));
    world.run(world.elapsed + super::MINUTE, |_| false);
    assert!(world.processes.is_empty(), "a graceful stop does not end");
    faults::restart_what_is_down(world);
    world.run(world.elapsed + super::MINUTE, |_| false);
    assert!(
        !had_owners || kept_up == letters(world),
        "the backlog: {kept_up:?} letters, and a new count finds {:?}",
        letters(world)
    );
    assert_eq!(kept_up.0, 0, "the backlog: letters seem to wait");
    let (job, mut bill) = (world.fate.job, Bill::default());
    world.processes.values().flat_map(|it| it.engine.status(world.now()).externals).for_each(|it| bill.add(it.bill));
    world.fate.ledger.check(bill, job);
    let is_held_back = job.batch > 1 || job.calls_per_second.is_some() || job.cap_per_hour.is_some();
    if job.memory < 40 << 10 || job.shape == Shape::Count || is_held_back {
        return;
    }
    faults::send(world, 0, SLOW_EVENT);
    faults::send(world, world.fate.job.partitions as usize, "quick");
    world.run(world.elapsed + Duration::from_secs(1), |_| false);
    let decided = [SLOW_EVENT, "quick"].map(|id| world.fate.oracle.outcomes[&Partition(0)].has_outcome(id));
    assert_eq!(decided, [false, true], "no waiting: a slow call holds up another key");
}

//! Topologies with repartitions, windows, joins and timers under the same faults. They are judged by what they leave.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::time::Duration;

use super::job::Job;
use super::seeded::Seeded;
use super::{MINUTE, Simulation, faults};
use crate::codec::{Json, Text};
use crate::ids::{Partition, TopicId};
use crate::record::Outgoing;
use crate::store::Kind;
use crate::testing::world::World;
use crate::topology::Plan;
use crate::{
    BreakerPolicy, CallContext, CallError, Config, Context, External, Guard, Redrive, Timer, Topology, Trigger,
    WhenOpen,
};

const SECOND: Duration = Duration::from_secs(1);
const CARDS: usize = 5;
const SHOPS: usize = 3;

fn external<V: Clone + Send + 'static>(
    topology: &Topology,
    name: &str,
    job: Job,
    when_open: WhenOpen,
) -> External<V, u64> {
    let breaker = BreakerPolicy { failures_in_a_row: 5, rest: 2 * SECOND, ..BreakerPolicy::default() };
    let guard = Guard { max_in_flight: job.slots, breaker, when_open, ..Guard::default() };
    topology.external(name, guard, |_, _: CallContext| pending::<Result<u64, CallError>>())
}

fn world(topology: Topology, job: Job, random: fastrand::Rng) -> Simulation {
    let mut config = Config::new("", "app", "");
    config.redrive = Redrive { delay: SECOND, ..Redrive::default() };
    let mut plan = Plan::new(topology, config).unwrap();
    plan.config.memory = job.memory;
    let mut world = World::new(plan, job.partitions, 1 << 20, Seeded::new(job, random));
    world.fate.is_watched = false;
    world
}

fn append(world: &mut Simulation, topic: &str, key: &str, value: &str, timestamp: i64) {
    let (topic, key, value) = (world.plan.find(topic).unwrap(), Some(key.as_bytes()), Some(value.as_bytes()));
    world.cluster.append(Outgoing { topic, timestamp, key, value, ..Outgoing::default() });
}

/// The committed records of the topics that `is_meant`: key, timestamp, value, and the class of a letter.
fn records(world: &Simulation, is_meant: impl Fn(&str) -> bool) -> Vec<(String, i64, String, String)> {
    let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
    let all = world.cluster.news(&mut 0).filter(|(topic, _)| is_meant(world.plan.name(*topic)));
    all.map(|(_, it)| (text(it.key), it.timestamp.unwrap(), text(it.value), text(it.headers.get("umavez.error.class"))))
        .collect()
}

/// Until every instance is up and has had nothing to do twice in a row.
fn calm_down(world: &mut Simulation) {
    world.fate.is_calm = true;
    let is_done = |world: &Simulation| {
        let all: Vec<_> = world.processes.values().map(|it| it.engine.status(world.now())).collect();
        all.iter().map(|it| it.partitions).sum::<usize>()
            == world.plan.streams.len() * world.fate.job.partitions as usize
            && all.iter().all(|it| it.ready && it.unfinished == 0 && it.letters.waiting == 0 && it.lag < 50)
    };
    let (deadline, mut calm_steps) = (world.elapsed + 30 * MINUTE, 0);
    while calm_steps < 2 {
        faults::restart_what_is_down(world);
        world.run(world.elapsed + 25 * SECOND, |_| false);
        calm_steps = if is_done(world) { calm_steps + 1 } else { 0 };
        assert!(world.elapsed < deadline, "work is left long after the last fault");
    }
}

/// A sale is its number, its card's velocity, and its shop's name.
type Sale = (usize, u64, String);

/// Counts each card's recent purchases, calls, and sums each shop's in windows, with another call for each window.
fn sales(job: Job) -> Topology {
    let topology = Topology::new();
    let (risk, audit) =
        (external(&topology, "risk", job, job.when_open), external(&topology, "audit", job, job.when_open));
    let shops = topology.table("shops", Text);
    topology
        .stream("in", Json::<usize>::new())
        .dedup_by(usize::to_string)
        .trailing(5 * SECOND)
        .grace(2 * SECOND)
        .count("velocity")
        .call(&risk, |(number, _)| format!("e{number}"))
        .map(|(purchase, _)| purchase)
        .key_by(|(number, _)| (number % SHOPS).to_string())
        .repartition("by-shop", Json::<(usize, u64)>::new())
        .left_join(&shops)
        .map(|((number, velocity), shop)| (number, velocity, shop.unwrap_or_default()))
        .tumbling(3 * SECOND)
        .grace(2 * SECOND)
        .late(|late| late.to("late", Json::new()))
        .aggregate("sales", |all: &mut Vec<Sale>, sale| all.push(sale.clone()))
        .finals()
        .call(&audit, |(_, sales)| format!("w{}", sales[0].0))
        .map(|((window, sales), _)| (window.start, sales))
        .to("out", Json::new());
    topology
}

pub(super) fn count_sales(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let job = Job::choose(&mut random);
    let mut world = world(sales(job), job, random);
    (0..SHOPS).for_each(|shop| append(&mut world, "shops", &shop.to_string(), &format!("shop {shop}"), 1));
    let send = |world: &mut Simulation, number: usize| {
        let timestamp = world.now().unix_ms - world.fate.random.i64(0..500);
        append(world, "in", &(number % CARDS).to_string(), &number.to_string(), timestamp);
    };
    let troubles_end = faults::schedule_accidents(&mut world, true, send);
    world.run(troubles_end, |_| false);
    calm_down(&mut world);
    let sent = records(&world, |it| it == "in");
    // These are duplicates, which move the stream time and enter no window.
    let now = world.now().unix_ms;
    sent.iter().chain(&sent).for_each(|(key, _, value, _)| append(&mut world, "in", key, value, now));
    calm_down(&mut world);
    check_sales(&world, &sent);
}

fn check_sales(world: &Simulation, sent: &[(String, i64, String, String)]) {
    let mut expected = BTreeMap::<usize, (i64, u64)>::new();
    for (_, time, value, _) in sent {
        let number: usize = value.parse().unwrap();
        let recent =
            expected.iter().filter(|(it, (at, _))| *it % CARDS == number % CARDS && (time - 4999..=*time).contains(at));
        let velocity = recent.count() as u64 + 1;
        expected.entry(number).or_insert((*time, velocity));
    }
    let (letters, mut left) = (records(world, |it| it == "in.app.dlq"), BTreeSet::from_iter(expected.keys().copied()));
    let mut take = |(number, velocity, shop): &Sale| {
        assert!(left.remove(number), "once: {number} is counted twice");
        assert_eq!((*velocity, shop), (expected[number].1, &format!("shop {}", number % SHOPS)), "of {number}");
    };
    let mut windows = BTreeSet::new();
    for (shop, _, value, _) in records(world, |it| it == "out") {
        let (start, sales): (i64, Vec<Sale>) = serde_json::from_str(&value).unwrap();
        assert!(windows.insert((shop, start)), "once: a window closed twice");
        assert!(sales.iter().all(|sale| (start..start + 3000).contains(&expected[&sale.0].0)));
        sales.iter().for_each(&mut take);
    }
    for (.., value, _) in records(world, |it| it == "late") {
        let sale: Sale = serde_json::from_str(&value).unwrap();
        assert!(letters.iter().any(|it| it.2 == sale.0.to_string()), "{sale:?} is late, and had no dead letter");
        take(&sale);
    }
    letters.iter().filter(|it| it.3 == "permanent").for_each(|it| assert!(left.remove(&it.2.parse().unwrap())));
    let parked = records(world, |it| it == "shops.app.dlq" || it == "by-shop-repartition.app.dlq");
    let lost: BTreeSet<_> = left.iter().map(|number| (number % SHOPS, expected[number].0 / 3000)).collect();
    assert_eq!(lost.len(), parked.iter().filter(|it| it.3 == "permanent").count(), "once: {left:?} have no outcome");

    for topic in world.plan.streams.iter().filter_map(|stream| stream.state) {
        let stored = last_values(world, topic);
        assert!(
            stored.iter().all(|key| key.windows(5).any(|it| it == b"shops")),
            "closed windows are stored: {stored:?}"
        );
    }
    let repartition = world.plan.find("app-by-shop-repartition").unwrap();
    let unpurged = |partition| world.cluster.view((repartition, Partition(partition))).from(crate::Offset(0));
    assert!(
        (0..world.fate.job.partitions).flat_map(unpurged).all(|it| it.value.is_none()),
        "the repartition is not purged"
    );
}

/// The keys that a changelog has not deleted.
fn last_values(world: &Simulation, changelog: TopicId) -> BTreeSet<Vec<u8>> {
    let own = world.cluster.news(&mut 0).filter(|(topic, _)| *topic == changelog);
    let last: BTreeMap<_, _> = own.map(|(_, it)| (it.key.unwrap().to_vec(), it.value.is_some())).collect();
    last.into_iter().filter(|(key, is_set)| *is_set && Kind::of(key).is_some()).map(|(key, _)| key).collect()
}

/// Every step here gives something else if a timer and a record change places.
fn order_sensitive(job: Job) -> Topology {
    let topology = Topology::new();
    let [first, second] = ["first", "second"].map(|name| external(&topology, name, job, WhenOpen::Pause));
    let ms = Duration::from_millis;
    let left = topology.stream("left", Text).call(&first, String::clone).map(|(value, _)| value);
    let pairs = left.join_within(topology.stream("right", Text), ms(10)).grace(ms(5)).outer("pairs");
    let (for_sessions, for_timers) =
        pairs.map(|pair| format!("{pair:?}")).call(&second, String::clone).map(|it| it.0).tee();
    let sessions =
        for_sessions.sessions(ms(8)).grace(ms(5)).late(|late| late.to("late", Text)).reduce("sessions", |a, b| a + &b);
    sessions.finals().map(|(window, all)| format!("{window:?} {all}")).to("sessions", Text);
    let flush = |trigger: Trigger<String>, key: &mut Context<'_, String, String>| match trigger {
        Trigger::Value(value) => {
            key.state.get_or_insert_default().push_str(&value);
            key.set_timer(Timer::EventTime(key.timestamp().unwrap() / 16 * 16 + 20));
        }
        Trigger::Timer(_) => key.state.take().into_iter().for_each(|all| key.emit(all)),
    };
    for_timers.process("batches", flush).to("batches", Text);
    topology
}

pub(super) fn compare_with_a_calm_run(seed: u64) {
    let run = |is_calm| {
        let mut random = fastrand::Rng::with_seed(seed);
        let (job, mut time, mut inputs) = (Job::choose(&mut random), 1000, random.fork());
        let job = if is_calm { Job { memory: 16 << 20, ..job } } else { job };
        let mut world = world(order_sensitive(job), job, random);
        for number in 0..120 {
            time += inputs.i64(0..4);
            let (topic, timestamp) =
                (["left", "right"][inputs.usize(..2)], time - inputs.i64(0..30) * i64::from(inputs.u8(..5) == 0));
            append(&mut world, topic, &inputs.usize(..CARDS).to_string(), &format!("v{number}"), timestamp);
        }
        world.fate.spare_the_calls();
        if !is_calm {
            let troubles_end = faults::schedule_accidents(&mut world, false, |_, _| ());
            world.run(troubles_end, |_| false);
        }
        calm_down(&mut world);
        assert_eq!(records(&world, |it| it.ends_with(".dlq")), []);
        ["sessions", "batches", "late"].map(|topic| {
            let mut all = records(&world, |it| it == topic);
            all.sort_by(|a, b| a.0.cmp(&b.0));
            all
        })
    };
    let calm = run(true);
    assert!(calm[0].len() >= 5 && calm[1].len() >= 5);
    for (faulty, calm) in run(false).iter().zip(&calm) {
        assert_eq!(faulty.iter().zip(calm).find(|(faulty, calm)| faulty != calm), None);
        assert_eq!(faulty.len(), calm.len());
    }
}

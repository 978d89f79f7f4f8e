//! A group of instances under faults that a seed chooses, with the invariants checked at every step.
//!
//! `UMAVEZ_SEEDS=7` replays one seed, and `UMAVEZ_SEEDS=0..100000` runs many.

mod faults;
mod job;
mod operators;
mod oracle;
mod orders;
mod outcomes;
mod provider;
mod purse;
mod seeded;

use std::ops::Range;
use std::time::Duration;

use job::Job;
use seeded::Seeded;

use super::world::World;

type Simulation = World<Seeded>;

const MINUTE: Duration = Duration::from_secs(60);

/// Gives a digest of all that happened, and when.
fn simulate(seed: u64) -> u64 {
    let mut random = fastrand::Rng::with_seed(seed);
    let job = Job::choose(&mut random);
    let mut world = World::new(job.plan(), job.partitions, 1 << 20, Seeded::new(job, random));
    let troubles_end = faults::schedule(&mut world);
    world.run(troubles_end, |_| false);

    world.fate.is_calm = true;
    // Letters wait four times longer after each redrive.
    let step = if job.cap_per_hour.is_some() { 20 * MINUTE } else { MINUTE / 2 };
    while !oracle::is_finished(&mut world) && world.elapsed < troubles_end + 120 * step {
        world.run(world.elapsed + step, |_| false);
        faults::restart_what_is_down(&mut world);
    }
    assert!(oracle::is_finished(&mut world), "once: work is left long after the last fault");
    oracle::check_that_nothing_erased_is_stored(&world);
    oracle::check_the_account_and_that_a_slow_call_holds_up_only_its_key(&mut world);
    world.fate.oracle.digest.digest()
}

fn seeds(default: &str) -> Range<u64> {
    let given = std::env::var("UMAVEZ_SEEDS").unwrap_or_else(|_| default.into());
    let number = |text: &str| text.parse::<u64>().expect("UMAVEZ_SEEDS is a number or a range, such as 0..1000");
    given.split_once("..").map_or_else(|| number(&given)..number(&given) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn the_invariants_hold_for_a_group_under_every_seed() {
    try_seeds(seeds("0..1000"), simulate);
}

#[test]
fn a_repartition_a_join_windows_and_a_call_count_each_event_once_under_every_seed() {
    try_seeds(seeds("0..20"), operators::count_sales);
}

#[test]
fn results_do_not_depend_on_calls_or_faults_under_every_seed() {
    try_seeds(seeds("0..60"), operators::compare_with_a_calm_run);
}

fn try_seeds<T>(seeds: Range<u64>, simulate: fn(u64) -> T) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let first_failure = |core| {
        seeds.clone().skip(core).step_by(cores).find(|&seed| std::panic::catch_unwind(|| simulate(seed)).is_err())
    };
    let failed = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|core| scope.spawn(move || first_failure(core))).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).min()
    });
    if let Some(seed) = failed {
        panic!(
            "seed {seed} failed. Replay it with: UMAVEZ_SEEDS={seed} cargo test -p umavez --no-default-features --lib every_seed"
        );
    }
}

#[test]
fn a_seed_replays_exactly() {
    let digests = || (0..30).map(simulate).collect::<Vec<_>>();
    let first = digests();
    assert_eq!(first, digests());
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}

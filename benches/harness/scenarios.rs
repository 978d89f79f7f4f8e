//! What any subject can be put through.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use umavez_demo::process::Service;
use umavez_demo::purchases::number_of;

use crate::run::{Measure, Run, Usage};
use crate::workloads::{CORES, CPU, Job, MEDIAN, MEMORY, P99, PAID_AGAIN, RATE, REBUILD, RECOVERY, STALL, Workload};

/// How far the first instance had got, just after a commit, so that long intervals between them cause no error.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    done: u64,
    pub(crate) usage: Usage,
}

impl Mark {
    /// At `target`, or at the first commit after `longest`.
    pub(crate) fn at<'a, 'rig>(
        run: &mut Run<'a, 'rig>,
        target: u64,
        longest: Duration,
        measure: Measure<'a, 'rig>,
    ) -> anyhow::Result<Self> {
        let (began, mut done) = (Instant::now(), measure(run)?);
        while done < target && began.elapsed() < longest {
            done = run.reach(done + 1, measure)?;
        }
        Ok(Self { done, usage: run.usage()? })
    }

    /// Records a second, and microseconds of CPU for each.
    pub(crate) fn since(self, from: Self) -> anyhow::Result<(f64, f64)> {
        ensure!(self.done > from.done, "the backlog was done before it could be timed: raise --scale");
        let rate = (self.done - from.done) as f64 / (self.usage.at - from.usage.at).as_secs_f64();
        Ok((rate, self.usage.cores_since(from.usage) * 1e6 / rate))
    }
}

pub(crate) fn backlog(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    let (workload, calls) = (run.workload, run.workload.job == Job::Antifraude);
    let measure = if calls { run.watch().map(|()| Run::outputs as Measure<'_, '_>)? } else { Run::committed };
    run.launch()?;
    run.reach(1, measure)?;
    let from = Mark::at(run, workload.records / 4, workload.warm_up, measure)?;
    let to = Mark::at(run, workload.records / 20 * 19, workload.duration, measure)?;
    let (rate, cpu) = to.since(from)?;
    run.report(RATE, rate);
    run.report(CPU, cpu);
    run.report(MEMORY, to.usage.peak_mib);
    if calls && !workload.provider.latency.is_zero() {
        let limit = workload.slots as f64 / workload.provider.mean_latency().as_secs_f64();
        run.report("% of what the slots allow", 100.0 * rate / limit);
    }
    let is_finished = to.done >= workload.records / 20 * 19;
    if is_finished {
        run.reach(workload.records, measure)?;
    }
    if !calls {
        // Windows close a moment after the record that closes them.
        sleep(Duration::from_secs(1));
        run.watch()?;
        run.reach(1, Run::outputs)?;
    }
    run.stop()?;
    if is_finished && workload.job.writes_one_for_each() {
        run.require(run.outputs()? == workload.records, "an output for each record");
    } else if is_finished {
        run.report("outputs for each record", run.outputs()? as f64 / workload.records as f64);
    }
    run.require(run.provider.most_at_once() <= workload.slots, "the limit of calls at once");
    run.require(run.provider.bill().billed_again == 0, "paid once");
    Ok(())
}

/// Runs `script` on the instances while purchases trickle in.
fn under_load<T>(run: &mut Run<'_, '_>, script: impl FnOnce(&mut [Service]) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let is_over = AtomicBool::new(false);
    let result = std::thread::scope(|scope| {
        let load = scope.spawn(|| run.input.trickle(|| !is_over.load(Relaxed)));
        let result = script(&mut run.instances);
        is_over.store(true, Relaxed);
        load.join().map_err(|_| anyhow!("the load panicked"))?.and(result)
    })?;
    run.drain().and_then(|()| run.stop()).map(|()| result)
}

/// Starts one instance, and waits for its first decision.
fn begin(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    run.watch().and_then(|()| run.launch())?;
    run.input.add(1)?;
    run.drain()
}

/// From sending a purchase to reading its decision, less the provider's own time.
pub(crate) fn steady(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    let Workload { warm_up, duration, .. } = *run.workload;
    run.provider.take_delays();
    begin(run)?;
    let usage_after = |time, instances: &[Service]| {
        sleep(time);
        Usage::of(&instances[0])
    };
    let (from, to) = under_load(run, |it| Ok((usage_after(warm_up, it)?, usage_after(duration, it)?)))?;
    let decided_at = std::mem::take(&mut run.watcher.seen().decided_at);
    let added = run.provider.take_delays().into_iter().filter_map(|(id, delay)| {
        let number = number_of(&id)?;
        let sent = Some(run.input.sent_at[number]).filter(|&sent| sent > from.at)?;
        Some((decided_at[number]? - sent).saturating_sub(delay))
    });
    let [median, p99] = percentiles_ms(added.collect())?;
    run.report(MEDIAN, median);
    run.report(P99, p99);
    run.report(CORES, to.cores_since(from));
    run.report(MEMORY, to.peak_mib);
    Ok(())
}

/// The median and the 99th.
pub(crate) fn percentiles_ms(mut times: Vec<Duration>) -> anyhow::Result<[f64; 2]> {
    ensure!(!times.is_empty(), "nothing was timed");
    times.sort();
    Ok([50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3))
}

pub(crate) fn crash(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    const KILLS: u64 = 3;
    let (mut recoveries, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
    run.watch().and_then(|()| run.launch())?;
    for kill in 1..=KILLS {
        run.reach(run.workload.records * kill / (KILLS + 2), Run::outputs)?;
        // Not always just after a commit.
        sleep(Duration::from_millis(random.u64(..200)));
        run.instances[0].kill();
        run.watcher.await_quiet(Duration::from_millis(300));
        let began = Instant::now();
        run.instances[0].start()?;
        run.reach(run.outputs()? + 1, Run::outputs)?;
        recoveries.push(began.elapsed());
    }
    run.drain().and_then(|()| run.stop())?;
    run.report(RECOVERY, percentiles_ms(recoveries)?[0] / 1e3);
    let paid_again = run.provider.bill().billed_again;
    run.report(PAID_AGAIN, paid_again as f64);
    run.require(paid_again <= KILLS as usize * 2 * run.workload.slots, "twice the slots for a kill");
    Ok(())
}

/// From a start on an empty disk to new outputs on every partition.
pub(crate) fn rebuild(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    run.watch().and_then(|()| run.launch())?;
    run.drain().and_then(|()| run.stop())?;
    let state = run.folder(0).join("state");
    std::fs::remove_dir_all(&state).and_then(|()| std::fs::create_dir(&state))?;
    run.input.add(20 * run.workload.partitions as u64)?;
    let began = Instant::now();
    run.instances[0].start()?;
    run.drain()?;
    run.report(REBUILD, began.elapsed().as_secs_f64());
    run.report(MEMORY, run.usage()?.peak_mib);
    // Enough of them are of keys that it must know.
    run.input.add(1000)?;
    run.drain().and_then(|()| run.stop())
}

/// The longest silence of any output partition, while `script` changes a group of so many. The first is running.
fn stall(
    run: &mut Run<'_, '_>,
    instances: usize,
    script: impl FnOnce(&mut [Service]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    begin(run)?;
    (1..instances).try_for_each(|_| run.add_instance().map(drop))?;
    under_load(run, |instances| {
        sleep(Duration::from_secs(1));
        instances[1..].iter_mut().try_for_each(|it| it.start().map(settle)).and_then(|()| script(instances))
    })?;
    let stall = run.watcher.seen().stall;
    run.report(STALL, stall.as_secs_f64());
    if run.workload.job == Job::Antifraude {
        run.report(PAID_AGAIN, run.provider.bill().billed_again as f64);
    }
    Ok(())
}

fn settle((): ()) {
    sleep(Duration::from_secs(8));
}

/// From one instance to three, each restarted in turn, and back to one.
pub(crate) fn handover(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    stall(run, 3, |instances| {
        instances.iter_mut().try_for_each(|it| it.stop().and_then(|()| it.start()).map(settle))?;
        instances[..2].iter_mut().try_for_each(|it| it.stop().map(settle))
    })?;
    run.require(run.provider.bill().billed_again == 0, "paid once");
    Ok(())
}

pub(crate) fn takeover(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    stall(run, 2, |instances| {
        instances[1].kill();
        // Longer than its session.
        sleep(Duration::from_secs(15));
        Ok(())
    })?;
    run.require(run.provider.bill().billed_again <= 2 * run.workload.slots, "twice the slots for a kill");
    Ok(())
}

pub(crate) fn idle(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    run.watch().and_then(|()| run.launch())?;
    run.drain()?;
    sleep(Duration::from_secs(5));
    let from = run.usage()?;
    sleep(run.workload.duration);
    let to = run.usage()?;
    run.report("% of a core", 100.0 * to.cores_since(from));
    run.report("MiB", to.mib);
    run.stop()
}

pub(crate) fn soak(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    const PARTS: u32 = 6;
    run.watch().and_then(|()| run.launch())?;
    let mut from = Mark::at(run, u64::MAX, run.workload.warm_up, Run::outputs)?;
    let mut first = None;
    for part in 1..=PARTS {
        let to = Mark::at(run, run.workload.records, run.workload.duration / PARTS, Run::outputs)?;
        let (rate, cpu) = to.since(std::mem::replace(&mut from, to)).context("the backlog is too short")?;
        for (figure, value) in [(RATE, rate), (CPU, cpu), (MEMORY, to.usage.peak_mib)] {
            run.report(format!("{figure}, part {part} of {PARTS}"), value);
        }
        let (first_rate, first_peak) = *first.get_or_insert((rate, to.usage.peak_mib));
        run.require(rate >= 0.95 * first_rate, "a steady rate");
        run.require(to.usage.peak_mib <= 1.1 * first_peak, "flat memory");
    }
    run.require(run.provider.bill().billed_again == 0, "paid once");
    run.stop()
}

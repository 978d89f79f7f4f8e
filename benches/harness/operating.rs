//! What an operator does with `antifraude`: its commands, its dead letters and its pages.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rdkafka::Message;
use umavez_demo::kafka::eventually;
use umavez_demo::process::{free_address, get};

use crate::run::Run;
use crate::scenarios::{Mark, percentiles_ms};
use crate::workloads::{CPU, MEMORY, RATE};

/// `shown` is the part of `arguments` that names it.
fn time(run: &mut Run<'_, '_>, shown: &str, arguments: &str) -> anyhow::Result<()> {
    let mut command = run.instances[0].with_settings(run.instances[0].program());
    command.args(shown.split(' ').chain(arguments.split_whitespace())).stdout(Stdio::null());
    let began = Instant::now();
    let output = command.output()?;
    ensure!(output.status.success(), "{shown} failed: {}", String::from_utf8_lossy(&output.stderr));
    run.report(format!("s for `{shown}`"), began.elapsed().as_secs_f64());
    Ok(())
}

fn await_no_lag(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    let end: i64 = run.group.positions()?.iter().map(|(_, end)| end).sum();
    run.reach(end.cast_unsigned(), Run::committed).map(drop)
}

fn an_event_id(run: &Run<'_, '_>) -> anyhow::Result<String> {
    let consumer = run.rig.cluster.follow(&run.input.topic)?;
    let purchase = eventually(|| consumer.poll(Duration::from_secs(1)).and_then(Result::ok).context("no purchase"))?;
    let purchase: serde_json::Value = serde_json::from_slice(purchase.payload().unwrap_or_default())?;
    Ok(purchase["eventId"].as_str().context("a purchase has no id")?.to_owned())
}

pub(crate) fn commands(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    run.add_instance()?.set("ANTIFRAUDE_ERASURE_KEY", "only-for-this-benchmark").start()?;
    await_no_lag(run)?;
    let trial = format!("{}.trial", run.id);
    run.rig.cluster.create_topic(&trial, run.workload.partitions, &[])?;
    for (shown, arguments) in [
        ("plan", ""),
        ("check", ""),
        ("status", ""),
        ("pause", ""),
        ("resume", ""),
        ("explain", &an_event_id(run)?),
        ("replay --dry-run", "--from-start"),
        ("replay --output-topic", &format!("{trial} --from-start --yes")),
        ("replay", "--from-start --yes"),
        ("forget", "--key card-17 --yes"),
    ] {
        time(run, shown, arguments)?;
    }
    await_no_lag(run).and_then(|()| run.stop())?;

    run.group.reset_to_earliest()?;
    run.instances[0].start()?;
    let from = Mark::at(run, run.workload.records / 10, Duration::MAX, Run::committed)?;
    let (rate, _) = Mark::at(run, run.workload.records, Duration::MAX, Run::committed)?.since(from)?;
    run.report("records/s in a replay", rate);
    run.require(run.provider.bill().billed as u64 == run.workload.records, "paid once");
    await_no_lag(run).and_then(|()| run.stop())?;
    time(run, "grow", &format!("--to {} --yes", 2 * run.workload.partitions))?;
    // So that no other round takes the grown input for its own.
    run.input.add(1)
}

/// Every purchase becomes a dead letter in an outage, and is decided once the provider is back.
pub(crate) fn letters(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    run.provider.set_down(true);
    run.watch().and_then(|()| run.launch())?;
    await_no_lag(run)?;
    for shown in ["status", "dlq list", "dlq list --json", "dlq redrive --dry-run", "dlq discard --dry-run"] {
        time(run, shown, "")?;
    }
    time(run, "dlq show", "0:0")?;
    run.provider.set_down(false);
    let from = Mark::at(run, run.workload.records / 20, Duration::MAX, Run::outputs)?;
    let to = Mark::at(run, run.workload.records / 20 * 19, Duration::MAX, Run::outputs)?;
    let (rate, cpu) = to.since(from)?;
    run.report(RATE, rate);
    run.report(CPU, cpu);
    run.report(MEMORY, to.usage.peak_mib);
    run.drain().and_then(|()| stop_after_letters(run))
}

fn stop_after_letters(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    run.stop()?;
    run.require(run.provider.bill().billed_again == 0, "paid once");
    // Only a dead letter may leave its key's order.
    run.watcher.seen().breaches.remove("order per key");
    Ok(())
}

/// With no automatic redrive, an operator discards the dead letters of one partition and orders the rest redriven.
/// Then records that wait in a pause are skipped.
pub(crate) fn orders(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    run.provider.set_down(true);
    run.watch()?;
    run.add_instance()?.set("ANTIFRAUDE_REDRIVE", "false").set("ANTIFRAUDE_BREAKER_REST", "1s").start()?;
    await_no_lag(run)?;
    run.provider.set_down(false);
    time(run, "dlq discard", "--partition 0 --yes")?;
    time(run, "dlq redrive", "--yes")?;
    run.watcher.await_quiet(Duration::from_secs(1));
    let (left, (_, in_the_first)) = (run.workload.records - run.outputs()?, run.group.positions()?[0]);
    run.require((1..=in_the_first.cast_unsigned()).contains(&left), "a decision for each letter but those discarded");
    run.report("letters discarded", left as f64);

    time(run, "pause", "")?;
    run.input.add(20 * run.workload.partitions as u64)?;
    let (_, end) = run.group.positions()?[0];
    time(run, "skip", &format!("--partition 0 --to-offset {end} --yes"))?;
    stop_after_letters(run)
}

/// One client asks for each page without a pause, and each time on a new connection.
pub(crate) fn pages(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    const EACH: Duration = Duration::from_secs(2);
    let address = free_address()?;
    run.watch()?;
    run.add_instance()?.set("ANTIFRAUDE_LISTEN", address.to_string()).start()?;
    let from = Mark::at(run, run.workload.records / 20, Duration::MAX, Run::outputs)?;
    let unwatched = Mark::at(run, run.workload.records, 2 * EACH, Run::outputs)?;
    for page in ["/", "/readyz", "/metrics", "/status", "/history"] {
        let (began, mut times) = (Instant::now(), Vec::new());
        while began.elapsed() < EACH {
            let asked = Instant::now();
            ensure!(get(address, page)?.0 == 200, "{page} is not served");
            times.push(asked.elapsed());
        }
        let [median, p99] = percentiles_ms(times)?;
        run.report(format!("ms for `{page}` at the median"), median);
        run.report(format!("ms for `{page}` at p99"), p99);
    }
    let watched = Mark::at(run, 0, Duration::ZERO, Run::outputs)?;
    ensure!(run.outputs()? < run.workload.records, "the backlog was done too soon: raise --scale");
    run.report("records/s before", unwatched.since(from)?.0);
    run.report("records/s meanwhile", watched.since(unwatched)?.0);
    run.stop()
}

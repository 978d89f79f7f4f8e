//! Runs each workload on umavez and its peers in turn, and prints how they compare. `benches/run` starts it.

mod chart;
mod input;
mod operating;
mod relay;
mod results;
mod run;
mod scenarios;
mod watcher;
mod workloads;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, ensure};
use clap::Parser;
use umavez_demo::kafka::Cluster;

use input::Input;
use results::{Outcome, Table};
use run::Run;
use workloads::{UMAVEZ, Workload};

#[derive(Parser)]
#[command(name = "benches/run", about = "Times umavez, beside its peers or alone")]
struct Options {
    /// Workloads, or groups of them
    #[arg(default_value = "peers")]
    names: Vec<String>,
    /// Print the workloads
    #[arg(long)]
    list: bool,
    /// Leave the peers out
    #[arg(long)]
    alone: bool,
    /// Alternating runs of each side. A figure is their median
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Multiplies the number of records
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    #[arg(long, hide = true, default_value = "localhost:9092")]
    brokers: String,
    /// They have just started.
    #[arg(long, hide = true)]
    cold: bool,
    #[arg(long, hide = true)]
    outbox: Option<String>,
    #[arg(long, hide = true)]
    peer: PathBuf,
    /// Keeps the latest table of each workload at its full size, and their chart.
    #[arg(long, hide = true)]
    results: PathBuf,
}

/// What all runs share.
struct Rig {
    options: Options,
    cluster: Cluster,
    /// The folder of the release build.
    programs: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let (options, all) = (Options::parse(), workloads::all());
    if options.list {
        all.iter().for_each(|it| println!("{:6} {:18} {}", it.group, it.name, it.about));
        return Ok(());
    }
    let mut chosen = Vec::new();
    for name in &options.names {
        let before = chosen.len();
        chosen
            .extend(all.iter().filter(|it| [it.name, it.group].contains(&&**name)).map(|it| it.scaled(options.scale)));
        ensure!(chosen.len() > before, "there is no workload or group {name}: --list names them");
    }
    if !options.alone && chosen.iter().any(|it| !it.peers.is_empty()) {
        ensure!(Command::new(&options.peer).arg("build").status()?.success(), "the peers could not be built");
    }
    std::fs::create_dir_all(&options.results)?;
    let programs = std::env::current_exe()?.ancestors().nth(2).context("it is not in a build's folder")?.to_owned();
    let rig = Rig { cluster: Cluster::connect(&options.brokers)?, options, programs };
    if rig.options.cold {
        workloads::warm_up().iter().try_for_each(|it| rig.measure(it).map(drop))?;
    }

    let mut breaches = Vec::new();
    for workload in &chosen {
        let table = rig.measure(workload).context(workload.name)?;
        println!("{table}");
        breaches.extend(table.ours().breaches.iter().map(|it| format!("{it} in {}", workload.name)));
        if rig.options.alone || rig.options.scale != 1.0 {
            continue;
        }
        let latest = table.keep_in(&rig.options.results.join("latest.json"))?;
        let shown = all.iter().filter_map(|it| latest.get(it.name));
        std::fs::write(rig.options.results.join("performance.svg"), chart::draw(shown))?;
    }
    ensure!(breaches.is_empty(), "umavez did not keep to {}", breaches.join(", "));
    Ok(())
}

impl Rig {
    fn measure(&self, workload: &Workload) -> anyhow::Result<Table> {
        let peers = if self.options.alone { &[] } else { workload.peers };
        let mut sides: Vec<(&str, Vec<Outcome>)> = [UMAVEZ].iter().chain(peers).map(|&it| (it, Vec::new())).collect();
        let mut backlog = None;
        for _ in 0..self.options.rounds {
            for (subject, outcomes) in &mut sides {
                // One that a run has added to would give the next side other work.
                let unchanged = backlog.take().filter(|it: &Input<'_>| it.sent() == workload.records);
                let input = backlog.insert(unchanged.map_or_else(|| Input::fill(&self.cluster, workload), Ok)?);
                outcomes.push(Run::new(self, workload, subject, input)?.play().context(*subject)?);
            }
        }
        Ok(Table::new(workload, sides))
    }
}

/// For topics and applications.
fn unique_name() -> String {
    format!("umavez-bench-{}", jiff::Timestamp::now().as_microsecond())
}

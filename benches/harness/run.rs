//! One subject on one workload: its processes, its provider and its outputs.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tempfile::TempDir;
use umavez_demo::kafka::Group;
use umavez_demo::process::{Service, topics_of};
use umavez_demo::provider::Provider;

use crate::Rig;
use crate::input::Input;
use crate::results::Outcome;
use crate::watcher::Watcher;
use crate::workloads::{Job, UMAVEZ, Workload};

/// With no progress, before a run fails. A dead letter that has failed a redrive waits two minutes.
pub(crate) const PATIENCE: Duration = Duration::from_secs(150);

pub(crate) struct Run<'a, 'rig> {
    pub(crate) rig: &'rig Rig,
    pub(crate) workload: &'a Workload,
    pub(crate) input: &'a mut Input<'rig>,
    pub(crate) id: String,
    pub(crate) provider: Provider,
    pub(crate) watcher: Watcher,
    pub(crate) group: Group<'rig>,
    pub(crate) instances: Vec<Service>,
    subject: &'a str,
    outcome: Outcome,
    dir: TempDir,
}

/// Of a running process.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) at: Instant,
    pub(crate) cpu: Duration,
    pub(crate) mib: f64,
    pub(crate) peak_mib: f64,
}

impl Usage {
    pub(crate) fn of(service: &Service) -> anyhow::Result<Self> {
        let process = procfs::process::Process::new(service.id().context("it is not running")?.cast_signed())?;
        let (stat, status) = (process.stat()?, process.status()?);
        let cpu = Duration::from_secs(stat.utime + stat.stime) / procfs::ticks_per_second() as u32;
        let [mib, peak_mib] = [status.vmrss, status.vmhwm].map(|kib| kib.unwrap_or(0) as f64 / 1024.0);
        Ok(Self { at: Instant::now(), cpu, mib, peak_mib })
    }

    pub(crate) fn cores_since(self, before: Self) -> f64 {
        (self.cpu - before.cpu).div_duration_f64(self.at - before.at)
    }
}

impl<'a, 'rig> Run<'a, 'rig> {
    pub(crate) fn new(
        rig: &'rig Rig,
        workload: &'a Workload,
        subject: &'a str,
        input: &'a mut Input<'rig>,
    ) -> anyhow::Result<Self> {
        let id = crate::unique_name();
        for topic in &topics_of(&id)[1..] {
            rig.cluster.create_topic(topic, workload.partitions, &[("max.message.bytes", "2097152")])?;
        }
        Ok(Self {
            provider: Provider::start(([127, 0, 0, 1], 0).into(), workload.provider)?,
            group: Group::new(&rig.cluster, &id, &input.topic)?,
            watcher: Watcher::default(),
            instances: Vec::new(),
            outcome: Outcome::default(),
            dir: tempfile::tempdir_in(&rig.options.results)?,
            rig,
            workload,
            input,
            id,
            subject,
        })
    }

    pub(crate) fn play(mut self) -> anyhow::Result<Outcome> {
        self.provider.clear_ledger(if self.workload.job == Job::Antifraude {
            self.workload.records as usize
        } else {
            0
        });
        let played = (self.workload.scenario)(&mut self);
        self.instances.clear();
        self.provider.clear_ledger(0);
        self.outcome.breaches.extend(self.watcher.seen().breaches.iter().map(|it| it.to_string()));
        (self.outcome.digest, self.watcher) = (self.watcher.seen().digest, Watcher::default());
        played.and(self.rig.cluster.delete_topics(&self.id)).map(|()| self.outcome)
    }

    pub(crate) fn report(&mut self, figure: impl Into<String>, value: f64) {
        self.outcome.figures.push((figure.into(), value));
    }

    pub(crate) fn require(&mut self, holds: bool, guarantee: &str) {
        self.outcome.breaches.extend((!holds).then(|| guarantee.to_owned()));
    }

    pub(crate) fn folder(&self, instance: usize) -> std::path::PathBuf {
        self.dir.path().join(instance.to_string())
    }

    /// One more instance, not yet started.
    pub(crate) fn add_instance(&mut self) -> anyhow::Result<&mut Service> {
        let (dir, brokers) = (self.folder(self.instances.len()), &self.rig.cluster.brokers);
        std::fs::create_dir_all(dir.join("state"))?;
        let (prefix, ours, job) = match self.workload.job {
            Job::Antifraude => ("ANTIFRAUDE_", "antifraude", "run"),
            Job::Count => ("COUNT_", "examples/count", ""),
            Job::Other(name) => ("COUNT_", "examples/jobs", name),
        };
        let mut service = match self.subject {
            UMAVEZ => Service::new(&self.rig.programs.join(ours), &[job], prefix, dir.join("log")),
            peer => Service::new(&self.rig.options.peer, &[peer, job], prefix, dir.join("log")),
        };
        let [_, output, letters] = topics_of(&self.id);
        for (name, value) in [
            ("BROKERS", &**brokers),
            ("APPLICATION_ID", &self.id),
            ("STATE_DIR", &dir.join("state").to_string_lossy()),
            ("INPUT_TOPIC", &self.input.topic),
            ("OUTPUT_TOPIC", &output),
            ("DLQ_TOPIC", &letters),
            ("PROVIDER_URL", &self.provider.url()),
            ("PROVIDER_FORMAT", "plain"),
            ("MAX_IN_FLIGHT", &self.workload.slots.to_string()),
            ("IN_DOUBT", self.workload.in_doubt),
            ("START_FROM", "earliest"),
            ("LISTEN", "127.0.0.1:0"),
        ] {
            service.set(&format!("{prefix}{name}"), value);
        }
        self.instances.push(service);
        self.instances.last_mut().context("there is no instance")
    }

    pub(crate) fn launch(&mut self) -> anyhow::Result<()> {
        self.add_instance()?.start()
    }

    /// Of the first instance.
    pub(crate) fn usage(&self) -> anyhow::Result<Usage> {
        Usage::of(&self.instances[0])
    }

    pub(crate) fn watch(&mut self) -> anyhow::Result<()> {
        self.watcher = Watcher::start(&self.rig.cluster, &topics_of(&self.id)[1], self.workload.job)?;
        Ok(())
    }

    /// That the watcher has seen.
    pub(crate) fn outputs(&self) -> anyhow::Result<u64> {
        Ok(self.watcher.seen().outputs)
    }

    /// Input records, by the group's offsets. It takes less of the machine than reading the outputs does.
    pub(crate) fn committed(&self) -> anyhow::Result<u64> {
        std::thread::sleep(Duration::from_millis(10));
        Ok(self.group.committed(self.workload.partitions)?.into_iter().flatten().sum::<i64>().cast_unsigned())
    }

    /// Waits until `measure` has reached `target`, and gives what it then is.
    pub(crate) fn reach(&mut self, target: u64, measure: Measure<'a, 'rig>) -> anyhow::Result<u64> {
        let (mut last, mut moved) = (measure(self)?, Instant::now());
        while last < target {
            self.instances.iter_mut().try_for_each(Service::require_alive)?;
            ensure!(moved.elapsed() < PATIENCE, "it stands still at {last} of {target}:\n{}", self.instances[0].log());
            std::thread::sleep(Duration::from_millis(5));
            if std::mem::replace(&mut last, measure(self)?) != last {
                moved = Instant::now();
            }
        }
        Ok(last)
    }

    /// Waits for one output for each purchase.
    pub(crate) fn drain(&mut self) -> anyhow::Result<()> {
        self.reach(self.input.sent(), Self::outputs).map(drop)
    }

    /// Stops every instance, and lets the watcher see their last commits.
    pub(crate) fn stop(&mut self) -> anyhow::Result<()> {
        self.instances.iter_mut().filter(|it| it.id().is_some()).try_for_each(Service::stop)?;
        self.watcher.await_quiet(Duration::from_secs(1));
        Ok(())
    }
}

pub(crate) type Measure<'a, 'rig> = fn(&Run<'a, 'rig>) -> anyhow::Result<u64>;

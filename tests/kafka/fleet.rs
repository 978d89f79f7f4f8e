//! Instances of `antifraude` or of the `count` example as real processes, with their traffic and its audit.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use umavez_demo::audit::{Evidence, Report, audit, event_id};
use umavez_demo::kafka::{Cluster, Reader, Row, Sender};
use umavez_demo::process::Service;
use umavez_demo::provider::{Behaviour, Provider};
use umavez_demo::purchases::{Generator, Mix};

use crate::harness::*;
use crate::proxy::Proxy;

const ANTIFRAUDE: &str = env!("CARGO_BIN_EXE_antifraude");
pub(crate) const SLOTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Job {
    Antifraude,
    Count,
    /// With the operator's commands.
    OperatedCount,
}

pub(crate) struct Fleet {
    pub(crate) instances: Vec<Service>,
    pub(crate) provider: Provider,
    pub(crate) generator: Generator,
    /// Events that the audit leaves out, since an operator skipped, discarded or erased them.
    pub(crate) given_up: HashSet<String>,
    /// Records that retention has taken.
    pub(crate) deleted_input: Vec<Row>,
    /// As in the audit's evidence.
    pub(crate) replayed_before: Option<i64>,
    output: Reader<'static>,
    pub(crate) app: App,
    job: Job,
}

pub(crate) fn antifraude(app: &App, provider_url: &str, dir: &Path) -> Service {
    Service::antifraude(Path::new(ANTIFRAUDE), &app.cluster.brokers, &app.id, provider_url, dir)
}

/// Cargo builds the examples along with the tests of the whole workspace.
pub(crate) fn count_program() -> PathBuf {
    Path::new(ANTIFRAUDE).with_file_name("examples/count")
}

pub(crate) fn count(app: &App, program: &Path, arguments: &[&str], dir: &Path) -> Service {
    let mut service = Service::new(program, arguments, "COUNT_", dir.join("log"));
    service
        .set("COUNT_BROKERS", &app.cluster.brokers)
        .set("COUNT_APPLICATION_ID", &app.id)
        .set("COUNT_STATE_DIR", dir.join("state"));
    service.set("COUNT_INPUT_TOPIC", &app.input).set("COUNT_OUTPUT_TOPIC", &app.output).set("NO_COLOR", "1");
    service
}

impl Fleet {
    /// None of them is started.
    pub(crate) fn new(job: Job, size: usize) -> Self {
        Self::on(&CLUSTER, job, size, Mix::default())
    }

    pub(crate) fn on(cluster: &'static Cluster, job: Job, size: usize, mix: Mix) -> Self {
        let app = App::on(cluster, 4, &[]);
        cluster.create_topic(&app.output, 4, &[]).unwrap();
        let behaviour = Behaviour { latency: Duration::from_millis(20), ..Behaviour::default() };
        let provider = Provider::start(([127, 0, 0, 1], 0).into(), behaviour).unwrap();
        let instance = |index: usize| {
            let dir = app.dir.path().join(index.to_string());
            std::fs::create_dir(&dir).unwrap();
            match job {
                Job::Count => return count(&app, &count_program(), &[], &dir),
                Job::OperatedCount => return count(&app, &count_program().with_file_name("operated"), &["run"], &dir),
                Job::Antifraude => {}
            }
            let mut service = antifraude(&app, &provider.url(), &dir);
            service.set("ANTIFRAUDE_BREAKER_REST", "1s").set("ANTIFRAUDE_REDRIVE_DELAY", "1s");
            // A starved test machine must not turn a slow answer into a second purchase.
            service.set("ANTIFRAUDE_TIMEOUT", "15s").set("ANTIFRAUDE_START_FROM", "earliest");
            service
        };
        let (instances, output) = ((0..size).map(instance).collect(), Reader::new(cluster, &app.output).unwrap());
        Self {
            instances,
            provider,
            generator: Generator::new(Sender::new(cluster, &app.input).unwrap(), mix),
            given_up: HashSet::new(),
            deleted_input: Vec::new(),
            replayed_before: None,
            output,
            app,
            job,
        }
    }

    pub(crate) fn state_dir(&self, instance: usize) -> PathBuf {
        self.app.dir.path().join(instance.to_string()).join("state")
    }

    /// From its next start, the instance reaches Kafka only through the proxy.
    pub(crate) fn proxy(&mut self, instance: usize) -> Proxy {
        let proxy = Proxy::start(self.app.cluster);
        let name = if self.job == Job::Count { "COUNT_BROKERS" } else { "ANTIFRAUDE_BROKERS" };
        self.instances[instance].set(name, &proxy.address);
        proxy
    }

    pub(crate) fn start(&mut self, instance: usize) {
        self.instances[instance].start().unwrap();
    }

    /// Kills it if it runs, and waits until the new process is in the group.
    pub(crate) fn restart(&mut self, instance: usize) {
        let starts = |fleet: &Self| fleet.instances[instance].log().matches("assigned").count();
        self.instances[instance].kill();
        let before = starts(self);
        self.start(instance);
        wait_for("its place in the group", || starts(self) > before);
    }

    /// Starts every instance, and waits until each is in the group.
    pub(crate) fn start_all(&mut self) {
        for instance in 0..self.instances.len() {
            self.restart(instance);
        }
    }

    pub(crate) fn send(&mut self, events: u64) {
        self.generator.send(events).unwrap();
    }

    pub(crate) fn outputs(&mut self) -> usize {
        self.instances.iter_mut().for_each(|instance| instance.require_alive().unwrap());
        self.output.rows().map_or(0, <[Row]>::len)
    }

    #[track_caller]
    pub(crate) fn await_outputs(&mut self, count: usize) {
        wait_for("outputs", || self.outputs() >= count);
    }

    /// Until all that was sent has its output.
    #[track_caller]
    pub(crate) fn await_all(&mut self) {
        self.await_outputs(self.generator.sent() as usize);
        self.app.await_no_lag();
    }

    #[track_caller]
    pub(crate) fn await_log(&self, instance: usize, text: &str) {
        wait_for(text, || self.instances[instance].log().contains(text));
    }

    /// Lets the work end, stops what runs, and audits. Each kill, or loss of partitions, may repeat calls.
    #[track_caller]
    pub(crate) fn finish(&mut self, generations: usize, kills: usize) -> Report {
        let passes = if self.replayed_before.is_some() { 1 } else { generations };
        self.await_outputs(passes * self.generator.sent() as usize);
        self.app.await_no_lag();
        self.stop_all();
        let mut input = [self.deleted_input.clone(), self.app.read(&self.app.input, 0)].concat();
        if self.job != Job::Antifraude {
            assert_counts(&input, &self.app.read(&self.app.output, input.len()));
            return Report::default();
        }
        input.retain(|row| event_id(row).is_none_or(|id| !self.given_up.contains(&id)));
        // After a growth, an event's duplicate may be in a lower partition.
        input.sort_by_key(|row| row.timestamp);
        // The markers of the last transaction may follow its offsets.
        wait_for("the last markers", || self.app.cluster.is_stable(&self.app.output).is_ok_and(|it| it));
        let mut output = self.output.rows().unwrap().to_vec();
        output.retain(|row| event_id(row).is_none_or(|id| !self.given_up.contains(&id)));
        let mut ledger = self.provider.ledger();
        ledger.retain(|id, _| !self.given_up.contains(id));
        let report = audit(&Evidence {
            input: &input,
            output: &output,
            letters: &self.app.read(&self.app.dlq, 0),
            ledger: &ledger,
            generations,
            replayed_before: self.replayed_before,
            repeats_allowed: kills * 2 * SLOTS,
            rules: None,
        });
        assert!(report.holds(), "{report:?}");
        report
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        // Shown only if the test fails.
        self.instances.iter().enumerate().for_each(|(index, instance)| println!("--- {index}\n{}", instance.log()));
    }
}

/// A figure from `/proc/PID/status`.
pub(crate) fn memory_kib(service: &Service, figure: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", service.id().unwrap())).unwrap();
    status.split(figure).nth(1).and_then(|rest| rest.split_whitespace().nth(1)?.parse().ok()).unwrap()
}

/// Each key's outputs are 1, 2, 3, … up to its number of inputs.
#[track_caller]
pub(crate) fn assert_counts(input: &[Row], output: &[Row]) {
    let mut counts = HashMap::<_, usize>::new();
    for row in output {
        let count = counts.entry(&row.key).or_default();
        *count += 1;
        assert_eq!(row.value, count.to_string(), "for the key {}", row.key);
    }
    input.iter().for_each(|row| *counts.get_mut(&row.key).expect("a key has no output") -= 1);
    assert!(counts.values().all(|&left| left == 0), "a key has more outputs than inputs");
}

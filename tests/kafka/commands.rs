//! Runs the operator's commands as a person or a script does, with an instance's settings.

use std::collections::VecDeque;
use std::process::{Command, Output};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::Value;
use umavez_demo::kafka::Sender;
use umavez_demo::provider::Behaviour;
use umavez_demo::purchases::{Generator, Mix};

use crate::fleet::{Fleet, Job};
use crate::harness::*;

pub(crate) const SECRET: &str = "the erasure key of the tests";

/// Every record is a purchase.
pub(crate) fn clean() -> Mix {
    Mix { malformed: 0.0, ..Mix::default() }
}

pub(crate) struct Said {
    pub(crate) status: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Said {
    pub(crate) fn by(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        println!("$ {:?}\n{out:.3000}{err}", command.get_args().collect::<Vec<_>>());
        Self { status: status.code().unwrap(), out, err }
    }

    /// Gives all that it printed.
    #[track_caller]
    pub(crate) fn with_status(self, status: i32) -> String {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        self.out + &self.err
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

pub(crate) fn sum(rows: &Value, field: &str) -> u64 {
    rows.as_array().unwrap().iter().map(|row| row[field].as_u64().unwrap()).sum()
}

impl Fleet {
    /// Two instances that have been started, and have decided so many events. Their provider fails only when it is
    /// told to: a probe gets no retry, so one chance error would leave a letter that nobody asked for.
    pub(crate) fn at_work(events: u64, settings: &[(&str, &str)]) -> Self {
        let mut fleet = Self::on(&CLUSTER, Job::Antifraude, 2, clean());
        fleet.provider.behave(Behaviour { latency: Duration::from_millis(20), errors: 0.0, ..Behaviour::default() });
        settings.iter().for_each(|(name, value)| fleet.set(name, value));
        fleet.begin_work(events);
        fleet
    }

    pub(crate) fn begin_work(&mut self, events: u64) {
        self.start_all();
        self.send(events);
        self.await_all();
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) {
        self.instances.iter_mut().for_each(|instance| _ = instance.set(name, value));
    }

    pub(crate) fn stop_all(&mut self) {
        self.instances.iter_mut().filter(|it| it.id().is_some()).for_each(|instance| instance.stop().unwrap());
    }

    /// `line` is split at spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.instances[0].with_settings(self.instances[0].program());
        command.args(line.split(' '));
        command
    }

    pub(crate) fn say(&self, line: &str) -> Said {
        Said::by(&mut self.command(line))
    }

    #[track_caller]
    pub(crate) fn ask(&self, line: &str) -> Value {
        let said = self.say(&format!("{line} --json"));
        assert_eq!(said.status, 0, "{}", said.err);
        said.json()
    }

    /// Purchases keep coming until `end_load`.
    pub(crate) fn begin_load(&mut self) -> Load {
        let idle = Generator::new(Sender::new(self.app.cluster, &self.app.input).unwrap(), clean());
        let (mut generator, goes_on) = (std::mem::replace(&mut self.generator, idle), Arc::new(AtomicBool::new(true)));
        let watched = goes_on.clone();
        let send = move || {
            generator.send_steadily(100, u64::MAX, || watched.load(Ordering::Relaxed)).map(|()| generator).unwrap()
        };
        Load { thread: Some(std::thread::spawn(send)), goes_on }
    }

    pub(crate) fn end_load(&mut self, mut load: Load) {
        load.goes_on.store(false, Ordering::Relaxed);
        self.generator = load.thread.take().unwrap().join().unwrap();
    }
}

pub(crate) struct Load {
    thread: Option<JoinHandle<Generator>>,
    goes_on: Arc<AtomicBool>,
}

impl Drop for Load {
    fn drop(&mut self) {
        self.goes_on.store(false, Ordering::Relaxed);
    }
}

/// The blocks of one section of the runbook. A test must run them all.
pub(crate) struct Runbook(VecDeque<&'static str>);

pub(crate) const RUNBOOK: &str = include_str!("../../docs/runbook.md");

impl Runbook {
    pub(crate) fn open(title: &str) -> Self {
        let section = RUNBOOK.split("\n## ").find(|section| section.starts_with(title)).unwrap();
        Self(section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect())
    }

    /// Gives what the next block printed.
    #[track_caller]
    pub(crate) fn follow(&mut self, fleet: &Fleet, variables: &[(&str, &str)]) -> String {
        let mut shell = fleet.instances[0].with_settings("sh".as_ref());
        let path =
            format!("{}:{}", fleet.instances[0].program().parent().unwrap().display(), std::env::var("PATH").unwrap());
        Said::by(shell.args(["-euc", self.0.pop_front().unwrap()]).env("PATH", path).envs(variables.iter().copied()))
            .with_status(0)
    }
}

impl Drop for Runbook {
    fn drop(&mut self) {
        assert!(self.0.is_empty() || std::thread::panicking(), "nothing runs {:?}", self.0);
    }
}

//! The story: healthy traffic, an outage, the redrive, a kill, a replay and the audit.

mod view;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use serde_json::Value;
use umavez_demo::audit::{Evidence, Rules, audit, event_id};
use umavez_demo::kafka::{Cluster, Group, Reader, Sender};
use umavez_demo::outbox::{Database, Outbox};
use umavez_demo::process::{Service, free_address, get, topics_of};
use umavez_demo::provider::{Behaviour, PRICE, Provider};
use umavez_demo::purchases::{Generator, Mix};
use view::{Sample, View};

const RATE: u32 = 500;
const CALLS_AT_ONCE: usize = 64;

/// The defaults of 30 s would be dull to watch.
const REST: &str = "8s";

const RULES: Rules = Rules { velocity_limit: 4, window_ms: 10_000, blocked_merchant: "Banca da Praça" };

const LONGEST_SCENE: Duration = Duration::from_secs(120);

const TABLE: &str = "umavez_demo_outbox";

pub(crate) fn run(cluster: &Cluster, outbox: Option<&str>, is_interrupted: &dyn Fn() -> bool) -> anyhow::Result<()> {
    let id = format!("umavez-demo-{}", jiff::Timestamp::now().as_millisecond());
    let told = tell(cluster, &id, outbox, is_interrupted);
    let drop_it = format!("DROP TABLE IF EXISTS {TABLE}; DROP FUNCTION IF EXISTS {TABLE}_notify");
    let dropped = outbox.map(|url| Database::connect(url)?.run(&drop_it)).transpose();
    told.and(cluster.delete_topics(&id)).and(dropped.map(drop))
}

fn tell(cluster: &Cluster, id: &str, outbox: Option<&str>, is_interrupted: &dyn Fn() -> bool) -> anyhow::Result<()> {
    let (dir, topics) = (tempfile::tempdir()?, topics_of(id));
    topics.iter().try_for_each(|topic| cluster.create_topic(topic, 8, &[]))?;
    let [input, output, letters] = &topics;
    let (provider, pages) = (Provider::start(([127, 0, 0, 1], 0).into(), Behaviour::default())?, free_address()?);
    let program = std::env::current_exe()?.with_file_name("antifraude");
    let mut service = Service::antifraude(&program, &cluster.brokers, id, &provider.url(), dir.path());
    service.set("ANTIFRAUDE_LISTEN", pages.to_string()).set("ANTIFRAUDE_MAX_IN_FLIGHT", CALLS_AT_ONCE.to_string());
    service.set("ANTIFRAUDE_BREAKER_REST", REST).set("ANTIFRAUDE_REDRIVE_DELAY", REST);
    service.set("ANTIFRAUDE_PRICE", (PRICE as f64 / 100.0).to_string());
    turn_rules_on(cluster, id, &mut service)?;

    let (mut generator, relay) = match outbox {
        Some(url) => {
            println!(
                "{RATE} purchases a second, some twice, are committed to PostgreSQL and published by outbox-relay."
            );
            let mut relay = Service::relay(&program, url, &cluster.brokers, input, &dir.path().join("relay.log"));
            Database::connect(url)?.create_outbox(relay.set("OUTBOX_TABLE", TABLE))?;
            relay.start()?;
            (Generator::new(Outbox::new(url, TABLE)?, Mix::default()), Some(relay))
        }
        None => {
            println!("{RATE} purchases a second, some sent twice and a few malformed.");
            (Generator::new(Sender::new(cluster, input)?, Mix::default()), None)
        }
    };
    println!("The breaker's rest and the redrive's delay are shortened to {REST}.");
    let mut stage = Stage {
        service,
        relay,
        provider,
        pages,
        group: Group::new(cluster, id, input)?,
        output: Reader::new(cluster, output)?,
        letters: Reader::new(cluster, letters)?,
        decided: HashSet::new(),
        decisions_seen: 0,
        view: View::new(pages),
        is_interrupted,
    };
    stage.service.start()?;
    stage.until("Starting antifraude", |sample, _| sample.is_ready)?;
    stage.view.point_to_the_page();

    let has_traffic = AtomicBool::new(true);
    std::thread::scope(|scope| {
        let traffic = scope.spawn(|| generator.send_steadily(RATE, u64::MAX, || has_traffic.load(Relaxed)));
        let played = stage.under_traffic();
        has_traffic.store(false, Relaxed);
        played.and(traffic.join().unwrap_or_else(|_| bail!("the generator panicked")))
    })?;
    let events = generator.sent() as usize;
    stage.until("Traffic ends, and the last purchases are decided", |sample, _| {
        sample.lag == 0 && sample.decided >= events
    })?;

    stage.service.stop()?;
    let billed_before = stage.provider.bill().billed;
    let mut replay = stage.service.with_settings(&program);
    let replay = replay.args(["replay", "--from-start", "--state", "reset", "--wait", "0s", "--yes"]).output()?;
    ensure!(replay.status.success(), "the replay was refused: {}", String::from_utf8_lossy(&replay.stderr));
    stage.service.start()?;
    stage
        .until("Replay from the start: velocities are counted anew, and scores come from the cache", |sample, _| {
            sample.lag == 0 && sample.decided >= 2 * events
        })?;
    stage.service.stop()?;
    stage.view.close();

    let report = audit(&Evidence {
        input: Reader::new(cluster, input)?.rows()?,
        output: stage.output.rows()?,
        letters: stage.letters.rows()?,
        ledger: &stage.provider.ledger(),
        generations: 2,
        replayed_before: None,
        repeats_allowed: 2 * CALLS_AT_ONCE,
        rules: Some(RULES),
    });
    view::print_audit(&report, stage.provider.bill(), billed_before);
    ensure!(report.holds(), "the audit failed. The service's log:\n{}", stage.service.log());
    Ok(())
}

fn turn_rules_on(cluster: &Cluster, id: &str, service: &mut Service) -> anyhow::Result<()> {
    let (Rules { velocity_limit, window_ms, blocked_merchant }, topic) = (RULES, format!("{id}.blocklist"));
    cluster.create_topic(&topic, 1, &[("cleanup.policy", "compact")])?;
    let blocklist = Sender::new(cluster, &topic)?;
    blocklist.send(blocked_merchant, "too many chargebacks")?;
    service.set("ANTIFRAUDE_BLOCKLIST_TOPIC", topic).set("ANTIFRAUDE_VELOCITY_LIMIT", velocity_limit.to_string());
    service.set("ANTIFRAUDE_VELOCITY_WINDOW", format!("{window_ms}ms"));
    let seconds = window_ms / 1000;
    println!(
        "Flagged whatever their score: purchases at {blocked_merchant}, and a card's beyond {velocity_limit} in {seconds} s."
    );
    blocklist.flush()
}

struct Stage<'a> {
    service: Service,
    relay: Option<Service>,
    provider: Provider,
    pages: SocketAddr,
    group: Group<'a>,
    output: Reader<'a>,
    letters: Reader<'a>,
    decided: HashSet<String>,
    decisions_seen: usize,
    view: View,
    is_interrupted: &'a dyn Fn() -> bool,
}

impl Stage<'_> {
    fn under_traffic(&mut self) -> anyhow::Result<()> {
        let seconds = |seconds| move |_: &Sample, elapsed: Duration| elapsed.as_secs() >= seconds;
        self.until("Healthy traffic: 1% of calls take a second, and 2% fail and are retried", seconds(15))?;
        self.provider.set_down(true);
        self.until("Outage: the breaker opens, and purchases go to the dead-letter topic", seconds(12))?;
        self.provider.set_down(false);
        self.until("The provider is back: a probe closes the breaker, and the letters are redriven", |sample, _| {
            sample.letters_waiting == 0
        })?;
        self.until("Healthy again", seconds(10))?;
        if let Some(relay) = &mut self.relay {
            relay.kill();
            self.until("kill -9 of the relay: purchases wait in the outbox", seconds(2))?;
            self.relay.iter_mut().try_for_each(Service::start)?;
            self.until("The relay is back, and publishes them", seconds(4))?;
        }
        self.service.kill();
        self.until("kill -9, with calls in flight", seconds(4))?;
        self.service.start()?;
        self.until("Restarted on the same disk: it catches up", |sample, elapsed| {
            elapsed.as_secs() >= 6 && sample.lag < 2 * i64::from(RATE)
        })
    }

    fn until(&mut self, scene: &str, is_over: impl Fn(&Sample, Duration) -> bool) -> anyhow::Result<()> {
        let began = Instant::now();
        self.view.begin(scene);
        loop {
            ensure!(!(self.is_interrupted)(), "interrupted");
            ensure!(
                began.elapsed() < LONGEST_SCENE,
                "this step does not end. The service's log:\n{}",
                self.service.log()
            );
            self.relay.iter_mut().chain([&mut self.service]).try_for_each(Service::require_alive)?;
            let sample = self.sample()?;
            self.view.show(&sample);
            if is_over(&sample, began.elapsed()) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(250));
        }
    }

    fn sample(&mut self) -> anyhow::Result<Sample> {
        let status = get(self.pages, "/status").ok().and_then(|(_, page)| serde_json::from_str::<Value>(&page).ok());
        let (letters, decisions) = (self.letters.rows()?, self.output.rows()?);
        let (transient, permanent): (Vec<_>, Vec<_>) =
            letters.iter().partition(|letter| letter.header("umavez.error.class") == "transient");
        self.decided.extend(decisions[self.decisions_seen..].iter().filter_map(event_id));
        self.decisions_seen = decisions.len();
        let waiting: HashSet<_> =
            transient.into_iter().filter_map(event_id).filter(|id| !self.decided.contains(id)).collect();
        Ok(Sample {
            is_ready: status.as_ref().is_some_and(|status| status["ready"] == true),
            diagnosis: status.and_then(|status| status["diagnosis"].as_str().map(str::to_owned)),
            lag: self.group.lag()?,
            decided: decisions.len(),
            letters_waiting: waiting.len(),
            letters_parked: permanent.len(),
            bill: self.provider.bill(),
        })
    }
}

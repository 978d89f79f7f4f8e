//! Measures `outbox-relay`: from a commit to a `read_committed` reader, and on a backlog.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use umavez_demo::kafka::{Cluster, TIMEOUT, eventually};
use umavez_demo::outbox::Database;
use umavez_demo::process::{Service, free_address, get, metric};

const PARTITIONS: i32 = 8;
const TABLE: &str = "umavez_timed_outbox";

#[derive(clap::Args)]
pub(crate) struct Work {
    /// PostgreSQL's URL. The table that it makes there is dropped at the end
    #[arg(long, value_name = "URL")]
    outbox: String,
    /// Rows that are published already
    #[arg(long, default_value_t = 10_000_000)]
    published: u64,
    /// Rows that are pending at the start
    #[arg(long, default_value_t = 1_000_000)]
    backlog: u64,
}

pub(crate) fn run(cluster: &Cluster, work: &Work, is_interrupted: &dyn Fn() -> bool) -> anyhow::Result<()> {
    let go_on = || (!is_interrupted()).then_some(()).context("interrupted");
    let (topic, dir) = (format!("umavez-relay-{}", jiff::Timestamp::now().as_millisecond()), tempfile::tempdir()?);
    let database = Database::connect(&work.outbox)?;
    let log = dir.path().join("log");
    let mut relay = Service::relay(&std::env::current_exe()?, &work.outbox, &cluster.brokers, &topic, &log);
    database.create_outbox(relay.set("OUTBOX_TABLE", TABLE))?;
    let measured = cluster.create_topic(&topic, PARTITIONS, &[]).and_then(|()| {
        time_a_backlog(&database, &mut relay, work, &go_on)?;
        [20, 1000]
            .into_iter()
            .try_for_each(|rate| go_on().and_then(|()| time_single_rows(cluster, &topic, &database, rate)))?;
        relay.stop()
    });
    drop(relay);
    database.run(&format!("DROP TABLE {TABLE}; DROP FUNCTION {TABLE}_notify"))?;
    measured.and(cluster.delete_topics(&topic))
}

/// About 200 bytes each, for 100,000 cards.
fn insert(database: &Database, rows: u64, status: &str) -> anyhow::Result<()> {
    database.run(&format!(
        "INSERT INTO {TABLE} (aggregate_id, event_type, status, payload) SELECT 'card-' || n % 100000, 'Authorised', '{status}', \
         jsonb_build_object('eventId', md5(n::text), 'amount', 199.90, 'note', repeat('x', 130)) FROM generate_series(1, {rows}) n"
    ))?;
    database.run(&format!("VACUUM ANALYZE {TABLE}"))?;
    database.run("CHECKPOINT").map(drop)
}

fn time_a_backlog(
    database: &Database,
    relay: &mut Service,
    work: &Work,
    go_on: &dyn Fn() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let rate = |began: Instant| work.backlog as f64 / began.elapsed().as_secs_f64();
    insert(database, work.published, "PUBLISHED")?;
    go_on().and_then(|()| insert(database, work.backlog, "PENDING"))?;
    let began = Instant::now();
    database.run(&format!("UPDATE {TABLE} SET status = 'PUBLISHED' WHERE status = 'PENDING'"))?;
    println!("PostgreSQL marks {} rows in one statement at {:.0} a second", work.backlog, rate(began));

    go_on().and_then(|()| insert(database, work.backlog, "PENDING"))?;
    let (pages, began) = (free_address()?, Instant::now());
    relay.set("OUTBOX_LISTEN", pages.to_string()).start()?;
    let page = || get(pages, "/metrics").map(|(_, page)| page).unwrap_or_default();
    while metric(&page(), "outbox_published_total") < work.backlog as f64 {
        go_on().and(relay.require_alive())?;
        std::thread::sleep(Duration::from_millis(50));
    }
    eventually(|| {
        let pending = database.count(&format!("{TABLE} WHERE status = 'PENDING'"))?;
        (pending == 0).then_some(()).context("rows stay pending")
    })?;
    let status = std::fs::read_to_string(format!("/proc/{}/status", relay.id().context("the relay has ended")?))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
    println!("the relay drains as many at {:.0} a second, its start included, in {peak}", rate(began));
    Ok(())
}

/// Each row is a transaction, and its payload is the time before its insert.
fn time_single_rows(cluster: &Cluster, topic: &str, database: &Database, rate: u32) -> anyhow::Result<()> {
    let mut settings = cluster.settings();
    settings.set("group.id", topic).set("enable.auto.commit", "false").set("isolation.level", "read_committed");
    let (consumer, mut from): (BaseConsumer, _) = (settings.create()?, TopicPartitionList::new());
    for (partition, (_, end)) in (0..).zip(cluster.extents(topic)?) {
        from.add_partition_offset(topic, partition, Offset::Offset(end))?;
    }
    consumer.assign(&from)?;
    consumer.poll(Duration::from_secs(2));
    let (began, count) = (Instant::now(), 20 * rate);
    let mut latencies = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            (0..count).try_for_each(|number| {
                std::thread::sleep((Duration::from_secs(1) * number / rate).saturating_sub(began.elapsed()));
                let row = format!("('card-{number}', 'Authorised', '{}')", began.elapsed().as_micros());
                database.run(&format!("INSERT INTO {TABLE} (aggregate_id, event_type, payload) VALUES {row}")).map(drop)
            })
        });
        let mut latencies = Vec::new();
        while latencies.len() < count as usize {
            let message = consumer.poll(TIMEOUT).context("a row did not come")??;
            let inserted = Duration::from_micros(str::from_utf8(message.payload().unwrap_or_default())?.parse()?);
            latencies.push(began.elapsed() - inserted);
        }
        ensure!(writer.join().is_ok_and(|inserted| inserted.is_ok()), "the rows could not be inserted");
        Ok(latencies)
    })?;
    latencies.sort();
    let [median, p99] = [50, 99].map(|percent| latencies[latencies.len() * percent / 100]);
    let rate = f64::from(count) / began.elapsed().as_secs_f64();
    println!(
        "at {rate:.0} transactions a second, a row is read {median:.1?} after its insert at the median, and {p99:.1?} at p99"
    );
    Ok(())
}

//! `outbox-relay` on a backlog, and from a commit to a `read_committed` reader.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rdkafka::Message;
use umavez_demo::kafka::{TIMEOUT, eventually};
use umavez_demo::outbox::Database;
use umavez_demo::process::{Service, free_address, get, metric};

use crate::run::{PATIENCE, Run, Usage};
use crate::scenarios::percentiles_ms;
use crate::workloads::MEMORY;

const TABLE: &str = "umavez_timed_outbox";
const BACKLOG: f64 = 1e6;

pub(crate) fn relay(run: &mut Run<'_, '_>) -> anyhow::Result<()> {
    let url = run.rig.options.outbox.as_deref().context("there is no PostgreSQL: use benches/run")?;
    let (database, beside) = (Database::connect(url)?, run.rig.programs.join("antifraude"));
    let mut relay = Service::relay(&beside, url, &run.rig.cluster.brokers, &run.input.topic, &run.folder(0));
    database.create_outbox(relay.set("OUTBOX_TABLE", TABLE))?;
    time_a_backlog(run, &database, &mut relay)?;
    [20, 1000].into_iter().try_for_each(|rate| time_single_rows(run, &database, &mut relay, rate))?;
    relay.stop()?;
    database.run(&format!("DROP TABLE {TABLE}; DROP FUNCTION {TABLE}_notify")).map(drop)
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

fn time_a_backlog(run: &mut Run<'_, '_>, database: &Database, relay: &mut Service) -> anyhow::Result<()> {
    let backlog = (BACKLOG * run.rig.options.scale) as u64;
    let rate = |began: Instant| backlog as f64 / began.elapsed().as_secs_f64();
    insert(database, 10 * backlog, "PUBLISHED")?;
    insert(database, backlog, "PENDING")?;
    let began = Instant::now();
    database.run(&format!("UPDATE {TABLE} SET status = 'PUBLISHED' WHERE status = 'PENDING'"))?;
    run.report("rows/s that one `UPDATE` marks", rate(began));

    insert(database, backlog, "PENDING")?;
    let (pages, began) = (free_address()?, Instant::now());
    relay.set("OUTBOX_LISTEN", pages.to_string()).start()?;
    let page = || get(pages, "/metrics").map(|(_, page)| page).unwrap_or_default();
    while metric(&page(), "outbox_published_total") < backlog as f64 {
        relay.require_alive()?;
        ensure!(began.elapsed() < PATIENCE.mul_f64(run.rig.options.scale.max(1.0)), "it is stuck:\n{}", relay.log());
        std::thread::sleep(Duration::from_millis(50));
    }
    eventually(|| {
        let pending = database.count(&format!("{TABLE} WHERE status = 'PENDING'"))?;
        (pending == 0).then_some(()).context("rows stay pending")
    })?;
    run.report("rows/s, the relay's start included", rate(began));
    run.report(MEMORY, Usage::of(relay)?.peak_mib);
    Ok(())
}

/// Each row is a transaction, and its payload is the time before its insert.
fn time_single_rows(run: &mut Run<'_, '_>, database: &Database, relay: &mut Service, rate: u32) -> anyhow::Result<()> {
    let topic = format!("{}.{rate}", run.id);
    run.rig.cluster.create_topic(&topic, run.workload.partitions, &[])?;
    relay.stop().and_then(|()| relay.set("OUTBOX_TOPIC", &topic).start())?;
    let consumer = run.rig.cluster.follow(&topic)?;
    std::thread::sleep(Duration::from_secs(3));
    let (began, count) = (Instant::now(), 20 * rate);
    let latencies = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            (0..count).try_for_each(|number| {
                std::thread::sleep((Duration::from_secs(1) * number / rate).saturating_sub(began.elapsed()));
                let row = format!("('card-{number}', 'Authorised', '{}')", began.elapsed().as_micros());
                database.run(&format!("INSERT INTO {TABLE} (aggregate_id, event_type, payload) VALUES {row}")).map(drop)
            })
        });
        let mut latencies = Vec::new();
        while latencies.len() < count as usize {
            // The end of a partition comes as an error.
            let Ok(message) = consumer.poll(TIMEOUT).context("a row did not come")? else { continue };
            let inserted = Duration::from_micros(str::from_utf8(message.payload().unwrap_or_default())?.parse()?);
            latencies.push(began.elapsed() - inserted);
        }
        ensure!(writer.join().is_ok_and(|inserted| inserted.is_ok()), "the rows could not be inserted");
        Ok(latencies)
    })?;
    let [median, p99] = percentiles_ms(latencies)?;
    run.report(format!("ms from an insert to a reader at the median, at {rate} a second"), median);
    run.report(format!("ms at p99, at {rate} a second"), p99);
    Ok(())
}

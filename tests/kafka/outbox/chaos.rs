//! From the database's commit to the decision, while everything in between is killed.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use umavez_demo::audit::event_id;
use umavez_demo::kafka::eventually;

use super::*;
use crate::fleet::{Fleet, Job};
use crate::kills::setting;

const ORDERS: usize = 100_000;
const WRITERS: u64 = 6;
const CARDS: usize = 2000;

/// Orders and their outbox rows. The update takes each card's lock, and numbers the card's events.
fn place_orders(ids: &str, first_card: usize, count: usize) -> String {
    format!(
        "BEGIN; SELECT FROM cards WHERE id BETWEEN {first_card} AND {first_card} + {count} - 1 ORDER BY id FOR UPDATE; \
         WITH card AS (UPDATE cards SET version = version + 1 WHERE id BETWEEN {first_card} AND {first_card} + {count} - 1 RETURNING *), \
         placed AS (INSERT INTO orders SELECT '{ids}-' || id, id, version FROM card RETURNING *) \
         INSERT INTO outbox_events (aggregate_id, payload) \
         SELECT 'card-' || card, jsonb_build_object('eventId', id, 'version', version, 'amount', 199.90) FROM placed"
    )
}

/// Gives the beginnings of the ids that it rolled back.
fn write(url: &str, writer: u64, committed: &AtomicUsize, allowed: &AtomicUsize) -> HashSet<String> {
    let (mut random, mut rolled_back) = (fastrand::Rng::with_seed(writer), HashSet::new());
    let mut session = Database::connect(url);
    for transaction in (0..).take_while(|_| committed.load(Relaxed) < ORDERS) {
        while committed.load(Relaxed) >= allowed.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(5));
        }
        let (ids, count) = (format!("{writer}.{transaction}"), random.usize(1..40));
        let (is_undone, is_slow) = (random.u8(..10) == 0, random.u16(..200) == 0);
        let statements = place_orders(&ids, random.usize(..CARDS - count), count);
        let attempt = session.and_then(|session| {
            session.run(&statements)?;
            std::thread::sleep(Duration::from_millis(if is_slow { random.u64(200..1500) } else { 0 }));
            session.run(if is_undone { "ROLLBACK" } else { "COMMIT" }).map(|_| session)
        });
        committed.fetch_add(if attempt.is_ok() && !is_undone { count } else { 0 }, Relaxed);
        rolled_back.extend(is_undone.then_some(ids));
        session = attempt.or_else(|_| eventually(|| Database::connect(url)));
    }
    rolled_back
}

/// Lets the writers end, even if the test fails.
struct Allowance<'a> {
    allowed: &'a AtomicUsize,
    committed: &'a AtomicUsize,
}

impl Drop for Allowance<'_> {
    fn drop(&mut self) {
        self.committed.fetch_add(if std::thread::panicking() { ORDERS } else { 0 }, Relaxed);
        self.allowed.store(usize::MAX, Relaxed);
    }
}

#[test]
fn every_committed_order_has_exactly_one_decision_under_chaos_of_relays_instances_and_postgresql() {
    let (kills, seed) = (setting("UMAVEZ_CHAOS_FAULTS", 15) as usize, setting("UMAVEZ_CHAOS_SEED", 1));
    let (postgres, mut fleet, mut random) =
        (Postgres::start(""), Fleet::new(Job::Antifraude, 2), fastrand::Rng::with_seed(seed));
    let schema = format!(
        "{USERS_TABLE}; CREATE INDEX ON outbox_events (created_at) WHERE status = 'PENDING'; \
         CREATE TABLE orders (id text PRIMARY KEY, card int, version int); CREATE TABLE cards (id int PRIMARY KEY, version int); \
         INSERT INTO cards SELECT generate_series(0, {CARDS}), 0"
    );
    postgres.session().run(&schema).unwrap();
    let mut relays = ["first", "second"].map(|name| postgres.relay(&fleet.app, name));
    relays.iter_mut().for_each(|relay| relay.service.start().unwrap());
    fleet.instances.iter_mut().for_each(|instance| _ = instance.set("ANTIFRAUDE_MAX_IN_FLIGHT", "256"));
    fleet.start_all();

    let (committed, allowed) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let rolled_back: HashSet<_> = std::thread::scope(|scope| {
        let (url, committed, allowed) = (&*postgres.url, &committed, &allowed);
        let writers = Vec::from_iter(
            (0..WRITERS).map(|writer| scope.spawn(move || write(url, seed * WRITERS + writer, committed, allowed))),
        );
        let (allowance, mut victims) =
            (Allowance { allowed, committed }, Vec::from_iter((0..kills).map(|kill| kill % 5)));
        random.shuffle(&mut victims);
        // Each kill comes somewhere in its own share of the orders, while they are being written and published.
        for (kill, victim) in victims.into_iter().enumerate() {
            let share = ORDERS / (kills + 1);
            wait_for("a leader", || relays.iter_mut().any(|relay| relay.status()["state"] == "leading"));
            allowed.store((kill + 1) * share, Relaxed);
            let moment = kill * share + random.usize(share / 4..share * 3 / 4);
            wait_for("more orders", || committed.load(Relaxed) >= moment);
            match victim {
                0 | 1 => {
                    let leader = relays.iter_mut().position(|relay| relay.status()["state"] == "leading");
                    relays[leader.unwrap_or(victim)].service.start().unwrap();
                }
                2 | 3 => {
                    fleet.instances[victim - 2].require_alive().unwrap();
                    fleet.start(victim - 2);
                }
                _ => ["kill", "up"].into_iter().for_each(|verb| _ = succeed(&mut postgres.script(verb))),
            }
        }
        drop(allowance);
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });

    let session = postgres.session();
    wait_for("every row to be marked", || session.count("outbox_events WHERE status <> 'PUBLISHED'").unwrap() == 0);
    let orders: HashSet<_> = session.run("SELECT id FROM orders").unwrap().into_iter().collect();
    fleet.await_outputs(orders.len());
    fleet.app.await_no_lag();
    let (published, decisions) = (fleet.app.read(&fleet.app.input, 0), fleet.app.read(&fleet.app.output, 0));
    let decided: HashSet<_> = decisions.iter().filter_map(event_id).collect();
    println!(
        "{} orders, {} transactions undone, {} repeats",
        orders.len(),
        rolled_back.len(),
        published.len() - orders.len()
    );
    assert!(orders.len() >= ORDERS && rolled_back.len() > 100);
    assert!(
        decided == orders && decisions.len() == orders.len(),
        "{} decisions, for {} events",
        decisions.len(),
        decided.len()
    );
    assert!(decided.iter().all(|id| !rolled_back.contains(id.split_once('-').unwrap().0)));
    assert!(decisions.iter().all(|decision| decision.value.contains("199.90")));

    let mut versions = HashMap::new();
    for row in &published {
        let (last, version) = (
            versions.entry(&row.key).or_insert(0),
            serde_json::from_str::<serde_json::Value>(&row.value).unwrap()["version"].as_u64().unwrap(),
        );
        assert!(version <= *last + 1, "{} of {} came before {}", version, row.key, *last + 1);
        *last = version.max(*last);
    }
}

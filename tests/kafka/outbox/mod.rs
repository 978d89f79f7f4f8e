//! `outbox-relay` as a real process, between real PostgreSQL and real Kafka.

mod chaos;
mod failures;
mod leaders;
mod rows;
mod setup;

use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use umavez_demo::kafka::Row;
use umavez_demo::outbox::Database;
use umavez_demo::process::{Service, free_address, get};

use crate::brokers::succeed;
use crate::harness::*;

/// The table as users have it.
const USERS_TABLE: &str = "CREATE TABLE outbox_events (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregate_id text, \
    event_type text DEFAULT 'Paid', payload jsonb, created_at timestamptz DEFAULT clock_timestamp(), \
    status text NOT NULL DEFAULT 'PENDING')";

/// A server that one test has to itself.
struct Postgres {
    url: String,
    port: u16,
    _claim: File,
}

impl Postgres {
    fn start(settings: &str) -> Self {
        let claim = |port: u16| {
            let file = File::create(std::env::temp_dir().join(format!("umavez-test-postgres-{port}.lock"))).ok()?;
            file.try_lock().ok()?;
            TcpListener::bind(("127.0.0.1", port)).ok().map(|_| (port, file))
        };
        // Below the ports that the system gives to outgoing connections.
        let (port, _claim) = (25500..25600).find_map(claim).unwrap();
        let mut server = Self { url: String::new(), port, _claim };
        server.url = succeed(server.script("start").env("POSTGRES_SETTINGS", settings)).trim().to_owned();
        server
    }

    fn script(&self, verb: &str) -> Command {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/postgres"));
        script
            .arg(verb)
            .env("POSTGRES_PORT", self.port.to_string())
            .env("POSTGRES_OWNER", std::process::id().to_string());
        script
    }

    fn session(&self) -> Database {
        Database::connect(&self.url).unwrap()
    }

    fn relay(&self, app: &App, name: &str) -> Relay {
        let (beside, pages) = (Path::new(env!("CARGO_BIN_EXE_antifraude")), free_address().unwrap());
        let log = app.dir.path().join(format!("relay-{name}.log"));
        let mut service = Service::relay(beside, &self.url, &app.cluster.brokers, &app.input, &log);
        service.set("OUTBOX_LISTEN", pages.to_string());
        Relay { service, pages }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.script("stop").status();
    }
}

struct Relay {
    service: Service,
    pages: SocketAddr,
}

impl Relay {
    fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.service.set(&format!("OUTBOX_{name}"), value);
        self
    }

    #[track_caller]
    fn start_as(&mut self, state: &str) {
        self.service.start().unwrap();
        self.await_state(state);
    }

    fn status(&mut self) -> serde_json::Value {
        self.service.require_alive().unwrap();
        get(self.pages, "/status").map(|(_, page)| serde_json::from_str(&page).unwrap()).unwrap_or_default()
    }

    #[track_caller]
    fn await_state(&mut self, state: &str) {
        wait_for(&format!("a relay that is {state}"), || self.status()["state"] == state);
    }

    /// Waits until it has swept all that is committed by now.
    #[track_caller]
    fn catch_up(&mut self) {
        // A new leader counts its lag from when it began to lead.
        self.await_state("leading");
        let asked = std::time::Instant::now();
        wait_for("a sweep", || {
            let (waited, status) = (asked.elapsed().as_secs_f64(), self.status());
            status["state"] == "leading" && status["lagSeconds"].as_f64().is_some_and(|lag| lag < waited)
        });
    }

    /// What it says when it ends by itself with this status.
    #[track_caller]
    fn refusal(&mut self, status: i32) -> String {
        let before = self.service.log().len();
        self.service.start().unwrap();
        assert_eq!(self.service.wait().unwrap().code(), Some(status), "{}", self.service.log());
        self.service.log().split_off(before)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.service.log());
        }
    }
}

/// A server, a topic of one partition, and a relay that is not started.
struct Shop {
    relay: Relay,
    session: Database,
    postgres: Postgres,
    app: App,
}

impl Shop {
    fn new(schema: &str) -> Self {
        Self::with(schema, &[])
    }

    fn with(schema: &str, topic_settings: &[(&str, &str)]) -> Self {
        let (postgres, app) = (Postgres::start(""), App::on(&CLUSTER, 1, topic_settings));
        let shop = Self { relay: postgres.relay(&app, "first"), session: postgres.session(), postgres, app };
        shop.run(schema);
        shop
    }

    #[track_caller]
    fn run(&self, sql: &str) -> Vec<String> {
        self.session.run(sql).unwrap()
    }

    /// In one transaction. Each is an aggregate and a payload.
    fn insert(&self, rows: &[(&str, &str)]) {
        self.run(&inserts(rows));
    }

    /// All that is committed in the topic, once the relay has caught up.
    #[track_caller]
    fn published(&mut self) -> Vec<Row> {
        self.relay.catch_up();
        wait_for("the transactions' markers", || CLUSTER.is_stable(&self.app.input).unwrap());
        self.app.read(&self.app.input, 0)
    }
}

fn inserts(rows: &[(&str, &str)]) -> String {
    let insert = |(key, payload): &(_, _)| {
        format!("INSERT INTO outbox_events (aggregate_id, payload) VALUES ('{key}', '{payload}');")
    };
    rows.iter().map(insert).collect()
}

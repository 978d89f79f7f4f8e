//! PostgreSQL as a service with an outbox uses it. Nothing here goes through the relay's code.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, anyhow, ensure};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::RUNTIME;
use crate::process::Service;
use crate::purchases::Sink;

/// One session.
pub struct Database(Client);

impl Database {
    /// Without TLS.
    pub fn connect(url: &str) -> anyhow::Result<Self> {
        let (client, connection) =
            RUNTIME.block_on(tokio_postgres::connect(url, NoTls)).context("cannot reach PostgreSQL")?;
        RUNTIME.spawn(connection);
        Ok(Self(client))
    }

    /// Runs statements, and gives the first column of each row as text.
    pub fn run(&self, sql: &str) -> anyhow::Result<Vec<String>> {
        let first_column = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.try_get(0).ok()?.unwrap_or("NULL").to_owned()),
            _ => None,
        };
        Ok(RUNTIME.block_on(self.0.simple_query(sql))?.into_iter().filter_map(first_column).collect())
    }

    /// `rows` is a table, and maybe a `WHERE`.
    pub fn count(&self, rows: &str) -> anyhow::Result<usize> {
        Ok(self.run(&format!("SELECT count(*) FROM {rows}"))?.concat().parse()?)
    }

    /// Makes the table, index and trigger that this relay recommends.
    pub fn create_outbox(&self, relay: &Service) -> anyhow::Result<()> {
        let printed = relay.with_settings(relay.program()).arg("schema").output()?;
        ensure!(printed.status.success(), "{}", String::from_utf8_lossy(&printed.stderr));
        self.run(str::from_utf8(&printed.stdout)?).map(drop)
    }
}

impl Service {
    /// `outbox-relay run`, from the folder of the program `beside`, with its log in `log`.
    pub fn relay(beside: &Path, database_url: &str, brokers: &str, topic: &str, log: &Path) -> Self {
        let mut service = Self::new(&beside.with_file_name("outbox-relay"), &["run"], "OUTBOX_", log.to_owned());
        service.set("OUTBOX_DATABASE_URL", database_url).set("OUTBOX_BROKERS", brokers).set("OUTBOX_TOPIC", topic);
        service.set("OUTBOX_LISTEN", "127.0.0.1:0");
        service
    }
}

/// Commits purchases to an outbox table, those of one flush in one transaction.
pub struct Outbox {
    database: Database,
    insert: String,
    queued: Mutex<(Vec<String>, Vec<String>)>,
}

impl Outbox {
    /// `table` is SQL.
    pub fn new(url: &str, table: &str) -> anyhow::Result<Self> {
        let insert = format!(
            "INSERT INTO {table} (aggregate_id, event_type, payload) \
             SELECT card, 'PurchaseAuthorised', purchase::jsonb FROM unnest($1::text[], $2::text[]) queued (card, purchase)"
        );
        Ok(Self { database: Database::connect(url)?, insert, queued: Mutex::default() })
    }
}

impl Sink for Outbox {
    fn send(&self, key: &str, value: &str) -> anyhow::Result<()> {
        let mut queued = self.queued.lock().map_err(|_| anyhow!("a writer panicked"))?;
        queued.0.push(key.to_owned());
        queued.1.push(value.to_owned());
        Ok(())
    }

    fn flush(&self) -> anyhow::Result<()> {
        let (cards, purchases) = std::mem::take(&mut *self.queued.lock().map_err(|_| anyhow!("a writer panicked"))?);
        if !cards.is_empty() {
            RUNTIME.block_on(self.database.0.execute(&self.insert, &[&cards, &purchases]))?;
        }
        Ok(())
    }

    fn takes_only_json(&self) -> bool {
        true
    }
}

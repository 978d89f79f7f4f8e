//! The session that holds the leader's lock. Rows are marked on it, so a former leader can mark none.

use std::time::Duration;

use postgres_protocol::escape::escape_literal;
use tokio_postgres::Statement;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::database::{Database, Session};
use super::table::Table;
use crate::layout::Layout;
use crate::sorter::Version;
use crate::trouble::{Kind, Trouble};

/// How long a frozen or cut-off leader keeps the lock.
const LEASE: Duration = Duration::from_secs(5);

const HEARTBEAT: Duration = Duration::from_secs(1);

/// The same for every relay of one table, and another for a table of the same name in another cluster.
const NAME: &str = "SELECT to_hex(hashtextextended(concat_ws('/', system_identifier, current_database(), $1::text), 0)) \
                    FROM pg_control_system()";

const VERSIONS: &str = "unnest($1::oid[], $2::text[]::tid[], $3::text[]) AS done (part, place, id)";

/// The parameters of `VERSIONS`.
fn columns(rows: &[Version]) -> (Vec<u32>, Vec<&str>, Vec<&str>) {
    rows.iter().map(|it| (it.part, &*it.place, &*it.id)).collect()
}

#[derive(PartialEq, Eq)]
pub(crate) enum Marked {
    All,
    /// Another transaction has locked or changed the others.
    Some,
    /// The whole table is locked, or somebody waits to lock it.
    Blocked,
}

pub(crate) struct Marker {
    session: Session,
    pub(crate) table: Table,
    /// For the transactional id.
    pub(crate) name: String,
    mark: Statement,
    mark_unlocked: Statement,
    find: Statement,
    fail: Option<Statement>,
}

impl Marker {
    pub(crate) async fn connect(database: &Database, layout: &Layout) -> Result<Self, Trouble> {
        let session = database.connect(LEASE).await?;
        let client = &session.client;
        let table = Table::inspect(client, layout).await?;
        let name = client.query_one(NAME, &[&table.name]).await?.try_get(0)?;

        let (target, is_meant) =
            (&table.name, format!("o.ctid = done.place AND o.tableoid = done.part AND {} = done.id", table.id_text()));
        let found = format!("FROM {VERSIONS} JOIN {target} o ON {is_meant}");
        let unlocked = format!("(SELECT done.* {found} FOR UPDATE OF o SKIP LOCKED) done");
        let find = client.prepare(&format!("SELECT done.part, done.place::text, done.id {found}")).await?;
        let update =
            |changes: String, rows: &str| format!("UPDATE {target} o SET {changes} FROM {rows} WHERE {is_meant}");
        let mark = |rows: &str| match table.status.as_ref().filter(|_| !layout.deletes) {
            Some(status) => update(format!("{} = {}", status.sql, escape_literal(&layout.published)), rows),
            None => format!("DELETE FROM {target} o USING {rows} WHERE {is_meant}"),
        };
        let (mark, mark_unlocked) = (client.prepare(&mark(VERSIONS)).await?, client.prepare(&mark(&unlocked)).await?);
        // The cast cuts a status to the column's length.
        let fail = table.status.as_ref().map(|status| {
            let reason = table.reason.as_ref().map(|it| format!(", {} = $5::text::{}", it.sql, it.sql_type));
            update(format!("{} = $4::text::{}{}", status.sql, status.sql_type, reason.unwrap_or_default()), &unlocked)
        });
        let types = [Type::OID_ARRAY, Type::TEXT_ARRAY, Type::TEXT_ARRAY, Type::TEXT, Type::TEXT];
        let fail = match fail {
            Some(fail) => Some(client.prepare_typed(&fail, &types).await?),
            None => None,
        };
        // A missing right must show before anything is published.
        let (parts, places, ids) = columns(&[]);
        client.execute(&mark_unlocked, &[&parts, &places, &ids]).await?;
        client.batch_execute("SET lock_timeout = '200ms'").await?;
        Ok(Self { session, table, name, mark, mark_unlocked, find, fail })
    }

    /// The lock lasts as long as the session.
    pub(crate) async fn try_to_lead(&self) -> Result<bool, Trouble> {
        let lock = "SELECT pg_try_advisory_lock(hashtextextended('outbox-relay ' || $1, 0))";
        Ok(self.session.client.query_one(lock, &[&self.table.name]).await?.try_get(0)?)
    }

    /// An answer proves that no other relay has led since this one began to.
    pub(crate) async fn confirm(&self) -> Result<(), Trouble> {
        Ok(self.session.client.batch_execute("SELECT").await?)
    }

    pub(crate) async fn keep_alive(&self) -> Trouble {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            if let Err(trouble) = self.confirm().await {
                return trouble;
            }
        }
    }

    /// Skipping locked rows costs a second visit to each, so that comes first only if it `expects_locks`.
    pub(crate) async fn mark_published(&self, rows: &[Version], expects_locks: bool) -> Result<Marked, Trouble> {
        let (parts, places, ids) = columns(rows);
        for statement in [&self.mark, &self.mark_unlocked].into_iter().skip(expects_locks.into()) {
            match self.session.client.execute(statement, &[&parts, &places, &ids]).await {
                Ok(marked) => return Ok(if marked == rows.len() as u64 { Marked::All } else { Marked::Some }),
                Err(error) if is_locked(&error) => {}
                Err(error) if is_a_refusal(&error) && !is_stale(&error) => {
                    let says = error.as_db_error().map_or("", |it| it.message());
                    let advice = "Check the table's constraints and triggers, and OUTBOX_STATUS_PUBLISHED.";
                    let sentence = format!("published rows cannot be marked. PostgreSQL says: {says}. {advice}");
                    return Err(Trouble::new(Kind::Fatal, sentence));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Marked::Blocked)
    }

    /// Those that nothing has changed since they were read.
    pub(crate) async fn still_there(&self, rows: &[Version]) -> Result<Vec<Version>, Trouble> {
        let (parts, places, ids) = columns(rows);
        let found = self.session.client.query(&self.find, &[&parts, &places, &ids]).await?;
        found
            .iter()
            .map(|row| Ok(Version { part: row.try_get(0)?, place: row.try_get(1)?, id: row.try_get(2)? }))
            .collect()
    }

    /// With no column for the reason, the status carries it. A table that takes neither status keeps the row pending,
    /// where it is judged again.
    pub(crate) async fn mark_failed(&self, row: &Version, reason: &str) -> Result<(), Trouble> {
        let Some(fail) = &self.fail else { return Ok(()) };
        let ((parts, places, ids), failed) = (columns(std::slice::from_ref(row)), &self.table.layout.failed);
        let with_reason = self.table.reason.is_none().then(|| format!("{failed}: {reason}"));
        for status in with_reason.iter().chain([failed]) {
            match self.session.client.execute(fail, &[&parts, &places, &ids, status, &reason]).await {
                Err(error) if is_a_refusal(&error) => {}
                marked => return Ok(marked.map(drop)?),
            }
        }
        Ok(())
    }
}

fn is_locked(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE)
}

/// The statement itself no longer fits the table, as after a migration. The next term finds that before it publishes.
fn is_stale(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|it| it.code().code().starts_with("42") && it.where_().is_none())
}

/// By a type, a constraint or a trigger of the table: any class of error but those of the server's own state.
fn is_a_refusal(error: &tokio_postgres::Error) -> bool {
    const PASSING: [&str; 8] = ["08", "25", "40", "53", "55", "57", "58", "XX"];
    error.code().is_some_and(|state| !PASSING.iter().any(|class| state.code().starts_with(class)))
}

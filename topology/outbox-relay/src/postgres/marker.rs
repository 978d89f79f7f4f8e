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

const VERSIONS: &str = "unnest($1::text[]::tid[], $2::text[]) AS done (place, id)";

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

        let (target, is_meant) = (&table.name, format!("o.ctid = done.place AND {} = done.id", table.id_text()));
        let found = format!("FROM {VERSIONS} JOIN {target} o ON {is_meant}");
        let unlocked = format!("(SELECT done.* {found} FOR UPDATE OF o SKIP LOCKED) done");
        let find = client.prepare(&format!("SELECT done.place::text, done.id {found}")).await?;
        let update =
            |changes: String, rows: &str| format!("UPDATE {target} o SET {changes} FROM {rows} WHERE {is_meant}");
        let mark = |rows: &str| match table.status.as_ref().filter(|_| !layout.deletes) {
            Some(status) => update(format!("{} = {}", status.sql, escape_literal(&layout.published)), rows),
            None => format!("DELETE FROM {target} o USING {rows} WHERE {is_meant}"),
        };
        let (mark, mark_unlocked) = (client.prepare(&mark(VERSIONS)).await?, client.prepare(&mark(&unlocked)).await?);
        // The cast cuts a status to the column's length.
        let fail = table.status.as_ref().map(|status| {
            let reason = table.reason.as_ref().map(|it| format!(", {} = $4::text::{}", it.sql, it.sql_type));
            update(format!("{} = $3::text::{}{}", status.sql, status.sql_type, reason.unwrap_or_default()), &unlocked)
        });
        let fail = match fail {
            Some(fail) => {
                Some(client.prepare_typed(&fail, &[Type::TEXT_ARRAY, Type::TEXT_ARRAY, Type::TEXT, Type::TEXT]).await?)
            }
            None => None,
        };
        // A missing right must show before anything is published.
        let nothing: &[&str] = &[];
        client.execute(&mark_unlocked, &[&nothing, &nothing]).await?;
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

    /// False if some were left as they are, because another transaction has locked or changed them.
    pub(crate) async fn mark_published(&self, rows: &[Version], expects_locks: bool) -> Result<bool, Trouble> {
        let (places, ids): (Vec<_>, Vec<_>) = rows.iter().map(|it| (&*it.place, &*it.id)).unzip();
        let mut statement = if expects_locks { &self.mark_unlocked } else { &self.mark };
        loop {
            match self.session.client.execute(statement, &[&places, &ids]).await {
                Ok(marked) => return Ok(marked >= rows.len() as u64),
                Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => statement = &self.mark_unlocked,
                Err(error) if is_a_refusal(&error) => {
                    let Trouble { sentence, .. } = error.into();
                    return Err(Trouble::new(Kind::Fatal, format!("published rows cannot be marked. {sentence}")));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Those that nothing has changed since they were read.
    pub(crate) async fn still_there(&self, rows: &[Version]) -> Result<Vec<Version>, Trouble> {
        let (places, ids): (Vec<_>, Vec<_>) = rows.iter().map(|it| (&*it.place, &*it.id)).unzip();
        let found = self.session.client.query(&self.find, &[&places, &ids]).await?;
        found.iter().map(|row| Ok(Version { place: row.try_get(0)?, id: row.try_get(1)? })).collect()
    }

    /// With no column for the reason, the status carries it. A table that takes neither status keeps the row pending,
    /// where it is judged again.
    pub(crate) async fn mark_failed(&self, row: &Version, reason: &str) -> Result<(), Trouble> {
        let Some(fail) = &self.fail else { return Ok(()) };
        let failed = &self.table.layout.failed;
        let with_reason = self.table.reason.is_none().then(|| format!("{failed}: {reason}"));
        for status in with_reason.iter().chain([failed]) {
            match self
                .session
                .client
                .execute(fail, &[&[&row.place].as_slice(), &[&row.id].as_slice(), status, &reason])
                .await
            {
                Err(error) if is_a_refusal(&error) || error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {}
                marked => return Ok(marked.map(drop)?),
            }
        }
        Ok(())
    }
}

/// By a type, a constraint or a trigger of the table.
fn is_a_refusal(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|state| matches!(state.code().get(..2), Some("22" | "23" | "P0")))
}

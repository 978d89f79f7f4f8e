//! Reads the pending rows, and waits for more.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Statement;
use tokio_postgres::types::{FromSql, Type};

use super::database::{Database, Session};
use super::table::Table;
use crate::sorter::{MOST_REMEMBERED, Row, Version, Wish};
use crate::trouble::Trouble;

/// A payload is read no further than one character beyond this many bytes.
pub(crate) const LARGEST_PAYLOAD: usize = 16 << 20;

/// Above the longest poll interval.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

pub(crate) struct Reader {
    session: Session,
    pending: Statement,
    failed: Statement,
    still_failed: Statement,
}

/// Of text or of bytea.
struct Bytes(Vec<u8>);

impl FromSql<'_> for Bytes {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(raw.to_vec()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Reader {
    /// It listens on a session of its own: notifications that a frozen relay leaves unread would keep the server from
    /// ending the session that has the lock.
    pub(crate) async fn connect(database: &Database, table: &Table) -> Result<Self, Trouble> {
        let session = database.connect(IDLE_LIMIT).await?;
        let Table { name, id, aggregate_id, event_type, payload, .. } = table;
        let (id_text, aggregate, is_failed) =
            (table.id_text(), format!("o.{}::text", aggregate_id.sql), table.is_failed());
        let aggregate_type = table.aggregate_type.as_ref().map_or("NULL".into(), |it| format!("o.{}", it.sql));
        let cast = if payload.sql_type == "bytea" { "" } else { "::text" };
        let pending = format!(
            "SELECT o.ctid::text, {id_text}, {aggregate}, o.{}::text, {aggregate_type}::text, substr(o.{}{cast}, 1, {}), o.tableoid \
             FROM {name} o WHERE {} AND (({aggregate} = ANY($1)) IS NOT TRUE OR {id_text} = ANY($3)) ORDER BY {}",
            event_type.sql,
            payload.sql,
            LARGEST_PAYLOAD + 1,
            table.has_status(&table.layout.pending).as_deref().unwrap_or("true"),
            table.order_by(&format!("{id_text} = ANY($2)")),
        );
        let failed =
            format!("SELECT {id_text}, {aggregate} FROM {name} o WHERE {is_failed} LIMIT {}", MOST_REMEMBERED + 1);
        let still_failed = format!(
            "SELECT {id_text} FROM {name} o WHERE (o.{0} = ANY($1::text[]::{1}[]) OR o.{0} IS NULL) AND {is_failed}",
            id.sql, id.sql_type
        );
        let client = &session.client;
        client.batch_execute(&format!("LISTEN {}", escape_identifier(table.layout.channel()))).await?;
        let pending = client.prepare_typed(&pending, &[Type::TEXT_ARRAY; 3]);
        let (pending, failed, still_failed) =
            tokio::try_join!(pending, client.prepare(&failed), client.prepare(&still_failed))?;
        Ok(Self { session, pending, failed, still_failed })
    }

    /// Every row that is pending in one snapshot, in order. The server waits while they are not taken.
    pub(crate) async fn pending(
        &self,
        Wish { but_of, first, unmarked }: Wish,
    ) -> Result<impl Stream<Item = Result<Row, tokio_postgres::Error>>, Trouble> {
        let rows = self.session.client.query_raw(&self.pending, [but_of, first, unmarked]).await?;
        Ok(rows.map(|row| {
            let row = row?;
            Ok(Row {
                version: Version { part: row.try_get(6)?, place: row.try_get(0)?, id: row.try_get(1)? },
                aggregate: row.try_get(2)?,
                event_type: row.try_get(3)?,
                aggregate_type: row.try_get(4)?,
                payload: row.try_get::<_, Option<Bytes>>(5)?.map(|Bytes(bytes)| bytes),
            })
        }))
    }

    /// Their ids and aggregates.
    pub(crate) async fn failed(&self) -> Result<Vec<(String, Option<String>)>, Trouble> {
        let rows = self.session.client.query(&self.failed, &[]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    pub(crate) async fn still_failed(&self, ids: &[&str]) -> Result<HashSet<String>, Trouble> {
        let rows = self.session.client.query(&self.still_failed, &[&ids]).await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    /// Ends the statement that it is in, and frees that statement's lock on the table.
    pub(crate) fn hang_up(&self) {
        self.session.close();
    }

    /// Returns at once if the trigger has fired since it last returned.
    pub(crate) async fn notified(&self) {
        self.session.bell.notified().await;
    }
}

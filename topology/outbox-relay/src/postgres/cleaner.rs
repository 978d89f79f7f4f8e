//! Deletes old published rows, a range of pages at a time, so that it needs no index and no long transaction.

use std::convert::Infallible;
use std::time::Duration;

use super::database::Database;
use super::table::Table;
use crate::trouble::Trouble;

const PAGES_AT_ONCE: i64 = 512;

/// Of the table, or of its largest partition.
const PAGES: &str = "SELECT max(pg_relation_size(part)) / current_setting('block_size')::bigint FROM \
                     (SELECT relid FROM pg_partition_tree($1::text::regclass) UNION SELECT $1::text::regclass) parts (part)";

/// A failure here stops no publishing.
pub(crate) async fn clean_for_ever(database: &Database, table: &Table, keep: Option<Duration>) -> Infallible {
    let Some(keep) = keep else { return std::future::pending().await };
    loop {
        if let Err(trouble) = clean(database, table, keep).await {
            tracing::warn!("old published rows were not deleted: {}", trouble.sentence);
        }
        tokio::time::sleep((keep / 10).clamp(Duration::from_secs(1), Duration::from_secs(3600))).await;
    }
}

async fn clean(database: &Database, table: &Table, keep: Duration) -> Result<(), Trouble> {
    let (Some(is_published), Some(created_at)) = (table.has_status(&table.layout.published), &table.created_at) else {
        return Ok(());
    };
    let session = database.connect(Duration::from_secs(60)).await?;
    let pages: i64 = session.client.query_one(PAGES, &[&table.name]).await?.try_get(0)?;
    let is_due = format!(
        "o.ctid >= $1::text::tid AND o.ctid < $2::text::tid AND ({is_published} AND o.{} < now() - make_interval(secs => $3)) IS TRUE",
        created_at.sql
    );
    let delete = format!(
        "DELETE FROM {0} o USING (SELECT o.tableoid, o.ctid FROM {0} o WHERE {is_due} FOR UPDATE SKIP LOCKED) old (part, place) \
         WHERE o.ctid = old.place AND o.tableoid = old.part",
        table.name
    );
    let delete = session.client.prepare(&delete).await?;
    for first in (0..pages).step_by(PAGES_AT_ONCE as usize) {
        let [from, to] = [first, first + PAGES_AT_ONCE].map(|page| format!("({page},0)"));
        let deleted = session.client.execute(&delete, &[&from, &to, &keep.as_secs_f64()]).await?;
        metrics::counter!(crate::health::CLEANED).increment(deleted);
    }
    Ok(())
}

//! The recommended table, index and trigger.

use postgres_protocol::escape::{escape_identifier as quoted, escape_literal};

use crate::layout::{Layout, REASON};

pub(crate) fn schema(layout: &Layout) -> String {
    let in_schema = |name: &str| layout.schema.iter().map(|it| quoted(it) + ".").collect::<String>() + &quoted(name);
    let (table, notify) = (in_schema(&layout.table), format!("{}_notify", layout.table));
    let order = layout.order.as_deref().unwrap_or("seq");
    let pending = format!("text NOT NULL DEFAULT {}", escape_literal(&layout.pending));
    let reason = layout.status.as_ref().map(|_| layout.reason.as_deref().unwrap_or(REASON));
    let mut columns = vec![
        (Some(&*layout.id), "uuid PRIMARY KEY DEFAULT gen_random_uuid()"),
        (layout.aggregate_type.as_deref(), "text NOT NULL"),
        (Some(&layout.aggregate_id), "text NOT NULL"),
        (Some(&layout.event_type), "text NOT NULL"),
        (Some(&layout.payload), "jsonb NOT NULL"),
        (layout.created_at.as_deref(), "timestamptz NOT NULL DEFAULT clock_timestamp()"),
        (layout.status.as_deref(), &pending),
        (reason, "text"),
    ];
    if columns.iter().all(|(name, _)| *name != Some(order)) {
        columns.push((Some(order), "bigint GENERATED ALWAYS AS IDENTITY"));
    }
    let columns =
        columns.iter().filter_map(|(name, definition)| Some(format!("    {} {definition}", quoted((*name)?))));
    let columns = Vec::from_iter(columns).join(",\n");
    let unpublished = layout.status.as_ref().filter(|_| !layout.deletes);
    let unpublished = unpublished.map(|it| format!(" WHERE {} <> {}", quoted(it), escape_literal(&layout.published)));
    let body = escape_literal(&format!("BEGIN NOTIFY {}; RETURN NULL; END", quoted(layout.channel())));
    format!(
        "-- Each published row leaves a dead entry in the index, so vacuum by their number and not by the table's size.
CREATE TABLE {table} (
{columns}
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 50000, vacuum_index_cleanup = on);

-- Lets the relay find its rows however many have been published.
CREATE INDEX {index} ON {table} ({order}){unpublished};

-- Wakes the relay at each commit. Without it the relay polls.
CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql
    AS {body};
CREATE TRIGGER {trigger} AFTER INSERT ON {table}
    FOR EACH STATEMENT EXECUTE FUNCTION {function}();
",
        index = quoted(&format!("{}_unpublished", layout.table)),
        order = quoted(order),
        unpublished = unpublished.unwrap_or_default(),
        function = in_schema(&notify),
        trigger = quoted(&notify),
    )
}

//! The outbox table as the catalog describes it, in pieces of SQL. Statements call it `o`.

use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::Client;

use crate::layout::{Layout, REASON};
use crate::trouble::{Kind, Trouble};

/// Names match in any letter case, and an exact one goes first.
const FIND: &str = "
    SELECT c.oid, format('%I.%I', n.nspname, c.relname), row_security_active(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND lower(c.relname::text) = lower($2)
      AND coalesce(lower(n.nspname::text) = lower($1), pg_table_is_visible(c.oid))
    ORDER BY c.relname::text = $2 DESC, n.nspname::text = $1 DESC LIMIT 1";

/// A sequence that hands out blocks of numbers does not give them in the order of the inserts.
const COLUMNS: &str = "
    SELECT a.attname::text, format_type(a.atttypid, a.atttypmod), coalesce(pg_get_expr(d.adbin, d.adrelid), ''),
      EXISTS (SELECT FROM pg_sequence WHERE seqrelid = pg_get_serial_sequence($2, a.attname)::regclass
              AND seqincrement = 1 AND seqcache = 1 AND NOT seqcycle)
    FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

#[derive(Clone, Debug)]
pub(super) struct Column {
    name: String,
    /// Quoted, and without the table's alias.
    pub(super) sql: String,
    pub(super) sql_type: String,
    default: String,
    /// The database numbers it as rows are inserted.
    is_numbered: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Table {
    /// With its schema, and quoted.
    pub(crate) name: String,
    pub(super) layout: Layout,
    pub(super) id: Column,
    pub(super) aggregate_id: Column,
    pub(super) event_type: Column,
    pub(super) payload: Column,
    pub(super) aggregate_type: Option<Column>,
    pub(super) created_at: Option<Column>,
    pub(super) status: Option<Column>,
    pub(super) reason: Option<Column>,
    /// `None` leaves only the order of the transactions.
    order: Option<Column>,
}

impl Table {
    pub(super) async fn inspect(client: &Client, layout: &Layout) -> Result<Self, Trouble> {
        let Some(found) = client.query_opt(FIND, &[&layout.schema, &layout.table]).await? else {
            let advice = "Check OUTBOX_TABLE and the database's name, or create it with `outbox-relay schema`.";
            return Err(Trouble::new(Kind::Setup, format!("there is no table {}. {advice}", layout.table)));
        };
        let (oid, name): (u32, String) = (found.try_get(0)?, found.try_get(1)?);
        if found.try_get(2)? {
            let advice = "Give this user BYPASSRLS, or connect as the table's owner.";
            return Err(Trouble::new(Kind::Setup, format!("row-level security may hide rows of {name}. {advice}")));
        }
        let mut columns = Vec::new();
        for row in client.query(COLUMNS, &[&oid, &name]).await? {
            let (name, sql_type, default): (String, _, _) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            columns.push(Column {
                sql: escape_identifier(&name),
                name,
                sql_type,
                default,
                is_numbered: row.try_get(3)?,
            });
        }
        Self::fit(name, layout, &columns).map_err(|problem| Trouble::new(Kind::Setup, problem))
    }

    fn fit(name: String, layout: &Layout, columns: &[Column]) -> Result<Self, String> {
        let find = |wanted: &str| {
            let exact = columns.iter().find(|it| it.name == wanted);
            exact.or_else(|| columns.iter().find(|it| it.name.eq_ignore_ascii_case(wanted))).cloned()
        };
        let required = |setting: &str, wanted: &str| {
            let names = Vec::from_iter(columns.iter().map(|it| &*it.name)).join(", ");
            find(wanted).ok_or(format!("{name} has no column {wanted}. Set OUTBOX_{setting}_COLUMN to one of {names}."))
        };
        let optional = |setting, wanted: &Option<String>| wanted.as_ref().map(|it| required(setting, it)).transpose();
        let (id, created_at) = (required("ID", &layout.id)?, optional("CREATED_AT", &layout.created_at)?);
        let numbered = [&id].into_iter().chain(columns).find(|it| it.is_numbered).cloned();
        let status = optional("STATUS", &layout.status)?;
        if let Some(default) = status.as_ref().and_then(|it| it.default.split('\'').nth(1))
            && default != layout.pending
            && default.eq_ignore_ascii_case(&layout.pending)
        {
            return Err(format!("new rows of {name} have the status {default}. Set OUTBOX_STATUS_PENDING to that."));
        }
        let payload = required("PAYLOAD", &layout.payload)?;
        if ["oid", "lo"].contains(&&*payload.sql_type) {
            return Err(format!(
                "{} of {name} only refers to a large object. Make it json, jsonb or text.",
                payload.name
            ));
        }
        Ok(Self {
            aggregate_id: required("AGGREGATE_ID", &layout.aggregate_id)?,
            event_type: required("EVENT_TYPE", &layout.event_type)?,
            aggregate_type: optional("AGGREGATE_TYPE", &layout.aggregate_type)?,
            reason: optional("REASON", &layout.reason)?.or_else(|| find(REASON)),
            order: optional("ORDER", &layout.order)?.or(numbered).or(created_at.clone()),
            layout: layout.clone(),
            id,
            payload,
            created_at,
            status,
            name,
        })
    }

    /// Of rows that the column does not tell apart, those for which `goes_first` holds lead, and the rest go by their
    /// statements and then by their places.
    pub(super) fn order_by(&self, goes_first: &str) -> String {
        const BY_TRANSACTION: &str = "age(o.xmin) DESC";
        const WITHIN_IT: &str = "o.cmin::text::bigint, o.ctid";
        // Equal milliseconds are mostly of one transaction if they are its start, and otherwise of two.
        let is_coarse = |Column { sql_type, .. }: &Column| {
            ["(0)", "(1)", "(2)", "date"].iter().any(|it| sql_type.contains(it))
                || sql_type.contains("(3)") && !self.is_ordered_by_the_start_of_transactions()
        };
        match &self.order {
            Some(column) if column.is_numbered => format!("o.{}", column.sql),
            Some(column) if is_coarse(column) => {
                format!("o.{}, {goes_first} DESC, {BY_TRANSACTION}, {WITHIN_IT}", column.sql)
            }
            // Not by transaction here, because each savepoint counts as one.
            Some(column) => format!("o.{}, {goes_first} DESC, {WITHIN_IT}", column.sql),
            None => format!("{goes_first} DESC, {BY_TRANSACTION}, {WITHIN_IT}"),
        }
    }

    pub(crate) fn order_in_words(&self) -> &str {
        self.order.as_ref().map_or("transaction", |column| &column.name)
    }

    /// Then a writer that waited for its aggregate's lock has an earlier time than the one it waited for.
    pub(crate) fn is_ordered_by_the_start_of_transactions(&self) -> bool {
        let starts = ["now()", "current_timestamp", "localtimestamp", "transaction_timestamp"];
        self.order.as_ref().is_some_and(|column| starts.iter().any(|it| column.default.to_lowercase().contains(it)))
    }

    /// A condition. Its value is part of the text, so that the planner can match a partial index.
    pub(super) fn has_status(&self, value: &str) -> Option<String> {
        self.status.as_ref().map(|status| format!("o.{} = {}", status.sql, escape_literal(value)))
    }

    /// A condition. Its first half lets it use the recommended index.
    pub(super) fn is_failed(&self) -> String {
        let Some(status) = &self.status else { return "false".into() };
        let is_published = self.has_status(&self.layout.published).filter(|_| !self.layout.deletes);
        let failed = escape_literal(&self.layout.failed);
        format!(
            "NOT ({}) AND starts_with(o.{}::text, {failed})",
            is_published.as_deref().unwrap_or("false"),
            status.sql
        )
    }

    /// An expression, which is never null.
    pub(super) fn id_text(&self) -> String {
        format!("coalesce(o.{}::text, '')", self.id.sql)
    }
}

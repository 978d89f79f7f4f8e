//! What the outbox table and its columns are called, and what becomes of a published row.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) schema: Option<String>,
    pub(crate) table: String,
    pub(crate) id: String,
    pub(crate) aggregate_id: String,
    pub(crate) event_type: String,
    pub(crate) payload: String,
    pub(crate) aggregate_type: Option<String>,
    pub(crate) created_at: Option<String>,
    /// Without it every row is pending.
    pub(crate) status: Option<String>,
    /// If unset, `failure_reason` where the table has it.
    pub(crate) reason: Option<String>,
    /// If unset, it is chosen from the table's columns.
    pub(crate) order: Option<String>,
    pub(crate) pending: String,
    pub(crate) published: String,
    pub(crate) failed: String,
    pub(crate) deletes: bool,
    /// If unset, the table's name.
    pub(crate) channel: Option<String>,
}

pub(crate) const REASON: &str = "failure_reason";

impl Default for Layout {
    fn default() -> Self {
        Self {
            schema: None,
            table: "outbox_events".into(),
            id: "id".into(),
            aggregate_id: "aggregate_id".into(),
            event_type: "event_type".into(),
            payload: "payload".into(),
            aggregate_type: None,
            created_at: Some("created_at".into()),
            status: Some("status".into()),
            reason: None,
            order: None,
            pending: "PENDING".into(),
            published: "PUBLISHED".into(),
            failed: "FAILED".into(),
            deletes: false,
            channel: None,
        }
    }
}

impl Layout {
    /// What Debezium's outbox event router expects by default.
    pub(crate) fn debezium() -> Self {
        Self {
            table: "outbox".into(),
            aggregate_id: "aggregateid".into(),
            event_type: "type".into(),
            aggregate_type: Some("aggregatetype".into()),
            created_at: None,
            status: None,
            deletes: true,
            ..Self::default()
        }
    }

    pub(crate) fn channel(&self) -> &str {
        self.channel.as_ref().unwrap_or(&self.table)
    }
}

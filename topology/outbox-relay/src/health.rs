//! What the relay says of itself: in its log, its probes, `/status` and `/metrics`.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use metrics::{counter, describe_counter, describe_gauge, gauge};
use serde_json::{Value, json};
use umavez::Pages;

use crate::outlet::Stuck;

pub(crate) const CLEANED: &str = "outbox_cleaned_total";
const PUBLISHED: &str = "outbox_published_total";
const FAILED: &str = "outbox_failed_total";
const PAUSES: &str = "outbox_pauses_total";
const LEADING: &str = "outbox_leading";
const STUCK: &str = "outbox_stuck_rows";
const LAG: &str = "outbox_lag_seconds";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    #[default]
    Starting,
    Standby,
    Leading,
    Paused(String),
}

#[derive(Default)]
struct Facts {
    standing: Standing,
    has_been_ready: bool,
    stuck_rows: usize,
    /// Every row that had committed by then is published or held. Until its first sweep has ended, it is when this relay
    /// began. `None` while another leads.
    swept_to: Option<Instant>,
}

#[derive(Clone, Default)]
pub(crate) struct Health(Arc<Mutex<Facts>>);

impl Health {
    pub(crate) async fn serve(address: SocketAddr) -> Result<Self, umavez::Error> {
        let health = Self::default();
        health.facts().swept_to = Some(Instant::now());
        let routes = Router::new()
            .route("/healthz", get("alive\n"))
            .route("/readyz", get(async |State(it): State<Self>| it.readiness()))
            .route("/status", get(async |State(it): State<Self>| Json(it.status())));
        let address = Pages::serve_own(address, routes.with_state(health.clone())).await?;
        tracing::info!("the status is at http://{address}/status");
        for (name, help) in [
            (PUBLISHED, "Rows that Kafka has committed, repeats included."),
            (FAILED, "Rows found that can never be published."),
            (CLEANED, "Old published rows that were deleted."),
            (PAUSES, "Times that work stopped for PostgreSQL or Kafka."),
        ] {
            describe_counter!(name, help);
            counter!(name).increment(0);
        }
        describe_gauge!(LEADING, "1 on the relay that works.");
        describe_gauge!(STUCK, "Rows that cannot be published, each of which holds back its aggregate.");
        describe_gauge!(LAG, "Every row that committed longer ago than this is published or held. 0 on a standby.");
        let own = health.clone();
        tokio::spawn(async move {
            loop {
                own.facts().set_gauges();
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
        Ok(health)
    }

    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn standing(&self) -> Standing {
        self.facts().standing.clone()
    }

    pub(crate) fn has_been_ready(&self) -> bool {
        self.facts().has_been_ready
    }

    /// Logs only a change.
    pub(crate) fn stand(&self, standing: Standing) {
        let mut facts = self.facts();
        if facts.standing == standing {
            return;
        }
        facts.swept_to.get_or_insert_with(Instant::now);
        match &standing {
            Standing::Standby => {
                tracing::info!("another relay leads, so this one stands by");
                (facts.swept_to, facts.stuck_rows, facts.has_been_ready) = (None, 0, true);
            }
            Standing::Paused(why) => {
                tracing::warn!("paused, and trying again: {why}");
                counter!(PAUSES).increment(u64::from(!matches!(facts.standing, Standing::Paused(_))));
            }
            Standing::Starting | Standing::Leading => facts.has_been_ready = true,
        }
        facts.standing = standing;
    }

    pub(crate) fn note_swept(&self, began: Instant, stuck_rows: usize) {
        let mut facts = self.facts();
        (facts.swept_to, facts.stuck_rows) = (Some(began), stuck_rows);
    }

    /// In the middle of a sweep, which may yet find more.
    pub(crate) fn note_stuck_rows(&self, at_least: usize) {
        let mut facts = self.facts();
        facts.stuck_rows = facts.stuck_rows.max(at_least);
    }

    pub(crate) fn count_published(&self, rows: usize) {
        counter!(PUBLISHED).increment(rows as u64);
    }

    /// Not its aggregate, which may be a card.
    pub(crate) fn report(&self, Stuck { version, reason, is_failed, .. }: &Stuck) {
        counter!(FAILED).increment(u64::from(*is_failed));
        tracing::error!(id = ?version.id, "a row cannot be published, and holds back its aggregate: {reason}");
    }

    fn readiness(&self) -> (StatusCode, &'static str) {
        match self.standing() {
            Standing::Standby | Standing::Leading => (StatusCode::OK, "ready\n"),
            Standing::Starting | Standing::Paused(_) => (StatusCode::SERVICE_UNAVAILABLE, "starting, or paused\n"),
        }
    }

    fn status(&self) -> Value {
        let facts = self.facts();
        let (state, sentence) = match &facts.standing {
            Standing::Starting => ("starting", "It is connecting to Kafka and PostgreSQL.".into()),
            Standing::Standby => ("standby", "Another relay leads.".into()),
            Standing::Leading if facts.stuck_rows == 0 => ("leading", "It publishes every row.".into()),
            Standing::Leading => ("leading", "Some rows cannot be published, and hold back their aggregates.".into()),
            Standing::Paused(why) => ("paused", format!("It is paused, and tries again: {why}")),
        };
        json!({ "state": state, "sentence": sentence, "stuckRows": facts.stuck_rows, "lagSeconds": facts.lag() })
    }
}

impl Facts {
    fn lag(&self) -> f64 {
        self.swept_to.map_or(0.0, |it| it.elapsed().as_secs_f64())
    }

    fn set_gauges(&self) {
        gauge!(LEADING).set(u8::from(self.standing == Standing::Leading));
        gauge!(STUCK).set(self.stuck_rows as f64);
        gauge!(LAG).set(self.lag());
    }
}

//! An instance's HTTP pages: probes, metrics, and the status for programs and for people.

mod views;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use metrics_util::MetricKindMask;

use crate::{Error, Monitor};

const SECONDS: [f64; 14] = [0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

/// A record may wait out an outage, and a restore may read a month of answers.
const MINUTES: [f64; 3] = [300.0, 1800.0, 10_800.0];

/// Every gauge is set each second, but for those of a partition that has gone to another instance.
const IDLE: Duration = Duration::from_secs(5);

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";

macro_rules! script {
    ($file:literal) => {
        (concat!("/", $file), "text/javascript; charset=utf-8", include_str!($file))
    };
}

const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("page.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page.css")),
    script!("charts.js"),
    script!("diagnosis.js"),
    script!("dom.js"),
    script!("feed.js"),
    script!("format.js"),
    script!("page.js"),
    script!("plot.js"),
    script!("tables.js"),
    script!("topology.js"),
];

/// Serves `/healthz`, `/readyz`, `/metrics`, `/status`, and at `/` the diagnosis and charts for people. They show no
/// payload and change nothing, and ask nobody who they are.
///
/// ```no_run
/// # async fn run(topology: umavez::Topology, config: umavez::Config) -> Result<(), umavez::Error> {
/// let pages = umavez::Pages::serve(([127, 0, 0, 1], 9464).into()).await?;
/// let instance = topology.start(config).await?;
/// pages.show(instance.monitor());
/// instance.run_until(umavez::termination()).await
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Pages(Arc<OnceLock<Monitor>>);

impl Pages {
    /// Installs the program's `metrics` recorder, and serves until the tokio runtime ends. Call it before
    /// [`Topology::start`](crate::Topology::start): probes are then answered while that waits for Kafka, and no metric is missed.
    ///
    /// # Errors
    /// If the address is taken, or the program has a recorder already.
    pub async fn serve(address: SocketAddr) -> Result<Self, Error> {
        let pages = Self::default();
        let address = Self::serve_own(address, pages.router()).await?;
        tracing::info!("the status page is at http://{address}/");
        Ok(pages)
    }

    /// The same for a program that runs no topology: `/metrics` beside routes of its own. Gives the address it listens on.
    /// A gauge is shown for 5 s after it was last set.
    ///
    /// # Errors
    /// As for [`Pages::serve`].
    pub async fn serve_own(address: SocketAddr, routes: Router) -> Result<SocketAddr, Error> {
        let bound = tokio::net::TcpListener::bind(address).await.and_then(|it| Ok((it.local_addr()?, it)));
        let (address, listener) = bound
            .map_err(|error| Error::Config(format!("cannot listen on {address}: {error}. Choose a free address.")))?;
        let metrics = install_recorder()?;
        let render = async move || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], render(&metrics));
        tokio::spawn(axum::serve(listener, routes.route("/metrics", get(render))).into_future());
        Ok(address)
    }

    /// All but `/metrics`, for a program that has its own axum server and recorder. Begin with [`Pages::default`].
    pub fn router(&self) -> Router {
        let routes = Router::new()
            .route("/healthz", get("alive\n"))
            .route("/readyz", get(readiness))
            .route("/status", get(async |State(Self(monitor))| Json(views::status(monitor.get()))))
            .route("/history", get(history));
        let with_file = |routes: Router<Self>, &(path, kind, text): &(_, &'static str, &'static str)| {
            routes.route(path, get(([(header::CONTENT_TYPE, kind)], text)))
        };
        FILES.iter().fold(routes, with_file).layer(axum::middleware::map_response(guard)).with_state(self.clone())
    }

    /// Until then the instance is shown as starting, and is not ready. Only the first call counts.
    pub fn show(&self, monitor: Monitor) {
        _ = self.0.set(monitor);
    }
}

async fn guard(response: Response) -> impl IntoResponse {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, response)
}

async fn readiness(State(Pages(monitor)): State<Pages>) -> impl IntoResponse {
    match monitor.get().is_some_and(|monitor| monitor.status().ready) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not in the group, or restoring\n"),
    }
}

#[derive(serde::Deserialize)]
struct Since {
    #[serde(default)]
    since: i64,
}

async fn history(State(Pages(monitor)): State<Pages>, Query(Since { since }): Query<Since>) -> impl IntoResponse {
    Json(monitor.get().map(|monitor| monitor.with_history(|it| views::history(it, since))).unwrap_or_default())
}

fn install_recorder() -> Result<PrometheusHandle, Error> {
    let with_minutes = |builder: PrometheusBuilder, name: &str| {
        builder.set_buckets_for_metric(Matcher::Full(name.into()), &[&SECONDS[..], &MINUTES].concat())
    };
    let metrics = PrometheusBuilder::new()
        .idle_timeout(MetricKindMask::GAUGE, Some(IDLE))
        .set_buckets(&SECONDS)
        .and_then(|it| {
            ["umavez_end_to_end_latency_seconds", "umavez_restore_duration_seconds"]
                .into_iter()
                .try_fold(it, with_minutes)
        })
        .and_then(PrometheusBuilder::install_recorder)
        .map_err(|error| Error::Config(format!("{error}. With a recorder of your own, use `Pages::router`.")))?;
    metrics::describe_gauge!("process_resident_memory_bytes", "Resident memory size in bytes.");
    let upkeep = metrics.clone();
    // Samples pile up until they are folded into their buckets, whether or not anybody scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}

fn render(metrics: &PrometheusHandle) -> String {
    let resident = memory_stats::memory_stats().map(|memory| memory.physical_mem as f64);
    resident.into_iter().for_each(|bytes| metrics::gauge!("process_resident_memory_bytes").set(bytes));
    metrics.render()
}

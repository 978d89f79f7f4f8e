//! The pages for probes and Prometheus.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use axum::http::{StatusCode, header};
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;
use umavez::Monitor;

const SECONDS: [f64; 12] = [0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// Serves from now on. The instance is not ready until its monitor is set.
pub(crate) async fn serve(address: SocketAddr) -> anyhow::Result<Arc<OnceLock<Monitor>>> {
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {address}; set ANTIFRAUDE_LISTEN to a free address"))?;
    tracing::info!("serving /healthz, /readyz and /metrics on http://{}", listener.local_addr()?);

    let metrics = PrometheusBuilder::new().set_buckets(&SECONDS)?.install_recorder()?;
    let upkeep = metrics.clone();
    // Samples pile up until they are folded into their buckets, whether or not anybody scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            upkeep.run_upkeep();
        }
    });

    let monitor = Arc::new(OnceLock::<Monitor>::new());
    let watched = monitor.clone();
    let readiness = async move || match watched.get().is_some_and(|monitor| monitor.status().ready) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not in the group, or restoring\n"),
    };
    let pages = axum::Router::new().route("/healthz", get("alive\n")).route("/readyz", get(readiness)).route(
        "/metrics",
        get(async move || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render())),
    );
    tokio::spawn(axum::serve(listener, pages).into_future());
    Ok(monitor)
}

//! Metrics in a real Prometheus, the page in a real browser, logs and traces.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rdkafka::message::{Header, OwnedHeaders};
use serde_json::Value;
use umavez_demo::RUNTIME;
use umavez_demo::process::{Service, free_address, get, metric};

use crate::commands::*;
use crate::diagnosis::{await_status, watched};
use crate::harness::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const TOOLS: &str = "this test needs Prometheus, Node.js and Chromium: run scripts/test";

struct Prometheus {
    address: SocketAddr,
    _server: Service,
}

impl Prometheus {
    fn scraping(pages: SocketAddr, dir: &Path) -> Self {
        let (address, config) = (free_address().unwrap(), dir.join("prometheus.yml"));
        let settings = serde_json::json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [format!("{ROOT}/deploy/prometheus/alerts.yml")],
            "scrape_configs": [{ "job_name": "antifraude", "static_configs": [{ "targets": [pages] }] }],
        });
        std::fs::write(&config, settings.to_string()).unwrap();
        let arguments = [
            format!("--config.file={}", config.display()),
            format!("--storage.tsdb.path={}", dir.join("prometheus").display()),
            format!("--web.listen-address={address}"),
        ];
        let mut server = Service::new(
            "prometheus".as_ref(),
            &arguments.each_ref().map(|it| &**it),
            "PROMETHEUS_",
            dir.join("prometheus.log"),
        );
        server.start().expect(TOOLS);
        wait_for("Prometheus", || get(address, "/-/ready").is_ok_and(|(status, _)| status == 200));
        Self { address, _server: server }
    }

    fn ask(&self, path: &str) -> Value {
        let (status, page) = umavez_demo::kafka::eventually(|| get(self.address, &format!("/api/v1/{path}"))).unwrap();
        assert_eq!(status, 200, "{path}: {page}");
        serde_json::from_str::<Value>(&page).unwrap()["data"].take()
    }

    fn has_data_for(&self, query: &str) -> bool {
        !list(&self.ask(&format!("query?query={}", utf8_percent_encode(query, NON_ALPHANUMERIC)))["result"]).is_empty()
    }

    fn rules(&self) -> Vec<Value> {
        list(&self.ask("rules")["groups"]).iter().flat_map(|group| list(&group["rules"])).cloned().collect()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |items| items)
}

fn metric_names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_lowercase() && it != '_').filter(|word| word.starts_with("umavez_"))
}

/// Gives the page's text.
#[track_caller]
fn look(pages: SocketAddr, diagnosis: &str) -> String {
    let mut node = Command::new("node");
    Said::by(node.arg(format!("{ROOT}/tests/page/look.mjs")).arg(format!("http://{pages}/")).arg(diagnosis))
        .with_status(0)
}

#[test]
fn an_outage_shows_on_the_page_and_every_query_of_the_dashboard_and_the_alerts_runs() {
    let (mut fleet, pages) = watched(&[("CAP_PER_DAY", "9000000")]);
    fleet.begin_work(200);
    let (prometheus, load) = (Prometheus::scraping(pages, fleet.app.dir.path()), fleet.begin_load());
    fleet.provider.set_down(true);
    await_status(pages, "provider", "is down");
    let shown = look(pages, "provider");
    assert_says(&shown, &["risk-score is down", &fleet.app.input, "need only a redrive"]);
    assert!(!shown.contains("card-"), "{shown}");
    let is_raised = |rule: &Value| rule["name"] == "UmavezProviderFailing" && rule["state"] == "pending";
    wait_for("the alert", || prometheus.rules().iter().any(is_raised));
    fleet.provider.set_down(false);

    let dashboard: Value = serde_json::from_str(include_str!("../../deploy/grafana/dashboard.json")).unwrap();
    let targets = list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"]));
    let queries: Vec<_> = targets
        .map(|it| it["expr"].as_str().unwrap().replace("$job", "antifraude").replace("$__rate_interval", "1m"))
        .collect();
    assert!(queries.len() > 20);
    queries.iter().for_each(|query| wait_for(query, || prometheus.has_data_for(query)));
    wait_for("every rule to be evaluated", || prometheus.rules().iter().all(|rule| rule["health"] == "ok"));
    // A rule over a metric that does not exist is quiet for ever.
    for rule in prometheus.rules() {
        metric_names(rule["query"].as_str().unwrap()).for_each(|name| assert!(prometheus.has_data_for(name), "{name}"));
    }

    fleet.end_load(load);
    fleet.await_all();
    let sent = fleet.generator.sent() as f64;
    let mut metrics = String::new();
    wait_for("every decision in the metrics", || {
        metrics = get(pages, "/metrics").map(|(_, page)| page).unwrap_or_default();
        metric(&metrics, "umavez_end_to_end_latency_seconds_count") == sent
            && metric(&metrics, "umavez_dead_letters{") == 0.0
    });
    let mut promtool = Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().expect(TOOLS);
    promtool.stdin.take().unwrap().write_all(metrics.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success(), "{metrics}");
    let manual: Vec<_> = metric_names(include_str!("../../docs/monitoring.md")).collect();
    let declared: Vec<_> = metrics.lines().filter(|line| line.starts_with("# TYPE")).flat_map(metric_names).collect();
    assert!(
        declared.iter().all(|name| manual.contains(name)) && manual.iter().all(|name| declared.contains(name)),
        "{declared:?}"
    );
    fleet.finish(1, 0);
}

#[test]
fn the_series_of_a_partition_go_away_with_it() {
    let (mut fleet, pages) = watched(&[]);
    fleet.begin_work(100);
    let partitions = |count: usize| {
        let metrics = get(pages, "/metrics").map(|(_, page)| page).unwrap_or_default();
        metrics.lines().filter(|line| line.contains("partition=\"")).count() == 6 * count
    };
    wait_for("the series of four partitions", || partitions(4));
    let dir = tempfile::tempdir().unwrap();
    let mut other = crate::fleet::antifraude(&fleet.app, &fleet.provider.url(), dir.path());
    other.start().unwrap();
    wait_for("the series of two partitions", || partitions(2));
    other.stop().unwrap();
    wait_for("the series to come back", || partitions(4));
}

#[test]
fn a_great_many_failures_make_a_few_lines_of_json() {
    const FAILURES: usize = 100_000;
    let (mut fleet, pages) = watched(&[("LOG_FORMAT", "JSON"), ("BREAKER_REST", "1h")]);
    fleet.provider.set_down(true);
    fleet.send(FAILURES as u64 / 2);
    fleet.app.send((0..FAILURES / 2).map(|_| ("card", "not JSON")));
    fleet.start(0);
    fleet.app.await_no_lag();
    await_status(pages, "provider", "50000 permanent");
    // A second process cannot have the same port, and its error is JSON too.
    let refusal = Said::by(&mut fleet.command("run")).with_status(2);
    fleet.stop_all();
    let log = fleet.instances[0].log() + &refusal;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|field| line[field].is_string())));
    assert!((1..15).contains(&lines.iter().filter(|line| line["level"] == "WARN").count()) && lines.len() < 40);
    assert_says(&lines.last().unwrap()["message"].to_string(), &["ANTIFRAUDE_LISTEN", "cannot listen"]);
}

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[derive(Default)]
struct Heard {
    /// `traceparent` and `tracestate`, by event.
    calls: std::collections::BTreeMap<String, [String; 2]>,
    exported: Vec<u8>,
}

/// A provider that refuses the event `refused`, and a collector.
fn serve_both() -> (String, Arc<Mutex<Heard>>) {
    let (heard, listener) =
        (Arc::<Mutex<Heard>>::default(), RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap());
    let (url, of_calls, of_spans) =
        (format!("http://{}", listener.local_addr().unwrap()), heard.clone(), heard.clone());
    let score = async move |headers: HeaderMap| {
        let [id, parent, state] = ["idempotency-key", "traceparent", "tracestate"]
            .map(|name| headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned());
        let status = if id == "refused" { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        of_calls.lock().unwrap().calls.insert(id, [parent, state]);
        (status, r#"{"score":1}"#)
    };
    let collect = async move |body: bytes::Bytes| of_spans.lock().unwrap().exported.extend(body);
    let routes = axum::Router::new()
        .route("/score", axum::routing::post(score))
        .route("/v1/traces", axum::routing::post(collect));
    RUNTIME.spawn(axum::serve(listener, routes).into_future());
    (url, heard)
}

#[test]
fn a_trace_passes_to_the_provider_the_output_and_the_dead_letter_and_can_be_exported() {
    for exports in [false, true] {
        let (url, heard) = serve_both();
        let (mut fleet, _) = watched(&[("PROVIDER_URL", &format!("{url}/score"))]);
        fleet.set("OTEL_EXPORTER_OTLP_ENDPOINT", if exports { &url } else { "" });
        for (id, parent) in [("decided", PARENT), ("refused", PARENT), ("broken", "00-x\r\nhost: elsewhere")] {
            let headers = [("traceparent", parent), ("tracestate", "shop=7")]
                .into_iter()
                .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(value) }));
            let value = format!(r#"{{"eventId":"{id}"}}"#);
            fleet.app.sender.send_with(|record| record.key("card").payload(value.as_bytes()).headers(headers)).unwrap();
        }
        fleet.app.sender.flush().unwrap();
        fleet.start(0);
        for record in [&fleet.app.read(&fleet.app.output, 2)[0], &fleet.app.read(&fleet.app.dlq, 1)[0]] {
            assert_eq!(["traceparent", "tracestate"].map(|name| record.header(name)), [PARENT, "shop=7"]);
        }
        fleet.stop_all();

        let Heard { calls, exported } = &*heard.lock().unwrap();
        let exported: String = exported.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(calls["broken"], ["", ""]);
        for [parent, state] in [&calls["decided"], &calls["refused"]] {
            let [_, trace, span, flags] = *parent.split('-').collect::<Vec<_>>() else { panic!("{parent}") };
            assert_eq!((trace, flags, &**state, parent != PARENT), (TRACE, "01", "shop=7", exports));
            // In protobuf, a span begins with its trace's id and its own.
            assert_eq!(exported.contains(&format!("0a10{TRACE}1208{span}")), exports, "{exported}");
        }
    }
}

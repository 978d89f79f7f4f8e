//! Every setting, with its default. `docs/settings.md` describes them.

mod sources;
mod values;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use hyper::HeaderMap;
use sources::Sources;
use tracing_subscriber::EnvFilter;
use umavez::{Config, ErasureKey, Guard};
use values::{count, decimal, duration, list, only, text};

use crate::provider::Endpoint;
use crate::topology::Job;

pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) job: Job,
    pub(crate) provider: Endpoint,
    pub(crate) listen: SocketAddr,
    pub(crate) log: Option<EnvFilter>,
}

impl Settings {
    pub(crate) fn load(
        file: Option<&Path>,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> anyhow::Result<Self> {
        let mut given = Sources::read(file, environment)?;
        let (config, job, provider) = (config(&mut given), job(&mut given), provider(&mut given));
        let listen = given.take("listen", values::address).unwrap_or(([127, 0, 0, 1], 9464).into());
        let log = given.take("log", |filter| EnvFilter::try_new(filter));
        given.finish()?;
        Ok(Self {
            config: config.context("this user has no home directory: set ANTIFRAUDE_STATE_DIR")?,
            job,
            provider,
            listen,
            log,
        })
    }
}

fn config(given: &mut Sources) -> Option<Config> {
    let mut config = Config::new("localhost:9092", "antifraude-service", "");
    given.set("brokers", &mut config.brokers, |brokers| list(brokers).map(|brokers| brokers.join(",")));
    given.set("application_id", &mut config.application_id, text);
    config.program = Some("antifraude".into());
    config.erasure_key = given.take("erasure_key", |secret| ErasureKey::new(secret));
    config.start_from = given.take("start_from", values::start_from);
    given.set("redrive", &mut config.redrive.automatic, values::switch);
    given.set("redrive_delay", &mut config.redrive.delay, duration);
    given.set("redrive_limit", &mut config.redrive.limit, count);
    given.set("memory_mib", &mut config.memory, |mebibytes| {
        count(mebibytes).map(|mebibytes: usize| mebibytes.saturating_mul(1 << 20))
    });
    given.set("threads", &mut config.threads, count);
    given.set("group_protocol", &mut config.group_protocol, values::group_protocol);
    given.set("connect_timeout", &mut config.connect_timeout, duration);
    given.set("shutdown_timeout", &mut config.shutdown_timeout, duration);
    for (name, property) in given.take_group("kafka_") {
        config.kafka.set(name.replace('_', "."), property.text);
    }
    let platforms = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("antifraude"));
    config.state_dir = given.take("state_dir", text).map(PathBuf::from).or_else(platforms)?;
    Some(config)
}

fn job(given: &mut Sources) -> Job {
    let mut topic = |name, default: &str| given.take(name, text).unwrap_or_else(|| default.to_owned());
    Job {
        input_topic: topic("input_topic", "compras.autorizadas"),
        output_topic: topic("output_topic", "compras.analisadas"),
        dlq_topic: topic("dlq_topic", "compras.autorizadas.antifraude.dlq"),
        event_id_path: given.take("event_id_pointer", values::pointer).unwrap_or_else(|| vec!["eventId".to_owned()]),
        output_fields: given.take("output_fields", list),
        threshold: given.take("threshold", values::score).unwrap_or(70.0),
        guard: guard(given),
    }
}

fn guard(given: &mut Sources) -> Guard {
    let mut guard = Guard::default();
    given.set("max_in_flight", &mut guard.max_in_flight, count);
    given.set("timeout", &mut guard.timeout, duration);
    given.set("deadline", &mut guard.deadline, duration);
    given.set("expiry", &mut guard.expiry, duration);
    given.set("retries", &mut guard.retry.retries, count);
    given.set("retry_backoff", &mut guard.retry.backoff, duration);
    given.set("retry_jitter", &mut guard.retry.jitter, decimal);
    given.set("retry_budget_ratio", &mut guard.retry.budget_ratio, decimal);
    given.set("retry_budget_per_second", &mut guard.retry.budget_per_second, count);
    given.set("breaker_failures_in_a_row", &mut guard.breaker.failures_in_a_row, count);
    given.set("breaker_failure_ratio", &mut guard.breaker.failure_ratio, decimal);
    given.set("breaker_min_calls", &mut guard.breaker.min_calls, count);
    given.set("breaker_window", &mut guard.breaker.window, duration);
    given.set("breaker_rest", &mut guard.breaker.rest, duration);
    given.take("in_doubt", only("retry"));
    given.take("when_open", only("dead-letter"));
    given.take("calls_per_second", |_| {
        Err::<(), _>("this version has no rate limit; ANTIFRAUDE_MAX_IN_FLIGHT bounds the calls at once")
    });
    guard
}

fn provider(given: &mut Sources) -> Endpoint {
    let url = given.require("provider_url", "the address that gives risk scores", values::url).unwrap_or_default();
    given.require("provider_format", "plain sends the whole purchase and reads {\"score\": 0 to 100}", only("plain"));
    let mut headers = HeaderMap::new();
    for (name, header) in given.take_group("provider_header_") {
        match values::header(&name, &header.text) {
            Ok((name, value)) => drop(headers.insert(name, value)),
            Err(problem) => given.refuse(&header, problem),
        }
    }
    Endpoint { url, headers }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use umavez::StartFrom;

    use super::*;

    fn load(file: Option<&Path>, variables: &[(&str, &str)]) -> anyhow::Result<Settings> {
        let required =
            [("PROVIDER_URL", "http://127.0.0.1/score"), ("PROVIDER_FORMAT", "plain"), ("STATE_DIR", "state")];
        let all: std::collections::BTreeMap<_, _> = required.iter().chain(variables).copied().collect();
        Settings::load(file, all.into_iter().map(|(name, value)| (format!("ANTIFRAUDE_{name}").into(), value.into())))
    }

    pub(crate) fn with(variables: &[(&str, &str)]) -> anyhow::Result<Settings> {
        load(None, variables)
    }

    fn file(text: &str) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        file
    }

    fn refusal(result: anyhow::Result<Settings>) -> String {
        format!("{:#}", result.err().unwrap())
    }

    #[test]
    fn the_environment_goes_over_the_file_and_the_file_over_the_defaults() {
        let toml = file(
            "\u{feff}threshold = 80\r\nmax-in-flight = 8\r\nbrokers = ['a:1', 'b:2']\r\nstart_from = 1970-01-01T00:00:05Z\r\n\r\n\
             [breaker]\r\nrest = '1M'\r\n[kafka]\r\nsecurity.protocol = 'ssl'\r\n",
        );
        let Settings { config, job, .. } =
            load(Some(toml.path()), &[("THRESHOLD", " 55.5\r"), ("MAX_IN_FLIGHT", ""), ("WHEN_OPEN", "DEAD_LETTER")])
                .unwrap();
        assert_eq!(
            (job.threshold, job.guard.max_in_flight, job.guard.breaker.rest),
            (55.5, 8, Duration::from_secs(60))
        );
        assert_eq!((&*config.brokers, &*config.application_id), ("a:1,b:2", "antifraude-service"));
        assert_eq!(config.start_from, Some(StartFrom::Time(UNIX_EPOCH + Duration::from_secs(5))));
        assert_eq!(format!("{:?}", config.kafka), r#"{"security.protocol"}"#);
    }

    #[test]
    fn an_empty_list_of_fields_passes_none_on_and_an_empty_secret_is_refused() {
        assert_eq!(load(Some(file("output_fields = []").path()), &[]).unwrap().job.output_fields, Some(vec![]));
        let secret = file("\n");
        assert!(refusal(with(&[("KAFKA_SASL_PASSWORD_FILE", secret.path().to_str().unwrap())])).ends_with("is empty"));
    }

    #[test]
    fn an_unknown_setting_is_refused_with_the_nearest() {
        assert_eq!(
            refusal(with(&[("MAX_INFLIGHT", "8")])),
            "ANTIFRAUDE_MAX_INFLIGHT is not a setting. The nearest is ANTIFRAUDE_MAX_IN_FLIGHT."
        );
        assert!(refusal(load(Some(file("treshold = 1").path()), &[])).ends_with("The nearest is threshold."));
        assert!(with(&[("SERVICE_HOST", "x"), ("PORT", "tcp://x"), ("METRICS_PORT_9464_TCP", "x")]).is_ok());
        assert!(with(&[("PORT", "8080")]).is_err() && with(&[("LISTEN_PORT", "8080")]).is_err());
    }

    #[test]
    fn what_is_invalid_ambiguous_or_not_built_is_refused_by_name() {
        for setting in [
            ("PROVIDER_URL", ""),
            ("PROVIDER_URL", "risk.example/score"),
            ("PROVIDER_FORMAT", ""),
            ("PROVIDER_FORMAT", "minfraud"),
            ("PROVIDER_HEADER_IDEMPOTENCY_KEY", "x"),
            ("PROVIDER_HEADER_X", "a\r\nb: c"),
            ("IN_DOUBT", "park"),
            ("WHEN_OPEN", "pause"),
            ("CALLS_PER_SECOND", "10"),
            ("GROUP_PROTOCOL", "eager"),
            ("THREADS", "2.5"),
            ("THRESHOLD", "70,5"),
            ("THRESHOLD", "NaN"),
            ("THRESHOLD", "101"),
            ("MAX_IN_FLIGHT", "1.000"),
            ("TIMEOUT", "2"),
            ("START_FROM", "01/02/2027"),
            ("START_FROM", "2027-01-02T10:00:00"),
        ] {
            assert!(refusal(with(&[setting])).starts_with(&format!("ANTIFRAUDE_{} is ", setting.0)), "{setting:?}");
        }
    }

    #[test]
    fn a_secret_can_come_from_a_file_and_is_never_shown() {
        let secret = file("\u{feff}Bearer s3cret\r\n");
        let settings = with(&[("PROVIDER_HEADER_AUTHORIZATION_FILE", secret.path().to_str().unwrap())]).unwrap();
        assert_eq!(settings.provider.headers["authorization"], "Bearer s3cret");

        let broken = file("threshold = 1\nprovider_header_authorization = Bearer s3cret");
        let refusals = [
            load(Some(broken.path()), &[]),
            with(&[("PROVIDER_URL", "https://me:s3cret@risk.example")]),
            with(&[("TOKEN", "s3cret")]),
        ]
        .map(refusal);
        assert!(refusals[0].contains("line 2"));
        assert!(!refusals.concat().contains("s3cret"), "{refusals:?}");
    }
}

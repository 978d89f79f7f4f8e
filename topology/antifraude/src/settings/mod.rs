//! Every setting, with its default. `docs/settings.md` describes them.

mod provider;
mod registry;
mod values;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use umavez::{Config, ErasureKey, GroupProtocol, Guard, InDoubt, WhenOpen};
use umavez_shell::values::{address, choice, count, decimal, duration, list, switch, text};
use umavez_shell::{Logging, Sources};
pub(crate) use values::header;
use values::quantity;

use crate::decision::DecisionCodec;
use crate::fallback::Fallback;
use crate::provider::Endpoint;
use crate::purchase::PurchaseCodec;
use crate::rules::{Blocklist, Velocity};
use crate::topology::Job;

pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) job: Job,
    pub(crate) provider: Endpoint,
    pub(crate) listen: SocketAddr,
    pub(crate) log: Logging,
}

impl Settings {
    pub(crate) fn load(
        file: Option<&Path>,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> anyhow::Result<Self> {
        let mut given = Sources::read("ANTIFRAUDE_", file, environment)?;
        let (config, job, provider) = (config(&mut given), job(&mut given), provider::read(&mut given));
        let can_look_up = job.guard.in_doubt != InDoubt::LookUp || provider.format.can_look_up();
        given.demand(can_look_up, "in_doubt", "this provider's mapping has no [look_up]. Choose park or retry");
        let listen = given.take("listen", address).unwrap_or(([127, 0, 0, 1], 9464).into());
        let log = Logging::read(&mut given);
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
    let mut config = umavez_shell::kafka(given, "antifraude-service");
    config.program = Some("antifraude".into());
    config.erasure_key = given.take("erasure_key", |secret| ErasureKey::new(secret));
    config.start_from = given.take("start_from", values::start_from);
    given.set("redrive", &mut config.redrive.automatic, switch);
    given.set("redrive_delay", &mut config.redrive.delay, duration);
    given.set("redrive_limit", &mut config.redrive.limit, count);
    given.set("memory_mib", &mut config.memory, |mebibytes| {
        count(mebibytes).map(|mebibytes: usize| mebibytes.saturating_mul(1 << 20))
    });
    given.set("threads", &mut config.threads, count);
    given.set(
        "group_protocol",
        &mut config.group_protocol,
        choice(&[("classic", GroupProtocol::Classic), ("consumer", GroupProtocol::Consumer)]),
    );
    given.set("connect_timeout", &mut config.connect_timeout, duration);
    given.set("shutdown_timeout", &mut config.shutdown_timeout, duration);
    let platforms = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("antifraude"));
    config.state_dir = given.take("state_dir", text).map(PathBuf::from).or_else(platforms)?;
    Some(config)
}

fn job(given: &mut Sources) -> Job {
    let mut pointer =
        |name, default: &str| given.take(name, values::pointer).unwrap_or_else(|| vec![default.to_owned()]);
    let (id_path, type_path) = (pointer("event_id_pointer", "eventId"), pointer("event_type_pointer", "eventType"));
    let blocked_path = pointer("blocklist_pointer", "merchant");
    let fallback = Fallback {
        amount_path: pointer("fallback_amount_pointer", "amountCents"),
        currency_path: pointer("fallback_currency_pointer", "currency"),
        recent: given.take("fallback_recent", duration).unwrap_or(Duration::from_secs(24 * 60 * 60)),
        rows: given.take("fallback_scores", values::fallback_rows).unwrap_or_default(),
    };
    let ways = [
        ("dead-letter", (WhenOpen::DeadLetter, false)),
        ("pause", (WhenOpen::Pause, false)),
        ("fallback", (WhenOpen::DeadLetter, true)),
    ];
    let (when_open, falls_back) = given.take("when_open", choice(&ways)).unwrap_or_default();
    let types = given.take("event_types", list);
    given.demand(types.as_ref().is_none_or(|it| !it.is_empty()), "event_types", "an empty list would skip every event");
    let window = given.take("velocity_window", duration);
    let is_whole = |it: Duration| !it.is_zero() && it.subsec_nanos().is_multiple_of(1_000_000);
    given.demand(window.is_none_or(is_whole), "velocity_window", "expected 1ms or more, in whole milliseconds");
    let limit = given.take("velocity_limit", count);
    given.demand(
        limit != Some(0),
        "velocity_limit",
        "0 would flag every purchase. Leave it unset to turn the rule off",
    );
    let velocity = limit.map(|limit| Velocity { limit, window: window.unwrap_or(Duration::from_secs(600)) });
    let blocklist = given.take("blocklist_topic", text).map(|topic| Blocklist { topic, path: blocked_path });
    let mut topic = |name, default: &str| given.take(name, text).unwrap_or_else(|| default.to_owned());
    Job {
        input_topic: topic("input_topic", "compras.autorizadas"),
        output_topic: topic("output_topic", "compras.analisadas"),
        dlq_topic: topic("dlq_topic", "compras.autorizadas.antifraude.dlq"),
        purchases: PurchaseCodec { id_path, types, type_path },
        registry: registry::read(given),
        velocity,
        blocklist,
        decisions: DecisionCodec { fields: given.take("output_fields", list) },
        fallback: falls_back.then_some(fallback),
        threshold: given.take("threshold", values::score).unwrap_or(70.0),
        guard: Guard { when_open, ..guard(given) },
    }
}

fn guard(given: &mut Sources) -> Guard {
    let mut guard = Guard::default();
    given.set("max_in_flight", &mut guard.max_in_flight, count);
    given.set("timeout", &mut guard.timeout, duration);
    // A long timeout alone must not be refused for the default deadline.
    guard.deadline = given.take("deadline", duration).unwrap_or(if guard.timeout > guard.deadline {
        guard.timeout.saturating_mul(4)
    } else {
        guard.deadline
    });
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
    given.set(
        "in_doubt",
        &mut guard.in_doubt,
        choice(&[("retry", InDoubt::Retry), ("lookup", InDoubt::LookUp), ("park", InDoubt::Park)]),
    );
    given.set("settle_time", &mut guard.settle_time, duration);
    given.set("drain", &mut guard.drain, duration);
    given.set("adapt", &mut guard.adapts, switch);
    given.set("provider_version", &mut guard.version, count);
    given.set("price", &mut guard.price, quantity);
    guard.calls_per_second = given.take("calls_per_second", quantity);
    guard.cap_per_hour = given.take("cap_per_hour", quantity);
    guard.cap_per_day = given.take("cap_per_day", quantity);
    guard
}

#[cfg(test)]
pub(crate) mod tests {
    use std::time::UNIX_EPOCH;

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
        assert_eq!(load(Some(file("output_fields = []").path()), &[]).unwrap().job.decisions.fields, Some(vec![]));
        let secret = file("\n");
        assert!(refusal(with(&[("KAFKA_SASL_PASSWORD_FILE", secret.path().to_str().unwrap())])).ends_with("is empty"));
    }

    #[test]
    fn a_number_in_the_file_is_judged_as_it_was_written() {
        assert!(refusal(load(Some(file("cap_per_day = 1.000").path()), &[])).contains("thousands"));
        assert_eq!(load(Some(file("cap_per_day = 1_000").path()), &[]).unwrap().job.guard.cap_per_day, Some(1000.0));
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
    fn what_is_invalid_or_ambiguous_is_refused_by_name() {
        for setting in [
            ("PROVIDER_URL", ""),
            ("PROVIDER_URL", "risk.example/score"),
            ("PROVIDER_FORMAT", ""),
            ("PROVIDER_FORMAT", "clearsale"),
            ("PROVIDER_FORMAT", "missing.toml"),
            ("PROVIDER_PASSWORD", "x"),
            ("PROVIDER_USER", "a:b"),
            ("PROVIDER_CA", "/etc/ca.pem"),
            ("PROVIDER_ANSWER_KIB", "0"),
            ("PROVIDER_HEADER_IDEMPOTENCY_KEY", "x"),
            ("PROVIDER_HEADER_X", "a\r\nb: c"),
            ("IN_DOUBT", "never"),
            ("WHEN_OPEN", "approve"),
            ("CALLS_PER_SECOND", "1.000"),
            ("CAP_PER_DAY", "1.500,00"),
            ("PRICE", "0,05"),
            ("FALLBACK_SCORES", "100=10,5"),
            ("FALLBACK_SCORES", "100=10,100=20"),
            ("EVENT_TYPES", ","),
            ("GROUP_PROTOCOL", "eager"),
            ("THREADS", "2.5"),
            ("VELOCITY_LIMIT", "0"),
            ("VELOCITY_WINDOW", "0s"),
            ("INPUT_FORMAT", "avro"),
            ("REGISTRY_URL", "http://127.0.0.1:8081"),
            ("REGISTRY_PASSWORD", "x"),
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

        let credentials = |settings| with(settings).unwrap().provider.headers["authorization"].clone();
        assert_eq!(credentials(&[("PROVIDER_USER", "42"), ("PROVIDER_PASSWORD", "a:b")]), "Basic NDI6YTpi");
        assert_eq!(credentials(&[("PROVIDER_TOKEN", "bearer  s3cret")]), "Bearer s3cret");
        assert!(refusal(with(&[("PROVIDER_USER", "42"), ("PROVIDER_TOKEN", "x")])).contains("Keep one kind"));
        assert!(refusal(with(&[("PROVIDER_FORMAT", "MinFraud"), ("IN_DOUBT", "look-up")])).contains("no [look_up]"));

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

//! What the applications share: settings from a file and the environment, the log, and the exit status.

mod logging;
mod sources;
pub mod values;

use std::process::ExitCode;

pub use logging::Logging;
pub use sources::{Given, Sources, describe, read_text};
use umavez::Config;

const INVALID_SETTINGS: u8 = 2;

/// Takes `brokers`, `application_id` and every `kafka_*` property.
pub fn kafka(given: &mut Sources, default_id: &str) -> Config {
    let mut config = Config::new("localhost:9092", default_id, "");
    given.set("brokers", &mut config.brokers, |brokers| values::list(brokers).map(|brokers| brokers.join(",")));
    given.set("application_id", &mut config.application_id, values::text);
    for (name, property) in given.take_group("kafka_") {
        config.kafka.set(name.replace('_', "."), property.text);
    }
    config
}

/// Prints what is wrong with the settings, and gives the status 2.
pub fn refuse_settings(error: &anyhow::Error) -> ExitCode {
    eprintln!("error: {error:#}");
    ExitCode::from(INVALID_SETTINGS)
}

/// Prints the error, if any. The status is 2 where starting again unchanged would fail again, and otherwise 1.
pub fn exit(result: anyhow::Result<()>, logs_json: bool) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // Not through the log, whose filter must not hide it.
    if logs_json {
        let message = format!("{error:#}");
        eprintln!(
            "{}",
            serde_json::json!({ "timestamp": jiff::Timestamp::now(), "level": "ERROR", "message": message })
        );
    } else {
        eprintln!("error: {error:#}");
    }
    match error.downcast_ref() {
        Some(umavez::Error::Config(_)) => ExitCode::from(INVALID_SETTINGS),
        _ => ExitCode::FAILURE,
    }
}

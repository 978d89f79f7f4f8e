//! The log on standard error, as text or as one JSON object a line.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

use crate::Sources;
use crate::values::choice;

/// The settings `log` and `log_format`.
pub struct Logging {
    filter: Option<EnvFilter>,
    /// One JSON object a line.
    pub is_json: bool,
}

impl Logging {
    /// Takes both.
    pub fn read(given: &mut Sources) -> Self {
        let is_json = given.take("log_format", choice(&[("text", false), ("json", true)])).unwrap_or_default();
        Self { filter: given.take("log", |filter| EnvFilter::try_new(filter)), is_json }
    }

    /// Installs the process's logger.
    pub fn start(self, default_filter: &str) {
        let filter = self.filter.unwrap_or_else(|| EnvFilter::new(default_filter));
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_env_filter(filter);
        if self.is_json {
            log.json().flatten_event(true).init();
        } else {
            log.with_ansi(std::io::stderr().is_terminal()).init();
        }
    }
}

//! The log on standard error, as text or as one JSON object a line.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

pub(crate) struct Logging {
    pub(crate) filter: Option<EnvFilter>,
    pub(crate) is_json: bool,
}

impl Logging {
    pub(crate) fn start(self, default_filter: &str) {
        let filter = self.filter.unwrap_or_else(|| EnvFilter::new(default_filter));
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_env_filter(filter);
        if self.is_json {
            log.json().flatten_event(true).init();
        } else {
            log.with_ansi(std::io::stderr().is_terminal()).init();
        }
    }
}

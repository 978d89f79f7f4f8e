//! Counts the records of each key, exactly once, and writes each new count.

use std::env::var;

use umavez::codec::{Ignored, Text};
use umavez::{Config, Topology, termination};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let setting = |name| var(name).map_err(|_| format!("set {name}"));

    let topology = Topology::new();
    topology
        .stream(setting("COUNT_INPUT_TOPIC")?, Ignored)
        .stateful("counts", |(), count: &mut Option<u64>| *count.insert(count.unwrap_or(0) + 1))
        .to(setting("COUNT_OUTPUT_TOPIC")?, Text);

    let config = Config::new(setting("COUNT_BROKERS")?, setting("COUNT_APPLICATION_ID")?, setting("COUNT_STATE_DIR")?);
    Ok(topology.start(config).await?.run_until(termination()).await?)
}

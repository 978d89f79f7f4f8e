//! umavez's side of `scripts/race`. `Race.java` has the same jobs on Kafka Streams.

use std::time::Duration;

use umavez::codec::{Binary, Ignored, Text};
use umavez::{Config, Topology, termination};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [job, brokers, id, input, table, state_dir] = &arguments[..] else { return Err("run scripts/race".into()) };
    let (topology, output) = (Topology::new(), format!("{id}-output"));
    if job == "join" {
        let joined = topology.stream(input, Binary).join(&topology.table(table, Binary));
        joined.map(|(value, row)| [value, row].concat()).to(output, Binary);
    } else {
        let counts = topology
            .stream(input, Ignored)
            .tumbling(Duration::from_secs(10))
            .grace(Duration::from_secs(1))
            .count("counts");
        let results = if job == "finals" { counts.finals() } else { counts.updates() };
        results.map(|(window, count)| format!("{}={count}", window.start)).to(output, Text);
    }
    Ok(topology.start(Config::new(brokers, id, state_dir)).await?.run_until(termination()).await?)
}

//! The `count` example with the operator's commands: `operated run`, `operated status`, `operated replay`, …

use std::error::Error;
use std::process::ExitCode;

use clap::Parser;
use umavez::cli::Console;
use umavez::codec::{Ignored, Text};
use umavez::{Config, ErasureKey, Topology};

#[derive(Parser)]
#[command(name = "operated")]
enum Program {
    /// Count each key's records
    Run,
    #[command(flatten)]
    Operate(Box<umavez::cli::Command>),
}

fn setting(name: &str) -> Result<String, umavez::Error> {
    std::env::var(format!("COUNT_{name}")).map_err(|_| umavez::Error::Config(format!("set COUNT_{name}")))
}

fn application() -> Result<(Topology, Config), umavez::Error> {
    let topology = Topology::new();
    topology
        .stream(setting("INPUT_TOPIC")?, Ignored)
        .stateful("counts", |(), count: &mut Option<u64>| *count.insert(count.unwrap_or(0) + 1))
        .to(setting("OUTPUT_TOPIC")?, Text);
    let mut config = Config::new(setting("BROKERS")?, setting("APPLICATION_ID")?, setting("STATE_DIR")?);
    config.program = Some("operated".into());
    config.erasure_key = setting("ERASURE_KEY").ok().map(ErasureKey::new).transpose()?;
    Ok((topology, config))
}

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    if let Program::Operate(command) = Program::parse() {
        return Ok(command
            .run::<Program>(|| application().map(|(topology, config)| Console::new(topology, config)))
            .await);
    }
    let (topology, config) = application()?;
    topology.start(config).await?.run_until(umavez::termination()).await?;
    Ok(ExitCode::SUCCESS)
}

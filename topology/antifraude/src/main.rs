//! Decides each authorised purchase once, from a risk score that is bought once.

mod decision;
mod http;
mod provider;
mod purchase;
mod settings;
mod topology;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::provider::Provider;
use crate::settings::Settings;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Decide purchases until SIGTERM or Ctrl-C
    ///
    /// Settings come from the defaults, then the file, then ANTIFRAUDE_* variables.
    /// ANTIFRAUDE_PROVIDER_URL and ANTIFRAUDE_PROVIDER_FORMAT have no default.
    Run {
        /// A TOML file of settings
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
}

const INVALID_SETTINGS: u8 = 2;

fn main() -> ExitCode {
    let Command::Run { config } = Command::parse();
    let (error, status) = match Settings::load(config.as_deref(), std::env::vars_os()).map(run) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) if !matches!(error.downcast_ref(), Some(umavez::Error::Config(_))) => (error, ExitCode::FAILURE),
        Ok(Err(error)) | Err(error) => (error, ExitCode::from(INVALID_SETTINGS)),
    };
    eprintln!("error: {error:#}");
    status
}

/// The library has threads of its own, so one is enough for the calls and the pages.
#[tokio::main(flavor = "current_thread")]
async fn run(settings: Settings) -> anyhow::Result<()> {
    let Settings { config, listen, log, provider, job } = settings;
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_env_filter(log)
        .init();
    let monitor = http::serve(listen).await?;
    let topology = topology::build(job, Provider::new(provider)?);

    let mut termination = std::pin::pin!(umavez::termination());
    let instance = tokio::select! {
        biased;
        () = &mut termination => return Ok(()),
        instance = topology.start(config) => instance?,
    };
    _ = monitor.set(instance.monitor());
    Ok(instance.run_until(termination).await?)
}

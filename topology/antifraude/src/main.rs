//! Decides each authorised purchase once, from a risk score that is bought once.

mod decision;
mod fallback;
mod mapping;
#[cfg(feature = "otlp")]
mod otlp;
mod preview;
mod provider;
mod purchase;
mod rules;
mod settings;
mod topology;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};
use umavez::Pages;
use umavez::cli::Console;

use crate::provider::Provider;
use crate::settings::Settings;

/// A call's memory is taken on one thread and freed on another, which glibc does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about)]
struct Program {
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE", help_heading = "Common options", display_order = 899)]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Decide purchases until SIGTERM or Ctrl-C
    ///
    /// Settings come from the defaults, then the file, then ANTIFRAUDE_* variables, for every command.
    /// ANTIFRAUDE_PROVIDER_URL and ANTIFRAUDE_PROVIDER_FORMAT have no default.
    Run,
    /// Print the request for a sample purchase, and the decision for a sample answer, with no call
    Preview(preview::Arguments),
    #[command(flatten)]
    Operate(Box<umavez::cli::Command>),
}

/// The library has threads of its own, so one is enough for the calls and the pages.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Program { config, command } = Program::parse();
    let settings = || Settings::load(config.as_deref(), std::env::vars_os());
    if let Command::Operate(command) = command {
        let invalid = |error| umavez::Error::Config(format!("{error:#}"));
        return command.run::<Program>(|| settings().and_then(console).map_err(invalid)).await;
    }
    match settings() {
        Err(error) => umavez_shell::refuse_settings(&error),
        Ok(settings) => {
            let logs_json = matches!(command, Command::Run) && settings.log.is_json;
            umavez_shell::exit(serve_or_preview(command, settings).await, logs_json)
        }
    }
}

async fn serve_or_preview(command: Command, settings: Settings) -> anyhow::Result<()> {
    let Command::Preview(arguments) = command else { return run(settings).await };
    let mut shown = String::new();
    let result = preview::run(&arguments, settings, &mut shown);
    std::io::stdout().write_all(shown.as_bytes())?;
    result
}

fn console(Settings { config, log, provider, job, .. }: Settings) -> anyhow::Result<Console> {
    log.start("umavez=warn");
    let provider = Provider::new(provider, job.guard.timeout)?;
    let probe = provider.probe();
    Ok(Console::new(topology::build(job, provider), config).gist(decision::verdict_in).probe("provider", probe))
}

async fn run(Settings { config, listen, log, provider, job }: Settings) -> anyhow::Result<()> {
    log.start("info");
    let pages = Pages::serve(listen).await.context("ANTIFRAUDE_LISTEN")?;
    #[cfg(feature = "otlp")]
    let _export = otlp::start(&config.application_id)?;
    let provider = Provider::new(provider, job.guard.timeout)?;
    let topology = topology::build(job, provider);

    let mut termination = std::pin::pin!(umavez::termination());
    let instance = tokio::select! {
        biased;
        () = &mut termination => return Ok(()),
        instance = topology.start(config) => instance?,
    };
    pages.show(instance.monitor());
    Ok(instance.run_until(termination).await?)
}

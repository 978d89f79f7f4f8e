//! Publishes the rows of a PostgreSQL outbox table to Kafka, in order and with none skipped.

mod health;
mod layout;
mod outlet;
mod postgres;
mod relay;
mod route;
mod settings;
mod sorter;
mod sweep;
mod trouble;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::settings::Settings;

#[derive(Parser)]
#[command(version, about)]
struct Program {
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Publish the outbox's rows until SIGTERM or Ctrl-C
    ///
    /// Settings come from the defaults, then the file, then OUTBOX_* variables. OUTBOX_DATABASE_URL and OUTBOX_TOPIC have
    /// no default. Of several relays on one table, one works and the others stand by.
    Run,
    /// Print the recommended table, index and trigger, as SQL
    Schema,
}

fn main() -> ExitCode {
    let Program { config, command } = Program::parse();
    let (file, environment) = (config.as_deref(), std::env::vars_os());
    let done = match command {
        Command::Schema => settings::layout_only(file, environment).map(|layout| {
            (std::io::stdout().write_all(postgres::schema(&layout).as_bytes()).map_err(Into::into), false)
        }),
        Command::Run => Settings::load(file, environment).map(|(settings, log)| {
            let logs_json = log.is_json;
            log.start("info");
            (run(settings), logs_json)
        }),
    };
    done.map_or_else(|error| umavez_shell::refuse_settings(&error), |(result, json)| umavez_shell::exit(result, json))
}

fn run(settings: Settings) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(relay::run(settings));
    // A thread may still be waiting for a Kafka that is gone.
    runtime.shutdown_background();
    result
}

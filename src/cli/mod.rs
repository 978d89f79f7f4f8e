//! The operator's commands, for any application's command line: `plan`, `check`, `status`, `replay`, `skip`, `dlq`,
//! `explain`, `forget`, `pause`, `resume` and `grow`.
//!
//! They work beside running instances and reach them only through Kafka. A command runs the topology's steps to learn
//! a record's ids and what a replay would do, and never makes a call.
//!
//! ```no_run
//! use clap::Parser;
//! use umavez::cli::Console;
//! # fn topology() -> umavez::Topology { umavez::Topology::new() }
//!
//! #[derive(Parser)]
//! enum Program {
//!     Run,
//!     #[command(flatten)]
//!     Operate(umavez::cli::Command),
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<std::process::ExitCode, umavez::Error> {
//!     let mut config = umavez::Config::new("localhost:9092", "my-app", "/var/lib/my-app");
//!     config.program = Some("my-app".into());
//!     match Program::parse() {
//!         Program::Run => topology().start(config).await?.run_until(umavez::termination()).await.map(|()| 0.into()),
//!         Program::Operate(command) => Ok(command.run::<Program>(|| Ok(Console::new(topology(), config))).await),
//!     }
//! }
//! ```

mod account;
mod check;
mod copy;
mod dlq;
mod examine;
mod explain;
mod forget;
mod grow;
mod needs;
mod operator;
mod page;
mod pause;
mod replay;
mod skip;
mod status;
mod terminal;
mod times;
mod trace;
mod trial;

use std::pin::{Pin, pin};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};

use crate::kafka::{Cancel, Session, Tokens};
use crate::topology::Plan;
use crate::{Config, Error, Topology};
use operator::Operator;
use terminal::{Exit, Terminal};

/// One command, as clap has read it. Flatten it into the program's own subcommands.
#[derive(Clone, Debug, clap::Subcommand)]
#[non_exhaustive]
pub enum Command {
    /// Print the topics, settings and ACLs that this application needs
    Plan(Invocation<needs::Arguments>),
    /// Report every problem with the connection, rights and topics, and pay for nothing
    Check(Invocation<Nothing>),
    /// Show the diagnosis, and each partition's owner, lag, generation and dead letters
    Status(Invocation<Nothing>),
    /// Decide past events again, or try other settings on them
    Replay(Invocation<replay::Arguments>),
    /// Move past a record or a retention gap, on purpose
    Skip(Invocation<skip::Arguments>),
    /// List, show, redrive or discard dead letters
    Dlq(Invocation<dlq::Arguments>),
    /// Tell one event's story
    Explain(Invocation<explain::Arguments>),
    /// Erase keys or events from the stores, the changelogs and the journal
    Forget(Invocation<forget::Arguments>),
    /// Stop all calls of the whole group, until `resume`
    Pause(Invocation<pause::Arguments>),
    /// Let calls go on
    Resume(Invocation<pause::Arguments>),
    /// Add partitions, with the group stopped
    Grow(Invocation<grow::Arguments>),
    /// Print completions for a shell
    Completions {
        /// Whose completions
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[doc(hidden)]
#[derive(Clone, Debug, clap::Args)]
pub struct Invocation<A: clap::Args> {
    #[command(flatten)]
    arguments: A,
    #[command(flatten)]
    options: Options,
}

#[doc(hidden)]
#[derive(Clone, Debug, clap::Args)]
pub struct Nothing {}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Common options", next_display_order = 900)]
struct Options {
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
    /// The time zone for reading and showing times, such as America/Sao_Paulo [default: this machine's]
    #[arg(long, global = true, allow_hyphen_values = true, value_parser = times::zone)]
    zone: Option<jiff::tz::TimeZone>,
    /// The input of the stream that is meant, if the application has several
    #[arg(long, global = true, value_name = "TOPIC")]
    stream: Option<String>,
}

type Gist = fn(&[u8]) -> Option<String>;
type Probe = Pin<Box<dyn Future<Output = Result<String, String>> + Send>>;

/// The application that commands work on.
pub struct Console {
    topology: Topology,
    config: Config,
    gist: Option<Gist>,
    probes: Vec<(String, Probe)>,
}

impl Console {
    /// With the same topology and settings as its instances have.
    pub fn new(topology: Topology, config: Config) -> Self {
        Self { topology, config, gist: None, probes: Vec::new() }
    }

    /// Says in a word what an output decides, such as `approved`. `explain` shows it, and a trial compares it.
    /// Without it a trial compares whole outputs.
    #[must_use]
    pub fn gist(self, of_output: fn(&[u8]) -> Option<String>) -> Self {
        Self { gist: Some(of_output), ..self }
    }

    /// Adds to `check`. The future gives a sentence on what it found, or on what is wrong. It must pay for nothing.
    #[must_use]
    pub fn probe(
        mut self,
        subject: &str,
        probe: impl Future<Output = Result<String, String>> + Send + 'static,
    ) -> Self {
        self.probes.push((subject.to_owned(), Box::pin(probe)));
        self
    }
}

impl std::fmt::Debug for Console {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Console").field(&self.topology).finish()
    }
}

/// A command before it has reached Kafka.
struct Start {
    plan: Arc<Plan>,
    tokens: Result<Option<Arc<Tokens>>, Error>,
    terminal: Rc<Terminal>,
    stream: Option<String>,
    gist: Option<Gist>,
    probed: Vec<(String, Result<String, String>)>,
}

impl Start {
    fn connect(&self) -> Result<Session, Error> {
        Session::open(self.plan.clone(), self.tokens.clone()?, self.terminal.cancel.clone())
    }
}

type Work = Box<dyn FnOnce(Start) -> Result<Exit, Error> + Send>;

impl<A: clap::Args + Send + 'static> Invocation<A> {
    fn with(self, work: fn(A, Start) -> Result<Exit, Error>) -> (Options, Work) {
        (self.options, Box::new(move |start| work(self.arguments, start)))
    }

    fn on_a_stream(self, work: fn(A, &mut Operator) -> Result<Exit, Error>) -> (Options, Work) {
        let work = move |start: Start| {
            let stream = operator::choose_stream(&start.plan, start.stream.as_deref())?;
            work(self.arguments, &mut Operator::new(&start, start.connect()?, stream)?)
        };
        (self.options, Box::new(work))
    }
}

impl Command {
    /// Carries the command out, prints its result or its error, and gives the exit status. It asks on the terminal
    /// where it must, and handles Ctrl-C and SIGTERM.
    ///
    /// `Program` is the whole command line, for completions. Those need no settings, so `console` is not called for them.
    pub async fn run<Program: clap::CommandFactory>(
        self,
        console: impl FnOnce() -> Result<Console, Error>,
    ) -> ExitCode {
        let probes = matches!(self, Self::Check(_));
        let (options, work) = match self {
            Self::Plan(it) => it.with(needs::run),
            Self::Check(it) => it.with(|_, start| check::run(&start)),
            Self::Status(it) => it.on_a_stream(|_, operator| status::run(operator)),
            Self::Replay(it) => it.on_a_stream(replay::run),
            Self::Skip(it) => it.on_a_stream(skip::run),
            Self::Dlq(it) => it.on_a_stream(dlq::run),
            Self::Explain(it) => it.on_a_stream(explain::run),
            Self::Forget(it) => it.on_a_stream(forget::run),
            Self::Pause(it) => it.with(|arguments, start| pause::run(&arguments, &start, true)),
            Self::Resume(it) => it.with(|arguments, start| pause::run(&arguments, &start, false)),
            Self::Grow(it) => it.on_a_stream(grow::run),
            Self::Completions { shell } => {
                let (mut program, mut script) = (Program::command(), Vec::new());
                let name = program.get_name().to_owned();
                clap_complete::generate(shell, &mut program, name, &mut script);
                return std::io::Write::write_all(&mut std::io::stdout(), &script)
                    .map_or(ExitCode::FAILURE, |()| 0.into());
            }
        };
        let result = async { carry_out(console()?, options, work, probes).await }.await;
        ExitCode::from(result.unwrap_or_else(|error| {
            eprintln!("error: {}", error.to_string().lines().map(page::escaped).collect::<Vec<_>>().join("\n"));
            Exit::of(&error)
        }) as u8)
    }
}

/// Also when the terminal goes away.
async fn interruption() {
    #[cfg(unix)]
    if let Ok(mut hang_up) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()) {
        select(pin!(hang_up.recv()), pin!(crate::termination())).await;
        return;
    }
    crate::termination().await;
}

async fn carry_out(console: Console, options: Options, work: Work, probes: bool) -> Result<Exit, Error> {
    const LONGEST_PROBE: Duration = Duration::from_secs(10);
    const LONGEST_CLEAN_UP: Duration = Duration::from_secs(10);

    let (plan, gist, mut probed) = (Arc::new(Plan::new(console.topology, console.config)?), console.gist, Vec::new());
    for (subject, probe) in console.probes.into_iter().filter(|_| probes) {
        let found = tokio::time::timeout(LONGEST_PROBE, probe).await;
        probed.push((
            subject,
            found.unwrap_or_else(|_| Err(format!("no answer within {LONGEST_PROBE:?}. Check its address."))),
        ));
    }
    let (tokens, cancel, (has_ended, mut ended)) =
        (Tokens::start(&plan.config).await, Cancel::default(), tokio::sync::oneshot::channel());
    let watched = cancel.clone();
    crate::kafka::spawn("command", move || {
        let terminal = Rc::new(Terminal::new(options.json, options.zone, watched));
        let result = work(Start { plan, tokens, terminal: terminal.clone(), stream: options.stream, gist, probed });
        _ = has_ended.send(terminal.finish().and(result));
    })?;
    if let Either::Left((result, _)) = select(&mut ended, pin!(interruption())).await {
        return result.unwrap_or_else(|_| Err(crate::kafka::panicked()));
    }
    cancel.cancel();
    // It deletes its temporary copy of the stores.
    _ = tokio::time::timeout(LONGEST_CLEAN_UP, ended).await;
    _ = std::io::Write::write_all(
        &mut std::io::stderr(),
        b"Interrupted. An order that was given stands. Run the command again to see it through.\n",
    );
    Ok(Exit::Interrupted)
}

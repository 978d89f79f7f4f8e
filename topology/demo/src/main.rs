//! The demonstration, and its provider and generator as commands of their own.

mod show;

use std::io::Write;
use std::net::SocketAddr;
use std::process::ExitCode;

use clap::Parser;
use umavez_demo::RUNTIME;
use umavez_demo::kafka::{Cluster, Reader, Sender, eventually};
use umavez_demo::outbox::Outbox;
use umavez_demo::provider::{Behaviour, Provider};
use umavez_demo::purchases::{Generator, Mix};

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Take antifraude through an outage, a redrive, a kill -9 and a replay, then audit it
    Show {
        /// Kafka's bootstrap addresses. The topics that it makes there are deleted at the end
        #[arg(long, default_value = "localhost:9092")]
        brokers: String,
        /// Commit the purchases to this PostgreSQL, for outbox-relay to publish. The table that it makes is dropped at the end
        #[arg(long, value_name = "URL")]
        outbox: Option<String>,
    },
    /// Serve a risk provider that is slow, flaky, and bills every score
    ///
    /// POST /score gives a score, GET /score/ID one that was billed, GET /ledger the bill; PUT /outage begins an outage and
    /// DELETE /outage ends it.
    Provider {
        /// The address to serve on
        #[arg(long, default_value = "127.0.0.1:8080")]
        listen: SocketAddr,
        #[command(flatten)]
        behaviour: Behaviour,
    },
    /// Write seeded purchases to a topic, which is created if it is missing
    Generate {
        /// Kafka's bootstrap addresses
        #[arg(long, default_value = "localhost:9092")]
        brokers: String,
        /// The topic to write to
        #[arg(long, default_value = "compras.autorizadas")]
        topic: String,
        /// Partitions of a new topic
        #[arg(long, default_value_t = 8)]
        partitions: i32,
        /// Purchases a second
        #[arg(long, default_value_t = 100)]
        rate: u32,
        /// Stop after this many
        #[arg(long)]
        count: Option<u64>,
        /// Commit them to the table outbox_events of this PostgreSQL instead
        #[arg(long, value_name = "URL", conflicts_with_all = ["brokers", "topic", "partitions"])]
        outbox: Option<String>,
        #[command(flatten)]
        mix: Mix,
    },
    /// Print the key and value of a topic's committed records
    Read {
        /// Kafka's bootstrap addresses
        #[arg(long, default_value = "localhost:9092")]
        brokers: String,
        /// The topic to read
        #[arg(long, default_value = "compras.analisadas")]
        topic: String,
        /// Wait until it has this many
        #[arg(long, default_value_t = 0)]
        count: usize,
    },
}

fn main() -> ExitCode {
    run(Command::parse()).map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(command: Command) -> anyhow::Result<()> {
    let interrupt = RUNTIME.spawn(umavez::termination());
    match command {
        Command::Show { brokers, outbox } => {
            show::run(&Cluster::connect(&brokers)?, outbox.as_deref(), &|| interrupt.is_finished())
        }
        Command::Provider { listen, behaviour } => {
            let provider = Provider::start(listen, behaviour)?;
            println!("serving {}", provider.url());
            RUNTIME.block_on(interrupt)?;
            println!("{}", serde_json::to_string(&provider.bill())?);
            Ok(())
        }
        Command::Generate { brokers, topic, partitions, rate, count, outbox, mix } => {
            let (mut generator, topic) = match outbox {
                Some(url) => (Generator::new(Outbox::new(&url, "outbox_events")?, mix), "outbox_events".into()),
                None => {
                    let cluster = Cluster::connect(&brokers)?;
                    cluster.create_topic(&topic, partitions, &[])?;
                    (Generator::new(Sender::new(&cluster, &topic)?, mix), topic)
                }
            };
            generator.send_steadily(rate, count.unwrap_or(u64::MAX), || !interrupt.is_finished())?;
            println!("sent {} purchases to {topic}", generator.sent());
            Ok(())
        }
        Command::Read { brokers, topic, count } => {
            let cluster = Cluster::connect(&brokers)?;
            let mut reader = Reader::new(&cluster, &topic)?;
            let rows = eventually(|| {
                let rows = reader.rows()?;
                anyhow::ensure!(rows.len() >= count, "{topic} has only {} records", rows.len());
                Ok(rows.to_vec())
            })?;
            Ok(rows.iter().try_for_each(|row| writeln!(std::io::stdout(), "{} {}", row.key, row.value))?)
        }
    }
}

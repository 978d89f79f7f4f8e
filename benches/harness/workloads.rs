//! What is measured.

use std::time::Duration;

use umavez_demo::provider::Behaviour;

use crate::run::Run;
use crate::{operating, relay, scenarios};

pub(crate) const UMAVEZ: &str = "umavez";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Job {
    Antifraude,
    Count,
    /// By its name in `benches/jobs.rs`.
    Other(&'static str),
}

impl Job {
    pub(crate) fn writes_one_for_each(self) -> bool {
        !matches!(self, Self::Other("finals" | "hopping" | "overlaps" | "sessions" | "stream-join"))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) group: &'static str,
    pub(crate) scenario: fn(&mut Run<'_, '_>) -> anyhow::Result<()>,
    pub(crate) job: Job,
    /// In the input before the start.
    pub(crate) records: u64,
    pub(crate) keys: u32,
    pub(crate) note_bytes: usize,
    pub(crate) partitions: i32,
    pub(crate) slots: usize,
    pub(crate) in_doubt: &'static str,
    pub(crate) provider: Behaviour,
    /// Not timed, unless a quarter of the backlog is done sooner. A JVM compiles its hot paths in it.
    pub(crate) warm_up: Duration,
    /// The longest that is timed.
    pub(crate) duration: Duration,
    pub(crate) peers: &'static [&'static str],
    /// Figures, each with the lead over the best peer that is aimed at.
    pub(crate) goals: &'static [(&'static str, f64)],
}

pub(crate) const RATE: &str = "records/s";
pub(crate) const CPU: &str = "µs of CPU each";
pub(crate) const MEMORY: &str = "MiB at the peak";
pub(crate) const MEDIAN: &str = "ms added at the median";
pub(crate) const P99: &str = "ms added at p99";
pub(crate) const CORES: &str = "cores";
pub(crate) const RECOVERY: &str = "s to the first commit";
pub(crate) const PAID_AGAIN: &str = "calls paid again";
pub(crate) const REBUILD: &str = "s to rebuild";
pub(crate) const STALL: &str = "s of stall";

impl Workload {
    pub(crate) fn scaled(self, scale: f64) -> Self {
        Self { records: (self.records as f64 * scale) as u64, ..self }
    }

    fn called(self, name: &'static str, about: &'static str) -> Self {
        Self { name, about, ..self }
    }

    fn against(self, peers: &'static [&'static str], goals: &'static [(&'static str, f64)]) -> Self {
        Self { group: "peers", peers, goals, ..self }
    }

    fn playing(self, scenario: fn(&mut Run<'_, '_>) -> anyhow::Result<()>, records: u64) -> Self {
        Self { scenario, records, ..self }
    }
}

fn slow() -> Workload {
    Workload {
        name: "",
        about: "",
        group: "wide",
        scenario: scenarios::backlog,
        job: Job::Antifraude,
        records: 200_000,
        keys: 100_000,
        note_bytes: 0,
        partitions: 8,
        slots: 256,
        in_doubt: "retry",
        provider: Behaviour { errors: 0.0, ..Behaviour::default() },
        warm_up: Duration::from_secs(20),
        duration: Duration::from_secs(20),
        peers: &[],
        goals: &[],
    }
}

fn instant() -> Workload {
    let provider = Behaviour { latency: Duration::ZERO, slow: 0.0, ..slow().provider };
    Workload { provider, records: 1_500_000, duration: Duration::from_secs(45), ..slow() }
}

fn count() -> Workload {
    Workload { job: Job::Count, records: 10_000_000, duration: Duration::from_secs(30), ..slow() }
}

fn job(name: &'static str, about: &'static str) -> Workload {
    Workload { job: Job::Other(name), records: 5_000_000, duration: Duration::MAX, ..slow() }.called(name, about)
}

/// A broker that is still compiling itself takes a fifth of the machine.
pub(crate) fn warm_up() -> [Workload; 2] {
    [Workload { records: 5_000_000, ..count() }, slow().playing(scenarios::steady, 0)]
}

pub(crate) fn all() -> Vec<Workload> {
    let twice_the_rate = |job: Workload| job.against(&["streams-operators"], &[(RATE, 2.0)]);
    let looking_up = |workload| Workload { in_doubt: "lookup", ..workload };
    let slower = Behaviour { latency: Duration::from_millis(700), ..slow().provider };
    vec![
        slow().called("slow-provider", "A 50 ms provider").against(
            &["streams", "parallel-consumer-wide", "flink", "flink-ordered"],
            &[(RATE, 0.99), (CPU, 3.0), (MEMORY, 3.0)],
        ),
        Workload { keys: 50, ..slow() }
            .called("hot-keys", "The same on 50 cards")
            .against(&["parallel-consumer-wide", "flink-ordered"], &[(RATE, 0.99), (CPU, 3.0)]),
        instant()
            .called("fast-provider", "An instant provider")
            .against(&["streams", "parallel-consumer", "flink"], &[(RATE, 2.0), (CPU, 2.5), (MEMORY, 3.0)]),
        // Kafka Streams cannot keep up with this.
        slow()
            .playing(scenarios::steady, 0)
            .called("latency", "1,000 purchases a second")
            .against(&["parallel-consumer", "flink"], &[(MEDIAN, 4.0), (P99, 3.0), (CORES, 2.0)]),
        slow()
            .playing(scenarios::crash, 60_000)
            .called("crash", "Three kills under a backlog")
            .against(&["parallel-consumer", "flink"], &[(RECOVERY, 3.0), (PAID_AGAIN, 2.0)]),
        count()
            .called("count", "A count for each key")
            .against(&["streams-count", "flink-count"], &[(RATE, 2.0), (CPU, 2.0), (MEMORY, 3.0)]),
        Workload { keys: 10_000_000, ..count().playing(scenarios::rebuild, 3_000_000) }
            .called("rebuild", "A lost disk, with 2.6 million keys")
            .against(&["streams-count"], &[(REBUILD, 2.0)]),
        count()
            .playing(scenarios::handover, 0)
            .called("handover", "Instances come and go")
            .against(&["streams-count"], &[(STALL, 2.0)]),
        twice_the_rate(job("updates", "A windowed count, each update")),
        twice_the_rate(job("finals", "A windowed count, final results")),
        twice_the_rate(job("join", "A stream joined with a table")),
        job("hopping", "A count in five overlapping windows, final results").scaled(0.3),
        Workload { keys: 20, ..job("overlaps", "The same in 1,250 windows, on 20 keys") }.scaled(0.01),
        job("sessions", "A count in sessions, final results").scaled(0.5),
        job("trailing", "A count in a trailing window").scaled(0.5),
        job("global-join", "A stream joined with a global table"),
        job("table-join", "A count joined with a table"),
        job("stream-join", "Two streams joined within a window").scaled(0.3),
        job("ids", "Duplicates dropped by id. With --scale 10 the state has 50 million"),
        Workload { partitions: 1, ..count() }.called("count-1", "A count on 1 partition"),
        Workload { partitions: 200, ..count() }.called("count-200", "A count on 200 partitions"),
        Workload { keys: 1, ..count() }.called("count-one-key", "A count of one key"),
        Workload { keys: 1_000_000, ..count() }.called("count-many-keys", "A count of a million keys").scaled(0.5),
        Workload { partitions: 1, records: 500_000, ..instant() }.called("calls-1", "An instant provider, 1 partition"),
        Workload { partitions: 200, records: 500_000, ..instant() }.called("calls-200", "The same on 200 partitions"),
        Workload { keys: 1, records: 500_000, ..instant() }.called("calls-one-key", "The same on one card"),
        Workload { note_bytes: 100_000, records: 15_000, ..instant() }
            .called("large", "The same with records of 100 kB"),
        Workload { slots: 10_000, provider: slower, records: 800_000, warm_up: Duration::MAX, ..slow() }
            .called("slots", "10,000 calls at once, of 0.7 s each"),
        looking_up(slow()).called("lookup", "The 50 ms provider, with each call's intent in the journal"),
        looking_up(slow()).playing(scenarios::steady, 0).called("lookup-latency", "The same at 1,000 a second"),
        looking_up(slow()).playing(scenarios::crash, 60_000).called("lookup-crash", "The same with three kills"),
        slow().playing(scenarios::handover, 0).called("calls-handover", "Instances with calls come and go"),
        slow().playing(scenarios::takeover, 0).called("takeover", "One of two instances is killed for good"),
        instant().playing(operating::commands, 1_000_000).called("commands", "Each command, and a replay"),
        instant().playing(operating::letters, 1_000_000).called("letters", "Dead letters are listed, and drain"),
        instant().playing(operating::orders, 1_000_000).called("orders", "Letters are discarded and redriven by hand"),
        instant().playing(operating::pages, 1_000_000).called("pages", "The HTTP pages under load, beside a backlog"),
        slow().playing(scenarios::idle, 1000).called("idle", "An instance with nothing to do"),
        count().playing(relay::relay, 0).called("relay", "outbox-relay, beside ten million published rows"),
        Workload { group: "soak", duration: Duration::from_secs(30 * 60), ..slow() }
            .playing(scenarios::soak, 8_000_000)
            .called("soak", "Half an hour of a backlog, with the 50 ms provider"),
    ]
}

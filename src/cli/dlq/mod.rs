//! `dlq`: dead letters.

mod list;
mod settle;
mod view;

pub(super) use view::{LetterView, Payload};

use super::operator::{Operator, Stretch};
use super::terminal::{Consent, Exit, Wait};
use super::times;
use super::trace::{Sought, Subjects};
use crate::error::Error;
use crate::ids::{Offset, Partition};
use crate::orders::{Criteria, Way};
use crate::record::Cause;
use crate::task::{Letter, Letters, State};

#[doc(hidden)]
#[derive(Clone, Debug, clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Debug, clap::Subcommand)]
enum Command {
    /// List the letters that are not settled, and count them by cause
    List {
        #[command(flatten)]
        filter: Filter,
        /// Also those that were redriven, discarded, replayed or erased
        #[arg(long)]
        settled: bool,
        /// Show this many, and count all [default: 50, or all with --json]
        #[arg(long, value_name = "COUNT")]
        limit: Option<u64>,
        /// Also show keys, values and headers
        #[arg(long)]
        payload: bool,
    },
    /// Show one letter
    Show {
        /// Its place in the dead-letter topic, as `list` gives it
        #[arg(value_name = "PARTITION:OFFSET", value_parser = place)]
        letter: (Partition, Offset),
        /// Also show its key, value and headers
        #[arg(long)]
        payload: bool,
    },
    /// Have the instances decide letters now, each once, permanent ones too
    Redrive {
        #[command(flatten)]
        filter: Filter,
        /// Write them to the input topic again, where its other readers see them too
        #[arg(long)]
        to_source: bool,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        wait: Wait,
    },
    /// Give letters up
    Discard {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        wait: Wait,
    },
}

#[derive(Clone, Debug, Default, clap::Args)]
struct Filter {
    /// Only transient letters, or only permanent ones
    #[arg(long, ignore_case = true, value_parser = ["transient", "permanent"])]
    class: Option<String>,
    /// Kinds of error, separated by commas
    #[arg(long, ignore_case = true, value_delimiter = ',', value_parser = Cause::ALL.map(Cause::name))]
    error: Vec<String>,
    /// Written at or after this time, such as "2027-01-02 10:30" or "2h ago"
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Written before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    #[command(flatten)]
    subjects: Subjects,
    /// Partitions, separated by commas
    #[arg(long, short, value_delimiter = ',')]
    partition: Vec<i32>,
    /// Single letters, separated by commas
    #[arg(long, value_name = "PARTITION:OFFSET", value_delimiter = ',', value_parser = place)]
    letter: Vec<(Partition, Offset)>,
}

fn place(text: &str) -> Result<(Partition, Offset), &'static str> {
    let read = |(partition, offset): (&str, &str)| {
        Some((Partition(partition.trim().parse().ok()?), Offset(offset.trim().parse().ok()?)))
    };
    text.split_once(':').and_then(read).ok_or("expected a partition and an offset, such as 3:1207")
}

/// A filter, ready for use.
struct Choice {
    criteria: Criteria,
    sought: Sought,
    places: Vec<(Partition, Offset)>,
    stretches: Vec<Stretch>,
}

impl Filter {
    fn prepare(self, operator: &mut Operator) -> Result<Choice, Error> {
        let time = |option, text: Option<String>, otherwise| {
            text.map_or(Ok(otherwise), |text| times::read(option, &text, &operator.terminal.zone).map(|time| time.0))
        };
        let criteria = Criteria {
            is_transient: self.class.map(|class| class.eq_ignore_ascii_case("transient")),
            errors: self.error.iter().map(|error| error.to_lowercase()).collect(),
            written: time("--since", self.since, i64::MIN)?..time("--until", self.until, i64::MAX)?,
        };
        crate::error::require(!criteria.written.is_empty(), || "--since must be before --until".into())?;
        let mut stretches =
            operator.stretches(operator.stream().dead_letters, &operator.choose_partitions(&self.partition)?)?;
        for ((_, partition), extent) in stretches.iter_mut().filter(|_| !self.letter.is_empty()) {
            let named =
                || self.letter.iter().filter(|(of, offset)| of == partition && extent.contains(offset)).map(|it| it.1);
            *extent =
                named().min().zip(named().max()).map_or(extent.end..extent.end, |(first, last)| first..last.next());
        }
        Ok(Choice { criteria, sought: self.subjects.into(), places: self.letter, stretches })
    }
}

impl Choice {
    /// All but the criteria, which an order can hold.
    fn names(&self, letter: &Letter<'_>, letters: &mut Letters) -> Result<bool, Error> {
        let (Sought { keys, ids }, record) = (&self.sought, letter.record);
        Ok((self.places.is_empty() || self.places.contains(&(record.partition, record.offset)))
            && (keys.is_empty() || record.key.is_some_and(|key| keys.contains(key)))
            && (ids.is_empty() || self.sought.has_id(&letters.ids(letter)?)))
    }
}

pub(super) fn run(Arguments { command }: Arguments, operator: &mut Operator) -> Result<Exit, Error> {
    match command {
        Command::List { filter, settled, limit, payload } => {
            list::list(&filter.prepare(operator)?, operator, settled, limit, payload)
        }
        Command::Show { letter, payload } => {
            list::show(&Filter { letter: vec![letter], ..Filter::default() }.prepare(operator)?, operator, payload)
        }
        Command::Redrive { filter, to_source, consent, wait } => {
            let way = if to_source { Way::Republish } else { Way::Redrive };
            settle::run(&filter.prepare(operator)?, operator, way, consent, wait)
        }
        Command::Discard { filter, consent, wait } => {
            settle::run(&filter.prepare(operator)?, operator, Way::Discard, consent, wait)
        }
    }
}

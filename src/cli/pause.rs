//! `pause` and `resume`.

use std::time::Duration;

use super::Start;
use super::operator::Operator;
use super::terminal::{Exit, Outcome, Wait};
use super::times;
use crate::Error;
use crate::orders::Order;

#[doc(hidden)]
#[derive(Clone, Debug, clap::Args)]
pub struct Arguments {
    /// Wait at most this long for every partition's owner to confirm it
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = times::duration)]
    wait: Duration,
}

pub(super) fn run(arguments: &Arguments, start: &Start, paused: bool) -> Result<Exit, Error> {
    let mut operator = Operator::new(start, start.connect()?, 0)?;
    // Also where nothing changes, since the owners' confirmation is what is asked for.
    let order = operator.give(if paused { &Order::Pause } else { &Order::Resume })?;
    let mut outcome = Outcome::Done;
    for stream in 0..operator.plan.streams.len() {
        if outcome == Outcome::Done {
            operator.stream = stream;
            outcome = operator.wait(order, Wait { wait: Some(arguments.wait) }, |_, _| 0)?;
        }
    }
    start.terminal.note(match paused {
        _ if outcome == Outcome::Unfinished => "Not every partition's owner has confirmed it.".into(),
        true => format!(
            "No call starts until `{}`. Those in flight finish, and records wait in Kafka.",
            start.plan.command("resume")
        ),
        false => "Calls go on.".into(),
    });
    Ok(start
        .terminal
        .conclude(&serde_json::json!({ "paused": paused, "was_paused": operator.book.is_paused }), outcome))
}

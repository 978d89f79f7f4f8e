//! `dlq redrive` and `dlq discard`: chooses the letters, and gives one order for all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Serialize;

use super::view::Causes;
use super::{Choice, State};
use crate::cli::operator::Operator;
use crate::cli::page::{Page, Report};
use crate::cli::terminal::{Consent, Exit, Wait};
use crate::error::{Error, require};
use crate::ids::Offset;
use crate::orders::{Action, Settlement, Way};
use crate::task::Obedience;

/// Letters that follow one another are one run, however many they are.
const MOST_RUNS: usize = 50_000;

#[derive(Serialize)]
struct Effect {
    #[serde(skip)]
    way: Way,
    #[serde(flatten)]
    causes: Causes,
    /// Left out, since they lack their value.
    truncated: u64,
    /// By an earlier order.
    queued: u64,
    #[serde(skip)]
    pays: bool,
}

pub(super) fn run(
    choice: &Choice,
    operator: &mut Operator,
    way: Way,
    consent: Consent,
    wait: Wait,
) -> Result<Exit, Error> {
    let (stream, topic) = (operator.stream(), operator.facts[operator.stream().dead_letters].id);
    if way == Way::Republish && operator.facts[stream.input].is_compacted {
        return Err(Error::Unsafe(
            "the input is compacted, so a copy would replace its key's newer record. Leave out --to-source.".into(),
        ));
    }
    let mut effect =
        Effect { way, causes: Causes::new(&choice.criteria), truncated: 0, queued: 0, pays: stream.journal.is_some() };
    let partitions: Vec<_> = choice.stretches.iter().filter(|(_, it)| !it.is_empty()).map(|((_, it), _)| *it).collect();
    let checkpoints = operator.checkpoints_of(&partitions)?;
    let (mut letters, rules) = (
        operator.letters(checkpoints)?,
        Settlement { way, topic, criteria: choice.criteria.clone(), offsets: BTreeMap::new() },
    );
    let (mut settlement, mut open_runs, mut runs) = (rules, BTreeSet::new(), 0);
    operator.read(&choice.stretches, |_, record| {
        let Some((letter, state)) = letters.open(record)?.filter(|(it, _)| choice.criteria.are_met_by(it)) else {
            return Ok(());
        };
        let lane = (record.partition, letter.is_transient);
        let is_meant = state.is_open() && choice.names(&letter, &mut letters)?;
        if is_meant && state == State::Queued && way != Way::Discard {
            effect.queued += 1;
        } else if !is_meant {
            // A run may pass over a letter for which another order counts.
            if !(if way == Way::Discard { state == State::Discarded } else { letters.has_a_ruling(&letter) }) {
                open_runs.remove(&lane);
            }
        } else if letter.is_truncated && way != Way::Discard {
            effect.truncated += 1;
        } else {
            effect.causes.count(&letter, state);
            let own = &mut settlement.offsets.entry(record.partition).or_default()[usize::from(letter.is_transient)];
            match own.last_mut().filter(|_| open_runs.contains(&lane)) {
                Some(run) => run.end = record.offset.next(),
                None => {
                    own.push(record.offset..record.offset.next());
                    open_runs.insert(lane);
                    runs += 1;
                }
            }
        }
        require(runs <= MOST_RUNS, || {
            format!(
                "these letters lie in over {MOST_RUNS} separate places. Do it in parts, with --partition or --until."
            )
        })
    })?;
    let is_new = effect.causes.total > 0;
    operator.terminal.clone().change(&effect, !is_new && effect.queued == 0, consent, || {
        let new = is_new.then(|| operator.order(Action::Settle(settlement.clone()))).transpose()?;
        // Redrives are served in order, so the earlier ones are waited for too.
        let earlier = operator.book.actions(operator.input(), Offset(0)).filter_map(|(order, action)| match action {
            Action::Settle(it) if it.topic == topic => Some((order, it.clone())),
            _ => None,
        });
        let all: Vec<_> = earlier.chain(new.map(|order| (order, settlement))).collect();
        let last = all.last().map_or(Offset(0), |(order, _)| *order);
        if way == Way::Discard {
            return operator.wait(last, wait, |_, _| 0);
        }
        let outcome = operator.wait(last, operator.unless_paused(wait), |partition, checkpoint| {
            let Obedience { served, errand, .. } = &checkpoint.orders;
            let unserved = all
                .iter()
                .filter(|(order, it)| order >= served && it.way != Way::Discard && partitions.contains(&partition));
            let left = |(order, span): (Offset, Range<Offset>)| {
                1 + errand
                    .as_ref()
                    .filter(|it| it.order == order)
                    .map_or(span.start.until(span.end), |it| it.mark.left_of(&span))
            };
            unserved.filter_map(|(order, it)| Some((*order, it.span(partition)?))).map(left).sum()
        })?;
        operator.terminal.note(format!(
            "A letter that fails again is written anew, and `{}` shows it.",
            operator.plan.command("dlq list")
        ));
        Ok(outcome)
    })
}

impl Report for Effect {
    fn show(&self, page: &mut Page) {
        self.causes.show(page);
        let total = self.causes.total;
        page.line(match self.way {
            Way::Redrive => format!("{total} letter(s) will be redriven, each once."),
            Way::Republish => {
                format!("{total} letter(s) will be written to the input again, where its other readers see them too.")
            }
            Way::Discard => format!("{total} letter(s) will be given up. Only a replay would decide their events."),
        });
        if self.pays && self.way != Way::Discard && total > 0 {
            page.line("Those that have no stored answer are paid for. They wait while the breaker is open, and fresh records go first.");
        }
        if self.queued > 0 {
            page.line(format_args!("{} more are being redriven by an earlier order.", self.queued));
        }
        if self.truncated > 0 {
            page.line(format_args!(
                "{} more were too large to be kept whole. Only a replay can decide those.",
                self.truncated
            ));
        }
    }
}

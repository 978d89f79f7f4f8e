//! `dlq redrive` and `dlq discard`: chooses the letters, and gives one order for all of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::view::Causes;
use super::{Choice, Letters};
use crate::cli::operator::Operator;
use crate::cli::page::{Page, Report};
use crate::cli::terminal::{Consent, Exit, Wait};
use crate::error::{Error, require};
use crate::orders::{Action, Settlement, Way};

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
        Effect { way, causes: Causes::new(&choice.criteria), truncated: 0, pays: stream.journal.is_some() };
    let partitions: Vec<_> = choice.stretches.iter().filter(|(_, it)| !it.is_empty()).map(|((_, it), _)| *it).collect();
    let checkpoints = operator.checkpoints_of(&partitions)?;
    let (mut letters, rules) = (
        Letters::new(operator, checkpoints)?,
        Settlement { way, topic, criteria: choice.criteria.clone(), offsets: BTreeMap::new() },
    );
    let (mut settlement, mut open_runs, mut runs) = (rules, BTreeSet::new(), 0);
    operator.read(&choice.stretches, |_, record| {
        let Some((letter, state)) = letters.open(record)?.filter(|(it, _)| choice.criteria.are_met_by(it)) else {
            return Ok(());
        };
        let lane = (record.partition, letter.is_transient);
        if !state.is_open() || !choice.names(&letter, &mut letters) {
            // A run may pass over what an earlier order has settled, since the first order for a letter is the one that counts.
            if !letters.has_a_ruling(&letter) {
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
    operator.terminal.clone().change(&effect, effect.causes.total == 0, consent, || {
        let order = operator.order(Action::Settle(settlement.clone()))?;
        if way == Way::Discard {
            return operator.wait(order, wait, |_, _| 0);
        }
        let outcome = operator.wait(order, operator.unless_paused(wait), |partition, checkpoint| {
            let Some(span) = settlement.span(partition).filter(|_| checkpoint.orders.served <= order) else { return 0 };
            let errand = checkpoint.orders.errand.as_ref().filter(|errand| errand.order == order);
            1 + errand.map_or(span.start.until(span.end), |errand| errand.mark.left_of(&span))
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
            page.line("Those that have no stored answer will be paid for.");
        }
        if self.truncated > 0 {
            page.line(format_args!(
                "{} more were too large to be kept whole. Only a replay can decide those.",
                self.truncated
            ));
        }
    }
}

//! `status`: each partition as its last commit left it.

use serde::Serialize;

use super::account::Spending;
use super::examine::{Patient, examine};
use super::operator::{Checkpoints, Operator, Stretch};
use super::page::{Page, Report, length, or_dash, row};
use super::terminal::Exit;
use crate::guard::Outages;
use crate::ids::{Offset, Partition};
use crate::kafka::now;
use crate::task::Backlog;
use crate::time::millis;
use crate::{Diagnosis, Error, LetterStatus};

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    diagnosis: Diagnosis,
    application: String,
    input: String,
    members: usize,
    paused: bool,
    partitions: Vec<Row>,
    account: Spending,
    notes: Vec<String>,
}

#[derive(Default, Serialize)]
struct Row {
    partition: Partition,
    owner: Option<String>,
    host: Option<String>,
    /// Of the first unfinished record.
    offset: Option<Offset>,
    #[serde(skip)]
    end: Offset,
    lag: u64,
    generation: Option<u32>,
    unfinished: u64,
    letters_waiting: u64,
    letters_from_outage: u64,
    oldest_waiting_ms: Option<i64>,
    letters_parked: u64,
    oldest_parked_ms: Option<i64>,
    orders_pending: usize,
}

pub(super) fn run(operator: &mut Operator) -> Result<Exit, Error> {
    let (group, checkpoints, partitions) =
        (operator.session.admin.group()?, operator.checkpoints()?, operator.partitions());
    // At once, so that they match the checkpoints.
    let stretches = operator.stretches(operator.stream().dead_letters, &partitions)?;
    let (input, mut rows, mut notes) = (operator.input().to_owned(), Vec::new(), Vec::new());
    for ((_, partition), extent) in operator.stretches(operator.stream().input, &partitions)? {
        let owner = group
            .members
            .iter()
            .find(|it| it.partitions.iter().any(|owned| (&owned.0, owned.1) == (&input, partition.0)));
        let checkpoint = checkpoints.get(&partition);
        let offset = checkpoint.map(|it| it.input().first_unfinished());
        if offset.is_some_and(|offset| offset < extent.start) {
            notes.push(format!(
                "Retention has deleted unprocessed records of partition {partition}: see `{}`.",
                operator.plan.command("skip")
            ));
        }
        rows.push(Row {
            partition,
            owner: owner.map(|it| it.name.clone()),
            host: owner.map(|it| it.host.clone()),
            offset,
            end: extent.end,
            lag: offset.unwrap_or(extent.start).until(extent.end),
            generation: checkpoint.map(|it| it.generation.0),
            unfinished: checkpoint.map_or(0, |it| it.input().unfinished().map(|run| run.start.until(run.end)).sum()),
            orders_pending: checkpoint.map_or(0, |it| operator.pending(it).count()),
            ..Row::default()
        });
    }
    let known = checkpoints
        .values()
        .map(|it| it.partitions)
        .min()
        .max(operator.book.growths(&input).last().map(|(_, it)| it.to));
    if known.is_some_and(|known| known < operator.facts[operator.stream().input].partitions) {
        notes.push(format!(
            "The input has more partitions than the application: see `{}`.",
            operator.plan.command("grow")
        ));
    }
    let patients: Vec<_> =
        rows.iter().map(|it| Patient { partition: it.partition, owner: it.owner.as_deref(), end: it.end }).collect();
    let finding = examine(operator, group.members.len(), &patients)?;
    let account = Spending::read(operator, &checkpoints)?;
    let letters = count_letters(operator, checkpoints, stretches, &mut rows)?;
    let diagnosis = Diagnosis::new(finding, Some(rows.iter().map(|it| it.lag).sum()), letters, &operator.plan);
    let (application, paused) = (operator.plan.config.application_id.clone(), operator.book.is_paused);
    operator.terminal.print(&Status {
        diagnosis,
        application,
        input,
        members: group.members.len(),
        paused,
        partitions: rows,
        account,
        notes,
    });
    Ok(Exit::Success)
}

fn count_letters(
    operator: &mut Operator,
    checkpoints: Checkpoints,
    stretches: Vec<Stretch>,
    rows: &mut [Row],
) -> Result<LetterStatus, Error> {
    let (mut letters, mut backlogs) = (operator.letters(checkpoints)?, vec![Backlog::default(); rows.len()]);
    operator.read(&stretches, |_, record| {
        letters
            .open(record)?
            .iter()
            .for_each(|(letter, state)| backlogs[record.partition.0 as usize].count(letter, *state));
        Ok(())
    })?;
    let (outages, mut all) = (Outages::pooled(backlogs.iter().map(|it| &it.outages)), LetterStatus::default());
    for (row, letters) in rows.iter_mut().zip(backlogs.iter().map(|it| it.status(&outages, now().unix_ms))) {
        (row.letters_waiting, row.letters_from_outage, row.letters_parked) =
            (letters.waiting, letters.from_outage, letters.parked);
        (row.oldest_waiting_ms, row.oldest_parked_ms) =
            (letters.oldest_waiting.map(millis), letters.oldest_parked.map(millis));
        all = all.plus(letters);
    }
    Ok(all)
}

impl Report for Status {
    fn show(&self, page: &mut Page) {
        let Diagnosis { condition, sentence, evidence, next_step } = &self.diagnosis;
        page.line(format_args!("{}: {sentence}", condition.name().to_uppercase()));
        evidence.iter().for_each(|it| page.line(format_args!("  {it}")));
        next_step.iter().for_each(|it| page.line(format_args!("  Next: {it}")));
        page.line("");
        let calls = if self.paused { ", and its calls are PAUSED" } else { "" };
        page.line(format_args!("{} reads {} with {} member(s){calls}.", self.application, self.input, self.members));
        page.line("");
        let of = |it: &Row| {
            // The start of an instance's id tells it from the others.
            let id = it
                .owner
                .as_deref()
                .map(|name| name.strip_prefix(&self.application).unwrap_or(name).trim_start_matches('-'));
            let owner = id.zip(it.host.as_ref()).map(|(id, host)| format!("{id:.8}@{host}"));
            let [waiting, parked] = [it.oldest_waiting_ms, it.oldest_parked_ms].map(|age| or_dash(age.map(length)));
            let (offset, generation) = (or_dash(it.offset), or_dash(it.generation));
            row![
                it.partition,
                or_dash(owner),
                offset,
                it.lag,
                generation,
                it.unfinished,
                it.letters_waiting,
                waiting,
                it.letters_parked,
                parked
            ]
        };
        let heading = [
            "partition",
            "owner",
            "offset",
            "lag",
            "generation",
            "unfinished",
            "letters waiting",
            "oldest",
            "parked",
            "oldest",
        ];
        page.table(heading, self.partitions.iter().map(of).collect());
        let sum = |count: fn(&Row) -> u64| self.partitions.iter().map(count).sum::<u64>();
        let (lag, waiting, parked) = (sum(|it| it.lag), sum(|it| it.letters_waiting), sum(|it| it.letters_parked));
        page.line(format_args!("In all: lag {lag}, {waiting} letter(s) waiting for a redrive, {parked} parked."));
        if let Some(pending @ 1..) = self.partitions.iter().map(|it| it.orders_pending).max() {
            page.line(format_args!("{pending} order(s) have yet to be carried out."));
        }
        self.account.show(page);
        self.notes.iter().for_each(|note| page.line(note));
    }
}

//! `status`: each partition as its last commit left it.

use serde::Serialize;

use super::account::Spending;
use super::dlq::{Letters, State};
use super::operator::Operator;
use super::page::{Page, Report, length, or_dash, row};
use super::terminal::Exit;
use crate::Error;
use crate::ids::{Offset, Partition};
use crate::kafka::now;

#[derive(Serialize)]
struct Status {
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
    lag: u64,
    generation: Option<u32>,
    unfinished: u64,
    letters_waiting: u64,
    oldest_waiting_ms: Option<i64>,
    letters_parked: u64,
    oldest_parked_ms: Option<i64>,
    orders_pending: usize,
}

pub(super) fn run(operator: &mut Operator) -> Result<Exit, Error> {
    let (group, checkpoints, partitions) =
        (operator.session.admin.group()?, operator.checkpoints()?, operator.partitions());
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
    let account = Spending::read(operator, &checkpoints)?;
    let (mut letters, now) = (Letters::new(operator, checkpoints)?, now().unix_ms);
    let stretches = operator.stretches(operator.stream().dead_letters, &partitions)?;
    operator.read(&stretches, |_, record| {
        let Some((letter, state)) = letters.open(record)? else { return Ok(()) };
        let row = &mut rows[record.partition.0 as usize];
        let (count, oldest) = match state {
            State::Waiting | State::Queued => (&mut row.letters_waiting, &mut row.oldest_waiting_ms),
            State::Parked => (&mut row.letters_parked, &mut row.oldest_parked_ms),
            _ => return Ok(()),
        };
        (*count, *oldest) = (*count + 1, letter.record.timestamp.map(|written| (now - written).max(0)).max(*oldest));
        Ok(())
    })?;
    let (application, paused) = (operator.plan.config.application_id.clone(), operator.book.is_paused);
    operator.terminal.print(&Status {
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

impl Report for Status {
    fn show(&self, page: &mut Page) {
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

//! What a stream's calls have cost, over all its partitions.

use serde::Serialize;

use super::operator::{Checkpoints, Operator};
use super::page::{Page, Report, row};
use crate::Error;
use crate::guard::journal::Reading;
use crate::guard::{Period, Usage};
use crate::kafka::now;

#[derive(Serialize)]
pub(super) struct Spending {
    saved_by_cache: u64,
    saved_as_duplicates: u64,
    externals: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    name: String,
    paid: u64,
    weight: f64,
    repeated: u64,
    in_doubt: i64,
    abandoned: u64,
    counts_killed_calls: bool,
    spent_this_hour: f64,
    cap_per_hour: Option<f64>,
    spent_today: f64,
    cap_per_day: Option<f64>,
}

impl Spending {
    pub(super) fn read(operator: &mut Operator, checkpoints: &Checkpoints) -> Result<Self, Error> {
        let (mut accounts, plan) = (Vec::new(), operator.plan.clone());
        let (stream, partitions) = (&plan.streams[operator.stream], Vec::from_iter(checkpoints.keys().copied()));
        let mut tails = stream.journal.map(|it| operator.stretches(it, &partitions)).transpose()?.unwrap_or_default();
        for ((_, offsets), checkpoint) in tails.iter_mut().zip(checkpoints.values()) {
            offsets.start = offsets.start.max(checkpoint.account.journal_end);
            accounts.push((checkpoint.account.clone(), Reading::default()));
        }
        operator.read(&tails, |_, record| {
            let (account, reading) = &mut accounts[partitions.partition_point(|&it| it < record.partition)];
            reading.add(record, account)
        })?;
        let (accounts, unix_ms) = (|| accounts.iter().map(|(account, _)| account), now().unix_ms);
        let called =
            plan.externals.iter().enumerate().filter(|(index, _)| stream.externals.iter().any(|it| it.0 == *index));
        let externals = called.map(|(_, service)| {
            let bill = Usage::bill_of(accounts(), &service.name);
            let spent = |period| Usage::spent_by(accounts(), &service.name, period, unix_ms).to_f64();
            Line {
                name: service.name.clone(),
                paid: bill.paid,
                weight: bill.weight.to_f64(),
                repeated: bill.repeated,
                in_doubt: bill.in_doubt,
                abandoned: bill.abandoned,
                counts_killed_calls: service.guard.announces(),
                spent_this_hour: spent(Period::Hour),
                cap_per_hour: service.guard.cap_per_hour,
                spent_today: spent(Period::Day),
                cap_per_day: service.guard.cap_per_day,
            }
        });
        Ok(Self {
            saved_by_cache: accounts().map(|it| it.cache_hits).sum(),
            saved_as_duplicates: accounts().map(|it| it.duplicates).sum(),
            externals: externals.collect(),
        })
    }
}

impl Report for Spending {
    fn show(&self, page: &mut Page) {
        let Self { saved_by_cache, saved_as_duplicates, externals } = self;
        if externals.is_empty() {
            return;
        }
        let of_cap = |spent: f64, cap: Option<f64>| cap.map_or(spent.to_string(), |cap| format!("{spent} of {cap}"));
        let of = |it: &Line| {
            let (hour, day) = (of_cap(it.spent_this_hour, it.cap_per_hour), of_cap(it.spent_today, it.cap_per_day));
            row![it.name, it.paid, it.weight, it.repeated, it.in_doubt, it.abandoned, hour, day]
        };
        page.line("");
        let heading = ["external", "paid", "weight", "repeated", "in doubt", "abandoned", "this hour", "today (UTC)"];
        page.table(heading, externals.iter().map(of).collect());
        if externals.iter().any(|it| !it.counts_killed_calls) {
            page.line("With the policy retry and no cap, calls that a kill cut short are not counted.");
        }
        page.line(format_args!(
            "Saved: {saved_by_cache} call(s) by the cache, and {saved_as_duplicates} as duplicates."
        ));
    }
}

//! Answers a restore's questions from the real cluster, and reads topics through for the commands too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::inquiry::{Inquiry, View};
use super::topics::Admin;
use crate::error::Error;
use crate::ids::{Offset, Place};
use crate::kafka::client::clients::Clients;
use crate::kafka::client::connect;
use crate::kafka::client::fetcher::{Fetcher, Reading};
use crate::kafka::client::patience::Patience;
use crate::record::{Feed, Fetched};
use crate::restore::{Cluster, GroupOffset, Interrupted, Point, Progress, Reader, Report, Span, Until, offsets_left};
use crate::topology::{Plan, Role};

/// The most records read from one partition before the others get their turn.
const QUANTUM: usize = 4096;

/// Its clients last for one restore or command, so nothing that they prefetched stays in memory.
pub(crate) struct Remote {
    pub(in crate::kafka) inquiry: Inquiry,
    clients: Arc<Clients>,
    /// Names a partition by its span.
    fetcher: Fetcher<usize>,
    pub(in crate::kafka) records: u64,
    pub(in crate::kafka) left: Arc<AtomicU64>,
}

impl Remote {
    /// It must read on the thread that connects it.
    pub(in crate::kafka) fn connect(
        plan: &Arc<Plan>,
        clients: &Arc<Clients>,
        patience: Patience,
    ) -> Result<Self, Error> {
        let (scout, thread) = (connect::create(&clients.scout(), clients.logger())?, std::thread::current());
        let fetcher = Fetcher::new(plan, &clients.reader(), clients.logger(), move || thread.unpark())?;
        connect::warm_up_consumer(&scout, plan);
        let inquiry = Inquiry { plan: plan.clone(), patience, consumers: [fetcher.consumer.clone(), Arc::new(scout)] };
        Ok(Self { inquiry, clients: clients.clone(), fetcher, records: 0, left: Arc::default() })
    }
}

impl Cluster for Remote {
    fn stable_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted> {
        self.inquiry.group_offsets(View::Stable, places)
    }

    fn glimpse_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted> {
        self.inquiry.group_offsets(View::Latest, places)
    }

    fn offsets_at(&mut self, places: &[Place], point: Point) -> Result<Vec<Offset>, Interrupted> {
        let end = if point == Point::Start { rdkafka::Offset::Beginning } else { rdkafka::Offset::End };
        // Asked first, so that a record written between the two requests is not skipped.
        let ends = self.inquiry.ends(View::Latest, places, end)?;
        let Point::Time(time) = point else { return Ok(ends) };
        let found = self.inquiry.offsets_by_time(places, time)?;
        Ok(found.into_iter().zip(ends).map(|(found, end)| found.unwrap_or(end)).collect())
    }

    fn cut(&mut self, place: Place, offset: Offset) -> Result<(), Interrupted> {
        let admin = Admin::connect(&self.inquiry.plan, &self.clients, &self.inquiry.patience)?;
        let cut = admin.delete_before("erased answers", &[(place, offset)]);
        crate::kafka::discard(admin);
        // A missing right must not stop the work.
        let Err(Interrupted::Failed(error)) = cut else { return cut };
        tracing::error!("{error} Then run `{}` again.", self.inquiry.plan.command("forget"));
        Ok(())
    }

    fn read(&mut self, spans: &mut [Span], until: Until, reader: &mut Reader<'_>) -> Result<(), Interrupted> {
        // An error may have ended the last read.
        self.fetcher.stop(|_| true)?;
        let unread = spans.iter().enumerate().filter(|(_, span)| !span.left.is_empty());
        let name = |span: &Span| self.inquiry.plan.name(span.place.0);
        self.fetcher.start(unread.map(|(index, span)| (index, name(span), span.place.1, span.left.start)))?;
        for (&index, reading) in &mut self.fetcher.readings {
            let roles = Vec::from_iter(self.inquiry.plan.roles_of(spans[index].place.0));
            reading.queue.skips_headers = matches!(roles[..], [Role::Ledger | Role::State | Role::Journal]);
        }
        let mut progress = Progress::new(spans, Instant::now());
        while !self.fetcher.readings.is_empty() {
            self.inquiry.patience.cancel.check()?;
            for (&index, reading) in &mut self.fetcher.readings {
                self.records += read_some(reading, &mut spans[index], reader)?;
            }
            self.fetcher.stop(|&index| spans[index].left.is_empty())?;
            self.left.store(offsets_left(spans), Relaxed);

            let now = Instant::now();
            match progress.poll_report(spans, now) {
                // Only a command or a census has a limit, and neither is a restore.
                Some(Report::Moving { .. }) if self.inquiry.patience.limit.is_some() => {}
                Some(Report::StandingStill { since }) if self.inquiry.patience.limit.is_some_and(|it| it <= since) => {
                    return Err(Error::Kafka(format!("no record has come for {since:?}. Check the brokers.")).into());
                }
                Some(Report::Moving { percent, offsets_left, time_left }) => {
                    tracing::info!(percent, offsets_left, ?time_left, "restoring");
                }
                Some(Report::StandingStill { since }) => {
                    let stuck = self.fetcher.readings.keys().map(|&index| &spans[index]);
                    let at: Vec<_> =
                        stuck.map(|it| format!("{}[{}]@{}", name(it), it.place.1, it.left.start)).collect();
                    tracing::warn!(
                        ?since,
                        ?at,
                        "the restore stands still: a broker is down, or a transaction on a changelog hangs, which \
                         kafka-transactions.sh find-hanging shows"
                    );
                }
                None => {}
            }
            if until.is_met(spans) && progress.is_long(spans, now) {
                self.fetcher.stop(|_| true)?;
            } else if self.fetcher.readings.values().map(|it| it.queue.is_readable()).reduce(|a, b| a || b)
                == Some(false)
            {
                self.inquiry.serve();
                std::thread::park_timeout(Duration::from_millis(100));
            }
        }
        Ok(())
    }
}

/// Gives the number of records.
fn read_some(reading: &mut Reading, span: &mut Span, reader: &mut Reader<'_>) -> Result<u64, Interrupted> {
    let mut records = 0;
    while records < QUANTUM && !span.left.is_empty() {
        span.left.start = match reading.queue.next() {
            Some(Fetched::Record(record)) if record.offset < span.left.end => {
                reader(span, record)?;
                records += 1;
                record.offset.next()
            }
            Some(Fetched::Record(record)) => record.offset,
            // An open transaction makes the end come early, and then again.
            Some(Fetched::End(offset)) => offset,
            None => break,
        };
    }
    match reading.check()? {
        // As when retention takes a segment. The next restore finds what is there now, and judges it.
        Some(_) => {
            std::thread::sleep(Duration::from_millis(200));
            Err(Interrupted::Cancelled)
        }
        None => Ok(records as u64),
    }
}

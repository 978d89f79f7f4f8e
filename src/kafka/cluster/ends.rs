//! Asks where partitions end while they are not being fetched. A fetch tells that too, but librdkafka makes none for a
//! queue that is full, so during a pause or an outage the lag would seem to stand still.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::BaseConsumer;

use super::inquiry::{Inquiry, View};
use crate::error::Error;
use crate::ids::{Offset, Source, TaskId};
use crate::kafka::client::logger::Logger;
use crate::kafka::client::patience::{Cancel, Patience};
use crate::kafka::{Inbox, Mail, Worker};
use crate::topology::Plan;

const INTERVAL: Duration = Duration::from_secs(1);

pub(in crate::kafka) type Found = Vec<((TaskId, Source), Offset)>;

pub(in crate::kafka) struct Ends {
    asker: Worker<Vec<(TaskId, Source)>>,
    /// `None` while a question is out.
    next_question: Option<Instant>,
}

impl Ends {
    pub(in crate::kafka) fn start(
        plan: Arc<Plan>,
        fetcher: Arc<BaseConsumer<Logger>>,
        inbox: Inbox,
        quit: Cancel,
    ) -> Result<Self, Error> {
        let patience = Patience { cancel: quit, limit: Some(Duration::ZERO) };
        let inquiry = Inquiry { plan, patience, consumers: [fetcher.clone(), fetcher] };
        let asker = Worker::start("ends", move |tasks: Vec<(TaskId, Source)>| {
            let places: Vec<_> = tasks
                .iter()
                .map(|(it, source)| (inquiry.plan.streams[it.stream].source(*source), it.partition))
                .collect();
            // A broker that is gone has other signs.
            let ends = inquiry.ends(View::Stable, &places, rdkafka::Offset::End).unwrap_or_default();
            inbox.send(Mail::Ends(tasks.into_iter().zip(ends).collect()));
        })?;
        Ok(Self { asker, next_question: Some(Instant::now()) })
    }

    pub(in crate::kafka) fn ask_if_due(&mut self, tasks: Vec<(TaskId, Source)>, now: Instant) {
        if self.next_question.take_if(|due| *due <= now && !tasks.is_empty()).is_some() {
            self.asker.order(tasks);
        }
    }

    pub(in crate::kafka) fn has_died(&self) -> bool {
        self.asker.has_died()
    }

    pub(in crate::kafka) fn note_answered(&mut self, now: Instant) {
        self.next_question = Some(now + INTERVAL);
    }
}

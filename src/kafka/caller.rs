//! Runs the attempts of calls on the program's tokio runtime.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, AbortRegistration, Abortable};
use tokio::sync::mpsc;

use super::{Inbox, Mail};
use crate::engine::LEASE;
use crate::guard::{Attempt, CallError, Response, Responses, Ticket};

/// With the time at which the engine allowed it.
type Launch = (Attempt, Instant, AbortRegistration);

pub(super) struct Caller {
    /// Sent together, so that the runtime is woken once.
    unsent: Vec<Launch>,
    launches: mpsc::UnboundedSender<Vec<Launch>>,
    running: foldhash::HashMap<(usize, u64), AbortHandle>,
}

impl Caller {
    pub(super) fn new(runtime: &tokio::runtime::Handle, inbox: Inbox) -> Self {
        let (launches, mut received) = mpsc::unbounded_channel::<Vec<Launch>>();
        let (respond, mut responses) = mpsc::unbounded_channel();
        // Responses that are ready together wake the engine once.
        runtime.spawn(async move {
            let mut ready = Vec::new();
            while responses.recv_many(&mut ready, usize::MAX).await > 0 {
                inbox.send(Mail::Responses(std::mem::take(&mut ready)));
            }
        });
        runtime.spawn(async move {
            while let Some(batch) = received.recv().await {
                for (attempt, allowed, abort) in batch {
                    tokio::spawn(Abortable::new(run(attempt, allowed, respond.clone()), abort));
                }
            }
        });
        Self { unsent: Vec::new(), launches, running: foldhash::HashMap::default() }
    }

    pub(super) fn start(&mut self, attempt: Attempt, now: Instant) {
        let (handle, abort) = AbortHandle::new_pair();
        self.running.insert(attempt.ticket.id(), handle);
        self.unsent.push((attempt, now, abort));
    }

    /// False if the runtime is gone.
    pub(super) fn launch(&mut self) -> bool {
        self.unsent.is_empty() || self.launches.send(std::mem::take(&mut self.unsent)).is_ok()
    }

    pub(super) fn note_ended(&mut self, ticket: &Ticket) {
        self.running.remove(&ticket.id());
    }

    pub(super) fn cancel(&mut self, ticket: &Ticket) {
        self.running.remove(&ticket.id()).iter().for_each(AbortHandle::abort);
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.running.values().for_each(AbortHandle::abort);
    }
}

async fn run(
    Attempt { ticket, future }: Attempt,
    allowed: Instant,
    respond: mpsc::UnboundedSender<(Ticket, Responses)>,
) {
    // It was frozen on its way here, and its partition may have another owner by now.
    let responses = if allowed.elapsed() >= LEASE {
        ticket.all_get(Response::Error(CallError::transient("the process stood still before the call")))
    } else {
        let panicked = |_| ticket.all_get(Response::Wasted("the call panicked; standard error says where".into()));
        AssertUnwindSafe(future).catch_unwind().await.unwrap_or_else(panicked)
    };
    _ = respond.send((ticket, responses));
}

#[test]
fn an_attempt_that_was_frozen_on_its_way_is_not_begun() {
    use crate::ids::{ExternalId, TaskId};

    let task = TaskId { stream: 0, partition: crate::Partition(0) };
    let subject = crate::guard::Subject { task, key: [1][..].into(), id: "e1".into() }.into();
    let ticket =
        Ticket { external: ExternalId(0), serial: 1, purpose: crate::guard::Purpose::Call, subjects: [subject].into() };
    let (respond, mut responses) = mpsc::unbounded_channel();
    for allowed in [Instant::now(), Instant::now() - LEASE] {
        let attempt = Attempt { ticket: ticket.clone(), future: Box::pin(async { [Response::of(Ok(7u8))].into() }) };
        futures_executor::block_on(run(attempt, allowed, respond.clone()));
    }
    assert!(matches!(
        [(); 2].map(|()| responses.try_recv().unwrap().1.remove(0)),
        [Response::Answer(_), Response::Error(_)]
    ));
}

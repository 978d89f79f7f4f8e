//! The fate of a user's test: what the provider says, and which commits fail. All else goes well, and at once.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fate::{CommitFault, Fate, Hop, Sight};
use super::world::{Pid, World};
use crate::engine::Batch;
use crate::guard::{CallError, Purpose, Response, Responses, Ticket};

/// How one attempt goes.
#[derive(Clone, Debug)]
pub struct Reply {
    /// `None` never comes.
    response: Option<Response>,
    pub(super) delay: Duration,
    is_for_the_batch: bool,
}

impl Reply {
    /// An answer, after 10 ms. It must have the type that the external's function returns:
    /// write `12u8` or `12.0`, not `12`.
    pub fn answer<A: Serialize + DeserializeOwned>(answer: A) -> Self {
        Self::of(Some(Response::of(Ok(answer))))
    }

    /// An error, after 10 ms.
    pub fn error(error: CallError) -> Self {
        Self::of(Some(Response::Error(error)))
    }

    /// An error for the whole batch that this item is in, after 10 ms.
    pub fn batch_error(error: CallError) -> Self {
        Self { is_for_the_batch: true, ..Self::error(error) }
    }

    /// What a look-up gives where the provider has no such call, after 10 ms.
    pub fn not_found() -> Self {
        Self::of(Some(Response::NotFound))
    }

    /// Nothing, until the attempt times out.
    pub fn hang() -> Self {
        Self::of(None)
    }

    /// The same reply, after another time.
    #[must_use]
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    fn of(response: Option<Response>) -> Self {
        Self { response, delay: Duration::from_millis(10), is_for_the_batch: false }
    }

    /// Of a request whose items get these replies. `None` never comes.
    pub(super) fn responses(replies: Vec<Self>) -> Option<Responses> {
        match replies.iter().find(|reply| reply.is_for_the_batch).and_then(|reply| reply.response.clone()) {
            Some(Response::Error(error)) => Some(Response::of_batch::<()>(Err(error), replies.len())),
            _ => replies.into_iter().map(|reply| reply.response).collect(),
        }
    }
}

type Rule = Box<dyn FnMut(&str) -> Reply>;

#[derive(Default)]
pub(super) struct Script {
    pub(super) by_id: HashMap<String, VecDeque<Reply>>,
    pub(super) otherwise: Option<Rule>,
    pub(super) calls: HashMap<String, usize>,
    pub(super) look_up: Option<Rule>,
    pub(super) look_ups: HashMap<String, usize>,
    /// The ids of each request.
    pub(super) requests: Vec<Vec<String>>,
    pub(super) commit_faults: VecDeque<CommitFault>,
}

impl Fate for Script {
    fn delay(&mut self, hop: Hop) -> Duration {
        if hop == Hop::Step { Duration::ZERO } else { Duration::from_millis(1) }
    }

    fn reply_to(&mut self, id: &str) -> Reply {
        *self.calls.entry(id.to_owned()).or_default() += 1;
        let reply = match self.by_id.get_mut(id) {
            Some(replies) if replies.len() > 1 => replies.pop_front(),
            Some(replies) => replies.front().cloned(),
            None => self.otherwise.as_mut().map(|rule| rule(id)),
        };
        reply.unwrap_or_else(|| {
            panic!(
                "the topology made a call for {id:?}, and no reply is scripted: use `answer`, `reply` or `reply_to_all`"
            )
        })
    }

    fn reply_to_look_up(&mut self, id: &str) -> Reply {
        *self.look_ups.entry(id.to_owned()).or_default() += 1;
        let reply = self.look_up.as_mut().map(|rule| rule(id));
        reply.unwrap_or_else(|| {
            panic!("the topology looked {id:?} up, and no reply is scripted: use `reply_to_look_ups`")
        })
    }

    fn witness(world: &mut World<Self>, _: Pid, sight: Sight<'_>) {
        if let Sight::Called(Ticket { purpose: Purpose::Call, subjects, .. }) = sight {
            world.fate.requests.push(subjects.iter().map(|subject| subject.id.clone()).collect());
        }
    }

    fn commit_fault(&mut self, batch: &Batch) -> Option<CommitFault> {
        // Users mean the commit of their records, not that of a starting position.
        let has_work = batch
            .iter()
            .any(|part| !part.outputs.is_empty() || part.logs.iter().map(|log| log.len()).sum::<usize>() > 1);
        self.commit_faults.pop_front_if(|_| has_work)
    }
}

//! One call to an external service: what it is given, and what it may say.

use std::any::Any;
use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use smallvec::SmallVec;

use super::doubt::Doubt;
use crate::ids::{ExternalId, TaskId};
use crate::record::Cause;
use crate::store::format::{self, FormatError};
use crate::store::{Key, Value};
use crate::trace::Trace;

/// What a call knows about itself.
#[derive(Clone, Debug)]
pub struct CallContext {
    pub(crate) subject: Arc<Subject>,
    pub(crate) attempt: u32,
    pub(crate) deadline: Instant,
    pub(crate) trace: Option<Arc<Trace>>,
}

impl CallContext {
    /// The id that the stream gave the call. It is the same on every attempt, also after a crash:
    /// send it along, and a provider that honours it bills a repeat only once.
    pub fn idempotency_key(&self) -> &str {
        &self.subject.id
    }

    /// 1 for the first attempt of this pass.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// When this attempt times out and its future is dropped.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// The W3C `traceparent` and `tracestate` of the record that asked, if it has valid ones. Send them as HTTP headers.
    pub fn trace_headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let state = self.trace.iter().filter_map(|it| Some(("tracestate", it.state.as_deref()?)));
        self.trace.iter().map(|it| ("traceparent", &*it.parent)).chain(state)
    }
}

/// Why a call gave no answer, named after what follows.
///
/// The sentence goes into the dead letter's headers and the log, so keep the payload out of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// It was not served and may work next time, as with no connection or a 503. Retried, and counts against the breaker.
    #[error("{0}")]
    Transient(String),
    /// The same, but the provider said how long to wait before this record's next attempt.
    #[error("{0}")]
    RetryAfter(String, Duration),
    /// Like `Transient`, but it was sent and may have been billed, as after a reset. The guard's
    /// [`in_doubt`](crate::Guard::in_doubt) says what follows, after at least this pause.
    #[error("{0}")]
    InDoubt(String, Duration),
    /// The provider asks for a pause, of this length if it said so. Retried, and slows the
    /// whole guard; does not count against the breaker.
    #[error("the provider asked for fewer calls")]
    Throttled(Option<Duration>),
    /// No call can work until somebody acts, as with expired credentials. Not retried; counts
    /// against the breaker, and the record is redriven later.
    #[error("{0}")]
    Unavailable(String),
    /// Like `Unavailable`, but the provider answered, in a form that cannot be read. So the call is in doubt.
    #[error("{0}")]
    Unusable(String),
    /// This request can never work. The record becomes a permanent dead letter.
    #[error("{0}")]
    Permanent(String),
}

impl CallError {
    /// [`CallError::Transient`], in a form that fits `map_err`.
    pub fn transient(cause: impl Display) -> Self {
        Self::Transient(cause.to_string())
    }

    /// [`CallError::Unavailable`], in a form that fits `map_err`.
    pub fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string())
    }

    /// [`CallError::InDoubt`], in a form that fits `map_err`.
    pub fn in_doubt(cause: impl Display) -> Self {
        Self::InDoubt(cause.to_string(), Duration::ZERO)
    }

    /// [`CallError::Unusable`], in a form that fits `map_err`.
    pub fn unusable(cause: impl Display) -> Self {
        Self::Unusable(cause.to_string())
    }

    /// [`CallError::Permanent`], in a form that fits `map_err`.
    pub fn permanent(cause: impl Display) -> Self {
        Self::Permanent(cause.to_string())
    }

    pub(crate) fn cause(&self) -> Cause {
        match self {
            Self::Transient(_) | Self::RetryAfter(..) | Self::InDoubt(..) => Cause::CallFailed,
            Self::Throttled(_) => Cause::Throttled,
            Self::Unavailable(_) | Self::Unusable(_) => Cause::Unavailable,
            Self::Permanent(_) => Cause::Refused,
        }
    }
}

/// What is asked. Records of one task that ask the same share a call.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Subject {
    pub(crate) task: TaskId,
    pub(crate) key: Key,
    pub(crate) id: String,
}

/// The key holds the id.
impl std::hash::Hash for Subject {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write(&self.key);
        state.write_i32(self.task.partition.0);
    }
}

/// How an attempt ended for one of its items.
#[derive(Clone, Debug)]
pub(crate) enum Response {
    /// As `format::encode` writes it.
    Answer(Value),
    /// Of a look-up.
    NotFound,
    Error(CallError),
    /// The batch was refused for good, which may be another item's fault.
    RefusedTogether,
    /// It may have been billed, and would end the same way again.
    Wasted(String),
    /// Every answer of this type would be paid for and lost.
    Unstorable(FormatError),
}

impl Response {
    /// Internal topics must take a record of twice this size.
    pub(crate) const LARGEST_ANSWER: usize = 500_000;

    pub(crate) fn of<A: Serialize + DeserializeOwned>(result: Result<A, CallError>) -> Self {
        match result.map(|answer| format::encode_checked(&answer)) {
            Ok(Ok(answer)) if answer.len() > Self::LARGEST_ANSWER => Self::Wasted(format!(
                "the answer takes {} bytes, and at most {} can be stored",
                answer.len(),
                Self::LARGEST_ANSWER
            )),
            Ok(Ok(answer)) => Self::Answer(answer),
            Ok(Err(error)) => Self::Unstorable(error),
            Err(error) => Self::Error(error),
        }
    }

    pub(crate) fn of_batch<A: Serialize + DeserializeOwned>(
        result: Result<Vec<Result<A, CallError>>, CallError>,
        items: usize,
    ) -> Responses {
        let shared = match result {
            Ok(results) if results.len() == items => return results.into_iter().map(Self::of).collect(),
            Ok(results) => {
                Self::Error(CallError::unusable(format_args!("{items} items got {} results", results.len())))
            }
            Err(CallError::Permanent(_)) if items > 1 => Self::RefusedTogether,
            Err(error) => Self::Error(error),
        };
        smallvec::smallvec![shared; items]
    }

    pub(super) fn counts_against_the_provider(&self) -> bool {
        matches!(self, Self::Error(error) if !matches!(error, CallError::Throttled(_) | CallError::Permanent(_)))
    }
}

/// One for each item.
pub(crate) type Responses = SmallVec<[Response; 1]>;

pub(crate) type AnswerFuture = Pin<Box<dyn Future<Output = Responses> + Send>>;

/// Of the type that its service takes.
pub(crate) type Request = Box<dyn Any + Send>;

pub(crate) type Items<'a> = SmallVec<[(&'a (dyn Any + Send), CallContext); 1]>;

/// A step's need for an answer that the store lacks.
pub(crate) struct Question {
    pub(crate) external: ExternalId,
    pub(crate) subject: Arc<Subject>,
    pub(crate) request: Request,
    pub(crate) doubt: Option<Doubt>,
    pub(crate) trace: Option<Arc<Trace>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Call,
    LookUp,
}

/// Names one attempt, so that a late result cannot pass for another's.
#[derive(Clone, Debug)]
pub(crate) struct Ticket {
    pub(crate) external: ExternalId,
    pub(crate) serial: u64,
    pub(crate) purpose: Purpose,
    pub(crate) subjects: SmallVec<[Arc<Subject>; 1]>,
}

impl Ticket {
    pub(crate) fn id(&self) -> (usize, u64) {
        (self.external.0, self.serial)
    }

    pub(crate) fn all_get(&self, response: Response) -> Responses {
        smallvec::smallvec![response; self.subjects.len()]
    }
}

pub(crate) struct Attempt {
    pub(crate) ticket: Ticket,
    pub(crate) future: AnswerFuture,
}

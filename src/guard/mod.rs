//! What stands between records and a provider: slots, timeouts, retries and the breaker.

mod breaker;
mod call;
mod dispatcher;
mod health;
mod policy;
mod retry;
mod window;

pub use breaker::BreakerState;
pub(crate) use call::{AnswerFuture, Attempt, Question, Response, Subject, Ticket};
pub use call::{CallContext, CallError};
pub(crate) use dispatcher::{Action, Dispatcher, Verdict};
pub(crate) use health::Lane;
pub use policy::{BreakerPolicy, Guard, RetryPolicy};

//! What stands between records and a provider: slots, rates, timeouts, retries, the breaker, and calls in doubt.

mod account;
mod breaker;
mod call;
mod congestion;
mod dispatcher;
mod doubt;
mod health;
pub(crate) mod journal;
mod load;
mod outages;
mod pacer;
mod policy;
mod retry;
mod service;
mod throttle;
mod vitals;
mod window;

pub(crate) use account::{Account, Period, Usage};
pub use account::{Bill, Weight};
pub use breaker::BreakerState;
pub(crate) use call::{Attempt, Items, Purpose, Question, Response, Responses, Subject, Ticket};
pub use call::{CallContext, CallError};
pub(crate) use dispatcher::{Action, Dispatcher, News, Note, Terms, Verdict};
pub(crate) use doubt::{Doubt, Finding};
pub(crate) use health::Lane;
pub(crate) use outages::Outages;
pub use policy::{Batching, BreakerPolicy, Guard, InDoubt, RetryPolicy, WhenOpen};
pub(crate) use service::{AttemptFn, Service};
pub(crate) use vitals::{CallMetrics, CallVitals, Holdup};

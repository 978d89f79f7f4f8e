//! What a program describes: streams, their steps, and the services they call.

mod call;
mod external;
mod plan;
mod stream;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use call::{Recall, Sourced};
pub use external::External;
pub(crate) use plan::{Facts, NamedStep, Plan, Role, StreamPlan, TopicFacts, require_name};
pub use stream::Stream;

use crate::codec::Decode;
use crate::guard::{Batching, CallContext, CallError, Guard, Service};

/// The streams of an application. Run it on Kafka with `start`, or without a broker in a
/// [`TestDriver`](crate::testing::TestDriver).
#[derive(Default)]
pub struct Topology {
    streams: Vec<stream::Finished>,
    externals: Vec<std::sync::Arc<Service>>,
}

impl Topology {
    /// A topology with no stream yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a service that streams may [`call`](Stream::call).
    ///
    /// `call` makes one attempt; `guard` does the rest. Answers are stored under `name`, so
    /// another name buys them all again.
    ///
    /// ```
    /// use std::time::Duration;
    /// use umavez::codec::Text;
    /// use umavez::{CallContext, CallError, Guard, Topology};
    ///
    /// async fn translate(text: String, call: CallContext) -> Result<String, CallError> {
    ///     let headers: Vec<_> = call.trace_headers().chain([("idempotency-key", call.idempotency_key())]).collect();
    ///     Err(CallError::transient("send the text with these headers here"))
    /// }
    ///
    /// let guard = Guard { timeout: Duration::from_secs(5), price: 0.02, cap_per_day: Some(500.0), ..Guard::default() };
    /// let mut topology = Topology::new();
    /// let translator = topology.external("translator", guard, translate);
    /// topology.stream("texts", Text).call(&translator, String::clone).map(|(_, it)| it).to("translations", Text);
    /// ```
    pub fn external<Request, Answer, Call, Attempt>(
        &self,
        name: &str,
        guard: Guard,
        call: Call,
    ) -> External<Request, Answer>
    where
        Request: Clone + Send + 'static,
        Answer: Serialize + DeserializeOwned + 'static,
        Call: Fn(Request, CallContext) -> Attempt + Send + Sync + 'static,
        Attempt: Future<Output = Result<Answer, CallError>> + Send,
    {
        External::single(name, guard, call)
    }

    /// Declares a service that takes several items in one request.
    ///
    /// `call` gives one result for each item, in their order, or an error for all. Each item is stored, retried and
    /// dead-lettered by itself, and if a whole batch is refused as permanent, each is sent again alone. The guard's
    /// slots, rate and breaker count requests, and its price and caps items.
    pub fn batch_external<Request, Answer, Call, Attempt>(
        &self,
        name: &str,
        guard: Guard,
        batching: Batching,
        call: Call,
    ) -> External<Request, Answer>
    where
        Request: Clone + Send + 'static,
        Answer: Serialize + DeserializeOwned + 'static,
        Call: Fn(Vec<(Request, CallContext)>) -> Attempt + Send + Sync + 'static,
        Attempt: Future<Output = Result<Vec<Result<Answer, CallError>>, CallError>> + Send,
    {
        External::batched(name, guard, batching, call)
    }

    /// Begins a stream of the committed records of `topic`, which must exist.
    pub fn stream<C: Decode>(&mut self, topic: impl Into<String>, codec: C) -> Stream<'_, C::Item> {
        Stream::read(self, topic.into(), codec)
    }
}

impl std::fmt::Debug for Topology {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.streams.iter().map(|stream| (&stream.outline.input, &stream.output))).finish()
    }
}

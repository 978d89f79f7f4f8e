//! What a program describes: streams, their steps, and the services they call.

mod describe;
mod external;
mod graph;
mod layout;
mod plan;
mod steps;
mod stream;
mod table;
mod window;

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use describe::Description;
pub use external::External;
pub(crate) use graph::{Holds, Routes, StorePlan};
pub(crate) use plan::{
    Inlet, InletKind, NamedStep, Plan, REPARTITION, Role, StreamPlan, is_a_kafka_name, require_name,
};
pub use steps::{Context, Recall, Sourced, Timer, Trigger};
pub use stream::{InputKey, Partitioned, Rekeyed, Stream};
pub use table::{GlobalTable, Table};
pub use window::{FixedWindows, JoinWindow, NeedsGrace, Sessions, Trailing, Window, WindowResults};

use crate::codec::Decode;
use crate::guard::{Batching, CallContext, CallError, Guard};

/// The streams and tables of an application. Run it on Kafka with `start`, or without a broker in a
/// [`TestDriver`](crate::testing::TestDriver).
#[derive(Default)]
pub struct Topology(Mutex<graph::Graph>);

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
    /// let topology = Topology::new();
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
    pub fn stream<C: Decode>(&self, topic: impl Into<String>, codec: C) -> Stream<'_, C::Item> {
        Stream::read(self, graph::Op::Stream(topic.into()), Vec::new(), codec)
    }

    /// The last value of each key in `topic`, which must be compacted, or keep its records for ever. A tombstone deletes its key.
    ///
    /// It is read from its start, whatever `start_from` says. Each task holds one partition, so a stream that joins it
    /// needs as many partitions and the same partitioner. Its store has the topic's name, and keeps the values' own bytes.
    pub fn table<C: Decode<Item: Clone>>(&self, topic: impl Into<String>, codec: C) -> Table<'_, C::Item> {
        Table::read(self, topic.into(), codec)
    }

    /// The same, with a whole copy in every instance, so that a stream can look up any key. The copy is loaded before
    /// the instance joins the group. It then follows the topic by itself, with no regard to the streams' timestamps.
    pub fn global_table<C: Decode>(&self, topic: impl Into<String>, codec: C) -> GlobalTable<'_, C::Item> {
        GlobalTable::read(self, topic.into(), codec)
    }

    /// Lets the application start without a store, table, joined input or repartition that it had, and deletes what was
    /// stored under that name. Open windows and timers go with it, and give no result.
    pub fn retire(&self, name: impl Into<String>) {
        self.graph().retired.push(name.into());
    }

    /// The steps that lead to a sink or a table.
    ///
    /// ```
    /// use umavez::codec::Text;
    ///
    /// let topology = umavez::Topology::new();
    /// topology.stream("words", Text).filter(|word| !word.is_empty()).to("kept", Text);
    /// assert_eq!(topology.describe().to_string(), "Stream 1\n   1. stream words\n   2. filter\n   3. to kept\n");
    /// assert!(topology.describe().mermaid().contains("n1 --> n2"));
    /// ```
    pub fn describe(&self) -> Description {
        Description::of(&self.graph())
    }

    fn graph(&self) -> MutexGuard<'_, graph::Graph> {
        crate::sync::lock(&self.0)
    }

    fn into_graph(self) -> graph::Graph {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the start refuse the topology unless `holds`.
    fn require(&self, holds: bool, problem: impl FnOnce() -> String) {
        self.graph().problems.extend((!holds).then(problem));
    }
}

impl std::fmt::Debug for Topology {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(&self.describe(), f)
    }
}

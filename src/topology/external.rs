//! A service outside Kafka: the user's functions, with their types erased for the guard.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::smallvec;

use crate::guard::{AttemptFn, Batching, CallContext, CallError, Guard, Items, Response, Service};
use crate::store::format;
use crate::trace::CallSpan;

/// A service that turns a `Request` into an `Answer`, made by
/// [`Topology::external`](crate::Topology::external).
pub struct External<Request, Answer> {
    pub(in crate::topology) service: Arc<Service>,
    types: PhantomData<fn(Request) -> Answer>,
}

/// A call step gives its service nothing but that service's `Request`.
fn own<Request: Clone + 'static>(
    (request, context): (&(dyn Any + Send), CallContext),
) -> Option<(Request, CallContext)> {
    Some((request.downcast_ref::<Request>()?.clone(), context))
}

fn for_one_item<Request, Call, Attempt>(name: String, call: Call, respond: fn(Attempt::Output) -> Response) -> AttemptFn
where
    Request: Clone + Send + 'static,
    Call: Fn(Request, CallContext) -> Attempt + Send + Sync + 'static,
    Attempt: Future<Output: 'static> + Send,
{
    let call = Arc::new((name, call));
    Arc::new(move |mut items: Items<'_>| {
        let (call, item) = (call.clone(), items.pop().and_then(own));
        Box::pin(async move {
            let Some((request, mut context)) = item else { return smallvec![] };
            let (name, call) = &*call;
            let span = CallSpan::begin(name, &mut context);
            // A call's future is often large. Boxed apart, it is made and freed where it runs.
            let attempt = Box::pin(call(request, context));
            let response = respond(attempt.await);
            span.into_iter().for_each(|span| span.end(&response));
            smallvec![response]
        })
    })
}

impl<Request: Clone + Send + 'static, Answer: Serialize + DeserializeOwned + 'static> External<Request, Answer> {
    fn new(name: &str, guard: Guard, batching: Batching, call: AttemptFn) -> Self {
        let show = |stored: &[u8]| serde_json::to_value(format::decode_expiring::<Answer>(stored).ok()?).ok();
        let service = Service { name: name.to_owned(), guard, batching, call, look_up: None, weigh: None, show };
        Self { service: Arc::new(service), types: PhantomData }
    }

    pub(super) fn single<Call, Attempt>(name: &str, guard: Guard, call: Call) -> Self
    where
        Call: Fn(Request, CallContext) -> Attempt + Send + Sync + 'static,
        Attempt: Future<Output = Result<Answer, CallError>> + Send,
    {
        Self::new(name, guard, Batching::NONE, for_one_item(name.to_owned(), call, Response::of))
    }

    pub(super) fn batched<Call, Attempt>(name: &str, guard: Guard, batching: Batching, call: Call) -> Self
    where
        Call: Fn(Vec<(Request, CallContext)>) -> Attempt + Send + Sync + 'static,
        Attempt: Future<Output = Result<Vec<Result<Answer, CallError>>, CallError>> + Send,
    {
        let call = Arc::new((name.to_owned(), call));
        let attempt: AttemptFn = Arc::new(move |items: Items<'_>| {
            let (call, count, mut items) =
                (call.clone(), items.len(), Vec::from_iter(items.into_iter().filter_map(own)));
            Box::pin(async move {
                let (name, call) = &*call;
                let spans: Vec<_> = items.iter_mut().map(|(_, context)| CallSpan::begin(name, context)).collect();
                let responses = Response::of_batch(call(items).await, count);
                spans.into_iter().zip(&responses).for_each(|(span, it)| span.into_iter().for_each(|span| span.end(it)));
                responses
            })
        });
        Self::new(name, guard, batching, attempt)
    }

    /// Says how to ask the provider for the answer to an earlier call, as [`InDoubt::LookUp`](crate::InDoubt::LookUp)
    /// needs. `None` means that it has no such call, and so has billed none. It must cost nothing.
    #[must_use]
    pub fn look_up_with<LookUp, Attempt>(mut self, look_up: LookUp) -> Self
    where
        LookUp: Fn(Request, CallContext) -> Attempt + Send + Sync + 'static,
        Attempt: Future<Output = Result<Option<Answer>, CallError>> + Send,
    {
        let respond = |found: Result<Option<Answer>, _>| found.transpose().map_or(Response::NotFound, Response::of);
        let look_up = for_one_item(format!("{} look-up", self.service.name), look_up, respond);
        Arc::make_mut(&mut self.service).look_up = Some(look_up);
        self
    }

    /// Says what each answer has cost, such as its tokens. The guard's `price` then stands only for calls in doubt, and
    /// for a weight that is negative or not a number.
    #[must_use]
    pub fn weighed_by(mut self, weigh: impl Fn(&Answer) -> f64 + Send + Sync + 'static) -> Self {
        let weigh = move |answer: &[u8]| {
            let answer = format::decode(answer).ok()?;
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| weigh(&answer))).ok()
        };
        Arc::make_mut(&mut self.service).weigh = Some(Arc::new(weigh));
        self
    }
}

impl<Request, Answer> std::fmt::Debug for External<Request, Answer> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("External").field(&self.service.name).finish()
    }
}

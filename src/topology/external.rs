//! A service outside Kafka, and the step that calls it.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::guard::{AnswerFuture, CallContext, CallError, Guard, Question, Response, Subject};
use crate::ids::ExternalId;
use crate::store::{Kind, StoreName, format};
use crate::task::{Flow, Pass, Step};

/// A service that turns a `Request` into an `Answer`, made by
/// [`Topology::external`](crate::Topology::external).
pub struct External<Request, Answer> {
    pub(super) service: Arc<Service>,
    attempt: AttemptFn<Request>,
    answer: PhantomData<fn() -> Answer>,
}

type AttemptFn<Request> = Arc<dyn Fn(Request, CallContext) -> AnswerFuture + Send + Sync>;

pub(crate) struct Service {
    pub(crate) store: StoreName,
    pub(crate) guard: Guard,
    /// Reads a stored answer for an operator.
    pub(crate) show: fn(&[u8]) -> Option<serde_json::Value>,
}

impl<Request: Send + 'static, Answer: Serialize + DeserializeOwned> External<Request, Answer> {
    pub(super) fn new<Call, Attempt>(name: &str, guard: Guard, call: Call) -> Self
    where
        Call: Fn(Request, CallContext) -> Attempt + Send + Sync + 'static,
        Attempt: Future<Output = Result<Answer, CallError>> + Send,
    {
        let call = Arc::new(call);
        let show = |stored: &[u8]| serde_json::to_value(format::decode_expiring::<Answer>(stored).ok()?).ok();
        Self {
            service: Arc::new(Service { store: StoreName::new(Kind::Answer, name), guard, show }),
            attempt: Arc::new(move |request, context| {
                let call = call.clone();
                // A call's future is often large. Boxed apart, it is made and freed where it runs.
                Box::pin(async move {
                    let attempt = Box::pin(call(request, context));
                    Response::of(attempt.await)
                })
            }),
            answer: PhantomData,
        }
    }
}

impl<Request, Answer> std::fmt::Debug for External<Request, Answer> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("External").field(&self.service.store.as_str()).finish()
    }
}

pub(super) struct CallStep<V, Answer> {
    id: ExternalId,
    service: Arc<Service>,
    attempt: AttemptFn<V>,
    next: Step<(V, Answer)>,
}

impl<V: Clone + Send + 'static, Answer: DeserializeOwned + 'static> CallStep<V, Answer> {
    pub(super) fn before(
        id: ExternalId,
        external: &External<V, Answer>,
    ) -> impl FnOnce(Step<(V, Answer)>) -> Arc<Self> + use<V, Answer> {
        let (service, attempt) = (external.service.clone(), external.attempt.clone());
        move |next| Arc::new(Self { id, service, attempt, next })
    }

    pub(super) fn run(self: &Arc<Self>, pass: &mut Pass<'_>, value: V, id: String) -> Flow {
        let Some(key) = pass.key_for_id(&self.service.store, &id)? else { return Ok(()) };
        if let Some(answer) = pass.answer(&self.service.store, &key)? {
            pass.count_cache_hit();
            return (self.next)(pass, (value, answer));
        }
        let subject = Arc::new(Subject { task: pass.task(), key, id });
        let (attempt, request) = (self.attempt.clone(), value.clone());
        let request = Box::new(move |context| attempt(request.clone(), context));
        pass.ask(Question { external: self.id, subject: subject.clone(), request });

        let step = self.clone();
        pass.park(move |pass| match pass.answer(&step.service.store, &subject.key)? {
            Some(answer) => (step.next)(pass, (value, answer)),
            // It expired while the record waited for another call.
            None => step.run(pass, value, subject.id.clone()),
        })
    }
}

//! The step that pairs a value with its answer: from the store, from a call, or from a fallback.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::guard::{Question, Service, Subject};
use crate::ids::ExternalId;
use crate::record::Failure;
use crate::store::{Kind, StoreName, Value, format};
use crate::task::{Flow, Gate, Pass, Step};
use crate::time::millis;
use crate::topology::graph::Op;
use crate::topology::{External, Stream};
use crate::trace::Trace;

/// An answer, and where it is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sourced<Answer> {
    /// The provider gave it for this id, now or earlier.
    Provider(Answer),
    /// The provider failed, and this stands in. It is not stored, so a replay makes the call.
    Fallback(Answer),
}

/// Which of a key's answers a [fallback](crate::Stream::call_or_else) is offered: the last one that meets this.
#[derive(Debug)]
pub struct Recall<Answer> {
    within: Duration,
    only: fn(&Answer) -> bool,
}

impl<Answer> Recall<Answer> {
    /// Those that were bought within this time. With none, nothing is kept for it.
    pub fn within(within: Duration) -> Self {
        Self { within, only: |_| true }
    }

    /// Of those, only the ones that `is_of_use`.
    #[must_use]
    pub fn only(self, is_of_use: fn(&Answer) -> bool) -> Self {
        Self { only: is_of_use, ..self }
    }
}

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Pairs each value with the answer that `external` gives for it.
    ///
    /// The answer is bought once for each `id` in a partition, and then comes from the store until
    /// it expires. Calls run concurrently, and outputs still keep their order per key.
    pub fn call<Answer, Id>(
        self,
        external: &External<V, Answer>,
        id: impl Fn(&V) -> Id + Send + Sync + 'static,
    ) -> Stream<'t, (V, Answer), K>
    where
        V: Clone,
        Answer: DeserializeOwned + 'static,
        Id: Into<String>,
    {
        let (index, service) = (self.topology.graph().enlist(&external.service), external.service.clone());
        self.link(Op::Call(index), move |_, next| CallStep::new(index, &service, |answer| answer, next).into_step(id))
    }

    /// Like [`call`](Self::call), with a stand-in where the record would become a transient dead letter.
    ///
    /// `fallback` gets the last answer that the record's key had, as far as `recall` allows. Where it gives
    /// `None`, the record is dead-lettered after all.
    pub fn call_or_else<Answer, Id>(
        self,
        external: &External<V, Answer>,
        id: impl Fn(&V) -> Id + Send + Sync + 'static,
        recall: Recall<Answer>,
        fallback: impl Fn(&V, Option<Answer>) -> Option<Answer> + Send + Sync + 'static,
    ) -> Stream<'t, (V, Sourced<Answer>), K>
    where
        V: Clone,
        Answer: DeserializeOwned + 'static,
        Id: Into<String>,
    {
        let (index, service) = (self.topology.graph().enlist(&external.service), external.service.clone());
        self.link(Op::Call(index), move |_, next| {
            CallStep::new(index, &service, Sourced::Provider, next)
                .or_else(&service, recall, Box::new(fallback))
                .into_step(id)
        })
    }
}

type Substitute<V, Answer> = Box<dyn Fn(&V, Option<Answer>) -> Option<Answer> + Send + Sync>;

/// `U` is what the next step gets beside the value.
struct CallStep<V, Answer, U> {
    id: ExternalId,
    answers: StoreName,
    /// Each key's last answer, and by how long it goes before the answer itself. Only with a fallback.
    recent: Option<(StoreName, i64)>,
    is_of_use: fn(&Answer) -> bool,
    fallback: Option<Step<(V, Failure)>>,
    present: fn(Answer) -> U,
    next: Step<(V, U)>,
}

impl<V: Clone + Send + 'static, Answer: DeserializeOwned + 'static> CallStep<V, Answer, Sourced<Answer>> {
    fn or_else(self, service: &Service, recall: Recall<Answer>, substitute: Substitute<V, Answer>) -> Self {
        let (store, next) = (service.store(Kind::Recent), self.next.clone());
        let sooner_by = millis(service.guard.expiry.saturating_sub(recall.within));
        let recent = (!recall.within.is_zero()).then(|| (store.clone(), sooner_by));
        // The key's earlier records may yet bring it an answer.
        let fallback = Gate::KeysTurn.before(move |pass, (value, failure): (V, Failure)| {
            let answer = substitute(&value, pass.recall(&store)?).ok_or(failure)?;
            pass.count_fallback();
            next(pass, (value, Sourced::Fallback(answer)))
        });
        Self { recent, is_of_use: recall.only, fallback: Some(fallback), ..self }
    }
}

impl<V: Clone + Send + 'static, Answer: DeserializeOwned + 'static, U: 'static> CallStep<V, Answer, U> {
    fn new(id: ExternalId, service: &Service, present: fn(Answer) -> U, next: Step<(V, U)>) -> Self {
        Self {
            id,
            answers: service.store(Kind::Answer),
            recent: None,
            is_of_use: |_| true,
            fallback: None,
            present,
            next,
        }
    }

    fn into_step<Id: Into<String>>(self, id: impl Fn(&V) -> Id + Send + Sync + 'static) -> Step<V> {
        let step = Arc::new(self);
        Arc::new(move |pass, value| {
            let id = id(&value).into();
            step.run(pass, value, id)
        })
    }

    fn run(self: &Arc<Self>, pass: &mut Pass<'_>, value: V, id: String) -> Flow {
        let Some(key) = pass.key_for_id(&self.answers, &id)? else { return Ok(()) };
        if let Some(stored) = pass.stored(&key)? {
            pass.count_cache_hit();
            return self.go_on(pass, value, &stored, false);
        }
        let subject = Arc::new(Subject { task: pass.task(), key, id });
        let trace = Trace::of(pass.record().headers);
        pass.ask(Question {
            external: self.id,
            subject: subject.clone(),
            request: Box::new(value.clone()),
            doubt: None,
            trace,
        });

        let step = self.clone();
        pass.park(move |pass| match (pass.stored(&subject.key)?, pass.take_failure(&subject.key), &step.fallback) {
            (Some(stored), ..) => step.go_on(pass, value, &stored, true),
            (None, Some(failure), Some(fallback)) => fallback(pass, (value, failure)),
            (None, Some(failure), None) => Err(failure.into()),
            // It expired while the record waited for another call.
            (None, None, _) => step.run(pass, value, subject.id.clone()),
        })
    }

    fn go_on(&self, pass: &mut Pass<'_>, value: V, stored: &Value, is_new: bool) -> Flow {
        let answer = crate::task::read_answer(&self.answers, stored)?;
        if let Some((store, sooner_by)) = self.recent.as_ref().filter(|_| (self.is_of_use)(&answer)) {
            pass.remember(store, format::expiring_sooner(stored, *sooner_by), is_new)?;
        }
        (self.next)(pass, (value, (self.present)(answer)))
    }
}

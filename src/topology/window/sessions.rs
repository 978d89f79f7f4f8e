//! Session windows: a key's values, until it falls silent.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::series::{Entry, Shelf};
use super::{
    Emit, LateRoute, NeedsGrace, Outlets, Results, Window, WindowResults, adding, counting, event_time, has_passed,
    length, reducing, store_plan,
};
use crate::task::{Gate, Halt, Once, Pass, Skip, TimerPlan};
use crate::topology::{Partitioned, Stream};

/// Windows in which no two neighbouring values are more than a gap apart. A value between two sessions makes them one.
#[must_use = "choose `.count(name)`, `.reduce(…)` or `.aggregate(…)`"]
pub struct Sessions<'t, V> {
    input: Stream<'t, V>,
    gap: Duration,
    grace: Duration,
    late: Option<LateRoute<'t, V>>,
}

super::takes_grace!(Sessions<V>);

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Groups each key's values in sessions, which end where it has had none for more than `gap`.
    pub fn sessions(self, gap: Duration) -> NeedsGrace<Sessions<'t, V>>
    where
        K: Partitioned,
    {
        NeedsGrace(Sessions { input: self.retyped(), gap, grace: Duration::ZERO, late: None })
    }
}

impl<'t, V: Send + 'static> Sessions<'t, V> {
    /// Gives `build` the stream of the values that belong to no open session, and whose own would have closed. They are
    /// counted either way.
    pub fn late(self, build: impl FnOnce(Stream<'t, V>) + 't) -> Self {
        Self { late: Some(Box::new(build)), ..self }
    }

    /// How many values each session has, in the store `name`. Records without a key are counted and skipped.
    pub fn count(self, name: &str) -> WindowResults<'t, V, u64> {
        self.fold(name, "a count", counting, |earlier, later| earlier + later)
    }

    /// Each session's values combined. `combine` also makes two sessions one.
    pub fn reduce(self, name: &str, combine: impl Fn(V, V) -> V + Send + Sync + 'static) -> WindowResults<'t, V, V>
    where
        V: Clone + Serialize + DeserializeOwned,
    {
        let combine = Arc::new(combine);
        let merge = combine.clone();
        self.fold(name, "a reduction", reducing(move |all, value| combine(all, value)), move |a, b| merge(a, b))
    }

    /// For each session, `A`'s default with every value added to it. `merge` makes an earlier and a later session one.
    pub fn aggregate<A>(
        self,
        name: &str,
        add: impl Fn(&mut A, &V) + Send + Sync + 'static,
        merge: impl Fn(A, A) -> A + Send + Sync + 'static,
    ) -> WindowResults<'t, V, A>
    where
        A: Default + Clone + Serialize + DeserializeOwned + Send + 'static,
    {
        self.fold(name, "an aggregate", adding(add), merge)
    }

    fn fold<A: Clone + Serialize + DeserializeOwned + Send + 'static>(
        self,
        name: &str,
        what: &str,
        fold: impl Fn(Option<A>, &V) -> A + Send + Sync + 'static,
        merge: impl Fn(A, A) -> A + Send + Sync + 'static,
    ) -> WindowResults<'t, V, A> {
        let gap = length(self.input.topology, (name, "gap"), self.gap, 1);
        let closes_within = gap + length(self.input.topology, (name, "grace"), self.grace, 0) + 1;
        let open =
            Arc::new(Open { shelf: Shelf::new(name, 0), gap, delay: closes_within.saturating_add(self.input.lag) });
        WindowResults {
            plan: store_plan(name, format!("{what} in sessions with a gap of {gap} ms")),
            wire: Box::new(move |wiring, outlets| {
                let (outlets, once) =
                    (Arc::new(outlets), Once::new(open.shelf.timers.as_str(), wiring.precedes_a_call));
                wiring.timers.push(open.clone().closing(outlets.clone()));
                Gate::KeysTurn.before(move |pass, value| {
                    if pass.original().key.is_none() {
                        return pass.skip(Skip::Keyless);
                    }
                    let results =
                        pass.once(&once, |pass| open.add(pass, outlets.emit, |all| fold(all, &value), &merge))?;
                    outlets.send(pass, results, Some(value))
                })
            }),
            input: self.input,
            late: self.late,
            closes_within,
        }
    }
}

/// An entry's time is its session's end, and its item the start and the aggregate.
struct Open {
    shelf: Shelf,
    gap: i64,
    /// From a session's end to the stream time that closes it.
    delay: i64,
}

fn window_of<A>(session: &Entry<(i64, A)>) -> Window {
    Window { start: session.item.0, end: session.time }
}

impl Open {
    fn add<A: Clone + Serialize + DeserializeOwned>(
        &self,
        pass: &mut Pass<'_>,
        emit: Emit,
        fold: impl Fn(Option<A>) -> A,
        merge: impl Fn(A, A) -> A,
    ) -> Result<Results<A>, Halt> {
        let (time, mut sessions, mut met) = (event_time(pass)?, self.shelf.open::<(i64, A)>(pass)?, Vec::new());
        sessions.edit(pass, &(time - self.gap..=i64::MAX), |entries| {
            let before = met.len();
            met.extend(entries.extract_if(.., |it| it.time >= time - self.gap && it.item.0 <= time + self.gap));
            met.len() > before
        })?;
        if met.is_empty() && has_passed(pass, time.saturating_add(self.delay)) {
            return Ok(Results { windows: Vec::new(), is_late: true });
        }
        met.sort_by_key(window_of);
        let (own, old) = (Window { start: time, end: time }, Vec::from_iter(met.iter().map(window_of)));
        let window =
            old.iter().fold(own, |all, it| Window { start: all.start.min(it.start), end: all.end.max(it.end) });
        let aggregate = fold(met.into_iter().map(|session| session.item.1).reduce(merge));
        let mut windows = Vec::new();
        if emit == Emit::Changes {
            windows.extend(old.into_iter().filter(|_| window != own).map(|old| (old.end, old, None)));
            windows.push((window.end, window, Some(aggregate.clone())));
        }
        sessions.push(Entry { time: window.end, due: window.end, item: (window.start, aggregate) });
        sessions.save(pass).map(|()| Results { windows, is_late: false })
    }

    fn closing<V: 'static, A: Serialize + DeserializeOwned + 'static>(
        self: Arc<Self>,
        outlets: Arc<Outlets<V, A>>,
    ) -> TimerPlan {
        let once = Once::new(self.shelf.timers.as_str(), true);
        TimerPlan::new(self.shelf.timers.clone(), Some(self.delay), move |pass, time, _| {
            let windows = pass.once(&once, |pass| {
                let (mut sessions, mut closed) = (self.shelf.open::<(i64, A)>(pass)?, Vec::new());
                sessions.fire(pass, time, |session| {
                    let result = (session.time, window_of(&session), Some(session.item.1));
                    closed.extend((outlets.emit == Emit::Finals).then_some(result));
                    None
                })?;
                sessions.save(pass).map(|()| closed)
            })?;
            outlets.send(pass, Results { windows, is_late: false }, None)
        })
    }
}

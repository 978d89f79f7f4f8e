//! Steps that read and change the state of a record's key.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{Kind, StoreName};
use crate::task::{Gate, Halt, Once, Pass, Skip, Step};
use crate::topology::graph::{Holds, Op, StorePlan};
use crate::topology::{Partitioned, Stream};

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Turns each value into another, with the state that the store `name` holds for the record's
    /// key. The state is `None` at first, and leaving `None` deletes it.
    ///
    /// A key's records come one at a time, in order. Records without a key are counted and
    /// skipped. The state is stored with bincode, which has no field names: when `S` changes, take
    /// a new name.
    ///
    /// ```
    /// use umavez::codec::{Json, Text};
    ///
    /// let topology = umavez::Topology::new();
    /// topology
    ///     .stream("payments", Json::<u64>::new())
    ///     .stateful("totals", |cents, total: &mut Option<u64>| *total.insert(total.unwrap_or(0) + cents))
    ///     .to("totals", Text);
    ///
    /// let mut job = umavez::testing::TestDriver::new(topology);
    /// job.send("card-1", "100");
    /// job.send("card-1", "250");
    /// job.run_until_idle();
    /// assert_eq!(job.output()[1].text(), "350");
    /// ```
    pub fn stateful<S, U>(
        self,
        name: &str,
        step: impl Fn(V, &mut Option<S>) -> U + Send + Sync + 'static,
    ) -> Stream<'t, U>
    where
        K: Partitioned,
        S: Serialize + DeserializeOwned,
        U: 'static,
    {
        let store = StoreName::new(Kind::State, name);
        self.with_state::<S, U>(name, move |pass, value, _| pass.update_state(&store, |state| step(value, state)))
    }

    /// Like [`stateful`](Self::stateful), but a call that fails after it does not undo it. The change of state commits
    /// with the dead letter, and the redrive gets the result that the step gave then.
    ///
    /// Tables, windows, joins of streams and [`process`](Self::process) always run once in this way.
    pub fn stateful_once<S, U>(
        self,
        name: &str,
        step: impl Fn(V, &mut Option<S>) -> U + Send + Sync + 'static,
    ) -> Stream<'t, U>
    where
        K: Partitioned,
        S: Serialize + DeserializeOwned,
        U: Serialize + DeserializeOwned + 'static,
    {
        let store = StoreName::new(Kind::State, name);
        self.with_state::<S, U>(name, move |pass, value, once| {
            pass.once(once, |pass| pass.update_state(&store, |state| step(value, state)))
        })
    }

    fn with_state<S, U: 'static>(
        self,
        name: &str,
        run: impl Fn(&mut Pass<'_>, V, &Once) -> Result<Option<U>, Halt> + Send + Sync + 'static,
    ) -> Stream<'t, U> {
        let (plan, name) =
            (StorePlan::new(name, StorePlan::PLAIN, Holds::State(std::any::type_name::<S>())), name.to_owned());
        self.retyped().link(Op::Store(plan), move |wiring, next: Step<U>| {
            let once = Once::new(&name, wiring.precedes_a_call);
            Gate::KeysTurn.before(move |pass, value| match run(pass, value, &once)? {
                Some(result) => next(pass, result),
                None => pass.skip(Skip::Keyless),
            })
        })
    }
}

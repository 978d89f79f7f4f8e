//! What a topology may not do, where its types cannot say so.

use super::require_distinct;
use crate::error::{Error, require};
use crate::time::{DAY, LONGEST};
use crate::topology::graph::{NodeId, Op};
use crate::topology::layout::{Layout, Within};

const MOST_INPUTS: usize = 200;

pub(super) fn check(layout: &Layout<'_>, retired: &[String]) -> Result<(), Error> {
    require(!layout.streams.is_empty(), || "the topology has no stream; end one with `.to(topic, codec)`".into())?;
    let ops = || layout.streams.iter().flatten().map(|&id| &layout.nodes[id].op);
    let inputs = ops().filter_map(|op| if let Op::Stream(it) | Op::Table(it) = op { Some(&**it) } else { None });
    require_distinct("input topic", inputs.clone())?;
    let repartitions = ops().filter_map(|op| if let Op::Repartition(it) = op { Some(&**it) } else { None });
    require_distinct("repartition", repartitions.clone())?;
    let stores = ops().filter_map(|op| if let Op::Store(it) = op { Some(&*it.name) } else { None });
    inputs.chain(repartitions).chain(stores).try_for_each(|name| {
        require(retired.iter().all(|it| it != name), || {
            format!("{name:?} is retired, and yet in use. Give what replaces it a new name.")
        })
    })?;
    (0..layout.streams.len()).try_for_each(|stream| check_stream(layout, stream))
}

fn check_stream(layout: &Layout<'_>, stream: usize) -> Result<(), Error> {
    let (nodes, sources) = (&layout.streams[stream], layout.sources(&layout.streams[stream]));
    let ops = || nodes.iter().map(|&id| &layout.nodes[id].op);
    let (Op::Stream(input) | Op::Table(input) | Op::Repartitioned(input)) = &layout.nodes[sources[0]].op else {
        return Ok(());
    };
    let rule = |holds: bool, problem: &str| require(holds, || format!("in the stream of {input}, {problem}"));
    require_distinct("store", ops().filter_map(|op| if let Op::Store(it) = op { Some(&*it.name) } else { None }))?;
    rule(sources.len() <= MOST_INPUTS, &format!("merge and join at most {MOST_INPUTS} inputs"))?;
    require(ops().filter(|op| matches!(op, Op::Dedup(_))).count() <= 1, || {
        format!("the stream of {input} may have only one dedup step")
    })?;
    rule(ops().filter(|op| matches!(op, Op::Route(_))).count() <= 1, "route by one id only")?;
    let mut letters = ops().filter_map(|op| if let Op::DeadLettersTo(it) = op { Some(it) } else { None });
    let first = letters.next();
    rule(letters.all(|it| Some(it) == first), "name one topic for dead letters: merged and joined inputs share it")?;

    for &id in nodes {
        let comes_after = |is_meant: &dyn Fn(NodeId, &Op) -> bool| layout.before(id).any(|(id, op)| is_meant(id, op));
        match &layout.nodes[id].op {
            Op::Dedup(expiry) => {
                let problem = "move the dedup step before any call or stateful step, where records are still in order";
                rule(!comes_after(&|_, op| op.may_wait()), problem)?;
                require((DAY / 24..=LONGEST).contains(expiry), || {
                    format!("the dedup step of {input} must remember ids for 1 hour to 100 years")
                })?;
            }
            Op::TimedBy => rule(
                !comes_after(&|_, op| !matches!(op, Op::Stream(_) | Op::Plain(_) | Op::DeadLettersTo(_))),
                "move `timed_by` to the start, where only filters and maps come before it",
            )?,
            // No watermark covers a record while it is being routed.
            Op::Route(_)
                if layout
                    .after(id, Within::Stream)
                    .any(|(it, op)| matches!(op, Op::Repartition(_)) && layout.is_timed(it)) =>
            {
                rule(
                    false,
                    "a routed record would be late for the windows or timers after the repartition. In place of the route, \
                     use `key_by` with the id, and `repartition`",
                )?;
            }
            // The record takes those steps again in the partition that it is sent to.
            Op::Route(_) => rule(
                !comes_after(&|it, op| {
                    it != sources[0] && !matches!(op, Op::Plain(_) | Op::DeadLettersTo(_) | Op::TimedBy)
                }) && matches!(layout.nodes[sources[0]].op, Op::Stream(_)),
                "route at the start of the first input, where only filters and maps come before. Later on, use `key_by` \
                 and `repartition`",
            )?,
            Op::Repartitioned(name) if layout.is_timed(id) => {
                let writer = layout.stream_of(layout.nodes[id].inputs[0]);
                rule(
                    writer.is_none_or(|it| it != stream && !layout.downstream(stream).contains(&it)),
                    &format!(
                        "event time would wait for itself: the repartition {name:?} leads back to the tasks that write \
                         it. Repartition the other way into them too"
                    ),
                )?;
            }
            _ => {}
        }
    }
    Ok(())
}

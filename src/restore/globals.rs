//! Brings the copies of global tables up to the ends of their topics.

use super::{Cluster, Interrupted, READ_AT_ONCE, Span, Until};
use crate::ids::TopicId;
use crate::record::Facts;
use crate::store::Storage;
use crate::store::global::GlobalCopy;
use crate::topology::Plan;

pub(crate) fn load_globals(
    plan: &Plan,
    cluster: &mut dyn Cluster,
    storage: &dyn Storage,
    facts: &Facts,
    unix_ms: i64,
) -> Result<Vec<(TopicId, GlobalCopy)>, Interrupted> {
    let load = |topic| {
        let places: Vec<_> = facts.places(topic).collect();
        let extents = cluster.extents(&places)?;
        let mut copy = GlobalCopy::open(storage, (plan.name(topic), &facts[topic]), &extents, unix_ms)?;
        let left = copy.positions().zip(&extents).map(|((it, from), extent)| Span::new((topic, it), from..extent.end));
        let mut spans: Vec<_> = left.collect();
        for some in spans.chunks_mut(READ_AT_ONCE) {
            cluster.read(some, Until::AllAreRead, &mut |_, record| copy.add(storage, record))?;
        }
        spans.iter().for_each(|span| copy.pass_to(span.place.1, span.left.end));
        copy.write(storage, Some(unix_ms))?;
        Ok((topic, copy))
    };
    plan.globals().into_iter().map(load).collect()
}

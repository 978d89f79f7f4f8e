//! Reads dead letters for a census, on a thread of its own, so that no partition waits for it.

use std::sync::Arc;

use super::client::clients::Clients;
use super::client::patience::{Cancel, Patience};
use super::cluster::remote::Remote;
use super::{Inbox, Worker};
use crate::engine::Event;
use crate::error::Error;
use crate::restore::{Cluster, Interrupted, Span, Until};
use crate::task::Census;
use crate::topology::Plan;

/// Each partition that is being read holds a fetch in memory.
const AT_ONCE: usize = 4;

pub(super) fn start(
    plan: Arc<Plan>,
    clients: Arc<Clients>,
    inbox: Inbox,
    quit: Cancel,
) -> Result<Worker<Census>, Error> {
    Worker::start("census", move |mut census: Census| {
        let patience = Patience { cancel: quit.clone(), limit: Some(plan.config.connect_timeout) };
        let read = Remote::connect(&plan, &clients, patience).map_err(Interrupted::from).and_then(|mut cluster| {
            let read = read(&mut cluster, &mut census);
            super::discard(cluster);
            read
        });
        if let Err(Interrupted::Failed(error)) = &read {
            tracing::warn!("the dead letters are not counted yet: {error}");
        }
        inbox.report(Event::Counted(read.map_or_else(|_| Vec::new(), |()| census.finish())));
    })
}

fn read(cluster: &mut Remote, census: &mut Census) -> Result<(), Interrupted> {
    let places = census.places();
    let spans = places.iter().zip(cluster.extents(&places)?).map(|(&place, extent)| Span::new(place, extent));
    let mut spans: Vec<_> = spans.collect();
    let mut reader = |span: &Span, record: crate::Record<'_>| census.add(span.place, record);
    spans.chunks_mut(AT_ONCE).try_for_each(|some| cluster.read(some, Until::AllAreRead, &mut reader))
}

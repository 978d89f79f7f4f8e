//! Deletes what has been read of repartitions and routes, on a thread of its own.

use std::sync::Arc;

use super::Worker;
use super::client::clients::Clients;
use super::client::patience::{Cancel, Patience};
use super::cluster::topics::Admin;
use crate::error::Error;
use crate::ids::{Offset, Place};
use crate::restore::Interrupted;
use crate::topology::Plan;

pub(super) fn start(
    plan: Arc<Plan>,
    clients: Arc<Clients>,
    quit: Cancel,
) -> Result<Worker<Vec<(Place, Offset)>>, Error> {
    Worker::start("purge", move |offsets: Vec<(Place, Offset)>| {
        let patience = Patience { cancel: quit.clone(), limit: None };
        let purged = Admin::connect(&plan, &clients, &patience).map_err(Interrupted::from).and_then(|admin| {
            let purged = admin.delete_before("what has been read", &offsets);
            super::discard(admin);
            purged
        });
        if let Err(Interrupted::Failed(error)) = purged {
            tracing::warn!("a topic grows until it can be purged: {error}");
        }
    })
}

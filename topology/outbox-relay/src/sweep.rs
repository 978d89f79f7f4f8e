//! One pass over all that is pending in one snapshot of the table.
//!
//! Nothing of a sweep's position outlives it, so a row that commits late is simply in the next. Reading, publishing and
//! marking overlap, each a batch apart. When one fails, the later ones finish what they hold, which spares repeats.

use std::collections::HashSet;
use std::pin::pin;

use futures_util::TryStreamExt;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::sync::watch;

use crate::health::Health;
use crate::outlet::{Outlet, Sorted};
use crate::postgres::{Marked, Marker, Reader};
use crate::sorter::{MOST_REMEMBERED, Row, Sorter, Version, Wish};
use crate::trouble::{Kind, Trouble};

const BATCH_ROWS: usize = 5000;
const BATCH_BYTES: usize = 4 << 20;

pub(crate) struct Sweep<'a> {
    pub(crate) reader: &'a Reader,
    pub(crate) marker: &'a Marker,
    pub(crate) outlet: &'a Outlet,
    pub(crate) health: &'a Health,
    pub(crate) is_stopping: &'a watch::Receiver<bool>,
}

impl Sweep<'_> {
    /// Gives how many rows it published.
    pub(crate) async fn run(&self, sorter: &mut Sorter) -> Result<usize, Trouble> {
        let ((read, to_publish), (published, to_mark)) = (channel(1), channel(1));
        let (wish, expects_locks) = (sorter.wish(), sorter.has_unmarked());
        let (read, published, marked) = tokio::join!(
            self.read(wish, read),
            self.publish(to_publish, sorter, published),
            self.mark(to_mark, expects_locks)
        );
        sorter.note_unmarked(marked?);
        published.and_then(|count| read.map(|()| count))
    }

    async fn read(&self, wish: Wish, batches: Sender<Vec<Row>>) -> Result<(), Trouble> {
        let reading = async {
            let mut rows = pin!(self.reader.pending(wish).await?);
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(row) = rows.try_next().await? {
                bytes += row.payload.as_ref().map_or(0, Vec::len);
                batch.push(row);
                if batch.len() >= BATCH_ROWS || bytes >= BATCH_BYTES {
                    _ = batches.send(std::mem::take(&mut batch)).await;
                    bytes = 0;
                }
            }
            if !batch.is_empty() {
                _ = batches.send(batch).await;
            }
            Ok(())
        };
        let mut is_stopping = self.is_stopping.clone();
        tokio::select! {
            biased;
            _ = is_stopping.wait_for(|&it| it) => Ok(()),
            () = batches.closed() => Ok(()),
            read = reading => read,
        }
    }

    async fn publish(
        &self,
        mut batches: Receiver<Vec<Row>>,
        sorter: &mut Sorter,
        published: Sender<Sorted>,
    ) -> Result<usize, Trouble> {
        let mut count = 0;
        while let Some(rows) = batches.recv().await.filter(|_| !published.is_closed()) {
            require_room(sorter)?;
            let mut sorted = self.outlet.sort(rows, sorter).await?;
            self.health.note_stuck_rows(sorter.stuck_rows());
            if !sorted.to_publish.is_empty() {
                self.outlet.take_charge(self.marker).await?;
                let versions = self.outlet.publish(std::mem::take(&mut sorted.to_publish)).await?;
                self.health.count_published(versions.len());
                count += versions.len();
                sorted.to_mark.extend(versions);
            }
            _ = published.send(sorted).await;
        }
        Ok(count)
    }

    /// Gives the rows of which some are still pending.
    async fn mark(&self, mut batches: Receiver<Sorted>, expects_locks: bool) -> Result<HashSet<Version>, Trouble> {
        let (mut unmarked, mut was_blocked) = (HashSet::new(), false);
        while let Some(Sorted { to_mark, stuck, .. }) = batches.recv().await {
            let expects_locks = expects_locks || !unmarked.is_empty();
            while !to_mark.is_empty() {
                match self.marker.mark_published(&to_mark, expects_locks).await? {
                    Marked::All => {}
                    Marked::Some => unmarked.extend(self.marker.still_there(&to_mark).await?),
                    // A migration waits for the reader, the reader for these marks, and they and every writer for the
                    // migration. PostgreSQL cannot see that cycle.
                    Marked::Blocked => {
                        self.reader.hang_up();
                        was_blocked = true;
                        continue;
                    }
                }
                break;
            }
            for row in stuck {
                if row.is_failed {
                    self.marker.mark_failed(&row.version, &row.reason).await?;
                }
                if row.is_news {
                    self.health.report(&row);
                }
            }
            if unmarked.len() > MOST_REMEMBERED {
                let advice =
                    "Look for a transaction that has locked them, or a policy or trigger that drops the change.";
                return Err(Trouble::new(
                    Kind::Fatal,
                    format!("over {MOST_REMEMBERED} published rows stay pending. {advice}"),
                ));
            }
        }
        if was_blocked {
            Err(Trouble::new(Kind::Passing, "the table was locked, as by a migration"))
        } else {
            Ok(unmarked)
        }
    }
}

pub(crate) fn require_room(sorter: &Sorter) -> Result<(), Trouble> {
    let sentence = || format!("over {MOST_REMEMBERED} rows cannot be published, so nothing is. Mend or delete some.");
    if sorter.stuck_rows() > MOST_REMEMBERED { Err(Trouble::new(Kind::Passing, sentence())) } else { Ok(()) }
}

//! A relay's life: stand by, lead, and after any trouble begin again from nothing.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tokio::sync::watch;
use tokio::time::sleep;
use umavez::SoleWriter;

use crate::health::{Health, Standing};
use crate::outlet::Outlet;
use crate::postgres::{Marker, Reader, clean_for_ever};
use crate::settings::Settings;
use crate::sorter::Sorter;
use crate::sweep::{Sweep, require_room};
use crate::trouble::{Kind, Trouble};

const STANDBY_POLL: Duration = Duration::from_millis(250);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// How often the rows that cannot be published are looked at again.
const REVIEW: Duration = Duration::from_secs(3);

/// So many sweeps in a row that take so long to find nothing are worth a warning.
const SLOW_SWEEPS: (u32, Duration) = (5, Duration::from_millis(250));

struct Relay {
    settings: Settings,
    outlet: Outlet,
    health: Health,
    is_stopping: watch::Receiver<bool>,
}

pub(crate) async fn run(settings: Settings) -> anyhow::Result<()> {
    let termination = umavez::termination();
    let health = Health::serve(settings.listen).await.context("OUTBOX_LISTEN")?;
    let outlet = Outlet::new(SoleWriter::new(&settings.kafka).await?, settings.routes.clone());
    let (stop, is_stopping) = watch::channel(false);
    let relay = Relay { settings, outlet, health, is_stopping };
    let mut serving = pin!(relay.serve());
    tokio::select! {
        biased;
        () = termination => {}
        ended = &mut serving => return ended,
    }
    tracing::info!("stopping");
    stop.send_replace(true);
    // Only a leader can have published rows that are not marked yet.
    if relay.health.standing() != Standing::Leading {
        return Ok(());
    }
    let ended = tokio::time::timeout(STOP_TIMEOUT, serving).await;
    ended.context("the stop took too long. Rows that were not marked are published again at the next start")?
}

impl Relay {
    fn is_stopping(&self) -> bool {
        *self.is_stopping.borrow()
    }

    async fn serve(&self) -> anyhow::Result<()> {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let began = Instant::now();
            let Err(trouble) = self.term().await else { return Ok(()) };
            match trouble.kind {
                Kind::Fatal => bail!(trouble.sentence),
                Kind::Setup if !self.health.has_been_ready() => bail!(umavez::Error::Config(trouble.sentence)),
                _ => self.health.stand(Standing::Paused(trouble.sentence)),
            }
            if self.is_stopping() {
                return Ok(());
            }
            pause = if began.elapsed() > LONGEST_PAUSE { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            sleep(pause).await;
        }
    }

    /// Its end closes its sessions, and so frees the lock for a relay that has no trouble.
    async fn term(&self) -> Result<(), Trouble> {
        let Settings { database, layout, keep_published, .. } = &self.settings;
        self.outlet.give_up_charge().await?;
        self.outlet.require_the_fixed_topics().await?;
        let marker = Marker::connect(database, layout).await?;
        while !marker.try_to_lead().await? {
            self.health.stand(Standing::Standby);
            sleep(STANDBY_POLL).await;
        }
        tokio::select! {
            biased;
            led = self.lead(&marker) => led,
            trouble = marker.keep_alive() => Err(trouble),
            never = clean_for_ever(database, &marker.table, *keep_published) => match never {},
        }
    }

    async fn lead(&self, marker: &Marker) -> Result<(), Trouble> {
        let (reader, mut sorter) = (Reader::connect(&self.settings.database, &marker.table).await?, Sorter::default());
        self.outlet.take_charge(marker).await?;
        reader.failed().await?.into_iter().for_each(|(id, aggregate)| sorter.hold(id, aggregate));
        self.health.note_stuck_rows(sorter.stuck_rows());
        require_room(&sorter)?;
        self.announce(marker, &sorter);

        let Self { outlet, health, is_stopping, .. } = self;
        let sweep = Sweep { reader: &reader, marker, outlet, health, is_stopping };
        let (mut reviewed_at, mut slow_sweeps, mut stop) = (Instant::now(), 0, is_stopping.clone());
        while !self.is_stopping() {
            if sorter.stuck_rows() > 0 && reviewed_at.elapsed() >= REVIEW {
                sorter.review(&reader.still_failed(&sorter.stuck_ids()).await?);
                reviewed_at = Instant::now();
            }
            let began = Instant::now();
            let published = sweep.run(&mut sorter).await?;
            health.note_swept(began, sorter.stuck_rows());
            if published > 0 {
                continue;
            }
            slow_sweeps = if began.elapsed() > SLOW_SWEEPS.1 { slow_sweeps + 1 } else { 0 };
            if slow_sweeps == SLOW_SWEEPS.0 {
                tracing::warn!(
                    "finding that nothing is pending takes {:.1?}. Index the pending rows, as `outbox-relay schema` shows, \
                     vacuum the table, and end any transaction that has been open for long.",
                    began.elapsed()
                );
            }
            tokio::select! {
                () = reader.notified() => {}
                // Polling takes at most half of the database's time for one session.
                () = sleep(self.settings.poll_interval.max(began.elapsed().min(REVIEW))) => {}
                _ = stop.changed() => {}
            }
        }
        Ok(())
    }

    fn announce(&self, Marker { table, .. }: &Marker, sorter: &Sorter) {
        tracing::info!(table = table.name, order = table.order_in_words(), "leading");
        if table.is_ordered_by_the_start_of_transactions() {
            tracing::warn!(
                "{} is when each transaction began, so concurrent writers of one aggregate may be published out of \
                 order. Make its default clock_timestamp(), or add an identity column.",
                table.order_in_words()
            );
        }
        if sorter.stuck_rows() > 0 {
            tracing::warn!(rows = sorter.stuck_rows(), "failed rows hold back their aggregates");
        }
        self.health.stand(Standing::Leading);
    }
}

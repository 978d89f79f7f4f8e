//! Moves a task's stream time: by its records, by the tasks before it, and while it is idle. It tells the tasks after it.

use super::Task;
use super::timer_index::TimerIndex;
use super::watermark::{Standing, Teller, Watermark};
use crate::error::Error;
use crate::ids::{Partition, Source};
use crate::record::Outgoing;
use crate::time::millis;
use crate::topology::InletKind;

/// Each task writes to each partition of a repartition, so ticks are further apart where those are many.
const TICK_MS: i64 = 500;
const TICK_MS_PER_PARTITION: i64 = 25;

/// The share of the memory that all timers may take, and what one takes at most.
const TIMER_SHARE: usize = 32;
const TIMER_BYTES: usize = 128;

pub(super) struct Timing {
    /// Indexed like the stream's timers.
    pub(super) indices: Vec<TimerIndex>,
    /// Only where a repartition leads to steps on event time.
    teller: Option<Teller>,
    least_hold: i64,
    /// Since when it has read all there is.
    caught_up_at: Option<i64>,
    /// When its last record was read, and the highest time then.
    last_record: (i64, Option<i64>),
    tick_ms: i64,
    next_tick: i64,
}

impl Task {
    pub(super) fn begin_timing(&mut self, unix_ms: i64) -> Result<(), Error> {
        let (stream, facts) = (&self.plan.streams[self.id.stream], &self.filling.facts);
        if !stream.is_timed() || self.checkpoint.annex.clock.is_none() {
            (self.checkpoint.stream_time, self.checkpoint.annex.clock) =
                (None, stream.is_timed().then(Default::default));
        }
        let Some(clock) = self.checkpoint.annex.clock.as_mut() else { return Ok(()) };
        let mut holds = std::mem::take(&mut clock.holds);
        for inlet in stream.inlets.iter().filter(|inlet| inlet.is_timed) {
            let InletKind::Repartition(writer) = inlet.kind else { continue };
            let name = self.plan.name(inlet.topic);
            let mut own = holds.remove(name).unwrap_or_default();
            own.resize(facts[self.plan.streams[writer].input].partitions as usize, i64::MIN);
            clock.holds.insert(name.to_owned(), own);
        }
        let stores: usize =
            self.plan.streams.iter().map(|it| it.timers.len() * facts[it.input].partitions as usize).sum();
        let batch = (self.plan.config.memory / TIMER_SHARE / TIMER_BYTES / stores.max(1)).max(16);
        let indices = stream.timers.iter().map(|plan| TimerIndex::load(plan.store.clone(), batch, &self.bench.cache));
        let readers = stream.onward.iter().filter(|it| it.is_timed).map(|it| facts[it.topic].partitions).max();
        self.timing = Some(Timing {
            indices: indices.collect::<Result<_, _>>()?,
            teller: readers.map(|_| Teller::default()),
            least_hold: clock.least_hold(),
            caught_up_at: None,
            last_record: (unix_ms, clock.highest.max(clock.leap)),
            tick_ms: TICK_MS.max(TICK_MS_PER_PARTITION * i64::from(readers.unwrap_or(0))),
            next_tick: unix_ms,
        });
        Ok(())
    }

    pub(super) fn observe(&mut self, source: Source, timestamp: Option<i64>, own_time: Option<i64>, unix_ms: i64) {
        let time = if self.plan.streams[self.id.stream].inlet(source).has_own_time { own_time } else { timestamp };
        let (Some(clock), Some(timing), Some(time @ 0..)) = (&mut self.checkpoint.annex.clock, &mut self.timing, time)
        else {
            return;
        };
        if clock.observe(time, millis(self.plan.config.event_time.longest_leap), unix_ms) {
            timing.last_record = (unix_ms, clock.highest.max(clock.leap));
        } else {
            self.filling.report.tally.ahead += 1;
        }
        self.move_on();
    }

    pub(super) fn hear(&mut self, source: Source, Watermark { from, stream_time, hold }: Watermark) {
        let (Some(clock), Some(timing)) = (&mut self.checkpoint.annex.clock, &mut self.timing) else { return };
        let holds = clock.holds.get_mut(self.plan.name(self.plan.streams[self.id.stream].source(source)));
        let Some(own) = holds.and_then(|holds| holds.get_mut(from.0 as usize)) else { return };
        *own = hold;
        (clock.highest, timing.least_hold) = (clock.highest.max(stream_time), clock.least_hold());
        self.move_on();
    }

    fn move_on(&mut self) {
        let (Some(clock), Some(timing)) = (&self.checkpoint.annex.clock, &self.timing) else { return };
        let reached = clock.highest.min(Some(timing.least_hold)).filter(|&time| time >= 0);
        self.checkpoint.stream_time = self.checkpoint.stream_time.max(reached);
    }

    pub(crate) fn note_caught_up(&mut self, is_caught_up: bool, unix_ms: i64) {
        let Some(timing) = &mut self.timing else { return };
        timing.caught_up_at = timing.caught_up_at.or(Some(unix_ms)).filter(|_| is_caught_up);
        // Its records may all be waiting for calls, and give no other reason to commit.
        self.has_changed |= self.may_have_told_too_much() && self.unfinished(Source::Input) > 0;
    }

    fn may_have_told_too_much(&self) -> bool {
        let time = self.checkpoint.stream_time.unwrap_or(i64::MIN);
        let is_beyond = |it: &Timing| {
            it.teller.as_ref().is_some_and(|teller| teller.has_told_beyond(time.saturating_add(it.tick_ms)))
        };
        self.timing.as_ref().is_some_and(is_beyond)
    }

    fn standing(&self, timing: &Timing, unix_ms: i64) -> Standing {
        let stream_time = self.checkpoint.stream_time;
        let next_timer = self.next_timer(true).map(|(due, _)| Some(due)).filter(|&due| due <= stream_time);
        let unfinished = [self.waitlist.least_stream_time(), self.next_redo().map(|it| it.stream_time), next_timer]
            .into_iter()
            .flatten()
            .min();
        let is_idle = unfinished.is_none() && timing.caught_up_at.is_some();
        let hold = if is_idle {
            stream_time.max(Some(unix_ms.min(timing.least_hold)))
        } else {
            unfinished.unwrap_or(stream_time)
        };
        let watermark = Watermark { from: self.id.partition, stream_time, hold: hold.unwrap_or(i64::MIN) };
        let is_live = unix_ms - watermark.hold.max(0) < 10 * timing.tick_ms;
        Standing { watermark, has_nothing_to_do: is_idle, is_idle: is_idle && is_live }
    }

    /// Comes before each commit.
    pub(super) fn hold_back_downstream(&mut self, unix_ms: i64) {
        let Some(timing) = self.timing.as_ref().filter(|_| self.may_have_told_too_much()) else { return };
        let hold = self.standing(timing, unix_ms).watermark.hold;
        let retraction = self.timing.as_mut().and_then(|timing| timing.teller.as_mut()?.retract_to(hold));
        retraction.into_iter().for_each(|watermark| self.tell(watermark, unix_ms));
    }

    fn tell(&mut self, watermark: Watermark, unix_ms: i64) {
        let filling = &mut self.filling;
        filling.headers.clear();
        watermark.add_to(&mut filling.headers);
        for topic in self.plan.streams[self.id.stream].onward.iter().filter(|it| it.is_timed).map(|it| it.topic) {
            // The oldest that there is, so that it does not wait for another input's records.
            let (timestamp, headers) = (filling.facts[topic].timestamp_for(Some(1), unix_ms), filling.headers.view());
            for partition in (0..filling.facts[topic].partitions).map(Partition).map(Some) {
                filling.outputs.push(Outgoing { topic, partition, timestamp, headers, ..Outgoing::default() });
            }
        }
        self.has_changed = true;
    }

    /// Whether the tasks after it have yet to hear how far it has got.
    pub(crate) fn owes_a_watermark(&self, unix_ms: i64) -> bool {
        let owes = |it: &Timing| it.teller.as_ref().is_some_and(|teller| !teller.has_told(self.standing(it, unix_ms)));
        self.timing.as_ref().is_some_and(owes)
    }

    /// With the stream time that it has reached by then.
    fn idles_from(&self, timing: &Timing) -> Option<(i64, i64)> {
        let stream = &self.plan.streams[self.id.stream];
        let has_records = stream.inlets.iter().any(|inlet| inlet.is_timed && !inlet.is_transit());
        let is_awaited = timing.teller.is_some() || self.next_timer(true).is_some();
        let idle_after = self.plan.config.event_time.idle_after.filter(|_| has_records && is_awaited)?;
        Some((timing.caught_up_at?.max(timing.last_record.0).saturating_add(millis(idle_after)), timing.last_record.1?))
    }

    /// When the wall clock next gives it something to do.
    pub(crate) fn next_tick(&self) -> Option<i64> {
        let timing = self.timing.as_ref().filter(|_| !self.is_interim && !self.must_commit_first)?;
        let from = timing.teller.as_ref().map(|_| i64::MIN).or_else(|| Some(self.idles_from(timing)?.0));
        from.map(|from| from.max(timing.next_tick))
    }

    /// Silence is idleness only if Kafka `is_in_reach`.
    pub(crate) fn tick(&mut self, is_in_reach: bool, unix_ms: i64) {
        let Some(timing) = self.timing.as_ref().filter(|_| self.next_tick().is_some_and(|due| due <= unix_ms)) else {
            return;
        };
        if let Some((from, time)) = self.idles_from(timing).filter(|(from, _)| *from <= unix_ms) {
            let clock = self.checkpoint.annex.clock.as_mut().filter(|_| is_in_reach);
            let reached = Some(time.saturating_add(unix_ms - from).min(unix_ms));
            clock.into_iter().for_each(|clock| (clock.highest, clock.leap) = (clock.highest.max(reached), None));
            // A commit shows whether it is.
            self.has_changed |= !is_in_reach;
            self.move_on();
        }
        let standing = self.timing.as_ref().filter(|it| it.teller.is_some()).map(|it| self.standing(it, unix_ms));
        let is_in_doubt = !is_in_reach && standing.is_some_and(|it| it.has_nothing_to_do);
        self.has_changed |= is_in_doubt;
        let Some(timing) = &mut self.timing else { return };
        timing.next_tick = unix_ms + timing.tick_ms;
        let news = timing
            .teller
            .as_mut()
            .zip(standing.filter(|_| !is_in_doubt))
            .and_then(|(teller, standing)| teller.tick(standing));
        news.into_iter().for_each(|watermark| self.tell(watermark, unix_ms));
    }

    pub(crate) fn next_wall_timer(&self) -> Option<i64> {
        self.next_timer(false).map(|(due, _)| due)
    }

    pub(crate) fn stream_time(&self) -> Option<i64> {
        self.checkpoint.stream_time
    }
}

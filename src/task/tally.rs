//! Counts of records by their outcome.

/// What became of records. Only committed work is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// Records that gave at least one output.
    pub written: u64,
    /// Records of which the steps left nothing.
    pub filtered: u64,
    /// Records that a table, a window or a join took, and that gave no output of their own.
    pub stored: u64,
    /// Records that `dedup_by` dropped.
    pub duplicates: u64,
    /// Null values that were skipped.
    pub tombstones: u64,
    /// Records that a stateful step skipped for lack of a key.
    pub keyless: u64,
    /// Records that were skipped because their key or id has been erased.
    pub erased: u64,
    /// Dead letters that will be redriven.
    pub transient_letters: u64,
    /// Dead letters that will not.
    pub permanent_letters: u64,
    /// Of the above, passes that came out of the dead-letter topic.
    pub redriven: u64,
    /// Dead letters that were written back to the input.
    pub republished: u64,
    /// Calls that a stored answer, or another record's call, saved.
    pub cache_hits: u64,
    /// Of the written records, those that used a fallback.
    pub fallbacks: u64,
    /// Records that came after a window of theirs had closed.
    pub late: u64,
    /// Records whose time was too far ahead of the wall clock to move the stream time.
    pub ahead: u64,
    /// Records that were sent to the partition of their id. They get their outcome there.
    pub routed: u64,
    /// Timers that have fired, with those that write a window's final result or clear out its entries.
    pub timers: u64,
}

impl Tally {
    pub(crate) fn fields(&mut self) -> [(&'static str, &mut u64); 17] {
        [
            ("written", &mut self.written),
            ("filtered", &mut self.filtered),
            ("stored", &mut self.stored),
            ("duplicate", &mut self.duplicates),
            ("tombstone", &mut self.tombstones),
            ("keyless", &mut self.keyless),
            ("erased", &mut self.erased),
            ("transient_letter", &mut self.transient_letters),
            ("permanent_letter", &mut self.permanent_letters),
            ("umavez_redrives_total", &mut self.redriven),
            ("umavez_republished_total", &mut self.republished),
            ("umavez_cache_hits_total", &mut self.cache_hits),
            ("umavez_fallbacks_total", &mut self.fallbacks),
            ("umavez_late_records_total", &mut self.late),
            ("umavez_future_records_total", &mut self.ahead),
            ("umavez_routed_records_total", &mut self.routed),
            ("umavez_timers_total", &mut self.timers),
        ]
    }

    pub(crate) fn add(&mut self, mut other: Self) {
        for ((_, sum), (_, count)) in self.fields().into_iter().zip(other.fields()) {
            *sum += *count;
        }
    }

    pub(crate) fn since(mut self, mut before: Self) -> Self {
        self.fields().into_iter().zip(before.fields()).for_each(|((_, now), (_, before))| *now -= *before);
        self
    }

    /// Records that had no output, and were neither duplicates nor failures.
    pub(crate) fn skipped(self) -> u64 {
        self.filtered + self.tombstones + self.keyless + self.erased
    }

    pub(crate) fn finished(self) -> u64 {
        self.written + self.stored + self.duplicates + self.skipped() + self.transient_letters + self.permanent_letters
    }
}

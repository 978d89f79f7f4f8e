//! How the memory setting is shared out.

use crate::ids::Source;

#[derive(Clone, Copy)]
pub(crate) struct Budget(pub(crate) usize);

impl Budget {
    /// For each of `tasks`, so that one stuck partition cannot starve the others.
    pub(crate) fn unfinished(self, source: Source, tasks: usize) -> usize {
        let all = match source {
            Source::Input | Source::Joined(_) => self.0 / 4,
            Source::DeadLetters => self.0 / 16,
        };
        (all / tasks.max(1)).max(1)
    }

    /// For each of two: one fills while the other commits.
    pub(crate) fn batch(self) -> usize {
        self.0 / 8
    }

    pub(crate) fn cache(self) -> usize {
        self.0 / 4
    }

    /// Then the share of unfinished records is all but unused. Its other half is for the larger saves.
    pub(crate) fn cache_without_calls(self) -> usize {
        self.cache() + self.unfinished(Source::Input, 1) / 2
    }

    #[cfg(feature = "kafka")]
    pub(crate) fn rocksdb(self) -> usize {
        self.0 / 16 * 3
    }
}

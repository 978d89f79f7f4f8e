//! The local copy of the changelogs, in one RocksDB database.
//!
//! The changelogs are the log, so there is no write-ahead log. With one column family a flush holds
//! whole write batches in order, so after a crash data and positions are older, but agree.

use std::collections::BTreeSet;
use std::time::SystemTime;

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, BottommostLevelCompaction, Cache, CompactOptions, CompactionDecision, DB,
    DBCompactionStyle, DBCompressionType, ErrorKind, Options, ReadOptions, WriteBatch, WriteOptions,
};
use smallvec::SmallVec;

use super::state_dir::StateDir;
use crate::error::Error;
use crate::record::Outbox;
use crate::store::{Kind, Space, Storage, Value, Visitor, format};
use crate::time::{DAY, unix_ms};

const DATABASE: &str = "rocksdb";

/// A file in the database's folder, which asks the next start to rebuild it.
const DAMAGED: &str = "DAMAGED";

/// What compaction does with entries that are past their deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::kafka) enum Expired {
    Drop,
    /// As the changelog does, until its retention takes them.
    Keep,
}

pub(in crate::kafka) struct Rocks {
    db: DB,
    reading: ReadOptions,
    writing: WriteOptions,
    /// Last, so that the lock outlives the database.
    pub(in crate::kafka) dir: StateDir,
}

impl Rocks {
    pub(in crate::kafka) fn open(dir: StateDir, memory: usize, expired: Expired) -> Result<Self, Error> {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(memory / 2));
        // Most look-ups are for new ids, and miss.
        table.set_bloom_filter(10.0, false);
        // Filters and indexes grow with the data, so they are cut up and live within the cache.
        table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_partition_filters(true);
        table.set_cache_index_and_filter_blocks(true);
        table.set_pin_top_level_index_and_filter(true);
        table.set_pin_l0_filter_and_index_blocks_in_cache(true);
        table.set_metadata_block_size(16 << 10);

        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&table);
        // Only a ceiling, so that one save makes one file: each is flushed at once, and is about half this.
        options.set_write_buffer_size(memory);
        options.set_compression_type(DBCompressionType::Lz4);
        // Ids come in no order, and levelled compaction would rewrite a whole level for every few saves.
        options.set_compaction_style(DBCompactionStyle::Universal);
        options.set_level_zero_file_num_compaction_trigger(6);
        // Also where nothing is written, what has expired or was erased leaves the files.
        options.set_periodic_compaction_seconds(DAY.as_secs());
        options.set_max_open_files(512);
        options.set_keep_log_file_num(3);
        options.set_max_log_file_size(4 << 20);
        options.set_compaction_filter("expiry", move |_, key: &[u8], value: &[u8]| {
            let expires = expired == Expired::Drop && key.get(Space::LENGTH..).is_some_and(Kind::expires);
            if expires && format::has_expired(value, unix_ms(SystemTime::now())) {
                CompactionDecision::Remove
            } else {
                CompactionDecision::Keep
            }
        });

        let mut writing = WriteOptions::default();
        writing.disable_wal(true);
        let path = dir.path.join(DATABASE);
        let open = || DB::open(&options, &path).map_err(|error| failure(&dir, &error));
        let is_damaged = || path.join(DAMAGED).exists();
        let db = match (!is_damaged()).then(open) {
            Some(opened) if opened.is_ok() || !is_damaged() => opened,
            _ => {
                tracing::warn!(path = %path.display(), "the local state is damaged, and is rebuilt from Kafka");
                std::fs::remove_dir_all(&path).map_err(|error| {
                    Error::Disk(format!("cannot delete the damaged {}: {error}. Delete it by hand.", path.display()))
                })?;
                open()
            }
        }?;
        Ok(Self { db, reading: ReadOptions::default(), writing, dir })
    }

    /// Makes what was written survive a crash.
    pub(in crate::kafka) fn flush(&self) -> Result<(), Error> {
        self.db.flush().map_err(|error| failure(&self.dir, &error))
    }

    /// Leaves no deleted value in any file. It takes about as long as writing them all.
    pub(in crate::kafka) fn rewrite_files(&self) -> Result<(), Error> {
        let files = || -> Result<BTreeSet<_>, Error> {
            Ok(self
                .db
                .live_files()
                .map_err(|error| failure(&self.dir, &error))?
                .into_iter()
                .map(|file| file.name)
                .collect())
        };
        let before = self.flush().and_then(|()| files())?;
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
        self.db.compact_range_opt::<&[u8], &[u8]>(None, None, &options);
        // RocksDB's C interface drops the result.
        match files()?.is_disjoint(&before) {
            true => Ok(()),
            false => {
                Err(Error::Disk("RocksDB did not rewrite its files. If the disk is full, free some space.".into()))
            }
        }
    }

    /// Cuts a rewriting short. Nothing can be written after it.
    pub(in crate::kafka) fn halt(&self) {
        self.db.cancel_all_background_work(false);
    }

    fn apply(&self, batch: WriteBatch) -> Result<(), Error> {
        self.db.write_opt(batch, &self.writing).map_err(|error| failure(&self.dir, &error))
    }
}

fn failure(dir: &StateDir, error: &rocksdb::Error) -> Error {
    let path = dir.path.join(DATABASE);
    if error.kind() == ErrorKind::Corruption && std::fs::write(path.join(DAMAGED), "").is_ok() {
        return Error::Disk(format!("the local state is damaged: {error}. Start again, which rebuilds it from Kafka."));
    }
    Error::Disk(format!(
        "RocksDB failed: {error}. If the disk is full, free some space. Otherwise delete {}: it is rebuilt from Kafka.",
        path.display()
    ))
}

fn within(space: Space, key: &[u8]) -> SmallVec<[u8; 96]> {
    let mut full = SmallVec::from_slice(&space.0);
    full.extend_from_slice(key);
    full
}

impl Storage for Rocks {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Value>, Error> {
        let found =
            self.db.get_pinned_opt(within(space, key), &self.reading).map_err(|error| failure(&self.dir, &error))?;
        Ok(found.map(|value| Value::from_slice(&value)))
    }

    fn write(&self, space: Space, entries: &Outbox) -> Result<(), Error> {
        // A memtable takes sorted keys several times faster.
        let mut sorted: Vec<_> = entries.iter().map(|entry| (entry.key.unwrap_or_default(), entry.value)).collect();
        sorted.sort_unstable_by_key(|&(key, _)| key);
        let mut batch = WriteBatch::with_capacity_bytes(entries.memory());
        for (key, value) in sorted {
            match value {
                Some(value) => batch.put(within(space, key), value),
                None => batch.delete(within(space, key)),
            }
        }
        self.apply(batch)
    }

    fn scan(&self, space: Space, from: &[u8], visit: &mut Visitor<'_>) -> Result<(), Error> {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        options.set_iterate_upper_bound(within(space, &[from.first().map_or(u8::MAX, |kind| kind + 1)]).into_vec());
        let mut entries = self.db.raw_iterator_opt(options);
        entries.seek(within(space, from));
        while let Some((key, value)) = entries.item()
            && visit(&key[Space::LENGTH..], value)?.is_continue()
        {
            entries.next();
        }
        entries.status().map_err(|error| failure(&self.dir, &error))
    }

    fn wipe(&self, space: Space) -> Result<(), Error> {
        let mut batch = WriteBatch::default();
        // No kind of key has the highest byte.
        batch.delete_range(within(space, &[]), within(space, &[u8::MAX]));
        self.apply(batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Outgoing;
    use crate::store::StoreName;
    use crate::{Config, Partition};

    #[test]
    fn compaction_drops_what_has_expired_and_a_wipe_only_its_own_task() {
        let dir = tempfile::tempdir().unwrap();
        let rocks =
            Rocks::open(StateDir::lock(&Config::new("", "app", dir.path())).unwrap(), 8 << 20, Expired::Drop).unwrap();
        let [one, two] = [0, 1].map(|partition| Space::new("in", Partition(partition)));
        let key = |kind, id: &str| StoreName::new(kind, "name").key(id.as_bytes());
        let keys = [key(Kind::Answer, "old"), key(Kind::Answer, "new"), key(Kind::State, "looks old")];
        let mut entries = Outbox::default();
        for (key, deadline) in keys.iter().zip([1, i64::MAX, 1]) {
            entries.push(Outgoing {
                key: Some(key),
                value: Some(&format::with_deadline(&[1, 7], deadline)),
                ..Outgoing::default()
            });
        }
        [one, two].into_iter().for_each(|space| rocks.write(space, &entries).unwrap());
        let present = |space| keys.each_ref().map(|key| rocks.get(space, key).unwrap().is_some());

        rocks.wipe(one).unwrap();
        assert_eq!([present(one), present(two)], [[false; 3], [true; 3]]);
        rocks.rewrite_files().unwrap();
        assert_eq!(present(two), [false, true, true]);
    }
}

//! Store keys: a kind, the store's name, and the length-prefixed key, which a suffix may follow.

use smallvec::SmallVec;

use super::Log;
use crate::ids::Partition;

/// With a UUID, or in a table that is named after its topic, it needs no allocation.
pub(crate) type Key = SmallVec<[u8; 56]>;

const TIME: usize = size_of::<i64>();

/// The first byte of a key. Another layout of keys takes new numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    Checkpoint = 1,
    Answer = 2,
    Claim = 3,
    State = 4,
    /// Only on disk: how far the changelogs are reflected there.
    Positions = 5,
    /// The keyed hash of an id that was erased with its key.
    Erased = 6,
    /// Of a dead letter that was republished to the input.
    Ticket = 7,
    /// Of a call that may have been billed, by its id.
    Doubt = 8,
    /// A record key's last answer, for a fallback.
    Recent = 9,
    /// State that falls due. Between the name and the key are the number of its clock or side, and its time.
    Timed = 10,
    /// What the steps that run once gave for a record that has a dead letter.
    Memo = 11,
}

impl Kind {
    /// What is stored under a call's id.
    pub(crate) const OF_CALLS: [Self; 2] = [Self::Answer, Self::Doubt];

    /// What the topology's own stores hold.
    pub(crate) const OF_STATE: [Self; 2] = [Self::State, Self::Timed];

    pub(crate) fn of(key: &[u8]) -> Option<Self> {
        let all = [
            Self::Checkpoint,
            Self::Answer,
            Self::Claim,
            Self::State,
            Self::Positions,
            Self::Erased,
            Self::Ticket,
            Self::Doubt,
            Self::Recent,
            Self::Timed,
            Self::Memo,
        ];
        all.into_iter().find(|&kind| key.first() == Some(&(kind as u8)))
    }

    /// The key of this kind with the same name and id.
    pub(crate) fn beside(self, key: &[u8]) -> Key {
        let mut own = self.only_key();
        own.extend_from_slice(key.get(1..).unwrap_or_default());
        own
    }

    /// The key of a kind that has one entry a task.
    pub(crate) fn only_key(self) -> Key {
        Key::from_slice(&[self as u8])
    }

    pub(crate) fn log_of(key: &[u8]) -> Log {
        if Self::OF_STATE.iter().any(|&kind| key.first() == Some(&(kind as u8))) { Log::State } else { Log::Ledger }
    }

    pub(crate) fn expires(key: &[u8]) -> bool {
        matches!(
            Self::of(key),
            Some(Self::Answer | Self::Claim | Self::Erased | Self::Ticket | Self::Doubt | Self::Recent | Self::Memo)
        )
    }
}

#[derive(Clone, Debug)]
pub(crate) struct StoreName {
    name: String,
    prefix: Key,
}

impl StoreName {
    pub(crate) fn new(kind: Kind, name: &str) -> Self {
        let mut prefix = kind.only_key();
        push_prefixed(&mut prefix, name.as_bytes());
        Self { name: name.to_owned(), prefix }
    }

    /// A stream has one store of them.
    pub(crate) fn claims() -> Self {
        Self::new(Kind::Claim, "")
    }

    pub(crate) fn timed(name: &str, number: u8) -> Self {
        let mut store = Self::new(Kind::Timed, name);
        store.prefix.push(number);
        store
    }

    pub(crate) fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    /// Of a timed store. Its keys are in the order of their times.
    pub(crate) fn key_at(&self, time: i64, id: &[u8]) -> Key {
        let mut key = Key::with_capacity(self.prefix.len() + TIME + 1 + id.len());
        key.extend_from_slice(&self.prefix);
        key.extend_from_slice(&(time ^ i64::MIN).to_be_bytes());
        push_prefixed(&mut key, id);
        key
    }

    /// `None` for a key of another store.
    pub(crate) fn timer_in<'a>(&self, key: &'a [u8]) -> Option<(i64, &'a [u8])> {
        let (time, mut rest) = key.strip_prefix(&*self.prefix)?.split_first_chunk()?;
        Some((i64::from_be_bytes(*time) ^ i64::MIN, take_prefixed(&mut rest)?))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.name
    }

    pub(crate) fn key(&self, id: &[u8]) -> Key {
        let mut key = Key::with_capacity(self.prefix.len() + 1 + id.len());
        key.extend_from_slice(&self.prefix);
        push_prefixed(&mut key, id);
        key
    }

    /// No key of an id of this length lies below it, if the id is at least `from`.
    pub(super) fn first_key(&self, length: usize, from: &[u8]) -> Key {
        let mut key = self.prefix.clone();
        push_length(&mut key, length);
        key.extend_from_slice(&from[..length.min(from.len())]);
        key
    }

    /// `None` for a key of another store.
    pub(super) fn id_in<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        take_prefixed(&mut key.strip_prefix(&*self.prefix)?)
    }
}

/// The store's name, and the id or record key.
pub(crate) fn split_key(key: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut rest = key.get(1..)?;
    let name = take_prefixed(&mut rest)?;
    let mut rest = rest.get(if key[0] == Kind::Timed as u8 { 1 + TIME } else { 0 }..)?;
    Some((name, take_prefixed(&mut rest)?))
}

fn take_prefixed<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match *rest.split_off_first()? {
        u8::MAX => u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?) as usize,
        length => length.into(),
    };
    rest.split_off(..length)
}

fn push_prefixed(key: &mut Key, bytes: &[u8]) {
    push_length(key, bytes.len());
    key.extend_from_slice(bytes);
}

fn push_length(key: &mut Key, length: usize) {
    match u8::try_from(length) {
        Ok(length) if length < u8::MAX => key.push(length),
        _ => {
            key.push(u8::MAX);
            key.extend_from_slice(&(length as u32).to_be_bytes());
        }
    }
}

/// A task's range of keys in the one database that all tasks share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Space(pub(crate) [u8; Space::LENGTH]);

impl Space {
    pub(crate) const LENGTH: usize = 12;

    pub(crate) fn new(input: &str, partition: Partition) -> Self {
        let mut prefix = [0; Self::LENGTH];
        prefix[..8].copy_from_slice(&xxhash_rust::xxh3::xxh3_64(input.as_bytes()).to_be_bytes());
        prefix[8..].copy_from_slice(&partition.0.to_be_bytes());
        Self(prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_keys_never_change() {
        assert_eq!(&*StoreName::new(Kind::Answer, "risk").key(b"e1"), b"\x02\x04risk\x02e1");
        let long = StoreName::new(Kind::State, "s").key(&[7; 255]);
        assert_eq!(&long[..9], b"\x04\x01s\xff\0\0\0\xff\x07");
        assert_eq!(split_key(&long), Some((&b"s"[..], &[7; 255][..])));
        let (store, golden) = (StoreName::timed("w", 1), b"\x0a\x01w\x01\x80\0\0\0\0\0\x01\x02\x01k");
        assert_eq!((&*store.key_at(0x102, b"k"), store.timer_in(golden)), (&golden[..], Some((0x102, &b"k"[..]))));
        assert!(store.key_at(-1, b"k") < store.key_at(0, b"") && split_key(golden) == Some((b"w", b"k")));
        assert_eq!(Space::new("in", Partition(3)).0, [72, 6, 141, 138, 86, 222, 249, 166, 0, 0, 0, 3]);
    }
}

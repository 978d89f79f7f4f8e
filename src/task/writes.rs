//! The changes of state that a pass has staged.

use crate::store::{Key, Value};

/// So many are searched faster than they are indexed.
const FEW: usize = 16;

pub(super) struct Write {
    pub(super) key: Key,
    /// Empty deletes the key.
    pub(super) value: Value,
    /// A failure does not undo it.
    pub(super) is_kept: bool,
    pub(super) is_a_new_timer: bool,
}

/// Of two for one key, the later counts.
#[derive(Default)]
pub(super) struct Writes {
    list: Vec<Write>,
    index: Option<Box<Index>>,
}

/// Where each key last comes among the first `length` writes.
#[derive(Default)]
struct Index {
    places: foldhash::HashMap<Key, usize>,
    length: usize,
}

impl Writes {
    pub(super) fn last_of(&mut self, key: &Key) -> Option<&mut Write> {
        if self.list.len() <= FEW {
            return self.list.iter_mut().rfind(|write| write.key == *key);
        }
        let index = self.index.get_or_insert_default();
        let from = std::mem::replace(&mut index.length, self.list.len());
        index.places.extend(self.list[from..].iter().map(|write| Key::from_slice(&write.key)).zip(from..));
        self.list.get_mut(*index.places.get(key)?)
    }

    pub(super) fn push(&mut self, write: Write) {
        self.list.push(write);
    }

    pub(super) fn len(&self) -> usize {
        self.list.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(super) fn keep_from(&mut self, first: usize) {
        self.list[first..].iter_mut().for_each(|write| write.is_kept = true);
    }

    /// Leaves those that are kept.
    pub(super) fn undo(&mut self) {
        self.index = None;
        self.list.retain(|write| write.is_kept);
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Write> {
        self.index = None;
        self.list.drain(..)
    }

    pub(super) fn clear(&mut self) {
        drop(self.drain());
    }
}

#[test]
fn the_last_write_of_a_key_is_found_among_few_or_many_and_after_an_undo() {
    let (mut writes, key) = (Writes::default(), |number: u8| Key::from_slice(&[number % 30]));
    let last_of = |writes: &mut Writes, number| writes.last_of(&key(number)).map(|write| write.value[0]);
    for number in 0..100 {
        assert_eq!(last_of(&mut writes, number), number.checked_sub(30));
        let (value, is_kept) = (Value::from_slice(&[number]), number % 4 == 0);
        writes.push(Write { key: key(number), value, is_kept, is_a_new_timer: false });
    }
    writes.undo();
    assert_eq!([0, 1, 2].map(|number| last_of(&mut writes, number)), [Some(60), None, Some(92)]);
}

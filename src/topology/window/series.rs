//! The entries that one key has in a window, in the order they came, with one timer for the first to fall due.
//!
//! Most keys have few, and they lie in the key's one stored value. A busy key's older ones go to pages, each with about
//! as many entries as there are pages, so that a record costs the square root of their number.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::{Kind, StoreName, Value, format};
use crate::task::{Halt, Pass, storable};
use crate::time::overlap;

const LEAST_PAGE: usize = 16;
const MOST_HEAD_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct Entry<T> {
    pub(super) time: i64,
    /// When the series' timer must see it.
    pub(super) due: i64,
    pub(super) item: T,
}

#[derive(Serialize, Deserialize)]
struct Page<T> {
    number: u64,
    times: RangeInclusive<i64>,
    due: i64,
    /// Of all its items, while none has changed.
    sum: Option<T>,
}

#[derive(Serialize, Deserialize)]
struct Head<T> {
    /// The timer that is set. It may be sooner than needed, which spares moving it for each record.
    armed: Option<i64>,
    pages: Vec<Page<T>>,
    latest: Vec<Entry<T>>,
}

/// Where a step keeps a series for each key. A join has two.
pub(super) struct Shelf {
    state: StoreName,
    pub(super) timers: StoreName,
    pub(super) side: u8,
}

pub(super) struct Series<'a, T> {
    shelf: &'a Shelf,
    head: Head<T>,
}

/// For an entry that only needs deleting: many then share one timer.
pub(super) fn soon_after(time: i64, span: i64) -> i64 {
    let step = (span / 4).max(1);
    time + (step - time % step) % step
}

impl Shelf {
    pub(super) fn new(name: &str, side: u8) -> Self {
        Self { state: StoreName::new(Kind::State, name), timers: StoreName::timed(name, side), side }
    }

    pub(super) fn open<T: DeserializeOwned>(&self, pass: &mut Pass<'_>) -> Result<Series<'_, T>, Halt> {
        let empty = || Head { armed: None, pages: Vec::new(), latest: Vec::new() };
        Ok(Series { shelf: self, head: pass.state(&self.state, &[self.side])?.unwrap_or_else(empty) })
    }

    fn suffix(&self, page: u64) -> [u8; 9] {
        let mut suffix = [self.side; 9];
        suffix[1..].copy_from_slice(&page.to_be_bytes());
        suffix
    }

    fn read_page<T: DeserializeOwned>(&self, pass: &mut Pass<'_>, page: u64) -> Result<Vec<Entry<T>>, Halt> {
        Ok(pass.state(&self.state, &self.suffix(page))?.unwrap_or_default())
    }

    /// `None` for a page with no entry, which is deleted.
    fn write_page<T: Serialize + DeserializeOwned>(
        &self,
        pass: &mut Pass<'_>,
        number: u64,
        entries: &Vec<Entry<T>>,
        sum: Option<T>,
    ) -> Result<Option<Page<T>>, Halt> {
        let stored = if entries.is_empty() { Value::new() } else { storable(&self.state, entries)? };
        pass.put_state(&self.state, &self.suffix(number), stored)?;
        let (times, due) = (entries.iter().map(|it| it.time), entries.iter().map(|it| it.due).min());
        let times = times.clone().min().zip(times.max());
        Ok(times.zip(due).map(|((first, last), due)| Page { number, times: first..=last, due, sum }))
    }
}

impl<T: Serialize + DeserializeOwned> Series<'_, T> {
    pub(super) fn push(&mut self, entry: Entry<T>) {
        self.head.latest.push(entry);
    }

    /// Shows `edit` runs of entries that include all within `times`, the oldest first. It says whether it changed one,
    /// and so does this.
    pub(super) fn edit(
        &mut self,
        pass: &mut Pass<'_>,
        times: &RangeInclusive<i64>,
        edit: impl FnMut(&mut Vec<Entry<T>>) -> bool,
    ) -> Result<bool, Halt> {
        self.edit_where(pass, |page| overlap(&page.times, times), edit)
    }

    /// Takes out the entries that the timer at `time` is for. `renew` gives back those that stay.
    pub(super) fn fire(
        &mut self,
        pass: &mut Pass<'_>,
        time: i64,
        mut renew: impl FnMut(Entry<T>) -> Option<Entry<T>>,
    ) -> Result<(), Halt> {
        self.head.armed.take_if(|armed| *armed == time);
        let edit = |entries: &mut Vec<Entry<T>>| {
            let all = std::mem::take(entries).into_iter();
            entries.extend(all.filter_map(|entry| if entry.due <= time { renew(entry) } else { Some(entry) }));
            true
        };
        self.edit_where(pass, |page| page.due <= time, edit).map(drop)
    }

    fn edit_where(
        &mut self,
        pass: &mut Pass<'_>,
        is_meant: impl Fn(&Page<T>) -> bool,
        mut edit: impl FnMut(&mut Vec<Entry<T>>) -> bool,
    ) -> Result<bool, Halt> {
        let mut has_changed = false;
        for page in std::mem::take(&mut self.head.pages) {
            let mut entries = is_meant(&page).then(|| self.shelf.read_page(pass, page.number)).transpose()?;
            match entries.take_if(&mut edit) {
                Some(entries) => {
                    has_changed = true;
                    self.head.pages.extend(self.shelf.write_page(pass, page.number, &entries, None)?);
                }
                None => self.head.pages.push(page),
            }
        }
        Ok(edit(&mut self.head.latest) | has_changed)
    }

    /// Shows `add` the items within `times` in the order they came, or their page's sum in their place.
    pub(super) fn read(
        &self,
        pass: &mut Pass<'_>,
        times: &RangeInclusive<i64>,
        mut add: impl FnMut(&T),
    ) -> Result<(), Halt> {
        let is_within = |entry: &&Entry<T>| times.contains(&entry.time);
        for page in self.head.pages.iter().filter(|page| overlap(&page.times, times)) {
            match page.sum.as_ref().filter(|_| times.contains(page.times.start()) && times.contains(page.times.end())) {
                Some(sum) => add(sum),
                None => self.shelf.read_page(pass, page.number)?.iter().filter(is_within).for_each(|it| add(&it.item)),
            }
        }
        self.head.latest.iter().filter(is_within).for_each(|entry| add(&entry.item));
        Ok(())
    }

    pub(super) fn save(self, pass: &mut Pass<'_>) -> Result<(), Halt> {
        self.save_with_sums(pass, |_| None)
    }

    pub(super) fn save_with_sums(
        self,
        pass: &mut Pass<'_>,
        sum: impl Fn(&[Entry<T>]) -> Option<T>,
    ) -> Result<(), Halt> {
        let Self { shelf, mut head } = self;
        let due = head.pages.iter().map(|page| page.due).chain(head.latest.iter().map(|entry| entry.due)).min();
        if let Some(armed) = head.armed.take_if(|armed| due.is_none_or(|due| due < *armed)) {
            pass.cancel_timer(&shelf.timers, armed)?;
        }
        let Some(due) = due else { return pass.put_state(&shelf.state, &[shelf.side], Value::new()) };
        if head.armed.is_none() {
            head.armed = Some(due);
            pass.set_timer(&shelf.timers, due, format::encode(&()).unwrap_or_default(), true)?;
        }
        let mut stored = storable(&shelf.state, &head)?;
        if head.latest.len() >= head.pages.len().max(LEAST_PAGE) || stored.len() > MOST_HEAD_BYTES {
            let (number, entries) = (head.pages.last().map_or(0, |it| it.number + 1), std::mem::take(&mut head.latest));
            head.pages.extend(shelf.write_page(pass, number, &entries, sum(&entries))?);
            stored = storable(&shelf.state, &head)?;
        }
        pass.put_state(&shelf.state, &[shelf.side], stored)
    }
}

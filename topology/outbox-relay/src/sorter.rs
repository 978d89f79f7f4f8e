//! Decides which pending rows are to be published now. It does no I/O.

use std::collections::{HashMap, HashSet};

/// The most rows that may be held, or be published and not yet marked: each is remembered.
pub(crate) const MOST_REMEMBERED: usize = 100_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Row {
    pub(crate) version: Version,
    pub(crate) aggregate: Option<String>,
    pub(crate) event_type: Option<String>,
    pub(crate) aggregate_type: Option<String>,
    pub(crate) payload: Option<Vec<u8>>,
}

/// A row as it was read. An update moves it, so marking never covers what was not published.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Version {
    /// The table's oid, or its partition's.
    pub(crate) part: u32,
    /// Its `ctid`.
    pub(crate) place: String,
    /// Empty for null.
    pub(crate) id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Publish,
    /// Kafka has it, but another transaction's lock kept it from being marked.
    OnlyMark,
    /// It cannot be published, or is behind a row of its aggregate that cannot.
    Held,
}

/// Which pending rows a sweep is to read, and how.
pub(crate) struct Wish {
    /// None of these aggregates'.
    pub(crate) but_of: Vec<String>,
    /// But these ids all the same. One that a sweep left out would be forgotten, and published again.
    pub(crate) unmarked: Vec<String>,
    /// These ids go before the rows that they tie with. Each was its aggregate's first, and mending it has changed its
    /// transaction, statement and place.
    pub(crate) first: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Sorter {
    /// The rows that cannot be published, by id and aggregate.
    stuck: HashSet<(String, Option<String>)>,
    held_aggregates: HashSet<String>,
    /// The ids that the last review let go.
    released: Vec<String>,
    /// The reasons that were logged, by id: before the last review, and since.
    reported_before: HashMap<String, String>,
    reported: HashMap<String, String>,
    unmarked: HashSet<Version>,
}

impl Sorter {
    pub(crate) fn fate(&self, row: &Row) -> Fate {
        let is_held = match &row.aggregate {
            Some(aggregate) => self.held_aggregates.contains(aggregate),
            None => !self.stuck.is_empty() && self.stuck.contains(&(row.version.id.clone(), None)),
        };
        match (self.unmarked.contains(&row.version), is_held) {
            (true, _) => Fate::OnlyMark,
            (false, true) => Fate::Held,
            (false, false) => Fate::Publish,
        }
    }

    /// The row cannot be published, so neither can the later ones of its aggregate.
    pub(crate) fn hold(&mut self, id: String, aggregate: Option<String>) {
        self.held_aggregates.extend(aggregate.clone());
        self.stuck.insert((id, aggregate));
    }

    /// False if this was said of the row before the last review, which let it go only to try it again.
    pub(crate) fn is_news(&mut self, id: &str, reason: &str) -> bool {
        self.reported.insert(id.to_owned(), reason.to_owned());
        self.reported_before.get(id).is_none_or(|said| said != reason)
    }

    /// Between sweeps. Lets go of every row but those that the table still shows as failed.
    pub(crate) fn review(&mut self, failed_ids: &HashSet<String>) {
        self.released = self.stuck.extract_if(|(id, _)| !failed_ids.contains(id)).map(|(id, _)| id).collect();
        self.held_aggregates = self.stuck.iter().filter_map(|(_, aggregate)| aggregate.clone()).collect();
        self.reported_before = std::mem::take(&mut self.reported);
        self.reported_before.retain(|id, _| !failed_ids.contains(id));
    }

    /// After each sweep, with the rows of it that may still be pending.
    pub(crate) fn note_unmarked(&mut self, versions: HashSet<Version>) {
        self.unmarked = versions;
    }

    pub(crate) fn has_unmarked(&self) -> bool {
        !self.unmarked.is_empty()
    }

    pub(crate) fn stuck_rows(&self) -> usize {
        self.stuck.len()
    }

    pub(crate) fn stuck_ids(&self) -> Vec<&str> {
        self.stuck.iter().map(|(id, _)| id.as_str()).filter(|id| !id.is_empty()).collect()
    }

    pub(crate) fn wish(&self) -> Wish {
        let unmarked = self.unmarked.iter().map(|version| version.id.clone()).collect();
        Wish { but_of: self.held_aggregates.iter().cloned().collect(), unmarked, first: self.released.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(id: &str, aggregate: Option<&str>) -> Row {
        let version = Version { part: 1, place: "(0,1)".into(), id: id.into() };
        Row { version, aggregate: aggregate.map(str::to_owned), ..Row::default() }
    }

    #[test]
    fn a_stuck_row_holds_only_its_aggregate_until_none_of_its_rows_is_failed() {
        let mut sorter = Sorter::default();
        for (id, aggregate) in [("1", Some("a")), ("2", Some("a")), ("3", None)] {
            sorter.hold(id.into(), aggregate.map(str::to_owned));
        }
        let rows = [row("4", Some("a")), row("5", Some("b")), row("3", None), row("6", None)];
        let fates = |sorter: &Sorter| rows.each_ref().map(|row| sorter.fate(row));
        assert_eq!(fates(&sorter), [Fate::Held, Fate::Publish, Fate::Held, Fate::Publish]);
        sorter.review(&["2".into()].into());
        assert_eq!(fates(&sorter), [Fate::Held, Fate::Publish, Fate::Publish, Fate::Publish]);
        sorter.review(&HashSet::new());
        assert_eq!(fates(&sorter), [Fate::Publish; 4]);
    }

    #[test]
    fn a_row_that_is_tried_again_is_reported_again_only_for_another_reason() {
        let mut sorter = Sorter::default();
        let mut try_again = |reason| {
            sorter.review(&HashSet::new());
            sorter.is_news("1", reason)
        };
        assert_eq!(["no topic", "no topic", "no topic", "too large"].map(&mut try_again), [true, false, false, true]);
    }

    #[test]
    fn a_published_row_that_could_not_be_marked_is_published_again_only_if_it_changed() {
        let (mut sorter, mut row) = (Sorter::default(), row("1", Some("a")));
        sorter.note_unmarked([row.version.clone()].into());
        assert_eq!(sorter.fate(&row), Fate::OnlyMark);
        sorter.hold("2".into(), Some("a".into()));
        assert_eq!((sorter.wish().unmarked, sorter.fate(&row)), (vec!["1".into()], Fate::OnlyMark));
        sorter.review(&HashSet::new());
        row.version.place = "(0,2)".into();
        assert_eq!(sorter.fate(&row), Fate::Publish);
    }
}

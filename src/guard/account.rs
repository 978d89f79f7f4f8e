//! What a partition's calls have cost. It is kept in the checkpoint, and the journal has what came since.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::ids::Offset;

/// Money or tokens, in the unit of [`Guard::price`](crate::Guard::price). It is exact to a millionth, so sums do not drift.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Weight(pub(crate) u64);

impl Weight {
    pub(crate) const MOST: f64 = 1e13;

    pub(crate) fn new(units: f64) -> Self {
        Self((units * 1e6).round() as u64)
    }

    /// In whole units.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_f64().fmt(f)
    }
}

/// What one service has been asked for. The provider has billed at least `paid` calls, and at most `in_doubt` more.
/// Each item of a batch counts as a call.
///
/// Under [`InDoubt::Retry`](crate::InDoubt::Retry) with no cap, it lacks the calls that a kill cut short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bill {
    /// Calls that gave an answer, at once or to a look-up.
    pub paid: u64,
    /// Of those calls together.
    pub weight: Weight,
    /// Calls that were sent and gave no answer, unless a look-up has settled them.
    pub in_doubt: i64,
    /// Calls, paid or in doubt, for an id that may have been billed before.
    pub repeated: u64,
    /// Calls that a stop or a handover gave up at its deadline. They are in doubt too.
    pub abandoned: u64,
}

impl Bill {
    pub(crate) fn add(&mut self, other: Self) {
        self.paid = self.paid.saturating_add(other.paid);
        self.weight = self.weight.plus(other.weight);
        self.in_doubt = self.in_doubt.saturating_add(other.in_doubt);
        self.repeated = self.repeated.saturating_add(other.repeated);
        self.abandoned = self.abandoned.saturating_add(other.abandoned);
    }
}

/// Of the clock in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Period {
    Hour,
    Day,
}

impl Period {
    pub(crate) const BOTH: [Self; 2] = [Self::Hour, Self::Day];

    fn millis(self) -> i64 {
        [3_600_000, 86_400_000][self as usize]
    }

    fn number(self, unix_ms: i64) -> i64 {
        unix_ms.div_euclid(self.millis())
    }

    pub(crate) fn millis_left(self, unix_ms: i64) -> u64 {
        self.millis().abs_diff(unix_ms.rem_euclid(self.millis()))
    }
}

/// What has been charged to a partition's share of a cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Spending {
    /// Counted from 1970.
    period: i64,
    weight: Weight,
}

impl Spending {
    /// The last owner's clock may have been a little ahead.
    fn counts_in(self, period: i64) -> bool {
        (period..=period.saturating_add(1)).contains(&self.period)
    }

    fn add(&mut self, other: Self) {
        if self.counts_in(other.period) {
            self.weight = self.weight.plus(other.weight);
        } else if other.weight > Weight(0) {
            *self = other;
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) bill: Bill,
    /// Indexed by period.
    spending: [Spending; 2],
}

impl Usage {
    pub(crate) fn charge(&mut self, period: Period, weight: Weight, unix_ms: i64) {
        self.spending[period as usize].add(Spending { period: period.number(unix_ms), weight });
    }

    pub(crate) fn spent(&self, period: Period, unix_ms: i64) -> Weight {
        let spending = self.spending[period as usize];
        if spending.counts_in(period.number(unix_ms)) { spending.weight } else { Weight(0) }
    }

    pub(crate) fn bill_of<'a>(accounts: impl Iterator<Item = &'a Account>, external: &str) -> Bill {
        let mut bill = Bill::default();
        accounts.for_each(|account| bill.add(account.of(external).bill));
        bill
    }

    pub(crate) fn spent_by<'a>(
        accounts: impl Iterator<Item = &'a Account>,
        external: &str,
        period: Period,
        unix_ms: i64,
    ) -> Weight {
        accounts.map(|account| account.of(external).spent(period, unix_ms)).fold(Weight(0), Weight::plus)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.bill.add(other.bill);
        self.spending.iter_mut().zip(other.spending).for_each(|(own, other)| own.add(other));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    /// `externals` reflects the journal below this offset.
    pub(crate) journal_end: Offset,
    pub(crate) externals: Vec<(String, Usage)>,
    pub(crate) cache_hits: u64,
    pub(crate) duplicates: u64,
}

impl Account {
    pub(crate) fn of(&self, external: &str) -> Usage {
        self.externals.iter().find(|(name, _)| name == external).map(|(_, usage)| *usage).unwrap_or_default()
    }

    pub(crate) fn add(&mut self, external: &str, usage: &Usage) {
        match self.externals.iter_mut().find(|(name, _)| name == external) {
            Some((_, own)) => own.add(usage),
            None => self.externals.push((external.to_owned(), *usage)),
        }
    }
}

#[test]
fn spending_begins_anew_with_its_period_and_bears_a_clock_that_was_ahead() {
    const HOUR: i64 = 3_600_000;
    let mut usage = Usage::default();
    (0..10).for_each(|_| usage.charge(Period::Hour, Weight::new(0.1), 5 * HOUR));
    usage.charge(Period::Hour, Weight::new(1.0), 5 * HOUR - 1);
    let spent = |usage: &Usage, time| usage.spent(Period::Hour, time).to_string();
    assert_eq!([HOUR, 5 * HOUR - 1, 6 * HOUR - 1, 6 * HOUR].map(|time| spent(&usage, time)), ["0", "2", "2", "0"]);
    usage.charge(Period::Hour, Weight::new(0.005), 6 * HOUR);
    assert_eq!(spent(&usage, 6 * HOUR), "0.005");
}

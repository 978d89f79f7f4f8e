//! The score of a purchase that the provider could not be asked about.

use std::time::Duration;

use serde_json::Value;

use crate::purchase::Purchase;

#[derive(Debug, PartialEq)]
pub(crate) struct Row {
    /// `None` for any.
    pub(crate) currency: Option<String>,
    pub(crate) up_to: f64,
    pub(crate) score: f64,
}

pub(crate) struct Fallback {
    /// How old a key's last score may be.
    pub(crate) recent: Duration,
    pub(crate) rows: Vec<Row>,
    pub(crate) amount_path: Vec<String>,
    pub(crate) currency_path: Vec<String>,
}

impl Fallback {
    /// Of the lowest row that takes the amount. One for the purchase's own currency goes first.
    pub(crate) fn by_amount(&self, purchase: &Purchase) -> Option<f64> {
        let field = |path| serde_json::from_str::<Value>(purchase.field(path)?).ok();
        let amount = match field(&self.amount_path)? {
            // `1.000` may be one or a thousand.
            Value::String(digits) => digits.trim().parse::<u64>().ok()? as f64,
            number => number.as_f64().filter(|&amount| amount >= 0.0)?,
        };
        let currency = field(&self.currency_path);
        let is_its_own =
            |row: &str| currency.as_ref().and_then(Value::as_str).is_some_and(|it| it.trim().eq_ignore_ascii_case(row));
        let rows = self.rows.iter().filter(|row| amount <= row.up_to && row.currency.as_deref().is_none_or(is_its_own));
        rows.min_by(|a, b| b.currency.cmp(&a.currency).then(a.up_to.total_cmp(&b.up_to))).map(|row| row.score)
    }
}

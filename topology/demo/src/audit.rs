//! Checks the promise from outside: from the topics and the provider's ledger alone.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;

use crate::kafka::Row;

/// What there is to go by.
pub struct Evidence<'a> {
    /// The purchases, in the order they were written.
    pub input: &'a [Row],
    /// The decisions.
    pub output: &'a [Row],
    /// The dead-letter topic.
    pub letters: &'a [Row],
    /// The scores billed, by event id.
    pub ledger: &'a HashMap<String, Vec<f64>>,
    /// 1, and 1 more for each replay.
    pub generations: usize,
    /// Purchases from this time on came during a replay, and may lack the generations before it.
    pub replayed_before: Option<i64>,
    /// How many calls the kills may have repeated.
    pub repeats_allowed: usize,
    /// `None` if they were off.
    pub rules: Option<Rules>,
}

/// What flags a purchase whatever its score.
#[derive(Clone, Copy)]
pub struct Rules {
    /// A card may make this many purchases in the window.
    pub velocity_limit: usize,
    /// Of the velocity rule.
    pub window_ms: i64,
    /// The one entry of the blocklist.
    pub blocked_merchant: &'static str,
}

/// What the audit found.
#[derive(Debug, Default)]
pub struct Report {
    /// Distinct purchases.
    pub events: usize,
    /// Input records that repeated one.
    pub duplicates: usize,
    /// Input records that were no purchase.
    pub malformed: usize,
    /// Purchases that were dead-lettered before they were decided.
    pub redriven: usize,
    /// Purchases that broke the velocity rule.
    pub too_fast: usize,
    /// Purchases at the blocked merchant.
    pub blocked: usize,
    /// Scores billed for an event that already had one.
    pub paid_again: usize,
    /// Each check, with what broke it.
    pub checks: BTreeMap<&'static str, Vec<String>>,
}

impl Report {
    /// Whether every check holds.
    pub fn holds(&self) -> bool {
        self.checks.values().all(Vec::is_empty)
    }

    fn check(&mut self, name: &'static str, holds: bool, culprit: impl ToString) {
        self.checks.entry(name).or_default().extend((!holds).then(|| culprit.to_string()));
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    event_id: String,
    score: Option<f64>,
    decision: Option<String>,
    merchant: Option<String>,
    velocity: Option<usize>,
}

/// What the rules must say of a purchase.
struct Due {
    velocity: usize,
    is_too_fast: bool,
    is_blocked: bool,
}

fn apply(rules: Rules, origins: &HashMap<String, &Row>) -> HashMap<String, Due> {
    let mut purchases = Vec::from_iter(origins);
    purchases.sort_by_key(|(_, row)| row.offset);
    let mut times_of_key = HashMap::<_, Vec<i64>>::new();
    let judge = |(event_id, row): (&String, &&Row)| {
        let (times, time) = (times_of_key.entry(row.key.clone()).or_default(), row.timestamp.unwrap_or(0));
        times.push(time);
        let velocity = times.iter().filter(|&&other| (0..rules.window_ms).contains(&(time - other))).count();
        let is_blocked = event(row).and_then(|it| it.merchant).is_some_and(|it| it == rules.blocked_merchant);
        (event_id.clone(), Due { velocity, is_too_fast: velocity > rules.velocity_limit, is_blocked })
    };
    purchases.into_iter().map(judge).collect()
}

fn event(row: &Row) -> Option<Event> {
    serde_json::from_str(&row.value).ok()
}

/// Of a purchase, a decision or a dead letter.
pub fn event_id(row: &Row) -> Option<String> {
    Some(event(row)?.event_id)
}

/// Runs every check. It expects the default threshold, and all work to be finished.
pub fn audit(evidence: &Evidence<'_>) -> Report {
    let mut report = Report::default();
    let mut origins = HashMap::new();
    let permanent = evidence.letters.iter().filter(|letter| letter.header("umavez.error.class") == "permanent");
    let mut parked = HashMap::<_, usize>::new();
    permanent.for_each(|letter| {
        *parked.entry((letter.partition, letter.header("__streams.errors.offset"))).or_default() += 1
    });
    for row in evidence.input {
        match event(row) {
            Some(event) if origins.contains_key(&event.event_id) => report.duplicates += 1,
            Some(event) => drop(origins.insert(event.event_id, row)),
            None => {
                report.malformed += 1;
                let letters = parked.get(&(row.partition, &*row.offset.to_string())).copied();
                report.check(
                    "each malformed record is parked once a pass",
                    letters == Some(evidence.generations),
                    row.offset,
                );
            }
        }
    }
    let redriven: HashSet<_> = evidence.letters.iter().filter_map(event_id).collect();
    let due = evidence.rules.map(|rules| apply(rules, &origins)).unwrap_or_default();
    report.too_fast = due.values().filter(|it| it.is_too_fast).count();
    report.blocked = due.values().filter(|it| it.is_blocked).count();

    let (mut decisions, mut last_of_key) = (HashMap::<_, Vec<&Row>>::new(), HashMap::new());
    for row in evidence.output {
        let found = event(row).and_then(|event| Some((*origins.get(&event.event_id)?, event)));
        report.check(
            "each decision is for a purchase, under its key",
            found.as_ref().is_some_and(|(origin, _)| origin.key == row.key),
            row.offset,
        );
        let Some((origin, Event { event_id, score, decision, velocity, .. })) = found else { continue };
        let was_paid =
            score.is_some_and(|score| evidence.ledger.get(&event_id).is_some_and(|paid| paid.contains(&score)));
        let due = due.get(&event_id);
        if let Some(due) = due {
            let name = "each purchase counts once for its card's velocity, on time";
            report.check(name, velocity == Some(due.velocity), &event_id);
        }
        let breaks_a_rule = due.is_some_and(|due| due.is_too_fast || due.is_blocked);
        let expected = if score >= Some(70.0) || breaks_a_rule { "flagged" } else { "approved" };
        report.check(
            "each decision follows a score that was paid for",
            was_paid && decision.as_deref() == Some(expected),
            &event_id,
        );
        if !redriven.contains(&event_id) {
            let before =
                last_of_key.insert((&row.key, origin.partition, row.header("umavez.generation")), origin.offset);
            report.check(
                "each card's decisions keep their order, dead letters aside",
                before < Some(origin.offset),
                &event_id,
            );
        }
        decisions.entry(event_id).or_default().push(row);
    }
    for (event_id, origin) in &origins {
        let rows = decisions.get(event_id).map_or(&[][..], Vec::as_slice);
        let generations = rows.iter().map(|row| row.header("umavez.generation").parse().ok());
        let is_late = evidence.replayed_before.is_some_and(|time| origin.timestamp >= Some(time));
        let first = if is_late { evidence.generations.saturating_sub(rows.len().max(1)) } else { 0 };
        report.check(
            "each purchase is decided once a pass",
            generations.eq((first..evidence.generations).map(Some)),
            event_id,
        );
        report.check("a replay decides the same", rows.iter().all(|row| row.value == rows[0].value), event_id);
    }

    (report.events, report.redriven) = (origins.len(), redriven.len());
    report.paid_again = evidence.ledger.values().map(|scores| scores.len().saturating_sub(1)).sum();
    let paid_again = report.paid_again;
    report.check(
        "no score is bought twice, but for calls cut short by a kill",
        paid_again <= evidence.repeats_allowed,
        paid_again,
    );
    report
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(offset: i64, value: &str) -> Row {
        let headers = [("umavez.generation".to_owned(), "0".to_owned())].into();
        Row { header_count: 0, partition: 0, offset, timestamp: None, key: "card".into(), value: value.into(), headers }
    }

    fn broken(decided: &[(&str, f64)], paid_for_b: &[f64]) -> Vec<&'static str> {
        let input = [row(0, r#"{"eventId":"a"}"#), row(1, r#"{"eventId":"b"}"#), row(2, r#"{"eventId":"a"}"#)];
        let decision = |(id, score): &(&str, f64)| {
            row(0, &format!(r#"{{"eventId":"{id}","score":{score},"decision":"approved"}}"#))
        };
        let output: Vec<_> = decided.iter().map(decision).collect();
        let ledger = [("a".to_owned(), vec![1.0]), ("b".to_owned(), paid_for_b.to_vec())].into();
        let report = audit(&Evidence {
            input: &input,
            output: &output,
            letters: &[],
            ledger: &ledger,
            generations: 1,
            replayed_before: None,
            repeats_allowed: 0,
            rules: None,
        });
        report.checks.into_iter().filter(|(_, culprits)| !culprits.is_empty()).map(|(name, _)| name).collect()
    }

    #[test]
    fn each_kind_of_breach_is_found() {
        let finds = |decided: &[(&str, f64)], paid: &[f64], breach| {
            broken(decided, paid).iter().any(|name| name.contains(breach))
        };
        let right = [("a", 1.0), ("b", 2.0)];
        assert_eq!(broken(&right, &[2.0]), [""; 0]);
        assert!(finds(&right[..1], &[2.0], "decided once"));
        assert!(finds(&[("a", 1.0), ("b", 2.0), ("b", 2.0)], &[2.0], "decided once"));
        assert!(finds(&[("b", 2.0), ("a", 1.0)], &[2.0], "order"));
        assert!(finds(&[("c", 2.0)], &[2.0], "for a purchase"));
        assert!(finds(&right, &[3.0], "paid for"));
        assert!(finds(&[("a", 1.0), ("b", 70.0)], &[70.0], "paid for"));
        assert!(finds(&right, &[2.0, 3.0], "bought twice"));
    }
}

//! The figures of a workload, as a table in Markdown.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::workloads::{RATE, Workload};

/// Of one run, or the medians of several.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) figures: Vec<(String, f64)>,
    pub(crate) breaches: BTreeSet<String>,
    /// Of the outputs of a job that has only one right answer, or else 0.
    pub(crate) digest: u64,
}

impl Outcome {
    pub(crate) fn get(&self, figure: &str) -> Option<f64> {
        self.figures.iter().find(|(name, _)| name == figure).map(|(_, value)| *value)
    }

    fn median(runs: &[Self], digest: u64) -> Self {
        let median = |(name, _): &(String, f64)| {
            let mut values = Vec::from_iter(runs.iter().filter_map(|run| run.get(name)));
            values.sort_by(f64::total_cmp);
            (name.clone(), values[values.len() / 2])
        };
        let differs = runs.iter().any(|run| run.digest != digest).then(|| "the same outputs".to_owned());
        let breaches = runs.iter().flat_map(|run| run.breaches.clone()).chain(differs).collect();
        Self { figures: runs[0].figures.iter().map(median).collect(), breaches, digest }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Table {
    name: String,
    pub(crate) about: String,
    pub(crate) goals: Vec<(String, f64)>,
    /// umavez, and then its peers.
    sides: Vec<(String, Outcome)>,
}

impl Table {
    pub(crate) fn new(workload: &Workload, sides: Vec<(&str, Vec<Outcome>)>) -> Self {
        // The peer's, so that a difference counts against umavez.
        let digest = sides.last().map_or(0, |(_, runs)| runs[0].digest);
        Self {
            name: workload.name.into(),
            about: workload.about.into(),
            goals: workload.goals.iter().map(|&(figure, goal)| (figure.into(), goal)).collect(),
            sides: sides.iter().map(|(name, runs)| (name.to_string(), Outcome::median(runs, digest))).collect(),
        }
    }

    pub(crate) fn ours(&self) -> &Outcome {
        &self.sides[0].1
    }

    /// How many times better umavez is than the best peer, even one that broke a guarantee, and that peer.
    pub(crate) fn lead(&self, figure: &str) -> Option<(f64, &str)> {
        let ours = self.ours().get(figure)?;
        let is_a_rate = figure == RATE || figure.starts_with('%');
        let over = |theirs| if is_a_rate { ours / theirs } else { theirs / ours };
        let leads = self.sides[1..].iter().filter_map(|(name, peer)| Some((over(peer.get(figure)?), &**name)));
        leads.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// Gives the latest table of every workload, by name.
    pub(crate) fn keep_in(self, file: &Path) -> anyhow::Result<BTreeMap<String, Self>> {
        let mut latest = if file.exists() { serde_json::from_slice(&std::fs::read(file)?)? } else { BTreeMap::new() };
        latest.insert(self.name.clone(), self);
        std::fs::write(file, serde_json::to_vec_pretty(&latest)?)?;
        Ok(latest)
    }
}

/// With three significant digits, or whole.
fn rounded(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize)
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_peers = self.sides.len() > 1;
        let mut row = |first: &str, cell: &dyn Fn(&(String, Outcome)) -> String, last: [String; 2]| {
            let cells = self.sides.iter().map(cell).chain(last.into_iter().filter(|_| has_peers));
            writeln!(f, "| {first} | {} |", Vec::from_iter(cells).join(" | "))
        };
        row(&format!("`{}`", self.name), &|(name, _)| name.clone(), ["Lead", "Goal"].map(String::from))?;
        row("---", &|_| "---".into(), ["---"; 2].map(String::from))?;
        for (figure, _) in &self.ours().figures {
            let goal = self.goals.iter().find(|(name, _)| name == figure).map(|(_, goal)| goal.to_string());
            let last = [self.lead(figure).map(|(lead, _)| format!("{lead:.2}")), goal].map(Option::unwrap_or_default);
            row(figure, &|(_, side)| side.get(figure).map(rounded).unwrap_or_default(), last)?;
        }
        if self.sides.iter().any(|(_, side)| !side.breaches.is_empty()) {
            row("broke", &|(_, side)| Vec::from_iter(side.breaches.clone()).join(", "), Default::default())?;
        }
        Ok(())
    }
}

#[test]
fn a_lead_is_over_the_best_peer_by_the_medians_and_other_outputs_count_against_umavez() {
    let run = |rate, cpu, digest| Outcome {
        figures: vec![(RATE.into(), rate), ("CPU".into(), cpu)],
        digest,
        ..Outcome::default()
    };
    let ours = vec![run(900.0, 1.0, 7), run(100.0, 2.0, 7), run(400.0, 9.0, 8)];
    let sides = vec![("umavez", ours), ("a", vec![run(200.0, 8.0, 7)]), ("b", vec![run(100.0, 6.0, 7)])];
    let table = Table::new(&crate::workloads::warm_up()[0], sides);
    assert_eq!([table.lead(RATE), table.lead("CPU")], [Some((2.0, "a")), Some((3.0, "b"))]);
    assert!(
        table
            .to_string()
            .ends_with("| CPU | 2.00 | 8.00 | 6.00 | 3.00 |  |\n| broke | the same outputs |  |  |  |  |\n")
    );
}

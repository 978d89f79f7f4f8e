//! Counts words. A new key needs a repartition before it can be counted, and the counts are a table, which can be
//! filtered and written out as the stream of its changes.
//!
//! `cargo run -p umavez --no-default-features --example word_count`

use std::collections::BTreeMap;

use umavez::codec::{Nullable, Text};
use umavez::testing::{Setup, TestDriver};
use umavez::{Error, Topology};

fn word_count() -> Topology {
    let topology = Topology::new();
    let counts = topology
        .stream("lines", Text)
        .flat_map(|line| Vec::from_iter(line.split_whitespace().map(str::to_lowercase)))
        .key_by(String::clone)
        // Brings each word to one partition. Without it, `count` does not compile.
        .repartition("words", Text)
        .count("word-counts");

    // A table's change is an `Option`, and `Nullable` writes `None` as a tombstone.
    counts.to_stream().to("counts", Nullable(Text));
    counts.filter(|&count| count == 1).to_stream().to("seen-once", Nullable(Text));
    topology
}

fn main() -> Result<(), Error> {
    let mut job = TestDriver::with(word_count(), Setup { partitions: 3, ..Setup::default() })?;
    job.send("line-1", "To be or not to be");
    job.send("line-2", "To sleep");
    job.try_run_until_idle()?;

    assert_eq!(show(&job, "counts"), ["be: 1 2", "not: 1", "or: 1", "sleep: 1", "to: 1 2 3"]);
    // A word that no longer passes the filter is deleted.
    assert_eq!(show(&job, "seen-once"), ["be: 1 deleted", "not: 1", "or: 1", "sleep: 1", "to: 1 deleted"]);
    Ok(())
}

/// Prints each key of a topic with its values in order, and returns those lines.
fn show(job: &TestDriver, topic: &str) -> Vec<String> {
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for record in job.records(topic) {
        let word = String::from_utf8_lossy(record.key.as_deref().unwrap_or_default()).into_owned();
        changes.entry(word).or_default().push(if record.value.is_some() { record.text() } else { "deleted".into() });
    }
    let lines = changes.iter().map(|(word, values)| format!("{word}: {}", values.join(" "))).collect();
    println!("{topic}: {lines:?}");
    lines
}

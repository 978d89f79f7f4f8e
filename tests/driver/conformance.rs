//! umavez against what Kafka Streams did with the same inputs. `tests/conformance/Recorder.java` has its topologies and
//! the files' format, and `docs/kafka-streams.md` the deliberate differences.

#![allow(clippy::unwrap_used)]

use std::fmt::Display;
use std::time::Duration;

use umavez::codec::{Nullable, Text};
use umavez::testing::{Setup, TestDriver, TestRecord};
use umavez::{Stream, Table, Topology, Window, WindowResults};

const SIZE: Duration = Duration::from_millis(20);
const GRACE: Duration = Duration::from_millis(10);

type Build = dyn for<'t> Fn(&'t Topology) -> Stream<'t, Option<String>>;

fn recorded(name: &str) -> String {
    let folder = std::env::var("UMAVEZ_RECORDED")
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance/recorded").into());
    std::fs::read_to_string(format!("{folder}/{name}.txt")).unwrap()
}

fn dash(text: Option<impl Display>) -> String {
    text.map_or("-".into(), |text| text.to_string())
}

/// What an input gave.
#[derive(Debug)]
struct Step {
    input: TestRecord,
    was_late: bool,
    /// Theirs, and ours.
    outputs: [Vec<String>; 2],
}

/// Gives each input's step with the seed and the input's line. Every third seed loses its disk now and then.
fn run(name: &str, build: &Build) -> Vec<(String, Step)> {
    let mut steps = Vec::new();
    for (seed, lines) in recorded(name).split("seed ").skip(1).enumerate() {
        let topology = Topology::new();
        build(&topology).to("out", Nullable(Text));
        let (mut job, mut seen) = (TestDriver::new(topology), 0);
        for (index, step) in lines.split("> ").skip(1).enumerate() {
            let (line, theirs) = step.split_once('\n').unwrap();
            let [topic, key, time, value] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let bytes = |text: &str| (text != "-").then(|| text.as_bytes().to_vec());
            let input =
                TestRecord { key: bytes(key), value: bytes(value), ..TestRecord::default() }.at(time.parse().unwrap());
            if seed % 3 == 2 && index % 7 == 0 {
                job.lose_disk();
            }
            let late = job.status().tally.late;
            job.send_to(topic, &input);
            job.run_until_idle();
            let text = |bytes: &Option<Vec<u8>>| dash(bytes.as_ref().map(|it| it.escape_ascii()));
            let spell = |it: &TestRecord| format!("< {} {} {}", text(&it.key), dash(it.timestamp), text(&it.value));
            let ours: Vec<_> = job.records("out").iter().skip(seen).map(spell).collect();
            seen += ours.len();
            let outputs = [theirs.lines().map(String::from).collect(), ours];
            steps.push((
                format!("{name}, seed {seed}, {line}"),
                Step { input, was_late: job.status().tally.late > late, outputs },
            ));
        }
        assert_eq!(job.dead_letters(), []);
    }
    assert!(steps.iter().filter(|(_, step)| !step.outputs[0].is_empty()).count() >= 30, "{name} shows too little");
    steps
}

fn conforms(name: &str, build: &Build) {
    run(name, build)
        .into_iter()
        .for_each(|(place, Step { outputs: [theirs, ours], .. })| assert_eq!(ours, theirs, "{place}"));
}

/// What one input closes comes in another order.
fn conforms_in_any_order(name: &str, build: &Build) {
    for (place, Step { mut outputs, .. }) in run(name, build) {
        outputs.iter_mut().for_each(|all| all.sort());
        assert_eq!(outputs[1], outputs[0], "{place}");
    }
}

/// Kafka Streams may write a value that found no partner some inputs after its window has closed.
fn conforms_no_later(name: &str, build: &Build) {
    let (mut ahead, mut last_seed) = (Vec::<(usize, String)>::new(), String::new());
    for (index, (place, Step { outputs: [theirs, ours], .. })) in run(name, build).into_iter().enumerate() {
        if std::mem::replace(&mut last_seed, seed_in(&place)) != last_seed {
            ahead.clear();
        }
        ahead.extend(ours.into_iter().map(|line| (index, line)));
        for line in theirs {
            ahead
                .remove(ahead.iter().position(|(_, own)| *own == line).unwrap_or_else(|| panic!("{place}: no {line}")));
        }
        assert!(ahead.iter().all(|(since, line)| line.contains('-') && index < since + 15), "{place}: {ahead:?}");
    }
}

fn seed_in(place: &str) -> String {
    place.split(',').nth(1).unwrap().to_owned()
}

fn left(topology: &Topology) -> Stream<'_, String> {
    topology.stream("left", Text)
}

fn changes<'t, V: Clone + Send + Display + 'static>(table: Table<'t, V>) -> Stream<'t, Option<String>> {
    table.to_stream().map(|value| value.map(|it| it.to_string()))
}

fn spell(window: Window, aggregate: Option<impl Display>) -> Option<String> {
    Some(format!("{}..{}={}", window.start, window.end, dash(aggregate)))
}

fn pair(left: Option<String>, right: Option<String>) -> Option<String> {
    Some(format!("{}+{}", dash(left), dash(right)))
}

fn append(all: &mut String, value: &impl Display) {
    all.push_str(&value.to_string());
}

#[test]
fn conformance_of_count_reduce_and_aggregate() {
    conforms("count", &|it| changes(left(it).count("n")));
    conforms("reduce", &|it| changes(left(it).reduce("n", String::max)));
    conforms("aggregate", &|it| {
        changes(left(it).aggregate("n", |all: &mut String, value| {
            append(all, value);
            all.drain(..all.len().saturating_sub(5));
        }))
    });
}

#[test]
fn conformance_of_a_tables_filter_and_map() {
    conforms("table", &|it| {
        changes(it.table("left", Text).filter(|value| &**value < "m").map(|value| value.repeat(2)))
    });
}

fn windows_conform<A: Display + Send + 'static>(
    name: &str,
    build: fn(Stream<'_, String>) -> WindowResults<'_, String, A>,
) {
    conforms(&format!("{name}_updates"), &move |it| build(left(it)).changes().map(|(window, all)| spell(window, all)));
    conforms_in_any_order(&format!("{name}_finals"), &move |it| {
        build(left(it)).finals().map(|(window, all)| spell(window, Some(all)))
    });
}

#[test]
fn conformance_of_tumbling_windows() {
    windows_conform("tumbling_count", |it| it.tumbling(SIZE).grace(GRACE).count("n"));
    windows_conform("tumbling_reduce", |it| it.tumbling(SIZE).grace(GRACE).reduce("n", String::max));
}

#[test]
fn conformance_of_hopping_windows() {
    windows_conform("hopping_aggregate", |it| {
        it.hopping(SIZE, Duration::from_millis(7)).grace(GRACE).aggregate("n", append)
    });
}

#[test]
fn conformance_of_session_windows() {
    windows_conform("session_count", |it| it.sessions(GRACE).grace(GRACE).count("n"));
    windows_conform("session_aggregate", |it| {
        it.sessions(GRACE).grace(GRACE).aggregate("n", append, |a: String, b| a + &b)
    });
}

#[test]
fn conformance_of_the_trailing_window_with_the_sliding_window_that_ends_at_the_record() {
    let build: &Build = &|it| {
        left(it).trailing(SIZE).grace(GRACE).aggregate("n", String::clone, append).map(|(_, letters)| {
            let mut letters = letters.into_bytes();
            letters.sort_unstable();
            String::from_utf8(letters).ok()
        })
    };
    let (mut late, mut compared) = (Vec::<(String, TestRecord)>::new(), 0);
    for (place, Step { input, was_late, outputs: [theirs, ours] }) in run("trailing", build) {
        // A late record counts for later ones here, and not always there.
        let seed = seed_in(&place);
        let span = input.timestamp.map(|end| end - 19)..=input.timestamp;
        if !was_late && late.iter().any(|(of, it)| *of == seed && it.key == input.key && span.contains(&it.timestamp)) {
            continue;
        }
        let end = format!("..{}=", dash(input.timestamp));
        let theirs = theirs.iter().find_map(|line| Some(line.split_once(&end)?.1));
        // They drop a record that is late or has no key, and umavez passes it on.
        let ours = ours.first().filter(|_| !was_late && input.key.is_some()).and_then(|line| line.rsplit(' ').next());
        assert_eq!(ours, theirs, "{place}");
        compared += usize::from(ours.is_some());
        late.extend(was_late.then_some((seed, input)));
    }
    assert!(late.len() >= 10 && compared >= 150);
}

#[test]
fn conformance_of_stream_table_joins() {
    conforms("stream_table_inner", &|it| left(it).join(&it.table("right", Text)).map(|(a, b)| pair(Some(a), Some(b))));
    conforms("stream_table_left", &|it| left(it).left_join(&it.table("right", Text)).map(|(a, b)| pair(Some(a), b)));
}

#[test]
fn conformance_of_global_table_joins() {
    let key = |value: &String| Some(format!("k{}", value.as_bytes()[0] % 4));
    conforms("stream_global_inner", &move |it| {
        left(it).join_global(&it.global_table("right", Text), key).map(|(a, b)| pair(Some(a), Some(b)))
    });
    conforms("stream_global_left", &move |it| {
        left(it).left_join_global(&it.global_table("right", Text), key).map(|(a, b)| pair(Some(a), b))
    });
}

#[test]
fn conformance_of_stream_stream_joins() {
    fn both(topology: &Topology) -> umavez::JoinWindow<'_, String, String> {
        left(topology).join_within(topology.stream("right", Text), GRACE).grace(GRACE)
    }
    conforms("stream_stream_inner", &|it| both(it).inner("n").map(|(a, b)| pair(Some(a), Some(b))));
    conforms_no_later("stream_stream_left", &|it| both(it).left("n").map(|(a, b)| pair(Some(a), b)));
    conforms_no_later("stream_stream_outer", &|it| both(it).outer("n").map(|(a, b)| pair(a, b)));
}

#[test]
fn conformance_of_table_table_joins() {
    fn pairs<'t, V: Clone + Send + 'static>(
        joined: Table<'t, V>,
        show: fn(V) -> Option<String>,
    ) -> Stream<'t, Option<String>> {
        joined.to_stream().map(move |it| it.and_then(show))
    }
    conforms("table_table_inner", &|it| {
        pairs(it.table("left", Text).join(&it.table("right", Text)), |(a, b)| pair(Some(a), Some(b)))
    });
    conforms("table_table_left", &|it| {
        pairs(it.table("left", Text).left_join(&it.table("right", Text)), |(a, b)| pair(Some(a), b))
    });
    conforms("table_table_outer", &|it| {
        pairs(it.table("left", Text).outer_join(&it.table("right", Text)), |(a, b)| pair(a, b))
    });
}

#[test]
fn conformance_of_a_new_keys_partition_with_javas() {
    let topology = Topology::new();
    let (straight, repartitioned) = left(&topology).key_by(String::clone).tee();
    straight.to("straight", Text);
    repartitioned.repartition("by-value", Text).to("repartitioned", Text);
    let mut job = TestDriver::with(topology, Setup { partitions: 12, ..Setup::default() }).unwrap();
    let recorded = recorded("partitions");
    let mut theirs: Vec<_> = recorded.lines().collect();
    theirs.iter().for_each(|line| job.send("any", line.split_once(' ').unwrap().0));
    job.run_until_idle();
    theirs.sort_unstable();
    for topic in ["straight", "repartitioned"] {
        let mut ours =
            Vec::from_iter(job.records(topic).iter().map(|it| format!("{} {}", it.text(), dash(it.partition))));
        ours.sort_unstable();
        assert_eq!(ours, theirs);
    }
}

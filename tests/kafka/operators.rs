//! Repartitions, windows, joins and global tables on a real broker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use umavez::codec::{Json, Nullable, Text};
use umavez::{CallContext, Config, Guard, Topology};
use umavez_demo::RUNTIME;
use umavez_demo::kafka::{Reader, Sender};
use umavez_demo::process::Service;

use crate::harness::*;

const SECOND: Duration = Duration::from_secs(1);
const CARDS: usize = 50;
const SHOPS: usize = 7;

/// A purchase's number, its card's velocity, and its shop's name.
type Sale = (usize, u64, String);

fn sales(id: &str, input: &str, output: &str) -> Topology {
    let topology = Topology::new();
    let risk = topology.external("risk", Guard::default(), |(number, _): (usize, u64), _: CallContext| async move {
        tokio::time::sleep(Duration::from_millis(if number % 500 == 0 { 1900 } else { 2 })).await;
        Ok(0u8)
    });
    let shops = topology.table(format!("{id}.shops"), Text);
    topology
        .stream(input, Json::<usize>::new())
        .dedup_by(usize::to_string)
        .trailing(3600 * SECOND)
        .grace(SECOND)
        .count("velocity")
        .call(&risk, |(number, _)| number.to_string())
        .map(|(purchase, _)| purchase)
        .key_by(|(number, _)| (number % SHOPS).to_string())
        .repartition("by-shop", Json::<(usize, u64)>::new())
        .join(&shops)
        .map(|((number, velocity), shop)| (number, velocity, shop))
        .dead_letters_to(format!("{id}.shops.dlq"))
        .tumbling(SECOND)
        .grace(5 * SECOND)
        .late(|late| late.to(format!("{id}.late"), Json::new()))
        .aggregate("sales", |all: &mut Vec<Sale>, sale| all.push(sale.clone()))
        .finals()
        .map(|(window, sales)| (window.start, sales))
        .to(output, Json::new());
    topology
}

/// The process that the next test starts and kills. Each further program would take a minute to link.
#[test]
#[ignore = "another test runs it"]
fn an_instance_of_sales() {
    let [brokers, id, input, output, dir] =
        ["BROKERS", "ID", "INPUT", "OUTPUT", "DIR"].map(|it| std::env::var(format!("SALES_{it}")).unwrap());
    tracing_subscriber::fmt().with_ansi(false).init();
    let run = async {
        sales(&id, &input, &output).start(Config::new(brokers, &id, dir)).await?.run_until(umavez::termination()).await
    };
    RUNTIME.block_on(run).unwrap();
}

fn table(app: &App, name: &str, partitions: i32, rows: impl IntoIterator<Item = (String, String)>) -> (String, Sender) {
    let topic = format!("{}.{name}", app.id);
    app.cluster.create_topic(&topic, partitions, &[("cleanup.policy", "compact")]).unwrap();
    let sender = Sender::new(app.cluster, &topic).unwrap();
    rows.into_iter().for_each(|(key, value)| sender.send(&key, value).unwrap());
    sender.flush().unwrap();
    (topic, sender)
}

#[test]
fn once_through_kills_with_a_repartition_a_join_windows_and_a_call() {
    let (app, mut random) = (App::new(4), fastrand::Rng::with_seed(1));
    table(&app, "shops", 3, (0..SHOPS).map(|shop| (shop.to_string(), format!("shop {shop}"))));
    let mut instances = [0, 1].map(|instance| {
        let (dir, arguments) =
            (app.dir.path().join(instance.to_string()), ["--ignored", "--nocapture", "an_instance_of_sales"]);
        let mut service =
            Service::new(&std::env::current_exe().unwrap(), &arguments, "SALES_", dir.with_extension("log"));
        service.set("SALES_BROKERS", &app.cluster.brokers).set("SALES_ID", &app.id).set("SALES_DIR", &dir);
        service.set("SALES_INPUT", &app.input).set("SALES_OUTPUT", &app.output).start().unwrap();
        service
    });
    let send = |numbers: std::ops::Range<usize>| {
        numbers.for_each(|number| app.sender.send(&(number % CARDS).to_string(), number.to_string()).unwrap());
        app.sender.flush().unwrap();
    };
    let (group, rounds, each) = (app.group(), 8, 1000);
    for round in 0..rounds {
        send(round * each..(round + 1) * each);
        let waiting = group.lag().unwrap();
        wait_for("a commit", || group.lag().unwrap() < waiting.max(1));
        std::thread::sleep(Duration::from_millis(random.u64(0..1500)));
        let victim = random.usize(..2);
        instances[victim].require_alive().unwrap();
        instances[victim].kill();
        match round % 4 {
            1 => _ = std::fs::remove_dir_all(app.dir.path().join(victim.to_string()).join(&app.id).join("rocksdb")),
            // Longer than the grace, while the other instance's partitions go on.
            2 => (0..7).for_each(|_| {
                send(0..CARDS);
                std::thread::sleep(SECOND);
            }),
            _ => {}
        }
        instances[victim].start().unwrap();
    }
    let mut output = Reader::new(app.cluster, &app.output).unwrap();
    let mut windows = || {
        let read = |row: &umavez_demo::kafka::Row| {
            (row.key.clone(), serde_json::from_str::<(i64, Vec<Sale>)>(&row.value).unwrap())
        };
        Vec::from_iter(output.rows().unwrap().iter().map(read))
    };
    wait_for("every window", || {
        // Duplicates move the stream time, and enter no window.
        send(0..CARDS);
        std::thread::sleep(SECOND / 2);
        instances.iter_mut().for_each(|it| it.require_alive().unwrap());
        assert_eq!(values(&app.read(&format!("{}.late", app.id), 0)), [""; 0]);
        windows().iter().map(|(_, (_, sales))| sales.len()).sum::<usize>() >= rounds * each
    });
    let windows = windows();
    let mut sales: Vec<_> = windows.iter().flat_map(|(_, (_, sales))| sales.clone()).collect();
    sales.sort();
    let expected = (0..rounds * each).map(|it| (it, (it / CARDS + 1) as u64, format!("shop {}", it % SHOPS)));
    assert_eq!(sales.iter().zip(expected).find(|(found, expected)| *found != expected), None);
    assert_eq!(
        (sales.len(), BTreeSet::from_iter(windows.iter().map(|(shop, (start, _))| (shop, start))).len()),
        (rounds * each, windows.len())
    );

    let repartition = format!("{}-by-shop-repartition", app.id);
    assert_eq!(app.cluster.extents(&repartition).unwrap().len(), 3);
    wait_for("the purge", || app.read(&repartition, 0).iter().all(|row| row.value.is_empty()));
    let changelog = app.read(&format!("{repartition}-state-changelog"), 0);
    let last: BTreeMap<_, _> = changelog.iter().map(|row| (&row.key, &row.value)).collect();
    assert_eq!(last.values().filter(|value| !value.is_empty()).count(), SHOPS);
}

#[test]
fn a_backlog_meets_each_row_as_it_was_and_other_partition_counts_are_refused() {
    let app = App::new(2);
    let joining = |topic: &str| {
        let topology = Topology::new();
        let joined = topology.stream(&app.input, Text).join(&topology.table(topic, Text));
        joined.map(|(own, row)| own == row).count("matches").to_stream().to(format!("{}.n", app.id), Nullable(Text));
        topology
    };
    let (odd, _) = table(&app, "odd", 3, []);
    assert_says(&refusal(app.try_start(joining(&odd))), &["has 3 partitions", "has 2", "repartition"]);
    app.cluster.create_topic(&app.output, 2, &[]).unwrap();
    assert_says(&refusal(app.try_start(joining(&app.output))), &["read as a table", "cleanup.policy to compact"]);

    let ((topic, rows), start) = (table(&app, "rows", 2, []), jiff::Timestamp::now().as_millisecond() - 100_000);
    // The whole stream is written before the table.
    for (sender, later_by) in [(&app.sender, 1), (&rows, 0)] {
        for step in 0..20_000 {
            let (key, value) = ((step % 10).to_string(), step.to_string());
            sender
                .send_with(|it| it.key(&*key).payload(value.as_bytes()).timestamp(start + 2 * step + later_by))
                .unwrap();
        }
        sender.flush().unwrap();
    }
    let topology = Topology::new();
    let joined = topology.stream(&app.input, Text).join(&topology.table(&topic, Text));
    joined.filter(|(own, row)| own == row).count("matches");
    let instance = app.start(topology);
    app.await_no_lag();
    let matches = RUNTIME.block_on(instance.store::<u64>("matches").unwrap().range("".., 100)).unwrap().entries;
    assert_eq!(Vec::from_iter(matches.iter().map(|(_, count)| *count)), [2000; 10]);
    let row = RUNTIME.block_on(instance.store::<Vec<u8>>(&topic).unwrap().get("9")).unwrap();
    assert_eq!(row.as_deref(), Some(&b"19999"[..]));
    stop(instance);
}

#[test]
fn an_input_behind_an_open_transaction_keeps_later_windows_open() {
    let (app, topology) = (App::new(2), Topology::new());
    let together = topology.stream(&app.input, Text).key_by(|_| "all").repartition("all", Text);
    let windows = together.tumbling(SECOND).grace(SECOND).late(|late| late.to(&app.output, Text));
    windows.count("n").finals().map(|(_, count)| count).to(&app.output, Text);
    let (instance, rival) = (app.start(topology), Rival::new(&format!("{}-rival", app.id)));
    app.send_to(0, "k", "first");
    app.await_no_lag();
    rival.write(&app.input, b"k", b"withheld");
    let keep_sending = |count| {
        for _ in 0..count {
            app.send_to(1, "k", "other");
            std::thread::sleep(SECOND / 4);
        }
    };
    keep_sending(24);
    rival.commit();
    wait_for("the windows", || {
        keep_sending(1);
        let results = app.read(&app.output, 0);
        let count = |row: &umavez_demo::kafka::Row| row.value.parse::<u64>().expect("a record was late");
        results.iter().map(count).sum::<u64>() >= 26
    });
    stop(instance);
}

#[test]
fn a_global_table_is_whole_before_the_first_record_and_follows_its_topic() {
    let app = App::new(2);
    let (topic, rows) = table(&app, "global", 3, (0..200_000).map(|row| (row.to_string(), format!("row {row}"))));
    let looking_up = || {
        let topology = Topology::new();
        let table = topology.global_table(&topic, Text);
        let rows = topology.stream(&app.input, Text).left_join_global(&table, |key| Some(key.clone()));
        rows.map(|(_, row)| row.unwrap_or("none".into())).to(&app.output, Text);
        topology
    };
    app.send([("k", "199999"), ("k", "0"), ("k", "new")]);
    let instance = app.start(looking_up());
    assert_eq!(values(&app.read(&app.output, 3)), ["row 199999", "row 0", "none"]);
    rows.send("new", "row new").and_then(|()| rows.flush()).unwrap();
    wait_for("the new row", || {
        app.send([("k", "new")]);
        values(&app.read(&app.output, 3)).contains(&"row new")
    });
    app.await_no_lag();
    stop(instance);

    let before = app.read(&app.output, 0).len();
    rows.send_with(|it| it.key("0")).and_then(|()| rows.flush()).unwrap();
    app.send([("k", "0"), ("k", "1")]);
    app.drain(looking_up());
    assert_eq!(values(&app.read(&app.output, before + 2))[before..], ["none", "row 1"]);
}

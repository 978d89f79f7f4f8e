//! `plan` and `check`, against a broker with ACLs.

use std::collections::BTreeMap;

use serde_json::Value;
use umavez_demo::kafka::{Cluster, Sender};

use crate::brokers::{Brokers, PASSWORD};
use crate::commands::*;
use crate::fleet::*;
use crate::harness::*;

/// The test's own clients use the plain listener, and may do anything. Gives the other one's address too.
fn start(brokers: &Brokers) -> (&'static Cluster, String) {
    let (port, address) = (brokers.port, format!("127.0.0.1:{}", brokers.port + 6));
    let module = "org.apache.kafka.common.security.plain.PlainLoginModule";
    let properties = [
        &format!(
            "listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{},SASL_PLAINTEXT://{address}",
            port + 1
        ),
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms=PLAIN",
        &format!(
            r#"listener.name.sasl_plaintext.plain.sasl.jaas.config={module} required user_service="{PASSWORD}" user_operator="{PASSWORD}";"#
        ),
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nsuper.users=User:ANONYMOUS",
        "log.initial.task.delay.ms=1000\nlog.retention.check.interval.ms=500",
    ];
    (brokers.start(1, &properties.join("\n")), address)
}

fn rows<'a>(plan: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> {
    plan[name].as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// With Kafka's own tool. Resources that get the same operations share a run of it.
fn grant(brokers: &Brokers, plan: &Value, purposes: &[&str], user: &str) {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for acl in rows(plan, "acls").filter(|acl| purposes.contains(&text(&acl["purpose"]))) {
        let operations: Vec<_> = rows(acl, "operations").map(|it| format!("--operation={}", text(it))).collect();
        runs.entry((text(&acl["pattern"]), operations)).or_default().push(format!(
            "--{}={}",
            text(&acl["resource"]),
            text(&acl["name"])
        ));
    }
    for ((pattern, operations), resources) in runs {
        let own =
            ["--add".into(), format!("--allow-principal=User:{user}"), format!("--resource-pattern-type={pattern}")];
        brokers.tool("AclCommand", &[&own[..], &operations, &resources].concat());
    }
}

fn create_topics(cluster: &Cluster, plan: &Value, changes: &[(&str, &str)]) {
    for topic in rows(plan, "topics") {
        let settings = topic["settings"].as_object().unwrap().iter().map(|(name, value)| (&**name, text(value)));
        let settings: BTreeMap<_, _> = settings.chain(changes.iter().copied()).collect();
        cluster
            .create_topic(text(&topic["name"]), topic["partitions"].as_i64().unwrap() as i32, &Vec::from_iter(settings))
            .unwrap();
    }
}

fn exactly_what_plan_prints_is_enough(brokers: &Brokers, cluster: &'static Cluster, address: &str) {
    let mut fleet = Fleet::on(cluster, Job::Antifraude, 2, clean());
    let plan = fleet.ask("plan");
    assert_eq!(fleet.ask("plan --partitions 4 --replicas 1"), plan);
    for (name, value) in [
        ("BROKERS", address),
        ("ERASURE_KEY", SECRET),
        ("KAFKA_SECURITY_PROTOCOL", "SASL_PLAINTEXT"),
        ("KAFKA_SASL_MECHANISM", "PLAIN"),
        ("KAFKA_SASL_USERNAME", "service"),
        ("KAFKA_SASL_PASSWORD", PASSWORD),
    ] {
        fleet.set(&format!("ANTIFRAUDE_{name}"), value);
    }
    // Seven topics, the group and the transactional ids.
    let said = fleet.say("check --json");
    assert_eq!((said.status, &said.json()["problems"]), (1, &9.into()));
    grant(brokers, &plan, &["run"], "service");
    assert_says(&fleet.say("check").with_status(1), &["5 problem(s)", "cannot be created"]);
    create_topics(cluster, &plan, &[]);
    fleet.say("check").with_status(0);
    assert_eq!(fleet.provider.bill().calls, 0);

    fleet.begin_work(300);
    let load = fleet.begin_load();
    fleet.restart(0);
    assert_says(&fleet.say("pause").with_status(1), &["umavez-orders", "Grant"]);
    let operate =
        |fleet: &Fleet, line: &str| Said::by(fleet.command(line).env("ANTIFRAUDE_KAFKA_SASL_USERNAME", "operator"));
    grant(brokers, &plan, &["operate"], "operator");
    fleet.provider.refuse(Some("e1"));
    fleet.app.send([("card", r#"{"eventId":"e1"}"#)]);
    fleet.app.read(&fleet.app.dlq, 1);
    fleet.provider.refuse(None);
    // The instances may not write the input, so the letter is redriven without it.
    for line in [
        "status",
        "pause",
        "resume",
        "replay --from-start --dry-run",
        "dlq redrive --to-source --yes",
        "explain e1",
        "forget --id e1 --yes",
    ] {
        operate(&fleet, line).with_status(0);
    }
    grant(brokers, &plan, &["redrive-to-source"], "service");
    fleet.provider.refuse(Some("e2"));
    fleet.app.send([("card", r#"{"eventId":"e2"}"#)]);
    fleet.app.read(&fleet.app.dlq, 2);
    fleet.provider.refuse(None);
    operate(&fleet, "dlq redrive --to-source --yes").with_status(0);
    let copies = |id| fleet.app.read(&fleet.app.input, 0).iter().filter(|row| row.value.contains(id)).count();
    assert_eq!([r#""e1""#, r#""e2""#].map(copies), [1, 2]);
    fleet.end_load(load);
    assert_eq!(fleet.finish(1, 1).redriven, 2);

    assert_says(&operate(&fleet, "grow --to 5 --yes").with_status(1), &["lacks the right Alter"]);
    grant(brokers, &plan, &["grow"], "operator");
    operate(&fleet, "grow --to 5 --yes").with_status(0);
    fleet.start_all();
    fleet.send(100);
    fleet.finish(1, 1);
    assert!(fleet.instances.iter().all(|it| !it.log().to_lowercase().contains("authoriz")));
}

/// The entries of 100 days, in the changelog that `plan` describes. Its segments are smaller, to spare the disk.
fn a_changelog_stays_bounded_as_entries_expire(cluster: &'static Cluster) {
    const DAY_MS: i64 = 86_400_000;
    const A_DAY: usize = 200;
    let mut fleet = Fleet::on(cluster, Job::Antifraude, 1, clean());
    create_topics(cluster, &fleet.ask("plan"), &[("segment.bytes", "1200000")]);
    let (changelog, now, mut random) =
        (fleet.app.internal("changelog"), jiff::Timestamp::now().as_millisecond(), fastrand::Rng::with_seed(1));
    let sender = Sender::new(cluster, &changelog).unwrap();
    for age in (0..100).rev() {
        let written = now - age * DAY_MS - 1000;
        let value = [&[1][..], &(written + 30 * DAY_MS).to_be_bytes(), &[1], &12.5f64.to_le_bytes()].concat();
        for number in 0..A_DAY {
            let padding: String =
                std::iter::repeat_with(|| random.alphanumeric()).take(if number == 0 { 0 } else { 240 }).collect();
            let key = format!("\x02\x0arisk-score{}day-{age:02}{padding}", '\x06');
            sender.send_with(|record| record.partition(0).key(&key).payload(&value).timestamp(written)).unwrap();
        }
        sender.flush().unwrap();
    }
    // Compaction may have merged old entries into one segment with newer ones.
    let most = 31 * A_DAY + 1_200_000 / 240;
    wait_for("retention", || fleet.app.read(&changelog, 0).len() <= most);

    fleet.app.group().reset_to(&[0; 4]).unwrap();
    ["day-29", "day-30"].into_iter().for_each(|id| fleet.app.send_to(0, "card", &format!(r#"{{"eventId":"{id}"}}"#)));
    fleet.start(0);
    fleet.await_outputs(2);
    assert_eq!(Vec::from_iter(fleet.provider.ledger().into_keys()), ["day-30"]);
}

#[test]
fn the_planned_topics_and_acls_are_enough_and_keep_the_changelog_bounded() {
    let brokers = Brokers::new();
    let (cluster, address) = start(&brokers);
    std::thread::scope(|scope| {
        scope.spawn(|| a_changelog_stays_bounded_as_entries_expire(cluster));
        exactly_what_plan_prints_is_enough(&brokers, cluster, &address);
    });
}

#[test]
fn check_reports_every_problem_at_once() {
    let mut fleet = Fleet::new(Job::Antifraude, 1);
    CLUSTER.create_topic(&fleet.app.dlq, 2, &[("cleanup.policy", "compact")]).unwrap();
    CLUSTER.create_topic(&fleet.app.internal("changelog"), 4, &[("max.message.bytes", "5000")]).unwrap();
    fleet.set("ANTIFRAUDE_PROVIDER_URL", &format!("http://{}/s3cret", umavez_demo::process::free_address().unwrap()));
    let said = fleet.say("check").with_status(1);
    let problems = [
        "is compacted",
        "fewer than the input",
        "is not compacted",
        "would drop answers",
        "only small records",
        "connection failed",
    ];
    assert_says(&said, &problems);
    assert_says(&said, &["6 problem(s)", "largest records would not fit", "max.compaction.lag.ms"]);
    assert!(!said.contains("s3cret") && CLUSTER.extents(&fleet.app.internal("journal")).is_err());

    fleet.set("ANTIFRAUDE_BROKERS", &umavez_demo::process::free_address().unwrap().to_string());
    fleet.set("ANTIFRAUDE_CONNECT_TIMEOUT", "1s");
    assert_says(&fleet.say("check").with_status(1), &["2 problem(s)", "cannot reach Kafka"]);
    assert_says(&fleet.say("completions bash").with_status(0), &["--to-source"]);
}

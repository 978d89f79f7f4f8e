//! `plan`: what to ask of whoever may create topics and grant rights.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Start;
use super::page::{Page, Report, row, word};
use super::terminal::Exit;
use crate::Error;
use crate::kafka::{Blueprint, Right, Sizing};
use crate::topology::{Plan, Role};

#[doc(hidden)]
#[derive(Clone, Debug, clap::Args)]
pub struct Arguments {
    /// Plan for an input with this many partitions and Kafka's default size limit, without asking the cluster
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// [default: 3, or as many as a smaller cluster has brokers]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    replicas: Option<i32>,
}

/// Who needs a right, and what for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Purpose {
    Run,
    RedriveToSource,
    Operate,
    Grow,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Acl {
    purpose: Purpose,
    resource: &'static str,
    name: String,
    pattern: &'static str,
    operations: Vec<Right>,
}

#[derive(Serialize)]
struct Needs {
    topics: Vec<Blueprint>,
    acls: BTreeSet<Acl>,
}

pub(super) fn run(Arguments { partitions, replicas }: Arguments, start: Start) -> Result<Exit, Error> {
    const KAFKAS_SIZE_LIMIT: i64 = 1_048_588;
    let plan = &*start.plan;
    let session = partitions.is_none().then(|| start.connect()).transpose()?;
    let seen =
        session.as_ref().map(|it| Ok::<_, Error>((&it.admin, it.admin.look(&[])?, it.admin.brokers()?))).transpose()?;
    let mut topics = Vec::<Blueprint>::new();
    for stream in &plan.streams {
        // One stream's input may be another's output, which is yet to be made.
        let planned = topics.iter().find(|topic| topic.name == plan.name(stream.model));
        let mut sizing = match (&seen, planned) {
            (Some((admin, sights, brokers)), _) if planned.is_none() || sights[stream.model.0].is_ok() => {
                Sizing::of(admin.require(stream.model_among(|it| sights[it.0].is_ok()), sights)?, *brokers)
            }
            (_, Some(topic)) => {
                Sizing { partitions: topic.partitions, input_bytes: KAFKAS_SIZE_LIMIT, replicas: topic.replicas }
            }
            _ => Sizing { partitions: partitions.unwrap_or(1), input_bytes: KAFKAS_SIZE_LIMIT, replicas: 3 },
        };
        sizing.replicas = replicas.unwrap_or(sizing.replicas);
        for (role, topic) in stream.topics().filter(|&(role, _)| !role.is_anothers() && role != Role::Onward) {
            if topics.iter().all(|known| known.name != plan.name(topic)) {
                topics.push(Blueprint::new(plan.name(topic), role, stream, sizing));
            }
        }
    }
    start.terminal.print(&Needs { topics, acls: acls(plan) });
    Ok(Exit::Success)
}

fn acls(plan: &Plan) -> BTreeSet<Acl> {
    use Right::*;
    let acl = |purpose, resource, name: &str, operations: &[Right]| {
        let pattern = if resource == "transactional-id" { "prefixed" } else { "literal" };
        Acl { purpose, resource, name: name.to_owned(), pattern, operations: operations.to_vec() }
    };
    let application = &plan.config.application_id;
    let mut acls = BTreeSet::from([
        acl(Purpose::Run, "group", application, &[Read]),
        acl(Purpose::Run, "transactional-id", &format!("{application}-"), &[Write]),
        acl(Purpose::Operate, "group", application, &[Read]),
    ]);
    for (role, topic) in plan.streams.iter().flat_map(|stream| stream.topics()) {
        let (operates, grows): (&[_], &[_]) = match role {
            Role::Orders => (&[Read, Write, DescribeConfigs], &[]),
            Role::Output | Role::Global => (&[Read, DescribeConfigs], &[]),
            Role::Onward => continue,
            // `forget` deletes entries that have expired.
            Role::Ledger => (&[Read, Write, DescribeConfigs], &[Alter]),
            Role::State => (&[Read, DescribeConfigs], &[Write, Alter]),
            Role::Input | Role::Transit | Role::DeadLetters | Role::Journal => (&[Read, DescribeConfigs], &[Alter]),
        };
        let republishes: &[_] = if role == Role::Input { &[Write] } else { &[] };
        let all = [
            (Purpose::Run, Right::needed_on(role)),
            (Purpose::RedriveToSource, republishes),
            (Purpose::Operate, operates),
            (Purpose::Grow, grows),
        ];
        acls.extend(
            all.into_iter()
                .filter(|(_, it)| !it.is_empty())
                .map(|(purpose, it)| acl(purpose, "topic", plan.name(topic), it)),
        );
    }
    acls
}

impl Report for Needs {
    fn show(&self, page: &mut Page) {
        for topic @ Blueprint { name, partitions, replicas, .. } in &self.topics {
            page.line(format_args!("Topic {name}: partitions={partitions} replication.factor={replicas}"));
            page.line(format_args!("  {}", topic.settings_text()));
        }
        page.line("The output may have any number of partitions, and the dead-letter topic more.");
        page.line("");
        for (purpose, title) in [
            (Purpose::Run, "ACLs for the instances, which are also enough for `check`:"),
            (Purpose::RedriveToSource, "Only for `dlq redrive --to-source`, for the instances:"),
            (Purpose::Operate, "ACLs for operators. Whoever may write the orders commands the application:"),
            (Purpose::Grow, "Only for `grow`, for its operator:"),
        ] {
            page.line(title);
            let operations = |acl: &Acl| acl.operations.iter().map(word).collect::<Vec<_>>().join(", ");
            let own = self.acls.iter().filter(|acl| acl.purpose == purpose);
            page.table(
                ["resource", "name", "pattern", "operations"],
                own.map(|it| row![it.resource, it.name, it.pattern, operations(it)]).collect(),
            );
        }
        page.line("A trial replay also needs Write on its topic, and Create if that is missing.");
    }
}

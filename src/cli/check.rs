//! `check`: every problem at once, with nothing paid for and no topic changed.

use serde::Serialize;

use super::Start;
use super::operator::Operator;
use super::page::{Page, Report, row, word};
use super::terminal::Exit;
use crate::Error;
use crate::ids::{Partition, TaskId, TopicId};
use crate::kafka::{Blueprint, HEADROOM, Right, Session, Sights, Sizing, Topic, Unseen, flaws};
use crate::restore::{Survey, refuse_a_large_backlog};
use crate::topology::{Plan, Role, StreamPlan};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(PartialEq, Eq, Serialize)]
struct Finding {
    level: Level,
    subject: String,
    message: String,
}

#[derive(Default, Serialize)]
struct Findings {
    problems: usize,
    warnings: usize,
    findings: Vec<Finding>,
}

impl Findings {
    fn add(&mut self, level: Level, subject: &str, message: impl ToString) {
        let finding = Finding { level, subject: subject.to_owned(), message: message.to_string() };
        if !self.findings.contains(&finding) {
            self.problems += usize::from(level == Level::Problem);
            self.warnings += usize::from(level == Level::Warning);
            self.findings.push(finding);
        }
    }

    fn judge(&mut self, subject: &str, result: Result<impl ToString, impl ToString>) {
        match result {
            Ok(found) => self.add(Level::Ok, subject, found),
            Err(problem) => self.add(Level::Problem, subject, problem),
        }
    }
}

pub(super) fn run(start: &Start) -> Result<Exit, Error> {
    let mut found = Findings::default();
    if let Err(error) = check_kafka(start, &mut found) {
        start.terminal.cancel.check()?;
        found.add(Level::Problem, "kafka", error);
    }
    start.probed.iter().for_each(|(subject, result)| found.judge(subject, result.as_ref()));
    found.findings.sort_by_key(|finding| finding.level);
    start.terminal.print(&found);
    Ok(if found.problems == 0 { Exit::Success } else { Exit::Failure })
}

fn check_kafka(start: &Start, found: &mut Findings) -> Result<(), Error> {
    let (plan, mut session) = (&*start.plan, start.connect()?);
    let (brokers, sights) = (session.admin.brokers()?, session.admin.look(&[])?);
    found.add(Level::Ok, "kafka", format_args!("{} answers, with {brokers} broker(s)", plan.config.brokers));
    for stream in &plan.streams {
        let mut topics = stream.topics().filter(|&(role, _)| role != Role::Onward);
        topics.try_for_each(|topic| check_topic(plan, &session, stream, topic, (&sights, brokers), found))?;
        if let (Ok(input), Err(Unseen::Missing)) = (&sights[stream.input.0], &sights[stream.ledger.0]) {
            let places: Vec<_> = (0..input.description.partitions).map(|it| (stream.input, Partition(it))).collect();
            let refusal = refuse_a_large_backlog(plan, &stream.inlets[0], &places, &mut session.remote).err();
            refusal
                .into_iter()
                .for_each(|refusal| found.add(Level::Problem, plan.name(stream.input), Error::from(refusal)));
        }
    }
    let group = session.admin.group().map_err(Error::from).and_then(|group| match group.rights.allow(Right::Read) {
        true => Ok(format!("{} has {} member(s)", plan.config.application_id, group.members.len())),
        false => Err(Error::Kafka(format!(
            "this principal lacks the right Read on {}. Grant it.",
            plan.config.application_id
        ))),
    });
    found.judge("group", group);
    found.judge("transactions", session.try_transactions().map(|()| "they can be used").map_err(Error::from));

    let may_read = |topic: TopicId| sights[topic.0].as_ref().is_ok_and(|it| it.description.rights.allow(Right::Read));
    if sights.iter().all(Result::is_ok) && plan.streams.iter().all(|it| may_read(it.ledger) && may_read(it.orders)) {
        let mut operator = Operator::new(start, session, 0)?;
        for stream in 0..plan.streams.len() {
            operator.stream = stream;
            check_progress(&mut operator, found)?;
        }
    }
    Ok(())
}

fn check_topic(
    plan: &Plan,
    session: &Session,
    stream: &StreamPlan,
    (role, id): (Role, TopicId),
    (sights, brokers): (&Sights, usize),
    found: &mut Findings,
) -> Result<(), Error> {
    let (name, input) = (plan.name(id), sights[stream.model_among(|it| sights[it.0].is_ok()).0].as_ref().ok());
    let is_made_here = plan.roles_of(id).any(|role| !role.is_anothers());
    let topic = match &sights[id.0] {
        Ok(topic) => topic,
        Err(Unseen::Missing) if is_made_here => {
            let sizing =
                input.map_or(Sizing { partitions: 1, input_bytes: 0, replicas: 1 }, |it| Sizing::of(it, brokers));
            let refusal = session.admin.create(&[Blueprint::new(name, role, stream, sizing)], true)?.pop();
            found.judge(name, refusal.map_or(Ok("it is missing, and the first start creates it"), Err));
            return Ok(());
        }
        Err(Unseen::Missing) => {
            found.judge(name, session.admin.require(id, sights).map(|_| ""));
            return Ok(());
        }
        Err(Unseen::Forbidden) => {
            let rights = names(Right::needed_on(role).iter());
            found.add(
                Level::Problem,
                name,
                format_args!("this principal may not see it. Grant {rights}, and create it if need be."),
            );
            return Ok(());
        }
    };
    let lacking = Right::needed_on(role).iter().filter(|&&right| !topic.description.rights.allow(right));
    let lacking = Some(names(lacking)).filter(|names| !names.is_empty());
    let mut problems: Vec<_> =
        lacking.map(|rights| format!("this principal lacks the rights {rights}. Grant them.")).into_iter().collect();
    let mut warnings = Vec::new();
    if !topic.settings.is_empty() {
        let needs = input.unwrap_or(topic).description.partitions;
        problems.extend(flaws(plan, stream, (role, id), topic, needs).iter().map(Error::to_string));
        let (replicas, least) = (topic.description.replicas as i64, topic.limit("min.insync.replicas"));
        if !role.is_anothers() && least > replicas && least < i64::MAX {
            warnings.push(format!("its min.insync.replicas is {least}, with {replicas} replica(s). Before Kafka 4 every write fails: lower it."));
        }
        warnings.extend(doubts(role, topic, input, brokers));
    }
    if problems.is_empty() && warnings.is_empty() {
        found.add(
            Level::Ok,
            name,
            format_args!("{} partition(s), {} replicas", topic.description.partitions, topic.description.replicas),
        );
    }
    problems.into_iter().for_each(|problem| found.add(Level::Problem, name, problem));
    warnings.into_iter().for_each(|warning| found.add(Level::Warning, name, warning));
    Ok(())
}

fn names<'a>(rights: impl Iterator<Item = &'a Right>) -> String {
    rights.map(word).collect::<Vec<_>>().join(", ")
}

/// What an instance runs with, at some risk.
fn doubts(role: Role, topic: &Topic, input: Option<&Topic>, brokers: usize) -> impl Iterator<Item = String> {
    let (replicas, input_bytes) = (topic.description.replicas, input.map_or(0, |it| it.limit("max.message.bytes")));
    let is_unclean = topic.settings.get("unclean.leader.election.enable").is_some_and(|it| it == "true");
    let carries_input = matches!(role, Role::Output | Role::DeadLetters) && input_bytes < i64::MAX;
    let room = input_bytes.saturating_add(HEADROOM).min(i32::MAX.into());
    [
        (
            replicas < 3,
            format!(
                "it has {replicas} replica(s) on {brokers} broker(s), so a lost disk may lose it. Use 3 in production."
            ),
        ),
        (
            replicas >= 3 && topic.limit("min.insync.replicas") < 2,
            "one broker alone may acknowledge a write. Set min.insync.replicas to 2.".into(),
        ),
        (is_unclean, "an election may lose acknowledged records. Set unclean.leader.election.enable to false.".into()),
        (
            carries_input && topic.limit("max.message.bytes") < room,
            format!("the input's largest records would not fit. Set max.message.bytes to {room}."),
        ),
        (
            matches!(role, Role::Ledger | Role::State) && topic.limit("max.compaction.lag.ms") == i64::MAX,
            "erased data may stay for any time. Set max.compaction.lag.ms to 86400000.".into(),
        ),
    ]
    .into_iter()
    .filter_map(|(holds, doubt)| holds.then_some(doubt))
}

/// What would stop an instance that is otherwise set up well.
fn check_progress(operator: &mut Operator, found: &mut Findings) -> Result<(), Error> {
    let (plan, input) = (operator.plan.clone(), operator.input().to_owned());
    if let Err(error) = operator.erasures() {
        found.add(Level::Problem, "erasure", error);
    } else if plan.config.erasure_key.is_none() {
        found.add(Level::Warning, "erasure", "erasure_key is not set. `forget` needs it, here and on every instance.");
    }
    if operator.book.is_paused {
        found.add(Level::Warning, "calls", format_args!("they are paused, until `{}`.", plan.command("resume")));
    }
    // Running instances have passed these, and their commits would make offsets and checkpoints disagree.
    if operator.is_running()? {
        return Ok(());
    }
    let tasks: Vec<_> = operator.partitions().into_iter().map(|partition| operator.task(partition)).collect();
    let survey = Survey::take(&plan, &mut operator.session.remote, operator.facts.clone(), &tasks)?;
    let mut checkpoints = operator.checkpoints()?;
    let foresee =
        |&task: &TaskId| survey.foresee(&mut operator.session.remote, task, checkpoints.remove(&task.partition)).err();
    let refusals: Vec<_> = tasks.iter().filter_map(foresee).collect();
    if !operator.is_running()? {
        refusals.into_iter().for_each(|refusal| found.add(Level::Problem, &input, Error::from(refusal)));
    }
    Ok(())
}

impl Report for Findings {
    fn show(&self, page: &mut Page) {
        page.table(
            ["level", "subject", "finding"],
            self.findings.iter().map(|it| row![word(it.level), it.subject, it.message]).collect(),
        );
        page.line(format_args!("{} problem(s), {} warning(s).", self.problems, self.warnings));
    }
}

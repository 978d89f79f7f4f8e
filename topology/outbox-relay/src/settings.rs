//! Every setting, with its default. `docs/outbox.md` describes them.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use umavez::Config;
use umavez_shell::values::{Parsed, address, choice, duration, text};
use umavez_shell::{Logging, Sources};

use crate::layout::Layout;
use crate::postgres::Database;
use crate::route::Routes;

pub(crate) struct Settings {
    pub(crate) database: Database,
    pub(crate) kafka: Config,
    pub(crate) layout: Layout,
    pub(crate) routes: Routes,
    pub(crate) poll_interval: Duration,
    pub(crate) keep_published: Option<Duration>,
    pub(crate) listen: SocketAddr,
}

type Variable = (OsString, OsString);

impl Settings {
    pub(crate) fn load(
        file: Option<&Path>,
        environment: impl IntoIterator<Item = Variable>,
    ) -> anyhow::Result<(Self, Logging)> {
        let (_, settings, log) = read(file, environment, true)?;
        Ok((settings.context("OUTBOX_DATABASE_URL is required")?, log))
    }
}

/// It needs no database and no topic, but refuses what `run` would.
pub(crate) fn layout_only(
    file: Option<&Path>,
    environment: impl IntoIterator<Item = Variable>,
) -> anyhow::Result<Layout> {
    Ok(read(file, environment, false)?.0)
}

fn read(
    file: Option<&Path>,
    environment: impl IntoIterator<Item = Variable>,
    is_to_run: bool,
) -> anyhow::Result<(Layout, Option<Settings>, Logging)> {
    let given = &mut Sources::read("OUTBOX_", file, environment)?;
    let is_debezium = given.take("preset", choice(&[("default", false), ("debezium", true)])).unwrap_or_default();
    let layout = layout(given, if is_debezium { Layout::debezium() } else { Layout::default() });

    let password = given.take("database_password", text);
    let parse_url = |url: &str| Database::parse(url, password.as_deref());
    let database = match is_to_run {
        true => given.require("database_url", "such as postgres://relay@localhost/shop", parse_url),
        false => given.take("database_url", parse_url),
    };
    let otherwise = match is_to_run && !is_debezium {
        true => given.require("topic", "the topic to publish to, which may hold {event_type}", Routes::parse_topic),
        false => given.take("topic", Routes::parse_topic),
    };
    let routes = Routes {
        otherwise: otherwise.or(is_debezium.then(|| "outbox.event.{aggregate_type}".into())).unwrap_or_default(),
        by_event_type: given.take("routes", Routes::parse_table).unwrap_or_default(),
    };
    let has_its_types = layout.aggregate_type.is_some() || !routes.needs_an_aggregate_type();
    given.demand(has_its_types, "topic", "{aggregate_type} needs OUTBOX_AGGREGATE_TYPE_COLUMN");

    let poll_interval = given.take("poll_interval", duration).unwrap_or(Duration::from_millis(100));
    let is_sensible = (Duration::from_millis(1)..=Duration::from_secs(30)).contains(&poll_interval);
    given.demand(is_sensible, "poll_interval", "expected 1ms to 30s");
    let keep_published = given.take("keep_published", duration);
    if let Some(keep) = keep_published {
        let can_tell = layout.status.is_some() && layout.created_at.is_some() && !layout.deletes;
        given.demand(can_tell, "keep_published", "it needs rows that are marked, and a column with their time");
        given.demand(keep.as_secs() < 100 * 365 * 86_400, "keep_published", "expected under 100 years");
    }
    let kafka = umavez_shell::kafka(given, "outbox-relay");
    let listen = given.take("listen", address).unwrap_or(([127, 0, 0, 1], 9465).into());
    let log = Logging::read(given);
    std::mem::take(given).finish()?;
    let settings =
        |database| Settings { database, kafka, layout: layout.clone(), routes, poll_interval, keep_published, listen };
    Ok((layout.clone(), database.map(settings), log))
}

fn layout(given: &mut Sources, mut layout: Layout) -> Layout {
    if let Some(table) = given.take("table", text) {
        let (schema, table) = table.split_once('.').map_or((None, &*table), |(schema, table)| (Some(schema), table));
        (layout.schema, layout.table) = (schema.map(unquoted), unquoted(table));
    }
    given.set("id_column", &mut layout.id, name);
    given.set("aggregate_id_column", &mut layout.aggregate_id, name);
    given.set("event_type_column", &mut layout.event_type, name);
    given.set("payload_column", &mut layout.payload, name);
    given.set("aggregate_type_column", &mut layout.aggregate_type, name_or_none);
    given.set("created_at_column", &mut layout.created_at, name_or_none);
    given.set("status_column", &mut layout.status, name_or_none);
    given.set("reason_column", &mut layout.reason, |it| name(it).map(Some));
    given.set("order_column", &mut layout.order, |it| name(it).map(Some));
    given.set("status_pending", &mut layout.pending, text);
    given.set("status_published", &mut layout.published, text);
    given.set("status_failed", &mut layout.failed, text);
    given.set("when_published", &mut layout.deletes, choice(&[("mark", false), ("delete", true)]));
    given.set("channel", &mut layout.channel, |it| name(it).map(Some));
    let can_mark = layout.deletes || layout.status.is_some();
    given.demand(can_mark, "when_published", "with no status column rows cannot be marked. Set it to delete");
    let Layout { pending, published, failed, .. } = &layout;
    let differ = pending != published && !pending.starts_with(failed) && !published.starts_with(failed);
    given.demand(differ, "status_failed", "the three statuses must differ, and no other may begin with this one");
    layout
}

fn unquoted(name: &str) -> String {
    name.trim().trim_matches('"').to_owned()
}

fn name(text: &str) -> Parsed<String> {
    Ok(unquoted(text))
}

fn name_or_none(text: &str) -> Parsed<Option<String>> {
    Ok((!text.eq_ignore_ascii_case("none")).then(|| unquoted(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(variables: &[(&str, &str)]) -> anyhow::Result<Settings> {
        let required = [("DATABASE_URL", "postgres://relay@127.0.0.1/shop"), ("TOPIC", "orders")];
        let all: std::collections::BTreeMap<_, _> = required.iter().chain(variables).copied().collect();
        let environment = all.into_iter().map(|(name, value)| (format!("OUTBOX_{name}").into(), value.into()));
        Ok(Settings::load(None, environment)?.0)
    }

    #[test]
    fn names_go_over_the_preset() {
        let settings = load(&[("PRESET", "Debezium"), ("TOPIC", ""), ("TABLE", r#"shop."OutboxEvent" "#)]).unwrap();
        let expected = Layout { schema: Some("shop".into()), table: "OutboxEvent".into(), ..Layout::debezium() };
        assert_eq!((settings.layout, &*settings.routes.otherwise), (expected, "outbox.event.{aggregate_type}"));
    }

    #[test]
    fn what_is_invalid_is_refused_by_name_and_shows_no_password() {
        for (name, value, blamed) in [
            ("DATABASE_URL", "", "DATABASE_URL"),
            ("DATABASE_URL", "jdbc:postgresql://me:s3cret@db/shop", "DATABASE_URL"),
            ("DATABASE_URL", "postgres://me:s3cret@db/shop?sslmode=verify", "DATABASE_URL"),
            ("DATABASE_URL", "postgres://me:s3cret@db/shop?sslrootcert=missing.pem", "DATABASE_URL"),
            ("DATABASE_URL", "postgres://me:a?s3cret=@db:port/shop", "DATABASE_URL"),
            ("TOPIC", "", "TOPIC"),
            ("TOPIC", "{aggregate_type}", "TOPIC"),
            ("ROUTES", "Paid", "ROUTES"),
            ("STATUS_COLUMN", "none", "WHEN_PUBLISHED"),
            ("STATUS_FAILED", "P", "STATUS_FAILED"),
            ("POLL_INTERVAL", "0s", "POLL_INTERVAL"),
            ("KEEP_PUBLISHED", "7", "KEEP_PUBLISHED"),
            ("TOPICS", "a", "TOPICS"),
        ] {
            let refusal = load(&[(name, value)]).err().unwrap().to_string();
            assert!(refusal.starts_with(&format!("OUTBOX_{blamed} is ")) && !refusal.contains("s3cret"), "{refusal}");
        }
    }
}

//! Turns rows into Kafka's records, and commits them. Kafka's client blocks, so it runs on tokio's blocking threads.

use std::sync::{Arc, Mutex, PoisonError};

use umavez::{Message, Refusal, SoleWriter};

use crate::postgres::{LARGEST_PAYLOAD, Marker};
use crate::route::Routes;
use crate::sorter::{Fate, Row, Sorter, Version};
use crate::trouble::{Kind, Trouble};

#[derive(Clone)]
pub(crate) struct Outlet {
    writer: Arc<Mutex<SoleWriter>>,
    routes: Arc<Routes>,
}

/// A row that cannot be published.
pub(crate) struct Stuck {
    pub(crate) version: Version,
    pub(crate) reason: String,
    /// Otherwise it lacks only its topic, and goes by itself once that is there.
    pub(crate) is_failed: bool,
    /// It has not been reported yet.
    pub(crate) is_news: bool,
}

#[derive(Default)]
pub(crate) struct Sorted {
    pub(crate) to_publish: Vec<Row>,
    pub(crate) to_mark: Vec<Version>,
    pub(crate) stuck: Vec<Stuck>,
}

fn message<'a>(row: &'a Row, topic: &'a str) -> Message<'a, 2> {
    Message {
        topic,
        key: row.aggregate.as_ref().map(String::as_bytes),
        value: row.payload.as_deref().unwrap_or_default(),
        headers: [
            ("id", row.version.id.as_bytes()),
            ("eventType", row.event_type.as_ref().map_or(b"", String::as_bytes)),
        ],
    }
}

/// Why the row cannot be published, and whether that is its own fault.
fn obstacle(row: &Row, routes: &Routes, writer: &mut SoleWriter) -> Result<Option<(String, bool)>, Trouble> {
    let reason = match (&row.payload, routes.topic(row)) {
        _ if row.version.id.is_empty() => "no id: readers could not drop its repeats".into(),
        (None, _) => "no payload: Kafka would take it for a deletion".into(),
        (Some(payload), _) if payload.len() > LARGEST_PAYLOAD => {
            format!("too large: the relay takes payloads of up to {} MiB", LARGEST_PAYLOAD >> 20)
        }
        (_, None) => "bad topic: its type is missing, or cannot be part of a name".into(),
        (_, Some(topic)) => {
            let judged = |it: Refusal| (it.to_string(), !matches!(it, Refusal::Missing(_) | Refusal::Forbidden(_)));
            return Ok(writer.refusal(&message(row, &topic))?.map(judged));
        }
    };
    Ok(Some((reason, true)))
}

impl Outlet {
    pub(crate) fn new(writer: SoleWriter, routes: Routes) -> Self {
        Self { writer: Arc::new(Mutex::new(writer)), routes: Arc::new(routes) }
    }

    async fn block<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut SoleWriter, &Routes) -> Result<T, Trouble> + Send + 'static,
    ) -> Result<T, Trouble> {
        let Self { writer, routes } = self.clone();
        let work = move || work(&mut writer.lock().unwrap_or_else(PoisonError::into_inner), &routes);
        let panicked =
            |_| Trouble::new(Kind::Fatal, "a thread panicked. Start again, and report what standard error says.");
        tokio::task::spawn_blocking(work).await.map_err(panicked)?
    }

    /// A topic that the settings name is needed by every row of its type, so none is held for it.
    pub(crate) async fn require_the_fixed_topics(&self) -> Result<(), Trouble> {
        self.block(|writer, routes| {
            routes.fixed_topics().try_for_each(|topic| {
                match writer.refusal(&Message { topic, key: Some(b""), value: b"", headers: [] })? {
                    Some(refusal) => Err(Trouble::new(Kind::Setup, format!("cannot publish to {topic:?}: {refusal}."))),
                    None => Ok(()),
                }
            })
        })
        .await
    }

    /// Fences every other relay in Kafka, and then makes sure that none has led in between. A relay that was frozen may
    /// do the first and so interrupt its successor, but it fails the second, and never sends its stale rows.
    pub(crate) async fn take_charge(&self, marker: &Marker) -> Result<(), Trouble> {
        let name = marker.name.clone();
        if !self.block(|writer, _| Ok(writer.is_in_charge())).await? {
            marker.confirm().await?;
            self.block(move |writer, _| Ok(writer.take_charge(&name)?)).await?;
            marker.confirm().await?;
        }
        Ok(())
    }

    /// The charge of an earlier term is worth nothing: another relay may have led since.
    pub(crate) async fn give_up_charge(&self) -> Result<(), Trouble> {
        self.block(|writer, _| {
            writer.give_up_charge();
            Ok(())
        })
        .await
    }

    pub(crate) async fn sort(&self, rows: Vec<Row>, sorter: &mut Sorter) -> Result<Sorted, Trouble> {
        let mut lent = std::mem::take(sorter);
        let work = move |writer: &mut SoleWriter, routes: &Routes| {
            let mut sorted = Sorted::default();
            for row in rows {
                match lent.fate(&row) {
                    Fate::Held => {}
                    Fate::OnlyMark => sorted.to_mark.push(row.version),
                    Fate::Publish => match obstacle(&row, routes, writer)? {
                        None => sorted.to_publish.push(row),
                        Some((reason, is_failed)) => {
                            let is_news = lent.is_news(&row.version.id, &reason);
                            lent.hold(row.version.id.clone(), row.aggregate);
                            sorted.stuck.push(Stuck { version: row.version, reason, is_failed, is_news });
                        }
                    },
                }
            }
            Ok((sorted, lent))
        };
        let sorted;
        (sorted, *sorter) = self.block(work).await?;
        Ok(sorted)
    }

    /// In one transaction. Gives their versions once it has committed.
    pub(crate) async fn publish(&self, rows: Vec<Row>) -> Result<Vec<Version>, Trouble> {
        self.block(|writer, routes| {
            let topics = Vec::from_iter(rows.iter().map(|row| routes.topic(row).unwrap_or_default()));
            writer.commit(rows.iter().zip(&topics).map(|(row, topic)| message(row, topic)))?;
            Ok(rows.into_iter().map(|row| row.version).collect())
        })
        .await
    }
}

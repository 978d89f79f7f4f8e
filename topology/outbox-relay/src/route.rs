//! Which topic a row goes to.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::sorter::Row;

const EVENT_TYPE: &str = "{event_type}";
const AGGREGATE_TYPE: &str = "{aggregate_type}";

#[derive(Clone, Debug, Default)]
pub(crate) struct Routes {
    /// It may name the row's event type or aggregate type.
    pub(crate) otherwise: String,
    pub(crate) by_event_type: BTreeMap<String, String>,
}

impl Routes {
    pub(crate) fn parse_topic(text: &str) -> Result<String, &'static str> {
        match text.replace(EVENT_TYPE, "").replace(AGGREGATE_TYPE, "").contains(['{', '}']) {
            true => Err("only {event_type} and {aggregate_type} can stand in a topic's name"),
            false => Ok(text.to_owned()),
        }
    }

    pub(crate) fn parse_table(text: &str) -> Result<BTreeMap<String, String>, &'static str> {
        let mut routes = BTreeMap::new();
        for route in umavez_shell::values::list(text)? {
            let route = route.split_once('=').map(|(event_type, topic)| (event_type.trim(), topic.trim()));
            let (event_type, topic) =
                route.ok_or("expected event types with their topics, such as Paid=paid, Sent=sent")?;
            if routes.insert(event_type.to_owned(), topic.to_owned()).is_some() {
                return Err("an event type has two topics");
            }
        }
        Ok(routes)
    }

    pub(crate) fn needs_an_aggregate_type(&self) -> bool {
        self.otherwise.contains(AGGREGATE_TYPE)
    }

    /// Those that the settings name in full.
    pub(crate) fn fixed_topics(&self) -> impl Iterator<Item = &str> {
        let otherwise = Some(&self.otherwise).filter(|it| !it.contains('{'));
        otherwise.into_iter().chain(self.by_event_type.values()).map(String::as_str)
    }

    /// `None` if the row lacks a type that the name is made of.
    pub(crate) fn topic(&self, row: &Row) -> Option<Cow<'_, str>> {
        if let Some(topic) = row.event_type.as_ref().and_then(|it| self.by_event_type.get(it)) {
            return Some(topic.into());
        }
        let mut topic = Cow::from(&self.otherwise);
        for (name, value) in [(EVENT_TYPE, &row.event_type), (AGGREGATE_TYPE, &row.aggregate_type)] {
            if self.otherwise.contains(name) {
                topic = topic.replace(name, value.as_ref().filter(|it| !it.is_empty() && !it.contains('{'))?).into();
            }
        }
        Some(topic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_type_goes_to_its_topic_and_the_rest_by_the_pattern() {
        let routes = Routes {
            otherwise: Routes::parse_topic("{aggregate_type}.{event_type}").unwrap(),
            by_event_type: Routes::parse_table("Paid = paid,, Sent=sent,").unwrap(),
        };
        let topic = |event_type: Option<&str>| {
            let (event_type, aggregate_type) = (event_type.map(str::to_owned), Some("order".into()));
            routes.topic(&Row { event_type, aggregate_type, ..Row::default() }).map(Cow::into_owned)
        };
        assert_eq!([topic(Some("Paid")), topic(Some("Lost"))], [Some("paid".into()), Some("order.Lost".into())]);
        assert_eq!([None, Some(""), Some("{aggregate_type}")].map(topic), [None, None, None]);
        assert_eq!(Vec::from_iter(routes.fixed_topics()), ["paid", "sent"]);
        assert!(Routes::parse_topic("{type}").is_err() && Routes::parse_table("Paid=a, Paid=b").is_err());
    }
}

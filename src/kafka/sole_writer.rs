//! Writes records that come from outside Kafka, in transactions, as the only one under its name.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::admin::AdminClient;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{Producer, ThreadedProducer};

use super::client::clients::{Clients, TRANSACTION_TIMEOUT};
use super::client::connect;
use super::client::logger::Logger;
use super::client::patience::hopeless;
use super::client::tokens::Tokens;
use super::cluster::topics::{Unseen, look_at};
use super::native::Writer;
use crate::engine::PAUSE_BETWEEN_COMMITS;
use crate::ids::TopicId;
use crate::record::{HeaderBuf, Outgoing, TopicFacts};
use crate::topology::is_a_kafka_name;
use crate::{Config, Error};

/// After this, Kafka is asked again before a message is refused: somebody may have made or changed its topic.
const REFUSALS_LAST: Duration = Duration::from_secs(2);

type Sight = Result<(TopicId, TopicFacts), Unseen>;

/// A record for a [`SoleWriter`]. Its key picks its partition as in Java, and its timestamp is the time of writing.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Message<'a, const HEADERS: usize> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
    pub headers: [(&'a str, &'a [u8]); HEADERS],
}

/// Why Kafka would not take a [`Message`]. The text holds nothing of its key, value or headers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// It is over its topic's `max.message.bytes`, before compression.
    #[error("too large: {0} takes records of up to {1} bytes")]
    TooLarge(String, usize),
    /// It has no key, and its topic is compacted.
    #[error("no key: {0} is compacted, and needs one")]
    Keyless(String),
    /// No topic can have that name.
    #[error("bad topic: its name must be 1 to 249 ASCII letters, digits, '.', '_' and '-'")]
    BadTopic,
    /// Its topic does not exist.
    #[error("the topic {0} does not exist. Check its name, or create it")]
    Missing(String),
    /// This client may not write to its topic, or read its limits.
    #[error("the topic {0} is forbidden. Grant this application's principal Write and DescribeConfigs on it")]
    Forbidden(String),
}

/// Brings records from another system, such as a database, into Kafka. Several processes may be ready to do so: the one
/// that last called [`take_charge`](Self::take_charge) under a name can commit, and no other. Its methods block.
///
/// ```no_run
/// # async fn run(config: umavez::Config) -> Result<(), umavez::Error> {
/// let mut writer = umavez::SoleWriter::new(&config).await?;
/// let message = umavez::Message { topic: "orders", key: Some(b"card-1"), value: b"{}", headers: [("id", b"7")] };
/// if writer.refusal(&message)?.is_none() {
///     writer.take_charge("orders")?;
///     writer.commit([message])?;
/// }
/// # Ok(()) }
/// ```
pub struct SoleWriter {
    clients: Clients,
    admin: AdminClient<Logger>,
    /// Indexed by `TopicId`.
    names: Vec<String>,
    /// With when each was last looked at.
    topics: HashMap<String, (Sight, Instant)>,
    /// The smallest limit among the topics.
    max_batch_bytes: usize,
    writer: Option<Writer<Logger>>,
    committed_at: Instant,
    headers: HeaderBuf,
}

impl SoleWriter {
    /// Uses the configuration's brokers, application id, Kafka properties and OAuth, and waits for no broker.
    ///
    /// # Errors
    /// If one of those is invalid.
    pub async fn new(config: &Config) -> Result<Self, Error> {
        let clients = Clients::new(config, "", Tokens::start(config).await?)?;
        Ok(Self {
            admin: connect::create(&clients.admin(), clients.logger())?,
            clients,
            names: Vec::new(),
            topics: HashMap::new(),
            max_batch_bytes: usize::MAX,
            writer: None,
            committed_at: Instant::now(),
            headers: HeaderBuf::default(),
        })
    }

    /// Ask before each message is committed. A topic that is new to this writer ends its charge.
    ///
    /// # Errors
    /// If Kafka does not answer.
    pub fn refusal<const HEADERS: usize>(&mut self, message: &Message<'_, HEADERS>) -> Result<Option<Refusal>, Error> {
        if !is_a_kafka_name(message.topic) {
            return Ok(Some(Refusal::BadTopic));
        }
        let size = outgoing(message, TopicId(0), &mut self.headers).size();
        if let Some((sight, seen_at)) = self.topics.get(message.topic) {
            let refusal = judge(message, size, sight);
            if refusal.is_none() || seen_at.elapsed() < REFUSALS_LAST {
                return Ok(refusal);
            }
        }
        let sight = self.look_at(message.topic)?;
        let refusal = judge(message, size, &sight);
        self.topics.retain(|_, (sight, seen_at)| sight.is_ok() || seen_at.elapsed() < REFUSALS_LAST);
        self.topics.insert(message.topic.to_owned(), (sight, Instant::now()));
        Ok(refusal)
    }

    fn look_at(&mut self, topic: &str) -> Result<Sight, Error> {
        let mut sights = look_at(&self.admin, &[topic.to_owned()])
            .map_err(|error| failure(&format!("describe the topic {topic}"), &error))?;
        let facts = match sights.remove(0) {
            // Without its settings, a message that the broker refuses would abort every transaction it is in.
            Ok(topic) if topic.facts().may_write && !topic.settings.is_empty() => topic.facts(),
            other => return Ok(Err(other.err().unwrap_or(Unseen::Forbidden))),
        };
        let known = self.names.iter().position(|name| name == topic);
        if known.is_none() || facts.max_bytes < self.max_batch_bytes {
            self.give_up_charge();
        }
        let id = TopicId(known.unwrap_or(self.names.len()));
        self.names.extend(known.is_none().then(|| topic.to_owned()));
        self.max_batch_bytes = self.max_batch_bytes.min(facts.max_bytes);
        Ok(Ok((id, facts)))
    }

    /// False at first, after an error, and now and then after a commit.
    pub fn is_in_charge(&self) -> bool {
        self.writer.is_some()
    }

    /// Ends the open transaction of whoever had this name, and all that they might commit later. The transactional id is
    /// the application id, a hyphen and the name.
    ///
    /// Another process may have had the name in between, so check afterwards that what you have in hand is still to be sent.
    ///
    /// # Errors
    /// If Kafka does not answer, or refuses.
    pub fn take_charge(&mut self, name: &str) -> Result<(), Error> {
        self.give_up_charge();
        let id = format!("{}{name}", self.clients.identity);
        let producer: ThreadedProducer<_> =
            connect::create(&self.clients.transactional(&id, self.max_batch_bytes), self.clients.logger())?;
        let writer = Writer::new(producer, &self.names).map_err(|error| failure("make a producer", &error))?;
        let producer = self.writer.insert(writer).producer();
        let begun = connect::init_transactions(producer, &self.names, TRANSACTION_TIMEOUT);
        begun.map_err(|error| self.abandon(&format!("use the transactional id {id}"), &error))
    }

    /// Writes the messages in one transaction.
    ///
    /// # Errors
    /// If this writer is not in charge, a message would be refused, or Kafka fails. The transaction may still have committed.
    pub fn commit<'a, const HEADERS: usize>(
        &mut self,
        messages: impl IntoIterator<Item = Message<'a, HEADERS>>,
    ) -> Result<(), Error> {
        let writer = self.writer.as_ref().ok_or_else(|| Error::Config("call `take_charge` before `commit`".into()))?;
        std::thread::sleep(PAUSE_BETWEEN_COMMITS.saturating_sub(self.committed_at.elapsed()));
        let write = || -> KafkaResult<Instant> {
            writer.producer().begin_transaction()?;
            for message in messages {
                let Some((Ok((id, _)), _)) = self.topics.get(message.topic) else {
                    return Err(KafkaError::MessageProduction(RDKafkaErrorCode::UnknownTopic));
                };
                writer.send(outgoing(&message, *id, &mut self.headers), 0)?;
            }
            writer.flush(TRANSACTION_TIMEOUT)?;
            let ending = Instant::now();
            writer.producer().commit_transaction(TRANSACTION_TIMEOUT).map(|()| ending)
        };
        let ending = write().map_err(|error| self.abandon("commit", &error))?;
        self.committed_at = Instant::now();
        if connect::must_be_replaced(ending) {
            self.give_up_charge();
        }
        Ok(())
    }

    fn abandon(&mut self, doing: &str, error: &KafkaError) -> Error {
        // Where this fails, the next writer or the timeout ends the transaction.
        self.writer.iter().for_each(|writer| _ = writer.producer().abort_transaction(Duration::from_secs(1)));
        self.give_up_charge();
        // A change of a topic may be the cause.
        (self.names, self.topics, self.max_batch_bytes) = (Vec::new(), HashMap::new(), usize::MAX);
        failure(doing, error)
    }

    /// Closes its producer. The next `commit` needs `take_charge` first.
    pub fn give_up_charge(&mut self) {
        self.writer.take().into_iter().for_each(super::discard);
    }
}

fn judge<const HEADERS: usize>(message: &Message<'_, HEADERS>, size: usize, sight: &Sight) -> Option<Refusal> {
    let topic = || message.topic.to_owned();
    match sight {
        Err(Unseen::Missing) => Some(Refusal::Missing(topic())),
        Err(Unseen::Forbidden) => Some(Refusal::Forbidden(topic())),
        Ok((_, facts)) if size > facts.max_bytes => Some(Refusal::TooLarge(topic(), facts.max_bytes)),
        Ok((_, facts)) => (facts.is_compacted && message.key.is_none()).then(|| Refusal::Keyless(topic())),
    }
}

fn outgoing<'a, const HEADERS: usize>(
    message: &Message<'a, HEADERS>,
    topic: TopicId,
    headers: &'a mut HeaderBuf,
) -> Outgoing<'a> {
    headers.clear();
    message.headers.iter().for_each(|(name, value)| headers.add(name, value));
    Outgoing { topic, key: message.key, value: Some(message.value), headers: headers.view(), ..Outgoing::default() }
}

fn failure(doing: &str, error: &KafkaError) -> Error {
    hopeless(doing, error).unwrap_or_else(|| Error::Kafka(format!("cannot {doing}: {error}")))
}

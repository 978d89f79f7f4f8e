//! Makes clients, and gets them ready for their first request.

use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::config::{ClientConfig, FromClientConfigAndContext};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};

use super::clients::Clients;
use super::logger::{Logger, serve};
use super::patience::{Patience, REQUEST_TIMEOUT};
use super::tokens::sign_in;
use crate::error::Error;
use crate::restore::Interrupted;
use crate::topology::Plan;

pub(in crate::kafka) fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    settings: &ClientConfig,
    context: C,
) -> Result<T, Error> {
    // Each thread of librdkafka has state in OpenSSL, even without TLS. Unless it is started this way,
    // OpenSSL frees that at exit, under the threads that are still ending.
    openssl_sys::init();
    settings
        .create_with_context(context)
        .map_err(|error| Error::Config(format!("{error}. Check the Kafka properties.")))
}

/// Connects a new client to a real broker, and shows it each topic's leaders.
///
/// librdkafka drops the bootstrap connection after the first metadata. A request that then finds no
/// connection or no leader waits for a timer of up to 1 s, unless it is itself for metadata.
pub(in crate::kafka) fn warm_up<C: ClientContext>(client: &Client<C>, topics: &[String]) -> KafkaResult<()> {
    sign_in(client);
    topics.iter().try_for_each(|topic| client.fetch_metadata(Some(topic), REQUEST_TIMEOUT).map(drop))
}

/// The same for a consumer, whose search for its coordinator also sleeps until something wakes it.
pub(in crate::kafka) fn warm_up_consumer<C: ConsumerContext>(consumer: &BaseConsumer<C>, plan: &Plan) {
    // Where this fails, the request that follows says why.
    _ = warm_up(consumer.client(), &plan.topics).and_then(|()| consumer.assignment());
}

/// A request only says that it timed out. Why is in the client's complaints.
pub(in crate::kafka) fn reach_a_broker(plan: &Plan, clients: &Clients, patience: &Patience) -> Result<(), Interrupted> {
    let scout: BaseConsumer<Logger> = create(&clients.scout(), clients.logger())?;
    let reached = patience.until_done(&format!("reach Kafka at {}", plan.config.brokers), || {
        sign_in(scout.client());
        let metadata = scout.fetch_metadata(Some(&plan.topics[0]), Duration::from_secs(1));
        serve(&scout);
        metadata.map(|metadata| clients.note_brokers(&metadata))
    });
    let complaint = scout.context().last_complaint();
    crate::kafka::discard(scout);
    reached.map_err(|interrupted| match interrupted {
        Interrupted::Failed(error) => Error::Kafka(format!(
            "{error} {complaint}. Check that it runs, its address, and the TLS and SASL settings."
        ))
        .into(),
        Interrupted::Cancelled => Interrupted::Cancelled,
    })
}

/// Fences whoever had the producer's transactional id, and ends their open transaction.
pub(in crate::kafka) fn init_transactions<C: ProducerContext>(
    producer: &ThreadedProducer<C>,
    topics: &[String],
    timeout: Duration,
) -> KafkaResult<()> {
    warm_up(producer.client(), topics).and_then(|()| producer.init_transactions(timeout))
}

/// Of a producer that has just ended a transaction. librdkafka repeats EndTxn in silence, and the first copy, if only
/// delayed, would end the next transaction (KAFKA-17754). A new producer's epoch makes the broker refuse it.
pub(in crate::kafka) fn must_be_replaced(began_to_end: Instant) -> bool {
    /// The least that librdkafka waits before it sends a request again: its default, less jitter.
    const SHORTEST_RETRY: Duration = Duration::from_millis(80);
    began_to_end.elapsed() >= SHORTEST_RETRY
}

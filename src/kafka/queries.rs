//! Interactive queries: a program reads its own stores while they are being written.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::group::directory::{Directory, Owner};
use super::{Inbox, Mail};
use crate::engine::Query;
use crate::error::Error;
use crate::ids::Partition;
use crate::record::Facts;
use crate::store::{Kind, Selection, StoreName, after, format};
use crate::topology::{Holds, NamedStep, Plan, StorePlan};

/// Covers a handover and a short restore.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(20);

/// A range is read on the processing thread.
const MOST_ENTRIES: usize = 10_000;

/// How many stored keys show that the partitioner is the producers'.
const WITNESSES: usize = 64;

/// The way to an instance's engines.
pub(super) struct Reach {
    pub(super) plan: Arc<Plan>,
    pub(super) facts: Facts,
    pub(super) inboxes: Vec<Inbox>,
    pub(super) directory: Directory,
    /// By stream: its stored keys have shown the default partitioner to be right.
    pub(super) proofs: Vec<Arc<AtomicBool>>,
}

/// Why a [`Store`] gave no answer, named after what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    /// Ask that instance.
    #[error("the key is in partition {}, which another instance has: ask that one", .0.partition)]
    Elsewhere(Owner),
    /// Ask again soon.
    #[error("{0}")]
    Unavailable(String),
    /// Change the program.
    #[error("{0}")]
    Invalid(String),
}

/// The beginning of a range of keys.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entries<S> {
    /// In the order of the keys' bytes.
    pub entries: Vec<(Vec<u8>, S)>,
    /// Where the range goes on, if it does.
    pub next: Option<Vec<u8>>,
    /// Those that this instance has. Other instances have the keys of the rest.
    pub partitions: Vec<Partition>,
}

/// Reads the committed state of a [`stateful`](crate::Stream::stateful) step or a [`Table`](crate::Table). It never gives a value that an abort
/// takes back, nor one older than an output that was committed before the query.
///
/// A query waits for the commit of what it has read, and up to 5 s for a handover or a restore.
///
/// ```no_run
/// # async fn serve(instance: umavez::Instance) -> Result<(), Box<dyn std::error::Error>> {
/// let counts = instance.store::<u64>("counts")?;
/// match counts.get("card-17").await {
///     Ok(count) => println!("{count:?}"),
///     Err(umavez::QueryError::Elsewhere(owner)) => println!("ask {:?}", owner.address),
///     Err(error) => return Err(error.into()),
/// }
/// for (card, count) in counts.range("card-1".."card-2", 100).await?.entries {
///     println!("{}: {count}", card.escape_ascii());
/// }
/// # Ok(()) }
/// ```
pub struct Store<S> {
    reach: Arc<Reach>,
    stream: usize,
    name: StoreName,
    /// Each value has its timestamp before it.
    has_rows: bool,
    partitioner: fn(&[u8], i32) -> Partition,
    is_partitioner_proven: Arc<AtomicBool>,
    state: PhantomData<fn() -> S>,
}

impl<S: DeserializeOwned> Store<S> {
    pub(super) fn find(reach: Arc<Reach>, name: &str) -> Result<Self, Error> {
        let plan = &reach.plan;
        let stores = plan.streams.iter().enumerate().flat_map(|(index, stream)| {
            stream.steps.iter().filter_map(move |step| match step {
                NamedStep::Store(StorePlan { name: own, holds, .. }) => {
                    Some((index, own, *holds, format!("{}/{own}", plan.name(stream.input))))
                }
                _ => None,
            })
        });
        let named: Vec<_> = stores.clone().filter(|(_, own, _, full)| name == *own || name == full).collect();
        let &[(stream, own, holds, _)] = &*named else {
            let all: Vec<_> = stores.map(|(.., full)| full).collect();
            return Err(Error::Config(format!("{name:?} does not name exactly one store. Choose from {all:?}.")));
        };
        let (Holds::State(state) | Holds::TimedState(state) | Holds::Rows(state)) = holds else {
            return Err(Error::Config(format!(
                "{name:?} holds windows, which cannot be queried. Put their results in a table."
            )));
        };
        let has_rows = matches!(holds, Holds::Rows(_));
        // bincode would read many a wrong type without complaint.
        let wanted = std::any::type_name::<S>();
        crate::error::require(state == wanted, || format!("the store {name:?} holds {state}, not {wanted}"))?;
        let (name, is_partitioner_proven) = (StoreName::new(Kind::State, own), reach.proofs[stream].clone());
        Ok(Self {
            reach,
            stream,
            name,
            has_rows,
            partitioner: Partition::of_key,
            is_partitioner_proven,
            state: PhantomData,
        })
    }

    /// Says where the input's producers put a key, among so many partitions. Default: as Java's do, with murmur2.
    #[must_use]
    pub fn partitioned_by(self, partitioner: fn(&[u8], i32) -> Partition) -> Self {
        Self { partitioner, is_partitioner_proven: Arc::default(), ..self }
    }

    /// The state of a key.
    ///
    /// # Errors
    /// If another instance has the key, its partition is between owners, or stored keys show that the producers use
    /// another partitioner.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<S>, QueryError> {
        self.locate(key.as_ref())
            .await?
            .map_err(QueryError::Elsewhere)?
            .entries
            .values()
            .next()
            .map(|(_, value)| self.read(value))
            .transpose()
    }

    /// Which instance has a key. A dead one is named until another has taken over.
    ///
    /// # Errors
    /// If its partition is between owners, or stored keys show that the producers use another partitioner.
    pub async fn owner_of(&self, key: impl AsRef<[u8]>) -> Result<Owner, QueryError> {
        let (partition, address) = (self.partition_of(key.as_ref()), self.reach.plan.config.address.clone());
        Ok(self.locate(key.as_ref()).await?.err().unwrap_or(Owner { partition, is_local: true, address }))
    }

    /// The first `limit` keys of a range in this instance's partitions, or fewer if they take over 4 MiB.
    /// For every key, give `""..`.
    ///
    /// # Errors
    /// If `limit` is not from 1 to 10,000, or a partition is being restored.
    pub async fn range<K: AsRef<[u8]>>(
        &self,
        keys: impl RangeBounds<K>,
        limit: usize,
    ) -> Result<Entries<S>, QueryError> {
        if !(1..=MOST_ENTRIES).contains(&limit) {
            return Err(QueryError::Invalid(format!(
                "a range gives 1 to {MOST_ENTRIES} entries at once: go on from `next`"
            )));
        }
        let from = match keys.start_bound().map(K::as_ref) {
            Bound::Included(key) => key.to_vec(),
            Bound::Excluded(key) => after(key),
            Bound::Unbounded => Vec::new(),
        };
        let until = match keys.end_bound().map(K::as_ref) {
            Bound::Included(key) => Some(after(key)),
            Bound::Excluded(key) => Some(key.to_vec()),
            Bound::Unbounded => None,
        };
        let selection = Selection::new(from, until, limit);
        let found = patiently(|| async { Ok(self.ask(None, &selection).await) }).await?;
        let next = found.next().map(<[u8]>::to_vec);
        let entries = found.entries.into_iter().map(|(key, (_, value))| Ok((key, self.read(&value)?)));
        Ok(Entries { entries: entries.collect::<Result<_, _>>()?, next, partitions: found.partitions })
    }

    fn read(&self, value: &[u8]) -> Result<S, QueryError> {
        let state =
            if self.has_rows { format::decode::<(i64, S)>(value).map(|row| row.1) } else { format::decode(value) };
        state.map_err(|error| QueryError::Invalid(crate::task::misfit(self.name.as_str(), &error).to_string()))
    }

    fn partition_of(&self, key: &[u8]) -> Partition {
        (self.partitioner)(key, self.reach.facts[self.reach.plan.streams[self.stream].input].partitions)
    }

    /// The key's entry, or else the instance that has it.
    async fn locate(&self, key: &[u8]) -> Result<Result<Selection, Owner>, QueryError> {
        let (partition, selection) = (self.partition_of(key), Selection::of_key(key));
        let place = (self.reach.plan.streams[self.stream].input, partition);
        let attempt = || async {
            let Some(found) = self.ask(Some(partition), &selection).await else { return Ok(None) };
            if found.entries.is_empty() && self.check_the_partitioner().await?.is_none() {
                return Ok(None);
            }
            if !found.partitions.is_empty() {
                return Ok(Some(Ok(found)));
            }
            let reach = self.reach.clone();
            match tokio::task::spawn_blocking(move || reach.directory.other_owner(place)).await {
                Ok(owner) => Ok(owner.map_err(|error| QueryError::Unavailable(error.to_string()))?.map(Err)),
                Err(_) => Ok(None),
            }
        };
        patiently(attempt).await
    }

    /// Or a key that is in another partition would pass for one with no state. `None` if it cannot be told now.
    async fn check_the_partitioner(&self) -> Result<Option<()>, QueryError> {
        if self.is_partitioner_proven.load(Relaxed) {
            return Ok(Some(()));
        }
        let Some(some) = self.ask(None, &Selection::new(Vec::new(), None, WITNESSES)).await else { return Ok(None) };
        if some.entries.iter().any(|(key, (partition, _))| self.partition_of(key) != *partition) {
            return Err(QueryError::Invalid(
                "the stored keys are not where the partitioner puts them. Give the store the producers' own with \
                 `partitioned_by`: librdkafka's default is not Java's."
                    .into(),
            ));
        }
        self.is_partitioner_proven.store(some.next().is_some(), Relaxed);
        Ok(Some(()))
    }

    /// `None` if an engine cannot answer now.
    async fn ask(&self, partition: Option<Partition>, selection: &Selection) -> Option<Selection> {
        let ask = |inbox: &Inbox| {
            let (answer, answered) = oneshot::channel();
            let (store, reply) = (self.name.clone(), Box::new(move |found| _ = answer.send(found)));
            inbox.send(Mail::Query(Box::new(Query {
                stream: self.stream,
                store,
                partition,
                selection: selection.clone(),
                reply,
            })));
            answered
        };
        let mut found = selection.clone();
        for answered in self.reach.inboxes.iter().map(ask).collect::<Vec<_>>() {
            found = found.merge(answered.await.ok()?);
        }
        Some(found)
    }
}

async fn patiently<T, Attempt>(attempt: impl Fn() -> Attempt) -> Result<T, QueryError>
where
    Attempt: Future<Output = Result<Option<T>, QueryError>>,
{
    let attempts = async {
        loop {
            match attempt().await.transpose() {
                Some(result) => return result,
                None => tokio::time::sleep(PAUSE).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, attempts).await.unwrap_or_else(|_| {
        Err(QueryError::Unavailable(format!(
            "no committed answer in {PATIENCE:?}: a partition is being restored or has no owner, Kafka takes no commit, \
             or the instance has stopped. Ask again."
        )))
    })
}

impl<S> Clone for Store<S> {
    fn clone(&self) -> Self {
        let (reach, name, is_partitioner_proven) =
            (self.reach.clone(), self.name.clone(), self.is_partitioner_proven.clone());
        Self { reach, name, is_partitioner_proven, ..*self }
    }
}

impl<S> std::fmt::Debug for Store<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Store").field(&self.name.as_str()).finish()
    }
}

//! The schemas that are known, and those that are being fetched.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, mpsc};
use std::time::{Duration, Instant};

use apache_avro::Schema;
use apache_avro::schema::{Name, ResolvedSchema};

use super::client::{Client, RegistryAccess, Trouble};
use crate::codec::CodecError;
use crate::error::Error;

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// For how long, and of how many ids, it is remembered that they have no usable schema.
const REFUSALS: (Duration, usize) = (Duration::from_secs(30), 10_000);

/// What a few bytes may make the decoder allocate. The setting is the whole process's, and the first to set it stays.
const LARGEST_ALLOCATION: usize = 64 << 20;

/// A Confluent Schema Registry. Schemas are fetched in the background, once each.
///
/// While it is out of reach or refuses the credentials, a partition that needs a new schema pauses. Only an id that the
/// registry says it does not have, or whose schema is not Avro, makes a permanent dead letter.
#[derive(Clone)]
pub struct Registry {
    replies: Arc<RwLock<Replies>>,
    /// `None` where the schemas are fixed.
    requests: Option<mpsc::Sender<Request>>,
}

type Replies = HashMap<Request, Reply>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Request {
    Schema(u32),
    Register { subject: Arc<str>, schema: Arc<str> },
}

enum Reply {
    Known(Arc<Known>),
    /// With when to ask again, unless that is being done.
    Lacking(CodecError, Option<Instant>),
}

pub(super) struct Known {
    id: u32,
    pub(super) schema: Schema,
    /// Those that it refers to, each after its own.
    referred: Vec<Schema>,
    pub(super) names: HashMap<Name, Schema>,
}

impl Known {
    pub(super) fn parse(id: u32, text: &str, referred: &[String]) -> Result<Self, String> {
        let invalid = |error| format!("the schema {id} is not valid Avro: {error}");
        let (schema, referred) = Schema::parse_str_with_list(text, referred).map_err(invalid)?;
        let mut known = Self { id, schema, referred, names: HashMap::new() };
        let resolved = ResolvedSchema::new_with_schemata(known.all()).map_err(invalid)?;
        known.names = resolved.get_names().iter().map(|(name, &schema)| (name.clone(), schema.clone())).collect();
        Ok(known)
    }

    pub(super) fn all(&self) -> Vec<&Schema> {
        self.referred.iter().chain([&self.schema]).collect()
    }
}

impl Registry {
    /// It asks nothing until a schema is needed.
    ///
    /// # Errors
    /// If the address or a certificate is not valid.
    pub fn connect(access: RegistryAccess) -> Result<Self, Error> {
        apache_avro::util::max_allocation_bytes(LARGEST_ALLOCATION);
        let (mut client, (requests, asked)) = (Client::new(access)?, mpsc::channel());
        let replies = Arc::<RwLock<Replies>>::default();
        let own = replies.clone();
        let serve = move |request: Request| {
            let reply = match client.ask(&request) {
                Ok(known) => Reply::Known(known.into()),
                Err(Trouble::Unusable(why)) => Reply::Lacking(CodecError::new(why), Some(Instant::now() + REFUSALS.0)),
                Err(Trouble::Outage(why)) => {
                    Reply::Lacking(CodecError::pending(why), Some(Instant::now() + RETRY_AFTER))
                }
            };
            let mut replies = own.write().unwrap_or_else(PoisonError::into_inner);
            if replies.len() >= REFUSALS.1 {
                replies.retain(|_, reply| !matches!(reply, Reply::Lacking(_, Some(_))));
            }
            replies.insert(request, reply);
        };
        let thread =
            std::thread::Builder::new().name("umavez-registry".into()).spawn(move || asked.into_iter().for_each(serve));
        thread.map_err(|error| Error::Config(format!("cannot start a thread: {error}")))?;
        Ok(Self { replies, requests: Some(requests) })
    }

    /// One that has only these schemas, by id, and asks no server. It suits tests.
    ///
    /// # Errors
    /// If a schema is not valid.
    pub fn fixed<'a>(schemas: impl IntoIterator<Item = (u32, &'a str)>) -> Result<Self, Error> {
        apache_avro::util::max_allocation_bytes(LARGEST_ALLOCATION);
        let entry = |(id, text)| Ok((Request::Schema(id), Reply::Known(Known::parse(id, text, &[])?.into())));
        let replies = schemas.into_iter().map(entry).collect::<Result<_, _>>().map_err(Error::Config)?;
        Ok(Self { replies: Arc::new(RwLock::new(replies)), requests: None })
    }

    pub(super) fn schema(&self, id: u32) -> Result<Arc<Known>, CodecError> {
        self.get(&Request::Schema(id)).unwrap_or_else(|| Err(CodecError::new(format_args!("there is no schema {id}"))))
    }

    pub(super) fn id(&self, request: &Request, schema: &Schema) -> Result<u32, CodecError> {
        self.get(request).map(|known| Ok(known?.id)).unwrap_or_else(|| {
            let replies = self.replies.read().unwrap_or_else(PoisonError::into_inner);
            let known = replies.values().filter_map(|it| if let Reply::Known(known) = it { Some(known) } else { None });
            let id = known.filter(|known| known.schema == *schema).map(|known| known.id).min();
            id.ok_or_else(|| CodecError::new("the schema to write with is not among the fixed ones"))
        })
    }

    /// `None` if there is nobody to ask.
    fn get(&self, request: &Request) -> Option<Result<Arc<Known>, CodecError>> {
        match self.replies.read().unwrap_or_else(PoisonError::into_inner).get(request) {
            Some(Reply::Known(known)) => return Some(Ok(known.clone())),
            Some(Reply::Lacking(why, due)) if due.is_none_or(|due| Instant::now() < due) => {
                return Some(Err(why.clone()));
            }
            _ => {}
        }
        let (requests, mut replies) =
            (self.requests.as_ref()?, self.replies.write().unwrap_or_else(PoisonError::into_inner));
        let why = match replies.get(request) {
            Some(Reply::Known(known)) => return Some(Ok(known.clone())),
            Some(Reply::Lacking(why, _)) if why.is_pending() => why.clone(),
            _ => CodecError::pending("the schema registry has yet to answer"),
        };
        replies.insert(request.clone(), Reply::Lacking(why.clone(), None));
        _ = requests.send(request.clone());
        Some(Err(why))
    }
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Registry")
    }
}

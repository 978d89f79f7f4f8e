//! The requests of Confluent's Schema Registry API.

use std::io::Read;
use std::time::Duration;

use reqwest::blocking::RequestBuilder;
use reqwest::{Certificate, StatusCode, Url};
use serde::Deserialize;

use super::registry::{Known, Request};
use crate::error::Error;

const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_REPLY: u64 = 16 << 20;
const MOST_REFERENCES: usize = 100;

/// The registry's own code for it. A bare 404 may come from a proxy, or from a wrong address.
const NO_SUCH_SCHEMA: u32 = 40403;

/// A replica may not have heard yet of a schema that was registered a moment ago.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(200);

/// Where a [`Registry`](super::Registry) is, and how to be let in. `Debug` shows no secret.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct RegistryAccess {
    /// Such as `https://registry.example:8081`, with no credentials in it.
    pub url: String,
    /// A user and a password, or an API key and its secret.
    pub basic: Option<(String, String)>,
    /// A bearer token.
    pub token: Option<String>,
    /// Certificates in PEM, trusted beside the system's.
    pub authorities: Option<String>,
}

impl RegistryAccess {
    /// With no credentials.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }
}

impl std::fmt::Debug for RegistryAccess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RegistryAccess").finish_non_exhaustive()
    }
}

pub(super) enum Trouble {
    /// Not the record's fault.
    Outage(String),
    Unusable(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    id: Option<u32>,
    schema: Option<String>,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Vec<Reference>,
    error_code: Option<u32>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

pub(super) struct Client {
    url: Url,
    access: RegistryAccess,
    authorities: Vec<Certificate>,
    /// Made by the thread that asks, since a blocking client must not be made or dropped in an async one.
    http: Option<reqwest::blocking::Client>,
}

fn outage(what: impl std::fmt::Display) -> Trouble {
    Trouble::Outage(format!("the schema registry {what}"))
}

fn unreachable(error: &dyn std::error::Error) -> Trouble {
    let cause = std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error);
    outage(format_args!("is out of reach: {cause}"))
}

impl Client {
    pub(super) fn new(access: RegistryAccess) -> Result<Self, Error> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        };
        let url = Url::parse(access.url.trim()).ok().filter(is_plain).ok_or_else(|| {
            Error::Config(
                "the schema registry's address must begin with http:// or https://, and hold no credentials".into(),
            )
        })?;
        let certificates =
            |pem: &String| Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
        let authorities = access.authorities.as_ref().map_or(Some(Vec::new()), certificates);
        let authorities = authorities
            .ok_or_else(|| Error::Config("the schema registry's authorities must be PEM certificates".into()))?;
        Ok(Self { url, access, authorities, http: None })
    }

    pub(super) fn ask(&mut self, request: &Request) -> Result<Known, Trouble> {
        match request {
            Request::Schema(id) => self.fetch(*id),
            Request::Register { subject, schema } => self.register(subject, schema),
        }
    }

    fn fetch(&mut self, id: u32) -> Result<Known, Trouble> {
        // A registry's ids are Java integers. It answers a larger one as it does a wrong address.
        let id_text = i32::try_from(id).map_err(|_| Trouble::Unusable(format!("{id} is no schema's id")))?.to_string();
        let path = ["schemas", "ids", &id_text];
        let mut reply = self.send(&path, None)?;
        if reply.1.error_code == Some(NO_SUCH_SCHEMA) {
            std::thread::sleep(SECOND_LOOK_AFTER);
            reply = self.send(&path, None)?;
        }
        if reply.1.error_code == Some(NO_SUCH_SCHEMA) {
            return Err(Trouble::Unusable(format!("the schema registry has no schema {id}")));
        } else if reply.1.kind.as_ref().is_some_and(|kind| kind != "AVRO") {
            return Err(Trouble::Unusable(format!("the schema {id} is not Avro")));
        }
        let (mut seen, mut referred) = (Vec::new(), Vec::new());
        let schema = self.with_references(reply, &mut seen, &mut referred)?;
        Known::parse(id, &schema, &referred).map_err(Trouble::Unusable)
    }

    /// Gives the reply's schema, and adds those that it refers to, each after its own.
    fn with_references(
        &mut self,
        (status, body): (StatusCode, Body),
        seen: &mut Vec<Reference>,
        referred: &mut Vec<String>,
    ) -> Result<String, Trouble> {
        let schema = body.schema.filter(|_| status.is_success()).ok_or_else(|| refusal(status))?;
        for reference in body.references {
            if seen.len() >= MOST_REFERENCES {
                return Err(Trouble::Unusable(format!("a schema refers to more than {MOST_REFERENCES} others")));
            } else if !seen.contains(&reference) {
                seen.push(reference.clone());
                let reply =
                    self.send(&["subjects", &reference.subject, "versions", &reference.version.to_string()], None)?;
                let schema = self.with_references(reply, seen, referred)?;
                referred.push(schema);
            }
        }
        Ok(schema)
    }

    /// A schema that is refused is the program's fault and no record's, so that pauses too.
    fn register(&mut self, subject: &str, schema: &str) -> Result<Known, Trouble> {
        let request = serde_json::json!({ "schema": schema }).to_string();
        match self.send(&["subjects", subject, "versions"], Some(request))? {
            (status, Body { id: Some(id), .. }) if status.is_success() => Known::parse(id, schema, &[]).map_err(outage),
            (StatusCode::CONFLICT, _) => {
                Err(outage(format_args!("finds the schema incompatible with the subject {subject}")))
            }
            (status, _) => Err(refusal(status)),
        }
    }

    fn send(&mut self, path: &[&str], body: Option<String>) -> Result<(StatusCode, Body), Trouble> {
        let (mut url, mut bytes) = (self.url.clone(), Vec::new());
        url.path_segments_mut().into_iter().for_each(|mut segments| _ = segments.pop_if_empty().extend(path));
        if body.is_none() {
            // Old records are still written in versions that have since been soft-deleted.
            url.set_query(Some("deleted=true"));
        }
        let response = self.request(url, body)?.send().map_err(|error| unreachable(&error.without_url()))?;
        let status = response.status();
        response.take(LARGEST_REPLY).read_to_end(&mut bytes).map_err(|error| unreachable(&error))?;
        Ok((status, serde_json::from_slice(&bytes).unwrap_or_default()))
    }

    fn request(&mut self, url: Url, body: Option<String>) -> Result<RequestBuilder, Trouble> {
        let http = match &mut self.http {
            Some(http) => http,
            none => {
                let builder = reqwest::blocking::Client::builder().timeout(TIMEOUT).no_proxy();
                let builder =
                    builder.redirect(reqwest::redirect::Policy::none()).tls_certs_merge(self.authorities.clone());
                none.insert(builder.build().map_err(|error| unreachable(&error))?)
            }
        };
        let request = match body {
            Some(body) => http.post(url).header("content-type", "application/vnd.schemaregistry.v1+json").body(body),
            None => http.get(url),
        };
        Ok(match (&self.access.basic, &self.access.token) {
            (Some((user, password)), _) => request.basic_auth(user, Some(password)),
            (None, Some(token)) => request.bearer_auth(token),
            (None, None) => request,
        })
    }
}

fn refusal(status: StatusCode) -> Trouble {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            outage(format_args!("answers {status}: check the credentials"))
        }
        _ => outage(format_args!("answers {status} and no schema: check that it runs, and its address")),
    }
}

//! One attempt to buy a score, or to find one that was bought. Timeouts and retries are the guard's.

mod client;

use std::time::Duration;

use bytes::Bytes;
use client::Client;
pub(crate) use client::Tls;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Method, Request, StatusCode, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use umavez::codec::JsonText;
use umavez::{CallContext, CallError};

use crate::mapping::Mapping;
use crate::purchase::Purchase;

pub(crate) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// From 0 (safe) to 100. `None` where the provider says that it has none, which is stored too: it was paid for.
pub(crate) type Score = Option<f64>;

/// The URL and the headers may hold secrets, so neither is ever logged.
pub(crate) struct Endpoint {
    pub(crate) url: Uri,
    pub(crate) format: Format,
    pub(crate) headers: HeaderMap,
    pub(crate) tls: Tls,
    pub(crate) largest_answer: usize,
}

pub(crate) enum Format {
    Plain,
    Mapped(Box<Mapping>),
}

/// The part of a request that a format decides.
pub(crate) struct Message {
    pub(crate) method: Method,
    /// They follow the URL's path, and are not yet encoded.
    pub(crate) segments: Vec<String>,
    pub(crate) query: Option<String>,
    /// With its content type.
    pub(crate) body: Option<(&'static str, Bytes)>,
}

pub(crate) struct Response {
    pub(crate) status: StatusCode,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) body: Bytes,
}

impl Response {
    pub(crate) fn require_success(&self) -> Result<(), CallError> {
        if self.status.is_success() { Ok(()) } else { Err(refusal(self.status, self.retry_after)) }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Meaning {
    Score(Score),
    /// A call's score must be looked up, or a look-up's must be bought.
    Elsewhere,
}

impl Format {
    pub(crate) fn can_look_up(&self) -> bool {
        if let Self::Mapped(mapping) = self { mapping.can_look_up() } else { true }
    }

    pub(crate) fn read_call(&self, response: &Response) -> Result<Meaning, CallError> {
        if let Self::Mapped(mapping) = self {
            return mapping.read_call(response);
        }
        response.require_success()?;
        let score =
            score_in(&response.body).ok_or_else(|| CallError::unusable("the answer has no score from 0 to 100"))?;
        Ok(Meaning::Score(Some(score)))
    }

    fn read_look_up(&self, response: &Response) -> Result<Meaning, CallError> {
        match self {
            Self::Mapped(mapping) => mapping.read_look_up(response),
            Self::Plain if response.status == StatusCode::NOT_FOUND => Ok(Meaning::Elsewhere),
            Self::Plain => self.read_call(response),
        }
    }
}

pub(crate) struct Provider {
    url: Uri,
    headers: HeaderMap,
    pub(crate) format: Format,
    client: Client,
}

impl Provider {
    /// `timeout` is that of an attempt.
    pub(crate) fn new(endpoint: Endpoint, timeout: Duration) -> anyhow::Result<Self> {
        let Endpoint { url, format, headers: given, tls, largest_answer } = endpoint;
        let mut headers =
            if let Format::Mapped(mapping) = &format { mapping.headers.clone() } else { HeaderMap::new() };
        headers.extend(given);
        headers
            .entry(USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("antifraude/", env!("CARGO_PKG_VERSION"))));
        Ok(Self { url, headers, format, client: Client::new(tls, timeout, largest_answer)? })
    }

    pub(crate) fn probe(&self) -> impl Future<Output = Result<String, String>> + use<> {
        let (host, connection) =
            (self.url.authority().map(ToString::to_string).unwrap_or_default(), self.client.connect(self.url.clone()));
        async move {
            connection.await.map_err(|error| format!("{host}: {error}. Check ANTIFRAUDE_PROVIDER_URL."))?;
            Ok(format!("{host} takes connections. No request was sent, so the path and credentials are untried"))
        }
    }

    pub(crate) async fn score(&self, purchase: &Purchase, context: &CallContext) -> Result<Score, CallError> {
        match self.format.read_call(&self.client.send(traced(self.request_to_call(purchase)?, context)).await?)? {
            Meaning::Score(score) => Ok(score),
            // Boxed, or every call's future would have room for it.
            Meaning::Elsewhere => Box::pin(self.look_up(purchase, context)).await?.ok_or_else(|| {
                CallError::transient("the provider says that it has this event, and a look-up does not find it")
            }),
        }
    }

    pub(crate) async fn look_up(&self, purchase: &Purchase, context: &CallContext) -> Result<Option<Score>, CallError> {
        let meaning =
            self.format.read_look_up(&self.client.send(traced(self.request_to_look_up(purchase)?, context)).await?)?;
        Ok(if let Meaning::Score(score) = meaning { Some(score) } else { None })
    }

    pub(crate) fn request_to_call(&self, purchase: &Purchase) -> Result<Request<Bytes>, CallError> {
        let mut request = self.request(match &self.format {
            Format::Mapped(mapping) => mapping.message_to_call(purchase)?,
            Format::Plain => {
                let body = Some(("application/json", purchase.json.clone()));
                Message { method: Method::POST, segments: Vec::new(), query: None, body }
            }
        })?;
        let key = HeaderValue::try_from(utf8_percent_encode(&purchase.event_id, RESERVED_IN_URLS).to_string());
        request.headers_mut().insert(IDEMPOTENCY_KEY, key.map_err(CallError::permanent)?);
        Ok(request)
    }

    pub(crate) fn request_to_look_up(&self, purchase: &Purchase) -> Result<Request<Bytes>, CallError> {
        self.request(match &self.format {
            Format::Mapped(mapping) => mapping.message_to_look_up(purchase)?,
            Format::Plain => {
                Message { method: Method::GET, segments: vec![purchase.event_id.to_string()], query: None, body: None }
            }
        })
    }

    fn request(&self, Message { method, segments, query, body }: Message) -> Result<Request<Bytes>, CallError> {
        let mut request = Request::new(Bytes::new());
        (*request.method_mut(), *request.headers_mut()) = (method, self.headers.clone());
        *request.uri_mut() =
            if segments.is_empty() && query.is_none() { self.url.clone() } else { self.url_with(&segments, query)? };
        if let Some((content_type, bytes)) = body {
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
            *request.body_mut() = bytes;
        }
        Ok(request)
    }

    fn url_with(&self, segments: &[String], query: Option<String>) -> Result<Uri, CallError> {
        // A server would take these for another path, however they were encoded.
        if segments.iter().any(|segment| matches!(&**segment, "" | "." | "..")) {
            return Err(CallError::permanent("a value that is empty, . or .. cannot be part of a URL's path"));
        }
        let mut target =
            if segments.is_empty() { self.url.path() } else { self.url.path().trim_end_matches('/') }.to_owned();
        segments
            .iter()
            .for_each(|segment| target.extend(["/"].into_iter().chain(utf8_percent_encode(segment, RESERVED_IN_URLS))));
        for (separator, query) in ["?", "&"].into_iter().zip(self.url.query().into_iter().chain(query.as_deref())) {
            target.extend([separator, query]);
        }
        let mut parts = self.url.clone().into_parts();
        parts.path_and_query = Some(target.parse().map_err(CallError::permanent)?);
        Uri::from_parts(parts).map_err(CallError::permanent)
    }
}

fn traced(mut request: Request<Bytes>, context: &CallContext) -> Request<Bytes> {
    let headers =
        context.trace_headers().filter_map(|(name, value)| Some((HeaderName::from_static(name), value.parse().ok()?)));
    request.headers_mut().extend(headers);
    request
}

fn refusal(status: StatusCode, retry_after: Option<Duration>) -> CallError {
    let message = format!("the provider answered {status}");
    match (status.as_u16(), retry_after) {
        (429, _) => CallError::Throttled(retry_after),
        // A gateway lost the provider, which may have gone on. The last two are Cloudflare's.
        (502 | 504 | 520 | 524, _) => CallError::InDoubt(message, retry_after.unwrap_or_default()),
        (408 | 409 | 425 | 500.., Some(pause)) => CallError::RetryAfter(message, pause),
        (408 | 409 | 425 | 500.., None) => CallError::Transient(message),
        // A wrong address, or credentials or credit that ran out, are not the event's fault.
        (..=399 | 401..=405, _) => CallError::Unavailable(message),
        _ => CallError::Permanent(message),
    }
}

fn score_in(body: &[u8]) -> Option<f64> {
    #[derive(Deserialize)]
    struct Answer {
        score: f64,
    }
    // serde would also read `[12]` as the struct.
    let object = Some(JsonText::new(body).ok()?.as_str()).filter(|text| text.starts_with('{'))?;
    let Answer { score } = serde_json::from_str(object).ok()?;
    (0.0..=100.0).contains(&score).then_some(score.abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_status_has_its_outcome() {
        let kind = |status| match refusal(StatusCode::from_u16(status).unwrap(), None) {
            CallError::Transient(_) => "retried",
            CallError::Throttled(None) => "throttled",
            CallError::InDoubt(..) => "in doubt",
            CallError::Unavailable(_) => "unavailable",
            CallError::Permanent(_) => "permanent",
            other => panic!("{other}"),
        };
        assert_eq!([408, 409, 425, 500, 503, 599].map(kind), ["retried"; 6]);
        assert_eq!([429, 502, 504].map(kind), ["throttled", "in doubt", "in doubt"]);
        assert_eq!([301, 304, 307, 401, 402, 403, 404, 405].map(kind), ["unavailable"; 8]);
        assert_eq!([400, 406, 410, 413, 422, 499].map(kind), ["permanent"; 6]);
        let pause = Duration::from_secs(3);
        assert!(matches!(refusal(StatusCode::BAD_GATEWAY, Some(pause)), CallError::InDoubt(_, said) if said == pause));
        assert!(
            matches!(refusal(StatusCode::SERVICE_UNAVAILABLE, Some(pause)), CallError::RetryAfter(_, said) if said == pause)
        );
    }

    #[test]
    fn only_a_number_from_0_to_100_is_a_score() {
        assert_eq!(score_in("\u{feff} {\"model\":\"v1\",\"score\":12.5}\r\n".as_bytes()), Some(12.5));
        assert_eq!(
            [r#"{"score":0}"#, r#"{"score":1e2}"#].map(|body| score_in(body.as_bytes())),
            [Some(0.0), Some(100.0)]
        );
        for body in [
            r#"{"score":-1}"#,
            r#"{"score":100.1}"#,
            r#"{"score":"12"}"#,
            r#"{"score":null}"#,
            "{}",
            "[12]",
            "<html>",
            "",
        ] {
            assert_eq!(score_in(body.as_bytes()), None, "{body}");
        }
    }
}

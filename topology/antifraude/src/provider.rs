//! One attempt to buy a score, in the `plain` format. Timeouts and retries are the guard's.
//!
//! hyper follows no redirect, uses no proxy, and sends a request again only if none of it was sent.

use std::error::Error;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, USER_AGENT};
use hyper::{HeaderMap, Method, Request, StatusCode, Uri};
use hyper_tls::{HttpsConnector, native_tls};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tower_service::Service;
use umavez::CallError;
use umavez::codec::JsonText;

pub(crate) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const LARGEST_ANSWER: usize = 1 << 20;

/// Under the 5 s after which common servers close an idle connection: a request that meets such a
/// close is in doubt.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Both may hold secrets, so neither is ever logged.
pub(crate) struct Endpoint {
    pub(crate) url: Uri,
    pub(crate) headers: HeaderMap,
}

pub(crate) struct Provider {
    endpoint: Endpoint,
    connector: HttpsConnector<HttpConnector>,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Provider {
    pub(crate) fn new(mut endpoint: Endpoint) -> anyhow::Result<Self> {
        endpoint.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        endpoint
            .headers
            .entry(USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("antifraude/", env!("CARGO_PKG_VERSION"))));
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let tls = native_tls::TlsConnector::new().context("cannot set up TLS")?;
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).http1_writev(false);
        let connector = HttpsConnector::from((tcp, tls.into()));
        Ok(Self { endpoint, client: client.build(connector.clone()), connector })
    }

    /// Connects, with TLS where the URL has it, and sends no request.
    pub(crate) fn probe(&self) -> impl Future<Output = Result<String, String>> + use<> {
        let (mut connector, url) = (self.connector.clone(), self.endpoint.url.clone());
        async move {
            let host = url.authority().map(ToString::to_string).unwrap_or_default();
            match connector.call(url).await {
                Ok(_) => Ok(format!(
                    "{host} takes connections. No request was sent, so the path and credentials are untried"
                )),
                Err(error) => Err(format!("{host}: {}. Check ANTIFRAUDE_PROVIDER_URL.", broken(&*error))),
            }
        }
    }

    pub(crate) async fn score(&self, purchase: Bytes, event_id: &str) -> Result<f64, CallError> {
        let key = HeaderValue::try_from(utf8_percent_encode(event_id, RESERVED_IN_URLS).to_string())
            .map_err(CallError::permanent)?;
        let mut request = Request::new(Full::new(purchase));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.endpoint.url.clone();
        *request.headers_mut() = self.endpoint.headers.clone();
        request.headers_mut().insert(IDEMPOTENCY_KEY, key);

        let (head, body) = self.client.request(request).await.map_err(|error| broken(&error))?.into_parts();
        // Read after an error too, so that the connection can be used again.
        let body = Limited::new(body, LARGEST_ANSWER).collect().await;
        if !head.status.is_success() {
            let retry_after =
                head.headers.get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?, SystemTime::now()));
            return Err(refusal(head.status, retry_after));
        }
        match body {
            Ok(body) => score_in(&body.to_bytes())
                .ok_or_else(|| CallError::unavailable("the answer has no score from 0 to 100")),
            Err(error) if error.is::<LengthLimitError>() => Err(CallError::unavailable("the answer is over 1 MiB")),
            Err(error) => Err(broken(&*error)),
        }
    }
}

fn broken(error: &(dyn Error + 'static)) -> CallError {
    let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    CallError::transient(format_args!("the connection failed: {root}"))
}

fn refusal(status: StatusCode, retry_after: Option<Duration>) -> CallError {
    let message = format!("the provider answered {status}");
    match (status.as_u16(), retry_after) {
        (429, _) => CallError::Throttled(retry_after),
        (408 | 409 | 425 | 500.., Some(pause)) => CallError::RetryAfter(message, pause),
        (408 | 409 | 425 | 500.., None) => CallError::Transient(message),
        // A wrong address, or credentials or credit that ran out, are not the event's fault.
        (..=399 | 401..=405, _) => CallError::Unavailable(message),
        _ => CallError::Permanent(message),
    }
}

/// Seconds or a date. What is neither counts as not said.
fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let value = value.trim();
    if value.starts_with(|first: char| first.is_ascii_digit()) {
        return Some(Duration::try_from_secs_f64(value.parse().ok()?).unwrap_or(Duration::MAX));
    }
    Some(httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default())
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
            CallError::Unavailable(_) => "unavailable",
            CallError::Permanent(_) => "permanent",
            other => panic!("{other}"),
        };
        assert_eq!([408, 409, 425, 500, 503, 599].map(kind), ["retried"; 6]);
        assert_eq!(kind(429), "throttled");
        assert_eq!([301, 304, 307, 401, 402, 403, 404, 405].map(kind), ["unavailable"; 8]);
        assert_eq!([400, 406, 410, 413, 422, 499].map(kind), ["permanent"; 6]);
        let pause = Duration::from_secs(3);
        assert!(
            matches!(refusal(StatusCode::SERVICE_UNAVAILABLE, Some(pause)), CallError::RetryAfter(_, said) if said == pause)
        );
    }

    #[test]
    fn retry_after_is_read_in_every_form_and_never_overflows() {
        let now = httpdate::parse_http_date("Sat, 02 Jan 2027 10:00:00 GMT").unwrap();
        let seconds = |seconds| Some(Duration::from_secs(seconds));
        for (value, expected) in [
            ("7", seconds(7)),
            (" 0 ", seconds(0)),
            ("1.5", Some(Duration::from_millis(1500))),
            ("Sat, 02 Jan 2027 10:00:30 GMT", seconds(30)),
            ("Sat, 02 Jan 2027 09:00:00 GMT", seconds(0)),
            ("Fri, 31 Dec 9999 23:59:59 GMT", seconds(251_603_416_799)),
            (&"9".repeat(400), Some(Duration::MAX)),
            ("-5", None),
            ("NaN", None),
            ("5 minutes", None),
            ("", None),
        ] {
            assert_eq!(retry_after(value, now), expected, "{value}");
        }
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

//! One exchange over HTTP or HTTPS.
//!
//! hyper follows no redirect, uses no proxy, and sends a request again only if none of it was sent.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::header::RETRY_AFTER;
use hyper::{Request, Uri};
use hyper_tls::{HttpsConnector, native_tls};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower_service::Service;
use umavez::CallError;

use super::Response;

/// Under the 5 s after which common servers close an idle connection: a request that meets such a
/// close is in doubt.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct Tls {
    /// If there are any, the system's are not trusted.
    pub(crate) authorities: Vec<native_tls::Certificate>,
    pub(crate) identity: Option<native_tls::Identity>,
}

/// Gives up before the attempt's timeout does, which could not tell that nothing was sent.
#[derive(Clone)]
struct Connector {
    inner: HttpsConnector<HttpConnector>,
    patience: Duration,
}

impl Service<Uri> for Connector {
    type Response = <HttpsConnector<HttpConnector> as Service<Uri>>::Response;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        let (connecting, patience) = (self.inner.call(url), self.patience);
        Box::pin(async move { tokio::time::timeout(patience, connecting).await? })
    }
}

pub(super) struct Client {
    connector: Connector,
    pool: hyper_util::client::legacy::Client<Connector, Full<Bytes>>,
    largest_answer: usize,
}

impl Client {
    pub(super) fn new(tls: Tls, timeout: Duration, largest_answer: usize) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let mut secure = native_tls::TlsConnector::builder();
        secure.disable_built_in_roots(!tls.authorities.is_empty());
        tls.authorities.into_iter().for_each(|authority| _ = secure.add_root_certificate(authority));
        tls.identity.into_iter().for_each(|identity| _ = secure.identity(identity));
        let secure =
            secure.build().context("cannot set up TLS. Check that PROVIDER_KEY is that of PROVIDER_CERTIFICATE")?;
        let connector = Connector { inner: HttpsConnector::from((tcp, secure.into())), patience: timeout / 4 * 3 };
        let mut pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        pool.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).http1_writev(false);
        Ok(Self { pool: pool.build(connector.clone()), connector, largest_answer })
    }

    /// With TLS where the URL has it. It sends no request.
    pub(super) fn connect(&self, url: Uri) -> impl Future<Output = Result<(), String>> + use<> {
        let mut connector = self.connector.clone();
        async move { connector.call(url).await.map(drop).map_err(|error| broken(&*error)) }
    }

    pub(super) async fn send(&self, request: Request<Bytes>) -> Result<Response, CallError> {
        let response = self.pool.request(request.map(Full::new)).await.map_err(|error| match error.is_connect() {
            true => CallError::Transient(broken(&error)),
            false => CallError::in_doubt(broken(&error)),
        });
        let (head, body) = response?.into_parts();
        let body = match Limited::new(body, self.largest_answer).collect().await {
            Ok(body) => body.to_bytes(),
            Err(_) if !head.status.is_success() => Bytes::new(),
            Err(error) if error.is::<LengthLimitError>() => {
                let limit = self.largest_answer >> 10;
                return Err(CallError::unusable(format_args!("the answer is over PROVIDER_ANSWER_KIB, {limit} KiB")));
            }
            Err(error) => return Err(CallError::in_doubt(broken(&*error))),
        };
        let retry_after =
            head.headers.get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?, SystemTime::now()));
        Ok(Response { status: head.status, retry_after, body })
    }
}

fn broken(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    format!("the connection failed: {root}")
}

/// Seconds or a date. What is neither counts as not said.
fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let value = value.trim();
    if value.starts_with(|first: char| first.is_ascii_digit()) {
        return Some(Duration::try_from_secs_f64(value.parse().ok()?).unwrap_or(Duration::MAX));
    }
    Some(httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default())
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

//! One exchange over HTTP or HTTPS.
//!
//! It follows no redirect, uses no proxy, and sends a request again only if none of it was sent.

use std::error::Error;
use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue, RETRY_AFTER};
use hyper::{Request, Uri};
use hyper_tls::{HttpsConnector, native_tls};
use hyper_util::client::legacy::connect::HttpConnector;
use tower_service::Service;
use umavez::CallError;

use super::Response;
use super::pool::{Connection, Pool};

#[derive(Default)]
pub(crate) struct Tls {
    /// If there are any, the system's are not trusted.
    pub(crate) authorities: Vec<native_tls::Certificate>,
    pub(crate) identity: Option<native_tls::Identity>,
}

pub(super) struct Client {
    url: Uri,
    host: HeaderValue,
    connector: HttpsConnector<HttpConnector>,
    /// For a connection. It ends before the attempt's timeout does, which could not tell that nothing was sent.
    patience: Duration,
    pool: Pool,
    largest_answer: usize,
}

impl Client {
    /// Every request goes to the host of `url`.
    pub(super) fn new(url: Uri, tls: Tls, timeout: Duration, largest_answer: usize) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let mut secure = native_tls::TlsConnector::builder();
        secure.disable_built_in_roots(!tls.authorities.is_empty());
        tls.authorities.into_iter().for_each(|authority| _ = secure.add_root_certificate(authority));
        tls.identity.into_iter().for_each(|identity| _ = secure.identity(identity));
        let secure =
            secure.build().context("cannot set up TLS. Check that PROVIDER_KEY is that of PROVIDER_CERTIFICATE")?;
        let (connector, host) = (HttpsConnector::from((tcp, secure.into())), host_of(&url).try_into()?);
        Ok(Self { url, host, connector, patience: timeout / 4 * 3, pool: Pool::default(), largest_answer })
    }

    /// With TLS where the URL has it. It sends no request.
    pub(super) fn connect(&self) -> impl Future<Output = Result<Connection, String>> + use<> {
        let (mut connector, url, patience) = (self.connector.clone(), self.url.clone(), self.patience);
        async move {
            let stream = tokio::time::timeout(patience, connector.call(url)).await.map_err(|error| broken(&error))?;
            Connection::over(stream.map_err(|error| broken(&*error))?).await.map_err(|error| broken(&error))
        }
    }

    pub(super) async fn send(&self, request: Request<Bytes>) -> Result<Response, CallError> {
        let mut request = request.map(Full::new);
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        request.headers_mut().entry(HOST).or_insert_with(|| self.host.clone());
        loop {
            let (mut connection, is_new) = match self.pool.take() {
                Some(connection) => (connection, false),
                // Boxed, or every call's future would have room for it.
                None => (Box::pin(self.connect()).await.map_err(CallError::Transient)?, true),
            };
            let mut failure = match connection.send(request).await {
                Ok(response) => {
                    let response = connection.drive(self.read(response)).await;
                    self.pool.put(connection);
                    return response;
                }
                Err(failure) => failure,
            };
            request = match failure.take_message() {
                // The provider had closed it while it was idle.
                Some(unsent) if !is_new => unsent,
                Some(_) => return Err(CallError::Transient(broken(failure.error()))),
                None => return Err(CallError::in_doubt(broken(failure.error()))),
            };
        }
    }

    async fn read(&self, response: hyper::Response<Incoming>) -> Result<Response, CallError> {
        let (head, body) = response.into_parts();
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

/// With the port, unless that is its scheme's own.
fn host_of(url: &Uri) -> String {
    let (host, usual) = (url.host().unwrap_or_default(), if url.scheme_str() == Some("https") { 443 } else { 80 });
    url.port_u16().filter(|&port| port != usual).map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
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

#[test]
fn the_host_header_has_only_an_unusual_port() {
    let urls = ["https://a.example:443/x", "http://a.example:443", "http://[::1]:80/", "https://[::1]:8443"];
    assert_eq!(urls.map(|url| host_of(&url.parse().unwrap())), ["a.example", "a.example:443", "[::1]", "[::1]:8443"]);
}

#[tokio::test]
async fn a_connection_is_used_again_and_one_that_was_closed_while_idle_leaves_no_doubt() {
    use std::io::{BufRead, BufReader, Write};

    const PLAIN: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
    const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n";
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url: Uri = format!("http://{}/score?v=1", listener.local_addr().unwrap()).parse().unwrap();
    let (has_closed, mut closed) = tokio::sync::mpsc::unbounded_channel();
    // The answers of each connection, which it then closes.
    let server = std::thread::spawn(move || {
        [&[PLAIN, CHUNKED, PLAIN][..], &[PLAIN, ""]].map(|answers| {
            let (mut stream, mut heads) = (listener.accept().unwrap().0, Vec::new());
            for answer in answers {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                heads.push(Vec::from_iter(lines.take_while(|line| !line.is_empty())).join(", "));
                stream.write_all(answer.as_bytes()).unwrap();
            }
            drop(stream);
            has_closed.send(()).unwrap();
            heads
        })
    });
    let client = Client::new(url.clone(), Tls::default(), Duration::from_secs(10), 100).unwrap();
    let send = async || {
        let sent = client.send(Request::get(&url).body(Bytes::new()).unwrap());
        tokio::time::timeout(Duration::from_secs(10), sent).await.unwrap().map(|response| response.body)
    };
    for _ in 0..3 {
        assert_eq!(send().await.unwrap(), "ok");
    }
    closed.recv().await;
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert_eq!(send().await.unwrap(), "ok");
    assert!(matches!(send().await, Err(CallError::InDoubt(..))));
    let head = format!("GET /score?v=1 HTTP/1.1, host: {}", url.authority().unwrap());
    assert_eq!(server.join().unwrap(), [vec![head.clone(); 3], vec![head; 2]]);
}

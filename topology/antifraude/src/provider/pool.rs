//! The connections to the provider.
//!
//! Each is driven by the call that has it. hyper's own pool gives each a task, and a call then passes between three.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use hyper_tls::MaybeHttpsStream;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

/// Under the 5 s after which common servers close an idle connection: a request that meets such a
/// close is in doubt.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;
type Request = hyper::Request<Full<Bytes>>;

/// Dropping it closes it.
pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has ended.
    driver: Option<Box<http1::Connection<Stream, Full<Bytes>>>>,
}

impl Connection {
    pub(super) async fn over(stream: Stream) -> hyper::Result<Self> {
        let (sender, driver) = http1::Builder::new().writev(false).handshake(stream).await?;
        Ok(Self { sender, driver: Some(Box::new(driver)) })
    }

    /// The error has the request if none of it was sent. The body comes only while the connection is driven.
    pub(super) async fn send(&mut self, request: Request) -> Result<hyper::Response<Incoming>, TrySendError<Request>> {
        let response = self.sender.try_send_request(request);
        self.drive(response).await
    }

    /// Reads and writes until `work` is done, to which hyper reports any failure.
    pub(super) async fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            self.driver.take_if(|driver| Pin::new(driver).poll(context).is_ready());
            work.as_mut().poll(context)
        })
        .await
    }
}

/// With when each was last used, the latest last.
type Idle = Mutex<VecDeque<(Instant, Connection)>>;

pub(super) struct Pool {
    idle: Arc<Idle>,
    closer: Once,
}

impl Default for Pool {
    fn default() -> Self {
        Self { idle: Arc::default(), closer: Once::new() }
    }
}

fn without_the_stale(idle: &Idle) -> MutexGuard<'_, VecDeque<(Instant, Connection)>> {
    let mut idle = idle.lock().unwrap_or_else(PoisonError::into_inner);
    while idle.pop_front_if(|(used, _)| used.elapsed() >= IDLE_TIMEOUT).is_some() {}
    idle
}

impl Pool {
    pub(super) fn take(&self) -> Option<Connection> {
        without_the_stale(&self.idle).pop_back().map(|(_, connection)| connection)
    }

    /// Closes one that is not ready for another request.
    pub(super) fn put(&self, connection: Connection) {
        if connection.sender.is_ready() {
            without_the_stale(&self.idle).push_back((Instant::now(), connection));
        }
        self.closer.call_once(|| {
            let idle = Arc::downgrade(&self.idle);
            tokio::spawn(async move {
                while idle.upgrade().inspect(|idle| drop(without_the_stale(idle))).is_some() {
                    tokio::time::sleep(IDLE_TIMEOUT).await;
                }
            });
        });
    }
}

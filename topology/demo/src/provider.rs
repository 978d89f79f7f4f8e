//! A risk provider that is slow and flaky, and bills every score, even if the caller has gone.
//!
//! It ignores idempotency keys and gives a repeated call another score, so an audit can tell which
//! answer a decision used.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use serde::Serialize;
use serde_json::{Value, json};

/// What one score costs, in centavos.
pub const PRICE: usize = 5;

const SLOW: Duration = Duration::from_secs(1);

/// How the provider behaves while it is up.
#[derive(Clone, Copy, Debug, clap::Parser)]
pub struct Behaviour {
    /// The usual time to answer; each call takes half to one and a half times that
    #[arg(long, default_value = "50ms", value_parser = humantime::parse_duration)]
    pub latency: Duration,
    /// The share of calls that take a second
    #[arg(long, default_value_t = 0.01)]
    pub slow: f64,
    /// The share of calls answered with 503, and not billed
    #[arg(long, default_value_t = 0.02)]
    pub errors: f64,
    /// The share of calls that are billed, and whose answer is then cut off
    #[arg(long, default_value_t = 0.0)]
    pub resets: f64,
    /// Answer 429 above this many calls at once
    #[arg(long)]
    pub capacity: Option<usize>,
    /// The seed of latencies, errors and scores
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

impl Behaviour {
    /// The mean time of a call.
    pub fn mean_latency(&self) -> Duration {
        self.latency.mul_f64(1.0 - self.slow) + SLOW.mul_f64(self.slow)
    }
}

impl Default for Behaviour {
    fn default() -> Self {
        <Self as clap::Parser>::parse_from([""])
    }
}

/// The totals of the ledger.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bill {
    /// Requests received.
    pub calls: usize,
    /// Scores given.
    pub billed: usize,
    /// Scores given for an event that already had one.
    pub billed_again: usize,
    /// Free requests for a score that was billed earlier.
    pub look_ups: usize,
}

struct Books {
    behaviour: Behaviour,
    random: fastrand::Rng,
    is_down: bool,
    refused: Option<String>,
    at_work: usize,
    most_at_work: usize,
    scores: HashMap<String, Vec<f64>>,
    /// By event id, while somebody wants them.
    delays: Option<HashMap<String, Duration>>,
    bill: Bill,
}

/// A running provider. It serves until the program ends.
#[derive(Clone)]
pub struct Provider {
    books: Arc<Mutex<Books>>,
    address: SocketAddr,
}

impl Provider {
    /// Serves `POST /score`, `GET /score/ID`, `GET /ledger`, and `PUT` and `DELETE /outage`.
    pub fn start(address: SocketAddr, behaviour: Behaviour) -> anyhow::Result<Self> {
        let listener = crate::RUNTIME
            .block_on(tokio::net::TcpListener::bind(address))
            .with_context(|| format!("cannot listen on {address}"))?;
        let random = fastrand::Rng::with_seed(behaviour.seed);
        let books = Books {
            behaviour,
            random,
            is_down: false,
            refused: None,
            at_work: 0,
            most_at_work: 0,
            scores: HashMap::new(),
            delays: None,
            bill: Bill::default(),
        };
        let provider = Self { books: Arc::new(Mutex::new(books)), address: listener.local_addr()? };
        let outage = |is_down| async move |State(provider): State<Self>| provider.set_down(is_down);
        let routes = axum::Router::new()
            .route("/score", post(score))
            .route("/score/{id}", get(look_up))
            .route("/ledger", get(async |State(provider): State<Self>| Json(provider.bill())))
            .route("/outage", put(outage(true)).delete(outage(false)))
            .with_state(provider.clone());
        crate::RUNTIME.spawn(axum::serve(listener, routes).into_future());
        Ok(provider)
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Where to send purchases.
    pub fn url(&self) -> String {
        format!("http://{}/score", self.address)
    }

    /// From the next call on. The seed stays.
    pub fn behave(&self, behaviour: Behaviour) {
        self.books().behaviour = behaviour;
    }

    /// While it is down, every call gets 503.
    pub fn set_down(&self, is_down: bool) {
        self.books().is_down = is_down;
    }

    /// Calls for this event get 422, until another or none is named.
    pub fn refuse(&self, event_id: Option<&str>) {
        self.books().refused = event_id.map(str::to_owned);
    }

    /// Begins to note how long it takes over each event, and gives what it has noted since the last call.
    pub fn take_delays(&self) -> HashMap<String, Duration> {
        self.books().delays.replace(HashMap::new()).unwrap_or_default()
    }

    /// Starts an empty ledger with room for so many events. One that grows holds every call up while it does.
    pub fn clear_ledger(&self, room: usize) {
        self.books().scores = HashMap::with_capacity(room);
    }

    /// The most calls that it has worked on at once.
    pub fn most_at_once(&self) -> usize {
        self.books().most_at_work
    }

    /// The totals so far.
    pub fn bill(&self) -> Bill {
        self.books().bill
    }

    /// Every score that was billed, by event id.
    pub fn ledger(&self) -> HashMap<String, Vec<f64>> {
        self.books().scores.clone()
    }
}

impl Books {
    fn answer(&mut self, event_id: String) -> (Duration, Option<f64>) {
        let is_slow = self.random.f64() < self.behaviour.slow;
        let delay = if is_slow { SLOW } else { self.behaviour.latency.mul_f64(0.5 + self.random.f64()) };
        if let Some(delays) = &mut self.delays {
            *delays.entry(event_id.clone()).or_default() += delay;
        }
        if self.is_down || self.random.f64() < self.behaviour.errors {
            return (delay, None);
        }
        // Most purchases look safe.
        let score = (self.random.f64().powi(4) * 1000.0).round() / 10.0;
        let scores = self.scores.entry(event_id).or_default();
        self.bill.billed += 1;
        self.bill.billed_again += usize::from(!scores.is_empty());
        scores.push(score);
        (delay, Some(score))
    }
}

/// Counts a call as being worked on, also if its caller goes and its future is dropped.
struct AtWork(Provider);

impl Drop for AtWork {
    fn drop(&mut self) {
        self.0.books().at_work -= 1;
    }
}

async fn score(
    State(provider): State<Provider>,
    headers: HeaderMap,
    _purchase: bytes::Bytes,
) -> Result<Response, StatusCode> {
    let key = headers.get("idempotency-key").ok_or(StatusCode::BAD_REQUEST)?;
    let event_id = percent_encoding::percent_decode(key.as_bytes()).decode_utf8_lossy().into_owned();
    let ((delay, score), is_cut_off, _at_work) = {
        let mut books = provider.books();
        if books.refused.as_ref() == Some(&event_id) {
            return Err(StatusCode::UNPROCESSABLE_ENTITY);
        }
        books.bill.calls += 1;
        if books.behaviour.capacity.is_some_and(|most| books.at_work >= most) {
            return Err(StatusCode::TOO_MANY_REQUESTS);
        }
        books.at_work += 1;
        books.most_at_work = books.most_at_work.max(books.at_work);
        (books.answer(event_id), books.random.f64() < books.behaviour.resets, AtWork(provider.clone()))
    };
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let answer = Json(json!({ "score": score.ok_or(StatusCode::SERVICE_UNAVAILABLE)? })).into_response();
    Ok(if is_cut_off {
        answer.map(|body| axum::body::Body::new(http_body_util::Limited::new(body, 0)))
    } else {
        answer
    })
}

async fn look_up(State(provider): State<Provider>, Path(event_id): Path<String>) -> Result<Json<Value>, StatusCode> {
    let mut books = provider.books();
    books.bill.look_ups += 1;
    let first = books.scores.get(&event_id).and_then(|scores| scores.first()).ok_or(StatusCode::NOT_FOUND)?;
    Ok(Json(json!({ "score": first })))
}

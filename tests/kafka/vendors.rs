//! Mocks of the providers that have a mapping. Each follows what its vendor's documentation and SDK say, and shares no
//! code with the mapping. An amount of 1 cent gets the vendor's way of giving no score.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use umavez_demo::RUNTIME;

pub(crate) struct Request {
    method: Method,
    path: String,
    headers: HeaderMap,
    body: String,
}

impl Request {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    fn has_basic(&self, credentials: &str) -> bool {
        self.header("authorization") == format!("Basic {}", BASE64_STANDARD.encode(credentials))
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body)
            .ok()
            .filter(|_| self.header("content-type") == "application/json")
            .unwrap_or_default()
    }
}

#[derive(Default)]
pub(crate) struct Books {
    pub(crate) bodies: Vec<String>,
    pub(crate) billed: usize,
    answers: HashMap<String, Value>,
    /// The next answer that is billed is lost, as behind a gateway.
    pub(crate) loses_next: bool,
}

pub(crate) type Vendor = fn(&Request, &mut Books) -> (u16, Value);

/// Gives its address.
pub(crate) fn serve(vendor: Vendor) -> (String, Arc<Mutex<Books>>) {
    let (listener, books) =
        (RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap(), Arc::<Mutex<Books>>::default());
    let answer = move |State(books): State<Arc<Mutex<Books>>>, method, uri: Uri, headers, body: String| async move {
        let mut books = books.lock().unwrap();
        books.bodies.push(body.clone());
        let billed = books.billed;
        let (status, answer) = vendor(&Request { method, path: uri.path().into(), headers, body }, &mut books);
        match books.billed > billed && std::mem::take(&mut books.loses_next) {
            true => (StatusCode::GATEWAY_TIMEOUT, Json(Value::Null)),
            false => (StatusCode::from_u16(status).unwrap(), Json(answer)),
        }
    };
    let address = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer).with_state(books.clone())).into_future());
    (address, books)
}

/// The real one only warns of a bad field, and scores without it. This one does so for the amount, and otherwise refuses,
/// so that a test shows it.
pub(crate) fn minfraud(request: &Request, books: &mut Books) -> (u16, Value) {
    let (body, error) = (request.json(), |status, code| (status, json!({ "code": code, "error": "…" })));
    let known = ["device", "event", "account", "email", "billing", "payment", "credit_card", "order"];
    let is_valid = body.as_object().is_some_and(|it| it.keys().all(|name| known.contains(&&**name)))
        && body["event"]["transaction_id"].is_string()
        && body["event"]["time"].as_str().is_none_or(|time| time.parse::<jiff::Timestamp>().is_ok())
        && body["order"]["currency"].as_str().is_some_and(|it| it.len() == 3 && it == it.to_uppercase());
    match body["order"]["amount"].as_f64() {
        _ if (&request.method, &*request.path) != (&Method::POST, "/minfraud/v2.0/score") => (404, Value::Null),
        _ if !request.has_basic("42:licence") => error(401, "AUTHORIZATION_INVALID"),
        Some(0.01) => {
            books.billed += 1;
            (
                200,
                json!({ "risk_score": 0.1, "warnings": [{ "code": "X" }, { "code": "INPUT_INVALID", "input_pointer": "/order/amount" }] }),
            )
        }
        Some(amount) if is_valid => {
            books.billed += 1;
            (
                200,
                json!({ "id": "7c1e0b52", "risk_score": if amount == 159.9 { 0.75 } else { 75.0 }, "ip_address": { "risk": 99 } }),
            )
        }
        _ => error(400, "REQUEST_INVALID"),
    }
}

pub(crate) fn konduto(request: &Request, books: &mut Books) -> (u16, Value) {
    let error =
        |status, found| (status, json!({ "status": "error", "message": { "where": "/", "why": { "found": found } } }));
    let (body, ok) = (request.json(), |order: &Value| (200, json!({ "status": "ok", "order": order })));
    let is_valid = ["id", "name", "email"].iter().all(|field| body["customer"][field].is_string())
        && body["ip"].as_str().is_none_or(|ip| ip.parse::<std::net::Ipv4Addr>().is_ok())
        && body["purchased_at"].as_str().is_none_or(|time| time.len() == 20 && time.ends_with('Z'))
        && body["payment"]
            .as_array()
            .is_none_or(|all| all.iter().all(|it| it["type"] == "credit" && it["status"].is_string()));
    match (&request.method, request.path.strip_prefix("/v1/orders"), body["id"].as_str(), body["total_amount"].as_f64())
    {
        _ if !request.has_basic("T0123:") => error(401, "Missing or unauthorized credentials"),
        (&Method::GET, Some(id), ..) => {
            books.answers.get(id.trim_start_matches('/')).map_or(error(404, "no such order"), ok)
        }
        (_, Some(""), Some(id), _) if books.answers.contains_key(id) => error(400, "record already exists"),
        (_, Some(""), Some(id), Some(amount)) if is_valid => {
            books.billed += 1;
            let score = [(0.01, -1.0), (159.9, 0.0075)].into_iter().find(|it| it.0 == amount).map_or(0.75, |it| it.1);
            ok(books
                .answers
                .entry(id.into())
                .or_insert(json!({ "id": id, "score": score, "recommendation": "REVIEW" })))
        }
        _ => error(400, "invalid"),
    }
}

pub(crate) fn stripe(request: &Request, books: &mut Books) -> (u16, Value) {
    let error = |status, code| (status, json!({ "error": { "type": "invalid_request_error", "code": code } }));
    let fields: BTreeMap<_, _> = form_urlencoded::parse(request.body.as_bytes()).into_owned().collect();
    let field = |name: &str| fields.get(name).map_or("", String::as_str);
    let known = ["payment_details[", "customer_details[", "client_device_metadata_details[", "metadata["];
    let is_valid = request.header("content-type") == "application/x-www-form-urlencoded"
        && fields.keys().all(|name| known.iter().any(|known| name.starts_with(known)))
        && field("payment_details[currency]") == "brl"
        && field("customer_details[email]").contains('@');
    let (key, method) =
        (request.header("idempotency-key"), field("payment_details[payment_method_details][payment_method]"));
    match field("payment_details[amount]").parse::<u64>() {
        _ if request.header("authorization") != "Bearer sk_test_1" => error(401, "api_key_expired"),
        _ if (&request.method, &*request.path) != (&Method::POST, "/v1/radar/payment_evaluations") => {
            (404, Value::Null)
        }
        _ if books.answers.contains_key(key) => (200, books.answers[key].clone()),
        Ok(_) if !method.starts_with("pm_") => error(404, "resource_missing"),
        Ok(amount) if is_valid => {
            books.billed += 1;
            let score = [(1, -1.0), (15990, 0.75)].into_iter().find(|it| it.0 == amount).map_or(75.0, |it| it.1);
            let answer = match request.header("stripe-version") >= "2026-03-25" {
                true => {
                    json!({ "recommended_action": "continue", "signals": { "fraudulent_payment": { "score": score } } })
                }
                false => json!({ "insights": { "fraudulent_dispute": { "risk_score": 1 } } }),
            };
            (200, books.answers.entry(key.into()).or_insert(answer).clone())
        }
        _ => error(400, "parameter_missing"),
    }
}

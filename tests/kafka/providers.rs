//! `antifraude` with real providers' ways: their formats, and HTTPS with a private authority and client certificates.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};
use serde_json::{Value, json};

use crate::brokers::succeed;
use crate::commands::*;
use crate::fleet::*;
use crate::harness::*;
use crate::vendors::{self, Vendor};

fn purchase(id: &str, cents: u64) -> Value {
    json!({
        "eventId": id, "pan": "4111", "ip": "2001:db8::1", "amountCents": cents, "currency": "Brl", "occurredAt": "2027-01-02T10:00:00.250-03:00",
        "customer": { "id": 77, "name": "Ana & \"Bia\"", "email": "ana+1@example.com" }, "stripePaymentMethod": "pm_1",
    })
}

/// Gives how many calls were billed.
fn decide_with(vendor: Vendor, path: &str, settings: &[(&str, &str)]) -> usize {
    let ((address, books), mut fleet) = (vendors::serve(vendor), Fleet::new(Job::Antifraude, 1));
    fleet.set("ANTIFRAUDE_PROVIDER_URL", &format!("{address}{path}"));
    settings.iter().for_each(|(name, value)| fleet.set(&format!("ANTIFRAUDE_{name}"), value));
    books.lock().unwrap().loses_next = true;
    for purchase in [purchase("low", 15990), purchase("high", 20000), json!({ "eventId": "bare" })] {
        fleet.app.send([("card", &*purchase.to_string())]);
    }
    fleet.start(0);
    fleet.await_outputs(2);
    fleet.app.send([("card", &*purchase("unscored", 1).to_string())]);
    let gist = |value: &str| {
        serde_json::from_str::<Value>(value).map(|it| format!("{} {}", it["score"], it["decision"])).unwrap()
    };
    let decisions: Vec<_> = fleet.app.read(&fleet.app.output, 2).iter().map(|row| gist(&row.value)).collect();
    assert_eq!(decisions, [r#"0.75 "approved""#, r#"75 "flagged""#]);
    let letters = fleet.app.read(&fleet.app.dlq, 2);
    assert!(letters.iter().all(|it| it.header("umavez.error.class") == "permanent"));
    assert_says(letters[0].header("__streams.errors.message"), &["the purchase has no value for `purchase."]);
    fleet.stop_all();
    let books = books.lock().unwrap();
    assert!(!books.bodies.concat().contains("4111") && !books.bodies.concat().contains("bare"));
    books.billed
}

#[test]
fn minfraud_scores_and_bills_a_lost_answer_again() {
    let settings = [("PROVIDER_FORMAT", "minfraud"), ("PROVIDER_USER", "42"), ("PROVIDER_PASSWORD", "licence")];
    assert_eq!(decide_with(vendors::minfraud, "/minfraud/v2.0/score", &settings), 4);
}

#[test]
fn konduto_scores_and_gives_a_lost_answer_back_under_either_policy() {
    for in_doubt in ["retry", "lookup"] {
        let settings = [("PROVIDER_FORMAT", "konduto"), ("PROVIDER_USER", "T0123"), ("IN_DOUBT", in_doubt)];
        assert_eq!(decide_with(vendors::konduto, "/v1/orders", &settings), 3);
    }
}

#[test]
fn stripe_radar_scores_and_honours_the_idempotency_key() {
    let settings = [("PROVIDER_FORMAT", "stripe-radar"), ("PROVIDER_TOKEN", "sk_test_1")];
    assert_eq!(decide_with(vendors::stripe, "/v1/radar/payment_evaluations", &settings), 3);
}

#[test]
fn preview_shows_the_request_and_the_decision_with_no_call_and_no_secret() {
    let mut fleet = Fleet::new(Job::Antifraude, 1);
    let dir = fleet.app.dir.path().to_owned();
    let mapping = include_str!("../../topology/antifraude/mappings/konduto.toml");
    std::fs::write(dir.join("own.toml"), format!("\u{feff}{}", mapping.replace('\n', "\r\n"))).unwrap();
    std::fs::write(dir.join("purchase"), purchase("e 1", 15990).to_string()).unwrap();
    for (name, value) in
        [("FORMAT", "own.toml"), ("USER", "s3cret"), ("URL", &format!("{}?key=s3cret", fleet.provider.url()))]
    {
        fleet.set(&format!("ANTIFRAUDE_PROVIDER_{name}"), value);
    }
    let preview = |score: f64| {
        std::fs::write(dir.join("answer"), json!({ "order": { "score": score } }).to_string()).unwrap();
        Said::by(fleet.command("preview purchase --answer answer").current_dir(&dir))
    };
    let shown = preview(0.75).with_status(0);
    assert_says(
        &shown,
        &[r#""total_amount":159.9"#, "authorization: (hidden)", "GET PROVIDER_URL/e%201", r#""flagged","score":75,"#],
    );
    assert!(!shown.contains("s3cret") && fleet.provider.bill().calls == 0);
    assert_says(&preview(75.0).with_status(1), &["no number from 0 to 1"]);
}

/// Answers with a score, which for the event `large` is padded. Gives its URL.
fn serve_https(dir: &Path) -> String {
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    tls.set_certificate_chain_file(dir.join("server.pem")).unwrap();
    tls.set_private_key_file(dir.join("server.key"), SslFiletype::PEM).unwrap();
    tls.set_ca_file(dir.join("ca.pem")).unwrap();
    tls.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    let (tls, listener) = (tls.build(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("https://{}/score", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().filter_map(|stream| tls.accept(stream.ok()?).ok()) {
            let request: Vec<_> = std::io::BufReader::new(&mut stream)
                .bytes()
                .map_while(Result::ok)
                .take_while(|&byte| byte != b'}')
                .collect();
            let body =
                format!(r#"{{"score":7}}{}"#, " ".repeat(if request.ends_with(br#""large""#) { 2000 } else { 0 }));
            _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        }
    });
    url
}

#[test]
fn https_needs_the_private_authority_and_the_client_certificate_and_an_answer_has_a_limit() {
    let mut fleet = Fleet::new(Job::Antifraude, 1);
    let dir = fleet.app.dir.path().to_owned();
    let openssl = |line: &str| succeed(Command::new("openssl").args(line.split(' ')).current_dir(&dir));
    let signed = " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, more) in [("ca", ""), ("other", ""), ("server", signed), ("client", signed)] {
        openssl(&format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem{more}"
        ));
    }
    // As older tools write it.
    openssl("rsa -traditional -in client.key -out client.key");
    let url = serve_https(&dir);
    let file = |fleet: &mut Fleet, setting, name| {
        fleet.set(&format!("ANTIFRAUDE_PROVIDER_{setting}_FILE"), dir.join(name).to_str().unwrap())
    };
    fleet.set("ANTIFRAUDE_PROVIDER_URL", &url);
    assert_says(&fleet.say("check").with_status(1), &["certificate verify failed"]);
    file(&mut fleet, "CA", "other.pem");
    assert_says(&fleet.say("check").with_status(1), &["certificate verify failed"]);
    file(&mut fleet, "CA", "ca.pem");
    let by_name =
        Said::by(fleet.command("check").env("ANTIFRAUDE_PROVIDER_URL", url.replace("127.0.0.1", "localhost")));
    assert_says(&by_name.with_status(1), &["certificate verify failed"]);

    fleet.app.send([("card", r#"{"eventId":"e1"}"#)]);
    fleet.start(0);
    fleet.app.read(&fleet.app.dlq, 1);
    fleet.stop_all();
    assert_eq!(fleet.outputs(), 0);
    file(&mut fleet, "CERTIFICATE", "client.pem");
    file(&mut fleet, "KEY", "client.key");
    fleet.set("ANTIFRAUDE_PROVIDER_ANSWER_KIB", "1");
    fleet.app.send([("card", r#"{"eventId":"large"}"#)]);
    fleet.start(0);
    fleet.await_outputs(1);
    fleet.await_log(0, "the answer is over PROVIDER_ANSWER_KIB");
    assert_says(&fleet.app.read(&fleet.app.output, 1)[0].value, &[r#""eventId":"e1","decision":"approved","score":7"#]);
}

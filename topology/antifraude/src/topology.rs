//! The job itself.

use std::sync::Arc;

use umavez::codec::{Avro, Registry};
use umavez::{Guard, Recall, Sourced, Topology};

use crate::decision::{DecisionCodec, decide};
use crate::fallback::Fallback;
use crate::provider::{Provider, Score};
use crate::purchase::{Purchase, PurchaseCodec};
use crate::rules::{self, Blocklist, Velocity};

pub(crate) struct Job {
    pub(crate) input_topic: String,
    pub(crate) output_topic: String,
    pub(crate) dlq_topic: String,
    pub(crate) purchases: PurchaseCodec,
    /// Where the input is Avro.
    pub(crate) registry: Option<Registry>,
    pub(crate) velocity: Option<Velocity>,
    pub(crate) blocklist: Option<Blocklist>,
    pub(crate) decisions: DecisionCodec,
    pub(crate) fallback: Option<Fallback>,
    pub(crate) threshold: f64,
    pub(crate) guard: Guard,
}

pub(crate) fn build(job: Job, provider: Provider) -> Topology {
    let (caller, event_id) = (Arc::new(provider), |purchase: &Purchase| String::from(&*purchase.event_id));
    let (topology, seeker) = (Topology::new(), caller.clone());
    let call = move |purchase: Purchase, context| {
        let provider = caller.clone();
        async move { provider.score(&purchase, &context).await }
    };
    let look_up = move |purchase: Purchase, context| {
        let provider = seeker.clone();
        async move { provider.look_up(&purchase, &context).await }
    };
    let risk = topology.external("risk-score", job.guard, call).look_up_with(look_up);
    let events = match &job.registry {
        Some(registry) => topology.stream(job.input_topic, Avro::new(registry, job.purchases)),
        None => topology.stream(job.input_topic, job.purchases),
    };
    let purchases = events
        .dead_letters_to(job.dlq_topic)
        .filter_map(|chosen| chosen)
        .route_keyless_by(event_id)
        .dedup_within(job.guard.expiry, event_id);
    let purchases = rules::apply(&topology, purchases, job.velocity, job.blocklist);
    let scored = match job.fallback {
        None => purchases.call(&risk, event_id).map(|(purchase, score)| (purchase, Sourced::Provider(score))),
        Some(fallback) => purchases.call_or_else(
            &risk,
            event_id,
            Recall::within(fallback.recent).only(Score::is_some),
            move |purchase, last: Option<Score>| last.flatten().or_else(|| fallback.by_amount(purchase)).map(Some),
        ),
    };
    scored.try_map(move |(purchase, score)| decide(purchase, score, job.threshold)).to(job.output_topic, job.decisions);
    topology
}

#[cfg(test)]
mod tests {
    use umavez::testing::{Reply, Setup, TestDriver, TestRecord};

    use super::*;
    use crate::settings::tests::with;

    fn antifraude(settings: &[(&str, &str)]) -> TestDriver {
        let settings = with(settings).unwrap();
        let mut job =
            TestDriver::new(build(settings.job, Provider::new(settings.provider, Guard::default().timeout).unwrap()));
        job.reply_to_all(|_| Reply::answer(Some(12.5)));
        job
    }

    /// The decision, or the dead letter's message.
    fn outcome(settings: &[(&str, &str)], record: &TestRecord) -> Result<String, String> {
        let mut job = antifraude(settings);
        job.send_record(record);
        job.run_until_idle();
        match (&*job.output(), &*job.dead_letters()) {
            ([decision], []) => Ok(decision.text()),
            ([], [letter]) => {
                assert_eq!((letter.header("umavez.error.class"), job.total_calls()), (Some("permanent"), 0));
                Err(letter.header("__streams.errors.message").unwrap().to_owned())
            }
            other => panic!("{other:?}"),
        }
    }

    fn id_of(record: &TestRecord) -> String {
        let decision: serde_json::Value = serde_json::from_str(&outcome(&[], record).unwrap()).unwrap();
        decision["eventId"].as_str().unwrap().to_owned()
    }

    #[test]
    fn a_purchase_is_decided_the_same_however_it_was_saved() {
        let clean = r#"{"eventId":"e\"1","amount":199.90}"#;
        let expected = format!(
            r#"{{"eventId":"e\"1","decision":"approved","score":12.5,"threshold":70,"scoreSource":"provider","purchase":{clean}}}"#
        );
        let quoted = serde_json::to_string(clean).unwrap();
        for value in [
            clean.to_owned(),
            format!("\u{feff}{clean}"),
            format!("\r\n\t{clean}\r\n\r\n"),
            format!("\u{feff}{quoted}\n"),
            quoted,
        ] {
            assert_eq!(outcome(&[], &TestRecord::new("card", &value)), Ok(expected.clone()), "{value}");
        }
    }

    #[test]
    fn a_score_at_the_threshold_is_flagged() {
        let record = TestRecord::new("card", r#"{"eventId":"e1"}"#);
        assert!(
            outcome(&[("THRESHOLD", "12.5")], &record).unwrap().contains(r#""flagged","score":12.5,"threshold":12.5"#)
        );
        assert!(outcome(&[("THRESHOLD", "12.51")], &record).unwrap().contains("approved"));
    }

    #[test]
    fn the_id_is_the_field_or_else_a_header() {
        let with_headers = |value| TestRecord::new("card", value).with_header("id", "debezium");
        assert_eq!(id_of(&with_headers(r#"{"eventId":9007199254740993}"#)), "9007199254740993");
        assert_eq!(id_of(&with_headers(r#"{"eventId":null}"#)), "debezium");
        assert_eq!(id_of(&with_headers("{}").with_header("eventId", "named")), "named");
        let nested = TestRecord::new("card", r#"{"eventId":"no","meta":{"a/b":"yes"}}"#);
        assert!(outcome(&[("EVENT_ID_POINTER", "/meta/a~1b")], &nested).unwrap().starts_with(r#"{"eventId":"yes""#));
    }

    #[test]
    fn what_is_no_purchase_is_refused_with_its_cause_and_none_of_its_text() {
        for (value, cause) in [
            (r#"{"card":"4111"}"#, "no event id"),
            (r#"{"eventId":""}"#, "0 bytes"),
            (&format!(r#"{{"eventId":"{}"}}"#, "4111".repeat(64)), "256 bytes"),
            (r#"{"eventId":4111.0}"#, "neither a string nor an integer"),
            (r#"{"eventId":["4111"]}"#, "neither a string nor an integer"),
            (r#"{"eventId":"4111","eventId":"b"}"#, "twice"),
            (r#"{"eventId":"4111",}"#, "cannot be read"),
            ("card;4111", "not a JSON object"),
            (r#""4111""#, "not a JSON object"),
        ] {
            let message = outcome(&[], &TestRecord::new("card", value)).unwrap_err();
            assert!(message.contains(cause) && !message.contains("4111"), "{value}: {message}");
        }
    }

    #[test]
    fn an_integer_id_and_its_string_are_one_event() {
        let mut job = antifraude(&[]);
        job.send("card", r#"{"eventId":7,"amount":1.50}"#);
        job.send("card", r#"{ "amount": 1.5, "eventId": "7" }"#);
        job.send("card", r#"{"eventId":7,"amount":2}"#);
        job.run_until_idle();
        assert_eq!((job.output().len(), job.total_calls()), (1, 1));
        let [letter] = &*job.dead_letters() else { panic!() };
        assert_eq!(letter.header("__streams.errors.offset"), Some("2"));
    }

    #[test]
    fn only_chosen_types_are_scored_and_an_event_of_no_type_is_not_dropped() {
        let mut job = antifraude(&[("EVENT_TYPES", "Authorized, 7")]);
        for value in [
            r#"{"eventId":"a","eventType":"AUTHORIZED"}"#,
            r#"{"eventType":"refunded"}"#,
            r#"{"eventId":"b","eventType":7}"#,
        ] {
            job.send("card", value);
        }
        job.send_record(&TestRecord::new("card", "\0Avro").with_header("ce_type", "refunded"));
        job.send_record(&TestRecord::new("card", r#"{"eventId":"c"}"#).with_header("type", "authorized"));
        for untyped in
            ["", r#","eventType":"""#, r#","eventType":{"name":"authorized"}"#, r#","eventType":"authorized","#]
        {
            job.send("card", format!(r#"{{"eventId":"d"{untyped}}}"#));
        }
        job.run_until_idle();
        assert_eq!((job.requests().concat().concat(), job.status().tally.filtered), ("abc".into(), 2));
        let blames_the_type =
            |letter: &TestRecord| letter.header("__streams.errors.message").unwrap().contains("event type");
        assert_eq!(Vec::from_iter(job.dead_letters().iter().map(blames_the_type)), [true, true, true, false]);
    }

    #[test]
    fn a_fallback_is_the_cards_last_score_or_a_row_of_the_table_and_says_so() {
        let mut job =
            antifraude(&[("WHEN_OPEN", "fallback"), ("FALLBACK_SCORES", "50000=80, 10000=10, usd:2000 = 30")]);
        job.reply_to_all(|_| Reply::error(umavez::CallError::unavailable("402")));
        job.answer("0", Some(12.5));
        job.answer("none", None::<f64>);
        let purchases = [
            ("known", "1"),
            ("known", "99999"),
            ("a", "10000"),
            ("a", r#""10001""#),
            ("a", r#"5,"currency":"USD""#),
            ("a", "50001"),
            ("a", "-5"),
            ("a", r#""1.000""#),
            ("a", "null"),
        ];
        for (id, (card, amount)) in purchases.into_iter().enumerate() {
            job.send(card, format!(r#"{{"eventId":{id},"amountCents":{amount}}}"#));
            if id == 0 {
                job.send(card, r#"{"eventId":"none"}"#);
            }
            job.run_until_idle();
        }
        let gist = |record: &TestRecord| {
            let decision: serde_json::Value = serde_json::from_str(&record.text()).unwrap();
            format!("{} {} {}", decision["scoreSource"], decision["score"], decision["decision"]).replace('"', "")
        };
        let expected = [
            "provider 12.5 approved",
            "fallback 12.5 approved",
            "fallback 10 approved",
            "fallback 80 flagged",
            "fallback 30 approved",
        ];
        assert_eq!(job.output().iter().map(gist).collect::<Vec<_>>(), expected);
        assert_eq!(
            job.dead_letters().iter().filter(|it| it.header("umavez.error.class") == Some("transient")).count(),
            4
        );
    }

    /// These fields of each decision.
    fn decisions(job: &TestDriver, fields: [&str; 3]) -> Vec<String> {
        let gist = |record: &TestRecord| {
            let decision: serde_json::Value = serde_json::from_str(&record.text()).unwrap();
            fields.map(|field| decision.get(field).unwrap().to_string().replace('"', "")).join(" ")
        };
        job.output().iter().map(gist).collect()
    }

    #[test]
    fn a_purchase_counts_once_and_on_time_for_the_velocity_rule_through_an_outage() {
        let mut job = antifraude(&[("VELOCITY_LIMIT", "2"), ("VELOCITY_WINDOW", "10m")]);
        let began = job.now() - 3_600_000;
        let buy = |job: &mut TestDriver, id: &str, minute: i64| {
            job.send_record(&TestRecord::new("card", format!(r#"{{"eventId":"{id}"}}"#)).at(began + minute * 60_000));
            job.run_until_idle();
        };
        job.reply("b", [Reply::error(umavez::CallError::unavailable("503"))]);
        [("a", 0), ("b", 1), ("a", 1), ("c", 2)].into_iter().for_each(|(id, minute)| buy(&mut job, id, minute));
        assert_eq!(job.dead_letters().len(), 1);
        job.answer("b", Some(12.5));
        job.redrive();
        job.run_until_idle();
        [("d", 3), ("e", 12)].into_iter().for_each(|(id, minute)| buy(&mut job, id, minute));
        assert_eq!(
            decisions(&job, ["eventId", "velocity", "decision"]),
            ["a 1 approved", "c 3 flagged", "b 2 approved", "d 4 flagged", "e 2 approved"]
        );
    }

    #[test]
    fn purchases_with_an_empty_key_are_no_card_and_their_duplicates_meet() {
        let settings = with(&[("VELOCITY_LIMIT", "1")]).unwrap();
        let topology = build(settings.job, Provider::new(settings.provider, Guard::default().timeout).unwrap());
        let setup = Setup { partitions: 2, ..Setup::default() };
        let mut job = TestDriver::with(topology, setup).unwrap();
        job.reply_to_all(|_| Reply::answer(Some(12.5)));
        for (id, partition) in (0..10).map(|it| (it / 2, Some(it % 2))) {
            job.send_record(&TestRecord { partition, ..TestRecord::new("", format!(r#"{{"eventId":{id}}}"#)) });
        }
        job.run_until_idle();
        assert_eq!(decisions(&job, ["velocity", "score", "decision"]), ["1 12.5 approved"; 5]);
    }

    #[test]
    fn a_merchant_is_flagged_for_as_long_as_it_is_on_the_blocklist() {
        let mut job = antifraude(&[("BLOCKLIST_TOPIC", "blocked")]);
        job.send_to("blocked", &TestRecord::new("Banca da Praça", ""));
        job.run_until_idle();
        job.send("card", r#"{"eventId":"a","merchant":"Banca da Pra\u00e7a"}"#);
        job.send("card", r#"{"eventId":"b","merchant":"Café do Cais"}"#);
        job.send("card", r#"{"eventId":"c"}"#);
        job.run_until_idle();
        job.send_to("blocked", &TestRecord { value: None, ..TestRecord::new("Banca da Praça", "") });
        job.run_until_idle();
        job.send("card", r#"{"eventId":"d","merchant":"Banca da Praça"}"#);
        job.run_until_idle();
        assert_eq!(
            decisions(&job, ["eventId", "blocked", "decision"]),
            ["a true flagged", "b false approved", "c null approved", "d false approved"]
        );
    }

    #[test]
    fn an_answer_with_no_score_is_parked_and_not_bought_again() {
        let mut job = antifraude(&[]);
        job.answer("e1", None::<f64>);
        job.send("card", r#"{"eventId":"e1"}"#);
        job.run_until_idle();
        job.redrive();
        job.run_until_idle();
        assert_eq!((job.output().len(), job.dead_letters().len(), job.total_calls()), (0, 2, 1));
    }

    #[test]
    fn only_the_listed_fields_are_passed_on() {
        let record = TestRecord::new("card", r#"{"eventId":"e1","pan":"4111","amount":199.90}"#);
        let decision = outcome(&[("OUTPUT_FIELDS", "amount, absent,eventId")], &record).unwrap();
        assert!(decision.ends_with(r#""purchase":{"amount":199.90,"eventId":"e1"}}"#), "{decision}");
    }
}

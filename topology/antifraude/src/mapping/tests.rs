use hyper::StatusCode;
use umavez::codec::Decode;

use super::*;
use crate::provider::Provider;
use crate::settings::tests::with;

const ANSWER: &str = "[answer]\nscore = 'answer.risk'\nsafest = 0\nriskiest = 1\n";

/// As its method, URL and body, or its error.
fn request(mapping: &str, purchase: &str) -> Result<String, CallError> {
    let settings =
        with(&[("PROVIDER_FORMAT", &format!("{mapping}\n{ANSWER}")), ("PROVIDER_URL", "http://127.0.0.1/v1/?a=1")])
            .unwrap();
    let purchase = settings.job.purchases.decode(purchase.as_bytes(), Default::default()).unwrap().unwrap();
    let request = Provider::new(settings.provider, settings.job.guard.timeout).unwrap().request_to_call(&purchase)?;
    Ok(format!(
        "{} {} {}",
        request.method(),
        request.uri().path_and_query().unwrap(),
        str::from_utf8(request.body()).unwrap()
    ))
}

fn field(expression: &str, value: &str) -> Result<String, CallError> {
    let sent = request(
        &format!("encoding = 'json'\nrequest.x = \"{{{{ {expression} }}}}\""),
        &format!(r#"{{"eventId":1,"x":{value}}}"#),
    )?;
    Ok(sent.split_once(r#"{"x":"#).unwrap().1.trim_end_matches('}').to_owned())
}

#[test]
fn only_mapped_fields_leave_and_a_purchases_text_stays_text() {
    let purchase = r#"{"eventId":"a/b?c","pan":"4111","note":"\"&x=1 {{ 7 }}é","ip":null}"#;
    let fields = "path = ['{{ id }}']\n[request]\nn = '{{ purchase.note }}'\nlist = [1, true]\ndevice.'ip?' = '{{ purchase.ip | upper }}'";
    let sent = |encoding| request(&format!("encoding = '{encoding}'\n{fields}"), purchase).unwrap();
    let form = "list%5B0%5D=1&list%5B1%5D=true&n=%22%26x%3D1+%7B%7B+7+%7D%7D%C3%A9";
    assert_eq!(sent("json"), r#"POST /v1/a%2Fb%3Fc?a=1 {"list":[1,true],"n":"\"&x=1 {{ 7 }}é"}"#);
    assert_eq!(sent("form"), format!("POST /v1/a%2Fb%3Fc?a=1 {form}"));
    assert_eq!(sent("query"), format!("GET /v1/a%2Fb%3Fc?a=1&{form} "));
    assert!(request(&format!("encoding = 'json'\n{fields}"), &purchase.replace("a/b?c", "..")).is_err());
}

#[test]
fn values_are_converted_exactly_or_refused_without_being_quoted() {
    for (expression, value, expected) in [
        ("purchase.x | cents", "15990", "159.9"),
        ("purchase.x | cents", r#""7""#, "0.07"),
        ("purchase.x | cents", "15990.0", "159.9"),
        ("purchase.x | cents('jpy')", "15990", "15990.0"),
        ("purchase.x | int", "15990.0", "15990"),
        ("purchase.x | cents", "999999999999999", "9999999999999.99"),
        ("purchase.x | utc", r#""2027-01-02T10:00:00.5-03:00""#, r#""2027-01-02T13:00:00Z""#),
        ("purchase.x", "9007199254740993", "9007199254740993"),
        ("purchase.y | default('BRL')", "1", r#""BRL""#),
    ] {
        assert_eq!(field(expression, value).as_deref(), Ok(expected), "{expression} of {value}");
    }
    for (expression, value) in [
        ("purchase.x | cents", "4111.5"),
        ("purchase.x | cents", r#""4.111""#),
        ("purchase.x | cents", r#""4111,00""#),
        ("purchase.x | utc", r#""4111-01-02 10:00""#),
        ("purchase.x | int", r#""4111x""#),
        ("purchase.x | float", "false"),
        ("purchase.x | map(attribute='v') | sum", r#"[{"w":4111}]"#),
        ("purchase.x", "null"),
        ("purchase.y | lower", "4111"),
        ("purchase.y | string", "4111"),
        ("'id-' ~ purchase.y", "4111"),
        ("purchase.y.z", "4111"),
    ] {
        let refusal = field(expression, value);
        assert!(
            matches!(&refusal, Err(CallError::Permanent(why)) if why.contains(expression) && !why.contains("4111")),
            "{expression}: {refusal:?}"
        );
    }
    assert!(matches!(field("purchase.x is eeven", "1"), Err(CallError::Unavailable(_))));
}

#[test]
fn a_score_is_read_on_its_own_scale_and_in_its_own_direction() {
    let read = |scale: &str, risk: &str| {
        let mapping = Mapping::new(&format!(
            "encoding = 'json'\n[request]\n[answer]\nscore = 'answer.a.risk'\nno_score = [-1]\n{scale}"
        ));
        let body = format!("\u{feff}{{\"a\":{{\"risk\":{risk}}}}}\r\n").into();
        mapping.unwrap().read_call(&Response { status: StatusCode::OK, retry_after: None, body }).ok()
    };
    let (unit, trust) = ("safest = 0\nriskiest = 1", "safest = 1000\nriskiest = 0");
    for (scale, risk, score) in [
        (unit, "0.75", 75.0),
        (unit, "0.29", 29.0),
        (unit, r#""0.5""#, 50.0),
        (unit, "1", 100.0),
        (trust, "300", 70.0),
        (trust, "1000", 0.0),
    ] {
        assert_eq!(read(scale, risk), Some(Meaning::Score(Some(score))));
    }
    assert_eq!(read(unit, "-1"), Some(Meaning::Score(None)));
    ["75", "-0.5", "true", "null", r#""0,5""#, "<"]
        .into_iter()
        .for_each(|risk| assert_eq!(read(unit, risk), None, "{risk}"));
}

#[test]
fn a_mapping_that_cannot_work_is_refused_with_its_cause() {
    for (request, answer, cause) in [
        ("", "[answer]\nscore = 'answer.risk'", "needs safest and riskiest"),
        ("", "[answer]\nscore = 'answer.risk'\nsafest = 1\nriskiest = 1", "needs safest and riskiest"),
        ("a = 'id-{{ id }}'", ANSWER, "one whole"),
        ("a = '{{ amountCents }}'", ANSWER, "knows only purchase and id"),
        ("a = '{{ purchase. }}'", ANSWER, "syntax"),
        ("a = '{{ id | uper }}'", ANSWER, "uper, which is no filter"),
        ("[headers]\nx = '{{ id }}'", ANSWER, "a constant"),
        ("[lookup]", ANSWER, "line 3"),
        ("[look_up]", ANSWER, "names the event"),
        ("[[rules]]\nwhen = 'status == 409'\nthen = 'look-up'", ANSWER, "no [look_up]"),
    ] {
        let problem = Mapping::new(&format!("encoding = 'json'\n[request]\n{request}\n{answer}")).err().unwrap();
        assert!(problem.contains(cause), "{problem}");
    }
}

#[test]
fn what_an_answer_lacks_gives_no_score_and_meets_no_rule() {
    let rule = |when, then| format!("[[rules]]\nwhen = \"{when}\"\nthen = '{then}'\n");
    let rules = [
        rule("answer.level < 0", "no-score"),
        rule("answer.code != 0", "permanent"),
        rule("answer.seen and answer.r is undefined", "no-score"),
    ];
    let text = format!(
        "encoding = 'json'\n[request]\n[look_up]\npath = ['x']\n{}no_score = ['N/A']\n{}",
        ANSWER.replace("answer.risk", "answer.r"),
        rules.concat()
    );
    let mapping = Mapping::new(&text).unwrap();
    let read = |status: u16, body: &'static str| {
        let response = Response { status: status.try_into().unwrap(), retry_after: None, body: body.into() };
        assert_eq!(mapping.read_look_up(&response), mapping.read_call(&response));
        mapping.read_call(&response)
    };
    assert_eq!(read(200, r#"{"r":"0.9"}"#), Ok(Meaning::Score(Some(90.0))));
    for body in [r#"{"r":"n/a"}"#, r#"{"r":null,"seen":true}"#, r#"{"r":0,"level":-1}"#] {
        assert_eq!(read(200, body), Ok(Meaning::Score(None)), "{body}");
    }
    for body in ["{}", r#"{"r":null}"#, r#"{"r":false}"#, r#"{"r":"NaN"}"#, "", "<html>"] {
        assert!(matches!(read(200, body), Err(CallError::Unusable(_))), "{body}");
    }
    ["<html>", r#"{"level":-1}"#]
        .into_iter()
        .for_each(|body| assert!(matches!(read(503, body), Err(CallError::Transient(_))), "{body}"));
}

//! How the settings that only antifraude has are spelled. An error says what is expected, and never repeats the value.

use std::str::FromStr;

use hyper::Uri;
use hyper::header::{self, HeaderName, HeaderValue};
use umavez::StartFrom;
use umavez_shell::values::{Parsed, decimal, list};

use crate::fallback::Row;
use crate::provider::IDEMPOTENCY_KEY;

pub(super) fn score(text: &str) -> Parsed<f64> {
    Some(decimal(text)?).filter(|score| (0.0..=100.0).contains(score)).ok_or("expected a score from 0 to 100")
}

/// Of money or calls.
pub(super) fn quantity(text: &str) -> Parsed<f64> {
    match text.split_once('.') {
        Some((whole, part)) if part.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0') => {
            Err("that point may mark thousands or decimals. Leave it out, or write another number of decimals")
        }
        _ => decimal(text),
    }
}

/// `[CURRENCY:]UP_TO=SCORE`, with `*` for any amount.
pub(super) fn fallback_rows(text: &str) -> Parsed<Vec<Row>> {
    const EXPECTED: &str = "expected rows of an amount and a score from 0 to 100, such as 10000=10, BRL:50000=40, *=80";
    let mut rows = Vec::<Row>::new();
    for row in list(text)? {
        let (condition, points) = row.split_once('=').ok_or(EXPECTED)?;
        let (currency, up_to) =
            condition.split_once(':').map_or((None, condition), |(currency, up_to)| (Some(currency), up_to));
        let up_to = if up_to.trim() == "*" { f64::INFINITY } else { quantity(up_to.trim())? };
        let row = Row { currency: currency.map(|it| it.trim().to_uppercase()), up_to, score: score(points.trim())? };
        if rows.iter().any(|other| (&other.currency, other.up_to) == (&row.currency, row.up_to)) {
            return Err("two rows are for the same amount");
        }
        rows.push(row);
    }
    Ok(rows)
}

pub(super) fn start_from(text: &str) -> Parsed<StartFrom> {
    match &*text.to_ascii_lowercase() {
        "earliest" => Ok(StartFrom::Earliest),
        "latest" => Ok(StartFrom::Latest),
        _ => match text.parse::<jiff::Timestamp>() {
            Ok(time) => time.try_into().map(StartFrom::Time).map_err(|_| "that time is out of range"),
            Err(_) => Err("expected earliest, latest, or a time with its offset, such as 2027-01-02T10:00:00-03:00"),
        },
    }
}

/// The steps of a JSON pointer (RFC 6901).
pub(super) fn pointer(text: &str) -> Parsed<Vec<String>> {
    let steps = text.strip_prefix('/').ok_or("expected a JSON pointer, such as /eventId or /meta/id")?;
    Ok(steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect())
}

pub(super) fn url(text: &str) -> Parsed<Uri> {
    let url = text.parse::<Uri>().ok().filter(|url| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    });
    let url = url.ok_or("expected an http or https URL, such as https://risk.example/score")?;
    match url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        true => Err(
            "credentials in the URL are not sent; put them in ANTIFRAUDE_PROVIDER_USER and ANTIFRAUDE_PROVIDER_PASSWORD",
        ),
        false => Ok(url),
    }
}

pub(crate) fn header(name: &str, text: &str) -> Parsed<(HeaderName, HeaderValue)> {
    let name = HeaderName::from_str(name).map_err(|_| "that is no name for an HTTP header")?;
    if [
        IDEMPOTENCY_KEY,
        header::CONTENT_TYPE,
        header::CONTENT_LENGTH,
        header::TRANSFER_ENCODING,
        header::ACCEPT_ENCODING,
    ]
    .contains(&name)
    {
        return Err("antifraude decides that header itself");
    }
    Ok((name, HeaderValue::from_str(text).map_err(|_| "a header's value must be one line of text")?))
}

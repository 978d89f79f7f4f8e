//! How each kind of setting is spelled. An error says what is expected, and never repeats the value.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use hyper::Uri;
use hyper::header::{self, HeaderName, HeaderValue};
use umavez::StartFrom;

use crate::fallback::Row;
use crate::provider::IDEMPOTENCY_KEY;

type Parsed<T> = Result<T, &'static str>;

pub(super) fn text(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

pub(super) fn list(text: &str) -> Parsed<Vec<String>> {
    let mut items = Vec::new();
    for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned) {
        if !items.contains(&item) {
            items.push(item);
        }
    }
    Ok(items)
}

pub(super) fn count<T: FromStr>(text: &str) -> Parsed<T> {
    text.parse().map_err(|_| "expected a whole number, 0 or more, in digits only")
}

pub(super) fn decimal(text: &str) -> Parsed<f64> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or("expected a number with a point for decimals, such as 0.5")
}

pub(super) fn score(text: &str) -> Parsed<f64> {
    Some(decimal(text)?).filter(|score| (0.0..=100.0).contains(score)).ok_or("expected a score from 0 to 100")
}

pub(super) fn duration(text: &str) -> Parsed<Duration> {
    // To humantime `5M` is five months, and to most people five minutes.
    humantime::parse_duration(&text.to_ascii_lowercase())
        .map_err(|_| "expected a time with its unit, such as 500ms, 2s, 5m or 30d")
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

/// One of these names, in any case and with or without its hyphen.
pub(super) fn choice<T: Copy>(options: &[(&str, T)]) -> impl FnOnce(&str) -> Result<T, String> {
    let bare = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
    move |text| {
        let chosen = options.iter().find(|(name, _)| bare(name) == bare(text)).map(|(_, value)| *value);
        chosen.ok_or_else(|| {
            format!("expected one of {}", options.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "))
        })
    }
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

pub(super) fn address(text: &str) -> Parsed<SocketAddr> {
    text.to_socket_addrs()
        .ok()
        .and_then(|mut found| found.next())
        .ok_or("expected an address and a port, such as 127.0.0.1:9464")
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

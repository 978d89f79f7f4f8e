//! How each kind of setting is spelled. An error says what is expected, and never repeats the value.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

/// A value, or what was expected.
pub type Parsed<T> = Result<T, &'static str>;

/// As it is.
pub fn text(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

/// Items between commas, each once.
pub fn list(text: &str) -> Parsed<Vec<String>> {
    let mut items = Vec::new();
    for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned) {
        if !items.contains(&item) {
            items.push(item);
        }
    }
    Ok(items)
}

/// A whole number.
pub fn count<T: FromStr>(text: &str) -> Parsed<T> {
    text.parse().map_err(|_| "expected a whole number, 0 or more, in digits only")
}

/// A finite number.
pub fn decimal(text: &str) -> Parsed<f64> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or("expected a number with a point for decimals, such as 0.5")
}

/// A time with its unit.
pub fn duration(text: &str) -> Parsed<Duration> {
    // To humantime `5M` is five months, and to most people five minutes.
    humantime::parse_duration(&text.to_ascii_lowercase())
        .map_err(|_| "expected a time with its unit, such as 500ms, 2s, 5m or 30d")
}

/// On or off.
pub fn switch(text: &str) -> Parsed<bool> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

/// One of these names, in any case and with or without its hyphen.
pub fn choice<T: Copy>(options: &[(&str, T)]) -> impl FnOnce(&str) -> Result<T, String> {
    let bare = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
    move |text| {
        let chosen = options.iter().find(|(name, _)| bare(name) == bare(text)).map(|(_, value)| *value);
        chosen.ok_or_else(|| {
            format!("expected one of {}", options.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "))
        })
    }
}

/// A host and a port.
pub fn address(text: &str) -> Parsed<SocketAddr> {
    text.to_socket_addrs()
        .ok()
        .and_then(|mut found| found.next())
        .ok_or("expected an address and a port, such as 127.0.0.1:9464")
}

//! Text for people. Whatever came from a record stays text: no control character reaches the terminal.

use std::fmt::{self, Display, Write as _};
use std::io::Write as _;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

/// What a command has to say, to people and as JSON.
pub(super) trait Report: Serialize {
    fn show(&self, page: &mut Page);
}

pub(super) struct Page {
    pub(super) text: String,
    pub(super) zone: TimeZone,
    pub(super) has_times: bool,
}

/// The others reorder the text around them, or break its line.
fn acts_on_a_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped_with<D: Display>(text: &str, escape: fn(char) -> D) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if acts_on_a_terminal(character) { _ = write!(safe, "{}", escape(character)) } else { safe.push(character) }
    }
    safe
}

pub(super) fn escaped(text: &str) -> String {
    escaped_with(text, char::escape_default)
}

/// On one line. JSON's own rules would let most of those characters through.
pub(super) fn json(value: &impl Serialize) -> String {
    let text = serde_json::to_string(value).unwrap_or_default();
    if text.bytes().all(|byte| byte < 0x7f) {
        text
    } else {
        escaped_with(&text, |it| format!("\\u{:04x}", u32::from(it)))
    }
}

impl Page {
    pub(super) fn line(&mut self, line: impl Display) {
        _ = writeln!(self.text, "{}", escaped(&line.to_string()));
    }

    /// Nothing for no rows.
    pub(super) fn table<const N: usize>(&mut self, heading: [&str; N], rows: Vec<[String; N]>) {
        if rows.is_empty() {
            return;
        }
        let mut table = tabwriter::TabWriter::new(Vec::new());
        for row in [heading.map(str::to_uppercase)].into_iter().chain(rows) {
            _ = writeln!(table, "{}", row.map(|cell| escaped(&cell)).join("\t").trim_end());
        }
        self.text += &String::from_utf8_lossy(&table.into_inner().unwrap_or_default());
        self.text.push('\n');
    }

    pub(super) fn time(&mut self, time: impl Into<Option<Time>>) -> String {
        let Some(time) = time.into().and_then(Time::timestamp) else { return "-".into() };
        self.has_times = true;
        time.to_zoned_datetime(self.zone.clone()).strftime("%Y-%m-%d %H:%M:%S").to_string()
    }
}

/// Milliseconds since 1970. In JSON it is RFC 3339, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Time(pub(super) i64);

impl Time {
    fn timestamp(self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.0).ok()
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.timestamp().serialize(serializer)
    }
}

/// A key, a value or a header. In JSON it is a string, or `{"hex": …}` if it is not UTF-8.
#[derive(Clone)]
pub(super) struct Bytes(pub(super) Vec<u8>);

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Err(_) = str::from_utf8(&self.0) else { return serializer.collect_str(self) };
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry("hex", &hex::encode(&self.0))?;
        map.end()
    }
}

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| write!(f, "{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
    }
}

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// To the second.
pub(super) fn length(ms: i64) -> impl Display {
    humantime::format_duration(Duration::from_secs((ms / 1000).try_into().unwrap_or(0)))
}

/// As it is in JSON.
pub(super) fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

/// The cells of a row.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { [$($cell.to_string()),*] };
}
pub(super) use row;

#[test]
fn no_control_character_reaches_the_terminal() {
    let mut page = Page { text: String::new(), zone: TimeZone::UTC, has_times: false };
    let value = Bytes(b"S\xc3\xa3o\x1b[2J\t\r\n\xc2\x9b\xe2\x80\xae\xff".to_vec());
    page.line(&value);
    page.table(["a", "b"], vec![row![value, 1]]);
    let shown = r"São\u{1b}[2J\t\r\n\u{9b}\u{202e}\xff";
    assert_eq!(page.text, format!("{shown}\n{:38}B\n{shown}  1\n\n", "A"));
    assert_eq!(json(&[Bytes("ã\n\u{9b}".into()), Bytes(vec![255])]), r#"["ã\n\u009b",{"hex":"ff"}]"#);
}

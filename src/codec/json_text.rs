//! JSON kept as text, so that no digit changes, with a hash that ignores how it was spelled.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use super::{CodecError, utf8};

const DEEPEST: usize = 128;

/// The text of a JSON value, for codecs that pass a payload on unchanged.
///
/// ```
/// use umavez::codec::JsonText;
///
/// let one = JsonText::new(br#"{"id": 7, "amount": 199.90}"#)?.digest(&["id".into()])?;
/// let two = JsonText::new(br#"{"amount":199.9,"id":"7"}"#)?.digest(&["id".into()])?;
/// assert_eq!(one.fingerprint, two.fingerprint);
/// assert_eq!(one.found, Some("7"));
/// # Ok::<(), umavez::codec::CodecError>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct JsonText<'a>(&'a str);

/// What one reading of a [`JsonText`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest<'a> {
    /// Equal for values that differ only in field order, white space, escapes, the spelling of
    /// numbers, and the field that was looked for.
    pub fingerprint: u64,
    /// The JSON text of the field that was looked for.
    pub found: Option<&'a str>,
}

impl<'a> JsonText<'a> {
    /// Drops a byte order mark and surrounding white space. The syntax is checked by `digest`.
    ///
    /// # Errors
    /// If the bytes are not UTF-8.
    pub fn new(bytes: &'a [u8]) -> Result<Self, CodecError> {
        Ok(Self(utf8(bytes)?.trim_ascii()))
    }

    /// The text.
    pub fn as_str(self) -> &'a str {
        self.0
    }

    /// Checks and hashes the value, and looks for the field at `path`, if that is not empty.
    ///
    /// # Errors
    /// If it is not JSON, is nested over 128 deep, or has the field at `path` twice.
    pub fn digest(self, path: &[String]) -> Result<Digest<'a>, CodecError> {
        if !self.0.starts_with(['{', '[']) {
            serde_json::from_str::<&RawValue>(self.0)?;
        }
        let mut found = None;
        let fingerprint = walk(self.0, path, DEEPEST, &mut found)?;
        Ok(Digest { fingerprint, found })
    }
}

fn walk<'a>(text: &'a str, path: &[String], depth: usize, found: &mut Option<&'a str>) -> Result<u64, CodecError> {
    let seed = u64::from(text.bytes().next().unwrap_or_default());
    let members = match text.as_bytes() {
        [b'{' | b'[', ..] if depth == 0 => {
            return Err(CodecError::new(format_args!("the JSON is nested over {DEEPEST} levels deep")));
        }
        [b'{', ..] => serde_json::from_str::<Members<'a>>(text)?.0,
        [b'[', ..] => {
            let items = serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().enumerate();
            items.map(|(index, item)| (Name(index.to_string().into()), item)).collect()
        }
        [b'"', ..] => return Ok(hash_string(text)),
        [b'-' | b'0'..=b'9', ..] => return Ok(hash_number(text)),
        _ => return Ok(seed),
    };
    // A sum does not depend on the order of its terms.
    let mut sum = 0u64;
    for (Name(name), value) in members {
        let inner = match path {
            [last] if *last == name => {
                if found.replace(value.get()).is_some() {
                    return Err(CodecError::new(format_args!("the JSON has the field {last} twice")));
                }
                continue;
            }
            [first, rest @ ..] if *first == name => rest,
            _ => &[],
        };
        sum = sum.wrapping_add(hash(name.as_bytes(), walk(value.get(), inner, depth - 1, found)?));
    }
    Ok(hash(&sum.to_le_bytes(), seed))
}

fn hash_string(quoted: &str) -> u64 {
    // Half a surrogate pair, left by a producer that cut a name short, has no unescaped form.
    let name = serde_json::from_str(quoted).unwrap_or(Name(quoted.into()));
    hash(name.0.as_bytes(), u64::from(b'"'))
}

/// Hashes significant digits and their power of ten, so `199.90` equals `1.999e2` at any length.
fn hash_number(text: &str) -> u64 {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let Ok(exponent) = exponent.parse::<i32>() else { return hash(text.as_bytes(), 0) };
    let decimals = mantissa.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    let mut digits: SmallVec<[u8; 32]> =
        mantissa.bytes().filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0').collect();
    let mut power = i64::from(exponent) - decimals as i64;
    while digits.last() == Some(&b'0') {
        digits.pop();
        power += 1;
    }
    if digits.is_empty() {
        return 0;
    }
    digits.push(if mantissa.starts_with('-') { b'-' } else { b'+' });
    hash(&digits, power as u64)
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// The members of an object, with repeated names kept.
struct Members<'a>(SmallVec<[(Name<'a>, &'a RawValue); 12]>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: serde::Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(SmallVec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fingerprint(text: &str) -> Result<u64, CodecError> {
        Ok(JsonText::new(text.as_bytes())?.digest(&[])?.fingerprint)
    }

    #[test]
    fn spelling_does_not_change_a_fingerprint() {
        for (one, other) in [
            (r#"{"a":1,"b":{"c":[1,2],"d":null}}"#, "\u{feff} {\"b\": {\"d\": null,\r\n\"c\": [1, 2]}, \"a\": 1}\n"),
            (r#"{"é":"São/"}"#, r#"{"\u00e9":"S\u00e3o\/"}"#),
            ("[199.90,100,0,0.5]", "[1.999e2,1E+2,-0.0,5e-1]"),
        ] {
            assert_eq!(fingerprint(one).unwrap(), fingerprint(other).unwrap(), "{one}");
        }
    }

    #[test]
    fn content_changes_a_fingerprint() {
        let texts = [
            "[1,2]",
            "[2,1]",
            "[12]",
            "[[1],2]",
            r#"{"0":1,"1":2}"#,
            r#"{"a":1,"b":2}"#,
            r#"{"a":2,"b":1}"#,
            "1",
            "-1",
            "10",
            "0.1",
            r#""1""#,
            "true",
            "false",
            "null",
            "0",
            "{}",
            "[]",
            r#""""#,
            r#""\ud83d""#,
            "12345678901234567890.10",
            "12345678901234567890.11",
            "1e99999999999",
        ];
        let distinct: std::collections::HashSet<_> = texts.iter().map(|text| fingerprint(text).unwrap()).collect();
        assert_eq!(distinct.len(), texts.len());
    }

    #[test]
    fn a_stored_fingerprint_never_changes() {
        assert_eq!(fingerprint(r#"{"a":[1.50,"x",true],"b":{"c":null}}"#), Ok(2_921_602_420_608_755_722));
    }

    #[test]
    fn nesting_is_limited() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(fingerprint(&nested(128)).is_ok());
        assert!(fingerprint(&nested(129)).unwrap_err().to_string().contains("128 levels"));
        assert!(fingerprint(&nested(100_000)).is_err());
    }

    #[test]
    fn a_nested_field_is_found_and_a_repeated_one_refused() {
        let find = |text: &'static str| {
            let digest = JsonText::new(text.as_bytes())?.digest(&["events".into(), "1".into(), "id".into()]);
            digest.map(|digest| digest.found)
        };
        assert_eq!(find(r#"{"id":0,"events":[{"id":1},{"id":"two"}]}"#), Ok(Some("\"two\"")));
        assert_eq!(find(r#"{"id":0,"events":[]}"#), Ok(None));
        assert!(find(r#"{"events":[0,{"id":1,"id":2}]}"#).is_err());
    }

    #[test]
    fn what_is_not_json_is_refused() {
        for text in ["", "tru", "{\"a\":1} x", "{\"a\":01}", "1 2", "\"open"] {
            assert!(fingerprint(text).is_err(), "{text}");
        }
    }
}

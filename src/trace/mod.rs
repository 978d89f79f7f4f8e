//! The W3C trace context that a record hands to its calls.

#[cfg(feature = "opentelemetry")]
mod span;

use std::sync::Arc;

#[cfg(feature = "opentelemetry")]
pub(crate) use span::CallSpan;

use crate::record::Headers;

/// What the standard obliges everybody to pass on.
const LONGEST_STATE: usize = 512;

/// Both are valid in an HTTP header.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Trace {
    pub(crate) parent: String,
    pub(crate) state: Option<String>,
}

impl Trace {
    /// `None` without a valid `traceparent`.
    pub(crate) fn of(headers: Headers<'_>) -> Option<Arc<Self>> {
        let text = |name: &str| {
            let header = headers.iter().filter(|it| it.name.eq_ignore_ascii_case(name.as_bytes())).last()?;
            Some(str::from_utf8(header.value?).ok()?.trim())
        };
        let is_plain = |state: &&str| {
            (1..=LONGEST_STATE).contains(&state.len()) && state.bytes().all(|it| (b' '..=b'~').contains(&it))
        };
        let parent = valid_parent(text("traceparent")?)?;
        Some(Arc::new(Self { parent, state: text("tracestate").filter(is_plain).map(str::to_owned) }))
    }
}

/// Without the feature there is none.
#[cfg(not(feature = "opentelemetry"))]
pub(crate) enum CallSpan {}

#[cfg(not(feature = "opentelemetry"))]
impl CallSpan {
    pub(crate) fn begin(_: &str, _: &mut crate::CallContext) -> Option<Self> {
        None
    }

    pub(crate) fn end(self, _: &crate::guard::Response) {}
}

/// In version 00. A later version may have more fields, which are dropped.
fn valid_parent(text: &str) -> Option<String> {
    let mut fields = text.split('-');
    let mut hex = |digits| fields.next().filter(|it| it.len() == digits && it.bytes().all(|it| it.is_ascii_hexdigit()));
    let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let is_null = |id: &str| id.bytes().all(|digit| digit == b'0');
    let is_invalid = version.eq_ignore_ascii_case("ff") || version == "00" && fields.next().is_some();
    (!is_invalid && !is_null(trace) && !is_null(span))
        .then(|| format!("00-{trace}-{span}-{flags}").to_ascii_lowercase())
}

#[test]
fn only_a_valid_context_is_passed_on_however_it_was_typed() {
    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let read = |name: &str, parent: &str, state: &str| {
        let mut headers = crate::record::HeaderBuf::default();
        headers.add(name, parent);
        headers.add("tracestate", state);
        Trace::of(headers.view()).map(|it| (it.parent.clone(), it.state.clone()))
    };
    for parent in [PARENT.into(), format!(" {}\r\n", PARENT.to_uppercase()), format!("01{}-more", &PARENT[2..])] {
        assert_eq!(read("TraceParent", &parent, "a=1,b=2"), Some((PARENT.into(), Some("a=1,b=2".into()))));
    }
    for state in ["", "a=1\r\nAuthorization: x", "é", &"a".repeat(513)] {
        assert_eq!(read("traceparent", PARENT, state), Some((PARENT.into(), None)));
    }
    for (good, bad) in
        [("00-", "ff-"), ("-01", "-01-x"), ("-01", ""), ("b7ad6b7169203331", "0000000000000000"), ("c-", "g-")]
    {
        assert_eq!(read("traceparent", &PARENT.replace(good, bad), "a=1"), None, "{bad}");
    }
}

//! Records as a test writes and reads them.

use crate::record::{Header, HeaderBuf, Record};

/// A record sent to a [`TestDriver`](super::TestDriver), or committed by it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TestRecord {
    /// `None` leaves the choice to the key.
    pub partition: Option<i32>,
    /// Milliseconds since 1970. `None` sends it with the virtual time.
    pub timestamp: Option<i64>,
    /// The key, if any.
    pub key: Option<Vec<u8>>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    /// Names and values.
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl TestRecord {
    /// A record with a key and a value.
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().to_vec()), value: Some(value.as_ref().to_vec()), ..Self::default() }
    }

    /// Sets the timestamp.
    #[must_use]
    pub fn at(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// Adds a header.
    #[must_use]
    pub fn with_header(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.as_ref().to_vec(), Some(value.as_ref().to_vec())));
        self
    }

    /// The value as text, or an empty string for a tombstone.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into_owned()
    }

    /// The value of the last header with this name, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().rfind(|(known, _)| known == name.as_bytes())?;
        str::from_utf8(value.as_deref()?).ok()
    }

    pub(super) fn packed_headers(&self) -> HeaderBuf {
        let mut packed = HeaderBuf::default();
        packed.extend(self.headers.iter().map(|(name, value)| Header { name, value: value.as_deref() }));
        packed
    }
}

impl From<Record<'_>> for TestRecord {
    fn from(record: Record<'_>) -> Self {
        Self {
            partition: Some(record.partition.0),
            timestamp: record.timestamp,
            key: record.key.map(<[u8]>::to_vec),
            value: record.value.map(<[u8]>::to_vec),
            headers: record
                .headers
                .iter()
                .map(|header| (header.name.to_vec(), header.value.map(<[u8]>::to_vec)))
                .collect(),
        }
    }
}

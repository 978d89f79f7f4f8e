//! Record headers, packed into one run of bytes. Names stay bytes: Kafka does not enforce UTF-8.

use super::Length;

/// One header of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// Usually UTF-8, but not always.
    pub name: &'a [u8],
    /// Kafka tells a null value from an empty one.
    pub value: Option<&'a [u8]>,
}

/// The headers of a record.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    /// The value of the last header with this name, as Java's clients read it.
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.iter().filter(|header| header.name == name.as_bytes()).last()?.value
    }

    /// The same, if it is UTF-8.
    pub fn text(self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// Every header, in order.
    pub fn iter(self) -> impl Iterator<Item = Header<'a>> {
        let mut rest = self.0;
        std::iter::from_fn(move || Some(Header { name: field(&mut rest)??, value: field(&mut rest)? }))
    }

    pub(super) fn from_packed(packed: &'a [u8]) -> Self {
        Self(packed)
    }

    pub(crate) fn packed(self) -> &'a [u8] {
        self.0
    }
}

fn field<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(Length(u32::from_le_bytes(*length)).cut(rest))
}

impl std::fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Headers being put together.
#[derive(Clone, Debug, Default)]
pub(crate) struct HeaderBuf(Vec<u8>);

impl HeaderBuf {
    pub(crate) fn push(&mut self, header: Header<'_>) {
        for field in [Some(header.name), header.value] {
            self.0.extend_from_slice(&Length::of(field).0.to_le_bytes());
            self.0.extend_from_slice(field.unwrap_or_default());
        }
    }

    pub(crate) fn add(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.push(Header { name: name.as_bytes(), value: Some(value.as_ref()) });
    }

    pub(crate) fn add_number(&mut self, name: &str, number: impl itoa::Integer) {
        self.add(name, itoa::Buffer::new().format(number));
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    pub(crate) fn view(&self) -> Headers<'_> {
        Headers(&self.0)
    }
}

impl<'a> Extend<Header<'a>> for HeaderBuf {
    fn extend<I: IntoIterator<Item = Header<'a>>>(&mut self, headers: I) {
        headers.into_iter().for_each(|header| self.push(header));
    }
}

//! The secret that erasures are hashed with.

use crate::error::{Error, require};

pub(crate) type Digest = [u8; 16];

/// The secret under which erased keys and ids are remembered. Card numbers are few enough to try them all
/// against a plain hash, so the secret is kept out of Kafka. Once anything is erased it cannot be changed.
#[derive(Clone)]
pub struct ErasureKey([u8; 32]);

impl ErasureKey {
    /// From a random text, such as `openssl rand -hex 32` gives.
    ///
    /// # Errors
    /// If it has fewer than 16 bytes.
    pub fn new(secret: impl AsRef<[u8]>) -> Result<Self, Error> {
        require(secret.as_ref().len() >= 16, || "the erasure key must have 16 or more random characters".into())?;
        Ok(Self(blake3::derive_key("umavez erasure 1", secret.as_ref())))
    }

    pub(crate) fn digest(&self, bytes: &[u8]) -> Digest {
        blake3::keyed_hash(&self.0, bytes).as_bytes().first_chunk().copied().unwrap_or_default()
    }

    /// Tells two secrets apart, and gives neither away.
    pub(crate) fn print(&self) -> u32 {
        u32::from_be_bytes(
            blake3::derive_key("umavez erasure print 1", &self.0).first_chunk().copied().unwrap_or_default(),
        )
    }
}

impl std::fmt::Debug for ErasureKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ErasureKey")
    }
}

#[test]
fn stored_digests_never_change() {
    let key = ErasureKey::new("0123456789abcdef").unwrap();
    assert_eq!(
        (u128::from_be_bytes(key.digest(b"card-17")), key.print()),
        (255814731463788892372473523620463087872, 1787975702)
    );
    assert_ne!(key.digest(b"card-17"), ErasureKey::new("0123456789abcdeF").unwrap().digest(b"card-17"));
    assert!(ErasureKey::new("short").is_err());
}

//! What stops an instance.

/// Why an instance could not start, or had to stop. The variant names who can mend it; the text
/// says what happened and what to do.
///
/// A record that fails is no error: it becomes a dead letter.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The topology or a setting is wrong. Starting again unchanged fails again.
    #[error("{0}")]
    Config(String),
    /// Kafka is out of reach, or refuses this application.
    #[error("{0}")]
    Kafka(String),
    /// The state directory cannot be used. All that it holds can be rebuilt from Kafka.
    #[error("{0}")]
    Disk(String),
    /// Going on could lose, repeat or pay again for events, so a person must choose.
    #[error("{0}")]
    Unsafe(String),
}

/// `main` prints a returned error with `Debug`, and the sentence is what its reader needs.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// Refuses a setting unless `valid`.
pub(crate) fn require(valid: bool, problem: impl FnOnce() -> String) -> Result<(), Error> {
    if valid { Ok(()) } else { Err(Error::Config(problem())) }
}

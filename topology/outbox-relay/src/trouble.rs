//! What ends a relay's term of work.

use tokio_postgres::error::DbError;

#[derive(Clone, Debug)]
pub(crate) struct Trouble {
    /// It holds nothing of any row.
    pub(crate) sentence: String,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Passing,
    /// A person must mend it. At the start it stops the relay; later it is waited out, as during a migration.
    Setup,
    /// Each new term would publish the same rows again.
    Fatal,
}

impl Trouble {
    pub(crate) fn new(kind: Kind, sentence: impl Into<String>) -> Self {
        Self { sentence: sentence.into(), kind }
    }
}

impl From<umavez::Error> for Trouble {
    fn from(error: umavez::Error) -> Self {
        Self::new(
            if matches!(error, umavez::Error::Config(_)) { Kind::Setup } else { Kind::Passing },
            error.to_string(),
        )
    }
}

impl From<tokio_postgres::Error> for Trouble {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            // Not its detail, which may quote a row.
            Some(it) => match advice(it) {
                Some(advice) => Self::new(Kind::Setup, format!("PostgreSQL says: {}. {advice}", it.message())),
                None => Self::new(Kind::Passing, format!("PostgreSQL says: {}", it.message())),
            },
            None => {
                // The TLS library's own errors have no type that can be told apart from a lost connection's.
                let sentence = format!("cannot use PostgreSQL: {:#}", anyhow::Error::new(error));
                let signs = ["certificate verify failed", "does not support TLS", "invalid configuration"];
                match signs.iter().any(|sign| sentence.contains(sign)) {
                    true => Self::new(Kind::Setup, format!("{sentence}. Check OUTBOX_DATABASE_URL.")),
                    false => Self::new(Kind::Passing, sentence),
                }
            }
        }
    }
}

/// By the classes of SQLSTATE.
fn advice(error: &DbError) -> Option<&'static str> {
    Some(match error.code().code() {
        "42501" => "Grant this user SELECT, UPDATE and DELETE on the outbox table.",
        "42704" => "The relay needs PostgreSQL 14 or later.",
        code => match code.get(..2)? {
            "28" | "3D" => "Check OUTBOX_DATABASE_URL.",
            "22" | "23" | "42" | "P0" => "Check the names of the table's columns and statuses against the settings.",
            _ => return None,
        },
    })
}

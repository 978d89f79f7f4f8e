//! The metadata of a group offset, which vouches for a checkpoint.

/// Kafka's reset tool clears it, which is how a reset shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) sequence: u64,
    /// Lets a partition that has yet to commit start where the others did.
    pub(crate) began: Option<i64>,
}

pub(crate) struct LaterRelease;

impl Stamp {
    /// For the offsets of a task's later inputs, which have no ledger of their own.
    pub(crate) fn joined(self) -> Self {
        Self { sequence: 0, ..self }
    }

    pub(crate) fn is_of_a_joined_input(self) -> bool {
        self.sequence == 0
    }

    /// The postscript is for those who watch. Nothing that is promised depends on it.
    pub(crate) fn write(self, transactional_id: &str, postscript: &str) -> String {
        let began = self.began.map_or_else(|| "-".to_owned(), |began| began.to_string());
        format!("umavez 1 {} {began} {transactional_id} {postscript}", self.sequence)
    }

    /// The transactional id that `write` was given.
    pub(crate) fn writer(metadata: &str) -> Option<&str> {
        metadata.strip_prefix("umavez 1 ")?.split(' ').nth(2)
    }

    pub(crate) fn postscript(metadata: &str) -> Option<&str> {
        metadata.strip_prefix("umavez 1 ")?.splitn(4, ' ').nth(3)
    }

    /// `None` for metadata that another program wrote.
    pub(crate) fn read(metadata: &str) -> Result<Option<Self>, LaterRelease> {
        match *metadata.split(' ').collect::<Vec<_>>() {
            ["umavez", "1", sequence, began, _, ..] => {
                Ok(Some(Self { sequence: sequence.parse().map_err(|_| LaterRelease)?, began: began.parse().ok() }))
            }
            ["umavez", ..] => Err(LaterRelease),
            _ => Ok(None),
        }
    }
}

#[test]
fn stored_stamps_never_change() {
    for (stamp, text) in [
        (Stamp { sequence: 7, began: None }, "umavez 1 7 - app-x a b"),
        (Stamp { sequence: 7, began: Some(5) }, "umavez 1 7 5 app-x a b"),
    ] {
        assert_eq!((&*stamp.write("app-x", "a b"), Stamp::writer(text)), (text, Some("app-x")));
        assert_eq!([text, text.trim_end_matches(" a b")].map(|it| Stamp::read(it).ok()), [Some(Some(stamp)); 2]);
    }
    assert_eq!(Stamp::read("").ok(), Some(None));
    assert!(Stamp::read("umavez 2 7 - app-x").is_err());
}

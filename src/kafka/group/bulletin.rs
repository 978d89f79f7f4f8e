//! What an instance tells others of itself, in the metadata of the offsets that it commits. That needs no topic and no
//! right of its own, and a former owner cannot write it.

use serde::{Deserialize, Serialize};

use crate::diagnosis::Finding;
use crate::task::Stamp;

/// While a partition has lag or something is wrong, a bulletin goes out at least this often.
pub(crate) const BULLETIN_INTERVAL_MS: i64 = 2000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bulletin {
    /// By its writer's clock.
    pub(crate) at: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<String>,
    /// `None` for one that only a later release knows.
    #[serde(deserialize_with = "known_finding")]
    pub(crate) finding: Option<Finding>,
}

fn known_finding<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Finding>, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(deserializer)?).ok())
}

impl Bulletin {
    /// With its writer's identity.
    pub(crate) fn read(metadata: &str) -> Option<(&str, Self)> {
        Some((Stamp::writer(metadata)?, serde_json::from_str(Stamp::postscript(metadata)?).ok()?))
    }

    pub(in crate::kafka) fn write(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// Decides when a bulletin is worth a transaction of its own.
#[derive(Default)]
pub(in crate::kafka) struct Herald {
    last: Option<(Finding, i64)>,
}

impl Herald {
    pub(in crate::kafka) fn has_news(&mut self, finding: Finding, unix_ms: i64) -> bool {
        let is_old = |(told, at): (Finding, i64)| {
            told.is_like(finding) && (finding == Finding::Healthy || (at..at + BULLETIN_INTERVAL_MS).contains(&unix_ms))
        };
        let is_news = !self.last.is_some_and(is_old);
        if is_news {
            self.last = Some((finding, unix_ms));
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_bulletins_never_change_and_an_unknown_finding_is_passed_over() {
        let finding = Some(Finding::Slow { external: 0, ms: 9, usual_ms: 2 });
        let bulletin = Bulletin { at: 5, address: Some("a b:1".into()), finding };
        let text =
            r#"umavez 1 7 - app-x {"at":5,"address":"a b:1","finding":{"slow":{"external":0,"ms":9,"usual_ms":2}}}"#;
        assert_eq!(Stamp { sequence: 7, began: None }.write("app-x", &bulletin.write()), text);
        assert_eq!(Bulletin::read(text), Some(("app-x", bulletin.clone())));
        assert_eq!(Bulletin::read(&text.replace("slow", "new")).unwrap().1, Bulletin { finding: None, ..bulletin });
    }

    #[test]
    fn a_change_is_news_at_once_and_trouble_again_every_two_seconds() {
        let (mut herald, [well, ill]) = (Herald::default(), [Finding::Healthy, Finding::Memory]);
        let told = [(well, 0), (well, 9000), (ill, 9001), (ill, 11_000), (ill, 11_001), (well, 11_002)];
        assert_eq!(told.map(|(finding, at)| herald.has_news(finding, at)), [true, false, true, false, true, true]);
    }

    #[test]
    fn a_wall_clock_that_is_set_back_does_not_silence_trouble() {
        let mut herald = Herald::default();
        assert_eq!([60_000, 1000, 1001].map(|at| herald.has_news(Finding::Memory, at)), [true, true, false]);
    }
}

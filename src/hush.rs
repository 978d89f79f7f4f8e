//! Lets a complaint that keeps coming into the log ever more seldom, so that a day of failures makes a few lines.

const FIRST_PAUSE_MS: i64 = 5_000;
const LONGEST_PAUSE_MS: i64 = 60 * 60_000;

/// After this long with no complaint, the next one is news.
const CALM_MS: i64 = 5 * 60_000;

#[derive(Debug, Default)]
pub(crate) struct Hush {
    last_heard: i64,
    last_logged: i64,
    pause_ms: i64,
}

impl Hush {
    pub(crate) fn allows(&mut self, unix_ms: i64) -> bool {
        let silence = unix_ms - std::mem::replace(&mut self.last_heard, unix_ms);
        self.pause_ms = match unix_ms - self.last_logged {
            _ if silence.abs() >= CALM_MS => FIRST_PAUSE_MS,
            passed if passed >= self.pause_ms => (4 * self.pause_ms).clamp(FIRST_PAUSE_MS, LONGEST_PAUSE_MS),
            _ => return false,
        };
        self.last_logged = unix_ms;
        true
    }
}

#[test]
fn an_hour_of_complaints_makes_six_lines_and_one_after_a_calm_is_news() {
    let (mut hush, began) = (Hush::default(), 1_800_000_000_000);
    let logged: Vec<_> = (0..3600).filter(|second| hush.allows(began + second * 1000)).collect();
    assert_eq!(logged, [0, 5, 25, 105, 425, 1705]);
    assert!(hush.allows(began + 3_600_000 + CALM_MS));
}

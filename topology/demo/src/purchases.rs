//! Made-up purchases: the same ones for the same seed.

use std::time::{Duration, Instant};

use crate::kafka::Sender;

const MERCHANTS: [&str; 5] =
    ["Padaria São João", "Mercado Três Irmãos", "Banca da Praça", "Ótica Céu Azul", "Café do Cais"];

/// 2027-01-01T00:00:00Z.
const FIRST_SECOND: i64 = 1_798_761_600;

/// What the purchases are like.
#[derive(Clone, Copy, Debug, clap::Parser)]
pub struct Mix {
    /// How many cards they are spread over
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..))]
    pub cards: u32,
    /// The share that is sent a second time
    #[arg(long, default_value_t = 0.02)]
    pub duplicates: f64,
    /// The share that is followed by a record that is not JSON
    #[arg(long, default_value_t = 0.0005)]
    pub malformed: f64,
    /// The least length of an event id. A UUID has 36
    #[arg(long, default_value_t = 0)]
    pub id_bytes: usize,
    /// The length of a note in each
    #[arg(long, default_value_t = 0)]
    pub note_bytes: usize,
    /// Another seed gives other event ids
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

impl Default for Mix {
    fn default() -> Self {
        <Self as clap::Parser>::parse_from([""])
    }
}

/// Where purchases go: a topic, or an outbox table.
pub trait Sink: Send {
    /// Queues one.
    fn send(&self, key: &str, value: &str) -> anyhow::Result<()>;

    /// Waits until all that were queued are stored.
    fn flush(&self) -> anyhow::Result<()>;

    /// Then it is given no malformed record.
    fn takes_only_json(&self) -> bool {
        false
    }
}

impl Sink for Sender {
    fn send(&self, key: &str, value: &str) -> anyhow::Result<()> {
        self.send(key, value)
    }

    fn flush(&self) -> anyhow::Result<()> {
        self.flush()
    }
}

/// Writes purchases to a sink.
pub struct Generator {
    mix: Mix,
    sender: Box<dyn Sink>,
    random: fastrand::Rng,
    sent: u64,
}

impl Generator {
    /// Begins at the seed's first purchase.
    pub fn new(sender: impl Sink + 'static, mix: Mix) -> Self {
        Self { mix, sender: Box::new(sender), random: fastrand::Rng::with_seed(mix.seed), sent: 0 }
    }

    /// How many distinct purchases it has sent.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Sends the next `count`, and waits until they are stored.
    pub fn send(&mut self, count: u64) -> anyhow::Result<()> {
        for _ in 0..count {
            self.send_purchase(self.sent)?;
            if self.random.f64() < self.mix.duplicates {
                let recent = self.random.u64(self.sent.saturating_sub(1000)..=self.sent);
                self.send_purchase(recent)?;
            }
            if self.random.f64() < self.mix.malformed && !self.sender.takes_only_json() {
                self.sender.send("card-0", "cardId;amount\n17;159,90")?;
            }
            self.sent += 1;
        }
        self.sender.flush()
    }

    /// Sends `rate` a second for as long as `goes_on`, or until `limit` have been sent in all.
    pub fn send_steadily(&mut self, rate: u32, limit: u64, mut goes_on: impl FnMut() -> bool) -> anyhow::Result<()> {
        let (began, before) = (Instant::now(), self.sent);
        while self.sent < limit && goes_on() {
            let due = before + (began.elapsed().as_secs_f64() * f64::from(rate)) as u64;
            self.send(due.min(limit) - self.sent)?;
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    fn send_purchase(&self, number: u64) -> anyhow::Result<()> {
        let mut random = fastrand::Rng::with_seed(self.mix.seed.rotate_left(32) ^ number);
        let card = format!("card-{}", random.u32(..self.mix.cards));
        let (prefix, digits) = (random.u64(..), self.mix.id_bytes.saturating_sub(17));
        let (cents, merchant) = (random.u32(100..200_000), MERCHANTS[random.usize(..MERCHANTS.len())]);
        let time = jiff::Timestamp::from_second(FIRST_SECOND + (number / 100) as i64)?;
        let mut purchase = format!(
            r#"{{"amountCents":{cents},"cardId":"{card}","currency":"BRL","eventId":"{prefix:016x}-{number:0digits$}","merchant":"{merchant}","occurredAt":"{time}""#
        );
        if self.mix.note_bytes > 0 {
            purchase.push_str(r#","note":""#);
            purchase.extend(std::iter::repeat_with(|| random.alphanumeric()).take(self.mix.note_bytes).chain(['"']));
        }
        purchase.push('}');
        self.sender.send(&card, &purchase)
    }
}

/// Which of a generator's purchases has this id.
pub fn number_of(event_id: &str) -> Option<usize> {
    event_id.rsplit_once('-')?.1.parse().ok()
}

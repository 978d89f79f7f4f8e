//! What the terminal shows: live lines on a terminal, a line now and then elsewhere.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use umavez_demo::audit::Report;
use umavez_demo::provider::{Bill, PRICE};

const RATE_WINDOW: Duration = Duration::from_secs(2);
const LINE_INTERVAL: Duration = Duration::from_secs(4);

pub(super) struct Sample {
    pub(super) is_ready: bool,
    /// `None` while the service is not running.
    pub(super) diagnosis: Option<String>,
    pub(super) lag: i64,
    pub(super) decided: usize,
    pub(super) letters_waiting: usize,
    pub(super) letters_parked: usize,
    pub(super) bill: Bill,
}

pub(super) struct View {
    page: SocketAddr,
    panel: ProgressBar,
    began: Instant,
    next_line: Instant,
    decided: VecDeque<(Instant, usize)>,
}

fn count(number: usize) -> HumanCount {
    HumanCount(number as u64)
}

fn money(scores: usize) -> String {
    format!("R$ {}.{:02}", count(scores * PRICE / 100), scores * PRICE % 100)
}

impl View {
    pub(super) fn new(page: SocketAddr) -> Self {
        let panel =
            ProgressBar::new_spinner().with_style(ProgressStyle::with_template("\n{msg}").expect("a valid template"));
        let panel = panel.with_finish(indicatif::ProgressFinish::AndClear);
        Self { page, panel, began: Instant::now(), next_line: Instant::now(), decided: VecDeque::new() }
    }

    pub(super) fn point_to_the_page(&self) {
        self.panel.suspend(|| println!("\n       Watch it in a browser: http://{}/\n", self.page));
    }

    pub(super) fn begin(&self, scene: &str) {
        self.panel.suspend(|| println!("{:>3} s  {scene}", self.began.elapsed().as_secs()));
    }

    pub(super) fn show(&mut self, sample: &Sample) {
        let now = Instant::now();
        self.decided.push_back((now, sample.decided));
        self.decided.retain(|&(at, _)| now - at <= RATE_WINDOW);
        let rate = self
            .decided
            .front()
            .map_or(0.0, |&(at, before)| (sample.decided - before) as f64 / (now - at).as_secs_f64().max(0.1));
        let Bill { billed, billed_again, .. } = sample.bill;
        let lines = [
            ("status", sample.diagnosis.as_deref().unwrap_or("(the service is down)").to_owned()),
            ("rate", format!("{}/s, {} decisions", count(rate as usize), count(sample.decided))),
            ("lag", HumanCount(sample.lag.unsigned_abs()).to_string()),
            ("DLQ", format!("{} waiting, {} parked", count(sample.letters_waiting), count(sample.letters_parked))),
            ("money", format!("{} paid, {} of it twice", money(billed), money(billed_again))),
        ];
        if !self.panel.is_hidden() {
            self.panel.set_message(lines.map(|(name, value)| format!("       {name:<8} {value}")).join("\n"));
        } else if self.next_line <= now {
            self.next_line = now + LINE_INTERVAL;
            println!("       {}", lines.map(|(name, value)| format!("{name} {value}")).join(" | "));
        }
    }

    pub(super) fn close(&self) {
        self.panel.finish_and_clear();
    }
}

pub(super) fn print_audit(report: &Report, bill: Bill, billed_before_replay: usize) {
    println!("\nAudit, from the topics and the provider's ledger\n");
    for (number, what) in [
        (report.events, "purchases".to_owned()),
        (report.duplicates, "duplicates".to_owned()),
        (report.malformed, "malformed records".to_owned()),
        (report.too_fast, "purchases flagged by the velocity rule".to_owned()),
        (report.blocked, "purchases flagged by the blocklist".to_owned()),
        (report.redriven, "purchases that went through the dead-letter topic".to_owned()),
        (bill.billed, format!("scores bought, for {}", money(bill.billed))),
        (report.paid_again, format!("of them bought again, for {}", money(report.paid_again))),
        (bill.billed - billed_before_replay, "of them bought by the replay".to_owned()),
    ] {
        println!("{:>8}  {what}", count(number).to_string());
    }
    println!();
    for (check, culprits) in &report.checks {
        match culprits.first() {
            None => println!("      ok  {check}"),
            Some(first) => println!("  BROKEN  {check}: {} times, first {first}", culprits.len()),
        }
    }
}

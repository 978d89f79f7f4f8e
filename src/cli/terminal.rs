//! How a command prints, asks, shows its progress and ends.

use std::cell::RefCell;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle, WeakProgressBar};
use jiff::tz::TimeZone;
use serde::Serialize;

use super::page::{self, Page, Report};
use super::times;
use crate::Error;
use crate::kafka::Cancel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Success = 0,
    /// Kafka or the disk failed, or `check` found a problem.
    Failure = 1,
    /// As clap's own.
    Usage = 2,
    /// Nothing was changed: it would be unsafe, or was not confirmed.
    Refused = 3,
    NotFound = 4,
    /// The order stands, and the time to wait for it is over.
    Unfinished = 5,
    Interrupted = 130,
}

impl Exit {
    pub(super) fn of(error: &Error) -> Self {
        match error {
            Error::Config(_) => Self::Usage,
            Error::Unsafe(_) => Self::Refused,
            Error::Kafka(_) | Error::Disk(_) => Self::Failure,
        }
    }
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub(super) struct Consent {
    /// Do it without asking
    #[arg(long, short)]
    yes: bool,
    /// Only show the effect
    #[arg(long)]
    pub(super) dry_run: bool,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub(super) struct Wait {
    /// Wait at most this long for the instances to finish, such as 0s or 5m [default: until they have]
    #[arg(long, value_name = "DURATION", value_parser = times::duration)]
    pub(super) wait: Option<Duration>,
}

/// How a change ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Outcome {
    NothingToDo,
    DryRun,
    Declined,
    Done,
    /// No instance is running, or none is to be waited for.
    Ordered,
    Unfinished,
}

impl Report for Outcome {
    fn show(&self, page: &mut Page) {
        page.line(match self {
            Self::NothingToDo => "Nothing to do.",
            Self::DryRun => "Nothing was changed: this was a dry run.",
            Self::Declined => "Nothing was changed.",
            Self::Done => "Done.",
            Self::Ordered => {
                "The order is in Kafka. Instances carry it out as soon as they can, or when they next start."
            }
            Self::Unfinished => {
                "The order stands, but not every partition has finished it. `status` shows how they are doing."
            }
        });
    }
}

pub(super) struct Terminal {
    pub(super) is_json: bool,
    pub(super) zone: TimeZone,
    pub(super) cancel: Cancel,
    out: RefCell<io::Result<BufWriter<Stdout>>>,
    bar: RefCell<WeakProgressBar>,
    notes: RefCell<Vec<String>>,
}

impl Terminal {
    pub(super) fn new(is_json: bool, zone: Option<TimeZone>, cancel: Cancel) -> Self {
        let (zone, out) = (zone.unwrap_or_else(TimeZone::system), RefCell::new(Ok(BufWriter::new(io::stdout()))));
        Self { is_json, zone, cancel, out, bar: RefCell::default(), notes: RefCell::default() }
    }

    /// After a failure nothing more is written, and `finish` tells of it.
    fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        let mut out = self.out.borrow_mut();
        if let Ok(Err(error)) = out.as_mut().map(|out| write(out)) {
            *out = Err(error);
        }
    }

    pub(super) fn finish(&self) -> Result<(), Error> {
        self.write(|out| out.flush());
        match &*self.out.borrow() {
            // As when `head` has read enough.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::Disk(format!("cannot write the output: {error}. Send it elsewhere.")))
            }
            _ => Ok(()),
        }
    }

    fn render(&self, report: &impl Report) -> String {
        let mut page = Page { text: String::new(), zone: self.zone.clone(), has_times: false };
        report.show(&mut page);
        if page.has_times {
            page.line(format_args!("Times are in {}.", times::name_of(&self.zone)));
        }
        page.text
    }

    /// For people, and not with `--json`.
    pub(super) fn show(&self, report: &impl Report) {
        let show = || self.write(|out| out.write_all(self.render(report).as_bytes()).and_then(|()| out.flush()));
        if !self.is_json {
            self.bar.borrow().upgrade().unwrap_or_else(ProgressBar::hidden).suspend(show);
        }
    }

    /// A command's whole result.
    pub(super) fn print(&self, report: &impl Report) {
        self.show(report);
        self.print_json(|| page::json(report) + "\n");
    }

    /// Only with `--json`.
    pub(super) fn print_json(&self, text: impl FnOnce() -> String) {
        if self.is_json {
            self.write(|out| out.write_all(text().as_bytes()));
        }
    }

    /// It goes away when it is dropped, and is drawn only on a terminal.
    pub(super) fn progress(&self, doing: &str, total: u64) -> ProgressBar {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(total)
            .with_style(style)
            .with_message(doing.to_owned())
            .with_finish(ProgressFinish::AndClear);
        self.bar.replace(bar.downgrade());
        bar
    }

    /// A sentence for the end of a change.
    pub(super) fn note(&self, note: String) {
        self.notes.borrow_mut().push(note);
    }

    /// Shows the effect. Gives the outcome if the change is not to be made.
    pub(super) fn propose(
        &self,
        effect: &impl Report,
        is_empty: bool,
        consent: Consent,
    ) -> Result<Option<Outcome>, Error> {
        self.show(effect);
        if is_empty || consent.dry_run || consent.yes {
            return Ok(is_empty.then_some(Outcome::NothingToDo).or(consent.dry_run.then_some(Outcome::DryRun)));
        }
        if !io::stdin().is_terminal() {
            return Err(Error::Unsafe(
                "there is no terminal to ask on. Add --yes to go on, or --dry-run to only look.".into(),
            ));
        }
        let is_unseen = self.is_json || !io::stdout().is_terminal();
        eprint!("{}Go on? [y/N] ", if is_unseen { self.render(effect) } else { String::new() });
        // Ctrl-C does not end a read.
        let (answer, answered) = mpsc::channel();
        crate::kafka::spawn("prompt", move || answer.send(io::stdin().lines().next()).is_ok())?;
        loop {
            self.cancel.check()?;
            let line = match answered.recv_timeout(Duration::from_millis(50)) {
                Err(RecvTimeoutError::Timeout) => continue,
                line => line.ok().flatten().and_then(Result::ok).unwrap_or_default(),
            };
            return Ok((!matches!(&*line.trim().to_lowercase(), "y" | "yes")).then_some(Outcome::Declined));
        }
    }

    pub(super) fn conclude(&self, effect: &impl Serialize, outcome: Outcome) -> Exit {
        #[derive(Serialize)]
        struct Ending<'a, E> {
            effect: &'a E,
            outcome: Outcome,
            notes: Vec<String>,
        }
        impl<E: Serialize> Report for Ending<'_, E> {
            fn show(&self, page: &mut Page) {
                self.notes.iter().for_each(|note| page.line(note));
                self.outcome.show(page);
            }
        }
        self.print(&Ending { effect, outcome, notes: self.notes.take() });
        match outcome {
            Outcome::Declined => Exit::Refused,
            Outcome::Unfinished => Exit::Unfinished,
            Outcome::NothingToDo | Outcome::DryRun | Outcome::Done | Outcome::Ordered => Exit::Success,
        }
    }

    /// The whole course of a change.
    pub(super) fn change(
        &self,
        effect: &impl Report,
        is_empty: bool,
        consent: Consent,
        make: impl FnOnce() -> Result<Outcome, Error>,
    ) -> Result<Exit, Error> {
        let outcome = self.propose(effect, is_empty, consent)?.map_or_else(make, Ok)?;
        Ok(self.conclude(effect, outcome))
    }
}

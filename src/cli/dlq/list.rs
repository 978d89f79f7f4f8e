//! `dlq list` and `dlq show`.

use serde::Serialize;

use super::view::Causes;
use super::{Choice, LetterView};
use crate::cli::operator::Operator;
use crate::cli::page::{Page, Report, json};
use crate::cli::terminal::Exit;
use crate::cli::trace::first_id;
use crate::error::Error;

/// Letters are printed as they are read, in tables of so many rows or about so many bytes.
const PAGE: (usize, usize) = (1000, 4 << 20);

#[derive(Default, Serialize)]
struct Rows(Vec<LetterView>);

impl Report for Rows {
    fn show(&self, page: &mut Page) {
        LetterView::table(&self.0, page);
        // The counts follow, and name the zone.
        page.has_times = false;
    }
}

#[derive(Serialize)]
struct Summary {
    shown: u64,
    #[serde(flatten)]
    causes: Causes,
}

impl Report for Summary {
    fn show(&self, page: &mut Page) {
        self.causes.show(page);
        match (self.causes.total, self.shown) {
            (total, shown) if shown < total => {
                page.line(format_args!("{total} letter(s), of which {shown} are shown. --limit shows more."))
            }
            (total, _) => page.line(format_args!("{total} letter(s).")),
        }
    }
}

pub(super) fn list(
    choice: &Choice,
    operator: &mut Operator,
    settled: bool,
    limit: Option<u64>,
    payload: bool,
) -> Result<Exit, Error> {
    let (terminal, checkpoints) = (operator.terminal.clone(), operator.checkpoints()?);
    let limit = limit.unwrap_or(if terminal.is_json { u64::MAX } else { 50 });
    let (mut letters, mut rows, mut bytes) = (operator.letters(checkpoints)?, Rows::default(), 0);
    let mut summary = Summary { shown: 0, causes: Causes::new(&choice.criteria) };
    terminal.print_json(|| r#"{"letters":["#.into());
    operator.read_so_many_at_once(1, &choice.stretches, |_, record| {
        let Some((letter, state)) = letters.open(record)? else { return Ok(()) };
        let is_listed = settled || state.is_open();
        if !is_listed || !choice.criteria.are_met_by(&letter) || !choice.names(&letter, &mut letters)? {
            return Ok(());
        }
        summary.causes.count(&letter, state);
        if summary.shown < limit {
            let view = LetterView::new(&letter, state, first_id(&letters.ids(&letter)?), payload);
            terminal.print_json(|| format!("{}\n{}", if summary.shown == 0 { "" } else { "," }, json(&view)));
            summary.shown += 1;
            bytes += record.value.filter(|_| payload).map_or(0, <[u8]>::len);
            rows.0.extend((!terminal.is_json).then_some(view));
        }
        if rows.0.len() >= PAGE.0 || bytes >= PAGE.1 {
            terminal.show(&std::mem::take(&mut rows));
            bytes = 0;
        }
        Ok(())
    })?;
    terminal.show(&rows);
    terminal.show(&summary);
    terminal.print_json(|| format!("\n],\"summary\":{}}}\n", json(&summary)));
    Ok(Exit::Success)
}

pub(super) fn show(choice: &Choice, operator: &mut Operator, payload: bool) -> Result<Exit, Error> {
    let checkpoints = operator.checkpoints()?;
    let (mut letters, mut found) = (operator.letters(checkpoints)?, None);
    operator.read(&choice.stretches, |_, record| {
        let Some((letter, state)) = letters.open(record)? else { return Ok(()) };
        found = Some(LetterView::new(&letter, state, first_id(&letters.ids(&letter)?), payload));
        Ok(())
    })?;
    let Some(letter) = found else {
        eprintln!(
            "error: no letter of this application is there. `{}` gives their places.",
            operator.plan.command("dlq list")
        );
        return Ok(Exit::NotFound);
    };
    operator.terminal.print(&letter);
    Ok(Exit::Success)
}

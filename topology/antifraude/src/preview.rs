//! `preview`: what would be sent for a purchase and decided for an answer, with no call and no Kafka.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use hyper::{Request, StatusCode, Uri};
use umavez::codec::{Decode, Encode};
use umavez::{CallError, Headers, Sourced};

use crate::decision::decide;
use crate::provider::{Meaning, Provider, Response};
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A sample purchase, as JSON with its event id
    purchase: PathBuf,
    /// The body of a sample answer
    #[arg(long, value_name = "FILE")]
    answer: Option<PathBuf>,
    /// That answer's HTTP status
    #[arg(long, default_value = "200", requires = "answer")]
    status: StatusCode,
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn run(
    arguments: &Arguments,
    Settings { job, mut provider, .. }: Settings,
    out: &mut String,
) -> anyhow::Result<()> {
    let purchase = job.purchases.decode(&read(&arguments.purchase)?, Headers::default());
    let Some(purchase) = purchase.map_err(|error| anyhow!("a permanent dead letter: {error}"))? else {
        return Ok(writeln!(out, "Its type is not one of EVENT_TYPES, so it is skipped.")?);
    };
    // The real one may hold a secret.
    provider.url = Uri::from_static("/PROVIDER_URL");
    let provider = Provider::new(provider, job.guard.timeout)?;
    show(&provider.request_to_call(&purchase).map_err(outcome)?, out)?;
    if provider.format.can_look_up() {
        writeln!(out, "A look-up:")?;
        show(&provider.request_to_look_up(&purchase).map_err(outcome)?, out)?;
    }
    let Some(answer) = &arguments.answer else { return Ok(()) };
    let response = Response { status: arguments.status, retry_after: None, body: read(answer)?.into() };
    let Meaning::Score(score) = provider.format.read_call(&response).map_err(outcome)? else {
        bail!("this answer has the score looked up");
    };
    let decision = decide(purchase, Sourced::Provider(score), job.threshold);
    let mut written = Vec::new();
    job.decisions.encode(&decision.map_err(|why| anyhow!("a permanent dead letter: {why}"))?, &mut written)?;
    Ok(writeln!(out, "The decision:\n{}", String::from_utf8_lossy(&written))?)
}

fn outcome(error: CallError) -> anyhow::Error {
    let what = match error {
        CallError::Permanent(_) => "a permanent dead letter",
        CallError::Unavailable(_) => "not retried, and held against the provider",
        CallError::Unusable(_) => "in doubt, and held against the provider",
        CallError::InDoubt(..) => "in doubt",
        _ => "retried",
    };
    anyhow!("{what}: {error}")
}

fn show(request: &Request<Bytes>, out: &mut String) -> std::fmt::Result {
    writeln!(out, "{} {}", request.method(), request.uri().to_string().trim_start_matches('/'))?;
    for (name, value) in request.headers() {
        writeln!(out, "{name}: {}", value.to_str().ok().filter(|_| !value.is_sensitive()).unwrap_or("(hidden)"))?;
    }
    match request.body().is_empty() {
        true => writeln!(out),
        false => writeln!(out, "\n{}\n", String::from_utf8_lossy(request.body())),
    }
}

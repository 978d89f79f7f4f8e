//! Gathers settings as text from the file and the environment, and hands each out once.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// One setting, as text.
pub struct Given {
    /// As the user wrote it.
    origin: String,
    /// Trimmed, and not empty.
    pub text: String,
}

/// The settings that were given and not yet taken, and the problems found so far.
#[derive(Default)]
pub struct Sources {
    prefix: &'static str,
    /// By name in lower case, with `_` between words.
    given: BTreeMap<String, Given>,
    known: Vec<&'static str>,
    problems: Vec<String>,
}

impl Sources {
    /// The variables that begin with `prefix` go over the file.
    pub fn read(
        prefix: &'static str,
        file: Option<&Path>,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> anyhow::Result<Self> {
        let mut sources = Self { prefix, ..Self::default() };
        if let Some(path) = file {
            let text = read_text(path)?;
            let table = DeTable::parse(&text)
                .map_err(|error| anyhow!("{} is not valid: {}", path.display(), describe(&error, &text)))?;
            let mut layer = Vec::new();
            flatten("", table.into_inner(), &text, &mut layer);
            sources.add_layer(
                layer.into_iter().map(|(name, text)| (format!("{name} in {}", path.display()), name, text)),
            )?;
        }
        let mut layer = Vec::new();
        for (variable, value) in environment {
            let variable = variable.to_string_lossy();
            if let Some(name) = variable
                .to_ascii_uppercase()
                .strip_prefix(prefix)
                .filter(|name| !is_kubernetes_service_link(name, &value))
            {
                layer.push((
                    variable.to_string(),
                    name.to_owned(),
                    value.into_string().map_err(|_| anyhow!("{variable} is not UTF-8"))?,
                ));
            }
        }
        sources.add_layer(layer)?;
        Ok(sources)
    }

    /// Takes each setting's origin, name and text. An empty one counts as not given.
    fn add_layer(&mut self, settings: impl IntoIterator<Item = (String, String, String)>) -> anyhow::Result<()> {
        let mut layer = BTreeMap::<String, Given>::new();
        for (origin, name, mut text) in settings.into_iter().filter(|(.., text)| !text.trim().is_empty()) {
            let mut name = name.to_ascii_lowercase().replace(['.', '-'], "_");
            // These properties of librdkafka end in `.file` themselves.
            if let Some(stem) =
                name.strip_suffix("_file").filter(|stem| !stem.starts_with("kafka_sasl_oauthbearer_assertion"))
            {
                text = read_text(Path::new(text.trim())).with_context(|| origin.clone())?;
                ensure!(!text.trim().is_empty(), "{origin} names a file that is empty");
                name = stem.to_owned();
            }
            let given = Given { origin: origin.clone(), text: text.trim().to_owned() };
            if let Some(other) = layer.insert(name, given) {
                bail!("{origin} and {} are the same setting. Keep one.", other.origin);
            }
        }
        self.given.extend(layer);
        Ok(())
    }

    /// `None` if it is not given, or is invalid, which `finish` then reports.
    pub fn take<T, E: Display>(&mut self, name: &'static str, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        self.known.push(name);
        let given = self.given.remove(name)?;
        parse(&given.text).map_err(|problem| self.refuse(&given, problem)).ok()
    }

    /// Overwrites a default.
    pub fn set<T, E: Display>(&mut self, name: &'static str, field: &mut T, parse: impl FnOnce(&str) -> Result<T, E>) {
        if let Some(value) = self.take(name, parse) {
            *field = value;
        }
    }

    /// As `take`, and a problem if it is not given. `what` says what it is for.
    pub fn require<T, E: Display>(
        &mut self,
        name: &'static str,
        what: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        if !self.given.contains_key(name) {
            self.problems.push(format!("{} is required: {what}", variable(self.prefix, name)));
        }
        self.take(name, parse)
    }

    /// Every setting whose name starts with `prefix`, by the rest of its name.
    pub fn take_group(&mut self, prefix: &str) -> Vec<(String, Given)> {
        self.given
            .extract_if(.., |name, _| name.starts_with(prefix))
            .map(|(name, given)| (name[prefix.len()..].to_owned(), given))
            .collect()
    }

    /// The value is never shown: it may be a secret.
    pub fn refuse(&mut self, given: &Given, problem: impl Display) {
        self.problems.push(format!("{} is not valid: {problem}", given.origin));
    }

    /// For what two settings must meet together.
    pub fn demand(&mut self, holds: bool, name: &str, problem: &str) {
        self.problems.extend((!holds).then(|| format!("{} is not valid: {problem}", variable(self.prefix, name))));
    }

    /// Reports every problem at once, and every setting that nothing took.
    pub fn finish(self) -> anyhow::Result<()> {
        let unknown = self.given.iter().map(|(name, given)| {
            let nearest =
                self.known.iter().max_by(|a, b| strsim::jaro(a, name).total_cmp(&strsim::jaro(b, name))).unwrap_or(&"");
            let nearest =
                if given.origin.contains(' ') { (*nearest).to_owned() } else { variable(self.prefix, nearest) };
            format!("{} is not a setting. The nearest is {nearest}.", given.origin)
        });
        let problems: Vec<_> = unknown.chain(self.problems).collect();
        if problems.is_empty() { Ok(()) } else { Err(anyhow!(problems.join("\nerror: "))) }
    }
}

fn variable(prefix: &str, name: &str) -> String {
    format!("{prefix}{}", name.to_ascii_uppercase())
}

/// The error's own display quotes the line, which may hold a secret.
pub fn describe(error: &toml::de::Error, text: &str) -> String {
    let before = text.bytes().take(error.span().map_or(0, |span| span.start));
    format!("at line {}, {}", 1 + before.filter(|&byte| byte == b'\n').count(), error.message())
}

/// Without a BOM.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Kubernetes sets these in every pod for each Service whose name starts as the prefix does.
fn is_kubernetes_service_link(name: &str, value: &OsStr) -> bool {
    let is_url =
        ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.as_encoded_bytes().starts_with(scheme.as_bytes()));
    let words: Vec<_> = name.split('_').collect();
    (is_url && words.last() == Some(&"PORT"))
        || words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|three| matches!(three, ["PORT", _, "TCP" | "UDP" | "SCTP"]))
}

fn flatten(prefix: &str, table: DeTable<'_>, file: &str, into: &mut Vec<(String, String)>) {
    for (name, value) in table {
        let name = name.get_ref();
        match value.get_ref() {
            DeValue::Table(inner) => flatten(&format!("{prefix}{name}."), inner.clone(), file, into),
            _ => into.push((format!("{prefix}{name}"), as_text(&value, file))),
        }
    }
}

fn as_text(value: &Spanned<DeValue<'_>>, file: &str) -> String {
    match value.get_ref() {
        DeValue::String(text) => text.to_string(),
        // The last comma keeps an empty list from counting as not given.
        DeValue::Array(items) => items.iter().map(|item| as_text(item, file)).collect::<Vec<_>>().join(",") + ",",
        // As it was written, since `1.000` may be meant as a thousand.
        _ => file[value.span()].replace('_', ""),
    }
}

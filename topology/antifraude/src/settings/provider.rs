//! The provider's address, format, credentials and certificates.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use hyper_tls::native_tls::{Certificate, Identity};
use openssl::pkey::PKey;
use umavez_shell::values::{count, text};
use umavez_shell::{Sources, read_text};

use super::values;
use crate::mapping::{Mapping, SHIPPED};
use crate::provider::{Endpoint, Format, Tls};

const FORMATS: &str = "plain (the whole purchase, for {\"score\": 0 to 100}), minfraud, konduto, stripe-radar, or the path of a mapping, \
                       ending in .toml";

pub(super) fn read(given: &mut Sources) -> Endpoint {
    let url = given.require("provider_url", "the address that gives risk scores", values::url).unwrap_or_default();
    let format = given.require("provider_format", FORMATS, format).unwrap_or(Format::Plain);
    let kibibytes =
        |text: &str| count(text).ok().filter(|it| (1..=65_536usize).contains(it)).ok_or("expected 1 to 65536");
    let largest_answer = given.take("provider_answer_kib", kibibytes).unwrap_or(1024) << 10;
    Endpoint { url, format, headers: headers(given), tls: tls(given), largest_answer }
}

fn format(text: &str) -> Result<Format, String> {
    let name = text.to_ascii_lowercase().replace('_', "-");
    let mapping = match SHIPPED.iter().find(|(shipped, _)| *shipped == name) {
        _ if name == "plain" => return Ok(Format::Plain),
        Some((_, mapping)) => Mapping::new(mapping),
        // PROVIDER_FORMAT_FILE gives the file's text.
        None if text.contains('\n') => Mapping::new(text),
        None if name.ends_with(".toml") => {
            Mapping::new(&read_text(Path::new(text)).map_err(|error| format!("{error:#}"))?)
        }
        None => return Err(format!("expected {FORMATS}")),
    };
    mapping.map(|mapping| Format::Mapped(mapping.into()))
}

fn headers(given: &mut Sources) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, header) in given.take_group("provider_header_") {
        match values::header(&name.replace('_', "-").replace("--", "_"), &header.text) {
            Ok((name, mut value)) => {
                value.set_sensitive(true);
                headers.insert(name, value);
            }
            Err(problem) => given.refuse(&header, problem),
        }
    }
    let mut authorise = |credentials: String| {
        let (name, mut value) = values::header("authorization", &credentials)?;
        value.set_sensitive(true);
        headers.insert(name, value).map_or(Ok(()), |_| Err("other credentials are set too. Keep one kind"))
    };
    let mut password = given.take("provider_password", text);
    given.take("provider_user", |user| match (user.contains(':'), password.take().unwrap_or_default()) {
        (true, _) => Err("a user has no colon; the rest goes in PROVIDER_PASSWORD"),
        (false, password) => authorise(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))),
    });
    given.demand(password.is_none(), "provider_password", "it needs PROVIDER_USER");
    given.take("provider_token", |token| {
        let bare = token.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        authorise(format!("Bearer {}", bare.map_or(token, |(_, bare)| bare.trim())))
    });
    headers
}

fn tls(given: &mut Sources) -> Tls {
    const PEM: &str = "expected PEM text. Add _FILE to the setting's name to give a path";
    let certificates =
        |pem: &str| Certificate::stack_from_pem(pem.as_bytes()).ok().filter(|all| !all.is_empty()).ok_or(PEM);
    // With a passphrase of its own, OpenSSL asks for none on the terminal.
    let mut key = given.take("provider_key", |pem| {
        let key =
            PKey::private_key_from_pem_passphrase(pem.as_bytes(), b"").and_then(|key| key.private_key_to_pem_pkcs8());
        key.map_err(|_| format!("{PEM}. The key must have no passphrase"))
    });
    let identity = given.take("provider_certificate", |pem| {
        Identity::from_pkcs8(pem.as_bytes(), &key.take().ok_or("it needs a valid PROVIDER_KEY")?).map_err(|_| PEM)
    });
    given.demand(key.is_none(), "provider_key", "it needs PROVIDER_CERTIFICATE");
    Tls { authorities: given.take("provider_ca", certificates).unwrap_or_default(), identity }
}

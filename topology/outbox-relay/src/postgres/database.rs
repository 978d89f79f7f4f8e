//! Connects to PostgreSQL by a URL, with TLS as libpq understands it.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use percent_encoding::percent_decode_str;
use postgres_openssl::MakeTlsConnector;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::{AsyncMessage, Client, Config};

use crate::trouble::{Kind, Trouble};

/// After this a server that acknowledges nothing is taken to be gone.
const SILENCE: Duration = Duration::from_secs(10);

/// The relay's statements are meant for an index or for row addresses, whatever stale statistics say. A bitmap scan
/// would visit every dead entry of the index again at each sweep. A role's own timeouts and isolation level are for
/// its application, and would cut a long sweep short.
const SESSION: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; \
                       SET plan_cache_mode = force_custom_plan; SET statement_timeout = 0; \
                       SET default_transaction_isolation = 'read committed'; SET tcp_user_timeout = '60s'";

pub(crate) struct Database {
    config: Config,
    tls: MakeTlsConnector,
}

/// Dropping it closes the connection, even in the middle of a statement.
pub(super) struct Session {
    pub(super) client: Client,
    /// Rings at each notification, and when the connection ends.
    pub(super) bell: Arc<Notify>,
    connection: AbortHandle,
}

impl Session {
    pub(super) fn close(&self) {
        self.connection.abort();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}

/// The parameters of libpq that tokio-postgres leaves to its user.
#[derive(Default)]
struct Tls {
    mode: Option<String>,
    roots: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Database {
    /// An error shows nothing of the URL, which may hold a password.
    pub(crate) fn parse(url: &str, password: Option<&str>) -> Result<Self, String> {
        Self::try_parse(url, password).map_err(|error| format!("{error:#}"))
    }

    fn try_parse(url: &str, password: Option<&str>) -> anyhow::Result<Self> {
        const EXPECTED: &str =
            "expected a URL such as postgres://relay@localhost:5432/shop, with libpq's parameters only";
        ensure!(url.starts_with("postgres://") || url.starts_with("postgresql://"), EXPECTED);
        // A password may hold a `?`.
        let query_at = url.match_indices('?').map(|(at, _)| at).find(|&at| Some(at) > url.find('@'));
        let (base, query) = query_at.map_or((url, ""), |at| (&url[..at], &url[at + 1..]));
        let (mut tls, mut others) = (Tls::default(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').context(EXPECTED)?;
            let field = match name {
                "sslmode" => &mut tls.mode,
                "sslrootcert" => &mut tls.roots,
                "sslcert" => &mut tls.certificate,
                "sslkey" => &mut tls.key,
                _ => {
                    others.push(pair);
                    continue;
                }
            };
            *field = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
        }
        let rest = if others.is_empty() { base.to_owned() } else { format!("{base}?{}", others.join("&")) };
        let mut config: Config = rest.parse().ok().context(EXPECTED)?;
        ensure!(!config.get_hosts().is_empty() || !config.get_hostaddrs().is_empty(), EXPECTED);
        password.into_iter().for_each(|password| _ = config.password(password));
        if config.get_application_name().is_none() {
            config.application_name("outbox-relay");
        }
        config.connect_timeout(*config.get_connect_timeout().unwrap_or(&(SILENCE / 2)));
        config.tcp_user_timeout(*config.get_tcp_user_timeout().unwrap_or(&SILENCE));
        config.keepalives_idle(config.get_keepalives_idle().min(SILENCE / 2));
        config.keepalives_interval(config.get_keepalives_interval().unwrap_or(Duration::from_secs(1)));
        // On a replica it would publish what it cannot mark.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        let (mode, tls) = tls.connector()?;
        config.ssl_mode(mode);
        Ok(Self { config, tls })
    }

    /// The server ends the session once it has been idle for `idle_limit`, as when this process is frozen.
    pub(super) async fn connect(&self, idle_limit: Duration) -> Result<Session, Trouble> {
        let patience = SILENCE * (1 + self.config.get_hosts().len() as u32);
        let connected = tokio::time::timeout(patience, self.config.connect(self.tls.clone())).await;
        let (client, mut connection) =
            connected.map_err(|_| Trouble::new(Kind::Passing, "PostgreSQL does not answer"))??;
        let bell = Arc::new(Notify::new());
        let own_bell = bell.clone();
        let connection = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(_) = message {
                    own_bell.notify_one();
                }
            }
            own_bell.notify_one();
        });
        let session = Session { client, bell, connection: connection.abort_handle() };
        let settings = format!("{SESSION}; SET idle_session_timeout = {}", idle_limit.as_millis());
        session.client.batch_execute(&settings).await?;
        Ok(session)
    }
}

impl Tls {
    fn connector(self) -> anyhow::Result<(SslMode, MakeTlsConnector)> {
        let is_system = self.roots.as_deref() == Some("system");
        let (mode, checks_issuer, checks_name) = match self.mode.map(|it| it.to_ascii_lowercase()).as_deref() {
            Some("verify-full") => (SslMode::Require, true, true),
            None if is_system => (SslMode::Require, true, true),
            _ if is_system => bail!("sslrootcert=system needs sslmode=verify-full"),
            Some("verify-ca") if self.roots.is_none() => bail!("sslmode=verify-ca needs sslrootcert"),
            Some("verify-ca" | "require") => (SslMode::Require, self.roots.is_some(), false),
            None | Some("prefer" | "allow") => (SslMode::Prefer, self.roots.is_some(), false),
            Some("disable") => (SslMode::Disable, false, false),
            Some(_) => bail!("sslmode must be disable, prefer, require, verify-ca or verify-full"),
        };
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        postgres_openssl::set_postgresql_alpn(&mut builder)?;
        builder.set_verify(if checks_issuer { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
        if let Some(roots) = self.roots.filter(|_| !is_system) {
            // In place of the system's, which would vouch for anybody's server.
            builder.set_cert_store(X509StoreBuilder::new()?.build());
            builder.set_ca_file(roots).ok().context("sslrootcert must name a readable PEM file")?;
        }
        if let Some(certificate) = self.certificate {
            builder.set_certificate_chain_file(&certificate).ok().context("sslcert must name a readable PEM file")?;
            let key = builder.set_private_key_file(self.key.unwrap_or(certificate), SslFiletype::PEM);
            key.ok().context("sslkey must name a readable PEM file with the certificate's key")?;
        }
        let mut connector = MakeTlsConnector::new(builder.build());
        connector.set_callback(move |connection, host| {
            connection.set_verify_hostname(checks_name);
            // A Unix socket has no name.
            connection.set_use_server_name_indication(!host.is_empty());
            Ok(())
        });
        Ok((mode, connector))
    }
}

//! The hook through which a program supplies tokens for SASL/OAUTHBEARER.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::SystemTime;

type Fetching = Pin<Box<dyn Future<Output = Result<OAuthToken, String>> + Send>>;

/// Fetches the tokens with which an instance signs in to Kafka.
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// # use umavez::{Config, OAuth, OAuthToken};
/// let mut config = Config::new("kafka.example:9093", "risk", "state");
/// config.kafka.set("security.protocol", "sasl_ssl");
/// config.oauth = Some(OAuth::new(|| async {
///     let value = std::fs::read_to_string("/run/secrets/kafka-token")?;
///     Ok::<_, std::io::Error>(OAuthToken::new(value, SystemTime::now() + Duration::from_secs(300)))
/// }));
/// ```
#[derive(Clone)]
pub struct OAuth(pub(crate) Arc<dyn Fn() -> Fetching + Send + Sync>);

impl OAuth {
    /// `fetch` runs on the program's tokio runtime: at the start, and when a token is half used up. All of
    /// an instance's clients share its token. An error ends the start; later it is logged, and `fetch` runs again.
    pub fn new<Fetch, Token, Problem>(fetch: Fetch) -> Self
    where
        Fetch: Fn() -> Token + Send + Sync + 'static,
        Token: Future<Output = Result<OAuthToken, Problem>> + Send + 'static,
        Problem: fmt::Display,
    {
        Self(Arc::new(move || {
            let token = fetch();
            Box::pin(async move { token.await.map_err(|problem| problem.to_string()) })
        }))
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuth").finish_non_exhaustive()
    }
}

/// A bearer token. `Debug` does not show it.
#[derive(Clone)]
pub struct OAuthToken {
    pub(crate) value: String,
    pub(crate) expires: SystemTime,
}

impl OAuthToken {
    /// White space around `value` is dropped.
    pub fn new(value: impl AsRef<str>, expires: SystemTime) -> Self {
        Self { value: value.as_ref().trim_start_matches('\u{feff}').trim().to_owned(), expires }
    }
}

impl fmt::Debug for OAuthToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthToken").field("expires", &self.expires).finish_non_exhaustive()
    }
}

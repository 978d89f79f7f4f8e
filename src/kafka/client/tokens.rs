//! Keeps a fresh OAuth token at hand, so that no client's thread ever waits for the program's hook.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use rdkafka::ClientContext;
use rdkafka::client::Client;

use crate::kafka::native;
use crate::sync::lock;
use crate::{Config, Error, OAuth, OAuthToken};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

pub(crate) struct Tokens(Mutex<OAuthToken>);

impl Tokens {
    /// Fetches the first token, and then others for as long as the result is kept.
    pub(crate) async fn start(config: &Config) -> Result<Option<Arc<Self>>, Error> {
        let Some(oauth) = config.oauth.clone() else { return Ok(None) };
        let timeout = config.connect_timeout;
        let first = fetch(&oauth, timeout).await.map_err(|problem| {
            Error::Kafka(format!("cannot get an OAuth token for Kafka: {problem}. Check the token's source."))
        })?;
        let mut pause = half_life(&first);
        let tokens = Arc::new(Self(Mutex::new(first)));
        let kept = Arc::downgrade(&tokens);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(pause).await;
                let Some(tokens) = kept.upgrade() else { return };
                match fetch(&oauth, timeout).await {
                    Ok(token) => (pause, *lock(&tokens.0)) = (half_life(&token), token),
                    Err(problem) => {
                        tracing::warn!(problem, "cannot get a new OAuth token for Kafka; trying again");
                        pause = pause.min(PAUSE_AFTER_ERROR);
                    }
                }
            }
        });
        Ok(Some(tokens))
    }

    pub(in crate::kafka) fn current(&self) -> rdkafka::client::OAuthToken {
        let OAuthToken { value, expires } = lock(&self.0).clone();
        // The broker takes the principal from the token. librdkafka only logs this one.
        rdkafka::client::OAuthToken {
            token: value,
            principal_name: "umavez".into(),
            lifetime_ms: crate::time::unix_ms(expires),
        }
    }
}

async fn fetch(oauth: &OAuth, timeout: Duration) -> Result<OAuthToken, String> {
    let fetching = AssertUnwindSafe(async { oauth.0().await }).catch_unwind();
    let fetched = tokio::time::timeout(timeout, fetching).await.map_err(|_| format!("none came within {timeout:?}"))?;
    let token = fetched.map_err(|_| "the hook panicked; standard error says where")??;
    if token.value.is_empty() || !token.value.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("it is empty, or holds white space or other characters that no token has".into());
    }
    if token.expires <= SystemTime::now() { Err("it has expired".into()) } else { Ok(token) }
}

fn half_life(token: &OAuthToken) -> Duration {
    (token.expires.duration_since(SystemTime::now()).unwrap_or_default() / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// A client asks for its token only when it is polled, and none of its requests does that.
pub(in crate::kafka) fn sign_in<C: ClientContext>(client: &Client<C>) {
    if let Ok(token) = client.context().generate_oauth_token(None) {
        native::set_token(client, &token);
    }
}

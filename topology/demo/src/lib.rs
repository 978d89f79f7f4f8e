//! What surrounds `antifraude` in the demonstration and in the tests: a provider that bills, a
//! source of purchases, a way to run and kill the service, and an audit of what was committed.

pub mod audit;
pub mod kafka;
pub mod outbox;
pub mod process;
pub mod provider;
pub mod purchases;

use std::sync::LazyLock;

use tokio::runtime::Runtime;

/// Runs the few asynchronous parts, so that everything else can be plain blocking code.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a tokio runtime"));

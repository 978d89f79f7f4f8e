//! librdkafka's clients: their settings, how they are made, and how they are waited for.

pub(super) mod clients;
pub(super) mod connect;
pub(super) mod fetcher;
pub(super) mod logger;
pub(super) mod patience;
pub(super) mod tokens;

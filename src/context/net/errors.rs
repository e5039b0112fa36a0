//! Error messages about the network, with no credentials in them.

use std::fmt::Display;

use url::Url;

use super::retry::{TransientError, TransientKind};
use crate::base::Error;
use crate::base::secrets::redact_with_conda_tokens;

/// The environment variable that sets how many seconds a server may stay silent.
pub const TIMEOUT_VARIABLE: &str = "ENVBUILD_HTTP_TIMEOUT";

/// A URL as messages show it: without its user, password, query or conda token.
pub fn display_url(url: &Url) -> String {
    redact_with_conda_tokens(&url[..url::Position::AfterPath])
}

/// The error for something that would need the network, under `--offline`.
pub fn not_cached(what: impl Display) -> Error {
    Error::outside(format!("{what} is not in the cache"))
        .hint("run the command once without `--offline`")
}

/// The error for a transfer whose last retry has failed.
pub fn fetch_failed(what: impl Display, failure: TransientError) -> Error {
    let hint = match failure.kind {
        TransientKind::RateLimited => {
            "the server limits requests; wait a while, then run the command again".into()
        }
        TransientKind::TimedOut => format!(
            "check the network, then run the command again; `{TIMEOUT_VARIABLE}` gives a slow \
             server more seconds"
        ),
        TransientKind::NotTls | TransientKind::Other => {
            "check the network and any proxy or mirror, then run the command again".into()
        }
    };
    Error::outside(format!("cannot fetch {what}: {failure}"))
        .hint(hint)
        .caused_by(failure)
}

//! Trying again after trouble that may pass.

use std::fmt::{self, Display};
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

use crate::base::error::with_causes;
use crate::base::secrets::redact;

const ATTEMPTS: u32 = 4;
/// The most of a server's `Retry-After` that is heeded.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransientKind {
    RateLimited,
    TimedOut,
    /// The server did not answer in TLS.
    NotTls,
    Other,
}

/// Why one attempt failed, where another may succeed.
#[derive(Debug)]
pub struct Transient {
    pub kind: TransientKind,
    /// Holds no credentials.
    reason: String,
    /// How long the server asks to be left alone.
    wait: Duration,
}

impl Transient {
    pub fn new(reason: impl Into<String>) -> Self {
        Self {
            kind: TransientKind::Other,
            reason: reason.into(),
            wait: Duration::ZERO,
        }
    }

    /// `None` unless the server is overloaded or faulty.
    pub fn of_answer(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let kind = match status {
            StatusCode::TOO_MANY_REQUESTS => TransientKind::RateLimited,
            StatusCode::REQUEST_TIMEOUT => TransientKind::Other,
            _ if status.is_server_error() => TransientKind::Other,
            _ => return None,
        };
        let seconds = headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.trim().parse().ok());
        Some(Self {
            kind,
            reason: format!("the server answered {status}"),
            wait: Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_WAIT),
        })
    }

    /// For a failure inside reqwest or rattler.
    ///
    /// They wrap each other's errors in ways that hide the types, so their wording is the only
    /// sign of the kind. This is the one place that reads it.
    pub fn of_library(error: &dyn std::error::Error) -> Self {
        let reason = redact(&with_causes(error));
        let signs = [
            ("429 Too Many", TransientKind::RateLimited),
            ("timed out", TransientKind::TimedOut),
            ("corrupt message", TransientKind::NotTls),
        ];
        let found = signs.into_iter().find(|(sign, _)| reason.contains(sign));
        Self {
            kind: found.map_or(TransientKind::Other, |(_, kind)| kind),
            reason,
            wait: Duration::ZERO,
        }
    }
}

impl From<reqwest::Error> for Transient {
    fn from(cause: reqwest::Error) -> Self {
        Self::of_library(&cause.without_url())
    }
}

impl Display for Transient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Transient {}

/// Counts the failures in a row.
#[derive(Default)]
pub struct Retries(u32);

impl Retries {
    /// Waits before the next attempt, longer after each failure. After too many it gives up, and
    /// returns the last one.
    pub fn wait_after(&mut self, failure: Transient) -> Result<(), Transient> {
        self.0 += 1;
        if self.0 >= ATTEMPTS {
            return Err(failure);
        }
        tracing::debug!("trying again: {failure}");
        std::thread::sleep(failure.wait.max(Duration::from_millis(125 << self.0)));
        Ok(())
    }
}

//! Classifies temporary network failures, and retries them with exponential backoff.

use std::fmt::{self, Display};
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

use crate::base::error::with_causes;
use crate::base::secrets::redact;

const ATTEMPTS: u32 = 4;
/// A server's `Retry-After` is capped at this.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// The kinds of temporary failure that get a hint of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransientKind {
    RateLimited,
    TimedOut,
    /// The server did not answer in TLS.
    NotTls,
    /// No authority that this machine knows has signed its certificate. It is not tried again.
    Untrusted,
    Other,
}

/// Why one attempt failed, where another may succeed.
#[derive(Debug)]
pub struct TransientError {
    pub kind: TransientKind,
    /// The text for messages, with any credentials removed.
    reason: String,
    /// How long the server asks clients to wait.
    retry_after: Duration,
}

impl TransientError {
    pub fn new(reason: impl Into<String>) -> Self {
        Self {
            kind: TransientKind::Other,
            reason: reason.into(),
            retry_after: Duration::ZERO,
        }
    }

    pub fn timed_out() -> Self {
        Self {
            kind: TransientKind::TimedOut,
            ..Self::new("the operation timed out")
        }
    }

    /// Adds what the server has said about it.
    pub fn explained(mut self, explanation: Option<String>) -> Self {
        if let Some(explanation) = explanation {
            self.reason += &format!(": {explanation}");
        }
        self
    }

    /// The failure that a response stands for, if the server is overloaded or faulty.
    pub fn of_response(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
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
            retry_after: Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_WAIT),
        })
    }

    /// Classifies an error from reqwest or rattler.
    ///
    /// They wrap each other's errors in ways that hide the types, so their wording is the only
    /// sign of the kind. This is the one place that reads it.
    pub fn of_library(error: &dyn std::error::Error) -> Self {
        let reason = redact(&with_causes(error));
        let markers = [
            ("429 Too Many", TransientKind::RateLimited),
            ("timed out", TransientKind::TimedOut),
            ("corrupt message", TransientKind::NotTls),
            ("UnknownIssuer", TransientKind::Untrusted),
        ];
        let kind = markers
            .into_iter()
            .find(|(marker, _)| reason.contains(marker))
            .map_or(TransientKind::Other, |(_, kind)| kind);
        Self {
            kind,
            reason,
            retry_after: Duration::ZERO,
        }
    }
}

impl From<reqwest::Error> for TransientError {
    fn from(cause: reqwest::Error) -> Self {
        Self::of_library(&cause.without_url())
    }
}

impl Display for TransientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for TransientError {}

/// Counts consecutive failures.
#[derive(Default)]
pub struct Retries {
    failures: u32,
}

impl Retries {
    /// Waits before the next attempt, longer after each failure. After too many it gives up, and
    /// returns the last one.
    pub fn wait_after(&mut self, failure: TransientError) -> Result<(), TransientError> {
        self.failures += 1;
        if self.failures >= ATTEMPTS || failure.kind == TransientKind::Untrusted {
            return Err(failure);
        }
        tracing::debug!("trying again: {failure}");
        let backoff = Duration::from_millis(125 << self.failures);
        std::thread::sleep(backoff.max(failure.retry_after));
        Ok(())
    }
}

//! Trying again after trouble that may pass.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

use crate::base::error::with_causes;

const ATTEMPTS: u32 = 4;
/// The most of a server's `Retry-After` that is heeded.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Why one try failed, where another may not.
pub struct Transient {
    cause: String,
    /// How long the server asks to be left alone.
    wait: Duration,
}

impl Transient {
    pub fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            wait: Duration::ZERO,
        }
    }

    /// `None` unless the server is overloaded or faulty.
    pub fn of_answer(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let seconds = headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.trim().parse().ok());
        let is_busy = matches!(
            status,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT
        );
        (is_busy || status.is_server_error()).then(|| Self {
            cause: format!("the server answered {status}"),
            wait: Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_WAIT),
        })
    }
}

impl From<reqwest::Error> for Transient {
    fn from(cause: reqwest::Error) -> Self {
        Self::new(with_causes(&cause.without_url()))
    }
}

/// The failures in a row.
#[derive(Default)]
pub struct Retries(u32);

impl Retries {
    /// Waits before the next try, longer after each failure. After too many it gives up, with the cause.
    pub fn wait_after(&mut self, failure: Transient) -> Result<(), String> {
        self.0 += 1;
        if self.0 >= ATTEMPTS {
            return Err(failure.cause);
        }
        std::thread::sleep(failure.wait.max(Duration::from_millis(125 << self.0)));
        Ok(())
    }
}

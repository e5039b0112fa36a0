//! Error messages about the network, with no credentials in them.

use std::fmt::{self, Display};

use reqwest::{Response, StatusCode};
use url::Url;

use super::logins::{LoginWasSent, NETRC};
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
        TransientKind::Untrusted => {
            "set `SSL_CERT_FILE` to a copy of the system's CA bundle, with the authority of that \
             server or proxy added"
                .into()
        }
        TransientKind::NotTls | TransientKind::Other => {
            "check the network and any proxy or mirror, then run the command again".into()
        }
    };
    Error::outside(format!("cannot fetch {what}: {failure}"))
        .hint(hint)
        .caused_by(failure)
}

/// A server's answer that a request needs a login, or another one.
#[derive(Clone, Debug)]
pub struct Denied {
    pub url: Url,
    pub status: StatusCode,
    pub had_login: bool,
}

impl Denied {
    pub fn of(response: &Response) -> Option<Self> {
        let status = response.status();
        matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN).then(|| Self {
            url: response.url().clone(),
            status,
            had_login: response.extensions().get::<LoginWasSent>().is_some(),
        })
    }

    /// The refusal that caused `error`, if one did.
    pub fn behind(error: &Error) -> Option<&Self> {
        error.cause.as_deref()?.downcast_ref()
    }

    /// A bucket of object storage answers 403 for a file that it lacks.
    pub fn may_mean_absent(&self) -> bool {
        self.status == StatusCode::FORBIDDEN
    }

    pub fn into_error(self) -> Error {
        let message = format!("cannot fetch `{}`: {self}", display_url(&self.url));
        Error::outside(message)
            .hint(self.hint(None))
            .caused_by(self)
    }

    /// Says where a login goes. `variables` are those for the user's name and the password.
    pub fn hint(&self, variables: Option<&[String; 2]>) -> String {
        let host = self.url.host_str().unwrap_or_default();
        let netrc = NETRC.path.display();
        let mut hint = if self.had_login {
            "correct the login that was sent, or ".to_owned()
        } else {
            String::new()
        };
        if let Some([username, password]) = variables {
            hint += &format!("set `{username}` and `{password}`, or ");
        }
        hint += &format!("put `machine {host} login NAME password SECRET` in `{netrc}`");
        if let Some(fault) = NETRC.fault() {
            hint += &format!(", which {fault}");
        }
        hint
    }
}

impl Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the server answered {}", self.status)
    }
}

impl std::error::Error for Denied {}

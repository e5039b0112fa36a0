//! Sends requests to one repository of a registry, with authentication and retries.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;

use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Method, StatusCode};
use url::{Host, Url};

use super::credentials::{self, Credentials};
use super::http::{HttpRequest, HttpResponse};
use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::net::{Net, Retries, TransientError, TransientKind, fetch_failed, not_cached};

/// The most that is read into memory. It is far more than any manifest, token or list takes.
const DOCUMENT_LIMIT: usize = 32 << 20;

pub struct OciClient<'a> {
    net: &'a Net,
    /// The root of the registry's API, which ends in `/v2/`.
    pub base: Url,
    pub host: String,
    repository: String,
    /// It is set when the registry first asks for it, and renewed whenever it asks again.
    authorization: RefCell<Authorization>,
}

enum Authorization {
    None,
    Basic(Credentials),
    Bearer(String),
}

/// The outcome of sending a request once: a response, or a failure that is worth a retry.
pub type Attempt = std::result::Result<HttpResponse, TransientError>;

/// Receives the status of a successful response with each chunk of its body.
pub type BodySink<'a> = &'a mut dyn FnMut(StatusCode, &[u8]) -> Result<()>;

impl<'a> OciClient<'a> {
    /// Uses plain HTTP only with `plain_http`, or on loopback if HTTPS does not answer.
    pub fn new(net: &'a Net, host: &str, repository: &str, plain_http: bool) -> Result<Self> {
        if net.offline {
            return Err(not_cached(format!("the registry `{host}`")));
        }
        let mut client = Self {
            net,
            base: api_root("https", host)?,
            host: host.to_owned(),
            repository: repository.to_owned(),
            authorization: RefCell::new(Authorization::None),
        };
        if plain_http || (is_loopback(&client.base) && !client.is_reachable()?) {
            client.base = api_root("http", host)?;
        }
        Ok(client)
    }

    fn is_reachable(&self) -> Result<bool> {
        let attempt = self.send(&HttpRequest::get(self.base.clone()), None, false)?;
        Ok(attempt.is_ok())
    }

    /// The URL of `path` below the repository.
    pub fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("/v2/{}/{path}", self.repository));
        url
    }

    /// Sends a request, with retries, until there is a response. It may have an error's status.
    pub fn request(&self, request: &HttpRequest) -> Result<HttpResponse> {
        let mut retries = Retries::default();
        loop {
            match self.attempt(request, None)? {
                Ok(response) => return Ok(response),
                Err(failure) => self.wait_after(&mut retries, failure)?,
            }
        }
    }

    /// Sends a request once, and again after logging in if the registry asks for that.
    pub fn attempt(&self, request: &HttpRequest, mut sink: Option<BodySink>) -> Result<Attempt> {
        // A registry may direct an upload to another host, which must not get the credentials.
        let is_registry = request.url.origin() == self.base.origin();
        let mut send = || {
            let sink = sink.as_mut().map(|sink| &mut **sink as BodySink);
            self.send(request, sink, is_registry)
        };

        let mut attempt = send()?;
        if is_registry
            && let Ok(response) = &attempt
            && response.status == StatusCode::UNAUTHORIZED
            && let Some(challenge) = response.header(WWW_AUTHENTICATE.as_str())
        {
            self.log_in(challenge)?;
            attempt = send()?;
        }

        if let Ok(response) = &attempt
            && let Some(failure) = TransientError::of_response(response.status, &response.headers)
        {
            attempt = Err(failure);
        }
        Ok(attempt)
    }

    /// Waits before a retry, or fails if there have been too many failures in a row.
    pub fn wait_after(&self, retries: &mut Retries, failure: TransientError) -> Result<()> {
        let Err(cause) = retries.wait_after(failure) else {
            return Ok(());
        };
        let may_lack_tls = self.base.scheme() == "https" && cause.kind == TransientKind::NotTls;
        let mut error = fetch_failed(format!("from `{}/{}`", self.host, self.repository), cause);
        if may_lack_tls {
            error = error.hint("if that registry has no TLS, pass `--plain-http`");
        }
        Err(error)
    }

    /// Fails unless the response is a success. `action` completes "cannot …", as in "upload to".
    pub fn check_status(&self, action: &str, response: &HttpResponse) -> Result<()> {
        let status = response.status;
        if status.is_success() {
            return Ok(());
        }

        let Self {
            host, repository, ..
        } = self;
        let mut message =
            format!("cannot {action} `{host}/{repository}`: the registry answered {status}");
        if let Some(detail) = response.json()["errors"][0]["message"].as_str() {
            // The server chose this text, so its control characters must not reach the terminal.
            message += &format!(": {}", detail.escape_debug());
        }
        let hint = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                format!("log in with `oras login {host}`, or docker's or podman's")
            }
            _ => "check the URL, and that the registry takes OCI artifacts".to_owned(),
        };
        Err(Error::outside(message).hint(hint))
    }

    /// The error for a blob or a manifest that arrived with other bytes than its digest promises.
    pub fn digest_mismatch(&self, expected: &Sha256) -> Error {
        Error::refused(format!(
            "what `{}` sent does not have the digest `{}`",
            self.host,
            expected.tagged()
        ))
        .hint("try again; if it stays so, the registry's copy is damaged or was tampered with")
    }

    /// Sends a request exactly once. A successful response's body goes to `sink`, if there is one.
    fn send(
        &self,
        request: &HttpRequest,
        mut sink: Option<BodySink>,
        with_credentials: bool,
    ) -> Result<Attempt> {
        self.net.with_client(async |client| {
            let builder = self.prepare(&client, request, with_credentials);
            let mut response = match builder.send().await {
                Ok(response) => response,
                Err(cause) => return Ok(Err(cause.into())),
            };

            let status = response.status();
            let mut body = Vec::new();
            loop {
                let chunk = match response.chunk().await {
                    Ok(Some(chunk)) => chunk,
                    Ok(None) => break,
                    Err(cause) => return Ok(Err(cause.into())),
                };
                if let Some(sink) = &mut sink
                    && status.is_success()
                {
                    sink(status, &chunk)?;
                } else if body.len() > DOCUMENT_LIMIT {
                    return Err(io::Error::other("it has no end")).on("read", &self.host);
                } else {
                    body.extend_from_slice(&chunk);
                }
            }

            let headers = response.headers().clone();
            Ok(Ok(HttpResponse {
                status,
                headers,
                body,
            }))
        })?
    }

    fn prepare(
        &self,
        client: &reqwest::Client,
        request: &HttpRequest,
        with_credentials: bool,
    ) -> reqwest::RequestBuilder {
        let mut builder = client.request(request.method.clone(), request.url.clone());
        if !matches!(request.method, Method::GET | Method::HEAD) {
            builder = builder
                .header("content-length", request.body.len())
                .body(request.body.to_vec());
        }
        for (name, value) in &request.headers {
            builder = builder.header(*name, value);
        }

        if !with_credentials {
            return builder;
        }
        match &*self.authorization.borrow() {
            Authorization::None => builder,
            Authorization::Basic(login) => builder.basic_auth(&login.user, Some(&login.password)),
            Authorization::Bearer(token) => builder.bearer_auth(token),
        }
    }

    /// Answers a `WWW-Authenticate` header. With `Basic`, later requests carry the password. With
    /// `Bearer`, it is only sent to a token server, and later requests carry the token.
    fn log_in(&self, challenge: &str) -> Result<()> {
        let basic = match credentials::find(&self.host, &self.repository) {
            Some(login) => Authorization::Basic(login),
            None => Authorization::None,
        };
        self.authorization.replace(basic);

        if let Some((scheme, parameters)) = challenge.split_once(' ')
            && scheme.eq_ignore_ascii_case("bearer")
        {
            let token = self.fetch_token(parameters)?;
            let bearer = token.map_or(Authorization::None, Authorization::Bearer);
            self.authorization.replace(bearer);
        }
        Ok(())
    }

    /// Returns `None` if no token can be had, so that the registry's own refusal gets reported.
    fn fetch_token(&self, challenge_parameters: &str) -> Result<Option<String>> {
        let parameters = parse_parameters(challenge_parameters);
        let realm = parameters.get("realm").copied().unwrap_or_default();
        let Ok(mut url) = Url::parse(realm) else {
            return Ok(None);
        };
        // The password must not travel in the clear unless the registry itself has no TLS.
        if url.scheme() != "https" && self.base.scheme() != "http" {
            return Ok(None);
        }

        let query = ["service", "scope"].map(|key| parameters.get_key_value(key));
        url.query_pairs_mut().extend_pairs(query.iter().flatten());
        let Ok(response) = self.send(&HttpRequest::get(url), None, true)? else {
            return Ok(None);
        };

        let reply = response.json();
        let token = reply["token"].as_str().or(reply["access_token"].as_str());
        Ok(token.map(str::to_owned))
    }
}

/// Parses `realm="…",scope="…"`. It splits at the quotes, because a scope can hold commas.
fn parse_parameters(text: &str) -> HashMap<&str, &str> {
    let parts: Vec<_> = text.split('"').collect();
    parts
        .chunks_exact(2)
        .map(|pair| (pair[0].trim_matches([',', ' ', '=']), pair[1]))
        .collect()
}

fn api_root(scheme: &str, host: &str) -> Result<Url> {
    Url::parse(&format!("{scheme}://{host}/v2/")).map_err(|cause| {
        Error::usage(format!("`{host}` is not a host: {cause}"))
            .hint("write `oci://HOST/REPO`")
            .caused_by(cause)
    })
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

//! Requests to one repository of a registry: logging in, and trying again.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Write};

use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use reqwest::{Method, StatusCode};
use url::Url;

use super::credentials::{self, Login};
use crate::base::{Error, IoContext, Result};
use crate::context::net::TransientKind;
use crate::context::net::{Net, Retries, Transient, fetch_failed, not_cached};

/// Far more than any manifest, token or list of tags takes.
const DOCUMENT_LIMIT: usize = 32 << 20;

pub struct Client<'a> {
    net: &'a Net,
    /// Ends in `/v2/`.
    pub base: Url,
    pub host: String,
    pub repository: String,
    authorization: RefCell<Authorization>,
}

enum Authorization {
    None,
    Basic(Login),
    Bearer(String),
}

pub struct HttpRequest<'a> {
    pub method: Method,
    pub url: Url,
    pub headers: Vec<(&'static str, String)>,
    pub body: &'a [u8],
}

pub struct HttpResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl HttpResponse {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// What a request came to, if not an answer: trouble that may pass.
pub type Attempt = std::result::Result<HttpResponse, Transient>;

/// Takes the body of a successful answer, given its status.
pub type Sink<'a> = &'a mut dyn FnMut(StatusCode, &[u8]) -> Result<()>;

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(url::Host::Domain("localhost")),
    }
}

impl<'a> Client<'a> {
    /// On loopback, plain HTTP is used if HTTPS does not answer.
    pub fn new(net: &'a Net, host: &str, repository: &str, plain_http: bool) -> Result<Self> {
        let base = |scheme| {
            Url::parse(&format!("{scheme}://{host}/v2/")).map_err(|cause| {
                Error::usage(format!("`{host}` is not a host: {cause}"))
                    .hint("write `oci://HOST/REPO`")
            })
        };
        if net.offline {
            return Err(not_cached(format!("the registry `{host}`")));
        }
        let (host, repository, authorization) = (
            host.to_owned(),
            repository.to_owned(),
            RefCell::new(Authorization::None),
        );
        let mut client = Self {
            net,
            base: base("https")?,
            host,
            repository,
            authorization,
        };
        let ping = |client: &Self| client.send(&HttpRequest::get(client.base.clone()), None, false);
        if plain_http || (is_loopback(&client.base) && ping(&client)?.is_err()) {
            client.base = base("http")?;
        }
        Ok(client)
    }

    /// `path` is below the repository.
    pub fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("/v2/{}/{path}", self.repository));
        url
    }

    fn send(
        &self,
        request: &HttpRequest,
        mut sink: Option<Sink>,
        authorized: bool,
    ) -> Result<Attempt> {
        self.net.with_client(async |client| {
            let mut builder = client.request(request.method.clone(), request.url.clone());
            if !matches!(request.method, Method::GET | Method::HEAD) {
                builder = builder
                    .header("content-length", request.body.len())
                    .body(request.body.to_vec());
            }
            builder = request
                .headers
                .iter()
                .fold(builder, |builder, (name, value)| {
                    builder.header(*name, value)
                });
            builder = match &*self.authorization.borrow() {
                Authorization::Basic(login) if authorized => {
                    builder.basic_auth(&login.user, Some(&login.password))
                }
                Authorization::Bearer(token) if authorized => builder.bearer_auth(token),
                _ => builder,
            };
            let mut answer = match builder.send().await {
                Ok(answer) => answer,
                Err(cause) => return Ok(Err(cause.into())),
            };
            let (status, mut body) = (answer.status(), Vec::new());
            loop {
                match (answer.chunk().await, &mut sink) {
                    (Ok(None), _) => {
                        return Ok(Ok(HttpResponse {
                            status,
                            headers: answer.headers().clone(),
                            body,
                        }));
                    }
                    (Ok(Some(chunk)), Some(sink)) if status.is_success() => sink(status, &chunk)?,
                    (Ok(Some(_)), _) if body.len() > DOCUMENT_LIMIT => {
                        Err(io::Error::other("it has no end")).on("read", &self.host)?
                    }
                    (Ok(Some(chunk)), _) => body.write_all(&chunk).on("read", &self.host)?,
                    (Err(cause), _) => return Ok(Err(cause.into())),
                }
            }
        })?
    }

    /// One try, and a second after logging in if the registry asks for that.
    pub fn attempt(&self, request: &HttpRequest, mut sink: Option<Sink>) -> Result<Attempt> {
        // An upload may be sent on to another host, which must not get the password.
        let is_own = request.url.origin() == self.base.origin();
        let mut send = || {
            self.send(
                request,
                sink.as_mut().map(|sink| &mut **sink as Sink),
                is_own,
            )
        };
        let mut attempt = send()?;
        if let Ok(response) = &attempt
            && response.status == StatusCode::UNAUTHORIZED
            && let Some(challenge) = response
                .header(WWW_AUTHENTICATE.as_str())
                .filter(|_| is_own)
        {
            self.log_in(challenge)?;
            attempt = send()?;
        }
        Ok(attempt.and_then(|response| {
            Transient::of_answer(response.status, &response.headers).map_or(Ok(response), Err)
        }))
    }

    /// Tries until there is an answer.
    pub fn request(&self, request: &HttpRequest) -> Result<HttpResponse> {
        let mut tries = Retries::default();
        loop {
            match self.attempt(request, None)? {
                Ok(response) => return Ok(response),
                Err(failure) => self.wait_after(&mut tries, failure)?,
            }
        }
    }

    /// Counts a failure, and gives up after too many in a row.
    pub fn wait_after(&self, tries: &mut Retries, failure: Transient) -> Result<()> {
        tries.wait_after(failure).map_err(|cause| {
            let may_be_plain = self.base.scheme() == "https" && cause.kind == TransientKind::NotTls;
            let error = fetch_failed(format!("from `{}/{}`", self.host, self.repository), cause);
            if may_be_plain {
                error.hint("if that registry has no TLS, pass `--plain-http`")
            } else {
                error
            }
        })
    }

    fn log_in(&self, challenge: &str) -> Result<()> {
        let login = credentials::find(&self.host, &self.repository);
        self.authorization
            .replace(login.map_or(Authorization::None, Authorization::Basic));
        let Some((_, fields)) = challenge
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(());
        };
        let parts: Vec<_> = fields.split('"').collect();
        let fields: HashMap<_, _> = parts
            .chunks_exact(2)
            .map(|pair| (pair[0].trim_matches([',', ' ', '=']), pair[1]))
            .collect();
        let is_safe = |realm: &Url| realm.scheme() == "https" || self.base.scheme() == "http";
        let Some(mut realm) = fields
            .get("realm")
            .and_then(|realm| Url::parse(realm).ok())
            .filter(is_safe)
        else {
            self.authorization.replace(Authorization::None);
            return Ok(());
        };
        realm.query_pairs_mut().extend_pairs(
            ["service", "scope"]
                .iter()
                .filter_map(|key| Some((key, fields.get(key)?))),
        );
        let answer = self.send(&HttpRequest::get(realm), None, true)?.ok();
        let answer: serde_json::Value = answer
            .and_then(|answer| serde_json::from_slice(&answer.body).ok())
            .unwrap_or_default();
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        self.authorization
            .replace(token.map_or(Authorization::None, |token| {
                Authorization::Bearer(token.to_owned())
            }));
        Ok(())
    }

    /// `doing` completes "cannot …".
    pub fn expect(&self, doing: &str, response: HttpResponse) -> Result<HttpResponse> {
        if response.status.is_success() {
            return Ok(response);
        }
        let answer: serde_json::Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let said = answer["errors"][0]["message"]
            .as_str()
            .map(|message| format!(": {}", message.escape_debug()))
            .unwrap_or_default();
        let hint = match response.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                format!(
                    "log in with `oras login {}`, or docker's or podman's",
                    self.host
                )
            }
            _ => "check the address, and that the registry takes OCI artifacts".to_owned(),
        };
        let (host, repository, status) = (&self.host, &self.repository, response.status);
        Err(Error::outside(format!(
            "cannot {doing} `{host}/{repository}`: the registry answered {status}{said}"
        ))
        .hint(hint))
    }
}

impl HttpRequest<'_> {
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: Vec::new(),
            body: &[],
        }
    }

    pub fn get(url: Url) -> Self {
        Self::new(Method::GET, url)
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

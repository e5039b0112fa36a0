//! Sends requests to one repository of a registry, with authentication and retries.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Method, StatusCode};
use url::{Host, Url};

use super::credentials::{Credentials, api_host};
use super::http::{Authorization, HttpRequest, HttpResponse};
use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::net::{
    Net, Retries, TransientError, TransientKind, fetch_failed, not_cached, timeout,
};

/// How often an upload's progress is looked at.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// The most that is read into memory. It is far more than any manifest, token or list takes.
const DOCUMENT_LIMIT: usize = 32 << 20;

pub struct OciClient<'a> {
    net: &'a Net,
    /// The root of the registry's API, which ends in `/v2/`.
    pub base: Url,
    pub host: String,
    pub(super) repository: String,
    /// Whether tokens are asked for with the right to push.
    pub will_push: bool,
    pub(super) credentials: OnceCell<Credentials>,
    /// It is set when the registry first asks for it, and renewed whenever it asks again.
    authorization: RefCell<Authorization>,
}

/// The outcome of sending a request once: a response, or a failure that is worth a retry.
pub type Attempt = std::result::Result<HttpResponse, TransientError>;

/// Receives the head of a successful response with each chunk of its body, and returns whether it
/// wants the rest.
pub type BodySink<'a> = &'a mut dyn FnMut(&HttpResponse, &[u8]) -> Result<bool>;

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
            will_push: false,
            credentials: OnceCell::new(),
            authorization: RefCell::new(Authorization::None),
        };
        if plain_http || (is_loopback(&client.base) && !client.is_reachable()?) {
            client.base = api_root("http", host)?;
        }
        Ok(client)
    }

    fn is_reachable(&self) -> Result<bool> {
        let request = HttpRequest::get(self.base.clone());
        // A certificate that is not trusted is an error to report, and no reason to do without TLS.
        Ok(match self.exchange(&request, None, &Authorization::None)? {
            Ok(_) => true,
            Err(failure) => failure.kind == TransientKind::Untrusted,
        })
    }

    /// The URL of `path` below the repository.
    pub fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("/v2/{}/{path}", self.repository));
        url
    }

    pub(super) fn blob_url(&self, digest: &Sha256) -> Url {
        self.url(&format!("blobs/{}", digest.tagged()))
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
            if is_registry {
                self.send(request, sink, &self.authorization.borrow())
            } else {
                self.send(request, sink, &Authorization::None)
            }
        };

        let attempt = send()?;
        if is_registry
            && let Ok(response) = &attempt
            && response.status == StatusCode::UNAUTHORIZED
            && response.headers.contains_key(WWW_AUTHENTICATE)
        {
            self.authorization.replace(self.log_in(response)?);
            return send();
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
        if response.status.is_success() {
            return Ok(());
        }
        Err(self.refused(action, response))
    }

    pub(super) fn refused(&self, action: &str, response: &HttpResponse) -> Error {
        let Self {
            host, repository, ..
        } = self;
        let answer = response.summary();
        let message =
            format!("cannot {action} `{host}/{repository}`: the registry answered {answer}");
        Error::outside(message).hint(self.hint_for(response.status))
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

    /// Sends a request exactly once. A server that is overloaded or faulty counts as a failure.
    pub(super) fn send(
        &self,
        request: &HttpRequest,
        sink: Option<BodySink>,
        authorization: &Authorization,
    ) -> Result<Attempt> {
        let attempt = self.exchange(request, sink, authorization)?;
        Ok(attempt.and_then(|response| {
            match TransientError::of_response(response.status, &response.headers) {
                Some(failure) => Err(failure.explained(response.explanation())),
                None => Ok(response),
            }
        }))
    }

    /// A successful response's body goes to `sink`, if there is one.
    fn exchange(
        &self,
        request: &HttpRequest,
        mut sink: Option<BodySink>,
        authorization: &Authorization,
    ) -> Result<Attempt> {
        let patience = timeout()?;
        self.net.with_client(async |client| {
            let mut incoming = match start(&client, request, authorization, patience).await {
                Ok(incoming) => incoming,
                Err(failure) => return Ok(Err(failure)),
            };
            let mut response = HttpResponse {
                status: incoming.status(),
                headers: incoming.headers().clone(),
                body: Vec::new(),
            };
            loop {
                let chunk = match tokio::time::timeout(patience, incoming.chunk()).await {
                    Ok(Ok(Some(chunk))) => chunk,
                    Ok(Ok(None)) => break,
                    Ok(Err(cause)) => return Ok(Err(cause.into())),
                    Err(_) => return Ok(Err(TransientError::timed_out())),
                };
                if let Some(sink) = &mut sink
                    && response.status.is_success()
                {
                    if !sink(&response, &chunk)? {
                        break;
                    }
                } else if response.body.len() > DOCUMENT_LIMIT {
                    return Err(io::Error::other("it has no end")).on("read", &self.host);
                } else {
                    response.body.extend_from_slice(&chunk);
                }
            }
            Ok(Ok(response))
        })?
    }
}

/// Sends a request, and waits for the head of its response. An upload may take any time, as long
/// as it does not stand still for longer than `patience`.
async fn start(
    client: &reqwest::Client,
    request: &HttpRequest<'_>,
    authorization: &Authorization,
    patience: Duration,
) -> Result<reqwest::Response, TransientError> {
    let sent = Arc::new(AtomicU64::new(0));
    let mut builder = client.request(request.method.clone(), request.url.clone());
    if !matches!(request.method, Method::GET | Method::HEAD) {
        builder = builder
            .header("content-length", request.body.len())
            .body(request.body.to_stream(sent.clone()));
    }
    for (name, value) in &request.headers {
        builder = builder.header(*name, value);
    }

    let mut sending = pin!(authorization.add_to(builder).send());
    let mut reached = 0;
    let mut last_progress = Instant::now();
    loop {
        let outcome = tokio::time::timeout(PROGRESS_INTERVAL, &mut sending).await;
        let now = sent.load(Ordering::Relaxed);
        if now > reached {
            reached = now;
            last_progress = Instant::now();
            if let Some(on_progress) = request.on_progress {
                on_progress(now);
            }
        }
        match outcome {
            Ok(response) => return Ok(response?),
            Err(_) if last_progress.elapsed() > patience => return Err(TransientError::timed_out()),
            Err(_) => {}
        }
    }
}

fn api_root(scheme: &str, host: &str) -> Result<Url> {
    Url::parse(&format!("{scheme}://{}/v2/", api_host(host))).map_err(|cause| {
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

//! The HTTP client that all requests share, and downloads with retries and a size limit.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING};
use reqwest::redirect::Policy;
use reqwest_middleware::{ClientWithMiddleware, Middleware};
use url::Url;

use super::errors::{Denied, TIMEOUT_VARIABLE, display_url, fetch_failed, not_cached};
use super::logins::FollowWithLogins;
use super::retry::{Retries, TransientError};
use crate::base::error::with_causes;
use crate::base::limits::{self, IN_MEMORY_BYTES};
use crate::base::threads::{cannot_start_thread, ensure_room};
use crate::base::{Error, IoContext, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A caching mirror can be silent for minutes while it fetches a large file itself.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);

const ASYNC_THREADS: usize = 2;
/// The threads on which tokio looks up names, and rattler reads, parses and locks files. By default
/// there may be 512.
const BLOCKING_THREADS: usize = 4;

/// This run's access to the network.
pub struct Net {
    pub offline: bool,
    runtime: OnceLock<Result<tokio::runtime::Runtime>>,
    /// The clients are created on first use, because that fails on a machine with no CA
    /// certificates, and a build from the cache must work there.
    client: OnceLock<Result<reqwest::Client>>,
    /// This one leaves redirects to [`FollowWithLogins`].
    package_client: OnceLock<Result<reqwest::Client>>,
}

/// What to fetch.
pub struct Download<'a> {
    pub url: &'a Url,
    /// The media types of a document, which may be compressed in transit. `None` asks for a file,
    /// whose bytes must arrive unchanged.
    pub accept: Option<&'a str>,
    /// The download fails if the server sends more bytes than this.
    pub limit: u64,
    /// Where the body is written. It is only used in messages.
    pub dir: &'a Path,
}

/// A finished download.
pub struct Reply<W> {
    pub body: W,
    /// Where it came from, after redirects.
    pub url: Url,
}

/// How one attempt at a download failed.
enum AttemptError {
    NotFound,
    TransientError(TransientError),
    Permanent(Error),
}

impl From<reqwest::Error> for AttemptError {
    fn from(cause: reqwest::Error) -> Self {
        Self::TransientError(cause.into())
    }
}

impl From<reqwest_middleware::Error> for AttemptError {
    fn from(cause: reqwest_middleware::Error) -> Self {
        Self::TransientError(TransientError::of_library(&cause.without_url()))
    }
}

impl Net {
    pub fn new(offline: bool) -> Self {
        Self {
            offline,
            runtime: OnceLock::new(),
            client: OnceLock::new(),
            package_client: OnceLock::new(),
        }
    }

    /// Runs asynchronous requests on the shared client, and waits for them. They need a timeout of
    /// their own, since the library's would also end an upload that is going well.
    pub fn with_client<T>(&self, work: impl AsyncFnOnce(reqwest::Client) -> T) -> Result<T> {
        let client = self
            .client
            .get_or_init(|| new_client(reqwest::Client::builder()));
        self.block_on(work(client.clone()?))
    }

    /// Like [`Self::with_client`], for servers of packages. A request gets the login in the nearest
    /// of `bases` on its server, or else one from `.netrc`. `filter` sees each final response.
    pub fn with_package_client<T>(
        &self,
        bases: Vec<Url>,
        filter: Option<Arc<dyn Middleware>>,
        work: impl AsyncFnOnce(ClientWithMiddleware) -> T,
    ) -> Result<T> {
        let client = self.package_client.get_or_init(|| {
            let builder = reqwest::Client::builder().redirect(Policy::none());
            new_client(builder.read_timeout(timeout()?))
        });
        let mut layers = Vec::from_iter(filter);
        layers.push(Arc::new(FollowWithLogins { bases }));
        self.block_on(work(ClientWithMiddleware::new(client.clone()?, layers)))
    }

    fn block_on<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let runtime = self.runtime.get_or_init(new_runtime).as_ref();
        Ok(runtime.map_err(Clone::clone)?.block_on(work))
    }

    /// Fetches a document of one of the media types in `accept`. Returns `None` if there is none.
    pub fn document(&self, url: &Url, accept: &str) -> Result<Option<Reply<Vec<u8>>>> {
        let download = Download {
            url,
            accept: Some(accept),
            limit: IN_MEMORY_BYTES,
            dir: Path::new(""),
        };
        self.get(&download, || Ok(Vec::new()))
    }

    /// Fetches into a writer. Returns `None` if there is no such file.
    ///
    /// `open_writer` is called for each attempt, so that a retry starts with an empty writer.
    pub fn get<W: Write>(
        &self,
        download: &Download,
        mut open_writer: impl FnMut() -> Result<W>,
    ) -> Result<Option<Reply<W>>> {
        if download.url.scheme() == "file" {
            return copy_local(download, open_writer()?);
        }
        let name = format!("`{}`", display_url(download.url));
        if self.offline {
            return Err(not_cached(name));
        }

        tracing::trace!("fetching {name}");
        let mut retries = Retries::default();
        loop {
            let body = open_writer()?;
            let work = async |client| attempt(client, download, body).await;
            match self.with_package_client(vec![download.url.clone()], None, work)? {
                Ok(reply) => return Ok(Some(reply)),
                Err(AttemptError::NotFound) => return Ok(None),
                Err(AttemptError::Permanent(error)) => return Err(error),
                Err(AttemptError::TransientError(failure)) => retries
                    .wait_after(failure)
                    .map_err(|cause| fetch_failed(&name, cause))?,
            }
        }
    }
}

/// How long a server may be silent.
pub fn timeout() -> Result<Duration> {
    let text = std::env::var(TIMEOUT_VARIABLE).unwrap_or_default();
    if text.is_empty() {
        return Ok(DEFAULT_TIMEOUT);
    }
    let seconds = text.parse::<NonZeroU32>().map_err(|cause| {
        Error::usage(format!("`{TIMEOUT_VARIABLE}` is `{text}`"))
            .hint("set it to a number of seconds")
            .caused_by(cause)
    })?;
    Ok(Duration::from_secs(seconds.get().into()))
}

fn new_runtime() -> Result<tokio::runtime::Runtime> {
    // tokio panics if it cannot start its own threads or the first blocking one, but makes do
    // without further ones. So that first one is started here, and kept.
    ensure_room(ASYNC_THREADS + 1)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(ASYNC_THREADS)
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_keep_alive(Duration::MAX)
        .enable_all()
        .build()
        .map_err(cannot_start_thread)?;
    runtime.spawn_blocking(|| ());
    Ok(runtime)
}

fn new_client(builder: reqwest::ClientBuilder) -> Result<reqwest::Client> {
    builder
        .user_agent(concat!("envbuild/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .build()
        .map_err(|cause| {
            Error::outside(format!("cannot set up HTTPS: {}", with_causes(&cause)))
                .hint("set `SSL_CERT_FILE` to a CA bundle")
                .caused_by(cause)
        })
}

/// Sends one request, and streams the response into `body`.
async fn attempt<W: Write>(
    client: ClientWithMiddleware,
    download: &Download<'_>,
    mut body: W,
) -> Result<Reply<W>, AttemptError> {
    let permanent = |reason: String, hint: &str| {
        let message = format!("cannot fetch `{}`: {reason}", display_url(download.url));
        AttemptError::Permanent(Error::outside(message).hint(hint))
    };

    let request = client.get(download.url.clone());
    let request = match download.accept {
        Some(types) => request.header(ACCEPT, types),
        None => request.header(ACCEPT_ENCODING, "identity"),
    };
    let mut response = request.send().await?;

    let status = response.status();
    if let Some(failure) = TransientError::of_response(status, response.headers()) {
        return Err(AttemptError::TransientError(failure));
    }
    if matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE) {
        return Err(AttemptError::NotFound);
    }
    if let Some(denied) = Denied::of(&response) {
        return Err(AttemptError::Permanent(denied.into_error()));
    }
    if !status.is_success() {
        let hint = "check the URL, and any proxy or mirror";
        return Err(permanent(format!("the server answered {status}"), hint));
    }

    let mut received = 0;
    while let Some(chunk) = response.chunk().await? {
        received += chunk.len() as u64;
        if received > download.limit {
            let reason = format!(
                "the server sends more than {}",
                limits::size(download.limit)
            );
            return Err(permanent(reason, "check the URL or the mirror"));
        }
        body.write_all(&chunk)
            .on("save a download in", download.dir)
            .map_err(AttemptError::Permanent)?;
    }
    Ok(Reply {
        body,
        url: response.url().clone(),
    })
}

/// The path that a `file:` URL stands for.
pub fn local_path(url: &Url) -> Result<PathBuf> {
    url.to_file_path().map_err(|()| {
        Error::usage(format!("`{url}` is not a path on this machine"))
            .hint("write it as `file:///absolute/path`")
    })
}

/// Serves a `file:` URL as a web server would, with `index.html` standing for a directory.
fn copy_local<W: Write>(download: &Download, mut body: W) -> Result<Option<Reply<W>>> {
    let url = download.url;
    let mut path = local_path(url)?;
    if path.is_dir() {
        path.push("index.html");
    }

    let mut file = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.on("read", &path)?,
    };
    io::copy(&mut file, &mut body).on(&format!("copy `{}` to", path.display()), download.dir)?;
    Ok(Some(Reply {
        body,
        url: url.clone(),
    }))
}

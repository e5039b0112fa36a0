//! HTTP, behind a blocking interface. `file:` addresses are served too, for mirrors on a shared disk.

mod retry;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING};
pub use retry::{Retries, Transient, TransientKind};
use url::Url;

use crate::base::error::with_causes;
use crate::base::limits::{self, IN_MEMORY_BYTES};
use crate::base::secrets::redact_with_conda_tokens;
use crate::base::{Error, IoContext, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A caching mirror can be silent for minutes while it fetches a large file itself.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);
const TIMEOUT_VARIABLE: &str = "ENVBUILD_HTTP_TIMEOUT";

/// Transfers at a time.
const PARALLEL: usize = 8;

pub struct Net {
    pub offline: bool,
    /// How long a server may be silent.
    pub timeout: Duration,
    /// Made on first use: making a client fails on a machine with no CA store, where a cached build must work.
    link: OnceLock<Result<Link, String>>,
}

struct Link {
    runtime: tokio::runtime::Runtime,
    client: reqwest::Client,
}

/// What came back, and from where after redirects.
pub struct Reply<W> {
    pub body: W,
    pub url: Url,
}

/// What to fetch.
pub struct Download<'a> {
    pub url: &'a Url,
    /// With this the reply is a document that may travel compressed; without, a file whose bytes must stay as they are.
    pub accept: Option<&'a str>,
    /// A server that sends more bytes is given up on.
    pub limit: u64,
    /// Where the reply is written, for messages.
    pub folder: &'a Path,
}

enum Failure {
    Missing,
    Transient(Transient),
    Final(Error),
}

impl From<reqwest::Error> for Failure {
    fn from(cause: reqwest::Error) -> Self {
        Self::Transient(cause.into())
    }
}

/// An address as messages show it: no user, password or query, and no token where conda's servers put one.
pub fn display_url(url: &Url) -> String {
    redact_with_conda_tokens(&url[..url::Position::AfterPath])
}

pub fn not_cached(what: impl Display) -> Error {
    Error::outside(format!("{what} is not in the cache"))
        .hint("run the command once without `--offline`")
}

/// The error for a transfer that has been given up.
pub fn fetch_failed(what: impl Display, failure: Transient) -> Error {
    let hint = match failure.kind {
        TransientKind::RateLimited => {
            "the server limits requests; wait a while, then run the command again".into()
        }
        TransientKind::TimedOut => format!(
            "check the network, then run the command again; `{TIMEOUT_VARIABLE}` gives a slow server more seconds"
        ),
        TransientKind::NotTls | TransientKind::Other => {
            "check the network and any proxy or mirror, then run the command again".into()
        }
    };
    Error::outside(format!("cannot fetch {what}: {failure}"))
        .hint(hint)
        .caused_by(failure)
}

impl Net {
    pub fn new(offline: bool) -> Result<Self> {
        let timeout = match std::env::var(TIMEOUT_VARIABLE)
            .ok()
            .filter(|text| !text.is_empty())
        {
            None => DEFAULT_TIMEOUT,
            Some(text) => Duration::from_secs(
                text.parse::<std::num::NonZeroU32>()
                    .map_err(|_| {
                        Error::usage(format!("`{TIMEOUT_VARIABLE}` is `{text}`"))
                            .hint("set it to a number of seconds")
                    })?
                    .get()
                    .into(),
            ),
        };
        Ok(Self {
            offline,
            timeout,
            link: OnceLock::new(),
        })
    }

    fn link(&self) -> Result<&Link> {
        let connect = || {
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .worker_threads(2)
                .enable_all()
                .build();
            let client = reqwest::Client::builder()
                .user_agent(concat!("envbuild/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(self.timeout);
            Ok(Link {
                runtime: runtime.map_err(|cause| cause.to_string())?,
                client: client.build().map_err(|cause| with_causes(&cause))?,
            })
        };
        self.link.get_or_init(connect).as_ref().map_err(|cause| {
            Error::outside(format!("cannot set up HTTPS: {cause}"))
                .hint("set `SSL_CERT_FILE` to a CA bundle")
        })
    }

    /// Runs a library's own requests on the shared client.
    pub fn with_client<T>(&self, work: impl AsyncFnOnce(reqwest::Client) -> T) -> Result<T> {
        let link = self.link()?;
        Ok(link.runtime.block_on(work(link.client.clone())))
    }

    /// A document of one of the types in `accept`. `None` means that the server has no such thing.
    pub fn document(&self, url: &Url, accept: &str) -> Result<Option<Reply<Vec<u8>>>> {
        self.get(
            &Download {
                url,
                accept: Some(accept),
                limit: IN_MEMORY_BYTES,
                folder: "".as_ref(),
            },
            || Ok(Vec::new()),
        )
    }

    /// Fetches into a writer from `open`, which is called anew for each attempt.
    pub fn get<W: Write>(
        &self,
        wanted: &Download,
        mut open: impl FnMut() -> Result<W>,
    ) -> Result<Option<Reply<W>>> {
        let name = format!("`{}`", display_url(wanted.url));
        if wanted.url.scheme() == "file" {
            return copy_local(wanted, open()?);
        }
        if self.offline {
            return Err(not_cached(name));
        }
        tracing::trace!("fetching {name}");
        let mut tries = Retries::default();
        loop {
            let body = open()?;
            match self.with_client(async |client| request(client, wanted, body).await)? {
                Ok(reply) => return Ok(Some(reply)),
                Err(Failure::Missing) => return Ok(None),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Transient(failure)) => tries
                    .wait_after(failure)
                    .map_err(|cause| fetch_failed(&name, cause))?,
            }
        }
    }
}

async fn request<W: Write>(
    client: reqwest::Client,
    wanted: &Download<'_>,
    mut body: W,
) -> Result<Reply<W>, Failure> {
    let Download {
        url,
        accept,
        limit,
        folder,
    } = *wanted;
    let request = match accept {
        Some(types) => client.get(url.clone()).header(ACCEPT, types),
        None => client.get(url.clone()).header(ACCEPT_ENCODING, "identity"),
    };
    let mut response = request.send().await?;
    if let Some(failure) = Transient::of_answer(response.status(), response.headers()) {
        return Err(Failure::Transient(failure));
    }
    let give_up = |why: String, hint: &str| {
        Err(Failure::Final(
            Error::outside(format!("cannot fetch `{}`: {why}", display_url(url))).hint(hint),
        ))
    };
    match response.status() {
        status if status.is_success() => {}
        StatusCode::NOT_FOUND | StatusCode::GONE => return Err(Failure::Missing),
        status => {
            let hint = "check the address, and the credentials in your configuration";
            return give_up(format!("the server answered {status}"), hint);
        }
    }
    let mut received = 0;
    while let Some(chunk) = response.chunk().await? {
        received += chunk.len() as u64;
        if received > limit {
            return give_up(
                format!("the server sends more than {}", limits::size(limit)),
                "check the address or the mirror",
            );
        }
        body.write_all(&chunk)
            .on("save a download in", folder)
            .map_err(Failure::Final)?;
    }
    Ok(Reply {
        body,
        url: response.url().clone(),
    })
}

fn copy_local<W: Write>(wanted: &Download, mut body: W) -> Result<Option<Reply<W>>> {
    let url = wanted.url;
    let mut path = url.to_file_path().map_err(|()| {
        Error::usage(format!("`{url}` is not a path on this machine"))
            .hint("write it as `file:///absolute/path`")
    })?;
    if path.is_dir() {
        path.push("index.html");
    }
    match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        file => {
            io::copy(&mut file.on("read", &path)?, &mut body)
                .on(&format!("copy `{}` to", path.display()), wanted.folder)?;
            Ok(Some(Reply {
                body,
                url: url.clone(),
            }))
        }
    }
}

/// Maps `items` on enough threads to keep several transfers going, however few cores there are.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    use rayon::prelude::*;
    if items.is_empty() {
        return Ok(Vec::new());
    }
    crate::base::process::thread_pool(PARALLEL.min(items.len()))?
        .install(|| items.par_iter().with_max_len(1).map(&work).collect())
}

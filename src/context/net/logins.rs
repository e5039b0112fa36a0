//! The logins for servers of packages, and which of them a request carries.

use std::path::PathBuf;
use std::sync::LazyLock;

use base64::Engine;
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next};
use url::Url;
use uv_netrc::Netrc;

use crate::base::fs::read_user_file;
use crate::base::process::path_variable;

const MAX_REDIRECTS: usize = 10;

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Login {
    pub username: String,
    pub password: String,
}

impl Login {
    /// The login that a request for `url` carries: the one in the URL, or else its host's in
    /// `.netrc`.
    pub fn for_url(url: &Url) -> Option<Self> {
        if url.username().is_empty() && url.password().is_none() {
            return NETRC.login(url);
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some(Self {
            username: decode(url.username()),
            password: decode(url.password().unwrap_or_default()),
        })
    }

    fn header(&self) -> HeaderValue {
        let pair = format!("{}:{}", self.username, self.password);
        let encoded = base64::engine::general_purpose::STANDARD.encode(pair);
        let mut header = HeaderValue::try_from(format!("Basic {encoded}")).expect("it is ASCII");
        header.set_sensitive(true);
        header
    }
}

/// Leaves a URL that cannot hold a login, such as a `file:` one, as it is.
pub fn without_login(url: &Url) -> Url {
    let mut url = url.clone();
    url.set_username("").ok();
    url.set_password(None).ok();
    url
}

/// The user's `.netrc`, or the file that `NETRC` names.
pub static NETRC: LazyLock<NetrcFile> = LazyLock::new(NetrcFile::read);

/// Most runs need no login, so a fault in this file is told only once a server has asked for one.
pub struct NetrcFile {
    pub path: PathBuf,
    /// The error completes a sentence about the file. The parser's own could quote a password.
    entries: Result<Netrc, &'static str>,
}

impl NetrcFile {
    fn read() -> Self {
        let chosen = path_variable("NETRC").and_then(|path| std::path::absolute(path).ok());
        let is_chosen = chosen.is_some();
        let path = chosen.unwrap_or(std::env::home_dir().unwrap_or("~".into()).join(".netrc"));
        let entries = match read_user_file(&path) {
            Ok(Some(text)) => (text.replace('\r', "").parse()).map_err(
                |_| "is not used for now, since it has a word that its format does not allow",
            ),
            Ok(None) if is_chosen => Err("does not exist, although `NETRC` names it"),
            Ok(None) => Ok(Netrc::default()),
            Err(_) => Err("cannot be read"),
        };
        Self { path, entries }
    }

    /// The `default` entry is never used, since it would go to every server.
    fn login(&self, url: &Url) -> Option<Login> {
        let host = url.host_str().filter(|host| *host != "default")?;
        let entries = &self.entries.as_ref().ok()?.hosts;
        let find = |name: &str| {
            entries
                .iter()
                .find(|(own, _)| own.eq_ignore_ascii_case(name))
        };
        // The format has no ports, but people write them.
        let with_port = format!("{host}:{}", url.port_or_known_default()?);
        let (_, entry) = find(&with_port).or_else(|| find(host))?;
        Some(Login {
            username: entry.login.clone(),
            password: entry.password.clone(),
        })
    }

    pub fn fault(&self) -> Option<&'static str> {
        self.entries.as_ref().err().copied()
    }

    /// Whether it has logins, and each of them is for one host.
    pub fn has_only_named_hosts(&self) -> bool {
        let entries = self.entries.as_ref();
        entries.is_ok_and(|netrc| !netrc.hosts.is_empty() && !netrc.hosts.contains_key("default"))
    }
}

/// Marks the response to a request that had a login.
#[derive(Clone)]
pub(super) struct LoginWasSent;

/// Follows redirects, and gives each request the login of the server that it goes to.
///
/// reqwest cannot be left to do this. It drops a login when a redirect leaves the server, but sends
/// it after all if the second server then redirects to itself.
pub(super) struct FollowWithLogins {
    /// The URLs that requests start from, with any login in them.
    pub bases: Vec<Url>,
}

impl FollowWithLogins {
    /// One server may hold several channels, each with its own login, so the nearest base decides.
    fn login(&self, url: &Url) -> Option<Login> {
        let shared_path = |base: &&Url| {
            let pairs = base.path().split('/').zip(url.path().split('/'));
            pairs.take_while(|(own, other)| own == other).count()
        };
        let bases = self.bases.iter();
        let same_server = bases.filter(|base| base.origin() == url.origin());
        Login::for_url(same_server.max_by_key(shared_path).unwrap_or(url))
    }
}

#[async_trait::async_trait]
impl Middleware for FollowWithLogins {
    async fn handle(
        &self,
        first: Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let mut url = first.url().clone();
        let mut redirects = 0;
        loop {
            let mut request = Request::new(first.method().clone(), without_login(&url));
            let headers = request.headers_mut();
            headers.clone_from(first.headers());
            headers.remove(AUTHORIZATION);
            // A redirect must not make a password travel in the clear.
            let is_downgraded = first.url().scheme() == "https" && url.scheme() != "https";
            let login = self.login(&url).filter(|_| !is_downgraded);
            if let Some(login) = &login {
                headers.insert(AUTHORIZATION, login.header());
            }

            let mut response = next.clone().run(request, extensions).await?;
            if login.is_some() {
                response.extensions_mut().insert(LoginWasSent);
            }
            match redirect_target(&response) {
                Some(target) if redirects < MAX_REDIRECTS => url = target,
                _ => return Ok(response),
            }
            redirects += 1;
        }
    }
}

fn redirect_target(response: &Response) -> Option<Url> {
    if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
        return None;
    }
    let location = str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok()?;
    response.url().join(location).ok()
}

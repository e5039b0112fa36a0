//! What every operation needs: the cache, the network, the user's configuration, and somebody to tell.

pub mod host;
pub mod net;
pub mod project;
pub mod store;

use std::path::PathBuf;
use std::sync::Arc;

use url::Url;

use crate::base::fs::read_typed;
use crate::base::limits::UNPACKED_BYTES;
use crate::base::span::SourceFile;
use crate::base::text::count;
use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::net::{Net, Wanted, shown};
use crate::context::store::{Local, NewBlob, Store};
use crate::model::config::Config;
use crate::model::files::Content;
use crate::model::finding::Allow;
use crate::model::report::{Metered, Reporter, Unit};
use crate::model::{Finding, Severity};

pub struct Context {
    pub store: Store,
    pub local: Local,
    pub net: Net,
    pub config: Config,
    pub report: Arc<dyn Reporter>,
}

/// The user's folder for one purpose, by the XDG rules.
fn user_dir(variable: &str, in_home: &str) -> Option<PathBuf> {
    let chosen = std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    Some(
        chosen
            .or_else(|| Some(std::env::home_dir()?.join(in_home)))?
            .join("envbuild"),
    )
}

/// Where messages tell the user to put addresses.
pub const CONFIG_FILE: &str = "~/.config/envbuild/config.toml";

impl Context {
    pub fn new(
        cache_dir: Option<PathBuf>,
        offline: bool,
        report: Arc<dyn Reporter>,
    ) -> Result<Self> {
        let cache = cache_dir
            .or_else(|| user_dir("XDG_CACHE_HOME", ".cache"))
            .ok_or_else(|| {
                Error::usage("there is no home folder for the cache")
                    .hint("set `ENVBUILD_CACHE_DIR` or `--cache-dir`")
            })?;
        let mut config = Config::default();
        if let Some(path) =
            user_dir("XDG_CONFIG_HOME", ".config").map(|dir| dir.join("config.toml"))
            && path.exists()
            && let Some(text) = read_typed(&path)?
        {
            config = Config::parse(&SourceFile::new(path, &text))?;
        }
        Ok(Self {
            store: Store::new(std::path::absolute(&cache).on("find", &cache)?),
            local: Local::from_environment()?,
            net: Net::new(offline)?,
            config,
            report,
        })
    }

    /// Reports findings after `[allow]` has had its say, and fails if an error is left among them.
    pub fn judge(&self, allow: &Allow, findings: Vec<Finding>) -> Result<Vec<Finding>> {
        let mut findings: Vec<_> = findings
            .into_iter()
            .map(|finding| allow.apply(finding))
            .collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings
            .iter()
            .for_each(|finding| self.report.finding(finding));
        match findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error)
            .count()
        {
            0 => Ok(findings),
            errors => Err(Error::refused(format!(
                "the checks found {}",
                count(errors, "error")
            ))),
        }
    }

    /// Like `download`, for a file of unknown size that may be in the store already.
    pub fn obtain(
        &self,
        url: &Url,
        name: &str,
        expected: Option<&Sha256>,
    ) -> Result<(PathBuf, Content)> {
        match expected.and_then(|sha256| Some((self.store.blob(sha256)?, *sha256))) {
            Some((path, sha256)) => {
                let size = path.metadata().on("read", &path)?.len();
                Ok((path, Content { sha256, size }))
            }
            None => self.download(url, name, expected, 0),
        }
    }

    /// Downloads a file into the store. If `expected` is given, nothing else is kept. A `size` of zero is unknown.
    pub fn download(
        &self,
        url: &Url,
        name: &str,
        expected: Option<&Sha256>,
        size: u64,
    ) -> Result<(PathBuf, Content)> {
        let mut blob = self.receive(url, name, size)?;
        let fault = |blob: &NewBlob| {
            let found = blob.content().sha256;
            let expected = expected.filter(|expected| **expected != found)?;
            Some(format!(
                "`{}` has the SHA-256 {found}, not {expected}",
                shown(url)
            ))
        };
        if let Some(fault) = fault(&blob) {
            self.report.warn(&format!("{fault}; trying once more"));
            blob = self.receive(url, name, size)?;
        }
        if let Some(fault) = fault(&blob) {
            return Err(Error::refused(fault).hint(
                "try again; if it stays so, the file was changed, and you should find out why before you use it",
            ));
        }
        let content = blob.content();
        Ok((self.store.keep_blob(blob)?, content))
    }

    fn receive(&self, url: &Url, name: &str, size: u64) -> Result<NewBlob> {
        self.report.detail(&format!("downloading {name}"));
        let bar = self.report.bar(name, Unit::Bytes, size);
        let open = || {
            bar.restart();
            Ok(Metered {
                inner: self.store.new_blob()?,
                bar: &*bar,
            })
        };
        // The hash decides, so a stated size need only be about right.
        let limit = if size == 0 {
            UNPACKED_BYTES
        } else {
            size.saturating_mul(2).saturating_add(1 << 20)
        };
        let wanted = Wanted {
            url,
            accept: None,
            limit,
            folder: &self.store.dir("archives"),
        };
        self.net.get(&wanted, open)?.map(|reply| reply.body.inner).ok_or_else(|| {
            Error::outside(format!("there is no file at `{}`", shown(url)))
                .hint("check the address or the mirror; if the file was withdrawn, run `envbuild lock --update`")
        })
    }
}

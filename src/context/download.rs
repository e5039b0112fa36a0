//! Downloads files into the store, and checks them against their digests.

use std::path::PathBuf;

use url::Url;

use super::Context;
use super::net::{Download, display_url};
use super::store::NewBlob;
use crate::base::limits::UNPACKED_BYTES;
use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::store::Bucket;
use crate::model::files::Content;
use crate::model::report::{Metered, Unit};

impl Context {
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
                display_url(url)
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
        tracing::debug!("downloading {name}");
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
        let wanted = Download {
            url,
            accept: None,
            limit,
            folder: &self.store.dir(Bucket::Archives),
        };
        self.net.get(&wanted, open)?.map(|reply| reply.body.inner).ok_or_else(|| {
            Error::outside(format!("there is no file at `{}`", display_url(url)))
                .hint("check the address or the mirror; if the file was withdrawn, run `envbuild lock --update`")
        })
    }
}

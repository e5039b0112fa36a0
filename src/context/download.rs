//! Downloads files into the store, and checks them against their digests.

use std::path::PathBuf;

use url::Url;

use super::Context;
use super::net::{Download, Reply, display_url};
use super::store::{Bucket, NewBlob};
use crate::base::limits::UNPACKED_BYTES;
use crate::base::{Error, IoContext, Result, Sha256};
use crate::model::files::Content;
use crate::model::report::{ProgressWriter, Unit};

impl Context {
    /// Like [`Self::download`], for a file of unknown size that may be in the store already.
    pub fn download_unless_cached(
        &self,
        url: &Url,
        name: &str,
        expected: Option<&Sha256>,
    ) -> Result<(PathBuf, Content)> {
        if let Some(&sha256) = expected
            && let Some(path) = self.store.blob(&sha256)
        {
            let size = path.metadata().on("read", &path)?.len();
            return Ok((path, Content { sha256, size }));
        }
        self.download(url, name, expected, 0)
    }

    /// Downloads a file into the store, and returns its path there.
    ///
    /// A file that does not have the `expected` digest is downloaded once more, and never kept.
    /// `name` labels the progress bar, and a `size` of zero means unknown.
    pub fn download(
        &self,
        url: &Url,
        name: &str,
        expected: Option<&Sha256>,
        size: u64,
    ) -> Result<(PathBuf, Content)> {
        let mut blob = self.download_once(url, name, size)?;
        if let Some(mismatch) = digest_mismatch(url, &blob, expected) {
            self.report.warn(&format!("{mismatch}; trying once more"));
            blob = self.download_once(url, name, size)?;
        }
        if let Some(mismatch) = digest_mismatch(url, &blob, expected) {
            return Err(Error::refused(mismatch).hint(
                "try again; if it stays so, the file was changed, and you should find out why \
                 before you use it",
            ));
        }

        let content = blob.content();
        let path = self.store.keep_blob(blob)?;
        Ok((path, content))
    }

    fn download_once(&self, url: &Url, name: &str, size: u64) -> Result<NewBlob> {
        tracing::debug!("downloading {name}");
        let bar = self.report.bar(name, Unit::Bytes, size);
        let open_writer = || {
            bar.set_position(0);
            Ok(ProgressWriter {
                inner: self.store.new_blob()?,
                bar: &*bar,
            })
        };

        // The digest decides whether the file is right. The limit only stops an endless download,
        // so it leaves room for a stated size that is inexact.
        let limit = if size == 0 {
            UNPACKED_BYTES
        } else {
            size.saturating_mul(2).saturating_add(1 << 20)
        };
        let download = Download {
            url,
            accept: None,
            limit,
            dir: &self.store.dir(Bucket::Archives),
        };

        let Some(Reply { body, .. }) = self.net.get(&download, open_writer)? else {
            let message = format!("there is no file at `{}`", display_url(url));
            return Err(Error::outside(message).hint(
                "check the URL or the mirror; if the file was withdrawn, run \
                 `envbuild lock --update`",
            ));
        };
        Ok(body.inner)
    }
}

/// Describes the mismatch, if the blob does not have the expected digest.
fn digest_mismatch(url: &Url, blob: &NewBlob, expected: Option<&Sha256>) -> Option<String> {
    let expected = expected?;
    let found = blob.content().sha256;
    if found == *expected {
        return None;
    }
    let url = display_url(url);
    Some(format!("`{url}` has the SHA-256 {found}, not {expected}"))
}

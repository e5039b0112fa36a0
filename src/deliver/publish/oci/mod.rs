//! The OCI distribution protocol: blobs that resume in both directions, manifests, and lists.

mod client;
mod credentials;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

pub use client::Client;
use client::{HttpRequest, HttpResponse};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::Url;

use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::net::{Retries, Transient};
use crate::model::files::Content;
use crate::model::report::Bar;

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";

/// What one request of an upload carries, and so the most that a cut connection costs.
const CHUNK: u64 = 16 << 20;

impl Client<'_> {
    fn location(&self, response: &HttpResponse) -> Result<Url> {
        response
            .header("location")
            .and_then(|location| self.base.join(location).ok())
            .ok_or_else(|| {
                Error::outside(format!("`{}` did not say where to upload", self.host))
                    .hint("check that it is an OCI registry")
            })
    }

    fn start_upload(&self) -> Result<Url> {
        let started = self.request(&HttpRequest::new(Method::POST, self.url("blobs/uploads/")))?;
        self.location(&self.expect("upload to", started)?)
    }

    /// Where an upload stands after a failure. If the registry has dropped it, it starts again.
    fn resume_upload(&self, location: Url) -> Result<(Url, u64)> {
        let status = self.request(&HttpRequest::get(location))?;
        // `0-0` is also what an empty upload says.
        let last = status
            .header("range")
            .and_then(|range| range.split_once('-')?.1.parse::<u64>().ok());
        match (
            last.filter(|last| status.status.is_success() && *last > 0),
            self.location(&status),
        ) {
            (Some(last), Ok(location)) => Ok((location, last + 1)),
            _ => Ok((self.start_upload()?, 0)),
        }
    }

    /// The registry checks the digest before it gives the blob its name.
    pub fn push_blob(
        &self,
        source: &mut (impl Read + Seek),
        content: Content,
        bar: Option<&dyn Bar>,
    ) -> Result<()> {
        let digest = content.sha256.tagged();
        if self
            .request(&HttpRequest::new(
                Method::HEAD,
                self.url(&format!("blobs/{digest}")),
            ))?
            .status
            .is_success()
        {
            return Ok(());
        }
        let (mut location, mut sent, mut furthest, mut tries) =
            (self.start_upload()?, 0, 0, Retries::default());
        while sent < content.size {
            let mut body = vec![0; CHUNK.min(content.size - sent) as usize];
            source
                .seek(SeekFrom::Start(sent))
                .and_then(|_| source.read_exact(&mut body))
                .on("read", "the image")?;
            let end = sent + body.len() as u64;
            let request = HttpRequest {
                body: &body,
                ..HttpRequest::new(Method::PATCH, location.clone())
            }
            .with("content-type", "application/octet-stream")
            .with("content-range", format!("{sent}-{}", end - 1));
            (location, sent) = match self.attempt(&request, None)? {
                Ok(response) if response.status != StatusCode::RANGE_NOT_SATISFIABLE => {
                    (self.location(&self.expect("upload to", response)?)?, end)
                }
                other => {
                    self.wait_after(
                        &mut tries,
                        other
                            .err()
                            .unwrap_or_else(|| Transient::new("it lost its place")),
                    )?;
                    self.resume_upload(location)?
                }
            };
            if sent > furthest {
                bar.inspect(|bar| bar.advance(sent - furthest));
                (furthest, tries) = (sent, Retries::default());
            }
        }
        location.query_pairs_mut().append_pair("digest", &digest);
        let closed = self.request(&HttpRequest::new(Method::PUT, location))?;
        // If only the answer was lost, the second try finds no upload, and the blob is there.
        if closed.status == StatusCode::NOT_FOUND
            && self
                .request(&HttpRequest::new(
                    Method::HEAD,
                    self.url(&format!("blobs/{digest}")),
                ))?
                .status
                .is_success()
        {
            return Ok(());
        }
        self.expect("upload to", closed).map(drop)
    }

    fn mismatch(&self, digest: &Sha256) -> Error {
        Error::refused(format!(
            "what `{}` sent does not have the digest `{}`",
            self.host,
            digest.tagged()
        ))
        .hint("try again; if it stays so, the registry's copy is damaged or was tampered with")
    }

    pub fn small_blob(&self, digest: &Sha256) -> Result<Vec<u8>> {
        let response = self.request(&HttpRequest::get(
            self.url(&format!("blobs/{}", digest.tagged())),
        ))?;
        Some(self.expect("read from", response)?.body)
            .filter(|body| Sha256::of(body) == *digest)
            .ok_or_else(|| self.mismatch(digest))
    }

    /// Goes on from what `file` holds. If the result is not `content`, it is emptied.
    pub fn pull_blob(
        &self,
        content: Content,
        mut file: &File,
        path: &Path,
        bar: &dyn Bar,
    ) -> Result<()> {
        let len = || file.metadata().map(|status| status.len()).on("read", path);
        let (had, mut tries) = (len()?, Retries::default());
        let mut furthest = had;
        bar.advance(had);
        while len()? < content.size {
            let request = HttpRequest::get(self.url(&format!("blobs/{}", content.sha256.tagged())));
            let (mut at, mut is_first) = (len()?, true);
            let request = if at > 0 {
                request.with("range", format!("bytes={at}-"))
            } else {
                request
            };
            let mut sink = |status, chunk: &[u8]| {
                if std::mem::take(&mut is_first) && status != StatusCode::PARTIAL_CONTENT {
                    file.set_len(0).on("write", path)?;
                    bar.restart();
                    at = 0;
                }
                at += chunk.len() as u64;
                bar.advance(chunk.len() as u64);
                if at > content.size {
                    Err(self.mismatch(&content.sha256))
                } else {
                    file.write_all(chunk).on("write", path)
                }
            };
            match self.attempt(&request, Some(&mut sink))? {
                Ok(response) if response.status == StatusCode::RANGE_NOT_SATISFIABLE => break,
                Ok(response) => {
                    self.expect("read from", response)?;
                    break;
                }
                Err(_) if at > furthest => (furthest, tries) = (at, Retries::default()),
                Err(failure) => self.wait_after(&mut tries, failure)?,
            }
        }
        if Sha256::of_file(path)? == (content.sha256, content.size) {
            return Ok(());
        }
        file.set_len(0).on("write", path)?;
        // The fault may lie in what an earlier run had left.
        if had > 0 {
            self.pull_blob(content, file, path, bar)
        } else {
            Err(self.mismatch(&content.sha256))
        }
    }

    /// `None` if there is no such tag.
    pub fn manifest(&self, reference: &str) -> Result<Option<Value>> {
        let request = HttpRequest::get(self.url(&format!("manifests/{reference}")))
            .with("accept", format!("{MANIFEST}, {INDEX}"));
        let response = self.request(&request)?;
        if response.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let response = self.expect("read from", response)?;
        let stated = response
            .header("docker-content-digest")
            .and_then(|digest| digest.parse().ok());
        if let Some(digest) = stated.filter(|digest| *digest != Sha256::of(&response.body)) {
            return Err(self.mismatch(&digest));
        }
        serde_json::from_slice(&response.body)
            .map(Some)
            .map_err(|cause| {
                Error::outside(format!(
                    "`{}` sent a manifest that is not JSON: {cause}",
                    self.host
                ))
                .hint("check the address")
            })
    }

    /// With `only_new`, a registry that honours conditions keeps a tag that is there. Returns whether the registry
    /// lists referrers by itself.
    pub fn put_manifest(
        &self,
        reference: &str,
        media_type: &str,
        body: &[u8],
        only_new: bool,
    ) -> Result<bool> {
        let request = HttpRequest {
            body,
            ..HttpRequest::new(Method::PUT, self.url(&format!("manifests/{reference}")))
        };
        let request = request.with("content-type", media_type);
        match self.request(&if only_new {
            request.with("if-none-match", "*")
        } else {
            request
        })? {
            response if only_new && response.status == StatusCode::PRECONDITION_FAILED => Ok(false),
            response => Ok(self
                .expect("publish to", response)?
                .header("oci-subject")
                .is_some()),
        }
    }

    /// All pages of the list under `key`. One that the registry lacks is empty.
    fn list(&self, first: Url, key: &str) -> Result<Vec<String>> {
        let (mut names, mut next) = (Vec::new(), Some(first));
        while let Some(url) = next {
            let response = self.request(&HttpRequest::get(url.clone()))?;
            if response.status == StatusCode::NOT_FOUND {
                break;
            }
            let response = self.expect("list", response)?;
            let page: Value = serde_json::from_slice(&response.body).unwrap_or_default();
            names.extend(
                page[key]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str)
                    .map(str::to_owned),
            );
            let link = response
                .header("link")
                .and_then(|link| self.base.join(link.split(['<', '>']).nth(1)?).ok());
            next = link.filter(|link| *link != url);
        }
        Ok(names)
    }

    pub fn tags(&self) -> Result<Vec<String>> {
        self.list(self.url("tags/list"), "tags")
    }

    /// Every repository of the registry. Many public ones do not tell.
    pub fn catalog(&self) -> Result<Vec<String>> {
        self.list(
            self.base.join("_catalog").unwrap_or(self.base.clone()),
            "repositories",
        )
    }
}

//! Downloads blobs, whole or by ranges, and resumes after a dropped connection.
//!
//! The count of failures starts again whenever a download gets further than it has been. A poor
//! connection can therefore finish a large image, and one that makes no progress is given up.

use std::ops::Range;

use reqwest::StatusCode;

use super::client::OciClient;
use super::http::{HttpRequest, HttpResponse};
use crate::base::{Error, Result, Sha256};
use crate::context::net::Retries;
use crate::deliver::publish::transfer::{ImageSource, Receiver};
use crate::model::files::Content;

impl OciClient<'_> {
    /// Downloads a blob into memory, and checks its digest.
    pub fn small_blob(&self, digest: &Sha256) -> Result<Vec<u8>> {
        let response = self.request(&HttpRequest::get(self.blob_url(digest)))?;
        self.check_status("read from", &response)?;
        if Sha256::of(&response.body) != *digest {
            return Err(self.digest_mismatch(digest));
        }
        Ok(response.body)
    }
}

/// A large blob in a registry.
pub struct RemoteBlob<'a> {
    pub client: OciClient<'a>,
    pub content: Content,
}

/// Where in the blob a response's body starts. A server that ignores a range sends all of it.
fn start_of(response: &HttpResponse) -> Option<u64> {
    if response.status != StatusCode::PARTIAL_CONTENT {
        return Some(0);
    }
    let range = response.header("content-range")?.strip_prefix("bytes ")?;
    range.split('-').next()?.trim().parse().ok()
}

impl ImageSource for RemoteBlob<'_> {
    fn read(&self, range: Range<u64>, receiver: &mut Receiver) -> Result<()> {
        let client = &self.client;
        let is_rest = range.end == self.content.size;
        let mut position = range.start;
        let mut retries = Retries::default();
        while position < range.end {
            let before = position;
            let mut request = HttpRequest::get(client.blob_url(&self.content.sha256));
            if !is_rest {
                request = request.header("range", format!("bytes={position}-{}", range.end - 1));
            } else if position > 0 {
                request = request.header("range", format!("bytes={position}-"));
            }

            let mut received = 0;
            let mut take = |response: &HttpResponse, chunk: &[u8]| {
                // Skipping to a range is worth it only if the transfer needs no other.
                let is_usable = |start: &u64| *start == before || (*start < before && is_rest);
                let Some(start) = start_of(response).filter(is_usable) else {
                    return Ok(false);
                };
                let offset = start + received;
                received += chunk.len() as u64;
                let from = position.saturating_sub(offset).min(chunk.len() as u64);
                let len = (chunk.len() as u64 - from).min(range.end - position);
                receiver(
                    &chunk[from as usize..(from + len) as usize],
                    chunk.len() as u64,
                )?;
                position += len;
                // Reading a body to its end lets the connection be used again.
                Ok(start + received <= range.end)
            };

            match client.attempt(&request, Some(&mut take))? {
                _ if position > before => retries = Retries::default(),
                Ok(response) if response.status.is_success() => break,
                Ok(response) if response.status == StatusCode::RANGE_NOT_SATISFIABLE => break,
                Ok(response) => client.check_status("read from", &response)?,
                Err(failure) => client.wait_after(&mut retries, failure)?,
            }
        }
        Ok(())
    }

    fn mismatch(&self) -> Error {
        self.client.digest_mismatch(&self.content.sha256)
    }
}

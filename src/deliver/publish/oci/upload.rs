//! Uploads blobs.
//!
//! A large one goes in chunks, so that a dropped connection costs only one. Its count of failures
//! starts again whenever it gets further than it has been. Several hosted registries refuse large
//! chunks, or a second one, and those get the whole blob in one request.

use reqwest::{Method, StatusCode};
use url::Url;

use super::client::{Attempt, OciClient};
use super::http::{Body, HttpRequest, HttpResponse};
use crate::base::{Error, Result, Sha256};
use crate::context::net::{Retries, TransientError};
use crate::model::report::Bar;

/// How much one request carries, unless the registry asks for more.
const CHUNK_BYTES: u64 = 16 << 20;

const BLOB_TYPE: &str = "application/octet-stream";

/// An upload in progress.
struct Session {
    /// Where the next request goes. The registry may change it with each response.
    location: Url,
    /// How many bytes the registry has.
    offset: u64,
    chunk_bytes: u64,
}

struct Upload<'a> {
    client: &'a OciClient<'a>,
    blob: &'a Body,
    digest: &'a Sha256,
    bar: Option<&'a dyn Bar>,
}

impl OciClient<'_> {
    /// Uploads a blob, unless the registry has it. The registry checks its digest.
    pub fn push_blob(&self, blob: &Body, digest: &Sha256, bar: Option<&dyn Bar>) -> Result<()> {
        let upload = Upload {
            client: self,
            blob,
            digest,
            bar,
        };
        if upload.has_arrived()? || (blob.len() > CHUNK_BYTES && upload.in_chunks()?) {
            return Ok(());
        }
        upload.in_one_request()
    }
}

impl Upload<'_> {
    fn has_arrived(&self) -> Result<bool> {
        let request = HttpRequest::new(Method::HEAD, self.client.blob_url(self.digest));
        Ok(self.client.request(&request)?.status.is_success())
    }

    fn start(&self) -> Result<Session> {
        let request = HttpRequest::new(Method::POST, self.client.url("blobs/uploads/"));
        let response = self.client.request(&request)?;
        self.client.check_status("upload to", &response)?;
        let minimum = response.header("oci-chunk-min-length");
        let minimum = minimum.and_then(|text| text.parse().ok());
        Ok(Session {
            location: self.location_in(&response)?,
            offset: 0,
            chunk_bytes: CHUNK_BYTES.max(minimum.unwrap_or(0)),
        })
    }

    fn in_one_request(&self) -> Result<()> {
        let mut retries = Retries::default();
        loop {
            let request = self
                .last_request(self.start()?)
                .body(BLOB_TYPE, self.blob.clone());
            match self.send_from(0, request)? {
                Ok(response) => return self.client.check_status("upload to", &response),
                Err(failure) => self.client.wait_after(&mut retries, failure)?,
            }
            // Only the response may have been lost.
            if self.has_arrived()? {
                return Ok(());
            }
        }
    }

    /// Returns false if the registry does not take the chunks.
    fn in_chunks(&self) -> Result<bool> {
        let mut session = self.start()?;
        let mut furthest = 0;
        let mut retries = Retries::default();
        let mut is_resumed = false;
        while session.offset < self.blob.len() {
            let start = session.offset;
            let end = start
                .saturating_add(session.chunk_bytes)
                .min(self.blob.len());
            let request = HttpRequest::new(Method::PATCH, session.location.clone())
                .header("content-range", format!("{start}-{}", end - 1))
                .body(BLOB_TYPE, self.blob.part(start..end));

            let failure = match self.send_from(start, request)? {
                Ok(response) if response.status.is_success() => {
                    session.location = self.location_in(&response)?;
                    session.offset = end;
                    is_resumed = false;
                    if end > furthest {
                        furthest = end;
                        retries = Retries::default();
                    }
                    continue;
                }
                // More of the interrupted chunk may have arrived since the registry was asked.
                Ok(response)
                    if is_resumed && response.status == StatusCode::RANGE_NOT_SATISFIABLE =>
                {
                    TransientError::new("it lost its place")
                }
                Ok(response) => {
                    tracing::debug!("a chunk was refused with {}", response.summary());
                    return Ok(false);
                }
                Err(failure) => failure,
            };
            match self.client.wait_after(&mut retries, failure) {
                Ok(()) => session = self.resume(session)?,
                // A registry may refuse a chunk by closing the connection.
                Err(_) if furthest == 0 => return Ok(false),
                Err(error) => return Err(error),
            }
            is_resumed = true;
        }

        let response = self.client.request(&self.last_request(session))?;
        // If only the response was lost, the retry finds no upload although the blob is there.
        if response.status != StatusCode::NOT_FOUND || !self.has_arrived()? {
            self.client.check_status("upload to", &response)?;
        }
        Ok(true)
    }

    /// Sends a request whose body starts at `offset` in the blob.
    fn send_from(&self, offset: u64, request: HttpRequest) -> Result<Attempt> {
        let show = |sent| {
            if let Some(bar) = self.bar {
                bar.set_position(offset + sent);
            }
        };
        let request = HttpRequest {
            on_progress: Some(&show),
            ..request
        };
        self.client.attempt(&request, None)
    }

    /// Asks how much has arrived. If the registry has dropped the upload, a new one starts.
    fn resume(&self, session: Session) -> Result<Session> {
        let response = self.client.request(&HttpRequest::get(session.location))?;
        // The range is inclusive, but an empty upload also says `0-0`, so that cannot be trusted.
        if response.status.is_success()
            && let Some(range) = response.header("range")
            && let Some((_, last)) = range.split_once('-')
            && let Ok(last @ 1..) = last.parse::<u64>()
            && let Ok(location) = self.location_in(&response)
        {
            return Ok(Session {
                location,
                offset: last.saturating_add(1),
                ..session
            });
        }
        self.start()
    }

    fn last_request(&self, session: Session) -> HttpRequest<'static> {
        let mut url = session.location;
        url.query_pairs_mut()
            .append_pair("digest", &self.digest.tagged());
        HttpRequest::new(Method::PUT, url)
    }

    fn location_in(&self, response: &HttpResponse) -> Result<Url> {
        let location = response.header("location");
        let url = location.and_then(|location| self.client.base.join(location).ok());
        url.ok_or_else(|| {
            Error::outside(format!(
                "`{}` did not say where to upload",
                self.client.host
            ))
            .hint("check that it is an OCI registry")
        })
    }
}

//! Uploads and downloads blobs, resuming after a dropped connection.
//!
//! A transfer's count of failures starts again whenever it gets further than it has been. A poor
//! connection can therefore finish a large image, and one that makes no progress is given up.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use reqwest::{Method, StatusCode};
use url::Url;

use super::client::OciClient;
use super::http::{HttpRequest, HttpResponse};
use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::net::{Retries, TransientError};
use crate::model::files::Content;
use crate::model::report::Bar;

/// How much one request of an upload carries, and so the most that a dropped connection costs.
const CHUNK_BYTES: u64 = 16 << 20;

/// An upload in progress.
struct BlobUpload {
    /// Where the next request goes. The registry may change it with each response.
    location: Url,
    /// How many bytes the registry has.
    offset: u64,
}

impl OciClient<'_> {
    /// Uploads a blob, unless the registry has it. The registry checks its digest.
    pub fn push_blob(
        &self,
        source: &mut (impl Read + Seek),
        content: Content,
        bar: Option<&dyn Bar>,
    ) -> Result<()> {
        if self.has_blob(&content.sha256)? {
            return Ok(());
        }

        let mut upload = self.start_upload()?;
        let mut furthest = 0;
        let mut retries = Retries::default();
        while upload.offset < content.size {
            let chunk = read_chunk(source, upload.offset, content.size).on("read", "the image")?;
            upload = self.push_chunk(upload, &chunk, &mut retries)?;

            if upload.offset > furthest {
                if let Some(bar) = bar {
                    bar.advance(upload.offset - furthest);
                }
                furthest = upload.offset;
                retries = Retries::default();
            }
        }
        self.finish_upload(upload, &content.sha256)
    }

    fn has_blob(&self, digest: &Sha256) -> Result<bool> {
        let response = self.request(&HttpRequest::new(Method::HEAD, self.blob_url(digest)))?;
        Ok(response.status.is_success())
    }

    fn start_upload(&self) -> Result<BlobUpload> {
        let response = self.request(&HttpRequest::new(Method::POST, self.url("blobs/uploads/")))?;
        self.check_status("upload to", &response)?;
        Ok(BlobUpload {
            location: self.upload_location(&response)?,
            offset: 0,
        })
    }

    /// Returns where the upload stands afterwards. After a failure, that may be further back.
    fn push_chunk(
        &self,
        upload: BlobUpload,
        chunk: &[u8],
        retries: &mut Retries,
    ) -> Result<BlobUpload> {
        let end = upload.offset + chunk.len() as u64;
        let request = HttpRequest::new(Method::PATCH, upload.location.clone())
            .header("content-type", "application/octet-stream")
            .header("content-range", format!("{}-{}", upload.offset, end - 1))
            .body(chunk);

        let failure = match self.attempt(&request, None)? {
            Ok(response) if response.status == StatusCode::RANGE_NOT_SATISFIABLE => {
                TransientError::new("it lost its place")
            }
            Ok(response) => {
                self.check_status("upload to", &response)?;
                return Ok(BlobUpload {
                    location: self.upload_location(&response)?,
                    offset: end,
                });
            }
            Err(failure) => failure,
        };
        self.wait_after(retries, failure)?;
        self.resume_upload(upload.location)
    }

    /// Asks how much of an upload has arrived. If the registry has dropped it, a new one starts.
    fn resume_upload(&self, location: Url) -> Result<BlobUpload> {
        let response = self.request(&HttpRequest::get(location))?;
        // The range is inclusive, but an empty upload also says `0-0`, so that cannot be trusted.
        if response.status.is_success()
            && let Some(range) = response.header("range")
            && let Some((_, last)) = range.split_once('-')
            && let Ok(last @ 1..) = last.parse::<u64>()
            && let Ok(location) = self.upload_location(&response)
        {
            let offset = last + 1;
            return Ok(BlobUpload { location, offset });
        }
        self.start_upload()
    }

    fn finish_upload(&self, upload: BlobUpload, digest: &Sha256) -> Result<()> {
        let mut url = upload.location;
        url.query_pairs_mut()
            .append_pair("digest", &digest.tagged());
        let response = self.request(&HttpRequest::new(Method::PUT, url))?;

        // If only the response was lost, the retry finds no upload although the blob is there.
        if response.status == StatusCode::NOT_FOUND && self.has_blob(digest)? {
            return Ok(());
        }
        self.check_status("upload to", &response)
    }

    fn upload_location(&self, response: &HttpResponse) -> Result<Url> {
        let location = response.header("location");
        let url = location.and_then(|location| self.base.join(location).ok());
        url.ok_or_else(|| {
            Error::outside(format!("`{}` did not say where to upload", self.host))
                .hint("check that it is an OCI registry")
        })
    }

    /// Downloads a blob into memory, and checks its digest.
    pub fn small_blob(&self, digest: &Sha256) -> Result<Vec<u8>> {
        let response = self.request(&HttpRequest::get(self.blob_url(digest)))?;
        self.check_status("read from", &response)?;
        if Sha256::of(&response.body) != *digest {
            return Err(self.digest_mismatch(digest));
        }
        Ok(response.body)
    }

    /// Downloads a blob into `file`, which is open at `path` for appending, and checks its digest.
    ///
    /// The download resumes after what the file already holds. A wrong result empties the file.
    pub fn pull_blob(
        &self,
        content: Content,
        file: &File,
        path: &Path,
        bar: &dyn Bar,
    ) -> Result<()> {
        let resumed_at = file.metadata().on("read", path)?.len();
        bar.advance(resumed_at);
        self.pull_remainder(content, file, path, bar)?;
        if Sha256::of_file(path)? == (content.sha256, content.size) {
            return Ok(());
        }

        file.set_len(0).on("write", path)?;
        if resumed_at > 0 {
            // The damage may have been in what an earlier run had left.
            return self.pull_blob(content, file, path, bar);
        }
        Err(self.digest_mismatch(&content.sha256))
    }

    /// Appends to `file` until it is long enough, or the registry has no more to send.
    fn pull_remainder(
        &self,
        content: Content,
        mut file: &File,
        path: &Path,
        bar: &dyn Bar,
    ) -> Result<()> {
        let mut furthest = file.metadata().on("read", path)?.len();
        let mut retries = Retries::default();
        loop {
            let mut offset = file.metadata().on("read", path)?.len();
            if offset >= content.size {
                return Ok(());
            }
            let mut request = HttpRequest::get(self.blob_url(&content.sha256));
            if offset > 0 {
                request = request.header("range", format!("bytes={offset}-"));
            }

            let mut is_first_chunk = true;
            let mut append = |status, chunk: &[u8]| {
                // A registry that ignores the range sends the blob from its start.
                if is_first_chunk && status != StatusCode::PARTIAL_CONTENT {
                    file.set_len(0).on("write", path)?;
                    bar.restart();
                    offset = 0;
                }
                is_first_chunk = false;

                offset += chunk.len() as u64;
                bar.advance(chunk.len() as u64);
                if offset > content.size {
                    return Err(self.digest_mismatch(&content.sha256));
                }
                file.write_all(chunk).on("write", path)
            };

            match self.attempt(&request, Some(&mut append))? {
                Ok(response) if response.status == StatusCode::RANGE_NOT_SATISFIABLE => {
                    return Ok(());
                }
                Ok(response) => return self.check_status("read from", &response),
                Err(_) if offset > furthest => {
                    furthest = offset;
                    retries = Retries::default();
                }
                Err(failure) => self.wait_after(&mut retries, failure)?,
            }
        }
    }

    fn blob_url(&self, digest: &Sha256) -> Url {
        self.url(&format!("blobs/{}", digest.tagged()))
    }
}

/// Reads the chunk that starts at `offset`, from a source of `size` bytes in all.
fn read_chunk(source: &mut (impl Read + Seek), offset: u64, size: u64) -> io::Result<Vec<u8>> {
    let mut chunk = vec![0; CHUNK_BYTES.min(size - offset) as usize];
    source.seek(SeekFrom::Start(offset))?;
    source.read_exact(&mut chunk)?;
    Ok(chunk)
}

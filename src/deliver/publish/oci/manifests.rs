//! Reads and writes manifests, and lists tags and repositories.
//!
//! A *reference* to a manifest is either a tag or the manifest's digest.

use std::collections::BTreeSet;

use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::Url;

use super::client::OciClient;
use super::http::{Body, HttpRequest, HttpResponse};
use crate::base::{Error, Result, Sha256};

pub const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";

impl OciClient<'_> {
    /// Returns `None` if there is no such manifest.
    pub fn manifest(&self, reference: &str) -> Result<Option<Value>> {
        let request = HttpRequest::get(self.manifest_url(reference))
            .header("accept", format!("{MANIFEST_TYPE}, {INDEX_TYPE}"));
        let response = self.request(&request)?;
        if response.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        self.check_status("read from", &response)?;

        if let Some(stated) = response.header("docker-content-digest")
            && let Ok(stated) = stated.parse::<Sha256>()
            && stated != Sha256::of(&response.body)
        {
            return Err(self.digest_mismatch(&stated));
        }

        let manifest = serde_json::from_slice(&response.body).map_err(|cause| {
            let message = format!("`{}` sent a manifest that is not JSON: {cause}", self.host);
            Error::outside(message)
                .hint("check the URL")
                .caused_by(cause)
        })?;
        Ok(Some(manifest))
    }

    /// Uploads a manifest. Returns whether the registry has listed it as a referrer of its subject.
    pub fn put_manifest(&self, reference: &str, media_type: &str, body: &[u8]) -> Result<bool> {
        let response = self.request(&self.put_request(reference, media_type, body))?;
        self.check_status("publish to", &response)?;
        Ok(response.header("oci-subject").is_some())
    }

    /// Tags a manifest. A registry that supports conditional requests leaves an existing tag as it
    /// is, and that is not an error, so the caller has to check what the tag names afterwards.
    pub fn create_tag(&self, tag: &str, manifest: &[u8]) -> Result<()> {
        let request = self.put_request(tag, MANIFEST_TYPE, manifest);
        let response = self.request(&request.header("if-none-match", "*"))?;
        if response.status == StatusCode::PRECONDITION_FAILED {
            return Ok(());
        }
        self.check_status("publish to", &response)
    }

    pub fn tags(&self) -> Result<Vec<String>> {
        match self.list_all_pages(self.url("tags/list"), "tags")? {
            Err(refusal) if refusal.status == StatusCode::NOT_FOUND => Ok(Vec::new()),
            listed => listed.map_err(|refusal| self.refused("list", &refusal)),
        }
    }

    /// Every repository in the registry. Many public registries refuse to list them.
    pub fn catalog(&self) -> Result<Vec<String>> {
        let url = self.base.join("_catalog").unwrap_or(self.base.clone());
        let listed = self.list_all_pages(url, "repositories");
        let listed = listed.and_then(|names| names.map_err(|it| self.refused("list", &it)));
        listed.map_err(|mut error| {
            // An error with a cause is the network's, and no refusal.
            if error.cause.is_none() {
                error.message += "; where it has no catalogue, list `DEST/NAME`";
            }
            error
        })
    }

    /// Collects the strings under `key` from each page. The inner error is the registry's refusal.
    fn list_all_pages(&self, mut url: Url, key: &str) -> Result<Result<Vec<String>, HttpResponse>> {
        let mut names = BTreeSet::new();
        loop {
            let known = names.len();
            let response = self.request(&HttpRequest::get(url.clone()))?;
            if !response.status.is_success() {
                return Ok(Err(response));
            }
            if let Some(items) = response.json()[key].as_array() {
                names.extend(items.iter().filter_map(Value::as_str).map(str::to_owned));
            }

            // The header reads `<URL>; rel="next"`. Pages that add no name may never end.
            let link = response.header("link");
            let next = link.and_then(|link| link.split(['<', '>']).nth(1));
            match next.map(|next| self.base.join(next)) {
                Some(Ok(next)) if names.len() > known => url = next,
                _ => return Ok(Ok(Vec::from_iter(names))),
            }
        }
    }

    fn put_request(&self, reference: &str, media_type: &str, body: &[u8]) -> HttpRequest<'static> {
        HttpRequest::new(Method::PUT, self.manifest_url(reference))
            .body(media_type, Body::Bytes(body.to_vec()))
    }

    fn manifest_url(&self, reference: &str) -> Url {
        self.url(&format!("manifests/{reference}"))
    }
}

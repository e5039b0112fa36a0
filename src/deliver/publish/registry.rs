//! Publishes, lists and downloads versions in an OCI registry.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use super::artifact::{self, REFERRERS_TAG_PREFIX};
use super::destination::RegistryUrl;
use super::oci::{Body, OciClient, RemoteBlob};
use super::version::already_published;
use super::{Publication, PublishedVersion, VersionHeader};
use crate::base::{IoContext, Result};
use crate::context::Context;
use crate::model::files::Content;
use crate::model::report::Unit;

/// How long a competing publisher is given between its check of a tag and its write to it.
const RACE_WINDOW: Duration = Duration::from_millis(500);

/// A destination in a registry. Each image name has a repository of its own below the URL's path.
pub struct Registry<'a> {
    pub context: &'a Context,
    pub url: &'a RegistryUrl,
}

impl Registry<'_> {
    /// Registries allow no capital letters in a repository's name.
    fn repository(&self, name: &str) -> String {
        let repository = format!("{}/{}", self.url.path, name.to_lowercase());
        repository.trim_matches('/').to_owned()
    }

    fn client(&self, name: &str) -> Result<OciClient<'_>> {
        let repository = self.repository(name);
        OciClient::new(
            &self.context.net,
            &self.url.host,
            &repository,
            self.url.plain_http,
        )
    }

    /// The argument with which `envbuild pull` gets this version.
    pub fn reference(&self, name: &str, version: &str) -> String {
        format!(
            "oci://{}/{}:{version}",
            self.url.host,
            self.repository(name)
        )
    }

    /// Publishes a version, and returns whether the same image was already there.
    ///
    /// The tag is set last, so a version appears completely or not at all.
    pub fn publish(&self, publication: &Publication) -> Result<bool> {
        let mut client = self.client(publication.info.name.as_str())?;
        client.will_push = true;
        if check_tag(&client, publication)? {
            return Ok(true);
        }

        let content = publication.content;
        let report = &self.context.report;
        let bar = report.bar("uploading", Unit::Bytes, content.size);
        let image = File::open(publication.image).on("read", publication.image)?;
        let image = Body::File(Arc::new(image), 0..content.size);
        client.push_blob(&image, &content.sha256, Some(&*bar))?;
        drop(bar);
        let manifest = artifact::push_metadata(&client, publication)?;

        // Someone else may have published the version during the upload.
        if check_tag(&client, publication)? {
            return Ok(true);
        }
        (publication.confirm)()?;
        client.create_tag(publication.info.version.as_str(), &manifest)?;

        // Most registries cannot refuse a second write to a tag. A publisher that checked just
        // before this write has written too after a moment, and the loser can then be told.
        std::thread::sleep(RACE_WINDOW);
        check_tag(&client, publication)?;
        Ok(false)
    }

    /// Returns `None` if envbuild has published nothing under this version.
    pub fn header(&self, name: &str, version: &str) -> Result<Option<VersionHeader>> {
        artifact::fetch_header(&self.client(name)?, version)
    }

    /// The image that has this `content`, to be downloaded.
    pub fn image(&self, name: &str, content: Content) -> Result<RemoteBlob<'_>> {
        let client = self.client(name)?;
        Ok(RemoteBlob { client, content })
    }

    /// The versions below the path, and those of the path itself if it is one image's repository.
    pub fn list(&self) -> Result<Vec<PublishedVersion>> {
        let root = self.client("")?;
        let path_is_repository =
            !self.url.path.is_empty() && root.tags().is_ok_and(|tags| !tags.is_empty());
        let catalog = match root.catalog() {
            Ok(catalog) => catalog,
            Err(_) if path_is_repository => Vec::new(),
            Err(error) => return Err(error),
        };

        let mut listed = Vec::new();
        for repository in &catalog {
            if let Some(name) = self.name_in(repository) {
                listed.extend(list_repository(&self.client(name)?, name)?);
            }
        }
        if path_is_repository {
            let name = self.url.path.rsplit('/').next().unwrap_or_default();
            listed.extend(list_repository(&root, name)?);
        }
        Ok(listed)
    }

    /// The image name that a repository stands for, if it is below the path.
    fn name_in<'r>(&self, repository: &'r str) -> Option<&'r str> {
        if self.url.path.is_empty() {
            return Some(repository);
        }
        repository.strip_prefix(&self.url.path)?.strip_prefix('/')
    }
}

/// Returns whether the version's tag exists, and fails if it names another image.
fn check_tag(client: &OciClient, publication: &Publication) -> Result<bool> {
    let Some(manifest) = client.manifest(publication.info.version.as_str())? else {
        return Ok(false);
    };
    if artifact::image_layer(&manifest) != Some(publication.content) {
        return Err(already_published(publication.info));
    }
    Ok(true)
}

fn list_repository(client: &OciClient, name: &str) -> Result<Vec<PublishedVersion>> {
    let mut listed = Vec::new();
    for tag in client.tags()? {
        if !tag.starts_with(REFERRERS_TAG_PREFIX)
            && let Some(header) = artifact::fetch_header(client, &tag)?
        {
            listed.push(header.to_listed(name, &tag));
        }
    }
    Ok(listed)
}

//! Publishes to an OCI registry, in uenv's layout: `REPO/NAME:VERSION` is an artifact with one layer, the image.
//!
//! The receipt, its signature, the lock and the SBOM are a referrer. The image's manifest also names the first two by
//! digest, so a tag leads to one publisher's files alone, also where a registry does not list referrers.

use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use serde_json::{Value, json};

use super::{
    LOCK, Listed, Publication, RECEIPT, SBOM, SIGNATURE, VersionHeader, already_published,
};
use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::Context;
use crate::deliver::publish::oci::{Client, INDEX, MANIFEST};
use crate::formats::squashfs::Reader;
use crate::model::files::Content;
use crate::model::image::UENV;
use crate::model::report::Unit;

const ARTIFACT: &str = "application/x-squashfs";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const TITLE: &str = "org.opencontainers.image.title";
const ATTACHMENTS: &str = "application/vnd.envbuild.attachments.v1";
const RECEIPT_KEY: &str = "envbuild.receipt";
const SIGNATURE_KEY: &str = "envbuild.signature";

pub struct Registry<'a> {
    pub context: &'a Context,
    pub host: &'a str,
    pub path: &'a str,
    pub plain_http: bool,
}

fn descriptor(media_type: &str, content: Content) -> Value {
    json!({ "mediaType": media_type, "digest": content.sha256.tagged(), "size": content.size })
}

fn titled(mut descriptor: Value, title: &str) -> Value {
    descriptor["annotations"][TITLE] = title.into();
    descriptor
}

fn push_bytes(client: &Client, media_type: &str, bytes: &[u8]) -> Result<Value> {
    let content = Content::of(bytes);
    client
        .push_blob(&mut Cursor::new(bytes), content, None)
        .map(|()| descriptor(media_type, content))
}

fn manifest(client: &Client, artifact_type: &str, layers: Vec<Value>) -> Result<Value> {
    let config = push_bytes(client, "application/vnd.oci.empty.v1+json", b"{}")?;
    Ok(
        json!({ "schemaVersion": 2, "mediaType": MANIFEST, "artifactType": artifact_type, "config": config, "layers": layers }),
    )
}

fn image_layer(manifest: &Value) -> Option<Content> {
    let layer = Some(&manifest["layers"][0]).filter(|_| manifest["artifactType"] == ARTIFACT)?;
    Some(Content {
        sha256: layer["digest"].as_str()?.parse().ok()?,
        size: layer["size"].as_u64()?,
    })
}

/// The folder `meta` as oras packs one, which uenv pulls to learn an image's views.
fn uenv_meta(client: &Client, image: &Path) -> Result<Value> {
    let uenv = Reader::open(image)?.read(UENV)?;
    let pack = || {
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(
            Vec::new(),
            flate2::Compression::default(),
        ));
        for (path, kind, mode, bytes) in [
            ("meta", tar::EntryType::Directory, 0o755, &[][..]),
            (UENV, tar::EntryType::Regular, 0o644, &uenv),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(bytes.len() as u64);
            tar.append_data(&mut header, path, bytes)?;
        }
        tar.into_inner()?.finish()
    };
    let mut layer = titled(
        push_bytes(client, &format!("{LAYER}+gzip"), &pack().on("pack", UENV)?)?,
        "meta",
    );
    layer["annotations"]["io.deis.oras.content.unpack"] = "true".into();
    manifest(client, "uenv/meta", vec![layer])
}

/// Where a registry does not list referrers, they go in an index under a tag made of the subject's digest.
fn attach(client: &Client, subject: Content, referrers: [Value; 2]) -> Result<()> {
    let (mut listed, mut is_native) = (Vec::new(), true);
    for mut referrer in referrers {
        referrer["subject"] = descriptor(MANIFEST, subject);
        let body = referrer.to_string().into_bytes();
        is_native &= client.put_manifest(&Sha256::of(&body).tagged(), MANIFEST, &body, false)?;
        let mut entry = descriptor(MANIFEST, Content::of(&body));
        entry["artifactType"] = referrer["artifactType"].take();
        listed.push(entry);
    }
    if !is_native {
        let index = json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": listed });
        client.put_manifest(
            &format!("sha256-{}", subject.sha256),
            INDEX,
            index.to_string().as_bytes(),
            false,
        )?;
    }
    Ok(())
}

impl Registry<'_> {
    /// A repository's name has no capitals.
    fn repository(&self, name: &str) -> String {
        format!("{}/{}", self.path, name.to_lowercase())
            .trim_matches('/')
            .to_owned()
    }

    fn client(&self, name: &str) -> Result<Client<'_>> {
        Client::new(
            &self.context.net,
            self.host,
            &self.repository(name),
            self.plain_http,
        )
    }

    pub fn reference(&self, name: &str, version: &str) -> String {
        format!("oci://{}/{}:{version}", self.host, self.repository(name))
    }

    /// Returns whether these very bytes were there before. The tag is set last, so a version appears whole.
    pub fn publish(&self, publication: &Publication) -> Result<bool> {
        let (client, tag) = (
            self.client(publication.info.name.as_str())?,
            publication.info.version.as_str(),
        );
        let is_there = || match client.manifest(tag)? {
            Some(theirs) if image_layer(&theirs) != Some(publication.content) => {
                Err(already_published(publication.info))
            }
            found => Ok(found.is_some()),
        };
        if is_there()? {
            return Ok(true);
        }
        let bar = self
            .context
            .report
            .bar("uploading", Unit::Bytes, publication.content.size);
        client.push_blob(
            &mut File::open(publication.image).on("read", publication.image)?,
            publication.content,
            Some(&*bar),
        )?;
        let mut own = manifest(
            &client,
            ARTIFACT,
            vec![titled(
                descriptor(LAYER, publication.content),
                "store.squashfs",
            )],
        )?;
        own["annotations"]["org.opencontainers.image.created"] =
            json!(publication.receipt.published);
        let mut layers = Vec::new();
        for (name, media_type, key) in [
            (RECEIPT, "application/json", Some(RECEIPT_KEY)),
            (SIGNATURE, "text/plain", Some(SIGNATURE_KEY)),
            (LOCK, "application/toml", None),
            (SBOM, "application/vnd.cyclonedx+json", None),
        ] {
            let Some(bytes) = publication.files.get(name) else {
                continue;
            };
            layers.push(titled(push_bytes(&client, media_type, bytes)?, name));
            key.into_iter()
                .for_each(|key| own["annotations"][key] = Sha256::of(bytes).tagged().into());
        }
        let body = own.to_string().into_bytes();
        let subject = Content::of(&body);
        client.put_manifest(&subject.sha256.tagged(), MANIFEST, &body, false)?;
        attach(
            &client,
            subject,
            [
                manifest(&client, ATTACHMENTS, layers)?,
                uenv_meta(&client, publication.image)?,
            ],
        )?;

        if is_there()? {
            return Ok(true);
        }
        client.put_manifest(tag, MANIFEST, &body, true)?;
        // Most registries cannot refuse a second writer. One that looked just before this write is done by now.
        std::thread::sleep(std::time::Duration::from_millis(500));
        is_there().map(|_| false)
    }

    fn header_of(client: &Client, version: &str) -> Result<Option<VersionHeader>> {
        let Some(manifest) = client.manifest(version)? else {
            return Ok(None);
        };
        let blob = |key: &str| {
            manifest["annotations"][key]
                .as_str()?
                .parse()
                .ok()
                .map(|digest| client.small_blob(&digest))
        };
        let (Some(content), Some(receipt)) = (image_layer(&manifest), blob(RECEIPT_KEY)) else {
            return Ok(None);
        };
        Ok(Some(VersionHeader {
            receipt: receipt?,
            signature: blob(SIGNATURE_KEY).transpose()?,
            size: content.size,
            sha256: Some(content.sha256),
        }))
    }

    /// `None` if envbuild has published nothing under this version.
    pub fn header(&self, name: &str, version: &str) -> Result<Option<VersionHeader>> {
        Self::header_of(&self.client(name)?, version)
    }

    pub fn download(&self, name: &str, content: Content, file: &File, path: &Path) -> Result<()> {
        let bar = self.context.report.bar(name, Unit::Bytes, content.size);
        self.client(name)?.pull_blob(content, file, path, &*bar)
    }

    /// The versions below the path, or of the path itself if it is one image's repository.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let own = self.client("")?;
        let has_tags = !self.path.is_empty() && own.tags().is_ok_and(|tags| !tags.is_empty());
        let catalog = own.catalog().or_else(|error| match has_tags {
            true => Ok(Vec::new()),
            false => Err(Error {
                message: error.message + "; where it has no catalogue, list `DEST/NAME`",
                ..error
            }),
        })?;
        let names = catalog.iter().filter_map(|repository| match self.path {
            "" => Some(repository.as_str()),
            path => repository.strip_prefix(path)?.strip_prefix('/'),
        });
        let mut listed = Vec::new();
        for name in names.chain(has_tags.then_some("")) {
            let client = self.client(name)?;
            let shown = if name.is_empty() {
                self.path.rsplit('/').next().unwrap_or_default()
            } else {
                name
            };
            for tag in client
                .tags()?
                .iter()
                .filter(|tag| !tag.starts_with("sha256-"))
            {
                listed.extend(
                    Self::header_of(&client, tag)?.and_then(|header| header.listed(shown, tag)),
                );
            }
        }
        Ok(listed)
    }
}

//! `publish`: passes an image through the gate, and copies it to a directory or a registry.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Subject;
use super::sbom::{bill_of_materials, licenses};
use crate::base::serialize::{json, lossy_path};
use crate::base::time::now;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::deliver::publish::registry::Registry;
use crate::deliver::publish::{self, Destination, Publication, directory, gate, signing};
use crate::deliver::smoke::{Journal, Stack};
use crate::model::files::Content;
use crate::model::manifest::Name;
use crate::model::receipt::Waiver;

pub struct PublishOptions<'a> {
    pub to: Destination,
    /// The reason for publishing although some tests could not run.
    pub without_device: Option<&'a str>,
    /// A minisign secret key to sign with.
    pub key: Option<&'a Path>,
    pub ask_password: &'a dyn Fn() -> Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Published {
    /// The image's digest.
    pub image: String,
    pub name: Name,
    pub version: Name,
    /// The image's file, or its reference in a registry.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    pub already_published: bool,
    pub waiver: Option<Waiver>,
}

pub fn publish(
    context: &Context,
    subject: &Subject,
    options: &PublishOptions,
) -> Result<Published> {
    if options.without_device.map(str::trim) == Some("") {
        return Err(Error::usage("`--without-device` needs a reason")
            .hint("say why the image was not tested on a GPU"));
    }
    // The password is asked for now, and not after the wait for a large image to be hashed.
    let key = match options.key {
        Some(path) => Some(signing::secret_key(path, options.ask_password)?),
        None => None,
    };

    let image = &subject.image;
    let content = Content {
        sha256: image.verify()?,
        size: image.size,
    };
    let (info, lock) = image.info_and_lock()?;
    subject.warn_if_outdated(context, &info);
    let stack = Stack::of_image(image)?;
    let journal = Journal::of(context, image, content.sha256)?;
    let admit = || {
        let entries = journal.entries()?;
        gate::admit(
            image,
            &content.sha256,
            &stack,
            &entries,
            options.without_device,
        )
    };
    let mut receipt = admit()?;
    receipt.site_files = image.site_files(&content.sha256)?;
    receipt.source_builds = image.source_builds()?;
    receipt.published = Some(now());

    let name = info.name.as_str();
    let version = info.version.as_str();
    let licenses = licenses(context, &lock, info.licenses.clone())?;
    let sbom = bill_of_materials(name, Some((version, content.sha256)), &lock, &licenses);
    let mut files = BTreeMap::from([
        (publish::RECEIPT, json(&receipt).into_bytes()),
        (publish::LOCK, lock.render().into_bytes()),
        (publish::SBOM, json(&sbom).into_bytes()),
    ]);
    if let Some(key) = &key {
        // The receipt holds the image's digest, so one signature covers the image and its tests.
        let comment = format!("{name}:{version} {}", receipt.image);
        let signature = signing::sign(key, &files[publish::RECEIPT], &comment)?;
        files.insert(publish::SIGNATURE, signature);
    }
    let publication = Publication {
        image: &image.path,
        content,
        info: &info,
        receipt: &receipt,
        files,
        confirm: &|| admit().map(drop),
    };

    let (already_published, path) = upload(context, &publication, &options.to)?;
    if already_published && key.is_some() {
        context.report.warn(
            "a published version never changes, so it keeps the signature that it has, or none",
        );
    }
    Ok(Published {
        image: receipt.image,
        name: info.name,
        version: info.version,
        path,
        already_published,
        waiver: receipt.waiver,
    })
}

/// Returns whether this version was there already, and its path or reference.
fn upload(
    context: &Context,
    publication: &Publication,
    destination: &Destination,
) -> Result<(bool, PathBuf)> {
    let name = publication.info.name.as_str();
    let version = publication.info.version.as_str();
    match destination {
        Destination::Directory(dir) => {
            let was_there = directory::publish(publication, dir, &*context.report)?;
            Ok((was_there, directory::image_path(dir, name, version)))
        }
        Destination::Registry(url) => {
            let registry = Registry { context, url };
            let was_there = registry.publish(publication)?;
            Ok((was_there, registry.reference(name, version).into()))
        }
    }
}

//! `publish` and `list`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Subject;
use crate::base::serialize::{json, lossy_path};
use crate::base::sort::numbers_in;
use crate::base::time::now;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::deliver::publish::registry::Registry;
use crate::deliver::publish::{self, Destination, Listed, Publication, directory, gate, signing};
use crate::model::files::Content;
use crate::model::manifest::Name;
use crate::model::receipt::{Receipt, Waiver};
use crate::ops::describe::sbom;

pub struct Options<'a> {
    pub to: Destination,
    pub without_device: Option<&'a str>,
    pub key: Option<&'a Path>,
    pub ask_password: &'a dyn Fn() -> Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Published {
    pub image: String,
    pub name: Name,
    pub version: Name,
    /// The image's file, or its reference in a registry.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    pub already_published: bool,
    pub waiver: Option<Waiver>,
}

pub fn publish(context: &Context, subject: &Subject, options: &Options) -> Result<Published> {
    if options
        .without_device
        .is_some_and(|reason| reason.trim().is_empty())
    {
        return Err(Error::usage("`--without-device` needs a reason")
            .hint("say why the image was not tested on a GPU"));
    }
    let key = options
        .key
        .map(|path| signing::secret_key(path, options.ask_password))
        .transpose()?;
    let image = &subject.image;
    let content = Content {
        sha256: image.verify()?,
        size: image.size,
    };
    let (info, lock) = image.info_and_lock()?;
    subject.warn_if_outdated(context, &info);
    let receipt = Receipt {
        published: Some(now()),
        ..gate::admit(image, &content.sha256, &info, options.without_device)?
    };

    let (name, version) = (info.name.as_str(), info.version.as_str());
    let mut files = BTreeMap::from([
        (publish::RECEIPT, json(&receipt).into_bytes()),
        (publish::LOCK, lock.render().into_bytes()),
        (
            publish::SBOM,
            json(&sbom(name, Some(version), Some(content.sha256), &lock)).into_bytes(),
        ),
    ]);
    if let Some(key) = &key {
        let comment = format!("{name}:{version} {}", receipt.image);
        files.insert(
            publish::SIGNATURE,
            signing::sign(key, &files[publish::RECEIPT], &comment)?,
        );
    }
    let publication = Publication {
        image: &image.path,
        content,
        info: &info,
        receipt: &receipt,
        files,
    };
    let (already_published, path) = match &options.to {
        Destination::Folder(to) => (
            directory::publish(&publication, to)?,
            directory::image_path(to, name, version),
        ),
        Destination::Registry {
            host,
            path,
            plain_http,
        } => {
            let registry = Registry {
                context,
                host,
                path,
                plain_http: *plain_http,
            };
            (
                registry.publish(&publication)?,
                registry.reference(name, version).into(),
            )
        }
    };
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

pub fn list(context: &Context, place: &Destination) -> Result<Vec<Listed>> {
    let mut listed = match place {
        Destination::Folder(folder) => directory::list(folder)?,
        Destination::Registry {
            host,
            path,
            plain_http,
        } => Registry {
            context,
            host,
            path,
            plain_http: *plain_http,
        }
        .list()?,
    };
    listed.sort_by_cached_key(|one| {
        (
            one.name.clone(),
            numbers_in(&one.version),
            one.version.clone(),
        )
    });
    Ok(listed)
}

//! What `inspect`, `why`, `diff` and `sbom` look at: an image, a lock's file, or an environment's lock.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::Subject;
use crate::base::fs::read_optional;
use crate::base::span::SourceFile;
use crate::base::{Error, Result, Sha256};
use crate::context::Context;
use crate::context::project::{self, LockState};
use crate::formats::image::Image;
use crate::formats::squashfs::Reader;
use crate::model::image::{ImageInfo, MANIFEST};
use crate::model::receipt::Receipt;
use crate::model::{Lock, Manifest};
use crate::ops::describe::{Change, changes, differences};

pub struct Described {
    pub name: String,
    pub lock: Lock,
    pub image: Option<(Image, ImageInfo)>,
    /// The manifest, if the lock is an environment's.
    manifest: Option<Manifest>,
}

/// Which form of an environment a question is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Prefer {
    /// Its image if it has one, else its lock.
    Image,
    Lock,
    /// Its lock, or with none just what it asks for.
    Anything,
}

impl Described {
    pub fn find(context: &Context, argument: Option<&Path>, prefer: Prefer) -> Result<Self> {
        if let Some(path) = argument.filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "lock")
        }) {
            let missing = || {
                Error::usage(format!("there is no lock `{}`", path.display()))
                    .hint("check the path")
            };
            let lock = Lock::parse(&SourceFile::new(
                path,
                &read_optional(path)?.ok_or_else(missing)?,
            ))?;
            return Ok(Self {
                name: path
                    .file_stem()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into(),
                lock,
                image: None,
                manifest: None,
            });
        }
        if Subject::as_image(argument).is_some() {
            return Self::of_image(Subject::find(context, argument)?.image);
        }
        let environment = project::find(argument, &*context.report)?;
        if prefer == Prefer::Image && environment.image_path().is_file() {
            let subject = Subject {
                image: Image::open(&environment.image_path())?,
                environment: Some(environment),
            };
            subject.warn_if_outdated(context, &subject.image.info()?);
            return Self::of_image(subject.image);
        }
        let lock = match environment.lock_state()? {
            LockState::Missing if prefer == Prefer::Anything => {
                context.report.warn(&format!(
                    "`{}` has no lock, so its packages are not compared",
                    environment.stem
                ));
                Lock::new(&environment.manifest, environment.inputs()?, Vec::new())
            }
            _ => environment.fresh_lock()?,
        };
        Ok(Self {
            name: environment.manifest.name.to_string(),
            lock,
            image: None,
            manifest: Some(environment.manifest),
        })
    }

    fn of_image(image: Image) -> Result<Self> {
        let (info, lock) = image.info_and_lock()?;
        Ok(Self {
            name: info.name.to_string(),
            lock,
            image: Some((image, info)),
            manifest: None,
        })
    }

    /// The merged manifest, unless only a lock's file was given.
    fn manifest_text(&self) -> Result<Option<String>> {
        let Some((image, _)) = &self.image else {
            return Ok(self.manifest.as_ref().map(Manifest::portable));
        };
        let held = Reader::open(&image.path)?.read(MANIFEST)?;
        Ok(Some(Manifest::restate(
            &String::from_utf8_lossy(&held),
            &self.name,
        )))
    }

    /// The image's digest, and the receipt for those bytes if there is one.
    pub fn digest_and_receipt(&self) -> Result<Option<(Sha256, Option<Receipt>)>> {
        let Some((image, _)) = &self.image else {
            return Ok(None);
        };
        let (digest, receipt) = (image.verify()?, image.receipt()?);
        Ok(Some((
            digest,
            receipt.filter(|receipt| receipt.image == digest.tagged()),
        )))
    }
}

#[derive(Serialize)]
pub struct Difference {
    /// In the manifests, or for a lock's file in what it was solved for.
    pub settings: Vec<Change>,
    pub changes: Vec<Change>,
}

fn flatten(key: String, value: &toml::Value, into: &mut BTreeMap<String, (String, ())>) {
    match value {
        toml::Value::Table(table) => table
            .iter()
            .for_each(|(name, value)| flatten(format!("{key}.{name}"), value, into)),
        other => drop(into.insert(
            key[1..].to_owned(),
            (other.as_str().map_or(other.to_string(), str::to_owned), ()),
        )),
    }
}

pub fn diff(sides: [&Described; 2]) -> Result<Difference> {
    let manifests = [sides[0].manifest_text()?, sides[1].manifest_text()?];
    let has_manifests = manifests.iter().all(Option::is_some);
    let settings =
        [(sides[0], &manifests[0]), (sides[1], &manifests[1])].map(|(side, manifest)| {
            let mut settings = BTreeMap::new();
            match manifest
                .as_ref()
                .filter(|_| has_manifests)
                .and_then(|text| text.parse().ok())
            {
                Some(table) => flatten(String::new(), &toml::Value::Table(table), &mut settings),
                None => settings.extend(
                    side.lock
                        .inputs
                        .lines()
                        .map(|(key, line)| (key.to_owned(), (line.to_owned(), ()))),
                ),
            }
            settings
        });
    let has_packages = sides.iter().all(|side| !side.lock.packages.is_empty());
    let changes = if has_packages {
        changes(&sides[0].lock, &sides[1].lock)
    } else {
        Vec::new()
    };
    Ok(Difference {
        settings: differences(settings, String::clone),
        changes,
    })
}

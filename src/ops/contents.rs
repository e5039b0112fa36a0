//! The argument of `inspect`, `why`, `diff` and `sbom`: an image, a lock file or an environment.

use std::path::{Path, PathBuf};

use super::Subject;
use super::run::warn_about_standing;
use crate::base::fs::read_optional;
use crate::base::span::SourceFile;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::project::{self, Environment, LockState};
use crate::formats::image::Image;
use crate::formats::squashfs::Reader;
use crate::model::image::{ImageInfo, MANIFEST};
use crate::model::{Lock, Manifest};

/// A set of packages, and where it was read from.
pub struct Contents {
    pub name: String,
    pub lock: Lock,
    pub image: Option<(Image, ImageInfo)>,
    /// The manifest, if the lock is an environment's.
    manifest: Option<Manifest>,
    /// Where that environment has its image, once it is built.
    pub image_path: Option<PathBuf>,
}

/// What to read when the argument names an environment.
#[derive(Clone, Copy, PartialEq)]
pub enum Prefer {
    /// Its image if it has been built, and otherwise its lock.
    Image,
    Lock,
    /// Its lock, or just its manifest if it has never been locked.
    LockOrManifest,
}

impl Contents {
    pub fn find(context: &Context, argument: Option<&Path>, prefer: Prefer) -> Result<Self> {
        if let Some(path) = argument
            && path.extension() == Some("lock".as_ref())
        {
            return Self::of_lock_file(path);
        }
        if Subject::image_path(argument).is_some() {
            let image = Subject::find(context, argument)?.image;
            warn_about_standing(context, &image.path);
            return Self::of_image(image);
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
        Self::of_environment(context, environment, prefer)
    }

    fn of_lock_file(path: &Path) -> Result<Self> {
        let Some(text) = read_optional(path)? else {
            let message = format!("there is no lock `{}`", path.display());
            return Err(Error::usage(message).hint("check the path"));
        };
        let stem = path.file_stem().unwrap_or_default();
        Ok(Self {
            name: stem.to_string_lossy().into(),
            lock: Lock::parse(&SourceFile::new(path, &text))?,
            image: None,
            manifest: None,
            image_path: None,
        })
    }

    fn of_image(image: Image) -> Result<Self> {
        let (info, lock) = image.info_and_lock()?;
        Ok(Self {
            name: info.name.to_string(),
            lock,
            image: Some((image, info)),
            manifest: None,
            image_path: None,
        })
    }

    fn of_environment(context: &Context, environment: Environment, prefer: Prefer) -> Result<Self> {
        let lock = match environment.lock_state()? {
            LockState::Missing if prefer == Prefer::LockOrManifest => {
                let stem = &environment.stem;
                let warning = format!("`{stem}` has no lock, so its packages are not compared");
                context.report.warn(&warning);
                Lock::new(&environment.manifest, environment.inputs()?, Vec::new())
            }
            _ => environment.fresh_lock()?,
        };
        Ok(Self {
            name: environment.manifest.name.to_string(),
            lock,
            image: None,
            image_path: Some(environment.image_path()),
            manifest: Some(environment.manifest),
        })
    }

    /// The manifest with all that it extends merged in, or `None` if only a lock file was given.
    pub fn manifest_text(&self) -> Result<Option<String>> {
        let Some((image, _)) = &self.image else {
            return Ok(self.manifest.as_ref().map(Manifest::canonical));
        };
        let stored = Reader::open(&image.path)?.read(MANIFEST)?;
        let stored = String::from_utf8_lossy(&stored);
        Ok(Some(Manifest::canonicalize(&stored, &self.name)))
    }
}

//! The image that a command is about, given as a file or through its environment.

use std::path::{Path, PathBuf};

use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::project::{self, Environment, LockState};
use crate::deliver::publish::directory::{self, IMAGE_NAME};
use crate::formats::image::{self, Image};
use crate::model::image::ImageInfo;

pub struct Subject {
    pub image: Image,
    pub environment: Option<Environment>,
}

impl Subject {
    /// The image's file, unless the argument names an environment.
    pub fn as_image(argument: Option<&Path>) -> Option<PathBuf> {
        argument.and_then(|path| {
            let named_so = path
                .extension()
                .is_some_and(|extension| extension == "sqfs" || extension == "squashfs");
            let published = Some(path.join(IMAGE_NAME)).filter(|inside| inside.is_file());
            published.or_else(|| (named_so || image::is_squashfs(path)).then(|| path.to_owned()))
        })
    }

    /// `argument` is an image, the folder of a published version, or what names an environment.
    pub fn find(context: &Context, argument: Option<&Path>) -> Result<Self> {
        let (path, environment) = match Self::as_image(argument) {
            Some(path) => (path, None),
            None => {
                let versions = argument
                    .filter(|path| path.is_dir() && !path.with_extension("toml").exists())
                    .and_then(|folder| Some((folder, directory::list(folder).ok()?)));
                if let Some((folder, [.., last])) = versions
                    .as_ref()
                    .map(|(folder, versions)| (folder, &versions[..]))
                {
                    let named = if folder.ends_with(&last.name) {
                        folder.to_path_buf()
                    } else {
                        folder.join(&last.name)
                    };
                    return Err(Error::usage(format!(
                        "`{}` holds published versions, and is none itself",
                        folder.display()
                    ))
                    .hint(format!(
                        "name one, such as `{}`",
                        named.join(&last.version).display()
                    )));
                }
                let environment = project::find(argument, &*context.report)?;
                (environment.image_path(), Some(environment))
            }
        };
        if !path.is_file() {
            let hint = match &environment {
                Some(environment) => format!("run `envbuild build {}`", environment.argument()),
                None => "check the path; `envbuild build` prints where it puts an image".to_owned(),
            };
            return Err(
                Error::usage(format!("there is no image at `{}`", path.display())).hint(hint),
            );
        }
        Ok(Self {
            image: Image::open(&path)?,
            environment,
        })
    }

    /// Warns if the environment has changed since its image was built.
    pub fn warn_if_outdated(&self, context: &Context, info: &ImageInfo) {
        let Some(environment) = &self.environment else {
            return;
        };
        let manifest = &environment.manifest;
        let is_current = match environment.lock_state() {
            Ok(LockState::Fresh(lock)) => {
                crate::make::assemble::identity(manifest, &lock.with_site_of(manifest))
                    .is_ok_and(|id| id == info.id)
            }
            _ => false,
        };
        if !is_current {
            let (image, argument) = (self.image.path.display(), environment.argument());
            context.report.warn(&format!(
                "`{image}` is older than its manifest or lock; `envbuild up {argument}` renews it"
            ));
        }
    }
}

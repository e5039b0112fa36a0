//! The image that a command is about, given as a file or through its environment.

use std::path::{Path, PathBuf};

use crate::base::sort::numbers_in;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::project::{self, Environment, LockState};
use crate::deliver::publish::{directory, standing};
use crate::formats::image::{self, Image};
use crate::make::assemble::image_id;
use crate::model::image::{IMAGE_NAME, ImageInfo};

pub struct Subject {
    pub image: Image,
    /// `None` if the image was given as a file.
    pub environment: Option<Environment>,
}

impl Subject {
    /// The image's file, or `None` if the argument names an environment.
    pub fn image_path(argument: Option<&Path>) -> Option<PathBuf> {
        let path = argument?;
        let published = directory::image_named(path);
        if published.is_some() && (path.join(IMAGE_NAME).is_file() || !names_environment(path)) {
            return published;
        }
        // The extension counts too, so that a missing image is not called a missing manifest.
        let is_image = image::has_image_extension(path) || image::is_squashfs(path);
        is_image.then(|| path.to_owned())
    }

    /// `argument` is an image, a published version, or an environment.
    pub fn find(context: &Context, argument: Option<&Path>) -> Result<Self> {
        if let Some(path) = Self::image_path(argument) {
            return Self::open(&path, None);
        }
        if let Some(path) = argument {
            refuse_directory_of_versions(path)?;
        }
        let environment = project::find(argument, &*context.report)?;
        Self::open(&environment.image_path(), Some(environment))
    }

    fn open(path: &Path, environment: Option<Environment>) -> Result<Self> {
        if !path.is_file() {
            let hint = match &environment {
                Some(environment) => format!("run `envbuild build {}`", environment.argument()),
                None => "check the path; `envbuild build` prints where it puts an image".to_owned(),
            };
            let message = format!("there is no image at `{}`", path.display());
            return Err(Error::usage(message).hint(hint));
        }
        let image = Image::open(path)?;
        Ok(Self { image, environment })
    }

    /// Warns if the environment has changed since its image was built.
    pub fn warn_if_outdated(&self, context: &Context, info: &ImageInfo) {
        let Some(environment) = &self.environment else {
            return;
        };
        let manifest = &environment.manifest;
        if let Ok(LockState::Fresh(lock)) = environment.lock_state()
            && image_id(manifest, &lock.with_site_of(manifest))
                .is_ok_and(|id| info.id.starts_with(&id))
        {
            return;
        }
        let image = self.image.path.display();
        let argument = environment.argument();
        context.report.warn(&format!(
            "`{image}` is older than its manifest or lock; `envbuild up {argument}` renews it"
        ));
    }
}

/// With `mcdc.toml` beside the directory `mcdc`, the environment is meant.
fn names_environment(path: &Path) -> bool {
    path.with_extension("toml").exists()
}

/// Helps a user who gave `/shared/images/mcdc` for `/shared/images/mcdc/1`.
pub(super) fn refuse_directory_of_versions(dir: &Path) -> Result<()> {
    if !dir.is_dir() || names_environment(dir) {
        return Ok(());
    }
    standing::default_version(dir)?;
    let mut versions = directory::list(dir).unwrap_or_default();
    versions.sort_by_key(|it| (it.standing.notice().is_none(), numbers_in(&it.version)));
    let Some(last) = versions.last() else {
        return Ok(());
    };
    let mut example = dir.to_owned();
    if !dir.ends_with(&last.name) {
        example.push(&last.name);
    }
    example.push(&last.version);

    let dir = dir.display();
    let message = format!("`{dir}` holds published versions, and is none itself");
    Err(Error::usage(message).hint(format!("name one, such as `{}`", example.display())))
}

//! One end of a bisection: a lock, and the manifest that it goes with.
//!
//! An environment has both. An image's manifest lacks the paths and URLs of the machine that built
//! it, and a lock file has only what it was solved for. They borrow the rest from an environment.

use std::path::{Path, PathBuf};

use super::restore::Restorer;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::project::{self, Environment, find_manifest};
use crate::formats::image::Image;
use crate::model::Lock;
use crate::model::lock::Package;
use crate::model::manifest::parts::Parts;
use crate::model::report::Reporter;
use crate::ops::contents::{Contents, Prefer};
use crate::ops::subject::{Subject, refuse_directory_of_versions};

/// What an argument names.
pub struct Given {
    /// The argument, in backticks.
    pub label: String,
    pub name: String,
    pub lock: Lock,
    pub image: Option<Image>,
    pub environment: Option<Environment>,
}

pub struct End {
    pub label: String,
    pub parts: Parts,
    pub lock: Lock,
    /// An end that is an image is tested as it is.
    pub image: Option<Image>,
    /// The packages whose local files are gone, as those of a source tree that has been edited. All
    /// trials have the other end's.
    pub borrowed: Vec<String>,
}

impl End {
    /// Takes the `borrowed` packages from the other end.
    pub fn borrow_from(&mut self, other: &Self, report: &dyn Reporter) -> Result<()> {
        for name in &self.borrowed {
            let problem = format!(
                "the local files that {} has `{name}` from are not here",
                self.label
            );
            let is_it = |package: &Package| package.name == *name;
            let theirs = other.lock.packages.iter().find(|it| is_it(it));
            let Some(theirs) = theirs.filter(|_| !other.borrowed.contains(name)) else {
                return Err(Error::usage(problem).hint(
                    "copy a wheel or an sdist into this directory; for a source tree or a patch, \
                     give an environment that has it as one of the ends",
                ));
            };
            report.warn(&format!(
                "{problem}, so every trial has that of {}",
                other.label
            ));
            self.lock.packages.retain(|package| !is_it(package));
            self.lock.packages.push(theirs.clone());
            for key in ["conda", "pypi"].map(|section| format!("{section}.{name}")) {
                self.parts.set(&key, other.parts.get(&key).cloned());
            }
        }
        Ok(())
    }
}

impl Given {
    pub fn find(context: &Context, argument: &Path) -> Result<Self> {
        let label = format!("`{}`", argument.display());
        let is_lock = argument.extension() == Some("lock".as_ref());
        if is_lock || Subject::image_path(Some(argument)).is_some() {
            let contents = Contents::find(context, Some(argument), Prefer::Lock)?;
            return Ok(Self {
                label,
                name: contents.name,
                lock: contents.lock,
                image: contents.image.map(|(image, _)| image),
                environment: None,
            });
        }
        refuse_directory_of_versions(argument)?;
        let environment = project::find(Some(argument), &*context.report)?;
        Ok(Self {
            label,
            name: environment.stem.clone(),
            lock: environment.fresh_lock()?,
            image: None,
            environment: Some(environment),
        })
    }

    /// The path of the manifest that this end can borrow from: its own, else the project's of its
    /// name, else the other end's, else the project's default.
    pub fn lender(&self, other: &Self) -> Option<PathBuf> {
        let path_of = |end: &Self| Some(end.environment.as_ref()?.path.clone());
        let named = |end: &Self| find_manifest(Path::new(&end.name));
        let usable = |path: &PathBuf| Environment::load(path).is_ok();
        let candidates = [path_of(self), named(self), path_of(other), named(other)];
        let mut candidates = candidates.into_iter().flatten();
        candidates
            .find(usable)
            .or_else(|| project::default_path().filter(usable))
    }

    /// `dir` is for the files that have to be taken out of an image or the cache.
    pub fn to_end(&self, context: &Context, other: &Self, dir: &Path) -> Result<End> {
        let mut end = End {
            label: self.label.clone(),
            parts: Parts::default(),
            lock: self.lock.clone(),
            image: self.image.clone(),
            borrowed: Vec::new(),
        };
        if let Some(environment) = &self.environment {
            end.parts = environment.manifest.parts();
            return Ok(end);
        }

        let lender = self.lender(other).map(|path| Environment::load(&path));
        let lender = lender.transpose()?;
        let restorer = Restorer::new(context, &self.lock, lender.as_ref(), dir);
        (end.parts, end.borrowed) = match &self.image {
            Some(image) => restorer.for_image(image)?,
            None => restorer.for_lock(&self.label, other.image.as_ref())?,
        };
        Ok(end)
    }
}

//! Picks the one file of each chosen release.

use pep440_rs::Version;
use url::Url;

use super::resolver::Resolver;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::net::{display_url, in_parallel};
use crate::make::packages::pypi::Pin;
use crate::make::packages::pypi::index::{self, IndexFile};
use crate::model::PackageName;
use crate::model::files::Content;
use crate::model::lock::Archive;
use crate::model::target::Platform;

pub struct ChosenRelease<'a> {
    pub name: &'a PackageName,
    pub version: &'a str,
    pub index: Option<&'a str>,
    /// Take the sdist even if there is a wheel.
    pub sdist: bool,
    /// The file that an earlier lock chose for this release.
    pub kept: Option<&'a Archive>,
}

/// The version of a package that should have come from an index.
pub fn version_of<'a>(name: &PackageName, pin: &'a Pin) -> Result<&'a str> {
    pin.version.as_deref().ok_or_else(|| {
        Error::refused(format!(
            "`{name}` is required by its address, which cannot be locked"
        ))
        .hint(format!(
            "give `{name}` an entry in `[pypi]`, or list `build-requires` without the address"
        ))
    })
}

impl Resolver<'_> {
    pub fn choose_files(
        &self,
        wanted: &[ChosenRelease],
        platform: Platform,
    ) -> Result<Vec<Archive>> {
        let context = self.tools.context;
        let may_keep = self.previous.same_platform() && platform.arch == self.target.arch;
        let addressed = wanted
            .iter()
            .map(|wanted| Ok((wanted, self.tools.index(wanted.index)?)));
        in_parallel(
            &addressed.collect::<Result<Vec<_>>>()?,
            |(wanted, index)| match wanted.kept {
                Some(archive) if may_keep => Ok(archive.clone()),
                _ => wanted.choose(context, index, &platform),
            },
        )
    }
}

impl ChosenRelease<'_> {
    /// The wheel that fits best, else the sdist.
    fn best<'f>(&self, files: &'f [IndexFile], platform: &Platform) -> Option<&'f IndexFile> {
        let version: Version = self.version.parse().ok()?;
        let usable = |file: &&IndexFile| match file.name.ends_with(".whl") {
            true => !self.sdist && file.fit(platform).is_some(),
            false => true,
        };
        let release = files
            .iter()
            .filter(|file| file.version(self.name).as_ref() == Some(&version));
        release.filter(usable).max_by_key(|file| {
            (
                !file.yanked,
                file.fit(platform),
                !file.name.ends_with(".zip"),
                &file.name,
            )
        })
    }

    fn choose(&self, context: &Context, index: &Url, platform: &Platform) -> Result<Archive> {
        let files = index::files(context, index, self.name, |files| {
            self.best(files, platform).is_some()
        })?;
        let file = self.best(&files, platform).ok_or_else(|| {
            Error::refused(format!(
                "`{}` has no usable file for `{}` {}",
                display_url(index),
                self.name,
                self.version
            ))
            .hint("ask for another version of it")
        })?;
        let content = match (file.sha256, file.size) {
            (Some(sha256), Some(size)) => Content { sha256, size },
            // A plain HTML index gives no size, and may give no hash.
            (known, _) => {
                context
                    .obtain(&file.url(index)?, &file.name, known.as_ref())?
                    .1
            }
        };
        Ok(Archive::new(&file.name, content))
    }
}

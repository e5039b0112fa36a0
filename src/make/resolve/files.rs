//! Picks one file for each release. uv's solution names only versions.

use pep440_rs::Version;

use super::resolver::Resolver;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::net::{display_url, in_parallel, without_login};
use crate::context::store::Key;
use crate::make::packages::Remote;
use crate::make::packages::pypi::Pin;
use crate::make::packages::pypi::index::{self, IndexFile};
use crate::model::PackageName;
use crate::model::files::Content;
use crate::model::lock::Archive;
use crate::model::target::Platform;

/// A release on an index, whose file has yet to be picked.
pub struct ChosenRelease<'a> {
    pub name: &'a PackageName,
    pub version: &'a str,
    /// The index's name. `None` stands for the default one.
    pub index: Option<&'a str>,
    /// Whether to take the sdist even if there is a wheel.
    pub sdist_only: bool,
    /// The file that an earlier lock chose for this release.
    pub previous_file: Option<&'a Archive>,
}

/// The version of a package that should have come from an index.
pub fn pinned_version<'a>(name: &PackageName, pin: &'a Pin) -> Result<&'a str> {
    pin.version.as_deref().ok_or_else(|| {
        let message = format!("`{name}` is required by its URL, which cannot be locked");
        Error::refused(message).hint(format!(
            "give `{name}` an entry in `[pypi]`, or list `build-requires` without the URL"
        ))
    })
}

impl Resolver<'_> {
    /// Whether the target gets each release as an sdist. Unlike choosing, this downloads no file.
    pub fn come_as_sdists(&self, releases: &[ChosenRelease]) -> Result<Vec<bool>> {
        in_parallel(releases, |release| {
            if let Some(archive) = release
                .previous_file
                .filter(|_| self.previous.same_platform())
            {
                return Ok(!archive.is_wheel());
            }
            let index = self.tools.index(release.index)?;
            let files = index::files(self.tools.context, &index, release.name, |files| {
                release.best_file(files, &self.target).is_some()
            })?;
            let best = release.best_file(&files, &self.target);
            Ok(best.is_some_and(|file| !file.name.ends_with(".whl")))
        })
    }

    /// The best file of each release for `platform`, in the same order.
    pub fn choose_files(
        &self,
        releases: &[ChosenRelease],
        platform: Platform,
    ) -> Result<Vec<Archive>> {
        let context = self.tools.context;
        // The lock's files are for the target, and `platform` may be this machine's instead.
        let may_keep = self.previous.same_platform() && platform.arch == self.target.arch;

        let mut with_indexes = Vec::new();
        for release in releases {
            with_indexes.push((release, self.tools.index(release.index)?));
        }
        in_parallel(&with_indexes, |(release, index)| {
            match release.previous_file {
                Some(archive) if may_keep => Ok(archive.clone()),
                _ => release.choose_file(context, index, &platform),
            }
        })
    }
}

impl ChosenRelease<'_> {
    fn choose_file(
        &self,
        context: &Context,
        index: &Remote,
        platform: &Platform,
    ) -> Result<Archive> {
        let files = index::files(context, index, self.name, |files| {
            self.best_file(files, platform).is_some()
        })?;
        let Some(file) = self.best_file(&files, platform) else {
            let message = format!(
                "`{}` has no usable file for `{}` {}",
                display_url(&index.address()),
                self.name,
                self.version
            );
            return Err(Error::refused(message).hint("ask for another version of it"));
        };

        if let (Some(sha256), Some(size)) = (file.sha256, file.size) {
            return Ok(Archive::new(&file.name, Content { sha256, size }));
        }
        // An HTML page gives no size and may give no hash, so the file has to be downloaded.
        let url = file.url(&index.url)?;
        let address = without_login(&url);
        let key = Key::Unhashed {
            url: address.as_str(),
        };
        // Such a file may have been replaced, so what it last held serves only offline.
        let may_reuse = context.net.offline && url.scheme() != "file";
        let sha256 = file
            .sha256
            .or_else(|| context.store.memo(&key).filter(|_| may_reuse));

        let download = || context.download_unless_cached(&url, &file.name, sha256.as_ref());
        let (_, content) = index.access(download)?;
        if file.sha256.is_none() {
            context.store.remember(&key, &content.sha256)?;
        }
        Ok(Archive::new(&file.name, content))
    }

    /// The wheel that fits best, or else the sdist. A yanked file is the last resort.
    fn best_file<'f>(&self, files: &'f [IndexFile], platform: &Platform) -> Option<&'f IndexFile> {
        let version: Version = self.version.parse().ok()?;
        let is_usable = |file: &IndexFile| {
            let is_wheel = file.name.ends_with(".whl");
            !is_wheel || (!self.sdist_only && file.fit(platform).is_some())
        };
        files
            .iter()
            .filter(|file| file.version(self.name).as_ref() == Some(&version))
            .filter(|file| is_usable(file))
            .max_by_key(|file| {
                // The name breaks ties, so that the order on the page does not matter.
                let is_zip = file.name.ends_with(".zip");
                (!file.yanked, file.fit(platform), !is_zip, &file.name)
            })
    }
}

//! Brings locked archives into the store, several at a time, each checked against its hash.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use indicatif::DecimalBytes;
use url::Url;

use super::conda;
use super::pypi::index::{self, IndexFile};
use super::remote::Remote;
use super::tools::Tools;
use crate::base::text::count;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::net::{display_url, in_parallel};
use crate::model::PackageName;
use crate::model::lock::{Archive, Package, Source};
use crate::model::manifest::CondaSource;
use crate::model::manifest::pypi::DependencySource;
use crate::model::report::{Bar, Unit};

/// Where an archive comes from. The manifest and the user's configuration decide, not the lock.
enum ArchiveOrigin {
    Url(Url),
    /// A conda channel, and the archive's subdirectory there.
    Channel(Remote, String),
    /// A package index, whose page has the archive's URL.
    Index(Remote),
    File(PathBuf),
}

/// An archive that the store lacks.
struct MissingArchive<'a> {
    package: PackageName,
    archive: &'a Archive,
    origin: ArchiveOrigin,
}

impl Tools<'_> {
    /// Whether the store is sure to lack the package's archive. This hashes nothing, so it misses
    /// a damaged file.
    pub fn lacks(&self, package: &Package) -> bool {
        let store = &self.context.store;
        package
            .archive()
            .is_none_or(|archive| !store.may_have_blob(&archive.sha256))
    }

    /// The path of each package's archive, in the same order.
    pub fn fetch(&self, packages: &[&Package]) -> Result<Vec<PathBuf>> {
        self.fetch_each(packages, |_, path| Ok(path))
    }

    /// Calls `on_arrival` with each package's position and archive as soon as that is in the store.
    /// The downloads start in the order of `packages`, and the results have that order too.
    pub fn fetch_each<T: Send>(
        &self,
        packages: &[&Package],
        on_arrival: impl Fn(usize, PathBuf) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        // Finding an index's URL may need uv, which is best fetched before the threads start.
        let missing = packages
            .iter()
            .filter(|package| self.lacks(package))
            .map(|package| self.locate(package))
            .collect::<Result<Vec<_>>>()?;
        let bar = self.announce_downloads(&missing);

        // The thread pool hands out items in no fixed order, so each call takes the next in line.
        let next = AtomicUsize::new(0);
        let mut results = in_parallel(packages, |_| {
            let position = next.fetch_add(1, Ordering::Relaxed);
            let package = packages[position];
            let missing = package
                .archive()
                .filter(|_| self.lacks(package) && !package.is_local());
            let path = self.fetch_one(package)?;
            if let (Some(bar), Some(archive)) = (&bar, missing) {
                bar.advance(archive.size);
            }
            Ok((position, on_arrival(position, path)?))
        })?;
        results.sort_by_key(|(position, _)| *position);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// Returns a bar for all of them together, if there are several.
    fn announce_downloads(&self, missing: &[MissingArchive]) -> Option<Box<dyn Bar>> {
        let sizes: Vec<_> = missing
            .iter()
            .filter(|missing| !matches!(missing.origin, ArchiveOrigin::File(_)))
            .map(|missing| missing.archive.size)
            .collect();
        if sizes.is_empty() || self.context.net.offline {
            return None;
        }

        let total = DecimalBytes(sizes.iter().sum());
        let subject = format!("{} ({total})", count(sizes.len(), "package"));
        let report = &self.context.report;
        report.status("Downloading", &subject);
        (sizes.len() > 1).then(|| report.bar("all downloads", Unit::Bytes, total.0))
    }

    fn fetch_one(&self, package: &Package) -> Result<PathBuf> {
        if let Some(archive) = package.archive()
            && let Some(path) = self.context.store.blob(&archive.sha256)
        {
            return Ok(path);
        }
        self.locate(package)?.fetch(self.context)
    }

    fn locate<'p>(&self, package: &'p Package) -> Result<MissingArchive<'p>> {
        let name = package.normal_name();
        let requested = self.manifest.pypi.get(&name).map(|entry| &entry.source);
        let (origin, archive) = match (&package.source, requested) {
            (
                Source::Conda {
                    channel,
                    subdir,
                    archive,
                },
                _,
            ) => {
                let channel = conda::channel(self.context, self.manifest, channel)?;
                (ArchiveOrigin::Channel(channel, subdir.clone()), archive)
            }
            (Source::CondaPath { archive }, _) => {
                let source = self.manifest.conda_sources.get(&package.name);
                let Some(CondaSource::Path(path)) = source.map(|source| &source.value) else {
                    return Err(source_mismatch(&package.name));
                };
                (ArchiveOrigin::File(path.clone()), archive)
            }
            (Source::Pypi { index, archive }, _) => {
                (ArchiveOrigin::Index(self.index(index.as_deref())?), archive)
            }
            (Source::Url { archive, .. }, Some(DependencySource::Url { url, .. })) => {
                (ArchiveOrigin::Url(url.clone()), archive)
            }
            (Source::Path { archive }, Some(DependencySource::Path(path))) => {
                (ArchiveOrigin::File(path.clone()), archive)
            }
            _ => return Err(source_mismatch(&package.name)),
        };
        Ok(MissingArchive {
            package: name,
            archive,
            origin,
        })
    }
}

impl MissingArchive<'_> {
    fn fetch(&self, context: &Context) -> Result<PathBuf> {
        let Archive { file, sha256, size } = self.archive;
        let download = |url: &Url| Ok(context.download(url, file, Some(sha256), *size)?.0);
        match &self.origin {
            ArchiveOrigin::Url(url) => download(url),
            ArchiveOrigin::Channel(channel, subdir) => {
                channel.access(|| download(&conda::archive_url(channel, subdir, file)))
            }
            ArchiveOrigin::Index(index) => {
                index.access(|| download(&self.url_on_index(context, index)?))
            }
            ArchiveOrigin::File(path) => {
                let (stored, content) = context.store.import(path)?;
                if content.sha256 != *sha256 {
                    return Err(source_mismatch(&self.package));
                }
                Ok(stored)
            }
        }
    }

    fn url_on_index(&self, context: &Context, index: &Remote) -> Result<Url> {
        let file_name = &self.archive.file;
        let is_locked_file = |file: &IndexFile| file.answers_to(file_name);
        let files = index::files(context, index, &self.package, |files| {
            files.iter().any(is_locked_file)
        })?;

        let Some(file) = files.into_iter().find(is_locked_file) else {
            let message = format!(
                "`{}` does not list `{file_name}`",
                display_url(&index.address())
            );
            return Err(Error::outside(message).hint(
                "check the index or mirror; if the file was withdrawn, \
                 run `envbuild lock --update`",
            ));
        };
        file.url(&index.url)
    }
}

/// The error for a lock that was edited, or for a source that changed while envbuild ran.
pub fn source_mismatch(package: &str) -> Error {
    let message = format!("the lock and the manifest disagree on the source of `{package}`");
    Error::refused(message).hint(format!("run `envbuild lock --update {package}`"))
}

//! Brings locked archives into the store, several at a time, each checked against its hash.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use url::Url;

use super::Tools;
use crate::base::text::count;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::net::{display_url, in_parallel};
use crate::make::packages::conda;
use crate::make::packages::pypi::index;
use crate::model::PackageName;
use crate::model::lock::{Archive, Package, Source};
use crate::model::manifest::pypi;

/// Where an archive comes from. The lock does not say; the manifest and the user's configuration do.
enum Origin {
    Address(Url),
    Index(Url),
    File(PathBuf),
}

struct MissingArchive<'a> {
    name: PackageName,
    archive: &'a Archive,
    origin: Origin,
}

impl Tools<'_> {
    /// Whether the store is sure to lack the package's archive.
    pub fn lacks(&self, package: &Package) -> bool {
        !package
            .archive()
            .is_some_and(|archive| self.context.store.may_have_blob(&archive.sha256))
    }

    /// The path of each package's archive, in the same order.
    pub fn fetch(&self, packages: &[&Package]) -> Result<Vec<PathBuf>> {
        self.fetch_each(packages, |_, path| Ok(path))
    }

    /// Calls `arrived` with each package's number and its archive, as soon as that is there. They start in order.
    pub fn fetch_each<T: Send>(
        &self,
        packages: &[&Package],
        arrived: impl Fn(usize, PathBuf) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let context = self.context;
        // Finding an index's address may take uv, which is best fetched before the threads start.
        let missing = packages
            .iter()
            .filter(|package| self.lacks(package))
            .map(|package| self.locate(package))
            .collect::<Result<Vec<_>>>()?;
        let remote = missing
            .iter()
            .filter(|missing| !matches!(missing.origin, Origin::File(_)));
        let sizes: Vec<_> = remote.map(|missing| missing.archive.size).collect();
        if !sizes.is_empty() && !context.net.offline {
            let size = indicatif::DecimalBytes(sizes.iter().sum());
            context.report.status(
                "Downloading",
                &format!("{} ({size})", count(sizes.len(), "package")),
            );
        }
        let next = AtomicUsize::new(0);
        let mut results = in_parallel(packages, |_| {
            let number = next.fetch_add(1, Ordering::Relaxed);
            let cached = packages[number]
                .archive()
                .and_then(|archive| context.store.blob(&archive.sha256));
            let path = cached.map_or_else(|| self.locate(packages[number])?.fetch(context), Ok)?;
            Ok((number, arrived(number, path)?))
        })?;
        results.sort_by_key(|(number, _)| *number);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    fn locate<'p>(&self, package: &'p Package) -> Result<MissingArchive<'p>> {
        let requested = self
            .manifest
            .pypi
            .get(&package.normal_name())
            .map(|request| &request.source);
        let (origin, archive) = match (&package.source, requested) {
            (
                Source::Conda {
                    subdir, archive, ..
                },
                _,
            ) => (
                Origin::Address(conda::archive_url(self.context, subdir, &archive.file)),
                archive,
            ),
            (Source::Pypi { index, archive }, _) => {
                (Origin::Index(self.index(index.as_deref())?), archive)
            }
            (Source::Url { archive, .. }, Some(pypi::DependencySource::Url { url, .. })) => {
                (Origin::Address(url.clone()), archive)
            }
            (Source::Path { archive }, Some(pypi::DependencySource::Path(path))) => {
                (Origin::File(path.clone()), archive)
            }
            _ => return Err(disagreement(&package.name)),
        };
        Ok(MissingArchive {
            name: package.normal_name(),
            archive,
            origin,
        })
    }
}

impl MissingArchive<'_> {
    fn fetch(&self, context: &Context) -> Result<PathBuf> {
        let Self {
            name,
            archive,
            origin,
        } = self;
        let url = match origin {
            Origin::Address(url) => url.clone(),
            Origin::Index(address) => {
                let is_it = |file: &index::IndexFile| file.name == archive.file;
                let files = index::files(context, address, name, |files| files.iter().any(is_it))?;
                let file = files.into_iter().find(is_it).ok_or_else(|| {
                    Error::outside(format!("`{}` does not list `{}`", display_url(address), archive.file))
                        .hint("check the index or mirror; if the file was withdrawn, run `envbuild lock --update`")
                })?;
                file.url(address)?
            }
            Origin::File(path) => {
                let (stored, content) = context.store.import(path)?;
                return if content.sha256 == archive.sha256 {
                    Ok(stored)
                } else {
                    Err(disagreement(name))
                };
            }
        };
        Ok(context
            .download(&url, &archive.file, Some(&archive.sha256), archive.size)?
            .0)
    }
}

/// For a lock that was edited, or a source that changed while envbuild ran.
pub fn disagreement(package: &str) -> Error {
    Error::refused(format!(
        "the lock and the manifest disagree on the source of `{package}`"
    ))
    .hint(format!("run `envbuild lock --update {package}`"))
}

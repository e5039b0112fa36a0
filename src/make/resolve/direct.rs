//! Reads the packages whose source the manifest gives: a path, a URL or a git repository.

use std::collections::BTreeMap;
use std::path::Path;

use pep440_rs::Version;
use pep508_rs::VersionOrUrl;
use url::Url;

use super::resolver::Resolver;
use super::source::{Sources, index_version};
use crate::base::{Error, Result, Sha256};
use crate::make::packages::pypi::filename::WheelName;
use crate::make::packages::pypi::{Wheel, index};
use crate::model::lock::{Archive, Package, Source};
use crate::model::manifest::pypi::{
    DeclaredMetadata, Dependency, DependencySource, GitReference, is_commit,
};
use crate::model::package::{Metadata, is_optional, requirement};
use crate::model::{Manifest, PackageName};

/// The build requirements of a commit that is not cloned, unless the manifest lists its own.
const COMMON_BACKENDS: [&str; 4] = ["setuptools", "wheel", "hatchling", "flit-core"];

/// The version of a source until it has said what it is.
const UNKNOWN_VERSION: &str = "0";

pub struct DirectPackage {
    /// Its dependencies and build requirements are still empty, since they take a solve.
    pub package: Package,
    /// `None` until its backend has been asked.
    pub metadata: Option<Metadata>,
    /// Whether the metadata holds in any image.
    pub is_final: bool,
}

pub type DirectPackages = BTreeMap<PackageName, DirectPackage>;

impl DirectPackage {
    pub fn set_metadata(&mut self, metadata: Metadata) {
        self.package.version.clone_from(&metadata.version);
        self.metadata = Some(metadata);
    }

    /// What the solver is told about it.
    pub fn stub(&self) -> Metadata {
        self.metadata.clone().unwrap_or_else(|| Metadata {
            name: self.package.normal_name(),
            version: self.package.version.clone(),
            ..Metadata::default()
        })
    }
}

impl Resolver<'_> {
    /// Runs no backend, since that takes a solve to say what the image holds.
    pub fn direct_packages(&self, sources: &Sources) -> Result<DirectPackages> {
        let mut packages = DirectPackages::new();
        for (name, dependency) in &self.manifest().pypi {
            let found = self.direct_package(name, dependency, sources);
            if let Some(package) = found.map_err(|error| self.about(name, error))? {
                packages.insert(name.clone(), package);
            }
        }
        Ok(packages)
    }

    /// Names the package in front of the error, and points at its entry if it has one.
    pub fn about(&self, name: &PackageName, error: Error) -> Error {
        let error = error.context(format!("`{name}`"));
        match self.manifest().pypi.get(name) {
            Some(entry) => error.at(&entry.span),
            None => error,
        }
    }

    /// `None` for a package from an index.
    fn direct_package(
        &self,
        name: &PackageName,
        dependency: &Dependency,
        sources: &Sources,
    ) -> Result<Option<DirectPackage>> {
        // The lock leaves out a URL that is on this machine.
        let url = dependency.source.remote_url().map(str::to_owned);
        let package = |source| Package::new(name.as_str(), UNKNOWN_VERSION, source);
        let package = match &dependency.source {
            DependencySource::Index { .. } => return Ok(None),
            DependencySource::Path(path) if path.is_dir() => package(self.read_tree(path)?),
            DependencySource::Path(path) => package(self.read_local_archive(path)?),
            DependencySource::Url {
                url: origin,
                sha256,
            } => {
                let archive = self.read_remote_archive(name, origin, *sha256)?;
                package(Source::Url { url, archive })
            }
            DependencySource::Git {
                url: origin,
                reference,
                ..
            } => match self.known_commit(name, reference) {
                Some(commit) => package(Source::Git { url, commit }),
                None => {
                    let (commit, project) = sources.clone_repository(name, origin, reference)?;
                    let package = package(Source::Git { url, commit });
                    sources.put_back(&package, project);
                    package
                }
            },
        };

        let metadata = match (declared(dependency), package.archive()) {
            (Some(declared), _) => Some(as_declared(name, declared)),
            (_, Some(archive)) if archive.is_wheel() => Some(self.read_wheel(&package, archive)?),
            _ => sources.static_metadata(&package)?,
        };
        let mut found = DirectPackage {
            package,
            metadata: None,
            is_final: metadata.is_some(),
        };
        if let Some(metadata) = metadata {
            found.set_metadata(self.validate_metadata(&found.package, metadata)?);
        }
        Ok(Some(found))
    }

    fn read_local_archive(&self, path: &Path) -> Result<Source> {
        let (_, content) = self.tools.context.store.import(path)?;
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let archive = Archive::new(file_name, content);
        Ok(Source::Path { archive })
    }

    fn read_remote_archive(
        &self,
        name: &PackageName,
        url: &Url,
        stated_sha256: Option<Sha256>,
    ) -> Result<Archive> {
        let file_name = index::file_name(url).ok_or_else(|| {
            Error::usage("its URL ends in no file name").hint("give the URL of a wheel or an sdist")
        })?;
        // Once locked, the file must not change unnoticed, even if the manifest states no hash.
        let locked = self.previous.unchanged(name).and_then(Package::archive);
        let expected = stated_sha256.or(locked.map(|archive| archive.sha256));

        let context = self.tools.context;
        let (_, content) = context.download_unless_cached(url, &file_name, expected.as_ref())?;
        Ok(Archive::new(file_name, content))
    }

    fn read_wheel(&self, package: &Package, archive: &Archive) -> Result<Metadata> {
        let file = &archive.file;
        let platform = &self.target;
        let fit = WheelName::parse(file).and_then(|wheel| wheel.fit(platform));
        if fit.is_none() {
            let target = format!(
                "Python {} on {} with glibc {}",
                platform.python, platform.arch, platform.glibc
            );
            let hint = "use a wheel for that target, under the name that it was built with, \
                        or the source";
            return Err(Error::refused(format!("`{file}` is not a wheel for {target}")).hint(hint));
        }
        Wheel::open(&self.tools.fetch(&[package])?[0], file)?.metadata()
    }

    fn read_tree(&self, path: &Path) -> Result<Source> {
        let tree = self.environment.tree(path)?;
        for warning in &tree.warnings {
            self.tools.context.report.warn(warning);
        }
        let nar_hash = tree.nar_hash()?;
        Ok(Source::Tree { nar_hash })
    }

    /// The commit that `reference` stands for, if it takes no clone to tell.
    fn known_commit(&self, name: &PackageName, reference: &GitReference) -> Option<String> {
        match reference {
            GitReference::Rev(commit) if is_commit(commit) => Some(commit.clone()),
            // A branch stays at its locked commit until it is updated.
            _ => Some(self.previous.unchanged(name)?.commit()?.to_owned()),
        }
    }

    /// Checks that the metadata is that of `package`, and puts it in the form that uv gets.
    pub fn validate_metadata(&self, package: &Package, mut metadata: Metadata) -> Result<Metadata> {
        if !metadata.name.is(&package.name) {
            let message = format!("the source holds the package `{}`", metadata.name);
            let hint = "give the entry that name, or point it at the right source";
            return Err(Error::refused(message).hint(hint));
        }

        let stated = index_version(package).unwrap_or(&metadata.version);
        let version = stated.parse::<Version>().map_err(|cause| {
            invalid_metadata(&format!("the invalid version `{stated}`")).caused_by(cause)
        })?;
        metadata.version = version.to_string();

        for line in &mut metadata.requires {
            self.remove_url(line)?;
        }
        Ok(metadata)
    }

    /// A requirement that names a URL cannot be locked. If the manifest has an entry for that
    /// package, the URL is dropped so that the entry decides.
    fn remove_url(&self, line: &mut String) -> Result<()> {
        let Ok(mut parsed) = requirement(line) else {
            return Err(invalid_metadata(&format!(
                "the invalid requirement `{line}`"
            )));
        };
        if !matches!(parsed.version_or_url, Some(VersionOrUrl::Url(_))) {
            return Ok(());
        }

        let needed = PackageName::new(&parsed.name);
        if self.manifest().pypi.contains_key(&needed) {
            parsed.version_or_url = None;
            *line = parsed.to_string();
        } else if !is_optional(line) {
            let message = format!("it requires `{needed}` by a URL, which cannot be locked");
            let hint = format!("give `{needed}` an entry in `[pypi]`");
            return Err(Error::refused(message).hint(hint));
        }
        Ok(())
    }
}

fn invalid_metadata(what: &str) -> Error {
    Error::refused(format!("its metadata has {what}"))
        .hint("fix the project, or use another release")
}

fn declared(dependency: &Dependency) -> Option<&DeclaredMetadata> {
    match &dependency.source {
        DependencySource::Git { declared, .. } => declared.as_ref(),
        _ => None,
    }
}

/// Takes the manifest's word for a commit, so that locking needs no clone. The build checks it.
fn as_declared(name: &PackageName, declared: &DeclaredMetadata) -> Metadata {
    Metadata {
        name: name.clone(),
        version: declared.version.to_string(),
        requires: declared.requires.clone(),
        ..Metadata::default()
    }
}

/// The build requirements of the package `name`, if it is a commit that is locked without a clone.
pub fn declared_build_requires(manifest: &Manifest, name: &PackageName) -> Option<Vec<String>> {
    let dependency = manifest.pypi.get(name)?;
    declared(dependency)?;
    let common = || COMMON_BACKENDS.map(str::to_owned).to_vec();
    Some(dependency.build_requires.clone().unwrap_or_else(common))
}

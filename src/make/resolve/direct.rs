//! Packages whose source the manifest gives: a path, a URL or a git repository.

use std::path::Path;

use pep440_rs::Version;
use pep508_rs::{Requirement, VersionOrUrl};

use super::resolver::Resolver;
use super::source::Description;
use crate::base::{Error, IoContext, Result};
use crate::make::packages::pypi::filename::WheelName;
use crate::make::packages::pypi::{Wheel, git, index, sdist};
use crate::model::PackageName;
use crate::model::lock::{Archive, Package, Source};
use crate::model::manifest::pypi::{self, Declared, Dependency, Reference, is_commit};
use crate::model::package::{Metadata, is_optional, requirement};

/// Locked for a commit that is not cloned, unless it has `build-requires`: the common backends.
const USUAL_BACKENDS: [&str; 4] = ["setuptools", "wheel", "hatchling", "flit-core"];

pub struct Direct {
    /// Without its dependencies and build requirements, which take a solve.
    pub package: Package,
    pub metadata: Metadata,
    pub build_requires: Option<Vec<String>>,
}

impl Resolver<'_> {
    /// `None` for a package from an index.
    pub fn direct(&self, name: &PackageName, request: &Dependency) -> Result<Option<Direct>> {
        let context = self.tools.context;
        let kept = self.previous.unchanged(name);
        let url = request.source.remote_address().map(str::to_owned);
        let (source, description) = match &request.source {
            pypi::DependencySource::Index { .. } => return Ok(None),
            pypi::DependencySource::Path(path) if path.is_dir() => self.tree(name, path)?,
            pypi::DependencySource::Path(path) => {
                let (stored, content) = context.store.import(path)?;
                let archive = Archive::new(
                    path.file_name().unwrap_or_default().to_string_lossy(),
                    content,
                );
                let description = self.archive(name, &stored, &archive)?;
                (Source::Path { archive }, description)
            }
            pypi::DependencySource::Url {
                url: address,
                sha256,
            } => {
                let file = index::file_name(address).ok_or_else(|| {
                    Error::usage("its address ends in no file name")
                        .hint("give the address of a wheel or an sdist")
                })?;
                let expected = sha256.or(kept
                    .and_then(Package::archive)
                    .map(|archive| archive.sha256));
                let (stored, content) = context.obtain(address, &file, expected.as_ref())?;
                let archive = Archive::new(file, content);
                let description = self.archive(name, &stored, &archive)?;
                (Source::Url { url, archive }, description)
            }
            pypi::DependencySource::Git {
                declared: Some(declared),
                ..
            } => (
                Source::Git {
                    url,
                    commit: declared.commit.clone(),
                },
                as_declared(name, request, declared),
            ),
            pypi::DependencySource::Git {
                url: address,
                reference,
                declared: None,
            } => {
                let reference = match kept.map(|package| &package.source) {
                    Some(Source::Git { commit, .. }) => &Reference::Rev(commit.clone()),
                    _ => reference,
                };
                let (commit, description) = self.repository(name, address, reference)?;
                (Source::Git { url, commit }, description)
            }
        };
        let metadata = self.checked(name, description.metadata.unwrap_or_default())?;
        let package = Package::new(name.as_str(), &metadata.version, source);
        Ok(Some(Direct {
            package,
            metadata,
            build_requires: Some(description.build_requires),
        }))
    }

    fn archive(&self, name: &PackageName, path: &Path, archive: &Archive) -> Result<Description> {
        if !archive.is_wheel() {
            return self.describe(name, &archive.sha256.to_string(), true, |into| {
                sdist::unpack(path, &archive.file, into)
            });
        }
        if WheelName::parse(&archive.file)
            .and_then(|wheel| wheel.fit(&self.target))
            .is_none()
        {
            let platform = self.target;
            let target = format!(
                "Python {} on {} with glibc {}",
                platform.python, platform.arch, platform.glibc
            );
            return Err(Error::refused(format!("`{}` is not a wheel for {target}", archive.file))
                .hint("use a wheel for that target, under the name that it was built with, or the source"));
        }
        Ok(Description {
            metadata: Some(Wheel::open(path, &archive.file)?.metadata()?),
            build_requires: Vec::new(),
        })
    }

    fn tree(&self, name: &PackageName, path: &Path) -> Result<(Source, Description)> {
        let tree = self.environment.tree(path)?;
        let nar_hash = tree.nar_hash()?;
        let description = self.describe(name, &nar_hash, true, |into| {
            tree.copy_to(into)?;
            // Some backends take the version from git.
            if let Ok(history) = path.join(".git").canonicalize() {
                std::os::unix::fs::symlink(history, into.join(".git")).on("write in", into)?;
            }
            Ok(into.to_owned())
        })?;
        Ok((Source::Tree { nar_hash }, description))
    }

    fn repository(
        &self,
        name: &PackageName,
        url: &str,
        reference: &Reference,
    ) -> Result<(String, Description)> {
        let context = self.tools.context;
        if let Reference::Rev(commit) = reference
            && is_commit(commit)
        {
            let clone =
                |into: &Path| git::clone(context, url, reference, into).map(|_| into.to_owned());
            return Ok((commit.clone(), self.describe(name, commit, true, clone)?));
        }
        let clone = context.local.scratch()?;
        let commit = git::clone(context, url, reference, clone.path())?;
        let description = self.describe(name, &commit, true, |_| Ok(clone.path().to_owned()))?;
        Ok((commit, description))
    }

    /// The metadata as uv may see it: of the right package, and with no requirement that names an address.
    fn checked(&self, name: &PackageName, mut metadata: Metadata) -> Result<Metadata> {
        if metadata.name != *name {
            return Err(Error::refused(format!(
                "the source holds the package `{}`",
                metadata.name
            ))
            .hint("give the entry that name, or point it at the right source"));
        }
        let faulty = |what: String| {
            Error::refused(format!("its metadata has {what}"))
                .hint("mend the project, or use another release")
        };
        let version: Version = metadata
            .version
            .parse()
            .map_err(|_| faulty(format!("the invalid version `{}`", metadata.version)))?;
        metadata.version = version.to_string();
        for line in &mut metadata.requires {
            let requirement = requirement(line)
                .map_err(|_| faulty(format!("the invalid requirement `{line}`")))?;
            if let Some(VersionOrUrl::Url(_)) = requirement.version_or_url {
                let needed = PackageName::new(&requirement.name);
                if self.environment.manifest.pypi.contains_key(&needed) {
                    *line = Requirement::<pep508_rs::VerbatimUrl> {
                        version_or_url: None,
                        ..requirement
                    }
                    .to_string();
                } else if !is_optional(line) {
                    return Err(Error::refused(format!(
                        "it requires `{needed}` by an address, which cannot be locked"
                    ))
                    .hint(format!("give `{needed}` an entry in `[pypi]`")));
                }
            }
        }
        Ok(metadata)
    }
}

fn as_declared(name: &PackageName, request: &Dependency, declared: &Declared) -> Description {
    Description {
        metadata: Some(Metadata {
            name: name.to_owned(),
            version: declared.version.to_string(),
            requires: declared.requires.clone(),
            ..Metadata::default()
        }),
        build_requires: request
            .build_requires
            .clone()
            .unwrap_or_else(|| USUAL_BACKENDS.map(str::to_owned).to_vec()),
    }
}

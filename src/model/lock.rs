//! The lockfile: exactly one file or source for each package, and no address of a channel or an index.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Manifest;
use super::PackageName;
use super::files::Content;
use super::inputs::Inputs;
use super::manifest::pypi::is_commit;
use super::runtime::Provider;
use super::target::Platform;
use super::vendor::Vendor;
use super::version::Release;
use crate::base::span::SourceFile;
use crate::base::{Error, Result, Sha256, Span};

/// Raised for a change that an older release would misread.
const VERSION: u32 = 1;
/// Raised for an addition that an older release can pass over.
const REVISION: u32 = 0;

pub const CHANNEL: &str = "conda-forge";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    version: u32,
    #[serde(default)]
    revision: u32,
    pub inputs: Inputs,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub site: Vec<SitePackage>,
    #[serde(rename = "package")]
    pub packages: Vec<Package>,
}

/// Something that the site provides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SitePackage {
    pub name: String,
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Package {
    /// As its channel spells it. To compare it with a name from elsewhere, use [`Self::normal_name`].
    pub name: String,
    pub version: String,
    #[serde(flatten)]
    pub source: Source,
    /// Names of other packages in the lock.
    #[serde(default)]
    pub dependencies: Vec<String>,
    /// The Python distributions in a conda package, with their versions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub provides: BTreeMap<PackageName, String>,
    /// The wheels with which a source is built.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub build_requires: Vec<BuildRequirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "source",
    rename_all = "kebab-case",
    rename_all_fields = "kebab-case"
)]
pub enum Source {
    Conda {
        channel: String,
        subdir: String,
        #[serde(flatten)]
        archive: Archive,
    },
    /// An index: the default one, unless it is named.
    Pypi {
        index: Option<String>,
        #[serde(flatten)]
        archive: Archive,
    },
    /// The address is left out if it is on the locking machine.
    Url {
        url: Option<String>,
        #[serde(flatten)]
        archive: Archive,
    },
    /// A wheel or an sdist at the path that the manifest gives.
    Path {
        #[serde(flatten)]
        archive: Archive,
    },
    /// A source tree at the path that the manifest gives.
    Tree {
        nar_hash: String,
    },
    Git {
        url: Option<String>,
        commit: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    pub file: String,
    pub sha256: Sha256,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildRequirement {
    pub name: PackageName,
    pub version: String,
    #[serde(flatten)]
    pub archive: Archive,
}

impl Archive {
    pub fn new(file: impl Into<String>, content: Content) -> Self {
        Self {
            file: file.into(),
            sha256: content.sha256,
            size: content.size,
        }
    }

    pub fn is_wheel(&self) -> bool {
        self.file.ends_with(".whl")
    }
}

impl BuildRequirement {
    /// Build requirements come from the default index.
    pub fn to_package(&self) -> Package {
        Package::new(
            self.name.as_str(),
            &self.version,
            Source::Pypi {
                index: None,
                archive: self.archive.clone(),
            },
        )
    }
}

impl Package {
    pub fn new(name: impl Into<String>, version: impl Into<String>, source: Source) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            source,
            dependencies: Vec::new(),
            provides: BTreeMap::new(),
            build_requires: Vec::new(),
        }
    }

    pub fn normal_name(&self) -> PackageName {
        PackageName::new(&self.name)
    }

    pub fn is_conda(&self) -> bool {
        matches!(self.source, Source::Conda { .. })
    }

    pub fn archive(&self) -> Option<&Archive> {
        match &self.source {
            Source::Conda { archive, .. }
            | Source::Pypi { archive, .. }
            | Source::Url { archive, .. }
            | Source::Path { archive } => Some(archive),
            Source::Tree { .. } | Source::Git { .. } => None,
        }
    }

    pub fn commit(&self) -> Option<&str> {
        if let Source::Git { commit, .. } = &self.source {
            Some(commit)
        } else {
            None
        }
    }

    pub fn needs_build(&self) -> bool {
        !self.is_conda() && !self.archive().is_some_and(Archive::is_wheel)
    }

    /// Whether every name that becomes part of a path, an address or a command is only a name.
    fn is_plain(&self) -> bool {
        let plain = |name: &str| {
            !name.is_empty() && !name.starts_with(['.', '-']) && !name.contains(['/', '\0'])
        };
        let archives = self
            .archive()
            .into_iter()
            .chain(self.build_requires.iter().map(|needed| &needed.archive));
        let source_is_plain = match &self.source {
            Source::Conda {
                channel, subdir, ..
            } => channel == CHANNEL && plain(subdir),
            Source::Git { commit, .. } => is_commit(commit),
            _ => true,
        };
        source_is_plain
            && plain(&self.name)
            && archives.into_iter().all(|archive| plain(&archive.file))
    }
}

/// The conda package `name` and all that it depends on.
pub fn conda_closure<'a>(packages: &'a [Package], name: &str) -> Vec<&'a Package> {
    let mut found = BTreeSet::new();
    let mut queue = vec![name];
    while let Some(name) = queue.pop() {
        if let Some(package) = packages
            .iter()
            .find(|package| package.is_conda() && package.name == name)
            && found.insert(package.name.as_str())
        {
            queue.extend(package.dependencies.iter().map(String::as_str));
        }
    }
    packages
        .iter()
        .filter(|package| package.is_conda() && found.contains(package.name.as_str()))
        .collect()
}

/// The release of the conda package `name`.
pub fn conda_release(packages: &[Package], name: &str) -> Option<Release> {
    let package = packages
        .iter()
        .find(|package| package.is_conda() && package.name == name)?;
    Some(Release::of(&package.version.parse().ok()?))
}

/// The ROCm that the environment runs on: the site's as declared, or the one among `packages`.
pub fn rocm_release(manifest: &Manifest, packages: &[Package]) -> Option<Release> {
    let declared = manifest.runtimes.rocm().map(|rocm| &rocm.value);
    match declared {
        Some(rocm) if rocm.supply.from == Provider::Site => Some(rocm.version),
        _ => conda_release(packages, Vendor::Amd.info().conda_version_package)
            .or(declared.map(|rocm| rocm.version)),
    }
}

/// The target's platform, with the very Python that is among `packages`.
pub fn platform(manifest: &Manifest, packages: &[Package]) -> Platform {
    let python = conda_release(packages, "python").unwrap_or(manifest.python.value);
    Platform {
        arch: manifest.target.arch,
        glibc: manifest.target.glibc,
        python,
    }
}

impl Lock {
    pub fn new(manifest: &Manifest, inputs: Inputs, mut packages: Vec<Package>) -> Self {
        packages.sort_by(|a, b| (&a.name, !a.is_conda()).cmp(&(&b.name, !b.is_conda())));
        Self {
            version: VERSION,
            revision: REVISION,
            inputs,
            site: Vec::new(),
            packages,
        }
        .with_site_of(manifest)
    }

    /// Records what the site provides. Much of that affects no solve, so it can change while the lock stays fresh.
    pub fn with_site_of(self, manifest: &Manifest) -> Self {
        let mut site = Vec::new();
        for (vendor, runtime) in manifest.runtimes.iter() {
            if runtime.value.supply.from == Provider::Site {
                site.push(SitePackage {
                    name: vendor.info().section.to_owned(),
                    version: Some(runtime.value.version.to_string()),
                });
            }
        }
        // Released locks have the GPU runtimes by name, and then the MPI.
        site.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(mpi) = manifest
            .mpi
            .as_ref()
            .filter(|mpi| mpi.value.supply.from == Provider::Site)
        {
            site.push(SitePackage {
                name: mpi.value.name.to_string(),
                version: mpi.value.version.clone(),
            });
        }
        Self { site, ..self }
    }

    pub fn parse(file: &Arc<SourceFile>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let name = format!("the lock `{}`", file.path.display());
        let damaged = |cause: &str| {
            Error::usage(format!("{name} is damaged: {cause}")).hint(
                "restore it from version control, or solve anew with `envbuild lock --update`",
            )
        };
        let unreadable = |cause: toml::de::Error| {
            damaged(cause.message()).at(&Span::new(file, cause.span().unwrap_or_default()))
        };
        super::check_format(
            &name,
            toml::from_str::<Header>(&file.text)
                .map_err(unreadable)?
                .version,
            VERSION,
        )?;
        let lock: Self = toml::from_str(&file.text).map_err(unreadable)?;
        if let Some(package) = lock.packages.iter().find(|package| !package.is_plain()) {
            return Err(damaged(&format!(
                "`{}` has a name, file, channel or commit that cannot be",
                package.name
            )));
        }
        if conda_release(&lock.packages, "python").is_none() {
            return Err(damaged("it has no Python"));
        }
        let names: BTreeSet<_> = lock.packages.iter().map(|package| &package.name).collect();
        match lock
            .packages
            .iter()
            .flat_map(|package| &package.dependencies)
            .find(|needed| !names.contains(needed))
        {
            Some(missing) => Err(damaged(&format!(
                "it lacks `{missing}`, which another package needs"
            ))),
            None => Ok(lock),
        }
    }

    pub fn render(&self) -> String {
        let body = toml::to_string(self).expect("a lock is plain data");
        format!("# Written by `envbuild lock`. Commit it, and do not edit it.\n{body}")
    }

    /// Where a conda and a Python package share a name, each is needed by its own kind.
    pub fn dependencies<'a>(&'a self, package: &'a Package) -> impl Iterator<Item = &'a Package> {
        package.dependencies.iter().filter_map(|name| {
            self.packages
                .iter()
                .filter(|other| other.name == *name)
                .min_by_key(|other| other.is_conda() != package.is_conda())
        })
    }

    pub fn pypi(&self, name: &PackageName) -> Option<&Package> {
        self.packages
            .iter()
            .find(|package| !package.is_conda() && name.is(&package.name))
    }
}

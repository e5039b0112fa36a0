//! The lockfile, which records exactly one file or source for each package.
//!
//! It holds no URL of a channel or an index, so that the same lock works with any mirror.

mod package;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Manifest;
use super::PackageName;
use super::format_version::check_format;
use super::inputs::Inputs;
use super::runtime::{Provider, RuntimeKind};
use super::target::{Arch, Platform};
use super::vendor::Vendor;
use super::version::Release;
use crate::base::span::SourceFile;
use crate::base::toml_size::TomlBudget;
use crate::base::{Error, Result, Span};
pub use package::{Archive, BuildRequirement, Package, Source};

/// Raised for a change that an older release would misread. See [`Package::format_version`].
const VERSION: u32 = 2;
/// Raised for an addition that an older release can ignore.
const REVISION: u32 = 0;
/// The revision of a lock that has `cross_python`.
const CROSS_REVISION: u32 = 1;

/// The processor of the machines that build images for other processors too.
pub const CROSS_BUILDER: Arch = Arch::X86_64;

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
    /// The same release of Python for [`CROSS_BUILDER`], with all that it needs, if the target has
    /// another processor. None of it goes into the image.
    #[serde(rename = "cross-python")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cross_python: Vec<Package>,
}

/// A runtime that the site provides, and that is therefore not in the image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SitePackage {
    pub name: String,
    pub version: Option<String>,
}

pub fn find_conda<'a>(packages: &'a [Package], name: &str) -> Option<&'a Package> {
    packages
        .iter()
        .find(|package| package.is_conda() && package.name == name)
}

/// The conda package `name` and all that it depends on, in the order of `packages`.
pub fn conda_closure<'a>(packages: &'a [Package], name: &str) -> Vec<&'a Package> {
    let mut found = BTreeSet::new();
    let mut queue = vec![name];
    while let Some(name) = queue.pop() {
        if let Some(package) = find_conda(packages, name)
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
    let version = find_conda(packages, name)?.version.parse().ok()?;
    Some(Release::of(&version))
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

/// The target's platform, with the exact Python version that is among `packages`.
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
        // Of two packages with the same name, the conda one comes first.
        packages.sort_by_cached_key(|package| (package.name.clone(), !package.is_conda()));
        let lock = Self {
            version: packages
                .iter()
                .map(Package::format_version)
                .fold(1, u32::max),
            revision: REVISION,
            inputs,
            site: Vec::new(),
            packages,
            cross_python: Vec::new(),
        };
        lock.with_site_of(manifest)
    }

    pub fn with_cross_python(self, mut cross_python: Vec<Package>) -> Self {
        cross_python.sort_by(|a, b| a.name.cmp(&b.name));
        Self {
            revision: self.revision.max(CROSS_REVISION),
            cross_python,
            ..self
        }
    }

    /// Records what the site provides. Much of that does not affect solving, so it can change
    /// without making the lock stale.
    pub fn with_site_of(self, manifest: &Manifest) -> Self {
        let mut declared = manifest.declarations();
        declared.retain(|one| one.supply.from == Provider::Site);
        // Released locks list the GPU runtimes sorted by name, and then the MPI.
        declared.sort_by_key(|one| match one.kind {
            RuntimeKind::Gpu(vendor) => (0, vendor.info().section),
            RuntimeKind::Mpi | RuntimeKind::Library => (1, ""),
        });
        let site = declared.into_iter().map(|one| SitePackage {
            name: one.name,
            version: one.version,
        });
        let site = site.collect();
        Self { site, ..self }
    }

    /// Parses and validates a lock.
    pub fn parse(file: &Arc<SourceFile>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }

        let name = format!("the lock `{}`", file.path.display());
        let damaged = |reason: &str| {
            Error::usage(format!("{name} is damaged: {reason}")).hint(
                "restore it from version control, or solve anew with `envbuild lock --update`",
            )
        };
        let unreadable = |cause: toml::de::Error| {
            let span = Span::new(file, cause.span().unwrap_or_default());
            damaged(cause.message()).at(&span).caused_by(cause)
        };

        let within_limit = TomlBudget::default().add(file);
        within_limit.map_err(|cause| damaged("it is far too large").caused_by(cause))?;
        let header: Header = toml::from_str(&file.text).map_err(unreadable)?;
        check_format(&name, header.version, VERSION)?;

        let lock: Self = toml::from_str(&file.text).map_err(unreadable)?;
        lock.validate().map_err(|reason| damaged(&reason))?;
        Ok(lock)
    }

    /// Checks what parsing cannot. The error says what is wrong with the lock.
    fn validate(&self) -> Result<(), String> {
        for package in self.packages.iter().chain(&self.cross_python) {
            if !package.has_safe_names() {
                let name = &package.name;
                return Err(format!(
                    "`{name}` has a name, file, channel or commit that cannot be"
                ));
            }
        }
        let python = conda_release(&self.packages, "python");
        if python.is_none() {
            return Err("it has no Python".to_owned());
        }
        if !self.cross_python.is_empty() && conda_release(&self.cross_python, "python") != python {
            return Err("its `cross-python` is another release than its Python".to_owned());
        }

        let names: BTreeSet<_> = self.packages.iter().map(|package| &package.name).collect();
        let mut needed = self
            .packages
            .iter()
            .flat_map(|package| &package.dependencies);
        if let Some(missing) = needed.find(|name| !names.contains(name)) {
            return Err(format!("it lacks `{missing}`, which another package needs"));
        }
        self.validate_build_order()
    }

    /// Each source must be built against packages of the lock that can be there before it.
    fn validate_build_order(&self) -> Result<(), String> {
        let provided = self.packages.iter().flat_map(|one| one.provides.keys());
        let mut ready: BTreeSet<_> = provided.cloned().collect();
        let mut waiting: Vec<_> = self.packages.iter().filter(|one| !one.is_conda()).collect();
        while let Some(&first) = waiting.first() {
            let before = waiting.len();
            waiting.retain(|package| {
                let is_ready = package
                    .built_against
                    .iter()
                    .all(|name| ready.contains(name));
                ready.extend(is_ready.then(|| package.normal_name()));
                !is_ready
            });
            if waiting.len() == before {
                let name = &first.name;
                return Err(format!("it lacks what `{name}` is built against"));
            }
        }
        Ok(())
    }

    pub fn render(&self) -> String {
        let body = toml::to_string(self).expect("a lock is plain data");
        format!("# Written by `envbuild lock`. Commit it, and do not edit it.\n{body}")
    }

    /// The packages that `package` depends on directly. If a conda package and a Python package
    /// share a name, the one of the same kind as `package` is meant.
    pub fn dependencies<'a>(&'a self, package: &'a Package) -> impl Iterator<Item = &'a Package> {
        package.dependencies.iter().filter_map(|name| {
            self.packages
                .iter()
                .filter(|other| other.name == *name)
                .min_by_key(|other| other.is_conda() != package.is_conda())
        })
    }

    /// Finds a Python package, whatever its source. Conda packages are not searched.
    pub fn pypi(&self, name: &PackageName) -> Option<&Package> {
        self.packages
            .iter()
            .find(|package| !package.is_conda() && name.is(&package.name))
    }
}

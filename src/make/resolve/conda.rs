//! The conda half of a lock, and the Python distributions that it brings.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::Version;

use super::previous::PreviousLock;
use crate::base::{ErrorKind, Result, Span};
use crate::context::Context;
use crate::context::host::machine;
use crate::context::store::Key;
use crate::make::packages::Tools;
use crate::make::packages::conda::{self, CondaArchive, SolveRequest, Spec};
use crate::model::lock::{Package, conda_release, rocm_release};
use crate::model::package::{Metadata, is_optional};
use crate::model::runtime::Provider;
use crate::model::version::Release;
use crate::model::{Manifest, PackageName, cuda};

/// The conda packages that are chosen so far. [`Self::steer`] may change them.
pub struct CondaSolution<'a> {
    context: &'a Context,
    manifest: &'a Manifest,
    /// The request that gave `packages`, with any constraints that steering has added.
    request: SolveRequest<'a>,
    pub packages: Vec<Package>,
    /// The Python distributions in `packages`, by their names on PyPI.
    pub distributions: BTreeMap<PackageName, Distribution>,
}

pub struct Distribution {
    /// The conda package that installs it.
    pub package: String,
    pub metadata: Metadata,
}

impl<'a> CondaSolution<'a> {
    pub fn solve(
        context: &'a Context,
        manifest: &'a Manifest,
        previous: &PreviousLock<'a>,
        constraints: &[String],
    ) -> Result<Self> {
        let arch = manifest.target.arch;
        let glibc = manifest.target.glibc;
        let mut request = SolveRequest {
            manifest,
            arch,
            glibc,
            cuda: cuda::newest_usable(manifest),
            specs: specs(manifest),
            constraints: constraints
                .iter()
                .map(|text| Spec::new(text, &manifest.python.span))
                .collect(),
            keep: previous
                .kept()
                .filter(|package| package.is_conda())
                .collect(),
            refresh: previous.refresh,
        };

        let subject = format!("conda packages for {arch} with glibc {glibc}");
        context.report.status("Solving", &subject);
        let has_own_channel =
            manifest.channels.custom_order().is_some() || !manifest.conda_sources.is_empty();
        let may_be_stale = has_own_channel && !request.refresh && !context.net.offline;
        let packages = match conda::solve(context, &request) {
            // Whoever has just uploaded a package expects to find it, however recent the cached list.
            Err(error) if error.kind == ErrorKind::Refused && may_be_stale => {
                request.refresh = true;
                conda::solve(context, &request)?
            }
            other => other?,
        };
        // Any later solve can use the package list that this one has fetched.
        request.refresh = false;

        let mut solution = Self {
            context,
            manifest,
            request,
            packages,
            distributions: BTreeMap::new(),
        };
        solution.find_distributions()?;
        Ok(solution)
    }

    /// Fills `distributions`, and each package's `provides`.
    fn find_distributions(&mut self) -> Result<()> {
        let mut by_package = self.read_distributions()?;

        self.distributions.clear();
        for package in &mut self.packages {
            let found = by_package.remove(&package.name).unwrap_or_default();
            for metadata in found.into_iter().filter_map(to_stub) {
                let name = metadata.name.clone();
                package
                    .provides
                    .insert(name.clone(), metadata.version.clone());
                let package = package.name.clone();
                self.distributions
                    .insert(name, Distribution { package, metadata });
            }
        }
        Ok(())
    }

    /// Looks inside the packages that need Python, since repodata does not say what they install.
    fn read_distributions(&self) -> Result<BTreeMap<String, Vec<Metadata>>> {
        let store = &self.context.store;
        let mut by_package = BTreeMap::new();
        let mut unread = Vec::new();
        for package in self.packages.iter().filter(|package| needs_python(package)) {
            let archive = package.archive();
            if let Some(found) = store.memo(&Key::Distributions { archive }) {
                by_package.insert(package.name.clone(), found);
            } else {
                unread.push(package);
            }
        }

        let tools = Tools::new(self.context, self.manifest, &self.packages)?;
        let paths = tools.fetch(&unread)?;
        for (package, path) in unread.into_iter().zip(&paths) {
            let archive = package.archive();
            let name = archive.map_or("", |archive| &archive.file);
            let found = CondaArchive::new(path, name).distributions()?;
            store.remember(&Key::Distributions { archive }, &found)?;
            by_package.insert(package.name.clone(), found);
        }
        Ok(by_package)
    }

    /// Packages with a Python that runs on this machine, for uv and for build backends.
    pub fn python_for_host(&self) -> Result<Vec<Package>> {
        let arch = machine::arch()?;
        if arch == self.request.arch {
            return Ok(self.packages.clone());
        }

        let python = &self.manifest.python;
        let spec = Spec::new(format!("python {}.*", python.value.series()), &python.span);
        let request = SolveRequest {
            arch,
            specs: vec![spec],
            keep: Vec::new(),
            ..self.request.clone()
        };
        conda::solve(self.context, &request)
    }

    /// The ROCm that the environment will run on.
    pub fn rocm(&self) -> Option<Release> {
        rocm_release(self.manifest, &self.packages)
    }

    /// Solves again so that these distributions get these versions or, failing that, versions of
    /// the same series. Returns whether any package changed.
    pub fn steer(&mut self, goals: &[(&PackageName, Version)]) -> Result<bool> {
        let mut exact = Vec::new();
        let mut same_series = Vec::new();
        for (name, version) in goals {
            let package = &self.distributions[*name].package;
            exact.push(format!("{package} =={version}"));
            same_series.push(format!("{package} {}.*", Release::of(version).series()));
        }

        for constraints in [exact, same_series] {
            let request = self.request_with(constraints);
            match conda::solve(self.context, &request) {
                Ok(packages) => {
                    let before = std::mem::replace(&mut self.packages, packages);
                    self.request = request;
                    self.find_distributions()?;
                    return Ok(before != self.packages);
                }
                // conda may have no such version, or may not even accept PyPI's spelling of it.
                Err(error) if matches!(error.kind, ErrorKind::Refused | ErrorKind::Usage) => {
                    tracing::debug!("{}", error.message);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// Adds these packages, and leaves all others at their versions. Returns whether it could.
    pub fn add(&mut self, names: &BTreeSet<&str>, span: &Span) -> Result<bool> {
        let as_chosen = |package: &Package| format!("{} =={}", package.name, package.version);
        let mut request = self.request_with(self.packages.iter().map(as_chosen).collect());
        let specs = names.iter().map(|name| Spec::new(*name, span));
        request.specs.extend(specs);
        request.keep.extend(&self.packages);

        match conda::solve(self.context, &request) {
            Ok(packages) => {
                self.packages = packages;
                self.find_distributions()?;
                Ok(true)
            }
            Err(error) if error.kind == ErrorKind::Refused => {
                tracing::debug!("{}", error.message);
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    fn request_with(&self, mut constraints: Vec<String>) -> SolveRequest<'a> {
        // Python must not move, since the PyPI solve is for the one that was chosen first.
        if let Some(python) = conda_release(&self.packages, "python") {
            constraints.push(format!("python =={python}"));
        }
        let span = &self.manifest.python.span;
        let specs = constraints.into_iter().map(|text| Spec::new(text, span));

        let mut request = self.request.clone();
        request.constraints.extend(specs);
        request
    }
}

/// All that the manifest takes from conda: Python, GPU runtimes, MPI, and the `[conda]` table.
fn specs(manifest: &Manifest) -> Vec<Spec> {
    let python = &manifest.python;
    let mut specs = vec![Spec::new(
        format!("python {}.*", python.value),
        &python.span,
    )];

    for (vendor, runtime) in manifest.runtimes.iter() {
        if runtime.value.supply.from != Provider::Conda {
            continue;
        }
        let info = vendor.info();
        let version = if info.conda_version_has_patch {
            runtime.value.version
        } else {
            runtime.value.version.series()
        };
        let text = format!("{} {version}.*", info.conda_version_package);
        specs.push(Spec::new(text, &runtime.span));
        for name in info.conda_packages {
            specs.push(Spec::new(*name, &runtime.span));
        }
    }

    if let Some(mpi) = &manifest.mpi
        && mpi.value.supply.from == Provider::Conda
    {
        let text = format!("{} {}", mpi.value.name, mpi.value.conda_version());
        specs.push(Spec::new(text, &mpi.span));
    }
    for (name, version) in &manifest.conda {
        specs.push(Spec::new(
            format!("{name} {}", version.value),
            &version.span,
        ));
    }
    specs
}

fn needs_python(package: &Package) -> bool {
    package.dependencies.iter().any(|name| name == "python")
}

/// A distribution's metadata as uv should see it. `None` if its version is not valid on PyPI.
fn to_stub(mut metadata: Metadata) -> Option<Metadata> {
    metadata.version = metadata.version.parse::<Version>().ok()?.to_string();
    // conda has met the package's own requirements in its own way. Only extras are left to uv.
    metadata.requires.retain(|line| is_optional(line));
    metadata.requires_python = None;
    Some(metadata)
}

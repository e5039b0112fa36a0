//! The conda half of a lock, and the Python distributions that it brings.

use std::collections::BTreeMap;

use pep440_rs::Version;

use super::previous::Previous;
use crate::base::{ErrorKind, Result, Span};
use crate::context::Context;
use crate::context::host::machine;
use crate::context::store::Key;
use crate::make::packages::Tools;
use crate::make::packages::conda::{self, CondaArchive, SolveRequest, Spec};
use crate::model::Manifest;
use crate::model::PackageName;
use crate::model::lock::{Package, conda_release};
use crate::model::package::{Metadata, is_optional};
use crate::model::runtime::Provider;
use crate::model::vendor::Vendor;
use crate::model::version::Release;

pub struct CondaSolution<'a> {
    context: &'a Context,
    manifest: &'a Manifest,
    request: SolveRequest<'a>,
    pub packages: Vec<Package>,
    /// By the distribution's name.
    pub distributions: BTreeMap<PackageName, Distribution>,
}

pub struct Distribution {
    /// The conda package that installs it.
    pub package: String,
    pub metadata: Metadata,
}

fn specs(manifest: &Manifest) -> Vec<Spec> {
    let mut specs = Vec::new();
    let mut add = |text: String, span: &Span| {
        specs.push(Spec {
            text,
            span: span.clone(),
        })
    };
    add(
        format!("python {}.*", manifest.python.value),
        &manifest.python.span,
    );
    for (vendor, runtime) in manifest.runtimes.iter() {
        if runtime.value.supply.from != Provider::Conda {
            continue;
        }
        let info = vendor.info();
        let declared = runtime.value.version;
        let version = if info.conda_version_has_patch {
            declared
        } else {
            declared.series()
        };
        add(
            format!("{} {version}.*", info.conda_version_package),
            &runtime.span,
        );
        for name in info.conda_packages {
            add((*name).to_owned(), &runtime.span);
        }
    }
    if let Some(mpi) = manifest
        .mpi
        .as_ref()
        .filter(|mpi| mpi.value.supply.from == Provider::Conda)
    {
        add(
            format!("{} {}", mpi.value.name, mpi.value.conda_version()),
            &mpi.span,
        );
    }
    manifest
        .conda
        .iter()
        .for_each(|(name, spec)| add(format!("{name} {}", spec.value), &spec.span));
    specs
}

impl<'a> CondaSolution<'a> {
    pub fn solve(
        context: &'a Context,
        manifest: &'a Manifest,
        previous: &Previous<'a>,
    ) -> Result<Self> {
        let request = SolveRequest {
            arch: manifest.target.arch,
            glibc: manifest.target.glibc,
            cuda: manifest
                .runtimes
                .get(Vendor::Nvidia)
                .map(|cuda| cuda.value.version),
            specs: specs(manifest),
            constraints: Vec::new(),
            keep: previous
                .kept()
                .filter(|package| package.is_conda())
                .collect(),
            refresh: previous.refresh,
        };
        context.report.status(
            "Solving",
            &format!(
                "conda packages for {} with glibc {}",
                request.arch, request.glibc
            ),
        );
        let packages = conda::solve(context, &request)?;
        let request = SolveRequest {
            refresh: false,
            ..request
        };
        let mut conda = Self {
            context,
            manifest,
            request,
            packages,
            distributions: BTreeMap::new(),
        };
        conda.find_distributions()?;
        Ok(conda)
    }

    /// Looks inside the packages that need Python, since repodata does not say what they install.
    fn find_distributions(&mut self) -> Result<()> {
        let store = &self.context.store;

        let needs_python =
            |package: &Package| package.dependencies.iter().any(|name| name == "python");
        let unread = |package: &&Package| {
            needs_python(package)
                && store
                    .memo::<Vec<Metadata>>(&Key::Distributions {
                        archive: package.archive(),
                    })
                    .is_none()
        };
        let unread: Vec<_> = self.packages.iter().filter(unread).collect();
        let paths = Tools::new(self.context, self.manifest, &self.packages)?.fetch(&unread)?;
        for (package, path) in unread.into_iter().zip(&paths) {
            let name = package.archive().map_or("", |archive| &archive.file);
            store.remember(
                &Key::Distributions {
                    archive: package.archive(),
                },
                &CondaArchive { path, name }.distributions()?,
            )?;
        }

        self.distributions.clear();
        for package in self
            .packages
            .iter_mut()
            .filter(|package| needs_python(package))
        {
            for mut metadata in store
                .memo::<Vec<Metadata>>(&Key::Distributions {
                    archive: package.archive(),
                })
                .unwrap_or_default()
            {
                let Ok(version) = metadata.version.parse::<Version>() else {
                    continue;
                };
                metadata.version = version.to_string();
                // conda has met the package's own requirements, in its own way. Only extras are left to uv.
                metadata
                    .requires
                    .retain(|requirement| is_optional(requirement));
                metadata.requires_python = None;
                package
                    .provides
                    .insert(metadata.name.clone(), metadata.version.clone());
                self.distributions.insert(
                    metadata.name.clone(),
                    Distribution {
                        package: package.name.clone(),
                        metadata,
                    },
                );
            }
        }
        Ok(())
    }

    /// Packages with a Python that runs on this machine, for uv and for build backends.
    pub fn python_for_host(&self) -> Result<Vec<Package>> {
        let arch = machine::arch()?;
        if arch == self.request.arch {
            return Ok(self.packages.clone());
        }
        let python = &self.manifest.python;
        let spec = Spec {
            text: format!("python {}.*", python.value.series()),
            span: python.span.clone(),
        };
        conda::solve(
            self.context,
            &SolveRequest {
                arch,
                specs: vec![spec],
                keep: Vec::new(),
                ..self.request.clone()
            },
        )
    }

    /// The ROCm that the environment will run on.
    pub fn rocm(&self) -> Option<Release> {
        crate::model::lock::rocm_release(self.manifest, &self.packages)
    }

    /// Solves again so that these distributions get these versions or, failing that, versions of the same series.
    /// Returns whether anything changed.
    pub fn steer(&mut self, wanted: &[(&PackageName, Version)]) -> Result<bool> {
        let span = &self.manifest.python.span;
        let python =
            conda_release(&self.packages, "python").map(|release| format!("python =={release}"));
        let exact: fn(&Version) -> String = |version| format!("=={version}");
        for form in [exact, |version| {
            format!("{}.*", Release::of(version).series())
        }] {
            let texts = wanted.iter().map(|(name, version)| {
                format!("{} {}", self.distributions[*name].package, form(version))
            });
            let mut request = self.request.clone();
            request
                .constraints
                .extend(texts.chain(python.clone()).map(|text| Spec {
                    text,
                    span: span.clone(),
                }));
            match conda::solve(self.context, &request) {
                Ok(packages) => {
                    let before = std::mem::replace(&mut self.packages, packages);
                    self.request = request;
                    self.find_distributions()?;
                    return Ok(before != self.packages);
                }
                Err(error) if matches!(error.kind, ErrorKind::Refused | ErrorKind::Usage) => {
                    tracing::debug!("{}", error.message)
                }
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }
}

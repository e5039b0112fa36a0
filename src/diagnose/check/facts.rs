//! The parts of a stack other than its packages: the machine, the runtimes and some settings.
//!
//! The book's page on rules lists their names, since users' rules refer to them.

use pep440_rs::Version;

use super::packages::conda_build_string;
use super::part::{Part, Parts};
use crate::base::Span;
use crate::model::lock::{Package, Source, conda_release};
use crate::model::manifest::EnvPart;
use crate::model::manifest::pypi::DependencySource;
use crate::model::runtime::{Provider, RuntimeKind};
use crate::model::vendor::Vendor;
use crate::model::version::{Range, Release};
use crate::model::{Manifest, PackageName};

/// `locked` is empty if there is no lock yet.
pub fn collect(manifest: &Manifest, locked: &[Package]) -> Parts {
    let mut facts = Facts {
        manifest,
        locked,
        parts: Parts::new(),
    };
    facts.add_target();
    facts.add_settings();
    facts.add_gpu_runtimes();
    facts.add_mpi();
    facts.add_package_sources();
    facts.add_conda_packages();
    facts.parts
}

struct Facts<'a> {
    manifest: &'a Manifest,
    locked: &'a [Package],
    parts: Parts,
}

impl<'a> Facts<'a> {
    fn span(&self, section: &str, key: &str) -> Option<&'a Span> {
        self.manifest.span(&[section, key])
    }

    /// Adds a fact that has no version.
    fn add(&mut self, name: String, span: Option<&Span>) {
        self.add_versioned(name, "", span);
    }

    fn add_versioned(&mut self, name: String, version: &str, span: Option<&Span>) {
        let range = match leading_numbers(version) {
            None => Range::full(),
            // Two numbers stand for the whole series.
            Some(version) if version.release().len() == 2 => Release::of(&version).range(),
            Some(version) => Range::singleton(version),
        };
        let part = Part::pinned(range, version.to_owned(), span.cloned());
        self.parts.insert(name, part);
    }

    fn add_target(&mut self) {
        let target = &self.manifest.target;
        self.add(format!("cpu.{}", target.arch), self.span("target", "arch"));

        let glibc = target.glibc.to_string();
        let glibc_span = self.span("target", "glibc");
        self.add_versioned("system.glibc".to_owned(), &glibc, glibc_span);

        for gpu in &target.gpus {
            self.add(format!("gpu.{gpu}"), self.span("target", "gpus"));
        }

        if let Some(driver) = &target.driver {
            // The manifest does not name the driver, so its major version has to identify it.
            let major = leading_numbers(driver).map_or(0, |version| version.release()[0]);
            if let Some(vendor) = Vendor::find(|info| info.driver_majors.contains(&major)) {
                let name = format!("driver.{}", vendor.info().driver);
                self.add_versioned(name, driver, self.span("target", "driver"));
            }
        }

        // The default list of compressors says nothing about this target's kernel.
        if let Some(span) = self.span("target", "compressors") {
            for compressor in &target.compressors {
                self.add(format!("kernel.{compressor}"), Some(span));
            }
        }
    }

    fn add_settings(&mut self) {
        let manifest = self.manifest;
        let chosen_at = self
            .span("image", "compression")
            .or(self.span("target", "compressors"));
        self.add(format!("image.{}", manifest.image.compression), chosen_at);

        for edit in &manifest.image.replace {
            self.add(format!("edit.{}", edit.value.file), Some(&edit.span));
        }
        for (name, value) in &manifest.env {
            let value = EnvPart::join(value, "");
            self.add(format!("env.{name}={value}"), self.span("env", name));
        }
        let launcher = format!("launcher.{}", manifest.launcher.kind);
        self.add(launcher, self.span("launcher", "kind"));

        for declared in manifest.declarations() {
            let section = declared.section();
            let span = |key| manifest.span(&Vec::from_iter(section.split('.').chain([key])));
            for module in &declared.supply.modules {
                self.add(format!("module.{module}"), span("modules"));
            }
            if declared.kind == RuntimeKind::Library {
                let version = declared.version.unwrap_or_default();
                let span = span("version").or(span("modules")).or(span("prefix"));
                self.add_versioned(section, &version, span);
            }
        }
        if !self.locked.is_empty() {
            self.add("lock.solved".to_owned(), None);
        }
    }

    /// The stack later replaces ROCm's part with one of its own, which hints can change.
    fn add_gpu_runtimes(&mut self) {
        for vendor in Vendor::ALL {
            let section = vendor.info().section;
            let declared = self.manifest.runtimes.get(vendor);
            if declared.is_some_and(|runtime| runtime.value.supply.from == Provider::Conda) {
                self.add(format!("conda.{section}"), self.span(section, "from"));
            }

            let version = match declared {
                Some(runtime) => Some(runtime.value.version),
                None => conda_release(self.locked, vendor.info().conda_version_package),
            };
            if let Some(version) = version {
                let span = self.span(section, "version");
                self.add_versioned(format!("runtime.{section}"), &version.to_string(), span);
            }
        }
    }

    fn add_mpi(&mut self) {
        let Some(declared) = &self.manifest.mpi else {
            return;
        };
        let mpi = &declared.value;
        let name = mpi.name.to_string();
        let version = match self.locked.iter().find(|package| package.name == name) {
            Some(package) if mpi.supply.from == Provider::Conda => &package.version,
            _ => mpi.version.as_deref().unwrap_or_default(),
        };
        self.add_versioned(format!("mpi.{name}"), version, Some(&declared.span));

        if mpi.gpu_aware {
            self.add("mpi.gpu-aware".to_owned(), self.span("mpi", "gpu-aware"));
        }
    }

    /// Records which packages come from conda, and their build strings.
    fn add_conda_packages(&mut self) {
        let manifest = self.manifest;
        for (spelling, spec) in &manifest.conda {
            let name = PackageName::new(spelling);
            self.add(format!("requested.{name}"), Some(&spec.span));
            self.add(format!("channel.{name}"), Some(&spec.span));
            if let Some((_, build)) = spec.value.split_once(' ') {
                self.add(format!("variant.{name}={build}"), Some(&spec.span));
            }
        }

        for package in self.locked.iter().filter(|package| package.is_conda()) {
            let name = package.normal_name();
            let span = manifest.conda.get(&package.name).map(|spec| &spec.span);
            self.add(
                format!("variant.{name}={}", conda_build_string(package)),
                span,
            );
            for name in package.provides.keys().chain([&name]) {
                self.add(format!("channel.{name}"), span);
            }
        }
    }

    /// Records which packages are built from source, and which come from the default index.
    fn add_package_sources(&mut self) {
        let manifest = self.manifest;
        for (name, dependency) in &manifest.pypi {
            let span = Some(&dependency.span);
            self.add(format!("requested.{name}"), span);
            if is_built(&dependency.source) {
                self.add(format!("built.{name}"), span);
            }
            if let DependencySource::Index { .. } = dependency.source
                && let Ok(None) = manifest.index_of(name)
                && !manifest.substitute.contains_key(name)
            {
                self.add(format!("index.{name}"), span);
            }
        }

        for package in self.locked {
            let dependency = manifest.pypi.get(&package.normal_name());
            let span = dependency.map(|dependency| &dependency.span);
            if package.needs_build() {
                self.add(format!("built.{}", package.name), span);
            }
            if let Source::Pypi { index: None, .. } = package.source {
                self.add(format!("index.{}", package.name), span);
            }
        }
    }
}

fn is_built(source: &DependencySource) -> bool {
    match source {
        DependencySource::Index { sdist, .. } => *sdist,
        DependencySource::Url { url, .. } => !url.path().ends_with(".whl"),
        DependencySource::Path(path) => !path.to_string_lossy().ends_with(".whl"),
        DependencySource::Git { .. } => true,
    }
}

/// The numbers that a version starts with, such as `6.8.5` for `6.8.5-2009582`.
fn leading_numbers(text: &str) -> Option<Version> {
    let end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    text[..end].trim_end_matches('.').parse().ok()
}

//! Checks a source package against what the lock assumed about it.
//!
//! A git commit can be locked without a clone, from the version and requirements that the manifest
//! declares for it. The build is the first chance to compare those with the real source. Any
//! source may also answer differently now, since `[env]` and the site are not locked.

use pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::{Requirement, VersionOrUrl};

use super::mismatch::held;
use super::stack::BuildStack;
use crate::base::text::quoted;
use crate::base::{Error, Result};
use crate::make::packages::pypi::SourceProject;
use crate::model::lock::Package;
use crate::model::manifest::pypi::{DeclaredMetadata, Dependency, DependencySource};
use crate::model::package::{Metadata, applies, is_optional, requirement};
use crate::model::{Code, Finding, PackageName, Severity};

impl BuildStack<'_> {
    /// The package's entry in `[pypi]`. A package that only others need has none.
    pub(super) fn dependency(&self, package: &Package) -> Option<&Dependency> {
        self.tools.manifest.pypi.get(&package.normal_name())
    }

    /// What the manifest declares about a commit that was locked without a clone.
    fn declared(&self, package: &Package) -> Option<&DeclaredMetadata> {
        match &self.dependency(package)?.source {
            DependencySource::Git { declared, .. } => declared.as_ref(),
            _ => None,
        }
    }

    /// A commit that was locked without a clone got the common backends, and may need others.
    pub(super) fn verify_build_requires(
        &self,
        package: &Package,
        project: &SourceProject,
        image: &[Package],
    ) -> Result<()> {
        let Some(dependency) = self.dependency(package) else {
            return Ok(());
        };
        let were_guessed = self.declared(package).is_some() && dependency.build_requires.is_none();
        if !were_guessed {
            return Ok(());
        }

        let requires = project.build_requires();
        for line in &requires {
            if requirement(line).is_ok_and(|needed| !is_met(&needed, package, image)) {
                let message = format!("it is built with `{line}`, which the lock lacks");
                let hint = format!(
                    "add `build-requires = {requires:?}` to its entry, and run `envbuild lock`"
                );
                return Err(Error::refused(message).at(&dependency.span).hint(hint));
            }
        }
        Ok(())
    }

    /// The wheel that was built must be the one that the lock was solved for.
    pub(super) fn verify_wheel(&self, package: &Package, built: &Metadata) -> Result<()> {
        let version = built.version.parse::<Version>().ok();
        let locked = package.version.parse().ok();
        // An index's sdist may add what it was built for, as in `1.0+rocm6.4`.
        let same_version = version == locked || version.map(Version::without_local) == locked;
        if !built.name.is(&package.name) || !same_version {
            let message = format!(
                "the source gives `{}` {}, and the lock has `{}` {}",
                built.name, built.version, package.name, package.version
            );
            let error = self.entry_error(package, message);
            return Err(error.hint("fix its entry in `[pypi]`, and run `envbuild lock`"));
        }

        if let Some(declared) = self.declared(package) {
            self.verify_python(package, built)?;
            self.verify_requires(package, declared, built)?;
        }
        Ok(())
    }

    /// The `image` must hold all that the built wheel requires.
    pub(super) fn verify_dependencies(
        &self,
        package: &Package,
        built: &Metadata,
        image: &[Package],
    ) -> Result<()> {
        let manifest = self.tools.manifest;
        let mut unmet = valid_requirements(&built.requires);
        unmet.retain(|needed| {
            let name = PackageName::new(&needed.name);
            let is_held = held(image, &name).is_some_and(|(_, version)| allows(needed, version));
            applies(needed, &self.tools.host)
                && !is_held
                && !manifest.substitute.contains_key(&name)
        });
        if unmet.is_empty() {
            return Ok(());
        }

        let name = &package.name;
        let unmet = quoted(unmet, "and");
        let message = format!("`{name}`, as it is built now, needs {unmet}, which the lock lacks");
        Err(self.entry_error(package, message).hint(format!(
            "a source's requirements may depend on `[env]` and on the machine; run \
             `envbuild lock --update {name}` here"
        )))
    }

    /// A mismatch is a finding and not an error, so that `[allow]` can accept it.
    fn verify_python(&self, package: &Package, built: &Metadata) -> Result<()> {
        let python = self.tools.host.python;
        let stated = built.requires_python.as_deref();
        let Some(Ok(supported)) = stated.map(str::parse::<VersionSpecifiers>) else {
            return Ok(());
        };
        if supported.contains(&python.version()) {
            return Ok(());
        }

        let manifest = self.tools.manifest;
        let name = &package.name;
        let message = format!(
            "`{name}` {} needs Python {supported}, and the environment has {python}",
            package.version
        );
        let finding = Finding::new(Code::PythonUnsupported, Severity::Error, [name], message)
            .hint(format!("set `python` to a release that is {supported}"))
            .at([&manifest.python.span]);
        let context = self.tools.context;
        context.report_findings(&manifest.allow, vec![finding])?;
        Ok(())
    }

    /// The manifest must declare every requirement that is not optional, and may invent none.
    fn verify_requires(
        &self,
        package: &Package,
        declared: &DeclaredMetadata,
        built: &Metadata,
    ) -> Result<()> {
        let mut mandatory = built.requires.clone();
        mandatory.retain(|line| !is_optional(line));
        let stated = valid_requirements(&declared.requires);
        let real = valid_requirements(&built.requires);

        let mut differing = valid_requirements(&mandatory);
        differing.retain(|needed| !stated.contains(needed));
        differing.extend(stated.into_iter().filter(|needed| !real.contains(needed)));
        if differing.is_empty() {
            return Ok(());
        }

        let message = format!(
            "the commit and its `requires` in the manifest differ in {}",
            quoted(differing, "and")
        );
        let hint = format!("set `requires = {mandatory:?}`, and run `envbuild lock`");
        Err(self.entry_error(package, message).hint(hint))
    }

    /// An error that points at the package's entry in the manifest, if it has one.
    fn entry_error(&self, package: &Package, message: String) -> Error {
        let error = Error::refused(message);
        match self.dependency(package) {
            Some(dependency) => error.at(&dependency.span),
            None => error,
        }
    }
}

fn is_met(needed: &Requirement, package: &Package, image: &[Package]) -> bool {
    let name = PackageName::new(&needed.name);
    let own = package.build_requires.iter().find(|one| one.name == name);
    let is_seen =
        |(copy, _): &(&Package, _)| copy.is_conda() || package.built_against.contains(&name);
    let from_image = held(image, &name)
        .filter(is_seen)
        .map(|(_, version)| version);
    match own.map(|wheel| wheel.version.as_str()).or(from_image) {
        Some(version) => allows(needed, version),
        // Markers are not evaluated here, so a requirement that has one may not apply.
        None => !needed.marker.is_true(),
    }
}

fn allows(needed: &Requirement, version: &str) -> bool {
    match (version.parse(), &needed.version_or_url) {
        (Ok(version), Some(VersionOrUrl::VersionSpecifier(allowed))) => allowed.contains(&version),
        _ => true,
    }
}

fn valid_requirements(lines: &[String]) -> Vec<Requirement> {
    lines
        .iter()
        .filter_map(|line| requirement(line).ok())
        .collect()
}

//! Reports a build that has its own copy of a package that the image holds too.

use pep440_rs::Version;

use super::knowledge::KNOWLEDGE;
use crate::base::wildcard::matches_any_wildcard;
use crate::model::lock::{BuildRequirement, Package, Source};
use crate::model::package::requirement;
use crate::model::{Code, Finding, Manifest, PackageName, Severity};

/// Whether an extension may fail to work with the image's copy of `name` if it is built against
/// another. Otherwise that is only a tool, such as setuptools, of which nothing stays in a wheel.
///
/// `held` is the package that brings it. One that is not an ordinary release has no equal anywhere.
pub fn is_linked(name: &PackageName, held: &Package) -> bool {
    let is_ordinary = match &held.source {
        Source::Pypi { index, archive } => index.is_none() && archive.is_wheel(),
        _ => held.is_conda(),
    };
    !is_ordinary || matches_any_wildcard(&KNOWLEDGE.linked, name)
}

/// The package that brings the distribution `name` into the image, and that distribution's version.
pub fn held<'p>(packages: &'p [Package], name: &PackageName) -> Option<(&'p Package, &'p str)> {
    packages.iter().find_map(|package| {
        let own = (!package.is_conda() && name.is(&package.name)).then_some(&package.version);
        Some((package, own.or(package.provides.get(name))?.as_str()))
    })
}

/// A finding for each build requirement of `package` that differs from the copy among `packages`.
pub fn own_copy_findings(
    manifest: &Manifest,
    package: &Package,
    packages: &[Package],
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for own in &package.build_requires {
        let Some((copy, version)) = held(packages, &own.name) else {
            continue;
        };
        let is_harmless = !is_linked(&own.name, copy) || is_compatible_numpy(own, version);
        let is_same = if is_harmless {
            own.version == version
        } else {
            copy.archive() == Some(&own.archive)
        };
        if is_same || own.name.is(&package.name) {
            continue;
        }

        let (name, needed) = (&package.name, &own.name);
        let message = format!(
            "`{name}` is built with its own `{needed}` {}, and not with the image's {version}{}",
            own.version,
            origin(copy)
        );
        let entry = manifest.pypi.get(&package.normal_name());
        let subjects = [name.as_str(), needed];
        let finding = |severity| {
            Finding::new(Code::BuildRequirementMismatch, severity, subjects, message)
                .at(entry.map(|entry| &entry.span))
        };

        let listed = entry.and_then(|entry| entry.build_requires.as_deref());
        let mut lines = listed.unwrap_or_default().iter();
        let is_for_it =
            |line: &&String| requirement(line).is_ok_and(|one| needed.is(one.name.as_ref()));
        findings.push(match lines.find(is_for_it) {
            _ if is_harmless => finding(Severity::Note),
            Some(line) if !needed.is(line) => finding(Severity::Warning).hint(format!(
                "to use the image's, change `{line}` to `{needed}` in its `build-requires`"
            )),
            _ => finding(Severity::Warning).hint(format!(
                "to use the image's, run `envbuild lock --update {name}`"
            )),
        });
    }
    findings
}

/// An extension works with the NumPy that it is built against and the later ones of that major
/// release. One that is built against NumPy 2 works with NumPy 1 too.
fn is_compatible_numpy(own: &BuildRequirement, in_image: &str) -> bool {
    let (Ok(built), Ok(held)) = (own.version.parse::<Version>(), in_image.parse::<Version>())
    else {
        return false;
    };
    let major = |version: &Version| version.release()[0];
    own.name.is("numpy") && (major(&built) == 2 || (major(&built) == major(&held) && built <= held))
}

fn origin(package: &Package) -> String {
    match &package.source {
        _ if package.is_conda() => " from conda".to_owned(),
        _ if package.needs_build() => " from source".to_owned(),
        Source::Pypi { index: None, .. } => String::new(),
        Source::Pypi {
            index: Some(index), ..
        } => format!(" from the index `{index}`"),
        _ => " from a file".to_owned(),
    }
}

//! A stack's packages in one form, whether they come from a lock or from a manifest's pins.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::Version;

use super::knowledge;
use crate::base::Span;
use crate::base::text::quoted;
use crate::diagnose::check::packages::{conda_build_string, conda_specifiers, requested_part};
use crate::model::frameworks::{self, Framework};
use crate::model::lock::{Package, Source};
use crate::model::manifest::pypi::{Dependency, DependencySource};
use crate::model::version::Range;
use crate::model::{Lock, Manifest, PackageName};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin<'a> {
    Conda,
    DefaultIndex,
    NamedIndex(&'a str),
    /// A wheel at a URL or a path.
    Wheel,
    /// It is built from source.
    Source,
}

/// One package of the stack.
pub struct Member<'a> {
    pub name: PackageName,
    /// Its name as its channel or the manifest spells it.
    pub spelling: &'a str,
    pub versions: Range,
    /// Its version as messages show it, which is empty if that is left open.
    pub shown: String,
    /// Its local version or its conda build string, which may be empty.
    pub label: String,
    pub origin: Origin<'a>,
    /// Its line in the manifest, if it is asked for there.
    pub span: Option<&'a Span>,
    pub extras: &'a [String],
    pub locked: Option<&'a Package>,
}

impl Member<'_> {
    pub fn is_requested(&self) -> bool {
        self.span.is_some()
    }

    /// The framework that it belongs to, and its entry there.
    pub fn framework(
        &self,
    ) -> Option<(&'static Framework, &'static frameworks::metadata::Package)> {
        let mut all = frameworks::FRAMEWORKS.values();
        all.find_map(|framework| Some((framework, framework.metadata.package(&self.name)?)))
    }

    /// Its name with its version, such as "`torch` 2.9.1".
    pub fn show(&self) -> String {
        let text = format!("`{}` {}", self.spelling, self.shown);
        text.trim_end().to_owned()
    }
}

pub struct Inventory<'a> {
    pub members: Vec<Member<'a>>,
    /// Whether it is certain that solving adds no GPU package and no toolkit to `members`.
    pub is_complete: bool,
    /// The positions in `members` of the packages with each name.
    positions: BTreeMap<PackageName, Vec<usize>>,
    /// The positions of the packages that depend on each name.
    dependents: BTreeMap<PackageName, Vec<usize>>,
}

impl<'a> Inventory<'a> {
    pub fn new(manifest: &'a Manifest, lock: Option<&'a Lock>) -> Self {
        let members: Vec<_> = match lock {
            Some(lock) => {
                let packages = lock.packages.iter();
                packages.map(|package| locked(manifest, package)).collect()
            }
            None => requested(manifest),
        };

        let mut positions = BTreeMap::<_, Vec<_>>::new();
        let mut dependents = BTreeMap::<_, Vec<_>>::new();
        for (position, member) in members.iter().enumerate() {
            let name = member.name.clone();
            positions.entry(name).or_default().push(position);
            for name in dependency_names(member) {
                dependents.entry(name).or_default().push(position);
            }
        }

        let is_known = |member: &Member| {
            member.framework().is_some()
                || knowledge::runtime_vendor(&member.name).is_some()
                || knowledge::is_plain_package(&member.name)
        };
        Self {
            is_complete: lock.is_some() || members.iter().all(is_known),
            members,
            positions,
            dependents,
        }
    }

    pub fn named(&self, name: &PackageName) -> impl Iterator<Item = &Member<'a>> + use<'_, 'a> {
        let positions = self.positions.get(name).into_iter().flatten();
        positions.map(|position| &self.members[*position])
    }

    /// The toolkit's packages that `member` depends on, directly or through others of them.
    pub fn toolkit_parts_of(&self, member: &Member) -> Vec<&Member<'a>> {
        let mut seen = BTreeSet::new();
        let mut found = Vec::new();
        let mut queue: Vec<_> = dependency_names(member).collect();
        while let Some(name) = queue.pop() {
            if knowledge::is_toolkit_part(&name) && seen.insert(name.clone()) {
                // A wheel needs conda's CUDA only because `[cuda]` declares it.
                let is_conda = member.origin == Origin::Conda;
                let parts = self.named(&name);
                for part in parts.filter(|part| (part.origin == Origin::Conda) == is_conda) {
                    queue.extend(dependency_names(part));
                    found.push(part);
                }
            }
        }
        found
    }

    /// The packages that depend on `member`, directly or not, the nearest first.
    pub fn ancestors(&self, member: &Member) -> Vec<&Member<'a>> {
        let mut seen = BTreeSet::from([&member.name]);
        let mut found: Vec<&Member> = Vec::new();
        let mut name = &member.name;
        for next in 0.. {
            for position in self.dependents.get(name).into_iter().flatten() {
                let dependent = &self.members[*position];
                if seen.insert(&dependent.name) {
                    found.push(dependent);
                }
            }
            let Some(ancestor) = found.get(next) else {
                break;
            };
            name = &ancestor.name;
        }
        found
    }

    /// The manifest's entries because of which the stack has `member`.
    pub fn roots<'s>(&'s self, member: &'s Member<'a>) -> Vec<&'s Member<'a>> {
        if member.is_requested() {
            return vec![member];
        }
        let mut ancestors = self.ancestors(member);
        ancestors.retain(|ancestor| ancestor.is_requested());
        ancestors
    }

    /// A package as messages introduce it, such as "`torch` 2.9.1 (needed by `timm`)".
    pub fn introduce(&self, member: &Member<'a>) -> String {
        let roots = self.roots(member);
        if member.is_requested() || roots.is_empty() {
            return member.show();
        }
        let nearest = roots.iter().take(3).map(|root| root.spelling);
        format!("{} (needed by {})", member.show(), quoted(nearest, "and"))
    }

    /// The lines of the manifest because of which the stack has `member`.
    pub fn spans(&self, member: &Member<'a>) -> Vec<&'a Span> {
        let roots = self.roots(member);
        roots.iter().filter_map(|root| root.span).collect()
    }
}

fn dependency_names(member: &Member) -> impl Iterator<Item = PackageName> {
    let packages = member.locked.into_iter();
    packages.flat_map(|package| package.dependencies.iter().map(PackageName::new))
}

fn locked<'a>(manifest: &'a Manifest, package: &'a Package) -> Member<'a> {
    let name = package.normal_name();
    let (origin, label) = match &package.source {
        _ if package.is_conda() => (Origin::Conda, conda_build_string(package)),
        _ if package.needs_build() => (Origin::Source, local_version(&package.version)),
        Source::Pypi { index, .. } => (
            index_origin(index.as_deref()),
            local_version(&package.version),
        ),
        _ => (Origin::Wheel, local_version(&package.version)),
    };

    // A conda package also meets an entry of `[pypi]` for a distribution that it provides.
    let (in_conda, in_pypi) = if package.is_conda() {
        let mut provided = package.provides.keys();
        let in_pypi = provided.find_map(|name| manifest.pypi.get(name));
        (manifest.conda.get(&package.name), in_pypi)
    } else {
        (None, manifest.pypi.get(&name))
    };
    let version = package.version.parse::<Version>();
    Member {
        name,
        spelling: &package.name,
        versions: version.map_or(Range::full(), |own| Range::singleton(own.only_release())),
        shown: package.version.clone(),
        label: label.to_owned(),
        origin,
        span: (in_conda.map(|spec| &spec.span)).or(in_pypi.map(|entry| &entry.span)),
        extras: in_pypi.map_or(&[], |entry| &entry.extras),
        locked: Some(package),
    }
}

fn requested(manifest: &Manifest) -> Vec<Member<'_>> {
    let mut members = Vec::new();
    for (name, spec) in &manifest.conda {
        let part = requested_part(&conda_specifiers(&spec.value), &spec.span);
        let (_, build) = spec.value.split_once(' ').unwrap_or_default();
        members.push(Member {
            name: PackageName::new(name),
            spelling: name,
            versions: part.range,
            shown: part.shown,
            label: build.to_owned(),
            origin: Origin::Conda,
            span: Some(&spec.span),
            extras: &[],
            locked: None,
        });
    }

    for (name, dependency) in &manifest.pypi {
        if manifest.substitute.contains_key(name) {
            continue;
        }
        let part = requested_part(&dependency.version, &dependency.span);
        let index = manifest.index_of(name).unwrap_or_default();
        let (origin, wheel_version) = requested_origin(dependency, index);
        let version = wheel_version.as_ref().unwrap_or(&part.shown);
        members.push(Member {
            name: name.clone(),
            spelling: name,
            label: local_version(version).to_lowercase(),
            versions: part.range,
            shown: part.shown,
            origin,
            span: Some(&dependency.span),
            extras: &dependency.extras,
            locked: None,
        });
    }
    members
}

/// Where a dependency comes from, and the version in its wheel's name if the manifest gives that.
fn requested_origin<'a>(
    dependency: &Dependency,
    index: Option<&'a str>,
) -> (Origin<'a>, Option<String>) {
    let path = match &dependency.source {
        DependencySource::Index { sdist: false, .. } => return (index_origin(index), None),
        DependencySource::Index { .. } | DependencySource::Git { .. } => String::new(),
        DependencySource::Url { url, .. } => {
            let decoded = percent_encoding::percent_decode_str(url.path());
            decoded.decode_utf8_lossy().into_owned()
        }
        DependencySource::Path(path) => path.display().to_string(),
    };
    if !path.ends_with(".whl") {
        return (Origin::Source, None);
    }
    let file = path.rsplit('/').next().unwrap_or_default();
    (Origin::Wheel, file.split('-').nth(1).map(str::to_owned))
}

fn index_origin(name: Option<&str>) -> Origin<'_> {
    name.map_or(Origin::DefaultIndex, Origin::NamedIndex)
}

fn local_version(version: &str) -> &str {
    version.split_once('+').unwrap_or_default().1
}

//! Lists the changes from the good end to the bad one, each of which a trial can make by itself.
//!
//! A package that only one end has, and that its manifest does not name, is no change: it comes
//! and goes with the packages that need it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::end::End;
use crate::base::{Result, Sha256};
use crate::make::assemble::by_precedence;
use crate::model::lock::{Package, Source, conda_release};
use crate::model::manifest::parts::Parts;
use crate::model::target::site_packages;
use crate::model::tree::Node;
use crate::model::{Lock, PackageName};
use crate::ops::changes::Change;

/// conda's marker of Python's series, which has no files.
const PYTHON_ABI: &str = "python_abi";

/// Settings that do not affect how an image behaves, or that go with a package.
const NO_CHANGES: [&str; 4] = ["environment.", "allow.", "conda.", "pypi."];

/// A change that a trial can make.
pub struct Step {
    pub change: Change,
    /// The settings that it takes from the bad end.
    pub keys: Vec<String>,
    /// A conda package and a Python package of one name change together.
    pub package: Option<PackageName>,
    /// The package keeps its version.
    pub is_build_only: bool,
}

/// Whatever others may need comes first, so that each start of the list is likely to be solvable:
/// the settings, then Python, then each package after its dependencies.
pub fn between(good: &End, bad: &End, has_tests: bool) -> Result<Vec<Step>> {
    let [old, new] = [described(good)?, described(bad)?];
    let keys = BTreeSet::from_iter(old.keys().chain(new.keys()));
    let settings = keys.into_iter().filter(|key| {
        old.get(*key) != new.get(*key) && !NO_CHANGES.iter().any(|start| key.starts_with(start))
    });
    let settings = settings.map(|key| setting_step(key, old.get(key), new.get(key)));
    let (tests, mut steps): (Vec<_>, Vec<_>) =
        settings.partition(|step| step.change.name.starts_with("smoke."));

    let ordered = [
        by_precedence(&bad.lock.packages),
        by_precedence(&good.lock.packages),
    ];
    let names = ordered
        .iter()
        .flatten()
        .map(|package| package.normal_name());
    let mut seen = BTreeSet::new();
    for name in [PackageName::new("python")].into_iter().chain(names) {
        if seen.insert(name.clone()) && !name.is(PYTHON_ABI) {
            steps.extend(package_step(name, [good, bad], [&old, &new]));
        }
    }
    // A test may import what one of the other changes adds.
    steps.extend(tests.into_iter().filter(|_| has_tests));
    Ok(steps)
}

/// Each setting in canonical form, so that another spelling is no change.
type Described = BTreeMap<String, toml::Value>;

fn described(end: &End) -> Result<Described> {
    let manifest = end.parts.to_manifest("bisect")?;
    let spelled_out = site_packages(manifest.python.value);
    let text = manifest
        .canonical()
        .replace(&spelled_out, "{site-packages}");
    let canonical = Parts::parse(Path::new(""), &text)?.settings;
    let mut settings: Described = canonical
        .iter()
        .map(|(key, it)| (key.clone(), Node::to_toml(it)))
        .collect();

    // The tests' files belong to them, and the canonical form has only their names.
    let mut files = Vec::new();
    for (_, file) in &manifest.smoke_files {
        files.push(toml::Value::from(Sha256::of_file(&file.value)?.0.short()));
    }
    if let Some(toml::Value::Array(tests)) = settings.get_mut("smoke.test") {
        tests.extend(files);
    }
    Ok(settings)
}

fn setting_step(key: &str, old: Option<&toml::Value>, new: Option<&toml::Value>) -> Step {
    let version = |value: Option<&'_ toml::Value>| value?.get("version").cloned();
    let has_other_version = version(old) != version(new);
    let text = |value: &toml::Value| {
        let value = value
            .get("version")
            .filter(|_| has_other_version)
            .unwrap_or(value);
        value.as_str().map_or(value.to_string(), str::to_owned)
    };
    // This is how `diff` names it, and conda has a package `mpi` too.
    let name = if has_other_version && old.and(new).is_some() {
        format!("{key}.version")
    } else {
        key.to_owned()
    };
    Step {
        change: Change {
            name,
            from: old.map(text),
            to: new.map(text),
        },
        keys: vec![key.to_owned()],
        package: None,
        is_build_only: false,
    }
}

pub fn packages_named<'l>(lock: &'l Lock, name: &PackageName) -> Vec<&'l Package> {
    Vec::from_iter(
        lock.packages
            .iter()
            .filter(|package| name.is(&package.name)),
    )
}

fn package_step(name: PackageName, ends: [&End; 2], settings: [&Described; 2]) -> Option<Step> {
    let [old, new] = ends.map(|end| packages_named(&end.lock, &name));
    let mut keys = BTreeSet::from([format!("pypi.{name}")]);
    let in_conda = old.iter().chain(&new).filter(|package| package.is_conda());
    keys.extend(in_conda.map(|package| format!("conda.{}", package.name)));
    if name.is("python") {
        keys.insert("environment.python".to_owned());
    }

    if ends
        .iter()
        .flat_map(|end| &end.borrowed)
        .any(|it| name.is(it))
    {
        return None;
    }
    let is_named = |end: &End| keys.iter().any(|key| end.parts.get(key).is_some());
    let has_changed = if old.is_empty() || new.is_empty() {
        is_named(ends[usize::from(old.is_empty())])
    } else {
        let [good, bad] = ends.map(|end| &end.lock);
        let options = |settings: &Described| build_options(settings.get(&format!("pypi.{name}")));
        old.len() != new.len()
            || old
                .iter()
                .zip(&new)
                .any(|(old, new)| differ(old, new, good, bad))
            || options(settings[0]) != options(settings[1])
            || !good
                .inputs
                .agree_on(&bad.inputs, &format!("patches.{name}"))
    };
    let [from, to] = [changed_among(&old, &new), changed_among(&new, &old)];
    let is_build_only = from.zip(to).is_some_and(|(a, b)| a.version == b.version);
    let describe = |package: &Package| match build_of(package).filter(|_| is_build_only) {
        Some(build) if from.map(build_of) != to.map(build_of) => {
            format!("{} ({build})", package.version)
        }
        _ => package.version.clone(),
    };
    has_changed.then(|| Step {
        change: Change {
            name: to.or(from).map_or(name.to_string(), |it| it.name.clone()),
            from: from.map(describe),
            to: to.map(describe),
        },
        is_build_only,
        keys: Vec::from_iter(keys),
        package: Some(name),
    })
}

/// Of a conda package and a Python package with one name, the one that `others` lack.
fn changed_among<'l>(packages: &[&'l Package], others: &[&Package]) -> Option<&'l Package> {
    let is_kept = |package: &Package| others.iter().any(|it| it.source == package.source);
    let changed = packages.iter().find(|package| !is_kept(package));
    changed.or(packages.last()).copied()
}

/// What tells two builds of one version apart.
fn build_of(package: &Package) -> Option<String> {
    let digest = match (&package.source, package.conda_build()) {
        (_, Some(build)) => return Some(build.to_owned()),
        (Source::Git { commit, .. }, _) => commit.clone(),
        (Source::Tree { nar_hash }, _) => Sha256::of(nar_hash).to_string(),
        _ => package.archive()?.sha256.to_string(),
    };
    digest.get(..8).map(str::to_owned)
}

/// What an entry says that the locked file does not show.
fn build_options(entry: Option<&toml::Value>) -> [Option<toml::Value>; 4] {
    ["extras", "subdirectory", "env", "config-settings"].map(|key| entry?.get(key).cloned())
}

/// Another file of the same release is no change if it only follows the change of Python.
fn differ(old: &Package, new: &Package, good: &Lock, bad: &Lock) -> bool {
    if old.version != new.version {
        return true;
    }
    match (&old.source, &new.source) {
        (Source::Pypi { index: a, .. }, Source::Pypi { index: b, .. })
            if a == b && old.needs_build() == new.needs_build() =>
        {
            old.source != new.source && good.inputs.agree_on_platform(&bad.inputs)
        }
        (Source::Conda { .. }, Source::Conda { .. }) if follows_python(new, good, bad) => false,
        _ => {
            old.archive().map(|it| it.sha256) != new.archive().map(|it| it.sha256)
                || (old.archive().is_none() && old.source != new.source)
        }
    }
}

/// Whether a conda package has to be another build at the two ends, for their Pythons.
pub fn follows_python(package: &Package, good: &Lock, bad: &Lock) -> bool {
    let series = |lock: &Lock| conda_release(&lock.packages, "python").map(|it| it.series());
    let needs_python = package.dependencies.iter().any(|name| name == "python");
    package.name == PYTHON_ABI || (needs_python && series(good) != series(bad))
}

pub fn is_python_abi(package: &Package) -> bool {
    package.name == PYTHON_ABI
}

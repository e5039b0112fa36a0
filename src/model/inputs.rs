//! The parts of a manifest that affect solving. A lock records them, and is stale once they differ.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Manifest;
use super::manifest::CondaSource;
use super::manifest::pypi::{BuildSettings, Dependency, DependencySource};
use super::runtime::Provider;
use super::vendor::Vendor;
use crate::base::{Result, Sha256};

/// One line for each input, under a key such as `python` or `pypi.numba`.
///
/// Released locks hold these lines, so a change to their form would make every one of them stale.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs(BTreeMap<String, String>);

impl Inputs {
    /// Collects a manifest's inputs. `fingerprint` hashes a local file or tree, so that the lock
    /// depends on its content and not on its path.
    pub fn of(manifest: &Manifest, fingerprint: impl Fn(&Path) -> Result<String>) -> Result<Self> {
        let mut lines = BTreeMap::from([
            ("python".to_owned(), manifest.python.value.to_string()),
            ("target.arch".to_owned(), manifest.target.arch.to_string()),
            ("target.glibc".to_owned(), manifest.target.glibc.to_string()),
        ]);

        for (vendor, runtime) in manifest.runtimes.iter() {
            let runtime = &runtime.value;
            let line = format!("{} from {}", runtime.version, runtime.supply.from);
            lines.insert(vendor.info().section.to_owned(), line);
        }
        if let Some(mpi) = &manifest.mpi
            && mpi.value.supply.from == Provider::Conda
        {
            let line = format!("{} {}", mpi.value.name, mpi.value.conda_version());
            lines.insert("mpi".to_owned(), line);
        }

        if let Some(order) = manifest.channels.custom_order() {
            lines.insert("channels".to_owned(), order.join(", "));
        }
        for (name, spec) in &manifest.conda {
            let source = manifest.conda_sources.get(name);
            let words = match source.map(|source| &source.value) {
                Some(CondaSource::Channel(channel)) => format!(" channel={channel}"),
                Some(CondaSource::Path(path)) => {
                    let digest = fingerprint(path).map_err(|error| error.at(&spec.span))?;
                    format!(" path={digest}")
                }
                None => String::new(),
            };
            lines.insert(format!("conda.{name}"), format!("{}{words}", spec.value));
        }
        for (name, index) in &manifest.indexes {
            if !index.packages.is_empty() {
                lines.insert(format!("index.{name}"), index.patterns().join(", "));
            }
        }
        for (old, new) in &manifest.substitute {
            lines.insert(format!("substitute.{old}"), new.value.to_string());
        }
        for (name, dependency) in &manifest.pypi {
            let line = dependency_line(dependency, &fingerprint)
                .map_err(|error| error.at(&dependency.span))?;
            lines.insert(format!("pypi.{name}"), line);
        }
        // These have lines of their own, so that changing one does not move a branch's commit.
        for (name, settings) in &manifest.build_settings {
            for (key, line) in settings_lines(settings, &fingerprint)? {
                lines.insert(format!("{key}.{name}"), line);
            }
        }
        Ok(Self(lines))
    }

    pub fn lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, line)| (key.as_str(), line.as_str()))
    }

    /// The packages that the manifest asks for directly, as pairs of an input's key and a name.
    pub fn roots(&self) -> Vec<(&str, &str)> {
        let mut roots = Vec::new();
        for (key, line) in self.lines() {
            for name in requested_packages(key, line) {
                roots.push((key, name));
            }
        }
        roots
    }

    pub fn line(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Makes a solve that starts from a lock with these inputs choose each wheel anew.
    pub fn forget_platform(&mut self) {
        self.0.remove("python");
    }

    /// Whether a wheel that was the best for one set of inputs is so for the other.
    pub fn agree_on_platform(&self, other: &Self) -> bool {
        let keys = ["python", "target.arch", "target.glibc"];
        keys.into_iter().all(|key| self.agree_on(other, key))
    }

    pub fn agree_on(&self, other: &Self, key: &str) -> bool {
        self.0.get(key) == other.0.get(key)
    }

    /// A phrase for each input that is different in `now`.
    pub fn changes(&self, now: &Self) -> Vec<String> {
        let keys: BTreeSet<_> = self.0.keys().chain(now.0.keys()).collect();
        let describe_change = |key: &String| match (self.0.get(key), now.0.get(key)) {
            (Some(old), Some(new)) if old == new => None,
            (Some(old), Some(new)) if old.len() + new.len() < 60 => {
                Some(format!("`{key}` went from `{old}` to `{new}`"))
            }
            (Some(_), Some(_)) => Some(format!("`{key}` changed")),
            (None, _) => Some(format!("`{key}` was added")),
            (_, None) => Some(format!("`{key}` was removed")),
        };
        keys.into_iter().filter_map(describe_change).collect()
    }
}

/// The packages that one input asks for.
fn requested_packages<'a>(key: &'a str, line: &'a str) -> Vec<&'a str> {
    if let Some(("conda" | "pypi", name)) = key.split_once('.') {
        return vec![name];
    }
    // A GPU runtime's line is `VERSION from PROVIDER`.
    if let Some(vendor) = Vendor::of_section(key)
        && line.ends_with("conda")
    {
        let info = vendor.info();
        return [info.conda_packages, &[info.conda_version_package]].concat();
    }
    match key {
        "python" => vec![key],
        // The MPI's line is `NAME VERSION`.
        "mpi" => line.split(' ').take(1).collect(),
        _ => Vec::new(),
    }
}

/// The line for an entry of `[pypi]`: its extras and version, then words such as `tag=v1`.
fn dependency_line(
    dependency: &Dependency,
    fingerprint: impl Fn(&Path) -> Result<String>,
) -> Result<String> {
    let mut version = dependency.line("");
    if version.is_empty() {
        version.push('*');
    }

    let mut words = vec![version];
    words.extend(source_words(&dependency.source, fingerprint)?);
    if let Some(dir) = &dependency.subdirectory {
        words.push(format!("subdirectory={dir}"));
    }
    if let Some(requirements) = &dependency.build_requires {
        words.push(format!("build-requires={}", sorted_list(requirements)));
    }
    Ok(words.join(" "))
}

/// A digest for each key of `settings`, since the values may hold paths of this machine.
fn settings_lines(
    settings: &BuildSettings,
    fingerprint: impl Fn(&Path) -> Result<String>,
) -> Result<Vec<(&'static str, String)>> {
    let mut lines = Vec::new();
    for (key, table) in &settings.as_written {
        lines.push((*key, Sha256::of_json(table).tagged()));
    }

    let mut patches = Vec::new();
    for patch in &settings.patches {
        let digest = fingerprint(&patch.value).map_err(|error| {
            let hint = "give the path of a patch file, relative to the manifest";
            error.at(&patch.span).hint(hint)
        })?;
        patches.push(digest);
    }
    if !patches.is_empty() {
        lines.push(("patches", patches.join(" ")));
    }
    Ok(lines)
}

fn source_words(
    source: &DependencySource,
    fingerprint: impl Fn(&Path) -> Result<String>,
) -> Result<Vec<String>> {
    // A lock must be valid on other machines, so it never holds a local path.
    let location = source.remote_url().unwrap_or("local");
    let mut words = Vec::new();
    match source {
        DependencySource::Index { name, sdist } => {
            if let Some(name) = name {
                words.push(format!("index={name}"));
            }
            if *sdist {
                words.push("build=source".to_owned());
            }
        }
        DependencySource::Url { url, sha256 } => {
            words.push(format!("url={location}"));
            if let Some(sha256) = sha256 {
                words.push(sha256.tagged());
            } else if url.scheme() == "file"
                && let Ok(path) = url.to_file_path()
            {
                words.push(fingerprint(&path)?);
            }
        }
        DependencySource::Path(path) => words.push(format!("path={}", fingerprint(path)?)),
        DependencySource::Git {
            reference,
            declared,
            ..
        } => {
            words.push(format!("git={location}"));
            words.extend(reference.entry().map(|(key, name)| format!("{key}={name}")));
            if let Some(declared) = declared {
                words.push(format!("requires={}", sorted_list(&declared.requires)));
            }
        }
    }
    Ok(words)
}

/// Formats requirements as `(a)(b)`. They are sorted, so that reordering them keeps a lock fresh.
fn sorted_list(requirements: &[String]) -> String {
    let sorted: BTreeSet<_> = requirements.iter().map(String::as_str).collect();
    format!("({})", Vec::from_iter(sorted).join(")("))
}

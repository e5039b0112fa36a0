//! What of a manifest affects resolution. A lock records this, and is stale when it differs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Manifest;
use super::manifest::pypi::{Dependency, DependencySource, Reference};
use super::runtime::Provider;
use super::vendor::Vendor;
use crate::base::Result;

/// One line for each input, under a key such as `python` or `pypi.numba`.
///
/// Released locks hold these lines, so a change to their form would make every one of them stale.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs(BTreeMap<String, String>);

impl Inputs {
    /// `fingerprint` hashes a local file or tree, which is known by its content and not by where it is.
    pub fn of(manifest: &Manifest, fingerprint: impl Fn(&Path) -> Result<String>) -> Result<Self> {
        let mut lines = BTreeMap::from([
            ("python".to_owned(), manifest.python.value.to_string()),
            ("target.arch".to_owned(), manifest.target.arch.to_string()),
            ("target.glibc".to_owned(), manifest.target.glibc.to_string()),
        ]);
        for (vendor, runtime) in manifest.runtimes.iter() {
            let line = format!(
                "{} from {}",
                runtime.value.version, runtime.value.supply.from
            );
            lines.insert(vendor.info().section.to_owned(), line);
        }
        if let Some(mpi) = manifest
            .mpi
            .as_ref()
            .map(|mpi| &mpi.value)
            .filter(|mpi| mpi.supply.from == Provider::Conda)
        {
            lines.insert(
                "mpi".to_owned(),
                format!("{} {}", mpi.name, mpi.conda_version()),
            );
        }
        lines.extend(
            manifest
                .conda
                .iter()
                .map(|(name, spec)| (format!("conda.{name}"), spec.value.clone())),
        );
        lines.extend(
            manifest
                .substitute
                .iter()
                .map(|(old, new)| (format!("substitute.{old}"), new.value.to_string())),
        );
        for (name, request) in &manifest.pypi {
            let line = describe(request, &fingerprint).map_err(|error| error.at(&request.span))?;
            lines.insert(format!("pypi.{name}"), line);
        }
        Ok(Self(lines))
    }

    pub fn lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, line)| (key.as_str(), line.as_str()))
    }

    /// The packages that the manifest asks for, each with its key.
    pub fn roots(&self) -> Vec<(&str, &str)> {
        let roots = self.lines().flat_map(|(key, line)| {
            let names = match key.split_once('.') {
                Some(("conda" | "pypi", name)) => vec![name],
                None if key == "python" => vec![key],
                None if key == "mpi" => line.split(' ').take(1).collect(),
                None if line.ends_with("conda") => {
                    match Vendor::of_section(key).map(Vendor::info) {
                        Some(vendor) => {
                            [vendor.conda_packages, &[vendor.conda_version_package]].concat()
                        }
                        None => Vec::new(),
                    }
                }
                _ => Vec::new(),
            };
            names.into_iter().map(move |name| (key, name))
        });
        roots.collect()
    }

    pub fn agree_on(&self, other: &Self, key: &str) -> bool {
        self.0.get(key) == other.0.get(key)
    }

    /// What differs in `now`, a phrase for each input.
    pub fn changes(&self, now: &Self) -> Vec<String> {
        let keys: BTreeSet<_> = self.0.keys().chain(now.0.keys()).collect();
        (keys.into_iter())
            .filter_map(|key| match (self.0.get(key), now.0.get(key)) {
                (Some(old), Some(new)) if old == new => None,
                (Some(old), Some(new)) if old.len() + new.len() < 60 => {
                    Some(format!("`{key}` went from `{old}` to `{new}`"))
                }
                (Some(_), Some(_)) => Some(format!("`{key}` changed")),
                (None, _) => Some(format!("`{key}` was added")),
                (_, None) => Some(format!("`{key}` was removed")),
            })
            .collect()
    }
}

fn describe(request: &Dependency, fingerprint: impl Fn(&Path) -> Result<String>) -> Result<String> {
    let version = request.line("");
    let mut words = vec![if version.is_empty() {
        "*".to_owned()
    } else {
        version
    }];
    let address = request.source.remote_address().unwrap_or("local");
    match &request.source {
        DependencySource::Index { name, sdist } => {
            words.extend(name.iter().map(|name| format!("index={name}")));
            words.extend(sdist.then(|| "build=source".to_owned()));
        }
        DependencySource::Url { url, sha256 } => {
            words.push(format!("url={address}"));
            match (sha256, url.to_file_path()) {
                (Some(sha256), _) => words.push(sha256.tagged()),
                (None, Ok(path)) if url.scheme() == "file" => words.push(fingerprint(&path)?),
                _ => {}
            }
        }
        DependencySource::Path(path) => words.push(format!("path={}", fingerprint(path)?)),
        DependencySource::Git {
            reference,
            declared,
            ..
        } => {
            words.push(format!("git={address}"));
            match reference {
                Reference::Head => {}
                Reference::Rev(rev) => words.push(format!("rev={rev}")),
                Reference::Tag(tag) => words.push(format!("tag={tag}")),
                Reference::Branch(branch) => words.push(format!("branch={branch}")),
            }
            words.extend(
                declared
                    .iter()
                    .map(|declared| format!("requires={}", unordered(&declared.requires))),
            );
        }
    }
    words.extend(
        request
            .subdirectory
            .iter()
            .map(|folder| format!("subdirectory={folder}")),
    );
    words.extend(
        request
            .build_requires
            .iter()
            .map(|list| format!("build-requires={}", unordered(list))),
    );
    Ok(words.join(" "))
}

fn unordered(requirements: &[String]) -> String {
    let sorted: BTreeSet<_> = requirements.iter().map(String::as_str).collect();
    format!("({})", Vec::from_iter(sorted).join(")("))
}

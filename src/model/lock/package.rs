//! One entry of a lock: a package, where it comes from, and what it is built with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::Sha256;
use crate::model::PackageName;
use crate::model::config::is_channel_name;
use crate::model::files::Content;
use crate::model::manifest::DEFAULT_CHANNEL;
use crate::model::manifest::pypi::is_commit;

/// One package of the image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Package {
    /// The name as its channel spells it. Compare it with other names by [`Self::normal_name`].
    pub name: String,
    pub version: String,
    #[serde(flatten)]
    pub source: Source,
    /// Names of other packages in the lock.
    #[serde(default)]
    pub dependencies: Vec<String>,
    /// The Python distributions in a conda package, with their versions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub provides: BTreeMap<PackageName, String>,
    /// The distributions in the image that a source is built against, except for wheels from the
    /// default index. Those are among `build_requires`, where every release looks for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub built_against: Vec<PackageName>,
    /// The wheels with which a source is built.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub build_requires: Vec<BuildRequirement>,
}

/// Where a locked package comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "source",
    rename_all = "kebab-case",
    rename_all_fields = "kebab-case"
)]
pub enum Source {
    Conda {
        channel: String,
        subdir: String,
        #[serde(flatten)]
        archive: Archive,
    },
    /// A conda package at the path that the manifest gives.
    CondaPath {
        #[serde(flatten)]
        archive: Archive,
    },
    /// A file from the named index, or else from the default one.
    Pypi {
        index: Option<String>,
        #[serde(flatten)]
        archive: Archive,
    },
    /// A file at a URL. The URL is left out if it points into the locking machine.
    Url {
        url: Option<String>,
        #[serde(flatten)]
        archive: Archive,
    },
    /// A wheel or an sdist at the path that the manifest gives.
    Path {
        #[serde(flatten)]
        archive: Archive,
    },
    /// A source tree at the path that the manifest gives.
    Tree {
        nar_hash: String,
    },
    Git {
        url: Option<String>,
        commit: String,
    },
}

/// A package's file: a conda package, a wheel or an sdist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    pub file: String,
    pub sha256: Sha256,
    pub size: u64,
}

/// A wheel that is needed to build a package from source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildRequirement {
    pub name: PackageName,
    pub version: String,
    /// The named index that serves it. `None` stands for the default one.
    pub index: Option<String>,
    #[serde(flatten)]
    pub archive: Archive,
}

impl Archive {
    pub fn new(file: impl Into<String>, content: Content) -> Self {
        Self {
            file: file.into(),
            sha256: content.sha256,
            size: content.size,
        }
    }

    pub fn is_wheel(&self) -> bool {
        self.file.ends_with(".whl")
    }
}

impl BuildRequirement {
    pub fn to_package(&self) -> Package {
        let source = Source::Pypi {
            index: self.index.clone(),
            archive: self.archive.clone(),
        };
        Package::new(self.name.as_str(), &self.version, source)
    }
}

impl Package {
    pub fn new(name: impl Into<String>, version: impl Into<String>, source: Source) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            source,
            dependencies: Vec::new(),
            provides: BTreeMap::new(),
            built_against: Vec::new(),
            build_requires: Vec::new(),
        }
    }

    pub fn normal_name(&self) -> PackageName {
        PackageName::new(&self.name)
    }

    pub fn is_conda(&self) -> bool {
        matches!(self.source, Source::Conda { .. } | Source::CondaPath { .. })
    }

    pub fn archive(&self) -> Option<&Archive> {
        match &self.source {
            Source::Conda { archive, .. }
            | Source::CondaPath { archive }
            | Source::Pypi { archive, .. }
            | Source::Url { archive, .. }
            | Source::Path { archive } => Some(archive),
            Source::Tree { .. } | Source::Git { .. } => None,
        }
    }

    pub fn commit(&self) -> Option<&str> {
        match &self.source {
            Source::Git { commit, .. } => Some(commit),
            _ => None,
        }
    }

    /// Whether it comes from a path on the machine that locked it.
    pub fn is_local(&self) -> bool {
        match &self.source {
            Source::Conda { .. } | Source::Pypi { .. } => false,
            Source::Url { url, .. } | Source::Git { url, .. } => url.is_none(),
            Source::CondaPath { .. } | Source::Path { .. } | Source::Tree { .. } => true,
        }
    }

    /// The build string of a conda package.
    pub fn conda_build(&self) -> Option<&str> {
        let file = &self.archive().filter(|_| self.is_conda())?.file;
        let stem = file.trim_end_matches(".conda").trim_end_matches(".tar.bz2");
        stem.rsplit('-').next()
    }

    /// Whether a wheel has to be built from source first.
    pub fn needs_build(&self) -> bool {
        !self.is_conda() && !self.archive().is_some_and(Archive::is_wheel)
    }

    pub fn is_built_with(&self, name: &PackageName) -> bool {
        let wheels = self.build_requires.iter().map(|wheel| &wheel.name);
        wheels.chain(&self.built_against).any(|one| one == name)
    }

    /// The oldest version of the lock's format whose readers understand this entry. A lock gets no
    /// newer version than its entries need, so that older releases can go on reading it.
    pub(super) fn format_version(&self) -> u32 {
        let has_new_source = match &self.source {
            Source::Conda { channel, .. } => channel != DEFAULT_CHANNEL,
            Source::CondaPath { .. } => true,
            _ => false,
        };
        let has_new_build = self
            .build_requires
            .iter()
            .any(|wheel| wheel.index.is_some());
        if has_new_source || has_new_build || !self.built_against.is_empty() {
            2
        } else {
            1
        }
    }

    /// Whether every name in it is safe to put in a path, a URL or a command line.
    pub(super) fn has_safe_names(&self) -> bool {
        let source_is_safe = match &self.source {
            Source::Conda {
                channel, subdir, ..
            } => is_channel_name(channel) && is_safe_name(subdir),
            Source::Git { commit, .. } => is_commit(commit),
            _ => true,
        };
        let build_archives = self.build_requires.iter().map(|wheel| &wheel.archive);
        let mut archives = self.archive().into_iter().chain(build_archives);

        source_is_safe
            && is_safe_name(&self.name)
            && archives.all(|archive| is_safe_name(&archive.file))
    }
}

/// A safe name cannot lead to another directory, or be mistaken for a command's option.
fn is_safe_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with(['.', '-']) && !name.contains(['/', '\0'])
}

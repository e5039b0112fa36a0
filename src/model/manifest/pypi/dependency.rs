//! One entry of `[pypi]`.

use std::path::PathBuf;

use pep440_rs::{Version, VersionSpecifiers};
use url::Url;

use super::git::is_remote;
use crate::base::{Sha256, Span};

/// A Python package that the manifest asks for.
#[derive(Debug)]
pub struct Dependency {
    /// Empty for any version.
    pub version: VersionSpecifiers,
    pub extras: Vec<String>,
    pub source: DependencySource,
    /// The project's directory inside a source tree or archive.
    pub subdirectory: Option<String>,
    /// For a source build, what to lock in place of the project's own build requirements.
    pub build_requires: Option<Vec<String>>,
    pub span: Span,
}

/// Where a dependency comes from.
#[derive(Debug)]
pub enum DependencySource {
    Index {
        name: Option<String>,
        /// Whether to build the sdist even if there is a wheel.
        sdist: bool,
    },
    Url {
        url: Url,
        sha256: Option<Sha256>,
    },
    Path(PathBuf),
    Git {
        url: String,
        reference: GitReference,
        declared: Option<DeclaredMetadata>,
    },
}

/// What to check out of a git repository.
#[derive(Clone, Debug)]
pub enum GitReference {
    Head,
    Rev(String),
    Tag(String),
    Branch(String),
}

impl GitReference {
    /// The key and the value that select it in a manifest. The default has none.
    pub fn entry(&self) -> Option<(&'static str, &str)> {
        match self {
            Self::Head => None,
            Self::Rev(name) => Some(("rev", name)),
            Self::Tag(name) => Some(("tag", name)),
            Self::Branch(name) => Some(("branch", name)),
        }
    }
}

/// A commit's metadata as the manifest declares it, so that locking does not need to clone.
#[derive(Debug)]
pub struct DeclaredMetadata {
    pub version: Version,
    pub requires: Vec<String>,
}

impl Dependency {
    /// The named index that serves this package.
    pub fn index(&self) -> Option<&str> {
        match &self.source {
            DependencySource::Index { name, .. } => name.as_deref(),
            _ => None,
        }
    }

    /// The dependency as a requirement line, without its source.
    pub fn line(&self, name: &str) -> String {
        let extras = if self.extras.is_empty() {
            String::new()
        } else {
            format!("[{}]", self.extras.join(","))
        };
        format!("{name}{extras}{}", self.version).replace(' ', "")
    }
}

impl DependencySource {
    /// The source's URL, unless it only has a meaning on this machine.
    pub fn remote_url(&self) -> Option<&str> {
        match self {
            Self::Url { url, .. } if url.scheme() != "file" => Some(url.as_str()),
            Self::Git { url, .. } if is_remote(url) => Some(url),
            _ => None,
        }
    }
}

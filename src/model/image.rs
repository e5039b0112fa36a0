//! An image's metadata: `meta/image.json` inside it, and the build record beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Finding;
use super::files::ImagePath;
use super::format_version::parse_versioned_json;
use super::license::Licenses;
use super::manifest::{Launcher, Name, Smoke};
use super::runtime::{Mpi, Runtimes};
use super::site_library::SiteLibraries;
use super::target::Target;
use super::version::Release;
use crate::base::fs::with_suffix;
use crate::base::{Result, Sha256};

/// The newest format. An image is written in the oldest one that can hold it.
const FORMAT: u32 = 3;

// The paths of envbuild's own files inside an image.
pub const ACTIVATE: &str = "activate";
pub const INFO: &str = "meta/image.json";
pub const LOCK: &str = "meta/envbuild.lock";
pub const MANIFEST: &str = "meta/manifest.toml";
pub const UENV: &str = "meta/env.json";
/// Contains a directory for each smoke test that has files.
pub const SMOKE: &str = "meta/smoke";

/// The name of the image's file in a published version.
pub const IMAGE_NAME: &str = "store.sqfs";

/// The name of a file in the image's `bin/`, or `None` for any other path.
pub fn program_name(path: &str) -> Option<&str> {
    path.strip_prefix("bin/").filter(|name| !name.contains('/'))
}

/// The contents of `meta/image.json`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ImageInfo {
    pub format: u32,
    pub name: Name,
    pub version: Name,
    /// A digest of the lock, the manifest and the smoke files, followed by one of the files that
    /// were built from source, if there are any. It names the image's caches.
    pub id: String,
    pub python: Release,
    pub target: Target,
    #[serde(flatten)]
    pub runtimes: Runtimes,
    pub mpi: Option<Mpi>,
    #[serde(default, skip_serializing_if = "SiteLibraries::is_empty")]
    pub site: SiteLibraries,
    pub smoke: Smoke,
    /// The prefix that is written into `fixed_prefix_files`.
    pub prefix: String,
    pub fixed_prefix_files: Vec<ImagePath>,
    /// The programs that its module offers, beyond Python, MPI and the Python scripts.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub commands: BTreeSet<String>,
    /// An image from an earlier release has none.
    #[serde(default)]
    pub licenses: Licenses,
    /// The build's findings, except those that depend on the build machine. A finding that
    /// `[allow]` accepted is here as a note with its reason.
    pub findings: Vec<serde_json::Value>,
}

/// The contents of `IMAGE.build.json`. These facts depend on the build machine, so storing them
/// inside the image would make it irreproducible.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct BuildRecord {
    pub version: u32,
    pub image: String,
    pub launcher: Launcher,
    pub findings: Vec<serde_json::Value>,
    /// The site's libraries that the image loads.
    pub site_files: BTreeMap<String, Sha256>,
    /// For each package that was built from source, a digest of its piece and of what its build
    /// could see of this machine.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub source_builds: BTreeSet<Sha256>,
}

impl BuildRecord {
    pub const VERSION: u32 = 1;

    pub fn path_for(image: &Path) -> PathBuf {
        with_suffix(image, ".build.json")
    }

    pub fn parse(path: &Path, json: &[u8]) -> Result<Self> {
        let what = format!("the build record `{}`", path.display());
        let remedy = "copy it again; or remove it, and run `envbuild build`";
        parse_versioned_json(&what, json, "version", Self::VERSION, remedy)
    }
}

impl ImageInfo {
    /// The oldest format that can hold all of this. A reader of format 1 would ignore a
    /// test's `rehearse`, and publish the image without that rehearsal. One of format 2 would
    /// ignore `[site]`, and pass the image on a site whose libraries have changed.
    pub fn format_for(smoke: &Smoke, libraries: &SiteLibraries) -> u32 {
        if !libraries.is_empty() {
            3
        } else if smoke.tests.iter().any(|test| test.rehearse) {
            2
        } else {
            1
        }
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        let remedy = "build or copy the image again";
        parse_versioned_json("the image", json, "format", FORMAT, remedy)
    }

    /// Converts findings to plain JSON, so that an image with a later release's codes still opens.
    pub fn record(findings: &[Finding]) -> Vec<serde_json::Value> {
        findings
            .iter()
            .map(|finding| serde_json::json!(finding))
            .collect()
    }
}

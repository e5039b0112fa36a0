//! The built-in table of edits that some packages need in order to work.
//!
//! `fixes.toml` holds the table, and documents each field. `missing_fixes.rs` reports the edits
//! that a manifest needs and lacks.

use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifiers};
use serde::Deserialize;

use super::manifest::pypi::is_same_commit;
use super::version::{Range, range};
use super::{PackageName, Severity};

pub static FIXES: LazyLock<Vec<Fixes>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct FixesFile {
        package: Vec<Fixes>,
    }

    let file: FixesFile =
        toml::from_str(include_str!("fixes.toml")).expect("the built-in fixes are valid");
    file.package
});

/// The edits for one release of one package.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fixes {
    pub name: PackageName,
    pub version: Version,
    commits: Vec<String>,
    pub(super) source: String,
    #[serde(rename = "edit")]
    edits: Vec<Edit>,
}

/// One replacement of text in a package's file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Edit {
    pub file: String,
    pub old: String,
    pub new: String,
    pub(super) marks: Vec<String>,
    suits: Option<VersionSpecifiers>,
    needed: Option<VersionSpecifiers>,
    unless_rocm_prefix: Option<String>,
    pub(super) severity: Option<Severity>,
    pub(super) without: String,
}

/// Whether every version that the bindings can have is among the `wanted`. `None` wants them all.
fn covers(wanted: Option<&VersionSpecifiers>, bindings: &Range) -> bool {
    wanted.is_none_or(|wanted| bindings.subset_of(&range(wanted)))
}

impl Edit {
    /// Whether the package fails without this edit, given ROCm's prefix and its bindings' versions.
    pub(super) fn is_needed(&self, rocm_prefix: Option<&str>, bindings: &Range) -> bool {
        let is_exempt = rocm_prefix.is_some() && rocm_prefix == self.unless_rocm_prefix.as_deref();
        covers(self.needed.as_ref(), bindings) && !is_exempt
    }
}

impl Fixes {
    /// Whether this commit is known to have the bugs.
    pub fn affect_commit(&self, commit: &str) -> bool {
        self.commits
            .iter()
            .any(|known| is_same_commit(known, commit))
    }

    /// The edits that suit these versions of rocm-llvm-python.
    pub fn edits_for(&self, bindings: &Range) -> Vec<&Edit> {
        self.edits
            .iter()
            .filter(|edit| covers(edit.suits.as_ref(), bindings))
            .collect()
    }
}

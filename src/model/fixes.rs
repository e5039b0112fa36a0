//! The edits that some packages need in order to work, which are data.

use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifiers};
use serde::Deserialize;

use super::PackageName;
use super::manifest::pypi::is_same_commit;
use super::version::{Range, range};
use super::{Code, Finding, Manifest, Severity};
use crate::base::text::count;

pub static FIXES: LazyLock<Vec<Fixes>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        package: Vec<Fixes>,
    }
    toml::from_str::<File>(include_str!("fixes.toml"))
        .expect("the built-in fixes are valid")
        .package
});

/// The edits for one release of one package.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fixes {
    pub name: PackageName,
    pub version: Version,
    commits: Vec<String>,
    source: String,
    #[serde(rename = "edit")]
    edits: Vec<Edit>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Edit {
    pub file: String,
    pub old: String,
    pub new: String,
    marks: Vec<String>,
    suits: Option<VersionSpecifiers>,
    needed: Option<VersionSpecifiers>,
    unless_rocm_prefix: Option<String>,
    severity: Option<Severity>,
    without: String,
}

/// Whether all the versions that the bindings can have are among the `wanted`.
fn covers(wanted: Option<&VersionSpecifiers>, bindings: &Range) -> bool {
    wanted.is_none_or(|wanted| bindings.subset_of(&range(wanted)))
}

impl Edit {
    fn is_made_by_hand(&self, manifest: &Manifest) -> bool {
        let own = manifest.image.replace.iter().map(|located| &located.value);
        let mut texts = own
            .filter(|own| own.file.as_str().ends_with(&self.file))
            .flat_map(|own| [&own.old, &own.new]);
        texts.any(|text| {
            self.marks
                .iter()
                .any(|mark| text.to_lowercase().contains(mark))
        })
    }

    fn is_needed(&self, manifest: &Manifest, bindings: &Range) -> bool {
        let prefix = manifest
            .runtimes
            .rocm()
            .and_then(|rocm| rocm.value.supply.prefix.as_ref());
        covers(self.needed.as_ref(), bindings)
            && (prefix.is_none() || prefix != self.unless_rocm_prefix.as_ref())
    }
}

impl Fixes {
    pub fn are_asked_for(&self, manifest: &Manifest) -> bool {
        manifest.image.fixes.contains(&self.name)
    }

    pub fn have_commit(&self, commit: &str) -> bool {
        self.commits
            .iter()
            .any(|known| is_same_commit(known, commit))
    }

    /// The edits that suit these versions of rocm-llvm-python.
    pub fn suiting(&self, bindings: &Range) -> Vec<&Edit> {
        self.edits
            .iter()
            .filter(|edit| covers(edit.suits.as_ref(), bindings))
            .collect()
    }

    /// What comes of leaving out the `unmade` edits, if anything. The manifest's own `replace` may stand in for them.
    pub fn finding(
        &self,
        manifest: &Manifest,
        bindings: &Range,
        unmade: &[&Edit],
    ) -> Option<Finding> {
        let needed: Vec<_> = unmade
            .iter()
            .filter(|edit| edit.is_needed(manifest, bindings) && !edit.is_made_by_hand(manifest))
            .collect();
        let severity = needed
            .iter()
            .map(|edit| edit.severity.unwrap_or(Severity::Error))
            .min()?;
        let Self { name, version, .. } = self;
        let lines: String = needed
            .iter()
            .map(|edit| format!("\n`{}`: {}", edit.file, edit.without))
            .collect();
        let message = format!(
            "`{name}` {version} lacks {} that this stack needs:{lines}",
            count(needed.len(), "edit")
        );
        let finding = Finding::new(Code::KnownIssue, severity, [name], message)
            .hint(format!(
                "add `fixes = [\"{name}\"]` to `[image]`, and the build makes the edits"
            ))
            .source(&self.source);
        Some(finding.at(manifest.pypi.get(name).map(|request| &request.span)))
    }
}

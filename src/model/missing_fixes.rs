//! Compares the built-in fixes with a manifest, and reports the edits that it lacks.
//!
//! This is separate from `fixes.rs` because reading a manifest needs the table of fixes.

use super::fixes::{Edit, Fixes};
use super::version::Range;
use super::{Code, Finding, Manifest, Severity};
use crate::base::text::count;

impl Fixes {
    /// Whether `fixes` in the manifest's `[image]` lists this package.
    pub fn are_requested(&self, manifest: &Manifest) -> bool {
        manifest.image.fixes.contains(&self.name)
    }

    /// The finding for leaving out the `unmade` edits, unless none of them is needed. An entry in
    /// the manifest's own `replace` can stand in for an edit.
    pub fn finding(
        &self,
        manifest: &Manifest,
        bindings: &Range,
        unmade: &[&Edit],
    ) -> Option<Finding> {
        let rocm = manifest.runtimes.rocm();
        let rocm_prefix = rocm.and_then(|rocm| rocm.value.supply.prefix.as_deref());
        let missing: Vec<_> = unmade
            .iter()
            .filter(|edit| edit.is_needed(rocm_prefix, bindings))
            .filter(|edit| !has_equivalent_replacement(manifest, edit))
            .collect();

        // Errors sort first, so the minimum is the most severe.
        let severity = missing
            .iter()
            .map(|edit| edit.severity.unwrap_or(Severity::Error))
            .min()?;

        let Self { name, version, .. } = self;
        let edits = count(missing.len(), "edit");
        let mut message = format!("`{name}` {version} lacks {edits} that this stack needs:");
        for edit in missing {
            message += &format!("\n`{}`: {}", edit.file, edit.without);
        }
        let hint =
            format!("add `fixes = [\"{name}\"]` to `[image]`, and the build makes the edits");
        let span = manifest.pypi.get(name).map(|dependency| &dependency.span);

        let finding = Finding::new(Code::KnownIssue, severity, [name], message);
        Some(finding.hint(hint).source(&self.source).at(span))
    }
}

/// Whether the manifest's `replace` changes about the same text as `edit`, in the same file.
fn has_equivalent_replacement(manifest: &Manifest, edit: &Edit) -> bool {
    let has_mark = |text: &str| {
        let text = text.to_lowercase();
        edit.marks.iter().any(|mark| text.contains(mark))
    };
    manifest.image.replace.iter().any(|replacement| {
        let replacement = &replacement.value;
        replacement.file.as_str().ends_with(&edit.file)
            && (has_mark(&replacement.old) || has_mark(&replacement.new))
    })
}

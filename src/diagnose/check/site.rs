//! Compares the manifest with the site's ROCm, if that is on this machine or in the probe.

use std::path::Path;

use super::conflicts::broken_row;
use super::rule_files;
use super::stack::Stack;
use crate::base::Result;
use crate::base::text::quoted;
use crate::context::host::installations::rocm_version;
use crate::model::probe::Installation;
use crate::model::runtime::{Provider, RuntimeKind};
use crate::model::version::Release;
use crate::model::{Code, Finding, Lock, Manifest, Severity};

/// Checks that the site's ROCm has the declared version, and the files that the rules ask for.
pub fn site(manifest: &Manifest, lock: Option<&Lock>) -> Result<Vec<Finding>> {
    let mut findings = Vec::from_iter(check_version(manifest));
    findings.extend(check_files(manifest, lock)?);
    Ok(findings)
}

/// The files that the built-in rules ask for, and that the ROCm at `prefix` does not have.
pub fn missing_rocm_files(prefix: &Path) -> Vec<String> {
    let rules = rule_files::built_in().rules;
    rules
        .into_iter()
        .flat_map(|rule| rule.files)
        .filter(|file| !prefix.join(file).exists())
        .collect()
}

fn probed<'a>(manifest: &'a Manifest, prefix: &str) -> Option<&'a Installation> {
    let runtimes = &manifest.probe.as_ref()?.runtimes;
    runtimes.iter().find(|found| found.prefix == prefix)
}

/// Whether the file is known to be absent. This machine takes precedence over the probe.
fn is_lacking(manifest: &Manifest, prefix: &str, file: &String) -> bool {
    let local = Path::new(prefix);
    if local.is_dir() {
        !local.join(file).exists()
    } else {
        probed(manifest, prefix).is_some_and(|found| found.lacks.contains(file))
    }
}

/// Applies the rules that have `files`.
fn check_files(manifest: &Manifest, lock: Option<&Lock>) -> Result<Vec<Finding>> {
    let rocm = manifest.runtimes.rocm();
    let Some(prefix) = rocm.and_then(|rocm| rocm.value.supply.prefix.as_ref()) else {
        return Ok(Vec::new());
    };
    let prefix_span = manifest.span(&[RuntimeKind::ROCM.section(), "prefix"]);
    let rules = rule_files::load(manifest)?.rules;
    let stack = Stack::new(manifest, lock, &rules);

    let mut findings = Vec::new();
    for rule in &rules {
        let lacking: Vec<_> = rule
            .files
            .iter()
            .filter(|file| is_lacking(manifest, prefix, file))
            .map(|file| format!("{prefix}/{file}"))
            .collect();
        if lacking.is_empty() {
            continue;
        }

        for name in stack.parts_under(rule) {
            let Some(row) = broken_row(&stack, rule, name) else {
                continue;
            };
            let template = rule.message.as_deref().unwrap_or_default();
            let message = template
                .replace("{package}", &stack.show(name))
                .replace("{found}", &quoted(&lacking, "and"));
            let mut finding =
                Finding::new(rule.code, row.severity(), [stack.subject(name)], message)
                    .source(&rule.source)
                    .at(prefix_span);
            finding.hint = rule.hint.clone();
            findings.push(finding);
        }
    }
    Ok(findings)
}

fn check_version(manifest: &Manifest) -> Option<Finding> {
    let rocm = manifest.runtimes.rocm()?;
    if rocm.value.supply.from != Provider::Site {
        return None;
    }

    let declared = rocm.value.version;
    let Some(prefix) = &rocm.value.supply.prefix else {
        return Some(unchecked(declared, "`[rocm]` has no `prefix` to look in"));
    };
    let Some(actual) = installed_version(manifest, prefix) else {
        let reason = if Path::new(prefix).exists() {
            format!("`{prefix}` does not state its version")
        } else {
            format!("`{prefix}` is not on this machine")
        };
        return Some(unchecked(declared, &reason));
    };

    let knows_both_patches = declared.patch.is_some() && actual.patch.is_some();
    let (code, severity) = if actual.series() != declared.series() {
        (Code::RocmBindingMismatch, Severity::Error)
    } else if knows_both_patches && actual != declared {
        (Code::RocmPatchMismatch, Severity::Warning)
    } else {
        return None;
    };

    let message =
        format!("the manifest declares ROCm {declared}, and `{prefix}` holds ROCm {actual}");
    let hint =
        format!("point `prefix` in `[rocm]` at the site's ROCm {declared}, or correct `version`");
    let finding = Finding::new(code, severity, [prefix], message);
    Some(finding.hint(hint).at([&rocm.span]))
}

fn installed_version(manifest: &Manifest, prefix: &str) -> Option<Release> {
    rocm_version(Path::new(prefix)).or_else(|| {
        let probed = probed(manifest, prefix)?.version.as_ref()?;
        probed.parse().ok()
    })
}

fn unchecked(declared: Release, reason: &str) -> Finding {
    let message = format!("ROCm {declared} is taken on trust: {reason}");
    let subjects = [RuntimeKind::ROCM.section()];
    Finding::new(Code::NotChecked, Severity::Note, subjects, message)
}

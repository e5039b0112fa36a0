//! Compares the stack with the site's own ROCm, if that is on this machine or in the probe.

use std::path::Path;

use super::clash::broken_row;
use super::rules;
use super::stack::Stack;
use crate::base::Result;
use crate::base::text::quoted;
use crate::model::manifest::Located;
use crate::model::probe::Installation;
use crate::model::runtime::{Provider, Runtime};
use crate::model::{Code, Finding, Lock, Manifest, Severity};

pub fn site(manifest: &Manifest, lock: Option<&Lock>) -> Result<Vec<Finding>> {
    Ok(version(manifest)
        .into_iter()
        .chain(files(manifest, lock)?)
        .collect())
}

/// Of the files that the built-in rules ask for, those that the ROCm at `prefix` does not have.
pub fn files_lacking_in(prefix: &Path) -> Vec<String> {
    let files = rules::built_in()
        .rules
        .into_iter()
        .flat_map(|rule| rule.files);
    files.filter(|file| !prefix.join(file).exists()).collect()
}

fn probed<'a>(manifest: &'a Manifest, prefix: &str) -> Option<&'a Installation> {
    manifest
        .probe
        .as_ref()?
        .runtimes
        .iter()
        .find(|found| found.prefix == prefix)
}

fn files(manifest: &Manifest, lock: Option<&Lock>) -> Result<Vec<Finding>> {
    let Some(prefix) = manifest
        .runtimes
        .rocm()
        .and_then(|rocm| rocm.value.supply.prefix.as_ref())
    else {
        return Ok(Vec::new());
    };
    let is_lacking = |file: &&String| match Path::new(prefix) {
        here if here.is_dir() => !here.join(file).exists(),
        _ => probed(manifest, prefix).is_some_and(|found| found.lacks.contains(file)),
    };
    let rules = rules::load(manifest)?.rules;
    let stack = Stack::new(manifest, lock, &rules);
    let mut findings = Vec::new();
    for rule in &rules {
        let lacking: Vec<_> = rule
            .files
            .iter()
            .filter(is_lacking)
            .map(|file| format!("{prefix}/{file}"))
            .collect();
        for name in stack
            .subjects(rule)
            .into_iter()
            .filter(|_| !lacking.is_empty())
        {
            let Some(row) = broken_row(&stack, rule, name) else {
                continue;
            };
            let message = (rule.message.as_deref().unwrap_or_default())
                .replace("{package}", &stack.show(name))
                .replace("{found}", &quoted(&lacking, "and"));
            let finding = Finding::new(rule.code, row.severity(), [stack.subject(name)], message)
                .source(&rule.source);
            findings.push(Finding {
                hint: rule.hint.clone(),
                ..finding.at(manifest.span(&["rocm", "prefix"]))
            });
        }
    }
    Ok(findings)
}

fn version(manifest: &Manifest) -> Option<Finding> {
    let Located {
        value: Runtime {
            version: declared,
            supply,
        },
        span,
    } = manifest
        .runtimes
        .rocm()
        .filter(|rocm| rocm.value.supply.from == Provider::Site)?;
    let unchecked = |why: String| {
        Some(Finding::new(
            Code::NotChecked,
            Severity::Note,
            ["rocm"],
            format!("ROCm {declared} is taken on trust: {why}"),
        ))
    };
    let Some(prefix) = &supply.prefix else {
        return unchecked("`[rocm]` has no `prefix` to look in".to_owned());
    };
    let probed = || probed(manifest, prefix)?.version.as_ref()?.parse().ok();
    let Some(real) =
        crate::context::host::installations::rocm_version(Path::new(prefix)).or_else(probed)
    else {
        let why = if Path::new(prefix).exists() {
            "does not state its version"
        } else {
            "is not on this machine"
        };
        return unchecked(format!("`{prefix}` {why}"));
    };
    let (code, severity) = match (declared.patch, real.patch) {
        _ if real.series() != declared.series() => (Code::RocmBindingMismatch, Severity::Error),
        (Some(declared), Some(real)) if declared != real => {
            (Code::RocmPatchMismatch, Severity::Warning)
        }
        _ => return None,
    };
    let message =
        format!("the manifest declares ROCm {declared}, and `{prefix}` holds ROCm {real}");
    let hint =
        format!("point `prefix` in `[rocm]` at the site's ROCm {declared}, or correct `version`");
    Some(
        Finding::new(code, severity, [prefix], message)
            .hint(hint)
            .at([span]),
    )
}

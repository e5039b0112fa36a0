//! Runs the version checks, and notes what they could not decide.

use std::collections::BTreeMap;

use super::builds::{self, Fault, Inventory};
use super::conflicts::{self, Conflict};
use super::names::CUDA;
use super::rules::Histories;
use super::stack::Stack;
use super::{hints, jit, messages, rule_files};
use crate::base::Result;
use crate::base::text::join;
use crate::model::fixes::FIXES;
use crate::model::manifest::pypi::is_same_commit;
use crate::model::version::{LLVM_BINDINGS, Range};
use crate::model::{Code, Finding, Lock, Manifest, PackageName, Severity};

/// Applies the version rules to the lock if there is one, and otherwise to the manifest's pins.
pub fn versions(manifest: &Manifest, lock: Option<&Lock>) -> Result<Vec<Finding>> {
    let rule_set = rule_files::load(manifest)?;
    let stack = Stack::new(manifest, lock, &rule_set.rules);

    let inventory = Inventory::new(manifest, lock);
    let faults = builds::check(manifest, &stack, &inventory);

    let mut findings = Vec::new();
    for conflict in conflicts::find(&stack) {
        let finding = finding_with_hint(&stack, &conflict);
        if !is_told_better(&stack, &conflict, &finding, &faults) {
            findings.push(with_roots(finding, &stack, &inventory));
        }
    }
    findings.extend(faults.into_iter().map(|fault| fault.finding));
    findings.extend(missing_fixes(manifest, &stack));
    findings.extend(jit::check(manifest, lock));
    findings.extend(unknown_commits(&rule_set.histories, &stack));
    findings.extend(unknown_versions(&stack, &findings));
    Ok(findings)
}

/// Those of the findings of [`versions()`] that are about what packages are built for.
pub fn builds(manifest: &Manifest, lock: Option<&Lock>) -> Result<Vec<Fault>> {
    let rule_set = rule_files::load(manifest)?;
    let stack = Stack::new(manifest, lock, &rule_set.rules);
    let inventory = Inventory::new(manifest, lock);
    Ok(builds::check(manifest, &stack, &inventory))
}

/// A CUDA that no line of the manifest declares is only there for some package. If that package has
/// the same finding, the user can act on that one.
fn is_told_better(stack: &Stack, conflict: &Conflict, finding: &Finding, faults: &[Fault]) -> bool {
    let Conflict::Rule { packages, rule, .. } = conflict else {
        return false;
    };
    let mut parts = packages.iter().copied().chain(rule.needs.as_deref());
    let is_undeclared = |name| name == CUDA && stack.parts[name].span.is_none();
    let is_same = |own: &Finding| own.code == finding.code && own.severity == finding.severity;
    parts.any(is_undeclared) && faults.iter().any(|fault| is_same(&fault.finding))
}

/// Points at the entries that bring in those of the finding's packages which have no line.
fn with_roots(mut finding: Finding, stack: &Stack, inventory: &Inventory) -> Finding {
    let Some(name) = finding.subjects.first().map(PackageName::new) else {
        return finding;
    };
    if stack
        .parts
        .get(name.as_str())
        .is_some_and(|part| part.span.is_none())
    {
        for member in inventory.named(&name) {
            finding = finding.at(inventory.spans(member));
        }
    }
    finding
}

/// A suggested edit comes before the rule's own hint, if there are both.
fn finding_with_hint(stack: &Stack, conflict: &Conflict) -> Finding {
    let mut finding = messages::describe(stack, conflict);
    finding.hint = match (hints::suggest(stack, conflict), finding.hint) {
        (Some(edit), Some(general)) => Some(format!("{edit}; or {general}")),
        (edit, general) => edit.or(general),
    };
    finding
}

/// Reports packages at a commit that is known to need fixes which the manifest does not ask for.
/// For any other source, the build finds that out from the files.
fn missing_fixes(manifest: &Manifest, stack: &Stack) -> Vec<Finding> {
    let bindings = stack
        .possible_versions(LLVM_BINDINGS)
        .or_else(|| Some(stack.rocm_release()?.series().range()))
        .unwrap_or(Range::full());

    let mut findings = Vec::new();
    for fixes in FIXES.iter() {
        if let Some(commit) = stack.commit(&fixes.name)
            && fixes.affect_commit(commit)
            && !fixes.are_requested(manifest)
        {
            findings.extend(fixes.finding(manifest, &bindings, &fixes.edits_for(&bindings)));
        }
    }
    findings
}

/// Notes for packages at a commit that their `[history]` does not list.
fn unknown_commits(histories: &Histories, stack: &Stack) -> Vec<Finding> {
    let mut notes = Vec::new();
    for (name, history) in histories {
        if let Some(commit) = stack.commit(name)
            && !history.iter().any(|known| is_same_commit(known, commit))
        {
            let shown = stack.show_commit(name);
            let message = format!("the rules on commits do not know {shown}");
            let note = Finding::new(Code::NotChecked, Severity::Note, [name], message);
            notes.push(note);
        }
    }
    notes
}

/// Notes for versions that a table does not cover. A part that is the subject of one of the
/// `reported` findings gets none.
fn unknown_versions(stack: &Stack, reported: &[Finding]) -> Vec<Finding> {
    let mut names_by_needed = BTreeMap::<_, Vec<_>>::new();
    for (name, needed) in conflicts::uncovered(stack) {
        let mut subjects = reported.iter().flat_map(|finding| &finding.subjects);
        if !subjects.any(|subject| subject == stack.subject(name)) {
            names_by_needed.entry(needed).or_default().push(name);
        }
    }

    let note = |(needed, names): (&str, Vec<&str>)| {
        let message = format!(
            "the tables do not say whether {} goes with {}",
            stack.show(needed),
            join(names.iter().map(|name| stack.show(name)), "or")
        );
        let subjects = names.iter().map(|name| stack.subject(name));
        Finding::new(Code::NotChecked, Severity::Note, subjects, message)
    };
    names_by_needed.into_iter().map(note).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::files::Content;
    use crate::model::lock::{Archive, Package, Source};
    use crate::model::properties::manifest;

    #[test]
    fn a_rule_meets_a_conda_package_however_either_is_spelled() {
        let dir = tempfile::tempdir().unwrap();
        let rules = dir.path().join("rules.toml");
        let manifest = manifest(&format!(
            "rules = {rules:?}\nenvironment.python = '3.11'\nconda.sysroot_linux-64 = '2.34'\n\
             allow.known-issue = {{ subjects = 'Sysroot-Linux-64', reason = 'tested' }}"
        ))
        .unwrap();
        let source = Source::Conda {
            channel: "conda-forge".into(),
            subdir: "noarch".into(),
            archive: Archive::new("a.conda", Content::of(b"")),
        };
        let packages = [("python", "3.11.8"), ("sysroot_linux-64", "2.34")]
            .map(|(name, version)| Package::new(name, version, source.clone()));
        let lock = Lock::new(&manifest, Default::default(), packages.into());

        for spelling in ["sysroot_linux-64", "Sysroot-Linux.64"] {
            let rule = format!(
                "[[rule]]\ncode = 'known-issue'\nsource = 'a wiki'\npackages = 'python'\n\
                 needs = '{spelling}'\nrows = [{{ then = '-2.28' }}]"
            );
            std::fs::write(&rules, rule).unwrap();
            for lock in [None, Some(&lock)] {
                let [finding] = &versions(&manifest, lock).unwrap()[..] else {
                    panic!("one finding for `{spelling}`")
                };
                assert_eq!(finding.subjects, ["python", "sysroot_linux-64"]);
                assert_eq!(
                    finding.hint.as_deref(),
                    Some("set `sysroot_linux-64 = \"<2.29\"`")
                );

                let about_it = Finding {
                    subjects: finding.subjects[1..].to_vec(),
                    ..finding.clone()
                };
                assert!(manifest.allow.covering(&about_it).is_some());
            }
        }
    }
}

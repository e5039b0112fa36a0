//! Checks that the versions in a stack agree with each other and with the target. They need no network.

mod clash;
mod facts;
mod mend;
#[cfg(test)]
mod properties;
mod rules;
mod site;
mod stack;

use std::collections::BTreeMap;

use crate::base::Result;
use crate::base::text::join;
use crate::model::fixes::FIXES;
use crate::model::manifest::pypi::is_same_commit;
use crate::model::version::{LLVM_BINDINGS, Range, is_binding};
use crate::model::{Code, Finding, Lock, Manifest, Severity};
use clash::Clash;
use rules::{Releases, Rules};
pub use site::{files_lacking_in, site};
use stack::Stack;

/// AMD asks there that a binding's first three numbers match ROCm.
const BINDINGS_SOURCE: &str =
    "https://rocm.docs.amd.com/projects/hip-python/en/docs-6.1.5/user_guide/0_install.html";

/// The version rules, on the lock if there is one, else on the manifest's own pins.
pub fn versions(manifest: &Manifest, lock: Option<&Lock>) -> Result<Vec<Finding>> {
    let rules = rules::load(manifest)?;
    let stack = Stack::new(manifest, lock, &rules.rules);
    let finding = |clash: &Clash| {
        let described = describe(&stack, clash);
        let hints: Vec<_> = mend::hint(&stack, clash)
            .into_iter()
            .chain(described.hint.clone())
            .collect();
        Finding {
            hint: (!hints.is_empty()).then(|| hints.join("; or ")),
            ..described
        }
    };
    let mut findings: Vec<_> = clash::clashes(&stack).iter().map(finding).collect();
    findings.extend(missing_fixes(manifest, &stack));
    findings.extend(unknown_commits(&rules, &stack));

    let mut unknown = BTreeMap::<_, Vec<_>>::new();
    for (name, needs) in clash::unknown(&stack) {
        if !findings.iter().any(|finding| {
            finding
                .subjects
                .iter()
                .any(|told| told == stack.subject(name))
        }) {
            unknown.entry(needs).or_default().push(name);
        }
    }
    findings.extend(unknown.into_iter().map(|(needs, names)| {
        let shown = join(names.iter().map(|name| stack.show(name)), "or");
        let message = format!(
            "the tables do not say whether {} goes with {shown}",
            stack.show(needs)
        );
        Finding::new(
            Code::NotChecked,
            Severity::Note,
            names.into_iter().map(|name| stack.subject(name)),
            message,
        )
    }));
    Ok(findings)
}

/// For a commit that is known to need them. Of any other source, the build reads the files.
fn missing_fixes(manifest: &Manifest, stack: &Stack) -> Vec<Finding> {
    let of_rocm = || Some(stack.rocm.as_ref()?.release.series().range());
    let bindings = stack
        .possible(LLVM_BINDINGS)
        .or_else(of_rocm)
        .unwrap_or(Range::full());
    let commit = |name: &str| stack.parts.get(name)?.commit.as_deref();
    let lacking = FIXES.iter().filter(|fixes| {
        !fixes.are_asked_for(manifest)
            && commit(&fixes.name).is_some_and(|commit| fixes.have_commit(commit))
    });
    lacking
        .filter_map(|fixes| fixes.finding(manifest, &bindings, &fixes.suiting(&bindings)))
        .collect()
}

fn unknown_commits(rules: &Rules, stack: &Stack) -> Vec<Finding> {
    let note = |(name, history): (&String, &Vec<String>)| {
        let commit = stack.parts.get(name)?.commit.as_ref()?;
        let message = format!(
            "the rules on commits do not know {}",
            stack.show_commit(name)
        );
        (!history.iter().any(|known| is_same_commit(known, commit)))
            .then(|| Finding::new(Code::NotChecked, Severity::Note, [name], message))
    };
    rules.histories.iter().filter_map(note).collect()
}

fn describe(stack: &Stack, clash: &Clash) -> Finding {
    let shown = |names: &[&str]| join(names.iter().map(|name| stack.show(name)), "and");
    let verb =
        |names: &[&str], one: &'static str, several| if names.len() == 1 { one } else { several };
    let about_bindings = |code, bindings: &[&str], message: String| {
        Finding::new(code, clash.severity(), bindings, message)
            .source(BINDINGS_SOURCE)
            .at(stack
                .spans(bindings)
                .chain(stack.rocm.iter().filter_map(|rocm| rocm.span.as_ref())))
    };
    match clash {
        Clash::Series { bindings, expected } => {
            let other = match (
                &stack.rocm,
                stack.bindings().find(|(_, part)| part.release().is_some()),
            ) {
                (None, Some((first, _))) => format!(
                    "{}, which is for ROCm {}",
                    stack.show(first),
                    expected.series()
                ),
                _ => format!("ROCm {expected}"),
            };
            let message = format!("{} cannot be used with {other}", shown(bindings));
            about_bindings(Code::RocmBindingMismatch, bindings, message)
        }
        Clash::Patch {
            bindings,
            built_for,
        } => {
            let rocm = stack.rocm.as_ref().map_or(*built_for, |rocm| rocm.release);
            let names = join(bindings.iter().map(|name| stack.title(name)), "and");
            let message = format!(
                "{names} {} built for ROCm {built_for}, not {rocm}",
                verb(bindings, "is", "are")
            );
            about_bindings(Code::RocmPatchMismatch, bindings, message).hint(format!(
                "use ROCm {built_for}, or bindings for {rocm} if there are any; else give `rocm-patch-mismatch` a reason in `[allow]`"
            ))
        }
        Clash::Rule {
            packages,
            rule,
            row,
        } => {
            let needs = rule.needs.as_deref().unwrap_or_default();
            let usual = format!(
                "{{package}} {} {} {{then}}, not {{found}}",
                verb(packages, "needs", "need"),
                stack.title(needs)
            );
            let package = match rule.is_about_commits() {
                true => join(packages.iter().map(|name| stack.show_commit(name)), "and"),
                false => shown(packages),
            };
            let mut message = (rule.message.as_ref().unwrap_or(&usual))
                .replace("{package}", &package)
                .replace("{then}", &row.then.to_string())
                .replace("{found}", &stack.show(needs));
            message.extend(row.because.iter().map(|because| format!(": {because}")));
            let others = join(
                Releases::joined(mend::fitting(stack, rule, packages[0])),
                "and",
            );
            if !others.is_empty() && rule.message.is_none() {
                let what = if is_binding(packages[0]) {
                    "the bindings for ROCm".to_owned()
                } else {
                    stack.title(packages[0])
                };
                message += &format!("; that goes with {what} {others}");
            }
            let names: Vec<_> = packages
                .iter()
                .copied()
                .chain(rule.needs.as_deref())
                .collect();
            let involved: Vec<_> = names
                .iter()
                .copied()
                .chain(stack.matching(&rule.with))
                .collect();
            let finding = Finding::new(
                rule.code,
                clash.severity(),
                names.into_iter().map(|name| stack.subject(name)),
                message,
            );
            Finding {
                hint: rule.hint.clone(),
                ..finding.source(&rule.source).at(stack.spans(&involved))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::files::Content;
    use crate::model::lock::{Archive, CHANNEL, Package, Source};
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
            channel: CHANNEL.into(),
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

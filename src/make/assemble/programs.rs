//! Leads the programs that keep the fixed prefix to their files, and names those that it cannot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;

use super::activation::PREFIX;
use crate::base::text::quoted;
use crate::base::wildcard::matches_any_wildcard;
use crate::context::store::Pack;
use crate::model::files::ImagePath;
use crate::model::lock::Package;
use crate::model::manifest::Replacement;
use crate::model::setting::Setting;
use crate::model::{Code, Finding, Lock, Severity};

/// No program of an image reads these as it runs: manuals, headers and records of a build.
const UNREAD_FILES: [&str; 17] = [
    "*.a",
    "*.h",
    "*.la",
    "*.orig",
    "*.settings",
    "*-gdb.py",
    "*/README*",
    "*/__config__.py",
    "*/ldscripts/*",
    "etc/conda/*",
    "include/*",
    "man/*",
    "share/doc/*",
    "share/info/*",
    "share/man/*",
    "share/terminfo/*",
    "var/cache/*",
];

/// By the name of the package. `programs.toml` explains the fields.
static PROGRAMS: LazyLock<BTreeMap<String, Program>> = LazyLock::new(|| {
    toml::from_str(include_str!("programs.toml")).expect("the built-in programs are valid")
});

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Program {
    variables: Vec<Setting>,
    edits: Vec<Replacement>,
    also: Vec<String>,
    partial: bool,
}

/// The variables for an image with these packages. `has_path` also knows directories.
pub fn variables(lock: &Lock, has_path: impl Fn(&str) -> bool) -> Vec<Setting> {
    let mut settings = Vec::new();
    for (name, program) in PROGRAMS.iter() {
        let is_it = |package: &&Package| package.is_conda() && package.name == *name;
        let package = lock.packages.iter().find(is_it);
        let version = package.map_or("", |package| &package.version);
        let series = Vec::from_iter(version.split('.').take(2)).join(".");
        let expand = |text: &str| {
            let text = text.replace("{prefix}", PREFIX);
            text.replace("{series}", &series)
                .replace("{version}", version)
        };

        for setting in &program.variables {
            if setting.when.iter().all(|path| has_path(&expand(path))) {
                let value = expand(&setting.value);
                settings.push(Setting {
                    value,
                    ..setting.clone()
                });
            }
        }
    }
    settings
}

pub fn edits() -> impl Iterator<Item = &'static Replacement> {
    PROGRAMS.values().flat_map(|program| &program.edits)
}

fn works_anywhere(package: &str) -> bool {
    PROGRAMS.iter().any(|(name, program)| {
        let also: Vec<_> = program.also.iter().map(String::as_str).collect();
        !program.partial && (name == package || matches_any_wildcard(&also, package))
    })
}

/// A warning for each package whose binaries have no room for the fixed prefix.
pub fn long_prefix_findings(packages: &[&Package], packs: &[Pack]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (Package { name, .. }, pack) in packages.iter().zip(packs) {
        let Some(room) = pack.index.notes.prefix_room else {
            continue;
        };
        let message = format!(
            "the binaries of `{name}` have room for a prefix of {room} bytes, so they keep the path \
             at which they were built"
        );
        let finding = Finding::new(Code::PathNotRelocatable, Severity::Warning, [name], message);
        findings.push(finding.hint("set a shorter `prefix` in `[image]`"));
    }
    findings
}

/// `files` hold the fixed prefix, and each comes with its package.
pub fn fixed_prefix_finding(files: &[(&Package, ImagePath)], prefix: &str) -> Option<Finding> {
    let mut names = BTreeSet::new();
    for (package, path) in files {
        if !matches_any_wildcard(&UNREAD_FILES, path.as_str()) {
            names.insert(package.name.as_str());
        }
    }
    names.retain(|name| !works_anywhere(name));
    if names.is_empty() {
        return None;
    }

    let message = format!(
        "programs of {} may look for their files under the fixed prefix `{prefix}`, wherever the \
         image is mounted",
        quoted(&names, "and")
    );
    let hint = "if one fails so, set the variable for its data directory in `[env]`, with \
                `{prefix}` for the mount point";
    Some(Finding::new(Code::PathNotRelocatable, Severity::Note, names, message).hint(hint))
}

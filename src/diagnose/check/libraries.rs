//! Compares each `[site.NAME]` with what this machine, or else the probe, has of that library.

use crate::base::Span;
use crate::context::host::libraries::has_modules;
use crate::context::host::processor::is_native;
use crate::model::declaration::Declaration;
use crate::model::probe::Installation;
use crate::model::runtime::RuntimeKind;
use crate::model::{Code, Finding, Manifest, Severity};

/// `installed` are the declared libraries that this machine has.
pub fn libraries(manifest: &Manifest, installed: &[Installation]) -> Vec<Finding> {
    let probed = manifest.probe.as_ref().map_or(&[][..], |it| &it.runtimes);
    let mut findings = Vec::new();
    for declared in manifest.declarations() {
        if declared.kind != RuntimeKind::Library {
            continue;
        }
        let span = |key| manifest.span(&["site", &declared.name, key]);
        let place = span("prefix").or(span("modules"));

        let Some(found) = declared.find_in(installed).or(declared.find_in(probed)) else {
            findings.push(absent(manifest, &declared, place));
            continue;
        };
        if found.libraries.is_empty() {
            findings.push(without_libraries(&declared, found).at(place));
        }
        findings.extend(library_version(&declared, found).map(|it| it.at(span("version"))));
    }
    findings
}

/// An error if the site's library has another version than the declared one, and a note if it
/// states none.
pub fn library_version(declared: &Declaration, found: &Installation) -> Option<Finding> {
    let wanted = declared.version.as_ref()?;
    let Declaration { name, .. } = declared;
    let prefix = &found.prefix;
    let Some(actual) = &found.version else {
        let message =
            format!("{name} {wanted} is taken on trust: `{prefix}` does not state its version");
        return Some(finding(declared, Code::NotChecked, Severity::Note, message));
    };
    if declared.has_version_of(found) {
        return None;
    }

    let section = declared.section();
    let message =
        format!("`[{section}]` declares {name} {wanted}, and the site has {actual} in `{prefix}`");
    let key = match declared.prefix {
        Some(_) => "prefix",
        None => "modules",
    };
    let hint = format!("set `version = \"{actual}\"`, or point `{key}` at the site's {wanted}");
    Some(finding(declared, Code::PackageMismatch, Severity::Error, message).hint(hint))
}

fn absent(manifest: &Manifest, declared: &Declaration, place: Option<&Span>) -> Finding {
    let arch = manifest.target.arch;
    if !is_native(arch) {
        let message = format!("the site's {} for {arch} is taken on trust", declared.name);
        let hint = format!("extend a file from `envbuild probe` on an {arch} node");
        return finding(declared, Code::NotChecked, Severity::Note, message).hint(hint);
    }
    let reason = declared.absence();
    // A machine with modules is probably the cluster, where the library ought to be.
    if has_modules() {
        let edit = if declared.supply.modules.is_empty() {
            "correct `prefix`"
        } else {
            "check the names with `module avail`, and list in `modules` what must be loaded first"
        };
        let hint =
            format!("{edit}; if this is not the cluster, extend a file from `envbuild probe`");
        let warning = finding(declared, Code::LibraryMissing, Severity::Warning, reason);
        return warning.hint(hint).at(place);
    }
    let message = format!("{reason}, so it is taken on trust");
    finding(declared, Code::NotChecked, Severity::Note, message)
}

fn without_libraries(declared: &Declaration, found: &Installation) -> Finding {
    let message = format!(
        "the site's {} has no shared library in `{}`",
        declared.name, found.prefix
    );
    let hint = "set `prefix` to the directory that holds its `lib` or `lib64`; if it is static, or \
                only headers, give `library-missing` a reason in `[allow]`";
    finding(declared, Code::LibraryMissing, Severity::Warning, message).hint(hint)
}

fn finding(declared: &Declaration, code: Code, severity: Severity, message: String) -> Finding {
    Finding::new(code, severity, [declared.section()], message)
}

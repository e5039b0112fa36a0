//! What the readers of `uv.lock` and `pylock.toml` share.

use std::path::Path;

use pep508_rs::{ExtraName, MarkerTree};

use super::document::{items, text};
use super::requirement::parse_marker;
use crate::base::Result;
use crate::base::fs::read_user_file;
use crate::base::text::quoted;
use crate::context::project::init::draft::Draft;
use crate::context::project::init::platform::{Platform, PythonRange};
use crate::model::tree::Node;
use crate::model::version::Release;

/// The Python that a `.python-version` in `dir` names.
pub fn pinned_python(dir: &Path) -> Option<Release> {
    let text = read_user_file(&dir.join(".python-version")).ok()??;
    text.lines().find_map(|line| line.parse().ok())
}

/// Refuses a lock whose version, under `key`, does not start with the number 1.
pub fn check_version(root: &Node, key: &str) -> Result<()> {
    match root.get(key) {
        Some(node) if node.text()?.split('.').next() != Some("1") => Err(node
            .error("envbuild reads only version 1 of this format")
            .hint("upgrade envbuild, or import the project's `pyproject.toml`")),
        _ => Ok(()),
    }
}

/// Settles on a Python that the lock's pins are for. The markers under `environments_key` say on
/// which machines they hold.
pub fn choose_python(
    draft: &mut Draft,
    root: &Node,
    environments_key: &str,
    mut ranges: Vec<PythonRange>,
    preferred: Option<Release>,
) -> Result<()> {
    let markers = read_markers(items(root, environments_key))?;
    if !markers.is_empty() {
        let written = items(root, environments_key).iter().flat_map(Node::text);
        let platform = draft.platform;
        ranges.push(PythonRange::new(quoted(written, "or"), move |python| {
            any_holds(&markers, &platform.with_python(python), &[])
        }));
    }
    if draft.platform.choose_python(&ranges, preferred) {
        return Ok(());
    }

    let Platform { python, arch, .. } = draft.platform;
    let is_at_fault = |key: &&str| root.get(key).is_some();
    let mut keys = ["requires-python", environments_key];
    if ranges.first().is_some_and(|range| range.admits(python)) {
        keys.reverse();
    }
    let node = keys.into_iter().find(is_at_fault);
    let node = node.and_then(|key| root.get(key)).unwrap_or(root);
    Err(node
        .error(format!(
            "the lock is not for Python {python} on {arch} Linux"
        ))
        .hint(
            "give a `--python` and a `--site` that fit, or import the project's `pyproject.toml`",
        ))
}

pub fn read_markers(nodes: &[Node]) -> Result<Vec<MarkerTree>> {
    let read = |node: &Node| parse_marker(node.text()?, node);
    nodes.iter().map(read).collect()
}

pub fn any_holds(markers: &[MarkerTree], platform: &Platform, extras: &[ExtraName]) -> bool {
    markers.iter().any(|marker| platform.holds(marker, extras))
}

/// The name of a wheel's or an sdist's file.
pub fn file_name(file: &Node) -> Result<&str> {
    for key in ["name", "filename", "url", "path"] {
        if let Some(location) = text(file, key)? {
            let address = location.split(['?', '#']).next().unwrap_or_default();
            return Ok(address.rsplit('/').next().unwrap_or_default());
        }
    }
    Ok("")
}

/// The first of the package's wheels whose tags suit the processor and the Python.
pub fn wheel_for<'a>(package: &'a Node, platform: &Platform) -> Option<&'a Node> {
    let fits = |wheel: &&Node| file_name(wheel).is_ok_and(|name| wheel_fits(name, platform));
    items(package, "wheels").iter().find(fits)
}

fn wheel_fits(file_name: &str, platform: &Platform) -> bool {
    let stem = file_name.trim_end_matches(".whl");
    let [systems, abi, pythons, ..] = Vec::from_iter(stem.rsplitn(4, '-'))[..] else {
        return false;
    };
    let arch = platform.arch.to_string();
    let is_for_linux = |tag: &str| tag.starts_with("manylinux") || tag.starts_with("linux");
    let fits_system = |tag: &str| tag == "any" || is_for_linux(tag) && tag.ends_with(&arch);

    let minor = platform.python.minor;
    let fits_python = |tag: &str| match tag.strip_prefix("cp3").map(str::parse::<u64>) {
        Some(Ok(own)) if abi == "abi3" => own <= minor,
        Some(Ok(own)) => own == minor && (abi == tag || abi == "none"),
        _ => tag.starts_with("py3"),
    };
    systems.split('.').any(fits_system) && pythons.split('.').any(fits_python)
}

/// Whether the lock lists a file of the package that the target can use, or lists none at all.
pub fn has_file_for(package: &Node, platform: &Platform) -> bool {
    items(package, "wheels").is_empty()
        || package.get("sdist").is_some()
        || wheel_for(package, platform).is_some()
}

pub fn note_if_without_file(draft: &mut Draft, name: &str, package: &Node) {
    if !has_file_for(package, &draft.platform) {
        let Platform { python, arch, .. } = draft.platform;
        let reason = format!("the lock has no file of it for Python {python} on {arch} Linux");
        draft.notes.group("check the version of", name, &reason);
    }
}

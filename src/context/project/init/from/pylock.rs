//! Imports `pylock.toml`, the standard lock of PEP 751.

use std::path::Path;
use std::sync::LazyLock;

use pep508_rs::{ExtraName, MarkerTree};
use regex::{Captures, Regex};
use toml::Table;

use super::document::{items, required, text, texts};
use super::locks::{self, wheel_for};
use super::requirement::{check_name, git_entry, location_entry, parse_marker, requires_python};
use crate::base::Result;
use crate::context::project::init::draft::{Draft, entry_of};
use crate::context::project::init::indexes::IndexRef;
use crate::context::project::init::platform::{Platform, PythonRange, series_within};
use crate::context::project::init::selection::Part;
use crate::model::PackageName;
use crate::model::tree::Node;

pub fn import(draft: &mut Draft, root: &Node, dir: &Path) -> Result<()> {
    locks::check_version(root, "lock-version")?;
    let chosen = chosen_parts(draft, root)?;
    let mut packages = Vec::new();
    for package in items(root, "packages") {
        packages.push((read_marker(package)?, package));
    }

    // A lock that pip wrote does not say which Python it is for, but its wheels do.
    let selected = |platform: Platform| {
        let is_selected = |(marker, _): &&(MarkerTree, &Node)| platform.holds(marker, &chosen);
        Vec::from_iter(packages.iter().filter(is_selected).map(|(_, node)| *node))
    };
    let has_wheels = PythonRange::new("", |python| {
        let platform = draft.platform.with_python(python);
        let is_served =
            |it: &&Node| items(it, "wheels").is_empty() || wheel_for(it, &platform).is_some();
        selected(platform).iter().all(is_served)
    });
    let pinned = locks::pinned_python(dir);
    let preferred = series_within(&[has_wheels], pinned).or(pinned);
    let ranges = Vec::from_iter(requires_python(root)?);
    locks::choose_python(draft, root, "environments", ranges, preferred)?;

    for package in selected(draft.platform) {
        let name = required(package, "name")?;
        check_name(name, &package.get("name").unwrap_or(package).span)?;
        if draft.pypi.contains_key(&PackageName::new(name)) {
            return Err(package
                .error(format!("two entries for `{name}` apply"))
                .hint("give `--with` only extras and groups that go together"));
        }
        import_package(draft, name, package, dir)?;
    }
    Ok(())
}

/// The chosen extras and groups, under the names that [`read_marker`] gives them.
fn chosen_parts(draft: &mut Draft, root: &Node) -> Result<Vec<ExtraName>> {
    let mut chosen = Vec::new();
    for name in texts(root, "default-groups")? {
        draft.selection.imply(name);
        chosen.extend(part_name("dependency_groups", name));
    }
    for (part, key, variable) in [
        (Part::Extra, "extras", "extras"),
        (Part::Group, "dependency-groups", "dependency_groups"),
    ] {
        for name in texts(root, key)? {
            if draft.selection.takes(part, name) {
                chosen.extend(part_name(variable, name));
            }
        }
    }
    Ok(chosen)
}

fn part_name(variable: &str, name: &str) -> Option<ExtraName> {
    ExtraName::new(format!("{variable}-{name}")).ok()
}

/// pep508_rs predates `'NAME' in extras`, so such a test is rewritten as one of `extra`.
fn read_marker(package: &Node) -> Result<MarkerTree> {
    static MEMBERSHIP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"["']([^"']+)["']\s*(not\s+)?in\s+(extras|dependency_groups)\b"#)
            .expect("the pattern is valid")
    });
    let Some(node) = package.get("marker") else {
        return Ok(MarkerTree::TRUE);
    };
    let marker = MEMBERSHIP.replace_all(node.text()?, |test: &Captures| {
        let operator = if test.get(2).is_some() { "!=" } else { "==" };
        format!("extra {operator} '{}-{}'", &test[3], &test[1])
    });
    parse_marker(&marker, node)
}

fn import_package(draft: &mut Draft, name: &str, package: &Node, dir: &Path) -> Result<()> {
    if let Some(directory) = package.get("directory") {
        let mut path = dir.join(required(directory, "path")?);
        path.extend(text(directory, "subdirectory")?);
        draft.add_project(name, &path, Table::new());
        return Ok(());
    }

    let entry = if let Some(vcs) = package.get("vcs") {
        vcs_entry(draft, name, vcs, dir)?
    } else if let Some(archive) = package.get("archive") {
        file_entry(draft, archive, dir)?
    } else {
        index_entry(draft, name, package, dir)?
    };
    if let Some(entry) = entry {
        draft.add_pypi(name, entry);
    }
    Ok(())
}

fn vcs_entry(draft: &mut Draft, name: &str, vcs: &Node, dir: &Path) -> Result<Option<Table>> {
    if required(vcs, "type")? != "git" {
        let reason = "envbuild fetches only by HTTP and git; give a copy's `path` in `[pypi]`";
        draft.notes.left_out(name, reason);
        return Ok(None);
    }
    let entry = match text(vcs, "url")? {
        Some(url) => git_entry(draft, url),
        None => {
            let path = draft.path_entry(&dir.join(required(vcs, "path")?));
            Some(entry_of("git", path["path"].clone()))
        }
    };
    let Some(mut entry) = entry else {
        return Ok(None);
    };
    entry.insert("rev".into(), required(vcs, "commit-id")?.into());
    if let Some(subdirectory) = text(vcs, "subdirectory")? {
        entry.insert("subdirectory".into(), subdirectory.into());
    }
    Ok(Some(entry))
}

/// The entry for an archive, a wheel or an sdist that has a `url` or a `path`.
fn file_entry(draft: &mut Draft, file: &Node, dir: &Path) -> Result<Option<Table>> {
    let location = match text(file, "path")? {
        Some(path) => path,
        None => required(file, "url")?,
    };
    let Some(mut entry) = location_entry(draft, location, dir) else {
        return Ok(None);
    };
    if let Some(digest) = text(file, "hashes.sha256")?.filter(|_| entry.contains_key("url")) {
        entry.insert("sha256".into(), digest.into());
    }
    if let Some(subdirectory) = text(file, "subdirectory")? {
        entry.insert("subdirectory".into(), subdirectory.into());
    }
    Ok(Some(entry))
}

fn index_entry(draft: &mut Draft, name: &str, package: &Node, dir: &Path) -> Result<Option<Table>> {
    // The default index and its mirrors file each release under its hash.
    static HASHED_PATH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/").expect("the pattern is valid")
    });

    locks::note_if_without_file(draft, name, package);
    let version = text(package, "version")?;
    let index = text(package, "index")?;
    // A file that is from no known index can be named only by its own address.
    if let Some(file) = wheel_for(package, &draft.platform).or(package.get("sdist")) {
        let is_from_default = text(file, "url")?.is_some_and(|url| HASHED_PATH.is_match(url));
        if version.is_none() || index.is_none() && !is_from_default {
            return file_entry(draft, file, dir);
        }
    }

    let mut entry = entry_of("version", format!("=={}", required(package, "version")?));
    let index = index.map(|url| IndexRef::new(url, dir));
    if let Some(name) = index.and_then(|it| draft.indexes.declare(it, &mut draft.notes)) {
        entry.insert("index".into(), name.into());
    }
    Ok(Some(entry))
}

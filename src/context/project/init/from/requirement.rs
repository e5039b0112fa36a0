//! Reads one requirement on a Python package, and the places that it may come from.

use std::path::Path;
use std::sync::LazyLock;

use pep440_rs::VersionSpecifiers;
use pep508_rs::{MarkerTree, VersionOrUrl};
use regex::Regex;
use toml::Table;

use super::document::{text, texts};
use crate::base::fs::expand_home;
use crate::base::{Error, Result, Span};
use crate::context::project::init::draft::{Draft, entry_of};
use crate::context::project::init::local;
use crate::context::project::init::location::{local_path, public_url};
use crate::context::project::init::platform::PythonRange;
use crate::model::PackageName;
use crate::model::manifest::pypi::is_commit;
use crate::model::package::requirement;
use crate::model::tree::Node;

/// The parser of markers calls itself for each pair of brackets.
const MAX_DEPTH: usize = 32;

/// A line such as `numpy[extra]>=1.26; marker` or `name @ URL`.
pub struct Requirement {
    pub name: PackageName,
    pub extras: Vec<String>,
    pub marker: MarkerTree,
    version: Option<String>,
    location: Option<String>,
}

impl Requirement {
    pub fn parse(line: &str) -> Result<Self> {
        // The tools accept paths after the `@` too, which PEP 508 does not.
        static WITH_LOCATION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^([^@;<>=]+)@\s*(.+?)(\s+;.*|;\s.*)?$").expect("the pattern is valid")
        });
        let line = line.trim();
        let (line, location) = match WITH_LOCATION.captures(line) {
            Some(parts) => {
                let marker = parts.get(3).map_or("", |marker| marker.as_str());
                (format!("{}{marker}", &parts[1]), Some(parts[2].to_owned()))
            }
            None => (line.to_owned(), None),
        };

        let parsed = check_depth(&line).and_then(|()| requirement(&line));
        let parsed = parsed.map_err(|cause| {
            Error::usage(format!("this is not a requirement: {cause}"))
                .hint("write it like `numpy>=1.26`")
        })?;
        let version = match parsed.version_or_url {
            Some(VersionOrUrl::VersionSpecifier(range)) if !range.is_empty() => {
                Some(range.to_string().replace(' ', ""))
            }
            _ => None,
        };
        Ok(Self {
            name: PackageName::new(parsed.name),
            extras: parsed.extras.iter().map(ToString::to_string).collect(),
            marker: parsed.marker,
            version,
            location,
        })
    }

    pub fn of(node: &Node) -> Result<Self> {
        Self::parse(node.text()?).map_err(|error| error.at(&node.span))
    }

    /// The manifest's entry, or `None` if the package is not for the target or cannot be had.
    pub fn entry(&self, draft: &mut Draft, dir: &Path) -> Option<Table> {
        if !draft.platform.holds(&self.marker, &[]) {
            return None;
        }
        let mut entry = match &self.location {
            Some(location) if is_gone(location, dir) => {
                // `pip freeze` writes such a line for each package that conda has installed.
                let reason = "it is not on this machine, so the package comes from an index";
                let outcome = "left out the file of";
                draft.notes.group(outcome, &self.name, reason);
                Table::new()
            }
            Some(location) => location_entry(draft, location, dir)?,
            None => Table::new(),
        };
        if let Some(version) = &self.version {
            entry.insert("version".into(), version.as_str().into());
        }
        if !self.extras.is_empty() {
            entry.insert("extras".into(), self.extras.clone().into());
        }
        Some(entry)
    }
}

/// Refuses a name while the error can still point into the user's own file.
pub fn check_name(name: &str, span: &Span) -> Result<()> {
    if !name.is_empty() && pep508_rs::PackageName::new(name.to_owned()).is_ok() {
        return Ok(());
    }
    let message = format!("`{name}` is not the name of a Python package");
    Err(Error::usage(message)
        .at(span)
        .hint("use letters, digits, `-`, `_` and `.`"))
}

fn is_gone(location: &str, dir: &Path) -> bool {
    let without_fragment = location.split('#').next().unwrap_or_default();
    location.starts_with("file:///")
        && local_path(dir, without_fragment).is_some_and(|path| !path.exists())
}

fn check_depth(line: &str) -> Result<(), String> {
    let mut depth: usize = 0;
    for character in line.chars() {
        match character {
            '(' if depth == MAX_DEPTH => return Err("its brackets are nested too deeply".into()),
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// Reads an environment marker that is written at `node`.
pub fn parse_marker(marker: &str, node: &Node) -> Result<MarkerTree> {
    let line = format!("any; {marker}");
    let parsed = check_depth(&line).and_then(|()| requirement(&line));
    parsed.map(|it| it.marker).map_err(|cause| {
        node.error(format!("this is not an environment marker: {cause}"))
            .hint("write it like `sys_platform == 'linux'`")
    })
}

/// Reads a range of versions as PEP 440 writes it, which is written at `node`.
pub fn parse_range(range: &str, node: &Node) -> Result<VersionSpecifiers> {
    range.parse().map_err(|cause| {
        node.error("this is not a range of versions")
            .hint("write it like `>=3.10,<3.13`")
            .caused_by(cause)
    })
}

/// The table's `requires-python`, if it has one.
pub fn requires_python(table: &Node) -> Result<Option<PythonRange<'static>>> {
    let Some(node) = table.get("requires-python") else {
        return Ok(None);
    };
    // People write `3.11` and `==3.11` when they mean the series.
    let written = node.text()?.trim();
    let bare = written.trim_start_matches(['=', ' ']);
    let is_series = bare.split('.').count() == 2 && bare.parse::<f64>().is_ok();
    let series = is_series.then(|| format!("=={bare}.*"));
    let range = parse_range(series.as_deref().unwrap_or(written), node)?;
    Ok(Some(PythonRange::any_of(written, vec![range])))
}

/// The entry for a path, an archive's URL or a `git+` URL, with pip's fragment after any `#`.
pub fn location_entry(draft: &mut Draft, location: &str, dir: &Path) -> Option<Table> {
    let (location, fragment) = location.split_once('#').unwrap_or((location, ""));
    let mut entry = if let Some(path) = local_path(dir, location) {
        if !expand_home(&path).is_ok_and(|path| path.exists()) {
            let reason = "there is nothing at that path now";
            draft.notes.group("check", &path.to_string_lossy(), reason);
        }
        draft.path_entry(&path)
    } else if location.starts_with("git+") || location.starts_with("git://") {
        git_entry(draft, location)?
    } else if location.starts_with("https://") || location.starts_with("http://") {
        entry_of("url", public_url(location, &mut draft.notes)?)
    } else {
        let reason = "envbuild fetches only by HTTP and git; give a copy's `path` in `[pypi]`";
        draft.notes.left_out(location, reason);
        return None;
    };

    for (key, value) in fragment.split('&').filter_map(|it| it.split_once('=')) {
        if key == "subdirectory" || key == "sha256" && entry.contains_key("url") {
            entry.insert(key.into(), value.into());
        }
    }
    Some(entry)
}

/// The entry for `REPOSITORY` or `REPOSITORY@REVISION`.
pub fn git_entry(draft: &mut Draft, url: &str) -> Option<Table> {
    let url = public_url(url.trim_start_matches("git+"), &mut draft.notes)?;
    let (repository, revision) = split_revision(&url);
    let mut entry = entry_of("git", repository);
    if let Some(revision) = revision {
        entry.insert("rev".into(), revision.into());
    }
    Some(entry)
}

/// An `@` before the URL's path follows a user name, as in `git@`.
pub fn split_revision(url: &str) -> (&str, Option<&str>) {
    let host_start = url.find("://").map_or(0, |start| start + 3);
    let host_length = url[host_start..].find('/').unwrap_or(usize::MAX);
    match url.rfind('@') {
        Some(index) if index > host_start.saturating_add(host_length) => {
            (&url[..index], Some(&url[index + 1..]))
        }
        _ => (url, None),
    }
}

/// The entry for a table with `git`, `url` or `path`, as uv, pixi and Poetry all write one. It is
/// empty for a table with none of them, and `None` if the package cannot be had.
pub fn table_entry(draft: &mut Draft, table: &Node, dir: &Path) -> Result<Option<Table>> {
    let location = text(table, "url")?.or(text(table, "path")?);
    let entry = match (text(table, "git")?, location.or(text(table, "file")?)) {
        (Some(url), _) => git_entry(draft, url),
        (None, Some(location)) => location_entry(draft, location, dir),
        (None, None) => Some(Table::new()),
    };
    let Some(mut entry) = entry else {
        return Ok(None);
    };

    if entry.contains_key("git") {
        for key in ["branch", "tag", "rev"] {
            let Some(reference) = text(table, key)? else {
                continue;
            };
            // An entry has one reference, and a commit says the most.
            if key != "rev" || is_commit(reference) || entry.len() == 1 {
                entry.retain(|key, _| key == "git");
                entry.insert(key.into(), reference.into());
            }
        }
    }
    if let Some(subdirectory) = text(table, "subdirectory")?.filter(|_| !entry.is_empty()) {
        entry.insert("subdirectory".into(), subdirectory.into());
    }
    let extras = texts(table, "extras")?;
    if !extras.is_empty() {
        entry.insert("extras".into(), extras.into());
    }
    Ok(Some(entry))
}

/// The project's directory, if the table's `path` names one and no archive.
pub fn project_path(table: &Node) -> Result<Option<&str>> {
    Ok(text(table, "path")?.filter(|path| !local::is_archive(path)))
}

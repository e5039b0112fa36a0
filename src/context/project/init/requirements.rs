//! Reads pip's requirements files.

use std::path::{Path, PathBuf};

use pep508_rs::{MarkerEnvironmentBuilder, Requirement, VersionOrUrl};
use toml::{Table, Value};

use super::{Import, read_text};
use crate::base::fs::expand_home;
use crate::base::secrets::holds_credentials;
use crate::base::span::SourceFile;
use crate::base::{Error, Result, Span};
use crate::model::PackageName;
use crate::model::package::requirement;

/// The part before a comment, which starts at a `#` that begins the line or follows a space.
fn without_comment(line: &str) -> &str {
    let at = line.match_indices('#').find(|(at, _)| {
        line[..*at]
            .chars()
            .next_back()
            .is_none_or(char::is_whitespace)
    });
    line[..at.map_or(line.len(), |(at, _)| at)].trim()
}

impl Import<'_> {
    pub(super) fn requirements_file(&mut self, path: &Path, as_constraints: bool) -> Result<()> {
        let identity = path.canonicalize().unwrap_or(path.to_owned());
        if !self.seen.insert((identity, as_constraints)) {
            return Ok(());
        }
        let file = SourceFile::new(path, &read_text(path)?);
        let (mut offset, mut start, mut joined) = (0, 0, String::new());
        for line in file.text.split_inclusive(['\n', '\r']).chain([""]) {
            (start, offset) = (
                if joined.is_empty() { offset } else { start },
                offset + line.len(),
            );
            if line == "\n" && file.text[..offset].ends_with("\r\n") {
                continue;
            }
            joined += without_comment(line);
            if joined.ends_with('\\') {
                joined.pop();
                continue;
            }
            let span = Span::new(&file, start..offset);
            self.requirement(
                &std::mem::take(&mut joined),
                &path.with_file_name(""),
                as_constraints,
            )
            .map_err(|error| error.at(&span))?;
        }
        Ok(())
    }

    /// One logical line. Its paths start from `folder`.
    pub(super) fn requirement(
        &mut self,
        line: &str,
        folder: &Path,
        as_constraint: bool,
    ) -> Result<()> {
        // The lock records hashes of its own.
        let line = line.split("--hash").next().unwrap_or_default().trim();
        let option = |short: &str, long: &str| {
            Some(
                line.strip_prefix(long)
                    .or(line.strip_prefix(short))?
                    .trim_start_matches('=')
                    .trim(),
            )
        };
        let included = |file: &str| {
            expand_home(file.trim_matches(['"', '\'']).as_ref()).map(|file| folder.join(file))
        };
        if let Some(file) = option("-r", "--requirement") {
            return self.requirements_file(&included(file)?, as_constraint);
        }
        if let Some(file) = option("-c", "--constraint") {
            return self.requirements_file(&included(file)?, true);
        }
        let line = option("-e", "--editable").unwrap_or(line);
        if line.starts_with('-') {
            let name = line.split([' ', '=']).next().unwrap_or_default();
            self.report
                .warn(&format!("`{name}` is left out; in a manifest, an index serves only the packages that name it"));
        }
        if line.is_empty() || line.starts_with('-') {
            return Ok(());
        }
        let is_address = line
            .split_once("://")
            .is_some_and(|(before, _)| !before.contains('@'));
        if is_address
            || line.starts_with(['.', '/', '~'])
            || [".whl", ".tar.gz"]
                .iter()
                .any(|end| line.ends_with(end) && !line.contains('@'))
        {
            return self.unnamed(line, folder, is_address);
        }
        let requirement = requirement(line).map_err(|cause| {
            Error::usage(format!("this is not a requirement: {cause}"))
                .hint("write it like `numpy>=1.26`")
        })?;
        if !self.holds_on_target(&requirement) {
            return Ok(());
        }
        let mut entry = match &requirement.version_or_url {
            Some(VersionOrUrl::Url(url)) => source(url.given().unwrap_or(url.as_str()))?,
            Some(VersionOrUrl::VersionSpecifier(version)) => Table::from_iter([(
                "version".into(),
                version.to_string().replace(' ', "").into(),
            )]),
            None => Table::new(),
        };
        if !requirement.extras.is_empty() {
            entry.insert(
                "extras".into(),
                Vec::from_iter(requirement.extras.iter().map(ToString::to_string)).into(),
            );
        }
        merge(
            if as_constraint {
                &mut self.constraints
            } else {
                &mut self.pypi
            }
            .entry(requirement.name.to_string())
            .or_default(),
            entry,
        );
        Ok(())
    }

    /// A path or an address, whose package is named by `#egg=`, its `pyproject.toml`, or its file's name.
    fn unnamed(&mut self, line: &str, folder: &Path, is_address: bool) -> Result<()> {
        let (place, fragment) = line.split_once('#').unwrap_or((line, ""));
        let path: PathBuf = if place.starts_with('~') {
            place.into()
        } else {
            folder.join(place).components().collect()
        };
        let stated = || {
            let project: Table = std::fs::read_to_string(path.join("pyproject.toml"))
                .ok()?
                .parse()
                .ok()?;
            Some(project.get("project")?.get("name")?.as_str()?.to_owned())
        };
        let guessed = || {
            let last = path
                .canonicalize()
                .unwrap_or(path.clone())
                .file_name()?
                .to_string_lossy()
                .into_owned();
            let last = last.split('@').next()?.trim_end_matches(".git");
            let version_start = last
                .match_indices('-')
                .find(|(at, _)| last[at + 1..].starts_with(|c: char| c.is_ascii_digit()));
            Some(last[..version_start.map_or(last.len(), |(at, _)| at)].to_owned())
        };
        let egg = fragment
            .split('&')
            .find_map(|part| part.strip_prefix("egg="))
            .map(str::to_owned);
        let name = egg.or_else(stated).or_else(guessed).unwrap_or_default();
        let local = || Table::from_iter([("path".into(), self.path_from_manifest(&path).into())]);
        let entry = if is_address { source(line)? } else { local() };
        self.pypi.insert(PackageName::new(name).to_string(), entry);
        Ok(())
    }

    fn holds_on_target(&self, requirement: &Requirement) -> bool {
        let (series, full) = (
            self.python.series().to_string(),
            format!(
                "{}.{}",
                self.python.series(),
                self.python.patch.unwrap_or(0)
            ),
        );
        let environment = MarkerEnvironmentBuilder {
            implementation_name: "cpython",
            implementation_version: &full,
            os_name: "posix",
            platform_machine: "x86_64",
            platform_python_implementation: "CPython",
            platform_release: "",
            platform_system: "Linux",
            platform_version: "",
            python_full_version: &full,
            python_version: &series,
            sys_platform: "linux",
        };
        environment.try_into().map_or(true, |environment| {
            requirement.marker.evaluate(&environment, &[])
        })
    }
}

/// Two lines on one package must both hold.
pub(super) fn merge(old: &mut Table, new: Table) {
    for (key, value) in new {
        match (old.get_mut(&key), value) {
            (Some(Value::String(old)), Value::String(new)) if key == "version" && *old != new => {
                *old = format!("{old},{new}")
            }
            (Some(Value::Array(old)), Value::Array(new)) => old.extend(new),
            (_, value) => drop(old.insert(key, value)),
        }
    }
}

fn source(address: &str) -> Result<Table> {
    if holds_credentials(address) {
        return Err(Error::usage(
            "this address holds credentials, which must not get into a manifest",
        )
        .hint("take them out of it"));
    }
    let (address, fragment) = address.split_once('#').unwrap_or((address, ""));
    let parts = fragment.split('&').filter_map(|part| part.split_once('='));
    let mut fields: Vec<_> = parts
        .filter(|(key, _)| matches!(*key, "subdirectory" | "sha256"))
        .collect();
    match address.strip_prefix("git+") {
        Some(git) => {
            let path_start = git
                .split_once("://")
                .and_then(|(_, rest)| Some(git.len() - rest.len() + rest.find('/')?))
                .unwrap_or(0);
            match git.rfind('@').filter(|at| *at > path_start) {
                Some(at) => fields.extend([("git", &git[..at]), ("rev", &git[at + 1..])]),
                None => fields.push(("git", git)),
            }
        }
        None => fields.push(("url", address)),
    }
    Ok(fields
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.into()))
        .collect())
}

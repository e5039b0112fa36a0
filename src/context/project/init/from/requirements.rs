//! Imports pip's requirements files.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::document::read_file;
use super::pip_options;
use super::requirement::{Requirement, location_entry, split_revision};
use crate::base::fs::expand_home;
use crate::base::limits::{self, WRITTEN_BYTES};
use crate::base::span::SourceFile;
use crate::base::{Error, Result, Span};
use crate::context::project::init::draft::{Draft, merge_entry};
use crate::context::project::init::local;
use crate::context::project::init::location::local_path;
use crate::model::PackageName;
use crate::model::version::Release;

pub fn import(draft: &mut Draft, file: &Arc<SourceFile>) -> Result<()> {
    // pip-compile and uv say in the header which Python the pins are for. People say it as if
    // Python were a package.
    static MEANT_FOR: LazyLock<Regex> = LazyLock::new(|| {
        let header = "#.*(?:pip-compile with python|--python-version)[ =]";
        Regex::new(&format!(r"(?mi)^(?:{header}|python *== *)(\d+\.\d+)")).expect("it is valid")
    });
    let line = MEANT_FOR.captures(&file.text);
    let preferred = line.and_then(|line| line[1].parse().ok());
    let preferred = preferred.or_else(|| python_for_numpy(&file.text));
    draft.platform.choose_python(&[], preferred);
    Reader::new(draft).import_text(file, false)?;

    if draft.pypi.remove(&PackageName::new("python")).is_some() {
        let reason = "it is no package; `[environment]` has its version";
        draft.notes.left_out("python", reason);
    }
    Ok(())
}

/// The nearest Python that has wheels of the file's NumPy, if the usual one has none. Such a pin
/// tells the age of the others too.
fn python_for_numpy(text: &str) -> Option<Release> {
    static PIN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?mi)^numpy *== *(\d+\.\d+)[^;\n]*$").expect("the pattern is valid")
    });
    let numpy: Release = PIN.captures(text)?[1].parse().ok()?;
    let minor = match (numpy.major, numpy.minor) {
        (1, ..=18) => 8,
        (1, 19..=20) => 9,
        (1, 21..=22) => 10,
        (2, 5..) => 12,
        _ => return None,
    };
    Some(Release::new(3, minor))
}

/// Reads requirements, and the files that they include.
pub struct Reader<'a> {
    draft: &'a mut Draft,
    /// The files that have been read, and whether as constraints. They may include each other in a
    /// cycle.
    visited: BTreeSet<(PathBuf, bool)>,
    /// The length of the requirements so far, without their comments and hashes.
    bytes: usize,
}

impl<'a> Reader<'a> {
    pub fn new(draft: &'a mut Draft) -> Self {
        Self {
            draft,
            visited: BTreeSet::new(),
            bytes: 0,
        }
    }

    pub fn import_file(&mut self, path: &Path, as_constraints: bool) -> Result<()> {
        let real_path = path.canonicalize().unwrap_or(path.to_owned());
        if self.visited.insert((real_path, as_constraints)) {
            self.import_text(&read_file(path)?, as_constraints)?;
        }
        Ok(())
    }

    fn import_text(&mut self, file: &Arc<SourceFile>, as_constraints: bool) -> Result<()> {
        let dir = file.path.with_file_name("");
        for (line, range) in logical_lines(&file.text) {
            self.import_line(&line, &dir, as_constraints)
                .map_err(|error| error.at(&Span::new(file, range)))?;
        }
        Ok(())
    }

    /// Imports one logical line. Relative paths in it start from `dir`.
    pub fn import_line(&mut self, line: &str, dir: &Path, as_constraint: bool) -> Result<()> {
        // pip's hashes are dropped, because the lock records its own.
        let words = line.split_whitespace();
        let line = Vec::from_iter(words.filter(|word| !word.starts_with("--hash="))).join(" ");
        self.bytes += line.len();
        if self.bytes > WRITTEN_BYTES {
            let limit = limits::size(WRITTEN_BYTES as u64);
            let message =
                format!("there are more than {limit} of requirements, which is envbuild's limit");
            return Err(Error::usage(message).hint("check that it is the right file"));
        }

        if let Some(file) = option_value(&line, "-r", "--requirement") {
            return self.include(dir, file, as_constraint);
        }
        if let Some(file) = option_value(&line, "-c", "--constraint") {
            return self.include(dir, file, true);
        }

        let line = option_value(&line, "-e", "--editable").unwrap_or(&line);
        let options_start = format!(" {line}").find(" -").unwrap_or(line.len());
        let (requirement, options) = line.split_at(options_start);
        let name = self.import_requirement(requirement.trim(), dir, as_constraint)?;
        // pip ignores a package that follows an option, but the file's author meant it.
        for word in pip_options::import(self.draft, options, name.as_ref(), dir)? {
            self.import_requirement(&word, dir, as_constraint)?;
        }
        Ok(())
    }

    fn include(&mut self, dir: &Path, value: &str, as_constraints: bool) -> Result<()> {
        let value = value.trim_matches(['"', '\'']);
        let Some(path) = local_path(dir, value) else {
            let reason = "`init` fetches nothing; download it, and name the copy";
            self.draft.notes.left_out(value, reason);
            return Ok(());
        };
        self.import_file(&expand_home(&path)?, as_constraints)
    }

    /// Returns the package's name if it was taken.
    fn import_requirement(
        &mut self,
        line: &str,
        dir: &Path,
        as_constraint: bool,
    ) -> Result<Option<PackageName>> {
        if line.is_empty() {
            return Ok(None);
        }
        let (requirement, location) = if is_location(line) {
            let Some((named, location)) = self.name_location(line, dir) else {
                return Ok(None);
            };
            (Requirement::parse(&named)?, Some(location))
        } else {
            (Requirement::parse(line)?, None)
        };

        let Some(mut entry) = requirement.entry(self.draft, dir) else {
            return Ok(None);
        };
        if let Some(location) = location {
            let Some(source) = location_entry(self.draft, location, dir) else {
                return Ok(None);
            };
            entry.extend(source);
            let path = local_path(dir, location);
            if let Some(module) = path.and_then(|path| local::module(&path, &requirement.name)) {
                self.draft.modules.insert(requirement.name.clone(), module);
            }
        }

        let packages = if as_constraint {
            &mut self.draft.constraints
        } else {
            &mut self.draft.pypi
        };
        merge_entry(packages.entry(requirement.name.clone()).or_default(), entry);
        Ok(Some(requirement.name))
    }

    /// Splits a bare path or URL into `name[extras]; marker` and the location. The name is taken
    /// from `#egg=`, from the project's files, or from the location's last part.
    fn name_location<'l>(&mut self, line: &'l str, dir: &Path) -> Option<(String, &'l str)> {
        let (location, marker) = line.split_at(line.find(';').unwrap_or(line.len()));
        let location = location.trim().trim_matches(['"', '\'']);
        let extras_start = location.rfind('[').filter(|_| location.ends_with(']'));
        let (location, extras) = location.split_at(extras_start.unwrap_or(location.len()));
        let (address, fragment) = location.split_once('#').unwrap_or((location, ""));

        let path = local_path(dir, address);
        if path.as_ref().is_some_and(|path| {
            let path = Path::new(".").join(path);
            path.is_dir() && !local::is_project(&path) && !fragment.contains("subdirectory=")
        }) {
            let reason = "that directory has no `pyproject.toml` or `setup.py`";
            self.draft.notes.left_out(address, reason);
            return None;
        }

        let mut parts = fragment.split('&');
        let egg = parts.find_map(|part| part.strip_prefix("egg="));
        let name = path.as_deref().and_then(local::project_name);
        let name = name.unwrap_or_else(|| {
            let spelled = egg.map_or_else(|| last_part(address, path.as_deref()), String::from);
            let name = local::name_in_file_name(&spelled);
            if egg.is_none() && !address.ends_with(".whl") {
                let reason = "it is taken from the address, and must be the package's own";
                self.draft.notes.group("check the name", name, reason);
            }
            name.to_owned()
        });
        Some((format!("{name}{extras}{marker}"), location))
    }
}

/// The name of the file, the directory or the repository.
fn last_part(address: &str, path: Option<&Path>) -> String {
    let real_path = path.and_then(|path| Path::new(".").join(path).canonicalize().ok());
    let address = match &real_path {
        Some(path) => &path.to_string_lossy(),
        None => split_revision(address.split('?').next().unwrap_or_default()).0,
    };
    // A forge names an archive after the branch or the tag, below the repository's name.
    let address = address.split("/archive/").next().unwrap_or_default();
    let mut parts = address.rsplit('/');
    let last = parts.find(|part| !matches!(*part, "" | "-"));
    last.unwrap_or_default().to_owned()
}

/// Whether the line is a path or a URL with no `name @` in front.
fn is_location(line: &str) -> bool {
    let start = line.split(['@', ';', '<', '>', '=']).next();
    let start = start.unwrap_or_default().trim();
    start.starts_with(['.', '~'])
        || start.starts_with("git+")
        || start.starts_with("file:")
        || start.contains('/')
        || local::is_archive(start.split('[').next().unwrap_or_default())
}

/// Strips comments, and joins each line that ends in `\` to the next. Every logical line comes with
/// its byte range in `text`.
fn logical_lines(text: &str) -> impl Iterator<Item = (String, Range<usize>)> {
    let mut joined = String::new();
    let mut start = 0;
    let mut end = 0;

    // The extra empty line ends a continuation that runs to the end of the file.
    let lines = text.split_inclusive(['\n', '\r']).chain([""]);
    lines.filter_map(move |line| {
        if joined.is_empty() {
            start = end;
        }
        end += line.len();
        // The second half of a CRLF is not a line of its own.
        if line == "\n" && text[..end].ends_with("\r\n") {
            return None;
        }

        joined += without_comment(line);
        if joined.ends_with('\\') {
            joined.pop();
            return None;
        }
        Some((std::mem::take(&mut joined), start..end))
    })
}

/// A comment starts at a `#` that begins the line or follows a space, unlike a URL's fragment.
fn without_comment(line: &str) -> &str {
    for (index, _) in line.match_indices('#') {
        let before = &line[..index];
        if before.is_empty() || before.ends_with(char::is_whitespace) {
            return before.trim();
        }
    }
    line.trim()
}

/// The value of a line such as `-r FILE` or `--requirement=FILE`.
fn option_value<'a>(line: &'a str, short: &str, long: &str) -> Option<&'a str> {
    let rest = line.strip_prefix(long).or(line.strip_prefix(short))?;
    Some(rest.trim_start_matches('=').trim())
}

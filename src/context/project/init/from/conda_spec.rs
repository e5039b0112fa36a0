//! Reads one requirement on a conda package.

use std::path::Path;

use toml::Table;

use crate::base::{Error, Result};
use crate::context::project::init::draft::Draft;
use crate::context::project::init::location::local_path;
use crate::context::project::init::platform::PythonRange;
use crate::formats::conda;
use crate::model::manifest::DEFAULT_CHANNEL;
use crate::model::version::{Release, conda_spec};

const ARCHIVE_ENDINGS: [&str; 2] = [".conda", ".tar.bz2"];
/// The package that selects a Python with no GIL, and has that Python's version.
const FREE_THREADED: &str = "python-freethreading";

/// A part that is not given is empty.
#[derive(Clone, Default)]
pub struct CondaSpec {
    pub name: String,
    pub version: String,
    pub build: String,
    pub channel: String,
    /// A package's file on this machine.
    pub path: String,
}

impl CondaSpec {
    /// Takes `numpy`, `numpy=1.26=py311_0`, `numpy >=1.2,<2`, `conda-forge::numpy 1.26 py311*`,
    /// `numpy[build=py311*]`, or the path or URL of a package's file.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.split('#').next().unwrap_or_default().trim();
        if let Some(spec) = Self::of_file(text) {
            return Ok(spec);
        }

        let (channel, text) = text.rsplit_once("::").unwrap_or(("", text));
        let name_end = text.find([' ', '=', '<', '>', '!', '~', '[']);
        let (name, rest) = text.split_at(name_end.unwrap_or(text.len()));
        let (version, build) = if rest.contains('[') {
            parse_leniently(text)?
        } else {
            version_and_build(rest)
        };
        Self {
            name: name.to_lowercase(),
            version,
            build,
            channel: without_subdir(channel).to_owned(),
            path: String::new(),
        }
        .checked()
    }

    /// Reads `CHANNEL/SUBDIR/NAME-VERSION-BUILD.conda`, or the path of such a file.
    pub fn of_file(location: &str) -> Option<Self> {
        let (parent, file) = location.rsplit_once('/').unwrap_or(("", location));
        let mut stems = ARCHIVE_ENDINGS
            .iter()
            .filter_map(|it| file.strip_suffix(it));
        let [build, version, name] = Vec::from_iter(stems.next()?.rsplitn(3, '-'))[..] else {
            return None;
        };
        let mut spec = Self {
            name: name.to_lowercase(),
            ..Self::default()
        };
        if location.starts_with("http") {
            spec.version = format!("=={}", version.replace("%21", "!").replace("%2B", "+"));
            spec.build = build.to_owned();
            spec.channel = without_subdir(parent).to_owned();
        } else {
            spec.path = location.to_owned();
        }
        Some(spec)
    }

    /// Refuses what the solver would, while the error can still point into the user's own file.
    pub fn checked(self) -> Result<Self> {
        let version = conda_spec(&self.version);
        parse_leniently(format!("{} {version} {}", self.name, self.build).trim())?;
        Ok(self)
    }

    pub fn is_python(&self) -> bool {
        self.name == "python" || self.name == FREE_THREADED
    }

    /// Whether it allows this version.
    pub fn admits(&self, version: &str) -> bool {
        conda::is_in_range(version, &conda_spec(&self.version)).unwrap_or(true)
    }

    pub fn python_range(&self) -> PythonRange<'_> {
        // `==3.11` is exactly 3.11.0 to conda, which is seldom what is meant.
        let release = self.version.parse::<Release>().ok();
        let series = release.filter(|release| release.patch.is_none());
        PythonRange::new(&self.version, move |python| match series {
            Some(series) => python.series() == series,
            None => self.admits(&python.to_string()),
        })
    }

    /// Adds it to `[conda]`, unless it is Python itself. Paths start from `dir`.
    pub fn add_to(&self, draft: &mut Draft, dir: &Path) {
        if self.is_python() {
            let reason = "envbuild has only the ordinary CPython";
            if self.name == FREE_THREADED {
                draft.notes.left_out(FREE_THREADED, reason);
            } else if self.build.ends_with('t') || self.build.contains("pypy") {
                let outcome = "left out Python's build";
                draft.notes.group(outcome, &self.build, reason);
            }
            return;
        }
        if self.name.starts_with("__") {
            let reason = "conda's virtual packages follow from `[target]`";
            draft.notes.left_out(&self.name, reason);
            return;
        }

        let mut entry = Table::new();
        for (key, value) in [("version", &self.version), ("build", &self.build)] {
            if !matches!(value.as_str(), "" | "*") {
                entry.insert(key.to_owned(), value.as_str().into());
            }
        }
        if !self.path.is_empty()
            && let Some(path) = local_path(dir, &self.path)
        {
            entry.extend(draft.path_entry(&path));
        }
        if !self.channel.is_empty()
            && let Some(channel) = draft.channels.name(&self.channel, dir, &mut draft.notes)
            && (channel != DEFAULT_CHANNEL || draft.channels.order().is_some())
        {
            entry.insert("channel".into(), channel.into());
        }
        draft.add_conda(&self.name, entry);
    }
}

fn parse_leniently(text: &str) -> Result<(String, String)> {
    conda::version_and_build(text).map_err(|cause| {
        Error::usage(format!("this is not a conda requirement: {cause}"))
            .hint("write it like `numpy`, `numpy=1.26` or `numpy>=1.26,<2`")
    })
}

fn without_subdir(channel: &str) -> &str {
    match channel.rsplit_once('/') {
        Some((start, subdir)) if subdir == "noarch" || subdir.starts_with("linux-") => start,
        _ => channel,
    }
}

/// Splits what follows the package's name. rattler could, but would not keep the user's spelling.
pub fn version_and_build(text: &str) -> (String, String) {
    // A space separates the version from the build, so those inside a version range have to go.
    let mut text = Vec::from_iter(text.split_whitespace()).join(" ");
    for with_space in [", ", " ,", "| ", " |", "> ", "< ", "= "] {
        text = text.replace(with_space, with_space.trim());
    }
    let text = match text.strip_prefix('=') {
        Some(pinned) if !pinned.starts_with('=') => pinned,
        _ => &text,
    };

    // So does an `=` that is no part of an operator.
    let separates = |(index, character): &(usize, char)| {
        let follows_version = text[..*index].ends_with(|c: char| c.is_alphanumeric() || c == '*');
        *character == ' ' || *character == '=' && follows_version
    };
    match text.char_indices().find(separates) {
        Some((index, _)) => (text[..index].to_owned(), text[index + 1..].to_owned()),
        None => (text.to_owned(), String::new()),
    }
}

//! Works out a manifest that can be solved again, for an image or a lock file.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::base::fs::create_dir_all;
use crate::base::{IoContext, Result, Sha256};
use crate::context::Context;
use crate::context::project::Environment;
use crate::context::project::init::image::manifest_of;
use crate::formats::image::Image;
use crate::model::Lock;
use crate::model::inputs::Inputs;
use crate::model::lock::{Package, Source};
use crate::model::manifest::parts::Parts;
use crate::model::tree::Node;

/// The keys of a `[pypi]` entry for which a lock has only a digest, under `KEY.PACKAGE`.
const BUILD_KEYS: [&str; 3] = ["env", "config-settings", "patches"];

/// The settings that a lock records, or how their keys start.
const LOCKED_SETTINGS: [&str; 5] = ["conda.", "pypi.", "substitute.", "index.", "channels"];

const RUNTIMES: [&str; 3] = ["rocm", "cuda", "mpi"];

pub struct Restorer<'a> {
    context: &'a Context,
    lock: &'a Lock,
    /// The environment to borrow from, its settings, and what it would be solved for today.
    lender: Option<&'a Path>,
    lent: Parts,
    lent_inputs: Inputs,
    dir: &'a Path,
}

/// The settings, and the packages whose local files are nowhere to be found.
type Restored = (Parts, Vec<String>);

impl<'a> Restorer<'a> {
    pub fn new(
        context: &'a Context,
        lock: &'a Lock,
        lender: Option<&'a Environment>,
        dir: &'a Path,
    ) -> Self {
        Self {
            context,
            lock,
            lender: lender.map(|it| it.path.as_path()),
            lent: lender.map(|it| it.manifest.parts()).unwrap_or_default(),
            lent_inputs: lender.and_then(|it| it.inputs().ok()).unwrap_or_default(),
            dir,
        }
    }

    pub fn for_image(&self, image: &Image) -> Result<Restored> {
        let parts = self.parts_of(image)?;
        self.with_local_settings(parts)
    }

    /// A lock says nothing of most settings, so it gets those of the lender or the `other` end.
    pub fn for_lock(&self, label: &str, other: Option<&Image>) -> Result<Restored> {
        let (mut parts, origin) = match (self.lender, other) {
            (Some(path), _) => (self.lent.clone(), Some(path)),
            (None, Some(image)) => (self.parts_of(image)?, Some(image.path.as_path())),
            (None, None) => (Parts::default(), None),
        };
        if let Some(origin) = origin {
            let what = format!("`{}` for the settings that {label} lacks", origin.display());
            self.context.report.status("Using", &what);
        } else {
            let warning = format!(
                "there is no manifest for {label}, so it has no `[env]` and only the built-in tests"
            );
            self.context.report.warn(&warning);
        }

        let is_locked = |key: &str| LOCKED_SETTINGS.iter().any(|start| key.starts_with(start));
        parts.settings.retain(|key, _| !is_locked(key));
        for (key, node) in self.parse(&self.locked_settings())?.settings {
            if RUNTIMES.contains(&key.as_str()) {
                // The section at hand says more than the lock does, such as its modules.
                let version = |node: &Node| Some(node.get("version")?.to_toml());
                if self.lender_agrees_on(&key)
                    || parts.get(&key).map(version) == Some(version(&node))
                {
                    continue;
                }
                if self.lock.site.iter().any(|provided| provided.name == key) {
                    self.context.report.warn(&format!(
                        "{label} has only the version of the site's `[{key}]`, and no `prefix` or \
                         `modules`; give its image or its environment to test with those"
                    ));
                }
            }
            parts.set(&key, Some(node));
        }
        for runtime in RUNTIMES {
            // A lock has no line for the site's MPI.
            let would_have_line = runtime != "mpi" || self.lent_inputs.line(runtime).is_some();
            if would_have_line && self.lock.inputs.line(runtime).is_none() {
                parts.set(runtime, None);
            }
        }
        self.with_local_settings(parts)
    }

    fn parse(&self, document: &Table) -> Result<Parts> {
        Parts::parse(&self.dir.join("manifest.toml"), &document.to_string())
    }

    fn parts_of(&self, image: &Image) -> Result<Parts> {
        let (document, files) = manifest_of(image, "tests")?;
        for file in files {
            file.write_below(&self.dir.join("tests"))?;
        }
        self.parse(&document)
    }

    fn lender_agrees_on(&self, key: &str) -> bool {
        self.lock.inputs.agree_on(&self.lent_inputs, key)
    }

    /// The manifest as far as the lock's inputs and packages tell it.
    fn locked_settings(&self) -> Table {
        let mut document = Table::new();
        for (key, line) in self.lock.inputs.lines() {
            let words = Vec::from_iter(line.split(' '));
            let list = || Value::from(Vec::from_iter(line.split(", ")));
            let (section, name) = key.split_once('.').unwrap_or((key, ""));
            let (section, name, value) = match (section, &words[..]) {
                ("python", _) => ("environment", "python", line.into()),
                ("target" | "substitute", _) => (section, name, line.into()),
                ("channels", _) => (section, name, list()),
                ("index", _) => (section, name, table([("packages", list())])),
                ("rocm" | "cuda", &[version, _, from]) => {
                    (section, name, table([("version", version), ("from", from)]))
                }
                ("mpi", &[mpi, version, ..]) => {
                    let fields = [("name", mpi), ("version", version), ("from", "conda")];
                    (section, name, table(fields))
                }
                ("conda" | "pypi", _) => match self.package(key) {
                    Some(package) => (section, name, entry_for(package, &words)),
                    // conda may provide what `[pypi]` asks for.
                    None => (section, name, "*".into()),
                },
                _ => continue,
            };
            if name.is_empty() {
                document.insert(section.to_owned(), value);
            } else if let Value::Table(fields) =
                document.entry(section).or_insert(table::<&str>([]))
            {
                fields.insert(name.to_owned(), value);
            }
        }
        document
    }

    /// The package of an entry such as `pypi.numba`.
    fn package(&self, key: &str) -> Option<&'a Package> {
        let (section, name) = key.split_once('.')?;
        let mut packages = self.lock.packages.iter();
        packages.find(|it| it.name == name && it.is_conda() == (section == "conda"))
    }

    /// Adds what neither an image nor a lock holds: the launcher, URLs, and local files.
    fn with_local_settings(&self, mut parts: Parts) -> Result<Restored> {
        parts.rule_files.clone_from(&self.lent.rule_files);
        for (key, lent) in &self.lent.settings {
            if key == "launcher" || key.starts_with("channel.") || key.starts_with("index.") {
                let mut node = lent.clone();
                let own = parts.get(key).and_then(|own| own.get("packages"));
                node.set("packages", own.cloned());
                parts.set(key, Some(node));
            }
        }

        let mut lacking = Vec::new();
        for (key, name) in self.lock.inputs.roots() {
            let is_entry = key.starts_with("pypi.") || key.starts_with("conda.");
            if let Some(entry) = parts.get(key).filter(|_| is_entry) {
                match self.usable_entry(key, name, entry.clone())? {
                    Some(entry) => parts.set(key, Some(entry)),
                    None => lacking.push(name.to_owned()),
                }
            }
        }
        Ok((parts, lacking))
    }

    /// The entry with paths that lead to the files that it was locked with, if they can be found.
    fn usable_entry(&self, key: &str, name: &str, mut entry: Node) -> Result<Option<Node>> {
        let lent = self.lent.get(key);
        let agrees_on = |field: &str| self.lender_agrees_on(&format!("{field}.{name}"));
        if lent.is_some() && self.lender_agrees_on(key) && BUILD_KEYS.into_iter().all(agrees_on) {
            return Ok(lent.cloned());
        }

        let lent_field = |field: &str| lent?.get(field).cloned();
        for field in BUILD_KEYS {
            if self.lock.inputs.line(&format!("{field}.{name}")).is_none() {
                continue;
            }
            if agrees_on(field) {
                entry.set(field, lent_field(field));
            } else if field == "patches" || entry.get(field).is_none() {
                return Ok(None);
            }
        }

        let Some(package) = self.package(key).filter(|package| package.is_local()) else {
            return Ok(Some(entry));
        };
        let (field, location) = match &package.source {
            Source::Git { .. } => ("git", lent_field("git")),
            _ => {
                let path = self.local_archive(package)?;
                (
                    "path",
                    path.map(|path| entry.with_text(path.to_string_lossy())),
                )
            }
        };
        Ok(location.map(|location| {
            entry.set(field, Some(location));
            entry
        }))
    }

    /// A link, under the archive's own name, to its copy in the cache or the working directory.
    fn local_archive(&self, package: &Package) -> Result<Option<PathBuf>> {
        let Some(archive) = package.archive() else {
            return Ok(None);
        };
        let here = PathBuf::from(&archive.file);
        let is_here = Sha256::of_file(&here).is_ok_and(|(sha256, _)| sha256 == archive.sha256);
        let cached = self.context.store.blob(&archive.sha256);
        let Some(file) = cached.or(is_here.then_some(here)) else {
            return Ok(None);
        };

        create_dir_all(self.dir)?;
        let link = self.dir.join(&archive.file);
        std::fs::remove_file(&link).ok();
        let target = file.canonicalize().on("find", &file)?;
        std::os::unix::fs::symlink(target, &link).on("create", &link)?;
        Ok(Some(link))
    }
}

fn table<T: Into<Value>>(fields: impl IntoIterator<Item = (&'static str, T)>) -> Value {
    let fields = fields.into_iter();
    Value::Table(
        fields
            .map(|(key, value)| (key.to_owned(), value.into()))
            .collect(),
    )
}

/// An entry that admits the locked package. `words` are those of its line among the lock's inputs.
fn entry_for(package: &Package, words: &[&str]) -> Value {
    let mut fields = vec![("version", Value::from("*"))];
    let extras = words[0]
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'));
    if let Some((extras, _)) = extras {
        fields.push(("extras", Vec::from_iter(extras.split(',')).into()));
    }
    for key in ["index", "build", "subdirectory", "channel"] {
        let mut values = words
            .iter()
            .filter_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        fields.extend(values.next().map(|value| (key, value.into())));
    }
    match &package.source {
        Source::Conda { .. } | Source::Pypi { .. } => {}
        Source::Url { url: Some(url), .. } => fields.push(("url", url.as_str().into())),
        Source::Git { url, commit } => {
            fields.push(("git", url.as_deref().unwrap_or(".").into()));
            fields.push(("rev", commit.as_str().into()));
        }
        _ => {
            let file = package.archive().map_or(".", |archive| &archive.file);
            fields.push(("path", file.into()));
        }
    }
    table(fields)
}

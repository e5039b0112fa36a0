//! The manifest that `init` is putting together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::channels::Channels;
use super::indexes::Indexes;
use super::location::path_from;
use super::notes::Notes;
use super::platform::Platform;
use super::selection::Selection;
use super::{local, variables};
use crate::base::Result;
use crate::model::PackageName;
use crate::model::manifest::{Name, Site};
use crate::model::target::Arch;
use crate::model::version::{Release, conda_spec};

/// The keys that say where a Python package comes from.
const SOURCE_KEYS: [&str; 9] = [
    "git",
    "url",
    "path",
    "index",
    "rev",
    "tag",
    "branch",
    "sha256",
    "subdirectory",
];

/// What has been imported so far. Each package has a table of keys such as `version` or `git`.
pub struct Draft {
    /// The directory that the manifest will be in.
    dir: PathBuf,
    pub site: Option<Site>,
    pub platform: Platform,
    pub selection: Selection,
    pub notes: Notes,

    pub name: Option<Name>,
    pub glibc: Option<Release>,
    pub cuda: Option<Release>,
    pub channels: Channels,
    pub indexes: Indexes,
    pub conda: BTreeMap<String, Table>,
    pub pypi: BTreeMap<PackageName, Table>,
    pub env: Table,
    /// The packages that a lock pins only because others need them.
    pub indirect: BTreeSet<PackageName>,
    /// The module of each local project that has one of its own name.
    pub modules: BTreeMap<PackageName, String>,

    /// These restrict a package's version without asking for the package.
    pub constraints: BTreeMap<PackageName, Table>,
    /// The packages to build from source. [`ALL`] stands for every one.
    pub no_binary: BTreeSet<PackageName>,
    /// A package's `env` and `config-settings`, which are of use only if it is built.
    pub build_settings: BTreeMap<PackageName, Table>,
}

/// pip's word for every package.
pub const ALL: &str = ":all:";

impl Draft {
    pub fn new(dir: &Path, site: Option<Site>, python: Option<Release>, with: &[String]) -> Self {
        let arch = site.as_ref().map_or(Arch::X86_64, |site| site.target.arch);
        Self {
            dir: dir.to_owned(),
            site,
            platform: Platform::new(arch, python),
            selection: Selection::new(with),
            notes: Notes::default(),
            name: None,
            glibc: None,
            cuda: None,
            channels: Channels::new(dir),
            indexes: Indexes::new(dir),
            conda: BTreeMap::new(),
            pypi: BTreeMap::new(),
            env: Table::new(),
            indirect: BTreeSet::new(),
            modules: BTreeMap::new(),
            constraints: BTreeMap::new(),
            no_binary: BTreeSet::new(),
            build_settings: BTreeMap::new(),
        }
    }

    pub fn add_pypi(&mut self, name: &str, entry: Table) {
        merge_entry(self.pypi.entry(PackageName::new(name)).or_default(), entry);
    }

    /// If the package is there already, both versions must hold.
    pub fn add_conda(&mut self, name: &str, mut entry: Table) {
        let old = self.conda.entry(name.to_lowercase()).or_default();
        if let (Some(one), Some(other)) = (text(old, "version"), text(&entry, "version"))
            && one != other
        {
            // In conda's syntax `,` binds more tightly than `|`.
            let enclose = |version| match conda_spec(version) {
                range if range.contains('|') => format!("({range})"),
                range => range,
            };
            let both = format!("{},{}", enclose(one), enclose(other));
            entry.insert("version".into(), both.into());
        }
        old.extend(entry);
    }

    /// The entry for a file or a directory of this machine.
    pub fn path_entry(&self, path: &Path) -> Table {
        entry_of("path", path_from(&self.dir, path))
    }

    /// Adds a project of the user's own, unless it cannot be built from `dir`.
    pub fn add_project(&mut self, name: &str, dir: &Path, mut entry: Table) {
        let obstacle = if !local::has_source(dir, name) {
            Some("its code is not where the file says; add it to `[pypi]` with a `path`")
        } else if local::lacks_version(dir) {
            Some("it takes its version from git; add it to `[pypi]` with the `path` of a clone")
        } else {
            None
        };
        if let Some(reason) = obstacle {
            self.notes.group("left out the project", name, reason);
            return;
        }
        if let Some(module) = local::module(dir, name) {
            self.modules.insert(PackageName::new(name), module);
        }
        entry.extend(self.path_entry(dir));
        self.add_pypi(name, entry);
    }

    pub fn set_variable(&mut self, name: &str, value: &str) {
        if let Some(value) = variables::convert(name, value, &mut self.notes) {
            self.env.insert(name.to_owned(), value.into());
        }
    }

    /// Settles what can be decided only once every package is known.
    pub fn finish(&mut self) -> Result<()> {
        self.selection.finish(&mut self.notes)?;
        self.apply_no_binary();
        self.apply_constraints();
        self.apply_build_settings();

        let from_any_index = self.pypi.iter().filter(|(_, entry)| !has_source(entry));
        let wanted = from_any_index
            .map(|(name, entry)| (name.as_str(), text(entry, "version").unwrap_or_default()))
            .collect();
        self.indexes.share_out(&wanted, &mut self.notes);
        Ok(())
    }

    fn apply_no_binary(&mut self) {
        let mut names = std::mem::take(&mut self.no_binary);
        if names.remove(&PackageName::new(ALL)) {
            names.extend(self.pypi.keys().cloned());
            self.notes.say(
                "the file forbids all wheels, and `build = \"source\"` holds only for the packages \
                 that are listed; what they need comes as wheels",
            );
        }
        for name in names {
            if self.conda.contains_key(name.as_str()) && !self.pypi.contains_key(&name) {
                continue;
            }
            if !self.pypi.contains_key(&name) {
                let reason = "the file has it built from source, which takes an entry of its own";
                self.notes.group("added", &name, reason);
            }
            let entry = self.pypi.entry(name).or_default();
            if !has_source(entry) || entry.contains_key("index") {
                entry.insert("build".into(), "source".into());
            }
        }
    }

    /// A manifest has no constraints, so each is merged into its package's entry or dropped.
    fn apply_constraints(&mut self) {
        for (name, constraint) in std::mem::take(&mut self.constraints) {
            match self.pypi.get_mut(&name) {
                Some(entry) => merge_entry(entry, constraint),
                None => self.note_unused_constraint(&name),
            }
        }
    }

    pub fn note_unused_constraint(&mut self, name: &str) {
        let reason = "a manifest limits only the packages that it lists, so add those that matter";
        self.notes.group("left out the constraint on", name, reason);
    }

    fn apply_build_settings(&mut self) {
        for (name, settings) in std::mem::take(&mut self.build_settings) {
            let Some(entry) = self.pypi.get_mut(&name) else {
                continue;
            };
            let file = text(entry, "path").or(text(entry, "url"));
            let is_built = entry.contains_key("build")
                || entry.contains_key("git")
                || file.is_some_and(|file| !file.ends_with(".whl"));
            if is_built {
                entry.extend(settings);
            } else {
                let reason = "it may come as a wheel; to build it, give it `build = \"source\"` \
                              with `env` or `config-settings`";
                let outcome = "left out the build settings of";
                self.notes.group(outcome, &name, reason);
            }
        }
    }
}

/// A table with one key.
pub fn entry_of(key: &str, value: impl Into<Value>) -> Table {
    Table::from_iter([(key.to_owned(), value.into())])
}

pub fn text<'a>(entry: &'a Table, key: &str) -> Option<&'a str> {
    entry.get(key)?.as_str()
}

pub fn has_source(entry: &Table) -> bool {
    SOURCE_KEYS.iter().any(|key| entry.contains_key(*key))
}

/// Adds a second requirement on the same Python package. Both version ranges must hold, and the
/// extras add up. Of two sources, the later wins.
pub fn merge_entry(entry: &mut Table, addition: Table) {
    if has_source(&addition) {
        entry.retain(|key, _| !SOURCE_KEYS.contains(&key));
    }
    for (key, value) in addition {
        match (entry.get_mut(&key), value) {
            (Some(Value::String(old)), Value::String(new)) if key == "version" => {
                let known: BTreeSet<_> = old.split(',').collect();
                let added = new.split(',').filter(|bound| !known.contains(bound));
                let added: String = added.flat_map(|bound| [",", bound]).collect();
                old.push_str(&added);
            }
            (Some(Value::Array(old)), Value::Array(mut new)) => {
                new.retain(|extra| !old.contains(extra));
                old.extend(new);
            }
            (_, value) => {
                entry.insert(key, value);
            }
        }
    }
}

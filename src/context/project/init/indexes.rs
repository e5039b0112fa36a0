//! Turns the indexes of an imported file into `[index.NAME]`, and decides what each one serves.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use url::Url;

use super::local::{is_archive, name_in_file_name};
use super::location::{free_name, has_room, local_path, public_url, url_or_path_from};
use super::notes::Notes;
use super::vendors::{guess, is_default, name_for, vendor_of, with_companions};
use crate::base::fs::expand_home;
use crate::base::text::some_of;
use crate::base::wildcard::matches_wildcard;
use crate::model::PackageName;

/// An index as another tool's file names it.
#[derive(Clone, Copy)]
pub struct IndexRef<'a> {
    /// A URL, or a path that starts from `dir`.
    pub location: &'a str,
    pub dir: &'a Path,
    pub name: Option<&'a str>,
    pub flat: bool,
}

impl<'a> IndexRef<'a> {
    pub fn new(location: &'a str, dir: &'a Path) -> Self {
        Self {
            location,
            dir,
            name: None,
            flat: false,
        }
    }
}

/// How the other tool searches an index.
#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    InsteadOfDefault,
    BesideDefault,
}

pub struct Index {
    pub location: String,
    pub flat: bool,
    pub packages: Vec<String>,
    /// Its directory, if it is on this machine.
    dir: Option<PathBuf>,
}

pub struct Indexes {
    manifest_dir: PathBuf,
    pub declared: BTreeMap<String, Index>,
    /// Those that the other tool searches for every package, in the file's order.
    searched: Vec<String>,
    replacement: Option<String>,
    /// Whether the file names the default index too, so that no other replaces it.
    keeps_default: bool,
    /// The items of all `packages` so far.
    claimed: BTreeSet<String>,
}

impl Indexes {
    pub fn new(manifest_dir: &Path) -> Self {
        Self {
            manifest_dir: manifest_dir.to_owned(),
            declared: BTreeMap::new(),
            searched: Vec::new(),
            replacement: None,
            keeps_default: false,
            claimed: BTreeSet::new(),
        }
    }

    /// The manifest's name for the index. `None` for the default one, or one that is left out.
    pub fn declare(&mut self, index: IndexRef, notes: &mut Notes) -> Option<String> {
        let dir = local_path(index.dir, index.location);
        let location = match &dir {
            Some(path) if !index.location.starts_with("file://") || path.is_relative() => {
                url_or_path_from(&self.manifest_dir, path)
            }
            _ => public_url(index.location, notes)?,
        };
        if is_default(&location) {
            return None;
        }
        let is_http = Url::parse(&location).is_ok_and(|url| url.scheme().starts_with("http"));
        if dir.is_none() && !is_http {
            let reason = "it is no path or HTTP address";
            notes.group("left out the index", &location, reason);
            return None;
        }
        let is_same = |it: &Index| it.location.trim_matches('/') == location.trim_matches('/');
        if let Some((name, _)) = self.declared.iter().find(|(_, it)| is_same(it)) {
            return Some(name.clone());
        }

        if !has_room(self.declared.len(), notes) {
            return None;
        }

        let wanted = index.name.map_or_else(|| name_for(&location), String::from);
        let name = free_name(&wanted, |name| self.declared.contains_key(name));
        let dir = dir.and_then(|dir| expand_home(&dir).ok());
        let has_files = dir
            .as_deref()
            .is_some_and(|it| !names_in(it, true).is_empty());
        let declared = Index {
            flat: index.flat || has_files || location.ends_with(".html"),
            location,
            packages: Vec::new(),
            dir,
        };
        self.declared.insert(name.clone(), declared);
        Some(name)
    }

    /// Declares an index that the other tool searches for every package.
    pub fn search(&mut self, index: IndexRef, how: Search, notes: &mut Notes) {
        let Some(name) = self.declare(index, notes) else {
            self.keeps_default |= is_default(index.location);
            return;
        };
        if how == Search::InsteadOfDefault {
            self.replacement = Some(name.clone());
        }
        if !self.searched.contains(&name) {
            self.searched.push(name);
        }
    }

    /// Puts a package in the `packages` of this index, before any guess is made.
    pub fn reserve(&mut self, index: IndexRef, package: &str, notes: &mut Notes) {
        if let Some(name) = self.declare(index, notes) {
            self.give(&name, with_companions([package]));
        }
    }

    pub fn keep_default(&mut self) {
        self.keeps_default = true;
    }

    /// Fills `packages` for each searched index. `wanted` has the version of each package that has
    /// no source of its own.
    pub fn share_out(&mut self, wanted: &BTreeMap<&str, &str>, notes: &mut Notes) {
        // Only a vendor has a release with a local version such as `+cu118`, and its index often
        // has the same word in its address.
        let labels: BTreeMap<_, _> = wanted
            .iter()
            .filter_map(|(name, version)| Some((*name, version.split_once('+')?.1)))
            .collect();
        let mut order = self.searched.clone();
        order.sort_by_key(|name| {
            let location = &self.declared[name].location;
            let has_label = labels.values().any(|label| location.contains(label));
            (!has_label, vendor_of(location).is_none())
        });

        let mut unknown = Vec::new();
        for name in &order {
            match self.declared[name].known_packages() {
                Some(packages) => self.give(name, packages),
                None if self.declared[name].packages.is_empty() => unknown.push(name),
                None => {}
            }
        }

        let replacement = self.replacement.clone().filter(|_| !self.keeps_default);
        let mirror = replacement.as_ref().filter(|name| unknown.contains(name));
        let mut others = order.iter().filter(|name| Some(*name) != mirror);
        if !labels.is_empty() {
            if let Some(name) = others.find(|name| !self.declared[*name].is_readable()) {
                self.give(name, with_companions(labels.into_keys()));
            }
        } else if mirror.is_none()
            && let Some(name) = unknown.first().copied().or(replacement.as_ref())
        {
            let is_free = |name: &&str| !self.claimed.iter().any(|it| matches_wildcard(it, name));
            self.give(name, guess(wanted.keys().copied().filter(is_free)));
        }

        if let Some(name) = mirror {
            // Two globs that match one name would be an error.
            let globs = self.claimed.iter().filter(|it| it.contains(['*', '?']));
            let mut packages = vec!["*".to_owned()];
            packages.extend(globs.map(|glob| format!("!{glob}")));
            self.give(name, packages);
        }
        for name in &order {
            notes.say(self.declared[name].advice(name));
        }
    }

    /// Adds the items that no other index has been given.
    fn give(&mut self, name: &str, mut packages: Vec<String>) {
        packages.retain(|item| item.starts_with('!') || self.claimed.insert(item.clone()));
        if let Some(index) = self.declared.get_mut(name) {
            index.packages.extend(packages);
        }
    }
}

impl Index {
    fn is_readable(&self) -> bool {
        self.dir.as_deref().is_some_and(Path::is_dir)
    }

    /// What it serves, if its directory or its address tells.
    fn known_packages(&self) -> Option<Vec<String>> {
        match &self.dir {
            Some(dir) if self.is_readable() => Some(Vec::from_iter(names_in(dir, self.flat))),
            _ => vendor_of(&self.location).map(|vendor| vendor.packages.clone()),
        }
    }

    fn advice(&self, name: &str) -> String {
        let table = format!("`[index.{name}]`");
        let listed = some_of(&self.packages);
        match self.packages.first().map(String::as_str) {
            None => format!("{table} serves nothing yet: list what it has in its `packages`"),
            Some("*") => format!(
                "{table} serves every package in place of the default index; if it is only a \
                 mirror, remove it and name it under `[mirrors]` in your settings"
            ),
            _ if self.is_readable() => format!(
                "{table} alone serves what it holds now, which is {listed}; check its `packages`"
            ),
            _ => format!(
                "{table} serves only its `packages`, which are a guess: check them against what \
                 the index has"
            ),
        }
    }
}

/// The packages in a directory of files, or in one with a directory for each.
fn names_in(dir: &Path, flat: bool) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for entry in dir.join(".").read_dir().into_iter().flatten().flatten() {
        let file_name = entry.file_name().to_string_lossy().into_owned();
        if flat && is_archive(&file_name) {
            names.insert(PackageName::new(name_in_file_name(&file_name)).to_string());
        } else if !flat && entry.path().join("index.html").is_file() {
            names.insert(PackageName::new(file_name).to_string());
        }
    }
    names.retain(|name| pep508_rs::PackageName::new(name.clone()).is_ok());
    names
}

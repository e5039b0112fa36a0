//! Makes uv take each package from the index that serves it, and no other package from there.
//!
//! uv takes a package from the first of its indexes that has it. Before the default one it gets a
//! directory for each named index, into which envbuild copies the pages of the names that the index
//! serves. A flat index, a login and a server that answers 403 for an absent name are thus dealt with
//! once, by the code that also finds the locked files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::{Command, Output};

use super::index;
use super::lack::Lack;
use super::lookout::Lookout;
use super::problem::Problem;
use crate::base::process::capture;
use crate::base::{Result, Sha256, fs};
use crate::context::Context;
use crate::context::net::Denied;
use crate::context::store::Key;
use crate::make::packages::remote::{Remote, named_index};
use crate::model::manifest::Index;
use crate::model::{Manifest, PackageName};

pub struct Routes<'a> {
    context: &'a Context,
    manifest: &'a Manifest,
    problem: &'a Problem,
    /// uv's working directory.
    dir: &'a Path,
    /// The named indexes that may serve a package.
    indexes: BTreeMap<&'a str, Remote>,
    /// The names whose pages are written, each with its index.
    routed: BTreeMap<PackageName, &'a str>,
    lookout: Option<Lookout>,
}

impl<'a> Routes<'a> {
    pub fn new(
        context: &'a Context,
        manifest: &'a Manifest,
        problem: &'a Problem,
        dir: &'a Path,
    ) -> Result<Self> {
        let claiming = manifest.indexes.iter();
        let claiming = claiming.filter(|(_, index)| !index.packages.is_empty());
        let names = (claiming.map(|(name, _)| name.as_str()))
            .chain(manifest.pypi.values().filter_map(|entry| entry.index()))
            .chain(problem.rerouted.values().map(String::as_str));

        let mut indexes = BTreeMap::new();
        for name in names {
            let index = named_index(context, manifest, name)?;
            // uv refuses a local index that does not exist.
            fs::write(&dir.join(pages_dir(&index)).join("index.html"), "")?;
            indexes.insert(name, index);
        }
        // Offline, uv talks to no server, and a sandbox may lack even loopback.
        let may_listen = !indexes.is_empty() && !context.net.offline;
        let lookout = may_listen.then(|| Lookout::bind(dir.as_os_str().as_encoded_bytes()));

        let mut routes = Self {
            context,
            manifest,
            problem,
            dir,
            indexes,
            routed: BTreeMap::new(),
            lookout: lookout.and_then(Result::ok),
        };
        if routes.lookout.is_none() {
            routes.route_known_names();
        }
        Ok(routes)
    }

    pub fn indexes(&self) -> impl Iterator<Item = &Remote> {
        self.indexes.values()
    }

    /// The indexes that uv is to search before the default one.
    ///
    /// uv files what it learns of a wheel under its index's URL. So that URL must be the same in
    /// every run, although the working directory is not.
    pub fn urls(&self) -> Vec<String> {
        let dirs = BTreeSet::from_iter(self.indexes().map(pages_dir));
        let pages = dirs
            .iter()
            .map(|dir| format!("file:///proc/self/cwd/{dir}/"));
        self.lookout.iter().map(Lookout::url).chain(pages).collect()
    }

    /// Runs uv, and writes each page as it is needed.
    pub fn run(&mut self, uv: &mut Command) -> Result<Output> {
        let lookout = self.lookout.take();
        let output = match &lookout {
            Some(lookout) => lookout.watch(uv, |name| self.route(name).map(drop))?,
            None => capture(uv)?,
        };
        self.lookout = lookout;
        self.remember()?;
        Ok(output)
    }

    /// The named index that serves `name` in this problem.
    fn index_of(&self, name: &PackageName) -> Result<Option<&'a str>> {
        let problem = self.problem;
        let mut made_up = problem.stubs.iter().chain(&problem.aliases);
        if made_up.any(|package| package.name == *name) {
            return Ok(None);
        }
        match problem.rerouted.get(name) {
            Some(index) => Ok(Some(index)),
            None => self.manifest.index_of(name),
        }
    }

    /// Writes the page for `name` if a named index serves it. Returns whether the page is new.
    pub fn route(&mut self, name: &PackageName) -> Result<bool> {
        let Some(index_name) = self.index_of(name)? else {
            return Ok(false);
        };
        if self.routed.contains_key(name) {
            return Ok(false);
        }

        let index = &self.indexes[index_name];
        // As uv would, this asks the index each time. A flat one has told all at the first asking.
        let has_answered = self.routed.values().any(|other| *other == index_name);
        let files = index::files(self.context, index, name, |_| {
            index.is_flat() && has_answered
        });
        let files = match files {
            Ok(files) if files.is_empty() => return Err(self.lack(index, name).error()),
            Err(error)
                if !index.is_flat()
                    && Denied::behind(&error).is_some_and(Denied::may_mean_absent) =>
            {
                return Err(self.lack(index, name).error_after_refusal(error));
            }
            other => other?,
        };

        let links = files.iter().map(|file| file.to_html(index));
        let page = format!("{}/{name}/index.html", pages_dir(index));
        fs::write(&self.dir.join(page), links.collect::<Result<String>>()?)?;
        self.routed.insert(name.clone(), index_name);
        Ok(true)
    }

    /// Writes the pages of all names that are known without a solve, for when uv cannot tell which
    /// it needs. One that fails here fails again if the solution turns out to need it.
    fn route_known_names(&mut self) {
        let mut names = self.names_in_manifest();
        names.extend(self.problem.rerouted.keys().cloned());
        for index in self.indexes() {
            names.extend(self.served_before(index));
            names.extend(index::names(self.context, index).unwrap_or_default());
        }
        for name in &names {
            if let Err(error) = self.route(name) {
                tracing::debug!("{error}");
            }
        }
    }

    fn names_in_manifest(&self) -> BTreeSet<PackageName> {
        let listed = self.manifest.indexes.values().flat_map(Index::listed_names);
        listed.chain(self.manifest.pypi.keys().cloned()).collect()
    }

    /// Whether the index gives any package, which shows that its URL and its login are right.
    fn has_other_packages(&self, index: &Remote) -> bool {
        let is_given = |name: &PackageName| {
            self.index_of(name)
                .is_ok_and(|own| own == Some(&index.name))
                && index::files(self.context, index, name, |_| false)
                    .is_ok_and(|files| !files.is_empty())
        };
        self.routed.values().any(|own| *own == index.name)
            || self.names_in_manifest().iter().any(is_given)
    }

    fn served_before(&self, index: &Remote) -> BTreeSet<PackageName> {
        let address = index.address();
        let key = Key::IndexNames {
            index: address.as_str(),
        };
        self.context.store.memo(&key).unwrap_or_default()
    }

    /// Notes which names each index has served, for a later solve with no network.
    fn remember(&self) -> Result<()> {
        for (index_name, index) in &self.indexes {
            let mut names = self.served_before(index);
            let routed = self.routed.iter().filter(|(_, own)| *own == index_name);
            names.extend(routed.map(|(name, _)| name.clone()));
            let address = index.address();
            let key = Key::IndexNames {
                index: address.as_str(),
            };
            self.context.store.remember(&key, &names)?;
        }
        Ok(())
    }

    fn lack<'l>(&'l self, index: &'l Remote, name: &'l PackageName) -> Lack<'l> {
        Lack {
            context: self.context,
            manifest: self.manifest,
            index,
            name,
            has_others: self.has_other_packages(index),
        }
    }
}

/// Relative to uv's working directory.
fn pages_dir(index: &Remote) -> String {
    format!("indexes/{}", Sha256::of(index.address().as_str()))
}

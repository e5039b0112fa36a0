//! Keeps track of the packages that are built from source, and of what each has said about itself.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::resolver::Resolver;
use crate::base::{IoContext, Result, Sha256};
use crate::context::project::checkout;
use crate::context::store::Key;
use crate::make::assemble::source::BuildStack;
use crate::make::packages::pypi::{SourceProject, git};
use crate::model::PackageName;
use crate::model::lock::{Package, Source};
use crate::model::manifest::pypi::{DependencySource, GitReference};
use crate::model::package::Metadata;

/// What a source has said about itself, as the cache holds it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    /// A digest of what the backend could see, other than its build requirements.
    pub machine: Option<Sha256>,
    pub metadata: Option<Metadata>,
    /// Whether the metadata is written in the source, and so holds in any environment.
    pub is_static: bool,
    /// `None` until the backend has been asked.
    pub build_requires: Option<Vec<String>>,
    /// The image's packages that the backend uses without declaring them.
    pub implied: Vec<PackageName>,
    /// For each package that the backend used or looked for, which release it had.
    pub seen: BTreeMap<PackageName, Option<String>>,
}

pub struct Sources<'r> {
    resolver: &'r Resolver<'r>,
    /// It has no packages, since those change from one solve to the next.
    pub stack: BuildStack<'r>,
    /// Copies in which no backend has run, which saves unpacking or cloning them again.
    unused_copies: RefCell<BTreeMap<String, SourceProject>>,
    /// The sources that have been read in this run.
    read: RefCell<BTreeSet<String>>,
}

impl<'r> Sources<'r> {
    pub fn new(resolver: &'r Resolver<'r>) -> Self {
        Self {
            resolver,
            stack: BuildStack::new(resolver.environment, &resolver.tools, &[]),
            unused_copies: RefCell::default(),
            read: RefCell::default(),
        }
    }

    fn local_tree(&self, package: &Package) -> Option<&Path> {
        let entry = self.resolver.manifest().pypi.get(&package.normal_name())?;
        match (&package.source, &entry.source) {
            (Source::Tree { .. }, DependencySource::Path(path)) => Some(path),
            _ => None,
        }
    }

    /// An archive's digest, a commit, or a tree's hash with its place in git's history.
    fn id(&self, package: &Package) -> String {
        match (&package.source, self.local_tree(package)) {
            (Source::Tree { nar_hash }, Some(path)) if path.join(".git").exists() => {
                format!("{nar_hash}{}", checkout::describe(path))
            }
            (Source::Tree { nar_hash }, _) => nar_hash.clone(),
            (Source::Git { commit, .. }, _) => commit.clone(),
            _ => package
                .archive()
                .map_or(String::new(), |one| one.sha256.to_string()),
        }
    }

    /// Two packages may come from one source, in different subdirectories.
    fn label(&self, package: &Package) -> String {
        format!("{} {}", package.name, self.id(package))
    }

    fn with_key<T>(&self, package: &Package, apply: impl FnOnce(&Key) -> T) -> Result<T> {
        let name = package.normal_name();
        let entry = self.resolver.manifest().pypi.get(&name);
        let mut source = self.id(package);
        source.extend(
            self.stack
                .settings_digest(&name)?
                .map(|digest| digest.tagged()),
        );
        Ok(apply(&Key::SourceMetadata {
            source: &source,
            subdirectory: entry.and_then(|entry| entry.subdirectory.as_deref()),
            build_requires: entry.and_then(|entry| entry.build_requires.as_deref()),
            host: self.resolver.tools.host,
        }))
    }

    /// The source's last answer, unless `--update` asks for a new one.
    pub fn cached(&self, package: &Package) -> Result<Option<Answer>> {
        let previous = self.resolver.previous;
        // An update also brings in new tags and new releases of the backend.
        let is_updated = previous.refresh && previous.unchanged(&package.normal_name()).is_none();
        let is_read = self.read.borrow().contains(&self.label(package));
        if is_updated && !is_read && !self.takes_any_answer(package) {
            return Ok(None);
        }
        let store = &self.resolver.tools.context.store;
        self.with_key(package, |key| store.memo(key))
    }

    /// Whether an answer from another environment has to do. Asking again may take a clone or a
    /// download, which is impossible offline, and too dear for a preview.
    pub fn takes_any_answer(&self, package: &Package) -> bool {
        let entry = self.resolver.manifest().pypi.get(&package.normal_name());
        let is_local = entry.is_some_and(|one| matches!(one.source, DependencySource::Path(_)));
        self.resolver.is_preview || (self.resolver.tools.context.net.offline && !is_local)
    }

    pub fn remember(&self, package: &Package, answer: &Answer) -> Result<()> {
        self.read.borrow_mut().insert(self.label(package));
        let store = &self.resolver.tools.context.store;
        self.with_key(package, |key| store.remember(key, answer))?
    }

    /// The metadata that the source states with no need for its backend, if it does.
    pub fn static_metadata(&self, package: &Package) -> Result<Option<Metadata>> {
        if let Some(answer) = self.cached(package)? {
            return Ok(answer.metadata.filter(|_| answer.is_static));
        }
        let project = self.open(package)?;
        let metadata = project.static_metadata(index_version(package));
        let answer = Answer {
            is_static: metadata.is_some(),
            metadata,
            ..Answer::default()
        };
        self.remember(package, &answer)?;
        self.put_back(package, project);
        Ok(answer.metadata)
    }

    /// A patched copy of the source. It has git's history, from which some backends take a version.
    pub fn open(&self, package: &Package) -> Result<SourceProject> {
        if let Some(project) = self.unused_copies.borrow_mut().remove(&self.label(package)) {
            return Ok(project);
        }
        let name = package.normal_name();
        let entry = self.resolver.manifest().pypi.get(&name);
        if let Some(commit) = package.commit()
            && let Some(DependencySource::Git { url, .. }) = entry.map(|entry| &entry.source)
        {
            let reference = GitReference::Rev(commit.to_owned());
            return Ok(self.clone_repository(&name, url, &reference)?.1);
        }

        let project = self.stack.open(package)?;
        let tree = self.local_tree(package);
        if let Some(history) = tree.and_then(|tree| tree.join(".git").canonicalize().ok()) {
            let link = project.root.join(".git");
            std::os::unix::fs::symlink(history, &link).on("create", &link)?;
        }
        project.warn_of_links(&name, &*self.resolver.tools.context.report);
        Ok(project)
    }

    /// Returns the commit that `reference` stands for, and a patched copy of it.
    pub fn clone_repository(
        &self,
        name: &PackageName,
        url: &str,
        reference: &GitReference,
    ) -> Result<(String, SourceProject)> {
        let context = self.resolver.tools.context;
        let manifest = self.resolver.manifest();
        let mut commit = String::new();
        let project = SourceProject::open(context, manifest, name, |into| {
            commit = git::clone(context, url, reference, into)?;
            Ok(into.to_owned())
        })?;
        if manifest.build_settings.contains_key(name) {
            git::hide_changes(&project.root)?;
        }
        project.warn_of_links(name, &*context.report);
        Ok((commit, project))
    }

    /// Keeps a copy in which no backend has run for the next [`Self::open`].
    pub fn put_back(&self, package: &Package, project: SourceProject) {
        let label = self.label(package);
        self.unused_copies.borrow_mut().insert(label, project);
    }
}

/// The version of a package from an index. Any other source has to be asked for its version.
pub fn index_version(package: &Package) -> Option<&str> {
    matches!(package.source, Source::Pypi { .. }).then_some(&package.version)
}

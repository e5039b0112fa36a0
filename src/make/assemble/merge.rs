//! Merges the packs' tables into one, with explicit rules for two packages that claim one path.
//!
//! Equal files are no conflict. Otherwise the earlier package keeps the path: conda's come before PyPI's, and a
//! package before those that depend on it, so that a plugin cannot overwrite its host.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::limits::EntryCounter;
use crate::base::text::some_of;
use crate::base::{Error, Result};
use crate::context::store::Pack;
use crate::formats::squashfs::Placed;
use crate::model::files::{Entry, FileTable, ImagePath, LINK_LIMIT};
use crate::model::lock::Package;
use crate::model::{Code, Finding, Severity};

/// Top-level folders that wheels ship by mistake and nothing imports.
const STRAYS: [&str; 5] = ["test", "tests", "docs", "examples", "benchmarks"];

pub fn by_precedence(packages: &[Package]) -> Vec<&Package> {
    fn visit<'a>(
        package: &'a Package,
        peers: &[&'a Package],
        seen: &mut BTreeSet<&'a str>,
        order: &mut Vec<&'a Package>,
    ) {
        if seen.insert(&package.name) {
            for needed in peers
                .iter()
                .filter(|peer| package.dependencies.contains(&peer.name))
            {
                visit(needed, peers, seen, order);
            }
            order.push(package);
        }
    }
    let mut order = Vec::new();
    let (conda, pypi): (Vec<_>, Vec<_>) = packages.iter().partition(|package| package.is_conda());
    for peers in [conda, pypi] {
        let mut seen = BTreeSet::new();
        peers
            .iter()
            .for_each(|package| visit(package, &peers, &mut seen, &mut order));
    }
    order
}

#[derive(Default)]
pub struct MergedFiles {
    pub files: FileTable<Placed>,
    /// The first pack that has each path, folders that need no entry included.
    owners: BTreeMap<String, usize>,
}

impl MergedFiles {
    /// `packages` and `packs` go together, in order of precedence.
    pub fn merge(&mut self, packages: &[&Package], packs: &[Pack]) -> Vec<Finding> {
        let mut conflicts = BTreeMap::<_, Vec<_>>::new();
        for (segment, pack) in packs.iter().enumerate() {
            for (path, entry) in &pack.files {
                if let Err((owner, path)) = self.add(
                    path,
                    entry.map(|extent| Placed {
                        segment,
                        extent: *extent,
                    }),
                    segment,
                ) {
                    conflicts.entry((owner, segment)).or_default().push(path);
                }
            }
        }
        let finding = |((owner, loser), mut paths): ((usize, usize), Vec<ImagePath>)| {
            // Bytecode follows its source, and `__init__.pxd` only marks a folder as a package for Cython.
            paths.retain(|path| {
                !path.as_str().ends_with(".pyc") && path.split().1 != "__init__.pxd"
            });
            paths.dedup();
            let (owner, loser) = (&packages[owner].name, &packages[loser].name);
            let severity = if paths.iter().any(is_code) {
                Severity::Error
            } else {
                Severity::Warning
            };
            let message = format!(
                "`{owner}` and `{loser}` each bring their own {}",
                some_of(&paths)
            );
            (!paths.is_empty()).then(|| {
                Finding::new(Code::FileConflict, severity, paths, message).hint(format!(
                    "drop one of the packages (`envbuild why` shows what brings it), or `exclude` the files; with `[allow]`, those of `{owner}` stay"
                ))
            })
        };
        conflicts.into_iter().filter_map(finding).collect()
    }

    /// Adds envbuild's own files, which no package may have.
    pub fn add_own(&mut self, pack: &Pack, segment: usize) -> Result<()> {
        for (path, entry) in &pack.files {
            self.add(
                path,
                entry.map(|extent| Placed {
                    segment,
                    extent: *extent,
                }),
                segment,
            )
            .map_err(|(_, path)| {
                Error::refused(format!(
                    "a package brings `{path}`, which envbuild needs for itself"
                ))
                .hint("add it to `exclude` in `[image]`")
            })?;
        }
        Ok(())
    }

    pub fn refuse_excess(&self) -> Result<()> {
        let size = |entry: &Entry<Placed>| {
            if let Entry::File { content, .. } = entry {
                content.size
            } else {
                0
            }
        };
        EntryCounter::new("the image").add(
            self.owners.len() as u64,
            self.files.values().map(size).sum(),
        )
    }

    /// Those of each pack's `listed` files that are in the image as that pack has them, sorted.
    pub fn kept(
        &self,
        packs: &[Pack],
        listed: impl Fn(&Pack) -> &Vec<ImagePath>,
    ) -> Vec<ImagePath> {
        let mut kept = Vec::new();
        for (segment, pack) in packs.iter().enumerate() {
            kept.extend(
                listed(pack)
                    .iter()
                    .filter(|path| self.owners.get(path.as_str()) == Some(&segment))
                    .cloned(),
            );
        }
        kept.sort();
        kept
    }

    /// On a conflict, returns the pack that is in the way and the path at which it is.
    fn add(
        &mut self,
        path: &ImagePath,
        entry: Entry<Placed>,
        pack: usize,
    ) -> Result<(), (usize, ImagePath)> {
        let path = self.through_links(path)?;
        if let Some(&owner) = self.owners.get(path.as_str()) {
            let agree = match (self.files.get(&path).unwrap_or(&Entry::Dir), &entry) {
                (Entry::File { content: old, .. }, Entry::File { content: new, .. }) => old == new,
                (Entry::Symlink(old), Entry::Symlink(new)) => old == new,
                (Entry::Dir | Entry::Symlink(_), Entry::Dir) => true,
                _ => false,
            };
            return if agree { Ok(()) } else { Err((owner, path)) };
        }
        for name in path.ancestors().chain([path.as_str()]) {
            if !self.owners.contains_key(name) {
                self.owners.insert(name.to_owned(), pack);
            }
        }
        self.files.insert(path, entry);
        Ok(())
    }

    /// Where a file lands if a folder above it is an earlier package's link, such as `lib64` to `lib`.
    fn through_links(&self, path: &ImagePath) -> Result<ImagePath, (usize, ImagePath)> {
        let mut path = path.clone();
        let mut followed = 0;
        loop {
            let blocker = path.ancestors().find_map(|folder| {
                self.files
                    .get_key_value(folder)
                    .filter(|(_, entry)| !matches!(entry, Entry::Dir))
            });
            let Some((folder, entry)) = blocker else {
                return Ok(path);
            };
            let target = match entry {
                Entry::Symlink(target) if followed < LINK_LIMIT => folder.follow(target),
                _ => None,
            };
            let rest = &path.as_str()[folder.as_str().len()..];
            let landed =
                target.and_then(|target| ImagePath::new(&format!("./{target}{rest}")).ok());
            path = landed.ok_or_else(|| (self.owners[folder.as_str()], folder.clone()))?;
            followed += 1;
        }
    }
}

/// Whether a package is sure to miss this file. Packages that share a folder each ship an `__init__.py` for it.
fn is_code(path: &ImagePath) -> bool {
    let name = path.split().1;
    let top = path
        .as_str()
        .split_once("site-packages/")
        .and_then(|(_, inside)| inside.split_once('/'));
    let is_stray = top.is_some_and(|(folder, _)| STRAYS.contains(&folder));
    !is_stray
        && name != "__init__.py"
        && (name.ends_with(".py") || name.ends_with(".so") || name.contains(".so."))
}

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Sha256;
    use crate::context::store::{Key, Store};
    use crate::model::Compression;
    use crate::model::files::{Content, Sink};
    use crate::model::lock::{Archive, Source};
    use crate::model::package::UnpackNotes;

    fn conda(name: &str, dependencies: &[&str]) -> Package {
        let source = Source::Conda {
            channel: "channel".to_owned(),
            subdir: "noarch".to_owned(),
            archive: Archive::new(name, Content::of(b"")),
        };
        Package {
            dependencies: dependencies.iter().map(ToString::to_string).collect(),
            ..Package::new(name, "1", source)
        }
    }

    fn pypi(name: &str, dependencies: &[&str]) -> Package {
        let source = Source::Path {
            archive: Archive::new(name, Content::of(b"")),
        };
        Package {
            source,
            ..conda(name, dependencies)
        }
    }

    /// Each entry is `PATH=TEXT` for a file, `PATH->TARGET` for a link, or a directory's path.
    fn pack(entries: &[&str]) -> Pack {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::new(dir.path().to_owned());
        let key = Key::Pack {
            content: Sha256::of(""),
            compression: Compression::Zstd,
            prefix: "/p",
            python: None,
        };
        let mut writer = store.new_pack(&key, Compression::Zstd).unwrap();
        for entry in entries {
            if let Some((name, text)) = entry.split_once('=') {
                let mut bytes = text.as_bytes();
                writer.file(&path(name), false, &mut bytes).unwrap();
            } else if let Some((name, target)) = entry.split_once("->") {
                writer.symlink(&path(name), target).unwrap();
            } else {
                writer.dir(&path(entry)).unwrap();
            }
        }
        writer.finish(UnpackNotes::default()).unwrap()
    }

    fn path(text: &str) -> ImagePath {
        ImagePath::new(text).unwrap()
    }

    /// Merges the packages `first` and `second`, which have these entries.
    fn merge(first: &[&str], second: &[&str]) -> (MergedFiles, Vec<Finding>) {
        let packages = [&conda("first", &[]), &conda("second", &[])];
        let mut merged = MergedFiles::default();
        let findings = merged.merge(&packages, &[pack(first), pack(second)]);
        (merged, findings)
    }

    /// Each regular file, with the index of the pack that its bytes come from.
    fn origins(merged: &MergedFiles) -> Vec<(&str, usize)> {
        let mut origins = Vec::new();
        for (path, entry) in &merged.files {
            if let Entry::File { data, .. } = entry {
                origins.push((path.as_str(), data.segment));
            }
        }
        origins
    }

    #[track_caller]
    fn only_conflict(findings: &[Finding]) -> &Finding {
        assert_eq!(findings.len(), 1);
        assert_eq!(findings[0].code, Code::FileConflict);
        &findings[0]
    }

    fn order(packages: &[Package]) -> Vec<&str> {
        let ordered = by_precedence(packages).into_iter();
        ordered.map(|package| package.name.as_str()).collect()
    }

    #[test]
    fn conda_comes_before_pypi_and_a_dependency_before_what_needs_it() {
        let packages = [
            pypi("plugin", &["host"]),
            pypi("host", &["numpy"]),
            conda("numpy", &["python"]),
            conda("python", &[]),
        ];
        assert_eq!(order(&packages), ["python", "numpy", "host", "plugin"]);
    }

    #[test]
    fn packages_that_need_each_other_come_once_each() {
        let packages = [conda("a", &["b"]), conda("b", &["a"]), pypi("a", &[])];
        assert_eq!(order(&packages), ["b", "a", "a"]);
    }

    #[test]
    fn the_earlier_package_keeps_a_contested_file() {
        let (merged, findings) = merge(&["lib/a.so=1"], &["lib/a.so=2", "lib/b.so=3"]);
        assert_eq!(origins(&merged), [("lib/a.so", 0), ("lib/b.so", 1)]);

        let conflict = only_conflict(&findings);
        assert_eq!(conflict.subjects, ["lib/a.so"]);
        assert!(conflict.message.starts_with("`first` and `second`"));
        assert!(conflict.hint.as_ref().unwrap().ends_with("`first` stay"));
    }

    #[test]
    fn identical_entries_are_no_conflict() {
        let entries = ["lib/a.so=1", "lib/b.so->a.so", "lib", "empty"];
        let (merged, findings) = merge(&entries, &entries);
        assert_eq!(origins(&merged), [("lib/a.so", 0)]);
        assert!(findings.is_empty());
    }

    #[test]
    fn only_a_conflict_over_code_is_an_error() {
        for (name, expected) in [
            ("site-packages/a/b.py", Some(Severity::Error)),
            ("lib/liba.so.1", Some(Severity::Error)),
            ("share/README", Some(Severity::Warning)),
            ("site-packages/a/__init__.py", Some(Severity::Warning)),
            ("site-packages/tests/b.py", Some(Severity::Warning)),
            ("site-packages/a/__pycache__/b.pyc", None),
            ("site-packages/a/__init__.pxd", None),
        ] {
            let (_, findings) = merge(&[&format!("{name}=1")], &[&format!("{name}=2")]);
            let severity = findings.first().map(|finding| finding.severity);
            assert_eq!(severity, expected, "{name}");
        }
    }

    #[test]
    fn a_file_and_a_directory_conflict_in_either_order() {
        let file = ["data=1"];
        let directory = ["data/a=2", "data/b=3"];

        let (merged, findings) = merge(&file, &directory);
        assert_eq!(origins(&merged), [("data", 0)]);
        assert_eq!(only_conflict(&findings).subjects, ["data"]);

        let (merged, findings) = merge(&directory, &file);
        assert_eq!(origins(&merged), [("data/a", 0), ("data/b", 0)]);
        assert_eq!(only_conflict(&findings).subjects, ["data"]);
    }

    #[test]
    fn files_follow_an_earlier_link_to_a_directory() {
        let (merged, findings) = merge(
            &["lib/a=1", "lib64->lib"],
            &["lib64", "lib64/a=2", "lib64/b=3"],
        );
        assert_eq!(origins(&merged), [("lib/a", 0), ("lib/b", 1)]);
        assert_eq!(only_conflict(&findings).subjects, ["lib/a"]);
    }

    #[test]
    fn no_file_goes_through_a_link_that_leaves_the_image_or_loops() {
        for link in ["lib->/usr/lib", "lib->../lib", "lib->lib"] {
            let (merged, findings) = merge(&[link], &["lib/a=1"]);
            assert!(origins(&merged).is_empty(), "{link}");
            assert_eq!(only_conflict(&findings).subjects, ["lib"]);
        }
    }

    #[test]
    fn a_package_may_not_take_the_path_of_an_own_file() {
        let (mut merged, _) = merge(&["activate=theirs"], &[]);
        let error = merged.add_own(&pack(&["activate=ours"]), 2).unwrap_err();
        assert!(error.message.contains("`activate`"), "{error}");
    }
}

//! Merges the packs' file tables into one, with explicit rules for two packages that claim a path.
//!
//! Equal files are no conflict. Otherwise the earlier package keeps the path: conda's come before
//! PyPI's, and a package before those that depend on it, so that no plugin overwrites its host.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::limits::EntryCounter;
use crate::base::text::some_of;
use crate::base::{Error, Result};
use crate::context::store::Pack;
use crate::formats::squashfs::{Extent, Placed};
use crate::model::files::{Entry, FileTable, ImagePath, LINK_LIMIT};
use crate::model::lock::Package;
use crate::model::{Code, Finding, Severity};

/// Top-level directories that wheels ship by mistake and that nothing imports.
const STRAY_DIRS: [&str; 5] = ["test", "tests", "docs", "examples", "benchmarks"];

/// The packages in the order in which they get to claim paths.
pub fn by_precedence(packages: &[Package]) -> Vec<&Package> {
    let (conda, pypi): (Vec<_>, Vec<_>) = packages.iter().partition(|package| package.is_conda());
    let mut order = Vec::new();
    for group in [conda, pypi] {
        let mut seen = BTreeSet::new();
        for package in &group {
            push_after_dependencies(package, &group, &mut seen, &mut order);
        }
    }
    order
}

/// `seen` keeps a package from coming twice, and ends the walk where dependencies form a cycle.
fn push_after_dependencies<'a>(
    package: &'a Package,
    group: &[&'a Package],
    seen: &mut BTreeSet<&'a str>,
    order: &mut Vec<&'a Package>,
) {
    if !seen.insert(&package.name) {
        return;
    }
    for other in group {
        if package.dependencies.contains(&other.name) {
            push_after_dependencies(other, group, seen, order);
        }
    }
    order.push(package);
}

/// The file table of an image. A pack is known by its index, which is also its squashfs segment.
#[derive(Default)]
pub struct MergedFiles {
    pub files: FileTable<Placed>,
    /// The first pack that has each path. Directories count, even without an entry in `files`.
    owners: BTreeMap<String, usize>,
}

/// An entry could not be added, because the pack `owner` has something else at `path`. That is the
/// entry's own path or a directory above it.
struct PathConflict {
    owner: usize,
    path: ImagePath,
}

impl MergedFiles {
    /// Adds each package's pack, in order of precedence. Returns a finding for each pair of
    /// packages that conflict.
    pub fn merge(&mut self, packages: &[&Package], packs: &[Pack]) -> Vec<Finding> {
        let mut conflicts = BTreeMap::<_, Vec<_>>::new();
        for (segment, pack) in packs.iter().enumerate() {
            for (path, entry) in &pack.index.files {
                if let Err(PathConflict { owner, path }) = self.add(path, entry, segment) {
                    conflicts.entry((owner, segment)).or_default().push(path);
                }
            }
        }

        let mut findings = Vec::new();
        for ((owner, loser), paths) in conflicts {
            findings.extend(conflict_finding(packages[owner], packages[loser], paths));
        }
        findings
    }

    /// Adds envbuild's own files, which no package may have.
    pub fn add_own(&mut self, pack: &Pack, segment: usize) -> Result<()> {
        for (path, entry) in &pack.index.files {
            if let Err(PathConflict { path, .. }) = self.add(path, entry, segment) {
                let message = format!("a package brings `{path}`, which envbuild needs for itself");
                return Err(Error::refused(message).hint("add it to `exclude` in `[image]`"));
            }
        }
        Ok(())
    }

    /// The index of the pack that a path in `files` comes from.
    pub fn owner(&self, path: &ImagePath) -> usize {
        self.owners[path.as_str()]
    }

    /// Holds the image as a whole to the limits on entries and bytes that each archive has.
    pub fn check_limits(&self) -> Result<()> {
        let size_of = |entry: &Entry<Placed>| match entry {
            Entry::File { content, .. } => content.size,
            Entry::Dir | Entry::Symlink(_) => 0,
        };
        let bytes = self.files.values().map(size_of).sum();
        EntryCounter::new("the image").add(self.owners.len() as u64, bytes)
    }

    /// Whether the image has a file or a directory at `path`.
    pub fn has_path(&self, path: &str) -> bool {
        self.owners.contains_key(path)
    }

    /// The files in the image that hold the fixed prefix, each with its package. A pack's note
    /// about a file does not count if the file was excluded, or lost to another pack.
    pub fn fixed_prefix_files<'p>(
        &self,
        packages: &[&'p Package],
        packs: &[Pack],
    ) -> Vec<(&'p Package, ImagePath)> {
        let mut files = Vec::new();
        for (segment, pack) in packs.iter().enumerate() {
            for path in &pack.index.notes.fixed_prefix {
                if let Ok(path) = self.resolve_links(path)
                    && self.owners.get(path.as_str()) == Some(&segment)
                {
                    files.push((packages[segment], path));
                }
            }
        }
        files.sort_by(|a, b| a.1.cmp(&b.1));
        files
    }

    fn add(
        &mut self,
        path: &ImagePath,
        entry: &Entry<Extent>,
        segment: usize,
    ) -> Result<(), PathConflict> {
        let path = self.resolve_links(path)?;
        let entry = entry.map(|&extent| Placed { segment, extent });

        if let Some(&owner) = self.owners.get(path.as_str()) {
            let existing = self.files.get(&path).unwrap_or(&Entry::Dir);
            if !are_compatible(existing, &entry) {
                return Err(PathConflict { owner, path });
            }
            // If either package means the file to be run, it has to be executable.
            if let Entry::File {
                executable: true, ..
            } = entry
                && let Some(Entry::File { executable, .. }) = self.files.get_mut(&path)
            {
                *executable = true;
            }
            return Ok(());
        }

        for name in path.ancestors().chain([path.as_str()]) {
            if !self.owners.contains_key(name) {
                self.owners.insert(name.to_owned(), segment);
            }
        }
        self.files.insert(path, entry);
        Ok(())
    }

    /// Where a file lands if a directory above it is already a link, such as `lib64` to `lib`.
    fn resolve_links(&self, path: &ImagePath) -> Result<ImagePath, PathConflict> {
        let mut path = path.clone();
        let mut followed = 0;
        while let Some((ancestor, entry)) = self.non_directory_above(&path) {
            let redirected = match entry {
                Entry::Symlink(target) if followed < LINK_LIMIT => {
                    follow_link(&path, ancestor, target)
                }
                _ => None,
            };
            path = redirected.ok_or_else(|| PathConflict {
                owner: self.owners[ancestor.as_str()],
                path: ancestor.clone(),
            })?;
            followed += 1;
        }
        Ok(path)
    }

    /// The outermost ancestor of `path` that is a file or a link.
    fn non_directory_above(&self, path: &ImagePath) -> Option<(&ImagePath, &Entry<Placed>)> {
        path.ancestors()
            .filter_map(|ancestor| self.files.get_key_value(ancestor))
            .find(|(_, entry)| !matches!(entry, Entry::Dir))
    }
}

/// `path`, with its ancestor `link` replaced by where that points. `None` if that is outside.
fn follow_link(path: &ImagePath, link: &ImagePath, target: &str) -> Option<ImagePath> {
    let dir = link.follow(target)?;
    let rest = &path.as_str()[link.as_str().len()..];
    // `dir` is empty for a link to the root, and the dot keeps the path relative.
    ImagePath::new(&format!("./{dir}{rest}")).ok()
}

fn are_compatible(existing: &Entry<Placed>, new: &Entry<Placed>) -> bool {
    match (existing, new) {
        (Entry::File { content: a, .. }, Entry::File { content: b, .. }) => a == b,
        (Entry::Symlink(a), Entry::Symlink(b)) => a == b,
        // What is in the new directory will go through the link.
        (Entry::Dir | Entry::Symlink(_), Entry::Dir) => true,
        _ => false,
    }
}

/// `None` if the packages differ only in files that do not matter.
fn conflict_finding(
    owner: &Package,
    loser: &Package,
    mut paths: Vec<ImagePath>,
) -> Option<Finding> {
    // Bytecode follows its source, and `__init__.pxd` only marks a package for Cython.
    paths.retain(|path| {
        let (_, name) = path.split();
        !name.ends_with(".pyc") && name != "__init__.pxd"
    });
    paths.dedup();
    if paths.is_empty() {
        return None;
    }

    let severity = if paths.iter().any(is_essential_code) {
        Severity::Error
    } else {
        Severity::Warning
    };
    let owner = &owner.name;
    let loser = &loser.name;
    let files = some_of(&paths);
    let message = format!("`{owner}` and `{loser}` each bring their own {files}");
    let hint = format!(
        "drop one of the packages (`envbuild why` shows what brings it), or `exclude` the files; \
         with `[allow]`, those of `{owner}` stay"
    );
    Some(Finding::new(Code::FileConflict, severity, paths, message).hint(hint))
}

/// Whether a package is sure to miss this file. An `__init__.py` does not count, since packages
/// that share a directory each ship one for it.
fn is_essential_code(path: &ImagePath) -> bool {
    let (_, name) = path.split();
    let is_code = name.ends_with(".py") || name.ends_with(".so") || name.contains(".so.");
    is_code && name != "__init__.py" && !is_in_stray_dir(path)
}

fn is_in_stray_dir(path: &ImagePath) -> bool {
    let Some((_, inside)) = path.as_str().split_once("site-packages/") else {
        return false;
    };
    inside
        .split_once('/')
        .is_some_and(|(top, _)| STRAY_DIRS.contains(&top))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Sha256;
    use crate::context::store::{Key, Store};
    use crate::model::Compression;
    use crate::model::files::{Content, FileSink};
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

    /// Each entry is `PATH=TEXT` for a file, `PATH->TARGET` for a link, or a directory's path. A
    /// program's path ends in `*`.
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
                let file = path(name.trim_end_matches('*'));
                writer.file(&file, name.ends_with('*'), &mut bytes).unwrap();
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
    fn a_shared_file_is_executable_if_either_copy_is() {
        let (merged, findings) = merge(&["bin/a=1"], &["bin/a*=1"]);
        let entry = &merged.files["bin/a"];
        assert!(matches!(entry, Entry::File { executable, .. } if *executable));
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

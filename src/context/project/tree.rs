//! A local source tree: which files belong to it, its NAR hash, and copies of it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use camino::Utf8Path;
use nix_nar::{FileSystem, FileSystemMetadata, NativeFileSystem};

use crate::base::fs::{create_dir_all, set_mode};
use crate::base::{IoContext, Result, Sha256};

pub struct SourceTree {
    root: PathBuf,
    /// Absolute, so sorted with each folder before what it holds.
    members: BTreeSet<PathBuf>,
}

impl SourceTree {
    /// All below `root` but for `.git`, `__pycache__`, what its own `.gitignore` files list, and `skipped`.
    /// Those differ from one checkout to the next, and a lock must hold for all of them.
    pub fn list(root: &Path, skipped: &[PathBuf]) -> Result<Self> {
        let root = root.canonicalize().on("find", root)?;
        let skipped = skipped.to_vec();
        let walk = ignore::WalkBuilder::new(&root)
            .standard_filters(false)
            .git_ignore(true)
            .require_git(false)
            .filter_entry(move |entry| {
                !matches!(entry.file_name().to_str(), Some(".git" | "__pycache__"))
                    && !skipped.iter().any(|path| path == entry.path())
                    && entry
                        .file_type()
                        .is_some_and(|kind| kind.is_dir() || kind.is_file() || kind.is_symlink())
            })
            .build();
        let members: Result<_, _> = walk
            .map(|entry| entry.map(ignore::DirEntry::into_path))
            .collect();
        Ok(Self {
            members: members.map_err(std::io::Error::other).on("read", &root)?,
            root,
        })
    }

    /// What `nix hash path` prints for a folder of just these files.
    pub fn nar_hash(&self) -> Result<String> {
        let archive = nix_nar::Encoder::new_with_filesystem(&self.root, Members(&self.members));
        let (digest, _) = archive
            .map_err(std::io::Error::other)
            .and_then(Sha256::of_reader)
            .on("hash", &self.root)?;
        Ok(format!(
            "sha256-{}",
            base64::engine::general_purpose::STANDARD.encode(digest.0)
        ))
    }

    /// Copies the tree with no more than its hash covers: no times, and of the modes only what is executable.
    pub fn copy_to(&self, destination: &Path) -> Result<()> {
        for path in &self.members {
            let copy = destination.join(path.strip_prefix(&self.root).unwrap_or(path));
            let status = path.symlink_metadata().on("read", path)?;
            if status.is_dir() {
                create_dir_all(&copy)?;
            } else if status.is_symlink() {
                fs::read_link(path)
                    .and_then(|target| std::os::unix::fs::symlink(target, &copy))
                    .on("copy", path)?;
            } else {
                fs::copy(path, &copy).on("copy", path)?;
                set_mode(&copy, if is_executable(&status) { 0o755 } else { 0o644 })?;
            }
        }
        Ok(())
    }
}

/// As Nix sees it: only the owner's bit counts.
fn is_executable(status: &fs::Metadata) -> bool {
    status.permissions().mode() & 0o100 != 0
}

/// The real file system, in which only a tree's members can be seen.
struct Members<'a>(&'a BTreeSet<PathBuf>);

impl FileSystem for Members<'_> {
    type File = File;

    fn metadata(&self, path: &Utf8Path) -> std::io::Result<FileSystemMetadata> {
        let status = path.symlink_metadata()?;
        if !status.is_file() {
            return NativeFileSystem {}.metadata(path);
        }
        Ok(FileSystemMetadata::File {
            executable: is_executable(&status),
            length: status.len(),
        })
    }

    fn read_dir(&self, path: &Utf8Path) -> std::io::Result<Vec<String>> {
        let mut names = NativeFileSystem {}.read_dir(path)?;
        names.retain(|name| self.0.contains(path.join(name).as_std_path()));
        Ok(names)
    }

    fn open(&self, path: &Utf8Path) -> std::io::Result<File> {
        File::open(path)
    }
}

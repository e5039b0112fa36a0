//! A local source tree: which files belong to it, its hash, and copies of it.
//!
//! The hash is that of a NAR, Nix's archive format, which records no times and no owners.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use camino::Utf8Path;
use nix_nar::{FileSystem, FileSystemMetadata, NativeFileSystem};

use crate::base::fs::{create_dir_all, set_mode};
use crate::base::{IoContext, Result, Sha256};

/// The files of a package that is built from a local directory.
pub struct SourceTree {
    root: PathBuf,
    /// Absolute paths. The set's order puts each directory before its contents.
    members: BTreeSet<PathBuf>,
}

impl SourceTree {
    /// Lists all below `root` except `.git`, `__pycache__`, `excluded` and what the tree's own
    /// `.gitignore` files match. Those differ between checkouts, and a lock must hold for them all.
    pub fn list(root: &Path, excluded: &[PathBuf]) -> Result<Self> {
        let root = root.canonicalize().on("find", root)?;
        let excluded = excluded.to_vec();
        let walk = ignore::WalkBuilder::new(&root)
            .standard_filters(false)
            .git_ignore(true)
            .require_git(false)
            .filter_entry(move |entry| is_member(entry, &excluded))
            .build();

        let mut members = BTreeSet::new();
        for entry in walk {
            let entry = entry.map_err(io::Error::other).on("read", &root)?;
            members.insert(entry.into_path());
        }
        Ok(Self { root, members })
    }

    /// What `nix hash path` prints for a directory of just these files.
    pub fn nar_hash(&self) -> Result<String> {
        let members = TreeFileSystem(&self.members);
        let (digest, _) = nix_nar::Encoder::new_with_filesystem(&self.root, members)
            .map_err(io::Error::other)
            .and_then(Sha256::of_reader)
            .on("hash", &self.root)?;
        Ok(format!("sha256-{}", BASE64.encode(digest.0)))
    }

    /// Copies only what the hash covers: no times, and of the permissions only the executable bit.
    pub fn copy_to(&self, destination: &Path) -> Result<()> {
        for path in &self.members {
            let copy = destination.join(path.strip_prefix(&self.root).unwrap_or(path));
            let metadata = path.symlink_metadata().on("read", path)?;
            if metadata.is_dir() {
                create_dir_all(&copy)?;
            } else if metadata.is_symlink() {
                let target = fs::read_link(path).on("copy", path)?;
                std::os::unix::fs::symlink(target, &copy).on("copy", path)?;
            } else {
                fs::copy(path, &copy).on("copy", path)?;
                let mode = if is_executable(&metadata) {
                    0o755
                } else {
                    0o644
                };
                set_mode(&copy, mode)?;
            }
        }
        Ok(())
    }
}

fn is_member(entry: &ignore::DirEntry, excluded: &[PathBuf]) -> bool {
    let is_generated = matches!(entry.file_name().to_str(), Some(".git" | "__pycache__"));
    let is_excluded = excluded.iter().any(|path| path == entry.path());
    // A NAR cannot hold sockets, pipes or devices.
    let fits_in_nar = entry
        .file_type()
        .is_some_and(|kind| kind.is_dir() || kind.is_file() || kind.is_symlink());
    !is_generated && !is_excluded && fits_in_nar
}

/// As in Nix, only the owner's bit counts.
fn is_executable(metadata: &fs::Metadata) -> bool {
    metadata.permissions().mode() & 0o100 != 0
}

/// A view of the real file system in which only a tree's members exist.
struct TreeFileSystem<'a>(&'a BTreeSet<PathBuf>);

impl FileSystem for TreeFileSystem<'_> {
    type File = File;

    fn metadata(&self, path: &Utf8Path) -> io::Result<FileSystemMetadata> {
        let metadata = path.symlink_metadata()?;
        if !metadata.is_file() {
            return NativeFileSystem {}.metadata(path);
        }
        Ok(FileSystemMetadata::File {
            executable: is_executable(&metadata),
            length: metadata.len(),
        })
    }

    fn read_dir(&self, path: &Utf8Path) -> io::Result<Vec<String>> {
        let mut names = NativeFileSystem {}.read_dir(path)?;
        names.retain(|name| self.0.contains(path.join(name).as_std_path()));
        Ok(names)
    }

    fn open(&self, path: &Utf8Path) -> io::Result<File> {
        File::open(path)
    }
}

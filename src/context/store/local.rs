//! The user's private directory on the local disk: scratch space, tools and unpacked images.
//!
//! A directory `DIR` that [`LocalDir::get_or_fill`] fills has up to three files beside it.
//! `DIR.names` lists its contents, and `DIR.lock` is locked while it is being filled. For an
//! unpacked image, `DIR.users` has a shared lock from each process that uses it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::keys::LocalBucket;
use crate::base::fs::{self, with_suffix};
use crate::base::process::path_variable;
use crate::base::temp::{ScratchDir, write_atomic};
use crate::base::{IoContext, Result, Sha256};

pub const NAMES_SUFFIX: &str = ".names";
pub const USERS_SUFFIX: &str = ".users";

pub struct LocalDir {
    root: PathBuf,
}

impl LocalDir {
    /// `envbuild-UID` in `ENVBUILD_LOCAL_DIR`, else in `TMPDIR`, else in `/tmp`. An image's
    /// activation script chooses the same directory for its caches.
    pub fn from_environment() -> Result<Self> {
        let base = path_variable("ENVBUILD_LOCAL_DIR")
            .or_else(|| path_variable("TMPDIR"))
            .unwrap_or_else(|| "/tmp".into());
        let base = std::path::absolute(&base).on("find", &base)?;
        // Compilers record the real path in their output, and a build has to know it to hide it.
        let base = resolve_symlinks(&base).unwrap_or(base);

        let uid = rustix::process::geteuid().as_raw();
        Ok(Self {
            root: base.join(format!("envbuild-{uid}")),
        })
    }

    /// The bucket's directory, which is created if it is missing.
    pub fn dir(&self, bucket: LocalBucket) -> Result<PathBuf> {
        fs::create_private_dir(&self.root)?;
        let dir = self.root.join(bucket.name());
        fs::create_dir_all(&dir)?;
        Ok(dir)
    }

    /// A new temporary directory, which is removed when it is dropped.
    pub fn scratch(&self) -> Result<ScratchDir> {
        ScratchDir::new_in(&self.dir(LocalBucket::Scratch)?)
    }

    /// Keeps `cache prune` away from the directory for `key`, until the returned file is closed.
    pub fn mark_in_use(&self, bucket: LocalBucket, key: &Sha256) -> Result<File> {
        let path = self.dir(bucket)?.join(key.short() + USERS_SUFFIX);
        fs::lock_shared(&path)
    }

    /// The directory for `key`, which `fill` fills only once, however many processes ask for it.
    ///
    /// A list of its contents, written last, marks it as complete. It is filled again if one of the
    /// files has gone, as happens where old temporary files are cleaned up one by one. That check
    /// is skipped if the last one is more recent than `trusted_for`.
    pub fn get_or_fill(
        &self,
        bucket: LocalBucket,
        key: &Sha256,
        trusted_for: Duration,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let dir = self.dir(bucket)?.join(key.short());
        let list = with_suffix(&dir, NAMES_SUFFIX);

        // The list's modification time is that of the last check.
        if age(&list).is_some_and(|age| age < trusted_for) && dir.is_dir() {
            return Ok(dir);
        }
        if is_complete(&dir, &list) {
            if let Ok(file) = File::open(&list) {
                file.set_modified(SystemTime::now()).ok();
            }
            return Ok(dir);
        }

        let _lock = fs::lock(&with_suffix(&dir, ".lock"))?;
        // Another process may have filled it while this one waited for the lock.
        if is_complete(&dir, &list) {
            return Ok(dir);
        }

        std::fs::remove_file(&list).ok();
        fs::remove_tree(&dir)?;
        fs::create_dir_all(&dir)?;
        if let Err(error) = fill(&dir) {
            fs::remove_tree(&dir).ok();
            return Err(error);
        }
        write_atomic(&list, list_contents(&dir)?)?;
        Ok(dir)
    }
}

/// Like `canonicalize`, for a path whose last components may not exist yet.
fn resolve_symlinks(path: &Path) -> Option<PathBuf> {
    path.ancestors().find_map(|ancestor| {
        let real = ancestor.canonicalize().ok()?;
        let rest = path.strip_prefix(ancestor).ok()?;
        Some(real.join(rest))
    })
}

fn age(file: &Path) -> Option<Duration> {
    let modified = file.metadata().ok()?.modified().ok()?;
    modified.elapsed().ok()
}

/// The relative paths of everything below `dir`, each followed by a NUL.
fn list_contents(dir: &Path) -> Result<Vec<u8>> {
    let mut names = Vec::new();
    for entry in walkdir::WalkDir::new(dir).min_depth(1) {
        let path = entry.on("read", dir)?.into_path();
        let relative = path.strip_prefix(dir).unwrap_or(&path);
        names.extend(relative.as_os_str().as_bytes());
        names.push(0);
    }
    Ok(names)
}

/// Whether `list` exists, and so does every path in it.
fn is_complete(dir: &Path, list: &Path) -> bool {
    let Ok(names) = std::fs::read(list) else {
        return false;
    };
    let exists = |name| dir.join(OsStr::from_bytes(name)).symlink_metadata().is_ok();
    names.split(|byte| *byte == 0).all(exists)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_directory_is_filled_once_and_again_when_a_file_has_gone() {
        let dir = tempfile::tempdir().unwrap();
        let local = LocalDir {
            root: dir.path().join("private"),
        };
        let fills = Cell::new(0);
        let get = || {
            let fill = |dir: &Path| {
                fills.set(fills.get() + 1);
                fs::write(&dir.join("a/b"), "x")
            };
            local
                .get_or_fill(LocalBucket::Tools, &Sha256::of("key"), Duration::ZERO, fill)
                .unwrap()
        };
        get();
        std::fs::remove_file(get().join("a/b")).unwrap();
        assert_eq!(fills.get(), 1);
        assert!(get().join("a/b").exists());
        assert_eq!(fills.get(), 2);
    }

    #[test]
    fn a_planted_link_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("private");
        std::os::unix::fs::symlink(dir.path(), &root).unwrap();
        assert!(
            LocalDir { root }
                .scratch()
                .is_err_and(|error| error.message.contains("only you can change"))
        );
    }
}

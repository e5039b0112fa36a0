//! The user's private folder on this machine's own disk: scratch space, tools and unpacked images.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::LocalBucket;
use crate::base::fs::{self, with_suffix};
use crate::base::process::path_variable;
use crate::base::temp::Scratch;
use crate::base::temp::write_atomic;
use crate::base::{IoContext, Result, Sha256};

pub struct LocalDir {
    root: PathBuf,
}

impl LocalDir {
    /// `envbuild-UID` in `ENVBUILD_LOCAL_DIR`, else in `TMPDIR`, else in `/tmp`. An image's activation chooses
    /// the same folder for its caches.
    pub fn from_environment() -> Result<Self> {
        let base = path_variable("ENVBUILD_LOCAL_DIR")
            .or_else(|| path_variable("TMPDIR"))
            .unwrap_or_else(|| "/tmp".into());
        let base = std::path::absolute(&base).on("find", &base)?;
        // Compilers record the real path, which a build has to know in order to hide it.
        let real = |part: &Path| {
            Some(
                part.canonicalize()
                    .ok()?
                    .join(base.strip_prefix(part).ok()?),
            )
        };
        let base = base.ancestors().find_map(real).unwrap_or(base);
        Ok(Self {
            root: base.join(format!("envbuild-{}", rustix::process::geteuid().as_raw())),
        })
    }

    /// A folder in it, created if need be.
    pub fn dir(&self, bucket: LocalBucket) -> Result<PathBuf> {
        fs::create_private_dir(&self.root)?;
        let dir = self.root.join(bucket.name());
        fs::create_dir_all(&dir)?;
        Ok(dir)
    }

    pub fn scratch(&self) -> Result<Scratch> {
        Scratch::new_in(&self.dir(LocalBucket::Scratch)?)
    }

    /// Marks the folder for `key` as in use, until the file is closed.
    pub fn hold(&self, bucket: LocalBucket, key: &Sha256) -> Result<std::fs::File> {
        let path = self.dir(bucket)?.join(key.short() + ".users");
        let file = std::fs::File::options()
            .create(true)
            .append(true)
            .read(true)
            .open(&path)
            .on("create", &path)?;
        file.lock_shared().on("lock", &path).map(|()| file)
    }

    /// The folder for `key`, which `fill` fills once however many processes ask.
    ///
    /// A list of its names, written last, marks it as whole. It is filled again if one of them has gone, as happens
    /// where old temporary files are cleaned up one by one. That is looked into only if the last look is older than
    /// `trusted_for`.
    pub fn once(
        &self,
        bucket: LocalBucket,
        key: &Sha256,
        trusted_for: Duration,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let folder = self.dir(bucket)?.join(key.short());
        let list = with_suffix(&folder, ".names");
        let is_whole = || {
            std::fs::read(&list).is_ok_and(|names| {
                names.split(|byte| *byte == 0).all(|name| {
                    folder
                        .join(OsStr::from_bytes(name))
                        .symlink_metadata()
                        .is_ok()
                })
            })
        };
        let age = list
            .metadata()
            .and_then(|status| status.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age < trusted_for) && folder.is_dir() {
            return Ok(folder);
        }
        if is_whole() {
            std::fs::File::open(&list)
                .and_then(|list| list.set_modified(SystemTime::now()))
                .ok();
            return Ok(folder);
        }
        let _lock = fs::lock(&with_suffix(&folder, ".lock"))?;
        if !is_whole() {
            std::fs::remove_file(&list).ok();
            fs::remove_tree(&folder)?;
            fs::create_dir_all(&folder)?;
            fill(&folder).inspect_err(|_| drop(fs::remove_tree(&folder)))?;
            let mut names = Vec::new();
            for entry in walkdir::WalkDir::new(&folder).min_depth(1) {
                let path = entry.on("read", &folder)?.into_path();
                names.extend(
                    path.strip_prefix(&folder)
                        .unwrap_or(&path)
                        .as_os_str()
                        .as_bytes(),
                );
                names.push(0);
            }
            write_atomic(&list, names)?;
        }
        Ok(folder)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_folder_is_filled_once_and_again_when_a_file_has_gone() {
        let dir = tempfile::tempdir().unwrap();
        let local = LocalDir {
            root: dir.path().join("private"),
        };
        let fills = Cell::new(0);
        let get = || {
            let fill = |folder: &Path| {
                fills.set(fills.get() + 1);
                fs::write(&folder.join("a/b"), "x")
            };
            local
                .once(LocalBucket::Tools, &Sha256::of("key"), Duration::ZERO, fill)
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

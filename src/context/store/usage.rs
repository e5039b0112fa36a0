//! How much the cache and the local folder hold, and removing what has not been used for a while.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::{Bucket, LocalBucket, LocalDir, Store};
use crate::base::fs::{remove_tree, with_suffix};
use crate::base::{IoContext, Result};

#[derive(Serialize)]
pub struct Usage {
    pub name: &'static str,
    #[serde(serialize_with = "crate::base::serialize::lossy_path")]
    pub path: PathBuf,
    pub files: u64,
    pub size: u64,
}

/// The files below a path, their bytes, and how long ago one was last used.
fn measure(path: &Path) -> (u64, u64, Duration) {
    let statuses = walkdir::WalkDir::new(path)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.metadata().ok());
    statuses.filter(|status| !status.is_dir()).fold(
        (0, 0, Duration::MAX),
        |(files, size, idle), status| {
            let last = std::time::UNIX_EPOCH
                + Duration::from_secs(
                    status
                        .atime()
                        .max(status.mtime())
                        .max(status.ctime())
                        .unsigned_abs(),
                );
            (
                files + 1,
                size + status.len(),
                idle.min(last.elapsed().unwrap_or_default()),
            )
        },
    )
}

pub fn usage(store: &Store, local: &LocalDir) -> Result<Vec<Usage>> {
    let of = |name, path: PathBuf| {
        let (files, size, _) = measure(&path);
        Usage {
            name,
            path,
            files,
            size,
        }
    };
    // Only envbuild's own directories are touched, since the cache's may hold other things too.
    let in_cache = Bucket::ALL.map(|bucket| Ok(of(bucket.name(), store.dir(bucket))));
    let in_local = LocalBucket::PRUNABLE.map(|bucket| Ok(of(bucket.name(), local.dir(bucket)?)));
    in_cache.into_iter().chain(in_local).collect()
}

/// Removes what has been idle for `idle`, but for unpacked images that are in use. Returns the bytes freed.
pub fn prune(store: &Store, local: &LocalDir, idle: Duration) -> Result<u64> {
    let mut freed = 0;
    for Usage {
        name, path: folder, ..
    } in usage(store, local)?
    {
        let is_local = LocalBucket::PRUNABLE
            .iter()
            .any(|bucket| bucket.name() == name);
        for path in folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            // A name with a dot in front is being written. In the local folder, files only serve the folders beside them.
            let is_item = !path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            let (_, size, unused_for) = measure(&path);
            if !is_item || (is_local && !path.is_dir()) || unused_for < idle {
                continue;
            }
            let users = File::open(with_suffix(&path, ".users"));
            if users.as_ref().is_ok_and(|users| users.try_lock().is_err()) {
                continue;
            }
            std::fs::remove_file(with_suffix(&path, ".names")).ok();
            if path.is_dir() {
                remove_tree(&path)
            } else {
                std::fs::remove_file(&path).on("remove", &path)
            }?;
            freed += size;
        }
    }
    Ok(freed)
}

//! Measures the cache and the local directory, and prunes what has not been used for a while.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use super::cache::Store;
use super::keys::{Bucket, LocalBucket};
use super::lease;
use super::local::{LocalDir, RECORD_SUFFIX, USERS_SUFFIX};
use crate::base::fs::{remove_tree, with_suffix};
use crate::base::{IoContext, Result};

/// How much one bucket holds.
#[derive(Serialize)]
pub struct Usage {
    pub name: &'static str,
    #[serde(serialize_with = "crate::base::serialize::lossy_path")]
    pub path: PathBuf,
    pub files: u64,
    pub size: u64,
}

/// A directory that `envbuild cache` shows and prunes.
struct BucketDir {
    name: &'static str,
    path: PathBuf,
    is_local: bool,
}

/// Totals for the files at or below one path.
struct FileTotals {
    files: u64,
    size: u64,
    /// The time since any of them was last used.
    idle: Duration,
}

pub fn usage(store: &Store, local: &LocalDir) -> Result<Vec<Usage>> {
    let usage_of = |bucket: BucketDir| {
        let totals = measure(&bucket.path);
        Usage {
            name: bucket.name,
            path: bucket.path,
            files: totals.files,
            size: totals.size,
        }
    };
    let buckets = bucket_dirs(store, local)?;
    Ok(buckets.into_iter().map(usage_of).collect())
}

/// Removes what has been idle for at least `min_idle`, except for unpacked images that are in use.
/// Returns the number of bytes freed.
pub fn prune(store: &Store, local: &LocalDir, min_idle: Duration) -> Result<u64> {
    let mut freed = 0;
    for bucket in bucket_dirs(store, local)? {
        for entry in bucket.path.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            let is_being_written = entry.file_name().as_encoded_bytes().starts_with(b".");
            // A plain file in a local bucket is a lock or a list for the directory beside it.
            let is_bookkeeping = bucket.is_local && !path.is_dir();
            if is_being_written || is_bookkeeping {
                continue;
            }

            let totals = measure(&path);
            if totals.idle >= min_idle && remove_unless_in_use(&path)? {
                freed += totals.size;
            }
        }
    }
    Ok(freed)
}

/// Lists only envbuild's own directories, since the cache's root may hold other things too.
fn bucket_dirs(store: &Store, local: &LocalDir) -> Result<Vec<BucketDir>> {
    let mut dirs = Vec::new();
    for bucket in Bucket::ALL {
        dirs.push(BucketDir {
            name: bucket.name(),
            path: store.dir(bucket),
            is_local: false,
        });
    }
    for bucket in LocalBucket::PRUNABLE {
        dirs.push(BucketDir {
            name: bucket.name(),
            path: local.dir(bucket)?,
            is_local: true,
        });
    }
    Ok(dirs)
}

/// Returns whether the entry was removed.
pub fn remove_unless_in_use(path: &Path) -> Result<bool> {
    // The lock lasts until this function returns, so nobody starts on a half-removed directory.
    let mut _lock = None;
    let users = with_suffix(path, USERS_SUFFIX);
    if users.exists() {
        _lock = lease::lock_if_free(&users)?;
        if _lock.is_none() || lease::is_activated_somewhere(path) {
            return Ok(false);
        }
    }

    std::fs::remove_file(with_suffix(path, RECORD_SUFFIX)).ok();
    if path.is_dir() {
        remove_tree(path)?;
    } else {
        std::fs::remove_file(path).on("remove", path)?;
    }
    Ok(true)
}

fn measure(path: &Path) -> FileTotals {
    let mut totals = FileTotals {
        files: 0,
        size: 0,
        idle: Duration::MAX,
    };
    for entry in walkdir::WalkDir::new(path).into_iter().flatten() {
        if let Ok(metadata) = entry.metadata()
            && !metadata.is_dir()
        {
            totals.files += 1;
            totals.size += metadata.len();
            totals.idle = totals.idle.min(idle_time(&metadata));
        }
    }
    totals
}

/// The time since a file was last read, written or otherwise changed.
fn idle_time(file: &Metadata) -> Duration {
    let seconds = file.atime().max(file.mtime()).max(file.ctime());
    let last_used = UNIX_EPOCH + Duration::from_secs(seconds.unsigned_abs());
    last_used.elapsed().unwrap_or_default()
}

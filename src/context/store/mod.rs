//! What envbuild keeps between runs: the cache, which may be on a shared disk, and folders on a local one.
//!
//! Everything in the cache is one file, named by a digest and checked when it is read. A damaged file counts as
//! missing, so any part of the cache can be deleted at any time.

mod folder;
mod keys;
mod local;
mod pack;
pub mod usage;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use folder::FolderSink;
pub use keys::{Bucket, Key, LocalBucket};
pub use local::LocalDir;
pub use pack::Pack;

use crate::base::digest::Hashing;
use crate::base::temp::AtomicFile;
use crate::base::{IoContext, Result, Sha256};
use crate::model::files::Content;

pub struct Store {
    root: PathBuf,
}

/// An archive on its way into the store.
pub struct NewBlob(Hashing<AtomicFile>);

impl Write for NewBlob {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

impl NewBlob {
    pub fn content(&self) -> Content {
        Content {
            sha256: self.0.digest(),
            size: self.0.len(),
        }
    }
}

impl Store {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn dir(&self, bucket: Bucket) -> PathBuf {
        self.root.join(bucket.name())
    }

    fn path(&self, bucket: Bucket, name: &Sha256) -> PathBuf {
        self.dir(bucket).join(name.to_string())
    }

    /// The archive with this digest, after hashing it again.
    pub fn blob(&self, sha256: &Sha256) -> Option<PathBuf> {
        let path = self.path(Bucket::Archives, sha256);
        Sha256::of_file(&path)
            .is_ok_and(|(found, _)| found == *sha256)
            .then_some(path)
    }

    /// Whether there is a file under this digest, whole or not.
    pub fn may_have_blob(&self, sha256: &Sha256) -> bool {
        self.path(Bucket::Archives, sha256).exists()
    }

    pub fn new_blob(&self) -> Result<NewBlob> {
        Ok(NewBlob(Hashing::new(AtomicFile::new_in(
            &self.dir(Bucket::Archives),
        )?)))
    }

    pub fn keep_blob(&self, blob: NewBlob) -> Result<PathBuf> {
        let path = self.path(Bucket::Archives, &blob.0.digest());
        blob.0.inner.commit_unsynced(&path)?;
        Ok(path)
    }

    /// Copies a file into the store.
    pub fn import(&self, file: &Path) -> Result<(PathBuf, Content)> {
        let mut blob = self.new_blob()?;
        std::fs::File::open(file)
            .and_then(|mut from| std::io::copy(&mut from, &mut blob))
            .on("copy", file)?;
        let content = blob.content();
        Ok((self.keep_blob(blob)?, content))
    }

    /// An answer that was remembered under `key`.
    pub fn memo<T: DeserializeOwned>(&self, key: &Key) -> Option<T> {
        let bytes = std::fs::read(self.path(Bucket::Memos, &key.digest())).ok()?;
        let (sum, json) = bytes.split_first_chunk()?;
        (u32::from_le_bytes(*sum) == crc32fast::hash(json))
            .then(|| serde_json::from_slice(json).ok())?
    }

    /// Like `memo`, for an answer that goes out of date.
    pub fn recent_memo<T: DeserializeOwned>(&self, key: &Key, lifetime: Duration) -> Option<T> {
        let age = self
            .path(Bucket::Memos, &key.digest())
            .metadata()
            .ok()?
            .modified()
            .ok()?
            .elapsed()
            .unwrap_or_default();
        (age < lifetime).then(|| self.memo(key))?
    }

    pub fn remember(&self, key: &Key, answer: &impl Serialize) -> Result<()> {
        let path = self.path(Bucket::Memos, &key.digest());
        let json = serde_json::to_vec(answer).on("write", &path)?;
        let mut file = AtomicFile::new_in(&self.dir(Bucket::Memos))?;
        file.write_all(&[&crc32fast::hash(&json).to_le_bytes()[..], &json].concat())
            .on("write", &path)?;
        file.commit_unsynced(&path)
    }

    /// The digest of a file outside the store, which is not read again until it changes.
    pub fn digest_of(&self, path: &Path) -> Option<Sha256> {
        let stamp = crate::base::fs::stamp(path)?;
        self.memoize(
            &Key::FileDigest {
                path: path.to_str()?,
                stamp,
            },
            || Ok(Sha256::of_file(path)?.0),
        )
        .ok()
    }

    /// The answer under `key`, worked out and remembered if there is none.
    pub fn memoize<T: Serialize + DeserializeOwned>(
        &self,
        key: &Key,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(answer) = self.memo(key) {
            return Ok(answer);
        }
        let answer = work()?;
        self.remember(key, &answer)?;
        Ok(answer)
    }
}

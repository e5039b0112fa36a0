//! The cache, which may be on a shared file system.
//!
//! Every entry is one file that is named by a digest and checked when it is read. A damaged file
//! counts as missing, so any part of the cache can be deleted at any time. A *blob* is an archive
//! under its own SHA-256, and a *memo* is a small JSON value under the digest of its [`Key`].

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keys::{Bucket, Key};
use crate::base::digest::Hashing;
use crate::base::error::is_out_of_reach;
use crate::base::temp::AtomicFile;
use crate::base::{IoContext, Result, Sha256, fs};
use crate::model::files::Content;

/// The cache's directory.
#[derive(Clone)]
pub struct Store {
    root: PathBuf,
}

/// An archive that is being written. It is discarded unless it is passed to [`Store::keep_blob`].
pub struct NewBlob(Hashing<AtomicFile>);

impl Write for NewBlob {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl NewBlob {
    /// The digest and the size of what has been written so far.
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

    /// Where `smoke` records the failures that it cannot record beside their image. This is not a
    /// bucket, because pruning the cache must not open the gate.
    pub fn journal_dir(&self) -> PathBuf {
        self.root.join("journal")
    }

    pub(super) fn path(&self, bucket: Bucket, name: &Sha256) -> PathBuf {
        self.dir(bucket).join(name.to_string())
    }

    /// The path of the archive with this digest, which is hashed again to rule out damage.
    pub fn blob(&self, sha256: &Sha256) -> Option<PathBuf> {
        let path = self.path(Bucket::Archives, sha256);
        let (found, _) = Sha256::of_file(&path).ok()?;
        (found == *sha256).then_some(path)
    }

    /// Whether there is a file under this digest. Unlike [`Self::blob`], it does not read the file.
    pub fn may_have_blob(&self, sha256: &Sha256) -> bool {
        self.path(Bucket::Archives, sha256).exists()
    }

    pub fn new_blob(&self) -> Result<NewBlob> {
        let file = AtomicFile::new_in(&self.dir(Bucket::Archives))?;
        Ok(NewBlob(Hashing::new(file)))
    }

    /// Stores a finished archive under its digest, and returns its path.
    pub fn keep_blob(&self, blob: NewBlob) -> Result<PathBuf> {
        let path = self.path(Bucket::Archives, &blob.0.digest());
        blob.0.inner.commit_unsynced(&path)?;
        Ok(path)
    }

    /// Copies a file into the store.
    pub fn import(&self, file: &Path) -> Result<(PathBuf, Content)> {
        let mut blob = self.new_blob()?;
        let mut source = File::open(file).on("copy", file)?;
        io::copy(&mut source, &mut blob).on("copy", file)?;

        let content = blob.content();
        let path = self.keep_blob(blob)?;
        Ok((path, content))
    }

    /// The value that [`Self::remember`] has stored under `key`.
    pub fn memo<T: DeserializeOwned>(&self, key: &Key) -> Option<T> {
        let bytes = std::fs::read(self.path(Bucket::Memos, &key.digest())).ok()?;
        let (checksum, json) = bytes.split_first_chunk()?;
        if u32::from_le_bytes(*checksum) != crc32fast::hash(json) {
            return None;
        }
        serde_json::from_slice(json).ok()
    }

    /// Like [`Self::memo`], for a value that expires.
    pub fn recent_memo<T: DeserializeOwned>(&self, key: &Key, lifetime: Duration) -> Option<T> {
        let metadata = self.path(Bucket::Memos, &key.digest()).metadata().ok()?;
        // A time in the future counts as new. A file server's clock may be ahead of this machine's.
        let age = metadata.modified().ok()?.elapsed().unwrap_or_default();
        if age < lifetime { self.memo(key) } else { None }
    }

    /// Stores a value under `key`, as a CRC-32 followed by the JSON.
    pub fn remember(&self, key: &Key, value: &impl Serialize) -> Result<()> {
        let path = self.path(Bucket::Memos, &key.digest());
        let json = serde_json::to_vec(value).on("write", &path)?;
        let mut bytes = crc32fast::hash(&json).to_le_bytes().to_vec();
        bytes.extend(json);

        AtomicFile::holding(&path, &bytes)?.commit_unsynced(&path)
    }

    /// The value under `key`, which is computed and stored if there is none.
    pub fn memoize<T: Serialize + DeserializeOwned>(
        &self,
        key: &Key,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(value) = self.memo(key) {
            return Ok(value);
        }
        let value = compute()?;
        self.remember(key, &value)?;
        Ok(value)
    }

    /// The digest of a file outside the store, which is not read again until it changes. It is
    /// `None` if this machine has no such file.
    pub fn digest_of(&self, path: &Path) -> Result<Option<Sha256>> {
        let hash = || Sha256::of_file(path).map(|(digest, _)| digest);
        match File::open(path) {
            Err(cause) if is_out_of_reach(&cause) => return Ok(None),
            opened => opened.on("read", path)?,
        };
        let digest = match (path.to_str(), fs::stamp(path)) {
            (Some(path), Some(stamp)) => self.memoize(&Key::FileDigest { path, stamp }, hash),
            _ => hash(),
        };
        digest.map(Some)
    }
}

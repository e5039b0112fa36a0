//! SHA-256 digests of bytes, streams, files and cache keys.

use std::fmt::{self, Debug, Display};
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::str::FromStr;

use aws_lc_rs::digest::{Context, SHA256};

use super::{IoContext, Result, serde_as_text};

/// A digest. It prints as 64 hexadecimal digits, and parses with or without a leading `sha256:`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sha256(pub [u8; 32]);

impl Sha256 {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::from_library(aws_lc_rs::digest::digest(&SHA256, bytes.as_ref()))
    }

    fn from_library(digest: aws_lc_rs::digest::Digest) -> Self {
        Self(digest.as_ref().try_into().expect("a SHA-256 has 32 bytes"))
    }

    /// The digest and the length of all that `reader` yields.
    pub fn of_reader(reader: impl Read) -> io::Result<(Self, u64)> {
        let mut sink = Hashing::new(io::sink());
        io::copy(&mut BufReader::with_capacity(1 << 18, reader), &mut sink)?;
        Ok((sink.digest(), sink.len()))
    }

    /// The digest and the length of a file.
    pub fn of_file(path: &Path) -> Result<(Self, u64)> {
        File::open(path).and_then(Self::of_reader).on("read", path)
    }

    /// The digest of `parts` as compact JSON, which is how cache keys are made.
    pub fn of_json(parts: &impl serde::Serialize) -> Self {
        Self::of(serde_json::to_vec(parts).expect("key parts are plain data"))
    }

    /// The first 20 digits, which are enough to name a directory.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..10])
    }

    /// The form `sha256:DIGITS`, which receipts and registries use.
    pub fn tagged(&self) -> String {
        format!("sha256:{self}")
    }
}

impl Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl Debug for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl FromStr for Sha256 {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut bytes = [0; 32];
        let digits = text.strip_prefix("sha256:").unwrap_or(text);
        hex::decode_to_slice(digits, &mut bytes)
            .map_err(|_| format!("`{text}` is not a SHA-256 digest of 64 hexadecimal digits"))?;
        Ok(Self(bytes))
    }
}

serde_as_text!(Sha256);

/// A writer that hashes and counts what passes through it.
pub struct Hashing<W> {
    pub inner: W,
    hasher: Context,
    len: u64,
}

impl<W> Hashing<W> {
    pub fn new(inner: W) -> Self {
        Self {
            inner,
            hasher: Context::new(&SHA256),
            len: 0,
        }
    }

    /// The digest of what has been written so far.
    pub fn digest(&self) -> Sha256 {
        Sha256::from_library(self.hasher.clone().finish())
    }

    pub fn len(&self) -> u64 {
        self.len
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        self.len += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

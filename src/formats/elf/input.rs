//! Bounds-checked reading of binary files.

use std::io::{self, Read, Seek, SeekFrom};

/// A bound on one read, in bytes. No table in a real library comes near it.
const TABLE_LIMIT: u64 = 1 << 28;

/// `Read` and `Seek` together, for use as a trait object.
pub trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

/// A file of which only small parts are read. Offsets and lengths come from the file itself, so
/// each one is checked.
pub struct Input<'a> {
    pub source: &'a mut dyn ReadSeek,
    pub len: u64,
}

impl<'a> Input<'a> {
    pub fn new(source: &'a mut dyn ReadSeek) -> io::Result<Self> {
        let len = source.seek(SeekFrom::End(0))?;
        Ok(Self { source, len })
    }

    /// Fails unless the file has `len` bytes at `offset`.
    pub fn check(&self, offset: u64, len: u64) -> io::Result<()> {
        let end = offset.saturating_add(len);
        if end > self.len {
            let message = format!("it is cut short, to {} of at least {end} bytes", self.len);
            return Err(invalid(message));
        }
        Ok(())
    }

    pub fn bytes(&mut self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        self.check(offset, len)?;
        if len > TABLE_LIMIT {
            return Err(invalid("one of its tables is impossibly large"));
        }
        let mut bytes = vec![0; len as usize];
        self.source.seek(SeekFrom::Start(offset))?;
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads `count` consecutive records.
    pub fn table<T: object::Pod>(&mut self, offset: u64, count: u64) -> io::Result<Vec<T>> {
        let bytes = self.bytes(offset, count.saturating_mul(size_of::<T>() as u64))?;
        let records = object::pod::slice_from_all_bytes(&bytes)
            .map_err(|()| invalid("a table is misaligned"))?;
        Ok(records.to_vec())
    }

    pub fn record<T: object::Pod>(&mut self, offset: u64) -> io::Result<T> {
        Ok(self.table(offset, 1)?[0])
    }
}

/// The error for a malformed file. Its kind distinguishes it from a failure to read the file.
pub fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

/// The text from `offset` to the next NUL.
pub fn text_at(table: &[u8], offset: u64) -> Option<&[u8]> {
    let rest = table.get(usize::try_from(offset).ok()?..)?;
    let end = memchr::memchr(0, rest)?;
    Some(&rest[..end])
}

/// Like [`text_at`], with any invalid UTF-8 replaced.
pub fn string_at(table: &[u8], offset: u64) -> Option<String> {
    let text = text_at(table, offset)?;
    Some(String::from_utf8_lossy(text).into_owned())
}

/// The little-endian number of `N` bytes at `offset`. `N` is at most 8.
pub fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let field = bytes.get(offset..offset.checked_add(N)?)?;
    let mut padded = [0; 8];
    padded[..N].copy_from_slice(field);
    Some(u64::from_le_bytes(padded))
}

//! ELF files: what the loader reads in them, and the GPU code that they carry.

mod code_object;
mod fatbin;
pub mod ld_cache;
mod linkage;
mod llvm;

use std::io::{self, Read, Seek, SeekFrom};

pub use code_object::CodeObject;
pub use linkage::{Scan, scan};
pub use llvm::llvm_version;

pub fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF")
}

/// As for a section that is all of `bytes`.
#[cfg(any(test, fuzzing))]
pub fn gpu_code_of(section: &[u8], bytes: &[u8]) -> io::Result<std::collections::BTreeSet<String>> {
    let len = bytes.len() as u64;
    fatbin::targets(
        section,
        &mut Input {
            source: &mut io::Cursor::new(bytes),
            len,
        },
        0,
        len,
    )
}

pub trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

/// A file of which only small parts are wanted. Offsets and lengths come from the file, so each is checked.
struct Input<'a> {
    source: &'a mut dyn ReadSeek,
    len: u64,
}

/// No table in a real library comes near this.
const TABLE_LIMIT: u64 = 1 << 28;

fn invalid(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

impl Input<'_> {
    fn check(&self, offset: u64, len: u64) -> io::Result<()> {
        match offset.saturating_add(len) {
            end if end <= self.len => Ok(()),
            end => Err(invalid(format!(
                "it is cut short, to {} of at least {end} bytes",
                self.len
            ))),
        }
    }

    fn bytes(&mut self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        self.check(offset, len)?;
        if len > TABLE_LIMIT {
            return Err(invalid("one of its tables is impossibly large"));
        }
        let mut bytes = vec![0; len as usize];
        self.source.seek(SeekFrom::Start(offset))?;
        self.source.read_exact(&mut bytes).map(|()| bytes)
    }

    fn table<T: object::Pod>(&mut self, offset: u64, count: u64) -> io::Result<Vec<T>> {
        let bytes = self.bytes(offset, count.saturating_mul(size_of::<T>() as u64))?;
        Ok(object::pod::slice_from_all_bytes(&bytes)
            .map_err(|()| invalid("a table is misaligned"))?
            .to_vec())
    }

    fn one<T: object::Pod>(&mut self, offset: u64) -> io::Result<T> {
        Ok(self.table(offset, 1)?[0])
    }
}

/// The text from `offset` to the next NUL.
fn text_at(table: &[u8], offset: u64) -> Option<&[u8]> {
    let rest = table.get(usize::try_from(offset).ok()?..)?;
    Some(&rest[..memchr::memchr(0, rest)?])
}

/// The little-endian number of `N` bytes at `offset`.
fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let field = bytes.get(offset..offset.checked_add(N)?)?;
    Some(
        field
            .iter()
            .rev()
            .fold(0, |value, byte| value << 8 | u64::from(*byte)),
    )
}

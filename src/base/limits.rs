//! How much input envbuild takes. Each limit is far above real use, and keeps faulty input from filling the memory or
//! the disk.

use std::io::{self, Read};

use super::{Error, Result};

/// The bytes of a file that people type. For a manifest, those of all the files that it extends count too.
pub const USER_FILE_BYTES: u64 = 16 << 20;
pub const EXTENDS_DEPTH: usize = 32;
/// A file counts each time that it is named.
pub const EXTENDS_FILES: usize = 256;
/// In one table or list of a manifest.
pub const MANIFEST_ENTRIES: usize = 10_000;

/// The files, folders and links of one package, source archive, bundle or image.
pub const ENTRIES: u64 = 4_000_000;
/// Their bytes.
pub const UNPACKED_BYTES: u64 = 1 << 40;
/// What must be held whole: a file that is parsed or edited, or the Python sources of one package.
pub const IN_MEMORY_BYTES: u64 = 1 << 30;

pub fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string().replace(".00", "")
}

/// Counts the entries of an archive or an image, before their bytes are read.
pub struct EntryCounter {
    what: String,
    entries: u64,
    bytes: u64,
}

impl EntryCounter {
    pub fn new(what: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            entries: 0,
            bytes: 0,
        }
    }

    pub fn add(&mut self, entries: u64, bytes: u64) -> Result<()> {
        (self.entries, self.bytes) = (
            self.entries.saturating_add(entries),
            self.bytes.saturating_add(bytes),
        );
        let excess = match () {
            () if self.entries > ENTRIES => {
                format!("has more than {} million entries", ENTRIES / 1_000_000)
            }
            () if self.bytes > UNPACKED_BYTES => {
                format!("unpacks to more than {}", size(UNPACKED_BYTES))
            }
            () => return Ok(()),
        };
        Err(
            Error::refused(format!("{} {excess}, which is envbuild's limit", self.what))
                .hint("check that it is not damaged; keep data of that size outside the image"),
        )
    }
}

/// All that `reader` yields, unless that is more than `limit`.
pub fn read_up_to(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(too_large(limit));
    }
    Ok(bytes)
}

pub fn read_whole(reader: impl Read) -> io::Result<Vec<u8>> {
    read_up_to(reader, IN_MEMORY_BYTES)
}

pub fn too_large(limit: u64) -> io::Error {
    io::Error::new(
        io::ErrorKind::FileTooLarge,
        format!(
            "it is larger than {}, which is envbuild's limit",
            size(limit)
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tally_takes_all_up_to_its_limits_and_no_more() {
        let full = || {
            let mut tally = EntryCounter::new("it");
            tally.add(ENTRIES, UNPACKED_BYTES).map(|()| tally).unwrap()
        };
        assert!(
            full()
                .add(1, 0)
                .is_err_and(|error| error.message.contains("4 million entries"))
        );
        assert!(
            full()
                .add(0, u64::MAX)
                .is_err_and(|error| error.message.contains("more than 1 TiB"))
        );
    }
}

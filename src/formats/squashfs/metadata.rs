//! Metadata streams: the 8 KiB compressed blocks that hold inodes, listings and lookup tables.

use std::io;

use super::codec;
use crate::model::Compression;

const METADATA_BLOCK_SIZE: usize = 8192;
/// Set in a block's header if the block is stored as it is.
const UNCOMPRESSED: u16 = 1 << 15;

/// Concatenates numbers in little-endian order. Each one's type decides its width.
macro_rules! record {
    ($($field:expr),* $(,)?) => {{
        let mut bytes = Vec::with_capacity(64);
        $(bytes.extend_from_slice(&$field.to_le_bytes());)*
        bytes
    }};
}
pub(super) use record;

/// A place in a stream: where its block starts, and the offset in that block once decompressed.
#[derive(Clone, Copy)]
pub struct StreamPosition {
    pub block: u32,
    pub offset: u16,
}

/// Collects bytes, and compresses them a block at a time.
pub struct Stream {
    compression: Compression,
    /// The finished blocks, each with its header.
    done: Vec<u8>,
    /// The block that is being filled.
    open: Vec<u8>,
}

impl Stream {
    pub fn new(compression: Compression) -> Self {
        Self {
            compression,
            done: Vec::new(),
            open: Vec::new(),
        }
    }

    pub fn position(&self) -> StreamPosition {
        StreamPosition {
            block: self.done.len() as u32,
            offset: self.open.len() as u16,
        }
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let room = METADATA_BLOCK_SIZE - self.open.len();
            let (now, later) = bytes.split_at(bytes.len().min(room));
            self.open.extend_from_slice(now);
            bytes = later;
            if self.open.len() == METADATA_BLOCK_SIZE {
                self.close_block()?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        if !self.open.is_empty() {
            self.close_block()?;
        }
        Ok(self.done)
    }

    fn close_block(&mut self) -> io::Result<()> {
        let block = std::mem::take(&mut self.open);
        let (header, bytes) = match codec::compress_metadata(self.compression, &block)? {
            Some(compressed) => (compressed.len() as u16, compressed),
            None => (block.len() as u16 | UNCOMPRESSED, block),
        };
        self.done.extend(header.to_le_bytes());
        self.done.extend(bytes);
        Ok(())
    }
}

/// Appends a table of fixed-size records to `out`, followed by the offsets of the table's blocks.
///
/// `base` is where `out` starts in the image. Returns where the list of offsets starts, which is
/// what the superblock points to.
pub fn append_lookup_table(
    out: &mut Vec<u8>,
    base: u64,
    compression: Compression,
    records: &[u8],
) -> io::Result<u64> {
    let start = base + out.len() as u64;
    let mut stream = Stream::new(compression);
    let mut offsets = Vec::new();
    for chunk in records.chunks(METADATA_BLOCK_SIZE) {
        let offset = start + u64::from(stream.position().block);
        offsets.extend(offset.to_le_bytes());
        stream.write(chunk)?;
    }
    out.extend(stream.finish()?);

    let offsets_start = base + out.len() as u64;
    out.extend(offsets);
    Ok(offsets_start)
}

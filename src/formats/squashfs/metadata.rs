//! Metadata streams: the 8 KiB compressed blocks that hold inodes, listings and lookup tables.

use std::io;

use super::codec;
use crate::model::Compression;

const BLOCK_SIZE: usize = 8192;
const UNCOMPRESSED: u16 = 1 << 15;

/// Concatenates numbers in squashfs's byte order.
macro_rules! record {
    ($($field:expr),* $(,)?) => {{
        let mut bytes = Vec::with_capacity(64);
        $(bytes.extend_from_slice(&$field.to_le_bytes());)*
        bytes
    }};
}
pub(super) use record;

/// A place in a stream: where its block starts, and the offset inside that block once expanded.
#[derive(Clone, Copy)]
pub struct Position {
    pub block: u32,
    pub offset: u16,
}

pub struct Stream {
    compression: Compression,
    done: Vec<u8>,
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

    pub fn position(&self) -> Position {
        Position {
            block: self.done.len() as u32,
            offset: self.open.len() as u16,
        }
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(BLOCK_SIZE - self.open.len()));
            self.open.extend_from_slice(now);
            bytes = later;
            if self.open.len() == BLOCK_SIZE {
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
            Some(packed) => (packed.len() as u16, packed),
            None => (block.len() as u16 | UNCOMPRESSED, block),
        };
        self.done.extend(header.to_le_bytes());
        self.done.extend(bytes);
        Ok(())
    }
}

/// Appends a table of fixed-size records and the list of its blocks to `out`, which starts at `base` in the image.
/// Returns where that list starts, which is what the superblock points to.
pub fn append_lookup_table(
    out: &mut Vec<u8>,
    base: u64,
    compression: Compression,
    records: &[u8],
) -> io::Result<u64> {
    let start = base + out.len() as u64;
    let mut stream = Stream::new(compression);
    let mut blocks = Vec::new();
    for chunk in records.chunks(BLOCK_SIZE) {
        blocks.extend((start + u64::from(stream.position().block)).to_le_bytes());
        stream.write(chunk)?;
    }
    out.extend(stream.finish()?);
    let list = base + out.len() as u64;
    out.extend(blocks);
    Ok(list)
}

//! Segments: position-independent runs of compressed data and fragment blocks.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::blocks::{BLOCK_SIZE, BlockFile};
use super::codec;
use crate::base::digest::Hashing;
use crate::model::Compression;
use crate::model::files::Content;

/// Set in a block's size if the block is stored as it is.
const UNCOMPRESSED: u32 = 1 << 24;

/// How many blocks are compressed in parallel. This bounds memory, and does not affect the output.
const BATCH: usize = 64;

static ZEROS: [u8; BLOCK_SIZE] = [0; BLOCK_SIZE];

/// Where a file's bytes are in its segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Extent {
    Empty,
    /// A file smaller than a block shares a fragment with its neighbours.
    Fragment {
        index: u32,
        offset: u32,
    },
    /// Consecutive blocks, starting with the one at this index.
    Blocks(u32),
}

/// The blocks of a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub compression: Compression,
    /// Each block's size as squashfs writes it. Zero means a hole, which reads as zeros.
    pub(super) sizes: Vec<u32>,
    /// The indexes in `sizes` of the blocks that are fragments.
    pub(super) fragments: Vec<u32>,
}

/// A block's size without the flag.
fn stored_len(size: u32) -> u64 {
    u64::from(size & !UNCOMPRESSED)
}

pub(super) fn block_count(size: u64) -> usize {
    size.div_ceil(BLOCK_SIZE as u64) as usize
}

impl Layout {
    /// A block's length with its padding.
    ///
    /// Only an uncompressed fragment or last block of a file can need padding. That is harmless,
    /// because whatever follows either one is found by its own offset.
    fn padded_len(&self, size: u32) -> u64 {
        stored_len(size).next_multiple_of(codec::alignment(self.compression) as u64)
    }

    /// The segment's length in bytes.
    pub fn len(&self) -> u64 {
        self.sizes.iter().map(|size| self.padded_len(*size)).sum()
    }

    /// Whether the segment is `len` bytes long, and has the blocks that these files name.
    pub fn fits(&self, len: u64, mut files: impl Iterator<Item = (Content, Extent)>) -> bool {
        let blocks = self.sizes.len();
        let is_inside = |(content, extent): (Content, Extent)| match extent {
            Extent::Empty => content.size == 0,
            Extent::Fragment { index, .. } => (index as usize) < self.fragments.len(),
            Extent::Blocks(first) => first as usize + block_count(content.size) <= blocks,
        };
        self.len() == len
            && self
                .fragments
                .iter()
                .all(|index| (*index as usize) < blocks)
            && files.all(is_inside)
    }

    /// Where each block starts, if the segment starts at `base`.
    pub(super) fn offsets(&self, base: u64) -> Vec<u64> {
        let mut offsets = Vec::with_capacity(self.sizes.len());
        let mut next = base;
        for size in &self.sizes {
            offsets.push(next);
            next += self.padded_len(*size);
        }
        offsets
    }

    /// Reads files back from a segment at the start of `file`.
    pub fn reader(&self, file: File) -> SegmentReader<'_> {
        SegmentReader {
            layout: self,
            offsets: self.offsets(0),
            file,
            fragment: RefCell::default(),
        }
    }
}

/// Compresses files into one segment.
pub struct SegmentWriter {
    file: File,
    layout: Layout,
    /// Blocks that follow those in `layout` and are not compressed yet. An empty one is a hole.
    waiting: Vec<Vec<u8>>,
    /// The fragment that is being filled with small files.
    fragment: Vec<u8>,
    seen: HashMap<Content, Extent>,
}

impl SegmentWriter {
    /// Writes from the start of an empty file.
    pub fn new(file: File, compression: Compression) -> Self {
        let layout = Layout {
            compression,
            sizes: Vec::new(),
            fragments: Vec::new(),
        };
        Self {
            file,
            layout,
            waiting: Vec::new(),
            fragment: Vec::new(),
            seen: HashMap::new(),
        }
    }

    /// Adds one file. Equal files share their bytes.
    pub fn add(&mut self, bytes: &mut dyn Read) -> io::Result<(Content, Extent)> {
        let mut hash = Hashing::new(io::sink());
        let mut next_block = || {
            let mut block = Vec::with_capacity(BLOCK_SIZE);
            bytes.take(BLOCK_SIZE as u64).read_to_end(&mut block)?;
            hash.write_all(&block)?;
            io::Result::Ok(block)
        };
        let first = self.block_count();
        let mut block = next_block()?;
        let is_small = block.len() < BLOCK_SIZE;
        while !is_small && !block.is_empty() {
            if ZEROS.starts_with(&block) {
                block.clear();
            }
            self.push(block)?;
            block = next_block()?;
        }

        let content = Content {
            sha256: hash.digest(),
            size: hash.len(),
        };
        // A duplicate is known only once it has been hashed, so its blocks have to be taken back.
        if let Some(&extent) = self.seen.get(&content) {
            self.rewind(first)?;
            return Ok((content, extent));
        }
        let extent = match content.size {
            0 => Extent::Empty,
            _ if is_small => self.add_to_fragment(&block)?,
            _ => Extent::Blocks(first as u32),
        };
        self.seen.insert(content, extent);
        Ok((content, extent))
    }

    pub fn finish(mut self) -> io::Result<Layout> {
        self.close_fragment()?;
        self.compress_waiting()?;
        Ok(self.layout)
    }

    fn block_count(&self) -> usize {
        self.layout.sizes.len() + self.waiting.len()
    }

    fn add_to_fragment(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        if self.fragment.len() + bytes.len() > BLOCK_SIZE {
            self.close_fragment()?;
        }
        let extent = Extent::Fragment {
            index: self.layout.fragments.len() as u32,
            offset: self.fragment.len() as u32,
        };
        self.fragment.extend_from_slice(bytes);
        Ok(extent)
    }

    fn close_fragment(&mut self) -> io::Result<()> {
        if self.fragment.is_empty() {
            return Ok(());
        }
        self.layout.fragments.push(self.block_count() as u32);
        let block = std::mem::take(&mut self.fragment);
        self.push(block)
    }

    fn push(&mut self, block: Vec<u8>) -> io::Result<()> {
        self.waiting.push(block);
        if self.waiting.len() >= BATCH {
            self.compress_waiting()?;
        }
        Ok(())
    }

    fn compress_waiting(&mut self) -> io::Result<()> {
        let compression = self.layout.compression;
        let encoded: io::Result<Vec<_>> = std::mem::take(&mut self.waiting)
            .into_par_iter()
            .map(|block| encode_block(compression, block))
            .collect();

        for (size, mut bytes) in encoded? {
            bytes.resize(self.layout.padded_len(size) as usize, 0);
            self.file.write_all(&bytes)?;
            self.layout.sizes.push(size);
        }
        Ok(())
    }

    /// Discards all but the first `keep` blocks, including any that are already in the file.
    fn rewind(&mut self, keep: usize) -> io::Result<()> {
        self.waiting
            .truncate(keep.saturating_sub(self.layout.sizes.len()));
        if keep < self.layout.sizes.len() {
            self.layout.sizes.truncate(keep);
            self.file.set_len(self.layout.len())?;
            self.file.seek(SeekFrom::End(0))?;
        }
        Ok(())
    }
}

/// Returns a block's size as squashfs writes it, and the bytes to store.
fn encode_block(compression: Compression, block: Vec<u8>) -> io::Result<(u32, Vec<u8>)> {
    if block.is_empty() {
        return Ok((0, block));
    }
    match codec::compress_data(compression, &block)? {
        Some(compressed) => Ok((compressed.len() as u32, compressed)),
        None => Ok((block.len() as u32 | UNCOMPRESSED, block)),
    }
}

/// Reads files back from one segment.
pub struct SegmentReader<'a> {
    layout: &'a Layout,
    offsets: Vec<u64>,
    file: File,
    /// The fragment that was read last, with its index. Reading files in the order of their
    /// extents therefore decompresses each fragment only once.
    fragment: RefCell<Option<(u32, Vec<u8>)>>,
}

impl SegmentReader<'_> {
    fn block(&self, index: usize) -> io::Result<Vec<u8>> {
        let size = self.layout.sizes[index];
        let mut bytes = vec![0; stored_len(size) as usize];
        self.file.read_exact_at(&mut bytes, self.offsets[index])?;
        match size {
            0 => Ok(vec![0; BLOCK_SIZE]),
            _ if size & UNCOMPRESSED != 0 => Ok(bytes),
            _ => codec::decompress(self.layout.compression, &bytes, BLOCK_SIZE),
        }
    }

    /// Opens the file of `size` bytes at `extent`.
    pub fn open(&self, extent: Extent, size: u64) -> BlockFile<'_> {
        BlockFile::new(size, BLOCK_SIZE as u64, move |number| match extent {
            Extent::Empty => Ok(Vec::new()),
            Extent::Blocks(first) => self.block(first as usize + number),
            Extent::Fragment { index, offset } => self.read_from_fragment(index, offset, size),
        })
    }

    fn read_from_fragment(&self, index: u32, offset: u32, size: u64) -> io::Result<Vec<u8>> {
        let block = match self.fragment.take() {
            Some((cached, block)) if cached == index => block,
            _ => self.block(self.layout.fragments[index as usize] as usize)?,
        };
        // `BlockFile` reports a fragment that is too short.
        let rest = block.get(offset as usize..).unwrap_or_default();
        let bytes = rest[..rest.len().min(size as usize)].to_vec();
        self.fragment.replace(Some((index, block)));
        Ok(bytes)
    }
}

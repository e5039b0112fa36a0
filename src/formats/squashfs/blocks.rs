//! Random access to a file that is stored as blocks, decompressing only the blocks that are read.

use std::io::{self, Read, Seek, SeekFrom};

/// The size of a data block in the images that envbuild writes. Python starts fastest with it.
pub const BLOCK_SIZE: usize = 128 * 1024;

type LoadBlock<'a> = Box<dyn FnMut(usize) -> io::Result<Vec<u8>> + 'a>;

pub struct BlockFile<'a> {
    len: u64,
    block_size: u64,
    load_block: LoadBlock<'a>,
    position: u64,
    /// The block that was read last, with its index.
    current: Option<(usize, Vec<u8>)>,
}

impl<'a> BlockFile<'a> {
    /// `load_block` takes a block's index, and returns the file's bytes from the start of that
    /// block. It may return more bytes than belong to the file.
    pub(super) fn new(
        len: u64,
        block_size: u64,
        load_block: impl FnMut(usize) -> io::Result<Vec<u8>> + 'a,
    ) -> Self {
        Self {
            len,
            block_size,
            load_block: Box::new(load_block),
            position: 0,
            current: None,
        }
    }
}

impl Read for BlockFile<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.len {
            return Ok(0);
        }
        let index = (self.position / self.block_size) as usize;
        let block = match self.current.take() {
            Some((cached, block)) if cached == index => block,
            _ => (self.load_block)(index)?,
        };
        let (_, block) = self.current.insert((index, block));

        let start = self.position % self.block_size;
        let end = self.block_size.min(start + self.len - self.position);
        let Some(mut part) = block.get(start as usize..end as usize) else {
            return Err(io::Error::other("a block is short"));
        };
        let count = part.read(into)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for BlockFile<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(offset) => self.len.saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}

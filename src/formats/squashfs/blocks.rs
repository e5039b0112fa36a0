//! A file that is stored as blocks, read at any offset by expanding only the blocks that are touched.

use std::io::{self, Read, Seek, SeekFrom};

type Expand<'a> = Box<dyn FnMut(usize) -> io::Result<Vec<u8>> + 'a>;

pub struct BlockFile<'a> {
    len: u64,
    block_size: u64,
    expand: Expand<'a>,
    position: u64,
    current: Option<(usize, Vec<u8>)>,
}

impl<'a> BlockFile<'a> {
    /// `expand` gives the file's bytes from the start of its block with that number.
    pub(super) fn new(
        len: u64,
        block_size: u64,
        expand: impl FnMut(usize) -> io::Result<Vec<u8>> + 'a,
    ) -> Self {
        Self {
            len,
            block_size,
            expand: Box::new(expand),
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
        let (index, start) = (
            (self.position / self.block_size) as usize,
            self.position % self.block_size,
        );
        let block = match self.current.take() {
            Some((held, block)) if held == index => block,
            _ => (self.expand)(index)?,
        };
        let (_, block) = self.current.insert((index, block));
        let end = self.block_size.min(start + self.len - self.position);
        let mut part = (block.get(start as usize..end as usize))
            .ok_or_else(|| io::Error::other("a block is short"))?;
        part.read(into).inspect(|len| self.position += *len as u64)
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

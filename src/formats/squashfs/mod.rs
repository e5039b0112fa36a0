//! The squashfs 4.0 format: a parallel writer of our own, and reading through backhand.
//!
//! Writing has two steps. A [`SegmentWriter`] compresses some files into a run of data and fragment blocks that
//! holds no offsets, so it can be kept and placed anywhere. [`Tables`] then describes any list of such segments as
//! one file system.

mod blocks;
mod codec;
mod metadata;
mod read;
mod segment;
mod tables;
#[cfg(test)]
mod tests;

pub use blocks::BlockFile;
pub use read::Reader;
pub use segment::{Extent, Layout, SegmentReader, SegmentWriter};
pub use tables::{Placed, Tables};

/// Python starts fastest from blocks of this size.
const BLOCK_SIZE: usize = 128 * 1024;

/// The longest target of a link that backhand reads, although the format allows more.
pub const LINK_TARGET_LIMIT: usize = 255;

/// The kernel refuses a file system whose length is not a multiple of this.
pub const ALIGNMENT: u64 = 4096;

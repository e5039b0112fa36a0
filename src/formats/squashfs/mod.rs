//! The squashfs 4.0 format: a parallel writer of our own, and a reader built on backhand.
//!
//! Writing has two steps. A [`SegmentWriter`] compresses some files into a *segment*: a run of data
//! and fragment blocks that holds no offsets, so it can be cached and placed anywhere in an image.
//! [`Tables`] then describes any list of segments as one file system.
//!
//! `codec.rs` compresses single blocks for both steps, and `metadata.rs` packs the tables into
//! blocks. [`Reader`] reads a finished file system, and [`SegmentReader`] a single segment. Both
//! give random access to a file through `blocks.rs`.

mod blocks;
mod codec;
mod metadata;
mod read;
mod segment;
mod tables;
#[cfg(test)]
mod tests;
mod tree;

pub use read::Reader;
pub use segment::{Extent, Layout, SegmentReader, SegmentWriter};
pub use tables::{SUPERBLOCK_SIZE, Tables};
pub use tree::Placed;

/// The longest symbolic link target that backhand reads, although the format allows more.
pub const LINK_TARGET_LIMIT: usize = 255;

/// The kernel refuses a file system whose length is not a multiple of this.
pub const ALIGNMENT: u64 = 4096;

/// A segment's offset must be a multiple of this, which suits either compressor.
pub const SEGMENT_ALIGNMENT: u64 = 8;

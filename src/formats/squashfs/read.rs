//! Reads and unpacks a squashfs file.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use backhand::compression::{CompressionAction, DefaultCompressor};
use backhand::traits::types::Compressor;
use backhand::{DataSize, FilesystemReader, InnerNode, NodeHeader, SquashfsFileReader};
use rayon::prelude::*;

use super::blocks::{BLOCK_SIZE, BlockFile};
use super::codec;
use crate::base::fs::set_mode;
use crate::base::limits::{EntryCounter, read_whole};
use crate::base::threads::with_workers;
use crate::base::{Error, IoContext, Result};
use crate::model::Compression;
use crate::model::files::{FileNode, ImagePath};
use crate::model::target::KernelCompressor;

/// An open squashfs file, which any tool may have written.
pub struct Reader {
    path: PathBuf,
    file: File,
    filesystem: FilesystemReader<'static>,
}

fn unreadable(path: &Path, reason: impl Display) -> Error {
    let message = format!("`{}` is not a readable squashfs: {reason}", path.display());
    Error::refused(message).hint("build or copy the image again")
}

fn read_error(path: &Path, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    unreadable(path, &cause).caused_by(cause)
}

/// The number of inodes that the superblock declares, which is its second field.
fn inode_count(file: &File) -> io::Result<u32> {
    let mut superblock = [0; 96];
    file.read_exact_at(&mut superblock, 0)?;
    let (fields, _) = superblock.as_chunks();
    Ok(u32::from_le_bytes(fields[1]))
}

/// Where each of a file's blocks starts in the image.
fn block_offsets(file: &SquashfsFileReader) -> Vec<u64> {
    let mut offsets = Vec::new();
    let mut next = file.blocks_start();
    for size in file.block_sizes() {
        offsets.push(next);
        next = next.wrapping_add(size.size().into());
    }
    offsets
}

/// Whether `path` already is what unpacking `node` would make. A file is made read-only last.
fn is_present(path: &Path, node: &InnerNode<SquashfsFileReader>) -> bool {
    let found = path.symlink_metadata();
    match node {
        InnerNode::Dir(_) => found.is_ok_and(|found| found.is_dir()),
        InnerNode::Symlink(_) => found.is_ok_and(|found| found.is_symlink()),
        InnerNode::File(file) => found.is_ok_and(|found| {
            let is_finished = found.permissions().readonly();
            found.is_file() && found.len() == file.file_len() as u64 && is_finished
        }),
        _ => true,
    }
}

impl Reader {
    /// Opens a file system, and refuses one that exceeds the limits on entries and bytes.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).on("read", path)?;
        let mut counter = EntryCounter::new(format!("`{}`", path.display()));

        // The entries are counted before backhand reads them all into memory. The root is not one.
        let inodes = inode_count(&file).map_err(|cause| read_error(path, cause))?;
        counter.add(inodes.saturating_sub(1).into(), 0)?;

        let stream = BufReader::new(file.try_clone().on("read", path)?);
        let filesystem =
            FilesystemReader::from_reader(stream).map_err(|cause| read_error(path, cause))?;
        for node in filesystem.files() {
            if let InnerNode::File(file) = &node.inner {
                counter.add(0, file.file_len() as u64)?;
            }
        }
        Ok(Self {
            path: path.to_owned(),
            file,
            filesystem,
        })
    }

    /// The compressor that a kernel needs in order to mount it.
    pub fn compressor(&self) -> Option<KernelCompressor> {
        match self.filesystem.compressor? {
            Compressor::Gzip => Some(KernelCompressor::Gzip),
            Compressor::Lz4 => Some(KernelCompressor::Lz4),
            Compressor::Lzo => Some(KernelCompressor::Lzo),
            Compressor::Xz => Some(KernelCompressor::Xz),
            Compressor::Zstd => Some(KernelCompressor::Zstd),
            _ => None,
        }
    }

    /// Every directory, link and regular file. A file comes with its number for [`Self::file`].
    pub fn names(&self) -> impl Iterator<Item = (String, FileNode<usize>)> {
        let nodes = self.filesystem.files().enumerate();
        nodes.filter_map(|(number, node)| {
            let entry = match &node.inner {
                InnerNode::Dir(_) => FileNode::Dir,
                InnerNode::Symlink(link) => {
                    FileNode::Link(link.link.to_string_lossy().into_owned())
                }
                InnerNode::File(_) => FileNode::File {
                    executable: node.header.permissions & 0o111 != 0,
                    data: number,
                },
                _ => return None,
            };
            let path = node.fullpath.to_string_lossy();
            Some((path.trim_start_matches('/').to_owned(), entry))
        })
    }

    /// The files to read so that every block gets read. That is all files, except in a directory
    /// with more than `crowd` of them. There, one stands for all that share its block.
    pub fn files_covering_blocks(&self, crowd: usize) -> Vec<&Path> {
        let files = self
            .filesystem
            .files()
            .filter_map(|node| match &node.inner {
                InnerNode::File(file) => Some((node.fullpath.strip_prefix("/").ok()?, file)),
                _ => None,
            });
        let files = Vec::from_iter(files);
        let mut counts = HashMap::<_, usize>::new();
        for (path, _) in &files {
            *counts.entry(path.parent()).or_default() += 1;
        }

        let mut fragments = BTreeSet::new();
        let is_wanted = |(path, file): &(&Path, &SquashfsFileReader)| {
            counts[&path.parent()] <= crowd
                || !file.block_sizes().is_empty()
                || fragments.insert(file.frag_index())
        };
        files
            .iter()
            .copied()
            .filter(is_wanted)
            .map(|(path, _)| path)
            .collect()
    }

    /// Opens a file for random access, which backhand's own reader does not offer.
    pub fn file(&self, number: usize) -> Option<BlockFile<'_>> {
        let InnerNode::File(file) = &self.filesystem.root.nodes.get(number)?.inner else {
            return None;
        };
        let offsets = block_offsets(file);
        let load_block = move |index: usize| match file.block_sizes().get(index) {
            Some(size) => self.block(offsets[index], *size),
            None => self.tail_in_fragment(file),
        };
        let block_size = self.filesystem.block_size.into();
        Some(BlockFile::new(
            file.file_len() as u64,
            block_size,
            load_block,
        ))
    }

    /// The end of a file that is stored in a fragment, followed by the rest of that fragment.
    fn tail_in_fragment(&self, file: &SquashfsFileReader) -> io::Result<Vec<u8>> {
        let fragments = self.filesystem.fragments.as_deref().unwrap_or_default();
        let Some(fragment) = fragments.get(file.frag_index()) else {
            return Err(io::Error::other("its last block is missing"));
        };
        let block = self.block(fragment.start, fragment.size)?;
        let tail = block.get(file.block_offset() as usize..);
        Ok(tail.unwrap_or_default().to_vec())
    }

    fn block(&self, offset: u64, size: DataSize) -> io::Result<Vec<u8>> {
        let block_size = self.filesystem.block_size as usize;
        let mut stored = vec![0; size.size() as usize];
        self.file.read_exact_at(&mut stored, offset)?;

        let is_hole = stored.is_empty();
        if is_hole {
            return Ok(vec![0; block_size]);
        }
        if size.uncompressed() {
            return Ok(stored);
        }
        match self.filesystem.compressor {
            None => Ok(stored),
            Some(Compressor::Gzip) => codec::decompress(Compression::Gzip, &stored, block_size),
            Some(other) => {
                let mut block = Vec::with_capacity(block_size);
                DefaultCompressor
                    .decompress(&stored, &mut block, other.into())
                    .map_err(io::Error::other)?;
                Ok(block)
            }
        }
    }

    /// The bytes of the regular file at `name`.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        let wanted = Path::new("/").join(name);
        let node = self.filesystem.files().find(|node| node.fullpath == wanted);
        let Some(InnerNode::File(file)) = node.map(|node| &node.inner) else {
            return Err(unreadable(&self.path, format!("it has no `{name}`")));
        };
        read_whole(self.contents(file)?).map_err(|cause| read_error(&self.path, cause))
    }

    fn contents<'a>(&'a self, file: &'a SquashfsFileReader) -> Result<impl Read + 'a> {
        self.filesystem
            .file(file)
            .reader_checked()
            .map_err(|cause| read_error(&self.path, cause))
    }

    /// Whether [`Self::unpack`] would find nothing missing in `root`.
    pub fn is_unpacked_at(&self, root: &Path) -> bool {
        self.filesystem.files().all(|node| {
            let relative = node.fullpath.strip_prefix("/").unwrap_or(&node.fullpath);
            is_present(&root.join(relative), &node.inner)
        })
    }

    /// Unpacks whatever the directory `root` lacks, and leaves nothing in it writable. The files are
    /// dated now, since a cleaner of temporary directories would take the image's own date for age.
    ///
    /// Nothing is written through a link: each path is created anew, and only below a directory
    /// that was created or found here. Devices, pipes and special mode bits are left out.
    pub fn unpack(&self, root: &Path) -> Result<()> {
        set_mode(root, 0o755)?;
        let mut dirs = BTreeSet::from([root.to_owned()]);
        let mut files = Vec::new();
        let mut links = Vec::new();
        for node in self.filesystem.files() {
            if node.fullpath == Path::new("/") {
                continue;
            }
            let name = node.fullpath.to_string_lossy();
            let relative = ImagePath::new(name.trim_start_matches('/'))?;
            let path = root.join(relative.as_str());
            if !path.parent().is_some_and(|parent| dirs.contains(parent)) {
                let reason = format!("`{}` lies in no directory", name.escape_debug());
                return Err(unreadable(&self.path, reason));
            }

            let is_there = is_present(&path, &node.inner);
            if !is_there {
                // An earlier attempt may have been killed in the middle of this file.
                fs::remove_file(&path).ok();
            }
            match &node.inner {
                InnerNode::Dir(_) => {
                    if is_there {
                        set_mode(&path, 0o755)?;
                    } else {
                        fs::create_dir(&path).on("create", &path)?;
                    }
                    dirs.insert(path);
                }
                _ if is_there => {}
                InnerNode::File(file) => files.push((path, &node.header, file)),
                InnerNode::Symlink(link) => links.push((path, &link.link)),
                _ => {}
            }
        }

        with_workers(|| {
            files
                .par_iter()
                .try_for_each(|(path, header, file)| self.unpack_file(path, header, file))
        })?;
        for (path, target) in links {
            std::os::unix::fs::symlink(target, &path).on("create", &path)?;
        }
        // The directories become read-only last, once nothing more has to be created in them.
        for dir in &dirs {
            set_mode(dir, 0o555)?;
        }
        Ok(())
    }

    fn unpack_file(
        &self,
        path: &Path,
        header: &NodeHeader,
        file: &SquashfsFileReader,
    ) -> Result<()> {
        let mut contents = self.contents(file)?;
        let mut write = || {
            let mut out = BufWriter::with_capacity(BLOCK_SIZE, File::create_new(path)?);
            io::copy(&mut contents, &mut out)?;
            out.flush()
        };
        write().on("unpack", path)?;
        set_mode(path, u32::from(header.permissions) & 0o555)
    }
}

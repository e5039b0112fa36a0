//! Reads and unpacks a squashfs file.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use backhand::compression::{CompressionAction, DefaultCompressor};
use backhand::traits::types::Compressor;
use backhand::{DataSize, FilesystemReader, InnerNode, Node, SquashfsFileReader};
use rayon::prelude::*;

use super::{BLOCK_SIZE, BlockFile, codec};
use crate::base::fs::set_mode;
use crate::base::limits::{EntryCounter, read_whole};
use crate::base::{Error, IoContext, Result};
use crate::model::Compression;
use crate::model::files::{FileNode, ImagePath};
use crate::model::target::KernelCompressor;

pub struct Reader {
    path: PathBuf,
    file: File,
    system: FilesystemReader<'static>,
}

fn unreadable(path: &Path, cause: impl Display) -> Error {
    Error::refused(format!(
        "`{}` is not a readable squashfs: {cause}",
        path.display()
    ))
    .hint("build or copy the image again")
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).on("read", path)?;
        let (mut tally, mut superblock) =
            (EntryCounter::new(format!("`{}`", path.display())), [0; 96]);
        // The superblock counts the inodes, the root's too, before any table is read.
        file.read_exact_at(&mut superblock, 0)
            .map_err(|cause| unreadable(path, cause))?;
        tally.add(
            u32::from_le_bytes(superblock.as_chunks().0[1])
                .saturating_sub(1)
                .into(),
            0,
        )?;
        let stream = BufReader::new(file.try_clone().on("read", path)?);
        let system =
            FilesystemReader::from_reader(stream).map_err(|cause| unreadable(path, cause))?;
        for node in system.files() {
            tally.add(
                0,
                if let InnerNode::File(file) = &node.inner {
                    file.file_len() as u64
                } else {
                    0
                },
            )?;
        }
        Ok(Self {
            path: path.to_owned(),
            file,
            system,
        })
    }

    pub fn compressor(&self) -> Option<KernelCompressor> {
        format!("{:?}", self.system.compressor?).parse().ok()
    }

    /// Every folder, link and regular file. A file comes with its number for [`Self::file`].
    pub fn names(&self) -> impl Iterator<Item = (String, FileNode<usize>)> {
        self.system
            .files()
            .enumerate()
            .filter_map(|(number, node)| {
                let name = match &node.inner {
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
                Some((
                    node.fullpath
                        .to_string_lossy()
                        .trim_start_matches('/')
                        .to_owned(),
                    name,
                ))
            })
    }

    /// For reading parts of a file, which backhand's own reader cannot skip to.
    pub fn file(&self, number: usize) -> Option<BlockFile<'_>> {
        let InnerNode::File(file) = &self.system.root.nodes.get(number)?.inner else {
            return None;
        };
        let sizes = file.block_sizes();
        let step = |next: &mut u64, size: &DataSize| {
            Some(std::mem::replace(
                next,
                next.wrapping_add(size.size().into()),
            ))
        };
        let offsets: Vec<_> = sizes.iter().scan(file.blocks_start(), step).collect();
        Some(BlockFile::new(
            file.file_len() as u64,
            self.system.block_size.into(),
            move |index| {
                if let Some(size) = sizes.get(index) {
                    return self.block(offsets[index], *size);
                }
                let fragment = self
                    .system
                    .fragments
                    .as_ref()
                    .and_then(|all| all.get(file.frag_index()));
                let fragment =
                    fragment.ok_or_else(|| io::Error::other("its last block is missing"))?;
                let block = self.block(fragment.start, fragment.size)?;
                Ok(block
                    .get(file.block_offset() as usize..)
                    .unwrap_or_default()
                    .to_vec())
            },
        ))
    }

    fn block(&self, offset: u64, size: DataSize) -> io::Result<Vec<u8>> {
        let block_size = self.system.block_size as usize;
        let mut stored = vec![0; size.size() as usize];
        self.file.read_exact_at(&mut stored, offset)?;
        match self.system.compressor {
            _ if stored.is_empty() => Ok(vec![0; block_size]),
            Some(Compressor::Gzip) if !size.uncompressed() => {
                codec::expand(Compression::Gzip, &stored, block_size)
            }
            Some(other) if !size.uncompressed() => {
                let mut block = Vec::with_capacity(block_size);
                DefaultCompressor
                    .decompress(&stored, &mut block, other.into())
                    .map_err(io::Error::other)?;
                Ok(block)
            }
            _ => Ok(stored),
        }
    }

    /// The bytes of the regular file at `name`.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        let wanted = Path::new("/").join(name);
        let node = self.system.files().find(|node| node.fullpath == wanted);
        let Some(Node {
            inner: InnerNode::File(file),
            ..
        }) = node
        else {
            return Err(unreadable(&self.path, format!("it has no `{name}`")));
        };
        read_whole(self.contents(file)?).map_err(|cause| unreadable(&self.path, cause))
    }

    fn contents<'a>(&'a self, file: &'a SquashfsFileReader) -> Result<impl Read + 'a> {
        self.system
            .file(file)
            .reader_checked()
            .map_err(|cause| unreadable(&self.path, cause))
    }

    /// Unpacks into the empty folder `root`, with no write permission left anywhere.
    ///
    /// Nothing is written through a link: each name is created anew, and only below a folder created here.
    /// Devices, pipes and special mode bits are left out.
    pub fn unpack(&self, root: &Path) -> Result<()> {
        let mut folders = BTreeSet::from([root.to_owned()]);
        let mut files = Vec::new();
        let mut links = Vec::new();
        for node in self
            .system
            .files()
            .filter(|node| node.fullpath != Path::new("/"))
        {
            let name = node.fullpath.to_string_lossy();
            let path = root.join(ImagePath::new(name.trim_start_matches('/'))?.as_str());
            if !path.parent().is_some_and(|folder| folders.contains(folder)) {
                return Err(unreadable(
                    &self.path,
                    format!("`{}` lies in no folder", name.escape_debug()),
                ));
            }
            match &node.inner {
                InnerNode::Dir(_) => {
                    fs::create_dir(&path).on("create", &path)?;
                    folders.insert(path);
                }
                InnerNode::File(file) => files.push((path, node, file)),
                InnerNode::Symlink(link) => links.push((path, &link.link)),
                _ => {}
            }
        }
        files.par_iter().try_for_each(|(path, node, file)| {
            let mut contents = self.contents(file)?;
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(node.header.mtime.into());
            let mut write = || {
                let mut out = BufWriter::with_capacity(BLOCK_SIZE, File::create_new(path)?);
                io::copy(&mut contents, &mut out)?;
                out.flush()?;
                out.get_ref().set_modified(time)
            };
            write().on("unpack", path)?;
            set_mode(path, u32::from(node.header.permissions) & 0o555)
        })?;
        for (path, target) in links {
            std::os::unix::fs::symlink(target, &path).on("create", &path)?;
        }
        folders
            .iter()
            .try_for_each(|folder| set_mode(folder, 0o555))
    }
}

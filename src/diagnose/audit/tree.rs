//! The files under audit, from a directory, a squashfs, or the packs of an image being built.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::marker::PhantomData;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rayon::prelude::*;
use walkdir::{DirEntry, WalkDir};

use super::knowledge;
use super::paths::{is_named_as_library, parent_dir};
use super::read_errors::FirstFailure;
use crate::base::limits::read_whole;
use crate::base::{IoContext, Result};
use crate::context::store::{Key, Pack, Store};
use crate::formats::elf::{ReadSeek, Scan};
use crate::formats::squashfs::{Extent, Placed, Reader};
use crate::model::files::{Entry, FileNode, FileTable};
use crate::model::probe::Linkage;

/// A listing of files, with what the loader would read in each binary.
pub struct Tree<'a> {
    /// The entries by their paths from the root. A directory that is not empty may have none.
    pub nodes: BTreeMap<String, FileNode<()>>,
    /// A scan of each file that may be a program, a script or a library.
    pub scans: BTreeMap<String, Scan>,
    storage: Box<dyn Storage + 'a>,
    failure: FirstFailure,
}

/// Opens the tree's files.
///
/// A boxed closure would have to name `'a` in its return type, which would make [`Tree`] invariant.
trait Storage: Sync {
    fn open(&self, path: &str) -> io::Result<Box<dyn ReadSeek + '_>>;
}

struct Opener<F, R>(F, PhantomData<fn() -> R>);

impl<R: ReadSeek, F: Fn(&str) -> io::Result<R> + Sync> Storage for Opener<F, R> {
    fn open(&self, path: &str) -> io::Result<Box<dyn ReadSeek + '_>> {
        Ok(Box::new(self.0(path)?))
    }
}

fn storage<'a, R: ReadSeek + 'a>(
    open: impl Fn(&str) -> io::Result<R> + Sync + 'a,
) -> Box<dyn Storage + 'a> {
    Box::new(Opener(open, PhantomData))
}

impl<'a> Tree<'a> {
    pub fn empty() -> Self {
        Self {
            nodes: BTreeMap::new(),
            scans: BTreeMap::new(),
            storage: storage::<File>(|_| Err(io::ErrorKind::NotFound.into())),
            failure: FirstFailure::default(),
        }
    }

    /// With `read_fully`, each binary is read to its end. What cannot be listed is left out, since
    /// it cannot be used either.
    pub fn of_dir(root: &'a Path, read_fully: bool) -> Result<Self> {
        // The walk skips errors, so an unreadable root would look like an empty one.
        root.read_dir().on("read", root)?;

        let mut nodes = BTreeMap::new();
        for entry in WalkDir::new(root).min_depth(1).into_iter().flatten() {
            let relative = entry.path().strip_prefix(root).unwrap_or(entry.path());
            let path = relative.to_string_lossy().into_owned();
            if let Some(node) = node_on_disk(&entry, &path)? {
                nodes.insert(path, node);
            }
        }

        let storage = storage(|path| File::open(root.join(path)).map(BufReader::new));
        Ok(Self::with_scans(nodes, storage, read_fully))
    }

    /// An image as it is mounted at `root`. The listing comes from `reader`, since the kernel takes
    /// the longer to look up a name in a squashfs, the larger its directory is.
    pub fn of_mounted(reader: &Reader, root: &'a Path) -> Self {
        let storage = storage(|path| File::open(root.join(path)).map(BufReader::new));
        Self::with_scans(listing(reader).0, storage, false)
    }

    pub fn of_squashfs(reader: &'a Reader) -> Self {
        let (nodes, file_numbers) = listing(reader);
        let open = move |path: &str| {
            file_numbers
                .get(path)
                .and_then(|number| reader.file(*number))
                .ok_or_else(|| io::ErrorKind::NotFound.into())
        };
        Self::with_scans(nodes, storage(open), true)
    }

    /// Each pack's scans are cached, so a rebuild reads only what has changed.
    pub fn of_packs(
        store: &Store,
        files: &'a FileTable<Placed>,
        packs: &'a [Pack],
    ) -> Result<Self> {
        let scans_by_pack = packs
            .par_iter()
            .map(|pack| cached_scans(store, pack))
            .collect::<Result<Vec<_>>>()?;

        let mut nodes = BTreeMap::new();
        let mut scans = BTreeMap::new();
        for (path, entry) in files {
            let node = match entry {
                Entry::Dir => FileNode::Dir,
                Entry::Symlink(target) => FileNode::Link(target.clone()),
                Entry::File {
                    executable, data, ..
                } => {
                    if let Some(scan) = scans_by_pack[data.segment].get(&data.extent)
                        && should_scan(path.as_str(), *executable)
                    {
                        scans.insert(path.to_string(), scan.clone());
                    }
                    file_node(*executable)
                }
            };
            nodes.insert(path.to_string(), node);
        }

        let open = move |path: &str| {
            let Some(Entry::File { content, data, .. }) = files.get(path) else {
                return Err(io::ErrorKind::NotFound.into());
            };
            let reader = packs[data.segment].reader().map_err(io::Error::other)?;
            read_whole(reader.open(data.extent, content.size)).map(io::Cursor::new)
        };
        Ok(Self {
            nodes,
            scans,
            storage: storage(open),
            failure: FirstFailure::default(),
        })
    }

    fn with_scans(
        nodes: BTreeMap<String, FileNode<()>>,
        storage: Box<dyn Storage + 'a>,
        read_fully: bool,
    ) -> Self {
        let mut to_scan = Vec::new();
        for (path, node) in &nodes {
            if let FileNode::File { executable, .. } = node
                && should_scan(path, *executable)
            {
                to_scan.push(path);
            }
        }
        let failure = FirstFailure::default();
        let scans = to_scan
            .into_par_iter()
            .with_max_len(1)
            .map(|path| {
                (
                    path.clone(),
                    scan_file(&*storage, path, read_fully, &failure),
                )
            })
            .collect();
        Self {
            nodes,
            scans,
            storage,
            failure,
        }
    }

    /// Fails if a file could not be read so far. The audit has taken it for empty or damaged.
    pub fn check_reads(&self) -> Result<()> {
        self.failure.check()
    }

    /// The contents of a regular file. Links are not followed.
    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        let FileNode::File { .. } = self.nodes.get(path)? else {
            return None;
        };
        let bytes = self.storage.open(path).and_then(read_whole);
        bytes.map_err(|cause| self.failure.record(path, cause)).ok()
    }

    pub fn text(&self, path: &str) -> Option<String> {
        let bytes = self.read(path)?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Some(text.into_owned())
    }

    /// The file's scan. A file that did not look like a binary is scanned on demand.
    pub fn scan(&self, path: &str) -> Scan {
        match self.scans.get(path) {
            Some(scan) => scan.clone(),
            None => scan_file(&*self.storage, path, false, &self.failure),
        }
    }

    /// The paths that start with this text, which need not end at a slash.
    pub fn starting_with<'s>(&'s self, start: &str) -> impl Iterator<Item = &'s str> + use<'s, 'a> {
        let start = start.to_owned();
        self.nodes
            .range(start.clone()..)
            .map(|(path, _)| path.as_str())
            .take_while(move |path| path.starts_with(&start))
    }

    /// Each program and shared library, with its path.
    pub fn binaries(&self) -> impl Iterator<Item = (&str, &Linkage)> {
        self.scans.iter().filter_map(as_binary)
    }

    /// Those in `dir` and below it.
    pub fn binaries_below(&self, dir: &str) -> impl Iterator<Item = (&str, &Linkage)> {
        // `0` is the character after the slash.
        let below = self.scans.range(format!("{dir}/")..format!("{dir}0"));
        below.filter_map(as_binary)
    }

    /// The entry at `path`, which may be a directory that is only implied by its contents.
    pub fn get(&self, path: &str) -> Option<FileNode<()>> {
        if let Some(node) = self.nodes.get(path) {
            return Some(node.clone());
        }
        let has_contents = self.starting_with(&format!("{path}/")).next().is_some();
        has_contents.then_some(FileNode::Dir)
    }
}

/// The entries of a squashfs, and the number by which `reader` opens each file.
fn listing(reader: &Reader) -> (BTreeMap<String, FileNode<()>>, BTreeMap<String, usize>) {
    let mut nodes = BTreeMap::new();
    let mut file_numbers = BTreeMap::new();
    for (path, node) in reader.names().filter(|(path, _)| !path.is_empty()) {
        let node = match node {
            FileNode::File { executable, data } => {
                file_numbers.insert(path.clone(), data);
                file_node(executable)
            }
            FileNode::Link(target) => FileNode::Link(target),
            FileNode::Dir => FileNode::Dir,
        };
        nodes.insert(path, node);
    }
    (nodes, file_numbers)
}

fn as_binary<'s>((path, scan): (&'s String, &'s Scan)) -> Option<(&'s str, &'s Linkage)> {
    match scan {
        Scan::Loadable(_, linkage) => Some((path, linkage)),
        _ => None,
    }
}

fn file_node(executable: bool) -> FileNode<()> {
    FileNode::File {
        executable,
        data: (),
    }
}

/// Returns `None` for a special file, such as a socket.
fn node_on_disk(entry: &DirEntry, path: &str) -> Result<Option<FileNode<()>>> {
    let file_type = entry.file_type();
    let node = if file_type.is_dir() {
        FileNode::Dir
    } else if file_type.is_symlink() {
        let target = entry.path().read_link().on("read", entry.path())?;
        FileNode::Link(target.to_string_lossy().into_owned())
    } else if file_type.is_file() {
        // Reading the mode takes a system call, so it is skipped where it cannot lead to a scan.
        let executable = should_scan(path, true)
            && entry
                .metadata()
                .is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0);
        file_node(executable)
    } else {
        return Ok(None);
    };
    Ok(Some(node))
}

fn should_scan(path: &str, executable: bool) -> bool {
    let may_be_program = parent_dir(path) == "bin" || !path.ends_with(".py");
    is_named_as_library(path) || (executable && may_be_program)
}

fn scan_file(storage: &dyn Storage, path: &str, read_fully: bool, failure: &FirstFailure) -> Scan {
    let try_scan = || -> io::Result<Scan> {
        let mut file = storage.open(path)?;
        let scan = knowledge::scan(&mut *file)?;
        // A bad block in the middle of a library shows only when it is read, or as a bus error
        // when it is mapped.
        if read_fully && matches!(scan, Scan::Loadable(..)) {
            file.rewind()?;
            let mut buffer = vec![0; 128 * 1024];
            while file.read(&mut buffer)? > 0 {}
        }
        Ok(scan)
    };
    try_scan().unwrap_or_else(|cause| {
        let scan = knowledge::unreadable(&cause);
        failure.record(path, cause);
        scan
    })
}

fn cached_scans(store: &Store, pack: &Pack) -> Result<BTreeMap<Extent, Scan>> {
    let key = Key::Scans {
        pack: pack.key,
        knowledge: knowledge::TEXT,
    };
    let scans = store.memoize(&key, || scan_pack(pack))?;
    Ok(scans.into_iter().collect())
}

fn scan_pack(pack: &Pack) -> Result<Vec<(Extent, Scan)>> {
    // Several paths may share one extent, which is scanned once.
    let mut sizes = BTreeMap::new();
    for (path, entry) in &pack.index.files {
        if let Entry::File {
            executable,
            content,
            data,
        } = entry
            && should_scan(path.as_str(), *executable)
        {
            sizes.insert(*data, content.size);
        }
    }

    let reader = pack.reader()?;
    let mut scans = Vec::new();
    for (extent, size) in sizes {
        let scan = knowledge::scan(&mut reader.open(extent, size)).on("read", pack.path())?;
        scans.push((extent, scan));
    }
    Ok(scans)
}

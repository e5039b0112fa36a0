//! The files of this machine that a source build can reach, and a digest of them.
//!
//! A lock names none of these, and a site may replace them under the same path. The digest goes by
//! their content, so that login nodes with the same software share the wheels in a cache.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::toolchain::SYSTEM_PROGRAMS;
use crate::base::digest::Hashing;
use crate::base::error::is_out_of_reach;
use crate::base::wildcard::matches_any_wildcard;
use crate::base::{IoContext, Result, Sha256};
use crate::context::store::{Key, Store};
use crate::model::Manifest;
use crate::model::runtime::is_system_prefix;
use crate::model::vendor::Vendor;

/// How much of each file is read. A ROCm has tens of gigabytes, so the rest of a longer file is
/// judged by its size and its time.
const HEAD_BYTES: u64 = 64 << 10;

/// How much of a directory counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    OwnFiles,
    Everything,
}

/// Where the system's compilers and linker look by themselves, and where their own parts are.
const SYSTEM_DIRS: [(&str, Depth); 9] = [
    ("/usr/include", Depth::Everything),
    ("/usr/local/include", Depth::Everything),
    ("/usr/lib/gcc", Depth::Everything),
    ("/usr/libexec/gcc", Depth::Everything),
    ("/usr/lib", Depth::OwnFiles),
    ("/usr/lib64", Depth::OwnFiles),
    ("/usr/local/bin", Depth::OwnFiles),
    ("/usr/local/lib", Depth::OwnFiles),
    ("/usr/local/lib64", Depth::OwnFiles),
];

/// The directories in which an installation keeps what a build uses.
const PREFIX_DIRS: [&str; 5] = ["bin", "include", "lib", "lib64", "libexec"];

/// The digests of the roots that have been looked at, so that several builds can share that work.
#[derive(Default)]
pub struct SeenRoots(BTreeMap<(PathBuf, Depth), Sha256>);

/// Files and directories outside the lock on which a build depends.
pub struct BuildFiles {
    /// The real path of each file or directory.
    roots: BTreeMap<PathBuf, Depth>,
    /// Where each path that was asked for leads, since a prefix such as `/opt/rocm` may be a link.
    real_paths: BTreeMap<PathBuf, PathBuf>,
}

impl BuildFiles {
    /// The system's programs, headers and libraries, and the prefixes of the declared runtimes.
    pub fn new(manifest: &Manifest) -> Result<Self> {
        let mut files = Self {
            roots: BTreeMap::new(),
            real_paths: BTreeMap::new(),
        };
        for dir in SYSTEM_PROGRAMS {
            files.add(dir.as_ref(), Depth::OwnFiles)?;
        }
        for (dir, depth) in SYSTEM_DIRS {
            files.add(dir.as_ref(), depth)?;
        }
        let debian_libraries = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        files.add(debian_libraries.as_ref(), Depth::OwnFiles)?;

        let declared = manifest.declarations().into_iter();
        for prefix in declared.filter_map(|declared| declared.prefix) {
            files.add(prefix.as_ref(), Depth::Everything)?;
        }
        Ok(files)
    }

    /// Adds what a variable of the build's environment points at.
    ///
    /// A variable may also name a directory of data or of results, which can be huge and never at
    /// rest. So a whole directory counts only if the variable is known to be for code.
    pub fn add_variable(&mut self, name: &str, value: &str) -> Result<()> {
        for path in paths_in(value) {
            let Some(metadata) = reachable(path.metadata()).on("read", path)? else {
                continue;
            };
            if metadata.is_file() || is_for_code(name) {
                self.add(path, Depth::Everything)?;
            }
            if let Some(prefix) = prefix_of(path, &metadata) {
                self.add_prefix(prefix)?;
            }
        }
        Ok(())
    }

    fn add_prefix(&mut self, prefix: &Path) -> Result<()> {
        if !is_system_prefix(prefix) {
            for dir in PREFIX_DIRS {
                self.add(&prefix.join(dir), Depth::Everything)?;
            }
        }
        Ok(())
    }

    /// A root keeps its first depth, so that `LD_LIBRARY_PATH=/usr/lib` does not add all below it.
    fn add(&mut self, path: &Path, depth: Depth) -> Result<()> {
        if let Some(real) = reachable(path.canonicalize()).on("read", path)?
            && !is_system_prefix(&real)
        {
            self.roots.entry(real.clone()).or_insert(depth);
            self.real_paths.insert(path.to_owned(), real);
        }
        Ok(())
    }

    /// This looks at the metadata of every file, but reads only the roots in which one has changed.
    pub fn digest(&self, store: &Store, seen: &mut SeenRoots) -> Result<Sha256> {
        let mut digests = Vec::new();
        for (root, depth) in &self.roots {
            let mut above = root.ancestors().skip(1);
            if above.any(|dir| self.roots.get(dir) == Some(&Depth::Everything)) {
                continue;
            }
            if let Some(digest) = seen.0.get(&(root.clone(), *depth)) {
                digests.push(*digest);
                continue;
            }
            let entries = list(root, *depth)?;
            let key = Key::BuildFiles {
                stamps: digest_of(&entries, Entry::write_stamp)?,
            };
            let digest = store.memoize(&key, || digest_of(&entries, Entry::write_content))?;
            tracing::debug!("a source build sees {} as {digest}", root.display());
            seen.0.insert((root.clone(), *depth), digest);
            digests.push(digest);
        }
        let links = self.real_paths.iter();
        let links = links.map(|(path, real)| (path.as_os_str(), real.as_os_str()));
        Ok(Sha256::of_json(&(digests, Vec::from_iter(links))))
    }
}

/// Whether the variable names a GPU runtime, or directories that compilers and linkers search.
fn is_for_code(name: &str) -> bool {
    const NAMES: [&str; 13] = [
        "PATH",
        "CPATH",
        "PKG_CONFIG_PATH",
        "*INCLUDE_PATH",
        "*LIBRARY_PATH",
        "*CFLAGS",
        "*CPPFLAGS",
        "*CXXFLAGS",
        "*FFLAGS",
        "*LDFLAGS",
        "CUDAFLAGS",
        "NVCC*FLAGS",
        "HIP*FLAGS*",
    ];
    matches_any_wildcard(&NAMES, name)
        || Vendor::find(|info| info.home_variables.contains(&name)).is_some()
}

/// The absolute paths in a list such as `/a:/b`, or among flags such as `-I/a -Wl,-rpath,/b`.
pub fn paths_in(value: &str) -> Vec<&Path> {
    let mut paths: Vec<_> = value.split(':').collect();
    for word in value.split([':', ' ', ',', ';', '=', '"', '\'']) {
        match word.find('/') {
            Some(start) if word.starts_with('-') => paths.push(&word[start..]),
            _ => paths.push(word),
        }
    }
    // What follows the scheme of a URL is no path.
    paths.retain(|path| path.starts_with('/') && !path.starts_with("//"));
    paths.into_iter().map(Path::new).collect()
}

/// The installation that a path may belong to: `/sw/gcc` for itself, `/sw/gcc/lib` and
/// `/sw/gcc/bin/gcc`.
fn prefix_of<'p>(path: &'p Path, metadata: &Metadata) -> Option<&'p Path> {
    if !metadata.is_dir() {
        path.parent().filter(|dir| dir.ends_with("bin"))?.parent()
    } else if PREFIX_DIRS.iter().any(|dir| path.ends_with(dir)) {
        path.parent()
    } else {
        Some(path)
    }
}

/// `None` for a path that a build could not read either. Any other error must stop the command, or
/// a wheel would be filed under a state that the site was never in.
fn reachable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if is_out_of_reach(&cause) => Ok(None),
        other => other.map(Some),
    }
}

enum Entry {
    File(PathBuf, Metadata),
    /// A link to a directory that is not listed under this name, with its real path.
    Link(PathBuf, PathBuf),
}

/// Follows links, since an installation may consist of nothing else, as a view of Spack's does.
fn list(root: &Path, depth: Depth) -> Result<Vec<Entry>> {
    let max_depth = match depth {
        Depth::OwnFiles => 1,
        Depth::Everything => usize::MAX,
    };
    let mut walk = WalkDir::new(root)
        .follow_links(true)
        .max_depth(max_depth)
        .sort_by_file_name()
        .into_iter();

    let mut entries = Vec::new();
    while let Some(entry) = walk.next() {
        let entry = match entry {
            // An error with no I/O error behind it is a link to a directory that is being listed.
            Err(error) if error.io_error().is_none_or(is_out_of_reach) => continue,
            other => other.on("read", root)?,
        };
        let path = entry.path();
        if entry.file_type().is_file() {
            let metadata = reachable(path.metadata()).on("read", path)?;
            entries.extend(metadata.map(|metadata| Entry::File(path.to_owned(), metadata)));
        } else if entry.file_type().is_dir() && entry.file_name() == "__pycache__" {
            // Running a tool of the installation may write here.
            walk.skip_current_dir();
        } else if entry.file_type().is_dir() && entry.path_is_symlink() {
            let real = path.canonicalize().on("read", path)?;
            if real.starts_with(root) || root.starts_with(&real) || is_system_prefix(&real) {
                walk.skip_current_dir();
                entries.push(Entry::Link(path.to_owned(), real));
            }
        }
    }
    Ok(entries)
}

type WriteFile = fn(&Path, &Metadata, &mut dyn Write) -> io::Result<()>;

/// The digest of the entries' paths, and of what `write_file` says about each file.
fn digest_of(entries: &[Entry], write_file: WriteFile) -> Result<Sha256> {
    let mut hash = Hashing::new(io::sink());
    for entry in entries {
        let (Entry::File(path, _) | Entry::Link(path, _)) = entry;
        let mut record = [path.as_os_str().as_encoded_bytes(), b"\0"].concat();
        match entry {
            Entry::File(_, metadata) => write_file(path, metadata, &mut record).on("read", path)?,
            Entry::Link(_, real) => record.extend(real.as_os_str().as_encoded_bytes()),
        }
        hash.write_all(&Sha256::of(record).0).on("hash", path)?;
    }
    Ok(hash.digest())
}

impl Entry {
    /// No tool can set a file's ctime. The device is left out, since the nodes that mount one file
    /// system may give it different numbers.
    fn write_stamp(_: &Path, file: &Metadata, out: &mut dyn Write) -> io::Result<()> {
        let changed = (file.ctime(), file.ctime_nsec());
        write!(out, "{} {} {changed:?}", file.ino(), file.len())
    }

    fn write_content(path: &Path, file: &Metadata, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{} {:o} ", file.len(), file.mode() & 0o111)?;
        let read = match reachable(File::open(path))? {
            Some(opened) => io::copy(&mut opened.take(HEAD_BYTES), out)?,
            None => 0,
        };
        if read < file.len() {
            write!(out, " {} {}", file.mtime(), file.mtime_nsec())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_in_lists_and_among_flags() {
        let has = |value, path: &str| paths_in(value).contains(&Path::new(path));
        assert!(has("/a b/lib:/c", "/a b/lib") && has("/a b/lib:/c", "/c"));
        for path in ["/i", "/l", "/r", "/s"] {
            assert!(has("-O2 -I/i -L /l -Wl,-rpath,/r --sysroot=/s", path));
        }
        assert!(paths_in("http://host/path relative/path").is_empty());
    }
}

//! Lists everything that envbuild keeps between runs, with its directory, key and version.

use std::path::Path;

use serde::Serialize;

use crate::base::Sha256;
use crate::base::fs::Stamp;
use crate::model::Compression;
use crate::model::lock::Archive;
use crate::model::target::{Arch, Platform};

/// Raise this whenever the same package would give other bytes in a pack: after a change to
/// relocation, to the installers, to byte-compiling or to compression. A test with a known digest
/// fails until it is raised. Tools and built wheels are installed by the same code, and follow it.
pub const PACK_VERSION: u32 = 6;

/// Raise this whenever the same file would give the audit another scan.
const SCAN_VERSION: u32 = 4;

/// Raise this whenever the same page of an index would give another list of files.
const INDEX_VERSION: u32 = 3;

/// A directory of the cache.
#[derive(Clone, Copy, PartialEq)]
pub enum Bucket {
    /// Downloads and built wheels, each under its own SHA-256.
    Archives,
    /// Prepared packages, compressed as an image holds them.
    Packs,
    /// Small values, as JSON.
    Memos,
    /// rattler's own cache.
    Repodata,
    /// uv's own cache.
    Uv,
    /// The logs of smoke tests that cannot be kept beside their image.
    Logs,
    /// The wrappers of images that have no room for them beside them.
    Wrappers,
}

impl Bucket {
    pub const ALL: [Self; 7] = [
        Self::Archives,
        Self::Packs,
        Self::Memos,
        Self::Repodata,
        Self::Uv,
        Self::Logs,
        Self::Wrappers,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Archives => "archives",
            Self::Packs => "packs",
            Self::Memos => "memos",
            Self::Repodata => "repodata",
            Self::Uv => "uv",
            Self::Logs => "logs",
            Self::Wrappers => "wrappers",
        }
    }
}

/// A directory in the user's local directory.
#[derive(Clone, Copy, PartialEq)]
pub enum LocalBucket {
    /// Unpacked images, by their seal.
    Images,
    /// Prefixes with conda packages installed, for locking and building.
    Tools,
    /// The cache of a user who has no home directory.
    DefaultCache,
    /// What Numba and others compile, by the image's id. An image's activation names this too.
    Caches,
    /// Temporary directories.
    Scratch,
    /// Mount points that last as long as a command.
    Mounts,
    /// The mounts of `envbuild mount`, and their records.
    PersistentMounts,
    /// The start-up file of `envbuild shell`.
    Shell,
    /// Small files that say what has already been done in a job, such as giving a warning.
    Marks,
}

impl LocalBucket {
    /// What `envbuild cache` shows and prunes. The rest is in use, or cleans up after itself.
    pub const PRUNABLE: [Self; 3] = [Self::Images, Self::Tools, Self::Caches];

    pub fn name(self) -> &'static str {
        match self {
            Self::Images => "images",
            Self::Tools => "tools",
            Self::DefaultCache => "cache",
            Self::Caches => "caches",
            Self::Scratch => "scratch",
            Self::Mounts => "mounts",
            Self::PersistentMounts => "kept",
            Self::Shell => "shell",
            Self::Marks => "marks",
        }
    }
}

/// A thing that is cached, with all the inputs that it depends on.
pub enum Key<'a> {
    /// A prepared package, or envbuild's own files.
    Pack {
        /// A digest of what goes into it.
        content: Sha256,
        compression: Compression,
        prefix: &'a str,
        /// The Python that compiles its bytecode.
        python: Option<&'a Archive>,
    },
    /// The copy of the pack `original` that has these edits.
    EditedPack { original: Sha256, edits: Sha256 },
    /// The edits of the copy of the pack `original` that was last taken from an image.
    LastEdits { original: Sha256 },
    /// A prefix on the local disk with just enough to run this Python.
    Interpreter { python: Option<&'a Archive> },
    /// A prefix on the local disk with these conda packages and wheels installed.
    ToolPrefix { archives: &'a [&'a Archive] },
    /// The wheel that a source package gives.
    BuiltWheel {
        /// A digest of the source, its settings, and the packages that the build sees.
        recipe: Sha256,
        /// A digest of what the build finds on this machine, and of the variables that it reads.
        machine: Sha256,
    },
    /// The names of the variables that the builds of a recipe may have read.
    ReadVariables { recipe: Sha256 },
    /// The digest of the content of a directory that source builds can reach.
    BuildFiles {
        /// A digest of the path, inode and ctime of each file in it.
        stamps: Sha256,
    },
    /// What the audit has read in a pack's binaries.
    Scans {
        pack: Sha256,
        /// The text of the audit's built-in data, which decides which symbols a scan keeps.
        knowledge: &'a str,
    },
    /// What a source project's build backend says that it needs. The value names the machine that
    /// it was said on.
    SourceMetadata {
        /// An archive's digest, a commit, or a tree's hash with its place in git's history, and
        /// then the digest of any settings for its build.
        source: &'a str,
        subdirectory: Option<&'a str>,
        build_requires: Option<&'a [String]>,
        host: Platform,
    },
    /// The Python distributions in a conda package.
    Distributions { archive: Option<&'a Archive> },
    /// A package's files on an index. All the files of a flat index are under an empty name.
    IndexPage { index: &'a str, package: &'a str },
    /// What a file on an index with no hashes last held.
    Unhashed { url: &'a str },
    /// The names that a named index has served in solves.
    IndexNames { index: &'a str },
    /// The URL of the default index of the uv with these pins.
    DefaultIndex { uv_pins: &'a str },
    /// An entry whose age says when a channel's package list was last fetched.
    RepodataFetched { channel: &'a str, arch: Arch },
    /// The digest of the archive that holds a commit's files.
    GitSnapshot { commit: &'a str },
    /// The digest of a file outside the cache.
    FileDigest { path: &'a str, stamp: Stamp },
    /// The last build to this absolute path.
    LastBuild { image: &'a Path },
}

impl Key<'_> {
    /// The name under which the thing is kept.
    ///
    /// Changing a key loses what a user has fetched for `--offline`, so a variant gets a version
    /// number only once its old entries would be wrong.
    pub fn digest(&self) -> Sha256 {
        match self {
            Self::Pack {
                content,
                compression,
                prefix,
                python,
            } => {
                let release = env!("CARGO_PKG_VERSION");
                hash((
                    "pack",
                    PACK_VERSION,
                    release,
                    content,
                    compression,
                    prefix,
                    python,
                ))
            }
            Self::EditedPack { original, edits } => hash(("edited", original, edits)),
            Self::LastEdits { original } => hash(("last edits", original)),
            Self::Interpreter { python } => hash(("interpreter", PACK_VERSION, python)),
            Self::ToolPrefix { archives } => hash(("tools", PACK_VERSION, archives)),
            Self::BuiltWheel { recipe, machine } => {
                // The release decides how a build is isolated, and which flags it gets.
                let envbuild = (PACK_VERSION, env!("CARGO_PKG_VERSION"));
                hash(("wheel", envbuild, recipe, machine))
            }
            Self::ReadVariables { recipe } => hash(("read variables", recipe)),
            Self::BuildFiles { stamps } => hash(("build files", stamps)),
            Self::Scans { pack, knowledge } => {
                hash(("scans", SCAN_VERSION, Sha256::of(knowledge), pack))
            }
            Self::SourceMetadata {
                source,
                subdirectory,
                build_requires,
                host,
            } => {
                // The released keys of answers that include the metadata have this flag.
                hash(("source", source, true, subdirectory, build_requires, host))
            }
            Self::Distributions { archive } => hash(("distributions", archive)),
            Self::IndexPage { index, package } => hash(("index", INDEX_VERSION, index, package)),
            Self::Unhashed { url } => hash(("unhashed", url)),
            Self::IndexNames { index } => hash(("index names", index)),
            Self::DefaultIndex { uv_pins } => hash(("default index", uv_pins)),
            Self::RepodataFetched { channel, arch } => hash(("repodata", channel, arch)),
            Self::GitSnapshot { commit } => hash(("git", commit)),
            Self::FileDigest { path, stamp } => hash(("digest", path, stamp)),
            Self::LastBuild { image } => hash(("last build", image.as_os_str().as_encoded_bytes())),
        }
    }
}

fn hash(parts: impl Serialize) -> Sha256 {
    Sha256::of_json(&parts)
}

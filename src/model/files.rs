//! The files of a package or an image: their paths, their table, and the sink that receives them.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::Read;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::base::{Error, Result, Sha256, serde_as_text};

/// The modification time of every file in an image. It is 1980-01-02, because Python's zipfile
/// refuses a local time before 1980.
pub const FILE_TIME: u32 = 315_619_200;

/// The most symbolic links that Linux follows in one path.
pub const LINK_LIMIT: usize = 40;

/// A path below the image's root. It is relative and has no `.` or `..`, so it cannot lead outside.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImagePath(String);

impl ImagePath {
    /// Validates a path, and drops any `.` components and repeated slashes.
    pub fn new(text: &str) -> Result<Self> {
        let names: Vec<_> = text
            .split('/')
            .filter(|name| !matches!(*name, "" | "."))
            .collect();
        let problem = if text.starts_with('/') || names.contains(&"..") {
            "leads outside its directory"
        } else if names.is_empty() || text.contains('\0') {
            "is not a file name"
        } else if text.len() > 4095 || names.iter().any(|name| name.len() > 255) {
            "is longer than Linux allows"
        } else {
            return Ok(Self(names.join("/")));
        };
        Err(
            Error::refused(format!("the path `{}` {problem}", text.escape_debug()))
                .hint("the archive is faulty or hostile; use another release of it"),
        )
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The directory, which is empty at the root, and the file name.
    pub fn split(&self) -> (&str, &str) {
        self.0.rsplit_once('/').unwrap_or(("", &self.0))
    }

    /// The directories above this path, outermost first.
    pub fn ancestors(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('/').map(|(at, _)| &self.0[..at])
    }

    /// The relative path from this file's directory to the image's root, such as `../..`.
    pub fn path_to_root(&self) -> String {
        match self.ancestors().count() {
            0 => ".".to_owned(),
            depth => vec![".."; depth].join("/"),
        }
    }

    /// Where a link at this path to `target` points, if that is inside the image.
    pub fn follow(&self, target: &str) -> Option<String> {
        if target.starts_with('/') {
            return None;
        }

        let (dir, _) = self.split();
        let mut names = Vec::new();
        for name in dir.split('/').chain(target.split('/')) {
            match name {
                "" | "." => {}
                ".." => {
                    names.pop()?;
                }
                name => names.push(name),
            }
        }
        Some(names.join("/"))
    }
}

impl Display for ImagePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for ImagePath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::new(text)
    }
}

impl Borrow<str> for ImagePath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

serde_as_text!(ImagePath);

/// Identifies a file's contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    pub sha256: Sha256,
    pub size: u64,
}

impl Content {
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            sha256: Sha256::of(bytes),
            size: bytes.len() as u64,
        }
    }
}

/// One entry in a [`FileTable`]. `D` says where a file's bytes are kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry<D> {
    Dir,
    Symlink(String),
    File {
        executable: bool,
        content: Content,
        data: D,
    },
}

impl<D> Entry<D> {
    pub fn map<T>(&self, convert: impl FnOnce(&D) -> T) -> Entry<T> {
        match self {
            Self::Dir => Entry::Dir,
            Self::Symlink(target) => Entry::Symlink(target.clone()),
            Self::File {
                executable,
                content,
                data,
            } => Entry::File {
                executable: *executable,
                content: *content,
                data: convert(data),
            },
        }
    }
}

/// Like [`Entry`], for a tree whose files have not been hashed.
#[derive(Clone, Debug)]
pub enum FileNode<D> {
    Dir,
    Link(String),
    File { executable: bool, data: D },
}

/// Every path in a package or an image. Only an empty directory needs an entry of its own.
pub type FileTable<D> = BTreeMap<ImagePath, Entry<D>>;

/// Receives a package's files as they stream out of its archive.
pub trait FileSink {
    fn file(&mut self, path: &ImagePath, executable: bool, bytes: &mut dyn Read)
    -> Result<Content>;
    fn symlink(&mut self, path: &ImagePath, target: &str) -> Result<()>;
    fn dir(&mut self, path: &ImagePath) -> Result<()>;
    /// Adds a second path for a file that came earlier.
    fn duplicate(&mut self, path: &ImagePath, original: &ImagePath) -> Result<()>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_outside() {
        for bad in [
            "../x",
            "a/../../x",
            "/etc/passwd",
            "",
            ".",
            "a\0b",
            &"n".repeat(256),
        ] {
            assert!(ImagePath::new(bad).is_err(), "{bad:?}");
        }
        assert_eq!(ImagePath::new("./a//b/").unwrap().as_str(), "a/b");
    }

    #[test]
    fn links_are_followed_only_inside() {
        let link = ImagePath::new("lib/terminfo").unwrap();
        assert_eq!(
            link.follow("../share/terminfo").as_deref(),
            Some("share/terminfo")
        );
        assert_eq!(link.follow("../../etc"), None);
        assert_eq!(link.follow("/etc"), None);
    }
}

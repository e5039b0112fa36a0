//! Reads a manifest together with the files that it extends.

use std::path::{Path, PathBuf};

use crate::base::fs::read_user_file;
use crate::base::limits::{self, EXTENDS_DEPTH, EXTENDS_FILES, USER_FILE_BYTES};
use crate::base::span::SourceFile;
use crate::base::{Error, IoContext, Result};
use crate::model::manifest::Fragment;

/// The file laid over those that it extends, later ones over earlier.
pub fn merged(path: &Path) -> Result<Fragment> {
    Reading::default().merged(path)
}

#[derive(Default)]
struct Reading {
    /// The files that led to the one at hand.
    chain: Vec<PathBuf>,
    files: usize,
    bytes: u64,
}

impl Reading {
    fn merged(&mut self, path: &Path) -> Result<Fragment> {
        let text = read_user_file(path)?.ok_or_else(|| {
            Error::usage(format!("there is no file `{}`", path.display()))
                .hint("a path in `extends` is relative to the file that holds it")
        })?;
        let identity = path.canonicalize().on("find", path)?;
        if self.chain.contains(&identity) {
            return Err(Error::usage(format!("`{}` extends itself", path.display()))
                .hint("remove this from `extends`"));
        }
        self.count(text.len())?;
        let mut fragment = Fragment::parse(&SourceFile::new(path, &text))?;
        self.chain.push(identity);
        let mut base = None;
        for other in std::mem::take(&mut fragment.extends) {
            base = Some(
                self.merged(&other.value)
                    .map_err(|error| error.at(&other.span))?
                    .over(base)?,
            );
        }
        self.chain.pop();
        fragment.over(base)
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        (self.files, self.bytes) = (self.files + 1, self.bytes + bytes as u64);
        let excess = match () {
            () if self.chain.len() > EXTENDS_DEPTH => {
                format!("is nested more than {EXTENDS_DEPTH} deep")
            }
            () if self.files > EXTENDS_FILES => format!("leads to more than {EXTENDS_FILES} files"),
            () if self.bytes > USER_FILE_BYTES => {
                format!("leads to more than {}", limits::size(USER_FILE_BYTES))
            }
            () => return Ok(()),
        };
        Err(
            Error::usage(format!("`extends` {excess}, which is envbuild's limit"))
                .hint("merge some of the files, and name each only once"),
        )
    }
}

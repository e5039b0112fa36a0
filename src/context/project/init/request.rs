//! What `init` is asked for, and where the new manifest goes.

use std::path::{Path, PathBuf};

use crate::base::{Error, Result};
use crate::context::project::layout::ENVIRONMENTS_DIR;
use crate::model::manifest::Name;
use crate::model::version::Release;

pub struct InitOptions<'a> {
    /// The manifest's name or path.
    pub name: Option<&'a Path>,
    pub python: Option<Release>,
    /// Another tool's file to import.
    pub from: Option<&'a Path>,
    /// The optional parts of that file to import too: extras, groups, features or an environment.
    pub with: &'a [String],
    /// A built-in site's name, or a site file.
    pub site: Option<&'a Path>,
}

/// A manifest that has been written.
pub struct NewManifest {
    pub path: PathBuf,
    /// What was not carried over, or has to be checked. The manifest has the same as comments.
    pub notes: Vec<String>,
    /// An image gives a lock too.
    pub has_lock: bool,
}

pub fn refuse_existing(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    let message = format!("`{}` is there already", path.display());
    Err(Error::usage(message).hint("give another name: `envbuild init NAME`"))
}

/// The directory in the user's argument, else `environments/` if it exists, else the current one.
pub fn manifest_dir(argument: Option<&Path>) -> &Path {
    let environments = Path::new(ENVIRONMENTS_DIR);
    match argument.and_then(Path::parent) {
        Some(dir) if !dir.as_os_str().is_empty() => dir,
        _ if environments.is_dir() => environments,
        _ => Path::new(""),
    }
}

/// The name in the user's argument, else the imported one, else the current directory's.
pub fn manifest_name(argument: Option<&Path>, imported: Option<Name>) -> Result<Name> {
    if let Some(file_name) = argument.and_then(Path::file_name) {
        return file_name
            .to_string_lossy()
            .trim_end_matches(".toml")
            .parse();
    }
    match imported.or_else(current_dir_name) {
        Some(name) => Ok(name),
        None => "env".parse(),
    }
}

fn current_dir_name() -> Option<Name> {
    let dir = std::env::current_dir().ok()?;
    dir.file_name()?.to_str()?.parse().ok()
}

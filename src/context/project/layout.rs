//! Where a project keeps its files.

use std::path::{Path, PathBuf};

use crate::base::Result;
use crate::base::fs::{parent, with_suffix};
use crate::base::temp::write_atomic;

/// Manifests are either in this directory or in the project's root.
pub const ENVIRONMENTS_DIR: &str = "environments";
pub const LOCKFILES_DIR: &str = "lockfiles";
pub const IMAGES_DIR: &str = "images";
/// What envbuild remembers about a project, outside version control.
pub const STATE_DIR: &str = ".envbuild";

/// The root of the project whose manifests are in `dir`. A relative path stays relative, and the
/// empty path stands for the current directory.
pub fn project_root(dir: &Path) -> PathBuf {
    if is_environments_dir(dir) {
        return dir.with_file_name("");
    }
    // The empty path, `.` and `..` do not show the directory's name, so it has to be looked up.
    if dir.file_name().is_none()
        && let Ok(real) = parent(&dir.join("x")).canonicalize()
        && is_environments_dir(&real)
    {
        return dir.join("..");
    }
    dir.to_owned()
}

fn is_environments_dir(dir: &Path) -> bool {
    dir.file_name().is_some_and(|name| name == ENVIRONMENTS_DIR)
}

/// The manifest that a command's argument names. `.toml` may be left out, and a bare name is also
/// looked for in `environments/`.
pub fn find_manifest(argument: &Path) -> Option<PathBuf> {
    let names = [with_suffix(argument, ".toml"), argument.to_owned()];
    let mut candidates = names.to_vec();
    if argument.components().count() == 1 {
        candidates.extend(names.map(|name| Path::new(ENVIRONMENTS_DIR).join(name)));
    }
    candidates.into_iter().find(|path| path.is_file())
}

/// Creates the directory for a project's state, which git is told to ignore.
pub fn state_dir(root: &Path) -> Result<PathBuf> {
    let dir = root.join(STATE_DIR);
    write_atomic(&dir.join(".gitignore"), "*\n")?;
    Ok(dir)
}

//! One environment of a project: its manifest, the state of its lock, and the path of its image.

use std::path::{Path, PathBuf};

use super::extends::read_merged;
use super::layout::{IMAGES_DIR, LOCKFILES_DIR, STATE_DIR, find_manifest, project_root};
use super::tree::SourceTree;
use crate::base::fs::{parent, read_optional};
use crate::base::span::SourceFile;
use crate::base::text::join;
use crate::base::{Error, IoContext, Result, Sha256};
use crate::model::inputs::Inputs;
use crate::model::{Lock, Manifest};

/// A manifest, and its place in a project.
pub struct Environment {
    pub manifest: Manifest,
    /// The manifest's file.
    pub path: PathBuf,
    /// The project's root. It is empty if that is the current directory.
    pub root: PathBuf,
    /// The manifest's file name without `.toml`. The lock and the image are named after it.
    pub stem: String,
}

/// Whether a lock still matches its manifest.
pub enum LockState {
    Missing,
    Stale(Lock),
    Fresh(Lock),
}

fn stem_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().display().to_string()
}

impl Environment {
    /// Reads the manifest at `path`, with the files that it extends.
    pub fn load(path: &Path) -> Result<Self> {
        let manifest = Manifest::read(&read_merged(path)?, &stem_of(path))?;
        Ok(Self::new(manifest, path))
    }

    /// A manifest that is taken to be at `path`, whatever that file holds.
    pub fn new(manifest: Manifest, path: &Path) -> Self {
        Self {
            manifest,
            path: path.to_owned(),
            root: project_root(&path.with_file_name("")),
            stem: stem_of(path),
        }
    }

    pub fn lock_path(&self) -> PathBuf {
        let name = format!("{}.lock", self.stem);
        self.root.join(LOCKFILES_DIR).join(name)
    }

    pub fn image_path(&self) -> PathBuf {
        let name = format!("{}.sqfs", self.stem);
        self.root.join(IMAGES_DIR).join(name)
    }

    /// The shell word that names this environment, for a command that a hint suggests.
    pub fn argument(&self) -> String {
        let is_found_by_stem = find_manifest(Path::new(&self.stem)).as_ref() == Some(&self.path);
        let text = if is_found_by_stem {
            self.stem.clone()
        } else {
            self.path.display().to_string()
        };
        shlex::try_quote(&text).map_or(text.clone(), Into::into)
    }

    /// The source tree at `path`, without the project's locks, images and state.
    ///
    /// The project may lie inside that tree, and writing a lock must not make the lock stale.
    pub fn tree(&self, path: &Path) -> Result<SourceTree> {
        // This gives `.` for an empty root, which `canonicalize` would reject.
        let root = parent(&self.root.join(STATE_DIR)).to_owned();
        let root = root.canonicalize().on("find", &root)?;
        let outputs = [LOCKFILES_DIR, IMAGES_DIR, STATE_DIR].map(|dir| root.join(dir));
        SourceTree::list(path, &outputs)
    }

    /// Everything that the lock depends on, including the hashes of local packages.
    pub fn inputs(&self) -> Result<Inputs> {
        Inputs::of(&self.manifest, |path| self.hash_local_package(path))
    }

    fn hash_local_package(&self, path: &Path) -> Result<String> {
        let metadata = path.metadata().map_err(|cause| {
            let hint = "give the path of a package's file or source tree, relative to the manifest";
            Error::usage(format!("cannot read `{}`: {cause}", path.display()))
                .hint(hint)
                .caused_by(cause)
        })?;
        if metadata.is_dir() {
            return self.tree(path)?.nar_hash();
        }
        let (digest, _) = Sha256::of_file(path)?;
        Ok(digest.tagged())
    }

    pub fn lock_state(&self) -> Result<LockState> {
        let path = self.lock_path();
        let Some(text) = read_optional(&path)? else {
            return Ok(LockState::Missing);
        };
        let lock = Lock::parse(&SourceFile::new(path, &text))?;
        if lock.inputs == self.inputs()? {
            Ok(LockState::Fresh(lock))
        } else {
            Ok(LockState::Stale(lock))
        }
    }

    /// The lock, or an error if it is missing or stale.
    pub fn fresh_lock(&self) -> Result<Lock> {
        let path = self.lock_path();
        let message = match self.lock_state()? {
            LockState::Fresh(lock) => return Ok(lock),
            LockState::Missing => format!("there is no lock at `{}`", path.display()),
            LockState::Stale(lock) => {
                let changes = join(lock.inputs.changes(&self.inputs()?), "and");
                format!("the lock `{}` is stale: {changes}", path.display())
            }
        };
        Err(Error::refused(message).hint(format!("run `envbuild lock {}`", self.argument())))
    }
}

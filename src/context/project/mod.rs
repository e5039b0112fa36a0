//! An environment on disk: its manifest with the files that it extends, and the places of its lock and image.

mod extends;
pub mod init;
mod select;
pub mod tree;

use std::path::{Path, PathBuf};

pub use select::{find, remember};

use crate::base::fs::{parent, read_optional};
use crate::base::span::SourceFile;
use crate::base::text::join;
use crate::base::{Error, IoContext, Result, Sha256};
use crate::model::finding::Allow;
use crate::model::inputs::Inputs;
use crate::model::manifest::Site;
use crate::model::{Lock, Manifest};

const ENVIRONMENTS: &str = "environments";
const LOCKFILES: &str = "lockfiles";
const IMAGES: &str = "images";
/// What envbuild remembers of a project, outside version control.
const STATE: &str = ".envbuild";

pub struct Environment {
    pub manifest: Manifest,
    /// The manifest's file.
    pub path: PathBuf,
    pub root: PathBuf,
    pub stem: String,
}

/// How a lock stands to its manifest.
pub enum LockState {
    Missing,
    Stale(Lock),
    Fresh(Lock),
}

/// The project root of the manifests in `folder`.
fn root_of(folder: &Path) -> PathBuf {
    let is_environments =
        |folder: &Path| folder.file_name().is_some_and(|name| name == ENVIRONMENTS);
    if is_environments(folder) {
        folder.with_file_name("")
    } else if folder.file_name().is_none()
        && parent(&folder.join("x"))
            .canonicalize()
            .is_ok_and(|at| is_environments(&at))
    {
        folder.join("..")
    } else {
        folder.to_owned()
    }
}

impl Environment {
    pub fn load(path: &Path) -> Result<Self> {
        let stem = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let manifest = Manifest::read(&extends::merged(path)?, &stem)?;
        Ok(Self {
            manifest,
            path: path.to_owned(),
            root: root_of(&path.with_file_name("")),
            stem,
        })
    }

    pub fn lock_path(&self) -> PathBuf {
        self.root
            .join(LOCKFILES)
            .join(format!("{}.lock", self.stem))
    }

    pub fn image_path(&self) -> PathBuf {
        self.root.join(IMAGES).join(format!("{}.sqfs", self.stem))
    }

    /// How to name this environment in a command that a hint suggests.
    pub fn argument(&self) -> String {
        let by_name = select::named(Path::new(&self.stem)).is_some_and(|found| found == self.path);
        let text = if by_name {
            self.stem.clone()
        } else {
            self.path.display().to_string()
        };
        shlex::try_quote(&text).map_or(text.clone(), Into::into)
    }

    /// A source tree of this project. What envbuild writes is no part of it, should the project lie inside.
    pub fn tree(&self, path: &Path) -> Result<tree::SourceTree> {
        let root = parent(&self.root.join(STATE)).to_owned();
        let root = root.canonicalize().on("find", &root)?;
        tree::SourceTree::list(
            path,
            &[LOCKFILES, IMAGES, STATE].map(|output| root.join(output)),
        )
    }

    pub fn inputs(&self) -> Result<Inputs> {
        Inputs::of(&self.manifest, |path| match path.metadata() {
            Ok(status) if status.is_dir() => self.tree(path)?.nar_hash(),
            Ok(_) => Ok(Sha256::of_file(path)?.0.tagged()),
            Err(cause) => Err(
                Error::usage(format!("cannot read `{}`: {cause}", path.display())).hint(
                    "give the path of a wheel, an sdist or a source tree, relative to the manifest",
                ),
            ),
        })
    }

    pub fn lock_state(&self) -> Result<LockState> {
        let path = self.lock_path();
        let Some(text) = read_optional(&path)? else {
            return Ok(LockState::Missing);
        };
        let lock = Lock::parse(&SourceFile::new(path, &text))?;
        Ok(if lock.inputs == self.inputs()? {
            LockState::Fresh(lock)
        } else {
            LockState::Stale(lock)
        })
    }

    /// The lock, or an error if it is missing or stale.
    pub fn fresh_lock(&self) -> Result<Lock> {
        let path = self.lock_path();
        let problem = match self.lock_state()? {
            LockState::Fresh(lock) => return Ok(lock),
            LockState::Missing => format!("there is no lock at `{}`", path.display()),
            LockState::Stale(lock) => {
                format!(
                    "the lock `{}` is stale: {}",
                    path.display(),
                    join(lock.inputs.changes(&self.inputs()?), "and")
                )
            }
        };
        Err(Error::refused(problem).hint(format!("run `envbuild lock {}`", self.argument())))
    }
}

/// A site file, or the part of a manifest that is about the machine.
pub fn load_site(path: &Path) -> Result<(Site, Allow)> {
    if !path.is_file() {
        return Err(
            Error::usage(format!("there is no file `{}`", path.display()))
                .hint("give a site file or a manifest; `envbuild probe` writes a site file"),
        );
    }
    Site::read(&extends::merged(path)?)
}

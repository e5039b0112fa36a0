//! The programs that locking and building run on this machine: a Python, and uv.
//!
//! Each is fetched when it is first asked for, so a command that finds all it needs in the cache
//! starts neither.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use url::Url;

use super::conda::CondaArchive;
use super::pypi::{Uv, Wheel};
use super::relocate::{Installer, Relocation};
use crate::base::process::path_variable;
use crate::base::text::count;
use crate::base::{Error, IoContext, Result};
use crate::context::Context;
use crate::context::host::machine;
use crate::context::store::{DirectorySink, Key, LocalBucket};
use crate::model::lock::{Archive, Package, conda_closure};
use crate::model::target::{Arch, Platform};
use crate::model::{Manifest, lock};

const UV_PACKAGES: &str = include_str!("uv.toml");

/// Names a uv program to use in place of the pinned one.
const UV_VARIABLE: &str = "ENVBUILD_UV";

/// A wheel that was built here, and is in the store.
pub struct WheelFile {
    pub archive: Archive,
    pub path: PathBuf,
    /// The prefix that it was built in, if it holds that path.
    pub build_prefix: Option<String>,
}

/// Fetches packages for one manifest, and provides the programs that work on them.
pub struct Tools<'a> {
    pub context: &'a Context,
    pub manifest: &'a Manifest,
    /// The platform that the tools run on: this machine's processor, with the locked Python. What
    /// goes into an image is chosen for the target's platform, never for this one.
    pub host: Platform,
    /// The conda package of Python, and all that it depends on.
    pub python_packages: Vec<Package>,
    python: OnceLock<PathBuf>,
    uv: OnceLock<Uv>,
    default_index: OnceLock<Url>,
}

/// `OnceLock::get_or_try_init`, which is not stable yet. Threads that race may each call `init`.
fn get_or_try_init<T>(cell: &OnceLock<T>, init: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = init()?;
    Ok(cell.get_or_init(|| value))
}

impl<'a> Tools<'a> {
    /// `packages` must include a Python for this machine's processor.
    pub fn new(context: &'a Context, manifest: &'a Manifest, packages: &[Package]) -> Result<Self> {
        Ok(Self {
            context,
            manifest,
            host: Platform {
                arch: machine::arch()?,
                ..lock::platform(manifest, packages)
            },
            python_packages: conda_closure(packages, "python")
                .into_iter()
                .cloned()
                .collect(),
            python: OnceLock::new(),
            uv: OnceLock::new(),
            default_index: OnceLock::new(),
        })
    }

    /// A directory on the local disk with these packages installed. Later runs reuse it.
    pub fn prefix(&self, packages: &[&Package]) -> Result<PathBuf> {
        self.prefix_with(packages, &[])
    }

    /// Like [`Self::prefix`], with built wheels as well.
    pub fn prefix_with(&self, packages: &[&Package], wheels: &[WheelFile]) -> Result<PathBuf> {
        let archives = packages.iter().filter_map(|package| package.archive());
        let archives: Vec<_> = archives
            .chain(wheels.iter().map(|one| &one.archive))
            .collect();
        let key = Key::ToolPrefix {
            archives: &archives,
        };
        let local = &self.context.local;
        local.get_or_fill(LocalBucket::Tools, &key.digest(), |root| {
            if !wheels.is_empty() || packages.iter().any(|one| !one.is_conda()) {
                let subject = format!("{} to build against", count(archives.len(), "package"));
                self.context.report.status("Unpacking", &subject);
            }
            self.install(root, packages, wheels)
        })
    }

    /// Installs packages and then built wheels in the directory `root`.
    pub fn install(&self, root: &Path, packages: &[&Package], wheels: &[WheelFile]) -> Result<()> {
        let prefix = root.to_string_lossy();
        let relocation = Relocation {
            platform: self.host,
            prefix: &prefix,
            disposable: true,
        };
        let mut sink = DirectorySink::new(root);
        let archives = packages.iter().filter_map(|package| package.archive());
        let files = self.fetch(packages)?.into_iter().zip(archives);
        for (package, (path, archive)) in packages.iter().zip(files) {
            let mut installer = Installer::new(relocation, &mut sink);
            if package.is_conda() {
                CondaArchive::new(&path, &archive.file).install(&mut installer)?;
            } else {
                Wheel::open(&path, &archive.file)?.install(&mut installer, None)?;
            }
        }
        for file in wheels {
            let mut installer = Installer::new(relocation, &mut sink);
            let mut wheel = Wheel::open(&file.path, &file.archive.file)?;
            wheel.install(&mut installer, file.build_prefix.as_deref())?;
        }
        sink.finish()
    }

    /// The locked interpreter, with most of its standard library.
    pub fn python(&self) -> Result<&Path> {
        let python = get_or_try_init(&self.python, || {
            let prefix = self.interpreter_prefix()?;
            Ok(prefix.join("bin").join(self.host.interpreter()))
        })?;
        Ok(python)
    }

    /// The conda packages that hold the pinned uv for a processor. There are none if the user names
    /// another uv.
    pub fn uv_packages(arch: Arch) -> Result<Vec<Package>> {
        if path_variable(UV_VARIABLE).is_some() {
            return Ok(Vec::new());
        }
        let mut pins: BTreeMap<Arch, Vec<Package>> =
            toml::from_str(UV_PACKAGES).expect("uv's pins are valid");
        pins.remove(&arch).ok_or_else(|| {
            Error::usage(format!("envbuild cannot lock or build on {arch} yet"))
                .hint("use an x86_64 or aarch64 machine")
        })
    }

    pub fn uv(&self) -> Result<&Uv> {
        get_or_try_init(&self.uv, || {
            Ok(Uv {
                program: self.uv_program()?,
                python: self.python()?.to_owned(),
            })
        })
    }

    fn uv_program(&self) -> Result<PathBuf> {
        let Some(chosen) = path_variable(UV_VARIABLE) else {
            let packages = Self::uv_packages(self.host.arch)?;
            return Ok(self.prefix(&Vec::from_iter(&packages))?.join("bin/uv"));
        };
        if !chosen.is_file() {
            let message = format!(
                "`{UV_VARIABLE}` is `{}`, which is not a file",
                chosen.display()
            );
            return Err(
                Error::usage(message).hint("set it to the path of a uv program, or unset it")
            );
        }
        // uv is started in other directories, where a relative path would mean something else.
        std::path::absolute(&chosen).on("find", &chosen)
    }

    /// The URL of the index that uv uses when it is given none.
    pub(super) fn default_index(&self) -> Result<Url> {
        get_or_try_init(&self.default_index, || self.find_default_index()).cloned()
    }

    fn find_default_index(&self) -> Result<Url> {
        let ask = || self.uv()?.default_index(self.context);
        // Only the pinned uv is sure to give the same answer next time.
        if path_variable(UV_VARIABLE).is_some() {
            return ask();
        }
        let key = Key::DefaultIndex {
            uv_pins: UV_PACKAGES,
        };
        self.context.store.memoize(&key, ask)
    }
}

//! The programs that locking and building run on this machine: a Python, and uv.
//!
//! Each is fetched when it is first asked for, so a command that finds all it needs in the cache
//! starts neither.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use url::Url;

use crate::base::process::path_variable;
use crate::base::{Error, IoContext, Result};
use crate::context::Context;
use crate::context::host::machine;
use crate::context::store::FolderSink;
use crate::context::store::Key;
use crate::context::store::LocalBucket;
use crate::make::packages::conda::CondaArchive;
use crate::make::packages::pypi::{BuildEnvironment, Uv};
use crate::make::packages::relocate::{Installer, Relocation};
use crate::model::lock::{BuildRequirement, Package, conda_closure};
use crate::model::target::{Arch, Platform};
use crate::model::{Manifest, lock};

const UV_PACKAGES: &str = include_str!("uv.toml");

/// Names a uv program to use in place of the pinned one.
const UV_VARIABLE: &str = "ENVBUILD_UV";

pub struct Tools<'a> {
    pub context: &'a Context,
    pub manifest: &'a Manifest,
    /// The platform that the tools run on: this machine's processor, with the locked Python. What
    /// goes into an image is chosen for the target's platform, never for this one.
    pub host: Platform,
    pub python_packages: Vec<Package>,
    python: OnceLock<PathBuf>,
    uv: OnceLock<Uv>,
}

fn get_or_make<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(made) = cell.get() {
        return Ok(made);
    }
    let made = make()?;
    Ok(cell.get_or_init(|| made))
}

impl<'a> Tools<'a> {
    /// `packages` hold a Python for this machine's processor.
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
        })
    }

    /// A folder on the local disk with these conda packages installed.
    pub fn prefix(&self, packages: &[&Package]) -> Result<PathBuf> {
        let archives: Vec<_> = packages
            .iter()
            .filter_map(|package| package.archive())
            .collect();
        self.context.local.once(
            LocalBucket::Tools,
            &Key::ToolPrefix {
                archives: &archives,
            }
            .digest(),
            std::time::Duration::ZERO,
            |root| {
                let prefix = root.to_string_lossy();
                let relocation = Relocation {
                    platform: self.host,
                    prefix: &prefix,
                    disposable: true,
                };
                let mut sink = FolderSink::new(root);
                for (path, archive) in self.fetch(packages)?.iter().zip(&archives) {
                    CondaArchive {
                        path,
                        name: &archive.file,
                    }
                    .install(&mut Installer::new(relocation, &mut sink))?;
                }
                sink.finish()
            },
        )
    }

    /// The locked interpreter, with only its standard library.
    pub fn python(&self) -> Result<&Path> {
        let in_prefix = |prefix: PathBuf| prefix.join("bin").join(self.host.interpreter());
        Ok(get_or_make(&self.python, || {
            self.prefix(&Vec::from_iter(&self.python_packages))
                .map(in_prefix)
        })?)
    }

    /// The conda packages that hold the pinned uv. There are none if the user has named another uv.
    pub fn uv_packages(&self) -> Result<Vec<Package>> {
        if path_variable(UV_VARIABLE).is_some() {
            return Ok(Vec::new());
        }
        let mut pins: BTreeMap<Arch, Vec<Package>> =
            toml::from_str(UV_PACKAGES).expect("uv's pins are valid");
        pins.remove(&self.host.arch).ok_or_else(|| {
            Error::usage(format!(
                "envbuild cannot lock or build on {} yet",
                self.host.arch
            ))
            .hint("use an x86_64 machine")
        })
    }

    pub fn uv(&self) -> Result<&Uv> {
        get_or_make(&self.uv, || {
            Ok(Uv {
                program: self.uv_program()?,
                python: self.python()?.to_owned(),
            })
        })
    }

    fn uv_program(&self) -> Result<PathBuf> {
        let Some(chosen) = path_variable(UV_VARIABLE) else {
            let packages = self.uv_packages()?;
            return Ok(self.prefix(&Vec::from_iter(&packages))?.join("bin/uv"));
        };
        if !chosen.is_file() {
            let message = format!(
                "`{UV_VARIABLE}` is `{}`, which is no file",
                chosen.display()
            );
            return Err(
                Error::usage(message).hint("set it to the path of a uv program, or unset it")
            );
        }
        // uv is started in other directories, where a relative path would mean something else.
        std::path::absolute(&chosen).on("find", &chosen)
    }

    /// The URL of the index that uv uses when it is told of none.
    pub(super) fn default_index(&self) -> Result<Url> {
        let ask = || self.uv()?.default_index(self.context);
        // Only the pinned uv is sure to give the same answer next time.
        if path_variable(UV_VARIABLE).is_some() {
            return ask();
        }
        self.context.store.memoize(
            &Key::DefaultIndex {
                uv_pins: UV_PACKAGES,
            },
            ask,
        )
    }

    /// A virtual environment of `python` with these wheels.
    pub fn build_environment(
        &self,
        python: &Path,
        wheels: &[BuildRequirement],
    ) -> Result<BuildEnvironment<'_>> {
        let packages: Vec<_> = wheels.iter().map(BuildRequirement::to_package).collect();
        let names = wheels.iter().map(|wheel| wheel.archive.file.as_str());
        let files: Vec<_> = names.zip(self.fetch(&Vec::from_iter(&packages))?).collect();
        BuildEnvironment::new(self.context, self.uv()?, python, &files)
    }
}

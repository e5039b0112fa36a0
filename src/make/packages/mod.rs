//! What locking and building both need on this machine: a Python, uv, and the packages' archives.
//!
//! Each tool is fetched when it is first asked for, so a command that finds all in the cache starts none.

pub mod conda;
mod fetch;
pub mod pypi;
pub mod relocate;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use url::Url;

use crate::base::{Error, Result, Sha256};
use crate::context::store::FolderSink;
use crate::context::{CONFIG_FILE, Context};
use crate::make::packages::conda::CondaArchive;
use crate::make::packages::pypi::{BuildEnvironment, Uv};
use crate::make::packages::relocate::{Installer, Relocation};
use crate::model::lock::{BuildRequirement, Package, conda_closure};
use crate::model::target::{Arch, Platform};
use crate::model::{Manifest, lock};

/// Raised whenever the same packages would give other files, so that no older unpacking is reused.
pub const UNPACKING: u32 = 2;

const UV_PACKAGES: &str = include_str!("uv.toml");

pub struct Tools<'a> {
    pub context: &'a Context,
    pub manifest: &'a Manifest,
    /// This machine's processor, with the target's Python and glibc.
    pub platform: Platform,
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

fn unsupported_host() -> Error {
    Error::usage(format!(
        "envbuild cannot lock or build on {} yet",
        std::env::consts::ARCH
    ))
    .hint("use an x86_64 machine")
}

/// For a lock that was edited, or a source that changed while envbuild ran.
pub fn disagreement(package: &str) -> Error {
    Error::refused(format!(
        "the lock and the manifest disagree on the source of `{package}`"
    ))
    .hint(format!("run `envbuild lock --update {package}`"))
}

pub fn host_arch() -> Result<Arch> {
    Arch::host().ok_or_else(unsupported_host)
}

impl<'a> Tools<'a> {
    /// `packages` hold a Python for this machine's processor.
    pub fn new(context: &'a Context, manifest: &'a Manifest, packages: &[Package]) -> Result<Self> {
        Ok(Self {
            context,
            manifest,
            platform: Platform {
                arch: host_arch()?,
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
            "tools",
            &Sha256::key(&(UNPACKING, &archives)),
            std::time::Duration::ZERO,
            |root| {
                let prefix = root.to_string_lossy();
                let relocation = Relocation {
                    platform: self.platform,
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
        let in_prefix = |prefix: PathBuf| prefix.join("bin").join(self.platform.interpreter());
        Ok(get_or_make(&self.python, || {
            self.prefix(&Vec::from_iter(&self.python_packages))
                .map(in_prefix)
        })?)
    }

    pub fn uv_packages(&self) -> Result<Vec<Package>> {
        let mut pins: BTreeMap<Arch, Vec<Package>> =
            toml::from_str(UV_PACKAGES).expect("uv's pins are valid");
        pins.remove(&self.platform.arch)
            .ok_or_else(unsupported_host)
    }

    pub fn uv(&self) -> Result<&Uv> {
        get_or_make(&self.uv, || {
            Ok(Uv {
                program: self
                    .prefix(&Vec::from_iter(&self.uv_packages()?))?
                    .join("bin/uv"),
                python: self.python()?.to_owned(),
            })
        })
    }

    /// The address of a named index, or of the default one. The user's configuration wins over the manifest.
    pub fn index(&self, name: Option<&str>) -> Result<Url> {
        match (name, &self.context.config.pypi_mirror) {
            (Some(name), _) => named_index(self.context, self.manifest, name),
            (None, Some(mirror)) => Ok(mirror.clone()),
            (None, None) => {
                let key = Sha256::key(&("default index", UV_PACKAGES));
                self.context
                    .store
                    .memoize(&key, || self.uv()?.default_index(self.context))
            }
        }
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

pub fn named_index(context: &Context, manifest: &Manifest, name: &str) -> Result<Url> {
    context
        .config
        .indexes
        .get(name)
        .or(manifest.indexes.get(name))
        .cloned()
        .ok_or_else(|| {
            Error::usage(format!("the index `{name}` has no address")).hint(format!(
                "add `[index.{name}]` with a `url` to the manifest, or to `{CONFIG_FILE}`"
            ))
        })
}

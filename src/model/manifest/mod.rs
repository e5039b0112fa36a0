//! The manifest: what the user asks for, validated and typed.
//!
//! Reading has two steps. `merge.rs` parses each file into a [`Fragment`], and merges it over the
//! files that it extends. [`Manifest::read`] then passes each section to the file that is named
//! after it, or to `machine.rs` for the sections that describe the machine. A site file has only
//! those, and is read as a [`Site`]. `canonical.rs` writes a manifest back out for the image, and
//! `parts.rs` takes one apart.

mod additions;
mod allow;
mod canonical;
mod channels;
mod conda;
mod env;
mod image;
mod indexes;
mod launcher;
mod libraries;
mod machine;
mod merge;
mod name;
pub mod parts;
mod placeholders;
pub mod pypi;
mod site;
mod smoke;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use super::tree::Located;
pub use channels::{Channels, DEFAULT_CHANNEL};
pub use conda::CondaSource;
pub use env::is_variable_name;
pub use image::{DEFAULT_PREFIX, ImageOptions, Replacement};
pub use indexes::Index;
pub use launcher::{Launcher, LauncherKind};
pub use merge::Fragment;
pub use name::Name;
pub use placeholders::EnvPart;
pub use site::Site;
pub use smoke::{Smoke, SmokeTest, is_module_name};

use super::PackageName;
use super::declaration::Declaration;
use super::finding::Allow;
use super::probe::Probe;
use super::runtime::{Mpi, Runtime, Runtimes};
use super::site_library::SiteLibraries;
use super::target::Target;
use super::tree::{Node, Table};
use super::version::Release;
use crate::base::{Error, Result, Span};
use machine::RocmSection;
use merge::SECTIONS;
use placeholders::Placeholders;
use pypi::DependencySource;

/// Reproducible byte-compiling needs features that this release added.
const OLDEST_PYTHON: Release = Release::new(3, 8);

/// A manifest, merged with the files that it extends, and with its defaults filled in.
#[derive(Debug)]
pub struct Manifest {
    pub name: Name,
    pub version: Name,
    pub python: Located<Release>,
    pub target: Target,
    /// Each one's span is that of its `version`.
    pub runtimes: Runtimes<Located<Runtime>>,
    pub mpi: Option<Located<Mpi>>,
    pub libraries: SiteLibraries,
    /// Each package's version and, after a space, its build, as conda writes them.
    pub conda: BTreeMap<String, Located<String>>,
    /// The entries of `conda` that name a channel or a file.
    pub conda_sources: BTreeMap<String, Located<CondaSource>>,
    pub channels: Channels,
    pub pypi: BTreeMap<PackageName, pypi::Dependency>,
    /// The entries of `pypi` that say how they are built.
    pub build_settings: BTreeMap<PackageName, pypi::BuildSettings>,
    /// For each renamed package, the package that satisfies requirements on it.
    pub substitute: BTreeMap<PackageName, Located<PackageName>>,
    pub indexes: BTreeMap<String, Index>,
    pub image: ImageOptions,
    pub env: BTreeMap<String, Vec<EnvPart>>,
    pub allow: Allow,
    pub smoke: Smoke,
    /// The files that the smoke tests list, each with its test's name.
    pub smoke_files: Vec<(Name, Located<PathBuf>)>,
    pub launcher: Launcher,
    /// Files with more version rules.
    pub rule_files: Vec<Located<PathBuf>>,
    pub probe: Option<Probe>,
    /// The merged document, which [`Self::span`] searches.
    root: Node,
}

impl Manifest {
    /// `stem` is the name of the manifest's file without `.toml`, which is the default name.
    pub fn read(merged: &Fragment, stem: &str) -> Result<Self> {
        channels::refuse_misplaced(&merged.root)?;
        let document = additions::apply(&merged.root);
        let root = document.table("the manifest", SECTIONS)?;
        let environment = root.section(
            "environment",
            "`[environment]`",
            &["name", "version", "python"],
        )?;
        let python = read_python(environment.require("python", "\"3.11\"")?)?;
        let name = read_name(&environment, stem)?;

        // Whether wheels bring a ROCm is for the checks to say.
        let pypi = pypi::read_dependencies(&root)?;
        let rocm = if pypi.is_empty() {
            RocmSection::Required
        } else {
            RocmSection::Optional
        };
        let machine = machine::read(&root, rocm)?;
        let libraries = libraries::read(&root)?;
        let placeholders = Placeholders {
            python: python.value,
            runtimes: &machine.runtimes,
            mpi: machine.mpi.as_ref().map(|mpi| &mpi.value),
            libraries: &libraries,
        };
        let (smoke, smoke_files) = smoke::read(&root, &machine.target)?;
        let env = env::read(&root, &placeholders)?;
        let version = match environment.get("version") {
            Some(version) => version.parsed()?,
            None => "0".parse()?,
        };
        let conda = conda::read(&root)?;

        let manifest = Self {
            name,
            version,
            conda: conda.specs,
            conda_sources: conda.sources,
            channels: channels::read(&root, &python.span)?,
            pypi,
            build_settings: pypi::read_build_settings(&root, &placeholders)?,
            substitute: pypi::read_substitutes(&root)?,
            indexes: indexes::read(&root)?,
            image: image::read(&root, &machine.target, &placeholders)?,
            allow: allow::read(&root)?,
            launcher: launcher::read(&root)?,
            rule_files: merged.rules.clone(),
            root: document.clone(),
            env,
            python,
            target: machine.target,
            runtimes: machine.runtimes,
            mpi: machine.mpi,
            libraries,
            probe: machine.probe,
            smoke,
            smoke_files,
        };
        manifest.check_claims()?;
        Ok(manifest)
    }

    /// The named index that serves a package, whether or not the manifest lists that package.
    /// `None` stands for the default index, or for an entry with a source of its own. An entry's
    /// own `index` comes before any index's `packages`.
    pub fn index_of(&self, name: &PackageName) -> Result<Option<&str>> {
        match self.pypi.get(name).map(|entry| &entry.source) {
            Some(DependencySource::Index { name: None, .. }) | None => {
                indexes::claimant(&self.indexes, name)
            }
            Some(DependencySource::Index { name: own, .. }) => Ok(own.as_deref()),
            Some(_) => Ok(None),
        }
    }

    /// Refuses two claims on a name that the manifest spells out. Others show only in a solve.
    fn check_claims(&self) -> Result<()> {
        let listed = self.indexes.values().flat_map(Index::listed_names);
        for name in listed.chain(self.pypi.keys().cloned()) {
            self.index_of(&name)?;
        }
        Ok(())
    }

    /// The parts of the manifest that describe the machine.
    pub fn site(&self) -> Site {
        Site {
            probe: self.probe.clone(),
            ..self.declared_site()
        }
    }

    /// The same without the probe, which may be large.
    pub fn declared_site(&self) -> Site {
        let runtimes = self.runtimes.map(|runtime| runtime.value.clone());
        let mpi = self.mpi.as_ref().map(|mpi| mpi.value.clone());
        Site {
            target: self.target.clone(),
            runtimes,
            mpi,
            libraries: self.libraries.clone(),
            probe: None,
        }
    }

    pub fn declarations(&self) -> Vec<Declaration> {
        self.declared_site().declarations()
    }

    /// Where the value under these nested keys is written, if it is.
    pub fn span(&self, keys: &[&str]) -> Option<&Span> {
        let mut node = &self.root;
        for key in keys {
            node = node.get(key)?;
        }
        Some(&node.span)
    }
}

fn read_name(environment: &Table, stem: &str) -> Result<Name> {
    if let Some(name) = environment.get("name") {
        return name.parsed();
    }
    stem.parse()
        .map_err(|error: Error| error.hint("rename the file, or set `name` in `[environment]`"))
}

fn read_python(node: &Node) -> Result<Located<Release>> {
    let release: Release = node.parsed()?;
    if release < OLDEST_PYTHON {
        return Err(node
            .error(format!("Python {release} is too old"))
            .hint(format!("use {OLDEST_PYTHON} or later")));
    }
    Ok(node.located(release))
}

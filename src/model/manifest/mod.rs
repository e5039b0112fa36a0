//! The manifest: what the user asks for, checked and typed.

mod image;
mod merge;
mod name;
mod platform;
mod portable;
pub mod pypi;
mod testing;

use std::collections::BTreeMap;
use std::path::PathBuf;

use url::Url;

pub use image::{DEFAULT_PREFIX, EnvPart, ImageOptions, Replacement};
pub use merge::Fragment;
pub use name::Name;
pub use testing::{Launcher, LauncherKind, Smoke, SmokeTest};

use super::PackageName;
use super::finding::{Allow, Allowance};
use super::probe::Probe;
use super::runtime::{Mpi, Runtime, Runtimes};
use super::target::Target;
pub use super::tree::Located;
use super::tree::{Node, Table, Value};
use super::version::{Release, conda_spec};
use crate::base::fs::expand_home;
use crate::base::spelling::nearest;
use crate::base::{Error, Result, Span};

/// Byte-compiling the same bytes every time needs what this release added.
const OLDEST_PYTHON: Release = Release::new(3, 8);

const SECTIONS: &[&str] = &[
    "extends",
    "environment",
    "target",
    "rocm",
    "cuda",
    "mpi",
    "conda",
    "pypi",
    "substitute",
    "index",
    "image",
    "env",
    "allow",
    "smoke",
    "launcher",
    "rules",
    "probe",
];

#[derive(Debug)]
pub struct Manifest {
    pub name: Name,
    pub version: Name,
    pub python: Located<Release>,
    pub target: Target,
    /// Each is located at its version.
    pub runtimes: Runtimes<Located<Runtime>>,
    pub mpi: Option<Located<Mpi>>,
    /// Each package's version and, after a space, its build, as conda writes them.
    pub conda: BTreeMap<String, Located<String>>,
    pub pypi: BTreeMap<PackageName, pypi::Dependency>,
    pub substitute: BTreeMap<PackageName, Located<PackageName>>,
    pub indexes: BTreeMap<String, Url>,
    pub image: ImageOptions,
    pub env: BTreeMap<String, Vec<EnvPart>>,
    pub allow: Allow,
    pub smoke: Smoke,
    /// The files that the smoke tests name, by the test's name.
    pub smoke_files: Vec<(Name, Located<PathBuf>)>,
    pub launcher: Launcher,
    /// Files with more version rules.
    pub rule_files: Vec<Located<PathBuf>>,
    pub probe: Option<Probe>,
    root: Node,
}

/// What a manifest or a site file says of the machine.
#[derive(Clone, Debug)]
pub struct Site {
    pub target: Target,
    pub runtimes: Runtimes,
    pub mpi: Option<Mpi>,
    pub probe: Option<Probe>,
}

impl Site {
    /// A machine that provides no runtime.
    pub fn bare(target: Target) -> Self {
        Self {
            target,
            runtimes: Runtimes::default(),
            mpi: None,
            probe: None,
        }
    }

    /// Also returns the file's `[allow]`.
    pub fn read(merged: &Fragment) -> Result<(Self, Allow)> {
        let root = merged.root.table("the site file", SECTIONS)?;
        let platform::Machine {
            target,
            runtimes,
            mpi,
            probe,
        } = platform::machine(&root, false)?;
        let runtimes = runtimes.map(|runtime| runtime.value.clone());
        Ok((
            Self {
                target,
                runtimes,
                mpi: mpi.map(|mpi| mpi.value),
                probe,
            },
            allow(&root)?,
        ))
    }
}

impl Manifest {
    /// `stem` is the name of the manifest's file, without `.toml`.
    pub fn read(merged: &Fragment, stem: &str) -> Result<Self> {
        let root = merged.root.table("the manifest", SECTIONS)?;
        let environment = root.section(
            "environment",
            "`[environment]`",
            &["name", "version", "python"],
        )?;
        let python = python(environment.require("python", "\"3.11\"")?)?;
        let name = match environment.optional("name", Node::parsed)? {
            Some(name) => name,
            None => stem.parse().map_err(|error: Error| {
                error.hint("rename the file, or set `name` in `[environment]`")
            })?,
        };

        let platform::Machine {
            target,
            runtimes,
            mpi,
            probe,
        } = platform::machine(&root, true)?;
        let places = image::Places {
            python: python.value,
            runtimes: &runtimes,
            mpi: mpi.as_ref().map(|mpi| &mpi.value),
        };
        let (smoke, smoke_files) = testing::smoke(&root, &target)?;
        let mut env = image::env(&root, &places)?;
        if let Some(value) = platform::xnack(&root)? {
            env.entry("HSA_XNACK".to_owned())
                .or_insert_with(|| vec![EnvPart::Text(value.to_owned())]);
        }
        Ok(Self {
            name,
            version: environment
                .optional("version", Node::parsed)?
                .map_or_else(|| "0".parse(), Ok)?,
            conda: conda(&root)?,
            pypi: pypi::requests(&root)?,
            substitute: pypi::substitutes(&root)?,
            indexes: super::config::indexes(&root)?,
            image: image::options(&root, &target, &places)?,
            allow: allow(&root)?,
            launcher: testing::launcher(&root)?,
            rule_files: merged.rules.clone(),
            root: merged.root.clone(),
            env,
            probe,
            python,
            target,
            runtimes,
            mpi,
            smoke,
            smoke_files,
        })
    }

    pub fn site(&self) -> Site {
        let runtimes = self.runtimes.map(|runtime| runtime.value.clone());
        let mpi = self.mpi.as_ref().map(|mpi| mpi.value.clone());
        Site {
            target: self.target.clone(),
            runtimes,
            mpi,
            probe: self.probe.clone(),
        }
    }

    /// Where the value under these keys is written, if it is.
    pub fn span(&self, keys: &[&str]) -> Option<&Span> {
        let node = keys.iter().try_fold(&self.root, |node, key| {
            node.fields()
                .ok()?
                .iter()
                .find(|field| field.key == *key)
                .map(|field| &field.node)
        });
        Some(&node?.span)
    }
}

impl Allow {
    /// The `[allow]` of the manifest that an image holds.
    pub fn of_manifest(text: &str) -> Result<Self> {
        let root = Node::parse(&crate::base::span::SourceFile::new(
            super::image::MANIFEST,
            text,
        ))?;
        allow(&root.table("the image's manifest", SECTIONS)?)
    }
}

fn python(node: &Node) -> Result<Located<Release>> {
    let release: Release = node.parsed()?;
    if release < OLDEST_PYTHON {
        return Err(node
            .error(format!("Python {release} is too old"))
            .hint(format!("use {OLDEST_PYTHON} or later")));
    }
    Ok(node.located(release))
}

fn conda(root: &Table) -> Result<BTreeMap<String, Located<String>>> {
    let mut specs = BTreeMap::new();
    for field in root.entries("conda")? {
        let (name, node) = (&field.key, &field.node);
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte))
        {
            return Err(
                Error::usage(format!("`{name}` is not the name of a conda package"))
                    .at(&field.key_span)
                    .hint("give the bare name; every package comes from conda-forge"),
            );
        }
        let (version, build) = match &node.value {
            Value::Table(_) => {
                let table = package_table(node, "a conda package", &["version", "build"])?;
                (
                    table.optional("version", Node::text)?.unwrap_or("*"),
                    table.optional("build", Node::text)?,
                )
            }
            _ => (node.text()?, None),
        };
        let version = conda_spec(version);
        specs.insert(
            name.clone(),
            node.located(build.map_or(version.clone(), |build| format!("{version} {build}"))),
        );
    }
    Ok(specs)
}

fn allow(root: &Table) -> Result<Allow> {
    let mut allow = Allow::default();
    for field in root.entries("allow")? {
        let code = field.key.parse().map_err(|error| Error {
            message: format!("unknown finding `{}` in `[allow]`", field.key),
            span: Some(field.key_span.clone()),
            ..error
        })?;
        let (reason, subjects) = match &field.node.value {
            Value::Table(_) => {
                let table = field.node.table("an allowance", &["subjects", "reason"])?;
                let globs =
                    table.list("subjects", |node| image::glob(node, node.text()?, false))?;
                (
                    table.require("reason", "\"why this is safe\"")?,
                    table.get("subjects").map(|_| globs),
                )
            }
            _ => (&field.node, None),
        };
        if !reason.text().is_ok_and(|text| !text.trim().is_empty()) {
            return Err(reason
                .error("an allowance needs a reason")
                .hint("say in double quotes why this is safe"));
        }
        allow.0.insert(
            code,
            Allowance {
                subjects,
                reason: reason.string()?,
            },
        );
    }
    Ok(allow)
}

/// A path in a manifest is relative to the file that holds it.
fn path_from(node: &Node) -> Result<PathBuf> {
    let path = expand_home(node.text()?.as_ref()).map_err(|error| error.at(&node.span))?;
    Ok(node.span.file.path.with_file_name("").join(path))
}

/// The table of a package's entry. TOML also makes one of an unquoted name with a dot, such as `ruamel.yaml`.
fn package_table<'a>(node: &'a Node, title: &'a str, known: &[&str]) -> Result<Table<'a>> {
    node.table(title, known)
        .map_err(|error| match error.span.as_ref().map(Span::excerpt) {
            Some(key)
                if key.before.ends_with('.')
                    && nearest(key.marked, known.iter().copied()).is_none() =>
            {
                let name = format!("{}{}", key.before.trim_start(), key.marked);
                error.hint(format!("a name with a dot goes in quotes: `\"{name}\"`"))
            }
            _ => error,
        })
}

//! Reads `[image]` and `[env]`, and fills in their `{placeholders}`.

use std::collections::{BTreeMap, BTreeSet};

use globset::{GlobBuilder, GlobMatcher};
use serde::Serialize;

use crate::base::spelling::suggest;
use crate::base::{Error, Result};
use crate::model::PackageName;
use crate::model::files::ImagePath;
use crate::model::fixes::FIXES;
use crate::model::runtime::{Mpi, Provider, Runtime, RuntimeKind, Runtimes, Supply};
use crate::model::target::{Compression, KernelCompressor, Target, site_packages};
use crate::model::tree::{Located, Node, Table};
use crate::model::version::Release;

/// Where uenv mounts.
pub const DEFAULT_PREFIX: &str = "/user-environment";

const PLACEHOLDERS: &[&str] = &[
    "prefix",
    "site-packages",
    "rocm.prefix",
    "cuda.prefix",
    "mpi.prefix",
];

#[derive(Debug)]
pub struct ImageOptions {
    pub compression: Compression,
    /// Used only for paths that cannot be made relative.
    pub prefix: String,
    pub exclude: Vec<Located<GlobMatcher>>,
    pub replace: Vec<Located<Replacement>>,
    /// The packages that get envbuild's own edits.
    pub fixes: BTreeSet<PackageName>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Replacement {
    pub file: ImagePath,
    pub old: String,
    pub new: String,
}

/// A piece of a variable's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EnvPart {
    Text(String),
    /// Wherever the image is mounted.
    Mount,
}

impl EnvPart {
    /// The text with `mount` wherever the image's own root is meant.
    pub fn join(parts: &[Self], mount: &str) -> String {
        parts
            .iter()
            .map(|part| {
                if let Self::Text(text) = part {
                    text.as_str()
                } else {
                    mount
                }
            })
            .collect()
    }
}

/// What the placeholders stand for.
pub struct Places<'a> {
    pub python: Release,
    pub runtimes: &'a Runtimes<Located<Runtime>>,
    pub mpi: Option<&'a Mpi>,
}

impl Places<'_> {
    /// Braces around anything but a placeholder stay, since they may be a glob's or a program's.
    fn expand(&self, node: &Node) -> Result<Vec<EnvPart>> {
        let mut pieces = node.text()?.split('{');
        let mut parts = vec![EnvPart::Text(pieces.next().unwrap_or_default().to_owned())];
        for piece in pieces {
            match piece.split_once('}') {
                Some((name, rest)) if PLACEHOLDERS.contains(&name) => {
                    parts.extend([
                        self.value(name).map_err(|error| error.at(&node.span))?,
                        EnvPart::Text(rest.into()),
                    ]);
                }
                Some((name @ "site_packages", _)) => {
                    return Err(node
                        .error(format!("unknown placeholder `{name}`"))
                        .hint(suggest(name, PLACEHOLDERS)));
                }
                _ => parts.push(EnvPart::Text(format!("{{{piece}"))),
            }
        }
        Ok(parts)
    }

    fn value(&self, placeholder: &str) -> Result<EnvPart> {
        let Some(section) = placeholder.strip_suffix(".prefix") else {
            return Ok(if placeholder == "prefix" {
                EnvPart::Mount
            } else {
                EnvPart::Text(site_packages(self.python))
            });
        };
        let supply = match section.parse()? {
            RuntimeKind::Gpu(vendor) => self
                .runtimes
                .get(vendor)
                .map(|runtime| &runtime.value.supply),
            RuntimeKind::Mpi => self.mpi.map(|mpi| &mpi.supply),
        };
        match supply {
            Some(Supply {
                from: Provider::Conda,
                ..
            }) => Ok(EnvPart::Mount),
            Some(Supply {
                prefix: Some(prefix),
                ..
            }) => Ok(EnvPart::Text(prefix.clone())),
            _ => Err(Error::usage(format!("`{{{placeholder}}}` has no value"))
                .hint(format!("set `prefix` in `[{section}]`"))),
        }
    }

    fn text(&self, node: &Node, mount: &str) -> Result<String> {
        Ok(EnvPart::join(&self.expand(node)?, mount))
    }

    /// A path from the image's root.
    fn inside(&self, node: &Node) -> Result<ImagePath> {
        ImagePath::new(self.text(node, "")?.trim_start_matches('/')).map_err(|_| {
            node.error("this is not a path inside the image")
                .hint("start from the image's root, as in `lib/*.a`")
        })
    }
}

/// With `by_name`, `*` stops at a slash and only `**` crosses one.
pub fn glob(node: &Node, pattern: &str, by_name: bool) -> Result<GlobMatcher> {
    GlobBuilder::new(pattern)
        .literal_separator(by_name)
        .build()
        .map(|glob| glob.compile_matcher())
        .map_err(|cause| {
            node.error(format!("this is not a glob: {}", cause.kind()))
                .hint("write it like `lib/**/*.a`")
        })
}

pub fn options(root: &Table, target: &Target, places: &Places) -> Result<ImageOptions> {
    let table = root.section(
        "image",
        "`[image]`",
        &["compression", "prefix", "exclude", "replace", "fixes"],
    )?;
    let mounts_zstd = target.compressors.contains(&KernelCompressor::Zstd);
    let prefix = table
        .optional("prefix", super::platform::absolute)?
        .unwrap_or_else(|| DEFAULT_PREFIX.to_owned());
    let exclude = table.list("exclude", |node| {
        Ok(node.located(glob(node, places.inside(node)?.as_str(), true)?))
    })?;
    let replace = table.list("replace", |node| {
        let table = node.table("a replacement", &["file", "old", "new"])?;
        let old = table.require("old", "\"text\"")?;
        if old.text()?.is_empty() {
            return Err(old.error("`old` is empty").hint("give the text to replace"));
        }
        Ok(node.located(Replacement {
            file: places.inside(table.require("file", "\"{site-packages}/module.py\"")?)?,
            old: old.string()?,
            new: places.text(table.require("new", "\"text\"")?, &prefix)?,
        }))
    })?;
    let compression = table.optional("compression", Node::parsed)?;
    Ok(ImageOptions {
        compression: compression.unwrap_or(if mounts_zstd {
            Compression::Zstd
        } else {
            Compression::Gzip
        }),
        prefix,
        exclude,
        replace,
        fixes: table.list("fixes", fixed_package)?.into_iter().collect(),
    })
}

fn fixed_package(node: &Node) -> Result<PackageName> {
    let name = PackageName::new(node.text()?);
    let known: Vec<_> = FIXES.iter().map(|fixes| fixes.name.as_str()).collect();
    if !known.contains(&name.as_str()) {
        return Err(node
            .error(format!("envbuild has no fixes for `{name}`"))
            .hint(suggest(&name, &known)));
    }
    Ok(name)
}

pub fn env(root: &Table, places: &Places) -> Result<BTreeMap<String, Vec<EnvPart>>> {
    let mut env = BTreeMap::new();
    for field in root.entries("env")? {
        let name = &field.key;
        let plain = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !plain || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            return Err(
                Error::usage(format!("`{name}` cannot be the name of a variable"))
                    .at(&field.key_span)
                    .hint("use letters, digits and `_`, not starting with a digit"),
            );
        }
        env.insert(name.clone(), places.expand(&field.node)?);
    }
    Ok(env)
}

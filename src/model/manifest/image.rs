//! Reads `[image]`.

use std::collections::BTreeSet;

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

use super::placeholders::Placeholders;
use super::values::{absolute_prefix, compile_glob};
use crate::base::Result;
use crate::base::spelling::suggest;
use crate::model::PackageName;
use crate::model::files::ImagePath;
use crate::model::fixes::FIXES;
use crate::model::target::{Compression, KernelCompressor, Target};
use crate::model::tree::{Located, Node, Table};

/// The default fixed prefix, which is where uenv mounts an image.
pub const DEFAULT_PREFIX: &str = "/user-environment";

/// A manifest's `[image]`, with its placeholders expanded.
#[derive(Debug)]
pub struct ImageOptions {
    pub compression: Compression,
    /// The fixed prefix, which is used only for paths that cannot be made relative.
    pub prefix: String,
    pub exclude: Vec<Located<GlobMatcher>>,
    pub replace: Vec<Located<Replacement>>,
    /// The packages that get envbuild's own edits.
    pub fixes: BTreeSet<PackageName>,
    /// Programs that the module offers, beyond those of the packages that the manifest names.
    pub commands: Vec<Located<GlobMatcher>>,
}

/// An entry of `replace`, which replaces every `old` in one file with `new`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replacement {
    pub file: ImagePath,
    pub old: String,
    pub new: String,
}

pub fn read(root: &Table, target: &Target, placeholders: &Placeholders) -> Result<ImageOptions> {
    let table = root.section(
        "image",
        "`[image]`",
        &[
            "compression",
            "prefix",
            "exclude",
            "replace",
            "fixes",
            "commands",
            // `additions.rs` has merged these away. They are here for the hint about a typo.
            "extend-exclude",
            "extend-replace",
            "extend-fixes",
            "extend-commands",
        ],
    )?;
    let prefix = table.optional("prefix", absolute_prefix)?;
    let prefix = prefix.unwrap_or_else(|| DEFAULT_PREFIX.to_owned());
    let exclude = table.list("exclude", |node| read_exclude(node, placeholders))?;
    let replace = table.list("replace", |node| {
        read_replacement(node, placeholders, &prefix)
    })?;
    let compression = table.optional("compression", Node::parsed)?;
    let fixes = table.list("fixes", read_fixed_package)?;

    Ok(ImageOptions {
        compression: compression.unwrap_or_else(|| default_compression(target)),
        prefix,
        exclude,
        replace,
        fixes: fixes.into_iter().collect(),
        commands: table.list("commands", read_command)?,
    })
}

fn default_compression(target: &Target) -> Compression {
    if target.compressors.contains(&KernelCompressor::Zstd) {
        Compression::Zstd
    } else {
        Compression::Gzip
    }
}

fn read_exclude(node: &Node, placeholders: &Placeholders) -> Result<Located<GlobMatcher>> {
    let pattern = placeholders.expand_to_path(node)?;
    let mut glob = GlobBuilder::new(pattern.as_str());
    // With this, `*` stops at a slash and only `**` crosses one.
    glob.literal_separator(true);
    Ok(node.located(compile_glob(node, &glob)?))
}

fn read_command(node: &Node) -> Result<Located<GlobMatcher>> {
    Ok(node.located(compile_glob(node, &GlobBuilder::new(node.text()?))?))
}

fn read_replacement(
    node: &Node,
    placeholders: &Placeholders,
    prefix: &str,
) -> Result<Located<Replacement>> {
    let table = node.table("a replacement", &["file", "old", "new"])?;
    let old = table.require("old", "\"text\"")?;
    if old.text()?.is_empty() {
        return Err(old.error("`old` is empty").hint("give the text to replace"));
    }
    let file = table.require("file", "\"{site-packages}/module.py\"")?;

    Ok(node.located(Replacement {
        file: placeholders.expand_to_path(file)?,
        old: old.string()?,
        new: placeholders.expand_to_text(table.require("new", "\"text\"")?, prefix)?,
    }))
}

fn read_fixed_package(node: &Node) -> Result<PackageName> {
    let name = PackageName::new(node.text()?);
    let known: Vec<_> = FIXES.iter().map(|fixes| fixes.name.as_str()).collect();
    if !known.contains(&name.as_str()) {
        return Err(node
            .error(format!("envbuild has no fixes for `{name}`"))
            .hint(suggest(&name, &known)));
    }
    Ok(name)
}

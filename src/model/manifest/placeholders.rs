//! Expands placeholders such as `{prefix}` in the values of `[image]` and `[env]`.

use crate::base::spelling::suggest;
use crate::base::{Error, Result};
use crate::model::files::ImagePath;
use crate::model::runtime::{Mpi, Provider, Runtime, RuntimeKind, Runtimes};
use crate::model::site_library::SiteLibraries;
use crate::model::target::site_packages;
use crate::model::tree::{Located, Node};
use crate::model::version::Release;

const NAMES: &[&str] = &[
    "prefix",
    "site-packages",
    "rocm.prefix",
    "cuda.prefix",
    "mpi.prefix",
];

fn is_placeholder(name: &str) -> bool {
    let library = name.strip_prefix("site.");
    NAMES.contains(&name) || library.is_some_and(|rest| rest.ends_with(".prefix"))
}

/// A piece of an expanded value. The mount point is known only at run time, so it stays symbolic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EnvPart {
    Text(String),
    /// Wherever the image is mounted.
    Mount,
}

impl EnvPart {
    /// Concatenates the parts, with `mount` as the mount point.
    pub fn join(parts: &[Self], mount: &str) -> String {
        parts
            .iter()
            .map(|part| match part {
                Self::Text(text) => text.as_str(),
                Self::Mount => mount,
            })
            .collect()
    }
}

/// The settings from which the placeholders take their values.
pub struct Placeholders<'a> {
    pub python: Release,
    pub runtimes: &'a Runtimes<Located<Runtime>>,
    pub mpi: Option<&'a Mpi>,
    pub libraries: &'a SiteLibraries,
}

impl Placeholders<'_> {
    /// Expands a value. Other braces are kept, because they may belong to a glob or a program.
    pub fn expand(&self, node: &Node) -> Result<Vec<EnvPart>> {
        let mut pieces = node.text()?.split('{');
        let mut parts = vec![EnvPart::Text(pieces.next().unwrap_or_default().to_owned())];
        for piece in pieces {
            match piece.split_once('}') {
                Some((name, rest)) if is_placeholder(name) => {
                    parts.push(self.value(name).map_err(|error| error.at(&node.span))?);
                    parts.push(EnvPart::Text(rest.into()));
                }
                // This misspelling would otherwise be kept silently as plain text.
                Some((name @ "site_packages", _)) => {
                    return Err(node
                        .error(format!("unknown placeholder `{name}`"))
                        .hint(suggest(name, NAMES)));
                }
                _ => parts.push(EnvPart::Text(format!("{{{piece}"))),
            }
        }
        Ok(parts)
    }

    /// Expands a value, with `mount` as the mount point.
    pub fn expand_to_text(&self, node: &Node, mount: &str) -> Result<String> {
        Ok(EnvPart::join(&self.expand(node)?, mount))
    }

    /// Expands a value that is a path from the image's root.
    pub fn expand_to_path(&self, node: &Node) -> Result<ImagePath> {
        let text = self.expand_to_text(node, "")?;
        ImagePath::new(text.trim_start_matches('/')).map_err(|_| {
            node.error("this is not a path inside the image")
                .hint("start from the image's root, as in `lib/*.a`")
        })
    }

    fn value(&self, name: &str) -> Result<EnvPart> {
        match name.strip_suffix(".prefix") {
            Some(section) => self.runtime_prefix(section),
            None if name == "prefix" => Ok(EnvPart::Mount),
            None => Ok(EnvPart::Text(site_packages(self.python))),
        }
    }

    fn runtime_prefix(&self, section: &str) -> Result<EnvPart> {
        let supply = if let Some(name) = section.strip_prefix("site.") {
            let library = self.libraries.get(&name.to_lowercase());
            library.map(|library| &library.supply)
        } else if let RuntimeKind::Gpu(vendor) = section.parse()? {
            let runtime = self.runtimes.get(vendor);
            runtime.map(|runtime| &runtime.value.supply)
        } else {
            self.mpi.map(|mpi| &mpi.supply)
        };
        if supply.is_some_and(|supply| supply.from == Provider::Conda) {
            return Ok(EnvPart::Mount);
        }
        match supply.and_then(|supply| supply.prefix.clone()) {
            Some(prefix) => Ok(EnvPart::Text(prefix)),
            None => Err(Error::usage(format!("`{{{section}.prefix}}` has no value"))
                .hint(format!("set `prefix` in `[{section}]`"))),
        }
    }
}

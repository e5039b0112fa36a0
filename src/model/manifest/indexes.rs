//! Reads `[index.NAME]`, and says which index serves a Python package.

use std::collections::BTreeMap;

use globset::{GlobBuilder, GlobMatcher};
use url::Url;

use super::values::compile_glob;
use crate::base::{Error, Result, Span};
use crate::model::PackageName;
use crate::model::config::read_location;
use crate::model::tree::{Node, Table};

/// An index as the manifest declares it. The settings may give its `url` and `flat` instead.
#[derive(Debug)]
pub struct Index {
    pub url: Option<Url>,
    /// Whether it is one page of links or a directory of files, with no page for each package.
    pub flat: bool,
    /// The names that it serves, sorted.
    pub packages: Vec<NamePattern>,
    pub span: Span,
}

/// An item of `packages`: a name or a glob, with `!` in front if it is an exception.
#[derive(Debug)]
pub struct NamePattern {
    /// In the normal spelling, with any `!`.
    pub text: String,
    pub span: Span,
    matcher: GlobMatcher,
}

impl NamePattern {
    pub fn is_exception(&self) -> bool {
        self.text.starts_with('!')
    }

    pub fn is_glob(&self) -> bool {
        self.text.contains(['*', '?'])
    }

    /// The edit after which this item of the index `index` no longer claims `name`.
    pub fn edit_to_release(&self, index: &str, name: &PackageName) -> String {
        let list = format!("`packages` in `[index.{index}]`");
        if self.is_glob() {
            format!("add `\"!{name}\"` to {list}")
        } else {
            format!("remove `\"{name}\"` from {list}")
        }
    }
}

impl Index {
    /// The item of `packages` that gives `name` to this index. The name itself is preferred to a
    /// glob, and only an exception that spells it out can override it.
    pub fn claim(&self, name: &PackageName) -> Option<&NamePattern> {
        let matching = self.packages.iter();
        let strongest = matching
            .filter(|pattern| pattern.matcher.is_match(name.as_str()))
            .max_by_key(|pattern| (!pattern.is_glob(), pattern.is_exception()))?;
        (!strongest.is_exception()).then_some(strongest)
    }

    /// The names that `packages` spells out.
    pub fn listed_names(&self) -> impl Iterator<Item = PackageName> {
        self.packages
            .iter()
            .filter(|pattern| !pattern.is_glob() && !pattern.is_exception())
            .map(|pattern| PackageName::new(&pattern.text))
    }

    /// `packages` as the lock and the image record it.
    pub fn patterns(&self) -> Vec<&str> {
        let texts = self.packages.iter().map(|pattern| pattern.text.as_str());
        texts.collect()
    }
}

/// The index whose `packages` has `name`. The very name comes before a glob. Two equal claims are
/// an error, since either choice could be the wrong build.
pub fn claimant<'a>(
    indexes: &'a BTreeMap<String, Index>,
    name: &PackageName,
) -> Result<Option<&'a str>> {
    let mut claims: Vec<_> = indexes
        .iter()
        .filter_map(|(index, declared)| Some((index.as_str(), declared.claim(name)?)))
        .collect();
    claims.sort_by_key(|(_, pattern)| pattern.is_glob());
    match claims[..] {
        [first, second, ..] if first.1.is_glob() == second.1.is_glob() => {
            Err(claimed_twice(name, first, second))
        }
        _ => Ok(claims.first().map(|(index, _)| *index)),
    }
}

fn claimed_twice(
    name: &PackageName,
    (first, one): (&str, &NamePattern),
    (second, other): (&str, &NamePattern),
) -> Error {
    let message = format!(
        "two indexes claim `{name}`: `{first}` by `{}`, and `{second}` by `{}`",
        one.text, other.text
    );
    let hint = if other.is_glob() {
        format!("add `\"{name}\"` to the `packages` of the index that should serve it")
    } else {
        "remove it from the `packages` of one of them".to_owned()
    };
    Error::usage(message).at(&other.span).hint(hint)
}

pub fn read(root: &Table) -> Result<BTreeMap<String, Index>> {
    let mut indexes = BTreeMap::new();
    for field in root.entries("index")? {
        let table = field.node.table("an index", &["url", "packages", "flat"])?;
        let mut packages = table.list("packages", read_pattern)?;
        packages.sort_by(|a, b| a.text.cmp(&b.text));
        packages.dedup_by(|a, b| a.text == b.text);
        let index = Index {
            url: table.optional("url", read_location)?,
            flat: table.optional("flat", Node::bool)?.unwrap_or(false),
            packages,
            span: field.key_span.clone(),
        };
        indexes.insert(field.key.clone(), index);
    }
    Ok(indexes)
}

fn read_pattern(node: &Node) -> Result<NamePattern> {
    let written = node.text()?.trim();
    let name = written.strip_prefix('!').unwrap_or(written);
    let glob = PackageName::new(name);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-*?".contains(c);
    if glob.is_empty() || !glob.chars().all(is_allowed) {
        return Err(node
            .error("this is not a package's name, or a glob of names")
            .hint("write it like `[\"torch\", \"*triton*\"]`; versions go in `[pypi]`"));
    }
    let sign = if name == written { "" } else { "!" };
    Ok(NamePattern {
        text: format!("{sign}{glob}"),
        span: node.span.clone(),
        matcher: compile_glob(node, &GlobBuilder::new(&glob))?,
    })
}

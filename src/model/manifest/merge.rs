//! One manifest file, and how it lays over the files that it extends.

use std::path::PathBuf;
use std::sync::Arc;

use super::pypi::{REFERENCES, SOURCES};
use crate::base::limits::MANIFEST_ENTRIES;
use crate::base::secrets::holds_credentials;
use crate::base::span::SourceFile;
use crate::base::{Error, Result};
use crate::model::PackageName;
use crate::model::tree::{Field, Located, Node, Value};

/// A manifest or a part of one, before its keys are checked.
pub struct Fragment {
    pub(super) root: Node,
    pub extends: Vec<Located<PathBuf>>,
    /// Unlike other lists, these add up, so that a project keeps its site's rules.
    pub(super) rules: Vec<Located<PathBuf>>,
}

impl Fragment {
    pub fn parse(file: &Arc<SourceFile>) -> Result<Self> {
        let mut root = Node::parse(file)?;
        refuse_long_lists(&root)?;
        refuse_credentials(&root)?;
        let (mut extends, mut rules) = (Vec::new(), Vec::new());
        if let Value::Table(sections) = &mut root.value {
            for field in
                sections.extract_if(.., |field| field.key == "extends" || field.key == "rules")
            {
                let paths = if field.key == "rules" {
                    &mut rules
                } else {
                    &mut extends
                };
                for item in field.node.items() {
                    paths.push(item.located(super::path_from(item)?));
                }
            }
            for section in sections {
                match (section.key.as_str(), &mut section.node.value) {
                    ("pypi" | "substitute", Value::Table(packages)) => {
                        rename(packages, |name| PackageName::new(name).to_string())?
                    }
                    ("conda", Value::Table(packages)) => rename(packages, str::to_lowercase)?,
                    _ => {}
                }
            }
        }
        Ok(Self {
            root,
            extends,
            rules,
        })
    }

    /// Whether this could be a manifest, as opposed to some other TOML file or a site file.
    pub fn describes_environment(&self) -> bool {
        let has_environment = self
            .root
            .fields()
            .is_ok_and(|all| all.iter().any(|field| field.key == "environment"));
        has_environment || !self.extends.is_empty()
    }

    /// Lays `self` over `base`: tables merge key by key, and anything else is replaced.
    pub fn over(self, base: Option<Self>) -> Result<Self> {
        let Some(mut base) = base else {
            return Ok(self);
        };
        merge(&mut base.root, self.root, &[]);
        refuse_long_lists(&base.root)?;
        Ok(Self {
            root: base.root,
            extends: Vec::new(),
            rules: [base.rules, self.rules].concat(),
        })
    }
}

/// The root and every value below it, but for those in the `skipped` sections.
fn values<'a>(root: &'a Node, skipped: &[&str]) -> Vec<&'a Node> {
    let sections = root
        .fields()
        .unwrap_or_default()
        .iter()
        .filter(|section| !skipped.contains(&section.key.as_str()));
    let (mut found, mut queue): (_, Vec<_>) =
        (vec![root], sections.map(|section| &section.node).collect());
    while let Some(node) = queue.pop() {
        queue.extend(node.children());
        found.push(node);
    }
    found
}

fn refuse_long_lists(root: &Node) -> Result<()> {
    let Some(long) = values(root, &["probe"])
        .into_iter()
        .find(|node| node.children().count() > MANIFEST_ENTRIES)
    else {
        return Ok(());
    };
    Err(long
        .error(format!(
            "this has more than {MANIFEST_ENTRIES} entries, which is envbuild's limit"
        ))
        .hint("list only what you ask for yourself, or split the environment"))
}

/// The manifest travels inside the image, but for the sections that are skipped here.
fn refuse_credentials(root: &Node) -> Result<()> {
    let all = values(root, &["index", "launcher", "probe"]);
    let Some(Node { span, .. }) = all
        .into_iter()
        .find(|node| node.text().is_ok_and(holds_credentials))
    else {
        return Ok(());
    };
    let (file, line) = (span.file.path.display(), span.excerpt().line);
    Err(Error::usage(format!("the address on line {line} of `{file}` holds credentials")).hint(
        "it would be copied into the image; use git's credential helper, an index in your configuration, or a \
         variable that you set yourself",
    ))
}

/// Gives packages their normal names, so that two spellings merge.
fn rename(packages: &mut [Field], normal: fn(&str) -> String) -> Result<()> {
    for index in 0..packages.len() {
        let name = normal(&packages[index].key);
        if packages[..index].iter().any(|earlier| earlier.key == name) {
            return Err(
                Error::usage(format!("`{name}` stands twice, in two spellings"))
                    .at(&packages[index].key_span)
                    .hint("keep one of them"),
            );
        }
        packages[index].key = name;
    }
    Ok(())
}

fn merge(base: &mut Node, over: Node, path: &[&str]) {
    base.span = over.span;
    match (&mut base.value, over.value) {
        // Two probes are of two machines.
        (Value::Table(old), Value::Table(new)) if path != ["probe"] => {
            if let ["pypi", _] = path {
                drop_superseded(old, &new);
            }
            for field in new {
                match old.iter_mut().find(|earlier| earlier.key == field.key) {
                    Some(earlier) => {
                        earlier.key_span = field.key_span;
                        merge(
                            &mut earlier.node,
                            field.node,
                            &[path, &[&field.key]].concat(),
                        );
                    }
                    None => old.push(field),
                }
            }
        }
        (old, new) => *old = new,
    }
}

/// A package has one source and one git reference, so a new one takes the place of the old.
fn drop_superseded(old: &mut Vec<Field>, new: &[Field]) {
    let among = |fields: &[Field], keys: &[&str]| {
        fields
            .iter()
            .map(|field| field.key.clone())
            .find(|key| keys.contains(&key.as_str()))
    };
    if among(new, &SOURCES).is_some_and(|source| Some(source) != among(old, &SOURCES)) {
        old.retain(|field| field.key == "extras");
    }
    if let Some(reference) = among(new, &REFERENCES) {
        // Declared metadata goes with a commit, not with a name that moves.
        old.retain(|field| {
            !REFERENCES.contains(&field.key.as_str())
                && (reference == "rev" || field.key != "requires")
        });
    }
}

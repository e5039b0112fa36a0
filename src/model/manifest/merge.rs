//! Parses one manifest file, and merges it over the files that it extends.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::additions;
use super::conda;
use super::pypi::{REFERENCES, SOURCES};
use super::values::local_path;
use crate::base::limits::{self, MANIFEST_VALUES, WRITTEN_BYTES};
use crate::base::secrets::holds_credentials;
use crate::base::span::SourceFile;
use crate::base::{Error, Result};
use crate::model::PackageName;
use crate::model::tree::{Field, Located, Node, Value};

/// The top-level keys of a manifest or a site file.
pub const SECTIONS: &[&str] = &[
    "extends",
    "environment",
    "target",
    "rocm",
    "cuda",
    "mpi",
    "site",
    "channels",
    "channel",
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

/// A manifest or a part of one, before its keys are checked.
pub struct Fragment {
    pub(super) root: Node,
    pub extends: Vec<Located<PathBuf>>,
    /// Unlike other lists, this one accumulates, so that a project keeps its site's rules.
    pub(super) rules: Vec<Located<PathBuf>>,
}

impl Fragment {
    pub fn parse(file: &Arc<SourceFile>) -> Result<Self> {
        let mut root = Node::parse(file)?;
        check_size(&root)?;
        refuse_credentials(&root)?;

        let mut extends = Vec::new();
        let mut rules = Vec::new();
        if let Value::Table(sections) = &mut root.value {
            // These two lists leave the document, because they do not merge like other values.
            extends = take_paths(sections, "extends")?;
            rules = take_paths(sections, "rules")?;
            for section in sections {
                normalize_package_names(section)?;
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
        self.root.get("environment").is_some() || !self.extends.is_empty()
    }

    /// Whether it has the one key that a manifest requires.
    pub fn names_python(&self) -> bool {
        let environment = self.root.get("environment");
        environment.is_some_and(|section| section.get("python").is_some())
    }

    /// Merges `self` over `base`. Tables merge key by key, and any other value is replaced.
    pub fn over(self, base: Option<Self>) -> Result<Self> {
        let Some(mut base) = base else {
            return Ok(self);
        };
        merge(&mut base.root, self.root, &[]);
        check_size(&base.root)?;
        Ok(Self {
            root: base.root,
            extends: Vec::new(),
            rules: [base.rules, self.rules].concat(),
        })
    }
}

/// Removes the list of paths under `key`, and returns it.
fn take_paths(sections: &mut Vec<Field>, key: &str) -> Result<Vec<Located<PathBuf>>> {
    let mut paths = Vec::new();
    for field in sections.extract_if(.., |field| field.key == key) {
        for item in field.node.items() {
            paths.push(item.located(local_path(item)?));
        }
    }
    Ok(paths)
}

/// The root and every value below it, except those in the `skipped` sections.
fn all_values<'a>(root: &'a Node, skipped: &[&str]) -> Vec<&'a Node> {
    let sections = root.fields().unwrap_or_default();
    let mut pending: Vec<_> = sections
        .iter()
        .filter(|section| !skipped.contains(&section.key.as_str()))
        .map(|section| &section.node)
        .collect();

    let mut found = vec![root];
    while let Some(node) = pending.pop() {
        pending.extend(node.children());
        found.push(node);
    }
    found
}

/// `[probe]` is not counted: it is rightly large, and its values stay plain text.
fn check_size(root: &Node) -> Result<()> {
    let values = all_values(root, &["probe"]);
    let own_bytes = |node: &Node| match &node.value {
        Value::Text(text) => text.len(),
        Value::Table(fields) => fields.iter().map(|field| field.key.len()).sum(),
        Value::Bool(_) | Value::List(_) => 0,
    };
    let excess = if values.len() > MANIFEST_VALUES {
        format!("{MANIFEST_VALUES} values")
    } else if values.iter().map(|node| own_bytes(node)).sum::<usize>() > WRITTEN_BYTES {
        format!("{} of text", limits::size(WRITTEN_BYTES as u64))
    } else {
        return Ok(());
    };

    let size = |node: &&Node| own_bytes(node) + node.children().count();
    let largest = values.into_iter().max_by_key(size).unwrap_or(root);
    let message = format!("the manifest has more than {excess}, which is envbuild's limit");
    Err(largest
        .error(message)
        .hint("list only what you ask for yourself, and keep long text in files of its own"))
}

/// Credentials would leak, because all but the skipped sections are copied into the image.
fn refuse_credentials(root: &Node) -> Result<()> {
    for node in all_values(root, &["index", "channel", "launcher", "probe"]) {
        if node.text().is_ok_and(holds_credentials) {
            // The error has no span, because that would print the line with the credentials.
            let file = node.span.file.path.display();
            let line = node.span.excerpt().line;
            let message = format!("the URL on line {line} of `{file}` holds credentials");
            let hint = "it would be copied into the image; use git's credential helper, a named \
                        index or channel, or a variable that you set yourself";
            return Err(Error::usage(message).hint(hint));
        }
    }
    Ok(())
}

/// Gives a section's packages their normal names, so that two files' spellings of one name merge.
fn normalize_package_names(section: &mut Field) -> Result<()> {
    let normalize: fn(&str) -> String = match section.key.as_str() {
        "pypi" | "substitute" => |name| PackageName::new(name).to_string(),
        // conda-forge distinguishes `_` from `-`.
        "conda" | "site" => str::to_lowercase,
        _ => return Ok(()),
    };
    let Value::Table(packages) = &mut section.node.value else {
        return Ok(());
    };

    let mut seen = BTreeSet::new();
    for package in packages {
        let name = normalize(&package.key);
        if !seen.insert(name.clone()) {
            return Err(
                Error::usage(format!("`{name}` stands twice, in two spellings"))
                    .at(&package.key_span)
                    .hint("keep one of them"),
            );
        }
        package.key = name;
    }
    Ok(())
}

/// Merges `over` into `base`. `path` holds the keys that lead to both from the root.
fn merge(base: &mut Node, over: Node, path: &[&str]) {
    base.span = over.span;
    match (&mut base.value, over.value) {
        // Two probes describe two machines, so the later one replaces the earlier entirely.
        (Value::Table(old), Value::Table(new)) if path != ["probe"] => merge_tables(old, new, path),
        (old, new) => *old = new,
    }
}

fn merge_tables(old: &mut Vec<Field>, mut new: Vec<Field>, path: &[&str]) {
    additions::accumulate(old, &mut new, path);
    if let ["pypi", _] = path {
        drop_superseded(old, &new);
    }
    if let ["conda", _] = path
        && first_key_among(&new, &conda::SOURCES).is_some()
    {
        old.retain(|field| !conda::SOURCES.contains(&field.key.as_str()));
    }
    for field in new {
        match old.iter_mut().find(|earlier| earlier.key == field.key) {
            Some(earlier) => {
                let path = [path, &[&field.key]].concat();
                earlier.key_span = field.key_span;
                merge(&mut earlier.node, field.node, &path);
            }
            None => old.push(field),
        }
    }
}

/// A package has one source and one git reference, so a new one removes the keys of the old.
fn drop_superseded(old: &mut Vec<Field>, new: &[Field]) {
    if let Some(source) = first_key_among(new, &SOURCES)
        && first_key_among(old, &SOURCES) != Some(source)
    {
        old.retain(|field| field.key == "extras");
    }
    if let Some(reference) = first_key_among(new, &REFERENCES) {
        old.retain(|field| !REFERENCES.contains(&field.key.as_str()));
        // `requires` describes a commit, so it cannot go with a tag or a branch.
        if reference != "rev" {
            old.retain(|field| field.key != "requires");
        }
    }
}

fn first_key_among<'a>(fields: &'a [Field], keys: &[&str]) -> Option<&'a str> {
    let mut present = fields.iter().map(|field| field.key.as_str());
    present.find(|key| keys.contains(key))
}

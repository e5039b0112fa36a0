//! Keys such as `extend-exclude`, which add to an inherited list where `exclude` would replace it.

use std::collections::BTreeSet;

use crate::model::tree::{Field, Node, Value};

const PREFIX: &str = "extend-";

/// The lists that can be added to, each with its section.
const LISTS: [(&str, &str); 6] = [
    ("image", "commands"),
    ("image", "exclude"),
    ("image", "fixes"),
    ("image", "replace"),
    ("smoke", "imports"),
    ("smoke", "test"),
];

/// The list that `key` adds to, if it is such a key. `path` leads from the root to its table.
fn extended_list<'k>(path: &[&str], key: &'k str) -> Option<&'k str> {
    let list = key.strip_prefix(PREFIX)?;
    let [section] = path else {
        return None;
    };
    LISTS.contains(&(section, list)).then_some(list)
}

/// Prepares two tables for the usual merge, in which each value of `new` replaces that of `old`.
///
/// Additions stay under their own key until all files are merged. A file is merged with those that
/// it extends before it meets its siblings, whose lists it must add to as well.
pub fn accumulate(old: &mut Vec<Field>, new: &mut [Field], path: &[&str]) {
    // A list that is written out replaces the inherited one, with all that was added to that.
    old.retain(|earlier| {
        let list = extended_list(path, &earlier.key);
        !new.iter().any(|field| Some(field.key.as_str()) == list)
    });
    for field in new {
        if extended_list(path, &field.key).is_some()
            && let Some(earlier) = old.iter().find(|earlier| earlier.key == field.key)
        {
            field.node.value = joined(&earlier.node, &field.node);
        }
    }
}

/// The merged document, with each addition moved to the end of its list.
pub fn apply(root: &Node) -> Node {
    let mut root = root.clone();
    if let Value::Table(sections) = &mut root.value {
        for Field { key, node, .. } in sections {
            if let Value::Table(fields) = &mut node.value {
                apply_in(fields, &[key]);
            }
        }
    }
    root
}

fn apply_in(fields: &mut Vec<Field>, path: &[&str]) {
    let is_addition = |field: &mut Field| extended_list(path, &field.key).is_some();
    let additions: Vec<_> = fields.extract_if(.., is_addition).collect();
    for mut addition in additions {
        addition.key.drain(..PREFIX.len());
        match fields.iter_mut().find(|list| list.key == addition.key) {
            Some(list) => list.node.value = joined(&list.node, &addition.node),
            None => fields.push(addition),
        }
    }
}

/// An item that is in `earlier` is not added again: a file may be inherited along two routes.
fn joined(earlier: &Node, later: &Node) -> Value {
    let text = |item: &Node| item.to_toml().to_string();
    let known: BTreeSet<_> = earlier.items().iter().map(text).collect();
    let later = later.items().iter();
    let added = later.filter(|item| !known.contains(&text(item)));
    Value::List(earlier.items().iter().chain(added).cloned().collect())
}

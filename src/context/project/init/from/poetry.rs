//! Imports Poetry's tables in a `pyproject.toml`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifiers};
use regex::Regex;

use super::document::{fields, find, flag, items, required, text};
use super::requirement::{Requirement, check_name, parse_marker, parse_range, table_entry};
use crate::base::Result;
use crate::context::project::init::draft::Draft;
use crate::context::project::init::indexes::{IndexRef, Search};
use crate::context::project::init::platform::PythonRange;
use crate::context::project::init::selection::Part;
use crate::model::PackageName;
use crate::model::tree::{Field, Node};

pub fn python_range(poetry: &Node) -> Result<Option<PythonRange<'static>>> {
    let node = find(poetry, "dependencies.python");
    node.map(read_python).transpose()
}

fn read_python(node: &Node) -> Result<PythonRange<'static>> {
    let written = node.text()?;
    let range = match written.split('.').count() == 2 && written.parse::<f64>().is_ok() {
        true => &format!("{written}.*"),
        false => written,
    };
    Ok(PythonRange::any_of(written, alternatives(range, node)?))
}

/// With `only_refines`, `[project]` lists the packages, and these tables add their sources.
pub fn import(draft: &mut Draft, poetry: &Node, dir: &Path, only_refines: bool) -> Result<()> {
    import_sources(draft, poetry, dir)?;
    let mut in_extras = BTreeSet::new();
    for extra in fields(poetry, "extras")? {
        if draft.selection.takes(Part::Extra, &extra.key) {
            for item in extra.node.items() {
                in_extras.insert(Requirement::of(item)?.name);
            }
        }
    }

    let mut wanted = Vec::new();
    for field in fields(poetry, "dependencies")? {
        let name = PackageName::new(&field.key);
        let mut is_optional = false;
        for choice in field.node.items() {
            is_optional |= flag(choice, "optional")? == Some(true);
        }
        let is_listed = draft.pypi.contains_key(&name) || in_extras.contains(&name);
        if is_listed || !only_refines && !is_optional {
            wanted.push(field);
        }
    }
    if poetry.get("dev-dependencies").is_some() && draft.selection.takes(Part::Group, "dev") {
        wanted.extend(fields(poetry, "dev-dependencies")?);
    }
    for group in fields(poetry, "group")? {
        if group.key == "main" || draft.selection.takes(Part::Group, &group.key) {
            wanted.extend(fields(&group.node, "dependencies")?);
        }
    }

    for Field { key, node, .. } in wanted.into_iter().filter(|it| it.key != "python") {
        check_name(key, &node.span)?;
        for choice in node.items() {
            if applies(draft, choice)? {
                import_dependency(draft, poetry, key, choice, dir)?;
                break;
            }
        }
    }
    Ok(())
}

fn import_sources(draft: &mut Draft, poetry: &Node, dir: &Path) -> Result<()> {
    for source in items(poetry, "source") {
        // Only the default index is named without a URL.
        let Some(index) = source_index(source, dir)? else {
            draft.indexes.keep_default();
            continue;
        };
        let priority = text(source, "priority")?;
        let search = match priority {
            Some("explicit") => continue,
            Some("primary" | "default") => Search::InsteadOfDefault,
            // Before there were priorities, a source stood beside the default index.
            None if flag(source, "default")? == Some(true) => Search::InsteadOfDefault,
            _ => Search::BesideDefault,
        };
        draft.indexes.search(index, search, &mut draft.notes);
    }
    Ok(())
}

fn source_index<'a>(source: &'a Node, dir: &'a Path) -> Result<Option<IndexRef<'a>>> {
    let name = Some(required(source, "name")?);
    let url = text(source, "url")?;
    Ok(url.map(|url| IndexRef {
        name,
        ..IndexRef::new(url, dir)
    }))
}

fn applies(draft: &Draft, choice: &Node) -> Result<bool> {
    let platform = &draft.platform;
    if let Some(python) = choice.get("python")
        && !read_python(python)?.admits_newest(platform.python)
    {
        return Ok(false);
    }
    if let Some(marker) = choice.get("markers") {
        let parsed = parse_marker(marker.text()?, marker)?;
        if !platform.holds(&parsed, &draft.selection.as_extras()) {
            return Ok(false);
        }
    }
    Ok(text(choice, "platform")?.is_none_or(|it| it.contains("linux") != it.starts_with("!=")))
}

fn import_dependency(
    draft: &mut Draft,
    poetry: &Node,
    name: &str,
    choice: &Node,
    dir: &Path,
) -> Result<()> {
    let Some(mut entry) = table_entry(draft, choice, dir)? else {
        return Ok(());
    };
    if let Some(version) = choice
        .get("version")
        .or(choice.text().is_ok().then_some(choice))
    {
        let mut ranges = alternatives(version.text()?, version)?;
        if ranges.len() > 1 {
            let reason = "a manifest has one range for a package";
            let outcome = "kept only the last of the ranges for";
            draft.notes.group(outcome, name, reason);
        }
        if let Some(range) = ranges.pop().filter(|range| !range.is_empty()) {
            entry.insert("version".into(), range.to_string().replace(' ', "").into());
        }
    }

    if let Some(wanted) = text(choice, "source")? {
        let is_it = |source: &&Node| {
            let name = source.get("name").and_then(|name| name.text().ok());
            name.is_some_and(|name| name.eq_ignore_ascii_case(wanted))
        };
        match items(poetry, "source").iter().find(is_it) {
            Some(source) => {
                let index = source_index(source, dir)?;
                let declared = index.and_then(|it| draft.indexes.declare(it, &mut draft.notes));
                entry.extend(declared.map(|name| ("index".to_owned(), name.into())));
            }
            None if wanted.eq_ignore_ascii_case("pypi") => {}
            None => {
                return Err(choice
                    .error(format!("there is no source `{wanted}`"))
                    .hint("add a `[[tool.poetry.source]]` with that `name` and its `url`"));
            }
        }
    }
    draft.add_pypi(name, entry);
    Ok(())
}

/// Translates a constraint such as `^1.2 || ~2.0` to one range of PEP 440 for each side of `||`.
fn alternatives(constraint: &str, node: &Node) -> Result<Vec<VersionSpecifiers>> {
    static BOUND: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([\^~<>=!]*)\s*([^\s,\^~<>=!][^\s,<>]*)").expect("it is valid")
    });
    let translate = |alternative: &str| {
        let bounds = BOUND.captures_iter(alternative);
        let bounds = bounds.filter_map(|bound| translate_bound(&bound[1], &bound[2]));
        parse_range(&Vec::from_iter(bounds).join(","), node)
    };
    let constraint = constraint.replace("||", "|");
    constraint.split('|').map(translate).collect()
}

/// `None` if it allows every version.
fn translate_bound(operator: &str, version: &str) -> Option<String> {
    let parsed = version.trim_end_matches(".*").parse::<Version>();
    match (operator, parsed) {
        _ if version == "*" => None,
        ("^" | "~", Ok(lowest)) => {
            let numbers = lowest.release();
            let last = numbers.len() - 1;
            // `^` keeps the first number that is not 0, and `~` keeps the first two.
            let kept = match operator {
                "^" => numbers.iter().position(|it| *it != 0).unwrap_or(last),
                _ => last.min(1),
            };
            let next = [&numbers[..kept], &[numbers[kept].saturating_add(1)]].concat();
            Some(format!(">={lowest},<{}", Version::new(next)))
        }
        ("" | "=", _) => Some(format!("=={version}")),
        _ => Some(format!("{operator}{version}")),
    }
}

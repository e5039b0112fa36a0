//! Imports `pyproject.toml`: the standard's tables here, and each tool's through its own reader.

use std::collections::BTreeSet;
use std::path::Path;

use toml::Table;

use super::document::{fields, find, flag, items, required, text, texts};
use super::locks::pinned_python;
use super::requirement::{Requirement, check_name, requires_python};
use super::requirements::Reader;
use super::{pixi, poetry, uv};
use crate::base::Result;
use crate::context::project::init::draft::{Draft, has_source};
use crate::context::project::init::indexes::{IndexRef, Search};
use crate::context::project::init::local;
use crate::context::project::init::selection::Part;
use crate::model::PackageName;
use crate::model::tree::{Field, Node};

const SETUPTOOLS: &str = "tool.setuptools.dynamic";
const HATCH: &str = "tool.hatch.metadata.hooks.requirements_txt";

pub fn import(draft: &mut Draft, root: &Node, dir: &Path) -> Result<()> {
    let poetry = find(root, "tool.poetry");
    let pixi = find(root, "tool.pixi");
    let name_node = find(root, "project.name").or(find(root, "tool.poetry.name"));
    let name = name_node.map(Node::string).transpose()?;
    let name = name.or_else(|| local::project_name(dir));

    let mut pythons = Vec::new();
    if let Some(project) = root.get("project") {
        pythons.extend(requires_python(project)?);
    }
    if let Some(poetry) = poetry {
        pythons.extend(poetry::python_range(poetry)?);
    }
    if let Some(pixi) = pixi {
        pixi::import_with(draft, pixi, dir, pythons)?;
    } else {
        let platform = &mut draft.platform;
        platform.choose_python_or_note(&pythons, pinned_python(dir), &mut draft.notes);
    }
    draft.name = name.as_ref().and_then(|name| name.parse().ok());

    let mut lists = Lists {
        root,
        dir,
        own_name: name.as_ref().map(PackageName::new),
        pending: Vec::new(),
    };
    lists.import(draft)?;
    if let Some(poetry) = poetry {
        let only_refines = find(root, "project.dependencies").is_some();
        poetry::import(draft, poetry, dir, only_refines)?;
    }
    import_pdm_sources(draft, root, dir)?;
    uv::import(draft, root, dir)?;

    if pixi.is_some() {
        // pixi ignores the project's requirement on a package that it takes from conda.
        let from_conda: BTreeSet<_> = draft.conda.keys().map(PackageName::new).collect();
        let is_needed =
            |name: &_, entry: &mut Table| has_source(entry) || !from_conda.contains(name);
        draft.pypi.retain(is_needed);
    } else if let Some(name) = name.filter(|_| is_package(root, dir)) {
        check_name(&name, &name_node.unwrap_or(root).span)?;
        draft.add_project(&name, dir, Table::new());
    }
    note_locks(draft, dir);
    Ok(())
}

/// Whether the tools would install the project itself, and not only what it needs.
fn is_package(root: &Node, dir: &Path) -> bool {
    let setting = |keys| flag(root, keys).ok().flatten();
    let stated = setting("tool.uv.package").or(setting("tool.poetry.package-mode"));
    let builders = ["build-system", "tool.poetry", "tool.setuptools"];
    let has_builder = builders.iter().any(|keys| find(root, keys).is_some());
    stated.unwrap_or(has_builder || dir.join("setup.py").is_file())
}

/// Imports the project's lists of requirements, which may include each other.
struct Lists<'a> {
    root: &'a Node,
    dir: &'a Path,
    own_name: Option<PackageName>,
    /// The extras and groups that are still to be imported.
    pending: Vec<(Part, PackageName)>,
}

impl<'a> Lists<'a> {
    fn import(&mut self, draft: &mut Draft) -> Result<()> {
        let root = self.root;
        self.import_lines(draft, items(root, "project.dependencies"))?;
        let files = [
            format!("{SETUPTOOLS}.dependencies.file"),
            format!("{HATCH}.files"),
            format!("{HATCH}.filename"),
        ];
        for keys in &files {
            self.import_files(draft, items(root, keys))?;
        }

        let is_dynamic = texts(root, "project.dynamic")?.contains(&"dependencies");
        let is_elsewhere = find(root, "tool.poetry.dependencies").is_some()
            || files.iter().any(|keys| find(root, keys).is_some());
        let is_legacy = root.get("project").is_none() && self.dir.join("setup.py").is_file();
        if (is_dynamic || is_legacy) && !is_elsewhere {
            draft.notes.say(
                "the project's requirements are known only to its build backend; `lock` finds them \
                 through the project's own entry in `[pypi]`",
            );
        }

        let parts = self.optional_parts()?;
        for (part, name, _) in &parts {
            if draft.selection.takes(*part, name) {
                self.pending.push((*part, name.clone()));
            }
        }
        let mut done = BTreeSet::new();
        while let Some(next) = self.pending.pop() {
            draft.selection.imply(&next.1);
            if !done.insert(next.clone()) {
                continue;
            }
            for (_, _, list) in parts.iter().filter(|it| it.0 == next.0 && it.1 == next.1) {
                match list {
                    List::Lines(lines) => self.import_lines(draft, lines)?,
                    List::Files(files) => self.import_files(draft, files)?,
                }
            }
        }
        Ok(())
    }

    fn optional_parts(&self) -> Result<Vec<(Part, PackageName, List<'a>)>> {
        let root = self.root;
        let mut parts = Vec::new();
        for (part, keys) in [
            (Part::Extra, "project.optional-dependencies"),
            (Part::Group, "dependency-groups"),
            (Part::Group, "tool.pdm.dev-dependencies"),
        ] {
            for Field { key, node, .. } in fields(root, keys)? {
                parts.push((part, PackageName::new(key), List::Lines(node.items())));
            }
        }
        if let Some(lines) = find(root, "tool.uv.dev-dependencies") {
            let list = List::Lines(lines.items());
            parts.push((Part::Group, PackageName::new("dev"), list));
        }
        for tool in [SETUPTOOLS, HATCH] {
            for Field { key, node, .. } in fields(root, &format!("{tool}.optional-dependencies"))? {
                let files = node.get("file").unwrap_or(node).items();
                parts.push((Part::Extra, PackageName::new(key), List::Files(files)));
            }
        }
        Ok(parts)
    }

    fn import_lines(&mut self, draft: &mut Draft, lines: &[Node]) -> Result<()> {
        for line in lines {
            if let Some(group) = text(line, "include-group")? {
                self.pending.push((Part::Group, PackageName::new(group)));
                continue;
            }
            let requirement = Requirement::of(line)?;
            let Some(entry) = requirement.entry(draft, self.dir) else {
                continue;
            };
            if Some(&requirement.name) == self.own_name.as_ref() {
                let extras = requirement.extras.iter().map(PackageName::new);
                self.pending.extend(extras.map(|name| (Part::Extra, name)));
            } else {
                draft.add_pypi(&requirement.name, entry);
            }
        }
        Ok(())
    }

    fn import_files(&self, draft: &mut Draft, files: &[Node]) -> Result<()> {
        for file in files {
            let path = self.dir.join(file.text()?);
            if path.is_file() {
                Reader::new(draft).import_file(&path, false)?;
            } else {
                let reason = "there is no such file; put it there, and run `init` again";
                let outcome = "left out the requirements in";
                draft.notes.group(outcome, file.text()?, reason);
            }
        }
        Ok(())
    }
}

/// The requirements of an extra or a group.
enum List<'a> {
    Lines(&'a [Node]),
    Files(&'a [Node]),
}

fn import_pdm_sources(draft: &mut Draft, root: &Node, dir: &Path) -> Result<()> {
    for source in items(root, "tool.pdm.source") {
        let index = IndexRef {
            name: text(source, "name")?,
            flat: text(source, "type")? == Some("find_links"),
            ..IndexRef::new(required(source, "url")?, dir)
        };
        let search = match index.name {
            Some("pypi") => Search::InsteadOfDefault,
            _ => Search::BesideDefault,
        };
        draft.indexes.search(index, search, &mut draft.notes);
    }
    Ok(())
}

fn note_locks(draft: &mut Draft, dir: &Path) {
    for (lock, reason) in [
        ("uv.lock", "give that file to `--from` to keep them"),
        ("pylock.toml", "give that file to `--from` to keep them"),
        (
            "poetry.lock",
            "import the output of `poetry export` to keep them",
        ),
        ("pdm.lock", "import the output of `pdm export` to keep them"),
    ] {
        if dir.join(lock).is_file() {
            draft.notes.group("left out the pins in", lock, reason);
        }
    }
}

//! Imports `[tool.uv]` in a `pyproject.toml`: indexes, sources, constraints and build settings.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use toml::Table;

use super::document::{fields, find, flag, items, read_pyproject, required, text, texts};
use super::pip_options::{NO_SUCH_SETTING, PRE_RELEASES};
use super::requirement::{Requirement, parse_marker, project_path, table_entry};
use super::uv_workspace::{Project, find_workspace, members};
use crate::base::{Error, Result};
use crate::context::project::init::draft::{ALL, Draft, entry_of, merge_entry};
use crate::context::project::init::indexes::{IndexRef, Search};
use crate::context::project::init::variables;
use crate::model::PackageName;
use crate::model::tree::{Field, Node};

/// Settings that change what uv would install, and that a manifest cannot express.
const LOST_SETTINGS: [&str; 6] = [
    "build-constraint-dependencies",
    "config-settings",
    "dependency-metadata",
    "exclude-dependencies",
    "exclude-newer",
    "resolution",
];

pub fn import(draft: &mut Draft, root: &Node, dir: &Path) -> Result<()> {
    let own = Project {
        root: root.clone(),
        dir: dir.to_owned(),
    };
    let workspace = find_workspace(&own)?.unwrap_or_else(|| own.clone());
    for project in [&own, &workspace] {
        if let Some(uv) = find(&project.root, "tool.uv") {
            check_conflicts(draft, uv)?;
            import_indexes(draft, uv, &project.dir)?;
        }
    }

    let mut sources = Sources {
        members: members(&workspace)?,
        workspace: &workspace,
        followed: BTreeSet::new(),
    };
    for name in Vec::from_iter(draft.pypi.keys().cloned()) {
        sources.apply(draft, &own, &name)?;
    }
    if let Some(uv) = find(&workspace.root, "tool.uv") {
        import_limits(draft, uv, &workspace.dir)?;
        import_build_settings(draft, uv)?;
    }
    Ok(())
}

/// Reads one `[[tool.uv.index]]`.
pub fn read_index<'a>(table: &'a Node, dir: &'a Path) -> Result<IndexRef<'a>> {
    Ok(IndexRef {
        location: required(table, "url")?,
        dir,
        name: text(table, "name")?,
        flat: text(table, "format")? == Some("flat"),
    })
}

fn import_indexes(draft: &mut Draft, uv: &Node, dir: &Path) -> Result<()> {
    let Draft { indexes, notes, .. } = draft;
    for table in items(uv, "index") {
        let search = match flag(table, "default")? {
            Some(true) => Search::InsteadOfDefault,
            _ => Search::BesideDefault,
        };
        if flag(table, "explicit")? != Some(true) {
            indexes.search(read_index(table, dir)?, search, notes);
        }
    }
    for (key, search) in [
        ("index-url", Search::InsteadOfDefault),
        ("extra-index-url", Search::BesideDefault),
        ("find-links", Search::BesideDefault),
    ] {
        for location in texts(uv, key)? {
            let mut index = IndexRef::new(location, dir);
            index.flat = key == "find-links";
            indexes.search(index, search, notes);
        }
    }
    Ok(())
}

/// Gives packages the sources that `[tool.uv.sources]` names for them.
struct Sources<'a> {
    workspace: &'a Project,
    members: Vec<(PackageName, PathBuf)>,
    /// The local projects whose own requirements have been looked at.
    followed: BTreeSet<PackageName>,
}

impl Sources<'_> {
    /// `project` is the one that requires the package. Its sources come before the workspace's.
    fn apply(&mut self, draft: &mut Draft, project: &Project, name: &PackageName) -> Result<()> {
        let (owner, source) = match source_of(draft, project, name)? {
            Some(source) => (project, source),
            None => match source_of(draft, self.workspace, name)? {
                Some(source) => (self.workspace, source),
                None => return Ok(()),
            },
        };

        if flag(source, "workspace")? == Some(true) {
            let entry = draft.pypi.remove(name).unwrap_or_default();
            let member = self.members.iter().find(|(member, _)| member == name);
            let dir = member.map_or(owner.dir.join(name.as_str()), |(_, dir)| dir.clone());
            draft.add_project(name, &dir, entry);
            return self.follow(draft, name, &dir);
        }
        if let Some(wanted) = text(source, "index")? {
            let index = self.index_named(wanted, project, source)?;
            let declared = draft.indexes.declare(index, &mut draft.notes);
            let entry = declared.map(|index| entry_of("index", index));
            draft.add_pypi(name, entry.unwrap_or_default());
            return Ok(());
        }

        match table_entry(draft, source, &owner.dir)? {
            Some(entry) => draft.add_pypi(name, entry),
            // The default index may have another package of that name.
            None => _ = draft.pypi.remove(name),
        }
        match project_path(source)? {
            Some(path) => self.follow(draft, name, &owner.dir.join(path)),
            None => Ok(()),
        }
    }

    /// A package's metadata does not say where its requirements come from, so those of a local
    /// project that have a source need entries too.
    fn follow(&mut self, draft: &mut Draft, name: &PackageName, dir: &Path) -> Result<()> {
        if !self.followed.insert(name.clone()) {
            return Ok(());
        }
        let Some(root) = read_pyproject(dir)? else {
            return Ok(());
        };
        let project = Project {
            root,
            dir: dir.to_owned(),
        };
        for line in items(&project.root, "project.dependencies") {
            let requirement = Requirement::of(line)?;
            if draft.platform.holds(&requirement.marker, &[]) {
                self.apply(draft, &project, &requirement.name)?;
            }
        }
        Ok(())
    }

    fn index_named<'p>(
        &'p self,
        wanted: &str,
        project: &'p Project,
        source: &Node,
    ) -> Result<IndexRef<'p>> {
        for project in [project, self.workspace] {
            for table in items(&project.root, "tool.uv.index") {
                if text(table, "name")? == Some(wanted) {
                    return read_index(table, &project.dir);
                }
            }
        }
        Err(source
            .error(format!("there is no index `{wanted}`"))
            .hint("add a `[[tool.uv.index]]` with that `name` and its `url`"))
    }
}

/// The first of the package's sources that is for the target, and for the chosen extras and groups.
fn source_of<'a>(
    draft: &Draft,
    project: &'a Project,
    name: &PackageName,
) -> Result<Option<&'a Node>> {
    let sources = fields(&project.root, "tool.uv.sources")?;
    let field = sources.iter().find(|field| name.is(&field.key));
    for source in field.map(|field| field.node.items()).unwrap_or_default() {
        let part = text(source, "extra")?.or(text(source, "group")?);
        let mut applies = part.is_none_or(|part| draft.selection.has(part));
        if let Some(marker) = source.get("marker") {
            let marker = parse_marker(marker.text()?, marker)?;
            applies &= draft.platform.holds(&marker, &draft.selection.as_extras());
        }
        if applies {
            return Ok(Some(source));
        }
    }
    Ok(None)
}

fn import_limits(draft: &mut Draft, uv: &Node, dir: &Path) -> Result<()> {
    for key in ["constraint-dependencies", "override-dependencies"] {
        for line in items(uv, key) {
            let requirement = Requirement::of(line)?;
            let Some(entry) = requirement.entry(draft, dir) else {
                continue;
            };
            if key == "override-dependencies" {
                if let Some(listed) = draft.pypi.get_mut(&requirement.name) {
                    listed.remove("version");
                }
                note_override(draft, &requirement.name);
            }
            merge_entry(
                draft.constraints.entry(requirement.name).or_default(),
                entry,
            );
        }
    }

    for key in LOST_SETTINGS.into_iter().filter(|it| uv.get(it).is_some()) {
        let subject = format!("tool.uv.{key}");
        draft.notes.left_out(&subject, NO_SUCH_SETTING);
    }
    for key in ["extra-build-dependencies", "no-build-isolation-package"] {
        if uv.get(key).is_some() {
            let reason = "a build gets the image's packages that it imports, and an entry's \
                          `build-requires` names any others";
            draft.notes.left_out(&format!("tool.uv.{key}"), reason);
        }
    }
    if uv.get("prerelease").is_some() {
        draft.notes.left_out("tool.uv.prerelease", PRE_RELEASES);
    }
    Ok(())
}

/// Refuses extras and groups that the `conflicts` of `[tool.uv]`, or of a lock, keep apart.
pub fn check_conflicts(draft: &Draft, table: &Node) -> Result<()> {
    for set in items(table, "conflicts") {
        let mut chosen = BTreeSet::new();
        for member in set.items() {
            let part = text(member, "extra")?.or(text(member, "group")?);
            chosen.extend(part.filter(|part| draft.selection.has(part)));
        }
        if let [one, other, ..] = Vec::from_iter(chosen)[..] {
            let message = format!("the file says that `{one}` and `{other}` conflict");
            return Err(Error::usage(message).hint("give `--with` only one of them"));
        }
    }
    Ok(())
}

pub fn note_override(draft: &mut Draft, name: &str) {
    let reason = "what other packages require of it holds here too, and may conflict";
    draft.notes.group("cannot override", name, reason);
}

pub fn import_build_settings(draft: &mut Draft, uv: &Node) -> Result<()> {
    let mut from_source = texts(uv, "no-binary-package")?;
    // The list is for all extras at once, so it must add no package.
    from_source.retain(|name| draft.pypi.contains_key(&PackageName::new(name)));
    from_source.extend((flag(uv, "no-binary")? == Some(true)).then_some(ALL));
    let names = from_source.iter().map(PackageName::new);
    draft.no_binary.extend(names);

    for Field { key, node, .. } in fields(uv, "config-settings-package")? {
        let settings = draft
            .build_settings
            .entry(PackageName::new(key))
            .or_default();
        settings.insert("config-settings".into(), node.to_toml());
    }
    for Field { key, node, .. } in fields(uv, "extra-build-variables")? {
        let mut env = Table::new();
        for variable in node.fields()? {
            let value = variables::convert(&variable.key, variable.node.text()?, &mut draft.notes);
            env.extend(value.map(|value| (variable.key.clone(), value.into())));
        }
        let settings = draft
            .build_settings
            .entry(PackageName::new(key))
            .or_default();
        settings.insert("env".into(), env.into());
    }
    Ok(())
}

//! Imports `pixi.toml`, and the same tables under `[tool.pixi]`.

use std::path::Path;

use super::conda_spec::{CondaSpec, version_and_build};
use super::document::{fields, find, flag, items, text, texts};
use super::pip_options::{NO_SUCH_SETTING, PRE_RELEASES};
use super::pixi_workspace::Workspace;
use super::requirement::{check_name, parse_marker, parse_range, project_path, table_entry};
use crate::base::Result;
use crate::context::project::init::draft::{ALL, Draft};
use crate::context::project::init::indexes::{IndexRef, Search};
use crate::context::project::init::local;
use crate::context::project::init::platform::PythonRange;
use crate::model::PackageName;
use crate::model::tree::{Field, Node, Value};
use crate::model::version::Release;

/// Outside `[package]`, pixi installs all three.
const CONDA_TABLES: [&str; 3] = ["dependencies", "host-dependencies", "build-dependencies"];
/// Settings that change what pixi would choose.
const SOLVER_SETTINGS: [&str; 3] = ["exclude-newer", "solve-strategy", "channel-priority"];

pub fn import(draft: &mut Draft, root: &Node, dir: &Path) -> Result<()> {
    import_with(draft, root, dir, Vec::new())
}

/// `pythons` is what the rest of the file requires of Python.
pub fn import_with(
    draft: &mut Draft,
    root: &Node,
    dir: &Path,
    pythons: Vec<PythonRange>,
) -> Result<()> {
    let workspace = Workspace::select(draft, root)?;
    if let Some(name) = workspace.settings.and_then(|it| it.get("name")) {
        draft.name = name.text()?.parse().ok();
    }
    for channel in workspace.channels()? {
        draft.channels.append(channel, dir, &mut draft.notes);
    }

    let specs = conda_specs(draft, &workspace, dir)?;
    let mut ranges: Vec<PythonRange> = pythons;
    let own = specs.iter().filter(|spec| spec.is_python());
    ranges.extend(own.map(CondaSpec::python_range));
    let notes = &mut draft.notes;
    draft.platform.choose_python_or_note(&ranges, None, notes);
    for spec in &specs {
        spec.add_to(draft, dir);
    }

    for field in workspace.entries(&["pypi-dependencies"])? {
        import_pypi(draft, field, dir)?;
    }
    for table in workspace.settings.iter().chain(&workspace.features) {
        import_pypi_options(draft, table, dir)?;
    }
    for field in workspace.entries(&["activation.env"])? {
        draft.set_variable(&field.key, field.node.text()?);
    }
    import_system_requirements(draft, &workspace)?;
    note_the_rest(draft, &workspace, dir)
}

fn conda_specs(draft: &mut Draft, workspace: &Workspace, dir: &Path) -> Result<Vec<CondaSpec>> {
    let mut specs = Vec::new();
    for field in workspace.entries(&CONDA_TABLES)? {
        // A workspace may depend on the package that it defines itself, which pixi would build.
        if matches!(text(&field.node, "path")?, Some("." | "./")) {
            for needed in fields(workspace.root, "package.run-dependencies")? {
                specs.extend(conda_spec(draft, workspace, needed)?);
            }
            if let Some(name) = local::project_name(dir) {
                draft.add_project(&name, dir, toml::Table::new());
                continue;
            }
        }
        specs.extend(conda_spec(draft, workspace, field)?);
    }

    for field in workspace.entries(&["constraints"])? {
        if specs.iter().any(|spec| spec.name == field.key) {
            specs.extend(conda_spec(draft, workspace, field)?);
        } else {
            draft.note_unused_constraint(&field.key);
        }
    }
    Ok(specs)
}

fn conda_spec(
    draft: &mut Draft,
    workspace: &Workspace,
    field: &Field,
) -> Result<Option<CondaSpec>> {
    let Field { key, node, .. } = field;
    if let Some(location) = text(node, "path")?
        .or(text(node, "url")?)
        .or(text(node, "git")?)
    {
        let spec = CondaSpec::of_file(location);
        if spec.is_none() {
            let reason = "envbuild builds no conda package; give a built one's `path` in `[conda]`";
            draft.notes.left_out(key, reason);
        }
        return Ok(spec);
    }

    let pool = workspace.settings.and_then(|it| it.get("dependencies"));
    let inherits = flag(node, "workspace")? == Some(true);
    let inherited = pool.and_then(|pool| pool.get(key)).filter(|_| inherits);
    let mut spec = CondaSpec {
        name: key.to_lowercase(),
        ..CondaSpec::default()
    };
    for node in inherited.into_iter().chain([node]) {
        if node.fields().is_err() {
            (spec.version, spec.build) = version_and_build(node.text()?);
        }
        if let Some(version) = text(node, "version")? {
            spec.version = version_and_build(version).0;
        }
        for (key, part) in [("build", &mut spec.build), ("channel", &mut spec.channel)] {
            if let Some(value) = text(node, key)? {
                value.clone_into(part);
            }
        }
    }
    let checked = spec.checked().map_err(|error| error.at(&node.span));
    checked.map(Some)
}

fn import_pypi(draft: &mut Draft, field: &Field, dir: &Path) -> Result<()> {
    let Field { key, node, .. } = field;
    check_name(key, &field.key_span)?;
    if let Some(marker) = node.get("env-markers")
        && !draft
            .platform
            .holds(&parse_marker(marker.text()?, marker)?, &[])
    {
        return Ok(());
    }
    let Some(mut entry) = table_entry(draft, node, dir)? else {
        return Ok(());
    };

    let version = node.get("version").or(node.text().is_ok().then_some(node));
    if let Some(version) = version.filter(|it| it.text().ok() != Some("*")) {
        let written = version.text()?.replace(' ', "");
        if !written.starts_with(|c: char| c.is_ascii_digit()) {
            parse_range(&written, version)?;
        }
        entry.insert("version".into(), written.into());
    }
    if let Some(url) = text(node, "index")?
        && let Some(name) = draft
            .indexes
            .declare(IndexRef::new(url, dir), &mut draft.notes)
    {
        entry.insert("index".into(), name.into());
    }

    match project_path(node)? {
        Some("." | "./") => draft.add_project(key, dir, entry),
        _ => draft.add_pypi(key, entry),
    }
    Ok(())
}

fn import_pypi_options(draft: &mut Draft, table: &Node, dir: &Path) -> Result<()> {
    for Field { key, node, .. } in fields(table, "pypi-options")? {
        let Draft { indexes, notes, .. } = draft;
        match (key.as_str(), &node.value) {
            ("index-url", _) => {
                let index = IndexRef::new(node.text()?, dir);
                indexes.search(index, Search::InsteadOfDefault, notes);
            }
            ("extra-index-urls" | "find-links", _) => {
                for item in node.items() {
                    let location = item.get("url").or(item.get("path")).unwrap_or(item);
                    let mut index = IndexRef::new(location.text()?, dir);
                    index.flat = key == "find-links";
                    indexes.search(index, Search::BesideDefault, notes);
                }
            }
            ("index-strategy", _) | (_, Value::Bool(false)) => {}
            ("no-binary", Value::Bool(true)) => _ = draft.no_binary.insert(PackageName::new(ALL)),
            ("no-binary", _) => {
                let names = texts(table, "pypi-options.no-binary")?;
                draft.no_binary.extend(names.iter().map(PackageName::new));
            }
            ("prerelease-mode", _) => notes.left_out(key, PRE_RELEASES),
            _ => notes.left_out(key, NO_SUCH_SETTING),
        }
    }
    Ok(())
}

/// They describe the machine, so a site file has the last word.
fn import_system_requirements(draft: &mut Draft, workspace: &Workspace) -> Result<()> {
    let features = workspace.features.iter();
    let tables = features.filter_map(|feature| feature.get("system-requirements"));
    let mut glibc = None;
    let mut cuda = None;
    for table in tables.chain(workspace.platform) {
        let libc = find(table, "libc.version").or(table.get("libc"));
        glibc = glibc.max(libc.or(table.get("glibc")).map(series).transpose()?);
        cuda = cuda.max(table.get("cuda").map(series).transpose()?);
    }

    let Some(site) = &draft.site else {
        // No package is built for a glibc before 2.17.
        draft.glibc = glibc.map(|glibc| glibc.max(Release::new(2, 17)));
        if let Some(cuda) = cuda {
            super::cuda::declare(draft, cuda);
        }
        return Ok(());
    };
    let is_too_old = glibc.is_some_and(|glibc| glibc > site.target.glibc);
    for (name, is_left_out) in [("glibc", is_too_old), ("cuda", cuda.is_some())] {
        if is_left_out {
            let reason = "the site file describes the machine";
            draft
                .notes
                .group("left out the requirement on", name, reason);
        }
    }
    Ok(())
}

/// Reads `12` or `12.4.1` as `12.0` or `12.4`.
fn series(node: &Node) -> Result<Release> {
    match node.text()?.parse::<u32>() {
        Ok(major) => Ok(Release::new(major.into(), 0)),
        Err(_) => node.parsed().map(Release::series),
    }
}

fn note_the_rest(draft: &mut Draft, workspace: &Workspace, dir: &Path) -> Result<()> {
    let notes = &mut draft.notes;
    for feature in &workspace.features {
        for layer in workspace.layers(feature) {
            for script in items(layer, "activation.scripts") {
                let reason = "put the variables that it sets in `[env]`";
                notes.group("left out the script", script.text()?, reason);
            }
        }
    }
    if !workspace.entries(&["tasks"])?.is_empty() {
        notes.left_out(
            "tasks",
            "one that tests the stack can be a `[[smoke.test]]`",
        );
    }
    for table in workspace.settings.iter().chain(&workspace.features) {
        for key in SOLVER_SETTINGS {
            if table
                .get(key)
                .is_some_and(|it| it.text().ok() != Some("strict"))
            {
                notes.left_out(key, NO_SUCH_SETTING);
            }
        }
    }
    if dir.join("pixi.lock").is_file() {
        notes.left_out("pixi.lock", "`envbuild lock` chooses the versions anew");
    }
    Ok(())
}

//! Recognises another tool's file, and has its reader add to the draft.
//!
//! | File | Reader |
//! |---|---|
//! | A requirements file | `requirements`, with `pip_options` |
//! | `environment.yml`, or a list from `conda list` | `conda` |
//! | `pyproject.toml` | `pyproject`, with `poetry`, `uv` and `pixi` for their tables |
//! | `pixi.toml` | `pixi` |
//! | `uv.lock`, `pylock.toml` | `uv_lock` and `pylock`, which share `locks` |
//!
//! `requirement` and `conda_spec` read one package's line, and `document` reads the files.

mod conda;
mod conda_spec;
mod cuda;
mod document;
mod locks;
mod pip_options;
mod pixi;
mod pixi_workspace;
mod poetry;
mod pylock;
mod pyproject;
mod requirement;
mod requirements;
mod uv;
mod uv_lock;
mod uv_workspace;
mod yaml_size;

use std::path::Path;
use std::sync::Arc;

use super::draft::Draft;
use crate::base::limits::{self, WRITTEN_BYTES};
use crate::base::span::SourceFile;
use crate::base::{Error, Result};
use crate::model::tree::Node;
use document::{find, read_file};

const FORMATS: &str = "give a requirements file, `environment.yml`, `pyproject.toml`, `pixi.toml`, \
                       `uv.lock`, `pylock.toml` or an image";

/// Files that are not read, and what to give in their place.
const OTHER_FILES: [(&str, &str); 8] = [
    (
        "conda-lock.yml",
        "the `environment.yml` that it was made from",
    ),
    (
        "pdm.lock",
        "the output of `pdm export`, or `pyproject.toml`",
    ),
    ("pipfile", "the output of `pipenv requirements`"),
    ("pipfile.lock", "the output of `pipenv requirements`"),
    ("pixi.lock", "the `pixi.toml` or `pyproject.toml` beside it"),
    (
        "poetry.lock",
        "the output of `poetry export`, or `pyproject.toml`",
    ),
    ("setup.cfg", "a requirements file with the line `.`"),
    ("setup.py", "a requirements file with the line `.`"),
];

pub fn import(draft: &mut Draft, path: &Path) -> Result<()> {
    let unknown = |what: &str| Error::usage(format!("`{}` {what}", path.display())).hint(FORMATS);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.to_lowercase();
    if path.is_dir() {
        return Err(unknown("is a directory"));
    }
    if let Some((_, instead)) = OTHER_FILES.iter().find(|(other, _)| *other == name) {
        return Err(unknown("cannot be imported").hint(format!("give {instead}")));
    }

    // The text decides where it can, since files are renamed, and pipes have no name.
    let file = read_file(path)?;
    let has_line = |start: &str| file.text.lines().any(|line| line.starts_with(start));
    let is_exported = file.text.contains(" --hash=sha256:");
    if file.text.contains('\0') {
        return Err(unknown("is not text"));
    } else if name.ends_with(".yml") || name.ends_with(".yaml") || has_line("dependencies:") {
        conda::import_environment(draft, &file)?;
    } else if has_line("[") || (name.ends_with(".toml") || name == "uv.lock") && !is_exported {
        if !import_toml(draft, &file)? {
            return Err(unknown("is a TOML file of another kind"));
        }
    } else if conda::is_package_list(&file.text) {
        conda::import_package_list(draft, &file)?;
    } else {
        requirements::import(draft, &file)?;
    }

    cuda::declare_if_needed(draft);
    draft.finish()?;
    if draft.pypi.is_empty() && draft.conda.is_empty() {
        draft.notes.say(format!("`{name}` names no package"));
    }
    Ok(())
}

/// Returns whether it is of a known kind.
fn import_toml(draft: &mut Draft, file: &Arc<SourceFile>) -> Result<bool> {
    let root = Node::parse(file)?;
    let dir = file.path.with_file_name("");
    let has = |key: &str| find(&root, key).is_some();
    let has_any = |keys: &[&str]| keys.iter().any(|key| has(key));

    if has_any(&["lock-version", "packages"]) {
        pylock::import(draft, &root, &dir)?;
    } else if has("version") && has_any(&["package", "requires-python"]) {
        uv_lock::import(draft, &root, &dir)?;
    } else if file.text.len() > WRITTEN_BYTES {
        let path = file.path.display();
        let limit = limits::size(WRITTEN_BYTES as u64);
        let message = format!("`{path}` is larger than {limit}, which is envbuild's limit");
        return Err(Error::usage(message).hint("check that it is the right file"));
    } else if has_any(&[
        "workspace.channels",
        "project.channels",
        "pypi-dependencies",
    ]) || file.path.ends_with("pixi.toml")
    {
        pixi::import(draft, &root, &dir)?;
    } else if has_any(&["project", "tool", "build-system", "dependency-groups"]) {
        pyproject::import(draft, &root, &dir)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

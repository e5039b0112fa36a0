//! Finds the projects of a uv workspace.

use std::path::{Path, PathBuf};

use super::document::{read_pyproject, texts};
use crate::base::Result;
use crate::base::wildcard::matches_wildcard;
use crate::context::project::init::local;
use crate::model::PackageName;
use crate::model::tree::Node;

/// A project and the directory of its `pyproject.toml`.
#[derive(Clone)]
pub struct Project {
    pub root: Node,
    pub dir: PathBuf,
}

/// The workspace that a project in a directory above declares, if this one is a member of it.
pub fn find_workspace(project: &Project) -> Result<Option<Project>> {
    let real_dir = |dir: &Path| Path::new(".").join(dir).canonicalize().ok();
    let own_dir = real_dir(&project.dir).unwrap_or_default();
    let mut dir = project.dir.clone();
    for _ in own_dir.ancestors().skip(1) {
        dir.push("..");
        // A file up there may be anyone's, so a fault in it is no concern of this import.
        if let Ok(Some(root)) = read_pyproject(&dir) {
            let above = Project { root, dir };
            let mut dirs = members(&above)?
                .into_iter()
                .filter_map(|it| real_dir(&it.1));
            return Ok(dirs.any(|dir| dir == own_dir).then_some(above));
        }
    }
    Ok(None)
}

/// The name and the directory of each project in a workspace.
pub fn members(workspace: &Project) -> Result<Vec<(PackageName, PathBuf)>> {
    let mut all = vec![workspace.dir.clone()];
    for pattern in texts(&workspace.root, "tool.uv.workspace.members")? {
        let mut dirs = vec![workspace.dir.clone()];
        for part in pattern.split('/').filter(|part| !matches!(*part, "" | ".")) {
            dirs = dirs.iter().flat_map(|dir| children(dir, part)).collect();
        }
        all.extend(dirs);
    }
    let named = |dir: PathBuf| Some((PackageName::new(local::project_name(&dir)?), dir));
    Ok(all.into_iter().filter_map(named).collect())
}

fn children(dir: &Path, pattern: &str) -> Vec<PathBuf> {
    if !pattern.contains('*') {
        return vec![dir.join(pattern)];
    }
    let entries = dir.join(".").read_dir().into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name());
    let matching = names.filter(|name| matches_wildcard(pattern, &name.to_string_lossy()));
    matching.map(|name| dir.join(name)).collect()
}

//! Which manifest a command means.

use std::path::{Path, PathBuf};

use super::{ENVIRONMENTS, Environment, STATE, root_of};
use crate::base::fs::{read_optional, read_user_file, with_suffix};
use crate::base::span::SourceFile;
use crate::base::spelling::nearest;
use crate::base::temp::write_atomic;
use crate::base::text::quoted;
use crate::base::{Error, Result};
use crate::model::manifest::Fragment;
use crate::model::report::Reporter;

const LAST_LOCKED: &str = "last-locked";

/// The manifest that `argument` names, or without one the manifest last locked in this project, or the only one.
pub fn find(argument: Option<&Path>, report: &dyn Reporter) -> Result<Environment> {
    let path = match argument {
        Some(argument) => named(argument).ok_or_else(|| not_found(argument))?,
        None => {
            let (path, why) = implied()?;
            report.status("Using", &format!("`{}`, {why}", path.display()));
            path
        }
    };
    Environment::load(&path)
}

/// Makes this the environment that later commands take by default.
pub fn remember(environment: &Environment) {
    let state = environment.root.join(STATE);
    let (file, name) = (
        state.join(LAST_LOCKED),
        environment
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy(),
    );
    let in_root = environment.path.with_file_name("") == environment.root;
    let relative = if in_root {
        name.into_owned()
    } else {
        format!("{ENVIRONMENTS}/{name}")
    };
    if read_optional(&file).ok().flatten().as_ref() != Some(&relative) {
        // In a project that is read-only, commands just need their argument.
        write_atomic(&state.join(".gitignore"), "*\n")
            .and_then(|()| write_atomic(&file, relative))
            .ok();
    }
}

pub(super) fn named(argument: &Path) -> Option<PathBuf> {
    let mut names = vec![with_suffix(argument, ".toml"), argument.to_owned()];
    if argument.components().count() == 1 {
        names.extend(
            names
                .clone()
                .iter()
                .map(|name| Path::new(ENVIRONMENTS).join(name)),
        );
    }
    names.into_iter().find(|path| path.is_file())
}

/// The manifests of the project that the current folder belongs to.
fn choices() -> Vec<PathBuf> {
    let root = root_of(Path::new(""));
    let mut found = Vec::new();
    for folder in [root.clone(), root.join(ENVIRONMENTS)] {
        for entry in folder.join(".").read_dir().into_iter().flatten().flatten() {
            let path = folder.join(entry.file_name());
            // A manifest with a syntax error is still a choice, so that the error gets shown.
            let describes = |text: String| match Fragment::parse(&SourceFile::new(&path, &text)) {
                Ok(fragment) => fragment.describes_environment(),
                Err(_) => text.contains("[environment]"),
            };
            let is_manifest =
                || read_user_file(&path).map_or(true, |text| text.is_some_and(describes));
            if path
                .extension()
                .is_some_and(|extension| extension == "toml")
                && is_manifest()
            {
                found.push(path);
            }
        }
    }
    found.sort();
    found
}

fn stems(paths: &[PathBuf]) -> Vec<String> {
    paths
        .iter()
        .filter_map(|path| Some(path.file_stem()?.to_string_lossy().into_owned()))
        .collect()
}

const START_HINT: &str =
    "write `NAME.toml` with `[environment]` and `python = \"3.11\"`, or give a manifest's path";

fn implied() -> Result<(PathBuf, &'static str)> {
    let root = root_of(Path::new(""));
    if let Ok(Some(last)) = read_optional(&root.join(STATE).join(LAST_LOCKED))
        && root.join(&last).is_file()
    {
        return Ok((root.join(last), "which was locked last"));
    }
    match choices().as_slice() {
        [] => Err(Error::usage("there is no manifest here or in `environments/`").hint(START_HINT)),
        [only] => Ok((only.clone(), "the only environment here")),
        several => Err(Error::usage(
            "there are several environments here, and none has been locked yet",
        )
        .hint(format!("name one: {}", quoted(stems(several), "or")))),
    }
}

fn not_found(argument: &Path) -> Error {
    let stems = stems(&choices());
    let wanted = argument.to_string_lossy();
    let hint = match nearest(
        wanted.trim_end_matches(".toml"),
        stems.iter().map(String::as_str),
    ) {
        Some(near) => format!("did you mean `{near}`?"),
        None if stems.is_empty() => START_HINT.to_owned(),
        None => format!("choose {}", quoted(&stems, "or")),
    };
    Error::usage(format!("there is no `{wanted}` here or in `environments/`")).hint(hint)
}

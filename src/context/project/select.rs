//! Decides which manifests a command means.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::extends::read_merged;
use super::layout::{ENVIRONMENTS_DIR, STATE_DIR, find_manifest, project_root, state_dir};
use crate::base::fs::{read_optional, read_user_file};
use crate::base::span::SourceFile;
use crate::base::spelling::nearest;
use crate::base::temp::write_atomic;
use crate::base::text::quoted;
use crate::base::{Error, IoContext, Result};
use crate::model::manifest::Fragment;
use crate::model::report::Reporter;

/// The state file that holds the default manifest's path, relative to the project's root.
const LAST_LOCKED: &str = "last-locked";

const NO_MANIFEST_HINT: &str =
    "write `NAME.toml` with `[environment]` and `python = \"3.11\"`, or give a manifest's path";

/// Loads the environment that `argument` names. The default is the one that was locked last in this
/// project, or else the only one.
pub fn find(argument: Option<&Path>, report: &dyn Reporter) -> Result<Environment> {
    let path = match argument {
        Some(argument) => find_manifest(argument).ok_or_else(|| not_found(argument))?,
        None => {
            let (path, reason) = default_manifest()?;
            report.status("Using", &format!("`{}`, {reason}", path.display()));
            path
        }
    };
    Environment::load(&path)
}

/// The manifest that a command with no argument would mean, if there is one.
pub fn default_path() -> Option<PathBuf> {
    default_manifest().ok().map(|(path, _)| path)
}

/// The manifests that `arguments` name, each once.
pub fn find_several(arguments: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut manifests = Vec::new();
    for argument in arguments {
        manifests.push(find_manifest(argument).ok_or_else(|| not_found(argument))?);
    }
    without_repeats(manifests)
}

/// The project's manifests, less those that exist only for others to extend.
pub fn all_environments() -> Result<Vec<PathBuf>> {
    let mut manifests = toml_files();
    manifests.retain(|path| is_manifest(path) || is_meant_as_manifest(path));
    let extended: BTreeSet<_> = manifests
        .iter()
        .flat_map(|path| extended_by(path))
        .collect();
    manifests.retain(|path| {
        let is_extended = path
            .canonicalize()
            .is_ok_and(|real| extended.contains(&real));
        // A file that cannot be read stays, so that the command shows its error.
        !is_extended || !read_merged(path).is_ok_and(|merged| !merged.names_python())
    });
    if manifests.is_empty() {
        return Err(no_manifest());
    }
    without_repeats(manifests)
}

/// The real paths of the files that a manifest extends directly.
fn extended_by(path: &Path) -> Vec<PathBuf> {
    let text = read_user_file(path).ok().flatten().unwrap_or_default();
    let Ok(fragment) = Fragment::parse(&SourceFile::new(path, &text)) else {
        return Vec::new();
    };
    let entries = fragment.extends.iter();
    entries
        .filter_map(|entry| entry.value.canonicalize().ok())
        .collect()
}

/// Drops a manifest that is named again. Two with one name in one project are an error, since each
/// would overwrite the other's lock and image.
fn without_repeats(manifests: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let real = |path: &Path| path.canonicalize().on("find", path);
    let mut by_name = BTreeMap::<_, PathBuf>::new();
    let mut kept = Vec::new();
    for path in manifests {
        let root = real(&project_root(&path.with_file_name("")).join("."))?;
        let name = root.join(path.file_stem().unwrap_or_default());
        match by_name.get(&name) {
            None => {
                by_name.insert(name, path.clone());
                kept.push(path);
            }
            Some(earlier) if real(earlier)? == real(&path)? => {}
            Some(earlier) => {
                let both = quoted([earlier.display(), path.display()], "and");
                let message = format!("{both} would share one lock and one image");
                return Err(Error::usage(message).hint("rename one of them"));
            }
        }
    }
    Ok(kept)
}

/// Makes this environment the default for later commands.
pub fn remember(environment: &Environment) {
    let name = environment.path.file_name().unwrap_or_default().display();
    let is_in_root = environment.path.with_file_name("") == environment.root;
    let relative_path = if is_in_root {
        name.to_string()
    } else {
        format!("{ENVIRONMENTS_DIR}/{name}")
    };
    if last_locked(&environment.root).as_ref() == Some(&relative_path) {
        return;
    }

    // Errors are ignored: in a read-only project, commands just need their argument.
    if let Ok(state_dir) = state_dir(&environment.root) {
        write_atomic(&state_dir.join(LAST_LOCKED), relative_path).ok();
    }
}

fn last_locked(root: &Path) -> Option<String> {
    read_optional(&root.join(STATE_DIR).join(LAST_LOCKED)).ok()?
}

/// The manifest for a command that names none, and the reason to show for that choice.
fn default_manifest() -> Result<(PathBuf, &'static str)> {
    let root = project_root(Path::new(""));
    if let Some(last) = last_locked(&root)
        && root.join(&last).is_file()
    {
        return Ok((root.join(last), "which was locked last"));
    }

    match all_manifests().as_slice() {
        [] => Err(no_manifest()),
        [only] => Ok((only.clone(), "the only environment here")),
        several => {
            let message = "there are several environments here, and none has been locked yet";
            let hint = format!("name one: {}", quoted(stems(several), "or"));
            Err(Error::usage(message).hint(hint))
        }
    }
}

/// The manifests of the project that the current directory belongs to.
fn all_manifests() -> Vec<PathBuf> {
    let mut manifests = toml_files();
    manifests.retain(|path| is_manifest(path));
    manifests
}

fn toml_files() -> Vec<PathBuf> {
    let root = project_root(Path::new(""));
    let mut files = Vec::new();
    for dir in [root.clone(), root.join(ENVIRONMENTS_DIR)] {
        // The root may be the empty path, which `read_dir` would reject.
        let entries = dir.join(".").read_dir().into_iter().flatten().flatten();
        let paths = entries.map(|entry| dir.join(entry.file_name()));
        files.extend(paths.filter(|path| path.extension().is_some_and(|it| it == "toml")));
    }
    files.sort();
    files
}

/// Whether the file has a table that only a manifest has, whatever is wrong with the rest. A run
/// over all environments must not pass because it overlooked one with a typing error.
fn is_meant_as_manifest(path: &Path) -> bool {
    let text = read_user_file(path).ok().flatten().unwrap_or_default();
    let mut headers = text
        .lines()
        .filter_map(|line| line.trim().strip_prefix('['));
    headers.any(|header| {
        let name = header.split([']', '.']).next().unwrap_or_default();
        matches!(name, "conda" | "pypi")
            || strsim::levenshtein(name, "environment") < 3 && name != "environments"
    })
}

/// Tells manifests from site files and other TOML files. A file that cannot be read, or a manifest
/// with a syntax error, counts too, so that loading it shows the user the error.
fn is_manifest(path: &Path) -> bool {
    let text = match read_user_file(path) {
        Ok(Some(text)) => text,
        Ok(None) => return false,
        Err(_) => return true,
    };
    match Fragment::parse(&SourceFile::new(path, &text)) {
        Ok(fragment) => fragment.describes_environment(),
        Err(_) => text.contains("[environment]"),
    }
}

fn stems(paths: &[PathBuf]) -> Vec<String> {
    let stems = paths.iter().filter_map(|path| path.file_stem());
    stems.map(|stem| stem.display().to_string()).collect()
}

fn no_manifest() -> Error {
    Error::usage("there is no manifest here or in `environments/`").hint(NO_MANIFEST_HINT)
}

fn not_found(argument: &Path) -> Error {
    let stems = stems(&all_manifests());
    let wanted = argument.to_string_lossy();
    let wanted_stem = wanted.trim_end_matches(".toml");
    let hint = match nearest(wanted_stem, stems.iter().map(String::as_str)) {
        Some(near) => format!("did you mean `{near}`?"),
        None if stems.is_empty() => NO_MANIFEST_HINT.to_owned(),
        None => format!("choose {}", quoted(&stems, "or")),
    };
    Error::usage(format!("there is no `{wanted}` here or in `environments/`")).hint(hint)
}

//! Finds the settings of the user and the site, and the cache directory.

use std::fs;
use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
use std::path::{Path, PathBuf};

use super::store::{LocalBucket, LocalDir};
use crate::base::fs::read_user_file;
use crate::base::process::path_variable;
use crate::base::span::SourceFile;
use crate::base::{Error, IoContext, Result};
use crate::model::config::{Config, SettingsFile};
use crate::model::report::Reporter;

/// A file that may hold any setting, for use in hints.
pub const CONFIG_FILE: &str = "~/.config/envbuild/config.d/sources.toml";

const MAIN_FILE: &str = "config.toml";
const SITE_VARIABLE: &str = "ENVBUILD_SITE_CONFIG";

/// envbuild's directory below an XDG base directory. The XDG rules ignore a relative path.
fn xdg_dir(variable: &str, default_in_home: &str) -> Option<PathBuf> {
    let base = match std::env::var_os(variable).map(PathBuf::from) {
        Some(path) if path.is_absolute() => path,
        _ => std::env::home_dir()?.join(default_in_home),
    };
    Some(base.join("envbuild"))
}

/// The absolute path of the cache: the `chosen` one, or the user's default. A user with no home
/// directory, as in many containers, gets one in the local directory.
pub fn cache_dir(chosen: Option<PathBuf>, local: &LocalDir) -> Result<PathBuf> {
    match chosen.or_else(|| xdg_dir("XDG_CACHE_HOME", ".cache")) {
        Some(dir) => std::path::absolute(&dir).on("find", &dir),
        None => local.dir(LocalBucket::DefaultCache),
    }
}

/// Reads the site's files and then the user's, each over those before it.
pub fn config(report: &dyn Reporter) -> Result<Config> {
    let mut config = Config::default();
    for path in [site_files()?, user_files(report)?].concat() {
        tracing::debug!("reading settings from `{}`", path.display());
        // Going on without a file could fetch a private package's name from a public index.
        let Some(text) = read_user_file(&path)? else {
            let message = format!("`{}` is a broken link or a directory", path.display());
            return Err(Error::usage(message).hint("make it a file of settings, or remove it"));
        };
        let kind = if user_dir().is_some_and(|dir| path == dir.join(MAIN_FILE)) {
            SettingsFile::Main
        } else {
            SettingsFile::Other
        };
        for ignored in config.apply(&SourceFile::new(path, &text), kind)? {
            report.warn(&ignored.to_string());
        }
    }
    Ok(config)
}

fn user_dir() -> Option<PathBuf> {
    xdg_dir("XDG_CONFIG_HOME", ".config")
}

fn site_files() -> Result<Vec<PathBuf>> {
    let Some(dir) = path_variable(SITE_VARIABLE) else {
        return Ok(Vec::new());
    };
    toml_files(&dir).map_err(|error| {
        error.into_usage().hint(format!(
            "set `{SITE_VARIABLE}` to the directory of the site's `*.toml` files, or unset it"
        ))
    })
}

/// `config.toml`, and then the files in `config.d`.
fn user_files(report: &dyn Reporter) -> Result<Vec<PathBuf>> {
    let Some(dir) = user_dir() else {
        return Ok(Vec::new());
    };
    let mut files = Vec::new();
    let main_file = dir.join(MAIN_FILE);
    match main_file.symlink_metadata() {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => {}
        // Some compute nodes and containers have a home directory that cannot be entered.
        Err(cause) if cause.kind() == PermissionDenied => {
            report.warn(&format!(
                "any settings in `{}` are not used: {cause}; `XDG_CONFIG_HOME` moves them",
                dir.display()
            ));
        }
        _ => files.push(main_file),
    }

    let more = dir.join("config.d");
    if more.symlink_metadata().is_ok() {
        files.extend(toml_files(&more)?);
    }
    Ok(files)
}

/// What a shell's `*.toml` gives: sorted by name, and without the hidden files that editors leave.
fn toml_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).on("read", dir)? {
        let name = entry.on("read", dir)?.file_name();
        let bytes = name.as_encoded_bytes();
        if bytes.ends_with(b".toml") && !bytes.starts_with(b".") {
            files.push(dir.join(name));
        }
    }
    files.sort();
    Ok(files)
}

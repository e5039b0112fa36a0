//! Finds the user's configuration and cache directory.

use std::path::PathBuf;

use crate::base::fs::read_user_file;
use crate::base::span::SourceFile;
use crate::base::{Error, IoContext, Result};
use crate::model::config::Config;

/// Where messages tell the user to put addresses.
pub const CONFIG_FILE: &str = "~/.config/envbuild/config.toml";

/// The user's folder for one purpose, by the XDG rules.
fn user_dir(variable: &str, in_home: &str) -> Option<PathBuf> {
    let chosen = std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    Some(
        chosen
            .or_else(|| Some(std::env::home_dir()?.join(in_home)))?
            .join("envbuild"),
    )
}

/// The absolute path of the cache: the `chosen` one, or the user's default.
pub fn cache_dir(chosen: Option<PathBuf>) -> Result<PathBuf> {
    let dir = chosen
        .or_else(|| user_dir("XDG_CACHE_HOME", ".cache"))
        .ok_or_else(|| {
            Error::usage("there is no home folder for the cache")
                .hint("set `ENVBUILD_CACHE_DIR` or `--cache-dir`")
        })?;
    std::path::absolute(&dir).on("find", &dir)
}

/// The user's `config.toml`, or the defaults if there is none.
pub fn config() -> Result<Config> {
    // A home that cannot be entered, as on some compute nodes, counts as having no configuration.
    if let Some(path) = user_dir("XDG_CONFIG_HOME", ".config").map(|dir| dir.join("config.toml"))
        && path.exists()
        && let Some(text) = read_user_file(&path)?
    {
        return Config::parse(&SourceFile::new(path, &text));
    }
    Ok(Config::default())
}

//! Finds the user's configuration and cache directory.

use std::path::PathBuf;

use crate::base::fs::read_user_file;
use crate::base::span::SourceFile;
use crate::base::{Error, IoContext, Result};
use crate::model::config::Config;

/// The configuration file's usual path, for use in hints.
pub const CONFIG_FILE: &str = "~/.config/envbuild/config.toml";

/// envbuild's directory below an XDG base directory. The XDG rules ignore a relative path.
fn xdg_dir(variable: &str, default_in_home: &str) -> Option<PathBuf> {
    let base = match std::env::var_os(variable).map(PathBuf::from) {
        Some(path) if path.is_absolute() => path,
        _ => std::env::home_dir()?.join(default_in_home),
    };
    Some(base.join("envbuild"))
}

/// The absolute path of the cache: the `chosen` one, or the user's default.
pub fn cache_dir(chosen: Option<PathBuf>) -> Result<PathBuf> {
    let Some(dir) = chosen.or_else(|| xdg_dir("XDG_CACHE_HOME", ".cache")) else {
        return Err(Error::usage("there is no home directory for the cache")
            .hint("set `ENVBUILD_CACHE_DIR` or `--cache-dir`"));
    };
    std::path::absolute(&dir).on("find", &dir)
}

/// The user's `config.toml`, or the defaults if there is none.
pub fn config() -> Result<Config> {
    let path = xdg_dir("XDG_CONFIG_HOME", ".config").map(|dir| dir.join("config.toml"));
    // On some compute nodes the home directory cannot be entered. `exists` is false there, whereas
    // reading the file would be an error.
    if let Some(path) = path
        && path.exists()
        && let Some(text) = read_user_file(&path)?
    {
        return Config::parse(&SourceFile::new(path, &text));
    }
    Ok(Config::default())
}

//! Finds a registry's user and password in the files and helpers that Docker, Podman and oras use.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;

use crate::base::process::path_variable;

/// This has neither `Debug` nor `Display`, so that it cannot get into a message.
pub struct Credentials {
    pub user: String,
    pub password: String,
}

/// The credentials for a repository, from the first file that has any.
pub fn find(host: &str, repository: &str) -> Option<Credentials> {
    auth_files()
        .iter()
        .find_map(|path| from_file(path, host, repository))
}

/// The files to search, in order of precedence.
fn auth_files() -> Vec<PathBuf> {
    let in_home = |name| std::env::home_dir().map(|home| home.join(name));
    let runtime_dir = path_variable("XDG_RUNTIME_DIR");
    let config_dir = path_variable("XDG_CONFIG_HOME").or(in_home(".config"));
    let docker_dir = path_variable("DOCKER_CONFIG").or(in_home(".docker"));
    let files = [
        path_variable("REGISTRY_AUTH_FILE"),
        runtime_dir.map(|dir| dir.join("containers/auth.json")),
        config_dir.map(|dir| dir.join("containers/auth.json")),
        docker_dir.map(|dir| dir.join("config.json")),
    ];
    files.into_iter().flatten().collect()
}

/// Tries the file's helper for this host, then its own entries, then its helper for all hosts.
fn from_file(path: &Path, host: &str, repository: &str) -> Option<Credentials> {
    let file: Value = serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
    let ask = |helper: &Value| from_helper(helper.as_str()?, host);
    ask(&file["credHelpers"][host])
        .or_else(|| from_best_entry(&file["auths"], host, repository))
        .or_else(|| ask(&file["credsStore"]))
}

/// Runs `docker-credential-HELPER get`, which reads a host's name and prints JSON.
fn from_helper(helper: &str, host: &str) -> Option<Credentials> {
    let mut child = Command::new(format!("docker-credential-{helper}"))
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(host.as_bytes()).ok();
    }

    let output = child.wait_with_output().ok()?;
    let reply: Value = serde_json::from_slice(&output.stdout).ok()?;
    Some(Credentials {
        user: reply["Username"].as_str()?.to_owned(),
        password: reply["Secret"].as_str()?.to_owned(),
    })
}

/// An entry may be for a whole host or for a path on it, and the longest match wins.
fn from_best_entry(entries: &Value, host: &str, repository: &str) -> Option<Credentials> {
    let wanted = format!("{host}/{repository}/");
    let mut matches = Vec::new();
    for (key, entry) in entries.as_object()? {
        let scope = scope_of(key);
        if wanted.starts_with(&format!("{scope}/"))
            && let Some(credentials) = from_entry(entry)
        {
            matches.push((scope.len(), credentials));
        }
    }
    let (_, credentials) = matches.into_iter().max_by_key(|(length, _)| *length)?;
    Some(credentials)
}

/// Reduces an entry's key, which may be a URL such as `https://HOST/v1/`, to a host and a path.
fn scope_of(key: &str) -> &str {
    let without_scheme = key.rsplit("://").next().unwrap_or(key);
    without_scheme
        .trim_end_matches('/')
        .trim_end_matches("/v1")
        .trim_end_matches("/v2")
}

/// An entry holds either `USER:PASSWORD` in base64, or the two as separate fields.
fn from_entry(entry: &Value) -> Option<Credentials> {
    let encoded = || {
        let bytes = BASE64.decode(entry["auth"].as_str()?).ok()?;
        String::from_utf8(bytes).ok()
    };
    let separate = || {
        let user = entry["username"].as_str()?;
        let password = entry["password"].as_str()?;
        Some(format!("{user}:{password}"))
    };

    let pair = encoded().or_else(separate)?;
    let (user, password) = pair.split_once(':')?;
    Some(Credentials {
        user: user.to_owned(),
        password: password.to_owned(),
    })
}

//! A registry's user and password, from the files and helpers that Docker, Podman and oras use.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::Engine;
use serde_json::Value;

use crate::base::process::path_variable;

/// It has no `Debug` and no `Display`, so that it cannot get into a message.
#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

/// In order of precedence.
fn files() -> Vec<PathBuf> {
    let in_home = |name| std::env::home_dir().map(|home| home.join(name));
    let files = [
        path_variable("REGISTRY_AUTH_FILE"),
        path_variable("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        path_variable("XDG_CONFIG_HOME")
            .or(in_home(".config"))
            .map(|folder| folder.join("containers/auth.json")),
        path_variable("DOCKER_CONFIG")
            .or(in_home(".docker"))
            .map(|folder| folder.join("config.json")),
    ];
    files.into_iter().flatten().collect()
}

fn from_helper(helper: &str, host: &str) -> Option<Login> {
    let mut command = Command::new(format!("docker-credential-{helper}"));
    let mut child = command
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    child
        .stdin
        .take()
        .map(|mut stdin| stdin.write_all(host.as_bytes()));
    let answer: Value = serde_json::from_slice(&child.wait_with_output().ok()?.stdout).ok()?;
    Some(Login {
        user: answer["Username"].as_str()?.to_owned(),
        password: answer["Secret"].as_str()?.to_owned(),
    })
}

fn from_entry(entry: &Value) -> Option<Login> {
    let plain = || {
        Some(format!(
            "{}:{}",
            entry["username"].as_str()?,
            entry["password"].as_str()?
        ))
    };
    let encoded = || {
        String::from_utf8(
            base64::engine::general_purpose::STANDARD
                .decode(entry["auth"].as_str()?)
                .ok()?,
        )
        .ok()
    };
    let both = encoded().or_else(plain)?;
    both.split_once(':').map(|(user, password)| Login {
        user: user.to_owned(),
        password: password.to_owned(),
    })
}

/// An entry may be for a host or for a part of it; the longest that fits counts.
pub fn find(host: &str, repository: &str) -> Option<Login> {
    let place = format!("{host}/{repository}/");
    files().into_iter().find_map(|path| {
        let file: Value = serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
        let fit = |key: &str| {
            let key = key
                .rsplit("://")
                .next()?
                .trim_end_matches('/')
                .trim_end_matches("/v1")
                .trim_end_matches("/v2");
            place.starts_with(&format!("{key}/")).then_some(key.len())
        };
        let entries = file["auths"].as_object().into_iter().flatten();
        let stored = entries
            .filter_map(|(key, entry)| Some((fit(key)?, from_entry(entry)?)))
            .max_by_key(|(fit, _)| *fit);
        let helped = |helper: &Value| from_helper(helper.as_str()?, host);
        helped(&file["credHelpers"][host])
            .or(stored.map(|(_, login)| login))
            .or_else(|| helped(&file["credsStore"]))
    })
}

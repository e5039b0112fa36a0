//! Finds a registry's login in the files and helpers that Docker, Podman and oras use.

use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

pub use docker_credential::DockerCredential as Login;
use docker_credential::{CredentialRetrievalError, get_credential_from_reader};
use oci_spec::distribution::Reference;
use serde_json::Value;

use crate::base::Result;
use crate::base::fs::read_user_file;
use crate::base::process::path_variable;
use crate::base::text::tail;
use crate::base::threads::cannot_start_thread;
use crate::context::net::timeout;

/// The result of a search. It has no `Debug`, so that a password cannot get into a message.
#[derive(Default)]
pub struct Credentials {
    pub login: Option<Login>,
    /// What went wrong with a file or a helper. It matters only if the registry then refuses.
    pub problem: Option<String>,
}

/// The host that serves a registry's API, which for Docker Hub is not the one that people write.
pub fn api_host(host: &str) -> String {
    let reference = Reference::with_tag(host.to_owned(), String::new(), String::new());
    reference.resolve_registry().to_owned()
}

/// The login for a repository, from the first file that has one.
pub fn find(host: &str, repository: &str) -> Result<Credentials> {
    let mut found = Credentials::default();
    for path in auth_files() {
        match from_file(&path, host, repository)? {
            Ok(None) => {}
            Ok(login) => return Ok(Credentials { login, ..found }),
            Err(problem) => found.problem = Some(format!("`{}` {problem}", path.display())),
        }
    }
    Ok(found)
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

/// The inner error completes a sentence that starts with the file's name.
fn from_file(path: &Path, host: &str, repository: &str) -> Result<Result<Option<Login>, String>> {
    let Ok(Some(text)) = read_user_file(path) else {
        return Ok(Ok(None));
    };
    let Ok(mut file) = serde_json::from_str::<Value>(&text) else {
        return Ok(Err("is not JSON".to_owned()));
    };
    // Docker leaves an empty `auth` in an entry whose secret a helper has.
    let entries = file.get_mut("auths").and_then(Value::as_object_mut);
    for entry in entries.into_iter().flat_map(|all| all.values_mut()) {
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|_, value| value != "");
        }
    }
    let key = key_for(&file, host, repository);
    let helper = file["credHelpers"][&key]
        .as_str()
        .or(file["credsStore"].as_str());
    let helper = format!(
        "names `docker-credential-{}`, which",
        helper.unwrap_or_default()
    );

    // A helper may wait for a password that nobody is there to type.
    let (sender, receiver) = mpsc::channel();
    let ask = move || {
        let found = get_credential_from_reader(Cursor::new(file.to_string()), &key);
        sender.send(found).ok();
    };
    std::thread::Builder::new()
        .spawn(ask)
        .map_err(cannot_start_thread)?;
    Ok(match receiver.recv_timeout(timeout()?) {
        Ok(Ok(login)) => Ok(Some(login)),
        Ok(Err(CredentialRetrievalError::NoCredentialConfigured)) => Ok(None),
        Ok(Err(CredentialRetrievalError::HelperFailure { stdout, stderr, .. })) => Err(format!(
            "{helper} says: {}",
            tail((stdout + &stderr).trim(), 1)
        )),
        Ok(Err(CredentialRetrievalError::HelperCommunicationError)) => {
            Err(format!("{helper} is not on `PATH`, or stops at once"))
        }
        Ok(Err(CredentialRetrievalError::MalformedHelperResponse)) => {
            Err(format!("{helper} prints no login"))
        }
        Ok(Err(cause)) => Err(format!("gives no login: {cause}")),
        Err(_) => Err(format!("{helper} does not answer")),
    })
}

/// The name under which a file has the login: that of a helper for the host, or else of the entry
/// that matches most of the repository's path.
fn key_for(file: &Value, host: &str, repository: &str) -> String {
    let api = api_host(host);
    let wanted = format!("{api}/{repository}/");
    let best_in = |table: &str| {
        let keys = file[table].as_object()?.keys();
        keys.filter(|key| wanted.starts_with(&scope_of(key)))
            .max_by_key(|key| scope_of(key).len())
    };
    match best_in("credHelpers").or_else(|| best_in("auths")) {
        Some(key) => key.clone(),
        // Docker files its own registry's login under the URL of an old API.
        None if api != host => format!("https://{api}/v1/"),
        None => api,
    }
}

/// Reduces a key, which may be a URL such as `https://HOST/v1/`, to `HOST/` or `HOST/PATH/`.
fn scope_of(key: &str) -> String {
    let without_scheme = key.rsplit("://").next().unwrap_or(key);
    let scope = without_scheme
        .trim_end_matches('/')
        .trim_end_matches("/v1")
        .trim_end_matches("/v2");
    match scope.split_once('/') {
        Some((host, path)) => format!("{}/{path}/", api_host(host)),
        None => format!("{}/", api_host(scope)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_most_exact_key_is_chosen() {
        let auths =
            json!({ "https://a.example/v1/": {}, "a.example/team": {}, "a.example/te": {} });
        let file = json!({ "auths": auths, "credHelpers": { "b.example": "cloud" } });
        assert_eq!(key_for(&file, "a.example", "team/x"), "a.example/team");
        assert_eq!(key_for(&file, "a.example", "tea"), "https://a.example/v1/");
        assert_eq!(key_for(&file, "b.example", "x"), "b.example");
        assert_eq!(key_for(&file, "a.example:5000", "x"), "a.example:5000");
    }

    #[test]
    fn docker_hub_has_its_login_under_another_name() {
        let reference: Reference = "team/image".parse().unwrap();
        let (hub, api) = (reference.registry(), reference.resolve_registry());
        assert_ne!(api_host(hub), hub);

        let docker = format!("https://{api}/v1/");
        for key in [docker.as_str(), hub] {
            let file = json!({ "auths": { key: {} } });
            assert_eq!(key_for(&file, hub, "team/image"), key);
        }
        assert_eq!(key_for(&json!({}), hub, "team/image"), docker);
    }
}

//! Rewrites the paths and URLs of an imported file for the manifest.

use std::path::{Component, Path, PathBuf};

use url::Url;

use super::notes::Notes;
use crate::base::secrets::{holds_credentials, redact};

/// How many indexes are kept, and likewise channels. A real file has a handful.
const MOST_SOURCES: usize = 64;

/// Whether there is room for one more index or channel after `count` of them.
pub fn has_room(count: usize, notes: &mut Notes) -> bool {
    if count >= MOST_SOURCES {
        notes.say(format!(
            "left out the indexes or channels after the first {MOST_SOURCES}, which is envbuild's \
             limit"
        ));
    }
    count < MOST_SOURCES
}

/// Rewrites a path that starts from the current directory so that it works from `dir`.
pub fn path_from(dir: &Path, path: &Path) -> String {
    let dir = dir.strip_prefix(".").unwrap_or(dir);
    let is_below_current_dir = dir
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    let path = if path.starts_with("~") {
        path.to_owned()
    } else if is_below_current_dir {
        let way_back: PathBuf = dir.components().map(|_| "..").collect();
        way_back.join(path).components().collect()
    } else {
        let path = Path::new(".").join(path);
        std::path::absolute(&path).unwrap_or(path)
    };

    if path.as_os_str().is_empty() {
        ".".to_owned()
    } else {
        path.display().to_string()
    }
}

/// The path that a file in `dir` means by `text`, or `None` if that is a remote URL.
pub fn local_path(dir: &Path, text: &str) -> Option<PathBuf> {
    // PDM and Hatch have their own words for the project's directory.
    let roots = ["file:///${PROJECT_ROOT}", "{root:uri}"];
    if let Some(rest) = roots.iter().find_map(|root| text.strip_prefix(root)) {
        return local_path(dir, &format!(".{rest}"));
    }
    if text.starts_with("file:/") {
        return Url::parse(text).ok()?.to_file_path().ok();
    }

    let text = text.strip_prefix("file:").unwrap_or(text);
    if text.contains("://") || text.starts_with("git+") {
        None
    } else if text.starts_with('~') {
        Some(text.into())
    } else {
        Some(dir.join(text).components().collect())
    }
}

/// The URL without its login and its secret parameters. `None` if it cannot be used without them,
/// or without the variables that pip or conda would expand in it.
pub fn public_url(url: &str, notes: &mut Notes) -> Option<String> {
    let hidden = redact(url).replace("://***@", "://");
    let public = match hidden.split_once('?') {
        Some((start, query)) if query.contains("=***") => start,
        _ => &hidden,
    };
    if holds_credentials(public) {
        notes.say("left out a URL whose credentials cannot be told from its address");
        return None;
    }
    if public.contains('$') {
        let reason = "a manifest expands no variables, so write the address in full";
        notes.left_out(public, reason);
        return None;
    }
    if public != url {
        note_credentials(public, notes);
    }
    Some(public.to_owned())
}

pub fn note_credentials(public_url: &str, notes: &mut Notes) {
    let reason = "put them in `~/.netrc`, since a manifest is shared";
    notes.group("left out the credentials of", public_url, reason);
}

/// A name for an index or a channel that is made from `wanted`, and for which `is_taken` is false.
pub fn free_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let plain = wanted.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let stem = match plain.trim_matches('-') {
        "" => "ours".to_owned(),
        stem => stem.to_owned(),
    };

    let mut name = stem.clone();
    let mut number = 1;
    while is_taken(&name) {
        number += 1;
        name = format!("{stem}-{number}");
    }
    name
}

/// Like [`path_from`], for a key that takes a URL too, and so needs a path to look like one.
pub fn url_or_path_from(dir: &Path, path: &Path) -> String {
    let text = path_from(dir, path);
    if text.starts_with(['/', '.', '~']) {
        text
    } else {
        format!("./{text}")
    }
}

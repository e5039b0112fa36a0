//! Recognises git's URLs and commit hashes.

/// Whether `url` is `https://host/repo` or `host:repo`, rather than a local path. As in git, a
/// colon counts only if no slash comes before it.
pub fn is_remote(url: &str) -> bool {
    url.split_once(':')
        .is_some_and(|(start, _)| start != "file" && !start.contains('/'))
}

/// Whether the text is a full commit hash, in SHA-1 or SHA-256.
pub fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether the text could be a commit hash, either full or abbreviated as git does by default.
pub fn is_short_commit(text: &str) -> bool {
    text.len() >= 7 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Compares two commit hashes, either of which may be abbreviated.
pub fn is_same_commit(one: &str, other: &str) -> bool {
    one.bytes()
        .zip(other.bytes())
        .all(|(one, other)| one.eq_ignore_ascii_case(&other))
}

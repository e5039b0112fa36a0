//! Finds and hides the credentials in addresses.

use std::sync::LazyLock;

use regex::Regex;
use url::Url;

/// Parts of the names under which a query carries a secret.
const SECRET_KEYS: [&str; 8] = [
    "token",
    "signature",
    "secret",
    "passw",
    "credential",
    "apikey",
    "api_key",
    "accesskey",
];

/// Hides the user, the password and any token in the query of every address in `text`.
pub fn redact(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (address, after) = part.split_at(part.find(char::is_whitespace).unwrap_or(part.len()));
        // For ssh a user is no secret, and mostly `git`.
        let is_secret = |at: &usize| !clean.ends_with("ssh") || address[..*at].contains(':');
        let (login, rest) = login_end(address)
            .filter(is_secret)
            .map_or(("", address), |at| ("***", &address[at..]));
        clean.extend(["://", login, &without_tokens(rest), after]);
    }
    clean
}

/// Like `redact`, and also hides the token that conda's servers take in a path: `HOST/t/TOKEN/`.
///
/// Other servers have such paths with nothing secret in them, so this is for showing URLs, and
/// never for refusing one.
pub fn redact_with_conda_tokens(text: &str) -> String {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(://[^/\s]+/t/)[^/\s]+/").expect("the pattern is valid"));
    TOKEN.replace_all(&redact(text), "${1}***/").into_owned()
}

pub fn holds_credentials(text: &str) -> bool {
    // A parser takes a space in a login, where `redact` takes the address to end.
    let has_login = |url: Url| {
        url.password().is_some() || (url.scheme().starts_with("http") && url.username() != "")
    };
    redact(text) != text || Url::parse(text.trim_start_matches("git+")).is_ok_and(has_login)
}

/// Where the `@` after a user and password is.
fn login_end(address: &str) -> Option<usize> {
    let authority = address.split('/').next().unwrap_or_default();
    // What looks like a port and is none is the start of a password with a slash in it.
    let is_cut = !authority.starts_with('[')
        && authority
            .split_once(':')
            .is_some_and(|(_, port)| !port.bytes().all(|byte| byte.is_ascii_digit()));
    authority
        .rfind('@')
        .or_else(|| address.rfind('@').filter(|_| is_cut))
}

fn without_tokens(address: &str) -> String {
    let Some((start, query)) = address.split_once('?') else {
        return address.to_owned();
    };
    let is_secret = |key: &str| {
        key == "sig"
            || SECRET_KEYS
                .iter()
                .any(|part| key.to_lowercase().contains(part))
    };
    let pairs = query.split('&').map(|pair| match pair.split_once('=') {
        Some((key, value)) if is_secret(key) => {
            format!(
                "{key}=***{}",
                &value[value.find(['"', '\'', '`', ')']).unwrap_or(value.len())..]
            )
        }
        _ => pair.to_owned(),
    });
    format!("{start}?{}", pairs.collect::<Vec<_>>().join("&"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_hidden() {
        for (text, shown) in [
            (
                "at https://me:p@ss@example.org/a@b and",
                "at https://***@example.org/a@b and",
            ),
            (
                "https://me:pa/ss@example.org/a",
                "https://***@example.org/a",
            ),
            (
                "`https://example.org/a?v=1&X-Amz-Signature=f00`",
                "`https://example.org/a?v=1&X-Amz-Signature=***`",
            ),
            ("ssh://me:pass@example.org", "ssh://***@example.org"),
        ] {
            assert_eq!(redact(text), shown);
        }
    }

    #[test]
    fn a_conda_token_is_hidden_and_not_refused() {
        let text = "https://example.org/t/abc/channel/ file:///t/abc/";
        assert_eq!(
            redact_with_conda_tokens(text),
            "https://example.org/t/***/channel/ file:///t/abc/"
        );
        assert!(!holds_credentials(text));
    }

    #[test]
    fn the_rest_is_kept() {
        for text in [
            "http://example.org:80/x@y?v=1",
            "git+ssh://git@example.org/a",
            "http://[::1]/a@b",
            "file:///a@b",
        ] {
            assert!(!holds_credentials(text), "{text}");
        }
    }
}

//! Detects and redacts the credentials in URLs.

use std::sync::LazyLock;

use regex::Regex;
use url::Url;

/// A query parameter is a secret if its name contains one of these.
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

/// Hides the user, the password and any secret query parameter of every URL in `text`.
pub fn redact(text: &str) -> String {
    let mut parts = text.split("://");
    let mut redacted = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let url_end = part.find(char::is_whitespace).unwrap_or(part.len());
        let (mut url, after) = part.split_at(url_end);
        let is_ssh = redacted.ends_with("ssh");
        redacted.push_str("://");

        // An ssh user without a password is not a secret, and is usually just `git`.
        if let Some(at) = login_end(url)
            && (!is_ssh || url[..at].contains(':'))
        {
            redacted.push_str("***");
            url = &url[at..];
        }
        redacted.push_str(&redact_query(url));
        redacted.push_str(after);
    }
    redacted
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

/// Whether `text` contains a URL with a login or a secret query parameter.
pub fn holds_credentials(text: &str) -> bool {
    // A URL parser accepts a space in a login, whereas `redact` takes a space to end the URL.
    let has_login = |url: Url| {
        url.password().is_some() || (url.scheme().starts_with("http") && url.username() != "")
    };
    redact(text) != text || Url::parse(text.trim_start_matches("git+")).is_ok_and(has_login)
}

/// The position of the `@` that ends the login, in a URL without its scheme.
fn login_end(url: &str) -> Option<usize> {
    let authority = url.split('/').next().unwrap_or_default();
    if let Some(at) = authority.rfind('@') {
        return Some(at);
    }

    // A "port" that is not a number is the start of a password that contains a slash.
    let is_ipv6 = authority.starts_with('[');
    let (_, port) = authority.split_once(':')?;
    if is_ipv6 || port.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    url.rfind('@')
}

fn redact_query(url: &str) -> String {
    let Some((start, query)) = url.split_once('?') else {
        return url.to_owned();
    };
    let parameters: Vec<_> = query.split('&').map(redact_parameter).collect();
    format!("{start}?{}", parameters.join("&"))
}

fn redact_parameter(parameter: &str) -> String {
    match parameter.split_once('=') {
        Some((key, value)) if is_secret_key(key) => {
            // A closing quote or bracket belongs to the text around the URL, so it stays.
            let end = value.find(['"', '\'', '`', ')']).unwrap_or(value.len());
            format!("{key}=***{}", &value[end..])
        }
        _ => parameter.to_owned(),
    }
}

fn is_secret_key(key: &str) -> bool {
    let lowercase = key.to_lowercase();
    key == "sig" || SECRET_KEYS.iter().any(|part| lowercase.contains(part))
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

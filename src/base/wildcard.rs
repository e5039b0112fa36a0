//! Patterns whose only special character is `*`, as the built-in rules use them.

/// Whether `text` matches a `pattern` in which `*` stands for any run of characters.
pub fn matches_wildcard(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text
        .strip_prefix(start)
        .and_then(|text| text.strip_suffix(end));
    let Some(mut remaining) = between else {
        return false;
    };

    // Taking each part's first occurrence leaves the most text for the parts after it.
    for part in middle.split('*') {
        match remaining.split_once(part) {
            Some((_, after)) => remaining = after,
            None => return false,
        }
    }
    true
}

pub fn matches_any_wildcard(patterns: &[impl AsRef<str>], text: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| matches_wildcard(pattern.as_ref(), text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_anything() {
        assert!(matches_wildcard("lib*.so*", "libm.so.6"));
        assert!(matches_wildcard("*", ""));
        assert!(matches_wildcard("a*b*c", "abc"));
        assert!(matches_wildcard("a", "a"));

        assert!(!matches_wildcard("lib*.so", "libm.so.6"));
        assert!(!matches_wildcard("ab*ba", "aba"));
        assert!(!matches_wildcard("a*b*c", "acb"));
    }
}

//! Patterns whose only special character is `*`, as the built-in rules use them.

/// Whether `text` fits a `pattern` in which `*` stands for any run of characters.
pub fn matches_wildcard(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text
        .strip_prefix(start)
        .and_then(|text| text.strip_suffix(end));
    between
        .and_then(|text| {
            middle
                .split('*')
                .try_fold(text, |text, part| Some(text.split_once(part)?.1))
        })
        .is_some()
}

pub fn matches_any_wildcard(patterns: &[String], text: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| matches_wildcard(pattern, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_anything() {
        assert!(
            matches_wildcard("lib*.so*", "libm.so.6")
                && matches_wildcard("*", "")
                && matches_wildcard("a*b*c", "abc")
                && matches_wildcard("a", "a")
        );
        assert!(
            !matches_wildcard("lib*.so", "libm.so.6")
                && !matches_wildcard("ab*ba", "aba")
                && !matches_wildcard("a*b*c", "acb")
        );
    }
}

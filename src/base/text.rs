//! Text for messages and scripts.

use std::fmt::Display;

/// "a", "a and b", "a, b and c".
pub fn join<T: Display>(items: impl IntoIterator<Item = T>, word: &str) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} {word} {last}", items.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// Like `join`, with each item in backticks.
pub fn quoted<T: Display>(items: impl IntoIterator<Item = T>, word: &str) -> String {
    join(items.into_iter().map(|item| format!("`{item}`")), word)
}

/// The first few items in backticks, and how many more there are.
pub fn some_of<T: Display>(items: &[T]) -> String {
    const SHOWN: usize = 3;
    let more = items
        .len()
        .checked_sub(SHOWN)
        .filter(|more| *more > 0)
        .map(|more| format!("{more} more"));
    join(
        items
            .iter()
            .take(SHOWN)
            .map(|item| format!("`{item}`"))
            .chain(more),
        "and",
    )
}

/// "1 test", "2 tests".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase().replace('_', "-");
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate))
        .filter(|(likeness, _)| *likeness >= 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// A hint for a word that is none of `choices`.
pub fn suggest(word: &str, choices: &[&str]) -> String {
    match nearest(word, choices.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("use {}", quoted(choices, "or")),
    }
}

/// Whether `text` fits a `pattern` in which `*` stands for any run of characters.
pub fn fits(pattern: &str, text: &str) -> bool {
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

pub fn fits_any(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| fits(pattern, text))
}

/// The numbers in a version or a name, by which to sort it.
pub fn numbers_in(text: &str) -> Vec<u64> {
    text.split(|c: char| !c.is_ascii_digit())
        .filter_map(|part| part.parse().ok())
        .collect()
}

/// The last `lines` lines.
pub fn tail(text: &str, lines: usize) -> String {
    let all: Vec<_> = text.trim_end().lines().collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}

/// `text` as one word of a shell script, whatever it holds.
pub fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Words as a line to paste into a shell, quoted only where they need it.
pub fn shell_line(words: &[impl AsRef<str>]) -> String {
    let is_plain = |word: &str| {
        !word.is_empty()
            && word
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_=./:,+@".contains(&byte))
    };
    let word = |word: &str| {
        if is_plain(word) {
            word.to_owned()
        } else {
            shell_quote(word)
        }
    };
    words
        .iter()
        .map(|one| word(one.as_ref()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Indented JSON that ends in a newline.
pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("documents are plain data") + "\n"
}

/// The present time, as in RFC 3339.
pub fn now() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}

/// A path in JSON, even if it is not UTF-8.
pub fn lossy_path<S: serde::Serializer>(path: &std::path::Path, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_anything() {
        assert!(
            fits("lib*.so*", "libm.so.6")
                && fits("*", "")
                && fits("a*b*c", "abc")
                && fits("a", "a")
        );
        assert!(!fits("lib*.so", "libm.so.6") && !fits("ab*ba", "aba") && !fits("a*b*c", "acb"));
    }

    #[test]
    fn lists_read_as_prose() {
        assert_eq!(quoted(["a", "b", "c"], "or"), "`a`, `b` or `c`");
        assert_eq!(some_of(&[1, 2, 3, 4, 5]), "`1`, `2`, `3` and 2 more");
        assert_eq!(some_of(&[1]), "`1`");
    }
}

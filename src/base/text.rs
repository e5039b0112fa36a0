//! Formats lists, counts and excerpts for messages.

use std::fmt::Display;

/// Joins items as prose, with `word` before the last: "a", "a and b", "a, b and c".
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
    let mut parts: Vec<_> = items
        .iter()
        .take(SHOWN)
        .map(|item| format!("`{item}`"))
        .collect();
    if items.len() > SHOWN {
        parts.push(format!("{} more", items.len() - SHOWN));
    }
    join(parts, "and")
}

/// A number with its noun: "1 test", "2 tests".
pub fn count(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

/// The last `lines` lines.
pub fn tail(text: &str, lines: usize) -> String {
    let all: Vec<_> = text.trim_end().lines().collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_read_as_prose() {
        assert_eq!(quoted(["a", "b", "c"], "or"), "`a`, `b` or `c`");
        assert_eq!(some_of(&[1, 2, 3, 4, 5]), "`1`, `2`, `3` and 2 more");
        assert_eq!(some_of(&[1]), "`1`");
    }
}

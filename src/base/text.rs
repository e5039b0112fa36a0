//! Lists, counts and excerpts, as messages word them.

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

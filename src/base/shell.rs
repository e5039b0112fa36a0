//! Quoting for POSIX shells.

/// Quotes `text` so that a shell reads it as one word, and expands nothing in it.
pub fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Joins words into a line to paste into a shell, quoting only those that need it.
pub fn shell_line(words: &[impl AsRef<str>]) -> String {
    let words: Vec<_> = words
        .iter()
        .map(|word| quote_if_needed(word.as_ref()))
        .collect();
    words.join(" ")
}

fn quote_if_needed(word: &str) -> String {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"-_=./:,+@".contains(&byte);
    if !word.is_empty() && word.bytes().all(is_safe) {
        word.to_owned()
    } else {
        shell_quote(word)
    }
}

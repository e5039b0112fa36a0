//! Quotes text so that a shell takes it as text.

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

//! Search and replace in bytes, since a package's text files need not be UTF-8.

use memchr::memmem;

/// `text` with every `old` replaced. `old` must not be empty.
pub fn replace(text: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut copied = 0;
    for start in memmem::find_iter(text, old) {
        out.extend_from_slice(&text[copied..start]);
        out.extend_from_slice(new.as_bytes());
        copied = start + old.len();
    }
    out.extend_from_slice(&text[copied..]);
    out
}

pub fn contains(text: &[u8], needle: &str) -> bool {
    memmem::find(text, needle.as_bytes()).is_some()
}

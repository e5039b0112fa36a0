//! Sorts versions that follow no particular scheme.

/// The numbers in a version or a name, as a sort key: `rocm-6.10.1` gives `[6, 10, 1]`.
pub fn numbers_in(text: &str) -> Vec<u64> {
    text.split(|c: char| !c.is_ascii_digit())
        .filter_map(|part| part.parse().ok())
        .collect()
}

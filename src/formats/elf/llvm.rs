//! Finds the version of the LLVM that is built into a library.
//!
//! Neither the library's name nor its exports give it, so this searches for the text that
//! `--version` would print.

use std::io::{self, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::input::ReadSeek;

const CHUNK: u64 = 1 << 20;
/// The bytes that are kept from one chunk to the next, which are more than a match can span.
const OVERLAP: usize = 64;

static BANNER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)LLVM(?: version )?(\d{2}\.\d{1,2}\.\d{1,2}[a-z]{0,5})[\x00\n]")
        .expect("the pattern is valid")
});

/// A version such as `19.0.0git`. It is `None` if the library has no LLVM of its own, for example
/// because it links to a shared one.
pub fn llvm_version(source: &mut dyn ReadSeek) -> io::Result<Option<String>> {
    source.rewind()?;
    let mut bytes = Vec::new();
    while Read::take(&mut *source, CHUNK).read_to_end(&mut bytes)? > 0 {
        if let Some(found) = BANNER.captures(&bytes) {
            return Ok(Some(String::from_utf8_lossy(&found[1]).into_owned()));
        }
        bytes.drain(..bytes.len().saturating_sub(OVERLAP));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_found_whole_wherever_the_chunks_are_cut() {
        let version_in = |bytes: &[u8]| llvm_version(&mut io::Cursor::new(bytes)).unwrap();
        for shift in 0..30 {
            let mut bytes = vec![0; CHUNK as usize - shift];
            bytes.extend(b"AMD LLVM version 19.0.0git\n");
            assert_eq!(version_in(&bytes).as_deref(), Some("19.0.0git"));
        }
        assert_eq!(version_in(b"libLLVM.so.19.1\0LLVM_19.1\0"), None);
    }
}

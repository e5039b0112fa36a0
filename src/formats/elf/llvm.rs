//! Which LLVM a library holds. Neither its name nor its exports say, but the text for `--version` does.

use std::io::{self, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::ReadSeek;

const CHUNK: u64 = 1 << 20;
/// More than a match can span.
const OVERLAP: usize = 64;

static BANNER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)LLVM(?: version )?(\d{2}\.\d{1,2}\.\d{1,2}[a-z]{0,5})[\x00\n]")
        .expect("the pattern is valid")
});

/// Such as `19.0.0git`. `None` if the library has no LLVM of its own, as when it links one.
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
        for shift in 0..30 {
            let bytes = [
                &vec![0; CHUNK as usize - shift][..],
                b"AMD LLVM version 19.0.0git\n",
            ]
            .concat();
            assert_eq!(
                llvm_version(&mut io::Cursor::new(bytes))
                    .unwrap()
                    .as_deref(),
                Some("19.0.0git")
            );
        }
        assert_eq!(
            llvm_version(&mut io::Cursor::new(b"libLLVM.so.19.1\0LLVM_19.1\0")).unwrap(),
            None
        );
    }
}

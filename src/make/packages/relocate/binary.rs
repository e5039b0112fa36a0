//! Replaces a placeholder in a binary file as the file streams by.

use std::io::{self, Read};

use memchr::memmem::Finder;

const CHUNK: u64 = 1 << 16;

/// A reader that replaces the placeholder with the prefix, padded with slashes so that no byte
/// moves.
///
/// conda shifts the rest of the string and pads with NULs instead. That breaks strings whose length
/// is stored, such as the header names in ROCm 6.0.2's compiler library.
pub struct PaddingReader<'a, R> {
    inner: R,
    finder: Finder<'a>,
    /// `None` if the prefix is too long, which leaves the placeholder as it is.
    replacement: Option<Vec<u8>>,
    buffer: Vec<u8>,
    /// `buffer[start..ready]` can be handed out. What follows may begin a placeholder.
    start: usize,
    ready: usize,
    /// Whether the placeholder has occurred so far.
    pub found: bool,
}

impl<'a, R: Read> PaddingReader<'a, R> {
    pub fn new(inner: R, placeholder: &'a str, prefix: &str) -> Self {
        let padding = placeholder.len().checked_sub(prefix.len());
        let padded = padding.map(|padding| prefix.to_owned() + &"/".repeat(padding));
        Self {
            inner,
            finder: Finder::new(placeholder),
            replacement: padded.map(String::into_bytes),
            buffer: Vec::new(),
            start: 0,
            ready: 0,
            found: false,
        }
    }

    pub fn prefix_fits(&self) -> bool {
        self.replacement.is_some()
    }

    fn refill(&mut self) -> io::Result<()> {
        self.buffer.drain(..self.ready);
        let mut chunk = self.inner.by_ref().take(CHUNK);
        let at_end = chunk.read_to_end(&mut self.buffer)? < CHUNK as usize;

        let placeholder_len = self.finder.needle().len();
        let matches: Vec<_> = self.finder.find_iter(&self.buffer).collect();
        let mut last_match_end = 0;
        for start in matches {
            self.found = true;
            last_match_end = start + placeholder_len;
            if let Some(replacement) = &self.replacement {
                self.buffer[start..last_match_end].copy_from_slice(replacement);
            }
        }

        self.start = 0;
        self.ready = self.buffer.len();
        if !at_end {
            // The tail is held back, since a placeholder may continue in the next chunk.
            self.ready = last_match_end.max(self.ready.saturating_sub(placeholder_len));
        }
        Ok(())
    }
}

impl<R: Read> Read for PaddingReader<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.start == self.ready {
            self.refill()?;
        }
        let mut available = &self.buffer[self.start..self.ready];
        let count = available.read(into)?;
        self.start += count;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_is_replaced_wherever_the_chunks_meet() {
        for before in CHUNK as usize - 14..CHUNK as usize + 2 {
            let around = |prefix: &str| {
                [
                    &vec![7; before],
                    prefix.as_bytes(),
                    b"/lib\0\x2a",
                    prefix.as_bytes(),
                ]
                .concat()
            };
            let input = around("/placeholder");
            let mut padded = PaddingReader::new(input.as_slice(), "/placeholder", "/env");
            let mut output = Vec::new();
            padded.read_to_end(&mut output).unwrap();
            assert!(
                padded.found && output == around("/env////////"),
                "{before} bytes before it"
            );
        }
    }
}

//! Replaces a placeholder in a binary file as the file streams by.

use std::io::{self, Read};

use memchr::memmem::Finder;

const CHUNK: u64 = 1 << 16;

/// The prefix is padded with slashes to the placeholder's length, so no byte moves.
///
/// conda shifts the rest of the string and pads with NULs instead. That breaks strings whose length is stored, such
/// as the header names in ROCm 6.0.2's compiler library.
pub struct Padded<'a, R> {
    inner: R,
    finder: Finder<'a>,
    /// `None` if the prefix is too long, which leaves the placeholder as it is.
    replacement: Option<Vec<u8>>,
    buffer: Vec<u8>,
    /// `buffer[start..ready]` can be handed out. What follows may begin a placeholder.
    start: usize,
    ready: usize,
    pub found: bool,
}

impl<'a, R: Read> Padded<'a, R> {
    pub fn new(inner: R, placeholder: &'a str, prefix: &str) -> Self {
        let padding = placeholder.len().checked_sub(prefix.len());
        Self {
            inner,
            finder: Finder::new(placeholder),
            replacement: padding
                .map(|padding| [prefix, &"/".repeat(padding)].concat().into_bytes()),
            buffer: Vec::new(),
            start: 0,
            ready: 0,
            found: false,
        }
    }

    fn refill(&mut self) -> io::Result<()> {
        self.buffer.drain(..self.ready);
        let at_end = (&mut self.inner)
            .take(CHUNK)
            .read_to_end(&mut self.buffer)?
            < CHUNK as usize;
        let len = self.finder.needle().len();
        let mut searched = 0;
        for at in self.finder.find_iter(&self.buffer).collect::<Vec<_>>() {
            self.found = true;
            searched = at + len;
            if let Some(replacement) = &self.replacement {
                self.buffer[at..searched].copy_from_slice(replacement);
            }
        }
        self.start = 0;
        self.ready = if at_end {
            self.buffer.len()
        } else {
            searched.max(self.buffer.len().saturating_sub(len))
        };
        Ok(())
    }
}

impl<R: Read> Read for Padded<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.start == self.ready {
            self.refill()?;
        }
        let count = (&self.buffer[self.start..self.ready]).read(into)?;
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
            let mut padded = Padded::new(input.as_slice(), "/placeholder", "/env");
            let mut output = Vec::new();
            padded.read_to_end(&mut output).unwrap();
            assert!(
                padded.found && output == around("/env////////"),
                "{before} bytes before it"
            );
        }
    }
}

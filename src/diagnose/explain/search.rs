//! Searches a log for the signatures' patterns. The log streams through a buffer of fixed size.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::LazyLock;

use memchr::{memchr, memchr_iter, memrchr};
use rayon::prelude::*;
use regex::bytes::{Captures, Regex, RegexBuilder};

use super::signatures::SIGNATURES;
use crate::base::secrets::redact;

/// How many bytes are read at a time. They are few enough to stay in the processor's cache while
/// each pattern passes over them.
pub const CHUNK: u64 = 256 * 1024;
/// How many bytes of one chunk are kept for the next, so that a match can cross the boundary.
const OVERLAP: usize = 2048;
/// How many different libraries or files one pattern reports. One is not enough, since a harmless
/// failure may come before the fatal one.
const NAME_LIMIT: usize = 8;
/// How many characters of a line are quoted.
const QUOTE_LIMIT: usize = 200;

/// A pattern that several signatures share is compiled, and searched for, once.
static PATTERNS: LazyLock<BTreeMap<&str, Regex>> = LazyLock::new(|| {
    SIGNATURES
        .iter()
        .flat_map(|signature| &signature.patterns)
        .map(|pattern| (pattern.as_str(), compile(pattern)))
        .collect()
});

static COLOUR_CODE: LazyLock<Regex> = LazyLock::new(|| compile(r"\x1b\[[0-9;?]*[A-Za-z]"));

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern)
        .unicode(false)
        .build()
        .expect("the patterns are valid")
}

/// One place where a pattern matched.
pub struct Hit {
    /// The line's number, counting from 1.
    pub line: usize,
    pub quote: String,
    /// The name and the text of each named group that matched.
    pub groups: Vec<(&'static str, String)>,
}

/// For each pattern, its first hit with each different text in its groups.
pub type HitsByPattern = BTreeMap<&'static str, Vec<Hit>>;

pub fn search(mut log: impl Read) -> io::Result<HitsByPattern> {
    let mut hits: HitsByPattern = PATTERNS
        .keys()
        .map(|pattern| (*pattern, Vec::new()))
        .collect();
    let mut buffer = Vec::new();
    let mut lines_before = 0;

    loop {
        let read = log.by_ref().take(CHUNK).read_to_end(&mut buffer)?;
        let is_last = (read as u64) < CHUNK;
        if is_last {
            buffer.push(b'\n');
        }

        let text = COLOUR_CODE.replace_all(without_partial_line(&buffer), &b""[..]);
        hits.par_iter_mut().for_each(|(pattern, hits)| {
            add_hits(&PATTERNS[pattern], &text, lines_before, hits);
        });
        if is_last {
            return Ok(hits);
        }

        let done = buffer.len() - OVERLAP;
        lines_before += count_newlines(&buffer[..done]);
        buffer.drain(..done);
    }
}

/// Half a line could match with half a name in it, so it is left for the next chunk. A line that
/// may not fit into the overlap is searched as it is.
fn without_partial_line(buffer: &[u8]) -> &[u8] {
    match memrchr(b'\n', buffer) {
        Some(newline) if buffer.len() - newline < OVERLAP / 2 => &buffer[..=newline],
        _ => buffer,
    }
}

fn count_newlines(text: &[u8]) -> usize {
    memchr_iter(b'\n', text).count()
}

/// Adds the new matches in one chunk of the log, which has `lines_before` lines before it.
fn add_hits(regex: &'static Regex, text: &[u8], lines_before: usize, hits: &mut Vec<Hit>) {
    let has_groups = regex.captures_len() > 1;
    let limit = if has_groups { NAME_LIMIT } else { 1 };

    let mut matches = regex.captures_iter(text);
    while hits.len() < limit
        && let Some(captures) = matches.next()
    {
        let start = captures.get_match().start();
        // The overlap from the previous chunk may start in the middle of a name.
        let may_be_cut = start == 0 && lines_before > 0;
        let groups = named_groups(regex, &captures);
        if may_be_cut || hits.iter().any(|hit| hit.groups == groups) {
            continue;
        }
        hits.push(Hit {
            line: lines_before + count_newlines(&text[..start]) + 1,
            quote: quote_around(text, start),
            groups,
        });
    }
}

fn named_groups(regex: &'static Regex, captures: &Captures) -> Vec<(&'static str, String)> {
    let mut groups = Vec::new();
    for name in regex.capture_names().flatten() {
        if let Some(group) = captures.name(name) {
            let text = String::from_utf8_lossy(group.as_bytes());
            groups.push((name, text.into_owned()));
        }
    }
    groups
}

/// The line that holds the offset `at`, shortened, and without secrets or control characters.
fn quote_around(text: &[u8], at: usize) -> String {
    let line_start = memrchr(b'\n', &text[..at]).map_or(0, |newline| newline + 1);
    let start = line_start.max(at.saturating_sub(QUOTE_LIMIT / 2));
    let end = memchr(b'\n', &text[at..]).map_or(text.len(), |newline| at + newline);

    let line = String::from_utf8_lossy(&text[start..end]);
    redact(line.trim())
        .chars()
        .filter(|c| !c.is_control())
        .take(QUOTE_LIMIT)
        .collect()
}

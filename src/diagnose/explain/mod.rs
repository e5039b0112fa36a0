//! Names the known failures in a job's output. The log streams through a buffer of fixed size.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::LazyLock;

use rayon::prelude::*;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::base::secrets::redact;
use crate::model::finding::Confidence;
use crate::model::{Code, Finding, Severity};

/// Small enough to stay in the processor's cache while each pattern passes over it.
pub const CHUNK: u64 = 256 * 1024;
/// Kept from one chunk for the next, so that a match can cross the cut.
const OVERLAP: usize = 2048;
/// How many different libraries or files one signature tells of. A harmless one may come before the fatal one.
const NAME_LIMIT: usize = 8;
const QUOTE_LIMIT: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Signature {
    id: String,
    code: Code,
    confidence: Confidence,
    patterns: Vec<String>,
    cause: String,
    next: String,
    source: Option<String>,
    #[serde(default)]
    outranks: Vec<String>,
    #[serde(default)]
    refutes: Vec<String>,
}

static SIGNATURES: LazyLock<Vec<Signature>> = LazyLock::new(|| {
    let mut file: BTreeMap<String, _> =
        toml::from_str(include_str!("signatures.toml")).expect("the signatures are valid");
    file.remove("signature").unwrap_or_default()
});

static PATTERNS: LazyLock<BTreeMap<&String, Regex>> = LazyLock::new(|| {
    SIGNATURES
        .iter()
        .flat_map(|signature| &signature.patterns)
        .map(|pattern| (pattern, compile(pattern)))
        .collect()
});

static COLOUR: LazyLock<Regex> = LazyLock::new(|| compile(r"\x1b\[[0-9;?]*[A-Za-z]"));

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern)
        .unicode(false)
        .build()
        .expect("the patterns are valid")
}

/// A match of a pattern.
struct Sighting {
    line: usize,
    quote: String,
    groups: Vec<(String, String)>,
}

/// A pattern, with its first match for each different set of names.
struct Watch {
    regex: &'static Regex,
    sightings: Vec<Sighting>,
}

impl Watch {
    fn look(&mut self, text: &[u8], lines_before: usize) {
        let limit = if self.regex.captures_len() > 1 {
            NAME_LIMIT
        } else {
            1
        };
        let mut matches = self.regex.captures_iter(text);
        while self.sightings.len() < limit
            && let Some(found) = matches.next()
        {
            let group = |name: &str| {
                Some((
                    name.to_owned(),
                    String::from_utf8_lossy(found.name(name)?.as_bytes()).into_owned(),
                ))
            };
            let groups: Vec<_> = self
                .regex
                .capture_names()
                .flatten()
                .filter_map(group)
                .collect();
            // What is kept for the next chunk may start inside a name.
            let at = found.get_match().start();
            if (at == 0 && lines_before > 0)
                || self.sightings.iter().any(|old| old.groups == groups)
            {
                continue;
            }
            let start = memchr::memrchr(b'\n', &text[..at])
                .map_or(0, |newline| newline + 1)
                .max(at.saturating_sub(QUOTE_LIMIT / 2));
            let line = String::from_utf8_lossy(
                text[start..]
                    .split(|byte| *byte == b'\n')
                    .next()
                    .unwrap_or_default(),
            );
            self.sightings.push(Sighting {
                line: lines_before + memchr::memchr_iter(b'\n', &text[..at]).count() + 1,
                quote: redact(line.trim())
                    .chars()
                    .filter(|c| !c.is_control())
                    .take(QUOTE_LIMIT)
                    .collect(),
                groups,
            });
        }
    }
}

/// The findings, the surest first.
pub fn explain(mut log: impl Read) -> io::Result<Vec<Finding>> {
    let mut watches = PATTERNS
        .iter()
        .map(|(pattern, regex)| {
            (
                *pattern,
                Watch {
                    regex,
                    sightings: Vec::new(),
                },
            )
        })
        .collect::<BTreeMap<_, _>>();
    let (mut raw, mut lines_before) = (Vec::new(), 0);
    loop {
        let is_last = (log.by_ref().take(CHUNK).read_to_end(&mut raw)? as u64) < CHUNK;
        raw.extend(is_last.then_some(b'\n'));
        // Half a line could match with half a name in it.
        let line_end = memchr::memrchr(b'\n', &raw).filter(|at| raw.len() - at < OVERLAP / 2);
        let text = COLOUR.replace_all(&raw[..line_end.map_or(raw.len(), |at| at + 1)], &b""[..]);
        watches
            .par_iter_mut()
            .for_each(|(_, watch)| watch.look(&text, lines_before));
        if is_last {
            return Ok(findings(&watches));
        }
        let done = raw.len() - OVERLAP;
        lines_before += memchr::memchr_iter(b'\n', &raw[..done]).count();
        raw.drain(..done);
    }
}

fn findings(watches: &BTreeMap<&String, Watch>) -> Vec<Finding> {
    let mut matched: Vec<(_, Vec<_>)> = Vec::new();
    for signature in SIGNATURES.iter() {
        match &signature.patterns[..] {
            [only] => matched.extend(
                watches[only]
                    .sightings
                    .iter()
                    .map(|sighting| (signature, vec![sighting])),
            ),
            all => {
                let firsts: Option<_> = all
                    .iter()
                    .map(|pattern| watches[pattern].sightings.first())
                    .collect();
                matched.extend(firsts.map(|firsts| (signature, firsts)));
            }
        }
    }
    // Where both name something, only what is said of the same name gives way.
    let is_outranked = |(signature, own): &(&Signature, Vec<&Sighting>)| {
        let names = |all: &[&Sighting]| {
            all.iter()
                .flat_map(|one| &one.groups)
                .map(|(_, name)| name.rsplit('/').next().map(str::to_owned))
                .collect::<Vec<_>>()
        };
        let is_same = |theirs: &[&Sighting]| {
            names(own).is_empty() || names(theirs).iter().any(|name| names(own).contains(name))
        };
        matched.iter().any(|(other, theirs)| {
            other.refutes.contains(&signature.id)
                || (other.outranks.contains(&signature.id) && is_same(theirs))
        })
    };
    let mut kept: Vec<_> = matched.iter().filter(|one| !is_outranked(one)).collect();
    kept.sort_by_key(|(signature, sightings)| (signature.confidence, sightings[0].line));
    let finding = |(signature, sightings): &(&Signature, Vec<&Sighting>)| {
        let groups: Vec<_> = sightings
            .iter()
            .flat_map(|sighting| &sighting.groups)
            .collect();
        let cause = groups
            .iter()
            .fold(signature.cause.clone(), |cause, (name, text)| {
                cause.replace(&format!("{{{name}}}"), text)
            });
        let quotes: BTreeMap<_, _> = sightings
            .iter()
            .map(|sighting| (sighting.line, &sighting.quote))
            .collect();
        let quotes: String = quotes
            .iter()
            .map(|(line, quote)| format!("\nline {line}: {quote}"))
            .collect();
        let severity = if signature.confidence == Confidence::Certain {
            Severity::Error
        } else {
            Severity::Warning
        };
        let finding = Finding::new(
            signature.code,
            severity,
            groups.iter().map(|(_, text)| text),
            cause + &quotes,
        );
        Finding {
            confidence: Some(signature.confidence),
            source: signature.source.clone(),
            ..finding.hint(&signature.next)
        }
    };
    kept.into_iter().map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_found_whole_wherever_the_chunks_are_cut() {
        let line = "7: \x1b[31mlibwanted.so.12\x1b[0m: cannot open shared object file\n";
        for shift in (0..line.len() + 2).step_by(7) {
            let filler = CHUNK as usize - shift;
            let log = "\n".repeat(filler) + line;
            let [finding] = &explain(log.as_bytes()).unwrap()[..] else {
                panic!("shifted by {shift}")
            };
            assert_eq!(finding.subjects, ["libwanted.so.12"]);
            assert!(
                finding
                    .message
                    .contains(&format!("line {}: 7: libwanted", filler + 1)),
                "{}",
                finding.message
            );
        }
    }

    #[test]
    fn each_missing_library_is_told_once() {
        let line = |name| format!("{name}: cannot open shared object file\n");
        let log = ["liba.so", "libmpi.so.12", "liba.so", "libb.so"]
            .map(line)
            .concat()
            + "fatal error: Python.h: No such file";
        let subjects: Vec<_> = explain(log.as_bytes())
            .unwrap()
            .into_iter()
            .flat_map(|finding| finding.subjects)
            .collect();
        assert_eq!(subjects, ["liba.so", "libmpi.so.12", "libb.so", "Python.h"]);
    }

    #[test]
    fn every_signature_has_a_log_and_outranks_real_ones() {
        let logs = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/logs");
        for signature in SIGNATURES.iter() {
            let found = explain(
                std::fs::File::open(logs.join(format!("{}.log", signature.id)))
                    .expect(&signature.id),
            )
            .unwrap();
            assert_eq!(
                Vec::from_iter(found.iter().map(|one| one.hint.as_ref())),
                [Some(&signature.next)],
                "{}",
                signature.id
            );
            assert!(
                signature
                    .outranks
                    .iter()
                    .chain(&signature.refutes)
                    .all(|id| SIGNATURES.iter().any(|other| other.id == *id))
            );
        }
    }
}

//! Names the known failures in a job's output.
//!
//! [`signatures`] describes each failure by regular expressions, and [`search`] finds those in the
//! log. This file drops the signatures that a more specific one explains, and reports the rest.

mod search;
mod signatures;

use std::collections::BTreeMap;
use std::io::{self, Read};

#[cfg(any(test, fuzzing))]
pub use search::CHUNK;

use crate::model::finding::Confidence;
use crate::model::{Finding, Severity};
use search::{Hit, HitsByPattern};
use signatures::{SIGNATURES, Signature};

/// The known failures in the log. The most certain come first, and then the earliest.
pub fn explain(log: impl Read) -> io::Result<Vec<Finding>> {
    let hits = search::search(log)?;
    let all: Vec<_> = SIGNATURES
        .iter()
        .flat_map(|signature| diagnoses(signature, &hits))
        .collect();

    let mut kept: Vec<_> = all
        .iter()
        .filter(|diagnosis| !all.iter().any(|other| other.overrides(diagnosis)))
        .collect();
    kept.sort_by_key(|diagnosis| (diagnosis.signature.confidence, diagnosis.hits[0].line));
    Ok(kept.into_iter().map(Diagnosis::finding).collect())
}

/// A signature that matched, with one hit for each of its patterns.
struct Diagnosis<'a> {
    signature: &'a Signature,
    hits: Vec<&'a Hit>,
}

/// A signature with one pattern matches once for each hit, such as each missing library. One with
/// several patterns matches at most once, with the first hit of each.
fn diagnoses<'a>(signature: &'a Signature, hits: &'a HitsByPattern) -> Vec<Diagnosis<'a>> {
    let hits_of = |pattern: &String| &hits[pattern.as_str()];
    let diagnosis = |hits| Diagnosis { signature, hits };

    if let [only] = &signature.patterns[..] {
        let each = hits_of(only).iter();
        return each.map(|hit| diagnosis(vec![hit])).collect();
    }
    let first_hits: Option<Vec<_>> = signature
        .patterns
        .iter()
        .map(|pattern| hits_of(pattern).first())
        .collect();
    Vec::from_iter(first_hits.map(diagnosis))
}

impl Diagnosis<'_> {
    fn groups(&self) -> impl Iterator<Item = &(&'static str, String)> {
        self.hits.iter().flat_map(|hit| &hit.groups)
    }

    /// What the groups matched, without directories.
    fn file_names(&self) -> Vec<&str> {
        self.groups()
            .filter_map(|(_, text)| text.rsplit('/').next())
            .collect()
    }

    /// Whether `other` is wrong, or says less about the same failure.
    fn overrides(&self, other: &Self) -> bool {
        let other_id = &other.signature.id;
        if self.signature.refutes.contains(other_id) {
            return true;
        }
        if !self.signature.outranks.contains(other_id) {
            return false;
        }
        // If the other names a file, it is the same failure only if this names that file too.
        let other_names = other.file_names();
        let own_names = self.file_names();
        other_names.is_empty() || own_names.iter().any(|name| other_names.contains(name))
    }

    fn finding(&self) -> Finding {
        let signature = self.signature;
        let mut message = signature.cause.clone();
        for (name, text) in self.groups() {
            message = message.replace(&format!("{{{name}}}"), text);
        }

        // Each line is quoted once, in the order of the log.
        let quotes: BTreeMap<_, _> = self.hits.iter().map(|hit| (hit.line, &hit.quote)).collect();
        for (line, quote) in quotes {
            message += &format!("\nline {line}: {quote}");
        }

        let severity = match signature.confidence {
            Confidence::Certain => Severity::Error,
            Confidence::Likely | Confidence::Possible => Severity::Warning,
        };
        let subjects = self.groups().map(|(_, text)| text);
        Finding {
            confidence: Some(signature.confidence),
            source: signature.source.clone(),
            ..Finding::new(signature.code, severity, subjects, message).hint(&signature.next)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::path::Path;

    use super::*;

    #[test]
    fn a_line_is_found_whole_wherever_the_chunks_are_cut() {
        let line = "7: \x1b[31mlibwanted.so.12\x1b[0m: cannot open shared object file\n";
        for shift in (0..line.len() + 2).step_by(7) {
            let empty_lines = CHUNK as usize - shift;
            let log = "\n".repeat(empty_lines) + line;
            let [finding] = &explain(log.as_bytes()).unwrap()[..] else {
                panic!("shifted by {shift}")
            };

            assert_eq!(finding.subjects, ["libwanted.so.12"]);
            let quote = format!("line {}: 7: libwanted", empty_lines + 1);
            assert!(finding.message.contains(&quote), "{}", finding.message);
        }
    }

    #[test]
    fn each_missing_library_is_reported_once() {
        let mut log = ["liba.so", "libmpi.so.12", "liba.so", "libb.so"]
            .map(|name| format!("{name}: cannot open shared object file\n"))
            .concat();
        log += "fatal error: Python.h: No such file";

        let findings = explain(log.as_bytes()).unwrap();
        let subjects: Vec<_> = findings.iter().flat_map(|one| &one.subjects).collect();
        assert_eq!(subjects, ["liba.so", "libmpi.so.12", "libb.so", "Python.h"]);
    }

    #[test]
    fn every_signature_has_a_log_and_outranks_real_ones() {
        let logs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/logs");
        for signature in SIGNATURES.iter() {
            let id = &signature.id;
            let log = File::open(logs.join(format!("{id}.log"))).expect(id);
            let findings = explain(log).unwrap();
            let hints: Vec<_> = findings.iter().map(|one| one.hint.as_ref()).collect();
            assert_eq!(hints, [Some(&signature.next)], "{id}");

            for other_id in signature.outranks.iter().chain(&signature.refutes) {
                let exists = SIGNATURES.iter().any(|other| other.id == *other_id);
                assert!(exists, "{id} names {other_id}");
            }
        }
    }
}

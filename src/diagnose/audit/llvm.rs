//! Compares the LLVM in ROCm's Python bindings with that of the ROCm itself.
//!
//! numba-hip has ROCm's comgr compile to bitcode, links that with the bindings' LLVM, and hands the result back. An LLVM
//! reads the bitcode of older releases, and not that of newer ones.

use std::cmp::Ordering;

use super::knowledge::KNOWN;
use super::roots::Roots;
use super::tally::{Fault, Tally};
use super::world::File;
use crate::base::sort::numbers_in;
use crate::model::{Code, Finding, Severity};

const COMGR: [&str; 3] = ["libamd_comgr.so", "libamd_comgr.so.3", "libamd_comgr.so.2"];
const SOURCE: &str = "https://llvm.org/docs/DeveloperPolicy.html#ir-backwards-compatibility";

fn version(file: &File) -> Option<&str> {
    file.linkage()?.llvm.as_deref()
}

pub fn check(roots: &Roots, tally: &mut Tally) {
    for bindings in KNOWN
        .bundled_llvm
        .iter()
        .filter_map(|llvm| roots.bundled(llvm))
    {
        let Some(own) = version(&bindings) else {
            continue;
        };
        let loaded = COMGR
            .iter()
            .map(|name| roots.open(name))
            .find(|files| !files.is_empty())
            .unwrap_or_default();
        let finding = match loaded.iter().find_map(|file| version(file)) {
            Some(theirs) => compare(
                (&bindings, own),
                (&loaded[0], theirs),
                roots.has_module("numba.hip"),
            ),
            None => {
                let message = format!(
                    "the bindings' LLVM {own} was not compared with ROCm's, which cannot be seen here"
                );
                let finding =
                    Finding::new(Code::NotChecked, Severity::Note, [&bindings.shown], message);
                Some(finding.hint("build on the cluster, or use a site file from `envbuild probe`"))
            }
        };
        if let Some(finding) = finding {
            tally.add(Fault::new("llvm", finding));
        }
    }
}

/// With `is_exchanged`, the stack is sure to pass bitcode between the two.
fn compare(
    (bindings, own): (&File, &str),
    (comgr, theirs): (&File, &str),
    is_exchanged: bool,
) -> Option<Finding> {
    let (own_numbers, their_numbers) = (numbers_in(own), numbers_in(theirs));
    let certain = if is_exchanged {
        Severity::Error
    } else {
        Severity::Warning
    };
    let (severity, outcome) = match (
        their_numbers.first().cmp(&own_numbers.first()),
        their_numbers.get(1) > own_numbers.get(1),
    ) {
        (Ordering::Greater, _) => (
            certain,
            "the bindings cannot read the bitcode that ROCm makes",
        ),
        // A snapshot such as AMD's 22.0.0git is older than the release 22.1, by an unknown amount.
        (Ordering::Equal, true) => (
            Severity::Warning,
            "the bindings may fail to read the bitcode that ROCm makes",
        ),
        (Ordering::Less, _) => (
            Severity::Warning,
            "ROCm may fail to read the bitcode that the bindings make",
        ),
        (Ordering::Equal, false) => return None,
    };
    let (bindings, comgr) = (&bindings.shown, &comgr.shown);
    let message =
        format!("`{bindings}` is LLVM {own} and `{comgr}` is on LLVM {theirs}, so {outcome}");
    let finding =
        Finding::new(Code::LlvmMismatch, severity, [bindings, comgr], message).source(SOURCE);
    Some(finding.hint(
        "use AMD's own build of the ROCm that the bindings are for; other builds have other LLVMs",
    ))
}

//! Compares the LLVM in ROCm's Python bindings with the LLVM of ROCm itself.
//!
//! numba-hip has comgr, ROCm's compiler library, compile to bitcode. It links that with the
//! bindings' LLVM, and hands the result back. An LLVM reads the bitcode of older releases, but not
//! that of newer ones.

use std::cmp::Ordering;

use super::collector::{Collector, Fault};
use super::knowledge::KNOWN;
use super::roots::Roots;
use super::target_file::TargetFile;
use crate::base::sort::numbers_in;
use crate::model::{Code, Finding, Severity};

const COMGR: [&str; 3] = ["libamd_comgr.so", "libamd_comgr.so.3", "libamd_comgr.so.2"];
const SOURCE: &str = "https://llvm.org/docs/DeveloperPolicy.html#ir-backwards-compatibility";

pub fn check(roots: &Roots, collector: &mut Collector) {
    for llvm in &KNOWN.bundled_llvm {
        if let Some(bindings) = roots.bundled_llvm(llvm)
            && let Some(finding) = compare_with_rocm(roots, &bindings)
        {
            collector.add(Fault::new("llvm", finding));
        }
    }
}

fn llvm_version(file: &TargetFile) -> Option<&str> {
    file.linkage()?.llvm.as_deref()
}

fn compare_with_rocm(roots: &Roots, bindings: &TargetFile) -> Option<Finding> {
    let bindings_version = llvm_version(bindings)?;

    // comgr either has its LLVM linked in, or depends on a shared one.
    let comgr_closure = COMGR
        .iter()
        .find_map(|name| roots.open_in_python(name))
        .unwrap_or_default();
    let Some(rocm_version) = comgr_closure.iter().find_map(|file| llvm_version(file)) else {
        let message = format!(
            "the bindings' LLVM {bindings_version} was not compared with ROCm's, which cannot be \
             seen here"
        );
        let note = Finding::new(Code::NotChecked, Severity::Note, [&bindings.shown], message)
            .hint("build on the cluster, or use a site file from `envbuild probe`");
        return Some(note);
    };

    let exchanges_bitcode = roots.has_module("numba.hip");
    let (severity, consequence) = mismatch(bindings_version, rocm_version, exchanges_bitcode)?;
    let comgr = &comgr_closure[0];
    let message = format!(
        "`{}` is LLVM {bindings_version} and `{}` is on LLVM {rocm_version}, so {consequence}",
        bindings.shown, comgr.shown
    );
    let subjects = [&bindings.shown, &comgr.shown];
    let finding = Finding::new(Code::LlvmMismatch, severity, subjects, message)
        .source(SOURCE)
        .hint(
            "use AMD's own build of the ROCm that the bindings are for; other builds have other \
             LLVMs",
        );
    Some(finding)
}

/// How serious the difference between the two versions is, and what follows from it.
fn mismatch(
    bindings_version: &str,
    rocm_version: &str,
    exchanges_bitcode: bool,
) -> Option<(Severity, &'static str)> {
    let bindings = numbers_in(bindings_version);
    let rocm = numbers_in(rocm_version);
    match rocm.first().cmp(&bindings.first()) {
        Ordering::Greater => {
            let severity = if exchanges_bitcode {
                Severity::Error
            } else {
                Severity::Warning
            };
            let consequence = "the bindings cannot read the bitcode that ROCm makes";
            Some((severity, consequence))
        }
        // A snapshot such as AMD's 22.0.0git is older than the release 22.1, by an unknown amount.
        Ordering::Equal if rocm.get(1) > bindings.get(1) => Some((
            Severity::Warning,
            "the bindings may fail to read the bitcode that ROCm makes",
        )),
        Ordering::Equal => None,
        Ordering::Less => Some((
            Severity::Warning,
            "ROCm may fail to read the bitcode that the bindings make",
        )),
    }
}

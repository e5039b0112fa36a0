//! Findings: the one shape in which every check reports, and the rules by which a manifest accepts them.

use std::collections::BTreeMap;

use globset::GlobMatcher;
use serde::{Deserialize, Serialize};

use super::PackageName;
use super::keywords;
use crate::base::Span;

keywords!(
    /// Each has a page in the book.
    Code {
        BuildNotReproducible = "build-not-reproducible",
        CompressorUnsupported = "compressor-unsupported",
        CpuUnsupported = "cpu-unsupported",
        DriverMismatch = "driver-mismatch",
        DuplicateRuntime = "duplicate-runtime",
        ExcludeUnused = "exclude-unused",
        ExecutableStack = "executable-stack",
        FileConflict = "file-conflict",
        FileDamaged = "file-damaged",
        GpuCodeMissing = "gpu-code-missing",
        GpuUnsupported = "gpu-unsupported",
        HostLeak = "host-leak",
        JitIncomplete = "jit-incomplete",
        KnownIssue = "known-issue",
        LibraryMissing = "library-missing",
        LinkScriptSkipped = "link-script-skipped",
        LlvmMismatch = "llvm-mismatch",
        MpiGtlMissing = "mpi-gtl-missing",
        MpiRocmMismatch = "mpi-rocm-mismatch",
        NotChecked = "not-checked",
        NumbaMismatch = "numba-mismatch",
        PathNotRelocatable = "path-not-relocatable",
        PythonUnsupported = "python-unsupported",
        RocmBindingMismatch = "rocm-binding-mismatch",
        RocmPatchMismatch = "rocm-patch-mismatch",
        SymbolVersionMissing = "symbol-version-missing",
        WrongArchitecture = "wrong-architecture",
        WrongPackage = "wrong-package",
    }
);

keywords!(Severity {
    /// Certain. It stops the command.
    Error = "error",
    /// Likely, or it depends on use.
    Warning = "warning",
    /// What could not be checked, or what `[allow]` accepted.
    Note = "note",
});

keywords!(
    /// How sure `explain` is of a cause.
    Confidence { Certain = "certain", Likely = "likely", Possible = "possible" }
);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub subjects: Vec<String>,
    pub message: String,
    pub hint: Option<String>,
    /// Where the fact behind it is written down.
    pub source: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<Confidence>,
    /// The manifest lines that it is about.
    #[serde(skip)]
    pub spans: Vec<Span>,
}

impl Finding {
    pub fn new(
        code: Code,
        severity: Severity,
        subjects: impl IntoIterator<Item: ToString>,
        message: impl Into<String>,
    ) -> Self {
        let subjects = subjects
            .into_iter()
            .map(|subject| subject.to_string())
            .collect();
        let message = message.into();
        Self {
            code,
            severity,
            subjects,
            message,
            hint: None,
            source: None,
            confidence: None,
            spans: Vec::new(),
        }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn source(mut self, source: &str) -> Self {
        self.source = Some(source.to_owned());
        self
    }

    pub fn at<'a>(mut self, spans: impl IntoIterator<Item = &'a Span>) -> Self {
        self.spans.extend(spans.into_iter().cloned());
        self
    }
}

#[derive(Debug)]
pub struct Allowance {
    /// `None` accepts the code whatever it is about.
    pub subjects: Option<Vec<GlobMatcher>>,
    pub reason: String,
}

/// A manifest's `[allow]` table.
#[derive(Debug, Default)]
pub struct Allow(pub BTreeMap<Code, Allowance>);

impl Allow {
    /// What accepts the finding. All its subjects must be accepted.
    pub fn covering(&self, finding: &Finding) -> Option<&Allowance> {
        self.0.get(&finding.code).filter(|allowance| {
            allowance.subjects.as_ref().is_none_or(|globs| {
                finding
                    .subjects
                    .iter()
                    .all(|one| globs.iter().any(|glob| names(glob, one)))
            })
        })
    }

    /// An accepted finding becomes a note that carries the reason.
    pub fn apply(&self, finding: Finding) -> Finding {
        match self.covering(&finding) {
            Some(allowance) => Finding {
                severity: Severity::Note,
                message: format!("{} (allowed: {})", finding.message, allowance.reason),
                hint: None,
                ..finding
            },
            None => finding,
        }
    }
}

/// Whether an entry of `subjects` in `[allow]` means this subject. A package may be spelled in any way.
fn names(glob: &GlobMatcher, subject: &str) -> bool {
    glob.is_match(subject)
        || (!subject.contains('/') && PackageName::new(subject).is(glob.glob().glob()))
}

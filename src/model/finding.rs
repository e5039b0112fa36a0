//! Findings, in which every check reports a problem, and the `[allow]` rules that accept them.

use std::collections::BTreeMap;

use globset::GlobMatcher;
use serde::{Deserialize, Serialize};

use super::PackageName;
use super::keywords;
use crate::base::Span;

keywords!(
    /// The kind of a finding. Each has a page in the book, which a test checks against this list.
    Code {
        BuildNotReproducible = "build-not-reproducible",
        BuildRequirementMismatch = "build-requirement-mismatch",
        CommandUnused = "command-unused",
        CommunicationFailed = "communication-failed",
        CompressorUnsupported = "compressor-unsupported",
        CpuUnsupported = "cpu-unsupported",
        DriverMismatch = "driver-mismatch",
        DuplicateRuntime = "duplicate-runtime",
        ExcludeUnused = "exclude-unused",
        ExecutableStack = "executable-stack",
        FileConflict = "file-conflict",
        FileDamaged = "file-damaged",
        GpuCodeMissing = "gpu-code-missing",
        GpuUnavailable = "gpu-unavailable",
        GpuUnsupported = "gpu-unsupported",
        HostLeak = "host-leak",
        JitIncomplete = "jit-incomplete",
        KnownIssue = "known-issue",
        LaunchFailed = "launch-failed",
        LibraryMissing = "library-missing",
        LimitExceeded = "limit-exceeded",
        LinkScriptSkipped = "link-script-skipped",
        LlvmMismatch = "llvm-mismatch",
        MpiGtlMissing = "mpi-gtl-missing",
        MpiRocmMismatch = "mpi-rocm-mismatch",
        NotChecked = "not-checked",
        NumbaMismatch = "numba-mismatch",
        NumpyMismatch = "numpy-mismatch",
        PackageMismatch = "package-mismatch",
        PackageMissing = "package-missing",
        PathNotRelocatable = "path-not-relocatable",
        PythonUnsupported = "python-unsupported",
        RocmBindingMismatch = "rocm-binding-mismatch",
        RocmPatchMismatch = "rocm-patch-mismatch",
        SymbolMissing = "symbol-missing",
        SymbolVersionMissing = "symbol-version-missing",
        ToolkitMismatch = "toolkit-mismatch",
        WrongArchitecture = "wrong-architecture",
        WrongGpuBuild = "wrong-gpu-build",
        WrongPackage = "wrong-package",
    }
);

keywords!(Severity {
    /// The problem is certain, and stops the command.
    Error = "error",
    /// The problem is likely, or depends on how the stack is used.
    Warning = "warning",
    /// Something could not be checked, or `[allow]` accepted it.
    Note = "note",
});

keywords!(
    /// How sure `explain` is of a cause.
    Confidence { Certain = "certain", Likely = "likely", Possible = "possible" }
);

/// One problem with a stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    /// The packages or files that it is about, which `[allow]` can match.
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

/// One entry of `[allow]`.
#[derive(Debug)]
pub struct Allowance {
    /// `None` accepts the code whatever it is about.
    pub subjects: Option<Vec<SubjectGlob>>,
    pub reason: String,
}

/// One of the `subjects` of an entry of `[allow]`.
#[derive(Debug)]
pub struct SubjectGlob {
    pub as_written: GlobMatcher,
    /// The same for packages' normalised names, if it is still a glob in that form.
    pub normalized: Option<GlobMatcher>,
}

impl SubjectGlob {
    /// A package's name matches in any spelling.
    pub fn matches(&self, subject: &str) -> bool {
        let matches_name = |glob: &GlobMatcher| glob.is_match(PackageName::new(subject).as_str());
        let is_path = subject.contains('/');
        self.as_written.is_match(subject)
            || (!is_path && self.normalized.as_ref().is_some_and(matches_name))
    }
}

/// A manifest's `[allow]` table.
#[derive(Debug, Default)]
pub struct Allow(pub BTreeMap<Code, Allowance>);

impl Allow {
    /// The entry that accepts the finding, if any. It must match every one of the subjects.
    pub fn covering(&self, finding: &Finding) -> Option<&Allowance> {
        let allowance = self.0.get(&finding.code)?;
        let Some(globs) = &allowance.subjects else {
            return Some(allowance);
        };
        let is_allowed = |subject: &String| globs.iter().any(|glob| glob.matches(subject));
        finding.subjects.iter().all(is_allowed).then_some(allowance)
    }

    /// Whether the finding is an error that no entry accepts.
    pub fn leaves_error(&self, finding: &Finding) -> bool {
        finding.severity == Severity::Error && self.covering(finding).is_none()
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

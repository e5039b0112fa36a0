//! The receipt: what was tested on exactly which bytes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::gpu::GpuArch;
use super::{Code, Finding, keywords};
use crate::base::fs::with_suffix;
use crate::base::{Result, Sha256};

/// The newest format. A receipt is written in the oldest one that can hold it.
const VERSION: u32 = 2;

keywords!(Level {
    Integrity = "integrity",
    Import = "import",
    Run = "run",
    Compile = "compile",
    Link = "link",
    Device = "device",
    Mpi = "mpi",
});

keywords!(Status { Passed = "passed", Failed = "failed", NotRun = "not-run" });

#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub version: u32,
    /// `sha256:` and the digest of the whole file.
    pub image: String,
    pub envbuild: String,
    pub tests: Vec<TestResult>,
    /// When the image was published. Only the copy beside a published image has this and a waiver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiver: Option<Waiver>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct TestResult {
    pub name: String,
    pub level: Level,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The GPU architecture that it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuArch>,
    #[serde(default)]
    pub needs_gpu: bool,
    #[serde(default)]
    pub host: String,
    /// When it ended, as in RFC 3339.
    #[serde(default)]
    pub time: String,
    #[serde(default)]
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    /// Its GPU was an emulator's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
    /// Why it failed or did not run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The signal that ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// Where all that a failed test printed is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Device>,
    /// Leaks, and what `explain` makes of a failure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// What it loaded. `{prefix}` is the image's root.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub libraries: BTreeSet<String>,
    /// The end of what it printed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

/// A GPU on which a test ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub architecture: String,
    /// The version of the kernel's module, if that states one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
}

impl TestResult {
    fn is_same_test_as(&self, other: &Self) -> bool {
        self.name == other.name && self.outcome.emulated == other.outcome.emulated
    }
}

impl Outcome {
    pub fn passed() -> Self {
        Self {
            status: Status::Passed,
            emulated: false,
            reason: None,
            signal: None,
            log: None,
            devices: Vec::new(),
            findings: Vec::new(),
            libraries: BTreeSet::new(),
            output: String::new(),
        }
    }

    pub fn because(status: Status, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: Some(reason.into()),
            ..Self::passed()
        }
    }

    /// Whether a reader of format 1 would take this for a result on hardware, or fail to read it.
    fn needs_format_2(&self) -> bool {
        self.emulated
            || self.devices.iter().any(|device| device.driver.is_none())
            || self
                .findings
                .iter()
                .any(|finding| matches!(finding.code, Code::JitIncomplete | Code::LlvmMismatch))
    }
}

/// Why an image was published although some tests could not run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiver {
    pub reason: String,
    pub tests: Vec<String>,
}

impl std::fmt::Display for Waiver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "published without {}: {}",
            crate::base::text::quoted(&self.tests, "and"),
            self.reason
        )
    }
}

fn format_for(tests: &[TestResult]) -> u32 {
    if tests.iter().any(|test| test.outcome.needs_format_2()) {
        2
    } else {
        1
    }
}

impl Receipt {
    /// Adds a run's `results` to the `earlier` ones for the same image.
    ///
    /// A test that ran replaces its earlier result on that host, and no other: a failure stands until that host
    /// passes. A test that did not run is left out if it has run before. Emulated results and real ones never take
    /// each other's place.
    pub fn new(image: &Sha256, mut earlier: Vec<TestResult>, mut results: Vec<TestResult>) -> Self {
        let has_run = |test: &TestResult| test.outcome.status != Status::NotRun;
        let is_redone = |old: &TestResult| {
            results
                .iter()
                .any(|new| has_run(new) && new.is_same_test_as(old) && new.host == old.host)
        };
        // Every run tells of every test, unless it is cut off.
        let is_restated = |old: &TestResult| {
            !has_run(old)
                && results
                    .iter()
                    .any(|new| new.outcome.status != Status::Failed || new.name == old.name)
        };
        earlier.retain(|old| !is_redone(old) && !is_restated(old));
        results.retain(|new| has_run(new) || !earlier.iter().any(|old| old.is_same_test_as(new)));
        let tests = [earlier, results].concat();
        Self {
            version: format_for(&tests),
            image: image.tagged(),
            envbuild: env!("CARGO_PKG_VERSION").to_owned(),
            tests,
            published: None,
            waiver: None,
        }
    }

    /// As it is published, so that every release can read its waiver. What ran only on the emulator is `not-run`.
    pub fn without_emulated(self) -> Self {
        let (emulated, mut tests): (Vec<_>, Vec<_>) = self
            .tests
            .into_iter()
            .partition(|test| test.outcome.emulated);
        for test in emulated {
            if !tests.iter().any(|real| real.name == test.name) {
                let reason = format!(
                    "it {} on the emulator, and has not run on hardware",
                    test.outcome.status
                );
                tests.push(TestResult {
                    outcome: Outcome::because(Status::NotRun, reason),
                    ..test
                });
            }
        }
        Self {
            version: format_for(&tests),
            tests,
            ..self
        }
    }

    pub fn path_for(image: &Path) -> PathBuf {
        with_suffix(image, ".smoke.json")
    }

    pub fn parse(path: &Path, json: &[u8]) -> Result<Self> {
        super::parse_versioned_json(
            &format!("the receipt `{}`", path.display()),
            json,
            "version",
            VERSION,
        )
    }

    pub fn with_status(&self, status: Status) -> impl Iterator<Item = &TestResult> {
        self.tests
            .iter()
            .filter(move |test| test.outcome.status == status)
    }

    /// Whether the test has passed with no emulator.
    pub fn has_passed(&self, name: &str) -> bool {
        self.with_status(Status::Passed)
            .any(|test| test.name == name && !test.outcome.emulated)
    }

    /// The failures that count. An emulator has faults of its own, so one seen there gives way to a pass on hardware.
    pub fn failures(&self) -> impl Iterator<Item = &TestResult> {
        self.with_status(Status::Failed)
            .filter(|test| !(test.outcome.emulated && self.has_passed(&test.name)))
    }
}

/// The tests' names, each once.
pub fn names<'a>(tests: impl IntoIterator<Item = &'a TestResult>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    tests
        .into_iter()
        .map(|test| test.name.clone())
        .filter(|name| seen.insert(name.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The receipt after one run for each result. A result is a status, with `~` before it if it is emulated.
    fn after(runs: &str) -> Receipt {
        let empty = Receipt::new(&Sha256::of(""), Vec::new(), Vec::new());
        runs.split(' ').fold(empty, |receipt, run| {
            let (status, emulated) = (run.trim_start_matches('~'), run.starts_with('~'));
            let result =
                serde_json::json!({ "name": "device", "level": "device", "status": status, "emulated": emulated });
            Receipt::new(&Sha256::of(""), receipt.tests, vec![serde_json::from_value(result).unwrap()])
        })
    }

    #[test]
    fn an_emulated_result_is_no_pass_and_replaces_no_real_one() {
        for (runs, has_passed, failures) in [
            ("~passed", false, 0),
            ("failed ~passed", false, 1),
            ("passed ~failed", true, 0),
            ("~failed not-run", false, 1),
            ("~failed ~passed", false, 0),
            ("~failed passed", true, 0),
        ] {
            let receipt = after(runs);
            assert_eq!(
                (receipt.has_passed("device"), receipt.failures().count()),
                (has_passed, failures),
                "{runs}"
            );
        }
        assert_eq!(
            after("~passed not-run").with_status(Status::NotRun).count(),
            1
        );
    }

    #[test]
    fn only_a_receipt_that_needs_format_2_has_it() {
        assert_eq!(
            [
                after("failed passed").version,
                after("passed ~passed").version
            ],
            [1, 2]
        );
        for (runs, status) in [
            ("~passed", Status::NotRun),
            ("~failed passed", Status::Passed),
        ] {
            let published = after(runs).without_emulated();
            assert_eq!(
                (
                    published.version,
                    published.tests.len(),
                    published.tests[0].outcome.status
                ),
                (1, 1, status)
            );
        }
    }

    #[test]
    fn format_2_opens_whole() {
        let json = include_str!("../../tests/formats/2/emulated.sqfs.smoke.json");
        let receipt = Receipt::parse("fixture".as_ref(), json.as_bytes()).unwrap();
        assert_eq!(
            serde_json::json!(receipt),
            json.parse::<serde_json::Value>().unwrap()
        );
        assert!(receipt.has_passed("link:gfx942") && !receipt.has_passed("device:gfx942"));
    }
}

//! The receipt, which records the smoke tests' results for one exact image.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::format_version::parse_versioned_json;
use super::gpu::GpuArch;
use super::{Code, Finding, keywords};
use crate::base::fs::with_suffix;
use crate::base::text::quoted;
use crate::base::{Result, Sha256};

/// The newest format. A receipt is written in the oldest one that can hold it.
const VERSION: u32 = 3;

keywords!(
    /// The kind of a smoke test.
    Level {
        Integrity = "integrity",
        Import = "import",
        Run = "run",
        Compile = "compile",
        Link = "link",
        Device = "device",
        Mpi = "mpi",
    }
);

keywords!(Status { Passed = "passed", Failed = "failed", NotRun = "not-run" });

/// The contents of `IMAGE.smoke.json`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Receipt {
    pub version: u32,
    /// `sha256:` and the digest of the whole file.
    pub image: String,
    /// The version of envbuild that wrote it.
    pub envbuild: String,
    pub tests: Vec<TestResult>,
    /// When the image was published. Only the published copy has this and the fields below.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiver: Option<Waiver>,
    /// The digests of the site's libraries, from the build record, which is not published.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub site_files: BTreeMap<String, Sha256>,
    /// From the build record too.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub source_builds: BTreeSet<Sha256>,
}

/// One test's result on one host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct TestResult {
    pub name: String,
    pub level: Level,
    #[serde(flatten)]
    pub outcome: TestOutcome,
    /// The GPU architecture that it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuArch>,
    #[serde(default)]
    pub needs_gpu: bool,
    #[serde(default)]
    pub host: String,
    /// When it ended, in RFC 3339 form.
    #[serde(default)]
    pub time: String,
    #[serde(default)]
    pub seconds: f64,
}

/// How a test ended, and what it showed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestOutcome {
    pub status: Status,
    /// Whether it ran on an emulated GPU, or passed with no evidence of a real one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
    /// Why it failed, did not run, or counts as emulated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The signal that ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// The path of a failed test's full output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Device>,
    /// Libraries that leaked in from the host, and what `explain` finds in its output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// The libraries that it loaded. `{prefix}` stands for the image's root.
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
    pub fn has_failed(&self) -> bool {
        self.outcome.status == Status::Failed
    }

    pub fn has_run(&self) -> bool {
        self.outcome.status != Status::NotRun
    }

    /// The same test on the emulator and on hardware counts as two different tests.
    fn is_same_test_as(&self, other: &Self) -> bool {
        self.name == other.name && self.outcome.emulated == other.outcome.emulated
    }

    /// Whether the result `new`, from a later run, takes the place of this one.
    pub fn is_replaced_by(&self, new: &Self) -> bool {
        if !self.has_run() {
            return new.name == self.name;
        }
        new.has_run() && new.is_same_test_as(self) && new.host == self.host
    }
}

impl TestOutcome {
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

    /// The oldest format whose reader would neither reject this nor mistake it for a result on
    /// hardware.
    pub fn format(&self) -> u32 {
        let lacks_driver = self.devices.iter().any(|device| device.driver.is_none());
        let oldest = if self.emulated || lacks_driver { 2 } else { 1 };
        let codes = self.findings.iter().map(|finding| finding.code);
        codes.map(first_format_with).fold(oldest, u32::max)
    }
}

/// The first format whose readers know a code. The old codes are listed, and not the new ones, so
/// that one that is added cannot end up in an old format.
fn first_format_with(code: Code) -> u32 {
    match code {
        Code::BuildNotReproducible
        | Code::CommandUnused
        | Code::CompressorUnsupported
        | Code::CpuUnsupported
        | Code::DriverMismatch
        | Code::DuplicateRuntime
        | Code::ExcludeUnused
        | Code::ExecutableStack
        | Code::FileConflict
        | Code::FileDamaged
        | Code::GpuCodeMissing
        | Code::GpuUnsupported
        | Code::HostLeak
        | Code::KnownIssue
        | Code::LibraryMissing
        | Code::LinkScriptSkipped
        | Code::MpiGtlMissing
        | Code::MpiRocmMismatch
        | Code::NotChecked
        | Code::NumbaMismatch
        | Code::PathNotRelocatable
        | Code::PythonUnsupported
        | Code::RocmBindingMismatch
        | Code::RocmPatchMismatch
        | Code::SymbolVersionMissing
        | Code::WrongArchitecture
        | Code::WrongPackage => 1,
        Code::JitIncomplete | Code::LlvmMismatch => 2,
        _ => 3,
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
        let tests = quoted(&self.tests, "and");
        write!(f, "published without {tests}: {}", self.reason)
    }
}

/// The oldest format that can hold these results.
fn format_for(tests: &[TestResult]) -> u32 {
    let formats = tests.iter().map(|test| test.outcome.format());
    formats.max().unwrap_or(1)
}

impl Receipt {
    /// Adds a run's `results` to the `earlier` ones for the same image.
    ///
    /// A test that ran replaces only its own earlier result on the same host, so a failure stands
    /// until that host passes. A test that did not run is left out if it has run before. Emulated
    /// results and real ones never replace each other, unless the earlier one is `not-run`.
    pub fn new(image: &Sha256, mut earlier: Vec<TestResult>, mut results: Vec<TestResult>) -> Self {
        earlier.retain(|old| !results.iter().any(|new| old.is_replaced_by(new)));
        // Only a node that has opened the image knows which tests apply to it. After such a run, a
        // test that went unmentioned is not waiting to be run.
        let has_opened_image = results
            .iter()
            .any(|new| new.level == Level::Integrity && new.outcome.status == Status::Passed);
        if has_opened_image {
            earlier.retain(TestResult::has_run);
        }
        results.retain(|new| new.has_run() || !earlier.iter().any(|old| old.is_same_test_as(new)));

        let tests = [earlier, results].concat();
        Self {
            version: format_for(&tests),
            image: image.tagged(),
            envbuild: env!("CARGO_PKG_VERSION").to_owned(),
            tests,
            published: None,
            waiver: None,
            site_files: BTreeMap::new(),
            source_builds: BTreeSet::new(),
        }
    }

    /// Adds the failures among `tests` that it lacks, each in place of the result that it outranks.
    pub fn add_failures<'a>(&mut self, tests: impl IntoIterator<Item = &'a TestResult>) {
        for failure in tests.into_iter().filter(|test| test.has_failed()) {
            if !self.has_failure(failure) {
                self.tests.retain(|old| !old.is_replaced_by(failure));
                self.tests.push(failure.clone());
            }
        }
        self.version = format_for(&self.tests);
    }

    /// Whether it has a failure of that test on that host.
    pub fn has_failure(&self, failure: &TestResult) -> bool {
        self.with_status(Status::Failed)
            .any(|old| old.is_replaced_by(failure))
    }

    /// Sorts the results by the position of their names in `order`, and then by host.
    pub fn sort_tests(&mut self, order: &[String]) {
        self.tests.sort_by_cached_key(|test| {
            let position = order.iter().position(|name| *name == test.name);
            (position, test.host.clone(), test.outcome.emulated)
        });
    }

    /// Drops the emulated results for publishing, so that releases that know only format 1 can
    /// still read the waiver. A test that ran only on the emulator becomes `not-run`.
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
                    outcome: TestOutcome::because(Status::NotRun, reason),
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
        let what = format!("the receipt `{}`", path.display());
        let remedy = "copy it again; or remove it, and run `envbuild smoke` on every kind of node";
        parse_versioned_json(&what, json, "version", VERSION, remedy)
    }

    pub fn with_status(&self, status: Status) -> impl Iterator<Item = &TestResult> {
        self.tests
            .iter()
            .filter(move |test| test.outcome.status == status)
    }

    /// Whether the test has passed on real hardware.
    pub fn has_passed(&self, name: &str) -> bool {
        self.with_status(Status::Passed)
            .any(|test| test.name == name && !test.outcome.emulated)
    }

    /// The failures that count. An emulator has bugs of its own, so a failure there is ignored once
    /// the test has passed on hardware.
    pub fn failures(&self) -> impl Iterator<Item = &TestResult> {
        self.with_status(Status::Failed)
            .filter(|test| !(test.outcome.emulated && self.has_passed(&test.name)))
    }
}

/// The tests' names in order, without duplicates.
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
    use serde_json::json;

    use super::*;
    use crate::base::ErrorKind;
    use crate::model::Severity;

    /// Builds a result from `NAME HOST STATUS`, with `emulated` as an optional fourth word.
    fn result(line: &str) -> TestResult {
        let words: Vec<_> = line.split(' ').collect();
        let fields = json!({
            "name": words[0],
            "level": words[0].parse().unwrap_or(Level::Device),
            "host": words[1],
            "status": words[2],
            "emulated": words.get(3) == Some(&"emulated"),
        });
        serde_json::from_value(fields).unwrap()
    }

    /// The receipt's results, in the form that `result` reads.
    fn lines(receipt: &Receipt) -> Vec<String> {
        let line = |test: &TestResult| {
            let emulated = if test.outcome.emulated {
                " emulated"
            } else {
                ""
            };
            let status = test.outcome.status;
            format!("{} {} {status}{emulated}", test.name, test.host)
        };
        receipt.tests.iter().map(line).collect()
    }

    fn receipt_of(results: Vec<TestResult>) -> Receipt {
        Receipt::new(&Sha256::of("image"), Vec::new(), results)
    }

    /// The receipt after these runs. Commas separate the results of one run.
    fn after(runs: &[&str]) -> Receipt {
        let mut receipt = receipt_of(Vec::new());
        for run in runs {
            let results = run.split(", ").map(result).collect();
            receipt = Receipt::new(&Sha256::of("image"), receipt.tests, results);
        }
        receipt
    }

    fn parse(json: &str) -> Result<Receipt> {
        Receipt::parse("a.smoke.json".as_ref(), json.as_bytes())
    }

    #[test]
    fn a_first_run_is_recorded_in_order_under_the_image_s_digest() {
        let receipt = after(&["b n1 passed, a n1 failed, c n1 not-run"]);

        assert_eq!(
            lines(&receipt),
            ["b n1 passed", "a n1 failed", "c n1 not-run"]
        );
        assert_eq!(receipt.image, format!("sha256:{}", Sha256::of("image")));
        assert!(receipt.published.is_none());
        assert!(receipt.waiver.is_none());
    }

    #[test]
    fn a_result_replaces_only_that_of_the_same_test_on_the_same_host() {
        let receipt = after(&["a n1 passed, b n1 passed", "a n2 passed", "a n1 failed"]);

        assert_eq!(
            lines(&receipt),
            ["b n1 passed", "a n2 passed", "a n1 failed"]
        );
        assert_eq!(names(&receipt.tests), ["b", "a"]);
    }

    #[test]
    fn a_failure_stands_until_its_own_host_passes() {
        let passed_elsewhere = after(&["a n1 failed", "a n2 passed"]);
        assert_eq!(passed_elsewhere.failures().count(), 1);

        let passed_there = after(&["a n1 failed", "a n2 passed", "a n1 passed"]);
        assert_eq!(passed_there.failures().count(), 0);
    }

    #[test]
    fn a_test_that_did_not_run_keeps_its_earlier_result() {
        for earlier in ["a n1 passed", "a n1 failed"] {
            for later in ["a n1 not-run", "a n2 not-run"] {
                assert_eq!(lines(&after(&[earlier, later])), [earlier], "{later}");
            }
        }
    }

    #[test]
    fn any_later_result_of_a_test_replaces_its_not_run_entry() {
        for later in ["a n2 passed", "a n2 failed", "a n2 not-run"] {
            assert_eq!(lines(&after(&["a n1 not-run", later])), [later]);
        }
    }

    #[test]
    fn only_a_run_that_has_opened_the_image_drops_other_tests_not_run_entries() {
        let cut_short = after(&["a n1 not-run", "b n1 passed, c n1 failed"]);
        assert_eq!(
            lines(&cut_short),
            ["a n1 not-run", "b n1 passed", "c n1 failed"]
        );

        let complete = after(&["a n1 not-run", "integrity n1 passed"]);
        assert_eq!(lines(&complete), ["integrity n1 passed"]);
    }

    #[test]
    fn emulated_and_real_results_are_kept_side_by_side() {
        for runs in [
            ["a n1 failed", "a n1 passed emulated"],
            ["a n1 failed emulated", "a n1 passed"],
            ["a n1 passed emulated", "a n1 not-run"],
        ] {
            assert_eq!(lines(&after(&runs)), runs);
        }
    }

    #[test]
    fn an_emulated_pass_never_counts_and_an_emulated_failure_yields_to_a_real_pass() {
        let cases: [(&[&str], bool, usize); 7] = [
            (&["a n1 passed emulated"], false, 0),
            (&["a n1 failed", "a n1 passed emulated"], false, 1),
            (&["a n1 passed", "a n1 failed emulated"], true, 0),
            (&["a n1 failed emulated", "a n1 not-run"], false, 1),
            (&["a n1 failed emulated", "a n1 passed emulated"], false, 0),
            (&["a n1 failed emulated", "a n1 passed"], true, 0),
            (&["a n1 failed emulated", "b n1 passed"], false, 1),
        ];
        for (runs, has_passed, failures) in cases {
            let receipt = after(runs);
            assert_eq!(receipt.has_passed("a"), has_passed, "{runs:?}");
            assert_eq!(receipt.failures().count(), failures, "{runs:?}");
        }
    }

    #[test]
    fn a_published_receipt_has_no_emulated_results() {
        let runs = ["a n1 passed emulated, b n1 failed emulated", "b n2 passed"];
        let published = after(&runs).without_emulated();

        assert_eq!(lines(&published), ["b n2 passed", "a n1 not-run"]);
        assert_eq!(
            published.tests[1].outcome.reason.as_deref(),
            Some("it passed on the emulator, and has not run on hardware")
        );
        assert_eq!(published.version, 1);
    }

    #[test]
    fn an_emulated_result_needs_format_2() {
        assert_eq!(after(&["a n1 failed", "a n1 passed"]).version, 1);
        assert_eq!(after(&["a n1 passed", "a n1 passed emulated"]).version, 2);
        assert_eq!(after(&["a n1 passed emulated", "a n1 passed"]).version, 2);
    }

    #[test]
    fn a_device_without_a_driver_version_needs_format_2() {
        for (driver, version) in [(Some("6.8.5"), 1), (None, 2)] {
            let mut test = result("a n1 passed");
            test.outcome.devices.push(Device {
                name: "MI300A".to_owned(),
                architecture: "gfx942".to_owned(),
                driver: driver.map(str::to_owned),
            });
            assert_eq!(receipt_of(vec![test]).version, version, "{driver:?}");
        }
    }

    #[test]
    fn a_newer_finding_code_needs_a_newer_format_until_its_result_is_replaced() {
        for (code, version) in [
            (Code::HostLeak, 1),
            (Code::JitIncomplete, 2),
            (Code::LlvmMismatch, 2),
            (Code::NumpyMismatch, 3),
        ] {
            let mut test = result("a n1 failed");
            let finding = Finding::new(code, Severity::Error, ["a"], "it failed");
            test.outcome.findings.push(finding);
            let receipt = receipt_of(vec![test]);
            assert_eq!(receipt.version, version, "{code}");

            let rerun = vec![result("a n1 passed")];
            let receipt = Receipt::new(&Sha256::of("image"), receipt.tests, rerun);
            assert_eq!(receipt.version, 1, "{code}");
        }
    }

    #[test]
    fn format_2_is_read_without_losing_anything() {
        let json = include_str!("../../tests/formats/2/emulated.sqfs.smoke.json");
        let receipt = parse(json).unwrap();

        assert_eq!(json!(receipt), json.parse::<serde_json::Value>().unwrap());
        assert!(receipt.has_passed("link:gfx942"));
        assert!(!receipt.has_passed("device:gfx942"));
    }

    #[test]
    fn format_3_is_read_without_losing_anything() {
        let json = include_str!("../../tests/formats/3/warned.sqfs.smoke.json");
        let receipt = parse(json).unwrap();

        assert_eq!(json!(receipt), json.parse::<serde_json::Value>().unwrap());
        assert_eq!(format_for(&receipt.tests), 3);
    }

    #[test]
    fn a_later_format_is_refused_whether_or_not_the_rest_is_readable() {
        let mut readable = after(&["a n1 passed"]);
        readable.version = VERSION + 1;

        for document in [
            json!(readable),
            json!({ "version": VERSION + 1, "tests": "in a new form" }),
            // This would be 1 if it were truncated to 32 bits.
            json!({ "version": (1u64 << 32) + 1 }),
        ] {
            let error = parse(&document.to_string()).unwrap_err();
            assert_eq!(error.kind, ErrorKind::Usage, "{document}");
            assert!(error.message.contains("`a.smoke.json` has format version"));
            assert_eq!(error.hint.as_deref(), Some("upgrade envbuild"));
        }
    }

    #[test]
    fn a_damaged_receipt_is_not_mistaken_for_a_later_format() {
        for json in [r#"{"version": 1, "ima"#, r#"{"version": 1}"#, "[]"] {
            let error = parse(json).unwrap_err();
            assert_eq!(error.kind, ErrorKind::Refused, "{json}");
            assert!(error.message.contains("is damaged"), "{json}");
            assert!(error.cause.is_some(), "{json}");
        }
    }
}

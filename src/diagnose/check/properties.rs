//! Property tests of the version rules, on stacks of real releases.

use proptest::prelude::*;
use proptest::sample::select;

use super::rules::Releases;
use crate::model::properties::{manifest, seeded};
use crate::model::{Code, Finding, Severity};

/// Each key with values for it. Those of `[pypi]` may be left open or out.
const CHOICES: [(&str, &[&str]); 10] = [
    (
        "environment.python",
        &["3.8", "3.9", "3.10.8", "3.11", "3.12", "3.13", "3.19"],
    ),
    (
        "rocm.version",
        &[
            "5.7.1", "6.0.0", "6.2", "6.2.4", "6.3.3", "6.4.1", "7.1.0", "9.0",
        ],
    ),
    (
        "target.gpus",
        &["gfx803", "gfx906", "gfx90a", "gfx942", "gfx950", "gfx1100"],
    ),
    ("target.driver", &["5.18.13", "6.8.5", "6.10.5"]),
    (
        "pypi.hip-python",
        &["*", "6.2.0", "6.3.3", "6.4.1", ">=6.3", "0.0.2"],
    ),
    ("pypi.rocm-llvm-python", &["*", "6.2.0", "6.4.1", "7.1.0"]),
    (
        "pypi.numba",
        &["*", "0.57.1", "0.60.0", "0.61.2", ">=0.58,<0.61", "0.99"],
    ),
    ("pypi.numpy", &["*", "1.21.6", "1.26.4", "2.0.2", "2.3.0"]),
    ("pypi.llvmlite", &["*", "0.43.0", "0.44.0"]),
    ("pypi.numba-hip", &["*", "0.1", "0.2.1"]),
];

type Stack = Vec<(&'static str, &'static str)>;

fn stack() -> impl Strategy<Value = Stack> {
    let entries = CHOICES.map(|(key, values)| (Just(key), select(values), any::<bool>()));
    entries.prop_map(|all| {
        let kept = all
            .into_iter()
            .filter(|(key, _, is_there)| *is_there || !key.starts_with("pypi"));
        kept.map(|(key, value, _)| (key, value)).collect()
    })
}

fn findings(stack: &Stack) -> Vec<Finding> {
    let text: String = stack
        .iter()
        .map(|(key, value)| format!("{key} = '{value}'\n"))
        .collect();
    super::versions(&manifest(&text).unwrap(), None).unwrap()
}

fn errors(stack: &Stack) -> Vec<Finding> {
    findings(stack)
        .into_iter()
        .filter(|finding| finding.severity == Severity::Error)
        .collect()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn an_error_names_its_subjects_a_line_a_mend_and_a_source(stack in stack()) {
        for error in errors(&stack) {
            let has_hint = error.hint.as_ref().is_some_and(|hint| !hint.is_empty());
            let is_whole = has_hint && error.source.is_some() && !error.subjects.is_empty() && !error.spans.is_empty();
            prop_assert!(is_whole && !error.message.contains('{'), "{}: {:?}", error.message, error.hint);
        }
    }

    /// An error is certain, so no pin can mend it, and dropping a pin cannot cause one.
    #[test]
    fn leaving_a_package_open_brings_no_new_kind_of_error(stack in stack(), which in any::<prop::sample::Index>()) {
        let mut open = stack.clone();
        let entry = which.get_mut(&mut open);
        if entry.0.starts_with("pypi") && !entry.0.ends_with("-python") {
            entry.1 = "*";
        }
        let before: Vec<_> = errors(&stack).iter().map(|error| error.code).collect();
        for error in errors(&open) {
            prop_assert!(before.contains(&error.code), "{}", error.message);
        }
    }

    #[test]
    fn a_binding_is_refused_exactly_if_it_is_for_another_series(rocm in (5..9u8, 0..5u8, 0..5u8), own in (5..9u8, 0..5u8, 0..5u8)) {
        let [declared, pinned] = [rocm, own].map(|(major, minor, patch)| &*format!("{major}.{minor}.{patch}").leak());
        let found = findings(&vec![("environment.python", "3.11"), ("rocm.version", declared), ("pypi.hip-python", pinned)]);
        let has = |code| found.iter().any(|finding| finding.code == code);
        let is_same_series = (rocm.0, rocm.1) == (own.0, own.1);
        prop_assert_eq!(has(Code::RocmBindingMismatch), !is_same_series);
        prop_assert_eq!(has(Code::RocmPatchMismatch), is_same_series && rocm != own);
    }

    #[test]
    fn a_run_of_releases_holds_what_lies_between_its_ends(first in (0..4u64, 0..4u64), last in (0..4u64, 0..4u64), one in [0..4u64, 0..4, 0..4]) {
        let run = format!("{}.{}-{}.{}", first.0, first.1, last.0, last.1).parse::<Releases>();
        prop_assert_eq!(run.is_ok(), first <= last);
        let holds = run.is_ok_and(|run| run.range().contains(&pep440_rs::Version::new(one)));
        prop_assert_eq!(holds, (first..=last).contains(&(one[0], one[1])));
    }
}

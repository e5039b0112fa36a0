//! Tells a conflict in a few lines. uv's own account may reason through each release of a package.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::model::PackageName;
use crate::model::target::Arch;

/// How many of the last steps are shown. They are the ones that speak of whole ranges of releases.
const LAST_STEPS: usize = 3;
/// How many of uv's remarks after the last step are shown.
const REMARKS: usize = 2;

/// Environment markers, and the numbers by which steps refer to each other.
static CLUTTER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{[^{}]* [^{}]*\}| \(\d+\)$|we know from \(\d+\) that ").expect("a valid pattern")
});

/// The ways in which uv says that an index lacks a package, a release of it, or a usable file.
static UNAVAILABLE: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"([a-z0-9][a-z0-9-]*)(?:\[[^\]]*\]|\{[^}]*\})*";
    let phrases = [
        format!("{name} was not found"),
        format!("there (?:is no version|are no versions) of {name}"),
        format!("only the following versions of {name}"),
        format!(r"only {name}[<>=]\S* is available"),
        format!(r"(?:of | ){name}(?:[<>=]\S*)? ha(?:s|ve) no (?:usable )?(?:wheels|source)"),
    ];
    Regex::new(&phrases.join("|")).expect("a valid pattern")
});

/// The packages that another index might have a fitting release of, in the order of mention.
pub fn unavailable_names(explanation: &str) -> Vec<PackageName> {
    let mut names = Vec::new();
    for found in UNAVAILABLE.captures_iter(explanation) {
        let name = PackageName::new(found.extract::<1>().1[0]);
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// The change to the manifest's `python` or `glibc` that uv's explanation calls for, if any.
pub fn target_edit(explanation: &str, arch: Arch) -> Option<String> {
    let all = |pattern: &str| {
        let pattern = Regex::new(pattern).expect("a valid pattern");
        let found = pattern.captures_iter(explanation);
        Vec::from_iter(found.map(|found| found.extract::<1>().1[0]))
    };
    let numbers = |text: &str, pattern: &str| {
        let pattern = Regex::new(pattern).expect("a valid pattern");
        let found = pattern.captures_iter(text);
        BTreeSet::from_iter(found.filter_map(|found| found[1].parse::<u32>().ok()))
    };

    if let Some(range) = all(r"does not satisfy Python(\S*\d)").first() {
        return Some(format!(
            "set `python` in `[environment]` to a release that is `{range}`"
        ));
    }
    let tags = all(r"with the following Python \w+ tags?: (.*)").concat();
    if let Some(minor) = numbers(&tags, r"`cp3(\d+)`").last() {
        return Some(format!("set `python = \"3.{minor}\"` in `[environment]`"));
    }
    let platforms = all(r"on the following platforms?: (.*)").concat();
    let minors = numbers(&platforms, &format!(r"manylinux_2_(\d+)_{arch}"));
    let minor = minors.first()?;
    Some(format!(
        "set `glibc = \"2.{minor}\"` in `[target]`, if the cluster's is that new"
    ))
}

pub fn summary(explanation: &str) -> String {
    tracing::debug!("the solver's whole explanation:\n{explanation}");
    let sentences = sentences(explanation);
    let (steps, remarks): (Vec<_>, Vec<_>) = sentences.iter().partition(|text| is_step(text));

    let mut lines: Vec<_> = steps.iter().map(ToString::to_string).collect();
    if steps.len() > LAST_STEPS + 2 {
        let left_out = 1..steps.len() - LAST_STEPS;
        let note = format!("({} more steps, which `-v` shows)", left_out.len());
        lines.splice(left_out, [note]);
    }
    lines.extend(remarks.into_iter().take(REMARKS).cloned());
    lines.join("\n")
}

fn is_step(text: &str) -> bool {
    text.starts_with("Because") || text.starts_with("And because")
}

/// Puts each sentence on one line. uv gives each item of a list of releases a line of its own.
fn sentences(explanation: &str) -> Vec<String> {
    let is_item = |line: &&str| !line.contains(' ') && line.contains(['<', '>', '=']);
    let lines: Vec<_> = explanation
        .lines()
        .filter(|line| !line.is_empty())
        .collect();

    let mut sentences: Vec<String> = Vec::new();
    let mut is_open = false;
    for run in lines.chunk_by(|a, b| is_item(a) && is_item(b)) {
        let text = match run {
            [first, _, .., last] => format!("{first} … {last}"),
            _ => run.join(", "),
        };
        let text = CLUTTER.replace_all(&text, "");
        match sentences.last_mut() {
            Some(sentence) if is_open && !is_step(&text) => *sentence += &format!(" {text}"),
            _ => sentences.push(text.into_owned()),
        }
        is_open = run
            .last()
            .is_some_and(|line| line.ends_with(':') || is_item(line));
    }
    sentences
}

#[test]
fn lists_and_long_derivations_are_cut_short() {
    let releases: String = (1..=40).map(|n| format!("a=={n}\n")).collect();
    let steps: String = (1..=30)
        .map(|n| {
            format!("And because we know from ({n}) that x, we can conclude that y{n}. ({n})\n")
        })
        .collect();
    let explanation = format!(
        "Because only the following versions of a are available:\n{releases}\
         and a==1 depends on b{{os_name == 'posix'}}>2, we can conclude that x.\n{steps}\
         Wheels are available for another Python"
    );
    assert_eq!(
        summary(&explanation),
        "Because only the following versions of a are available: a==1 … a==40 and a==1 depends \
         on b>2, we can conclude that x.\n\
         (27 more steps, which `-v` shows)\n\
         And because x, we can conclude that y28.\n\
         And because x, we can conclude that y29.\n\
         And because x, we can conclude that y30.\n\
         Wheels are available for another Python"
    );
}

#[test]
fn a_release_for_a_newer_python_calls_for_that_python() {
    let explanation = "Because the current Python version (3.11.17) does not satisfy Python>=3.12 \
                       and numpy==2.5.1 depends on Python>=3.12, we can conclude that";
    let edit = target_edit(explanation, Arch::X86_64).unwrap();
    assert!(edit.ends_with("a release that is `>=3.12`"), "{edit}");
}

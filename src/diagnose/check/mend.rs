//! Hints that do not lead into another error: each edit is tried on a copy of the stack before it is suggested.

use super::clash::{Clash, clashes};
use super::facts::{self, ROCM};
use super::rules::{Releases, Rule};
use super::stack::{PYTHON, Part, Rocm, Stack};
use crate::base::text::join;
use crate::model::Severity;
use crate::model::version::{Release, is_binding};

/// An edit of the manifest, and the stack after it.
struct Edit<'r> {
    text: String,
    stack: Stack<'r>,
}

impl Edit<'_> {
    fn errors(&self) -> usize {
        clashes(&self.stack)
            .iter()
            .filter(|clash| clash.severity() == Severity::Error)
            .count()
    }

    fn faults(&self) -> (usize, usize) {
        (self.errors(), clashes(&self.stack).len())
    }
}

/// The edits that mend the clash and leave the fewest errors.
pub fn hint(stack: &Stack, clash: &Clash) -> Option<String> {
    // Each list holds edits of one thing, the smallest first.
    let choices = match clash {
        Clash::Series { bindings, expected } => {
            let base = as_relocked(stack, &[]);
            let theirs = bindings
                .iter()
                .filter_map(|name| stack.parts[*name].release());
            match stack.rocm {
                Some(_) => {
                    vec![
                        vec![open(&base, bindings)],
                        theirs.map(|own| move_rocm(&base, own.series())).collect(),
                    ]
                }
                None => {
                    return Some(format!(
                        "add `[rocm]` with `version = \"{}\"`, and set each binding to `\"*\"`",
                        expected.series()
                    ));
                }
            }
        }
        Clash::Patch { .. } => return None,
        // No version tells a good commit from a bad one, so the rule's own hint has to.
        Clash::Rule { rule, .. } if rule.is_about_commits() => return None,
        Clash::Rule {
            packages,
            rule,
            row,
        } => {
            let needs = rule.needs.as_deref()?;
            let base = as_relocked(stack, &[packages.as_slice(), &[needs]].concat());
            let mut others = fitting(stack, rule, packages[0]);
            // The table rises, so if the last is older than this row, it is the nearest.
            if others
                .last()
                .is_some_and(|last| last.first < row.when.first)
            {
                others.reverse();
            }
            vec![
                changes(&base, needs, &[&row.then]),
                changes(&base, packages[0], &others),
            ]
        }
    };
    let best: Vec<_> = choices
        .into_iter()
        .filter_map(|edits| edits.into_iter().min_by_key(Edit::faults))
        .collect();
    let fewest = best.iter().map(Edit::errors).min()?;
    // An edit for a warning must not bring an error.
    if clash.severity() != Severity::Error
        && fewest
            > (Edit {
                text: String::new(),
                stack: stack.clone(),
            })
            .errors()
    {
        return None;
    }
    let texts: Vec<_> = best
        .iter()
        .filter(|edit| edit.errors() == fewest)
        .map(|edit| edit.text.as_str())
        .collect();
    let mut hint = texts.join("; or ");
    // Following ROCm is the obvious mend, so say why if it is none.
    if let (Clash::Series { expected, .. }, Some(following)) =
        (clash, best.first().filter(|edit| edit.errors() > fewest))
    {
        let rules = clashes(&following.stack)
            .into_iter()
            .filter(|clash| clash.severity() == Severity::Error);
        let mut obstacles = rules.filter_map(|clash| match clash {
            Clash::Rule {
                packages,
                rule: Rule {
                    needs: Some(needs), ..
                },
                ..
            } => match () {
                () if is_binding(needs) => Some(following.stack.show(packages[0])),
                () => is_binding(packages[0]).then(|| following.stack.show(needs)),
            },
            _ => None,
        });
        hint.extend(
            obstacles
                .next()
                .map(|part| format!("; the bindings for ROCm {expected} do not work with {part}")),
        );
    }
    Some(hint)
}

/// The releases of `package` that the rule lets go with the rest of the stack, in the table's order.
pub fn fitting<'r>(stack: &Stack, rule: &'r Rule, package: &str) -> Vec<&'r Releases> {
    let needed = rule.needs.as_ref().and_then(|needs| stack.possible(needs));
    let (Some(own), Some(needed)) = (stack.possible(package), needed) else {
        return Vec::new();
    };
    let rows = rule
        .rows(package)
        .filter(|row| !row.then.range().is_disjoint(&needed) && row.when.range().is_disjoint(&own));
    rows.map(|row| &row.when).collect()
}

/// The stack as the next solve sees it: what the manifest leaves open is free to move, but for the `involved`.
fn as_relocked<'r>(stack: &Stack<'r>, involved: &[&str]) -> Stack<'r> {
    let mut stack = stack.clone();
    let free = stack
        .parts
        .iter_mut()
        .filter(|(name, part)| !part.pinned && !involved.contains(&name.as_str()));
    free.for_each(|(_, part)| *part = Part::open());
    stack
}

/// Ways to get `name` into one of `targets`.
fn changes<'r>(stack: &Stack<'r>, name: &str, targets: &[&Releases]) -> Vec<Edit<'r>> {
    let pin = |text: String, range| {
        let mut stack = stack.clone();
        stack.parts.insert(
            name.to_owned(),
            Part {
                range,
                pinned: true,
                ..Part::open()
            },
        );
        let text = match facts::title(name) {
            Some(title) => format!("use {title} {text}"),
            None => {
                let name = stack.spelled(name);
                // TOML would take a bare key with a dot for a table.
                let quote = if name.contains('.') { "\"" } else { "" };
                format!("set `{quote}{name}{quote} = \"{text}\"`")
            }
        };
        Edit { text, stack }
    };
    let fits = |release: &Release| {
        targets
            .iter()
            .any(|target| !target.range().is_disjoint(&release.range()))
    };
    if name == PYTHON {
        let now = stack.parts[PYTHON]
            .release()
            .map_or(0, |python| python.minor);
        let mut minors: Vec<_> = (0..now + 10)
            .map(|minor| Release::new(3, minor))
            .filter(fits)
            .collect();
        minors.sort_by_key(|release| release.minor.abs_diff(now));
        minors
            .into_iter()
            .map(|release| pin(release.to_string(), release.range()))
            .collect()
    } else if let Some(rocm) = stack.rocm.as_ref().filter(|_| is_binding(name)) {
        // Another build for the same ROCm may do.
        let fits_now = stack.parts[name].pinned && fits(&rocm.release);
        let moves = known_rocm_releases(stack)
            .filter(fits)
            .map(|release| move_rocm(stack, release));
        fits_now
            .then(|| open(stack, &[name]))
            .into_iter()
            .chain(moves)
            .collect()
    } else if name == ROCM {
        let widened = |release: Release| {
            let all_fit = targets
                .iter()
                .any(|target| release.series().range().subset_of(&target.range()));
            if all_fit { release.series() } else { release }
        };
        let ends = targets
            .iter()
            .flat_map(|target| target.first.iter().chain(&target.last))
            .map(Release::of);
        let mut releases: Vec<_> = known_rocm_releases(stack)
            .chain(ends)
            .filter(fits)
            .map(widened)
            .collect();
        let now = stack.rocm.as_ref().map(|rocm| rocm.release);
        releases.sort();
        if releases.last().copied() < now {
            releases.reverse();
        }
        releases
            .into_iter()
            .map(|release| move_rocm(stack, release))
            .collect()
    } else if name.starts_with("driver.") || name.starts_with("system.") {
        // That is the site's to change.
        Vec::new()
    } else if stack
        .parts
        .get(name)
        .is_some_and(|part| part.commit.is_some())
    {
        // A commit has just the one version.
        Vec::new()
    } else if facts::title(name).is_some() {
        targets
            .iter()
            .map(|target| pin(target.to_string(), target.range()))
            .collect()
    } else {
        targets
            .iter()
            .map(|target| pin(target.requirement(), target.range()))
            .collect()
    }
}

/// ROCm releases that the rules know to have bindings.
fn known_rocm_releases(stack: &Stack) -> impl Iterator<Item = Release> {
    let rules = stack
        .rules
        .iter()
        .filter(|rule| rule.table && rule.packages.iter().any(|name| is_binding(name)));
    rules
        .flat_map(|rule| rule.rows(&rule.packages[0]))
        .filter_map(|row| row.when.first.as_ref().map(Release::of))
}

fn open<'r>(stack: &Stack<'r>, bindings: &[&str]) -> Edit<'r> {
    let mut stack = stack.clone();
    stack.parts.extend(
        bindings
            .iter()
            .map(|name| ((*name).to_owned(), Part::open())),
    );
    let entries = join(
        bindings.iter().map(|name| format!("`{name} = \"*\"`")),
        "and",
    );
    let rocm = stack
        .rocm
        .as_ref()
        .map(|rocm| rocm.release.to_string())
        .unwrap_or_default();
    Edit {
        text: format!("set {entries}, to follow ROCm {rocm}"),
        stack,
    }
}

/// Changes ROCm, and opens the bindings that are pinned against it.
fn move_rocm<'r>(stack: &Stack<'r>, release: Release) -> Edit<'r> {
    let mut moved = stack.clone();
    moved.set_rocm(stack.rocm.clone().map(|rocm| Rocm { release, ..rocm }));
    let mut text = match stack.rocm.as_ref().is_some_and(|rocm| rocm.from_site) {
        true => format!("set `[rocm]` to one of the site's {release} releases"),
        false => format!("set `version = \"{release}\"` in `[rocm]`"),
    };
    let mut opened = Vec::new();
    for (name, part) in moved.parts.iter_mut().filter(|(name, _)| is_binding(name)) {
        if part.range.is_disjoint(&release.series().range()) {
            opened.extend(part.pinned.then(|| format!("`{name} = \"*\"`")));
            *part = Part::open();
        }
    }
    if !opened.is_empty() {
        text += &format!(", with {}", join(opened, "and"));
    }
    Edit { text, stack: moved }
}

//! Finds what does not go together in a stack. Only what is certain counts: a range that may still fit is no clash.

use super::rules::{Row, Rule};
use super::stack::Stack;
use crate::model::Severity;
use crate::model::version::{Range, Release};

pub enum Clash<'a> {
    /// Bindings for another series of ROCm than `expected`. With no ROCm declared, that is the first binding's.
    Series {
        bindings: Vec<&'a str>,
        expected: Release,
    },
    /// Bindings for another patch release of the same series.
    Patch {
        bindings: Vec<&'a str>,
        built_for: Release,
    },
    /// Packages that all fall under one row of a rule, which the stack breaks.
    Rule {
        packages: Vec<&'a str>,
        rule: &'a Rule,
        row: &'a Row,
    },
}

impl Clash<'_> {
    pub fn severity(&self) -> Severity {
        match self {
            Self::Series { .. } => Severity::Error,
            Self::Patch { .. } => Severity::Warning,
            Self::Rule { row, .. } => row.severity(),
        }
    }
}

pub fn clashes<'a>(stack: &'a Stack) -> Vec<Clash<'a>> {
    let mut found = binding_clashes(stack);
    for rule in stack.rules.iter().filter(|rule| rule.files.is_empty()) {
        let first = found.len();
        for name in stack.subjects(rule) {
            let Some(row) = broken_row(stack, rule, name) else {
                continue;
            };
            // A warning adds nothing to an error about the same two parts.
            let is_told = |clash: &Clash| match clash {
                Clash::Rule {
                    packages,
                    rule: other,
                    row: worse,
                } => {
                    worse.severity() < row.severity()
                        && (other.code, &other.needs) == (rule.code, &rule.needs)
                        && packages.contains(&name)
                }
                _ => false,
            };
            if found.iter().any(is_told) {
                continue;
            }
            let same_row = found[first..].iter_mut().find_map(|clash| match clash {
                Clash::Rule {
                    packages,
                    row: other,
                    ..
                } if std::ptr::eq(*other, row) => Some(packages),
                _ => None,
            });
            match same_row {
                Some(packages) => packages.push(name),
                None => found.push(Clash::Rule {
                    packages: vec![name],
                    rule,
                    row,
                }),
            }
        }
    }
    found
}

/// A row that the package breaks, if it breaks one in every version that it can have.
pub fn broken_row<'a>(stack: &Stack, rule: &'a Rule, name: &str) -> Option<&'a Row> {
    let own = stack.possible(name)?;
    let needed = match &rule.needs {
        Some(needs) => Some(stack.possible(needs)?),
        None => None,
    };
    let is_broken = |row: &Row| {
        needed.as_ref().is_none_or(|needed| {
            row.then.range().is_disjoint(needed) && !row.is_outdated_by(needed)
        })
    };
    [Severity::Error, Severity::Warning, Severity::Note]
        .into_iter()
        .find_map(|severity| {
            let broken = rule
                .rows(name)
                .filter(|row| row.severity() <= severity && is_broken(row));
            let covered = broken.clone().fold(Range::empty(), |covered, row| {
                covered.union(&row.when.range())
            });
            let mut own_rows = broken
                .filter(|row| row.severity() == severity && !row.when.range().is_disjoint(&own));
            own.subset_of(&covered).then(|| own_rows.next_back())?
        })
}

/// Parts in a version that a table should know and does not, each with the part that it was to be checked against.
pub fn unknown<'a>(stack: &'a Stack) -> Vec<(&'a str, &'a str)> {
    let mut found = Vec::new();
    for rule in stack.rules.iter().filter(|rule| rule.table) {
        let Some((needs, needed)) = rule
            .needs
            .as_deref()
            .and_then(|needs| Some((needs, stack.possible(needs)?)))
        else {
            continue;
        };
        for name in stack.subjects(rule) {
            let Some(own) = stack.possible(name) else {
                continue;
            };
            if !rule
                .rows(name)
                .any(|row| !row.when.range().is_disjoint(&own) && !row.is_outdated_by(&needed))
            {
                found.push((name, needs));
            }
        }
    }
    found
}

fn binding_clashes<'a>(stack: &'a Stack) -> Vec<Clash<'a>> {
    let rocm = stack.rocm.as_ref().map(|rocm| rocm.release);
    let Some(expected) = rocm.or_else(|| stack.bindings().find_map(|(_, part)| part.release()))
    else {
        return Vec::new();
    };
    let (strays, fitting): (Vec<_>, Vec<_>) = stack
        .bindings()
        .partition(|(_, part)| part.range.is_disjoint(&expected.series().range()));
    let mut found = Vec::new();
    if !strays.is_empty() {
        found.push(Clash::Series {
            bindings: strays.iter().map(|(name, _)| *name).collect(),
            expected,
        });
    }

    let mut by_patch = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (name, part) in fitting
        .into_iter()
        .filter(|_| rocm.is_some_and(|rocm| rocm.patch.is_some()))
    {
        if let Some(built_for) = part
            .release()
            .filter(|own| own.patch.is_some() && *own != expected)
        {
            by_patch.entry(built_for).or_default().push(name);
        }
    }
    found.extend(
        by_patch
            .into_iter()
            .map(|(built_for, bindings)| Clash::Patch {
                bindings,
                built_for,
            }),
    );
    found
}

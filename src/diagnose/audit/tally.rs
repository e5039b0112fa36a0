//! Gathers faults, gives each its severity, and makes one finding of those with the same cause.

use std::collections::{BTreeMap, BTreeSet};

use super::knowledge::KNOWN;
use super::roots::{RootKind, Roots, Run};
use super::world::File;
use crate::base::text::{count, some_of};
use crate::base::wildcard::matches_any_wildcard;
use crate::model::finding::Allow;
use crate::model::{Code, Finding, Severity};

pub struct Tally<'a> {
    roots: &'a Roots<'a>,
    allow: &'a Allow,
    /// By code, cause, and whether `[allow]` accepts it.
    groups: BTreeMap<(Code, String, bool), Group>,
}

struct Group {
    /// The gravest, which speaks for all.
    finding: Finding,
    subjects: BTreeSet<String>,
    names: BTreeSet<String>,
}

/// One fault in one place. The finding's severity is what it has if a program or a declared import reaches it.
pub struct Fault {
    pub finding: Finding,
    /// Faults with the same code and cause are told once.
    pub cause: String,
    /// The library that it is about, if one cause covers several.
    pub name: Option<String>,
}

impl Fault {
    pub fn new(cause: impl Into<String>, finding: Finding) -> Self {
        Self {
            finding,
            cause: cause.into(),
            name: None,
        }
    }

    pub fn about(self, name: &str) -> Self {
        Self {
            name: Some(name.to_owned()),
            ..self
        }
    }
}

impl<'a> Tally<'a> {
    pub fn new(roots: &'a Roots<'a>, allow: &'a Allow) -> Self {
        Self {
            roots,
            allow,
            groups: BTreeMap::new(),
        }
    }

    /// A fault at `object` in this run.
    pub fn in_run(&mut self, run: &Run, object: usize, fault: Fault) {
        match run.is_spare {
            true => self.optional(
                "builds of a module for which another stands in",
                &run.root,
                fault,
            ),
            false => self.reached(run.kind, &run.root, &run.chain(object), fault),
        }
    }

    pub fn reached(&mut self, kind: RootKind, root: &File, chain: &[&File], mut fault: Fault) {
        let covers = |files: &[String]| {
            chain
                .iter()
                .any(|file| matches_any_wildcard(files, &file.path))
        };
        if let Some(optional) = KNOWN
            .optional
            .iter()
            .find(|optional| covers(&optional.files))
        {
            return self.optional(&optional.what, root, fault);
        }
        if fault.finding.severity == Severity::Error && !self.roots.is_required(kind, root) {
            fault.finding.severity = Severity::Warning;
        }
        self.add(fault);
    }

    fn optional(&mut self, what: &str, root: &File, fault: Fault) {
        // What could not be checked of an optional part is of no interest.
        if fault.finding.severity != Severity::Note {
            let message = format!("{}; this is optional: {what}", fault.finding.message);
            let finding = Finding::new(fault.finding.code, Severity::Note, [&root.shown], message);
            self.add(Fault {
                finding,
                cause: what.to_owned(),
                name: None,
            });
        }
    }

    pub fn add(
        &mut self,
        Fault {
            finding,
            cause,
            name,
        }: Fault,
    ) {
        let key = (finding.code, cause, self.allow.covering(&finding).is_some());
        let new = || Group {
            finding: finding.clone(),
            subjects: BTreeSet::new(),
            names: BTreeSet::new(),
        };
        let group = self.groups.entry(key).or_insert_with(new);
        group.subjects.extend(finding.subjects.iter().cloned());
        group.names.extend(name);
        if finding.severity < group.finding.severity {
            group.finding = finding;
        }
    }

    pub fn findings(self) -> Vec<Finding> {
        let finish = |Group {
                          mut finding,
                          subjects,
                          names,
                      }| {
            let others: Vec<_> = names
                .iter()
                .filter(|name| !finding.message.contains(*name))
                .collect();
            if !others.is_empty() {
                finding.message += &format!("; likewise {}", some_of(&others));
            }
            let more: Vec<_> = subjects
                .into_iter()
                .filter(|subject| !finding.subjects.contains(subject))
                .collect();
            if !more.is_empty() {
                finding.message += &format!(" (and {})", count(more.len(), "more file"));
            }
            finding.subjects.extend(more);
            finding
        };
        self.groups.into_values().map(finish).collect()
    }
}

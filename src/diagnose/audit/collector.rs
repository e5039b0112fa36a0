//! Collects faults, settles their severity, and merges those with the same cause into one finding.

use std::collections::{BTreeMap, BTreeSet};

use super::knowledge::KNOWN;
use super::loader::ObjectId;
use super::roots::{Root, Roots};
use super::simulation::Simulation;
use super::target_file::TargetFile;
use crate::base::text::{count, some_of};
use crate::model::finding::Allow;
use crate::model::{Code, Finding, Severity};

/// One problem in one place.
#[derive(Clone)]
pub struct Fault {
    /// Its severity is the one that applies if a program or a declared import reaches the fault.
    pub finding: Finding,
    /// Faults with the same code and cause become one finding. The cause is never shown, but it
    /// orders the findings of a code.
    cause: String,
    /// What the message is about, such as a library, if one cause can affect several.
    name: Option<String>,
}

impl Fault {
    pub fn new(cause: impl Into<String>, finding: Finding) -> Self {
        Self {
            finding,
            cause: cause.into(),
            name: None,
        }
    }

    /// Sets the name by which a merged finding lists this fault, if it shows another's message.
    pub fn about(self, name: &str) -> Self {
        Self {
            name: Some(name.to_owned()),
            ..self
        }
    }
}

pub struct Collector<'a> {
    roots: &'a Roots<'a>,
    allow: &'a Allow,
    groups: BTreeMap<FaultKey, FaultGroup>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FaultKey {
    code: Code,
    cause: String,
    /// `[allow]` accepts a finding only if it covers all its subjects, so the faults that it
    /// covers are kept apart from the rest.
    is_allowed: bool,
}

struct FaultGroup {
    /// The first of the most severe faults, whose message stands for all.
    worst: Fault,
    subjects: BTreeSet<String>,
    names: BTreeSet<String>,
}

impl<'a> Collector<'a> {
    pub fn new(roots: &'a Roots<'a>, allow: &'a Allow) -> Self {
        Self {
            roots,
            allow,
            groups: BTreeMap::new(),
        }
    }

    /// Adds a fault in one object of a simulation.
    pub fn add_at(&mut self, simulation: &Simulation, object: ObjectId, fault: Fault) {
        if simulation.is_alternative {
            let component = "builds of a module that would not be chosen";
            self.add_optional(component, &simulation.root, fault);
        } else {
            self.add_reached(&simulation.root, &simulation.chain(object), fault);
        }
    }

    /// Adds a fault that `root` reaches through the files of `chain`. It remains an error only if
    /// the root is sure to be loaded.
    pub fn add_reached(&mut self, root: &Root, chain: &[&TargetFile], mut fault: Fault) {
        let paths: Vec<_> = chain.iter().map(|file| file.path.as_str()).collect();
        if let Some(component) = KNOWN.optional_component(&paths) {
            self.add_optional(&component.what, root, fault);
            return;
        }
        if fault.finding.severity == Severity::Error && !self.roots.is_required(root) {
            fault.finding.severity = Severity::Warning;
        }
        self.add(fault);
    }

    /// Adds a fault in an optional component, as a note.
    fn add_optional(&mut self, component: &str, root: &Root, fault: Fault) {
        // It is of no interest that an optional component could not be checked.
        if fault.finding.severity == Severity::Note {
            return;
        }
        let code = fault.finding.code;
        let message = format!("{}; this is optional: {component}", fault.finding.message);
        let note = Finding::new(code, Severity::Note, [&root.file.shown], message);
        self.add(Fault::new(component, note));
    }

    /// Adds a fault whose severity does not depend on what reaches it.
    pub fn add(&mut self, fault: Fault) {
        let key = FaultKey {
            code: fault.finding.code,
            cause: fault.cause.clone(),
            is_allowed: self.allow.covering(&fault.finding).is_some(),
        };
        let group = self.groups.entry(key).or_insert_with(|| FaultGroup {
            worst: fault.clone(),
            subjects: BTreeSet::new(),
            names: BTreeSet::new(),
        });
        group.subjects.extend(fault.finding.subjects.clone());
        group.names.extend(fault.name.clone());
        // Severities sort with errors first.
        if fault.finding.severity < group.worst.finding.severity {
            group.worst = fault;
        }
    }

    pub fn into_findings(self) -> Vec<Finding> {
        let groups = self.groups.into_values();
        groups.map(FaultGroup::into_finding).collect()
    }
}

impl FaultGroup {
    fn into_finding(self) -> Finding {
        let mut finding = self.worst.finding;

        let mut other_names = Vec::from_iter(self.names);
        other_names.retain(|name| Some(name) != self.worst.name.as_ref());
        if !other_names.is_empty() {
            finding.message += &format!("; likewise {}", some_of(&other_names));
        }

        let mut other_subjects = self.subjects;
        other_subjects.retain(|subject| !finding.subjects.contains(subject));
        if !other_subjects.is_empty() {
            finding.message += &format!(" (and {})", count(other_subjects.len(), "more file"));
        }
        finding.subjects.extend(other_subjects);
        finding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_listed_even_if_it_is_part_of_the_one_in_the_message() {
        let message = "`a` needs `GLIBC_2.34`";
        let finding = Finding::new(Code::SymbolVersionMissing, Severity::Error, ["a"], message);
        let group = FaultGroup {
            worst: Fault::new("glibc", finding).about("GLIBC_2.34"),
            subjects: ["a", "b"].map(String::from).into(),
            names: ["GLIBC_2.3", "GLIBC_2.34"].map(String::from).into(),
        };
        assert_eq!(
            group.into_finding().message,
            "`a` needs `GLIBC_2.34`; likewise `GLIBC_2.3` (and 1 more file)"
        );
    }
}

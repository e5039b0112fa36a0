//! The optional parts of an imported file, and which of them the user wants.

use std::collections::BTreeSet;

use pep508_rs::ExtraName;

use super::notes::Notes;
use crate::base::spelling::suggest;
use crate::base::{Error, Result};
use crate::model::PackageName;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Extra,
    Group,
    Feature,
    Environment,
}

/// Names are compared in the normal form of packages' names, as those of extras and groups must be.
pub struct Selection {
    asked: BTreeSet<PackageName>,
    /// What the parts that were asked for include in turn.
    implied: BTreeSet<PackageName>,
    offered: BTreeSet<(Part, PackageName)>,
}

impl Selection {
    pub fn new(asked: &[String]) -> Self {
        Self {
            asked: asked.iter().map(PackageName::new).collect(),
            implied: BTreeSet::new(),
            offered: BTreeSet::new(),
        }
    }

    /// Records that the file has this part, and says whether to import it.
    pub fn takes(&mut self, part: Part, name: &str) -> bool {
        self.offered.insert((part, PackageName::new(name)));
        self.has(name)
    }

    pub fn has(&self, name: &str) -> bool {
        let name = PackageName::new(name);
        self.asked.contains(&name) || self.implied.contains(&name)
    }

    /// What a marker's `extra` may be equal to.
    pub fn as_extras(&self) -> Vec<ExtraName> {
        let names = self.asked.union(&self.implied);
        names.flat_map(|name| name.parse()).collect()
    }

    pub fn imply(&mut self, name: &str) {
        self.implied.insert(PackageName::new(name));
    }

    /// Refuses a name that the file does not have, and notes the parts that were not taken.
    pub fn finish(&self, notes: &mut Notes) -> Result<()> {
        let names: BTreeSet<_> = self.offered.iter().map(|(_, name)| name.as_str()).collect();
        if let Some(unknown) = self.asked.iter().find(|it| !names.contains(it.as_str())) {
            let message = format!("the file has no extra, group or environment `{unknown}`");
            let hint = if names.is_empty() {
                "it has no optional parts, so leave out `--with`".to_owned()
            } else {
                suggest(unknown, &Vec::from_iter(names))
            };
            return Err(Error::usage(message).hint(hint));
        }

        for (part, name) in self.offered.iter().filter(|(_, name)| !self.has(name)) {
            let kind = match part {
                Part::Extra => "an extra",
                Part::Group => "a dependency group",
                Part::Feature => "a feature",
                Part::Environment => "another environment",
            };
            notes.left_out(name, &format!("`init --with NAME` imports {kind}"));
        }
        Ok(())
    }
}

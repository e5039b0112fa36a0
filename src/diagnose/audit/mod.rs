//! The audit: what will fail when a tree's programs and modules are loaded on the target. Nothing is run.

mod deployment;
#[cfg(test)]
mod differential;
mod files;
mod gpu_code;
mod imports;
mod knowledge;
mod linking;
mod llvm;
mod loader;
mod observed;
mod python_source;
mod roots;
mod runtimes;
mod survey;
mod tally;
mod tree;
mod world;

use std::collections::{BTreeMap, BTreeSet};

pub use deployment::{Deployment, Visibility};
pub use observed::{leaks, loaded};
pub use survey::survey;
pub use tree::Tree;

use crate::formats::elf::Scan;
use crate::model::finding::Allow;
use crate::model::{Code, Finding, Severity};
use roots::{RootKind, Roots};
use tally::{Fault, Tally};
use world::{Origin, World};

pub struct Audit {
    pub findings: Vec<Finding>,
    /// How many programs and libraries the tree has.
    pub binaries: usize,
    /// The GPUs for which each library carries code.
    pub gpu_code: BTreeMap<String, BTreeSet<String>>,
    /// The files that it loads from the declared site, and from elsewhere on the machine.
    pub site_files: BTreeSet<String>,
    pub host_files: BTreeSet<String>,
    /// Every path outside the tree that was tried, and the site's prefixes.
    pub looked_at: BTreeSet<String>,
}

/// `allow` only keeps what it accepts apart from the rest; the caller applies it.
pub fn audit(tree: &Tree, deployment: &Deployment, allow: &Allow) -> Audit {
    let world = World::new(tree, deployment);
    let roots = Roots::new(&world);
    let (runs, unloadable) = roots.run_all();
    let mut tally = Tally::new(&roots, allow);
    for (kind, file) in &unloadable {
        let mut fault = linking::unusable_fault(&world, file, "");
        // Packages ship helpers for every processor, and choose when they run.
        if fault.finding.code == Code::WrongArchitecture
            && matches!(kind, RootKind::Plugin | RootKind::Helper)
        {
            fault = Fault::new(
                "unused",
                Finding {
                    severity: Severity::Note,
                    hint: None,
                    ..fault.finding
                },
            );
        }
        tally.reached(*kind, file, &[file], fault);
    }
    runs.iter().for_each(|run| linking::check(run, &mut tally));
    for module in roots.unknown_imports() {
        let message = format!(
            "the tree has no module `{module}` for its Python, so that import was not followed"
        );
        tally.add(
            Fault::new(
                "imports",
                Finding::new(Code::NotChecked, Severity::Note, [module], message),
            )
            .about(module),
        );
    }
    runtimes::check(&world, &runs, &mut tally);
    llvm::check(&roots, &mut tally);
    gpu_code::check(&world, &runs, &mut tally);
    files::check_paths(&world, &mut tally);
    files::check_records(tree, &mut tally);

    let binaries = tree.scans.iter().filter_map(|(path, scan)| match scan {
        Scan::Loadable(_, linkage) => Some((path, &linkage.gpu_code)),
        _ => None,
    });
    Audit {
        findings: tally.findings(),
        binaries: binaries.clone().count(),
        gpu_code: binaries
            .filter(|(_, code)| !code.is_empty())
            .map(|(path, code)| (path.clone(), code.clone()))
            .collect(),
        looked_at: world.looked_at(),
        site_files: world.files_from(Origin::Site),
        host_files: world.files_from(Origin::Host),
    }
}

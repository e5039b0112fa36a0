//! The audit predicts what will fail when a tree's programs and modules are loaded on the target.
//! It reads files and runs none of them.
//!
//! One call of [`audit`] passes through the files in this order:
//!
//! 1. The caller supplies a [`Tree`], which holds the files under audit, and a [`Deployment`],
//!    which says where they will be mounted and with which site and variables.
//! 2. [`target_fs`] combines the two into the file system that a process on the target would see.
//! 3. [`roots`] finds the *roots*, the files at which loading starts, such as programs and
//!    extension modules. With [`imports`] and [`python_source`] it also works out which of them
//!    the declared imports are sure to load.
//! 4. [`simulation`] loads each root into a process of its own. [`loader`] is the model of glibc's
//!    loader that does so, and [`system_search`] is the last step of its search. [`variants`]
//!    picks the build that will be used, where a package has several.
//! 5. The checks report *faults*, each of which is one problem in one place. [`linking`] (with
//!    [`missing`], [`host_leaks`] and [`shadowing`]), [`symbols`] (with [`binding`] and
//!    [`symbol_reasons`]), [`numpy`], [`duplicates`], [`llvm`] and [`gpu_code`] look at what was
//!    loaded. [`gpu_builds`] and [`toolkit_mismatch`] compare what [`toolkits`] says that packages
//!    are built for. [`absolute_paths`] and [`records`] look only at the files.
//! 6. [`collector`] lowers the severity of faults that may never be reached or are [`optional`],
//!    and merges those with one cause into one finding.
//!
//! What the steps know about particular libraries is data, which [`knowledge`] reads.
//!
//! Two other commands use parts of this. `probe` records a machine's libraries with [`inventory`],
//! and `smoke` checks what a test really loaded with [`trace`].

mod absolute_paths;
mod binding;
mod collector;
mod deployment;
#[cfg(test)]
mod differential;
mod distributions;
mod duplicates;
mod gpu_builds;
mod gpu_code;
mod host_leaks;
mod imports;
mod inventory;
mod kernel_data;
mod knowledge;
mod linking;
mod llvm;
mod loader;
mod missing;
mod numpy;
mod optional;
mod paths;
mod python_source;
mod read_errors;
mod records;
mod roots;
mod shadowing;
mod simulation;
mod symbol_reasons;
mod symbols;
mod system_search;
mod target_file;
mod target_fs;
mod toolkit_mismatch;
mod toolkits;
mod trace;
mod tree;
mod variants;

use std::collections::{BTreeMap, BTreeSet};

pub use deployment::{Deployment, Visibility};
pub use duplicates::base_name;
pub use inventory::record_libraries;
pub use trace::{leaks, loaded};
pub use tree::Tree;

use crate::model::finding::Allow;
use crate::model::{Code, Finding, Severity};
use collector::{Collector, Fault};
use roots::Roots;
use target_file::FileOrigin;
use target_fs::TargetFs;
use toolkits::InstalledFramework;

/// The result of an audit.
pub struct Audit {
    pub findings: Vec<Finding>,
    /// How many programs and libraries the tree has.
    pub binaries: usize,
    /// The GPUs for which each library carries code.
    pub gpu_code: BTreeMap<String, BTreeSet<String>>,
    /// The files that the tree loads from the declared site.
    pub site_files: BTreeSet<String>,
    /// The files that it loads from elsewhere on the machine.
    pub host_files: BTreeSet<String>,
    /// Every path outside the tree that was tried, and the site's prefixes.
    pub looked_at: BTreeSet<String>,
    /// Whether all of those that exist could be read. If not, another audit may find otherwise.
    pub read_all: bool,
}

/// Audits `tree` as it would be deployed.
///
/// Faults that `allow` accepts are not merged with those that it does not. Applying it to the
/// findings is left to the caller.
pub fn audit(tree: &Tree, deployment: &Deployment, allow: &Allow) -> Audit {
    let fs = TargetFs::new(tree, deployment);
    let roots = Roots::new(&fs);
    let (mut simulations, unloadable) = simulation::simulate_all(&roots);
    variants::mark_alternatives(&roots, &mut simulations);

    let mut collector = Collector::new(&roots, allow);
    // These come first, since each of their findings explains many that the others would make.
    let frameworks = InstalledFramework::all(&roots);
    gpu_builds::check(&roots, &frameworks, &simulations, &mut collector);
    toolkit_mismatch::check(&roots, &frameworks, &mut collector);
    symbols::check(&roots, &simulations, &mut collector);

    for root in &unloadable {
        linking::check_unloadable(&fs, root, &mut collector);
    }
    for simulation in &simulations {
        linking::check(&roots, simulation, &mut collector);
    }
    numpy::check(&roots, &simulations, &mut collector);
    for module in roots.unknown_imports() {
        collector.add(unknown_import_fault(module));
    }
    duplicates::check(&fs, &simulations, &mut collector);
    llvm::check(&roots, &mut collector);
    gpu_code::check(&fs, &simulations, &mut collector);
    absolute_paths::check(&fs, &mut collector);
    records::check(tree, &mut collector);

    let mut binaries = 0;
    let mut gpu_code = BTreeMap::new();
    for (path, linkage) in tree.binaries() {
        binaries += 1;
        if !linkage.gpu_code.is_empty() {
            gpu_code.insert(path.to_owned(), linkage.gpu_code.clone());
        }
    }

    Audit {
        findings: collector.into_findings(),
        binaries,
        gpu_code,
        looked_at: fs.looked_at(),
        read_all: fs.read_all(),
        site_files: fs.files_from(FileOrigin::Site),
        host_files: fs.files_from(FileOrigin::Host),
    }
}

fn unknown_import_fault(module: &str) -> Fault {
    let message = format!(
        "the tree has no module `{module}` for its Python, so that import was not followed"
    );
    let finding = Finding::new(Code::NotChecked, Severity::Note, [module], message);
    Fault::new("imports", finding).about(module)
}

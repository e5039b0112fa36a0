//! Finds two copies of a library that a process should hold only once.

use std::collections::{BTreeMap, BTreeSet};

use super::collector::{Collector, Fault};
use super::deployment::SiteRuntime;
use super::knowledge::{KNOWN, Singleton};
use super::loader::{ObjectId, PROGRAM};
use super::paths::{file_name, parent_dir};
use super::roots::RootKind;
use super::simulation::Simulation;
use super::target_file::{FileOrigin, TargetFile};
use super::target_fs::TargetFs;
use crate::base::wildcard::matches_any_wildcard;
use crate::model::runtime::RuntimeKind;
use crate::model::{Code, Finding, Severity, site_library};

const SHADOWING_SOURCE: &str = "https://github.com/pytorch/pytorch/issues/186516";

/// One copy of a singleton, with the simulation that loaded it.
#[derive(Clone, Copy)]
struct LoadedCopy<'a> {
    simulation: &'a Simulation<'a>,
    object: ObjectId,
}

impl<'a> LoadedCopy<'a> {
    fn file(self) -> &'a TargetFile {
        self.simulation.file(self.object)
    }

    /// The first symbol version after the base definition, which only repeats the soname.
    fn symbol_version(self) -> Option<&'a String> {
        self.file().linkage()?.versions.get(1)
    }
}

pub fn check(fs: &TargetFs, simulations: &[Simulation], collector: &mut Collector) {
    for singleton in &KNOWN.singletons {
        let is_reported = check_scopes(singleton, simulations, collector);
        if !is_reported && let Some(finding) = across_modules(singleton, simulations) {
            collector.add(Fault::new(&singleton.title, finding));
        }
    }
    for simulation in simulations {
        if simulation.root.kind == RootKind::Module {
            check_shadowed_libraries(simulation, collector);
        }
    }
    if let Some(finding) = second_mpi(fs, simulations) {
        collector.add(Fault::new("site MPI", finding));
    }
    for library in fs.site_runtimes.iter().filter(|it| it.is_library()) {
        for finding in second_copies(fs, library, simulations) {
            collector.add(Fault::new(library.declared.section(), finding));
        }
    }
}

fn has_name_of(singleton: &Singleton, file: &TargetFile) -> bool {
    matches_any_wildcard(&singleton.names, file.name())
}

/// A copy is also recognised by its exports, since it may be linked into another library.
fn is_copy_of(singleton: &Singleton, file: &TargetFile) -> bool {
    let is_exported = |symbol| {
        file.linkage()
            .is_some_and(|linkage| linkage.exports.contains(symbol))
    };
    has_name_of(singleton, file) || singleton.exports.iter().any(is_exported)
}

/// The copies among `objects`, in the order of loading.
fn copies_among<'a>(
    singleton: &Singleton,
    simulation: &'a Simulation<'a>,
    objects: impl Iterator<Item = ObjectId>,
) -> Vec<LoadedCopy<'a>> {
    let is_copy = |object: &ObjectId| is_copy_of(singleton, simulation.file(*object));
    // A copy that depends on another is a wrapper around it, such as a profiler.
    let is_wrapper =
        |object: &ObjectId| simulation.process.closure(*object)[1..].iter().any(is_copy);

    let mut copies: Vec<_> = objects
        .filter(|object| is_copy(object) && !is_wrapper(object))
        .map(|object| LoadedCopy { simulation, object })
        .collect();
    copies.sort_by_key(|copy| copy.object);
    copies.dedup_by_key(|copy| copy.object);
    copies
}

/// The first two copies that do harm together.
fn clashing_pair<'a>(
    singleton: &Singleton,
    copies: &[LoadedCopy<'a>],
) -> Option<[LoadedCopy<'a>; 2]> {
    let minds_others = |copy: &LoadedCopy| {
        let Some(marks) = &singleton.only_with else {
            return true;
        };
        let exports = copy.file().linkage().into_iter().flat_map(|it| &it.exports);
        let mut names = exports.map(String::as_str).chain([copy.file().name()]);
        names.any(|name| matches_any_wildcard(marks, name))
    };
    let second = copies.iter().position(minds_others)?.max(1);
    Some([copies[0], *copies.get(second)?])
}

/// `situation` completes "two copies of X …".
fn two_copies_finding(
    singleton: &Singleton,
    severity: Severity,
    situation: &str,
    copies: [LoadedCopy; 2],
) -> Finding {
    let [first, second] = copies.map(|copy| copy.simulation.describe_chain(copy.object, None));
    let message = format!(
        "two copies of {} {situation}, and {}:\n{first}\n{second}",
        singleton.title, singleton.harm
    );
    let subjects = copies.map(|copy| &copy.file().shown);
    Finding::new(Code::DuplicateRuntime, severity, subjects, message)
        .hint("take the packages that bring them from one source, so that they share one copy")
        .source(&singleton.source)
}

/// Reports copies that meet in one symbol scope, and returns whether there were any.
fn check_scopes(
    singleton: &Singleton,
    simulations: &[Simulation],
    collector: &mut Collector,
) -> bool {
    let mut found_any = false;
    for simulation in simulations.iter().filter(|one| !one.is_alternative) {
        let process = &simulation.process;
        for scope in &simulation.scopes {
            let in_scope = (0..process.global_count).chain(process.closure(*scope));
            let copies = copies_among(singleton, simulation, in_scope);
            let Some([first, second]) = clashing_pair(singleton, &copies) else {
                continue;
            };

            // Symbol versions keep LLVM's releases apart, for the most part.
            let versions_differ = match (first.symbol_version(), second.symbol_version()) {
                (Some(one), Some(other)) => one != other,
                _ => false,
            };
            let severity = if singleton.tolerant || (singleton.private && versions_differ) {
                Severity::Warning
            } else {
                Severity::Error
            };

            let situation = "meet in one symbol scope";
            let finding = two_copies_finding(singleton, severity, situation, [first, second]);
            let fault = Fault::new(&singleton.title, finding);
            collector.add_at(simulation, second.object, fault);
            found_any = true;
        }
    }
    found_any
}

/// Reports copies that different modules would bring into one interpreter.
fn across_modules(singleton: &Singleton, simulations: &[Simulation]) -> Option<Finding> {
    let mut by_path = BTreeMap::new();
    for simulation in simulations {
        let root = &simulation.root;
        if root.kind != RootKind::Module
            || simulation.is_alternative
            || KNOWN.optional_component(&[&root.file.path]).is_some()
        {
            continue;
        }
        let all_objects = 0..simulation.process.objects.len();
        for copy in copies_among(singleton, simulation, all_objects) {
            by_path.entry(&copy.file().path).or_insert(copy);
        }
    }

    // A copy that is linked into another library may be harmless in a scope of its own. Those
    // sort last, so the second copy is one of them only if fewer than two are shared.
    let is_private = |copy: &LoadedCopy| singleton.private && !has_name_of(singleton, copy.file());
    let mut copies: Vec<_> = by_path.into_values().collect();
    copies.sort_by_key(is_private);
    let [first, second] = clashing_pair(singleton, &copies)?;

    let finding = if is_private(&second) {
        let subjects = [&first.file().shown, &second.file().shown];
        let message = format!(
            "`{}` and `{}` each hold {}, in symbol scopes that never meet",
            subjects[0], subjects[1], singleton.title
        );
        Finding::new(Code::DuplicateRuntime, Severity::Note, subjects, message)
    } else {
        let situation = "can be imported together";
        two_copies_finding(singleton, Severity::Warning, situation, [first, second])
    };
    Some(finding)
}

/// `libfoo` for `libfoo.so.1`, and for the renamed `libfoo-1a2b3c4d.so.1` that a wheel bundles.
pub fn base_name(name: &str) -> &str {
    let stem = name.split(".so").next().unwrap_or(name);
    let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match stem.rsplit_once('-') {
        Some((base, suffix)) if is_hash(suffix) => base,
        _ => stem,
    }
}

/// Reports a module's own build of a library if another build is loaded globally, since the
/// global one's symbols take precedence.
fn check_shadowed_libraries(simulation: &Simulation, collector: &mut Collector) {
    for object in PROGRAM + 1..simulation.process.global_count {
        let global = simulation.file(object);
        let is_global_a_copy = |singleton| is_copy_of(singleton, global);
        if KNOWN.is_baseline(global.name()) || KNOWN.singletons.iter().any(is_global_a_copy) {
            continue;
        }

        let base = base_name(global.name());
        let has_same_base = |own: &ObjectId| base_name(simulation.file(*own).name()) == base;
        let Some(shadowed) = simulation.own_objects().find(has_same_base) else {
            continue;
        };

        let message = format!(
            "{}, whose symbols lose to those of the globally loaded `{}`",
            simulation.describe_chain(shadowed, None),
            global.shown
        );
        let subjects = [&simulation.file(shadowed).shown, &global.shown];
        let finding = Finding::new(Code::DuplicateRuntime, Severity::Warning, subjects, message)
            .hint("use one build of that library")
            .source(SHADOWING_SOURCE);
        collector.add_at(simulation, shadowed, Fault::new(base, finding));
    }
}

/// Reports an MPI in an image that declares the site's. The interpreter's RPATH finds the image's
/// first, whatever the site's modules put on the search path.
fn second_mpi(fs: &TargetFs, simulations: &[Simulation]) -> Option<Finding> {
    let mut site_runtimes = fs.site_runtimes.iter();
    let uses_site_mpi = site_runtimes.any(|runtime| runtime.declared.kind == RuntimeKind::Mpi);
    if !uses_site_mpi || !fs.deployment.relocatable {
        return None;
    }

    let mpi = KNOWN.mpi()?;
    let own = simulations
        .iter()
        .flat_map(|simulation| simulation.process.files())
        .find(|file| file.origin == FileOrigin::Image && has_name_of(mpi, file))?;

    let message = format!(
        "the image has its own MPI, `{}`, and `[mpi]` declares the site's; {}",
        own.shown, mpi.harm
    );
    let subjects = [&own.shown];
    let finding = Finding::new(Code::DuplicateRuntime, Severity::Error, subjects, message)
        .hint("drop the package that brings it, or set `from = \"conda\"` in `[mpi]`")
        .source(&mpi.source);
    Some(finding)
}

/// Reports the image's own copies of a library that `[site.NAME]` declares, one for each directory.
fn second_copies(fs: &TargetFs, library: &SiteRuntime, simulations: &[Simulation]) -> Vec<Finding> {
    if !fs.deployment.relocatable {
        return Vec::new();
    }
    let name = &library.declared.name;
    let own = library.own_libraries().into_iter();
    let mut bases: BTreeSet<_> = own.map(|path| base_name(file_name(path))).collect();
    // This holds even if the site cannot be seen. But `[site.rccl]` may be only a plugin for RCCL.
    let usual = format!("lib{}", site_library::plain_name(name));
    if KNOWN.runtime_of(&usual).is_none() {
        bases.insert(&usual);
    }

    let is_copy = |file: &&TargetFile| {
        let names = [file.name(), file_name(&file.path)];
        file.origin == FileOrigin::Image && names.iter().any(|it| bases.contains(base_name(it)))
    };
    let mut copies: Vec<_> = simulations
        .iter()
        .flat_map(|simulation| simulation.process.files())
        .filter(is_copy)
        // A vendor's wheel gives way to the site's library, which `shadowing` judges.
        .filter(|file| !KNOWN.is_baseline(file.name()) && !KNOWN.is_in_vendor_wheel(&file.path))
        .map(|file| &file.shown)
        .collect();
    copies.sort_by_key(|path| (parent_dir(path), base_name(file_name(path)).len(), *path));
    copies.dedup_by_key(|path| parent_dir(path));

    let section = library.declared.section();
    let finding = |path: &String| {
        // The interpreter's RPATH and the compiler both look in `lib`. A wheel's copy is its own.
        let (severity, harm, cure) = if parent_dir(path) == "lib" {
            // A file of another name may only happen to share the library's prefix.
            let severity = if site_library::is_named_after(name, path) {
                Severity::Error
            } else {
                Severity::Warning
            };
            let cure = "drop the conda package that brings it, which `envbuild why` explains";
            (severity, "it can be found in place of that one", cure)
        } else {
            let cure = "give the package that brings it `build = \"source\"`";
            (Severity::Warning, "its package does not use that one", cure)
        };
        let message = format!(
            "the image has its own {name}, `{path}`, and `[{section}]` declares the site's; {harm}"
        );
        Finding::new(Code::DuplicateRuntime, severity, [path], message).hint(format!(
            "{cure}; or do without the site's, with `{section} = false`"
        ))
    };
    copies.into_iter().map(finding).collect()
}

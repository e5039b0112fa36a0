//! Loads each root into a simulated process of its own.

use std::collections::HashSet;
use std::iter::successors;
use std::ops::Range;
use std::rc::Rc;

use super::imports::module_stem;
use super::knowledge::{DLOPEN, KNOWN, LateLoad};
use super::loader::{ObjectId, PROGRAM, Preloaded, Process, SearchOutcome};
use super::paths::parent_dir;
use super::roots::{DeclaredOpen, Root, RootKind, Roots};
use super::target_file::{FileOrigin, TargetFile};
use super::target_fs::TargetFs;
use crate::base::wildcard::matches_any_wildcard;

/// One root, and the process that results from loading it.
pub struct Simulation<'a> {
    pub root: Root,
    pub process: Process<'a>,
    /// The objects before this one came with the interpreter, which has a simulation of its own.
    pub first_own: ObjectId,
    /// The objects at which a symbol scope starts: the root, and what is opened later.
    pub scopes: Vec<ObjectId>,
    /// The searches from this index on are made only when some function is called.
    pub first_late_search: usize,
    /// Whether another build of the same module would be used instead.
    pub is_alternative: bool,
}

impl<'a> Simulation<'a> {
    fn new(roots: &Roots<'a>, root: Root) -> Self {
        let path = root.file.path.clone();
        Self::opening(roots, root, &path)
    }

    /// Starts the root if it is an executable, and otherwise has Python `dlopen` `name`.
    fn opening(roots: &Roots<'a>, root: Root, name: &str) -> Self {
        let fs = roots.fs;
        let preloaded = |name: &str, evidence| roots.preloaded_for(&root, name, evidence);

        let mut process;
        let first_own;
        let mut scopes = Vec::new();
        if root.kind.is_executable() {
            process = Process::start(fs, Rc::clone(&root.file), &fs.deployment.preload);
            first_own = PROGRAM;
            scopes.push(PROGRAM);
        } else {
            process = roots.python.clone();
            // The interpreter's faults are reported once, from its own simulation.
            process.searches.clear();
            process.missing_versions.clear();
            first_own = process.objects.len();
            scopes.extend(process.dlopen_with(name, PROGRAM, &preloaded));
        }

        let first_late_search = process.searches.len();
        scopes.extend(open_late_loads(&mut process, first_own, &preloaded));
        Self {
            root,
            process,
            first_own,
            scopes,
            first_late_search,
            is_alternative: false,
        }
    }

    pub fn fs(&self) -> &'a TargetFs<'a> {
        self.process.fs
    }

    pub fn file(&self, object: ObjectId) -> &TargetFile {
        &self.process.objects[object].file
    }

    /// The objects that were loaded for the root, as opposed to the interpreter's.
    pub fn own_objects(&self) -> Range<ObjectId> {
        self.first_own..self.process.objects.len()
    }

    /// The files from the root down to `object`, each of which loaded the next.
    pub fn chain(&self, object: ObjectId) -> Vec<&TargetFile> {
        let is_own = object >= self.first_own;
        // A root that is Python code is not an object, so it has to be added to the chain.
        let is_python_code = self.root.file.linkage().is_none();
        if is_python_code && !is_own {
            return vec![&self.root.file];
        }

        let top = if is_own { self.first_own } else { PROGRAM };
        let parent = |id: &ObjectId| self.process.objects[*id].parent.filter(|up| *up >= top);
        let mut chain: Vec<_> = successors(Some(object), parent)
            .map(|id| self.file(id))
            .collect();
        if is_python_code {
            chain.push(&self.root.file);
        }
        chain.reverse();
        chain
    }

    /// The chain down to `object` and on to `needed`, as in "`a` needs `b`, which needs `c`".
    pub fn describe_chain(&self, object: ObjectId, needed: Option<&str>) -> String {
        let chain = self.chain(object);
        let names = chain.iter().map(|file| file.shown.as_str()).chain(needed);
        let mut text = String::new();
        for (index, name) in names.enumerate() {
            let joint = match index {
                0 => "",
                1 => " needs ",
                _ => ", which needs ",
            };
            text += &format!("{joint}`{name}`");
        }
        text
    }

    /// The chain as the subject of a sentence about `object`: "`a`" or "`a` needs `b`, which".
    pub fn describe_as_subject(&self, object: ObjectId) -> String {
        let mut text = self.describe_chain(object, None);
        if object > self.first_own {
            text += ", which";
        }
        text
    }

    /// How many libraries and sets of symbol versions it fails to find as it is loaded.
    pub fn loading_failures(&self) -> usize {
        let searches = self.process.searches[..self.first_late_search].iter();
        let failed = searches.filter(|search| match search.outcome {
            SearchOutcome::Found(_) => false,
            _ => !self.fs().may_be_on_site(&search.name),
        });
        failed.count() + self.process.missing_versions.len()
    }

    pub fn uses_host_libraries(&self) -> bool {
        self.own_objects()
            .map(|object| self.file(object))
            .any(|file| file.origin == FileOrigin::Host && !KNOWN.is_baseline(file.name()))
    }
}

/// Returns a simulation for each root that the target can load, and the roots that it cannot.
pub fn simulate_all<'a>(roots: &Roots<'a>) -> (Vec<Simulation<'a>>, Vec<Root>) {
    let arch = roots.fs.arch();
    let mut simulations = Vec::new();
    let mut plugins = Vec::new();
    let mut unloadable = Vec::new();
    for root in roots.all() {
        if !root.file.is_loadable_on(arch) {
            unloadable.push(root);
        } else if root.kind == RootKind::Plugin {
            plugins.push(root);
        } else {
            simulations.push(Simulation::new(roots, root));
        }
    }

    // An interpreter outside the tree, such as a venv's, was not among the roots.
    let python = &roots.python.objects[PROGRAM].file;
    if python.origin != FileOrigin::Image {
        let root = Root {
            kind: RootKind::Program,
            file: Rc::clone(python),
        };
        simulations.push(Simulation::new(roots, root));
    }

    // A module that cannot be loaded does no harm if another build of it can.
    let stems: HashSet<_> = simulations
        .iter()
        .map(|simulation| module_stem(&simulation.root.file.shown))
        .collect();
    unloadable.retain(|root| {
        root.kind != RootKind::Module || !stems.contains(module_stem(&root.file.shown))
    });

    for open in roots.declared_opens() {
        let (file, name) = match open {
            DeclaredOpen::ByPath(file) if !file.is_loadable_on(arch) => continue,
            DeclaredOpen::ByPath(file) => (file, &file.path),
            DeclaredOpen::ByName { source, name } => (source, name),
        };
        let root = Root {
            kind: RootKind::Plugin,
            file: Rc::clone(file),
        };
        simulations.push(Simulation::opening(roots, root, name));
    }

    simulate_unreached(roots, &plugins, &mut simulations);
    simulate_site_plugins(roots, &mut simulations);
    (simulations, unloadable)
}

/// Adds a simulation for each plugin that nothing else has loaded.
///
/// A library that another one loads may rely on that one's RPATH, and would fail on its own. So
/// the plugins that no other plugin needs go first.
fn simulate_unreached<'a>(
    roots: &Roots<'a>,
    plugins: &[Root],
    simulations: &mut Vec<Simulation<'a>>,
) {
    let needed: HashSet<_> = plugins
        .iter()
        .filter_map(|plugin| plugin.file.linkage())
        .flat_map(|linkage| &linkage.needs)
        .map(String::as_str)
        .collect();
    let mut plugins = plugins.to_vec();
    plugins.sort_by_key(|plugin| needed.contains(plugin.file.name()));

    let mut reached: HashSet<_> = simulations
        .iter()
        .flat_map(|simulation| simulation.process.files())
        .map(|file| file.path.clone())
        .collect();
    for plugin in plugins {
        if !reached.contains(&plugin.file.path) {
            let simulation = Simulation::new(roots, plugin);
            reached.extend(simulation.process.files().map(|file| file.path.clone()));
            simulations.push(simulation);
        }
    }
}

/// Adds a simulation for each library of `[site.NAME]` that nothing has loaded, and that must be
/// meant to be opened while a job runs, as RCCL's plugin is.
///
/// Looking at its files also has them hashed. Only the one with the shortest name is loaded, since
/// the others are often variants for compilers that the job does not use.
fn simulate_site_plugins<'a>(roots: &Roots<'a>, simulations: &mut Vec<Simulation<'a>>) {
    let fs = roots.fs;
    for library in fs.site_runtimes.iter().filter(|it| it.is_library()) {
        let mut paths = library.own_libraries();
        paths.sort_by_key(|path| path.len());
        let real_paths = paths.iter().filter_map(|path| fs.resolve(path));
        let real_paths: HashSet<_> = real_paths.map(|real| real.path).collect();
        let loads_it = |simulation: &Simulation| {
            let mut files = simulation.process.files();
            files.any(|file| real_paths.contains(&file.path))
        };
        if simulations.iter().any(loads_it) {
            continue;
        }

        let files: Vec<_> = paths.iter().filter_map(|path| fs.file(path)).collect();
        if let Some(file) = files.into_iter().find(|it| it.is_loadable_on(fs.arch())) {
            let kind = RootKind::Plugin;
            simulations.push(Simulation::new(roots, Root { kind, file }));
        }
    }
}

/// Opens what the objects from `first` on are known to open while they run, and returns that.
fn open_late_loads(process: &mut Process, first: ObjectId, preloaded: Preloaded) -> Vec<ObjectId> {
    let mut opened = Vec::new();
    let mut caller = first;
    while caller < process.objects.len() {
        for load in &KNOWN.late_loads {
            opened.extend(open_late_load(process, caller, load, preloaded));
        }
        caller += 1;
    }
    opened
}

/// If `load` applies to `caller`, tries each of its names in a copy of the process, and keeps the
/// best attempt.
fn open_late_load(
    process: &mut Process,
    caller: ObjectId,
    load: &LateLoad,
    preloaded: Preloaded,
) -> Option<ObjectId> {
    let file = &process.objects[caller].file;
    let linkage = file.linkage()?;
    let is_linked = |name| linkage.needs.contains(name);
    if !matches_any_wildcard(&load.by, &file.path) || load.names.iter().any(is_linked) {
        return None;
    }

    let attempts = load.names.iter().map(|name| {
        let mut attempt = process.clone();
        let opened = attempt.dlopen_with(name, caller, preloaded);
        (opened, attempt)
    });
    // The best is a library beside the caller, then one that is not the host's, then any.
    let (opened, attempt) = attempts.min_by_key(|(opened, attempt)| {
        let rank = opened.map(|object| {
            let library = &attempt.objects[object].file;
            let is_elsewhere = parent_dir(&library.path) != parent_dir(&file.path);
            (is_elsewhere, library.origin == FileOrigin::Host)
        });
        (rank.is_none(), rank)
    })?;

    // Keeping a failed attempt keeps its search, which is then reported as a missing library.
    let is_needed = load.needed && linkage.imports.contains(DLOPEN);
    if opened.is_some() || is_needed {
        *process = attempt;
    }
    opened
}

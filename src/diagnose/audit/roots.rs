//! Where loading starts: programs, extension modules, and the libraries that neither of those brings.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use super::imports::{Imports, Walk, is_for_another_python, stem};
use super::knowledge::{BundledLlvm, DLOPEN, KNOWN, MODULE_MARK};
use super::loader::{Outcome, Preloaded, Process};
use super::tree::{file_name, folder, is_named_as_library};
use super::world::{File, Origin, World};
use crate::base::wildcard::{matches_any_wildcard, matches_wildcard};
use crate::formats::elf::Scan;
use crate::model::probe::Linkage;

#[derive(Clone, Copy, PartialEq)]
pub enum RootKind {
    /// In `bin/`.
    Program,
    /// A program elsewhere.
    Helper,
    Module,
    /// A library that something may open by path, or Python code that opens one by name.
    Plugin,
}

/// One root, loaded into a process of its own.
pub struct Run<'w> {
    pub kind: RootKind,
    pub root: Rc<File>,
    pub process: Process<'w>,
    /// The objects before this one came with the interpreter, which has its own run.
    pub first: usize,
    /// The objects at which a symbol scope starts: the root, and what is opened later.
    pub scopes: Vec<usize>,
    /// The searches from this one on are made only when some function is called.
    pub first_late_search: usize,
    /// Another build of the same module stands in for this one.
    pub is_spare: bool,
}

impl Run<'_> {
    fn loads(&self) -> bool {
        let mut searches = self.process.searches[..self.first_late_search].iter();
        searches.all(|search| matches!(search.outcome, Outcome::Found(_)))
            && self.process.shortfalls.is_empty()
    }

    pub fn file(&self, object: usize) -> &File {
        &self.process.objects[object].file
    }

    /// The objects from the root down to this one.
    pub fn chain(&self, object: usize) -> Vec<&File> {
        // Python code has opened the first of these objects.
        let opener = self.root.linkage().is_none().then_some(&*self.root);
        if object < self.first && opener.is_some() {
            return Vec::from_iter(opener);
        }
        let start = if object < self.first { 0 } else { self.first };
        let up = std::iter::successors(Some(object), |at| {
            self.process.objects[*at].parent.filter(|up| *up >= start)
        });
        let mut chain: Vec<_> = up.map(|at| self.file(at)).chain(opener).collect();
        chain.reverse();
        chain
    }
}

pub struct Roots<'w> {
    world: &'w World<'w>,
    /// The interpreter as it is before any import. Its own faults have been taken out.
    python: Process<'w>,
    imports: Imports<'w>,
    declared: OnceCell<Walk>,
    /// What the declared imports open: each root, and what the loader is asked for.
    opened: OnceCell<Vec<(Rc<File>, String)>>,
    walks: RefCell<HashMap<String, Rc<Walk>>>,
}

/// Stands in where a tree has no Python, or one that cannot be seen.
pub fn bare_program(world: &World) -> Rc<File> {
    let scan = Scan::Loadable(world.arch(), Box::<Linkage>::default());
    Rc::new(File {
        path: "python".to_owned(),
        shown: "python".to_owned(),
        origin: Origin::Assumed,
        scan,
    })
}

fn is_program_folder(path: &str) -> bool {
    matches!(folder(path), "bin" | "usr/bin" | "usr/local/bin")
}

impl<'w> Roots<'w> {
    pub fn new(world: &'w World<'w>) -> Self {
        let is_python = |path: &&String| {
            matches_wildcard("*bin/python", path) || matches_wildcard("*bin/python3", path)
        };
        let mut candidates: Vec<_> = world.tree.names.keys().filter(is_python).collect();
        candidates.sort_by_key(|path| path.len());
        let mut files = candidates
            .into_iter()
            .filter_map(|path| world.file(&world.absolute(path)));
        let program = files
            .find(|file| file.linkage().is_some())
            .unwrap_or_else(|| bare_program(world));
        let python = Process::start(world, program, &world.deployment.preload);
        Self {
            world,
            python,
            imports: Imports::new(world.tree),
            declared: OnceCell::new(),
            opened: OnceCell::new(),
            walks: RefCell::default(),
        }
    }

    fn declared(&self) -> &Walk {
        self.declared
            .get_or_init(|| self.imports.walk(&self.world.deployment.imports))
    }

    /// The declared imports that lead to nothing in the tree.
    pub fn unknown_imports(&self) -> impl Iterator<Item = &String> {
        self.world
            .deployment
            .imports
            .iter()
            .filter(|module| !self.imports.has(module))
    }

    /// Whether a program or a declared import is sure to load this file.
    pub fn is_required(&self, kind: RootKind, root: &File) -> bool {
        match kind {
            RootKind::Program => true,
            RootKind::Helper => false,
            RootKind::Module => self.declared().extensions.contains(stem(&root.shown)),
            RootKind::Plugin => self
                .opened()
                .iter()
                .any(|(opened, _)| opened.path == root.path),
        }
    }

    fn opened(&self) -> &[(Rc<File>, String)] {
        let world = self.world;
        let by_path = |file: Rc<File>| (Rc::clone(&file), file.path.clone());
        self.opened.get_or_init(|| {
            let walk = self.declared();
            let llvms = KNOWN
                .bundled_llvm
                .iter()
                .filter(|llvm| walk.reaches(&llvm.module));
            let by_code =
                walk.opened
                    .iter()
                    .filter_map(|(library, source)| match library.is_sought {
                        true => Some((world.file(&world.absolute(source))?, library.name.clone())),
                        false => {
                            let beside = world.file(&world.absolute(&format!(
                                "{}/{}",
                                folder(source),
                                library.name
                            )));
                            beside
                                .or_else(|| world.namesake(&library.name))
                                .map(by_path)
                        }
                    });
            llvms
                .filter_map(|llvm| self.bundled(llvm))
                .map(by_path)
                .chain(by_code)
                .collect()
        })
    }

    /// The bindings' own LLVM, if the tree has it and they use it.
    pub fn bundled(&self, llvm: &BundledLlvm) -> Option<Rc<File>> {
        let is_named_in = |source: &String| {
            let text = self
                .imports
                .find(source)
                .and_then(|path| self.world.tree.text(&path));
            text.is_some_and(|text| text.contains(file_name(&llvm.library)))
        };
        let path = self
            .imports
            .find(&llvm.library)
            .filter(|_| llvm.named_in.as_ref().is_none_or(is_named_in))?;
        self.world.file(&self.world.absolute(&path))
    }

    pub fn has_module(&self, module: &str) -> bool {
        self.imports.has(module)
    }

    /// The library that Python gets for this name, and all that it brings.
    pub fn open(&self, name: &str) -> Vec<Rc<File>> {
        let mut process = self.python.clone();
        let objects = process
            .open(name, 0, &|_| None)
            .map(|root| process.closure(root))
            .unwrap_or_default();
        objects
            .into_iter()
            .map(|object| Rc::clone(&process.objects[object].file))
            .collect()
    }

    /// `None` for a file that is no root.
    pub fn kind(&self, path: &str, scan: &Scan) -> Option<RootKind> {
        let is_named_as_module = || path.ends_with(".so") && self.imports.module_at(path).is_some();
        let has_tag = || {
            [".cpython-", ".abi3."]
                .iter()
                .any(|tag| file_name(path).contains(tag))
        };
        match scan {
            _ if matches_any_wildcard(&KNOWN.never_loaded, path) || is_for_another_python(path) => {
                None
            }
            Scan::Inert => None,
            Scan::Loadable(_, linkage)
                if linkage.exports.contains(MODULE_MARK) && is_named_as_module() =>
            {
                Some(RootKind::Module)
            }
            _ if has_tag() && is_named_as_module() => Some(RootKind::Module),
            // An undamaged library without `PyInit` may be named like a module, and is opened through ctypes.
            Scan::Damaged(_) | Scan::Foreign(_)
                if is_named_as_module() && !file_name(path).starts_with("lib") =>
            {
                Some(RootKind::Module)
            }
            Scan::Script(_) | Scan::Other => None,
            _ if is_named_as_library(path) => Some(RootKind::Plugin),
            _ if is_program_folder(path) => Some(RootKind::Program),
            _ => Some(RootKind::Helper),
        }
    }

    /// A run for each root that this processor can load, and the roots that it cannot.
    pub fn run_all(&self) -> (Vec<Run<'w>>, Vec<(RootKind, Rc<File>)>) {
        let world = self.world;
        let mut roots: Vec<_> = (world.tree.scans.iter())
            .filter_map(|(path, scan)| {
                Some((self.kind(path, scan)?, world.file(&world.absolute(path))?))
            })
            .collect();
        let is_loadable =
            |file: &File| matches!(file.scan, Scan::Loadable(arch, _) if arch == world.arch());
        let mut unloadable: Vec<_> = roots
            .extract_if(.., |(_, file)| !is_loadable(file))
            .collect();

        let (plugins, rest): (Vec<_>, Vec<_>) = roots
            .into_iter()
            .partition(|(kind, _)| *kind == RootKind::Plugin);
        let mut runs: Vec<_> = rest
            .into_iter()
            .map(|(kind, file)| self.run(kind, file))
            .collect();
        if self.python.objects[0].file.origin != Origin::Image {
            runs.push(self.run(RootKind::Program, Rc::clone(&self.python.objects[0].file)));
        }
        choose_among_builds(&mut runs);
        let stems: HashSet<_> = runs
            .iter()
            .map(|run| stem(&run.root.shown).to_owned())
            .collect();
        unloadable
            .retain(|(kind, file)| *kind != RootKind::Module || !stems.contains(stem(&file.shown)));

        let is_usable =
            |(root, name): &&(Rc<File>, String)| is_loadable(root) || root.path != *name;
        let opened = self.opened().iter().filter(is_usable);
        runs.extend(
            opened.map(|(root, name)| self.run_opening(RootKind::Plugin, Rc::clone(root), name)),
        );

        // A library that another brings may depend on that one's RPATH, so it is no root by itself.
        let needed: HashSet<_> = plugins
            .iter()
            .filter_map(|(_, file)| file.linkage())
            .flat_map(|own| &own.needs)
            .collect();
        let (leaves, tops): (Vec<_>, Vec<_>) = plugins
            .iter()
            .partition(|(_, file)| needed.iter().any(|name| *name == file.name()));
        let loaded = |run: &Run| {
            run.process
                .objects
                .iter()
                .map(|object| object.file.path.clone())
                .collect::<Vec<_>>()
        };
        let mut reached: HashSet<_> = runs.iter().flat_map(loaded).collect();
        for (kind, file) in tops.into_iter().chain(leaves) {
            if !reached.contains(&file.path) {
                let run = self.run(*kind, Rc::clone(file));
                reached.extend(loaded(&run));
                runs.push(run);
            }
        }
        (runs, unloadable)
    }

    fn run(&self, kind: RootKind, root: Rc<File>) -> Run<'w> {
        let path = root.path.clone();
        self.run_opening(kind, root, &path)
    }

    fn run_opening(&self, kind: RootKind, root: Rc<File>, name: &str) -> Run<'w> {
        let world = self.world;
        let preloaded = |name: &str| {
            let file = world.namesake(name)?;
            let is_expected =
                kind == RootKind::Plugin || matches_any_wildcard(&KNOWN.preloaded, &file.path);
            (is_expected || (kind == RootKind::Module && self.is_loaded_before(&root, name)))
                .then_some(file)
        };
        let (mut process, first, mut scopes) = match kind {
            RootKind::Program | RootKind::Helper => (
                Process::start(world, Rc::clone(&root), &world.deployment.preload),
                0,
                vec![0],
            ),
            RootKind::Module | RootKind::Plugin => {
                let mut process = self.python.clone();
                process.searches.clear();
                process.shortfalls.clear();
                let opened = process.open(name, 0, &preloaded);
                (process, self.python.objects.len(), Vec::from_iter(opened))
            }
        };
        let first_late_search = process.searches.len();
        scopes.extend(open_late(&mut process, first, &preloaded));
        Run {
            kind,
            root,
            process,
            first,
            scopes,
            first_late_search,
            is_spare: false,
        }
    }

    /// Whether importing the module loads the library `name` by another way than the module's own search.
    fn is_loaded_before(&self, module: &File, name: &str) -> bool {
        let Some(dotted) = self.imports.module_at(&module.shown) else {
            return false;
        };
        let parent = dotted
            .rsplit_once('.')
            .map_or("", |(parent, _)| parent)
            .to_owned();
        let own = Rc::clone(
            self.walks
                .borrow_mut()
                .entry(parent.clone())
                .or_insert_with(|| Rc::new(self.imports.walk([&parent]))),
        );
        let package = dotted.split('.').next().unwrap_or_default();
        let brings = |other: &String| {
            let mut builds = self
                .world
                .tree
                .starting_with(other)
                .filter(|path| stem(path) == other && path.ends_with(".so"));
            builds.any(|path| {
                let mut process = self.python.clone();
                process.open(&self.world.absolute(path), 0, &|_| None);
                process
                    .objects
                    .iter()
                    .any(|object| object.file.origin == Origin::Image && object.file.name() == name)
            })
        };
        [&*own, self.declared()]
            .iter()
            .any(|walk| walk.may_preload(package, name) || walk.extensions.iter().any(brings))
    }
}

/// Of several builds of one module, as mpi4py has one for each MPI, one that loads is enough.
fn choose_among_builds(runs: &mut [Run]) {
    let mut modules = BTreeMap::<_, Vec<_>>::new();
    for run in runs.iter_mut().filter(|run| run.kind == RootKind::Module) {
        modules
            .entry(stem(&run.root.shown).to_owned())
            .or_default()
            .push(run);
    }
    for mut builds in modules.into_values() {
        let is_self_contained = |run: &Run| {
            run.process.objects[run.first..].iter().all(|object| {
                object.file.origin != Origin::Host || KNOWN.is_baseline(object.file.name())
            })
        };
        builds.sort_by_key(|run| (!run.loads(), !is_self_contained(run)));
        builds
            .into_iter()
            .skip(1)
            .for_each(|run| run.is_spare = true);
    }
}

/// Opens what the objects from `first` on are known to open while they run.
fn open_late(process: &mut Process, first: usize, preloaded: Preloaded) -> Vec<usize> {
    let (mut opened, mut next) = (Vec::new(), first);
    while let Some(file) = process
        .objects
        .get(next)
        .map(|object| Rc::clone(&object.file))
    {
        let is_linked = |name| {
            file.linkage()
                .is_some_and(|linkage| linkage.needs.contains(name))
        };
        for load in KNOWN.load.iter().filter(|load| {
            matches_any_wildcard(&load.by, &file.path) && !load.names.iter().any(is_linked)
        }) {
            let attempts = load.names.iter().map(|name| {
                let mut attempt = process.clone();
                (attempt.open(name, next, preloaded), attempt)
            });
            let distance = |(found, attempt): &(Option<usize>, Process)| {
                let found = found.map(|object| &attempt.objects[object].file);
                found.map_or((true, true, true), |own| {
                    (
                        false,
                        folder(&own.path) != folder(&file.path),
                        own.origin == Origin::Host,
                    )
                })
            };
            let is_needed = load.needed
                && file
                    .linkage()
                    .is_some_and(|linkage| linkage.imports.contains(DLOPEN));
            if let Some((found, attempt)) = attempts
                .min_by_key(distance)
                .filter(|(found, _)| found.is_some() || is_needed)
            {
                *process = attempt;
                opened.extend(found);
            }
        }
        next += 1;
    }
    opened
}

//! Finds the roots, the files at which loading starts, and says which are sure to be loaded.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::imports::{ImportClosure, ModuleFinder, is_for_another_python, module_stem};
use super::knowledge::{BundledLlvm, KNOWN, MODULE_INIT};
use super::loader::{PROGRAM, Process};
use super::paths::{file_name, is_named_as_library, parent_dir};
use super::python_source::OpenedLibrary;
use super::target_file::{FileOrigin, TargetFile};
use super::target_fs::TargetFs;
use crate::base::wildcard::{matches_any_wildcard, matches_wildcard};
use crate::formats::elf::Scan;

#[derive(Clone, Copy, PartialEq)]
pub enum RootKind {
    /// A program in `bin/`.
    Program,
    /// A program elsewhere.
    Helper,
    /// A Python extension module.
    Module,
    /// A library that something may open by path, or Python code that opens one by name.
    Plugin,
}

impl RootKind {
    /// Whether it starts a process. The other kinds are loaded into Python.
    pub fn is_executable(self) -> bool {
        matches!(self, Self::Program | Self::Helper)
    }
}

#[derive(Clone)]
pub struct Root {
    pub kind: RootKind,
    pub file: Rc<TargetFile>,
}

/// A call of `dlopen` that the declared imports are sure to make.
pub enum DeclaredOpen {
    /// The library is opened by its path.
    ByPath(Rc<TargetFile>),
    /// The Python file `source` has the loader search for `name`.
    ByName {
        source: Rc<TargetFile>,
        name: String,
    },
}

impl DeclaredOpen {
    /// The file to which faults are attributed.
    fn root_file(&self) -> &TargetFile {
        match self {
            Self::ByPath(file) | Self::ByName { source: file, .. } => file,
        }
    }
}

/// Answers questions about a tree's roots. Imports are followed only once a question needs them.
pub struct Roots<'a> {
    pub fs: &'a TargetFs<'a>,
    /// The interpreter as it is before any import.
    pub python: Process<'a>,
    modules: ModuleFinder<'a>,
    declared_imports: OnceCell<ImportClosure>,
    declared_opens: OnceCell<Vec<DeclaredOpen>>,
    /// What importing each package leads to, by the package's dotted name.
    package_imports: RefCell<HashMap<String, Rc<ImportClosure>>>,
}

/// Stands in for the interpreter if a tree has none, or one that cannot be seen.
pub fn placeholder_python(fs: &TargetFs) -> Rc<TargetFile> {
    let file = TargetFile::placeholder("python", None, FileOrigin::Assumed, fs.arch());
    Rc::new(file)
}

/// The tree's interpreter. Of several, the one with the shortest path is taken.
fn find_python(fs: &TargetFs) -> Option<Rc<TargetFile>> {
    let is_python = |path: &&String| {
        matches_wildcard("*bin/python", path) || matches_wildcard("*bin/python3", path)
    };
    let mut paths: Vec<_> = fs.tree.nodes.keys().filter(is_python).collect();
    paths.sort_by_key(|path| path.len());
    paths
        .into_iter()
        .filter_map(|path| fs.tree_file(path))
        .find(|file| file.linkage().is_some())
}

impl<'a> Roots<'a> {
    pub fn new(fs: &'a TargetFs<'a>) -> Self {
        let python = find_python(fs).unwrap_or_else(|| placeholder_python(fs));
        Self {
            fs,
            python: Process::start(fs, python, &fs.deployment.preload),
            modules: ModuleFinder::new(fs.tree),
            declared_imports: OnceCell::new(),
            declared_opens: OnceCell::new(),
            package_imports: RefCell::default(),
        }
    }

    /// Every binary in the tree that something may load, in the order of their paths.
    pub fn all(&self) -> Vec<Root> {
        let scans = self.fs.tree.scans.iter();
        scans
            .filter_map(|(path, scan)| {
                let kind = self.classify(path, scan)?;
                let file = self.fs.tree_file(path)?;
                Some(Root { kind, file })
            })
            .collect()
    }

    /// Returns `None` for a file that is not a root.
    fn classify(&self, path: &str, scan: &Scan) -> Option<RootKind> {
        if KNOWN.is_never_loaded(path) || is_for_another_python(path) || *scan == Scan::Inert {
            None
        } else if self.is_extension_module(path, scan) {
            Some(RootKind::Module)
        } else if matches!(scan, Scan::Script(_) | Scan::Other) {
            None
        } else if is_named_as_library(path) {
            Some(RootKind::Plugin)
        } else if matches!(parent_dir(path), "bin" | "usr/bin" | "usr/local/bin") {
            Some(RootKind::Program)
        } else {
            Some(RootKind::Helper)
        }
    }

    fn is_extension_module(&self, path: &str, scan: &Scan) -> bool {
        let name = file_name(path);
        let has_abi_tag = name.contains(".cpython-") || name.contains(".abi3.");
        let looks_like_one = match scan {
            // A library without `PyInit` may be named like a module, and is opened through ctypes.
            Scan::Loadable(_, linkage) => linkage.exports.contains(MODULE_INIT),
            // The exports of these are unknown, so the name has to decide.
            Scan::Damaged(_) | Scan::Foreign(_) => !name.starts_with("lib"),
            _ => false,
        };
        (has_abi_tag || looks_like_one)
            && name.ends_with(".so")
            && self.modules.module_name(path).is_some()
    }

    /// Whether this root is a program in `bin/`, or is sure to be loaded by a declared import.
    pub fn is_required(&self, root: &Root) -> bool {
        match root.kind {
            RootKind::Program => true,
            RootKind::Helper => false,
            RootKind::Module => {
                let stem = module_stem(&root.file.shown);
                self.declared_imports().extensions.contains(stem)
            }
            RootKind::Plugin => self
                .declared_opens()
                .iter()
                .any(|open| open.root_file().path == root.file.path),
        }
    }

    pub fn has_module(&self, module: &str) -> bool {
        self.modules.has(module)
    }

    /// The declared imports that lead to nothing in the tree.
    pub fn unknown_imports(&self) -> impl Iterator<Item = &String> {
        let declared = self.fs.deployment.imports.iter();
        declared.filter(|module| !self.has_module(module))
    }

    fn declared_imports(&self) -> &ImportClosure {
        self.declared_imports
            .get_or_init(|| self.modules.follow(&self.fs.deployment.imports))
    }

    /// The libraries that the Python code of the declared imports opens.
    pub fn declared_opens(&self) -> &[DeclaredOpen] {
        self.declared_opens.get_or_init(|| {
            let imports = self.declared_imports();
            let llvms = KNOWN
                .bundled_llvm
                .iter()
                .filter(|llvm| imports.reaches(&llvm.module))
                .filter_map(|llvm| self.bundled_llvm(llvm))
                .map(DeclaredOpen::ByPath);
            let in_source = imports
                .opened
                .iter()
                .filter_map(|(library, source)| self.locate_opened(library, source));
            llvms.chain(in_source).collect()
        })
    }

    fn locate_opened(&self, library: &OpenedLibrary, source: &str) -> Option<DeclaredOpen> {
        if library.is_searched_for {
            return Some(DeclaredOpen::ByName {
                source: self.fs.tree_file(source)?,
                name: library.name.clone(),
            });
        }
        // The code computes the directory, so only the file's name is known.
        let beside_source = format!("{}/{}", parent_dir(source), library.name);
        self.fs
            .tree_file(&beside_source)
            .or_else(|| self.fs.library_in_tree(&library.name))
            .map(DeclaredOpen::ByPath)
    }

    /// The bindings' own LLVM, if the tree has it and they use it.
    pub fn bundled_llvm(&self, llvm: &BundledLlvm) -> Option<Rc<TargetFile>> {
        let path = self.modules.find_file(&llvm.library)?;
        if let Some(source) = &llvm.named_in {
            let text = self.fs.tree.text(&self.modules.find_file(source)?)?;
            if !text.contains(file_name(&llvm.library)) {
                return None;
            }
        }
        self.fs.tree_file(&path)
    }

    /// The library that Python gets for this name, followed by all that it depends on.
    pub fn open_in_python(&self, name: &str) -> Option<Vec<Rc<TargetFile>>> {
        let mut process = self.python.clone();
        let library = process.dlopen(name, PROGRAM)?;
        let closure = process.closure(library).into_iter();
        let files = closure.map(|object| Rc::clone(&process.objects[object].file));
        Some(files.collect())
    }

    /// The tree's library `name`, if Python code may have loaded it by the time `root` needs it.
    pub fn preloaded_for(&self, root: &Root, name: &str) -> Option<Rc<TargetFile>> {
        let library = self.fs.library_in_tree(name)?;
        let is_preloaded = root.kind == RootKind::Plugin
            || matches_any_wildcard(&KNOWN.preloaded, &library.path)
            || (root.kind == RootKind::Module && self.is_loaded_before(&root.file, name));
        is_preloaded.then_some(library)
    }

    /// Whether importing the module's package, or the declared imports, may load the library
    /// `name` without the module's own search.
    fn is_loaded_before(&self, module: &TargetFile, name: &str) -> bool {
        let Some(dotted) = self.modules.module_name(&module.shown) else {
            return false;
        };
        let parent = dotted.rsplit_once('.').map_or("", |(parent, _)| parent);
        let top_level = dotted.split('.').next().unwrap_or_default();

        let loads_it = |imports: &ImportClosure| {
            let mut extensions = imports.extensions.iter();
            imports.may_preload(top_level, name)
                || extensions.any(|stem| self.extension_loads(stem, name))
        };
        loads_it(&self.imports_of(parent)) || loads_it(self.declared_imports())
    }

    fn imports_of(&self, package: &str) -> Rc<ImportClosure> {
        let mut cache = self.package_imports.borrow_mut();
        let imports = cache
            .entry(package.to_owned())
            .or_insert_with(|| Rc::new(self.modules.follow(&[package.to_owned()])));
        Rc::clone(imports)
    }

    /// Whether some build of the extension module at `stem` loads the tree's library `name`.
    fn extension_loads(&self, stem: &str, name: &str) -> bool {
        self.modules.extension_builds(stem).any(|path| {
            let mut process = self.python.clone();
            process.dlopen(&self.fs.absolute(path), PROGRAM);
            let mut files = process.files();
            files.any(|file| file.origin == FileOrigin::Image && file.name() == name)
        })
    }
}

//! The file system as a process on the target sees it.
//!
//! Below the mount point it is the tree. Elsewhere it is this machine's own file system, the site
//! file's probe, or nothing at all, as the deployment's [`Visibility`] allows.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufReader};
use std::rc::Rc;

use super::deployment::{Deployment, SiteRuntime, Visibility};
use super::knowledge::{self, KNOWN};
use super::paths::{file_name, is_named_as_library, is_within, parent_dir, strip_dir};
use super::target_file::{FileOrigin, TargetFile};
use super::tree::Tree;
use crate::base::error::is_out_of_reach;
use crate::base::wildcard::matches_any_wildcard;
use crate::formats::elf::{Scan, ld_cache};
use crate::model::files::{FileNode, LINK_LIMIT};
use crate::model::probe::Probe;
use crate::model::site_library::is_named_after;
use crate::model::target::{Arch, Target};
use crate::model::vendor::Vendor;
use crate::model::version::Release;

const REGULAR_FILE: FileNode<()> = FileNode::File {
    executable: false,
    data: (),
};

pub struct TargetFs<'a> {
    pub tree: &'a Tree<'a>,
    pub deployment: &'a Deployment,
    pub site_runtimes: Vec<SiteRuntime>,
    /// The deployment's `LD_LIBRARY_PATH`, followed by what the site's modules add to it.
    pub library_path: Vec<String>,
    /// The site's prefixes and other paths, both as declared and with their links resolved.
    prefixes: Vec<SitePrefix>,
    /// Every path that has been tried as a file, with the result.
    files: RefCell<HashMap<String, Option<Rc<TargetFile>>>>,
    /// Every link that has been followed, with its target.
    links: RefCell<BTreeMap<String, String>>,
    /// The directories of this machine whose listing the results depend on.
    listed: RefCell<BTreeSet<String>>,
    /// Whether something on this machine could not be read, for a reason that may pass.
    read_failed: Cell<bool>,
    ld_cache: OnceCell<BTreeMap<String, String>>,
    /// The paths of the tree's libraries, by file name.
    libraries_by_name: OnceCell<HashMap<String, Vec<String>>>,
    sonames: OnceCell<BTreeSet<String>>,
}

struct SitePrefix {
    path: String,
    /// Whether it exists on this machine.
    is_local: bool,
}

/// An absolute path with no link in it.
pub struct RealPath {
    pub path: String,
    pub is_dir: bool,
}

impl<'a> TargetFs<'a> {
    pub fn new(tree: &'a Tree<'a>, deployment: &'a Deployment) -> Self {
        let site_runtimes = deployment.site_runtimes();
        let mut library_path = deployment.library_path.clone();
        let mut prefixes = Vec::new();
        for runtime in &site_runtimes {
            library_path.extend_from_slice(&runtime.module_dirs);
            for path in runtime.paths() {
                prefixes.push(SitePrefix {
                    path: path.clone(),
                    is_local: runtime.is_local,
                });
            }
        }

        let mut fs = Self {
            tree,
            deployment,
            site_runtimes,
            library_path,
            prefixes,
            files: RefCell::default(),
            links: RefCell::default(),
            listed: RefCell::default(),
            read_failed: Cell::new(false),
            ld_cache: OnceCell::new(),
            libraries_by_name: OnceCell::new(),
            sonames: OnceCell::new(),
        };

        // Files are known by their real paths, and a prefix such as `/opt/rocm` may be a link.
        let real_prefixes: Vec<_> = fs
            .prefixes
            .iter()
            .filter_map(|prefix| fs.resolve_prefix(prefix))
            .collect();
        fs.prefixes.extend(real_prefixes);
        fs
    }

    fn resolve_prefix(&self, prefix: &SitePrefix) -> Option<SitePrefix> {
        let path = if prefix.is_local {
            let real = self.if_readable(std::fs::canonicalize(&prefix.path))?;
            real.to_string_lossy().into_owned()
        } else {
            self.resolve(&prefix.path)?.path
        };
        Some(SitePrefix {
            path,
            is_local: prefix.is_local,
        })
    }

    pub fn target(&self) -> &'a Target {
        &self.deployment.site.target
    }

    pub fn arch(&self) -> Arch {
        self.target().arch
    }

    /// The path from the tree's root, if the absolute `path` is inside the tree.
    pub fn tree_path<'p>(&self, path: &'p str) -> Option<&'p str> {
        strip_dir(path, &self.deployment.mount)
    }

    /// The absolute path of an entry of the tree.
    pub fn absolute(&self, tree_path: &str) -> String {
        format!("{}/{tree_path}", self.deployment.mount)
    }

    pub fn is_in_tree(&self, path: &str) -> bool {
        self.tree_path(path).is_some()
    }

    pub fn is_in_site(&self, path: &str) -> bool {
        self.prefixes
            .iter()
            .any(|prefix| is_within(path, &prefix.path))
    }

    /// Whether a path outside the tree is looked up in this machine's own file system.
    pub fn is_read_locally(&self, path: &str) -> bool {
        if !self.deployment.may_read_this_machine() {
            return false;
        }
        // The directories above a local prefix count too, since resolving a path passes them.
        let covers_path = |prefix: &SitePrefix| {
            prefix.is_local && (is_within(path, &prefix.path) || is_within(&prefix.path, path))
        };
        self.deployment.probe().is_none() || self.prefixes.iter().any(covers_path)
    }

    /// Whether a directory may hold libraries on the target although it cannot be seen from here.
    pub fn is_unseen_dir(&self, dir: &str) -> bool {
        self.deployment.visibility != Visibility::ThisMachine
            && !self.is_in_tree(dir)
            && !self.is_in_site(dir)
            && !matches_any_wildcard(&KNOWN.build_dirs, dir)
            && self.resolve(dir).is_none()
    }

    /// Like `lstat`, for a path whose directories are already resolved.
    fn node(&self, path: &str) -> Option<FileNode<()>> {
        // The mount point and the directories above it exist on the target.
        if is_within(&self.deployment.mount, path) {
            Some(FileNode::Dir)
        } else if let Some(tree_path) = self.tree_path(path) {
            self.tree.get(tree_path)
        } else if self.is_read_locally(path) {
            self.if_readable(local_node(path))?
        } else {
            probed_node(self.deployment.probe()?, path)
        }
    }

    /// Like `realpath`. A relative path depends on where a job runs, so it resolves to nothing.
    pub fn resolve(&self, path: &str) -> Option<RealPath> {
        // The components that are left, with the next one last.
        let mut remaining: Vec<_> = path
            .strip_prefix('/')?
            .rsplit('/')
            .map(str::to_owned)
            .collect();
        let mut real = String::new();
        let mut is_dir = true;
        let mut links_followed = 0;

        while let Some(component) = remaining.pop() {
            if !is_dir {
                return None;
            }
            match component.as_str() {
                "" | "." => continue,
                ".." => {
                    real.truncate(parent_dir(&real).len());
                    continue;
                }
                _ => {}
            }

            let next = format!("{real}/{component}");
            match self.node(&next)? {
                FileNode::Link(_) if links_followed == LINK_LIMIT => return None,
                FileNode::Link(target) => {
                    links_followed += 1;
                    if target.starts_with('/') {
                        real.clear();
                    }
                    remaining.extend(target.rsplit('/').map(str::to_owned));
                    self.links.borrow_mut().insert(next, target);
                }
                node => {
                    real = next;
                    is_dir = matches!(node, FileNode::Dir);
                }
            }
        }
        Some(RealPath { path: real, is_dir })
    }

    /// The file at an absolute path. Each file is read once, however many paths lead to it.
    pub fn file(&self, path: &str) -> Option<Rc<TargetFile>> {
        if let Some(known) = self.files.borrow().get(path) {
            return known.clone();
        }
        let file = match self.resolve(path).filter(|real| !real.is_dir) {
            Some(real) if real.path == path => Some(Rc::new(self.read(real.path))),
            Some(real) => self.file(&real.path),
            None => None,
        };
        self.files
            .borrow_mut()
            .insert(path.to_owned(), file.clone());
        file
    }

    /// The file at a path from the tree's root. A link may lead out of the tree.
    pub fn tree_file(&self, tree_path: &str) -> Option<Rc<TargetFile>> {
        self.file(&self.absolute(tree_path))
    }

    fn read(&self, path: String) -> TargetFile {
        if let Some(tree_path) = self.tree_path(&path) {
            return TargetFile {
                shown: tree_path.to_owned(),
                origin: FileOrigin::Image,
                scan: self.tree.scan(tree_path),
                path,
            };
        }

        let scan = if !self.is_read_locally(&path)
            && let Some(probe) = self.deployment.probe()
            && let Some(library) = probe.libraries.get(&path)
        {
            Scan::Loadable(self.arch(), Box::new(library.linkage.clone()))
        } else {
            let scan =
                File::open(&path).and_then(|file| knowledge::scan(&mut BufReader::new(file)));
            scan.unwrap_or_else(|cause| {
                self.read_failed.set(true);
                knowledge::unreadable(&cause)
            })
        };
        let origin = if self.is_in_site(&path) {
            FileOrigin::Site
        } else {
            FileOrigin::Host
        };
        TargetFile {
            shown: path.clone(),
            origin,
            scan,
            path,
        }
    }

    /// A loadable library of this name anywhere in the tree, whether on a search path or not.
    pub fn library_in_tree(&self, name: &str) -> Option<Rc<TargetFile>> {
        self.libraries_in_tree(name).next()
    }

    /// Whether a binary of the tree has this soname, whatever its file is called.
    pub fn has_soname(&self, name: &str) -> bool {
        let sonames = self.sonames.get_or_init(|| {
            let binaries = self.tree.binaries();
            binaries
                .filter_map(|(_, linkage)| linkage.soname.clone())
                .collect()
        });
        sonames.contains(name)
    }

    /// The library of this name in one of the wheels in which NVIDIA and AMD ship their toolkits.
    pub fn vendor_library(&self, name: &str) -> Option<Rc<TargetFile>> {
        let mut libraries = self.libraries_in_tree(name);
        libraries.find(|file| KNOWN.is_in_vendor_wheel(&file.path))
    }

    /// The site's runtime to which this library belongs, if it may have unseen libraries.
    pub fn unseen_runtime_of(&self, name: &str) -> Option<&SiteRuntime> {
        let kind = KNOWN.runtime_of(file_name(name));
        let owns_it = |runtime: &&SiteRuntime| {
            Some(runtime.declared.kind) == kind
                || runtime.is_library() && is_named_after(&runtime.declared.name, name)
        };
        let mut runtimes = self.site_runtimes.iter();
        let owner = runtimes.find(|it| it.has_unseen_libraries && owns_it(it));

        // With the site hidden on purpose, any name may be one that a library's modules provide.
        let is_hidden = self.deployment.visibility == Visibility::Nothing;
        if owner.is_none() && is_hidden && kind.is_none() && self.library_in_tree(name).is_none() {
            return self.unseen_library();
        }
        owner
    }

    /// A library of `[site.NAME]` that is neither on this machine nor in the probe.
    pub fn unseen_library(&self) -> Option<&SiteRuntime> {
        let mut runtimes = self.site_runtimes.iter();
        runtimes.find(|runtime| runtime.is_library() && runtime.has_unseen_libraries)
    }

    /// Whether a library that was not found may yet be in a part of the site that is not seen.
    pub fn may_be_on_site(&self, name: &str) -> bool {
        self.unseen_runtime_of(name).is_some() && self.declared_instead_of(name).is_none()
    }

    /// The declared runtime, if this is the runtime library of another major release of it.
    pub fn declared_instead_of(&self, name: &str) -> Option<(Vendor, Release)> {
        let (vendor, major) = KNOWN.runtime_library(name)?;
        let declared = self.deployment.site.runtimes.get(vendor)?.version;
        KNOWN
            .is_other_release(vendor, major?, declared)
            .then_some((vendor, declared))
    }

    /// Every loadable library of this name in the tree.
    pub fn libraries_in_tree(&self, name: &str) -> impl Iterator<Item = Rc<TargetFile>> {
        let by_name = self.libraries_by_name.get_or_init(|| {
            let mut by_name = HashMap::<_, Vec<_>>::new();
            for path in self.tree.nodes.keys() {
                if is_named_as_library(path) && !KNOWN.is_never_loaded(path) {
                    let name = file_name(path).to_owned();
                    by_name.entry(name).or_default().push(path.clone());
                }
            }
            by_name
        });
        by_name
            .get(name)
            .into_iter()
            .flatten()
            .filter_map(|path| self.tree_file(path))
            .filter(|file| file.origin == FileOrigin::Image && file.is_loadable_on(self.arch()))
    }

    /// The loader's cache of this machine, or of a tree that is a whole root file system.
    pub fn ld_cache(&self) -> &BTreeMap<String, String> {
        self.ld_cache.get_or_init(|| {
            let bytes = match self.tree_path(ld_cache::PATH) {
                Some(tree_path) => self.tree.read(tree_path),
                None if !self.deployment.may_read_this_machine() => None,
                None => self.if_readable(std::fs::read(ld_cache::PATH)),
            };
            ld_cache::parse(&bytes.unwrap_or_default(), self.arch())
        })
    }

    /// The names in a directory of this machine. There are none if it does not exist.
    pub fn local_names(&self, dir: &str) -> Vec<String> {
        self.listed.borrow_mut().insert(dir.to_owned());
        let names = std::fs::read_dir(dir).and_then(|entries| {
            let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            names.collect()
        });
        self.if_readable(names).unwrap_or_default()
    }

    /// Takes a path of this machine for absent if it cannot be read, and notes if that may pass.
    fn if_readable<T>(&self, result: io::Result<T>) -> Option<T> {
        if result.as_ref().is_err_and(|cause| !is_out_of_reach(cause)) {
            self.read_failed.set(true);
        }
        result.ok()
    }

    /// Whether all that was tried on this machine could be read, or does not exist.
    pub fn read_all(&self) -> bool {
        !self.read_failed.get()
    }

    /// The paths outside the tree on which the results so far depend.
    pub fn looked_at(&self) -> BTreeSet<String> {
        let mut paths: BTreeSet<_> = self.files.borrow().keys().cloned().collect();
        paths.retain(|path| !self.is_in_tree(path));
        paths.extend(self.listed.borrow().iter().cloned());
        paths.extend(self.prefixes.iter().map(|prefix| prefix.path.clone()));
        if self.ld_cache.get().is_some() {
            paths.insert(ld_cache::PATH.to_owned());
        }
        paths
    }

    /// The paths of the files of this origin that have been opened.
    pub fn files_from(&self, origin: FileOrigin) -> BTreeSet<String> {
        self.files
            .borrow()
            .values()
            .flatten()
            .filter(|file| file.origin == origin)
            .map(|file| file.path.clone())
            .collect()
    }

    /// Takes the links that have been followed, each with its target.
    pub fn take_links(&self) -> BTreeMap<String, String> {
        self.links.take()
    }
}

/// `None` for a special file, such as a socket.
fn local_node(path: &str) -> io::Result<Option<FileNode<()>>> {
    let file_type = std::fs::symlink_metadata(path)?.file_type();
    Ok(if file_type.is_symlink() {
        let target = std::fs::read_link(path)?;
        Some(FileNode::Link(target.to_string_lossy().into_owned()))
    } else if file_type.is_dir() {
        Some(FileNode::Dir)
    } else {
        file_type.is_file().then_some(REGULAR_FILE)
    })
}

fn probed_node(probe: &Probe, path: &str) -> Option<FileNode<()>> {
    if let Some(target) = probe.links.get(path) {
        return Some(FileNode::Link(target.clone()));
    }
    if probe.libraries.contains_key(path) {
        return Some(REGULAR_FILE);
    }
    // A probe lists no directories, so one exists if something lies below it.
    let is_dir = has_key_below(&probe.links, path) || has_key_below(&probe.libraries, path);
    is_dir.then_some(FileNode::Dir)
}

fn has_key_below<T>(by_path: &BTreeMap<String, T>, dir: &str) -> bool {
    let start = format!("{dir}/");
    let next = by_path.range(start.clone()..).next();
    next.is_some_and(|(path, _)| path.starts_with(&start))
}

//! The file system as a process on the target sees it: the tree at its mount point, the site, and the system.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::BufReader;
use std::rc::Rc;

use super::deployment::{Deployment, SiteRuntime, Visibility};
use super::knowledge::{self, KNOWN};
use super::tree::{Tree, file_name, folder, is_named_as_library};
use crate::base::wildcard::matches_any_wildcard;
use crate::formats::elf::{Scan, ld_cache};
use crate::model::files::{FileNode, LINK_LIMIT};
use crate::model::probe::{Linkage, Probe};
use crate::model::target::Arch;
use crate::model::vendor::Vendor;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Image,
    /// Below a prefix that the manifest or site file declares.
    Site,
    Host,
    /// A system library that the target is taken to have. Its contents are unknown.
    Assumed,
}

#[derive(Debug)]
pub struct File {
    /// Absolute, with no link in it.
    pub path: String,
    /// From the tree's root if it is inside, else as `path`.
    pub shown: String,
    pub origin: Origin,
    pub scan: Scan,
}

impl File {
    pub fn linkage(&self) -> Option<&Linkage> {
        if let Scan::Loadable(_, linkage) = &self.scan {
            Some(linkage)
        } else {
            None
        }
    }

    pub fn name(&self) -> &str {
        self.linkage()
            .and_then(|linkage| linkage.soname.as_deref())
            .unwrap_or(file_name(&self.path))
    }
}

/// The rest of `path`, if it is `prefix` or lies in it.
pub fn below<'p>(path: &'p str, prefix: &str) -> Option<&'p str> {
    let rest = path.strip_prefix(prefix)?;
    if rest.is_empty() {
        Some(rest)
    } else {
        rest.strip_prefix('/')
    }
}

pub struct World<'a> {
    pub tree: &'a Tree<'a>,
    pub deployment: &'a Deployment,
    pub provided: Vec<SiteRuntime>,
    pub library_path: Vec<String>,
    /// The site's prefixes, as declared and with their links resolved, and whether each is on this machine.
    prefixes: Vec<(String, bool)>,
    files: RefCell<HashMap<String, Option<Rc<File>>>>,
    /// Every link that has been followed.
    pub links: RefCell<BTreeMap<String, String>>,
    cache: OnceCell<BTreeMap<String, String>>,
    by_name: OnceCell<HashMap<String, Vec<String>>>,
}

impl<'a> World<'a> {
    pub fn new(tree: &'a Tree<'a>, deployment: &'a Deployment) -> Self {
        let provided = deployment.site_runtimes();
        let from_modules = provided
            .iter()
            .flat_map(|provided| &provided.module_folders);
        let mut world = Self {
            library_path: deployment
                .library_path
                .iter()
                .chain(from_modules)
                .cloned()
                .collect(),
            prefixes: provided
                .iter()
                .filter_map(|one| Some((one.prefix.clone()?, one.is_here)))
                .collect(),
            tree,
            deployment,
            provided,
            files: RefCell::default(),
            links: RefCell::default(),
            cache: OnceCell::new(),
            by_name: OnceCell::new(),
        };
        let real = |(prefix, is_here): &(String, bool)| match is_here {
            true => Some((
                std::fs::canonicalize(prefix)
                    .ok()?
                    .to_string_lossy()
                    .into_owned(),
                true,
            )),
            false => Some((world.resolve(prefix)?.0, false)),
        };
        let real: Vec<_> = world.prefixes.iter().filter_map(real).collect();
        world.prefixes.extend(real);
        world
    }

    pub fn arch(&self) -> Arch {
        self.deployment.site.target.arch
    }

    pub fn probe(&self) -> Option<&'a Probe> {
        self.deployment
            .site
            .probe
            .as_ref()
            .filter(|_| self.deployment.visibility == Visibility::Site)
    }

    pub fn absolute(&self, inside: &str) -> String {
        format!("{}/{inside}", self.deployment.mount)
    }

    pub fn inside<'p>(&self, path: &'p str) -> Option<&'p str> {
        below(path, &self.deployment.mount)
    }

    pub fn is_site(&self, path: &str) -> bool {
        self.prefixes
            .iter()
            .any(|(prefix, _)| below(path, prefix).is_some())
    }

    /// Whether this machine's own file system has the say on a path outside the tree.
    fn is_live(&self, path: &str) -> bool {
        let on_the_way = |prefix: &str| below(path, prefix).or(below(prefix, path)).is_some();
        self.deployment.visibility != Visibility::Nothing
            && (self.probe().is_none()
                || self
                    .prefixes
                    .iter()
                    .any(|(prefix, is_here)| *is_here && on_the_way(prefix)))
    }

    /// What is at a path whose folders are real ones.
    fn name_at(&self, path: &str) -> Option<FileNode<()>> {
        const FILE: FileNode<()> = FileNode::File {
            executable: false,
            data: (),
        };
        if below(&self.deployment.mount, path).is_some() {
            return Some(FileNode::Dir);
        }
        if let Some(inside) = self.inside(path) {
            return self.tree.get(inside);
        }
        if self.is_live(path) {
            return match std::fs::symlink_metadata(path).ok()?.file_type() {
                kind if kind.is_symlink() => Some(FileNode::Link(
                    std::fs::read_link(path).ok()?.to_string_lossy().into(),
                )),
                kind if kind.is_dir() => Some(FileNode::Dir),
                kind => kind.is_file().then_some(FILE),
            };
        }
        let (probe, start) = (self.probe()?, format!("{path}/"));
        let next = [
            probe
                .links
                .range(start.clone()..)
                .next()
                .map(|(path, _)| path),
            probe
                .libraries
                .range(start.clone()..)
                .next()
                .map(|(path, _)| path),
        ];
        match probe.links.get(path) {
            Some(target) => Some(FileNode::Link(target.clone())),
            None if probe.libraries.contains_key(path) => Some(FILE),
            None => next
                .iter()
                .flatten()
                .any(|path| path.starts_with(&start))
                .then_some(FileNode::Dir),
        }
    }

    /// The real path, and whether it is a folder. A relative path depends on where a job runs, and leads nowhere.
    pub fn resolve(&self, path: &str) -> Option<(String, bool)> {
        let mut todo: Vec<String> = path
            .strip_prefix('/')?
            .rsplit('/')
            .map(str::to_owned)
            .collect();
        let (mut real, mut is_folder, mut followed) = (String::new(), true, 0);
        while let Some(name) = todo.pop() {
            match name.as_str() {
                _ if !is_folder => return None,
                "" | "." => {}
                ".." => real.truncate(folder(&real).len()),
                name => {
                    let next = format!("{real}/{name}");
                    match self.name_at(&next)? {
                        FileNode::Link(_) if followed == LINK_LIMIT => return None,
                        FileNode::Link(target) => {
                            followed += 1;
                            if target.starts_with('/') {
                                real.clear();
                            }
                            todo.extend(target.rsplit('/').map(str::to_owned));
                            self.links.borrow_mut().insert(next, target);
                        }
                        other => (real, is_folder) = (next, matches!(other, FileNode::Dir)),
                    }
                }
            }
        }
        Some((real, is_folder))
    }

    /// Two paths to one file give the same `Rc`.
    pub fn file(&self, path: &str) -> Option<Rc<File>> {
        if let Some(known) = self.files.borrow().get(path) {
            return known.clone();
        }
        let file = match self.resolve(path) {
            Some((real, false)) if real == path => Some(Rc::new(self.read(real))),
            Some((real, false)) => self.file(&real),
            _ => None,
        };
        self.files
            .borrow_mut()
            .insert(path.to_owned(), file.clone());
        file
    }

    pub fn looked_at(&self) -> BTreeSet<String> {
        let tried = self.files.borrow();
        let outside = tried
            .keys()
            .filter(|path| self.inside(path).is_none())
            .cloned();
        let cache = self.cache.get().map(|_| ld_cache::PATH.to_owned());
        outside
            .chain(self.prefixes.iter().map(|(prefix, _)| prefix.clone()))
            .chain(cache)
            .collect()
    }

    /// The paths of the files of this origin that have been opened.
    pub fn files_from(&self, origin: Origin) -> BTreeSet<String> {
        self.files
            .borrow()
            .values()
            .flatten()
            .filter(|file| file.origin == origin)
            .map(|file| file.path.clone())
            .collect()
    }

    fn read(&self, path: String) -> File {
        if let Some(inside) = self.inside(&path) {
            return File {
                shown: inside.to_owned(),
                origin: Origin::Image,
                scan: self.tree.scan(inside),
                path,
            };
        }
        let probed = self
            .probe()
            .filter(|_| !self.is_live(&path))
            .and_then(|probe| probe.libraries.get(&path));
        let scan = match probed {
            Some(library) => Scan::Loadable(self.arch(), Box::new(library.linkage.clone())),
            None => match std::fs::File::open(&path) {
                Ok(file) => knowledge::scan(&mut BufReader::new(file)),
                Err(cause) => Scan::Damaged(format!("it cannot be read: {cause}")),
            },
        };
        File {
            shown: path.clone(),
            origin: if self.is_site(&path) {
                Origin::Site
            } else {
                Origin::Host
            },
            scan,
            path,
        }
    }

    /// Whether a folder outside the tree and the site may hold libraries on the target that cannot be seen from here.
    pub fn is_out_of_sight(&self, folder: &str) -> bool {
        let is_declared = self.inside(folder).is_some() || self.is_site(folder);
        self.deployment.visibility != Visibility::ThisMachine
            && !is_declared
            && !matches_any_wildcard(&KNOWN.build_folders, folder)
            && self.resolve(folder).is_none()
    }

    pub fn default_folders(&self) -> Vec<String> {
        let multiarch = format!("/{}-linux-gnu", self.arch()).replace("ppc64le", "powerpc64le");
        let is_debian = self.resolve(&format!("/usr/lib{multiarch}")).is_some();
        let ends = if is_debian {
            vec![multiarch.as_str(), ""]
        } else {
            vec!["64"]
        };
        ends.iter()
            .flat_map(|end| [format!("/lib{end}"), format!("/usr/lib{end}")])
            .collect()
    }

    /// The loader's cache on this machine, or in a tree that is a whole root file system.
    pub fn live_cache(&self) -> &BTreeMap<String, String> {
        self.cache.get_or_init(|| {
            let bytes = match self.inside(ld_cache::PATH) {
                Some(inside) => self.tree.read(inside),
                None => std::fs::read(ld_cache::PATH).ok(),
            };
            ld_cache::parse(&bytes.unwrap_or_default(), self.arch())
        })
    }

    /// The last steps of a search: the loader's cache, then its default folders. `by` is the file that asks.
    pub fn system(&self, name: &str, by: &File) -> Option<(String, Rc<File>)> {
        let is_target = self.deployment.visibility == Visibility::ThisMachine
            || self.deployment.mount.is_empty();
        let has_driver = self.deployment.site.target.has_gpu_of(Vendor::Nvidia);
        // A login node has no driver, and says nothing of the nodes that have.
        let driver = || {
            (has_driver && matches_any_wildcard(&KNOWN.driver, name)).then(|| self.assumed(name))
        };
        match self.probe() {
            _ if !is_target && matches_any_wildcard(&KNOWN.glibc, name) => Some(self.assumed(name)),
            Some(probe) if !is_target => match probe.cache.get(name) {
                Some(path) => Some(self.file(path).map_or_else(
                    || self.unread(name, path, Origin::Host),
                    |file| (path.clone(), file),
                )),
                None => driver(),
            },
            _ if !is_target && KNOWN.is_baseline(name) => Some(self.assumed(name)),
            // The site's own libraries are here only if this machine is one of the site's.
            _ if !is_target && by.origin == Origin::Image => driver(),
            _ => {
                let folders = self.default_folders();
                let forbids_default = by
                    .linkage()
                    .is_some_and(|linkage| linkage.no_default_folders);
                let is_allowed = |path: &String| {
                    !forbids_default || !folders.iter().any(|at| below(path, at).is_some())
                };
                let in_folders = folders.iter().map(|folder| format!("{folder}/{name}"));
                let mut paths = self
                    .live_cache()
                    .get(name)
                    .cloned()
                    .into_iter()
                    .chain(in_folders)
                    .filter(is_allowed);
                paths
                    .find_map(|path| Some((path.clone(), self.file(&path)?)))
                    .or_else(driver)
            }
        }
    }

    fn assumed(&self, name: &str) -> (String, Rc<File>) {
        self.unread(name, name, Origin::Assumed)
    }

    fn unread(&self, name: &str, path: &str, origin: Origin) -> (String, Rc<File>) {
        let scan = Scan::Loadable(
            self.arch(),
            Box::new(Linkage {
                soname: Some(name.to_owned()),
                ..Linkage::default()
            }),
        );
        (
            path.to_owned(),
            Rc::new(File {
                path: path.to_owned(),
                shown: path.to_owned(),
                origin,
                scan,
            }),
        )
    }

    /// A loadable library of this name anywhere in the tree, on a search path or not.
    pub fn namesake(&self, name: &str) -> Option<Rc<File>> {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = HashMap::<_, Vec<_>>::new();
            let is_library = |path: &&String| {
                is_named_as_library(path) && !matches_any_wildcard(&KNOWN.never_loaded, path)
            };
            for path in self.tree.names.keys().filter(is_library) {
                by_name
                    .entry(file_name(path).to_owned())
                    .or_default()
                    .push(path.clone());
            }
            by_name
        });
        let mut files = by_name
            .get(name)?
            .iter()
            .filter_map(|path| self.file(&self.absolute(path)));
        files.find(|file| {
            file.origin == Origin::Image
                && matches!(file.scan, Scan::Loadable(arch, _) if arch == self.arch())
        })
    }

    /// For a library that keeps its kernels in data files: the GPUs that those are for.
    pub fn kernel_data(&self, file: &File) -> Option<BTreeSet<String>> {
        let data = KNOWN.kernel_data(file.name())?;
        if file.origin != Origin::Image && !self.is_live(&file.path) {
            return self.probe()?.libraries.get(&file.path)?.kernel_data.clone();
        }
        let mut names = Vec::new();
        for (at, _) in data
            .folders
            .iter()
            .filter_map(|name| self.resolve(&format!("{}/{name}", folder(&file.path))))
        {
            match self.inside(&at) {
                Some(inside) => names.extend(
                    self.tree
                        .starting_with(&format!("{inside}/"))
                        .map(|path| path[inside.len()..].to_owned()),
                ),
                None => names.extend(
                    std::fs::read_dir(at)
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|entry| entry.file_name().to_string_lossy().into_owned()),
                ),
            }
        }
        let words = names
            .iter()
            .flat_map(|name| name.split(|c: char| !c.is_ascii_alphanumeric()));
        Some(
            words
                .filter(|word| word.starts_with("gfx"))
                .map(str::to_owned)
                .collect(),
        )
    }
}

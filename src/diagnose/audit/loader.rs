//! A model of glibc's loader. It finds the file for each name as `ld.so` would, and runs nothing.
//!
//! Unlike the real one it goes on after a fault, so that one audit shows all of them.

use std::collections::HashMap;
use std::rc::Rc;

use super::deployment::Visibility;
use super::knowledge::KNOWN;
use super::tree::folder;
use super::world::{File, Origin, World};
use crate::base::wildcard::matches_any_wildcard;
use crate::formats::elf::Scan;
use crate::model::probe::Linkage;
use crate::model::version::Release;

/// A file in a process. The first is the program.
#[derive(Clone)]
pub struct Object {
    pub file: Rc<File>,
    /// `$ORIGIN` comes from this, with any link in it unresolved.
    pub opened_as: String,
    /// The object whose RPATH it inherits. What `dlopen` opens inherits only the program's.
    heir_of: Option<usize>,
    /// The object that first asked for it.
    pub parent: Option<usize>,
    pub needs: Vec<usize>,
}

/// One search for a name.
#[derive(Clone)]
pub struct Search {
    pub by: usize,
    pub name: String,
    pub outcome: Outcome,
    /// Folders on the way that may hold the name on the target, and cannot be seen from here.
    pub unseen: Vec<String>,
    /// The entry that served it, if that spells out the mount point.
    pub fixed_folder: Option<String>,
}

#[derive(Clone)]
pub enum Outcome {
    Found(usize),
    /// With any file of that name that is for another processor.
    Missing(Option<Rc<File>>),
    /// The loader stops at a file that is no library.
    Unusable(Rc<File>),
}

/// Symbol versions that `by` needs and `provider` lacks.
#[derive(Clone)]
pub struct Shortfall {
    pub by: usize,
    pub provider: usize,
    pub versions: Vec<String>,
}

/// Gives the library that Python code will have loaded by path before the loader is asked for this name.
pub type Preloaded<'a> = &'a dyn Fn(&str) -> Option<Rc<File>>;

#[derive(Clone)]
pub struct Process<'w> {
    pub world: &'w World<'w>,
    pub objects: Vec<Object>,
    names: HashMap<String, usize>,
    /// How many objects came with the program. Their symbols are in every scope.
    pub global: usize,
    pub searches: Vec<Search>,
    pub shortfalls: Vec<Shortfall>,
}

impl<'w> Process<'w> {
    pub fn start(world: &'w World<'w>, program: Rc<File>, preload: &[String]) -> Self {
        let mut process = Self {
            world,
            objects: Vec::new(),
            names: HashMap::new(),
            global: 0,
            searches: Vec::new(),
            shortfalls: Vec::new(),
        };
        process.add(program.path.clone(), program, None, None);
        for name in preload {
            let preloaded = process.find(name, 0, Some(0), &|_| None);
            process.objects[0].needs.extend(preloaded);
        }
        process.load_needs(0, &|_| None);
        process.global = process.objects.len();
        process
    }

    /// As `dlopen`, called from the object `caller`.
    pub fn open(&mut self, name: &str, caller: usize, preloaded: Preloaded) -> Option<usize> {
        let first = self.objects.len();
        let opened = self.find(name, caller, None, preloaded);
        self.load_needs(first, preloaded);
        opened
    }

    /// The objects that `root` brings with it, itself first.
    pub fn closure(&self, root: usize) -> Vec<usize> {
        let (mut found, mut next) = (vec![root], 0);
        while let Some(&object) = found.get(next) {
            for needed in &self.objects[object].needs {
                if !found.contains(needed) {
                    found.push(*needed);
                }
            }
            next += 1;
        }
        found
    }

    fn add(
        &mut self,
        opened_as: String,
        file: Rc<File>,
        parent: Option<usize>,
        heir_of: Option<usize>,
    ) -> usize {
        let index = self.objects.len();
        if let Some(soname) = file.linkage().and_then(|linkage| linkage.soname.clone()) {
            self.names.entry(soname).or_insert(index);
        }
        self.objects.push(Object {
            file,
            opened_as,
            heir_of,
            parent,
            needs: Vec::new(),
        });
        index
    }

    /// Breadth first, from the object `first` on. Versions are checked once all is there.
    fn load_needs(&mut self, first: usize, preloaded: Preloaded) {
        let mut next = first;
        while let Some(file) = self.objects.get(next).map(|object| Rc::clone(&object.file)) {
            for name in file.linkage().iter().flat_map(|linkage| &linkage.needs) {
                let needed = self.find(name, next, Some(next), preloaded);
                self.objects[next].needs.extend(needed);
            }
            next += 1;
        }
        for (by, object) in self.objects.iter().enumerate().skip(first) {
            for (name, wanted) in object
                .file
                .linkage()
                .iter()
                .flat_map(|linkage| &linkage.needs_versions)
            {
                let Some(&provider) = self.names.get(name) else {
                    continue;
                };
                let lacks =
                    |version: &&String| !self.provides(&self.objects[provider].file, version);
                let versions: Vec<_> = wanted.iter().filter(lacks).cloned().collect();
                self.shortfalls
                    .extend((!versions.is_empty()).then_some(Shortfall {
                        by,
                        provider,
                        versions,
                    }));
            }
        }
    }

    fn provides(&self, file: &File, version: &str) -> bool {
        if file.origin != Origin::Assumed {
            // Of a library with no versions at all, the loader only warns.
            return file.linkage().is_none_or(|own| {
                own.versions.is_empty() || own.versions.iter().any(|own| own == version)
            });
        }
        let target = &self.world.deployment.site.target;
        let (wanted, newest) = match version.split_once('_') {
            Some(("GLIBC", "ABI_DT_RELR")) => ("2.36", Some(target.glibc)),
            Some(("GLIBC", number)) if matches_any_wildcard(&KNOWN.glibc, file.name()) => {
                (number, Some(target.glibc))
            }
            Some(("GLIBCXX", number)) => (number, target.glibcxx),
            _ => return true,
        };
        wanted
            .parse::<Release>()
            .ok()
            .zip(newest)
            .is_none_or(|(wanted, newest)| wanted <= newest)
    }

    fn find(
        &mut self,
        name: &str,
        by: usize,
        heir_of: Option<usize>,
        preloaded: Preloaded,
    ) -> Option<usize> {
        let name = self.expand(name, by);
        if let Some(&loaded) = self.names.get(&name) {
            return Some(loaded);
        }
        let mut search = Search {
            by,
            name: name.clone(),
            outcome: Outcome::Missing(None),
            unseen: Vec::new(),
            fixed_folder: None,
        };
        let mut found = self.search(&mut search);
        if found
            .as_ref()
            .is_none_or(|(_, file)| file.origin == Origin::Host && !KNOWN.is_baseline(&name))
            && let Some(file) = preloaded(&name)
        {
            search.unseen.clear();
            found = Some((file.path.clone(), file));
        }
        let mut index = None;
        match found {
            Some((_, file)) if file.linkage().is_none() => search.outcome = Outcome::Unusable(file),
            Some((path, file)) => {
                let loaded = self
                    .objects
                    .iter()
                    .skip(1)
                    .position(|object| object.file.path == file.path);
                let object =
                    loaded.map_or_else(|| self.add(path, file, Some(by), heir_of), |at| at + 1);
                self.names.insert(name, object);
                (search.outcome, index) = (Outcome::Found(object), Some(object));
            }
            None => {}
        }
        self.searches.push(search);
        index
    }

    fn search(&self, search: &mut Search) -> Option<(String, Rc<File>)> {
        let (world, name) = (self.world, search.name.clone());
        let places = match name.contains('/') {
            true => vec![(name.clone(), None)],
            false => self
                .folders(search.by)
                .into_iter()
                .map(|(at, entry)| (format!("{at}/{name}"), entry))
                .collect(),
        };
        // This machine's C library says nothing of the target's.
        let is_the_target_s =
            world.deployment.visibility != Visibility::ThisMachine && KNOWN.is_baseline(&name);
        for (path, entry) in places.iter().cloned() {
            let Some(file) = world.file(&path) else {
                if path.starts_with('/')
                    && !is_the_target_s
                    && entry.is_some()
                    && world.is_out_of_sight(folder(&path))
                {
                    search.unseen.push(folder(&path).to_owned());
                }
                continue;
            };
            match &file.scan {
                _ if is_the_target_s && file.origin == Origin::Host => {}
                Scan::Loadable(arch, _) if *arch != world.arch() => {
                    search.outcome = Outcome::Missing(Some(file))
                }
                Scan::Foreign(_) => search.outcome = Outcome::Missing(Some(file)),
                _ => {
                    let is_fixed = |entry: &String| entry.starts_with('/');
                    let mut moving = places
                        .iter()
                        .filter(|(_, entry)| !entry.as_ref().is_some_and(is_fixed));
                    let is_only_way = |_: &String| {
                        !moving.any(|(other, _)| {
                            world
                                .file(other)
                                .is_some_and(|other| other.path == file.path)
                        })
                    };
                    search.fixed_folder = entry
                        .filter(|entry| file.origin == Origin::Image && is_fixed(entry))
                        .filter(is_only_way);
                    return Some((path, file));
                }
            }
        }
        (!name.contains('/')).then(|| world.system(&name, &self.objects[search.by].file))?
    }

    /// The folders that `by` searches before the system's, each with its entry if that is in an RPATH or RUNPATH.
    fn folders(&self, by: usize) -> Vec<(String, Option<String>)> {
        let entries = |object: usize, list: fn(&Linkage) -> &Option<String>| {
            let list = self.objects[object]
                .file
                .linkage()
                .and_then(|linkage| list(linkage).as_deref());
            let entries = list.into_iter().flat_map(|list| list.split(':'));
            entries
                .filter(|entry| !entry.is_empty())
                .map(move |entry| (self.expand(entry, object), Some(entry.to_owned())))
        };
        let mut folders = Vec::new();
        if self.objects[by]
            .file
            .linkage()
            .is_some_and(|linkage| linkage.runpath.is_none())
        {
            let mut line: Vec<_> =
                std::iter::successors(Some(by), |object| self.objects[*object].heir_of).collect();
            line.extend((!line.contains(&0)).then_some(0));
            folders.extend(
                line.into_iter()
                    .flat_map(|object| entries(object, |linkage| &linkage.rpath)),
            );
        }
        let from_variable = self
            .world
            .library_path
            .iter()
            .filter(|entry| !entry.is_empty());
        folders.extend(from_variable.map(|entry| (self.expand(entry, 0), None)));
        folders.extend(entries(by, |linkage| &linkage.runpath));
        folders
    }

    fn expand(&self, text: &str, object: usize) -> String {
        if !text.contains('$') {
            return text.to_owned();
        }
        let (origin, arch) = (
            folder(&self.objects[object].opened_as),
            self.world.arch().to_string(),
        );
        let lib = self.world.default_folders().swap_remove(0);
        [("ORIGIN", origin), ("LIB", &lib[1..]), ("PLATFORM", &arch)]
            .iter()
            .fold(text.to_owned(), |text, (name, value)| {
                text.replace(&format!("${{{name}}}"), value)
                    .replace(&format!("${name}"), value)
            })
    }
}

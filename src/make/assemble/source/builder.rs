//! Builds the wheels of an image's source packages, each after those that it is built against.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::environment::{BuildEnvironment, BuildInputs};
use super::failure::explain_failure;
use super::knowledge::KNOWLEDGE_TEXT;
use super::machine::Machine;
use super::mismatch::is_linked;
use super::reproducibility::{BuiltWheel, WheelContents};
use super::stack::{BuildStack, Variables};
use super::variables::ReadVariables;
use crate::base::temp::ScratchDir;
use crate::base::{Error, Result, Sha256};
use crate::context::store::Key;
use crate::make::packages::WheelFile;
use crate::make::packages::pypi::{SourceProject, Wheel, git};
use crate::model::PackageName;
use crate::model::lock::{Archive, BuildRequirement, Package};
use crate::model::package::Metadata;

pub struct SourceBuilder<'a> {
    stack: &'a BuildStack<'a>,
    /// The image's packages, among which are those that each source is built against.
    packages: &'a [Package],
    done: RefCell<BTreeMap<PackageName, (PathBuf, BuiltWheel, Metadata)>>,
}

/// What one build has left.
struct Build {
    wheel: PathBuf,
    contents: WheelContents,
    prefix: PathBuf,
    /// This holds the wheel.
    _dir: ScratchDir,
}

impl<'a> SourceBuilder<'a> {
    pub fn new(stack: &'a BuildStack, packages: &'a [Package]) -> Self {
        Self {
            stack,
            packages,
            done: RefCell::default(),
        }
    }

    /// Like [`Self::wheel`], once the packages are all that the image will hold.
    pub fn wheel_for_image(&self, package: &Package) -> Result<(PathBuf, BuiltWheel)> {
        let (path, built, metadata) = self.wheel(package)?;
        self.stack
            .verify_dependencies(package, &metadata, self.packages)?;
        Ok((path, built))
    }

    /// The same check for a package that was built for another image.
    pub fn verify_reused(&self, package: &Package, metadata: &Metadata) -> Result<()> {
        self.stack.verify_wheel(package, metadata)?;
        self.stack
            .verify_dependencies(package, metadata, self.packages)
    }

    /// The wheel of a source package, from the store if it has been built with the same inputs.
    fn wheel(&self, package: &Package) -> Result<(PathBuf, BuiltWheel, Metadata)> {
        let name = package.normal_name();
        if let Some(done) = self.done.borrow().get(&name) {
            return Ok(done.clone());
        }

        let inputs = self.inputs(package)?;
        let build = || {
            let (path, built) = self.cached_or_built(package, &inputs)?;
            // A cached wheel is verified too, since its key does not cover the entry's `requires`.
            let metadata = Wheel::open(&path, &built.archive.file)?.metadata()?;
            self.stack.verify_wheel(package, &metadata)?;
            Ok((path, built, metadata))
        };
        let done =
            build().map_err(|error: Error| error.context(format!("cannot build `{name}`")))?;
        self.done.borrow_mut().insert(name, done.clone());
        Ok(done)
    }

    /// The image's Python packages that the build of `package` gets, and the wheels that only it
    /// gets.
    fn requirements(&self, package: &Package) -> (Vec<&'a Package>, Vec<BuildRequirement>) {
        let mut own = package.build_requires.clone();
        let is_same =
            |wheel: &BuildRequirement, copy: &Package| copy.archive() == Some(&wheel.archive);
        let mut held: Vec<_> = self.packages.iter().filter(|one| !one.is_conda()).collect();
        held.retain(|copy| {
            package.built_against.contains(&copy.normal_name())
                || own.iter().any(|wheel| is_same(wheel, copy))
        });
        // Each set of wheels takes a prefix of its own, which a few tools are not worth.
        if !held.iter().any(|copy| is_linked(&copy.normal_name(), copy)) {
            held.clear();
        }
        own.retain(|wheel| !held.iter().any(|copy| is_same(wheel, copy)));

        // A solve and a lock list them in different orders, and must lead to the same keys.
        held.sort_by_key(|copy| &copy.name);
        (held, own)
    }

    /// The wheels that the build of `package` gets. Any that are from source are built first.
    pub fn inputs(&self, package: &Package) -> Result<BuildInputs<'a>> {
        let (mut held, own) = self.requirements(package);
        let mut built = Vec::new();
        for source in held.extract_if(.., |copy| copy.needs_build()) {
            let (path, wheel, _) = self.wheel(source)?;
            built.push(WheelFile {
                path,
                archive: wheel.archive,
                build_prefix: wheel.recorded_prefix,
            });
        }
        Ok(BuildInputs { held, built, own })
    }

    fn cached_or_built(
        &self,
        package: &Package,
        inputs: &BuildInputs,
    ) -> Result<(PathBuf, BuiltWheel)> {
        let tools = self.stack.tools;
        let store = &tools.context.store;
        let name = package.normal_name();
        let recipe = self.recipe(package, inputs)?;
        let key = |machine: &Machine, read: &ReadVariables| -> Result<Key> {
            let machine = machine.digest(&self.needed_variables(&name, read))?;
            Ok(Key::BuiltWheel { recipe, machine })
        };

        let read = store.memo(&Key::ReadVariables { recipe });
        if let Some(read) = &read
            && let Some(built) = store.memo::<BuiltWheel>(&key(&self.stack.machine, read)?)
            && let Some(path) = store.blob(&built.archive.sha256)
        {
            return Ok((path, built));
        }

        // Another value may lead a build to look up other names, so the names only ever grow.
        let mut read = read.unwrap_or_default();
        let variables = self.stack.variables(&name);
        let before = self.stack.machine.digest(&variables)?;
        let (path, built) = self.build_twice(package, inputs, &mut read)?;

        // A wheel that was built while the site changed belongs to neither state of it.
        let after = Machine::new(tools.context, tools.manifest);
        let key = key(&after, &read)?;
        if after.digest(&variables)? == before {
            store.remember(&Key::ReadVariables { recipe }, &read)?;
            store.remember(&key, &built)?;
        }
        Ok((path, built))
    }

    /// A digest of all that the lock and the manifest put into a build, except for `[env]`.
    fn recipe(&self, package: &Package, inputs: &BuildInputs) -> Result<Sha256> {
        let held = inputs.held.iter().filter_map(|copy| copy.archive());
        let against = Vec::from_iter(held.chain(inputs.built.iter().map(|one| &one.archive)));
        self.recipe_against(package, against)
    }

    /// Like [`Self::recipe`], but it builds nothing, and so is the same on every machine.
    pub fn portable_recipe(&self, package: &Package) -> Result<Sha256> {
        let mut against = Vec::new();
        for copy in self.requirements(package).0 {
            against.push(match copy.archive() {
                Some(wheel) if !copy.needs_build() => wheel.sha256,
                _ => self.portable_recipe(copy)?,
            });
        }
        self.recipe_against(package, against)
    }

    /// A digest of what the build of `package` can see of this machine, with all of `[env]`.
    pub fn machine_digest(&self, package: &Package) -> Result<Sha256> {
        self.stack.digest(&package.normal_name())
    }

    fn recipe_against(&self, package: &Package, against: impl Serialize) -> Result<Sha256> {
        let name = package.normal_name();
        let entry = self.stack.dependency(package);
        Ok(Sha256::of_json(&(
            (&package.version, &package.source),
            entry.and_then(|entry| entry.subdirectory.as_ref()),
            (&package.build_requires, against),
            self.stack.settings_digest(&name)?,
            self.stack.declared_digest(),
            KNOWLEDGE_TEXT,
        )))
    }

    /// The package's own `env`, and as much of `[env]` as its build may have `read`.
    fn needed_variables(&self, name: &PackageName, read: &ReadVariables) -> Variables {
        let settings = self.stack.tools.manifest.build_settings.get(name);
        let is_own = |variable| settings.is_some_and(|own| own.env.contains_key::<str>(variable));
        let variables = self.stack.variables(name);
        let needed = variables.iter();
        needed
            .filter(|(variable, _)| is_own(variable) || read.include(variable))
            .map(|(variable, value)| (variable.clone(), value.clone()))
            .collect()
    }

    /// Only a second build, in another directory and a little later, shows whether a build is
    /// reproducible. The first wheel is the one that is kept.
    fn build_twice(
        &self,
        package: &Package,
        inputs: &BuildInputs,
        read: &mut ReadVariables,
    ) -> Result<(PathBuf, BuiltWheel)> {
        let context = self.stack.tools.context;
        let name = package.normal_name();
        let subject = format!("`{}` {}", package.name, package.version);
        let report = &*context.report;
        report.status("Building", &format!("{subject} from source"));

        let project = self.open(package)?;
        project.warn_of_links(&name, report);
        read.add_source(&project.root, &project.dir)?;
        let first = self.build(package, inputs, project, read)?;

        let purpose = "a second time, to see whether the bytes are the same";
        report.status("Building", &format!("{subject} {purpose}"));
        let second = self.build(package, inputs, self.open(package)?, read)?;

        let variables = self.stack.variables(&name);
        for program in self.stack.machine.programs(&variables, &first.prefix)? {
            read.add_program(&program);
        }

        let (path, content) = context.store.import(&first.wheel)?;
        let file_name = first.wheel.file_name().unwrap_or_default();
        let built = BuiltWheel::new(
            Archive::new(file_name.to_string_lossy(), content),
            &first.contents,
            &second.contents,
            &first.prefix,
            self.stack.has_compiler(),
        );
        Ok((path, built))
    }

    fn open(&self, package: &Package) -> Result<SourceProject> {
        let project = self.stack.open(package)?;
        if needs_git_repository(package) {
            git::commit_all(&project.root)?;
        }
        self.stack
            .verify_build_requires(package, &project, self.packages)?;
        Ok(project)
    }

    fn build(
        &self,
        package: &Package,
        inputs: &BuildInputs,
        project: SourceProject,
        read: &mut ReadVariables,
    ) -> Result<Build> {
        let stack = self.stack;
        let version = Some(package.version.as_str());
        let environment = BuildEnvironment::new(stack, package.normal_name(), version, inputs)?;
        let explain = |error| explain_failure(error, stack.tools, package, &project, self.packages);
        let (wheel, dir) = environment.wheel(&project).map_err(explain)?;
        read.add_lookups(&environment.lookups())?;
        Ok(Build {
            contents: WheelContents::read(&wheel, &environment.prefix)?,
            prefix: environment.prefix,
            wheel,
            _dir: dir,
        })
    }
}

/// setuptools-scm asks git for the package's data files. An sdist lists them itself.
fn needs_git_repository(package: &Package) -> bool {
    package.archive().is_none() && package.is_built_with(&PackageName::new("setuptools-scm"))
}

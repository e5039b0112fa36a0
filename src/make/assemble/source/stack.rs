//! What all the source builds of one image share: its conda packages, and the site.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::machine::Machine;
use crate::base::{Result, Sha256};
use crate::context::project::Environment;
use crate::make::assemble::activation::Activation;
use crate::make::packages::Tools;
use crate::model::PackageName;
use crate::model::lock::Package;
use crate::model::manifest::EnvPart;

pub type Variables = BTreeMap<String, Vec<EnvPart>>;

pub struct BuildStack<'a> {
    pub environment: &'a Environment,
    pub tools: &'a Tools<'a>,
    /// The conda packages that builds see.
    pub(super) conda: Vec<&'a Package>,
    pub(super) machine: Rc<Machine<'a>>,
}

impl<'a> BuildStack<'a> {
    /// `packages` are the image's. If they cannot run on this machine, builds see only a Python.
    pub fn new(environment: &'a Environment, tools: &'a Tools, packages: &'a [Package]) -> Self {
        let manifest = &environment.manifest;
        let packages = if tools.host.arch == manifest.target.arch {
            packages
        } else {
            &tools.python_packages
        };
        // A solve and a lock list them in different orders, and must lead to the same keys.
        let mut conda: Vec<_> = packages.iter().filter(|one| one.is_conda()).collect();
        conda.sort_by_key(|package| &package.name);
        Self {
            environment,
            tools,
            conda,
            machine: Rc::new(Machine::new(tools.context, manifest)),
        }
    }

    /// The same machine with other packages.
    pub fn with_packages(&self, packages: &'a [Package]) -> Self {
        Self {
            machine: Rc::clone(&self.machine),
            ..Self::new(self.environment, self.tools, packages)
        }
    }

    /// Whether the image has conda's gcc, which builds then use in place of this machine's.
    pub(super) fn has_compiler(&self) -> bool {
        let mut names = self.conda.iter().map(|package| &package.name);
        names.any(|name| name.starts_with("gcc_impl_"))
    }

    /// `[env]`, with the `env` of the package `name` over it.
    pub(super) fn variables(&self, name: &PackageName) -> Variables {
        let manifest = self.tools.manifest;
        let mut variables = manifest.env.clone();
        if let Some(settings) = manifest.build_settings.get(name) {
            variables.extend(settings.env.clone());
        }
        variables
    }

    /// A digest of what the entry of the package `name` says about its build, if it says anything.
    pub fn settings_digest(&self, name: &PackageName) -> Result<Option<Sha256>> {
        let Some(settings) = self.tools.manifest.build_settings.get(name) else {
            return Ok(None);
        };
        let mut patches = Vec::new();
        for patch in &settings.patches {
            patches.push(Sha256::of_file(&patch.value)?.0);
        }
        let config = settings.config_json("{prefix}");
        Ok(Some(Sha256::of_json(&(
            &settings.as_written,
            config,
            patches,
        ))))
    }

    /// A digest of the conda packages, and of what the manifest declares of the site.
    pub(super) fn declared_digest(&self) -> Sha256 {
        let archives: Vec<_> = self.conda.iter().map(|one| one.archive()).collect();
        let activation = Activation::new(self.tools.manifest, "", |_| true);
        Sha256::of_json(&(archives, activation.for_build(&Variables::new()).script()))
    }

    /// A digest of all that the backend of `name` can see, except for its build requirements.
    pub fn digest(&self, name: &PackageName) -> Result<Sha256> {
        let machine = self.machine.digest(&self.variables(name))?;
        Ok(Sha256::of_json(&(self.declared_digest(), machine)))
    }
}

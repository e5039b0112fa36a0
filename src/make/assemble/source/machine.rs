//! What a source build sees of this machine, beyond the lock and the manifest.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::base::process::{THREAD_VARIABLES, check};
use crate::base::wildcard::matches_any_wildcard;
use crate::base::{Error, Result, Sha256, fs};
use crate::context::host::{BuildFiles, SeenRoots, paths_in};
use crate::context::{Context, host};
use crate::make::assemble::activation::Activation;
use crate::model::lock::Package;
use crate::model::manifest::EnvPart;
use crate::model::{Lock, Manifest};

/// A digest of all that any of the lock's builds can see. It is `None` if there is nothing to build.
pub fn machine_digest(
    context: &Context,
    manifest: &Manifest,
    lock: &Lock,
) -> Result<Option<Sha256>> {
    if !lock.packages.iter().any(Package::needs_build) {
        return Ok(None);
    }
    let of_packages = manifest.build_settings.values().flat_map(|own| &own.env);
    let variables = manifest.env.iter().chain(of_packages);
    Ok(Some(Machine::new(context, manifest).digest(variables)?))
}

/// The state of this machine. It is looked at when it is first needed, and then taken to stay.
pub struct Machine<'a> {
    context: &'a Context,
    manifest: &'a Manifest,
    activated: OnceCell<BTreeMap<String, String>>,
    seen: RefCell<SeenRoots>,
}

impl<'a> Machine<'a> {
    pub fn new(context: &'a Context, manifest: &'a Manifest) -> Self {
        Self {
            context,
            manifest,
            activated: OnceCell::new(),
            seen: RefCell::default(),
        }
    }

    /// The variables that the site's modules and runtimes set, followed by `added`.
    fn variables<'v>(
        &self,
        added: impl IntoIterator<Item = (&'v String, &'v Vec<EnvPart>)>,
    ) -> Result<Vec<(String, String)>> {
        let activated = match self.activated.get() {
            Some(activated) => activated,
            None => {
                let activated = activated_variables(self.context, self.manifest)?;
                self.activated.get_or_init(|| activated)
            }
        };
        let added = added.into_iter();
        let added = added.map(|(name, parts)| (name.clone(), EnvPart::join(parts, "{prefix}")));
        Ok(activated.clone().into_iter().chain(added).collect())
    }

    /// A digest of the declared runtimes, the site's variables and those `added` by the manifest,
    /// and the files that a build can reach with them.
    pub fn digest<'v>(
        &self,
        added: impl IntoIterator<Item = (&'v String, &'v Vec<EnvPart>)>,
    ) -> Result<Sha256> {
        let variables = self.variables(added)?;
        let manifest = self.manifest;
        let mut files = BuildFiles::new(manifest)?;
        for (name, value) in &variables {
            files.add_variable(name, value)?;
        }

        let runtimes = manifest.runtimes.map(|runtime| runtime.value.clone());
        let declared = (runtimes, manifest.mpi.as_ref().map(|mpi| &mpi.value));
        let files = files.digest(&self.context.store, &mut self.seen.borrow_mut())?;
        Ok(Sha256::of_json(&(declared, variables, files)))
    }

    /// What may be a program of the site or of the build's `prefix`: each file that a variable
    /// names, and each on `PATH` that is not the system's.
    pub fn programs(
        &self,
        added: &BTreeMap<String, Vec<EnvPart>>,
        prefix: &Path,
    ) -> Result<Vec<PathBuf>> {
        let mut programs = Vec::new();
        let mut dirs = vec![prefix.join("bin")];
        for (name, value) in self.variables(added)? {
            let paths = paths_in(&value).into_iter().map(Path::to_owned);
            if name == "PATH" {
                dirs.extend(paths.filter(|dir| !host::toolchain::is_system_dir(dir)));
            } else {
                programs.extend(paths);
            }
        }
        for entries in dirs.iter().filter_map(|dir| dir.read_dir().ok()) {
            programs.extend(entries.flatten().map(|entry| entry.path()));
        }
        Ok(programs)
    }
}

/// Activates an empty prefix, since only loading the site's modules tells what they mean today.
fn activated_variables(context: &Context, manifest: &Manifest) -> Result<BTreeMap<String, String>> {
    let scratch = context.local.scratch()?;
    let script = scratch.join("activate");
    let activation = Activation::new(manifest, "", |_| false);
    fs::write(&script, activation.for_build(&BTreeMap::new()).script())?;

    let mut command = host::activated(&script, &scratch.join("prefix"), &["/usr/bin/env", "-0"]);
    host::isolate(&mut command, scratch.path()).current_dir(scratch.path());
    let printed = check(&mut command, |output| {
        Error::outside(format!("cannot activate the environment:\n{output}"))
            .hint("check the manifest's `modules`")
    })?;

    let printed = printed.replace(&*scratch.path().to_string_lossy(), "{scratch}");
    let variables = printed.split('\0').filter_map(|line| line.split_once('='));
    Ok(variables
        .filter(|(name, _)| !describes_session(name))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect())
}

/// Whether a variable is the bookkeeping of a login, a job or the module system. These differ from
/// one run to the next, with no effect on a build.
fn describes_session(name: &str) -> bool {
    let names = [
        "USER",
        "*_VISIBLE_DEVICES",
        "MODULE*",
        "LMOD_*",
        "__*",
        "_LMFILES_*",
        "_ModuleTable*",
    ];
    matches_any_wildcard(&names, name) || THREAD_VARIABLES.contains(&name)
}

//! The environment in which a build backend runs, for `lock` and `build` alike.
//!
//! It is a prefix with the image's conda packages and the Python packages that the source is built
//! against, activated as the image will be. A virtual environment on top of that holds the build's
//! own requirements. None of the user's variables reach it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Serialize;
use serde_json::json;

use super::failure::backend_failed;
use super::progress;
use super::stack::BuildStack;
use crate::base::shell::shell_quote;
use crate::base::temp::ScratchDir;
use crate::base::{Error, IoContext, Result, fs};
use crate::context::host;
use crate::make::assemble::activation::Activation;
use crate::make::assemble::conda_variables;
use crate::make::packages::WheelFile;
use crate::make::packages::pypi::SourceProject;
use crate::model::PackageName;
use crate::model::files::FILE_TIME;
use crate::model::lock::{BuildRequirement, Package};
use crate::model::package::Metadata;
use crate::model::vendor::Vendor;

const LOOKUPS_MODULE: &str = "_envbuild_lookups";

/// What a backend can be asked for. `backend.py` has a function for each.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Hook {
    Requirements,
    Metadata,
    Wheel,
}

/// The wheels that one build gets. The image's go in the prefix, where they are beside the conda
/// packages as they are in the image.
pub struct BuildInputs<'a> {
    /// The image's packages that come as wheels.
    pub held: Vec<&'a Package>,
    /// The wheels of the image's other sources.
    pub built: Vec<WheelFile>,
    /// These go in the virtual environment, and hide any other copy.
    pub own: Vec<BuildRequirement>,
}

/// The environment for one package. Dropping it removes all but the prefix, which is cached.
pub struct BuildEnvironment<'a> {
    stack: &'a BuildStack<'a>,
    name: PackageName,
    /// The package's version, if that is settled.
    version: Option<&'a str>,
    pub prefix: PathBuf,
    scratch: ScratchDir,
}

impl<'a> BuildEnvironment<'a> {
    pub fn new(
        stack: &'a BuildStack<'a>,
        name: PackageName,
        version: Option<&'a str>,
        inputs: &BuildInputs,
    ) -> Result<Self> {
        let tools = stack.tools;
        let environment = Self {
            stack,
            name,
            version,
            prefix: tools.prefix_with(&[&stack.conda[..], &inputs.held].concat(), &inputs.built)?,
            scratch: tools.context.local.scratch()?,
        };
        environment.create_venv(&inputs.own)?;

        let has_file = |path: &str| environment.prefix.join(path).exists();
        let activation = Activation::new(tools.manifest, "build", has_file);
        let script = activation
            .with(&conda_variables::of_prefix(&environment.prefix)?)
            .for_build(&stack.variables(&environment.name))
            .script();
        fs::write(&environment.scratch.join("activate"), script)?;

        let system_programs = environment.scratch.join("system");
        let mpi = tools.manifest.mpi.as_ref();
        let has_mpi = mpi.is_some_and(|mpi| mpi.value.is_of_system());
        host::toolchain::link_system_programs(&system_programs, stack.has_compiler(), has_mpi)?;
        Ok(environment)
    }

    fn venv(&self) -> PathBuf {
        self.scratch.join("venv")
    }

    fn create_venv(&self, own: &[BuildRequirement]) -> Result<()> {
        let tools = self.stack.tools;
        let venv = self.venv();
        let packages: Vec<_> = own.iter().map(BuildRequirement::to_package).collect();
        tools.install(&venv, &Vec::from_iter(&packages), &[])?;

        let home = self.prefix.join("bin");
        let config = format!(
            "home = {}\ninclude-system-site-packages = true\n",
            home.display()
        );
        fs::write(&venv.join("pyvenv.cfg"), config)?;
        fs::create_dir_all(&venv.join("bin"))?;
        let interpreter = tools.host.interpreter();
        for name in ["python", "python3", &interpreter] {
            let link = venv.join("bin").join(name);
            symlink(home.join(&interpreter), &link).on("create", &link)?;
        }

        let module = venv.join(tools.host.site_packages()).join(LOOKUPS_MODULE);
        let source = include_str!("record_lookups.py");
        fs::write(&module.with_extension("py"), source)?;
        let import = format!("import {LOOKUPS_MODULE}\n");
        fs::write(&module.with_extension("pth"), import)
    }

    /// The file in which `record_lookups.py` lists the variables that the backend has looked up.
    pub(super) fn lookups(&self) -> PathBuf {
        self.venv().join("lookups")
    }

    /// What the backend needs beyond what the project states.
    pub fn further_requirements(&self, project: &SourceProject) -> Result<Vec<String>> {
        let (answer, _) = self.call(project, Hook::Requirements)?;
        Ok(answer.lines().map(str::to_owned).collect())
    }

    pub fn metadata(&self, project: &SourceProject) -> Result<Metadata> {
        let (answer, _) = self.call(project, Hook::Metadata)?;
        let incomplete = || self.failed("it gave no name or no version");
        Metadata::parse(&answer).ok_or_else(incomplete)
    }

    /// Returns the wheel's path, and the directory that holds it.
    pub(super) fn wheel(&self, project: &SourceProject) -> Result<(PathBuf, ScratchDir)> {
        let (name, dir) = self.call(project, Hook::Wheel)?;
        let path = dir.join(name);
        if !path.is_file() {
            return Err(self.failed("it made no wheel"));
        }
        Ok((path, dir))
    }

    /// Runs `backend.py`. The answer comes in a file, since a backend may print anything.
    fn call(&self, project: &SourceProject, hook: Hook) -> Result<(String, ScratchDir)> {
        let tools = self.stack.tools;
        let settings = tools.manifest.build_settings.get(&self.name);
        let config_settings = settings
            .filter(|settings| !settings.config_settings.is_empty())
            .map(|settings| settings.config_json(&self.prefix.to_string_lossy()));
        let request = json!({
            "hook": hook,
            "backend": project.backend(),
            "backend-path": project.backend_path(),
            "config-settings": config_settings,
        });

        let dir = tools.context.local.scratch()?;
        // Python imports from the script's directory, so that holds no other module.
        let script = self.scratch.join("runner/call-backend.py");
        let line = [self.venv().join("bin/python"), script, dir.join("request")];
        fs::write(&line[1], include_str!("backend.py"))?;
        fs::write(&line[2], request.to_string())?;

        let mut command = self.command(project, &line);
        let subject = format!("the backend of `{}`", self.name);
        let report = &*tools.context.report;
        if let Some(output) = progress::run(&mut command, &dir.join("log"), &subject, report)? {
            return Err(self.failed(&output));
        }
        let answer = fs::read_optional(&dir.join("answer"))?;
        Ok((answer.unwrap_or_default(), dir))
    }

    fn failed(&self, output: &str) -> Error {
        backend_failed(self.stack.tools.manifest, output, self.scratch.path())
    }

    fn command(&self, project: &SourceProject, line: &[PathBuf]) -> Command {
        let scratch = &self.scratch;
        // The compiler would otherwise write these temporary paths into what it makes.
        let prefix_maps = [
            file_prefix_map(project.scratch.path(), "/build"),
            file_prefix_map(scratch.path(), "/build-tools"),
            file_prefix_map(&self.prefix, "/prefix"),
        ];
        let mut command = host::activated(&scratch.join("activate"), &self.prefix, line);
        host::isolate(&mut command, scratch.path())
            .current_dir(&project.dir)
            .env("PATH", scratch.join("system"))
            .env("CPPFLAGS", prefix_maps.join(" "))
            .env("PYTHONUNBUFFERED", "1");
        if let Some(version) = self.version {
            // The copy has no git history to take a version from.
            command.env("SETUPTOOLS_SCM_PRETEND_VERSION", version);
        }
        set_search_paths(&mut command, &self.prefix, scratch);
        make_deterministic(&mut command);
        command
    }
}

/// The compiler flag that records `path` as `name`.
fn file_prefix_map(path: &Path, name: &str) -> String {
    let flag = format!("-ffile-prefix-map={}={name}", path.display());
    if flag.contains([' ', '\'', '"']) {
        shell_quote(&flag)
    } else {
        flag
    }
}

/// Points compilers and CMake at the locked packages, and away from this machine's GPU runtimes.
fn set_search_paths(command: &mut Command, prefix: &Path, scratch: &ScratchDir) {
    command
        .env("CPATH", prefix.join("include"))
        .env("LIBRARY_PATH", prefix.join("lib"))
        .env("CMAKE_PREFIX_PATH", prefix);

    // Unless activation sets these, a build would fall back on `/opt/rocm` or `/usr/local/cuda`.
    for vendor in Vendor::ALL.iter() {
        for name in vendor.info().home_variables {
            command.env(name, scratch.join("undeclared"));
        }
    }
}

fn make_deterministic(command: &mut Command) {
    command
        .env("SOURCE_DATE_EPOCH", FILE_TIME.to_string())
        .env("PYTHONHASHSEED", "0")
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("TZ", "UTC");
}

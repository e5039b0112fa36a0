//! Source projects and their build backends (PEP 517).

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;

use super::uv::{LOCAL, QUIET, Uv, broken};
use crate::base::process::check;
use crate::base::temp::Scratch;
use crate::base::{Error, IoContext, Result, fs};
use crate::context::Context;
use crate::model::PackageName;
use crate::model::package::Metadata;

/// What a project with no `[build-system]` is built with.
const LEGACY_REQUIRES: &str = "setuptools>=40.8.0";
const LEGACY_BACKEND: &str = "setuptools.build_meta:__legacy__";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Pyproject {
    build_system: Option<BuildSystem>,
    project: Option<ProjectTable>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct BuildSystem {
    requires: Vec<String>,
    build_backend: Option<String>,
    backend_path: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct ProjectTable {
    name: String,
    version: Option<String>,
    requires_python: Option<String>,
    dependencies: Vec<String>,
    optional_dependencies: BTreeMap<String, Vec<String>>,
    dynamic: Vec<String>,
}

/// A disposable copy of a project's source. Its backend may write there.
pub struct SourceProject {
    dir: PathBuf,
    pyproject: Pyproject,
}

impl SourceProject {
    pub fn open(root: &Path, subdirectory: Option<&str>) -> Result<Self> {
        let dir = root.join(subdirectory.unwrap_or_default());
        let pyproject = match fs::read_optional(&dir.join("pyproject.toml"))? {
            Some(text) => toml::from_str(&text).map_err(|cause| {
                Error::refused(format!(
                    "its `pyproject.toml` is not valid: {}",
                    cause.message()
                ))
                .hint("mend that file, or use another release")
            })?,
            None if dir.join("setup.py").exists() => Pyproject::default(),
            None => {
                return Err(
                    Error::usage("it has neither `pyproject.toml` nor `setup.py`").hint(
                        "check the source; `subdirectory` names a project that is not at its root",
                    ),
                );
            }
        };
        Ok(Self { dir, pyproject })
    }

    /// What must be installed before the backend can be asked anything.
    pub fn build_requires(&self) -> Vec<String> {
        let system = self.pyproject.build_system.as_ref();
        system.map_or_else(
            || vec![LEGACY_REQUIRES.to_owned()],
            |system| system.requires.clone(),
        )
    }

    /// The metadata, if `pyproject.toml` states all of it.
    pub fn static_metadata(&self) -> Option<Metadata> {
        let project = self.pyproject.project.as_ref()?;
        if project
            .dynamic
            .iter()
            .any(|key| key.ends_with("dependencies") || key == "requires-python")
        {
            return None;
        }
        let optional = project
            .optional_dependencies
            .iter()
            .flat_map(|(extra, requirements)| {
                requirements
                    .iter()
                    .map(move |requirement| match requirement.split_once(';') {
                        Some((requirement, marker)) => {
                            format!("{requirement} ; ({marker}) and extra == '{extra}'")
                        }
                        None => format!("{requirement} ; extra == '{extra}'"),
                    })
            });
        Some(Metadata {
            name: PackageName::new(&project.name),
            version: project.version.clone()?,
            requires_python: project.requires_python.clone(),
            requires: project
                .dependencies
                .iter()
                .cloned()
                .chain(optional)
                .collect(),
            extras: project.optional_dependencies.keys().cloned().collect(),
        })
    }
}

/// A virtual environment that holds given wheels and nothing else.
pub struct BuildEnvironment<'a> {
    uv: &'a Uv,
    scratch: Scratch,
}

impl<'a> BuildEnvironment<'a> {
    /// `wheels` are file names with the places of their bytes.
    pub fn new(
        context: &Context,
        uv: &'a Uv,
        python: &Path,
        wheels: &[(&str, PathBuf)],
    ) -> Result<Self> {
        let scratch = context.local.scratch()?;
        check(
            uv.isolated(scratch.path())
                .args(LOCAL)
                .args(["venv", "venv", "--python"])
                .arg(python),
            broken,
        )?;
        for (name, path) in wheels {
            std::os::unix::fs::symlink(path, scratch.join(name))
                .on("create", scratch.join(name))?;
        }
        if !wheels.is_empty() {
            let mut install = uv.isolated(scratch.path());
            install.args(LOCAL).args([
                "pip",
                "install",
                "--no-deps",
                "--no-index",
                "--python=./venv",
            ]);
            check(
                install.args(wheels.iter().map(|(name, _)| format!("./{name}"))),
                broken,
            )?;
        }
        Ok(Self { uv, scratch })
    }

    pub fn root(&self) -> &Path {
        self.scratch.path()
    }

    fn bin(&self) -> PathBuf {
        self.scratch.join("venv/bin")
    }

    fn ask(&self, project: &SourceProject, question: &str) -> Result<String> {
        let system = project.pyproject.build_system.as_ref();
        let answers = Scratch::new_in(self.scratch.path())?;
        let mut command = Command::new(self.bin().join("python"));
        command
            .args(["-I", "-c", include_str!("ask_backend.py"), question])
            .arg(answers.path())
            .arg(
                system
                    .and_then(|system| system.build_backend.as_deref())
                    .unwrap_or(LEGACY_BACKEND),
            )
            .args(system.iter().flat_map(|system| &system.backend_path))
            .current_dir(&project.dir)
            .env_clear()
            .envs([("HOME", answers.path()), ("TMPDIR", answers.path())])
            .env(
                "PATH",
                format!("{}:/usr/local/bin:/usr/bin:/bin", self.bin().display()),
            );
        check(&mut command, backend_failed)?;
        Ok(fs::read_optional(&answers.join("answer"))?.unwrap_or_default())
    }

    /// What the backend needs beyond what the project states.
    pub fn further_requirements(&self, project: &SourceProject) -> Result<Vec<String>> {
        Ok(self
            .ask(project, "requirements")?
            .lines()
            .map(str::to_owned)
            .collect())
    }

    pub fn metadata(&self, project: &SourceProject) -> Result<Metadata> {
        Metadata::parse(&self.ask(project, "metadata")?)
            .ok_or_else(|| backend_failed("it gave no name or no version".to_owned()))
    }

    /// Builds a wheel into the empty folder `out`. `start` turns a command line into the command that runs it,
    /// with the compilers and variables that the build should see.
    pub fn build(
        &self,
        project: &SourceProject,
        out: &Path,
        start: impl Fn(&[OsString]) -> Command,
    ) -> Result<PathBuf> {
        let mut line: Vec<OsString> = vec![self.uv.program.clone().into()];
        let flags = ["build", "--wheel", "--no-build-isolation", "--no-sources"];
        line.extend(
            flags
                .into_iter()
                .chain(QUIET)
                .chain(LOCAL)
                .map(OsString::from),
        );
        line.extend([
            "--python".into(),
            self.bin().join("python").into(),
            "--out-dir".into(),
            out.into(),
            ".".into(),
        ]);
        check(start(&line).current_dir(&project.dir), backend_failed)?;
        let mut built = out
            .read_dir()
            .on("read", out)?
            .flatten()
            .map(|entry| entry.path());
        let wheel = built.find(|path| path.extension().is_some_and(|extension| extension == "whl"));
        wheel.ok_or_else(|| backend_failed("it made no wheel".to_owned()))
    }
}

fn backend_failed(complaint: String) -> Error {
    Error::refused(format!("its build backend failed:\n{complaint}"))
        .hint("compilers and libraries that it lacks go in `[conda]`, Python packages in its `build-requires`")
}

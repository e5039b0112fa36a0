//! Finds what a failed backend lacked, and the edit that supplies it.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::knowledge::KNOWLEDGE;
use super::mismatch::held;
use crate::base::error::disk_full;
use crate::base::text::quoted;
use crate::base::{Error, Result};
use crate::context::host::toolchain::{is_compiler, runtime_of};
use crate::make::packages::Tools;
use crate::make::packages::pypi::{SourceProject, Wheel};
use crate::model::lock::Package;
use crate::model::package::requirement;
use crate::model::runtime::{Provider, RuntimeKind};
use crate::model::{Manifest, PackageName};

/// A module that is missing from a package that is there has a dot in its name, and is left out.
static NO_MODULE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"No module named '(\w+)'").expect("a valid pattern"));

/// The words of Python, a shell, setuptools and Meson for a program that they cannot find.
static NO_PROGRAM: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"No such file or directory: '([\w+-]+)'",
        r"(?m): ([\w+-]+): (?:command )?not found$",
        r"command '([\w+-]+)' failed: No such file",
        r"Program '([\w+-]+)' not found",
    ];
    Regex::new(&patterns.join("|")).expect("a valid pattern")
});

/// The words of a compiler, a linker and the loader for a part of a C library that they cannot find.
static NO_LIBRARY: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"fatal error: '?([\w./+-]+\.h\w*)(?:: No such file|' file not found)",
        r"cannot find (-l[\w.+-]+)",
        r"\b(lib[\w.+-]+): cannot open shared object file",
    ];
    Regex::new(&patterns.join("|")).expect("a valid pattern")
});

/// The cause of a backend's error, where its output names one.
#[derive(Clone, Debug)]
pub enum Missing {
    Module(String),
    Program(String),
}

impl Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Module(name) => write!(f, "the module `{name}`"),
            Self::Program(name) => write!(f, "the program `{name}`"),
        }
    }
}

impl std::error::Error for Missing {}

/// The error for a backend that ran in `dir`, and whose output ended in `output`.
pub fn backend_failed(manifest: &Manifest, output: &str, dir: &Path) -> Error {
    if let Some(error) = disk_full(output, dir) {
        return error;
    }
    let error = Error::refused(format!("its build backend failed:\n{output}")).hint(
        "`-v` shows all that it printed; `env`, `config-settings` and `patches` in its entry \
         change how it is built",
    );
    let last = |pattern: &Regex| {
        let (_, [name]) = pattern.captures_iter(output).last()?.extract();
        Some(name)
    };
    match (last(&NO_MODULE), last(&NO_PROGRAM)) {
        (Some(module), _) => error.caused_by(Missing::Module(module.to_owned())),
        (_, Some(program)) => error.caused_by(Missing::Program(program.to_owned())),
        _ => match last(&NO_LIBRARY) {
            Some(file) => error.hint(library_hint(manifest, file)),
            None => error,
        },
    }
}

fn library_hint(manifest: &Manifest, file: &str) -> String {
    let is_of_mpi = matches!(file, "mpi.h" | "-lmpi");
    let section = if is_of_mpi {
        "`[mpi]`"
    } else {
        "`[site.NAME]`, or in `[rocm]` or `[cuda]` if it is part of one"
    };
    let edit = format!(
        "add the package that has it to `[conda]`, or declare the site's library in {section}"
    );

    let mut declared = manifest.declarations();
    declared.retain(|one| {
        one.supply.from == Provider::Site && (one.kind == RuntimeKind::Mpi) == is_of_mpi
    });
    if declared.is_empty() {
        return format!("the build does not find `{file}`; {edit}");
    }
    let tables = declared.iter().map(|one| format!("[{}]", one.section()));
    format!(
        "the build does not find `{file}`. If it belongs to {}, check that its `modules` load \
         here, or that its `prefix` holds `include` and `lib`; otherwise {edit}",
        quoted(tables, "or")
    )
}

/// Improves the hint of a failed build. `lock` has found what the backend needs to describe the
/// project, but compiling may take more.
pub fn explain_failure(
    mut error: Error,
    tools: &Tools,
    package: &Package,
    project: &SourceProject,
    image: &[Package],
) -> Error {
    let Some(missing) = Missing::take(&mut error) else {
        return error;
    };
    let manifest = tools.manifest;
    let name = package.normal_name();
    let listed = manifest
        .pypi
        .get(&name)
        .and_then(|entry| entry.build_requires.clone());
    let requirements = listed.unwrap_or_else(|| locked_requirements(package, project, image));

    let is_held = |name: &PackageName| held(image, name).is_some_and(|(copy, _)| !copy.is_conda());
    let namesake = Some(missing.namesake()).filter(is_held);
    match namesake.or_else(|| missing.provider(tools, image).ok()?) {
        Some(provider) if provider == name || package.is_built_with(&provider) => error,
        Some(provider) => {
            let edit = build_requires_edit(manifest, &name, &requirements, &provider);
            error.hint(format!(
                "to build it against the image's `{provider}`, {edit}"
            ))
        }
        None => error.hint(missing.hint(manifest, &name, &requirements)),
    }
}

/// What to write as `build-requires` for the build that is locked. The image's packages are named
/// without the project's bounds, which would otherwise have to be met.
fn locked_requirements(
    package: &Package,
    project: &SourceProject,
    image: &[Package],
) -> Vec<String> {
    let mut lines = Vec::from_iter(package.built_against.iter().map(ToString::to_string));
    for wheel in &package.build_requires {
        let is_held = held(image, &wheel.name).is_some_and(|(_, version)| version == wheel.version);
        let stated = project
            .build_requirement_on(&wheel.name)
            .filter(|_| !is_held);
        lines.push(stated.unwrap_or_else(|| wheel.name.to_string()));
    }
    lines
}

impl Missing {
    /// Takes it out of the error, so that it is not put down to a build that waits for this one.
    pub fn take(error: &mut Error) -> Option<Self> {
        let missing = error.cause.as_deref()?.downcast_ref::<Self>()?.clone();
        error.cause = None;
        Some(missing)
    }

    /// The package that would have it, going by its name alone.
    pub fn namesake(&self) -> PackageName {
        let (Self::Module(name) | Self::Program(name)) = self;
        PackageName::new(name)
    }

    /// The package among `packages` whose wheel has it.
    pub fn provider(&self, tools: &Tools, packages: &[Package]) -> Result<Option<PackageName>> {
        let mut wheels: Vec<_> = packages.iter().collect();
        wheels.retain(|package| !package.is_conda() && !package.needs_build());
        let paths = tools.fetch(&wheels)?;
        for (package, path) in wheels.iter().zip(paths) {
            let mut wheel = Wheel::open(&path, &package.name)?;
            let has_it = match self {
                Self::Module(name) => wheel.has_module(name),
                Self::Program(name) => wheel.has_program(name)?,
            };
            if has_it {
                return Ok(Some(package.normal_name()));
            }
        }
        Ok(None)
    }

    /// The hint for when no package of the image has it. The package `name` is built with
    /// `requirements`.
    pub fn hint(&self, manifest: &Manifest, name: &PackageName, requirements: &[String]) -> String {
        match self {
            Self::Module(module) => {
                let namesake = self.namesake().to_string();
                let line = KNOWLEDGE.modules.get(module).unwrap_or(&namesake);
                if requirements.iter().any(|one| is_for(one, &namesake)) {
                    return format!(
                        "its `{namesake}` has no module `{module}`; use another release"
                    );
                }
                let edit = build_requires_edit(manifest, name, requirements, line);
                if line == &namesake {
                    format!(
                        "{self} was found in no package of the image; add its package to \
                         `[pypi]`, or name that for this build: {edit}"
                    )
                } else {
                    edit
                }
            }
            Self::Program(program) => self.program_hint(manifest, program),
        }
    }

    fn program_hint(&self, manifest: &Manifest, program: &str) -> String {
        let Some(kind) = runtime_of(program) else {
            return if is_compiler(program) {
                format!(
                    "the build finds no `{program}`; add the compiler for that language to \
                     `[conda]`, or name one in the `env` of its entry"
                )
            } else if manifest.conda.contains_key(program) {
                format!("conda's `{program}` does not have {self}; add the package that does")
            } else {
                format!("the build does not find {self}; add the package that has it to `[conda]`")
            };
        };

        let supply = match kind {
            RuntimeKind::Gpu(vendor) => manifest.runtimes.get(vendor).map(|one| &one.value.supply),
            _ => manifest.mpi.as_ref().map(|mpi| &mpi.value.supply),
        };
        let (title, section) = (kind.title(), kind.section());
        match supply {
            None => format!("{self} is part of {title}; declare that in `[{section}]`"),
            Some(supply) if supply.from == Provider::Conda => {
                format!("conda's {title} comes without {self}; add the package that has it")
            }
            Some(_) => format!(
                "this machine has no `{program}` in the {title} that `[{section}]` declares; \
                 check its `prefix` and `modules`, or run this on a machine that has that {title}"
            ),
        }
    }
}

fn is_for(line: &str, name: &str) -> bool {
    requirement(line).is_ok_and(|parsed| parsed.name.as_ref() == name)
}

/// The edit that builds the package `name` with `added` as well as `requirements`.
fn build_requires_edit(
    manifest: &Manifest,
    name: &PackageName,
    requirements: &[String],
    added: &str,
) -> String {
    let mut lines = requirements.to_vec();
    lines.push(added.to_owned());
    if manifest.pypi.contains_key(name) {
        format!("set `build-requires = {lines:?}` in the entry of `{name}`")
    } else {
        format!("add `{name} = {{ build-requires = {lines:?} }}` to `[pypi]`")
    }
}

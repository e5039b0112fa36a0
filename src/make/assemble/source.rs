//! Builds wheels from source, with the locked build requirements, and finds out whether that is reproducible.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::{Requirement, VersionOrUrl};
use serde::{Deserialize, Serialize};

use super::activation::Activation;
use super::assembler::Assembler;
use crate::base::shell::shell_quote;
use crate::base::temp::Scratch;
use crate::base::text::{quoted, some_of};
use crate::base::{Error, IoContext, Result, Sha256, fs};
use crate::context::host;
use crate::context::store::Key;
use crate::formats::elf;
use crate::make::packages::disagreement;
use crate::make::packages::pypi::{SourceProject, Wheel, git, sdist};
use crate::model::files::FILE_TIME;
use crate::model::lock::{Archive, Package, Source};
use crate::model::manifest::pypi;
use crate::model::package::{Metadata, is_optional, requirement};
use crate::model::vendor::Vendor;
use crate::model::{Code, Finding, Severity};

/// A wheel built here.
#[derive(Serialize, Deserialize)]
pub struct BuiltWheel {
    pub archive: Archive,
    /// The disposable prefix, if some file names it.
    pub recorded_prefix: Option<String>,
    /// Files that differed between two builds, or that name the disposable prefix.
    unstable: Vec<String>,
    /// It holds machine code from a compiler that is not in the lock.
    host_compiled: bool,
}

impl BuiltWheel {
    pub fn reproducibility_finding(&self, name: &str) -> Option<Finding> {
        let finding =
            |severity, message| Finding::new(Code::BuildNotReproducible, severity, [name], message);
        if !self.unstable.is_empty() {
            let message = format!(
                "`{name}` does not build the same bytes every time: {}",
                some_of(&self.unstable)
            );
            let hint = "build its wheel once and give that as its `path`, or have its build honour `SOURCE_DATE_EPOCH`";
            return Some(finding(Severity::Warning, message).hint(hint));
        }
        self.host_compiled.then(|| {
            finding(Severity::Note, format!("`{name}` was compiled with this machine's compiler and C library"))
                .hint("for the same bytes on every machine, add `c-compiler` or `cxx-compiler` to `[conda]`")
        })
    }
}

/// What one build made.
#[derive(Default)]
struct Survey {
    digests: BTreeMap<String, Sha256>,
    naming_prefix: BTreeSet<String>,
    has_machine_code: bool,
}

impl Survey {
    fn of(wheel: &Path, prefix: &Path) -> Result<Self> {
        let mut survey = Self::default();
        Wheel::open(wheel, &wheel.to_string_lossy())?.walk(|name, _, reader| {
            let mut bytes = Vec::new();
            reader.read_to_end(&mut bytes).on("read", wheel)?;
            survey.digests.insert(name.to_owned(), Sha256::of(&bytes));
            survey.has_machine_code |= elf::is_elf(&bytes);
            if memchr::memmem::find(&bytes, prefix.as_os_str().as_encoded_bytes()).is_some() {
                survey.naming_prefix.insert(name.to_owned());
            }
            Ok(())
        })?;
        Ok(survey)
    }
}

impl Assembler<'_> {
    fn conda_packages(&self) -> Vec<&Package> {
        self.lock
            .packages
            .iter()
            .filter(|package| package.is_conda())
            .collect()
    }

    fn has_compiler(&self) -> bool {
        self.conda_packages()
            .iter()
            .any(|package| package.name.starts_with("gcc_impl_"))
    }

    fn request(&self, package: &Package) -> Option<&pypi::Dependency> {
        self.environment.manifest.pypi.get(&package.normal_name())
    }

    /// The wheel of a source package, from the store if it has been built with the same inputs.
    pub fn build(&self, package: &Package) -> Result<(PathBuf, BuiltWheel)> {
        let store = &self.tools.context.store;
        let subdirectory = self
            .request(package)
            .and_then(|request| request.subdirectory.as_deref());
        let site = Activation::new(&self.environment.manifest, "", |_| true).script();
        let conda: Vec<_> = self
            .conda_packages()
            .into_iter()
            .map(Package::archive)
            .collect();
        let key = Key::BuiltWheel {
            package,
            subdirectory,
            conda: &conda,
            activation: &site,
        };
        let cached = store
            .memo::<BuiltWheel>(&key)
            .and_then(|built| Some((store.blob(&built.archive.sha256)?, built)));
        let (path, built) = match cached {
            Some(cached) => cached,
            None => self.build_twice(package)?,
        };
        store.remember(&key, &built)?;
        self.verify(
            package,
            &Wheel::open(&path, &built.archive.file)?.metadata()?,
        )?;
        Ok((path, built))
    }

    /// Nothing but a second build, in another folder and a little later, shows whether a build is reproducible.
    fn build_twice(&self, package: &Package) -> Result<(PathBuf, BuiltWheel)> {
        let context = self.tools.context;
        let prefix = self.tools.prefix(&self.conda_packages())?;
        context.report.status(
            "Building",
            &format!("`{}` {} from source", package.name, package.version),
        );
        let (first, second) = (context.local.scratch()?, context.local.scratch()?);
        let wheel = self.build_in(&first, &prefix, package)?;
        let (one, other) = (
            Survey::of(&wheel, &prefix)?,
            Survey::of(&self.build_in(&second, &prefix, package)?, &prefix)?,
        );

        let names: BTreeSet<_> = one.digests.keys().chain(other.digests.keys()).collect();
        let is_unstable = |name: &&String| {
            one.digests.get(*name) != other.digests.get(*name) || one.naming_prefix.contains(*name)
        };
        let (path, content) = context.store.import(&wheel)?;
        let built = BuiltWheel {
            archive: Archive::new(
                wheel.file_name().unwrap_or_default().to_string_lossy(),
                content,
            ),
            recorded_prefix: (!one.naming_prefix.is_empty())
                .then(|| prefix.to_string_lossy().into_owned()),
            unstable: names.into_iter().filter(is_unstable).cloned().collect(),
            host_compiled: one.has_machine_code && !self.has_compiler(),
        };
        Ok((path, built))
    }

    /// Builds with the environment's conda packages at `prefix`, activated as the image will be.
    fn build_in(&self, scratch: &Scratch, prefix: &Path, package: &Package) -> Result<PathBuf> {
        let subdirectory = self
            .request(package)
            .and_then(|request| request.subdirectory.as_deref());
        let source = self.unpack(package, &scratch.join("source"))?;
        // setuptools-scm takes the package's data files from git. An sdist lists them itself.
        if package.archive().is_none()
            && package
                .build_requires
                .iter()
                .any(|wheel| wheel.name.is("setuptools-scm"))
        {
            git::commit_all(&source)?;
        }
        let project = SourceProject::open(&source, subdirectory)?;
        self.check_build_requires(package, &project)?;
        let python = prefix.join("bin").join(self.tools.host.interpreter());
        let backend = self
            .tools
            .build_environment(&python, &package.build_requires)?;
        let script = scratch.join("activate");
        fs::write(
            &script,
            Activation::new(&self.environment.manifest, "build", |path| {
                prefix.join(path).exists()
            })
            .script(),
        )?;

        let programs = scratch.join("system");
        host::toolchain::link_system_programs(&programs, self.has_compiler())?;

        let places = [
            (scratch.path(), "/build"),
            (backend.root(), "/build-tools"),
            (prefix, "/prefix"),
        ];
        let hidden = places.map(|(path, name)| {
            let flag = format!("-ffile-prefix-map={}={name}", path.display());
            if flag.contains([' ', '\'', '"']) {
                shell_quote(&flag)
            } else {
                flag
            }
        });
        backend.build(&project, &scratch.join("wheel"), |line| {
            let mut command = host::activated(&script, prefix, line);
            host::isolate(&mut command, scratch.path())
                .env("PATH", &programs)
                // Unless activation sets these, a build would fall back on `/opt/rocm` or `/usr/local/cuda`.
                .envs(
                    Vendor::ALL
                        .iter()
                        .flat_map(|vendor| vendor.info().home_variables)
                        .map(|name| (name, scratch.join("undeclared"))),
                )
                .env("SOURCE_DATE_EPOCH", FILE_TIME.to_string())
                .envs([
                    ("PYTHONHASHSEED", "0"),
                    ("PYTHONDONTWRITEBYTECODE", "1"),
                    ("TZ", "UTC"),
                ])
                .env("CPPFLAGS", hidden.join(" "))
                .envs([
                    ("CPATH", prefix.join("include")),
                    ("LIBRARY_PATH", prefix.join("lib")),
                ])
                .env("CMAKE_PREFIX_PATH", prefix)
                // The copy has no git history to take a version from.
                .env("SETUPTOOLS_SCM_PRETEND_VERSION", &package.version);
            command
        })
    }

    fn unpack(&self, package: &Package, into: &Path) -> Result<PathBuf> {
        match (
            &package.source,
            self.request(package).map(|request| &request.source),
            package.archive(),
        ) {
            (_, _, Some(archive)) => {
                sdist::unpack(&self.tools.fetch(&[package])?[0], &archive.file, into)
            }
            (Source::Git { commit, .. }, Some(pypi::DependencySource::Git { url, .. }), _) => {
                sdist::unpack(
                    &git::snapshot(self.tools.context, url, commit)?,
                    git::SNAPSHOT_NAME,
                    into,
                )
            }
            (Source::Tree { nar_hash }, Some(pypi::DependencySource::Path(path)), _) => {
                let tree = self.environment.tree(path)?;
                tree.copy_to(into)?;
                if tree.nar_hash()? == *nar_hash {
                    Ok(into.to_owned())
                } else {
                    Err(disagreement(&package.name))
                }
            }
            _ => Err(disagreement(&package.name)),
        }
    }

    fn declared(&self, package: &Package) -> Option<&pypi::Declared> {
        match &self.request(package)?.source {
            pypi::DependencySource::Git { declared, .. } => declared.as_ref(),
            _ => None,
        }
    }

    /// A commit that was locked without a clone got the usual backends, which may not be what it needs.
    fn check_build_requires(&self, package: &Package, project: &SourceProject) -> Result<()> {
        let guessed = |request: &&pypi::Dependency| {
            self.declared(package).is_some() && request.build_requires.is_none()
        };
        let Some(request) = self.request(package).filter(guessed) else {
            return Ok(());
        };
        let is_met = |needed: &Requirement| {
            let locked = package
                .build_requires
                .iter()
                .find(|wheel| wheel.name.is(needed.name.as_ref()));
            match (
                locked.and_then(|wheel| wheel.version.parse().ok()),
                &needed.version_or_url,
            ) {
                (Some(version), Some(VersionOrUrl::VersionSpecifier(specifiers))) => {
                    specifiers.contains(&version)
                }
                (version, _) => version.is_some() || !needed.marker.is_true(),
            }
        };
        let requires = project.build_requires();
        match requires
            .iter()
            .find(|line| requirement(line).is_ok_and(|needed| !is_met(&needed)))
        {
            None => Ok(()),
            Some(unmet) => Err(Error::refused(format!(
                "it is built with `{unmet}`, which the lock lacks"
            ))
            .at(&request.span)
            .hint(format!(
                "add `build-requires = {requires:?}` to its entry, and run `envbuild lock`"
            ))),
        }
    }

    /// The wheel must be what the lock was solved for.
    fn verify(&self, package: &Package, built: &Metadata) -> Result<()> {
        let refuse = |message: String, hint: String| {
            let span = self.request(package).map(|request| request.span.clone());
            Err(Error {
                span,
                ..Error::refused(message).hint(hint)
            })
        };
        if !built.name.is(&package.name)
            || built.version.parse::<Version>().ok() != package.version.parse().ok()
        {
            return refuse(
                format!(
                    "the source gives `{}` {}, and the lock has `{}` {}",
                    built.name, built.version, package.name, package.version
                ),
                "mend its entry in `[pypi]`, and run `envbuild lock`".to_owned(),
            );
        }
        let Some(declared) = self.declared(package) else {
            return Ok(());
        };

        let python = self.target.python;
        let supported = built
            .requires_python
            .as_ref()
            .and_then(|text| text.parse::<VersionSpecifiers>().ok());
        if let Some(supported) =
            supported.filter(|supported| !supported.contains(&python.version()))
        {
            let message = format!(
                "`{}` {} needs Python {supported}, and the environment has {python}",
                package.name, package.version
            );
            let finding = Finding::new(
                Code::PythonUnsupported,
                Severity::Error,
                [&package.name],
                message,
            )
            .hint(format!("set `python` to a release that is {supported}"))
            .at([&self.environment.manifest.python.span]);
            self.tools
                .context
                .report_findings(&self.environment.manifest.allow, vec![finding])?;
        }
        let parsed = |lines: &[String]| {
            lines
                .iter()
                .filter_map(|line| requirement(line).ok())
                .collect::<Vec<_>>()
        };
        let always: Vec<_> = built
            .requires
            .iter()
            .filter(|line| !is_optional(line))
            .cloned()
            .collect();
        let (stated, real) = (parsed(&declared.requires), parsed(&built.requires));
        let unstated = parsed(&always)
            .into_iter()
            .filter(|requirement| !stated.contains(requirement));
        let differing: Vec<_> = unstated
            .chain(
                stated
                    .iter()
                    .filter(|requirement| !real.contains(requirement))
                    .cloned(),
            )
            .collect();
        if differing.is_empty() {
            return Ok(());
        }
        refuse(
            format!(
                "the commit and its `requires` in the manifest differ in {}",
                quoted(differing, "and")
            ),
            format!("set `requires = {always:?}`, and run `envbuild lock`"),
        )
    }
}

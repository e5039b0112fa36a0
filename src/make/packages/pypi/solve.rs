//! Runs `uv pip compile` on a [`Problem`], and reads its answer.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::LazyLock;

use regex::Regex;

use super::problem::{PROJECT, Problem};
use super::uv::{Uv, uv_failed};
use crate::base::error::disk_full;
use crate::base::process::{capture, output_tail};
use crate::base::secrets::redact;
use crate::base::{Error, Result, temp};
use crate::context::Context;
use crate::context::net::not_cached;
use crate::context::store::Bucket;
use crate::model::PackageName;
use crate::model::package::Metadata;
use crate::model::target::{Arch, Platform};

/// The glibc releases for which uv knows a platform.
const UV_GLIBC_MINORS: [u64; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];

static FAILED_BUILD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"Failed to (?:download and )?build `([^`=]+)==([^`]+)`").expect("a valid pattern")
});

/// A package that uv has chosen.
#[derive(Debug)]
pub struct Pin {
    /// `None` for a stub, and for any other package that is required by its URL.
    pub version: Option<String>,
    pub needed_by: Vec<PackageName>,
    /// Only its backend knows what it requires, and the solve took it to require nothing.
    pub is_unread: bool,
}

pub type Pins = BTreeMap<PackageName, Pin>;

pub enum SolveOutcome {
    Solved(Pins),
    /// Holds uv's explanation of the conflict.
    Unsatisfiable(String),
}

impl Uv {
    pub fn solve(&self, context: &Context, problem: &Problem) -> Result<SolveOutcome> {
        if problem.platform.arch == Arch::Ppc64le {
            return Err(Error::refused("uv cannot solve for ppc64le")
                .hint("move the `[pypi]` packages to `[conda]`"));
        }
        let cache = context.store.dir(Bucket::Uv);
        let _in_use = temp::mark_in_use(&cache)?;
        let mut problem = problem.clone();
        let known = problem.sdists.len();
        let output = loop {
            let scratch = context.local.scratch()?;
            problem.write(scratch.path())?;
            let output = capture(&mut self.compile_command(context, &problem, scratch.path())?)?;
            match unread_sdist(&output) {
                Some(sdist) if !problem.sdists.contains(&sdist) => problem.sdists.push(sdist),
                _ => break output,
            }
        };
        if !output.status.success() {
            let explanation = explain_failure(&output, &cache, context.net.offline)?;
            return Ok(SolveOutcome::Unsatisfiable(explanation));
        }

        let printed = String::from_utf8_lossy(&output.stdout);
        let mut pins: Pins = printed.lines().filter_map(parse_pin).collect();
        for sdist in &problem.sdists[known..] {
            if let Some(pin) = pins.get_mut(&sdist.name) {
                pin.is_unread |= pin.version.as_ref() == Some(&sdist.version);
            }
        }
        Ok(SolveOutcome::Solved(pins))
    }

    /// `dir` holds the files that [`Problem::write`] has written.
    fn compile_command(&self, context: &Context, problem: &Problem, dir: &Path) -> Result<Command> {
        let platform = &problem.platform;
        let mut command = self.online(context, dir)?;
        command
            .args(["pip", "compile", "project/pyproject.toml"])
            .arg("--config-file=settings.toml")
            .arg("--constraints=constraints.txt")
            .arg("--output-file=pins.txt")
            .args(["--no-header", "--annotation-style=line"])
            .arg(format!("--python-platform={}", platform_name(platform)))
            .arg(format!("--python-version={}", platform.python))
            .arg("--python")
            .arg(&self.python);

        // uv would run an sdist's backend without the image's packages or the site. With this home,
        // the Python that it starts for that dies at once. Its other calls ignore the variable.
        command.arg("--no-build-isolation").env("PYTHONHOME", dir);

        for name in &problem.sdist_only {
            command.arg(format!("--no-binary={name}"));
        }
        if problem.wheels_only {
            command.arg("--only-binary=:all:");
        }
        if problem.refresh && !context.net.offline {
            command.arg("--refresh");
        }
        Ok(command)
    }
}

/// The newest of uv's platforms whose wheels run on `platform`, or else its oldest.
fn platform_name(platform: &Platform) -> String {
    let minor = UV_GLIBC_MINORS
        .into_iter()
        .filter(|minor| *minor <= platform.glibc.minor)
        .max()
        .unwrap_or(UV_GLIBC_MINORS[0]);
    format!("{}-manylinux_2_{minor}", platform.arch)
}

/// The sdist whose backend uv has tried to run, with no requirements.
fn unread_sdist(output: &Output) -> Option<Metadata> {
    let printed = String::from_utf8_lossy(&output.stderr);
    let (_, [name, version]) = FAILED_BUILD.captures(&printed)?.extract();
    Some(Metadata {
        name: PackageName::new(name),
        version: version.to_owned(),
        ..Metadata::default()
    })
}

/// Returns uv's explanation if the requirements conflict, and an error for any other failure.
fn explain_failure(output: &Output, cache: &Path, offline: bool) -> Result<String> {
    let printed = String::from_utf8_lossy(&output.stderr);
    if let Some(error) = disk_full(&printed, cache) {
        return Err(error);
    }
    if offline && printed.contains("disabled") {
        return Err(not_cached("the metadata of some Python packages"));
    }

    match printed.split_once("No solution found when resolving dependencies") {
        // uv also finds no solution when it could not query an index.
        Some(_) if printed.contains("could not be queried") => Err(uv_failed(output_tail(output))),
        Some((_, reasons)) => Ok(clean_explanation(reasons)),
        None if printed.contains("Failed to build") => {
            let tail = output_tail(output);
            let message = format!("an sdist would not give its requirements:\n{tail}");
            Err(Error::refused(message).hint(
                "ask for a release of it that has a wheel for this Python, \
                 or take it from `[conda]`",
            ))
        }
        None => Err(uv_failed(output_tail(output))),
    }
}

/// Reads `name==version  # via a, b` or `name @ file:///stub  # via a`.
fn parse_pin(line: &str) -> Option<(PackageName, Pin)> {
    let (requirement, via) = line.split_once("# via ").unwrap_or((line, ""));
    let (name, version) = if let Some((name, _)) = requirement.split_once(" @ ") {
        (name, None)
    } else {
        let (name, version) = requirement.split_once("==")?;
        (name, Some(version.trim().to_owned()))
    };

    // uv also lists the constraints file and the project here, each with a space in its name.
    let needed_by = via
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty() && !name.contains(' '))
        .map(PackageName::new)
        .collect();
    Some((
        PackageName::new(name),
        Pin {
            version,
            needed_by,
            is_unread: false,
        },
    ))
}

/// uv's explanation, without credentials and without hints about flags that envbuild lacks.
fn clean_explanation(reasons: &str) -> String {
    let is_about_flags = |text: &str| text.starts_with("hint:") && text.contains("`--");
    let paragraphs = reasons.trim().trim_start_matches("cause: ").split("\n\n");
    let lines: Vec<_> = paragraphs
        .filter(|paragraph| !is_about_flags(paragraph))
        .flat_map(str::lines)
        .map(|line| line.trim().trim_start_matches("hint: "))
        .collect();
    redact(&lines.join("\n").replace(PROJECT, "the manifest"))
}

//! Runs `uv pip compile` on a [`Problem`], and reads its answer.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::LazyLock;

use regex::Regex;

use super::conflict::unavailable_names;
use super::failure;
use super::problem::Problem;
use super::routes::Routes;
use super::uv::Uv;
use crate::base::{Error, Result, temp};
use crate::context::Context;
use crate::context::net::{Login, NETRC};
use crate::context::store::Bucket;
use crate::make::packages::remote::Remote;
use crate::model::package::Metadata;
use crate::model::target::{Arch, Platform};
use crate::model::{Manifest, PackageName};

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
    /// Each package comes from the index that `manifest` has for it.
    pub fn solve(
        &self,
        context: &Context,
        manifest: &Manifest,
        problem: &Problem,
    ) -> Result<SolveOutcome> {
        if problem.platform.arch == Arch::Ppc64le {
            return Err(Error::refused("uv cannot solve for ppc64le")
                .hint("move the `[pypi]` packages to `[conda]`"));
        }
        let scratch = context.local.scratch()?;
        let dir = scratch.path();
        let mut routes = Routes::new(context, manifest, problem, dir)?;
        let named: Vec<_> = routes.indexes().cloned().collect();
        let servers: Vec<_> = named.iter().filter(|index| !index.is_local()).collect();
        let mut command = self.compile_command(context, problem, dir)?;
        pass_logins(&mut command, &problem.default_index, &servers);

        let cache = context.store.dir(Bucket::Uv);
        let _in_use = temp::mark_in_use(&cache)?;
        let mut problem = problem.clone();
        let known = problem.sdists.len();
        loop {
            problem.write(dir, &routes.urls(), &servers)?;
            let output = routes.run(&mut command)?;
            if let Some(sdist) = unread_sdist(&output).filter(|one| !problem.sdists.contains(one)) {
                problem.sdists.push(sdist);
                continue;
            }
            let outcome = if output.status.success() {
                SolveOutcome::Solved(read_pins(&output, &problem.sdists[known..]))
            } else {
                let indexes = Vec::from_iter([&problem.default_index].into_iter().chain(&named));
                SolveOutcome::Unsatisfiable(failure::explain(&output, context, &indexes)?)
            };

            // With no lookout, uv may have asked the default index for a name that another serves.
            let mut is_final = true;
            for name in names_in(&outcome) {
                is_final &= !routes.route(&name)?;
            }
            if is_final {
                return Ok(outcome);
            }
        }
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

/// Logins reach uv in variables, since a file could outlast the run, and other users can read a
/// command line.
fn pass_logins(command: &mut Command, default: &Remote, servers: &[&Remote]) {
    let positions = (0..).map(|position: usize| position.to_string());
    let named = positions.zip(servers.iter().copied());
    for (name, index) in named.chain([("DEFAULT".to_owned(), default)]) {
        if let Some(login) = Login::for_url(&index.url) {
            command.env(format!("UV_INDEX_{name}_USERNAME"), login.username);
            command.env(format!("UV_INDEX_{name}_PASSWORD"), login.password);
        }
    }
    // An index may keep its files on another server. uv would offer a `default` entry to any.
    if NETRC.has_only_named_hosts() {
        command.env("NETRC", &NETRC.path);
    }
}

/// `unread` are the sdists that the solve took to require nothing.
fn read_pins(output: &Output, unread: &[Metadata]) -> Pins {
    let printed = String::from_utf8_lossy(&output.stdout);
    let mut pins: Pins = printed.lines().filter_map(parse_pin).collect();
    for sdist in unread {
        if let Some(pin) = pins.get_mut(&sdist.name) {
            pin.is_unread |= pin.version.as_ref() == Some(&sdist.version);
        }
    }
    pins
}

/// The packages that uv has taken from an index, or has failed to.
fn names_in(outcome: &SolveOutcome) -> Vec<PackageName> {
    match outcome {
        SolveOutcome::Solved(pins) => {
            let from_indexes = pins.iter().filter(|(_, pin)| pin.version.is_some());
            from_indexes.map(|(name, _)| name.clone()).collect()
        }
        SolveOutcome::Unsatisfiable(explanation) => unavailable_names(explanation),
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

//! Has uv choose versions.
//!
//! What is already decided (by conda, a path, a URL or a commit) reaches uv as stubs: wheels that hold only
//! metadata. uv then checks every requirement against them, and names them when something clashes.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use serde_json::json;
use url::Url;

use super::uv::{Uv, broken};
use crate::base::error::disk_full;
use crate::base::process::{capture, output_tail};
use crate::base::{Error, IoContext, Result, fs, temp};
use crate::context::Context;
use crate::context::net::not_cached;
use crate::context::store::Bucket;
use crate::model::PackageName;
use crate::model::package::Metadata;
use crate::model::target::{Arch, Platform};

/// The project that holds the requirements, as uv's messages name it.
const PROJECT: &str = "the-manifest";

/// The glibc releases for which uv knows a platform.
const UV_GLIBC_MINORS: [u64; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];

#[derive(Clone)]
pub struct Problem {
    pub platform: Platform,
    pub default_index: Url,
    pub requirements: Vec<String>,
    pub constraints: Vec<String>,
    /// Versions that stay if they can.
    pub preferences: BTreeMap<PackageName, String>,
    /// The index that alone serves a package.
    pub indexes: BTreeMap<PackageName, Url>,
    /// Packages that exist in this one version.
    pub stubs: Vec<Metadata>,
    /// Made-up releases that hide any real package of their name.
    pub aliases: Vec<Metadata>,
    pub sdist_only: Vec<PackageName>,
    pub wheels_only: bool,
    pub refresh: bool,
}

/// A chosen package.
#[derive(Debug)]
pub struct Pin {
    /// `None` for a stub.
    pub version: Option<String>,
    pub needed_by: Vec<PackageName>,
}

pub type Pins = BTreeMap<PackageName, Pin>;

pub enum SolveOutcome {
    Solved(Pins),
    /// With uv's account of which requirements clash.
    Unsatisfiable(String),
}

impl Problem {
    pub fn new(platform: Platform, default_index: Url, requirements: Vec<String>) -> Self {
        Self {
            platform,
            default_index,
            requirements,
            constraints: Vec::new(),
            preferences: BTreeMap::new(),
            indexes: BTreeMap::new(),
            stubs: Vec::new(),
            aliases: Vec::new(),
            sdist_only: Vec::new(),
            wheels_only: false,
            refresh: false,
        }
    }

    /// Writes uv's input files into `dir`. Addresses go there too, since other users can read a command line.
    fn write(&self, dir: &Path) -> Result<()> {
        let mut constraints = self.constraints.clone();
        for stub in &self.stubs {
            constraints.push(format!(
                "{} @ {}",
                stub.name,
                file_url(&write_stub(&dir.join("stubs"), stub)?)
            ));
        }
        let mut pages = BTreeMap::<_, String>::new();
        for alias in &self.aliases {
            let folder = dir.join("aliases").join(alias.name.as_str());
            let link = format!(
                "<a href=\"{}\"></a>\n",
                file_url(&write_stub(&folder, alias)?)
            );
            pages
                .entry(folder.join("index.html"))
                .or_default()
                .push_str(&link);
        }
        pages
            .iter()
            .try_for_each(|(path, page)| fs::write(path, page))?;

        // Each named index takes the name of a package that it serves, which is sure to be a valid name.
        let mut names = BTreeMap::new();
        let sources: BTreeMap<_, _> = (self.indexes.iter())
            .map(|(package, url)| {
                (
                    package,
                    json!({ "index": names.entry(url.as_str()).or_insert(package) }),
                )
            })
            .collect();
        let named = names
            .iter()
            .map(|(url, name)| json!({ "name": name, "url": url, "explicit": true }));
        let aliases = (!pages.is_empty()).then(|| json!({ "url": file_url(&dir.join("aliases")) }));
        let default = json!({ "url": self.default_index, "default": true });
        let project = json!({
            "project": { "name": PROJECT, "version": "0", "dependencies": self.requirements },
            "tool": { "uv": { "sources": sources, "index": named.collect::<Vec<_>>() } },
        });
        let settings = json!({ "index": aliases.into_iter().chain([default]).collect::<Vec<_>>() });
        let toml = |value| toml::to_string(&value).expect("settings are plain data");
        fs::write(&dir.join("project/pyproject.toml"), toml(project))?;
        fs::write(&dir.join("settings.toml"), toml(settings))?;
        fs::write(&dir.join("constraints.txt"), constraints.join("\n"))?;
        let pins: String = self
            .preferences
            .iter()
            .map(|(name, version)| format!("{name}=={version}\n"))
            .collect();
        fs::write(&dir.join("pins.txt"), pins)
    }
}

impl Uv {
    pub fn solve(&self, context: &Context, problem: &Problem) -> Result<SolveOutcome> {
        let Platform {
            arch,
            glibc,
            python,
        } = problem.platform;
        if arch == Arch::Ppc64le {
            return Err(Error::refused("uv cannot solve for ppc64le")
                .hint("move the `[pypi]` packages to `[conda]`"));
        }
        let minor = UV_GLIBC_MINORS
            .into_iter()
            .filter(|minor| *minor <= glibc.minor)
            .max()
            .unwrap_or(17);
        let scratch = context.local.scratch()?;
        problem.write(scratch.path())?;

        let mut command = self.online(context, scratch.path());
        command
            .args([
                "pip",
                "compile",
                "project/pyproject.toml",
                "--config-file=settings.toml",
            ])
            .args([
                "--constraints=constraints.txt",
                "--output-file=pins.txt",
                "--no-header",
                "--annotation-style=line",
            ])
            .arg(format!("--python-platform={arch}-manylinux_2_{minor}"))
            .arg(format!("--python-version={python}"))
            .arg("--python")
            .arg(&self.python)
            .args(
                problem
                    .sdist_only
                    .iter()
                    .map(|name| format!("--no-binary={name}")),
            )
            .args(problem.wheels_only.then_some("--only-binary=:all:"))
            .args((problem.refresh && !context.net.offline).then_some("--refresh"));
        let cache = context.store.dir(Bucket::Uv);
        let _in_use = temp::mark_in_use(&cache)?;
        let output = capture(&mut command)?;
        if output.status.success() {
            return Ok(SolveOutcome::Solved(
                String::from_utf8_lossy(&output.stdout)
                    .lines()
                    .filter_map(pin)
                    .collect(),
            ));
        }
        let printed = String::from_utf8_lossy(&output.stderr);
        if let Some(error) = disk_full(&printed, &cache) {
            return Err(error);
        }
        match printed.split_once("No solution found when resolving dependencies") {
            _ if context.net.offline && printed.contains("disabled") => {
                Err(not_cached("the metadata of some Python packages"))
            }
            Some(_) if printed.contains("could not be queried") => Err(broken(output_tail(&output))),
            Some((_, reasons)) => Ok(SolveOutcome::Unsatisfiable(tidy(reasons))),
            None if printed.contains("Failed to build") => {
                Err(Error::refused(format!("an sdist would not give its requirements:\n{}", output_tail(&output)))
                    .hint("ask for a release of it that has a wheel for this Python, or take it from `[conda]`"))
            }
            None => Err(broken(output_tail(&output))),
        }
    }
}

/// Reads `name==version  # via a, b` or `name @ file:///stub  # via a`.
fn pin(line: &str) -> Option<(PackageName, Pin)> {
    let (requirement, via) = line.split_once("# via ").unwrap_or((line, ""));
    let (name, version) = match requirement.split_once(" @ ") {
        Some((name, _)) => (name, None),
        None => requirement
            .split_once("==")
            .map(|(name, version)| (name, Some(version.trim().to_owned())))?,
    };
    // Files and the project have a space in what uv prints for them.
    let needed_by = via
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty() && !name.contains(' '));
    Some((
        PackageName::new(name),
        Pin {
            version,
            needed_by: needed_by.map(PackageName::new).collect(),
        },
    ))
}

/// uv's explanation, without its hints about flags that envbuild does not have.
fn tidy(reasons: &str) -> String {
    let paragraphs = reasons.trim().trim_start_matches("cause: ").split("\n\n");
    let kept = paragraphs.filter(|text| !(text.starts_with("hint:") && text.contains("`--")));
    let lines: Vec<_> = kept
        .flat_map(str::lines)
        .map(|line| line.trim().trim_start_matches("hint: "))
        .collect();
    crate::base::secrets::redact(&lines.join("\n").replace(PROJECT, "the manifest"))
}

fn file_url(path: &Path) -> String {
    Url::from_file_path(path)
        .map(String::from)
        .unwrap_or_default()
}

fn write_stub(dir: &Path, metadata: &Metadata) -> Result<PathBuf> {
    let stem = format!("{}-{}", metadata.name.replace('-', "_"), metadata.version);
    let path = dir.join(format!("{stem}-py3-none-any.whl"));
    let zip = || -> std::io::Result<Vec<u8>> {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let options = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored);
        zip.start_file(format!("{stem}.dist-info/METADATA"), options)?;
        zip.write_all(metadata.render().as_bytes())?;
        Ok(zip.finish()?.into_inner())
    };
    fs::write(&path, zip().on("write", &path)?)?;
    Ok(path)
}

//! Starts a manifest: a bare one, or from a requirements file or a conda environment, for any shipped site.

mod conda;
mod requirements;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::base::limits::USER_FILE_BYTES;
use crate::base::span::SourceFile;
use crate::base::spelling::suggest;
use crate::base::temp::write_atomic;
use crate::base::{Error, IoContext, Result, fs};
use crate::model::Manifest;
use crate::model::manifest::{Fragment, Name};
use crate::model::report::Reporter;
use crate::model::version::Release;

/// The newest that all of the first stack supports.
const DEFAULT_PYTHON: Release = Release::new(3, 11);

const SITES: [(&str, &str); 4] = [
    (
        "beverin",
        include_str!("../../../../environments/sites/beverin.toml"),
    ),
    (
        "frontier",
        include_str!("../../../../environments/sites/frontier.toml"),
    ),
    (
        "lumi",
        include_str!("../../../../environments/sites/lumi.toml"),
    ),
    (
        "tuolumne",
        include_str!("../../../../environments/sites/tuolumne.toml"),
    ),
];

pub struct InitOptions<'a> {
    /// The manifest's name or path.
    pub name: Option<&'a Path>,
    pub python: Option<Release>,
    pub from: Option<&'a Path>,
    /// A shipped site's name, or a site file.
    pub site: Option<&'a Path>,
}

/// What has been read so far.
struct Import<'a> {
    report: &'a dyn Reporter,
    /// The manifest's.
    folder: PathBuf,
    name: Option<Name>,
    python: Release,
    conda: BTreeMap<String, Table>,
    pypi: BTreeMap<String, Table>,
    constraints: BTreeMap<String, Table>,
    env: Table,
    seen: BTreeSet<(PathBuf, bool)>,
}

/// The text of a file to import. A byte that cannot be decoded matters only outside a comment, where
/// the line's own error shows it.
fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read_up_to(path, USER_FILE_BYTES)
        .on("read", path)
        .map_err(Error::into_usage)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // Lines that are pasted from a web page have no-break spaces.
    Ok(text.replace('\u{a0}', " "))
}

fn section(name: &str, packages: &BTreeMap<String, Table>) -> String {
    let line = |(package, entry): (&String, &Table)| {
        let value = match (entry.len(), entry.get("version")) {
            (0, _) => "*".into(),
            (1, Some(version)) => version.clone(),
            _ => Value::Table(entry.clone()),
        };
        let key = if package.contains(['.', '+']) {
            Value::from(package.as_str()).to_string()
        } else {
            package.clone()
        };
        format!("{key} = {value}\n")
    };
    format!(
        "[{name}]\n{}",
        packages.iter().map(line).collect::<String>()
    )
}

impl Import<'_> {
    fn path_from_manifest(&self, path: &Path) -> String {
        let up: PathBuf = self.folder.components().map(|_| "..").collect();
        let is_simple = self
            .folder
            .components()
            .all(|part| matches!(part, std::path::Component::Normal(_)));
        let path = match path.starts_with("~") {
            true => path.to_owned(),
            false if is_simple => up.join(path),
            false => std::path::absolute(path).unwrap_or(path.to_owned()),
        };
        Some(path.to_string_lossy().into_owned())
            .filter(|text| !text.is_empty())
            .unwrap_or(".".to_owned())
    }

    fn render(mut self, extends: Option<String>) -> String {
        for (name, constraint) in std::mem::take(&mut self.constraints) {
            match self.pypi.get_mut(&name) {
                Some(entry) => requirements::merge(entry, constraint),
                None => self.report.warn(&format!(
                    "the constraint on `{name}` is left out, since nothing asks for it by name"
                )),
            }
        }
        let mut parts =
            Vec::from_iter(extends.map(|path| format!("extends = [{}]\n", Value::from(path))));
        parts.push(format!(
            "[environment]\nversion = \"1\"\npython = \"{}\"\n",
            self.python
        ));
        parts.extend((!self.conda.is_empty()).then(|| section("conda", &self.conda)));
        parts.push(
            section("pypi", &self.pypi)
                + if self.pypi.is_empty() {
                    "# numpy = \"*\"\n"
                } else {
                    ""
                },
        );
        parts.extend((!self.env.is_empty()).then(|| format!("[env]\n{}", self.env)));
        parts.push("[smoke]\nimports = []  # the modules that must import\n".to_owned());
        parts.join("\n")
    }
}

/// Returns the manifest's path. No file that is there is changed.
pub fn init(request: &InitOptions, report: &dyn Reporter) -> Result<PathBuf> {
    let given_folder = request
        .name
        .and_then(Path::parent)
        .filter(|folder| !folder.as_os_str().is_empty());
    let folder = given_folder
        .or(Some(Path::new("environments")).filter(|folder| folder.is_dir()))
        .unwrap_or("".as_ref());
    let mut import = Import {
        report,
        folder: folder.to_owned(),
        name: None,
        python: request.python.unwrap_or(DEFAULT_PYTHON),
        conda: BTreeMap::new(),
        pypi: BTreeMap::new(),
        constraints: BTreeMap::new(),
        env: Table::new(),
        seen: BTreeSet::new(),
    };
    match request.from {
        Some(file)
            if file
                .extension()
                .is_some_and(|end| end == "yml" || end == "yaml") =>
        {
            import.environment_file(file, request.python.is_some())?;
        }
        Some(file) => import.requirements_file(file, false)?,
        None => {}
    }

    if let Some(file) = request
        .from
        .filter(|_| import.pypi.is_empty() && import.conda.is_empty())
    {
        report.warn(&format!("`{}` names no package", file.display()));
    }
    let given = request
        .name
        .and_then(Path::file_name)
        .map(|name| name.to_string_lossy().trim_end_matches(".toml").parse())
        .transpose()?;
    let of_folder = || {
        std::env::current_dir()
            .ok()?
            .file_name()?
            .to_str()?
            .parse()
            .ok()
    };
    let name: Name = given
        .or(import.name.take())
        .or_else(of_folder)
        .map_or_else(|| "env".parse(), Ok)?;
    let path = folder.join(format!("{name}.toml"));
    if path.symlink_metadata().is_ok() {
        return Err(
            Error::usage(format!("`{}` is there already", path.display()))
                .hint("give another name: `envbuild init NAME`"),
        );
    }

    let (mut extends, mut site_file) = (None, None);
    match request.site {
        Some(file) if file.is_file() => extends = Some(import.path_from_manifest(file)),
        Some(site) => {
            let wanted = site.to_string_lossy().to_lowercase();
            let (site, text) = SITES
                .iter()
                .find(|(name, _)| *name == wanted)
                .ok_or_else(|| {
                    let hint = suggest(&wanted, &SITES.map(|(name, _)| name))
                        + "; `envbuild probe -o FILE` writes a file for any other";
                    Error::usage(format!("there is no site or file `{}`", site.display()))
                        .hint(hint)
                })?;
            extends = Some(format!("sites/{site}.toml"));
            site_file = Some((folder.join(format!("sites/{site}.toml")), text))
                .filter(|(path, _)| !path.exists());
        }
        None => {}
    }
    let text = import.render(extends);
    Manifest::read(
        &Fragment::parse(&SourceFile::new(&path, &text))?,
        name.as_str(),
    )?;
    site_file
        .iter()
        .try_for_each(|(path, text)| write_atomic(path, text))?;
    write_atomic(&path, text).map(|()| path)
}

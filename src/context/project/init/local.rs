//! Looks at a Python project on this machine, without running any of its code.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::base::fs::{expand_home, read_user_file};
use crate::model::PackageName;

/// Files that show that a directory has something to build, wherever its modules are.
const SOURCE_SIGNS: [&str; 6] = [
    "src",
    "python",
    "setup.py",
    "meson.build",
    "CMakeLists.txt",
    "Cargo.toml",
];

/// The name that the project in `dir` declares.
pub fn project_name(dir: &Path) -> Option<String> {
    static IN_SETUP_CFG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?ms)^\[metadata\].*?^name *[=:] *(\S+)").expect("the pattern is valid")
    });
    static IN_SETUP_PY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\bsetup\(\s*name *= *["']([^"']+)["']"#).expect("the pattern is valid")
    });

    let read = |file| read_user_file(&expand_home(dir).ok()?.join(file)).ok()?;
    let from_pyproject = || {
        let root: toml::Table = read("pyproject.toml")?.parse().ok()?;
        let in_project = root.get("project").and_then(|table| table.get("name"));
        let name = in_project.or_else(|| root.get("tool")?.get("poetry")?.get("name"))?;
        name.as_str().map(str::to_owned)
    };
    let search = |file, pattern: &Regex| Some(pattern.captures(&read(file)?)?[1].to_owned());
    from_pyproject()
        .or_else(|| search("setup.cfg", &IN_SETUP_CFG))
        .or_else(|| search("setup.py", &IN_SETUP_PY))
}

/// Whether pip would take `dir` for a project.
pub fn is_project(dir: &Path) -> bool {
    dir.join("pyproject.toml").is_file() || dir.join("setup.py").is_file()
}

/// Whether the project's code is in `dir`. Its `pyproject.toml` is often copied without it.
pub fn has_source(dir: &Path, name: &str) -> bool {
    let entries = dir.join(".").read_dir().into_iter().flatten().flatten();
    let mut children = entries.filter(|entry| entry.file_name() != "tests");
    is_project(dir)
        && (SOURCE_SIGNS.iter().any(|sign| dir.join(sign).exists())
            || dir.join(module_name(name)).is_dir()
            || module(dir, name).is_some()
            || children.any(|entry| entry.path().join("__init__.py").is_file()))
}

/// Whether the project asks git for its version, and is a copy of which git knows nothing.
pub fn lacks_version(dir: &Path) -> bool {
    static ASKS_GIT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"["'](setuptools[-_]scm|hatch-vcs|(uv|poetry)-dynamic-versioning)\b"#)
            .expect("the pattern is valid")
    });
    let text = read_user_file(&dir.join("pyproject.toml")).ok().flatten();
    let has_no_default = |text: &str| ASKS_GIT.is_match(text) && !text.contains("fallback");
    let real_dir = Path::new(".").join(dir).canonicalize().unwrap_or_default();
    let records = ["PKG-INFO", ".git_archival.txt"];
    text.as_deref().is_some_and(has_no_default)
        && !records.iter().any(|name| dir.join(name).exists())
        && !real_dir.ancestors().any(|dir| dir.join(".git").exists())
}

/// The module that is named after the project, if the project has it.
pub fn module(dir: &Path, name: &str) -> Option<String> {
    let module = module_name(name);
    let has_it = |root: &Path| {
        root.join(&module).join("__init__.py").is_file()
            || root.join(format!("{module}.py")).is_file()
    };
    (has_it(dir) || has_it(&dir.join("src"))).then_some(module)
}

fn module_name(project: &str) -> String {
    PackageName::new(project).replace('-', "_")
}

/// Guesses `name` from `name-1.0.tar.gz`, `name-1.0-py3-none-any.whl` or `name.git`.
pub fn name_in_file_name(file_name: &str) -> &str {
    let endings = [".git", ".zip", ".tar.gz"];
    let stem = endings.iter().find_map(|end| file_name.strip_suffix(end));
    let stem = stem.unwrap_or(file_name);
    let mut dashes = stem.match_indices('-').map(|(index, _)| index);
    let version_start =
        dashes.find(|index| stem[index + 1..].starts_with(|c: char| c.is_ascii_digit()));
    &stem[..version_start.unwrap_or(stem.len())]
}

pub fn is_archive(file_name: &str) -> bool {
    let endings = [".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip"];
    endings.iter().any(|end| file_name.ends_with(end))
}

//! Finds the libraries of `[site.NAME]` on this machine, by loading their modules as a job would.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::installations::macro_value;
use super::{bash, isolate, modules, processor};
use crate::base::process::{check, path_variable};
use crate::base::wildcard::matches_any_wildcard;
use crate::base::{Error, Result, fs};
use crate::context::store::LocalDir;
use crate::model::manifest::Site;
use crate::model::probe::Installation;
use crate::model::runtime::is_system_prefix;
use crate::model::site_library::{self, SiteLibrary, is_named_after, is_version};

type Variables = BTreeMap<String, String>;

/// Whether this shell has environment modules at all.
pub fn has_modules() -> bool {
    path_variable("LMOD_CMD").is_some() || path_variable("MODULES_CMD").is_some()
}

/// The declared libraries that this machine has.
pub fn locate(local: &LocalDir, site: &Site) -> Result<Vec<Installation>> {
    // What this machine has under those names would be for another processor.
    let is_native = processor::is_native(site.target.arch);
    let Some(libraries) = modules::of_libraries(&site.libraries).filter(|_| is_native) else {
        return Ok(Vec::new());
    };
    let runtimes = modules::of_runtimes(site).join("\n");
    let steps = [modules::FUNCTIONS, &runtimes, &libraries].join("\n");
    let variables = variables_after(local, &steps)?;

    let found = variables.get("_envbuild_found").map_or("", String::as_str);
    let prefixes: BTreeMap<_, _> = found.lines().filter_map(|it| it.split_once('=')).collect();
    let mut installed = Vec::new();
    for (name, library) in &site.libraries {
        let prefix = match prefixes.get(site_library::variable_stem(name).as_str()) {
            // Modules that name no directory can only be about a package of the system.
            Some(&"") => "/usr",
            Some(prefix) if Path::new(prefix).is_dir() => prefix,
            _ => continue,
        };
        installed.push(describe(name, library, prefix.as_ref(), &variables));
    }
    Ok(installed)
}

fn variables_after(local: &LocalDir, steps: &str) -> Result<Variables> {
    let scratch = local.scratch()?;
    let script = format!("{{\n{steps}\n}} >&2\nexport _envbuild_found; exec /usr/bin/env -0");
    let file = scratch.join("load");
    fs::write(&file, script)?;

    let mut command = bash(r#". "$1""#);
    isolate(command.arg(&file), scratch.path()).current_dir(scratch.path());
    let printed = check(&mut command, |output| {
        Error::outside(format!("cannot load the site's modules:\n{output}"))
            .hint("check the manifest's `modules`")
    })?;
    let variables = printed.split('\0').filter_map(|line| line.split_once('='));
    Ok(variables
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect())
}

fn list<'a>(variables: &'a Variables, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let value = variables.get(name).map_or("", String::as_str);
    value.split(':').filter(|entry| !entry.is_empty())
}

fn describe(
    name: &str,
    library: &SiteLibrary,
    prefix: &Path,
    variables: &Variables,
) -> Installation {
    // The loader searches the system's own directories anyway, and they hold all kinds of things.
    let is_system = |dir: &Path| {
        let mut above = dir.ancestors().skip(1).take(2);
        above.any(|prefix| is_system_prefix(prefix) && standard_dirs(prefix).contains(&dir.into()))
    };
    let mut search_path: Vec<_> = list(variables, "LD_LIBRARY_PATH").map(Path::new).collect();
    let mut seen = BTreeSet::new();
    search_path.retain(|dir| dir.is_absolute() && !is_system(dir) && seen.insert(*dir));

    let mut own_dirs = standard_dirs(prefix);
    let mut libraries;
    if is_system_prefix(prefix) {
        libraries = libraries_in(&own_dirs);
        libraries.retain(|path| is_named_after(name, path));
    } else if library.supply.modules.is_empty() {
        // Whatever else is on the search path below this prefix is another library's.
        own_dirs.extend(search_path.contains(&prefix).then(|| prefix.to_owned()));
        libraries = libraries_in(&own_dirs);
    } else {
        let below = search_path.iter().filter(|dir| dir.starts_with(prefix));
        own_dirs.extend(below.map(PathBuf::from));
        libraries = libraries_in(&own_dirs);
    }

    // A module's version may be the site's own numbering, so the files may also bear it out.
    let mut stated = Vec::from_iter(module_version(name, library, variables));
    stated.extend(pkg_config_version(name, &own_dirs));
    stated.extend(header_version(name, prefix));
    if stated.is_empty() {
        stated.extend(version_in_path(name, prefix));
    }
    let declared = library.version.as_deref().unwrap_or_default();
    let matching = stated.iter().find(|found| is_version(found, declared));

    let search_path = search_path.iter().map(|dir| dir.display().to_string());
    Installation {
        name: site_library::section(name),
        version: matching.or(stated.first()).cloned(),
        prefix: prefix.display().to_string(),
        library_dirs: search_path.collect(),
        libraries,
        lacks: Vec::new(),
    }
}

/// Where an installation usually keeps its libraries. Debian's layout is the last.
pub fn standard_dirs(prefix: &Path) -> Vec<PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    Vec::from(["lib", "lib64", &multiarch].map(|dir| prefix.join(dir)))
}

/// The paths of the shared libraries in `dirs`, sorted.
pub fn libraries_in(dirs: &[PathBuf]) -> Vec<String> {
    files_in(dirs, &["*.so", "*.so.*"])
}

fn files_in(dirs: &[PathBuf], patterns: &[&str]) -> Vec<String> {
    let entries = dirs.iter().flat_map(std::fs::read_dir).flatten().flatten();
    let paths: BTreeSet<_> = entries
        .filter(|entry| matches_any_wildcard(patterns, &entry.file_name().to_string_lossy()))
        .map(|entry| entry.path().display().to_string())
        .collect();
    paths.into_iter().collect()
}

/// Words such as `parallel` and `rocm6` also stand where a version does.
fn as_version(text: &str) -> Option<String> {
    let is_numbered = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    is_numbered(text).then(|| text.to_owned())
}

/// What follows the name of the library's module, as that is loaded.
fn module_version(name: &str, library: &SiteLibrary, variables: &Variables) -> Option<String> {
    let main = library.main_module(name)?.split('/').next()?;
    let mut loaded = list(variables, "LOADEDMODULES");
    let rest = loaded.find_map(|module| module.strip_prefix(main)?.strip_prefix('/'))?;
    let last = rest.rsplit('/').next()?;
    as_version(last.strip_prefix('v').unwrap_or(last))
}

fn pkg_config_version(name: &str, library_dirs: &[PathBuf]) -> Option<String> {
    let stem = site_library::stem(name);
    let dirs = Vec::from_iter(library_dirs.iter().map(|dir| dir.join("pkgconfig")));
    let files = files_in(&dirs, &[&format!("{stem}*.pc"), &format!("lib{stem}*.pc")]);
    let text = std::fs::read_to_string(files.iter().min_by_key(|path| path.len())?).ok()?;
    let version = text.lines().find_map(|it| it.strip_prefix("Version:"))?;
    as_version(version.trim())
}

/// HDF5 comes with no file for pkg-config if it is built with Autotools.
fn header_version(name: &str, prefix: &Path) -> Option<String> {
    if site_library::stem(name) != "hdf5" {
        return None;
    }
    let header = prefix.join("include/H5public.h");
    let parts = ["H5_VERS_MAJOR", "H5_VERS_MINOR", "H5_VERS_RELEASE"];
    let parts = parts.iter().map(|part| macro_value(&header, part));
    Some(parts.collect::<Option<Vec<String>>>()?.join("."))
}

/// The version in a prefix such as `/sw/hdf5/1.14.3/gnu/12.3` or `/sw/hdf5-1.14.3-abcdefg`.
fn version_in_path(name: &str, prefix: &Path) -> Option<String> {
    let path = prefix.to_str()?.to_lowercase();
    let (_, rest) = path.rsplit_once(site_library::stem(name))?;
    let mut words = rest.split('/').take(2).flat_map(|part| part.split('-'));
    words.find_map(|word| as_version(word).filter(|word| word.contains('.')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_states_the_library_s_version_and_not_its_compiler_s() {
        let version = |prefix: &str| version_in_path("hdf5", prefix.as_ref());
        let cray = "/opt/cray/pe/hdf5-parallel/1.12.2.9/nvidia/23.3";
        assert_eq!(version(cray).unwrap(), "1.12.2.9");
        assert_eq!(version("/sw/gcc-12.2/hdf5-1.14.3-7abc").unwrap(), "1.14.3");
        assert_eq!(version("/sw/hdf5/gnu/12.3"), None);
        assert_eq!(version("/sw/io/2.0"), None);
    }
}

//! Chooses which of the site's many libraries a probe records, and finds them.

use std::path::{Path, PathBuf};

use crate::base::wildcard::matches_wildcard;
use crate::base::{Error, IoContext, Result};
use crate::context::Context;
use crate::context::host::libraries::{libraries_in, locate, standard_dirs};
use crate::model::manifest::Site;
use crate::model::probe::Installation;
use crate::model::runtime::{Provider, Supply};
use crate::model::site_library::{self, SiteLibraries, SiteLibrary};

/// The modules that are declared just because they are loaded, with the name that each gets. The
/// first match counts, since Cray has a `cray-netcdf-hdf5parallel`.
const KNOWN_MODULES: [(&str, &str); 9] = [
    ("*netcdf*", "netcdf"),
    ("*hdf5*", "hdf5"),
    ("*fftw*", "fftw"),
    ("libfabric", "libfabric"),
    ("cray-libsci", "libsci"),
    ("aws-ofi-rccl", "aws-ofi-rccl"),
    ("aws-ofi-nccl", "aws-ofi-nccl"),
    ("rccl*plugin", "rccl-plugin"),
    ("nccl*plugin", "nccl-plugin"),
];

/// Reads `NAME=MODULE`, `NAME=DIR` or `NAME`, which is short for `NAME=NAME`.
pub fn of_argument(argument: &str) -> Result<(String, SiteLibrary)> {
    let module_name = argument.split('/').next().unwrap_or(argument);
    let (name, place) = argument.split_once('=').unwrap_or((module_name, argument));
    let name = name.to_lowercase();
    site_library::check_name(&name).map_err(|error| {
        error.hint("write it like `--library hdf5=cray-hdf5-parallel` or `--library hdf5=/sw/hdf5`")
    })?;
    if place.starts_with(['/', '.']) {
        return Ok((name, at_prefix(place.as_ref())?));
    }
    Ok((name, from_module(place)))
}

/// The library that is installed at `prefix`, if any is. It is named after its shortest file name.
pub fn of_prefix(prefix: &Path) -> Result<Option<(String, SiteLibrary)>> {
    let paths = libraries_in(&standard_dirs(prefix));
    let names = paths.iter().filter_map(|path| {
        let file = path.rsplit('/').next()?.strip_prefix("lib")?;
        Some(file.split('.').next()?.to_lowercase())
    });
    let names = names.filter(|name| site_library::check_name(name).is_ok());
    match names.min_by_key(String::len) {
        Some(name) => Ok(Some((name, at_prefix(prefix)?))),
        None => Ok(None),
    }
}

fn at_prefix(prefix: &Path) -> Result<SiteLibrary> {
    let absolute = std::path::absolute(prefix).on("find", prefix)?;
    let absolute = PathBuf::from_iter(absolute.components());
    Ok(library(Some(absolute.display().to_string()), Vec::new()))
}

/// A hierarchy offers the module only after those of a compiler and an MPI, so the loaded modules
/// that add to `MODULEPATH` go before it.
fn from_module(module: &str) -> SiteLibrary {
    let loaded = list_variable("LOADEDMODULES").into_iter();
    let mut modules: Vec<_> = loaded
        .zip(list_variable("_LMFILES_"))
        .take_while(|(name, _)| !name.starts_with(module))
        .filter(|(_, file)| std::fs::read_to_string(file).is_ok_and(|it| it.contains("MODULEPATH")))
        .map(|(name, _)| name)
        .collect();
    modules.push(module.to_owned());
    library(None, modules)
}

fn library(prefix: Option<String>, modules: Vec<String>) -> SiteLibrary {
    let supply = Supply {
        from: Provider::Site,
        prefix,
        modules,
    };
    SiteLibrary {
        version: None,
        supply,
    }
}

fn list_variable(name: &str) -> Vec<String> {
    let value = std::env::var(name).unwrap_or_default();
    value.split_terminator(':').map(str::to_owned).collect()
}

fn loaded() -> SiteLibraries {
    let mut libraries = SiteLibraries::new();
    for module in list_variable("LOADEDMODULES") {
        let title = module.split('/').next().unwrap_or_default().to_lowercase();
        let mut known = KNOWN_MODULES.iter();
        if let Some((_, name)) = known.find(|(pattern, _)| matches_wildcard(pattern, &title)) {
            let entry = libraries.entry((*name).to_owned());
            entry.or_insert_with(|| from_module(&module));
        }
    }
    libraries
}

/// Finds the libraries that are `chosen` or loaded, and returns them as a site file declares them.
/// The installations also have those that the `project`'s manifests declare for themselves.
pub fn find(
    context: &Context,
    mut site: Site,
    chosen: &SiteLibraries,
    project: &[Site],
) -> Result<(SiteLibraries, Vec<Installation>)> {
    site.libraries = loaded();
    site.libraries.extend(chosen.clone());
    let mut installed = locate(&context.local, &site)?;

    let mut libraries = SiteLibraries::new();
    for declared in site.declarations() {
        let name = &declared.name;
        match declared.find_in(&installed) {
            Some(found) => {
                let library = SiteLibrary {
                    version: found.version.clone(),
                    supply: declared.supply,
                };
                libraries.insert(name.clone(), library);
            }
            None if chosen.contains_key(name) => {
                let hint = "give its directory, or its module after loading what that needs";
                return Err(Error::usage(declared.absence()).hint(hint));
            }
            None => {}
        }
    }

    for declared in project {
        // A manifest may learn of this machine's processor only from the file that is being written.
        let here = Site {
            target: site.target.clone(),
            ..declared.clone()
        };
        for found in locate(&context.local, &here)? {
            let is_same = |it: &Installation| it.name == found.name && it.prefix == found.prefix;
            if !installed.iter().any(is_same) {
                installed.push(found);
            }
        }
    }
    Ok((libraries, installed))
}

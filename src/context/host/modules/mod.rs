//! The shell code that loads the site's environment modules.
//!
//! An image's `activate` holds it, and `libraries` runs it to see what the modules give here.

use crate::base::shell::shell_quote;
use crate::model::manifest::Site;
use crate::model::runtime::{CRAY_LIBFABRIC, MpiKind, Supply};
use crate::model::site_library::{self, SiteLibraries, SiteLibrary};

/// Defines the shell functions that the rest uses.
pub const FUNCTIONS: &str = include_str!("functions.sh");

/// For source builds, once the site's MPI is on `PATH`. It needs bash.
pub const MPI_HEADERS: &str = include_str!("mpi_headers.sh");

/// Loads the modules of the MPI, and then those of the GPU runtimes.
pub fn of_runtimes(site: &Site) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(mpi) = &site.mpi {
        let version = mpi.version.as_deref();
        lines.extend(load(&mpi.supply, &mpi.name.to_string(), version));
        if mpi.name == MpiKind::CrayMpich {
            let version = shell_quote(version.unwrap_or_default());
            let steps = include_str!("cray.sh").replace("@LIBFABRIC@", CRAY_LIBFABRIC);
            lines.push(format!("_envbuild_version={version}\n{steps}"));
        }
    }
    // Each runtime goes to the front of the search paths, so the first must be loaded last.
    for (vendor, runtime) in site.runtimes.iter().rev() {
        let version = runtime.version.to_string();
        lines.extend(load(&runtime.supply, vendor.info().section, Some(&version)));
    }
    lines
}

/// A module that is named after the runtime and has no version is also given the declared
/// `version`. The script loads that version if the site has it.
fn load(supply: &Supply, runtime: &str, version: Option<&str>) -> Vec<String> {
    let mut lines = Vec::new();
    for module in &supply.modules {
        let mut words = vec![shell_quote(module)];
        if module.trim_end_matches("-abi") == runtime
            && let Some(version) = version
        {
            words.push(shell_quote(version));
        }
        lines.push(format!("_envbuild_module {}", words.join(" ")));
    }
    lines
}

/// Loads the libraries' modules, and puts each library on the search paths. It has to follow
/// [`of_runtimes`], since a hierarchy of modules offers a parallel library only once MPI is loaded.
pub fn of_libraries(libraries: &SiteLibraries) -> Option<String> {
    let calls: Vec<_> = libraries.iter().map(library_call).collect();
    let script = include_str!("libraries.sh").replace("@LIBRARIES@", &calls.join("\n"));
    (!calls.is_empty()).then_some(script)
}

fn library_call((name, library): (&String, &SiteLibrary)) -> String {
    let main = library.main_module(name).unwrap_or_default();
    let version = library.version.as_deref().filter(|_| !main.contains('/'));
    let mut words = vec![
        site_library::variable_stem(name),
        site_library::stem(name).to_owned(),
        library.supply.prefix.clone().unwrap_or_default(),
        version.unwrap_or_default().to_owned(),
        main.to_owned(),
    ];
    words.extend_from_slice(&library.supply.modules);
    let words: Vec<_> = words.iter().map(|word| shell_quote(word)).collect();
    format!("    _envbuild_library {}", words.join(" "))
}

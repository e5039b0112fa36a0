//! The modules that well-known packages are imported as, for `[smoke] imports`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::wildcard::matches_any_wildcard;
use crate::model::PackageName;

static KNOWN: LazyLock<Known> = LazyLock::new(|| {
    toml::from_str(include_str!("imports.toml")).expect("the built-in imports are valid")
});

/// `imports.toml` documents each field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Known {
    untested: Vec<String>,
    both: Modules,
    pypi: Modules,
    conda: Modules,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Modules {
    same: Vec<String>,
    other: BTreeMap<String, String>,
}

impl Modules {
    fn of(&self, package: &str) -> Option<String> {
        let is_same = self.same.iter().any(|name| name == package);
        let same = is_same.then(|| package.replace('-', "_"));
        same.or_else(|| self.other.get(package).cloned())
    }
}

pub fn module_of_pypi(package: &str) -> Option<String> {
    KNOWN.both.of(package).or_else(|| KNOWN.pypi.of(package))
}

pub fn module_of_conda(package: &str) -> Option<String> {
    let package = PackageName::new(package);
    KNOWN.both.of(&package).or_else(|| KNOWN.conda.of(&package))
}

/// Whether the default index is known to have this package.
pub fn is_well_known(package: &str) -> bool {
    module_of_pypi(package).is_some() || matches_any_wildcard(&KNOWN.untested, package)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::manifest::is_module_name;

    #[test]
    fn each_package_stands_once_in_its_normal_spelling_with_a_module() {
        for own in [&KNOWN.pypi, &KNOWN.conda] {
            let mut seen = BTreeSet::new();
            for table in [&KNOWN.both, own] {
                for name in table.same.iter().chain(table.other.keys()) {
                    assert_eq!(PackageName::new(name).as_str(), name);
                    assert!(is_module_name(&table.of(name).unwrap()), "{name}");
                    assert!(!matches_any_wildcard(&KNOWN.untested, name), "{name}");
                    assert!(seen.insert(name), "{name}");
                }
            }
        }
    }
}

//! The licences that packages declare.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::lock::Package;

/// A longer `License` field is the licence's text, and not its name.
const NAME_LIMIT: usize = 100;

/// Each package's licences, by its name in the lock. A conda package and a wheel may share a name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Licenses {
    conda: BTreeMap<String, Vec<String>>,
    pypi: BTreeMap<String, Vec<String>>,
}

impl Licenses {
    /// `None` if the package has not been read. One that declares no licence has an empty list.
    pub fn of(&self, package: &Package) -> Option<&[String]> {
        let table = if package.is_conda() {
            &self.conda
        } else {
            &self.pypi
        };
        table.get(&package.name).map(Vec::as_slice)
    }

    pub fn set(&mut self, package: &Package, licenses: Vec<String>) {
        let table = if package.is_conda() {
            &mut self.conda
        } else {
            &mut self.pypi
        };
        table.insert(package.name.clone(), licenses);
    }
}

/// The licences in a wheel's `METADATA`, from the most exact of the three fields that it has.
pub fn in_metadata(text: &str) -> Vec<String> {
    let headers = Vec::from_iter(text.lines().take_while(|line| !line.is_empty()));
    let values = |field: &'static str| {
        headers.iter().enumerate().filter_map(move |(at, line)| {
            let (key, value) = line.split_once(':')?;
            key.eq_ignore_ascii_case(field)
                .then_some((at, value.trim()))
        })
    };
    let is_name = |&(at, value): &(usize, &str)| {
        let goes_on = headers
            .get(at + 1)
            .is_some_and(|next| next.starts_with([' ', '\t']));
        !goes_on && value.len() <= NAME_LIMIT && !matches!(value, "" | "UNKNOWN")
    };
    let mut named = values("License-Expression").chain(values("License").filter(is_name));
    if let Some((_, name)) = named.next() {
        return vec![name.to_owned()];
    }
    values("Classifier")
        .filter(|(_, classifier)| classifier.starts_with("License ::"))
        .filter_map(|(_, classifier)| classifier.rsplit("::").next())
        .map(|name| name.trim().to_owned())
        .filter(|name| name != "OSI Approved")
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_exact_field_is_taken() {
        let classifier = "Classifier: License :: OSI Approved :: BSD License\n";
        for (fields, expected) in [
            (
                "License: BSD\nLicense-Expression: MIT OR 0BSD\n",
                "MIT OR 0BSD",
            ),
            ("license: Apache 2.0\r\n", "Apache 2.0"),
            (
                "License: Copyright 2005\n        All rights reserved\n",
                "BSD License",
            ),
            ("License: UNKNOWN\n", "BSD License"),
        ] {
            assert_eq!(in_metadata(&format!("{fields}{classifier}")), [expected]);
        }
        assert!(in_metadata("Name: a\n\nLicense: in the description\n").is_empty());
    }
}

//! The site files that are built into envbuild.

use std::path::Path;

use crate::base::spelling::suggest;
use crate::base::{Error, Result};

const SITES: [(&str, &str); 5] = [
    (
        "alps",
        include_str!("../../../../environments/sites/alps.toml"),
    ),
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

/// The name and the text of the site file that `--site` names, in any letter case.
pub fn find(argument: &Path) -> Result<(&'static str, &'static str)> {
    let wanted = argument.to_string_lossy().to_lowercase();
    if let Some(site) = SITES.into_iter().find(|(name, _)| *name == wanted) {
        return Ok(site);
    }

    let message = format!("there is no site or file `{}`", argument.display());
    let suggestion = suggest(&wanted, &SITES.map(|(name, _)| name));
    let hint = format!("{suggestion}; `envbuild probe -o FILE` writes a file for any other");
    Err(Error::usage(message).hint(hint))
}

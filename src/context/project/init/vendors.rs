//! What can be told of an index from its address alone, with the table in `vendors.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use url::Url;

use super::imports::is_well_known;

/// A file with more unfamiliar names than this lists indirect packages too, and most are public.
const MOST_GUESSES: usize = 5;
/// The last labels of the domains that organisations use inside their own networks.
const PRIVATE_DOMAINS: [&str; 8] = [
    "corp", "home", "internal", "intranet", "lan", "local", "private", "svc",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vendor {
    name: String,
    url: String,
    pub packages: Vec<String>,
}

static VENDORS: LazyLock<Vec<(Regex, Vendor)>> = LazyLock::new(|| {
    let mut table: BTreeMap<String, Vec<Vendor>> =
        toml::from_str(include_str!("vendors.toml")).expect("the built-in vendors are valid");
    let compile = |vendor: Vendor| (Regex::new(&vendor.url).expect("it is valid"), vendor);
    let vendors = table.remove("vendor").unwrap_or_default();
    vendors.into_iter().map(compile).collect()
});

/// Whether this is the public index, whose site is itself called `pypi`. Only uv knows its address
/// for certain, and uv would have to be downloaded.
pub fn is_default(location: &str) -> bool {
    let Ok(url) = Url::parse(location) else {
        return false;
    };
    let Some((site, last_label)) = url.domain().and_then(|it| it.rsplit_once('.')) else {
        return false;
    };
    site == "pypi"
        && !PRIVATE_DOMAINS.contains(&last_label)
        && url.port().is_none()
        && matches!(url.path().trim_matches('/'), "simple" | "pypi" | "")
}

pub fn vendor_of(location: &str) -> Option<&'static Vendor> {
    let (_, vendor) = VENDORS.iter().find(|(url, _)| url.is_match(location))?;
    Some(vendor)
}

/// `pytorch-cu118` for a vendor's index, else the name of the site or of the directory.
pub fn name_for(location: &str) -> String {
    let mut parts = location.rsplit('/');
    let last_part = parts.find(|part| !matches!(*part, "" | "simple"));
    let last_part = last_part.unwrap_or_default();
    let url = Url::parse(location).ok().filter(Url::has_host);
    match (vendor_of(location), url) {
        // The user's settings may have an index of the vendor's bare name for another toolkit.
        (Some(vendor), _) if last_part.ends_with(|c: char| c.is_ascii_digit()) => {
            format!("{}-{last_part}", vendor.name)
        }
        (Some(vendor), _) => vendor.name.clone(),
        (None, Some(url)) => {
            let labels = Vec::from_iter(url.domain().unwrap_or_default().split('.'));
            match labels[..] {
                // The bare word would read as the default index.
                [.., kind, "pypi", _] => format!("{kind}pypi"),
                [.., site, _] => site.to_owned(),
                _ => String::new(),
            }
        }
        (None, None) => last_part.to_owned(),
    }
}

/// These packages, and those that a vendor builds together with any of them.
pub fn with_companions<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut packages = Vec::new();
    for name in names {
        packages.push(name.to_owned());
        // The table has its more general entries last.
        let mut vendors = VENDORS.iter().rev().map(|(_, vendor)| &vendor.packages);
        let companions = vendors.find(|list| list.iter().any(|it| it == name));
        packages.extend(companions.into_iter().flatten().cloned());
    }
    packages
}

/// What an unknown index is likely there for: the unfamiliar names, or else a vendor's builds.
pub fn guess<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let (familiar, unfamiliar): (Vec<_>, Vec<_>) = names.partition(|name| is_well_known(name));
    match unfamiliar.len() {
        0 => with_companions(familiar.into_iter().filter(|name| *name == "torch")),
        1..=MOST_GUESSES => unfamiliar.into_iter().map(String::from).collect(),
        _ => Vec::new(),
    }
}

//! Imports the options in a requirements file.

use std::path::Path;

use toml::{Table, Value};

use crate::base::spelling::nearest;
use crate::base::{Error, Result};
use crate::context::project::init::draft::Draft;
use crate::context::project::init::indexes::{IndexRef, Search};
use crate::model::PackageName;

/// The options that take a value, with their short forms.
const WITH_VALUE: [(&str, Option<&str>); 12] = [
    ("--index-url", Some("-i")),
    ("--extra-index-url", None),
    ("--find-links", Some("-f")),
    ("--no-binary", None),
    ("--only-binary", None),
    ("--config-settings", Some("-C")),
    ("--trusted-host", None),
    ("--use-feature", None),
    ("--use-deprecated", None),
    ("--global-option", None),
    ("--install-option", None),
    ("--hash", None),
];

/// Imports the options of a line, whose requirement is on `package`. Returns the other words.
pub fn import(
    draft: &mut Draft,
    options: &str,
    package: Option<&PackageName>,
    dir: &Path,
) -> Result<Vec<String>> {
    let words = shlex::split(options).ok_or_else(|| {
        Error::usage("a quote on this line is not closed").hint("close it, or remove it")
    })?;
    let mut words = words.into_iter();
    let mut others = Vec::new();
    while let Some(word) = words.next() {
        if !word.starts_with('-') {
            others.push(word);
        } else if let Some((option, attached)) = split_option(&word) {
            let value = attached.map(str::to_owned).or_else(|| words.next());
            let value = value.ok_or_else(|| {
                Error::usage(format!("`{option}` has no value")).hint("put it on the same line")
            })?;
            import_option(draft, option, &value, package, dir);
        } else {
            import_flag(draft, word.split('=').next().unwrap_or_default())?;
        }
    }
    Ok(others)
}

/// The long form of an option that takes a value, and any value in the same word.
fn split_option(word: &str) -> Option<(&'static str, Option<&str>)> {
    let (name, value) = word.split_once('=').unzip();
    let name = name.unwrap_or(word);
    WITH_VALUE.iter().find_map(|(long, short)| {
        // pip accepts the start of a long option, and `--extra-index` is a common one.
        if name == *long || name.len() >= "--index".len() && long.starts_with(name) {
            return Some((*long, value));
        }
        let attached = word.strip_prefix((*short)?)?.trim_start_matches('=');
        Some((*long, Some(attached).filter(|it| !it.is_empty())))
    })
}

fn import_option(
    draft: &mut Draft,
    option: &str,
    value: &str,
    package: Option<&PackageName>,
    dir: &Path,
) {
    let Draft { indexes, notes, .. } = draft;
    let mut index = IndexRef::new(value, dir);
    index.flat = option == "--find-links";
    match (option, package) {
        ("--index-url", None) => indexes.search(index, Search::InsteadOfDefault, notes),
        // pip ignores it on a package's line, where it is meant for that package.
        ("--index-url", Some(package)) => {
            indexes.search(index, Search::BesideDefault, notes);
            indexes.reserve(index, package, notes);
        }
        ("--extra-index-url" | "--find-links", _) => {
            indexes.search(index, Search::BesideDefault, notes);
        }
        ("--no-binary", _) if value == ":none:" => draft.no_binary.clear(),
        ("--no-binary", _) => {
            let names = value.split(',').filter(|name| !name.is_empty());
            draft.no_binary.extend(names.map(PackageName::new));
        }
        ("--config-settings", Some(package)) => {
            add_config_setting(
                draft.build_settings.entry(package.clone()).or_default(),
                value,
            );
        }
        // The line's package is not for the target, or the lock records the hash.
        ("--config-settings" | "--hash", _) => {}
        ("--only-binary", _) => {
            let reason = "envbuild takes a wheel if there is one, and otherwise builds the sdist";
            notes.left_out(option, reason);
        }
        ("--trusted-host", _) => {
            let reason = "certificates are always checked; `SSL_CERT_FILE` names your own";
            notes.left_out(option, reason);
        }
        _ => notes.left_out(option, NO_SUCH_SETTING),
    }
}

pub const NO_SUCH_SETTING: &str = "a manifest has no such setting";
pub const PRE_RELEASES: &str = "to get a pre-release, name one in the package's version";

fn import_flag(draft: &mut Draft, flag: &str) -> Result<()> {
    let options = WITH_VALUE.iter().map(|(long, _)| *long);
    let reason = match flag {
        // envbuild always works like this.
        "--require-hashes" | "--prefer-binary" | "--use-pep517" => return Ok(()),
        "--pre" => PRE_RELEASES,
        "--no-index" => "what no `[index]` serves comes from the default index",
        "--no-build-isolation" => "a build sees the image's own copies of its build requirements",
        // Going on without a mistyped index would fetch its packages from the default one.
        _ => match nearest(flag, options).filter(|near| strsim::levenshtein(flag, near) < 3) {
            Some(near) => {
                let message = format!("`{flag}` is not an option of pip");
                return Err(Error::usage(message).hint(format!("did you mean `{near}`?")));
            }
            None => NO_SUCH_SETTING,
        },
    };
    draft.notes.left_out(flag, reason);
    Ok(())
}

/// Adds `KEY=VALUE`. A key that is given twice has a list of values.
fn add_config_setting(settings: &mut Table, setting: &str) {
    let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
    let all = settings
        .entry("config-settings")
        .or_insert(Table::new().into());
    let Some(all) = all.as_table_mut() else {
        return;
    };
    let values = match all.remove(key) {
        Some(Value::Array(earlier)) => [earlier, vec![value.into()]].concat().into(),
        Some(earlier) => vec![earlier, value.into()].into(),
        None => value.into(),
    };
    all.insert(key.to_owned(), values);
}

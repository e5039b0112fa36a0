//! Whether a version in a directory is the default, deprecated or withdrawn.
//!
//! A version's own files never change, so the marks of all versions of a name are in one file
//! beside them.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::fs::{parent, read_optional_bytes};
use crate::base::{IoContext, Result};
use crate::model::format_version::parse_versioned_json;
use crate::model::manifest::Name;

pub(super) const MARKS_FILE: &str = ".marks.json";
const VERSION: u32 = 1;

pub enum Mark {
    Default,
    Deprecated(String),
    Withdrawn(String),
    /// Takes all of a version's marks away.
    Clear,
}

/// The marks of one version.
#[derive(Clone, Default, Serialize)]
pub struct Standing {
    pub default: bool,
    pub deprecated: Option<String>,
    pub withdrawn: Option<String>,
}

impl Standing {
    /// What users of the version are told, in one line, as in "withdrawn: REASON".
    pub fn notice(&self) -> Option<String> {
        let (state, reason) = match (&self.withdrawn, &self.deprecated) {
            (Some(reason), _) => ("withdrawn", reason),
            (None, reason) => ("deprecated", reason.as_ref()?),
        };
        let reason = Vec::from_iter(reason.split_whitespace()).join(" ");
        Some(format!("{state}: {reason}"))
    }
}

/// The marks of all versions of one name. Each map has the reasons, by version.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    version: u32,
    pub default: Option<Name>,
    deprecated: BTreeMap<Name, String>,
    pub withdrawn: BTreeMap<Name, String>,
}

impl Marks {
    pub fn read(name_dir: &Path) -> Result<Self> {
        let path = name_dir.join(MARKS_FILE);
        let Some(bytes) = read_optional_bytes(&path)? else {
            return Ok(Self::default());
        };
        let what = format!("the list of marks `{}`", path.display());
        let remedy = "its publisher can remove it, and run `envbuild mark` again";
        parse_versioned_json(&what, &bytes, "version", VERSION, remedy)
    }

    pub fn of(&self, version: &Name) -> Standing {
        Standing {
            default: self.default.as_ref() == Some(version),
            deprecated: self.deprecated.get(version).cloned(),
            withdrawn: self.withdrawn.get(version).cloned(),
        }
    }

    pub fn set(&mut self, version: &Name, mark: &Mark) {
        self.version = VERSION;
        if !matches!(mark, Mark::Default) {
            self.deprecated.remove(version);
            self.withdrawn.remove(version);
        }
        if matches!(mark, Mark::Withdrawn(_) | Mark::Clear) {
            self.default.take_if(|default| default == version);
        }
        match mark {
            Mark::Default => self.default = Some(version.clone()),
            Mark::Deprecated(why) => drop(self.deprecated.insert(version.clone(), why.clone())),
            Mark::Withdrawn(why) => drop(self.withdrawn.insert(version.clone(), why.clone())),
            Mark::Clear => {}
        }
    }
}

/// The standing of the version in this directory. Any other directory has no marks.
pub fn of_version(version_dir: &Path) -> Result<Standing> {
    // A site may offer a version through a link of another name.
    let real = version_dir.canonicalize().on("find", version_dir)?;
    let version = real
        .file_name()
        .and_then(|name| name.to_str()?.parse().ok());
    match version {
        Some(version) => Ok(Marks::read(parent(&real))?.of(&version)),
        None => Ok(Standing::default()),
    }
}

/// The default among the versions in this directory, if one is marked.
pub fn default_version(name_dir: &Path) -> Result<Option<Name>> {
    Ok(Marks::read(name_dir)?.default)
}

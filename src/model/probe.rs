//! The `[probe]` section of a site file, which `envbuild probe` writes.
//!
//! It records enough about a machine's libraries to audit an image against that machine from
//! somewhere else.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::format_version::check_format;
use super::symbols::Symbols;
use super::tree::Node;
use crate::base::{Result, Sha256};

pub const FORMAT: u32 = 1;

/// What the loader reads in an ELF file, and the GPU code in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Linkage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soname: Option<String>,
    /// The loader that a program names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<String>,
    /// The libraries that it needs, from `DT_NEEDED`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rpath: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runpath: Option<String>,
    /// Linked with `-z nodefaultlib`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "no-default-folders")]
    pub no_default_dirs: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub executable_stack: bool,
    /// The symbol versions that it defines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<String>,
    /// The symbols that it defines, limited to those that the audit knows about.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub exports: BTreeSet<String>,
    /// The undefined symbols that it uses, limited in the same way.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub imports: BTreeSet<String>,
    /// The GPUs that it has code for, such as `gfx90a`, `sm_80`, or `compute_80` for PTX.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub gpu_code: BTreeSet<String>,
    /// The release of the LLVM inside it, such as `19.0.0git`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub llvm: Option<String>,
    /// The symbol versions that it requires from each library. Weak requirements are left out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub needs_versions: BTreeMap<String, Vec<String>>,
    /// All its symbols, if they are known. A probe leaves them out, to stay small.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbols: Option<Symbols>,
    /// Set if it uses NumPy's C API, and knows only NumPy 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_numpy: Option<OldNumpy>,
}

/// When a binary that is built for NumPy 1 asks for the C API, which NumPy 2 refuses it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OldNumpy {
    OnImport,
    OnUse,
}

/// A record of one machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Probe {
    pub host: String,
    pub time: String,
    pub kernel: String,
    pub processor: String,
    pub fuse: bool,
    pub user_namespaces: bool,
    #[serde(rename = "runtime")]
    pub runtimes: Vec<Installation>,
    /// The loader's cache, which maps each soname to a path.
    pub cache: BTreeMap<String, String>,
    /// The symbolic links on the way to the libraries.
    pub links: BTreeMap<String, String>,
    /// Each library, under its path with all symbolic links resolved.
    #[serde(rename = "library")]
    pub libraries: BTreeMap<String, Library>,
}

/// One ROCm, CUDA, MPI or other library of the site.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installation {
    /// Such as `rocm` or `cray-mpich`, or `site.NAME` for another library.
    pub name: String,
    pub version: Option<String>,
    pub prefix: String,
    /// Its library directories, as its environment module would put them on the search path.
    #[serde(rename = "folders")]
    pub library_dirs: Vec<String>,
    /// For another library, the paths of its own shared libraries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<String>,
    /// The files that version rules look for in a ROCm, and that this one does not have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lacks: Vec<String>,
}

impl Installation {
    /// `NAME`, if it is a library of `[site.NAME]`.
    pub fn library_name(&self) -> Option<&str> {
        self.name.strip_prefix("site.")
    }
}

/// One shared library of the probed machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Library {
    pub sha256: Option<Sha256>,
    /// For a library that keeps its kernels in data files: the GPUs that those are for.
    pub kernel_data: Option<BTreeSet<String>>,
    #[serde(flatten)]
    pub linkage: Linkage,
}

impl Probe {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let format = match node.fields()?.iter().find(|field| field.key == "format") {
            Some(field) => field.node.positive()?,
            None => FORMAT,
        };
        check_format("`[probe]`", format, FORMAT)?;

        node.to_toml().try_into().map_err(|cause: toml::de::Error| {
            node.error(format!("`[probe]` is damaged: {}", cause.message()))
                .hint("run `envbuild probe` again")
                .caused_by(cause)
        })
    }
}

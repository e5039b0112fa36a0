//! What the audit knows of particular libraries, which is data.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::wildcard::{matches_any_wildcard, matches_wildcard};
use crate::formats::elf::{self, Scan};
use crate::model::runtime::RuntimeKind;

pub const TEXT: &str = include_str!("knowledge.toml");

pub static KNOWN: LazyLock<Knowledge> =
    LazyLock::new(|| toml::from_str(TEXT).expect("the built-in knowledge is valid"));

/// Stands for each `PyInit_NAME`, which makes a library an extension module.
pub const MODULE_MARK: &str = "PyInit";
pub const DLOPEN: &str = "dlopen";
/// Only a library with one of these exports is searched for an LLVM, since that means reading much of it.
const MAY_HOLD_LLVM: [&str; 2] = ["LLVMContextCreate", "amd_comgr_get_version"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Knowledge {
    pub glibc: Vec<String>,
    system: Vec<String>,
    pub driver: Vec<String>,
    pub never_loaded: Vec<String>,
    pub build_folders: Vec<String>,
    pub private_kernels: Vec<String>,
    pub preloaded: Vec<String>,
    pub hidden_imports: BTreeMap<String, Vec<String>>,
    pub bundled_llvm: Vec<BundledLlvm>,
    provider: Vec<Provider>,
    pub runtime: Vec<Runtime>,
    pub load: Vec<Load>,
    kernel_data: Vec<KernelData>,
    pub optional: Vec<Optional>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct BundledLlvm {
    pub module: String,
    pub library: String,
    pub named_in: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    #[serde(rename = "section")]
    pub kind: RuntimeKind,
    libraries: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Runtime {
    pub title: String,
    pub names: Vec<String>,
    pub exports: Vec<String>,
    pub harm: String,
    #[serde(default)]
    pub tolerant: bool,
    #[serde(default)]
    pub private: bool,
    pub source: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Load {
    pub by: Vec<String>,
    pub names: Vec<String>,
    #[serde(default)]
    pub needed: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KernelData {
    library: String,
    pub folders: Vec<String>,
    pub source: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Optional {
    pub what: String,
    pub files: Vec<String>,
}

impl Knowledge {
    /// Whether an image may take this library from any Linux.
    pub fn is_baseline(&self, name: &str) -> bool {
        matches_any_wildcard(&self.glibc, name) || matches_any_wildcard(&self.system, name)
    }

    pub fn provider(&self, name: &str) -> Option<&Provider> {
        self.provider
            .iter()
            .find(|provider| matches_any_wildcard(&provider.libraries, name))
    }

    pub fn kernel_data(&self, name: &str) -> Option<&KernelData> {
        self.kernel_data
            .iter()
            .find(|data| matches_wildcard(&data.library, name))
    }
}

/// Reads a file, and keeps of its symbols those that mean something here.
pub fn scan(source: &mut dyn elf::ReadSeek) -> Scan {
    static SYMBOLS: LazyLock<HashSet<&[u8]>> = LazyLock::new(|| {
        let exports = KNOWN.runtime.iter().flat_map(|runtime| &runtime.exports);
        exports
            .map(String::as_str)
            .chain([DLOPEN])
            .map(str::as_bytes)
            .collect()
    });
    let mut scan = elf::scan(source, &|name| match name {
        _ if name.starts_with(b"PyInit_") => Some(MODULE_MARK.to_owned()),
        _ => SYMBOLS
            .contains(name)
            .then(|| String::from_utf8_lossy(name).into_owned()),
    });
    if let Scan::Loadable(_, linkage) = &mut scan
        && MAY_HOLD_LLVM
            .iter()
            .any(|symbol| linkage.exports.contains(*symbol))
    {
        match elf::llvm_version(source) {
            Ok(version) => linkage.llvm = version,
            Err(cause) => return Scan::Damaged(format!("it cannot be read: {cause}")),
        }
    }
    scan
}

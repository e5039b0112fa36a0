//! One file as the loader on the target would find it.

use std::rc::Rc;

use super::paths::file_name;
use crate::formats::elf::Scan;
use crate::model::probe::Linkage;
use crate::model::target::Arch;

/// Who provides a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileOrigin {
    /// It is in the tree under audit.
    Image,
    /// It is below a prefix that the manifest or the site file declares.
    Site,
    /// It is anywhere else on the machine.
    Host,
    /// It is a system library that the target is assumed to have. Its contents are unknown.
    Assumed,
}

#[derive(Debug)]
pub struct TargetFile {
    /// The absolute path, with all links resolved.
    pub path: String,
    /// The path as messages show it: relative to the tree's root if it is inside the tree.
    pub shown: String,
    pub origin: FileOrigin,
    pub scan: Scan,
}

/// The result of a search for a library.
pub struct FoundFile {
    /// The path that the search tried, with its links unresolved.
    pub opened_as: String,
    pub file: Rc<TargetFile>,
}

impl TargetFile {
    /// Stands in for a binary that cannot be read from here. It has no dependencies.
    pub fn placeholder(path: &str, soname: Option<&str>, origin: FileOrigin, arch: Arch) -> Self {
        let linkage = Linkage {
            soname: soname.map(str::to_owned),
            ..Linkage::default()
        };
        Self {
            path: path.to_owned(),
            shown: path.to_owned(),
            origin,
            scan: Scan::Loadable(arch, Box::new(linkage)),
        }
    }

    /// What the loader reads in the file, if it is a program or a shared library.
    pub fn linkage(&self) -> Option<&Linkage> {
        match &self.scan {
            Scan::Loadable(_, linkage) => Some(linkage),
            _ => None,
        }
    }

    pub fn is_loadable_on(&self, arch: Arch) -> bool {
        matches!(self.scan, Scan::Loadable(own, _) if own == arch)
    }

    /// The soname, or the file's name if it has none.
    pub fn name(&self) -> &str {
        self.linkage()
            .and_then(|linkage| linkage.soname.as_deref())
            .unwrap_or(file_name(&self.path))
    }
}

impl FoundFile {
    /// A file that is opened by its real path.
    pub fn by_real_path(file: Rc<TargetFile>) -> Self {
        Self {
            opened_as: file.path.clone(),
            file,
        }
    }
}

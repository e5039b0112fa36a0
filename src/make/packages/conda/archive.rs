//! Reads a conda package straight from its archive, with no copy on disk.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use rattler_conda_types::package::{
    EntryPoint, FileMode, HasPrefix, IndexJson, LinkJson, NoArchLinks, PackageFile, PathsJson,
};
use rattler_package_streaming::{read, seek};
use tar::EntryType;

use crate::base::limits::{EntryCounter, IN_MEMORY_BYTES, read_whole};
use crate::base::{Error, IoContext, Result};
use crate::make::packages::relocate::{Installer, Placeholder};
use crate::model::files::ImagePath;
use crate::model::package::Metadata;

/// A package in the `.conda` format or in the older `.tar.bz2` one.
pub struct CondaArchive<'a> {
    path: &'a Path,
    /// The file's original name, which gives its format. The store names it by its digest.
    name: &'a str,
}

type TarEntry<'a> = tar::Entry<'a, Box<dyn Read>>;

/// A `.conda` file has a tar archive for each of these. A `.tar.bz2` file has one for both.
#[derive(Clone, Copy, PartialEq)]
enum ArchivePart {
    Info,
    Content,
}

/// What the `info/` directory says about installing.
#[derive(Default)]
struct InstallInfo {
    /// The path at which the package was built, by the file that holds it.
    placeholders: HashMap<String, (FileMode, String)>,
    /// A `noarch: python` package has paths that depend on the Python that it is installed with.
    noarch_python: bool,
    link: Option<LinkJson>,
    licenses: Vec<String>,
}

impl InstallInfo {
    fn read_file(&mut self, path: &str, bytes: &mut dyn Read) -> io::Result<()> {
        match path {
            "info/paths.json" => {
                for entry in PathsJson::from_reader(bytes)?.paths {
                    if let Some(found) = entry.prefix_placeholder {
                        let path = &entry.relative_path;
                        self.add_placeholder(path, found.file_mode, &found.placeholder);
                    }
                }
            }
            // Old packages have only this. Where both exist they agree. It and `link.json` are read
            // before they are parsed, since only a malformed one may be skipped.
            "info/has_prefix" => {
                if let Ok(list) = HasPrefix::from_reader(&read_whole(bytes)?[..]) {
                    for entry in list.files {
                        self.add_placeholder(&entry.relative_path, entry.file_mode, &entry.prefix);
                    }
                }
            }
            "info/index.json" => {
                let index: serde_json::Value = serde_json::from_reader(bytes)?;
                self.noarch_python = index["noarch"] == "python";
                let license = index["license"].as_str().filter(|name| !name.is_empty());
                self.licenses = Vec::from_iter(license.map(str::to_owned));
            }
            "info/link.json" => self.link = LinkJson::from_reader(&read_whole(bytes)?[..]).ok(),
            _ => {}
        }
        Ok(())
    }

    fn add_placeholder(&mut self, path: &Path, mode: FileMode, placeholder: &str) {
        if !placeholder.is_empty() {
            let path = path.to_string_lossy().into_owned();
            self.placeholders
                .insert(path, (mode, placeholder.to_owned()));
        }
    }

    fn placeholder(&self, member: &str) -> Option<Placeholder<'_>> {
        let (mode, text) = self.placeholders.get(member)?;
        Some(match mode {
            FileMode::Binary => Placeholder::Binary(text),
            FileMode::Text => Placeholder::Text(text),
        })
    }

    /// Where a member of the archive goes in the image.
    fn destination(&self, member: &str, site_packages: &str) -> Result<ImagePath> {
        if !self.noarch_python {
            return ImagePath::new(member);
        }
        match member.split_once('/') {
            Some(("site-packages", rest)) => ImagePath::new(&format!("{site_packages}/{rest}")),
            Some(("python-scripts", rest)) => ImagePath::new(&format!("bin/{rest}")),
            _ => ImagePath::new(member),
        }
    }

    /// The commands that a `noarch: python` package leaves to the installer to write.
    fn entry_points(&self) -> &[EntryPoint] {
        match self.link.as_ref().map(|link| &link.noarch) {
            Some(NoArchLinks::Python(python)) => &python.entry_points,
            _ => &[],
        }
    }
}

impl<'a> CondaArchive<'a> {
    pub fn new(path: &'a Path, name: &'a str) -> Self {
        Self { path, name }
    }

    pub fn install(&self, installer: &mut Installer) -> Result<()> {
        let info = self.read_info()?;
        let site_packages = installer.platform().site_packages();
        installer.notes.licenses.clone_from(&info.licenses);

        self.walk(ArchivePart::Content, |member, entry| {
            let path = info.destination(member, &site_packages)?;
            let target = entry.link_name_bytes().unwrap_or_default();
            let target = String::from_utf8_lossy(&target).into_owned();
            match entry.header().entry_type() {
                EntryType::Directory if !info.noarch_python => installer.sink.dir(&path),
                EntryType::Symlink if !target.is_empty() => installer.sink.symlink(&path, &target),
                EntryType::Link => {
                    let target = target.trim_start_matches("./");
                    let original = info.destination(target, &site_packages)?;
                    installer.sink.duplicate(&path, &original)
                }
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    installer.notes.link_script |= is_link_script(member);
                    let executable = entry.header().mode().is_ok_and(|mode| mode & 0o111 != 0);
                    installer.file(&path, executable, info.placeholder(member), entry)?;
                    Ok(())
                }
                // Devices and pipes have no place in an image.
                _ => Ok(()),
            }
        })?;

        for entry in info.entry_points() {
            installer.entry_point(&entry.command, &entry.module, &entry.function)?;
        }
        Ok(())
    }

    pub fn licenses(&self) -> Result<Vec<String>> {
        Ok(self.read_info()?.licenses)
    }

    /// The Python distributions that the package installs. Their names often differ from its own.
    pub fn distributions(&self) -> Result<Vec<Metadata>> {
        let mut found = Vec::new();
        self.walk(ArchivePart::Content, |member, entry| {
            if is_python_metadata(member) {
                let text = read_whole(entry).map_err(|cause| self.unreadable(cause))?;
                found.extend(Metadata::parse(&String::from_utf8_lossy(&text)));
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// What a channel would list about the package. `None` if the archive does not say.
    pub(super) fn index(&self) -> Result<Option<IndexJson>> {
        let mut index = None;
        self.walk(ArchivePart::Info, |member, entry| {
            if member == "info/index.json" {
                let parsed = IndexJson::from_reader(entry.take(IN_MEMORY_BYTES));
                index = Some(parsed.map_err(|cause| self.unreadable(cause))?);
            }
            Ok(())
        })?;
        Ok(index)
    }

    fn read_info(&self) -> Result<InstallInfo> {
        let mut info = InstallInfo::default();
        self.walk(ArchivePart::Info, |member, entry| {
            info.read_file(member, &mut entry.take(IN_MEMORY_BYTES))
                .map_err(|cause| self.invalid(format!("{member}: {cause}")).caused_by(cause))
        })?;
        Ok(info)
    }

    /// Visits each member of one part of the archive, with its path.
    fn walk(
        &self,
        part: ArchivePart,
        mut visit: impl FnMut(&str, &mut TarEntry) -> Result<()>,
    ) -> Result<()> {
        let mut tar = tar::Archive::new(self.open(part)?);
        let mut counter = EntryCounter::new(format!("`{}`", self.name));
        for entry in tar.entries().map_err(|cause| self.unreadable(cause))? {
            let mut entry = entry.map_err(|cause| self.unreadable(cause))?;
            counter.add(1, entry.size())?;

            let path = String::from_utf8(entry.path_bytes().into_owned())
                .map_err(|cause| self.unreadable(cause))?;
            let member = path.trim_start_matches("./");
            if part_of(member) == Some(part) {
                visit(member, &mut entry)?;
            }
        }
        Ok(())
    }

    /// The decompressed tar archive that holds `part`.
    fn open(&self, part: ArchivePart) -> Result<Box<dyn Read>> {
        let file = BufReader::new(File::open(self.path).on("read", self.path)?);
        if !self.name.ends_with(".conda") {
            return Ok(Box::new(read::stream_tar_bz2(file).into_inner()));
        }

        let unreadable = |cause| self.unreadable(cause);
        match part {
            ArchivePart::Info => {
                let tar = seek::stream_conda_info(file).map_err(unreadable)?;
                Ok(Box::new(tar.into_inner()))
            }
            ArchivePart::Content => {
                let tar = seek::stream_conda_content(file).map_err(unreadable)?;
                Ok(Box::new(tar.into_inner()))
            }
        }
    }

    fn invalid(&self, reason: impl Display) -> Error {
        Error::refused(format!("cannot unpack `{}`: {reason}", self.name))
            .hint("the package is faulty; choose another release or build of it")
    }

    fn unreadable(&self, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
        self.invalid(&cause).caused_by(cause)
    }
}

/// `None` for the archive's root directory.
fn part_of(member: &str) -> Option<ArchivePart> {
    if matches!(member, "" | ".") {
        None
    } else if member == "info" || member.starts_with("info/") {
        Some(ArchivePart::Info)
    } else {
        Some(ArchivePart::Content)
    }
}

/// Whether conda would run this file when it installs the package.
fn is_link_script(member: &str) -> bool {
    member.starts_with("bin/.")
        && (member.ends_with("-post-link.sh") || member.ends_with("-pre-link.sh"))
}

fn is_python_metadata(member: &str) -> bool {
    let Some((_, inside)) = member.split_once("site-packages/") else {
        return false;
    };
    match inside.split_once('/') {
        Some((dir, "METADATA")) => dir.ends_with(".dist-info"),
        Some((dir, "PKG-INFO")) => dir.ends_with(".egg-info"),
        Some(_) => false,
        // An `.egg-info` may be a single file as well as a directory.
        None => inside.ends_with(".egg-info"),
    }
}

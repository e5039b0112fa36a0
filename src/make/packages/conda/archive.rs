//! Reads a conda package straight from its archive, with no copy on disk.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use rattler_conda_types::package::{
    FileMode, HasPrefix, LinkJson, NoArchLinks, PackageFile, PathsJson,
};
use rattler_package_streaming::{read, seek};
use tar::EntryType;

use crate::base::limits::{EntryCounter, IN_MEMORY_BYTES, read_whole};
use crate::base::{Error, IoContext, Result};
use crate::make::packages::relocate::{Installer, Placeholder};
use crate::model::files::ImagePath;
use crate::model::package::Metadata;

pub struct CondaArchive<'a> {
    pub path: &'a Path,
    /// The file's own name, whose ending gives its format.
    pub name: &'a str,
}

#[derive(Clone, Copy)]
enum Half {
    Info,
    Content,
}

/// What the `info/` folder says about installing.
#[derive(Default)]
struct Info {
    placeholders: HashMap<String, (FileMode, String)>,
    /// A `noarch: python` package has paths that depend on the Python that it joins.
    noarch_python: bool,
    link: Option<LinkJson>,
}

impl Info {
    fn mark(&mut self, path: &Path, mode: FileMode, placeholder: &str) {
        if !placeholder.is_empty() {
            self.placeholders.insert(
                path.to_string_lossy().into_owned(),
                (mode, placeholder.to_owned()),
            );
        }
    }

    fn read(&mut self, path: &str, bytes: &mut dyn Read) -> io::Result<()> {
        match path {
            "info/paths.json" => {
                for entry in PathsJson::from_reader(bytes)?.paths {
                    if let Some(found) = entry.prefix_placeholder {
                        self.mark(&entry.relative_path, found.file_mode, &found.placeholder);
                    }
                }
            }
            // Old packages have only this. Where both exist they agree.
            "info/has_prefix" => {
                for entry in HasPrefix::from_reader(bytes)
                    .map(|list| list.files)
                    .unwrap_or_default()
                {
                    self.mark(&entry.relative_path, entry.file_mode, &entry.prefix);
                }
            }
            "info/index.json" => {
                self.noarch_python =
                    serde_json::from_reader::<_, serde_json::Value>(bytes)?["noarch"] == "python";
            }
            "info/link.json" => self.link = LinkJson::from_reader(bytes).ok(),
            _ => {}
        }
        Ok(())
    }
}

impl CondaArchive<'_> {
    fn faulty(&self, cause: impl std::fmt::Display) -> Error {
        Error::refused(format!("cannot unpack `{}`: {cause}", self.name))
            .hint("the package is faulty; choose another release or build of it")
    }

    /// Visits each member of one half of the archive, with its path.
    fn walk(
        &self,
        half: Half,
        mut visit: impl FnMut(&str, &mut tar::Entry<Box<dyn Read>>) -> Result<()>,
    ) -> Result<()> {
        let file = BufReader::new(File::open(self.path).on("read", self.path)?);
        let faulty = |cause| self.faulty(cause);
        let stream: Box<dyn Read> = match (self.name.ends_with(".conda"), half) {
            (true, Half::Info) => {
                Box::new(seek::stream_conda_info(file).map_err(faulty)?.into_inner())
            }
            (true, Half::Content) => Box::new(
                seek::stream_conda_content(file)
                    .map_err(faulty)?
                    .into_inner(),
            ),
            (false, _) => Box::new(read::stream_tar_bz2(file).into_inner()),
        };
        let mut tally = EntryCounter::new(format!("`{}`", self.name));
        for entry in tar::Archive::new(stream)
            .entries()
            .map_err(|cause| self.faulty(cause))?
        {
            let mut entry = entry.map_err(|cause| self.faulty(cause))?;
            tally.add(1, entry.size())?;
            let path = String::from_utf8(entry.path_bytes().into_owned())
                .map_err(|cause| self.faulty(cause))?;
            let path = path.trim_start_matches("./");
            let is_info = path == "info" || path.starts_with("info/");
            if !matches!(path, "" | ".") && is_info == matches!(half, Half::Info) {
                visit(path, &mut entry)?;
            }
        }
        Ok(())
    }

    pub fn install(&self, installer: &mut Installer) -> Result<()> {
        let mut info = Info::default();
        self.walk(Half::Info, |path, entry| {
            info.read(path, &mut entry.take(IN_MEMORY_BYTES))
                .map_err(|cause| self.faulty(format!("{path}: {cause}")))
        })?;
        let site_packages = installer.platform().site_packages();
        let place = |path: &str| match path.split_once('/').filter(|_| info.noarch_python) {
            Some(("site-packages", rest)) => ImagePath::new(&format!("{site_packages}/{rest}")),
            Some(("python-scripts", rest)) => ImagePath::new(&format!("bin/{rest}")),
            _ => ImagePath::new(path),
        };
        self.walk(Half::Content, |name, entry| {
            let path = place(name)?;
            let target =
                String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            match entry.header().entry_type() {
                EntryType::Directory if !info.noarch_python => installer.sink.dir(&path),
                EntryType::Symlink if !target.is_empty() => installer.sink.symlink(&path, &target),
                EntryType::Link => installer
                    .sink
                    .duplicate(&path, &place(target.trim_start_matches("./"))?),
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let is_link_script = |end| name.starts_with("bin/.") && name.ends_with(end);
                    installer.remarks.link_script |=
                        is_link_script("-post-link.sh") || is_link_script("-pre-link.sh");
                    let placeholder = info.placeholders.get(name).map(|(mode, text)| match mode {
                        FileMode::Binary => Placeholder::Binary(text),
                        FileMode::Text => Placeholder::Text(text),
                    });
                    let executable = entry.header().mode().is_ok_and(|mode| mode & 0o111 != 0);
                    installer
                        .file(&path, executable, placeholder, entry)
                        .map(drop)
                }
                // Devices and pipes have no place in an image.
                _ => Ok(()),
            }
        })?;
        if let Some(LinkJson {
            noarch: NoArchLinks::Python(python),
            ..
        }) = &info.link
        {
            for entry in &python.entry_points {
                installer.entry_point(&entry.command, &entry.module, &entry.function)?;
            }
        }
        Ok(())
    }

    /// The Python distributions that the package installs. Their names often differ from its own.
    pub fn distributions(&self) -> Result<Vec<Metadata>> {
        let mut found = Vec::new();
        self.walk(Half::Content, |path, entry| {
            let inside = path
                .split_once("site-packages/")
                .map_or("", |(_, inside)| inside);
            let is_metadata = match inside.split_once('/') {
                Some((folder, "METADATA")) => folder.ends_with(".dist-info"),
                Some((folder, "PKG-INFO")) => folder.ends_with(".egg-info"),
                Some(_) => false,
                None => inside.ends_with(".egg-info"),
            };
            if is_metadata {
                let text = read_whole(entry).map_err(|cause| self.faulty(cause))?;
                found.extend(Metadata::parse(&String::from_utf8_lossy(&text)));
            }
            Ok(())
        })?;
        Ok(found)
    }
}

//! Installs a wheel straight from its archive, as the binary distribution format prescribes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use zip::ZipArchive;

use crate::base::limits::{EntryCounter, read_whole};
use crate::base::{Error, IoContext, Result};
use crate::make::packages::relocate::{Installer, Placeholder};
use crate::model::files::{Content, ImagePath};
use crate::model::license;
use crate::model::package::Metadata;
use crate::model::target::Platform;

/// Files in `.dist-info` that describe an installation, so the wheel's own copies are left out.
const NOT_INSTALLED: [&str; 4] = ["RECORD", "RECORD.jws", "RECORD.p7s", "INSTALLER"];

pub struct Wheel {
    name: String,
    zip: ZipArchive<BufReader<File>>,
    /// Each file's index in the archive. They are sorted by name, because two builds of one source
    /// may write them in different orders.
    members: BTreeMap<String, usize>,
    /// `NAME-VERSION.dist-info/`, as the wheel spells it.
    dist_info: String,
}

impl Wheel {
    /// `name` is the wheel's original file name, for messages.
    pub fn open(path: &Path, name: &str) -> Result<Self> {
        let file = BufReader::new(File::open(path).on("read", path)?);
        let zip_error = |cause| unreadable(name, cause);
        let mut zip = ZipArchive::new(file).map_err(zip_error)?;

        let mut members = BTreeMap::new();
        let mut counter = EntryCounter::new(format!("`{name}`"));
        for index in 0..zip.len() {
            let member = zip.by_index_raw(index).map_err(zip_error)?;
            // The stated size can be trusted as a limit, since the library yields no more.
            counter.add(1, member.size())?;
            if !member.is_dir() {
                members.insert(member.name().map_err(zip_error)?.into_owned(), index);
            }
        }

        // A `.dist-info` further down belongs to a package that this one bundles.
        let stem = members
            .keys()
            .filter_map(|member| member.strip_suffix(".dist-info/METADATA"))
            .find(|stem| !stem.contains('/'))
            .ok_or_else(|| invalid(name, "it has no `METADATA`"))?;
        Ok(Self {
            name: name.to_owned(),
            dist_info: format!("{stem}.dist-info/"),
            zip,
            members,
        })
    }

    /// The text of a file in `.dist-info`, which is empty if there is no such file.
    fn read_dist_info(&mut self, file: &str) -> Result<String> {
        let Some(&index) = self.members.get(&format!("{}{file}", self.dist_info)) else {
            return Ok(String::new());
        };
        let member = self
            .zip
            .by_index(index)
            .map_err(|cause| unreadable(&self.name, cause))?;
        let bytes = read_whole(member).map_err(|cause| unreadable(&self.name, cause))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn metadata(&mut self) -> Result<Metadata> {
        let metadata = Metadata::parse(&self.read_dist_info("METADATA")?);
        metadata.ok_or_else(|| invalid(&self.name, "its `METADATA` has no name or no version"))
    }

    pub fn licenses(&mut self) -> Result<Vec<String>> {
        Ok(license::in_metadata(&self.read_dist_info("METADATA")?))
    }

    /// Whether it has a top-level module or package of this name.
    pub fn has_module(&self, name: &str) -> bool {
        let mut members = self.members.keys();
        members.any(|member| member.split(['/', '.']).next() == Some(name))
    }

    pub fn has_program(&mut self, name: &str) -> Result<bool> {
        let entry_points = self.read_dist_info("entry_points.txt")?;
        let file = format!(".data/scripts/{name}");
        Ok(scripts(&entry_points).iter().any(|script| script.0 == name)
            || self.members.keys().any(|member| member.ends_with(&file)))
    }

    /// Visits each file that gets installed, with its name and whether it is executable.
    pub fn walk(
        &mut self,
        mut visit: impl FnMut(&str, bool, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        for (name, index) in &self.members {
            let in_dist_info = name.strip_prefix(&self.dist_info);
            if in_dist_info.is_some_and(|file| NOT_INSTALLED.contains(&file)) {
                continue;
            }
            let mut member = self
                .zip
                .by_index(*index)
                .map_err(|cause| unreadable(&self.name, cause))?;
            let executable = member.unix_mode().is_some_and(|mode| mode & 0o111 != 0);
            visit(name, executable, &mut member)?;
        }
        Ok(())
    }

    /// `build_prefix` is for a wheel that was built here and holds the path of the prefix that it
    /// was built in. That path is relocated like a conda package's placeholder.
    pub fn install(&mut self, installer: &mut Installer, build_prefix: Option<&str>) -> Result<()> {
        let platform = installer.platform();
        let wheel_name = self.name.clone();
        let package = self.metadata()?.name;
        installer.notes.licenses = self.licenses()?;
        let placeholder = build_prefix.map(Placeholder::Binary);

        let mut installed = BTreeMap::new();
        self.walk(|member, executable, bytes| {
            // An absolute name would look harmless once it is joined to a directory.
            ImagePath::new(member)?;
            let Some((dir, rest)) = destination(member, &package, &platform) else {
                let reason = format!("`{member}` is in no directory that a wheel may have");
                return Err(invalid(&wheel_name, reason));
            };
            let path = ImagePath::new(&format!("{dir}/{rest}"))?;
            let content = installer.file(&path, executable || dir == "bin", placeholder, bytes)?;
            installed.insert(path, content);
            Ok(())
        })?;

        let entry_points = self.read_dist_info("entry_points.txt")?;
        for (command, module, function) in scripts(&entry_points) {
            let (path, content) = installer.entry_point(command, module, function)?;
            installed.insert(path, content);
        }
        self.write_record(installer, installed)
    }

    /// Writes `INSTALLER`, and the `RECORD` that lists it with the other installed files.
    fn write_record(
        &self,
        installer: &mut Installer,
        mut installed: BTreeMap<ImagePath, Content>,
    ) -> Result<()> {
        let site_packages = installer.platform().site_packages();
        let dist_info = &self.dist_info;
        let in_dist_info = |file| ImagePath::new(&format!("{site_packages}/{dist_info}{file}"));
        let sink = &mut *installer.sink;

        let path = in_dist_info("INSTALLER")?;
        let content = sink.file(&path, false, &mut "envbuild\n".as_bytes())?;
        installed.insert(path, content);

        let record = render_record(&installed, &site_packages, dist_info)
            .on("list the files of", &self.name)?;
        sink.file(&in_dist_info("RECORD")?, false, &mut record.as_slice())?;
        Ok(())
    }
}

/// The directory of the image that a member goes to, and its path below that. `None` for a member
/// in an unknown subdirectory of `NAME-VERSION.data`.
fn destination<'m>(
    member: &'m str,
    package: &str,
    platform: &Platform,
) -> Option<(String, &'m str)> {
    let in_data = match member.split_once('/') {
        Some((top, rest)) if top.ends_with(".data") && top.contains('-') => rest,
        _ => return Some((platform.site_packages(), member)),
    };
    let (scheme, rest) = in_data.split_once('/')?;
    let dir = match scheme {
        "purelib" | "platlib" => platform.site_packages(),
        "scripts" => "bin".to_owned(),
        "headers" => format!("include/{}/{package}", platform.interpreter()),
        "data" => ".".to_owned(),
        _ => return None,
    };
    Some((dir, rest))
}

/// The command, module and function of each script in `entry_points.txt`.
fn scripts(entry_points: &str) -> Vec<(&str, &str, &str)> {
    let mut scripts = Vec::new();
    let mut in_scripts = false;
    for line in entry_points.lines().map(str::trim) {
        if line.starts_with('[') {
            in_scripts = matches!(line, "[console_scripts]" | "[gui_scripts]");
        } else if in_scripts && !line.starts_with(['#', ';']) {
            scripts.extend(parse_script(line));
        }
    }
    scripts
}

/// Reads `command = module:function [extras]`.
fn parse_script(line: &str) -> Option<(&str, &str, &str)> {
    let (command, target) = line.split_once('=')?;
    let without_extras = target.split('[').next()?;
    let (module, function) = without_extras.split_once(':')?;
    Some((command.trim(), module.trim(), function.trim()))
}

/// The paths in a `RECORD` start from `site-packages`, even for files outside it.
fn render_record(
    installed: &BTreeMap<ImagePath, Content>,
    site_packages: &str,
    dist_info: &str,
) -> io::Result<Vec<u8>> {
    let inside = format!("{site_packages}/");
    let to_root = "../".repeat(site_packages.split('/').count());

    let mut csv = csv::Writer::from_writer(Vec::new());
    for (path, content) in installed {
        let relative = match path.as_str().strip_prefix(&inside) {
            Some(rest) => rest.to_owned(),
            None => format!("{to_root}{path}"),
        };
        let digest = format!("sha256={}", URL_SAFE_NO_PAD.encode(content.sha256.0));
        csv.write_record([relative, digest, content.size.to_string()])?;
    }
    csv.write_record([&format!("{dist_info}RECORD"), "", ""])?;
    csv.into_inner().map_err(|error| error.into_error())
}

fn invalid(name: &str, reason: impl Display) -> Error {
    Error::refused(format!("cannot unpack `{name}`: {reason}"))
        .hint("the wheel is faulty; use another release of it")
}

fn unreadable(name: &str, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    invalid(name, &cause).caused_by(cause)
}

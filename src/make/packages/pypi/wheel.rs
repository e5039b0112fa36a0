//! Installs a wheel straight from its archive, as the binary distribution format prescribes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use base64::Engine;
use zip::ZipArchive;

use crate::base::limits::{EntryCounter, read_whole};
use crate::base::{Error, IoContext, Result};
use crate::make::packages::relocate::{Installer, Placeholder};
use crate::model::files::{Content, ImagePath};
use crate::model::package::Metadata;

/// Files in `.dist-info` that describe an installation, and so are written anew.
const REWRITTEN: [&str; 4] = ["RECORD", "RECORD.jws", "RECORD.p7s", "INSTALLER"];

pub struct Wheel {
    name: String,
    zip: ZipArchive<BufReader<File>>,
    /// Each file's name and its number in the archive. Sorted, because a build may write them in any order.
    members: BTreeMap<String, usize>,
    /// `NAME-VERSION`, as the `.dist-info` folder spells it.
    stem: String,
}

fn faulty(name: &str, cause: impl Display) -> Error {
    Error::refused(format!("cannot unpack `{name}`: {cause}"))
        .hint("the wheel is faulty; use another release of it")
}

impl Wheel {
    /// `name` is the file's own name, for messages.
    pub fn open(path: &Path, name: &str) -> Result<Self> {
        let mut zip = ZipArchive::new(BufReader::new(File::open(path).on("read", path)?))
            .map_err(|cause| faulty(name, cause))?;
        let (mut members, mut tally) = (BTreeMap::new(), EntryCounter::new(format!("`{name}`")));
        for number in 0..zip.len() {
            let member = zip
                .by_index_raw(number)
                .map_err(|cause| faulty(name, cause))?;
            // The library yields no more than this stated size.
            tally.add(1, member.size())?;
            if !member.is_dir() {
                members.insert(
                    member
                        .name()
                        .map_err(|cause| faulty(name, cause))?
                        .into_owned(),
                    number,
                );
            }
        }
        let mut stems = members
            .keys()
            .filter_map(|member| member.strip_suffix(".dist-info/METADATA"));
        let stem = stems
            .find(|stem| !stem.contains('/'))
            .ok_or_else(|| faulty(name, "it has no `METADATA`"))?;
        Ok(Self {
            name: name.to_owned(),
            stem: stem.to_owned(),
            zip,
            members,
        })
    }

    /// A file of `.dist-info`, which is empty if it is absent.
    fn dist_info(&mut self, file: &str) -> Result<String> {
        let Some(&number) = self.members.get(&format!("{}.dist-info/{file}", self.stem)) else {
            return Ok(String::new());
        };
        let member = self
            .zip
            .by_index(number)
            .map_err(|cause| faulty(&self.name, cause))?;
        Ok(
            String::from_utf8_lossy(
                &read_whole(member).map_err(|cause| faulty(&self.name, cause))?,
            )
            .into_owned(),
        )
    }

    pub fn metadata(&mut self) -> Result<Metadata> {
        let metadata = Metadata::parse(&self.dist_info("METADATA")?);
        metadata.ok_or_else(|| faulty(&self.name, "its `METADATA` has no name or no version"))
    }

    /// Visits each file that gets installed, with its name and whether it is executable.
    pub fn walk(
        &mut self,
        mut visit: impl FnMut(&str, bool, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let dist_info = format!("{}.dist-info/", self.stem);
        for (name, number) in &self.members {
            if !name
                .strip_prefix(&dist_info)
                .is_some_and(|file| REWRITTEN.contains(&file))
            {
                let mut member = self
                    .zip
                    .by_index(*number)
                    .map_err(|cause| faulty(&self.name, cause))?;
                visit(
                    name,
                    member.unix_mode().is_some_and(|mode| mode & 0o111 != 0),
                    &mut member,
                )?;
            }
        }
        Ok(())
    }

    /// `built_in` is the prefix that a wheel built here has recorded, if it has.
    pub fn install(&mut self, installer: &mut Installer, built_in: Option<&str>) -> Result<()> {
        let platform = installer.platform();
        let site_packages = platform.site_packages();
        let dist_info = format!("{}.dist-info/", self.stem);
        let (wheel, package) = (self.name.clone(), self.metadata()?.name);
        let mut installed = BTreeMap::new();
        self.walk(|name, executable, bytes| {
            ImagePath::new(name)?;
            let in_data = name
                .split_once('/')
                .filter(|(folder, _)| folder.ends_with(".data") && folder.contains('-'));
            let (folder, rest) = match in_data.map(|(_, rest)| rest.split_once('/')) {
                None => (site_packages.clone(), name),
                Some(Some(("purelib" | "platlib", rest))) => (site_packages.clone(), rest),
                Some(Some(("scripts", rest))) => ("bin".to_owned(), rest),
                Some(Some(("headers", rest))) => (
                    format!("include/{}/{package}", platform.interpreter()),
                    rest,
                ),
                Some(Some(("data", rest))) => (".".to_owned(), rest),
                Some(_) => {
                    return Err(faulty(
                        &wheel,
                        format!("`{name}` is in no folder that a wheel may have"),
                    ));
                }
            };
            let path = ImagePath::new(&format!("{folder}/{rest}"))?;
            let placeholder = built_in.map(Placeholder::Binary);
            installed.insert(
                path.clone(),
                installer.file(&path, executable || folder == "bin", placeholder, bytes)?,
            );
            Ok(())
        })?;

        for (command, module, function) in commands(&self.dist_info("entry_points.txt")?) {
            installed.extend([installer.entry_point(command, module, function)?]);
        }
        let in_dist_info = |file| ImagePath::new(&format!("{site_packages}/{dist_info}{file}"));
        let path = in_dist_info("INSTALLER")?;
        installed.insert(
            path.clone(),
            installer.sink.file(&path, false, &mut &b"envbuild\n"[..])?,
        );
        let record =
            record(&installed, &site_packages, &dist_info).on("list the files of", &wheel)?;
        installer
            .sink
            .file(&in_dist_info("RECORD")?, false, &mut record.as_slice())
            .map(drop)
    }
}

/// The command, module and function of each script in `entry_points.txt`.
fn commands(entry_points: &str) -> Vec<(&str, &str, &str)> {
    let mut commands = Vec::new();
    let mut in_scripts = false;
    for line in entry_points
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with(['#', ';']))
    {
        if line.starts_with('[') {
            in_scripts = matches!(line, "[console_scripts]" | "[gui_scripts]");
        } else if in_scripts
            && let Some((command, target)) = line.split_once('=')
            && let Some((module, function)) = target
                .split('[')
                .next()
                .and_then(|target| target.split_once(':'))
        {
            commands.push((command.trim(), module.trim(), function.trim()));
        }
    }
    commands
}

fn record(
    installed: &BTreeMap<ImagePath, Content>,
    site_packages: &str,
    dist_info: &str,
) -> io::Result<Vec<u8>> {
    let (inside, to_root) = (
        format!("{site_packages}/"),
        "../".repeat(site_packages.split('/').count()),
    );
    let mut csv = csv::Writer::from_writer(Vec::new());
    for (path, content) in installed {
        let path = path
            .as_str()
            .strip_prefix(&inside)
            .map_or_else(|| format!("{to_root}{path}"), str::to_owned);
        let digest = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(content.sha256.0);
        csv.write_record([path, format!("sha256={digest}"), content.size.to_string()])?;
    }
    csv.write_record([&format!("{dist_info}RECORD"), "", ""])?;
    csv.into_inner().map_err(|error| error.into_error())
}

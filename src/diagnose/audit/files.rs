//! Faults that need no loader: scripts and links that lead astray, and what the packages' records show.

use std::collections::BTreeMap;

use super::deployment::Visibility;
use super::knowledge::KNOWN;
use super::tally::{Fault, Tally};
use super::tree::{Tree, file_name, folder};
use super::world::World;
use crate::base::text::some_of;
use crate::base::wildcard::{matches_any_wildcard, matches_wildcard};
use crate::formats::elf::Scan;
use crate::model::files::{FileNode, ImagePath};
use crate::model::{Code, Finding, Severity};

pub fn check_paths(world: &World, tally: &mut Tally) {
    // In a whole root file system every path is its own.
    if world.deployment.mount.is_empty() {
        return;
    }
    let scripts = world
        .tree
        .scans
        .iter()
        .filter_map(|(path, scan)| match scan {
            Scan::Script(interpreter) if folder(path) == "bin" => {
                Some((path, interpreter, "starts"))
            }
            _ => None,
        });
    let links = world
        .tree
        .names
        .iter()
        .filter_map(|(path, name)| match name {
            FileNode::Link(target) if !matches_any_wildcard(&KNOWN.never_loaded, path) => {
                Some((path, target, "is a link to"))
            }
            _ => None,
        });
    for (path, target, verb) in scripts
        .chain(links)
        .filter(|(_, target, _)| target.starts_with('/'))
    {
        let is_usual = verb == "starts"
            && matches!(folder(target), "/bin" | "/usr/bin")
            && !target.contains("python");
        if matches_wildcard("bin/python*", path)
            && world.deployment.visibility == Visibility::ThisMachine
            && world.resolve(target).is_none()
        {
            let finding = Finding::new(
                Code::LibraryMissing,
                Severity::Error,
                [path],
                format!("`{path}` {verb} `{target}`, which is missing"),
            );
            tally.add(Fault::new(
                "python",
                finding.hint("make the environment again, with a Python that this machine has"),
            ));
            continue;
        }
        let (code, ending, hint) = match world.inside(target) {
            None if is_usual || world.is_site(target) => continue,
            Some(_) if !world.deployment.relocatable && world.resolve(target).is_some() => continue,
            Some(_) => (
                Code::PathNotRelocatable,
                "so it works only at that mount point",
                "build with envbuild, which makes such paths relative",
            ),
            None if verb == "starts"
                && world
                    .tree
                    .get(&format!("bin/{}", file_name(target)))
                    .is_some()
                && world.resolve(target).is_none() =>
            {
                (
                    Code::PathNotRelocatable,
                    "where the environment no longer is",
                    "move it back, or build it anew",
                )
            }
            None => (
                Code::HostLeak,
                "which is outside the image and the declared site",
                "make sure that every node has that file",
            ),
        };
        let finding = Finding::new(
            code,
            Severity::Warning,
            [path],
            format!("`{path}` {verb} `{target}`, {ending}"),
        );
        tally.add(Fault::new(
            format!("{ending} {}", folder(path) == "bin"),
            finding.hint(hint),
        ));
    }
}

/// For a tree that another tool has installed: files that two packages claim, and files that an installer left out.
pub fn check_records(tree: &Tree, tally: &mut Tally) {
    let mut claims = BTreeMap::<String, (&str, String)>::new();
    let mut conflicts = BTreeMap::<_, Vec<_>>::new();
    for record in tree
        .names
        .keys()
        .filter(|path| path.ends_with(".dist-info/RECORD"))
    {
        let (info, text) = (folder(record), tree.read(record).unwrap_or_default());
        let (package, Ok(place)) = (
            file_name(info).trim_end_matches(".dist-info"),
            ImagePath::new(info),
        ) else {
            continue;
        };
        // conda's records are those of the build, not of what it installs; a vendored package's are not kept up.
        let is_exact = info
            .rsplit('/')
            .nth(1)
            .is_some_and(|parent| parent.ends_with("-packages"))
            && tree
                .text(&format!("{info}/INSTALLER"))
                .is_some_and(|installer| matches!(installer.trim(), "pip" | "uv"));
        let mut absent = Vec::new();
        let mut rows = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .from_reader(text.as_slice());
        for row in rows
            .records()
            .flatten()
            .filter(|_| !matches_any_wildcard(&KNOWN.never_loaded, record))
        {
            let (Some(path), Some(hash)) =
                (row.get(0).and_then(|path| place.follow(path)), row.get(1))
            else {
                continue;
            };
            if hash.is_empty() || !(path.ends_with(".py") || path.contains(".so")) {
                continue;
            }
            if is_exact && tree.get(&path).is_none() {
                absent.push(path.clone());
            }
            match claims.insert(path.clone(), (package, hash.to_owned())) {
                Some((other, theirs)) if theirs != hash => {
                    conflicts.entry((other, package)).or_default().push(path)
                }
                _ => {}
            }
        }
        if !absent.is_empty() {
            let message = format!(
                "`{package}` is installed only in part: it lacks {}",
                some_of(&absent)
            );
            let finding = Finding::new(Code::FileDamaged, Severity::Warning, [info], message)
                .hint("install it again");
            tally.add(Fault::new("records", finding));
        }
    }
    for ((one, other), paths) in conflicts {
        let message = format!(
            "`{one}` and `{other}` each bring their own {}",
            some_of(&paths)
        );
        let finding = Finding::new(Code::FileConflict, Severity::Warning, paths, message)
            .hint("remove both packages, and install the one that you need");
        tally.add(Fault::new(format!("{one} {other}"), finding));
    }
}

//! Applies a patch to a copy of a source, with this machine's `patch`.

use std::path::Path;
use std::process::Command;

use crate::base::process::{capture, output_tail, scrub};
use crate::base::temp::ScratchDir;
use crate::base::{Error, Result, fs};

/// `dirs` are the directories from which the patch's paths may start, the likeliest first.
pub fn apply(patch: &Path, dirs: &[&Path], scratch: &ScratchDir) -> Result<()> {
    let mut text = fs::read_optional(patch)?.unwrap_or_default();
    let name = patch.file_name().unwrap_or_default().display();
    if text.trim().is_empty() {
        let hint = "write it with `git diff` or `diff -u`, or remove it from `patches`";
        return Err(Error::usage(format!("the patch `{name}` is empty")).hint(hint));
    }
    // Editors drop the last newline, without which `patch` takes the file for cut short.
    if !text.ends_with('\n') {
        text.push('\n');
    }
    let copy = scratch.join("patch");
    fs::write(&copy, text)?;

    let run = |dir: &Path, flags: &[&str]| {
        let mut command = Command::new("patch");
        scrub(&mut command, |name| name == "PATH")
            .current_dir(dir)
            .args(["--force", "--no-backup-if-mismatch", "--reject-file=-"])
            .args(flags)
            .arg("--input")
            .arg(&copy);
        capture(&mut command)
    };

    // git writes `a/` and `b/` before the paths, and `diff` does not.
    let mut reasons = Vec::new();
    for dir in dirs {
        for strip in ["-p1", "-p0"] {
            let mut output = run(dir, &[strip, "--dry-run"])?;
            if output.status.success() {
                output = run(dir, &[strip])?;
            }
            if output.status.success() {
                return Ok(());
            }
            reasons.push(output_tail(&output));
        }
    }

    let found_files = reasons
        .iter()
        .find(|text| !text.contains("can't find file"));
    let reason = found_files.unwrap_or(&reasons[0]).lines();
    // `patch` advises on its own options, which are not the user's to choose.
    let reason: Vec<_> = reason.filter(|line| !line.contains("--strip")).collect();
    let message = format!("the patch `{name}` does not apply:\n{}", reason.join("\n"));
    Err(Error::refused(message).hint(
        "make it anew for this release, with `git diff` or `diff -u` in the source's top \
         directory; if the release has the change already, remove it from `patches`",
    ))
}

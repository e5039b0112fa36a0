//! Applies a patch to a copy of a source, with this machine's `patch`.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::base::limits::read_whole;
use crate::base::process::{capture, output_tail, scrub};
use crate::base::temp::ScratchDir;
use crate::base::{Error, IoContext, Result, fs};

/// `dirs` are the directories from which the patch's paths may start, the likeliest first.
pub fn apply(patch: &Path, dirs: &[&Path], scratch: &ScratchDir) -> Result<()> {
    // A patch has the encoding of the source that it quotes, which need not be UTF-8.
    let file = File::open(patch).on("read", patch)?;
    let mut reader = DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
    let mut bytes = read_whole(&mut reader).on("read", patch)?;
    let name = patch.file_name().unwrap_or_default().display();
    if bytes.trim_ascii().is_empty() {
        let hint = "write it with `git diff` or `diff -u`, or remove it from `patches`";
        return Err(Error::usage(format!("the patch `{name}` is empty")).hint(hint));
    }
    // Editors drop the last newline, without which `patch` takes the file for cut short.
    if !bytes.ends_with(b"\n") {
        bytes.push(b'\n');
    }
    let copy = scratch.join("patch");
    fs::write(&copy, &bytes)?;

    let text = String::from_utf8_lossy(&bytes);
    let attempts = dirs.iter().flat_map(|dir| {
        let strips = strip_flags(&text, dir);
        strips.map(|strip| (dir, strip))
    });
    let mut reason = None;
    for (dir, strip) in attempts {
        let Some(refusal) = try_in(dir, &copy, strip)? else {
            return Ok(());
        };
        // Once its files are found, any other reading of its paths would change the wrong ones.
        if !refusal.contains("can't find file") {
            reason = Some(refusal);
            break;
        }
        reason.get_or_insert(refusal);
    }

    // `patch` advises on its own options, which are not the user's to choose.
    let reason = reason.unwrap_or_default();
    let is_advice = |line: &str| line.contains("--strip") || line.contains("--binary");
    let reason: Vec<_> = reason.lines().filter(|line| !is_advice(line)).collect();
    let message = format!("the patch `{name}` does not apply:\n{}", reason.join("\n"));
    Err(Error::refused(message).hint(
        "make it anew for this release, with `git diff` or `diff -u` in the source's top \
         directory; if the release has the change already, remove it from `patches`",
    ))
}

/// Applies all of the patch, or else none of it and returns what `patch` has said.
fn try_in(dir: &Path, patch: &Path, strip: &str) -> Result<Option<String>> {
    let run = |flags: &[&str]| {
        let mut command = Command::new("patch");
        scrub(&mut command, |name| name == "PATH")
            .current_dir(dir)
            .args(["--force", "--no-backup-if-mismatch", "--reject-file=-"])
            .arg(strip)
            .args(flags)
            .arg("--input")
            .arg(patch);
        capture(&mut command)
    };

    // `patch` drops the carriage returns of a patch, which is wrong if the source has them too.
    let mut flags = Vec::new();
    let mut output = run(&["--dry-run"])?;
    if output_tail(&output).contains("different line endings") {
        flags.push("--binary");
        output = run(&["--dry-run", "--binary"])?;
    }
    if output.status.success() {
        output = run(&flags)?;
    }
    Ok((!output.status.success()).then(|| output_tail(&output)))
}

/// Whether the patch's paths are taken as written (`-p0`) or without their first directory, with
/// the likelier first. git puts `a/` and `b/` before them, and `diff -r` the names of two trees.
fn strip_flags(patch: &str, dir: &Path) -> [&'static str; 2] {
    let words_after = |start: &str| {
        let rest = patch.lines().find_map(|line| line.strip_prefix(start));
        Vec::from_iter(rest.unwrap_or_default().split_whitespace())
    };
    let [old, new] = ["--- ", "+++ "].map(|start| words_after(start).first().copied());
    let is_as_written = match (&words_after("diff --git ")[..], old, new) {
        ([old, new], ..) => old == new,
        (_, Some(old), Some(new)) if !old.starts_with("a/") && !new.starts_with("b/") => {
            let top = new.split_once('/').map_or("", |(top, _)| top);
            [old, new].contains(&"/dev/null") || dir.join(top).is_dir()
        }
        _ => false,
    };
    if is_as_written {
        ["-p0", "-p1"]
    } else {
        ["-p1", "-p0"]
    }
}

//! What makes `module load NAME/VERSION` work: a folder of commands that start inside the image, and a modulefile.

use std::path::Path;

use super::Publication;
use super::directory::IMAGE_NAME;
use crate::base::temp::write_atomic;
use crate::base::{IoContext, Result, fs};
use crate::formats::squashfs::Reader;
use crate::model::files::FileNode;

/// The folder for `module use`, in a destination.
pub const FOLDER: &str = "modulefiles";

/// Python, MPI, and the packages' own commands. The image's `xz` or `clear` should not hide the system's.
fn commands(image: &Path) -> Result<Vec<String>> {
    let reader = Reader::open(image)?;
    let is_python_script = |number| {
        let mut head = Vec::new();
        reader
            .file(number)
            .map(|file| std::io::Read::read_to_end(&mut std::io::Read::take(file, 300), &mut head));
        head.starts_with(b"#!") && memchr::memmem::find(&head, b"/python3").is_some()
    };
    let wanted = reader.names().filter_map(|(path, kind)| {
        let name = path
            .strip_prefix("bin/")
            .filter(|name| !name.contains('/'))?;
        let is_script =
            matches!(kind, FileNode::File { executable: true, data } if is_python_script(data));
        (is_script || name.starts_with("python") || name.starts_with("mpi"))
            .then(|| name.to_owned())
    });
    Ok(wanted.collect())
}

/// Fills `bin/` and `libexec/` of a version's folder. It holds its own envbuild, so its users need none.
pub fn write_commands(folder: &Path, image: &Path) -> Result<()> {
    let (bin, libexec) = (folder.join("bin"), folder.join("libexec"));
    let script = format!(
        "#!/bin/sh\n# Runs the image's command of this name.\nhere=$(command -p realpath -- \"$0\"); here=${{here%/*}}\n\
         exec \"$here/envbuild\" -q run \"${{here%/*}}/{IMAGE_NAME}\" -- \"${{0##*/}}\" \"$@\"\n"
    );
    write_atomic(&libexec.join("command"), script)?;
    let program = libexec.join("envbuild");
    let copied = std::fs::copy("/proc/self/exe", &program)
        .and_then(|_| std::fs::File::open(&program)?.sync_all());
    copied.on("write in", &libexec)?;
    ["command", "envbuild"]
        .iter()
        .try_for_each(|name| fs::set_mode(&libexec.join(name), 0o555))?;
    fs::create_dir_all(&bin)?;
    for name in commands(image)? {
        std::os::unix::fs::symlink("../libexec/command", bin.join(name)).on("write in", &bin)?;
    }
    [bin, libexec]
        .iter()
        .try_for_each(|folder| fs::add_mode(folder, 0o755))
}

/// As a Tcl word that stays text. Lmod passes it on inside Lua's long brackets, so those go.
fn word(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '[' | ']' => "_".to_owned(),
        '\\' | '"' | '$' | '{' | '}' => format!("\\{c}"),
        _ if c.is_control() => " ".to_owned(),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// In Tcl, which Lmod reads too. It finds the image from its own place.
pub fn text(publication: &Publication) -> String {
    let (name, version) = (&publication.info.name, &publication.info.version);
    let mut text = format!(
        "#%Module1.0\nmodule-whatis \"{name} {version}: Python {}, built by envbuild\"\nconflict {name}\n\
         set here [file dirname [file normalize $ModulesCurrentModulefile]]\n\
         prepend-path PATH [file normalize \"$here/../../{name}/{version}/bin\"]\n",
        publication.info.python
    );
    if let Some(waiver) = &publication.receipt.waiver {
        let warning = format!("{name}/{version} was {waiver}");
        text += &format!(
            "if {{[module-info mode load]}} {{\n    puts stderr {}\n}}\n",
            word(&warning)
        );
    }
    text
}

//! Directories that stand for an image's `bin/` on a file system that all nodes share.
//!
//! An image is mounted on one node, so a path into it means nothing to a task on another. A
//! *wrapper* is a script with the name of one of its programs, which mounts the image wherever it
//! runs. A published version has its wrappers in [`PUBLISHED_DIR`]. Any other image gets them when
//! it is first run.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::base::fs::{self, parent};
use crate::base::process::current_exe;
use crate::base::shell::shell_quote;
use crate::base::temp::{AtomicFile, write_atomic};
use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::Context;
use crate::context::host::machine;
use crate::context::store::Bucket;
use crate::formats::image::Image;
use crate::formats::squashfs::Reader;
use crate::model::files::FileNode;
use crate::model::image::{IMAGE_NAME, INFO, ImageInfo, program_name};
use crate::model::runtime::Provider;
use crate::model::target::Arch;

/// The hidden command that a wrapper runs.
pub const COMMAND: &str = "start-program";

/// Where a published version has a wrapper for every program, and its copy of envbuild.
pub const PUBLISHED_DIR: &str = "libexec/bin";
pub const PUBLISHED_ENVBUILD: &str = "libexec/envbuild";

/// The one wrapper that is a file; the others are links to it. Tools resolve the links in
/// `sys.executable` before they run it, and so still get Python.
pub const SCRIPT: &str = "python3";

/// Says for which build of the image a directory was last brought up to date, and how many wrappers
/// it then had, since a scratch file system's cleaner may remove some.
const STATE_FILE: &str = ".state";

/// Names that get a wrapper even if the image lacks them: the host's `pip` would install for another
/// Python, and a site's MPI has its launcher only once the image is activated.
pub fn stand_ins(info: &ImageInfo) -> impl Iterator<Item = String> {
    let mut names = vec!["pip", "pip3"];
    let mpi = info.mpi.as_ref();
    if mpi.is_some_and(|mpi| mpi.supply.from == Provider::Site) {
        names.extend(["mpiexec", "mpirun"]);
    }
    names.into_iter().map(str::to_owned)
}

/// The programs in an image's `bin/`, by name.
pub fn programs(reader: &Reader) -> impl Iterator<Item = (String, FileNode<usize>)> {
    reader.names().filter_map(|(path, node)| match node {
        FileNode::File {
            executable: true, ..
        }
        | FileNode::Link(_) => Some((program_name(&path)?.to_owned(), node)),
        _ => None,
    })
}

/// Fills [`PUBLISHED_DIR`]. The wrappers find the version's directory from their own path, so the
/// destination can be moved as a whole. A copy, as in a virtualenv, works only inside the image.
pub fn write_published(version_dir: &Path, arch: Arch, names: BTreeSet<String>) -> Result<()> {
    let paths = format!(
        r#"_envbuild_image=${{ENVBUILD_IMAGE:-}} _envbuild_program=${{ENVBUILD_PROGRAM:-envbuild}}
_envbuild_self=$(command -p realpath -- "$0")
if [[ $_envbuild_self == */{PUBLISHED_DIR}/{SCRIPT} ]]; then
    _envbuild_image=${{_envbuild_self%/{PUBLISHED_DIR}/*}}/{IMAGE_NAME}
    _envbuild_program=${{_envbuild_self%/{PUBLISHED_DIR}/*}}/{PUBLISHED_ENVBUILD}
fi"#
    );
    let refusal = format!(
        r#"echo "error: this module is for {arch}, and this node is $_envbuild_node" >&2
    echo "hint: run it on an {arch} node, or load a module that is for $_envbuild_node" >&2
    exit 126"#
    );
    let script = script(&paths, arch, &refusal);
    write(&version_dir.join(PUBLISHED_DIR), &script, names)
}

/// The image's wrappers, which are written if need be.
pub fn dir_for(context: &Context, image: &Image) -> Result<PathBuf> {
    let path = image.absolute_path()?;
    // The cache is usually in a home directory that all nodes share.
    let in_cache = |error| {
        let base = context.store.dir(Bucket::Wrappers);
        if base.starts_with(context.local.root()) {
            return Err(error);
        }
        update(&base, image, &path)
    };

    if path.ends_with(IMAGE_NAME) && path.with_file_name(PUBLISHED_ENVBUILD).is_file() {
        let dir = path.with_file_name(PUBLISHED_DIR);
        if dir.is_dir() {
            return fit_for_path(dir);
        }
        // An older envbuild has published this, with wrappers only for the module's programs.
        let lacking = Error::outside("the version has none");
        return in_cache(lacking).or_else(|_| fit_for_path(path.with_file_name("bin")));
    }

    // Any node that can read the image can read what is beside it.
    let uid = rustix::process::geteuid().as_raw();
    let beside = parent(&path).join(format!(".envbuild_wrappers-{uid}"));
    update(&beside, image, &path).or_else(in_cache)
}

fn fit_for_path(dir: PathBuf) -> Result<PathBuf> {
    if std::env::join_paths([&dir]).is_err() {
        let message = format!("`{}` has a `:` in its path", dir.display());
        return Err(Error::usage(message));
    }
    Ok(dir)
}

/// Brings the directory below `base` for the image at `path` up to date. Its name stays the same
/// when the image is rebuilt, since scripts that are waiting in the queue may hold it.
fn update(base: &Path, image: &Image, path: &Path) -> Result<PathBuf> {
    let quote = |path: &Path| match path.to_str() {
        Some(text) => Ok(shell_quote(text)),
        None => Err(Error::usage(format!("`{}` is not UTF-8", path.display()))),
    };
    let paths = format!(
        "_envbuild_image={} _envbuild_program={}",
        quote(path)?,
        quote(&current_exe()?)?
    );
    // A login node may start tasks on nodes of another processor, which need their own envbuild.
    let arch = machine::arch()?;
    let switch = format!(
        r#"_envbuild_program=${{_envbuild_program%/*}}/envbuild-$_envbuild_node
    if [ ! -x "$_envbuild_program" ]; then
        echo "error: this node is $_envbuild_node, and the envbuild that starts the image is for {arch}" >&2
        echo "hint: use an {arch} node; or, if the image is for $_envbuild_node, install an envbuild for that" \
            "as $_envbuild_program" >&2
        exit 126
    fi"#
    );
    let script = script(&paths, arch, &switch);
    let dir = fit_for_path(base.join(Sha256::of(&script).short()))?;
    // This goes on `PATH`, so nobody else may be able to change it.
    fs::create_private_dir(base)?;

    let state = || {
        let entries = dir.read_dir().into_iter().flatten().flatten();
        let visible = entries.filter(|entry| !entry.file_name().as_bytes().starts_with(b"."));
        format!("{} {}", image.seal, visible.count())
    };
    if fs::read_optional(&dir.join(STATE_FILE))? != Some(state()) {
        let reader = Reader::open(path)?;
        let names = programs(&reader).map(|(name, _)| name);
        let info = ImageInfo::parse(&reader.read(INFO)?)?;
        write(&dir, &script, names.chain(stand_ins(&info)).collect())?;
        write_atomic(&dir.join(STATE_FILE), state())?;
    }
    Ok(dir)
}

/// `paths` is shell code that says where the image and envbuild are. That envbuild is for `arch`,
/// and `on_other_processor` is the code for a node that cannot start it.
fn script(paths: &str, arch: Arch, on_other_processor: &str) -> String {
    include_str!("wrapper.sh")
        .replace("@COMMAND@", COMMAND)
        .replace("@ARCH@", &arch.to_string())
        .replace("@ON_OTHER_PROCESSOR@", on_other_processor)
        .replace("@PATHS@", paths)
}

/// Leaves `dir` with a wrapper for each of `names`. Many ranks may do this at once.
fn write(dir: &Path, script: &str, names: BTreeSet<String>) -> Result<()> {
    let path = dir.join(SCRIPT);
    if !path.exists() {
        let file = AtomicFile::holding(&path, script.as_bytes())?;
        fs::set_mode(file.path(), 0o555)?;
        file.commit(&path)?;
    }

    for entry in dir.read_dir().on("read", dir)?.flatten() {
        let is_wanted = names.contains(entry.file_name().to_string_lossy().as_ref());
        if entry.path().is_symlink() && !is_wanted {
            // Another rank may have been faster.
            std::fs::remove_file(entry.path()).ok();
        }
    }
    for name in names {
        match std::os::unix::fs::symlink(SCRIPT, dir.join(name)) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
            other => other.on("write in", dir)?,
        }
    }
    Ok(())
}

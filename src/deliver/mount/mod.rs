//! Makes an image appear as a read-only folder, in the best way that the machine allows.

mod fuse;
mod kernel;
pub mod persistent;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::mount::UnmountFlags;

use crate::base::temp::Scratch;
use crate::base::{IoContext, Result, Sha256, fs};
use crate::context::Context;
use crate::context::host::machine::program;
use crate::context::store::LocalBucket;
use crate::formats::image::Image;
use crate::formats::squashfs::Reader;
use crate::model::keywords;

keywords!(Method { Auto = "auto", Kernel = "kernel", Fuse = "fuse", Extract = "extract" });

/// Looking for each file of an unpacked copy takes longer than starting Python, and cleaners take only old files.
const TRUSTED_FOR: Duration = Duration::from_secs(600);

/// An image that is in view for this thread and the processes and threads that it starts.
pub struct Mounted {
    pub root: PathBuf,
    hold: Hold,
    /// Holds `root`, if that is to go when this is dropped.
    _scratch: Option<Scratch>,
}

/// What keeps an image in view.
enum Hold {
    Nothing,
    Namespace,
    Fuse(#[expect(dead_code, reason = "dropping it leaves the mount")] fuse::Share),
    /// A shared lock that a command inherits, so that `cache prune` leaves the copy alone.
    Copy(#[expect(dead_code, reason = "dropping it frees the copy")] File),
    /// It is mounted only once the site's helper starts a command.
    Helper(PathBuf, PathBuf),
}

impl Drop for Mounted {
    fn drop(&mut self) {
        if matches!(self.hold, Hold::Namespace) {
            // If this fails, the mount goes with the process.
            rustix::mount::unmount(&self.root, UnmountFlags::DETACH).ok();
        }
    }
}

impl Mounted {
    fn new(root: PathBuf, hold: Hold) -> Self {
        Self {
            root,
            hold,
            _scratch: None,
        }
    }

    /// Whether this process has to outlive its command, to clean up.
    pub fn needs_keeper(&self) -> bool {
        matches!(self.hold, Hold::Fuse(_))
    }

    /// The command, in a form that sees the image.
    pub fn wrap(&self, command: Command) -> Command {
        match &self.hold {
            Hold::Helper(helper, image) => {
                kernel::through_helper(helper, image, &self.root, &command)
            }
            _ => command,
        }
    }
}

/// Tries the method that is asked for, or for `auto` each in turn.
fn first_that_works<T>(
    method: Method,
    attempt: impl Fn(Method) -> Result<T>,
) -> Result<(Method, T)> {
    let is_root = rustix::process::geteuid().is_root();
    let better = [Method::Kernel, Method::Fuse]
        .into_iter()
        .filter(|one| method == Method::Auto && (is_root || *one != Method::Kernel));
    for method in better {
        match attempt(method) {
            Ok(done) => return Ok((method, done)),
            Err(error) => tracing::debug!("{}", error.message),
        }
    }
    let method = if method == Method::Auto {
        Method::Extract
    } else {
        method
    };
    attempt(method)
        .map(|done| (method, done))
        .map_err(|error| match method {
            Method::Kernel => error.hint(format!(
                "that takes root, or the site's `{}`; use `--mount auto`",
                kernel::HELPER
            )),
            Method::Fuse => {
                error.hint("that takes FUSE, and squashfuse on `PATH`; use `--mount auto`")
            }
            _ => error,
        })
}

fn logged((method, mounted): (Method, Mounted)) -> Mounted {
    let how = match (method, &mounted.hold) {
        (_, Hold::Helper(..)) => "mounted by the kernel, through `squashfs-mount`,",
        (Method::Kernel, _) => "mounted by the kernel",
        (Method::Fuse, _) => "mounted by FUSE",
        _ => "unpacked",
    };
    tracing::debug!("the image is {how} at `{}`", mounted.root.display());
    mounted
}

/// Like `shared`, for one command, which a site's helper can serve too.
pub fn for_command(context: &Context, image: &Image, method: Method) -> Result<Mounted> {
    let wants_helper =
        matches!(method, Method::Auto | Method::Kernel) && !rustix::process::geteuid().is_root();
    let path = image.absolute_path()?;
    // The helper takes these characters for separators.
    let Some(helper) = program(kernel::HELPER)
        .filter(|_| wants_helper && !path.to_string_lossy().contains([':', ',']))
    else {
        return shared(context, image, method);
    };
    let root = context
        .local
        .dir(LocalBucket::Mounts)?
        .join(image.seal.short());
    fs::create_dir_all(&root)?;
    Ok(logged((
        Method::Kernel,
        Mounted::new(root, Hold::Helper(helper, path)),
    )))
}

/// One mount or copy for all the processes that ask. An unpacked copy is made once and kept.
pub fn shared(context: &Context, image: &Image, method: Method) -> Result<Mounted> {
    let suits = |kept: &persistent::PersistentMount| {
        kept.seal == image.seal && [Method::Auto, kept.method].contains(&method) && kept.is_there()
    };
    if let Some(kept) = persistent::all(context)?.into_iter().find(suits) {
        return Ok(logged((
            kept.method,
            Mounted::new(kept.root, Hold::Nothing),
        )));
    }
    let (path, mounts) = (
        image.absolute_path()?,
        context.local.dir(LocalBucket::Mounts)?,
    );
    let attempt = |method| match method {
        Method::Kernel => {
            let root = mounts.join(image.seal.short());
            kernel::mount_privately(&path, &root).map(|()| Mounted::new(root, Hold::Namespace))
        }
        Method::Fuse => {
            // A scheduler ends a step's daemons with it, so two steps must not share one.
            let step = ["SLURM_JOB_ID", "SLURM_STEP_ID", "FLUX_JOB_ID"]
                .map(|name| std::env::var(name).ok());
            let root = mounts.join(Sha256::of_json(&(image.seal, step)).short());
            fuse::Share::join(&path, &root).map(|share| Mounted::new(root, Hold::Fuse(share)))
        }
        _ => {
            let users = context.local.hold(LocalBucket::Images, &image.seal)?;
            rustix::io::fcntl_setfd(&users, rustix::io::FdFlags::empty()).on("lock", &path)?;
            // The copy is filed under the seal's digest, so that must be true.
            let fill = |root: &Path| image.verify().and_then(|_| unpack(context, image, root));
            Ok(Mounted::new(
                context
                    .local
                    .once(LocalBucket::Images, &image.seal, TRUSTED_FOR, fill)?,
                Hold::Copy(users),
            ))
        }
    };
    first_that_works(method, attempt).map(|found| logged(found))
}

/// At a path that has never been used.
pub fn fresh(context: &Context, image: &Image, method: Method) -> Result<Mounted> {
    let (path, scratch) = (image.absolute_path()?, context.local.scratch()?);
    let unique = Sha256::of(scratch.path().as_os_str().as_encoded_bytes()).short();
    let attempt = |method| {
        let root = scratch.join("image");
        match method {
            Method::Kernel => {
                kernel::mount_privately(&path, &root).map(|()| Mounted::new(root, Hold::Namespace))
            }
            Method::Fuse => {
                let root = context.local.dir(LocalBucket::Mounts)?.join(&unique);
                fuse::Share::join(&path, &root).map(|share| Mounted::new(root, Hold::Fuse(share)))
            }
            _ => fs::create_dir_all(&root)
                .and_then(|()| unpack(context, image, &root))
                .map(|()| Mounted::new(root, Hold::Nothing)),
        }
    };
    let mut mounted = logged(first_that_works(method, attempt)?);
    mounted._scratch = Some(scratch);
    Ok(mounted)
}

fn unpack(context: &Context, image: &Image, root: &Path) -> Result<()> {
    context
        .report
        .status("Unpacking", &format!("`{}`", image.path.display()));
    Reader::open(&image.path)?.unpack(root)
}

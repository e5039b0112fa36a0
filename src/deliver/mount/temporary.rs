//! Mounts that last as long as the command or the test that needs them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::io::FdFlags;
use rustix::mount::UnmountFlags;

use super::fuse::FuseLease;
use super::method::{MountMethod, first_that_works, unpack};
use super::{kernel, persistent};
use crate::base::temp::ScratchDir;
use crate::base::{IoContext, Result, Sha256, fs};
use crate::context::Context;
use crate::context::host::machine::program;
use crate::context::store::LocalBucket;
use crate::formats::image::Image;

/// How long an unpacked copy is used without checking that it is complete. The check takes longer
/// than starting Python, and the programs that clean temporary directories only remove old files.
const COPY_TRUSTED_FOR: Duration = Duration::from_secs(600);

/// An image that is visible at `root`, to this thread and the threads and processes that it starts.
pub struct Mounted {
    pub root: PathBuf,
    guard: MountGuard,
    /// A directory to remove afterwards. It is the last field, so it outlives the mount.
    _scratch: Option<ScratchDir>,
}

/// What keeps an image mounted.
enum MountGuard {
    /// The mount or the copy belongs to something else.
    Unowned,
    /// A kernel mount in this thread's mount namespace.
    Namespace,
    Fuse(#[expect(dead_code, reason = "dropping it releases the mount")] FuseLease),
    /// A shared lock on an unpacked copy, so that `cache prune` leaves the copy alone.
    CopyLock(#[expect(dead_code, reason = "dropping it releases the copy")] File),
    /// Nothing is mounted until the site's setuid helper starts a command.
    Helper {
        helper: PathBuf,
        image: PathBuf,
    },
}

impl Drop for Mounted {
    fn drop(&mut self) {
        if matches!(self.guard, MountGuard::Namespace) {
            // If this fails, the mount still disappears when the process ends.
            rustix::mount::unmount(&self.root, UnmountFlags::DETACH).ok();
        }
    }
}

impl Mounted {
    fn new(root: PathBuf, guard: MountGuard) -> Self {
        Self {
            root,
            guard,
            _scratch: None,
        }
    }

    /// Whether this process has to outlive its command in order to unmount the image.
    pub fn must_outlive_command(&self) -> bool {
        matches!(self.guard, MountGuard::Fuse(_))
    }

    /// Changes the command, if that is necessary for it to see the image.
    pub fn wrap(&self, command: Command) -> Command {
        match &self.guard {
            MountGuard::Helper { helper, image } => {
                kernel::through_helper(helper, image, &self.root, &command)
            }
            _ => command,
        }
    }

    fn log(&self, method: MountMethod) {
        let how = match (method, &self.guard) {
            (_, MountGuard::Helper { .. }) => "mounted by the kernel, through `squashfs-mount`,",
            (MountMethod::Kernel, _) => "mounted by the kernel",
            (MountMethod::Fuse, _) => "mounted by FUSE",
            _ => "unpacked",
        };
        tracing::debug!("the image is {how} at `{}`", self.root.display());
    }
}

/// Like [`shared`], for a single command that goes through [`Mounted::wrap`]. That allows a user
/// other than root to get a kernel mount from the site's helper.
pub fn for_command(context: &Context, image: &Image, method: MountMethod) -> Result<Mounted> {
    let is_root = rustix::process::geteuid().is_root();
    let wants_helper = matches!(method, MountMethod::Auto | MountMethod::Kernel) && !is_root;
    let path = image.absolute_path()?;
    // The helper takes these characters for separators.
    let helper_can_parse = !path.to_string_lossy().contains([':', ',']);

    if wants_helper
        && helper_can_parse
        && let Some(helper) = program(kernel::HELPER)
    {
        let mounts_dir = context.local.dir(LocalBucket::Mounts)?;
        let root = mounts_dir.join(image.seal.short());
        fs::create_dir_all(&root)?;
        let mounted = Mounted::new(
            root,
            MountGuard::Helper {
                helper,
                image: path,
            },
        );
        mounted.log(MountMethod::Kernel);
        return Ok(mounted);
    }
    shared(context, image, method)
}

/// Mounts an image so that the processes which use it share one mount or one unpacked copy.
pub fn shared(context: &Context, image: &Image, method: MountMethod) -> Result<Mounted> {
    for existing in persistent::all(context)? {
        let method_fits = method == MountMethod::Auto || method == existing.method;
        if existing.seal == image.seal && method_fits && existing.is_mounted() {
            let mounted = Mounted::new(existing.root, MountGuard::Unowned);
            mounted.log(existing.method);
            return Ok(mounted);
        }
    }

    let path = image.absolute_path()?;
    let mounts_dir = context.local.dir(LocalBucket::Mounts)?;
    let (method, mounted) = first_that_works(method, |method| match method {
        MountMethod::Kernel => by_kernel(&path, mounts_dir.join(image.seal.short())),
        MountMethod::Fuse => by_fuse(&path, mounts_dir.join(name_for_job_step(image))),
        MountMethod::Auto | MountMethod::Extract => shared_copy(context, image, &path),
    })?;
    mounted.log(method);
    Ok(mounted)
}

/// Mounts an image at a path that has never been used, so that a test shows it to be relocatable.
pub fn fresh(context: &Context, image: &Image, method: MountMethod) -> Result<Mounted> {
    let path = image.absolute_path()?;
    let scratch = context.local.scratch()?;
    let root = scratch.join("image");

    let (method, mut mounted) = first_that_works(method, |method| match method {
        MountMethod::Kernel => by_kernel(&path, root.clone()),
        MountMethod::Fuse => {
            // FUSE mounts all go in one directory, where the next job finds any that are abandoned.
            let unique_name = Sha256::of(scratch.path().as_os_str().as_encoded_bytes()).short();
            let mounts_dir = context.local.dir(LocalBucket::Mounts)?;
            by_fuse(&path, mounts_dir.join(unique_name))
        }
        MountMethod::Auto | MountMethod::Extract => {
            fs::create_dir_all(&root)?;
            unpack(context, image, &root)?;
            Ok(Mounted::new(root.clone(), MountGuard::Unowned))
        }
    })?;
    mounted.log(method);
    mounted._scratch = Some(scratch);
    Ok(mounted)
}

fn by_kernel(image: &Path, root: PathBuf) -> Result<Mounted> {
    kernel::mount_privately(image, &root)?;
    Ok(Mounted::new(root, MountGuard::Namespace))
}

fn by_fuse(image: &Path, root: PathBuf) -> Result<Mounted> {
    let lease = FuseLease::acquire(image, &root)?;
    Ok(Mounted::new(root, MountGuard::Fuse(lease)))
}

/// A scheduler kills a job step's daemons when the step ends, so steps must not share a FUSE mount.
fn name_for_job_step(image: &Image) -> String {
    let step = ["SLURM_JOB_ID", "SLURM_STEP_ID", "FLUX_JOB_ID"].map(|id| std::env::var(id).ok());
    Sha256::of_json(&(image.seal, step)).short()
}

/// Unpacks the image into the local directory, unless a copy is there. The copy is kept afterwards.
fn shared_copy(context: &Context, image: &Image, path: &Path) -> Result<Mounted> {
    let local = &context.local;
    let lock = local.mark_in_use(LocalBucket::Images, &image.seal)?;
    // The command replaces this process, so the lock has to survive `exec`.
    rustix::io::fcntl_setfd(&lock, FdFlags::empty()).on("lock", path)?;

    let fill = |root: &Path| {
        // Later runs find the copy by the seal, so the image has to match its seal.
        image.verify()?;
        unpack(context, image, root)
    };
    let root = local.get_or_fill(LocalBucket::Images, &image.seal, COPY_TRUSTED_FOR, fill)?;
    Ok(Mounted::new(root, MountGuard::CopyLock(lock)))
}

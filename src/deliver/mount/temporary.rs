//! Mounts that last as long as the command or the test that needs them.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::UnmountFlags;

use super::helper::Helper;
use super::method::{MountMethod, first_that_works};
use super::point::is_mounted;
use super::slots::Slot;
use super::{copy, kernel, persistent};
use crate::base::fs::{self, with_suffix};
use crate::base::temp::ScratchDir;
use crate::base::{Result, Sha256};
use crate::context::Context;
use crate::context::store::lease::Lease;
use crate::context::store::usage::remove_unless_in_use;
use crate::context::store::{LocalBucket, RECORD_SUFFIX, USERS_SUFFIX};
use crate::formats::image::Image;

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
    Fuse(Slot),
    /// Keeps `cache prune` and `umount` away.
    Lease(Lease),
    /// Nothing is mounted until the site's setuid helper starts a command.
    Helper(Helper),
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

    /// A mount that another process keeps.
    pub fn borrowed(root: PathBuf) -> Self {
        Self::new(root, MountGuard::Unowned)
    }

    /// Keeps the image there for the program that replaces this process, and for its children.
    pub fn pass_on(&self) -> Result<()> {
        let lease = match &self.guard {
            MountGuard::Fuse(slot) => slot.lease(),
            MountGuard::Lease(lease) => Some(lease),
            MountGuard::Unowned | MountGuard::Namespace | MountGuard::Helper(_) => None,
        };
        lease.map_or(Ok(()), Lease::pass_on)
    }

    /// Changes the command, if that is necessary for it to see the image.
    pub fn wrap(&self, command: Command) -> Command {
        match &self.guard {
            MountGuard::Helper(helper) => helper.wrap(&command),
            _ => command,
        }
    }

    fn log(&self, method: MountMethod) {
        let how = match (method, &self.guard) {
            (_, MountGuard::Helper(_)) => "mounted by the kernel, through `squashfs-mount`,",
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
    share(context, image, method, |path, root| {
        if rustix::process::geteuid().is_root() {
            return by_kernel(path, root);
        }
        let helper = Helper::find(context, path, &root)?;
        Ok(Mounted::new(root, MountGuard::Helper(helper)))
    })
}

/// Mounts an image so that the processes which use it share one mount or one unpacked copy.
pub fn shared(context: &Context, image: &Image, method: MountMethod) -> Result<Mounted> {
    share(context, image, method, by_kernel)
}

fn share(
    context: &Context,
    image: &Image,
    method: MountMethod,
    kernel_mount: impl Fn(&Path, PathBuf) -> Result<Mounted>,
) -> Result<Mounted> {
    context.warn_if_local_dir_is_shared();
    for existing in persistent::all(context)? {
        let method_fits = method == MountMethod::Auto || method == existing.method;
        if existing.seal == image.seal && method_fits && existing.is_mounted() {
            let lease = existing.lease(context, image)?;
            let mounted = Mounted::new(existing.root, MountGuard::Lease(lease));
            mounted.log(existing.method);
            return Ok(mounted);
        }
    }

    let path = image.absolute_path()?;
    let mounts_dir = context.local.dir(LocalBucket::Mounts)?;
    let name = image.seal.short();
    let root = mounts_dir.join(&name);
    let (method, mounted) = first_that_works(method, |method| match method {
        // This process was started by a command of the same image, and is in its namespace.
        MountMethod::Kernel if is_mounted(&root) => Ok(Mounted::borrowed(root.clone())),
        MountMethod::Kernel => kernel_mount(&path, root.clone()),
        MountMethod::Fuse => by_fuse(&path, &mounts_dir, &name),
        MountMethod::Auto | MountMethod::Extract => shared_copy(context, image),
    })?;
    mounted.log(method);
    Ok(mounted)
}

/// Mounts an image at a path that has never been used, so that a test shows it to be relocatable.
pub fn fresh(context: &Context, image: &Image, method: MountMethod) -> Result<Mounted> {
    context.warn_if_local_dir_is_shared();
    let path = image.absolute_path()?;
    let scratch = context.local.scratch()?;
    let root = scratch.join("image");

    let (method, mut mounted) = first_that_works(method, |method| match method {
        MountMethod::Kernel => by_kernel(&path, root.clone()),
        MountMethod::Fuse => {
            // FUSE mounts all go in one directory, where the next job finds any that are abandoned.
            let unique_name = Sha256::of(scratch.path().as_os_str().as_encoded_bytes()).short();
            let mounts_dir = context.local.dir(LocalBucket::Mounts)?;
            by_fuse(&path, &mounts_dir, &unique_name)
        }
        MountMethod::Auto | MountMethod::Extract => {
            fs::create_dir_all(&root)?;
            copy::unpack(context, image, &root)?;
            Ok(Mounted::borrowed(root.clone()))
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

fn by_fuse(image: &Path, dir: &Path, name: &str) -> Result<Mounted> {
    let slot = Slot::acquire(image, dir, name)?;
    Ok(Mounted::new(slot.root.clone(), MountGuard::Fuse(slot)))
}

fn copy_path(context: &Context, image: &Image) -> Result<PathBuf> {
    // An older envbuild names its copy after the seal alone, and may delete that while it is in use.
    let name = format!("{}-copy", image.seal.short());
    Ok(context.local.dir(LocalBucket::Images)?.join(name))
}

/// Removes the unpacked copy of an image that will not run again, unless something uses it.
pub fn remove_copy(context: &Context, image: &Image) -> Result<()> {
    let root = copy_path(context, image)?;
    if root.exists() {
        remove_unless_in_use(&root)?;
    }
    Ok(())
}

/// Unpacks the image into the local directory, unless a copy is there. The copy is kept afterwards.
fn shared_copy(context: &Context, image: &Image) -> Result<Mounted> {
    let root = copy_path(context, image)?;
    let lease = Lease::take(&with_suffix(&root, USERS_SUFFIX))?;
    copy::make_whole(context, image, &root, &with_suffix(&root, RECORD_SUFFIX))?;
    Ok(Mounted::new(root, MountGuard::Lease(lease)))
}

//! What can be done here with an image for another processor, and the envbuild for that one.

use std::path::PathBuf;

use super::machine;
use crate::base::process::current_exe;
use crate::base::{Error, IoContext, Result, fs};
use crate::formats::elf;
use crate::model::target::Arch;

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Every envbuild holds these bytes, which tell the release of one that cannot be started here.
static RELEASE_MARK: &str = concat!("\0envbuild release ", env!("CARGO_PKG_VERSION"), "\0");

/// Whether this machine runs programs for `arch`. An emulator does not count.
pub fn is_native(arch: Arch) -> bool {
    machine::arch().is_ok_and(|own| own == arch)
}

/// Says that the image is for another processor, if it is.
pub fn mismatch(arch: Arch) -> Result<Option<String>> {
    let own = machine::arch()?;
    Ok((own != arch).then(|| format!("the image is for {arch}, and this machine is {own}")))
}

/// The installed envbuild that runs on `arch`: this one, or else `envbuild-ARCH` beside it.
/// `user` names what needs it, and `alternative` is the next step for someone who has none.
pub fn envbuild_for(arch: Arch, user: &str, alternative: &str) -> Result<PathBuf> {
    let own = current_exe()?;
    if is_native(arch) {
        return Ok(own);
    }

    let path = own.with_file_name(format!("envbuild-{arch}"));
    let refuse = |problem: &str| {
        let shown = path.display();
        let message = format!("{user} needs an envbuild for {arch}, and `{shown}` {problem}");
        Err(Error::usage(message).hint(format!(
            "copy `bin/envbuild` of `envbuild-{RELEASE}-{arch}-linux.tar.gz` to that path, or \
             {alternative}"
        )))
    };
    let Some(bytes) = fs::read_optional_bytes(&path)? else {
        return refuse("does not exist");
    };
    if elf::processor(&bytes) != Some(arch) {
        return refuse("is no program for that processor");
    }
    // Without `black_box`, the optimiser could take the mark apart, and so leave it out.
    let mark = std::hint::black_box(RELEASE_MARK);
    if memchr::memmem::find(&bytes, mark.as_bytes()).is_none() {
        return refuse(&format!("is not envbuild {RELEASE}, as this one is"));
    }
    rustix::fs::access(&path, rustix::fs::Access::EXEC_OK)
        .map_err(std::io::Error::from)
        .on("run", &path)
        .map_err(|error| error.hint("make it executable with `chmod +x`"))?;
    Ok(path)
}

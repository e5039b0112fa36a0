//! `probe`: describes this machine as a site file.

use std::path::{Path, PathBuf};

use crate::base::Result;
use crate::base::temp::write_atomic;
use crate::context::Context;
use crate::diagnose::probe::{self, SiteFile};

/// `prefixes` are installations of ROCm, CUDA or MPI to prefer to those that are found.
pub fn probe(context: &Context, prefixes: &[PathBuf], with_hashes: bool) -> Result<SiteFile> {
    probe::probe(prefixes, with_hashes, &*context.report)
}

/// A step of its own, so that `--json` still prints a probe that could not be saved.
pub fn write_site_file(file: &SiteFile, path: &Path) -> Result<()> {
    write_atomic(path, file.render())
}

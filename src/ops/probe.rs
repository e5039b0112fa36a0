//! `probe`: describes this machine as a site file.

use std::path::Path;

use crate::base::Result;
use crate::base::temp::write_atomic;
use crate::context::{Context, project};
use crate::diagnose::probe::{self, ProbeOptions, SiteFile};

/// The libraries that the manifests of this project declare are recorded too. A manifest that cannot
/// be read is passed over, since it may extend the very file that is about to be written.
pub fn probe(context: &Context, options: &ProbeOptions) -> Result<SiteFile> {
    let manifests = project::all_environments().unwrap_or_default();
    let sites = manifests
        .iter()
        .filter_map(|it| project::load_site(it).ok());
    let sites: Vec<_> = sites.map(|(site, _)| site).collect();
    probe::probe(context, options, &sites)
}

/// A step of its own, so that `--json` still prints a probe that could not be saved.
pub fn write_site_file(file: &SiteFile, path: &Path) -> Result<()> {
    write_atomic(path, file.render())
}

//! `envbuild init`: writes a new manifest, either bare or imported from another tool's file.
//!
//! `from` has a reader for each tool. They all add to the `Draft`, which `render` writes as TOML.
//! The other files each decide one part of it. `sites` holds the built-in site files. `image`
//! needs no draft, since an image holds a whole manifest.

mod channels;
mod draft;
mod from;
pub mod image;
mod imports;
mod indexes;
mod local;
mod location;
mod notes;
mod platform;
mod render;
mod request;
mod selection;
mod sites;
mod variables;
mod vendors;

use std::path::Path;

use super::load_site;
use crate::base::Result;
use crate::base::span::SourceFile;
use crate::base::temp::write_atomic;
use crate::model::Manifest;
use crate::model::manifest::{Fragment, Site};
use draft::Draft;
pub use request::{InitOptions, NewManifest};
use request::{manifest_dir, manifest_name, refuse_existing};

/// The site file that the manifest extends.
struct ChosenSite {
    site: Site,
    path_from_manifest: String,
    /// The text to copy there, for a built-in site that the project does not have yet.
    to_copy: Option<&'static str>,
}

/// Writes the manifest. No existing file is changed.
pub fn init(options: &InitOptions) -> Result<NewManifest> {
    let dir = manifest_dir(options.name);
    let chosen = options
        .site
        .map(|site| choose_site(site, dir))
        .transpose()?;
    let site = chosen.as_ref().map(|chosen| chosen.site.clone());
    let mut draft = Draft::new(dir, site, options.python, options.with);
    if let Some(file) = options.from {
        from::import(&mut draft, file)?;
    }

    let name = manifest_name(options.name, draft.name.take())?;
    let path = dir.join(format!("{name}.toml"));
    refuse_existing(&path)?;

    // Nothing is written unless envbuild can read the result.
    let extends = chosen.as_ref().map(|it| it.path_from_manifest.as_str());
    let text = render::manifest(&draft, extends, options.from);
    Fragment::parse(&SourceFile::new(&path, &text))
        .and_then(|fragment| Manifest::read(&fragment, name.as_str()))
        .map_err(|error| error.context("no manifest is written"))?;

    if let Some(chosen) = chosen
        && let Some(site_text) = chosen.to_copy
    {
        write_atomic(&dir.join(chosen.path_from_manifest), site_text)?;
    }
    write_atomic(&path, text)?;
    Ok(NewManifest {
        path,
        notes: draft.notes.sentences(),
        has_lock: false,
    })
}

fn choose_site(argument: &Path, dir: &Path) -> Result<ChosenSite> {
    if argument.is_file() {
        return Ok(ChosenSite {
            site: load_site(argument)?.0,
            path_from_manifest: location::path_from(dir, argument),
            to_copy: None,
        });
    }

    let (name, text) = sites::find(argument)?;
    let path_from_manifest = format!("sites/{name}.toml");
    let copy = dir.join(&path_from_manifest);
    // The project's own copy may have been edited, and it is the one that will be extended.
    let has_copy = copy.exists();
    let (site, _) = if has_copy {
        load_site(&copy)?
    } else {
        Site::read(&Fragment::parse(&SourceFile::new(copy, text))?)?
    };
    Ok(ChosenSite {
        site,
        path_from_manifest,
        to_copy: (!has_copy).then_some(text),
    })
}

//! Decides where each package's pack comes from: the cache, a reused image, or its archive.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::assembler::Assembler;
use super::packing::PackTask;
use super::reuse::PieceLabel;
use super::source::{BuildStack, SourceBuilder, own_copy_findings};
use crate::base::limits::read_whole;
use crate::base::text::count;
use crate::base::{IoContext, Result};
use crate::context::store::{Key, Unedited};
use crate::model::Finding;
use crate::model::files::ImagePath;
use crate::model::lock::Package;
use crate::model::package::Metadata;

/// A pack and a label for each package, in the same order.
pub struct Prepared {
    pub packs: Vec<Unedited>,
    pub labels: Vec<PieceLabel>,
    /// The findings about source builds.
    pub findings: Vec<Finding>,
}

impl Assembler<'_> {
    /// Takes each package from the cache, else from a reused image, else from its archive.
    pub fn prepare(&self, packages: &[&Package]) -> Result<Prepared> {
        let stack = BuildStack::new(self.environment, &self.tools, &self.lock.packages);
        let builder = SourceBuilder::new(&stack, &self.lock.packages);
        let labels = packages.iter().map(|package| self.label(package, &builder));
        let labels = labels.collect::<Result<Vec<_>>>()?;
        let keys = packages.iter().zip(&labels);
        let keys = Vec::from_iter(keys.map(|(package, label)| self.lookup_key(package, label)));
        let mut packs = self.find_packs(&keys, &labels)?;

        let mut findings = Vec::new();
        let mut missing = Vec::new();
        for (position, package) in packages.iter().enumerate() {
            if package.needs_build() {
                let all = &self.lock.packages;
                findings.extend(own_copy_findings(self.manifest(), package, all));
            }
            match &packs[position] {
                Some(pack) if package.needs_build() => {
                    if let Some(metadata) = self.metadata_in(pack)? {
                        builder.verify_reused(package, &metadata)?;
                    }
                }
                Some(_) => {}
                None => missing.push((position, self.pack_task(package, &builder, &mut findings)?)),
            }
        }

        // The largest come first, so that none is left to run alone at the end.
        missing.sort_by_key(|(_, task)| Reverse(task.archive.size));
        let tasks = Vec::from_iter(missing.iter().map(|(_, task)| task));
        for ((position, _), pack) in missing.iter().zip(self.make_packs(&tasks)?) {
            packs[*position] = Some(pack);
        }
        Ok(Prepared {
            packs: packs.into_iter().flatten().collect(),
            labels,
            findings,
        })
    }

    /// The original pack of a package, where an edited copy will not do.
    pub fn prepare_whole(&self, package: &Package) -> Result<Unedited> {
        let what = format!(
            "`{}` anew, since the reused image has it with other edits",
            package.name
        );
        self.tools.context.report.status("Taking", &what);
        let stack = BuildStack::new(self.environment, &self.tools, &self.lock.packages);
        let builder = SourceBuilder::new(&stack, &self.lock.packages);
        let task = self.pack_task(package, &builder, &mut Vec::new())?;
        Ok(self.make_packs(&[&task])?.remove(0))
    }

    fn label(&self, package: &Package, builder: &SourceBuilder) -> Result<PieceLabel> {
        let (content, machine) = match package.archive() {
            Some(archive) if !package.needs_build() => (archive.sha256, None),
            _ => (
                builder.portable_recipe(package)?,
                Some(builder.machine_digest(package)?),
            ),
        };
        Ok(PieceLabel {
            package: Some(package.name.clone()),
            key: self.pack_key(content).digest(),
            machine,
        })
    }

    /// The key that a pack has in the cache, as far as that is known with nothing built.
    fn lookup_key(&self, package: &Package, label: &PieceLabel) -> Key<'_> {
        match package.archive() {
            Some(archive) if !package.needs_build() => self.pack_key(archive.sha256),
            _ => self.pack_key((label.key, label.machine)),
        }
    }

    /// The packs that the cache or a reused image has.
    fn find_packs(&self, keys: &[Key], labels: &[PieceLabel]) -> Result<Vec<Option<Unedited>>> {
        let context = self.tools.context;
        let is_usable = |pack: &Unedited| self.can_start_from(pack);
        let reused = AtomicUsize::new(0);
        let find = |(key, label): (&Key, &PieceLabel)| {
            if let Some(cached) = context.store.unedited(key).filter(is_usable) {
                return Ok(Some(cached));
            }
            let taken = match label.machine {
                Some(_) => self.reuse.take_built(label, key, is_usable)?,
                None => self.reuse.take(key, is_usable)?,
            };
            reused.fetch_add(taken.iter().len(), Ordering::Relaxed);
            Ok(taken)
        };
        let wanted = keys.par_iter().zip(labels).with_max_len(1);
        let packs: Vec<_> = wanted.map(find).collect::<Result<_>>()?;

        let reused = reused.into_inner();
        if reused > 0 {
            let all = count(keys.len(), "package");
            context
                .report
                .status("Reused", &format!("{reused} of {all}"));
        } else if self.reuse.has_pieces() && packs.iter().any(Option::is_none) {
            context.report.status(
                "Reused",
                "nothing: the images have none of the packages that the cache lacks, for the same \
                 Python, `compression`, `prefix` and release of envbuild",
            );
        }
        Ok(packs)
    }

    /// What the wheel that gave a pack said about itself.
    fn metadata_in(&self, pack: &Unedited) -> Result<Option<Metadata>> {
        let site_packages = format!("{}/", self.target.site_packages());
        let is_metadata = |path: &ImagePath| {
            let inside = path.as_str().strip_prefix(&site_packages);
            let stem = inside.and_then(|path| path.strip_suffix(".dist-info/METADATA"));
            stem.is_some_and(|stem| !stem.contains('/')) && !self.is_excluded(path)
        };
        let mut metadata = None;
        pack.read_files(is_metadata, |path, _, bytes| {
            let bytes = read_whole(bytes).on("read", path.as_str())?;
            metadata = Metadata::parse(&String::from_utf8_lossy(&bytes));
            Ok(())
        })?;
        Ok(metadata)
    }

    /// A source package is built here, since the key of its pack depends on the wheel.
    fn pack_task<'t>(
        &'t self,
        package: &'t Package,
        builder: &SourceBuilder,
        findings: &mut Vec<Finding>,
    ) -> Result<PackTask<'t>> {
        if !package.needs_build()
            && let Some(archive) = package.archive()
        {
            return Ok(PackTask {
                package,
                archive: archive.clone(),
                built_path: None,
                build_prefix: None,
                key: self.pack_key(archive.sha256),
            });
        }

        let (path, built) = builder.wheel_for_image(package)?;
        findings.extend(built.reproducibility_finding(&package.name));
        Ok(PackTask {
            package,
            key: self.pack_key((built.archive.sha256, &built.recorded_prefix)),
            archive: built.archive,
            built_path: Some(path),
            build_prefix: built.recorded_prefix,
        })
    }
}

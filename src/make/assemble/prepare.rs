//! Turns each package into a pack: unpacked, relocated, byte-compiled and compressed in one pass.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rayon::prelude::*;

use super::assembler::Assembler;
use super::bytecode::Compiling;
use crate::base::text::count;
use crate::base::{Error, Result, Sha256};
use crate::context::store::Key;
use crate::context::store::{Pack, Store};
use crate::make::packages::conda::CondaArchive;
use crate::make::packages::pypi::Wheel;
use crate::make::packages::relocate::{Installer, Relocation};
use crate::model::lock::{Archive, Package};
use crate::model::report::Unit;
use crate::model::{Compression, Finding};

/// One package's way into a pack.
struct PackTask<'a> {
    package: &'a Package,
    archive: Archive,
    /// For a wheel built here: where it is, and the prefix that it has recorded.
    built: Option<(PathBuf, Option<String>)>,
    key: Key<'a>,
}

impl Assembler<'_> {
    /// The key of a pack with this `content`. It covers all else that shapes the pack's bytes.
    pub fn key(&self, content: impl serde::Serialize) -> Key<'_> {
        let image = &self.environment.manifest.image;
        let python = self
            .lock
            .packages
            .iter()
            .find(|package| package.is_conda() && package.name == "python");
        Key::Pack {
            content: Sha256::of_json(&content),
            compression: image.compression,
            prefix: &image.prefix,
            python: python.and_then(Package::archive),
        }
    }

    /// A pack for each package, in the same order, and what casts doubt on the source builds.
    pub fn prepare(&self, packages: &[&Package]) -> Result<(Vec<Pack>, Vec<Finding>)> {
        let context = self.tools.context;
        let mut build_findings = Vec::new();
        let mut tasks = Vec::new();
        for package in packages {
            let (archive, built) = match package.archive().filter(|_| !package.needs_build()) {
                Some(archive) => (archive.clone(), None),
                None => {
                    let (path, built) = self.build(package).map_err(|error| {
                        error.context(format!("cannot build `{}`", package.name))
                    })?;
                    build_findings.extend(built.reproducibility_finding(&package.name));
                    (built.archive, Some((path, built.recorded_prefix)))
                }
            };
            let key = self.key((archive.sha256, built.as_ref().map(|(_, prefix)| prefix)));
            tasks.push(PackTask {
                package,
                archive,
                built,
                key,
            });
        }

        let mut packs: Vec<_> = tasks
            .par_iter()
            .map(|task| context.store.pack(&task.key))
            .collect();
        let mut todo: Vec<_> = (0..tasks.len())
            .filter(|number| packs[*number].is_none())
            .collect();
        // The largest first, so that none is left to run alone at the end.
        todo.sort_by_key(|number| std::cmp::Reverse(tasks[*number].archive.size));
        if !todo.is_empty() {
            for (number, pack) in
                self.run_all(&Vec::from_iter(todo.iter().map(|number| &tasks[*number])))?
            {
                packs[todo[number]] = Some(pack);
            }
        }
        Ok((packs.into_iter().flatten().collect(), build_findings))
    }

    /// A task starts as soon as its archive is there, while Python is still being unpacked and the rest downloaded.
    fn run_all(&self, tasks: &[&PackTask]) -> Result<Vec<(usize, Pack)>> {
        let (tools, image) = (&self.tools, &self.environment.manifest.image);
        let context = tools.context;
        // Or two threads would download them.
        let is_task = |package: &&Package| tasks.iter().any(|task| task.package == *package);
        tools.fetch(&Vec::from_iter(
            tools
                .python_packages
                .iter()
                .filter(|package| tools.lacks(package))
                .filter(is_task),
        ))?;
        context
            .report
            .status("Preparing", &count(tasks.len(), "package"));
        let bar = context
            .report
            .bar("packages", Unit::Items, tasks.len() as u64);

        let (arrived, arrivals) = std::sync::mpsc::channel();
        let (built, remote): (Vec<_>, Vec<_>) =
            (0..tasks.len()).partition(|number| tasks[*number].built.is_some());
        let python = OnceLock::<Result<&Path>>::new();
        let wait_for_python = || python.wait().as_ref().copied().map_err(Error::clone);
        let relocation = Relocation {
            platform: self.target,
            prefix: &image.prefix,
            disposable: false,
        };
        std::thread::scope(|scope| {
            scope.spawn(|| python.get_or_init(|| tools.python()));
            let fetching = scope.spawn(move || {
                // The receiver goes away only after an error, which is the one that is told.
                let send = |number, path| {
                    arrived
                        .send((number, path))
                        .map_err(|_| Error::outside("the build has stopped"))
                };
                built.into_iter().try_for_each(|number| {
                    tasks[number]
                        .built
                        .iter()
                        .try_for_each(|(path, _)| send(number, path.clone()))
                })?;
                let packages: Vec<_> = remote.iter().map(|number| tasks[*number].package).collect();
                tools.fetch_each(&packages, |place, path| send(remote[place], path))
            });
            let packs =
                arrivals
                    .into_iter()
                    .par_bridge()
                    .map(|(number, path): (usize, PathBuf)| {
                        let task = tasks[number];
                        let pack = task.run(
                            &context.store,
                            &path,
                            &wait_for_python,
                            relocation,
                            image.compression,
                        );
                        bar.advance(1);
                        Ok((
                            number,
                            pack.map_err(|error| {
                                error.context(format!("`{}`", task.package.name))
                            })?,
                        ))
                    });
            let packs = packs.collect::<Result<_>>()?;
            fetching
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                .map(|_| packs)
        })
    }
}

impl PackTask<'_> {
    fn run<'p>(
        &self,
        store: &Store,
        path: &Path,
        python: &dyn Fn() -> Result<&'p Path>,
        relocation: Relocation,
        compression: Compression,
    ) -> Result<Pack> {
        let mut sink = Compiling::new(store.new_pack(&self.key, compression)?, relocation.platform);
        let mut installer = Installer::new(relocation, &mut sink);
        if self.package.is_conda() {
            CondaArchive {
                path,
                name: &self.archive.file,
            }
            .install(&mut installer)?;
        } else {
            let recorded_prefix = self
                .built
                .as_ref()
                .and_then(|(_, prefix)| prefix.as_deref());
            Wheel::open(path, &self.archive.file)?.install(&mut installer, recorded_prefix)?;
        }
        let remarks = installer.remarks;
        sink.finish(python)?.finish(remarks)
    }
}

//! Turns archives into packs: unpacked, relocated, byte-compiled and compressed in one pass.

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::mpsc::{Sender, channel};

use rayon::prelude::*;

use super::assembler::Assembler;
use super::bytecode::CompilingSink;
use crate::base::text::count;
use crate::base::{Error, Result, threads};
use crate::context::store::{Key, Pack, Unedited};
use crate::make::packages::conda::CondaArchive;
use crate::make::packages::pypi::Wheel;
use crate::make::packages::relocate::{Installer, Relocation};
use crate::model::lock::{Archive, Package};
use crate::model::report::Unit;

/// What it takes to make one package's pack.
pub(super) struct PackTask<'a> {
    pub package: &'a Package,
    /// The locked archive or, for a source package, the wheel that was built from it.
    pub archive: Archive,
    /// Where a built wheel is. Any other archive has yet to be fetched.
    pub built_path: Option<PathBuf>,
    /// The prefix that a built wheel was built in, if it holds that path.
    pub build_prefix: Option<String>,
    pub key: Key<'a>,
}

/// A task's position in the queue, and the path of its archive.
type Arrival = (usize, PathBuf);

impl Assembler<'_> {
    /// A pack for each task, in the same order.
    pub(super) fn make_packs(&self, tasks: &[&PackTask]) -> Result<Vec<Unedited>> {
        let store = &self.tools.context.store;
        let mut packs: Vec<_> = tasks.par_iter().map(|task| store.pack(&task.key)).collect();
        let missing = Vec::from_iter((0..tasks.len()).filter(|i| packs[*i].is_none()));
        if !missing.is_empty() {
            let queue = Vec::from_iter(missing.iter().map(|i| tasks[*i]));
            for (position, pack) in self.run_queue(&queue)? {
                packs[missing[position]] = Some(pack);
            }
        }
        let packs = tasks.iter().zip(packs.into_iter().flatten());
        Ok(packs
            .map(|(task, pack)| Unedited::new(&task.key, pack))
            .collect())
    }

    /// Returns each pack with its task's position. A task starts as soon as its archive is there,
    /// while other threads unpack Python and download the rest.
    fn run_queue(&self, queue: &[&PackTask]) -> Result<Vec<(usize, Pack)>> {
        self.prefetch_python(queue)?;
        let report = &self.tools.context.report;
        report.status("Preparing", &count(queue.len(), "package"));
        let bar = report.bar("packages", Unit::Items, queue.len() as u64);

        let python = OnceLock::<Result<&Path>>::new();
        let wait_for_python = || python.wait().clone();
        let run = |(position, path): Arrival| {
            let task = queue[position];
            let outcome = self.make_pack(task, &path, &wait_for_python);
            bar.advance(1);
            let pack =
                outcome.map_err(|error| error.context(format!("`{}`", task.package.name)))?;
            Ok((position, pack))
        };

        let (sender, arrivals) = channel();
        std::thread::scope(|scope| {
            threads::spawn(scope, || python.get_or_init(|| self.tools.python()))?;
            let fetcher = threads::spawn(scope, move || self.send_archives(queue, sender))?;

            let results = arrivals.into_iter().par_bridge().map(run);
            let packs = results.collect::<Result<_>>()?;
            fetcher
                .join()
                .unwrap_or_else(|panic| resume_unwind(panic))?;
            Ok(packs)
        })
    }

    /// Python's packages are needed both for their packs and to run Python. Fetching them first
    /// keeps two threads from downloading the same file.
    fn prefetch_python(&self, queue: &[&PackTask]) -> Result<()> {
        let is_queued = |package: &Package| queue.iter().any(|task| task.package == package);
        let needed_twice: Vec<_> = self
            .tools
            .python_packages
            .iter()
            .filter(|package| self.tools.lacks(package) && is_queued(package))
            .collect();
        self.tools.fetch(&needed_twice)?;
        Ok(())
    }

    /// Sends each task's archive once it is there. Dropping `sender` ends the receiver's loop.
    fn send_archives(&self, queue: &[&PackTask], sender: Sender<Arrival>) -> Result<()> {
        // The receiver goes away only after an error of its own, which is the one that is reported.
        let send = |position, path| {
            let sent = sender.send((position, path));
            sent.map_err(|_| Error::outside("the build has stopped"))
        };

        let mut positions = Vec::new();
        let mut to_fetch = Vec::new();
        for (position, task) in queue.iter().enumerate() {
            if let Some(path) = &task.built_path {
                send(position, path.clone())?;
            } else {
                positions.push(position);
                to_fetch.push(task.package);
            }
        }
        self.tools
            .fetch_each(&to_fetch, |i, path| send(positions[i], path))?;
        Ok(())
    }

    fn make_pack<'p>(
        &self,
        task: &PackTask,
        archive_path: &Path,
        python: &dyn Fn() -> Result<&'p Path>,
    ) -> Result<Pack> {
        let image = &self.manifest().image;
        let relocation = Relocation {
            platform: self.target,
            prefix: &image.prefix,
            disposable: false,
        };
        let store = &self.tools.context.store;
        let writer = store.new_pack(&task.key, image.compression)?;
        let mut sink = CompilingSink::new(writer, self.target);

        let mut installer = Installer::new(relocation, &mut sink);
        let file_name = &task.archive.file;
        if task.package.is_conda() {
            CondaArchive::new(archive_path, file_name).install(&mut installer)?;
        } else {
            let mut wheel = Wheel::open(archive_path, file_name)?;
            wheel.install(&mut installer, task.build_prefix.as_deref())?;
        }

        let notes = installer.notes;
        let writer = sink.finish(python)?;
        writer.finish(notes)
    }
}

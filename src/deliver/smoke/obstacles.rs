//! Whether a test is one for this image, and what keeps it from running on this node.

use super::child::Child;
use super::emulator::{self, Emulator};
use super::node::Node;
use super::plan::{Action, Test};
use super::runner::TIMEOUT;
use crate::base::Result;
use crate::context::host::machine;
use crate::model::gpu::GpuArch;
use crate::model::manifest::SmokeTest;
use crate::model::receipt::Status;
use crate::model::runtime::RuntimeKind;
use crate::model::target::site_packages;
use crate::model::vendor::Vendor;

impl Node<'_> {
    /// Whether the test is one for this image and this site at all.
    pub(super) fn calls_for(&self, test: &Test) -> bool {
        let has = |package: &str| {
            self.tree
                .get(&format!("{}/{package}", site_packages(self.info.python)))
                .is_some()
        };
        match test.action {
            Action::Link(_) => {
                self.absent(RuntimeKind::ROCM).is_some()
                    || self
                        .rocm()
                        .is_some_and(|rocm| rocm.join("bin/hipcc").exists())
            }
            Action::NumbaKernel(gpu) => has(gpu.vendor().info().numba_backend),
            Action::Jit(jit) => has(jit.path),
            _ => true,
        }
    }

    /// Why it cannot run here.
    pub(super) fn obstacle(&self, test: &Test) -> Result<Option<String>> {
        if test.needs_gpu && self.task.no_device {
            return Ok(Some("`--no-device` was given".to_owned()));
        }
        let gpus = self.gpus_of(test);
        let uses_rocm = (test.gpu.is_some() || test.needs_gpu)
            && gpus.iter().any(|gpu| gpu.vendor() == Vendor::Amd);
        // A program may well import MPI, and a login node that lacks it is no reason to stay out of the queue.
        let uses_mpi = test.ranks > 1
            || (self.task.is_before_queue && matches!(test.action, Action::Rehearse(_)));
        let absent = [(RuntimeKind::ROCM, uses_rocm), (RuntimeKind::Mpi, uses_mpi)]
            .into_iter()
            .filter(|(_, is_used)| *is_used);
        if let Some(reason) = absent.filter_map(|(kind, _)| self.absent(kind)).next() {
            return Ok(Some(reason));
        }
        if test.ranks > 1
            && !self.task.is_rank
            && self.info.mpi.is_some()
            && self.program("mpiexec").is_none()
        {
            return Ok(Some(
                "the site's MPI has no `mpiexec`; its ranks need `--launcher slurm` or `flux`"
                    .to_owned(),
            ));
        }
        match test.action {
            Action::Exchange(_, [_, ..]) if self.task.emulation.is_some() => Ok(Some(
                "the emulator's GPU memory is the host's, so it shows nothing of GPU-aware MPI"
                    .to_owned(),
            )),
            Action::Command(SmokeTest { gpu: true, .. }) if self.task.emulation.is_none() => {
                self.missing_gpu()
            }
            _ => Ok(None),
        }
    }

    fn gpus_of<'t>(&'t self, test: &'t Test) -> &'t [GpuArch] {
        test.gpu
            .map_or(&self.info.target.gpus[..], std::slice::from_ref)
    }

    /// The emulator, if the test is to run on one. The error is why it cannot.
    pub(super) fn emulator(&self, test: &Test) -> Result<Option<Emulator>, String> {
        let Some(emulation) = self.task.emulation.as_ref().filter(|_| test.needs_gpu) else {
            return Ok(None);
        };
        let program = self
            .program(emulator::PROGRAM)
            .or_else(|| machine::program(emulator::PROGRAM));
        emulation.prepare(program, self.gpus_of(test)).map(Some)
    }

    /// Asks the runtime, which alone knows which GPUs this job may use.
    fn missing_gpu(&self) -> Result<Option<String>> {
        if self.info.target.gpus.is_empty() {
            let has_any = Vendor::ALL.into_iter().any(crate::context::host::has_gpu);
            return Ok((!has_any).then(|| "this machine has no GPU".to_owned()));
        }
        let child = Child::new(self.context, self.root)?;
        let (outcome, _) = child.run(&child.script("gpus", &self.info.target.gpus)?, TIMEOUT)?;
        Ok(outcome.reason.filter(|_| outcome.status == Status::NotRun))
    }
}

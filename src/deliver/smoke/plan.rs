//! Which tests an image calls for.

use crate::model::gpu::GpuArch;
use crate::model::image::ImageInfo;
use crate::model::manifest::SmokeTest;
use crate::model::receipt::Level;
use crate::model::runtime::Mpi;

pub const INTEGRITY: &str = "integrity";

/// A package that compiles GPU code while the user's program runs.
pub struct Jit {
    name: &'static str,
    /// A path that it has below `site-packages`.
    pub path: &'static str,
    /// The built-in script that launches a kernel through it, and is rehearsed.
    pub script: &'static str,
}

const AMD_JITS: [Jit; 1] = [Jit {
    name: "numba-hip",
    path: "numba/hip",
    script: "numba_launch",
}];

pub struct Test<'a> {
    pub name: String,
    pub level: Level,
    pub gpu: Option<&'a GpuArch>,
    pub needs_gpu: bool,
    pub ranks: u32,
    pub action: Action<'a>,
}

pub enum Action<'a> {
    Integrity,
    StartPython,
    Import(&'a str),
    Command(&'a SmokeTest),
    CompileHip(&'a GpuArch),
    Link(&'a GpuArch),
    Jit(&'static Jit),
    Rehearse(&'a SmokeTest),
    Device(&'a GpuArch),
    NumbaKernel(&'a GpuArch),
    /// With the GPUs in whose memory the buffers are, if any.
    Exchange(&'a Mpi, &'a [GpuArch]),
}

impl Test<'_> {
    pub fn integrity() -> Self {
        let name = INTEGRITY.to_owned();
        Self {
            name,
            level: Level::Integrity,
            gpu: None,
            needs_gpu: false,
            ranks: 1,
            action: Action::Integrity,
        }
    }

    /// Whether it runs a program up to its first kernel launch.
    pub fn is_rehearsal(&self) -> bool {
        matches!(self.action, Action::Jit(_) | Action::Rehearse(_))
    }
}

/// In the order in which they are told. `link` drops out where there is no `hipcc`, and a package's tests without it.
pub fn plan(info: &ImageInfo, nodes: u32) -> Vec<Test<'_>> {
    let test = |name: String, level, action| Test {
        name,
        level,
        action,
        ..Test::integrity()
    };
    let mut tests = vec![
        Test::integrity(),
        test("interpreter".to_owned(), Level::Import, Action::StartPython),
    ];
    tests.extend(info.smoke.imports.iter().map(|name| {
        test(
            format!("import:{name}"),
            Level::Import,
            Action::Import(name),
        )
    }));
    for own in &info.smoke.tests {
        tests.push(Test {
            needs_gpu: own.gpu,
            ranks: own.ranks,
            ..test(own.name.to_string(), Level::Run, Action::Command(own))
        });
    }

    let gpus = &info.target.gpus;
    let for_gpu = |gpu, name: String, level, action| Test {
        gpu: Some(gpu),
        needs_gpu: level == Level::Device,
        ..test(name, level, action)
    };
    let amd = || info.target.amd_gpus();
    tests.extend(amd().map(|gpu| {
        for_gpu(
            gpu,
            format!("compile:{gpu}"),
            Level::Compile,
            Action::CompileHip(gpu),
        )
    }));
    tests.extend(
        amd().map(|gpu| for_gpu(gpu, format!("link:{gpu}"), Level::Link, Action::Link(gpu))),
    );
    for jit in &AMD_JITS {
        tests.extend(amd().map(|gpu| {
            for_gpu(
                gpu,
                format!("jit:{}:{gpu}", jit.name),
                Level::Compile,
                Action::Jit(jit),
            )
        }));
    }
    for own in info.smoke.tests.iter().filter(|own| own.rehearse) {
        tests.extend(amd().map(|gpu| {
            for_gpu(
                gpu,
                format!("rehearse:{}:{gpu}", own.name),
                Level::Compile,
                Action::Rehearse(own),
            )
        }));
    }
    tests.extend(gpus.iter().map(|gpu| {
        for_gpu(
            gpu,
            format!("device:{gpu}"),
            Level::Device,
            Action::Device(gpu),
        )
    }));
    tests.extend(gpus.iter().map(|gpu| {
        for_gpu(
            gpu,
            format!("numba:{gpu}"),
            Level::Device,
            Action::NumbaKernel(gpu),
        )
    }));

    if let Some(mpi) = &info.mpi {
        let ranks = nodes.max(2);
        tests.push(Test {
            ranks,
            ..test(
                "mpi:host".to_owned(),
                Level::Mpi,
                Action::Exchange(mpi, &[]),
            )
        });
        if mpi.gpu_aware && !gpus.is_empty() {
            tests.push(Test {
                ranks,
                needs_gpu: true,
                ..test(
                    "mpi:device".to_owned(),
                    Level::Mpi,
                    Action::Exchange(mpi, gpus),
                )
            });
        }
    }
    tests
}

//! Derives the list of tests from the description of a stack.

use std::time::Instant;

use super::frameworks::FrameworkUse;
use super::stack::Stack;
use crate::base::process::{host_name, path_variable};
use crate::base::time::now;
use crate::model::frameworks::smoke::JitTest;
use crate::model::gpu::GpuArch;
use crate::model::manifest::SmokeTest;
use crate::model::receipt::{Level, TestOutcome, TestResult};
use crate::model::runtime::Mpi;

/// A test that has yet to run.
pub struct PlannedTest<'a> {
    pub name: String,
    pub level: Level,
    /// The GPU architecture that it is for. Compiling for a GPU does not need one.
    pub gpu: Option<&'a GpuArch>,
    pub needs_gpu: bool,
    pub ranks: u32,
    pub action: TestAction<'a>,
}

/// What a test does.
pub enum TestAction<'a> {
    Integrity,
    /// Looks for the library of `[site.NAME]`, in its declared version.
    FindLibrary(&'a str),
    StartPython,
    Import(&'a str),
    ImportFramework(&'a FrameworkUse),
    /// Runs one of the manifest's tests.
    Command(&'a SmokeTest),
    CompileHip(&'a GpuArch),
    Link(&'a GpuArch),
    Jit(&'static JitTest),
    /// Runs one of the manifest's tests up to its first kernel launch.
    Rehearse(&'a SmokeTest),
    Device(&'a GpuArch),
    /// Computes with a framework, by running this script.
    Framework(&'a FrameworkUse, &'static str),
    /// Passes buffers between ranks. They are in the memory of one of these GPUs, if there are any.
    Exchange(&'a Mpi, &'a [GpuArch]),
}

impl<'a> PlannedTest<'a> {
    fn new(name: impl Into<String>, level: Level, action: TestAction<'a>) -> Self {
        Self {
            name: name.into(),
            level,
            gpu: None,
            needs_gpu: false,
            ranks: 1,
            action,
        }
    }

    fn for_gpu(gpu: &'a GpuArch, stem: &str, level: Level, action: TestAction<'a>) -> Self {
        Self {
            gpu: Some(gpu),
            needs_gpu: level == Level::Device,
            ..Self::new(format!("{stem}:{gpu}"), level, action)
        }
    }

    pub fn integrity() -> Self {
        Self::new("integrity", Level::Integrity, TestAction::Integrity)
    }

    pub fn is_integrity(&self) -> bool {
        matches!(self.action, TestAction::Integrity)
    }

    /// Whether it runs a program only up to its first kernel launch.
    pub fn is_rehearsal(&self) -> bool {
        match self.action {
            TestAction::Jit(jit) => jit.rehearse,
            TestAction::Rehearse(_) => true,
            _ => false,
        }
    }

    /// Whether it is tried on the machine that submits the job, to spare a wait in the queue.
    pub fn runs_before_queue(&self) -> bool {
        matches!(self.action, TestAction::Jit(_) | TestAction::Rehearse(_))
    }

    /// The receipt's entry for a run on this host that began at `start` and has just ended.
    pub fn result(&self, outcome: TestOutcome, start: Instant) -> TestResult {
        TestResult {
            name: self.name.clone(),
            level: self.level,
            gpu: self.gpu.cloned(),
            needs_gpu: self.needs_gpu,
            host: node_name(),
            time: now(),
            seconds: (start.elapsed().as_secs_f64() * 100.0).round() / 100.0,
            outcome,
        }
    }
}

/// The name under which this machine's results are filed.
///
/// Slurm's name for a node may differ from the host name, and is the one that its commands take.
/// The tasks of a Flux that runs inside Slurm all inherit the first node's.
pub fn node_name() -> String {
    match std::env::var("SLURMD_NODENAME") {
        Ok(name) if !name.is_empty() && path_variable("FLUX_JOB_ID").is_none() => name,
        _ => host_name(),
    }
}

/// After such a result, no other test is run.
pub fn is_failed_integrity(result: &TestResult) -> bool {
    result.level == Level::Integrity && result.has_failed()
}

/// The names of the tests that the gate insists on, whether or not a receipt mentions them.
pub fn required_tests(stack: &Stack) -> Vec<String> {
    let tests = device_tests(stack).into_iter();
    tests.map(|test| test.name).collect()
}

/// Every test that the stack may need, in the order in which they are reported.
///
/// Some depend on what only a node can see, such as `link` on `hipcc`. The node drops those that
/// do not apply.
pub fn plan(stack: &Stack, nodes: u32) -> Vec<PlannedTest<'_>> {
    let mut tests = vec![PlannedTest::integrity()];
    for name in stack.libraries.keys() {
        let action = TestAction::FindLibrary(name);
        tests.push(PlannedTest::new(
            format!("site:{name}"),
            Level::Import,
            action,
        ));
    }
    tests.extend(python_tests(stack));
    tests.extend(compile_tests(stack));
    tests.extend(device_tests(stack));
    tests.extend(mpi_tests(stack, nodes));
    tests
}

/// Starting Python, importing the frameworks, and the imports and commands that the manifest lists.
fn python_tests(stack: &Stack) -> Vec<PlannedTest<'_>> {
    let interpreter = PlannedTest::new("interpreter", Level::Import, TestAction::StartPython);
    let mut tests = vec![interpreter];
    let declared = stack.smoke.imports.iter();
    let declared = declared.map(|module| (module, TestAction::Import(module)));
    let frameworks = stack.frameworks.iter();
    let frameworks = frameworks
        .filter(|one| one.framework().smoke.import && one.backend().is_some())
        .map(|one| (&one.framework().module, TestAction::ImportFramework(one)));
    for (module, action) in declared.chain(frameworks) {
        let name = format!("import:{module}");
        if !tests.iter().any(|test| test.name == name) {
            tests.push(PlannedTest::new(name, Level::Import, action));
        }
    }
    for declared in &stack.smoke.tests {
        let action = TestAction::Command(declared);
        tests.push(PlannedTest {
            needs_gpu: declared.gpu,
            ranks: declared.ranks,
            ..PlannedTest::new(declared.name.as_str(), Level::Run, action)
        });
    }
    tests
}

/// Compiling and linking for each of the target's GPUs.
fn compile_tests(stack: &Stack) -> Vec<PlannedTest<'_>> {
    let mut tests = Vec::new();
    let mut add = |gpu, name: &str, level, action| {
        tests.push(PlannedTest::for_gpu(gpu, name, level, action));
    };
    for gpu in stack.target.amd_gpus() {
        add(gpu, "compile", Level::Compile, TestAction::CompileHip(gpu));
    }
    for gpu in stack.target.amd_gpus() {
        add(gpu, "link", Level::Link, TestAction::Link(gpu));
    }
    for one in &stack.frameworks {
        if let Some(jit) = one.backend().and_then(|backend| backend.jit.as_ref()) {
            let name = format!("jit:{}", jit.package);
            add(&one.gpu, &name, Level::Compile, TestAction::Jit(jit));
        }
    }
    for declared in stack.smoke.tests.iter().filter(|test| test.rehearse) {
        let name = format!("rehearse:{}", declared.name);
        for gpu in stack.target.amd_gpus() {
            add(gpu, &name, Level::Compile, TestAction::Rehearse(declared));
        }
    }
    tests
}

/// Running kernels on each of the target's GPUs: envbuild's own, and then each framework's.
fn device_tests(stack: &Stack) -> Vec<PlannedTest<'_>> {
    let mut tests = Vec::new();
    for gpu in &stack.target.gpus {
        let action = TestAction::Device(gpu);
        tests.push(PlannedTest::for_gpu(gpu, "device", Level::Device, action));
    }
    for one in &stack.frameworks {
        if let Some(script) = &one.framework().smoke.device {
            let action = TestAction::Framework(one, script);
            tests.push(PlannedTest::for_gpu(
                &one.gpu,
                &one.name,
                Level::Device,
                action,
            ));
        }
    }
    tests
}

/// Passing data between ranks: one on each node, and at least two.
fn mpi_tests(stack: &Stack, nodes: u32) -> Vec<PlannedTest<'_>> {
    let Some(mpi) = &stack.mpi else {
        return Vec::new();
    };
    let ranks = nodes.max(2);
    let gpus = &stack.target.gpus;

    let mut tests = vec![PlannedTest {
        ranks,
        ..PlannedTest::new("mpi:host", Level::Mpi, TestAction::Exchange(mpi, &[]))
    }];
    if mpi.gpu_aware && !gpus.is_empty() {
        tests.push(PlannedTest {
            ranks,
            needs_gpu: true,
            ..PlannedTest::new("mpi:device", Level::Mpi, TestAction::Exchange(mpi, gpus))
        });
    }
    tests
}

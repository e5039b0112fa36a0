//! What `lock` learns of GPU builds from metadata, and whether its hints lock.
//!
//! The packages are tiny stand-ins, with the names, versions and requirements of the real ones.

use regex::Regex;

use crate::support::conda::conda_package;
use crate::support::mirror::INDEX;
use crate::support::packages::wheel;
use crate::support::server::serve;
use crate::support::{BASE, Project, Ran};

const A100: &str = "target.gpus = 'sm_80'\n";
const OLD_DRIVER: &str = "target.gpus = 'sm_80'\ntarget.driver = '535.54.03'\n";
const MI250: &str = "target.gpus = 'gfx90a'\nrocm.version = '6.4.1'\n";

/// Each release as `NAME VERSION REQUIREMENT…`.
const RELEASES: &str = "
    nvidia-cuda-runtime-cu12 12.8.90
    nvidia-cuda-runtime 13.0.96
    cuda-toolkit 13.0.2 nvidia-cuda-runtime==13.0.96
    nvidia-cudnn-cu12 9.1.0
    nvidia-cudnn-cu12 9.10.2
    nvidia-cudnn-cu13 9.19.0
    numpy 1.26.4
    numpy 2.0.0
    torch 2.2.2
    torch 2.6.0 nvidia-cudnn-cu12==9.1.0
    torch 2.10.0 nvidia-cuda-runtime-cu12==12.8.90 nvidia-cudnn-cu12==9.10.2
    torch 2.11.0 cuda-toolkit==13.0.2 nvidia-cudnn-cu13==9.19.0
    torchaudio 2.10.0 torch==2.10.0
    torchaudio 2.11.0
    trainer 1 torch
    server 1 torch==2.10.0
    server 2 torch==2.11.0
    solver 1 nvidia-cuda-runtime-cu12
    solver 2 cuda-toolkit
    jaxlib 0.6.2
    jax 0.6.2 jaxlib==0.6.2
    jax-cuda12-plugin 0.6.2 nvidia-cuda-runtime-cu12 nvidia-cudnn-cu12>=9.8
    sampler 1 jax
    emulator 1 torch==2.2.2 numpy
    nvidia-cutlass-dsl-libs-cu12 4.8.0
    nvidia-cutlass-dsl-libs-cu13 4.8.0
    kernels 1 torch nvidia-cutlass-dsl-libs-cu12 nvidia-cutlass-dsl-libs-cu13
    pinner 1 torch==2.11.0
    pycuda 2025.1";

fn with_releases(project: Project) -> Project {
    for line in RELEASES.trim().lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let release = wheel(words[0], words[1]);
        let release = (words[2..].iter()).fold(release, |release, one| release.requires(one));
        release.upload(&project, INDEX);
    }
    project
}

/// Locks from nothing. `lines` are dotted keys, which have to come before any table.
fn lock(project: &Project, lines: &str) -> Ran {
    std::fs::remove_dir_all(project.path("lockfiles")).ok();
    project.write("env.toml", format!("{lines}\n{BASE}"));
    project.run("lock")
}

#[track_caller]
fn locks_cleanly(project: &Project, lines: &str) {
    let ran = lock(project, lines).exits(0);
    ran.never_says("warning").never_says("Searching");
}

#[test]
fn an_indirect_framework_is_refused_only_if_nothing_else_uses_the_gpu() {
    let project = with_releases(Project::local());
    lock(&project, &format!("{MI250}pypi.trainer = '*'"))
        .exits(1)
        .says("error[wrong-gpu-build]: PyPI's `torch` 2.11.0 (needed by `trainer`)")
        .says("is built for CUDA 13.0")
        .says("PyTorch's index for ROCm 6.4");
    assert!(!project.path("lockfiles/env.lock").exists());

    wheel("pyopencl", "1").upload(&project, INDEX);
    lock(
        &project,
        &format!("{MI250}pypi.trainer = '*'\npypi.pyopencl = '*'"),
    )
    .exits(0)
    .says("warning[wrong-gpu-build]");
    locks_cleanly(&project, &format!("{A100}pypi.trainer = '*'"));
    locks_cleanly(&project, "pypi.trainer = '*'");
    locks_cleanly(&project, &format!("{A100}pypi.kernels = '*'"));

    lock(&project, &format!("{A100}pypi.sampler = '*'"))
        .exits(0)
        .says("warning[wrong-gpu-build]: PyPI's `jax` 0.6.2 (needed by `sampler`)");
    for other in ["pycuda", "trainer", "jax-cuda12-plugin"] {
        locks_cleanly(
            &project,
            &format!("{A100}pypi.sampler = '*'\npypi.{other} = '*'"),
        );
    }
}

#[test]
fn a_wrong_build_is_refused_before_its_toolkit_is_fetched() {
    let project = with_releases(Project::local());
    // With this hash, choosing the file would end in an error of its own.
    let page = format!("{INDEX}/nvidia-cuda-runtime/index.html");
    let wrong = Regex::new("sha256=[0-9a-f]+").unwrap();
    let text = project.read(&page);
    project.write(&page, &*wrong.replace(&text, format!("sha256={:064}", 0)));

    let refused = lock(&project, &format!("{MI250}pypi.trainer = '*'")).exits(1);
    refused.says("wrong-gpu-build");
    let failed = lock(&project, &format!("{A100}pypi.trainer = '*'"));
    assert_ne!(failed.code, Some(0));
    failed.says("nvidia_cuda_runtime");
}

#[test]
fn numpy_2_is_refused_for_an_indirect_old_torch() {
    let project = with_releases(Project::local());
    lock(&project, "pypi.emulator = '*'")
        .exits(1)
        .says("error[numpy-mismatch]: `torch` 2.2.2")
        .says("pypi.emulator = '*'")
        .says("set `numpy = \"<2\"`");
    locks_cleanly(&project, "pypi.emulator = '*'\npypi.numpy = '<2'");
}

/// As in https://github.com/Imageomics/pybioclip/issues/101.
#[test]
fn conda_s_cpu_build_is_refused_with_the_cuda_that_the_gpu_build_needs() {
    let project = Project::local();
    for version in ["12.4", "12.9"] {
        conda_package("cuda-version", version).upload(&project);
    }
    for name in ["cuda-cudart", "cuda-nvrtc"] {
        conda_package(name, "12").upload(&project);
    }
    let pytorch = |build| conda_package("pytorch", "2.10.0").build(build);
    pytorch("cpu_mkl_0").upload(&project);
    let for_cuda = pytorch("cuda129_mkl_1").build_number(1).depends("__cuda");
    for_cuda.depends("cuda-version >=12.9").upload(&project);

    let with_cuda = |version: &str, pytorch: &str| {
        format!(
            "{A100}cuda = {{ version = '{version}', from = 'conda' }}\nconda.pytorch = {pytorch}"
        )
    };
    let entry = r#"{ version = "2.10.0", build = "cuda*" }"#;
    lock(&project, &with_cuda("12.4", "'2.10'"))
        .exits(1)
        .says("conda's `pytorch` 2.10.0 is built for the CPU only")
        .says(&format!(
            "`pytorch = {entry}` in `[conda]`, and `version = \"12.9\"` in `[cuda]`"
        ));
    locks_cleanly(&project, &with_cuda("12.9", entry));
    locks_cleanly(&project, &format!("{A100}conda.pytorch = '2.10'"));
    locks_cleanly(&project, "conda.pytorch = '2.10'");

    lock(
        &project,
        "target.gpus = 'sm_35'\nconda.pytorch = { build = 'cuda*' }",
    )
    .exits(1)
    .says("conda's `pytorch` 2.10.0 is built for CUDA 12.9, and `sm_35` needs")
    .says("found 1 error");
}

#[test]
fn a_newer_cuda_than_the_driver_s_is_no_concern_of_an_indirect_numba() {
    let project = Project::local();
    conda_package("cuda-version", "12.9").upload(&project);
    conda_package("numba", "0.61.2").upload(&project);
    let audio = conda_package("audio", "1").depends("cuda-version");
    audio.depends("numba").upload(&project);

    locks_cleanly(&project, &format!("{OLD_DRIVER}conda.audio = '*'"));
    lock(
        &project,
        &format!("{OLD_DRIVER}conda.audio = '*'\nconda.numba = '*'"),
    )
    .exits(0)
    .says("Numba makes PTX with CUDA 12.9");
}

#[test]
fn conda_s_serial_h5py_gets_a_note_beside_mpi4py() {
    let project = Project::local();
    conda_package("mpi4py", "4").upload(&project);
    let h5py = |build| conda_package("h5py", "3.16.0").build(build);
    h5py("nompi_1").build_number(1).upload(&project);
    h5py("mpi_mpich_0").upload(&project);

    let with_h5py = |entry| {
        lock(
            &project,
            &format!("conda.mpi4py = '*'\nconda.h5py = {entry}"),
        )
    };
    with_h5py("'*'")
        .exits(0)
        .says("note[known-issue]: conda chose");
    with_h5py("{ build = 'mpi_*' }")
        .exits(0)
        .never_says("known-issue");
}

/// The entries of the first hint, as lines of a manifest.
fn hinted_entries(ran: &Ran) -> Vec<(String, String)> {
    let hint = ran.stderr.lines().find(|line| line.starts_with("hint:"));
    let entry = Regex::new(r#"`([a-z0-9-]+) = "([^"]+)"`"#).unwrap();
    let entries = entry.captures_iter(hint.unwrap());
    entries
        .map(|found| (found[1].to_owned(), found[2].to_owned()))
        .collect()
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn each_hint_names_releases_that_lock() {
    let project = with_releases(Project::local().with_real_uv());
    let manifest = |target: &str, entries: &[(String, String)]| {
        let entries: std::collections::BTreeMap<_, _> = entries.iter().cloned().collect();
        let lines = entries
            .iter()
            .map(|(name, version)| format!("pypi.{name} = '{version}'\n"));
        target.to_owned() + &String::from_iter(lines)
    };
    let parse = |text: &str| {
        let pairs = text.split(' ').map(|pair| pair.split_once('=').unwrap());
        Vec::from_iter(pairs.map(|(name, version)| (name.to_owned(), version.to_owned())))
    };

    for (target, requested, code, expected) in [
        (OLD_DRIVER, "torch=*", "driver-mismatch", "torch=2.10.0"),
        (OLD_DRIVER, "trainer=*", "driver-mismatch", "torch=2.10.0"),
        (
            OLD_DRIVER,
            "server=2",
            "driver-mismatch",
            "server=1 torch=2.10.0",
        ),
        (OLD_DRIVER, "solver=*", "driver-mismatch", "solver=1"),
        (
            "target.gpus = 'V100'\n",
            "torch=2.11.0 torchaudio=2.11.0",
            "gpu-unsupported",
            "torch=2.10.0 torchaudio=2.10.0",
        ),
        (
            A100,
            "torch=2.10.0 torchaudio=*",
            "toolkit-mismatch",
            "torchaudio=2.10.0",
        ),
        (
            A100,
            "torch=* jax-cuda12-plugin=*",
            "toolkit-mismatch",
            "torch=2.10.0",
        ),
    ] {
        let requested = parse(requested);
        let ran = lock(&project, &manifest(target, &requested)).exits(1);
        let ran = ran.says(&format!("error[{code}]")).says("found 1 error");
        let hinted = hinted_entries(&ran);
        assert_eq!(hinted, parse(expected), "{}", ran.stderr);
        locks_cleanly(&project, &manifest(target, &[requested, hinted].concat()));
    }

    // The table's hint would not lock here, so it must give way.
    lock(&project, &format!("{OLD_DRIVER}pypi.pinner = '*'"))
        .exits(1)
        .says("hint: no release on the default index")
        .says("PyTorch's index for CUDA 11.0 to 12.9");
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn the_hint_for_lumi_locks_with_or_without_rocm() {
    let project = with_releases(Project::local().with_real_uv());
    let torch = wheel("torch", "2.9.1+rocm6.3").requires("pytorch-triton-rocm==3.5.1");
    torch.upload(&project, "vendor");
    wheel("pytorch-triton-rocm", "3.5.1").upload(&project, "vendor");
    let address = serve(project.path("vendor"), None);

    let entry = "torch = { index = \"pytorch\" }";
    let packages = r#"packages = ["torchvision", "torchaudio", "*triton-rocm"]"#;
    let lumi = "target.gpus = 'gfx90a'\nrocm.version = '6.3.4'\n";
    lock(&project, &format!("{lumi}pypi.torch = '*'"))
        .exits(1)
        .says(entry)
        .says(packages)
        .never_says("Solving");

    let fix = format!(
        "pypi.{entry}\npypi.trainer = '*'\n\
         index.pytorch = {{ url = 'http://{address}', {packages} }}"
    );
    locks_cleanly(&project, &format!("{lumi}{fix}"));
    locks_cleanly(&project, &format!("target.gpus = 'gfx90a'\n{fix}"));
    lock(&project, &format!("{A100}{fix}"))
        .exits(1)
        .says("is built for ROCm");
    let claimed = format!("index.pytorch = {{ url = 'http://{address}', packages = 'torch*' }}");
    lock(
        &project,
        &format!("{A100}pypi.torch = '2.9.1+rocm6.3'\n{claimed}"),
    )
    .exits(1)
    .says("add `\"!torch\"` to `packages` in `[index.pytorch]`");
}

/// As in https://github.com/jax-ml/jax/issues/16078 and
/// https://github.com/dattalab/keypoint-moseq/issues/134, where the later install won.
#[test]
#[ignore = "needs conda-forge and PyPI"]
fn two_requirements_on_one_package_are_refused_by_name() {
    let project = with_releases(Project::local().with_real_uv());
    conda_package("etils", "1.9.4")
        .with_module()
        .upload(&project);
    wheel("etils", "1.5.2").upload(&project, INDEX);
    let with_jax = |torch| format!("{A100}pypi.torch = '{torch}'\npypi.jax-cuda12-plugin = '*'");
    let ran = lock(&project, &with_jax("2.6.0")).exits(1);
    ran.says("torch")
        .says("jax-cuda12-plugin")
        .says("nvidia-cudnn-cu12");
    locks_cleanly(&project, &with_jax("2.10.0"));

    let ran = lock(&project, "conda.etils = '1.9.4'\npypi.etils = '1.5.2'").exits(1);
    ran.says("1.9.4").says("1.5.2");
    locks_cleanly(&project, "pypi.etils = '1.5.2'");
}

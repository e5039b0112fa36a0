//! The files of conda and pixi.

use super::{import, init, with_arm_site};
use crate::support::Project;

#[test]
fn a_conda_environment_becomes_a_manifest() {
    let text = "name: ours\nchannels: [conda-forge, nodefaults]\n\
                variables: {THREADS: 2, HF_TOKEN: hunter2, DATA: $CONDA_PREFIX/d, A: $HOME}\n\
                dependencies:\n- python>=3.9,<3.11\n- pip\n- conda-forge::hdf5=1.14=mpi_*\n\
                - numpy >= 1.26, <2\n- h5py * nompi_*\n- fftw[build=mpi_*]\n- appnope  # [osx]\n\
                - scipy=1.11\n- pip:\n  - mcdc==0.11.1\n  - scipy==1.13.1\n";
    let expected = "env = { THREADS = '2', DATA = '{prefix}/d' }\n\
                    pypi = { mcdc = '==0.11.1', scipy = '==1.13.1' }\n\
                    [conda]\nhdf5 = { version = '1.14', build = 'mpi_*' }\nnumpy = '>=1.26,<2'\n\
                    pip = '*'\nh5py.build = 'nompi_*'\nfftw.build = 'mpi_*'";
    for name in ["environment.yml", "ENVIRONMENT.YAML", "renamed.txt"] {
        let project = Project::new();
        import(project.write(name, text), name)
            .has(expected)
            .has_python("3.10")
            .lacks("channels")
            .lacks("hunter2")
            .notes("left out the variable `HF_TOKEN`")
            .notes("left out the variable `A`")
            .notes("left out conda's `scipy`");
    }
}

#[test]
fn channels_keep_their_order_and_lose_their_credentials() {
    let project = Project::new();
    project.write(
        "ci/environment.yml",
        "channels:\n- vendor/label/dev\n- https://me:hunter2@example.org/t/hunter2/ours/\n\
         - ./built\n- https://example.org/mirror/conda-forge\n- defaults\n- bio\n\
         dependencies: [other/linux-64::tool=2, conda-forge::zlib, defaults::six]",
    );
    let expected = "channels = ['vendor/label/dev', 'ours', 'built', 'conda-forge', 'bio']\n\
                    channel = { ours.url = 'https://example.org/ours', built.url = './ci/built' }\n\
                    [conda]\ntool = { version = '2', channel = 'other' }\nsix = '*'\n\
                    zlib.channel = 'conda-forge'";
    import(&project, "ci/environment.yml")
        .has(expected)
        .lacks("hunter2")
        .notes("left out the channel `defaults`")
        .notes("a mirror of conda-forge");
}

#[test]
fn an_export_keeps_its_builds_only_where_they_exist() {
    let project = with_arm_site();
    let packages = "dependencies: [_mutex=0.1=main, python=3.12.4=h5148396_1, \
                    numpy=2.0.1=py312hc5e2394_1, hdf5=1.14.3=mpi_mpich_h0f54ddc_5]";
    let moved = "conda.numpy = '2.0.1'\n\
                 conda.hdf5 = { version = '1.14.3', build = 'mpi_mpich_*' }";
    project.write("a.yml", format!("channels: [defaults]\n{packages}"));
    import(&project, "a.yml")
        .has_python("3.12.4")
        .has(moved)
        .notes("left out the exact builds");

    project.write("b.yml", format!("channels: [conda-forge]\n{packages}"));
    assert!(import(&project, "b.yml").text.contains("py312hc5e2394_1"));
    import(&project, "b.yml --site site/arm.toml").lacks("py312hc5e2394_1");
}

#[test]
fn a_python_with_no_gil_gives_way_to_the_ordinary_one_of_its_release() {
    let project = Project::new();
    project.write("a.yml", "dependencies: [python-freethreading=3.14, numpy]");
    import(&project, "a.yml")
        .has_python("3.14")
        .has("conda.numpy = '*'")
        .notes("left out `python-freethreading`");
}

#[test]
fn gpu_builds_get_a_cuda_unless_a_site_says() {
    let project = with_arm_site();
    for (packages, cuda) in [
        ("pytorch-gpu", "12.9"),
        ("jaxlib=*=cuda126*", "12.6"),
        ("pytorch=*=*cuda*, cuda-version=11.8", "11.8"),
        (
            "pytorch=2.0=py3.8_cuda11.7_cudnn8.5.0_0, cudatoolkit=11.7",
            "11.7",
        ),
        ("pytorch, cuda-version=12.4", "12.4"),
    ] {
        project.write("environment.yml", format!("dependencies: [{packages}]"));
        import(&project, "environment.yml")
            .has(&format!("cuda.version = '{cuda}'"))
            .notes("put your machine's release there");
    }
    import(&project, "environment.yml --site site/arm.toml").lacks("[cuda]");
}

#[test]
fn the_lists_of_conda_list_are_read() {
    let project = Project::new();
    project.write(
        "requirements.txt",
        "# platform: linux-64\npython=3.7.9=0\nsix=1.16.0=pypi_0\n\
         zlib=1.2.13=h5eee18b_0\n",
    );
    import(&project, "requirements.txt")
        .has("conda.zlib = '1.2.13'\npypi.six = '==1.16.0'")
        .has_python("3.8")
        .notes("the oldest that envbuild supports");

    let url = "https://example.org/ours/linux-64/my-tool-1.2-h0_3.conda#00ff";
    project.write("explicit.txt", format!("@EXPLICIT\n{url}\n"));
    import(&project, "explicit.txt")
        .has("conda.my-tool = { version = '==1.2', build = 'h0_3', channel = 'ours' }");
}

const PIXI: &str = r#"
[workspace]
name = "ours"
channels = ["conda-forge"]
platforms = ["linux-64", "linux-aarch64"]
dependencies = { fftw = "3.*" }

[dependencies]
python = ">=3.10"
numpy = ">=1.26"
fftw = { workspace = true, build = "mpi_*" }

[target.linux-aarch64.dependencies]
numpy = "2.*"

[target.osx-arm64.dependencies]
mlx = "*"

[pypi-dependencies]
h5py = "*"
tool = { git = "https://example.org/tool", tag = "v1", extras = ["cli"] }

[pypi-options]
no-binary = ["h5py"]

[activation]
scripts = ["setup.sh"]
env = { DATA = "${CONDA_PREFIX}/share" }

[feature.gpu]
channels = ["vendor", { channel = "last", priority = -1 }]
system-requirements = { cuda = "12", libc = { family = "glibc", version = "2.34" } }
dependencies = { python = "3.12.*", numpy = "<3" }
pypi-dependencies = { fast = { version = ">=2", index = "https://example.org/simple" } }

[feature.lint.dependencies]
ruff = "*"

[environments]
cuda = ["gpu"]
lint = { features = ["lint"], no-default-feature = true }
"#;

#[test]
fn a_pixi_workspace_gives_one_environment_for_the_target() {
    let project = with_arm_site();
    project.write("pixi.toml", PIXI);
    let default = "conda = { numpy = '>=1.26', fftw = { version = '3.*', build = 'mpi_*' } }\n\
                   env.DATA = '{prefix}/share'\n[pypi]\nh5py.build = 'source'\n\
                   tool = { git = 'https://example.org/tool', tag = 'v1', extras = ['cli'] }";
    import(&project, "pixi.toml")
        .has(default)
        .has_python("3.11")
        .notes("left out `cuda` and `lint`: `init --with NAME`")
        .notes("left out the script `setup.sh`");
    import(&project, "pixi.toml --with lint").has("conda.ruff = '*'");

    let cuda = "channels = ['vendor', 'conda-forge', 'last']\ntarget.glibc = '2.34'\n\
                cuda.version = '12.0'\nindex.example.url = 'https://example.org/simple'";
    for name in ["cuda", "gpu"] {
        let imported = import(&project, &format!("pixi.toml --with {name}"));
        let manifest = imported.has(cuda).has_python("3.12").manifest;
        assert_eq!(manifest["pypi"]["fast"]["index"], "example".into());
    }

    let on_arm = import(&project, "pixi.toml --with cuda --site site/arm.toml")
        .lacks("[cuda]")
        .notes("left out the requirement on `cuda` and `glibc`");
    assert_eq!(on_arm.manifest["conda"]["numpy"], "2.*,<3".into());

    let rich = "[workspace]\nchannels = []\n\
                platforms = ['linux-64', { platform = 'linux-64', cuda = '12.9' }]\n\
                [feature.gpu]\nplatforms = ['linux-64-cuda-12-9']";
    project.write("rich/pixi.toml", rich);
    import(&project, "rich/pixi.toml").lacks("[cuda]");
    import(&project, "rich/pixi.toml --with gpu").has("cuda.version = '12.9'");
    init(&project, "pixi.toml --with cdua")
        .exits(2)
        .says("did you mean `cuda`?");
}

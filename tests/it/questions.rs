//! `why`, `diff` and `init`, which need no network.

use crate::support::Project;

#[test]
fn why_and_diff_read_the_shipped_locks() {
    let project = Project::shipped();
    project
        .run("why LLVMlite tuolumne")
        .exits(0)
        .says("pypi.mcdc: mcdc 0.11.1 -> numba 0.60.0 -> llvmlite 0.43.0");
    project
        .run("why rocm-comgr lockfiles/mcdc-rocm.lock")
        .exits(0)
        .says("rocm: hip-runtime-amd 6.3.3 -> rocm-comgr");
    project
        .run("why nunba tuolumne")
        .exits(2)
        .says("did you mean `numba`");
    project
        .run("diff mcdc-cpu mcdc-rocm")
        .exits(0)
        .says("Added   rocm.version 6.3.3")
        .says("Added   hip-python 6.3.3");
    project
        .run("diff tuolumne-rocm60 tuolumne-rocm60-py310")
        .exits(0)
        .says("Changed environment.python 3.11.8 -> 3.10.8");
    project
        .run("inspect tuolumne")
        .exits(0)
        .says("git harmonize 0.0.1");
    project
        .run("completions zsh")
        .exits(0)
        .says("--without-device");
}

#[test]
fn init_starts_from_a_site_and_changes_no_file() {
    let project = Project::new();
    project
        .run("init ours --site tuolumme")
        .exits(2)
        .says("did you mean `tuolumne`");
    project
        .run("init ours --site Tuolumne --python 3.10")
        .exits(0)
        .says("ours.toml");
    project.run("check").exits(0);
    assert!(
        project.read("ours.toml").contains("python = \"3.10\"")
            && project.read("sites/tuolumne.toml").contains("gfx942")
    );
    project.run("init ours").exits(2).says("is there already");
}

fn packages(project: &Project, file: &str, text: impl AsRef<[u8]>) -> toml::Table {
    std::fs::remove_file(project.path("env.toml")).ok();
    project
        .write(file, text)
        .run(&format!("init env --from {file}"))
        .exits(0);
    project.read("env.toml").parse().unwrap()
}

#[test]
fn a_requirements_file_gives_the_same_manifest_in_any_form() {
    let project = Project::new();
    project
        .write(
            "more/base.txt",
            "-r ../requirements.txt\nSciPy>=1.11\n-c pins.txt\n",
        )
        .write("more/pins.txt", "scipy<2");
    let clean = packages(
        &project,
        "requirements.txt",
        "numba==0.60.0\nscipy>=1.11,<2\nruamel-yaml[jinja2]\n",
    );
    assert_eq!(clean["pypi"]["scipy"].as_str(), Some(">=1.11,<2"));
    let messy = "# ours\r\n--index-url https://example.org/simple\r\n\
                 Numba == 0.60.0 \\\r\n  --hash=sha256:00 \\\r\n  --hash=sha256:11\r\n\
                 -r more/base.txt  # the rest\r\n\r\n\
                 ruamel.yaml[jinja2]; python_version >= '3.9'\r\npywin32; sys_platform == 'win32'";
    assert_eq!(
        packages(&project, "requirements.txt", format!("\u{feff}{messy}")),
        clean
    );
    let utf16: Vec<_> = format!("\u{feff}{messy}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(packages(&project, "requirements.txt", utf16), clean);

    project.write("src/pyproject.toml", "project.name = 'Mine'");
    let sources = packages(
        &project,
        "requirements.txt",
        "-e ./src\ngit+https://example.org/a/tool.git@v1#subdirectory=py\n",
    );
    let expected = "mine.path = './src'\n\
                    tool = { git = 'https://example.org/a/tool.git', rev = 'v1', \
                    subdirectory = 'py' }";
    assert_eq!(sources["pypi"].as_table(), Some(&expected.parse().unwrap()));
    project
        .write("bad.txt", "numpy\nscipy = 1.11\n")
        .run("init other --from bad.txt")
        .exits(2)
        .says("bad.txt:2");
}

#[test]
fn a_conda_environment_becomes_a_manifest() {
    let text = "name: ours\nchannels: [conda-forge]\nvariables: {THREADS: 2}\ndependencies:\n\
                - python=3.10\n- pip\n\
                - conda-forge::hdf5=1.14=mpi_*\n- numpy >= 1.26, <2\n- pip:\n  - mcdc==0.11.1\n";
    let expected = "environment = { version = '1', python = '3.10' }\n\
                    conda.hdf5 = { version = '1.14', build = 'mpi_*' }\nconda.numpy = '>=1.26,<2'\n\
                    pypi.mcdc = '==0.11.1'\nenv.THREADS = '2'\nsmoke.imports = []";
    for name in ["environment.yml", "ENVIRONMENT.YAML"] {
        assert_eq!(
            packages(&Project::new(), name, text),
            expected.parse().unwrap()
        );
    }
}

//! Packages from paths, URLs, git and sdists.

use crate::support::mirror::INDEX;
use crate::support::packages::{source_tree, wheel};
use crate::support::server::serve;
use crate::support::{BASE, Project, run};

const C_EXTENSION: &str = r#"
#include <Python.h>
#include <zlib.h>
static PyObject *version(PyObject *self, PyObject *none) {
    return Py_BuildValue("ss", zlibVersion(), __FILE__);
}
static PyMethodDef methods[] = {{"version", version, METH_NOARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", NULL, -1, methods};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
"#;

/// A project with conda-forge's Python, and an index that holds the real build backends.
fn project() -> Project {
    Project::online().with_backends()
}

#[test]
#[ignore = "needs conda-forge, PyPI and git"]
fn every_kind_of_source_gets_into_the_image() {
    let project = project();
    // The index has the sdist of this release too, which `build = 'source'` has to prefer.
    wheel("idna", "3.10").upload(&project, INDEX);
    let local = wheel("local", "1")
        .requires("served")
        .save(&project, "dist");
    let served = wheel("served", "2").save(&project, "www");
    let url = format!(
        "http://{}/served-2-py3-none-any.whl",
        serve(project.path("www"), None)
    );
    source_tree(
        &project,
        "tree",
        "3",
        "optional-dependencies.more = ['six']",
    );
    source_tree(&project, "packed", "4", "");
    run(project
        .program("tar")
        .args(["czf", "dist/packed-4.tar.gz", "packed"]))
    .exits(0);
    source_tree(&project, "cloned", "5", "");
    let commit = project.commit("cloned");
    // This project has no `pyproject.toml`, a version that only running it tells, and a requirement
    // that only the backend knows.
    let setup = "from setuptools import setup\n\
                 setup(name='legacy', version=str(2 * 3), py_modules=['legacy'], \
                 setup_requires=['six'])\n";
    project
        .write("legacy/setup.py", setup)
        .write("legacy/legacy.py", "VERSION = '6'\n");
    let entries = format!(
        "local.path = '{local}'\nserved.url = '{url}'\n\
         tree = {{ path = {:?}, extras = ['more'] }}\n\
         packed.path = 'dist/packed-4.tar.gz'\ncloned.git = 'file://{}'\nlegacy.path = 'legacy'\n\
         docopt = '0.6.2'\nidna = {{ version = '3.10', build = 'source' }}\n",
        project.path("tree"),
        project.path("cloned").display(),
    );
    project
        .write("env.toml", format!("{BASE}[pypi]\n{entries}"))
        .run("up")
        .exits(0)
        .never_says("not-reproducible");

    let code = "import local, served, tree, packed, cloned, legacy, docopt, idna, six\n\
                own = (local, served, tree, packed, cloned, legacy)\n\
                print(*(module.VERSION for module in own))";
    assert_eq!(project.python("env", code), "1 2 3 4 5 6");
    let field = |name, key: &str| project.locked("env", name).unwrap()[key].to_string();
    assert!(field("cloned", "commit").contains(&commit));
    assert!(field("served", "sha256").contains(&project.digest(&served).unwrap()));
    assert!(
        field("idna", "file").contains(".tar.gz")
            && field("idna", "build-requires").contains("flit_core-")
    );
    assert!(field("legacy", "build-requires").contains("six-"));
    assert!(
        !project
            .read("lockfiles/env.lock")
            .contains(project.path("").to_str().unwrap())
    );
    assert_eq!(
        project.path("legacy").read_dir().unwrap().count(),
        2,
        "a build leaves nothing in the source"
    );

    project
        .write("tree/tree.py", "VERSION = 'edited'\n")
        .run("build")
        .exits(1)
        .says("`pypi.tree` changed");
    project.run("up --offline").exits(0);
    assert_eq!(
        project.python("env", "import tree; print(tree.VERSION)"),
        "edited"
    );
}

#[test]
#[ignore = "needs conda-forge, PyPI and nix-hash"]
fn a_tree_s_hash_is_nix_s() {
    let project = project();
    source_tree(&project, "tree", "1", "");
    project
        .write("tree/.gitignore", "/build\n")
        .write("tree/a/run.sh", "#!/bin/sh\n")
        .write("tree/a.b", "")
        .write("tree/Z é", "x");
    run(project.program("sh").args([
        "-c",
        "cd tree && chmod 744 a/run.sh && chmod 655 a.b && ln -s a link && mkdir empty",
    ]))
    .exits(0);
    let nix = run(project
        .program("nix-hash")
        .args(["--type", "sha256", "tree"]))
    .exits(0)
    .stdout;
    project
        .write("tree/build/junk", "x")
        .write("tree/__pycache__/tree.pyc", "x")
        .commit("tree");
    project
        .write("env.toml", format!("{BASE}[pypi]\ntree.path = 'tree'\n"))
        .run("lock")
        .exits(0);
    let digest = base64::Engine::encode(
        &base64::engine::general_purpose::STANDARD,
        hex::decode(nix.trim()).unwrap(),
    );
    assert_eq!(
        project.locked("env", "tree").unwrap()["nar-hash"]
            .as_str()
            .unwrap(),
        format!("sha256-{digest}")
    );
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn a_project_can_package_itself() {
    let project = project();
    source_tree(&project, "own", "1", "");
    let manifest = "extends = '../site/base.toml'\npypi.own.path = '.'\n";
    project.write("own/env.toml", manifest);
    // The lock that the test starts from belongs beside the manifest.
    project.shell("mv lockfiles own").exits(0);
    for line in ["up", "lock --check"] {
        run(project.command(line).current_dir(project.path("own")))
            .exits(0)
            .never_says("older than");
    }
    project.run("lock own/env.toml --check").exits(0);
}

#[test]
#[ignore = "needs conda-forge, PyPI and git"]
fn a_branch_stays_at_its_commit_until_it_is_updated() {
    let project = project();
    source_tree(&project, "moving", "1", "");
    let first = project.commit("moving");
    project.git("moving", "tag -a -m one v1");
    let lock = |reference: &str, more: &str, flags: &str| {
        project.write(
            "env.toml",
            format!("{BASE}[pypi]\nmoving = {{ git = 'moving', {reference} }}\n{more}"),
        );
        project.run(&format!("lock {flags}"))
    };
    let version_after = |reference: &str, more: &str, flags: &str| {
        lock(reference, more, flags).exits(0);
        project.version("env", "moving")
    };
    assert_eq!(version_after("branch = 'main'", "", ""), "1");
    source_tree(&project, "moving", "2", "");
    project.commit("moving");
    assert_eq!(version_after("branch = 'main'", "six = '*'", ""), "1");
    assert_eq!(version_after("branch = 'main'", "", "--update moving"), "2");
    assert_eq!(version_after("tag = 'v1'", "", ""), "1");
    assert_eq!(
        version_after(&format!("rev = '{}'", &first[..8]), "", ""),
        "1"
    );
    lock("tag = 'v9'", "", "").exits(1).says("has no `v9`");
    lock("tag = 'v1', version = '2'", "", "")
        .exits(1)
        .says("moving==2");
}

#[test]
#[ignore = "needs conda-forge, PyPI and git"]
fn the_build_verifies_what_the_manifest_declares_of_a_commit() {
    let project = project();
    source_tree(
        &project,
        "said",
        "1",
        "dependencies = ['six>=1']\nrequires-python = '<3.11.9'",
    );
    let commit = project.commit("said");
    let build = |python: &str, declared: &str| {
        let manifest = format!(
            "{BASE}python = '{python}'\n[pypi.said]\ngit = 'said'\nrev = '{commit}'\n{declared}"
        );
        project
            .write("env.toml", manifest)
            .run("lock")
            .exits(0)
            .never_says("Cloning");
        project.run("build")
    };
    build("3.11.8", "version = '2'\nrequires = ['six>=1']")
        .exits(1)
        .says("the source gives `said` 1");
    build("3.11.8", "version = '1'\nrequires = []")
        .exits(1)
        .says("set `requires = [\"six>=1\"]`");
    build("3.11.9", "version = '1'\nrequires = ['six>=1']")
        .exits(1)
        .says("error[python-unsupported]");
    assert!(!project.path("images/env.sqfs").exists());
    build("3.11.8", "version = '1.0'\nrequires = ['Six >= 1.0']").exits(0);

    project.edit(
        "said/pyproject.toml",
        "['flit-core']",
        "['flit-core', 'idna']",
    );
    project.edit("env.toml", &commit, &project.commit("said"));
    project
        .run("up")
        .exits(1)
        .says("add `build-requires = [\"flit-core\", \"idna\"]`");
}

#[test]
#[ignore = "needs conda-forge, PyPI and a C compiler"]
fn an_extension_builds_the_same_bytes_from_other_folders_and_finds_the_image_s_library() {
    let first = project();
    let second = project().with_own_cache();
    let setup = "import os\nfrom setuptools import Extension, setup\n\
                 setup(name='native', version='1', \
                 ext_modules=[Extension('native', ['native.c'], \
                 libraries=['z'], extra_compile_args=['-g'])])\n";
    for project in [&first, &second] {
        project
            .write("native/setup.py", setup)
            .write("native/native.c", C_EXTENSION);
        project.write(
            "env.toml",
            format!("{BASE}[conda]\nzlib = '*'\n[pypi]\nnative.path = 'native'\n"),
        );
    }
    first.run("lock").exits(0);
    second.write("lockfiles/env.lock", first.read("lockfiles/env.lock"));
    let [one, other] = [&first, &second].map(|project| {
        let built = project
            .run("build --json")
            .exits(0)
            .says("note[build-not-reproducible]: `native` was compiled with");
        built.never_says("warning").json()["image"].clone()
    });
    assert_eq!(one, other);
    assert_eq!(
        first.python("env", "import native; print(native.version()[0])"),
        first.version("env", "libzlib")
    );
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn a_build_that_varies_is_named_and_one_that_fails_shows_why() {
    let project = project();
    let setup = "import time\nfrom setuptools import setup\n\
                 open('stamp.py', 'w').write(f'T = {time.time()}')\n\
                 setup(name='stamp', version='1', py_modules=['stamp'])\n";
    project
        .write("stamp/setup.py", setup)
        .write("env.toml", format!("{BASE}[pypi]\nstamp.path = 'stamp'\n"));
    project
        .run("up")
        .exits(0)
        .says("warning[build-not-reproducible]: `stamp`")
        .says("stamp.py");
    project
        .run("build")
        .exits(0)
        .says("warning[build-not-reproducible]: `stamp`")
        .never_says("from source");
    project
        .write("stamp/setup.py", "raise SystemExit('no luck')")
        .run("lock")
        .exits(1)
        .says("`stamp`")
        .says("no luck");
    project.write(
        "env.toml",
        format!(
            "{BASE}[pypi]\nother.path = '{}'\n",
            wheel("real", "1").save(&project, "dist")
        ),
    );
    project
        .run("lock")
        .exits(1)
        .says("the source holds the package `real`");
}

#[test]
#[ignore = "needs conda-forge, PyPI, and Debian's MPICH compilers in /usr/bin"]
fn a_build_sees_only_the_declared_runtimes_compilers() {
    assert!(
        std::path::Path::new("/usr/bin/mpicc").exists(),
        "this test needs an `mpicc` for the build not to see"
    );
    let project = project();
    let setup = "import os, shutil\nfrom setuptools import setup\n\
                 found = [shutil.which(name) is not None for name in ('sed', 'mpicc', 'hipcc')]\n\
                 seen = found, os.path.isdir(os.getenv('ROCM_PATH', ''))\n\
                 open('seen.py', 'w').write(f'print({seen})')\n\
                 setup(name='seen', version='1', py_modules=['seen'])\n";
    project
        .write("seen/setup.py", setup)
        .write_program("rocm/bin/hipcc", "");
    let rocm = format!(
        "[rocm]\nversion = '6.2.4'\nprefix = {:?}\n",
        project.path("rocm")
    );
    for (more, seen) in [
        ("", "([True, False, False], False)"),
        (&rocm, "([True, False, True], True)"),
    ] {
        project
            .write(
                "env.toml",
                format!("{BASE}[pypi]\nseen.path = 'seen'\n{more}"),
            )
            .run("up")
            .exits(0);
        assert_eq!(project.python("env", "import seen"), seen);
    }
}

#[test]
#[ignore = "needs conda-forge, PyPI and git"]
fn conda_s_compiler_builds_reproducibly_and_setuptools_scm_finds_the_data_files() {
    let project = project();
    let pyproject = "[build-system]\nrequires = ['setuptools', 'setuptools-scm']\n[project]\n\
                     name = 'native'\ndynamic = ['version']\n[tool.setuptools_scm]\n";
    let setup = "from setuptools import Extension, setup\nsetup(packages=['data'], \
                 ext_modules=[Extension('native', ['native.c'], libraries=['z'])])\n";
    project
        .write("native/pyproject.toml", pyproject)
        .write("native/setup.py", setup)
        .write("native/native.c", C_EXTENSION);
    project
        .write("native/data/__init__.py", "")
        .write("native/data/table.txt", "kept")
        .commit("native");
    project.git("native", "tag v1.2.3");
    let packages = format!(
        "[conda]\nzlib = '*'\nc-compiler = '*'\n[pypi]\nnative.git = 'file://{}'\n",
        project.path("native").display()
    );
    project
        .write("env.toml", format!("{BASE}{packages}"))
        .run("lock")
        .exits(0);
    project
        .run("build")
        .exits(0)
        .never_says("build-not-reproducible")
        .never_says("warning[path-not-relocatable]");
    assert_eq!(
        project.python(
            "env",
            "import native, pkgutil; print(pkgutil.get_data('data', 'table.txt').decode())"
        ),
        "kept"
    );
}

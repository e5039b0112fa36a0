//! A source's backend sees the image's packages and the site, in `lock` as in `build`.

use crate::support::conda::conda_package;
use crate::support::mirror::INDEX;
use crate::support::packages::wheel;
use crate::support::server::serve;
use crate::support::{BASE, Project};

const EXT: &str = "[pypi]\next.path = 'ext'\n";
const MISMATCH: &str = "[build-requirement-mismatch]";

/// A `setup.py` whose version and content come from the site's `hipconfig` and conda's `ninja`.
const CALLS_TOOLS: &str = "import subprocess\n\
    said = [subprocess.check_output(name, text=True).strip() for name in ('hipconfig', 'ninja')]\n\
    seen = ' '.join(said)\nrequires = ['runtime==' + said[0][0]]";
const TOOLS: &str = "[conda]\nninja = '*'\n[rocm]\nversion = '6.2.4'\nprefix = '@rocm'\n";

fn project_with_tools() -> Project {
    let project = Project::local();
    project.write_program("rocm/bin/hipconfig", "#!/bin/sh\necho 6.2");
    let ninja = conda_package("ninja", "1").program("bin/ninja", "#!/bin/sh\necho 1.11");
    ninja.upload(&project);
    for version in ["6", "7"] {
        wheel("runtime", version).upload(&project, INDEX);
    }
    project.setup_tree("ext", &[], CALLS_TOOLS);
    project
}

/// A key of a package's entry in the lock.
fn field(project: &Project, name: &str, key: &str) -> String {
    project.locked("env", name).unwrap()[key].to_string()
}

#[test]
fn a_setup_py_runs_the_site_s_and_conda_s_programs_and_hints_name_only_what_is_absent() {
    let project = project_with_tools();
    project
        .lock_with(EXT)
        .exits(1)
        .says("declare that in `[rocm]`");
    let no_ninja = TOOLS.replace("ninja = '*'", "");
    let lacks_ninja = project.lock_with(&format!("{EXT}{no_ninja}")).exits(1);
    lacks_ninja.says("the program `ninja`; add the package that has it to `[conda]`");
    let elsewhere = project.lock_with(&format!("{EXT}{}", TOOLS.replace('@', "@no-")));
    elsewhere
        .exits(1)
        .says("this machine has no `hipconfig`")
        .never_says("add ");

    project.lock_with(&format!("{EXT}{TOOLS}")).exits(0);
    assert_eq!(project.version("env", "runtime"), "6");
    assert_eq!(project.lock("env")["version"].as_integer(), Some(1));
    project.rebuilt();
    assert_eq!(project.seen("ext"), "6.2 1.11");
}

#[test]
#[ignore = "needs conda-forge, for uv"]
fn an_index_s_sdist_is_asked_in_the_same_environment_even_if_it_is_indirect() {
    let project = project_with_tools().with_real_uv();
    project.upload_sdist("ext", "1");
    // This one would answer uv too, but wrongly, and so would its wheel for another system. Its
    // newer release cannot go with `ext`.
    wheel("quiet", "1")
        .tag("py3-none-win_amd64")
        .upload(&project, INDEX);
    for (version, bound) in [("1", "<7"), ("2", ">6")] {
        let setup = format!(
            "import os\nversion = '{version}'\n\
             requires = ['runtime{bound}', 'ext'] if 'ROCM_PATH' in os.environ else []"
        );
        project
            .setup_tree("quiet", &[], &setup)
            .upload_sdist("quiet", version);
    }
    wheel("app", "1").requires("quiet").upload(&project, INDEX);

    project
        .lock_with(&format!("[pypi]\napp = '*'\n{TOOLS}"))
        .exits(0);
    assert_eq!(project.version("env", "quiet"), "1");
    assert_eq!(project.version("env", "runtime"), "6");
    project.rebuilt();
    assert_eq!(project.seen("ext"), "6.2 1.11");
}

#[test]
#[ignore = "needs conda-forge, for uv"]
fn an_extension_is_built_against_the_vendor_s_torch_that_the_image_holds() {
    let project = Project::local().with_real_uv();
    wheel("filelock", "1").upload(&project, INDEX);
    for (version, index) in [
        ("2.7.0", INDEX),
        ("2.8.0", INDEX),
        ("2.7.0+rocm6.3", "vendor"),
    ] {
        let torch = wheel("torch", version).requires("filelock");
        torch
            .file("torch/utils.py", "import filelock")
            .upload(&project, index);
    }
    let address = serve(project.path("vendor"), None);
    let manifest = format!(
        "{EXT}torch.index = 'vendor'\nscatter = '*'\n[index.vendor]\nurl = 'http://{address}/'\n"
    );
    let setup = "import torch.utils\nseen = torch.VERSION\nrequires = ['torch==' + seen]";
    project.setup_tree("ext", &["torch>=2"], setup);
    // As torch-scatter does, this one declares nothing.
    project
        .setup_tree("scatter", &[], setup)
        .upload_sdist("scatter", "1");

    project.lock_with(&manifest).exits(0).never_says(MISMATCH);
    assert_eq!(project.lock("env")["version"].as_integer(), Some(2));
    project.run("build").exits(0).never_says(MISMATCH);
    for name in ["ext", "scatter"] {
        assert_eq!(field(&project, name, "built-against"), r#"["torch"]"#);
        assert_eq!(project.seen(name), "2.7.0+rocm6.3");
    }
}

#[test]
fn an_sdist_may_import_what_only_its_own_requirements_bring() {
    let project = Project::local();
    for version in ["1", "2"] {
        wheel("base", version).upload(&project, INDEX);
    }
    let info = "Metadata-Version: 2.1\nName: ext\nVersion: 1\nRequires-Dist: base<2\n";
    project
        .setup_tree(
            "ext",
            &[],
            "import base\nseen = base.VERSION\nrequires = ['base<2']",
        )
        .write("ext/PKG-INFO", info);
    let sdist = project.upload_sdist("ext", "1");
    project
        .lock_with(&format!("[pypi]\next.path = '{sdist}'\n"))
        .exits(0);
    project.rebuilt();
    assert_eq!(project.seen("ext"), "1");
}

#[test]
fn a_build_requirement_is_the_image_s_copy_from_conda_a_path_or_another_build() {
    let project = Project::local();
    for name in ["fromconda", "local", "base"] {
        wheel(name, "9").upload(&project, INDEX);
    }
    conda_package("fromconda", "1")
        .with_module()
        .upload(&project);
    let local = wheel("local", "2").save(&project, "dist");
    let setup =
        "import fromconda, local, base\nseen = fromconda.VERSION + local.VERSION + base.SEEN";
    project
        .setup_tree("app", &["fromconda", "local", "base"], setup)
        .setup_tree("base", &[], "import os\nseen = os.environ['FLAVOUR']")
        .setup_tree("other", &[], "");
    let lock = |flavour: &str| {
        let manifest = format!(
            "[conda]\nfromconda = '*'\n[pypi]\napp.path = 'app'\nother.path = 'other'\n\
             local.path = '{local}'\nbase = {{ path = 'base', env.FLAVOUR = '{flavour}' }}\n"
        );
        project.lock_with(&manifest).exits(0).never_says(MISMATCH)
    };

    // `app` cannot describe itself without `base`, so `lock` builds that, and `build` need not.
    lock("a").says("`base` 1 from source");
    assert_eq!(project.rebuilt(), ["app", "other"]);
    assert_eq!(project.seen("app"), "12a");
    lock("b").says("`base` 1 from source");
    assert_eq!(project.rebuilt(), ["app"]);
    assert_eq!(project.seen("app"), "12b");

    project.edit(
        "lockfiles/env.lock",
        "name = \"base\"\n",
        "name = \"base\"\nbuilt-against = [\"app\"]\n",
    );
    project.run("build").exits(2).says("is damaged");
}

#[test]
fn a_requirement_that_excludes_the_image_s_release_is_settled_and_reported() {
    let project = Project::local();
    for name in ["numpy", "mpi4py", "torch", "tool"] {
        for version in ["1", "2"] {
            wheel(name, version).upload(&project, INDEX);
        }
    }
    for (requirement, held, more, used, finding) in [
        ("tool<2", "tool = '2'", "", "1", "note"),
        ("numpy>=2", "numpy = '1'", "", "2", "note"),
        ("oldest-supported-numpy", "numpy = '2'", "", "2", "note"),
        ("mpi4py==1", "mpi4py = '2'", "", "2", "note"),
        ("torch>=2", "torch = '1'", "", "1", "warning"),
        (
            "torch",
            "torch = '1'",
            "ext.build-requires = 'torch==2'",
            "2",
            "warning",
        ),
    ] {
        let name = held.split(' ').next().unwrap();
        // The version tells which release the backend has imported.
        let setup = format!("import {name}\nversion = {name}.VERSION");
        project.setup_tree("ext", &[requirement], &setup);
        let locked = project.lock_with(&format!("{EXT}{held}\n{more}")).exits(0);
        locked.says(&format!("{finding}{MISMATCH}"));
        assert_eq!(project.version("env", "ext"), used, "{requirement}");
    }
    // A build that imported another release would give another version, which is an error.
    project.rebuilt();
}

#[test]
fn a_released_lock_builds_as_it_is_locked_with_a_warning_whose_hint_works() {
    let project = Project::local();
    wheel("torch", "1").upload(&project, INDEX);
    let own = wheel("torch", "1")
        .file("torch/rocm", "")
        .save(&project, "dist");
    project.setup_tree(
        "ext",
        &["torch"],
        "import torch, os\nseen = 'rocm' in os.listdir(torch.__path__[0])",
    );
    project.lock_with(EXT).exits(0);
    let from_index = project.locked("env", "ext").unwrap();

    // The first release knew no other source of a build requirement than the index.
    project
        .lock_with(&format!("{EXT}torch.path = '{own}'\n"))
        .exits(0);
    let mut lock = project.lock("env");
    lock["version"] = 1.into();
    lock["package"][0] = from_index;
    project.write("lockfiles/env.lock", lock.to_string());
    let built = project
        .run("build")
        .exits(0)
        .says(&format!("warning{MISMATCH}"));
    built.says("run `envbuild lock --update ext`");
    assert_eq!(project.seen("ext"), "False");

    project.run("lock --update ext").exits(0);
    project.run("build").exits(0).never_says(MISMATCH);
    assert_eq!(project.seen("ext"), "True");
}

#[test]
fn a_missing_module_is_found_in_the_image_or_else_gets_the_exact_edit() {
    let project = Project::local();
    wheel("py-parser", "1")
        .file("parsing.py", "")
        .upload(&project, INDEX);
    wheel("late", "1").upload(&project, INDEX);
    let setup = "__import__('parsing')\nif building: seen = __import__('late').VERSION";
    project.setup_tree("ext", &[], setup);
    let absent = project.lock_with(EXT).exits(1);
    absent.says("the module `parsing` was found in no package of the image");

    let manifest = format!("{EXT}py-parser = '*'\nlate = '*'\n");
    project.lock_with(&manifest).exits(0);
    assert!(field(&project, "ext", "build-requires").contains("py_parser-1"));
    // An older release builds this just the same.
    assert_eq!(project.lock("env")["version"].as_integer(), Some(1));

    let edit = r#"build-requires = ["py-parser", "late"]"#;
    project.run("build").exits(1).says(edit);
    project.lock_with(&format!("{manifest}ext.{edit}")).exits(0);
    project.rebuilt();
    assert_eq!(project.seen("ext"), "1");
}

#[test]
fn sources_that_are_built_against_each_other_are_refused() {
    let project = Project::local();
    project
        .setup_tree("ext", &["other"], "")
        .setup_tree("other", &["ext"], "");
    let refused = project.lock_with(&format!("{EXT}other.path = 'other'\n"));
    refused.exits(1).says("cannot be built against each other");
}

#[test]
#[ignore = "needs conda-forge and PyPI, and downloads torch"]
fn slow_the_real_torch_scatter_locks_with_no_further_key() {
    let project = Project::online();
    let manifest = format!("{BASE}[pypi]\ntorch = '2.5.1'\ntorch-scatter = '2.1.2'\n");
    project.write("env.toml", manifest).run("lock").exits(0);
    assert!(field(&project, "torch-scatter", "build-requires").contains("torch-2.5.1"));
}

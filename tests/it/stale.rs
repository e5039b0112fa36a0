//! Nothing that is cached outlives what it was made from: the site, or a source tree.

use rustix::thread::UnshareFlags;

use crate::support::binaries::Binary;
use crate::support::mirror::INDEX;
use crate::support::packages::wheel;
use crate::support::{BASE, Project, REPOSITORY, envbuild, run, unshare};

const IMAGE: &str = "images/env.sqfs";
const BUILDS: &str = "from source";

/// A local project whose package `seen` is built by the shell commands `script`, and prints what
/// they printed. In `more`, which is the rest of the manifest, `@` stands for the project's path.
fn project(script: &str, more: &str) -> Project {
    let project = Project::local();
    let backend = std::fs::read(format!("{REPOSITORY}/tests/doubles/shell_backend.py")).unwrap();
    let pyproject = "[build-system]\nrequires = []\nbuild-backend = 'backend'\n\
                     backend-path = ['.']\n";
    let more = more.replace('@', project.path("").to_str().unwrap());

    project
        .write("seen/pyproject.toml", pyproject)
        .write("seen/backend.py", backend)
        .write("seen/version.sh", "echo 1")
        .write("seen/build.sh", script)
        .write(
            "env.toml",
            format!("{BASE}[pypi]\nseen.path = 'seen'\n{more}"),
        );
    project
}

fn seen(project: &Project) -> String {
    project.python("env", "import seen")
}

#[track_caller]
fn lock_and_build(project: &Project) {
    project.run("lock").exits(0);
    project.run("build").exits(0).says(BUILDS);
}

/// After the shell commands `change`, a plain `build` gives a package that prints `expected`.
#[track_caller]
fn is_rebuilt_after(project: &Project, change: &str, expected: &str) {
    project.shell(change).exits(0);
    project.run("build").exits(0).says(BUILDS);
    assert_eq!(seen(project), expected);
}

#[test]
fn a_wheel_follows_the_rocm_at_its_prefix_and_so_do_the_image_s_caches() {
    let rocm = "[rocm]\nversion = '6.2.4'\nprefix = '@rocm'\n";
    let project = project("cat $ROCM_PATH/.info/version", rocm);
    project.write("rocm/.info/version", "6.2.4");
    lock_and_build(&project);
    let first_image = project.digest(IMAGE);
    let cache = || project.python("env", "import os; print(os.environ['NUMBA_CACHE_DIR'])");
    let first_cache = cache();
    project.run("build").exits(0).says("Fresh");

    // The manifest is left as it is, and the file keeps its size and its time.
    let patch = "cp -p rocm/.info/version old; printf 6.2.9 > rocm/.info/version
                 touch -r old rocm/.info/version";
    is_rebuilt_after(&project, patch, "6.2.9");
    assert_ne!(cache(), first_cache);
    project.run("smoke").exits(0).never_says("older than");

    project.edit("env.toml", "6.2.4", "6.4.1");
    project.run("smoke").says("older than");
    project.write("rocm/.info/version", "6.4.1");
    lock_and_build(&project);
    assert_eq!(seen(&project), "6.4.1");

    // Another login node has the same files under other inodes and times.
    project.edit("env.toml", "6.4.1", "6.2.4");
    project.shell("rm -r rocm").exits(0);
    project.write("rocm/.info/version", "6.2.4");
    project.run("lock").exits(0);
    project.run("build").exits(0).never_says(BUILDS);
    assert_eq!(project.digest(IMAGE), first_image);
}

#[test]
fn a_wheel_follows_the_site_s_mpi_and_cuda_through_links() {
    let more = "[mpi]\nfrom = 'site'\nname = 'mpich'\nprefix = '@mpi'\n\
                [cuda]\nfrom = 'site'\nversion = '12.4'\nprefix = '@cuda'\n";
    let project = project("echo $(mpicc) $(cat $CUDA_HOME/include/cuda.h)", more);
    project
        .write_program("mpich-4.1/bin/mpicc", "#!/bin/sh\necho 4.1")
        .write_program("mpich-4.2/bin/mpicc", "#!/bin/sh\necho 4.2")
        .write("headers/cuda.h", "old");
    let links = "ln -s mpich-4.1 mpi; mkdir cuda; ln -s ../headers cuda/include
                 ln -s . cuda/loop; ln -s / cuda/root; ln -s nowhere cuda/dangling";
    project.shell(links).exits(0);
    lock_and_build(&project);

    is_rebuilt_after(&project, "ln -sfn mpich-4.2 mpi", "4.2 old");
    is_rebuilt_after(&project, "echo new > headers/cuda.h", "4.2 new");
}

#[test]
fn a_wheel_follows_the_code_that_env_points_at_but_not_the_data() {
    let more = "[env]\nCC = '@gcc/bin/gcc'\nHDF5_DIR = '@hdf5'\nCFLAGS = '-O2 -I@headers'\n\
                RESULTS = '@results'\nXLA_FLAGS = '--xla_dump_to=@results'\n";
    let script = "echo $($CC) $(cat $HDF5_DIR/include/hdf5.h ${CFLAGS#*-I}/own.h)";
    let project = project(script, more);
    project
        .write_program("gcc/bin/gcc", "#!/bin/sh\ncat ${0%/bin/*}/libexec/cc1")
        .write("gcc/libexec/cc1", "a\n")
        .write("hdf5/include/hdf5.h", "a\n")
        .write("headers/own.h", "a\n")
        .write("results/one", "");
    lock_and_build(&project);

    is_rebuilt_after(&project, "echo b > gcc/libexec/cc1", "b a a");
    is_rebuilt_after(&project, "echo b > hdf5/include/hdf5.h", "b b a");
    is_rebuilt_after(&project, "echo b > headers/own.h", "b b b");

    project.write("results/two", "");
    let mut in_a_job = project.command("build");
    in_a_job
        .env("CUDA_VISIBLE_DEVICES", "1")
        .env("USER", "other");
    run(&mut in_a_job).exits(0).says("Fresh");
}

#[test]
fn a_wheel_that_was_built_while_the_site_changed_is_not_kept() {
    let script = "cd $SITE; if [ -e ../pending ]; then mv ../pending lib/version; fi
                  cat lib/version";
    let project = project(script, "[env]\nSITE = '@sw'\n");
    project.write("sw/lib/version", "1").write("pending", "2");
    lock_and_build(&project);
    assert_eq!(seen(&project), "2");
    is_rebuilt_after(&project, "printf 1 > sw/lib/version", "1");
}

#[test]
#[ignore = "needs Lmod"]
fn a_wheel_follows_what_the_site_s_modules_mean_today() {
    let more = "[mpi]\nfrom = 'site'\nname = 'mpich'\nmodules = ['mpi']\n";
    let project = project("echo $(mpicc) $FLAVOUR", more);
    let install = |version: &str| {
        let bin = project.path(&format!("mpi-{version}/bin"));
        project
            .write_program(
                &format!("mpi-{version}/bin/mpicc"),
                format!("#!/bin/sh\necho {version}"),
            )
            .write(
                &format!("modules/mpi/{version}.lua"),
                format!("prepend_path('PATH', {bin:?})\n"),
            );
    };
    let build = || {
        let lmod = ". /usr/share/lmod/lmod/init/bash; module use $PWD/modules";
        let script = format!("{lmod}; {} build", envbuild());
        run(project.program("bash").args(["-c", &script])).exits(0)
    };
    install("1");
    project.run("lock").exits(0);
    build().says(BUILDS);
    build().says("Fresh");

    // The highest version is the default.
    install("2");
    build().says(BUILDS);
    assert_eq!(seen(&project), "2");

    project.edit("mpi-2/bin/mpicc", "echo 2", "echo patched");
    build().says(BUILDS);
    project.append("modules/mpi/2.lua", "setenv('FLAVOUR', 'ucx')");
    build().says(BUILDS);
    assert_eq!(seen(&project), "patched ucx");
}

#[test]
#[ignore = "needs root and a C compiler"]
fn a_wheel_follows_the_host_s_compiler_and_headers() {
    let script = "echo COMPILER HEADER | cc -E -P -include stdio.h - | tail -n 1";
    let project = project(script, "");
    unshare(UnshareFlags::NEWNS);
    project.shell("mount --make-rprivate /").exits(0);
    lock_and_build(&project);
    assert_eq!(seen(&project), "COMPILER HEADER");

    let header = "echo '#define HEADER new' > new.h; mount --bind new.h /usr/include/stdio.h";
    is_rebuilt_after(&project, header, "COMPILER new");
    project.write_program("new-cc", "#!/bin/sh\necho another");
    is_rebuilt_after(&project, "mount --bind new-cc /usr/bin/cc", "another");
}

#[test]
fn a_repeated_build_notices_that_the_site_s_kernels_have_gone() {
    let project = Project::local();
    let module = Binary {
        needs: vec!["librocblas.so.4".to_owned()],
        exports: vec!["PyInit_native".to_owned()],
        ..Binary::default()
    };
    module.build(&project, "made/native.so");
    Binary::default().build(&project, "rocm/lib/librocblas.so.4");
    wheel("app", "1")
        .file("app/native.so", project.bytes("made/native.so"))
        .upload(&project, INDEX);
    let rocm = format!("version = '6.4.1'\nprefix = {:?}", project.path("rocm"));
    let rest = format!("[target]\ngpus = 'gfx942'\n[pypi]\napp = '1'\n[rocm]\n{rocm}");
    project
        .write("rocm/lib/rocblas/library/gfx942.dat", "")
        .write("rocm/lib/rocblas/library/gfx90a.dat", "")
        .write("env.toml", format!("{BASE}{rest}"));
    project.run("lock").exits(0);
    project.run("build").exits(0).never_says("librocblas");

    project.shell("rm rocm/lib/rocblas/*/gfx942.dat").exits(0);
    project.run("build").says("librocblas").says("gfx942");
}

#[test]
#[ignore = "needs git"]
fn a_bundle_builds_against_the_site_that_it_is_taken_to() {
    let rocm = "[rocm]\nversion = '6.2.4'\nprefix = '@rocm'\n";
    let project = project("cat $ROCM_PATH/.info/version || echo none", rocm);
    project.commit("seen");
    project.edit("env.toml", "seen.path", "seen.git");
    lock_and_build(&project);
    project.run("fetch --bundle all.tar.zst").exits(0);

    project.write("rocm/.info/version", "6.2.4");
    project.shell("rm -r seen mirror/channel").exits(0);
    for cache in ["", "--cache-dir empty"] {
        let line = format!("build --offline --bundle all.tar.zst {cache}");
        project.run(&line).exits(0).says(BUILDS);
        assert_eq!(seen(&project), "6.2.4");
    }
}

#[test]
#[ignore = "needs git"]
fn a_backend_is_asked_again_when_the_site_or_the_history_has_changed() {
    let rocm = "[rocm]\nversion = '6.2.4'\nprefix = '@rocm'\n";
    let project = project("", rocm);
    let version = format!(
        "echo $(git describe --tags).$(cat {:?} {:?})",
        project.path("rocm/build"),
        project.path("elsewhere"),
    );
    project
        .write("seen/version.sh", version)
        .write("rocm/build", "1.")
        .write("elsewhere", "1")
        .commit("seen");
    project.git("seen", "tag 1");
    let lock_anew = || {
        project.shell("rm -rf lockfiles").exits(0);
        project.run("lock").exits(0)
    };
    lock_anew();
    lock_anew().never_says("Inspecting");

    project.write("rocm/build", "2.");
    lock_anew();
    assert_eq!(project.version("env", "seen"), "1.2.1");

    project.git("seen", "commit --allow-empty -m release");
    project.git("seen", "tag 2");
    lock_anew();
    assert_eq!(project.version("env", "seen"), "2.2.1");

    // An update does not rely on the cache to notice what has changed.
    project.write("elsewhere", "2");
    project.run("lock --update seen").exits(0);
    assert_eq!(project.version("env", "seen"), "2.2.2");
}

/// The file `name` is part of the tree: a change makes the lock stale, and reaches the build.
#[track_caller]
fn is_locked(project: &Project, name: &str) {
    project.write(name, format!("changed {name}\n"));
    project.run("build").exits(1).says("`pypi.seen` changed");
    project.run("lock").exits(0);
}

#[test]
fn what_a_link_leads_to_outside_a_tree_is_locked_with_it() {
    let project = project("cat absolute relative/file relative/onward roundabout", "");
    let names = ["one", "shared/file", "two", "three"];
    for name in names {
        project.write(name, "old\n");
    }
    let links = "ln -s $PWD/one seen/absolute; ln -s ../shared seen/relative
                 ln -s ../two shared/onward; ln -s . seen/here
                 ln -s here/../three seen/roundabout";
    project.shell(links).exits(0);
    project
        .run("lock")
        .exits(0)
        .says("seen/absolute` leads outside its source tree")
        .never_says("seen/here");

    for name in names {
        is_locked(&project, name);
    }
    project.run("build").exits(0);
    let expected = names.map(|name| format!("changed {name}")).join("\n");
    assert_eq!(seen(&project), expected);

    project.shell("ln -s .. seen/up").exits(0);
    project.run("lock").exits(2).says("contains the link");
    project.write("seen/.gitignore", "/up").run("lock").exits(0);
}

#[test]
#[ignore = "needs git"]
fn a_commit_s_link_to_the_outside_is_not_followed() {
    let project = project("cat outside || echo absent", "");
    project.write("file", "unlocked");
    project.shell("ln -s $PWD/file seen/outside").exits(0);
    project.commit("seen");
    project.edit("env.toml", "seen.path", "seen.git");
    for line in ["lock", "build"] {
        project.run(line).exits(0).says("left out: `outside`");
    }
    assert_eq!(seen(&project), "absent");
}

#[test]
#[ignore = "needs git"]
fn a_tracked_file_belongs_to_a_tree_even_if_it_is_ignored() {
    let project = project("find . -name '*.dat' | sort", "");
    let tracked = ["seen/a.dat", "seen/build/deep/b.dat", "seen/module/c.dat"];
    let others = ["seen/junk.dat", "seen/build/junk.dat", "seen/gone.dat"];
    for name in tracked.iter().chain(&others) {
        project.write(name, "old");
    }
    project
        .write("seen/.gitignore", "*.dat\n/build\n")
        .commit("seen/module");
    // The tree is only a part of this repository, and has another inside it.
    project.git(".", "init -q");
    project.git("seen", "add -f a.dat build/deep/b.dat gone.dat");
    project.shell("rm seen/gone.dat").exits(0);
    project.run("lock").exits(0).never_says("warning");

    for name in tracked {
        is_locked(&project, name);
    }
    project.write("seen/build/junk.dat", "new");
    project.run("build").exits(0);
    let expected = "./a.dat\n./build/deep/b.dat\n./module/c.dat";
    assert_eq!(seen(&project), expected);

    project.write(".git/index", "damaged");
    project.run("lock").exits(0).says("even if it is tracked");
}

#[test]
#[ignore = "needs git"]
fn a_tree_with_no_such_link_or_file_keeps_its_released_hash() {
    let project = project("", "");
    let backend = "def prepare_metadata_for_build_wheel(): pass";
    let table = "[project]\nname = 'seen'\nversion = '1'\n";
    project
        .write("seen/backend.py", backend)
        .append("seen/pyproject.toml", table)
        .write("seen/.gitignore", "/build\n")
        .write("seen/build/junk", "")
        .write_program("seen/a/run", "")
        .write("seen/a.b", "");
    let links = "cd seen; mkdir empty; ln -s ../a.b a/inside; ln -s build/junk ignored
                 ln -s /no/such/file dangling; ln -s /dev/null device";
    project.shell(links).exits(0);
    project.commit("seen");
    project.run("lock").exits(0).never_says("warning");
    assert_eq!(
        project.locked("env", "seen").unwrap()["nar-hash"].as_str(),
        Some("sha256-wxeCdncNN6KL05Yr15gbWLsQdeYcHVjED79N7ywCub4=")
    );
}

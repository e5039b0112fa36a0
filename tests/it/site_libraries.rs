//! `[site.NAME]`: a library of the site is activated, built against, probed, audited and hashed.

use crate::support::binaries::Binary;
use crate::support::conda::conda_package;
use crate::support::mirror::INDEX;
use crate::support::packages::wheel;
use crate::support::{BASE, Project, REPOSITORY, Ran, envbuild, run};

const LIBRARY: &[u8] = include_bytes!("../fuzz/library/libf");

/// `@` stands for the project's directory.
fn write(project: &Project, name: &str, text: &str) {
    project.write(name, text.replace('@', project.path("").to_str().unwrap()));
}

/// The hashes of the site's files in the build record.
fn site_files(project: &Project) -> String {
    let record = project.read("images/env.sqfs.build.json");
    serde_json::from_str::<serde_json::Value>(&record).unwrap()["site-files"].to_string()
}

/// A site with a plugin that nothing links, in a directory whose name a shell would misread.
fn with_plugin() -> Project {
    let project = Project::local();
    project
        .write("sw/my $net/lib64/librccl-net.so", LIBRARY)
        .write("sw/my $net/lib64/pkgconfig/rccl-net.pc", "Version: 1.9.2\n");
    let site = "[site.RCCL-plugin]\nversion = '1.9'\nprefix = '@sw/my $net/'\n";
    write(&project, "site/ours.toml", site);
    let manifest = "extends = ['site/base.toml', 'site/ours.toml']\n\
                    env.PLUGIN = '{site.rccl-plugin.prefix}/lib64/librccl-net.so'\n";
    project.write("env.toml", manifest);
    project
}

#[test]
fn a_plugin_is_activated_described_and_hashed() {
    let project = with_plugin();
    project.run("up").exits(0).never_says("librccl-net");
    let prefix = project.path("sw/my $net").display().to_string();
    let code = "from os import environ as env\n\
                print(env['RCCL_PLUGIN_DIR'], env['PLUGIN'], env['LD_LIBRARY_PATH'].split(':')[0])";
    let expected = format!("{prefix} {prefix}/lib64/librccl-net.so {prefix}/lib64");
    assert_eq!(project.python("env", code), expected);

    let inspected = project.run("inspect --json").exits(0).json();
    assert_eq!(inspected["site"][0]["name"], "rccl-plugin");
    assert_eq!(inspected["site-libraries"]["rccl-plugin"]["prefix"], prefix);
    project.run("inspect").says("rccl-plugin 1.9 from site");
    project.run("sbom").exits(0).says("\"rccl-plugin\"");
    let view = "run env -- sh -c 'cat $ENVBUILD_PREFIX/meta/env.json'";
    project.run(view).says(&format!("\"{prefix}/lib64\""));
    project
        .run("diff images/env.sqfs env")
        .says("no difference");

    // A published image has no build record, so its receipt has to hold the hashes.
    project.run("publish --to shared").exits(0);
    let audited = |path: &str| project.run(&format!("audit {path} --json")).json();
    assert_eq!(audited("shared/env/0"), audited("images/env.sqfs"));
    project.run("audit shared/env").exits(2).says("name one");
    project.write("sw/my $net/lib64/librccl-net.so", [LIBRARY, b"."].concat());
    for line in ["smoke env", "smoke shared/env/0"] {
        let ran = project.run(line).exits(1);
        ran.says("librccl-net.so` has changed since the image was built");
    }
    project.run("up").exits(0);

    project.write("sw/my $net/lib64/pkgconfig/rccl-net.pc", "Version: 1.90\n");
    let mismatch = "declares rccl-plugin 1.9, and the site has 1.90";
    project.run("check").exits(1).says(mismatch);
    project.run("smoke").exits(1).says(mismatch);
    project.edit("site/ours.toml", "1.9", "1.90");
    let difference = project.run("diff images/env.sqfs env");
    difference.says("site.rccl-plugin.version");

    project.run("build").exits(0);
    project.shell("mv sw gone").exits(0);
    let tests = project.run("smoke --json").tests();
    assert!(
        tests.contains(&"site:rccl-plugin not-run".into()),
        "{tests:?}"
    );
    project.run("publish --to again").exits(1);
}

#[test]
fn a_prefix_above_another_library_s_does_not_get_that_one_s_files() {
    let project = with_plugin();
    write(&project, "site/more.toml", "site.hdf5.prefix = '@sw'");
    project.edit("env.toml", "ours.toml'", "ours.toml', 'site/more.toml'");
    project.run("check").says("hdf5 has no shared library in");
}

#[test]
fn a_probe_stands_in_for_the_site() {
    let project = with_plugin();
    project.run("up").exits(0);
    let image = project.digest("images/env.sqfs");
    let hashes = site_files(&project);
    assert!(hashes.contains("librccl-net.so"), "{hashes}");

    // What the project declares is recorded, and not forced on the site file's other users.
    let probed = project.run("probe").exits(0).says("rccl-plugin 1.9.2");
    assert!(!probed.stdout.contains("[site."));
    let (_, section) = probed.stdout.split_once("\n[probe]").unwrap();
    project.append("site/ours.toml", &format!("[probe]{section}"));
    let chosen = project.run("probe --no-hashes --library 'net=./sw/my $net'");
    chosen.exits(0).says("[site.net]");
    let absent = project.run("probe --library net=/nonexistent");
    absent
        .exits(2)
        .says("`/nonexistent`, is not on this machine");

    project.shell("rm -r sw images").exits(0);
    project.run("build").exits(0).never_says("on trust");
    assert_eq!(project.digest("images/env.sqfs"), image);
    assert_eq!(site_files(&project), hashes);
    project.edit("site/ours.toml", "'1.9'", "'2.0'");
    project.run("check").exits(1).says("the site has 1.9.2");
}

#[test]
fn a_second_copy_is_reported_even_if_the_site_cannot_be_seen() {
    let project = Project::local();
    wheel("app", "1")
        .file("app.libs/libhdf5-0a1b2c3d.so.310", LIBRARY)
        .upload(&project, INDEX);
    project.write("site/ours.toml", "site.hdf5.modules = 'hdf5'");
    let manifest = "extends = ['site/base.toml', 'site/ours.toml']\npypi.app = '1'\n";
    project.write("env.toml", manifest).run("lock").exits(0);
    project
        .run("build")
        .exits(0)
        .says("warning[duplicate-runtime]")
        .says("`site.hdf5 = false`");

    project.append("env.toml", "site.hdf5 = false\n");
    project.run("build").exits(0).never_says("hdf5");

    // A library that only has HDF5 in its name does not clash with it.
    project.append("env.toml", "site.hdf5-filters.modules = 'filters'\n");
    project
        .run("build")
        .exits(0)
        .never_says("duplicate-runtime");
}

#[test]
fn conda_s_copy_of_a_declared_library_is_an_error() {
    let project = with_plugin();
    conda_package("net", "1")
        .file("lib/librccl-net.so", LIBRARY)
        .upload(&project);
    project.append("env.toml", "conda.net = '1'\n");
    project
        .run("up")
        .exits(1)
        .says("error[duplicate-runtime]: the image has its own rccl-plugin, `lib/librccl-net.so`");
}

#[test]
fn a_bad_declaration_names_its_cause() {
    let project = Project::new();
    for (text, expected) in [
        ("[site]\nversion = '1'", "as in `[site.hdf5]`"),
        ("[site]\nhdf5 = '1.14'", "write `[site.hdf5]`"),
        ("[site.mpi]\nprefix = '/m'", "declare it as `[mpi]`"),
        ("[site.'a b']\nprefix = '/m'", "cannot name a library"),
        ("[site.a]\nversion = '1'", "does not say where"),
        ("[site.a]\nmodule = 'a'", "did you mean `modules`"),
        ("[site.a]\nmodules = 'gcc a'", "each name by itself"),
        ("[site.a]\nprefix = 'sw/a'", "cannot be a prefix"),
        ("[site.a]\nfrom = 'conda'", "put `a` in `[conda]`"),
        (
            "[site.a]\nprefix = '/a'\nversion = '>=1'",
            "not one version",
        ),
        ("[env]\nA = '{site.a.prefix}'", "set `prefix` in `[site.a]`"),
    ] {
        project.write("env.toml", format!("environment.python = '3.11'\n{text}"));
        project.run("check env").exits(2).says(expected);
    }
}

/// envbuild, started from a login shell that has run the commands `first`.
fn under_lmod(project: &Project, first: &str, line: &str) -> Ran {
    let script = format!(
        ". /usr/share/lmod/lmod/init/bash; module use $PWD/modules/core; {first}\n{} {line}",
        envbuild()
    );
    run(project.program("bash").args(["-c", &script]))
}

/// The module of an MPI, which alone makes those in `modules/mpich` available.
fn write_mpi_module(project: &Project) {
    let module =
        "prepend_path('MODULEPATH', '@modules/mpich')\nprepend_path('PATH', '@sw/mpi/bin')";
    write(project, "modules/core/mpich/4.0.lua", module);
    let links = "mkdir -p sw/mpi/bin; cd sw/mpi/bin
                 ln -s /usr/bin/mpicc.mpich mpicc; ln -s /usr/bin/mpiexec.mpich mpiexec
                 ln -s /usr/bin/hydra_pmi_proxy .";
    project.shell(links).exits(0);
}

/// Installs a library `tally`, whose one function returns `answer`.
fn install_tally(project: &Project, version: &str, answer: u32) {
    let prefix = format!("sw/{version}");
    let library = Binary {
        c: format!("int tally(void) {{ return {answer}; }}\n"),
        ..Binary::default()
    };
    library.build(project, &format!("{prefix}/lib64/libtally.so.1"));
    let about = format!("Name: tally\nDescription: A test\nVersion: {version}\nLibs: -ltally\n");
    project
        .write(&format!("{prefix}/include/tally.h"), "int tally(void);\n")
        .write(&format!("{prefix}/lib64/pkgconfig/tally.pc"), about)
        .shell(&format!("ln -sf libtally.so.1 {prefix}/lib64/libtally.so"))
        .exits(0);
}

/// The package `seen` prints what a program that is linked to `tally` printed during the build.
fn with_source_build() -> Project {
    let project = Project::local();
    let backend = std::fs::read(format!("{REPOSITORY}/tests/doubles/shell_backend.py")).unwrap();
    let pyproject = "[build-system]\nrequires = []\nbuild-backend = 'backend'\n\
                     backend-path = ['.']\n";
    let program = "#include <mpi.h>\n#include <stdio.h>\n#include <tally.h>\n\
                   int main(void) { printf(\"%d\", tally()); }\n";
    let build = "cc -c main.c; test -f $TALLY_DIR/include/tally.h\n                 cc main.o $(pkg-config --libs tally); ./a.out";
    project
        .write("seen/pyproject.toml", pyproject)
        .write("seen/backend.py", backend)
        .write("seen/main.c", program)
        .write("seen/version.sh", "echo 1")
        .write("seen/build.sh", build);

    let module = "app/fast.cpython-3.so";
    let extension = Binary {
        needs: vec!["libtally.so.1".into()],
        calls: vec!["tally".into()],
        ..Binary::default()
    };
    extension.build(&project, module);
    wheel("app", "1")
        .file("app/libfast.so", project.bytes(module))
        .upload(&project, INDEX);
    project
}

#[test]
#[ignore = "needs a C compiler, pkg-config, Lmod, zsh and Debian's MPICH"]
fn modules_of_every_style_give_a_library_to_builds_jobs_and_the_audit() {
    let project = with_source_build();
    write_mpi_module(&project);
    install_tally(&project, "1.2.0", 12);
    install_tally(&project, "2.0.0", 20);
    let write_modules = |line: &str| {
        for version in ["1.2.0", "2.0.0"] {
            let text = line.replace("ROOT", &format!("@sw/{version}"));
            write(
                &project,
                &format!("modules/mpich/site-tally/{version}.lua"),
                &text,
            );
        }
    };
    // The plugin's name sorts first, and its module needs the other's.
    let plugin = Binary {
        needs: vec!["libtally.so.1".into()],
        ..Binary::default()
    };
    plugin.build(&project, "sw/net/libnccl-net.so");
    let module = "prereq('site-tally')\nsetenv('NET_PLUGIN', '@sw/net/libnccl-net.so')";
    write(&project, "modules/core/aws-ofi-nccl/1.lua", module);
    let manifest = "[mpi]\nmodules = 'mpich'\n[site.aws-ofi]\nmodules = 'aws-ofi-nccl'\n\
                    [site.tally]\nversion = '1.2'\nmodules = 'site-tally'\n\
                    [pypi]\nseen.path = 'seen'\napp = '1'\n\
                    [allow]\nlibrary-missing = { subjects = '*/_ctypes*', reason = 'from Debian' }\n\
                    host-leak = { subjects = ['*/_ctypes*', '*libffi*'], reason = 'from Debian' }\n";
    let undeclared = "[mpi]\n[pypi]\nseen.path = 'seen'\n";
    project.write("env.toml", format!("{BASE}{undeclared}"));
    // With no module and no prefix the MPI is the system's, so only the library's header is missing.
    project
        .run("up")
        .exits(1)
        .says("does not find `tally.h`")
        .says("`[site.NAME]`");
    let misspelt = format!("{BASE}{undeclared}[site.tally]\nmodules = 'taly'\n");
    project.write("env.toml", misspelt);
    project.run("up").says("If it belongs to `[site.tally]`");
    project.write("env.toml", format!("{BASE}{manifest}"));

    let job = "run env -- python -c \"import seen, ctypes, os; \
               print(ctypes.CDLL('libtally.so.1').tally(), os.environ['NET_PLUGIN'][-6:])\"";
    let in_zsh = "run env -- zsh -euc '. $ENVBUILD_PREFIX/activate; echo $LD_LIBRARY_PATH'";
    for line in [
        "prepend_path('CRAY_LD_LIBRARY_PATH', 'ROOT/lib64')",
        "prepend_path('CMAKE_PREFIX_PATH', 'ROOT/.')",
        "prepend_path('LD_LIBRARY_PATH', 'ROOT/lib64')",
    ] {
        write_modules(line);
        under_lmod(&project, "", "lock").exits(0);
        under_lmod(&project, "", "build")
            .exits(0)
            .never_says("warning")
            .never_says("on trust");
        for first in [
            "",
            "module load mpich site-tally",
            "module load mpich site-tally/1.2.0",
        ] {
            let ran = under_lmod(&project, first, job)
                .exits(0)
                .never_says("warning");
            assert_eq!(ran.stdout, "12\n12 net.so\n", "{line} after `{first}`");
        }
        let record = site_files(&project);
        assert!(record.contains("1.2.0/lib64/libtally.so.1") && record.contains("libnccl-net.so"));
    }
    under_lmod(&project, "", in_zsh)
        .exits(0)
        .says("1.2.0/lib64")
        .never_says("warning");
    under_lmod(&project, "", "audit images/env.sqfs")
        .exits(0)
        .says("0 warnings")
        .never_says("on trust");
    let smoke = "smoke env";
    under_lmod(&project, "", smoke)
        .exits(0)
        .says("passed site:tally");

    // The site replaces the library, and then installs a later one that the version also matches.
    install_tally(&project, "1.2.0", 13);
    under_lmod(&project, "", smoke).exits(1).says("has changed");
    under_lmod(&project, "", "build")
        .exits(0)
        .says("from source");
    assert_eq!(under_lmod(&project, "", job).stdout, "13\n13 net.so\n");
    install_tally(&project, "1.2.1", 14);
    let later = "prepend_path('LD_LIBRARY_PATH', '@sw/1.2.1/lib64')";
    write(&project, "modules/mpich/site-tally/1.2.1.lua", later);
    under_lmod(&project, "", smoke)
        .exits(1)
        .says("and now gets");

    // The site file works in a shell that has nothing loaded.
    let probe = "probe --no-hashes --library tally=site-tally/1.2.0";
    let loaded = "module load mpich site-tally/1.2.0 aws-ofi-nccl";
    let file: toml::Table = under_lmod(&project, loaded, probe)
        .exits(0)
        .stdout
        .parse()
        .unwrap();
    assert_eq!(file["site"]["tally"]["version"].as_str(), Some("1.2.0"));
    project.write("probed.toml", format!("site = {}\n{BASE}", file["site"]));
    under_lmod(&project, "", "check probed")
        .exits(0)
        .never_says("warning");

    project.shell("rm modules/mpich/site-tally/1.*").exits(0);
    under_lmod(&project, "", "check env")
        .exits(1)
        .says("the site has 2.0.0");
    under_lmod(&project, "", job).says("give site-tally 2.0.0, not the declared 1.2");
    project.shell("rm -r modules/mpich/site-tally").exits(0);
    under_lmod(&project, "", "check env").says("warning[library-missing]");
}

/// Installs Debian's parallel HDF5 where only its module leads.
const INSTALL_HDF5: &str = "mkdir debs; cd debs
    apt-get download -qq libhdf5-mpich-dev 'libhdf5-mpich-[0-9]*' 'libhdf5-mpich-hl-[0-9]*' libaec0 libsz2
    for file in *.deb; do dpkg -x $file .; done
    to=../sw/hdf5; mkdir -p $to/lib
    cp -r usr/include/hdf5/mpich $to/include
    cp -P usr/lib/*/lib*.so.* $to/lib
    for name in '' _hl; do cp -P usr/lib/*/libhdf5_mpich$name.so $to/lib/libhdf5$name.so; done";

const WRITE_IN_PARALLEL: &str = "import h5py\nfrom mpi4py import MPI
world = MPI.COMM_WORLD
with h5py.File('ranks.h5', 'w', driver='mpio', comm=world) as file:
    file.create_dataset('ranks', (world.size,), dtype='i')[world.rank] = world.rank + 1
";

#[test]
#[ignore = "needs conda-forge, PyPI, Debian's packages, a C compiler, Lmod and Debian's MPICH"]
fn slow_parallel_h5py_writes_one_file_from_two_ranks() {
    let project = Project::new().with_network();
    project.shell(INSTALL_HDF5).exits(0);
    write_mpi_module(&project);
    let module = "prepend_path('LD_LIBRARY_PATH', '@sw/hdf5/lib')";
    write(&project, "modules/mpich/hdf5/1.10.lua", module);
    let manifest = r#"
        environment.python = "3.11.8"
        target = { glibc = "2.36", compressors = "zstd" }
        mpi = { modules = ["mpich"] }
        site.hdf5 = { version = "1.10", modules = ["hdf5"] }
        env.CFLAGS = "-O0"
        smoke.imports = ["h5py"]

        [pypi]
        mpi4py = { version = "4.1.2", build = "source" }
        h5py = { version = "3.16.0", build = "source", env = { HDF5_MPI = "ON" } }
    "#;
    project
        .write("env.toml", manifest)
        .write("write.py", WRITE_IN_PARALLEL);

    under_lmod(&project, "", "up")
        .exits(0)
        .never_says("host-leak");
    under_lmod(&project, "", "run env -- mpiexec -n 2 python write.py").exits(0);
    let read = "run env -- python -c \"import h5py; print(h5py.File('ranks.h5')['ranks'][:])\"";
    assert_eq!(under_lmod(&project, "", read).exits(0).stdout, "[1 2]\n");
}

//! An image in its users' hands: mounting without root, modules, venvs, Jupyter, Apptainer, and
//! bundles.

use std::os::unix::process::CommandExt;

use rustix::thread::UnshareFlags;

use crate::support::packages::{source_tree, wheel};
use crate::support::{BASE, Project, Ran, envbuild, run, unshare};

const NOBODY: u32 = 65534;

/// Gives the project, with its own envbuild and squashfuse, to `nobody`. In this thread's mount
/// namespace, everyone may use FUSE, as on most systems.
fn hand_over(project: &Project) {
    unshare(UnshareFlags::NEWNS);
    let program = envbuild();
    let script = format!(
        "mount --make-rprivate /; mkdir -p tools/bin tools/lib
         cp {program} $(command -v squashfuse_ll) tools/bin
         ldd $(command -v squashfuse_ll) | grep -o '/.*/ci/tools/[^ ]*' | xargs cp -t tools/lib
         chown -R {NOBODY} .; mknod -m 666 fuse c 10 229; mount --bind fuse /dev/fuse"
    );
    project.shell(&script).exits(0);
}

fn as_user(project: &Project, script: &str) -> Ran {
    let mut shell = project.program("timeout");
    shell.args(["--signal=KILL", "200", "bash"]);
    shell
        .env(
            "PATH",
            format!("{}:/usr/bin:/bin", project.path("tools/bin").display()),
        )
        .env("ENVBUILD_LOCAL_DIR", project.path("local"));
    run(shell
        .env_remove("ENVBUILD_CACHE_DIR")
        .args(["-ec", script])
        .uid(NOBODY)
        .gid(NOBODY))
}

#[test]
#[ignore = "needs conda-forge, PyPI, root, FUSE and squashfuse"]
fn an_ordinary_user_s_ranks_share_one_mount_and_leave_none() {
    let project = Project::online();
    project
        .write(
            "env.toml",
            format!("{BASE}[mpi]\nfrom = 'conda'\n[pypi]\nmpi4py = '*'\n"),
        )
        .run("up")
        .exits(0);
    let swap = "from mpi4py import MPI\nworld = MPI.COMM_WORLD\nother = 1 - world.rank\n\
                got = world.sendrecv(bytes([world.rank]) * 8_000_000, other)\n\
                assert world.size == 2 and got == bytes([other]) * 8_000_000";
    project.write("swap.py", swap);
    hand_over(&project);
    let mounts = "grep -c $PWD/local /proc/self/mounts";
    for (how, while_running, told) in [
        ("fuse", 1, "mounted by FUSE"),
        ("extract", 0, "is unpacked at"),
    ] {
        let run = format!("envbuild run images/env.sqfs --mount {how}");
        // Each of 32 commands tells its prefix and waits for the file `go`. A prune in between must
        // leave the image to them.
        let script = format!(
            r#"{run} -v -- mpiexec -n 2 {run} -- python swap.py
            rm -rf seen go; mkdir seen; jobs=
            for n in $(seq 32); do
                {run} -- sh -c 'echo $ENVBUILD_PREFIX > $0
                    until [ -e go ]; do sleep 0.1; done' seen/$n &
                jobs="$jobs $!"
            done
            until [ $(cat seen/* 2>/dev/null | wc -l) = 32 ]; do sleep 0.1; done
            echo prefixes $(sort -u seen/* | wc -l), mounts $({mounts})
            envbuild -q cache prune --all >/dev/null
            [ -x $(cat seen/1)/bin/python ]
            touch go
            for job in $jobs; do wait $job; done
            echo left $({mounts})"#
        );
        as_user(&project, &script)
            .exits(0)
            .says(told)
            .says(&format!("prefixes 1, mounts {while_running}\nleft 0"));
    }

    // Exit codes and signals are the command's own, and a job that is killed with its daemon does
    // not break the next.
    let script = format!(
        r#"run='envbuild run images/env.sqfs --'
        $run sh -c 'exit 7' || echo code $?
        $run sh -c 'kill -USR1 $$' || echo code $?
        start() {{
            rm -f up
            $run sh -c 'trap "exit 5" TERM; touch up; while :; do sleep 0.1; done' &
            until [ -e up ]; do sleep 0.1; done
        }}
        start; kill $!
        wait $! || echo code $?
        start; kill -9 $! $(pgrep -f "^$PWD/tools/bin/squashfuse_ll")
        wait $! || echo stale $({mounts})
        $run python -c 'print(6 * 7)'; echo left $({mounts})
        envbuild smoke -v images/env.sqfs >&2; echo left $({mounts})"#
    );
    as_user(&project, &script)
        .exits(0)
        .says("code 7\ncode 138\ncode 5\nstale 1\n42\nleft 0\nleft 0");

    let script = "for how in fuse extract; do
            envbuild mount images/env.sqfs 'my env' --mount $how
            'my env/bin/python' -c 'import ssl'
            envbuild run images/env.sqfs -- printenv ENVBUILD_PREFIX | grep -q 'my env'
            envbuild umount 'my env'; [ -z \"$(ls 'my env')\" ]
        done
        . $(envbuild mount images/env.sqfs)/activate; python -c 'import mpi4py'; envbuild umount";
    as_user(&project, script).exits(0);
    as_user(&project, "envbuild umount images/env.sqfs")
        .exits(2)
        .says("has not mounted `images/env.sqfs`");
    project.write(
        "typed",
        "[ $(command -v python) = $ENVBUILD_PREFIX/bin/python ] && echo in $ENVBUILD_NAME",
    );
    let script = "SHELL=/bin/bash envbuild shell images/env.sqfs < typed";
    assert_eq!(as_user(&project, script).exits(0).stdout, "in env\n");
    project.shell("umount /dev/fuse").exits(0);
}

#[test]
#[ignore = "needs root and unsquashfs"]
fn a_site_s_mount_helper_is_called_as_uenv_calls_it() {
    let project = Project::local();
    project.write("env.toml", BASE).run("up").exits(0);
    // The real one is not packaged. This one takes its arguments, and unpacks.
    let helper = r#"#!/bin/sh -e
        pair=${1#--sqfs=}; [ $2 = -- ]; shift 2
        unsquashfs -q -n -f -d ${pair#*:} ${pair%:*}
        exec "$@""#;
    project.write_program("tools/bin/squashfs-mount", helper);
    hand_over(&project);
    let script = "envbuild run -v images/env.sqfs -- python -c 'print(6 * 7)'";
    let ran = as_user(&project, script)
        .exits(0)
        .says("through `squashfs-mount`");
    assert_eq!(ran.stdout, "42\n");
    project.shell("umount /dev/fuse").exits(0);
}

#[test]
#[ignore = "needs conda-forge, PyPI, root, Lmod, Apptainer and Debian 12's packages"]
fn modules_and_apptainer_run_mcdc_from_a_published_folder() {
    let project = Project::shipped().with_network();
    project.append("environments/mcdc-cpu.toml", "[target]\ngpus = 'sm_90'\n");
    project.run("up mcdc-cpu --no-device").exits(0);
    project
        .run("publish --to out --without-device 'a \"[reason]\" with $words; {'")
        .exits(0);
    project.shell("mv out shared").exits(0);
    // Environment Modules is only unpacked, since installed it would compete with Lmod.
    let unpack = "apt-get download environment-modules; dpkg -x environment-modules*.deb tcl";
    project.shell(unpack).exits(0);
    let load = "module use $PWD/shared/modulefiles; module load mcdc-cpu/1";
    let in_bash = |script: String| run(project.program("bash").args(["-c", &script]));
    let lmod = format!(
        ". /usr/share/lmod/lmod/init/bash; {load}
        env -i PATH=\"$PATH\" python environments/smoke/slab.py"
    );
    in_bash(lmod)
        .exits(0)
        .says("exact 1.2500")
        .says("with $words; {");
    let tcl =
        "module() { eval \"$(tclsh tcl/usr/lib/x86_64-linux-gnu/modulecmd.tcl bash \"$@\")\"; }";
    in_bash(format!(
        "{tcl}; {load}; mpiexec -n 2 python -c 'import mcdc'"
    ))
    .exits(0)
    .says("with $words; {");

    // The container is an empty directory with this machine's `/usr`, since no registry is at hand.
    let apptainer = "mkdir -p system/usr
        for name in bin lib lib64 sbin; do ln -s usr/$name system/$name; done
        cp shared/mcdc-cpu/1/store.sqfs .
        apptainer exec --no-privs -B /usr -B $PWD -B store.sqfs:/x:image-src=/ \
            system /x/bin/python environments/smoke/slab.py";
    project.shell(apptainer).exits(0).says("exact 1.2500");
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn a_venv_and_a_jupyter_kernel_outlast_the_mount() {
    let project = Project::online();
    project
        .write("env.toml", format!("{BASE}[pypi]\nipykernel = '*'\n"))
        .run("up")
        .exits(0);
    let wheel = wheel("mine", "1").file(
        "{stem}.dist-info/entry_points.txt",
        "[console_scripts]\nmine = json.tool:main",
    );
    let wheel = wheel.save(&project, "dist");
    let first_job = |line: &str| {
        run(project
            .command(line)
            .env("ENVBUILD_LOCAL_DIR", project.path("first")))
        .exits(0)
    };
    first_job("run env --mount extract -- python -m venv --system-site-packages venv");
    first_job(&format!(
        "run env --mount extract -- venv/bin/pip install -q --no-index {wheel}"
    ));
    project.shell("chmod -R u+w first; rm -r first").exits(0);
    let code = "import mine, os, sys, zmq; \
                print(sys.prefix != sys.base_prefix, os.getenv(\"PYTHONHOME\"))";
    let later =
        format!(". venv/bin/activate; python -c '{code}'; python -I -c '{code}'; echo [] | mine");
    project
        .shell(&later)
        .exits(0)
        .says("True None\nTrue None\n[]");

    project.run("kernel env --name ours").exits(0);
    let client = "from jupyter_client.manager import start_new_kernel\n\
                  manager, client = start_new_kernel(kernel_name='ours')\n\
                  client.execute_interactive('print(6 * 7)', timeout=60)\n\
                  manager.shutdown_kernel()";
    assert_eq!(project.python("env", client), "42");
}

#[test]
#[ignore = "needs conda-forge, PyPI, git and root"]
fn a_bundle_builds_the_same_bytes_with_no_network_and_an_empty_cache() {
    let online = Project::online().with_backends();
    let offline = Project::new();
    offline.copy_in(&online.path("site"), "site");
    source_tree(&online, "tool", "1", "dependencies = ['six']");
    online.commit("tool");
    let manifest = format!(
        "{BASE}[pypi]\ntool.git = 'file://{}'\n",
        online.path("tool").display()
    );
    online.write("env.toml", &manifest).run("lock").exits(0);
    let digest = online.run("build --json").exits(0).json()["image"].clone();
    online
        .run(&format!(
            "fetch --bundle {}",
            offline.path("all.tar.zst").display()
        ))
        .exits(0);
    offline
        .write("env.toml", manifest)
        .write("lockfiles/env.lock", online.read("lockfiles/env.lock"));
    drop(online);

    unshare(UnshareFlags::NEWNET);
    let bundle = offline.bytes("all.tar.zst");
    offline
        .write("cut.tar.zst", &bundle[..bundle.len() - 9])
        .run("fetch --from cut.tar.zst")
        .exits(1)
        .says("is damaged");
    offline
        .run("cache prune --all")
        .exits(0)
        .says(" 0 B in all");
    assert_eq!(
        offline
            .run("build --bundle all.tar.zst --json")
            .exits(0)
            .json()["image"],
        digest
    );
    assert_eq!(
        offline.run("cache prune --json").exits(0).json()["freed"],
        0
    );
}

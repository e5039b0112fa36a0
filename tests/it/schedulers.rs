//! `smoke` through a real Slurm, and each scheduler's command line.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::background::Background;
use crate::support::slurm::Slurm;
use crate::support::{BASE, Project, envbuild, run, wait_until};

const RECEIPT: &str = "images/env.sqfs.smoke.json";

fn start(slurm: &Slurm, line: &str) -> Background {
    Background::start(&mut slurm.envbuild(line))
}

/// Its test `state` fails, waits or kills its envbuild if the node's directory has a file of that
/// name.
fn built(project: Project, more: &str) -> Project {
    let script = format!(
        "cd {}; [ ! -e fails ]; [ ! -e kills ] || kill -9 $PPID; touch started; \
         while [ -e waits ]; do sleep 0.1; done",
        project.path("node1").display()
    );
    let state = format!("[[smoke.test]]\nname = 'state'\nrun = ['sh', '-ec', '{script}']\n");
    project.built(&format!("[launcher]\nkind = 'slurm'\n{state}{more}"))
}

#[test]
#[ignore = "needs conda-forge, PyPI, root and Slurm"]
fn slurm_runs_the_tests_on_each_node_and_two_ranks_across_them() {
    let pair = "[[smoke.test]]\nname = 'pair'\nranks = 2\ntimeout = 20\n\
                run = ['python', '-c', 'from mpi4py import MPI; \
                assert MPI.COMM_WORLD.allreduce(1) == 2']\n";
    let project = built(
        Project::online(),
        &format!("{pair}[mpi]\nfrom = 'conda'\n[pypi]\nmpi4py = '*'\n"),
    );
    let slurm = Slurm::start(&project);
    let ran = run(&mut slurm.envbuild("smoke --nodes 2 --json"))
        .exits(0)
        .says("rank 1 of 2")
        .says("got 8000000 bytes");
    let expected = [
        ["integrity passed"; 2],
        ["interpreter passed"; 2],
        ["state passed"; 2],
        ["pair passed"; 2],
        ["mpi:host passed"; 2],
    ]
    .concat();
    assert_eq!(ran.tests(), expected);
    assert!(!project.path("images/env.sqfs.logs").exists());

    let bisect =
        "bisect images/env.sqfs env --launcher slurm -- sh -c 'echo $SLURMD_NODENAME; exit 9'";
    run(&mut slurm.envbuild(bisect))
        .exits(1)
        .says("it exited with 9: node");

    project.write("node2/fails", "");
    run(&mut slurm.envbuild("smoke images/env.sqfs --nodes 2"))
        .exits(1)
        .says("passed state on node1")
        .says("`state` on node2 failed");
    project
        .run("publish --to out")
        .exits(1)
        .says("failed `state`");

    // Inside an allocation nothing queues again, whatever the manifest asks for.
    let mut inside = slurm.with_slurm(project.program("salloc"));
    inside.args([
        "--nodelist=node1",
        "--job-name=outer",
        &envbuild(),
        "smoke",
        "--queue=absent",
        "--fresh",
    ]);
    run(&mut inside).exits(0).says("passed mpi:host on node1");
    assert_eq!(
        slurm
            .shell("squeue -h -t all -o %j --sort=-i")
            .lines()
            .next(),
        Some("outer")
    );
    project.run("publish --to out").exits(0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_rank_that_cannot_run_ends_the_others() {
    let project = Project::local();
    let waits = "[[smoke.test]]\nname = 'waits'\nranks = 2\nrun = 'sleep 600'\ntimeout = 100\n";
    let mpi = format!("[mpi]\nprefix = {:?}\n", project.path("node1/mpi"));
    let project = built(project, &format!("{waits}{mpi}"));
    let slurm = Slurm::start(project.write("node1/mpi/lib/only-on-the-first-node", ""));
    let start = Instant::now();
    let ran = run(&mut slurm.envbuild("smoke --nodes 2 --json"))
        .exits(3)
        .says("is not on this machine");
    assert!(
        ran.tests().ends_with(
            &["waits", "waits", "mpi:host", "mpi:host"].map(|name| format!("{name} not-run"))
        ) && start.elapsed().as_secs() < 100
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_is_refused_cancelled_or_out_of_time_leaves_no_receipt() {
    let project = built(
        Project::local(),
        "[[smoke.test]]\nname = 'quick'\nrun = 'true'\ntimeout = 5\n",
    );
    let slurm = Slurm::start(&project);
    run(&mut slurm.envbuild("smoke --queue absent"))
        .exits(4)
        .says("slurm refused the job")
        .says("invalid partition");

    project.write("node1/waits", "").write("node2/waits", "");
    let running = || {
        std::fs::remove_file(project.path("node1/started")).ok();
        let child = start(&slurm, "smoke --nodes 2 --time 10m");
        wait_until("the test runs", || project.path("node1/started").exists());
        child
    };
    let is_idle = || slurm.shell("squeue -h").is_empty();
    let child = running();
    slurm.shell("scancel --name envbuild-smoke");
    child
        .finish()
        .exits(3)
        .says("the job was cancelled on `node1`");
    wait_until("the job has gone", is_idle);

    let child = running();
    slurm.shell("scontrol update job $(squeue -h -o %i) EndTime=now+2");
    child
        .finish()
        .exits(3)
        .says("reached its time limit")
        .says("--time");
    wait_until("the job has gone", is_idle);

    let child = running();
    child.signal(Signal::INT);
    child.finish().exits(130).says("the job is cancelled");
    wait_until("the job has gone", is_idle);

    // In the queue, Ctrl-C cancels too, and a wait longer than a test's timeout does no harm.
    slurm.shell("rm node?/waits; scontrol update PartitionName=debug State=DOWN");
    let child = start(&slurm, "smoke");
    wait_until("the job is queued", || !is_idle());
    child.signal(Signal::INT);
    child.finish().exits(130);
    wait_until("the job has gone", is_idle);
    assert!(!project.path(RECEIPT).exists());
    let child = start(&slurm, "smoke");
    wait_until("the job is queued", || !is_idle());
    // This time is what is being tested: the job stays in the queue for longer than `quick` may
    // run.
    std::thread::sleep(Duration::from_secs(6));
    slurm.shell("scontrol update PartitionName=debug State=UP");
    child
        .finish()
        .exits(0)
        .says("Queued srun: job")
        .says("passed quick");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_is_called_cancelled_only_if_slurm_agrees() {
    let project = built(Project::local(), "");
    let slurm = Slurm::start(&project);
    project.write("node1/kills", "");
    run(&mut slurm.envbuild("smoke"))
        .exits(3)
        .says("a task of the job was killed");

    slurm.shell("rm node1/kills; scontrol update PartitionName=debug State=DOWN");
    wait_until("the job has gone", || slurm.shell("squeue -h").is_empty());
    let smoke = start(&slurm, "smoke");
    smoke.wait_until_it_says("job 2 queued and waiting");
    slurm.signal_controller(Signal::STOP);
    smoke.signal(Signal::INT);
    smoke.wait_until_it_says("Cancelling");
    smoke.signal(Signal::INT);
    smoke
        .finish()
        .exits(130)
        .never_says("is cancelled")
        .says("job 2 may still be queued or running")
        .says("cancel it with `scancel 2`");
    slurm.signal_controller(Signal::CONT);
    slurm.shell("scancel 2; rm -f node1/started; scontrol update PartitionName=debug State=UP");

    // This job starts at once, so `srun` prints no id.
    project.write("node1/waits", "");
    let smoke = start(&slurm, "smoke");
    wait_until("the test runs", || project.path("node1/started").exists());
    slurm.signal_controller(Signal::STOP);
    smoke.signal(Signal::INT);
    smoke.wait_until_it_says("Cancelling");
    smoke.signal(Signal::INT);
    smoke
        .finish()
        .exits(130)
        .never_says("is cancelled")
        .says("look for it with `squeue --me --name=envbuild-smoke`");
    slurm.signal_controller(Signal::CONT);
    slurm.shell("rm node1/waits; scancel --name=envbuild-smoke");
    wait_until("the job has gone", || slurm.shell("squeue -h").is_empty());
}

#[test]
fn a_dry_run_prints_each_scheduler_s_command() {
    let project = Project::local();
    let launcher = "[launcher]\nkind = 'flux'\nqueue = 'pdebug'\naccount = 'a b; c'\n\
                    time = '0:30:00'\nargs = '--exclusive'\n";
    let mpi = "[mpi]\nname = 'cray-mpich'\nversion = '8.1.31'\n";
    project.write(
        "env.toml",
        format!("{BASE}[target]\ngpus = 'sm_90'\n{mpi}{launcher}"),
    );
    project
        .run("up --no-device")
        .exits(3)
        .says("there is no `flux` on this machine");
    std::fs::remove_file(project.path(RECEIPT)).unwrap();
    let lines = |flags: &str, variable: &str| -> Vec<String> {
        let printed = run(project
            .command(&format!("smoke --dry-run {flags}"))
            .env(variable, "1"))
        .exits(0)
        .stdout;
        printed
            .lines()
            .map(|line| line.split(" /").next().unwrap().trim().to_owned())
            .collect()
    };
    let flux =
        "--queue=pdebug '--setattr=bank=a b; c' --time-limit=1800s --job-name=envbuild-smoke";
    assert_eq!(
        lines("--nodes 2 --gpus 4", "UNUSED"),
        [
            format!(
                "flux run -vv --nodes=2 --ntasks=2 --gpus-per-task=4 {flux} \
                 --setopt=exit-timeout=none --exclusive"
            ),
            format!(
                "flux run -vv --nodes=2 --ntasks=2 {flux} \
                 --setopt=exit-timeout=none --setopt=exit-on-error --exclusive"
            ),
        ]
    );
    assert!(lines("", "FLUX_URI")[0].contains("--queue") && lines("", "FLUX_JOB_ID").is_empty());
    let slurm =
        "srun --nodes=1 --ntasks=1 --gpus-per-node=1 --partition=gpu '--account=a b; c' --time=30 ";
    assert!(lines("--launcher slurm --queue gpu", "UNUSED")[0].starts_with(slurm));
    project
        .run("smoke --launcher flux")
        .exits(2)
        .says("--launcher local");
    assert!(!project.path(RECEIPT).exists());

    // The two ranks of a GPU-aware MPI must share one cgroup, and no more GPUs than a node is said
    // to have.
    project.edit("env.toml", "[launcher]", "gpu-aware = true\n[launcher]");
    project.run("build").exits(0);
    for (flags, request) in [
        ("", "--gpus-per-node=2"),
        ("--gpus 1", "--gpus-per-node=1"),
        ("--nodes 2", "--gpus-per-node=1"),
    ] {
        let ranks = lines(&format!("--launcher slurm {flags}"), "UNUSED")
            .pop()
            .unwrap();
        assert!(ranks.contains(&format!("--ntasks=2 {request} ")), "{ranks}");
    }
}

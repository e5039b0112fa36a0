//! A real Slurm with two nodes, in a network namespace that holds nothing but loopback.

use std::process::{Child, Command, Stdio};

use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{Project, run, wait_until};

pub struct Slurm<'a> {
    project: &'a Project,
    daemons: Vec<Child>,
}

impl<'a> Slurm<'a> {
    /// From here on the calling thread, and all that it starts, has no network. The second node sees the project's
    /// folder `node2` in place of `node1`.
    pub fn start(project: &'a Project) -> Self {
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        let dir = project.path("slurm");
        let (dir, host) = (
            dir.display(),
            rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
        );
        let host = host.split('.').next().unwrap();
        let configuration = format!(
            "ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmUser=root\nAuthInfo=socket={dir}/munge\n\
             StateSaveLocation={dir}/state\nSlurmdSpoolDir={dir}/%n\nSlurmctldPidFile={dir}/ctl.pid\nSlurmdPidFile={dir}/%n.pid\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nSelectType=select/cons_tres\nMailProg=/bin/true\n\
             SlurmdParameters=config_overrides\nKillWait=2\n\
             NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port=7001 CPUs=4\n\
             NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port=7002 CPUs=4\n\
             PartitionName=debug Nodes=ALL Default=YES\n"
        );
        project.write("slurm/slurm.conf", configuration);
        let mut slurm = Self {
            project,
            daemons: Vec::new(),
        };
        slurm
            .shell("ip link set lo up; ip addr add 127.0.0.2/8 dev lo; mkdir -p node1 node2; mungekey -c -k slurm/key");
        for script in [
            format!(
                "exec munged -F -f --key-file slurm/key --socket {dir}/munge --pid-file slurm/m.pid --seed-file slurm/seed"
            ),
            "sleep 0.5; exec slurmctld -D".to_owned(),
            "sleep 0.5; exec slurmd -D -N node1".to_owned(),
            "sleep 0.5; exec unshare -m sh -c 'mount --bind node2 node1; exec slurmd -D -N node2'"
                .to_owned(),
        ] {
            let mut daemon = slurm.with_slurm(project.program("sh"));
            slurm.daemons.push(
                daemon
                    .args(["-c", &script])
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap(),
            );
        }
        wait_until("both nodes are up", || {
            slurm.shell("sinfo -h -t idle -o %D || true").trim() == "2"
        });
        slurm
    }

    pub fn with_slurm(&self, mut command: Command) -> Command {
        command
            .env("SLURM_CONF", self.project.path("slurm/slurm.conf"))
            .env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin");
        command
    }

    pub fn envbuild(&self, line: &str) -> Command {
        self.with_slurm(self.project.command(line))
    }

    pub fn shell(&self, script: &str) -> String {
        run(self
            .with_slurm(self.project.program("sh"))
            .args(["-ec", script]))
        .exits(0)
        .stdout
    }
}

impl Drop for Slurm<'_> {
    fn drop(&mut self) {
        for daemon in &mut self.daemons {
            daemon.kill().ok();
            daemon.wait().ok();
        }
    }
}

//! Debian's `docker-registry` on loopback.

use std::process::{Child, Stdio};

use super::{Project, wait_until};

pub struct Registry {
    pub address: String,
    daemon: Child,
}

impl Registry {
    pub fn start(project: &Project, more: &str) -> Self {
        Self::configured(project, "", more)
    }

    /// `tls` goes into the settings under `http`.
    pub fn start_with_tls(project: &Project, tls: &str) -> Self {
        Self::configured(project, tls, "")
    }

    fn configured(project: &Project, http: &str, more: &str) -> Self {
        // The registry cannot say which port it took, so it is given one that was free just now.
        let address = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .to_string();
        let storage = format!(
            "storage: {{filesystem: {{rootdirectory: {:?}}}}}",
            project.path("registry")
        );
        project.write(
            "registry.yml",
            format!("version: 0.1\n{storage}\nhttp: {{addr: '{address}', {http}}}\n{more}"),
        );
        let mut daemon = project.program("docker-registry");
        let daemon = daemon
            .args(["serve", "registry.yml"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until("the registry listens", || {
            std::net::TcpStream::connect(&address).is_ok()
        });
        Self { address, daemon }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.daemon.kill().ok();
        self.daemon.wait().ok();
    }
}

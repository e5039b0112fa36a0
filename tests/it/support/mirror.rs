//! A project with a cache of its own, and a mirror on loopback that holds the small channel and one wheel.

use serde_json::json;

use super::packages::{Tar, wheel};
use super::server::{Server, Source};
use super::{CONFIG, PYTHON, Project, channel};

pub struct Mirrored {
    pub project: Project,
    pub server: Server,
}

impl Mirrored {
    /// Its manifest asks for version 1 of `app`, and the mirror has version 2 as well.
    pub fn new(login: Option<&'static str>) -> Self {
        let project = Project::with_own_cache();
        project.copy_in(&channel::FOLDER, "mirror/channel");
        for version in ["1", "2"] {
            let mut noise = vec![0; 300_000];
            fastrand::Rng::with_seed(0).fill(&mut noise);
            wheel("app", version)
                .file("app/noise", noise)
                .upload(&project, "mirror/simple");
        }
        let server = Server::start(Source::Folder(project.path("mirror"), login));
        let base = format!(
            "http://{}{}",
            login.map(|login| format!("{login}@")).unwrap_or_default(),
            server.address
        );
        project.write(
            CONFIG,
            format!("[mirrors]\nconda-forge = '{base}/channel'\npypi = '{base}/simple'\n"),
        );
        let target = "[target]\ncompressors = 'zstd'\n";
        project.write(
            "env.toml",
            format!("{PYTHON}version = '1'\n{target}[pypi]\napp = '1'\n"),
        );
        Self { project, server }
    }

    /// Adds a conda package with these members, as version 1.
    pub fn add_conda(&self, name: &str, members: &Tar) {
        let (project, file) = (&self.project, format!("{name}-1-0.tar.bz2"));
        let [path, list] =
            [&file, "repodata.json"].map(|name| format!("mirror/channel/noarch/{name}"));
        project
            .write("package.tar", &members.0)
            .shell(&format!("bzip2 <package.tar >{path}"))
            .exits(0);
        let mut repodata: serde_json::Value = serde_json::from_str(&project.read(&list)).unwrap();
        repodata["packages"][file] = json!({ "name": name, "version": "1", "build": "0", "build_number": 0, "sha256": project.digest(&path) });
        project.write(&list, repodata.to_string());
    }

    /// Raises the versions of the environment and of `app`.
    pub fn move_on(&self) {
        self.project.edit("env.toml", "'1'", "'2'");
    }
}

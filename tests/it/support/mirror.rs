//! Projects that need no network: a server on loopback mirrors a conda channel and a package index,
//! which the test fills. At first they hold only this machine's Python.

use super::conda::CHANNEL;
use super::packages::wheel;
use super::python::{MACHINE_PYTHON, PYTHON_PACKAGE};
use super::server::{Server, Source};
use super::{BASE, CONFIG, Project, REPOSITORY, pins};

/// The directory of a project that holds its package index.
pub const INDEX: &str = "mirror/simple";

impl Project {
    /// A project with a mirror of its own, in which a stand-in takes the place of uv.
    pub fn local() -> Self {
        serve(None).project
    }

    /// Puts the pinned uv on the project's channel and drops the stand-in. That needs conda-forge.
    pub fn with_real_uv(mut self) -> Self {
        pins::upload_uv(&self);
        self.uv = None;
        self
    }
}

/// A local project, with its server at hand for the tests that make it misbehave.
pub struct Mirrored {
    pub project: Project,
    pub server: Server,
}

fn serve(login: Option<&'static str>) -> Mirrored {
    let mut project = Project::new();
    let python = &*MACHINE_PYTHON;
    PYTHON_PACKAGE.upload(&project);
    project.write(&format!("{CHANNEL}/noarch/repodata.json"), "{}");
    // That Python may need all of this machine's glibc, which is newer than the default target's.
    project.write_base(&python.version, &format!("glibc = '{}'", python.glibc));

    let server = Server::start(Source::Directory(project.path("mirror"), login));
    let url = match login {
        Some(login) => format!("http://{login}@{}", server.address),
        None => format!("http://{}", server.address),
    };
    project.write(
        CONFIG,
        format!("[mirrors]\nconda-forge = '{url}/channel'\npypi = '{url}/simple'\n"),
    );

    // envbuild gives uv a bare `PATH`, so the script has to name its interpreter in full.
    let stand_in = format!("{REPOSITORY}/tests/doubles/fake_uv_pip_compile.py");
    let source = std::fs::read_to_string(stand_in).unwrap();
    let script = format!("#!{} -IS\n{source}", python.program.display());
    project.write_program("mirror/fake-uv", script);
    project.uv = Some(project.path("mirror/fake-uv"));
    Mirrored { project, server }
}

impl Mirrored {
    /// Its manifest asks for version 1 of `app`, and the index has version 2 as well.
    ///
    /// With a login, as `user:password`, the server refuses every request without it.
    pub fn new(login: Option<&'static str>) -> Self {
        let mirrored = serve(login);
        // Bytes that do not compress make a download long enough to be cut in the middle.
        let mut noise = vec![0; 300_000];
        fastrand::Rng::with_seed(0).fill(&mut noise);
        for version in ["1", "2"] {
            wheel("app", version)
                .file("app/noise", &noise)
                .upload(&mirrored.project, INDEX);
        }
        let manifest = format!("{BASE}version = '1'\n[pypi]\napp = '1'\n");
        mirrored.project.write("env.toml", manifest);
        mirrored
    }

    pub fn with_real_uv(self) -> Self {
        Self {
            project: self.project.with_real_uv(),
            server: self.server,
        }
    }

    /// Raises the versions of the environment and of `app`.
    pub fn move_on(&self) {
        self.project.edit("env.toml", "'1'", "'2'");
    }
}

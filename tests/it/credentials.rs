//! Logins and proxies, for envbuild's own requests, for rattler's and for uv's.

use std::sync::atomic::Ordering;

use crate::support::conda::{CHANNEL, conda_package};
use crate::support::mirror::Mirrored;
use crate::support::packages::wheel;
use crate::support::server::{Server, Source, serve};
use crate::support::{BASE, CONFIG, Project, Ran, proxy, run};

const PASSWORD: &str = "s3cret%41/@";
const LOGIN: &str = "me:s3cret%41/@";

fn run_with(project: &Project, line: &str, variables: &[(&str, &str)]) -> Ran {
    run(project.command(line).envs(variables.iter().copied())).never_says("s3cret")
}

/// Locks and builds with the login in each of its places. `prefix` starts the variables' names.
fn try_each_place(project: &Project, prefix: &str) {
    let [username, password] = ["USERNAME", "PASSWORD"].map(|part| format!("{prefix}_{part}"));
    let refused = project.run("lock").exits(4).says("401 Unauthorized");
    refused
        .says(&password)
        .says("machine 127.0.0.1 login")
        .never_says("UV_");
    let wrong = [(&*username, "me"), (&*password, "wrong")];
    run_with(project, "lock", &wrong)
        .exits(4)
        .says("correct the login");
    project.write("home/.netrc", "machine 127.0.0.1 login me pasword s3cret");
    run_with(project, "lock", &[])
        .exits(4)
        .says("has a word that its format does not allow");

    let right = [(&*username, "me"), (&*password, PASSWORD)];
    run_with(project, "lock -vv", &right).exits(0);
    run_with(project, "fetch --cache-dir first", &[])
        .exits(4)
        .says(&password);
    run_with(project, "build -vv", &right).exits(0);

    let netrc = format!("# ours\r\nmachine 127.0.0.1\r\n  login me\r\n  password {PASSWORD}\r\n");
    project.write("logins", &netrc);
    run_with(
        project,
        "lock --update -vv --cache-dir second",
        &[("NETRC", "logins")],
    )
    .exits(0);
    project.write("home/.netrc", netrc);
    run_with(project, "fetch -vv --cache-dir third", &[]).exits(0);

    // grep exits with 1 if it finds nothing. The second text is the login in Base64.
    let search = "grep -rl -e s3cret -e bWU6czNjcmV0 state first second third lockfiles images";
    assert_eq!(project.shell(search).exits(1).stdout, "");
}

#[test]
fn a_channel_s_login_comes_from_variables_or_netrc() {
    let project = Project::local();
    conda_package("tool", "1")
        .pack()
        .upload_to(&project, "ours");
    let address = serve(project.path("ours"), Some(LOGIN));
    let channel = format!("[channel.our-lab]\nurl = 'http://{address}'");
    project.write(
        "env.toml",
        format!("{BASE}{channel}\n[conda]\ntool = {{ channel = 'our-lab' }}"),
    );
    try_each_place(&project, "ENVBUILD_CHANNEL_OUR_LAB");
}

#[test]
#[ignore = "needs conda-forge"]
fn an_index_s_login_comes_from_variables_or_netrc() {
    for (table, prefix) in [
        ("index.ours", "ENVBUILD_INDEX_OURS"),
        ("mirrors", "ENVBUILD_INDEX_PYPI"),
    ] {
        let project = Project::local().with_real_uv();
        wheel("mine", "1").upload(&project, "private");
        let url = format!("'http://{}'", serve(project.path("private"), Some(LOGIN)));
        let mut manifest = format!("{BASE}[pypi]\nmine = '*'\n");
        if table == "mirrors" {
            project.edit(CONFIG, "pypi = ", &format!("pypi = {url}\n# "));
        } else {
            manifest += &format!("[{table}]\nurl = {url}\npackages = '*'\n");
        }
        try_each_place(project.write("env.toml", manifest), prefix);
    }
}

#[test]
#[ignore = "needs conda-forge"]
fn no_login_follows_a_redirect_to_another_server() {
    let Mirrored { project, server } = Mirrored::new(None).with_real_uv();
    // The second server redirects once more, to itself.
    let front = Server::start(Source::Redirect(format!("http://{}/moved", server.address)));
    project.edit(
        CONFIG,
        &server.address,
        &format!("{}@{}", "me:s3cret", front.address),
    );
    project.run("lock").exits(0);
    project.run("fetch --cache-dir other").exits(0);
    for path in [CHANNEL.trim_start_matches("mirror"), "/simple"] {
        assert!(server.count(&format!("GET {path}")) > 0);
    }
    assert!(front.count("authorization:") > 0);
    assert_eq!(server.count("authorization:"), 0);
}

#[test]
#[ignore = "needs conda-forge"]
fn lock_and_build_go_through_a_socks_proxy() {
    for (variable, scheme) in [("ALL_PROXY", "socks5h"), ("http_proxy", "socks5")] {
        let Mirrored { project, server } = Mirrored::new(None).with_real_uv();
        wheel("engine", "1")
            .requires("app")
            .upload(&project, "mirror/vendor");
        // This server has nothing, so only what goes through the proxy can succeed.
        let decoy = Server::start(Source::Directory(project.path("empty"), None));
        project.edit(CONFIG, &server.address, &decoy.address);
        let index = format!("url = 'http://{}/vendor'\npackages = 'eng*'", decoy.address);
        project.append(
            "env.toml",
            &format!("engine = '*'\n[index.vendor]\n{index}"),
        );

        let proxy = proxy::socks(&server.address);
        let url = format!("{scheme}://{}", proxy.address);
        for line in ["lock", "build --cache-dir other"] {
            let before = proxy.passed.load(Ordering::SeqCst);
            run_with(&project, line, &[(variable, &url)]).exits(0);
            assert!(proxy.passed.load(Ordering::SeqCst) > before);
        }
        assert_eq!(decoy.count("HTTP"), 0);
    }
}

//! Publishing to, and pulling from, a stand-in for hosted registries.

use serde_json::json;

use crate::support::conda::conda_package;
use crate::support::hosted::{Hosted, Quirk};
use crate::support::mirror::{INDEX, Mirrored};
use crate::support::packages::wheel;
use crate::support::registry::Registry;
use crate::support::{BASE, Project, run};

fn log_in(project: &Project, registry: &Hosted, entry: serde_json::Value) {
    let file = json!({ "auths": { &registry.address: entry } });
    project.write("home/.docker/config.json", file.to_string());
}

fn start(project: &Project, quirk: Quirk) -> Hosted {
    let registry = Hosted::start(quirk);
    log_in(
        project,
        &registry,
        json!({ "username": "me", "password": "secret" }),
    );
    registry
}

#[test]
fn a_large_image_reaches_registries_that_limit_chunks() {
    let project = Project::local();
    let mut noise = vec![0; 18 << 20];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    let large = conda_package("large", "1").file("share/noise", noise);
    large.pack().upload(&project);
    let project = project.built("[conda]\nlarge = '1'\n");
    project.run("smoke").exits(0);
    let size = project.bytes("images/env.sqfs").len();

    for (quirk, largest) in [
        (Quirk::SmallChunks, size),
        (Quirk::OneChunk, size),
        (Quirk::LargeChunks, 17 << 20),
    ] {
        let registry = start(&project, quirk);
        project
            .run(&format!("publish --to oci://{}", registry.address))
            .exits(0);
        assert_eq!(
            registry.state().received.iter().max(),
            Some(&largest),
            "{quirk:?}"
        );
    }
}

#[test]
fn logins_work_and_a_refusal_keeps_the_registry_s_words() {
    let project = Project::local().built("version = '1'\n");
    project.run("smoke").exits(0);
    let publish =
        |registry: &Hosted| project.run(&format!("publish --to oci://{}", registry.address));

    for quirk in [Quirk::CreatedByPush, Quirk::SlowTokens] {
        publish(&start(&project, quirk)).exits(0);
    }
    publish(&start(&project, Quirk::Picky))
        .exits(4)
        .says("that artifactType is not on our list");

    let registry = start(&project, Quirk::IdentityToken);
    publish(&registry)
        .exits(4)
        .says("your account has expired")
        .never_says("secret");
    log_in(
        &project,
        &registry,
        json!({ "auth": "", "identitytoken": "REFRESH" }),
    );
    publish(&registry).exits(0);

    // A helper gives an identity token too, and one that hangs is given up.
    let list = |helper: &str| {
        project
            .write("home/.docker/config.json", r#"{"credsStore": "test"}"#)
            .write_program("bin/docker-credential-test", format!("#!/bin/sh\n{helper}"));
        let mut command = project.command(&format!("list oci://{}", registry.address));
        let path = format!("{}:/usr/bin:/bin", project.path("bin").display());
        run(command.env("PATH", path).env("ENVBUILD_HTTP_TIMEOUT", "1"))
    };
    let token = r#"cat >/dev/null; echo '{"Username": "<token>", "Secret": "REFRESH"}'"#;
    list(token).exits(0).says("env:1");
    list("exec sleep 3")
        .exits(4)
        .says("`docker-credential-test`, which does not answer");
    list("cat; echo; echo the keyring is locked >&2; exit 1")
        .exits(4)
        .says("the keyring is locked");

    let registry = start(&project, Quirk::EndlessPages);
    publish(&registry).exits(0);
    project
        .run(&format!("list oci://{}", registry.address))
        .exits(0)
        .says("env:1");
}

#[test]
fn a_pull_fetches_what_has_changed_and_survives_bad_ranges() {
    let mirrored = Mirrored::new(None);
    let project = &mirrored.project;
    wheel("small", "1").upload(project, INDEX);
    let registry = start(project, Quirk::None);
    let publish = format!("publish --to oci://{}", registry.address);
    project.run("up").exits(0);
    project.run(&publish).exits(0);
    project.write("old/env-1.sqfs", project.bytes("images/env.sqfs"));
    project.write(
        "env.toml",
        format!("{BASE}version = '2'\n[pypi]\napp = '1'\nsmall = '1'\n"),
    );
    project.run("up").exits(0);
    project.run(&publish).exits(0);

    let size = project.bytes("images/env.sqfs").len();
    let pull = |quirk, more: &str| {
        std::fs::remove_dir_all(project.path("new")).ok();
        std::fs::create_dir(project.path("new")).unwrap();
        registry.state().quirk = quirk;
        registry.state().served = 0;
        project.run(&format!("pull oci://{}/env:2 {more}", registry.address))
    };
    let served_for = |path: &str| {
        assert_eq!(project.digest(path), project.digest("images/env.sqfs"));
        registry.state().served
    };
    let reusing = "-o new/env.sqfs --reuse old";

    let pulled = pull(Quirk::None, "-o old/env-2.sqfs --json")
        .exits(0)
        .json();
    assert!(served_for("old/env-2.sqfs") < size / 20);
    assert!(pulled["reused"].as_u64().unwrap() as usize > size - size / 20);
    std::fs::remove_file(project.path("old/env-2.sqfs")).unwrap();

    pull(Quirk::Cuts(3), reusing).exits(0);
    assert!(served_for("new/env.sqfs") < size / 10);
    pull(Quirk::NoRanges, reusing)
        .exits(0)
        .says("the server sends no ranges");
    assert!(served_for("new/env.sqfs") >= size);
    pull(Quirk::Tampers(1), reusing)
        .exits(0)
        .says("fetched again, whole");
    assert!(served_for("new/env.sqfs") >= size);
    pull(Quirk::Tampers(99), reusing)
        .exits(1)
        .says("does not have the digest");
    assert_eq!(project.path("new").read_dir().unwrap().count(), 0);

    // The first piece is Python's.
    let mut old = project.bytes("old/env-1.sqfs");
    old[1000] ^= 1;
    project.write("old/env-1.sqfs", &old);
    pull(Quirk::None, reusing)
        .exits(0)
        .says("its piece of `python` is not used");
    assert!(served_for("new/env.sqfs") < size - 200_000);
    project.write("old/env-1.sqfs", &old[..size / 2]);
    pull(Quirk::None, reusing)
        .exits(0)
        .says("nothing is reused from there");
    assert!(served_for("new/env.sqfs") >= size);
}

#[test]
#[ignore = "needs docker-registry and openssl"]
fn an_unknown_authority_names_the_variable_that_cures_it() {
    let project = Project::new();
    let certificates = "key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
        openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
        openssl req -x509 $key -subj /CN=registry -keyout tls.key -out tls.pem -CA ca.pem \
            -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false";
    project.shell(certificates).exits(0);
    let registry = Registry::start_with_tls(&project, "tls: {certificate: tls.pem, key: tls.key}");

    let mut list = project.command(&format!("list oci://{}", registry.address));
    run(&mut list).exits(4).says("set `SSL_CERT_FILE`");
    run(list.env("SSL_CERT_FILE", "ca.pem")).exits(0);
}

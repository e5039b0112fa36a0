//! Publishing to Debian's `docker-registry` and to directories, pulling, and signatures.

use std::process::Stdio;
use std::sync::atomic::Ordering;

use crate::support::proxy::cutting;
use crate::support::python::MACHINE_PYTHON;
use crate::support::registry::Registry;
use crate::support::{BASE, Project, Ran, run};

fn tested() -> Project {
    let project = Project::local();
    project
        .write("env.toml", format!("{BASE}version = '1'\n"))
        .run("up")
        .exits(0);
    project
}

/// Changes one byte of the registry's blob with this digest.
fn tamper(project: &Project, digest: &str) {
    let path = format!(
        "registry/docker/registry/v2/blobs/sha256/{}/{digest}/data",
        &digest[..2]
    );
    let mut bytes = project.bytes(&path);
    bytes[100] ^= 1;
    project.write(&path, bytes);
}

#[test]
#[ignore = "needs docker-registry, oras and minisign"]
fn an_image_goes_through_a_registry_whole_and_signed() {
    let project = tested();
    let registry = Registry::start(&project, "");
    let host = &registry.address;
    let built = project.digest("images/env.sqfs").unwrap();
    let size = project.path("images/env.sqfs").metadata().unwrap().len();
    project
        .shell("minisign -G -W -s key -p key.pub; minisign -G -W -s other -p other.pub")
        .exits(0);

    let proxy = cutting(host, size / 2, 1);
    project
        .run(&format!(
            "publish --to oci://{}/stacks --sign key",
            proxy.address
        ))
        .exits(0)
        .says("/stacks/env:1");
    let listed = project
        .run(&format!("list oci://{host}/stacks --json"))
        .exits(0)
        .json();
    assert_eq!(listed["images"][0]["name"], "env");
    assert_eq!(listed["images"][0]["signed"], true);
    project
        .run(&format!("list oci://{host}/stacks/env"))
        .exits(0)
        .says("env:1");

    let proxy = cutting(host, size / 5, 4);
    project
        .run(&format!(
            "pull oci://{}/stacks/env:1 --key key.pub",
            proxy.address
        ))
        .exits(0)
        .says("signed receipt");
    assert_eq!(project.digest("env-1.sqfs").unwrap(), built);
    assert!(
        proxy.passed.load(Ordering::SeqCst) < size + size / 10,
        "it started again instead of resuming"
    );
    project
        .shell("minisign -V -m env-1.sqfs.smoke.json -p key.pub")
        .exits(0)
        .says(&built);
    project.run("verify env-1.sqfs --key key.pub").exits(0);
    project
        .run("verify env-1.sqfs --key other.pub")
        .exits(1)
        .says("another key");
    project
        .run("verify images/env.sqfs --key key.pub")
        .exits(1)
        .says("is not signed");

    let oras = format!(
        "oras pull --plain-http -o oras {host}/stacks/env:1
        oras discover --plain-http {host}/stacks/env:1"
    );
    project
        .shell(&oras)
        .exits(0)
        .says("uenv/meta")
        .says("application/vnd.envbuild.attachments.v1");
    assert_eq!(project.digest("oras/store.squashfs").unwrap(), built);

    project
        .run(&format!("publish --to oci://{host}/stacks"))
        .exits(0)
        .says("is already published");
    project
        .append("env.toml", "[env]\nOTHER = '1'\n")
        .run("up")
        .exits(0);
    project
        .run(&format!("publish --to oci://{host}/stacks"))
        .exits(1)
        .says("as another image");
    project
        .run(&format!("pull oci://{host}/stacks/env:2"))
        .exits(2)
        .says("is not published in");

    let pull = |more: &str| {
        project.run(&format!(
            "pull oci://{host}/stacks/env:1 -o again.sqfs {more}"
        ))
    };
    pull("--key other.pub").exits(1).says("another key");
    tamper(&project, &built);
    // The image beside the output would give the spoilt piece.
    project.shell("mv env-1.sqfs kept").exits(0);
    pull("").exits(1).says("does not have the digest");
    tamper(
        &project,
        &project.digest("env-1.sqfs.smoke.json.minisig").unwrap(),
    );
    pull("--key key.pub")
        .exits(1)
        .says("does not have the digest");
    assert!(!project.path("again.sqfs").exists() && !project.path("again.sqfs.partial").exists());
    project.shell("mv kept env-1.sqfs").exits(0);
    project.edit("env-1.sqfs.smoke.json", "interpreter", "interpretor");
    project
        .run("verify env-1.sqfs --key key.pub")
        .exits(1)
        .says("does not match its signature");
}

#[test]
#[ignore = "needs docker-registry, htpasswd and oras"]
fn a_password_comes_from_docker_s_file_and_two_publishers_do_not_mix() {
    let project = tested();
    project
        .shell("htpasswd -Bbc users alice s3cret-word")
        .exits(0);
    let registry = Registry::start(
        &project,
        &format!(
            "auth: {{htpasswd: {{realm: test, path: {:?}}}}}",
            project.path("users")
        ),
    );
    let host = &registry.address;
    project
        .run(&format!("publish --to oci://{host}/stacks"))
        .exits(4)
        .says("oras login");
    project
        .run(&format!("list oci://alice:s3cret-word@{host}/stacks"))
        .exits(2)
        .never_says("s3cret");
    project
        .shell(&format!(
            "oras login --plain-http -u alice -p s3cret-word {host}"
        ))
        .exits(0);

    project
        .write(
            "rival.toml",
            "extends = 'env.toml'\nenvironment.name = 'env'\nenv.OTHER = '1'\n",
        )
        .run("up rival")
        .exits(0);
    for to in [format!("oci://{host}/stacks"), "directory".to_owned()] {
        let start = |name| {
            project
                .command(&format!("publish {name} -v --json --to {to}"))
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let mut both = ["env", "rival"]
            .map(start)
            .map(|child| Ran::from(child.wait_with_output().unwrap()).never_says("s3cret"));
        both.sort_by_key(|ran| ran.code);
        assert_eq!([both[0].code, both[1].code], [Some(0), Some(1)]);
        let pulled = project
            .run(&format!("pull {to}/env:1 --json"))
            .exits(0)
            .json();
        assert_eq!(pulled["image"], both[0].json()["image"]);
        assert_eq!(
            project.run("verify env-1.sqfs --json").exits(0).json()["receipt"],
            true
        );
    }
}

#[test]
#[ignore = "needs minisign and the CycloneDX validator"]
fn a_folder_holds_a_signed_version_that_answers_questions() {
    let project = tested();
    project
        .shell("printf 'open sesame\\nopen sesame\\n' | minisign -G -s key -p key.pub")
        .exits(0);
    project
        .run("publish --to out --sign key")
        .exits(2)
        .says("ENVBUILD_KEY_PASSWORD");
    run(project
        .command("publish --to out --sign key")
        .env("ENVBUILD_KEY_PASSWORD", "open sesame"))
    .exits(0);
    project
        .run("list out")
        .exits(0)
        .says("env:1")
        .says("  signed");
    project.run("verify out/env/1 --key key.pub").exits(0);
    project
        .run("inspect out/env/1")
        .exits(0)
        .says("passed interpreter on")
        .says(&format!("conda python {}", MACHINE_PYTHON.version))
        .says("\npublished ");
    project
        .run("diff out/env/1 lockfiles/env.lock")
        .exits(0)
        .says("no difference");
    project
        .run("run out/env -- true")
        .exits(2)
        .says("out/env/1");

    // A valid signature must not pass for that of another version.
    project.shell("cp -a out/env/1 out/env/2").exits(0);
    project
        .run("pull out/env:2 --key key.pub")
        .exits(1)
        .says("is `env` 1");

    let shipped = Project::shipped();
    project.write(
        "tuolumne.json",
        shipped
            .run("sbom tuolumne")
            .exits(0)
            .says("pkg:pypi/mcdc@0.11.1")
            .stdout,
    );
    let validate = "import sys
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
for name in sys.argv[1:]:
    fault = JsonStrictValidator(SchemaVersion.V1_5).validate_str(open(name).read())
    assert not fault, fault";
    project
        .shell(&format!(
            "python -c '{validate}' tuolumne.json out/env/1/sbom.cdx.json"
        ))
        .exits(0);
}

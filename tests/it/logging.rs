//! `-v` adds envbuild's own log, and `-vv` the programs that it starts and its libraries' logs.

use crate::support::mirror::Mirrored;
use crate::support::{BASE, Ran};

/// Locks, builds and tests from an empty cache, through a mirror whose URL holds a password.
fn up(flags: &str) -> Ran {
    let mirrored = Mirrored::new(Some("user:swordfish"));
    mirrored.project.write("env.toml", BASE);
    let ran = mirrored.project.run(&format!("up --json {flags}"));
    assert_eq!(ran.json()["ok"], true, "{}", ran.stderr);
    ran.never_says("swordfish")
}

#[test]
fn each_v_shows_more_and_none_shows_a_password() {
    let own = "downloading python-";
    let program = "  starting ";
    let library = "rattler_repodata_gateway::";
    up("").never_says(own);
    up("-v").says(own).never_says(program).never_says(library);
    up("-vv")
        .says(own)
        .says(program)
        .says(library)
        .says("reqwest::connect: ")
        .never_says("log.file");
}

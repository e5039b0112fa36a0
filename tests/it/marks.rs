//! `mark`, and where its marks show.

use crate::support::{Project, run};

const HOSTILE: &str = "see [exec touch hacked] \"$HOME\" }\n{ ]]";

/// With versions 1, 2 and 3 in `site`.
fn published() -> Project {
    let project = Project::local().built("version = '0'\n");
    for version in 1..=3 {
        project.edit(
            "env.toml",
            &format!("'{}'", version - 1),
            &format!("'{version}'"),
        );
        project.run("up").exits(0);
        project.run("publish --to site").exits(0);
    }
    project
}

fn withdraw_the_third(project: &Project) {
    run(project.command("mark site/env:3 --withdrawn").arg(HOSTILE)).exits(0);
}

#[test]
fn list_run_and_pull_show_a_version_s_standing() {
    let project = published();
    let module = project.read("site/modulefiles/env/3");
    project.run("run site/env -- true").exits(2);
    project.run("mark site/env:3 --default").exits(0);
    project.run("mark site/env:1 --deprecated 'use 2'").exits(0);
    withdraw_the_third(&project);
    project.run("run site/env -- true").exits(2);
    project
        .run("mark site/env:3 --default")
        .exits(1)
        .says("`--clear`");
    project.run("mark site/env:2 --default").exits(0);

    let listed = project.run("list site --json").exits(0).json();
    assert_eq!(listed["images"][0]["deprecated"], "use 2");
    assert_eq!(listed["images"][1]["default"], true);
    assert_eq!(listed["images"][2]["withdrawn"], HOSTILE);
    let listed = project.run("list site").exits(0).says("deprecated: use 2");
    assert_eq!(listed.stdout.lines().count(), 3);

    for line in ["run site/env/1 -- true", "pull site/env:1"] {
        project
            .run(line)
            .exits(0)
            .says("this version is deprecated: use 2");
    }
    let default = project.run("run site/env -- printenv ENVBUILD_IMAGE");
    default
        .exits(0)
        .says("site/env/2/store.sqfs")
        .never_says("warning");

    project.run("mark site/env:3 --clear").exits(0);
    assert_eq!(project.read("site/modulefiles/env/3"), module);
    for wrong in [
        "site/env:4 --default",
        "site/env:1",
        "site/env:1 --withdrawn ' '",
        "oci://host/env:1 --default",
    ] {
        project.run(&format!("mark {wrong}")).exits(2);
    }

    project.run("mark site/env/3 --default").exits(0);
    project.run("run site/env:2 -- true").exits(0);
    project.run("pull site/env").exits(0).says("env-3.sqfs");
    project.shell("rm -rf site/env/3").exits(0);
    project
        .run("run site/env -- true")
        .exits(2)
        .says("such as `site/env/2`");
    project.run("mark site/env:3 --clear").exits(0);

    let later = r#"{"version": 2}"#;
    project.shell("rm -f site/env/.marks.json").exits(0);
    project.write("site/env/.marks.json", later);
    project
        .run("mark site/env:1 --clear")
        .exits(2)
        .says("upgrade envbuild");
    project
        .run("list site")
        .exits(0)
        .says("unreadable: the list of marks");
    assert_eq!(project.read("site/env/.marks.json"), later);
}

#[test]
#[ignore = "needs Lmod and Debian 12's packages"]
fn both_module_systems_follow_the_marks() {
    let project = published().with_network();
    // Environment Modules is only unpacked, since installed it would compete with Lmod.
    let setup = "apt-get download environment-modules; dpkg -x environment-modules*.deb tcl";
    project.shell(setup).exits(0);
    let in_both = |command: &str, expected: &str| {
        for init in [
            ". /usr/share/lmod/lmod/init/bash",
            "module() { eval \"$(tclsh tcl/usr/lib/x86_64-linux-gnu/modulecmd.tcl bash \"$@\")\"; }",
        ] {
            let script =
                format!("{init}; module use $PWD/site/modulefiles; {command}; command -v python");
            run(project.program("bash").args(["-c", &script]))
                .exits(0)
                .says(expected);
        }
    };

    withdraw_the_third(&project);
    in_both("module load env", "/env/2/bin/python");
    in_both(
        "module load env/3",
        "env/3 is withdrawn: see (exec touch hacked) \"$HOME\"",
    );
    assert!(!project.path("hacked").exists());

    project.run("mark site/env:1 --default").exits(0);
    project.run("mark site/env:1 --deprecated 'café'").exits(0);
    in_both(
        "export LANG=C.UTF-8; module load env",
        "env/1 is deprecated: café",
    );
}

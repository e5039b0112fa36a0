//! Programs that have the fixed prefix in their files, in an image that is mounted elsewhere.

use serde_json::json;

use crate::support::conda::{PLACEHOLDER, conda_package};
use crate::support::{Project, run};

#[test]
fn the_variables_that_packages_declare_are_set_as_text() {
    let project = Project::local();
    let declared = json!({
        "TOOL_DATA": format!("{PLACEHOLDER}/share/tool"),
        "TOOL_TEXT": "it's $(id) {cache}",
        "TOOL_LEVEL": 1,
        "TOOL_MODE": "the package's",
        "PATH": "/nowhere",
        "A;B": "x",
    });
    conda_package("tool", "1")
        .file("etc/conda/env_vars.d/a.json", declared.to_string())
        .file("etc/conda/env_vars.d/b.json", r#"{"TOOL_LEVEL": "2"}"#)
        .file("etc/conda/env_vars.d/c.json", "{")
        .file("etc/conda/activate.d/a.sh", "export SEEN=$TOOL_LEVEL\n")
        .upload(&project);
    let project = project.built("[conda]\ntool = '*'\n[env]\nTOOL_MODE = 'mine'\n");
    project
        .run("build -o again.sqfs")
        .exits(0)
        .says("c.json` is ignored")
        .says("has `A;B`")
        .says("has `PATH`")
        .never_says("path-not-relocatable");

    let script = r#"echo "${TOOL_DATA#"$ENVBUILD_PREFIX"}|$TOOL_TEXT|$SEEN|$TOOL_MODE"
        env -i "$ENVBUILD_PREFIX/bin/python" -c 'import os; print(os.environ["TOOL_LEVEL"])'"#;
    let ran = run(project.command("run env -- sh -c").arg(script)).exits(0);
    assert_eq!(ran.stdout, "/share/tool|it's $(id) {cache}|2|mine\n2\n");
}

#[test]
fn known_programs_get_their_variables_and_the_note_names_the_others() {
    let project = Project::local();
    let data = format!("data = {PLACEHOLDER}/share\n");
    conda_package("eccodes", "2.46.0")
        .file("share/eccodes/definitions/boot.def", &data)
        .upload(&project);
    conda_package("gnuplot", "6.0.5")
        .file("share/gnuplot/6.0/PostScript/prologue.ps", &data)
        .upload(&project);
    for (name, file) in [("unknown", "etc/a.conf"), ("manual", "share/man/man1/a.1")] {
        conda_package(name, "1").file(file, &data).upload(&project);
    }
    let project = project.built("[conda]\neccodes = '*'\ngnuplot = '*'\nunknown = 1\nmanual = 1\n");
    let built = project.run("build --json").exits(0).json();
    let note = &built["findings"][0];
    assert_eq!(note["subjects"], json!(["unknown"]));
    assert!(note["message"].as_str().unwrap().contains("of `unknown`"));

    let script =
        r#"echo "$ECCODES_DEFINITION_PATH $GNUPLOT_PS_DIR" | sed "s,$ENVBUILD_PREFIX,@,g""#;
    let mut command = project.command("run env -- sh -c");
    command.arg(script).env("ECCODES_DEFINITION_PATH", "/ours");
    assert_eq!(
        run(&mut command).exits(0).stdout,
        "/ours:@/share/eccodes/definitions @/share/gnuplot/6.0/PostScript\n"
    );
}

#[test]
fn a_prefix_that_does_not_fit_in_a_binary_is_reported() {
    let project = Project::local();
    let binary = format!("{PLACEHOLDER}/share\0");
    let package = conda_package("tool", "1").file("share/tool.bin", binary);
    package.upload(&project);
    let prefix = format!("{PLACEHOLDER}/and/more");
    let project = project.built(&format!(
        "[conda]\ntool = 1\n[image]\nprefix = '{prefix}'\n"
    ));
    let built = project.run("build").exits(0);
    built.says("`tool` have room for a prefix of 40 bytes");
}

#[test]
fn the_two_halves_of_a_split_package_come_from_after_the_split() {
    let project = Project::local();
    for (version, library) in [("1", None), ("2", Some("libdb 2"))] {
        let package = conda_package("db", version);
        match library {
            Some(library) => package.depends(library).upload(&project),
            None => package.file("lib/libdb.so", "1").upload(&project),
        }
    }
    for version in ["2", "3"] {
        let package = conda_package("libdb", version).file("lib/libdb.so", version);
        package.upload(&project);
    }
    let package = conda_package("tool", "1").depends("db");
    package.upload(&project);

    // Left to itself, the solver takes the newest `libdb`, and the only `db` that allows it.
    let project = project.built("[conda]\nlibdb = '*'\ntool = '*'\n");
    assert_eq!(project.version("env", "db"), "2");
    assert_eq!(project.version("env", "libdb"), "2");
}

#[test]
#[ignore = "needs root and conda-forge, from which it takes 700 MB"]
fn slow_real_programs_work_from_a_read_only_image_at_any_mount_point() {
    let packages = [
        "r-base",
        "eccodes",
        "cdo",
        "fontconfig",
        "gnuplot",
        "file",
        "bison",
        "swig",
    ];
    let entries = packages.map(|name| format!("{name} = '*'\n")).concat();
    let project = Project::new().with_network();
    project.write_base("3.12", "");
    let project = project.built(&format!("[conda]\n{entries}"));

    let script = r#"
        Rscript -e 'png("r.png"); plot(1:3); invisible(dev.off())'
        echo 'void twice(int *x) { *x *= 2; }' > twice.c
        R CMD SHLIB twice.c > compiled.log 2>&1
        Rscript -e 'dyn.load("twice.so"); stopifnot(.C("twice", 21L)[[1]] == 42)'
        cdo -s -f grb2 -setname,t -topo,r36x18 topo.grb2
        grib_ls topo.grb2 | grep -q regular_ll
        cdo -s -f nc4 -z zstd copy topo.grb2 topo.nc
        fc-list | grep -q "^$ENVBUILD_PREFIX/.*fonts/"
        gnuplot -e 'set term postscript; set output "plot.ps"; plot sin(x)'
        gnuplot -e 'set term pngcairo; set output "plot.png"; plot sin(x)'
        file plot.ps | grep -q PostScript
        printf '%%%%\na: ;\n' > a.y; bison a.y
        printf '%%module a\nint f();\n' > a.i; swig -python a.i
    "#;
    let mut command = project.command("run env --mount kernel -- sh -ec");
    assert_eq!(run(command.arg(script)).exits(0).stderr, "");
}

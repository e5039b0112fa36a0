//! Commands that take several environments, and manifests that add to what they inherit.

use serde_json::{Value, json};

use crate::support::mirror::INDEX;
use crate::support::packages::wheel;
use crate::support::{BASE, Project};

/// `a` and `c` lock and build. `b` asks for a package that does not exist.
fn three_environments() -> Project {
    let project = Project::local();
    wheel("one", "1.0").upload(&project, INDEX);
    project.write("a.toml", BASE);
    project.write("b.toml", format!("{BASE}[conda]\nabsent = '*'\n"));
    project.write("c.toml", format!("{BASE}[pypi]\none = '*'\n"));
    project
}

fn column(document: &Value, key: &str) -> Value {
    let environments = document["environments"].as_array().unwrap();
    environments.iter().map(|row| row[key].clone()).collect()
}

#[test]
fn a_failure_stops_no_other_environment_and_one_table_ends_the_run() {
    let project = three_environments();
    let locked = project.run("lock --all").exits(1);
    let locked = locked.says("1 of 3 environments did not succeed: `b`");
    let starts = |line: &str| Vec::from_iter(line.split_whitespace().take(2)).join(" ");
    let rows: Vec<_> = locked.stdout.lines().map(starts).collect();
    assert_eq!(rows, ["environment result", "a ok", "b failed", "c ok"]);

    let built = project.run("build c b a c.toml --json").exits(1).json();
    assert_eq!(column(&built, "environment"), json!(["c", "b", "a"]));
    assert_eq!(column(&built, "ok"), json!([true, false, true]));
    let paths = json!(["images/c.sqfs", null, "images/a.sqfs"]);
    assert_eq!(column(&built, "path"), paths);
    assert_eq!(column(&built, "error")[1]["hint"], "run `envbuild lock b`");

    // One environment gives what it always has.
    assert_eq!(project.run("build a").exits(0).stdout, "images/a.sqfs\n");

    project.run("up a c --junit report.xml").exits(0);
    for stem in ["a", "c"] {
        let report = project.read(&format!("report-{stem}.xml"));
        assert!(report.contains(&format!("name=\"{stem}\"")), "{report}");
    }
}

#[test]
fn an_update_needs_its_package_in_only_one_lock() {
    let project = three_environments();
    project.run("lock a c").exits(0);
    wheel("one", "2.0").upload(&project, INDEX);
    let mistyped = project.run("lock a c --update onee").exits(2);
    mistyped.says("did you mean `one`?");

    let updated = project.run("lock a c --update one --json").exits(0).json();
    assert_eq!(column(&updated, "changed"), json!([false, true]));
    assert_eq!(project.version("c", "one"), "2.0");
}

#[test]
fn all_leaves_out_a_base_and_reports_a_broken_manifest() {
    let project = Project::new();
    project.write("base.toml", "[environment]\nversion = '2'\n");
    let manifest = "extends = '../base.toml'\nenvironment.python = '3.12'\n";
    project.write("environments/good.toml", manifest);
    project.write("environments/broken.toml", "[environment]\npython = \n");
    project.write(
        "environments/mistyped.toml",
        "[enviroment]\npython = 3.12\n",
    );
    project.write("environments/partial.toml", "[pypi]\nsix = '*'\n");
    project.write("pyproject.toml", "[project]\nname = 'other'\n");
    project.write("pixi.toml", "[environments]\n[pypi-dependencies]\n");

    let checked = project.run("check --all --json").exits(2).json();
    let names = json!(["broken", "good", "mistyped", "partial"]);
    assert_eq!(column(&checked, "environment"), names);
    assert_eq!(column(&checked, "ok"), json!([false, true, false, false]));
}

#[test]
fn what_cannot_work_for_several_is_refused_before_any_work() {
    let project = three_environments();
    project.run("lock a d").exits(2).says("there is no `d`");
    let one_file = project.run("up a c -o x.sqfs").exits(2);
    one_file.says("`--output` names one file");
    project.write("environments/a.toml", "environment.python = '3.12'\n");
    let same_name = project.run("lock --all").exits(2);
    same_name.says("would share one lock");
    assert!(!project.path("lockfiles").exists());
}

#[test]
fn additions_give_the_image_of_the_lists_written_out() {
    let project = Project::local();
    let package = wheel("one", "1.0")
        .file("one/a.txt", "")
        .file("one/b.txt", "");
    package.file("one/c.txt", "").upload(&project, INDEX);
    let exclude = |name: &str| format!("'{{site-packages}}/one/{name}.txt'");
    let replace = |old: &str, new: &str| {
        format!("{{ file = '{{site-packages}}/one/__init__.py', old = '{old}', new = '{new}' }}")
    };
    let test = |name: &str| format!("{{ name = '{name}', run = 'true' }}");
    let [a, b, c] = ["a", "b", "c"].map(exclude);
    let [first, second] = [replace("1.0", "1.1"), replace("1.1", "1.2")];
    let [early, late] = ["early", "late"].map(test);
    let start = "extends = 'site/base.toml'\nenvironment.name = 'env'\npypi.one = '*'\n";

    project.write(
        "base.toml",
        format!("{start}image.exclude = {a}\nimage.replace = {first}\nsmoke.test = {early}\n"),
    );
    // It does not extend the base, and adds to its list all the same. It is inherited twice.
    project.write("mixin.toml", format!("image.extend-exclude = {b}\n"));
    project.write(
        "added.toml",
        format!(
            "extends = ['base.toml', 'mixin.toml', 'mixin.toml']\n\
             image.extend-exclude = [{c}]\nimage.extend-replace = {second}\n\
             smoke.extend-test = {late}\nsmoke.extend-imports = 'one'\n"
        ),
    );
    project.write(
        "whole.toml",
        format!(
            "{start}image.exclude = [{a}, {b}, {c}]\nimage.replace = [{first}, {second}]\n\
             smoke.test = [{early}, {late}]\nsmoke.imports = 'one'\n"
        ),
    );
    // A list that is written out replaces the additions too.
    project.write("reset.toml", "extends = 'added.toml'\nimage.exclude = []\n");

    project.run("lock added whole reset").exits(0);
    let built = project.run("build added whole reset --json").exits(0);
    let built = built.json();
    let [images, files] = ["image", "files"].map(|key| column(&built, key));
    assert_eq!(images[0], images[1]);
    assert_eq!(files[2].as_u64(), files[0].as_u64().map(|count| count + 3));
}

//! Indexes that serve some names, also where no entry of the manifest asks for them.

use crate::support::mirror::{INDEX, Mirrored};
use crate::support::packages::{add_to_index, wheel};
use crate::support::server::{Server, Source, serve};
use crate::support::{BASE, MORE_CONFIG, Project};

/// `model` needs `engine`, whose build by the vendor needs `engine-kernels`. Each index also has
/// newer releases of what the other should serve.
fn fill(project: &Project, label: &str) {
    wheel("model", "1")
        .requires("engine")
        .upload(project, INDEX);
    wheel("base", "1").upload(project, INDEX);
    wheel("engine", "99").upload(project, INDEX);
    wheel("engine", &format!("2{label}"))
        .requires("engine-kernels")
        .requires("base")
        .upload(project, "vendor");
    wheel("engine-kernels", "3").upload(project, "vendor");
    wheel("base", "99").upload(project, "vendor");
}

fn write_manifest(project: &Project, index: &str, entries: &str) {
    let manifest = format!("{BASE}[index.vendor]\n{index}\n[pypi]\n{entries}\n");
    project.write("env.toml", manifest);
}

fn versions(project: &Project) -> [String; 3] {
    ["engine", "engine-kernels", "base"].map(|name| project.version("env", name))
}

fn forget_lock(project: &Project) {
    std::fs::remove_file(project.path("lockfiles/env.lock")).unwrap();
}

#[test]
fn an_index_serves_its_names_where_they_are_indirect_and_no_others() {
    let Mirrored { project, server } = Mirrored::new(None);
    fill(&project, "");
    wheel("engine-kernels", "99").upload(&project, INDEX);
    let vendor = Server::start(Source::Bucket(project.path("vendor")));
    write_manifest(&project, "packages = ['Engine', 'engine_*']", "model = '*'");
    project.run("check --offline").exits(0);
    project
        .run("lock")
        .exits(2)
        .says("the index `vendor` has no URL");

    project.write(
        MORE_CONFIG,
        format!("index.vendor.url = 'http://{}'", vendor.address),
    );
    project.run("lock").exits(0);
    assert_eq!(versions(&project), ["2", "3", "1"]);
    // Neither server even hears of the other's names.
    assert_eq!([server.count("/engine"), vendor.count("/base")], [0, 0]);
    project
        .run("why engine-kernels")
        .exits(0)
        .says("pypi.model");

    project.run("fetch --bundle all.tar.zst").exits(0);
    project
        .run("build --offline --cache-dir other --bundle all.tar.zst")
        .exits(0);
    assert_eq!(
        project.python("env", "import engine; print(engine.VERSION)"),
        "2"
    );

    project.edit("env.toml", "'Engine', 'engine_*'", "'engine-*', 'engine'");
    project.run("lock --check").exits(0);
    project.edit("env.toml", "'engine-*', ", "");
    project
        .run("build")
        .exits(1)
        .says("is stale: `index.vendor`");
    project.run("lock").exits(0);
    assert_eq!(versions(&project), ["2", "99", "1"]);
    project
        .run("diff images/env.sqfs env")
        .says("index.vendor.packages");
}

#[test]
fn a_glob_that_matches_too_much_gets_the_edit() {
    let project = Project::local();
    fill(&project, "");
    wheel("trainer", "1")
        .requires("engine-metrics")
        .upload(&project, INDEX);
    wheel("engine-metrics", "1").upload(&project, INDEX);
    let bucket = Server::start(Source::Bucket(project.path("vendor"))).address;
    for address in [bucket, serve(project.path("vendor"), None)] {
        let index = format!("url = 'http://{address}'\npackages = ['engine*']");
        write_manifest(&project, &index, "engine = '*'\ntrainer = '*'");
        project
            .run("lock")
            .exits(1)
            .says("the index `vendor` has no package `engine-metrics`, which `engine*`")
            .says("add `\"!engine-metrics\"` to `packages` in `[index.vendor]`");
    }
    project.edit("env.toml", "'engine*'", "'engine*', '!engine-metrics'");
    project.run("lock").exits(0);
    assert_eq!(project.version("env", "engine-metrics"), "1");
}

#[test]
fn the_more_exact_of_two_claims_wins_and_equal_ones_are_refused() {
    let project = Project::local();
    fill(&project, "");
    wheel("engine-kernels", "7").upload(&project, "second");
    let indexes = "url = './vendor'\npackages = 'engine*'\n\
                   [index.second]\nurl = './second'\npackages = ['*kernels']";
    write_manifest(&project, indexes, "model = '*'");
    project
        .run("lock")
        .exits(2)
        .says("two indexes claim `engine-kernels`");

    project.edit("env.toml", "'*kernels'", "'engine-kernels'");
    project.run("lock").exits(0);
    assert_eq!(versions(&project), ["2", "7", "1"]);

    project.append("env.toml", "engine-kernels = { index = 'vendor' }\n");
    project.run("lock").exits(0);
    assert_eq!(versions(&project), ["2", "3", "1"]);

    project.edit("env.toml", "'engine-kernels']", "'engine>=2']");
    project
        .run("check")
        .exits(2)
        .says("versions go in `[pypi]`");
}

#[test]
fn a_flat_index_is_a_page_or_a_directory() {
    let project = Project::local();
    fill(&project, "");
    let wheels = [
        wheel("engine", "5")
            .requires("engine-kernels")
            .requires("base"),
        wheel("engine-kernels", "6"),
        wheel("base", "99"),
    ];
    let links = wheels.map(|wheel| format!("<a href='{}'></a>", wheel.save(&project, "wheels")));
    project.write("links.html", links.concat());
    let page = format!("http://{}/links.html", serve(project.path(""), None));

    for url in ["./wheels", &page] {
        write_manifest(
            &project,
            &format!("url = '{url}'\npackages = 'engine*'"),
            "model = '*'",
        );
        project
            .run("lock")
            .exits(1)
            .says("set `flat = true` in `[index.vendor]`");
        project.edit("env.toml", "packages", "flat = true\npackages");
        project.run("lock").exits(0);
        assert_eq!(versions(&project), ["5", "6", "1"]);
        project.run("fetch --cache-dir other").exits(0);
        forget_lock(&project);
    }
}

#[test]
#[ignore = "needs conda-forge"]
fn uv_takes_a_vendor_s_local_version_and_solves_again_offline() {
    let project = Project::local().with_real_uv();
    fill(&project, "+rocm6.4");
    // The newest release is for another Python, and the next is withdrawn.
    for (version, attribute) in [("8", "data-requires-python='&gt;=4'"), ("7", "data-yanked")] {
        let file = wheel("engine", version).upload(&project, "vendor");
        let href = format!("href=\"{}", file.rsplit('/').next().unwrap());
        project.edit(
            "vendor/engine/index.html",
            &href,
            &format!("{attribute} {href}"),
        );
    }
    // This page gives no hash, and a URL that does not end in the file's name.
    let kernels = wheel("engine-kernels", "4");
    let page = format!(
        r#"{{"files": [{{"filename": "{}", "url": "/blob"}}]}}"#,
        kernels.file_name()
    );
    project
        .write("vendor/engine-kernels/index.json", page)
        .write("vendor/blob", kernels.pack());

    let vendor = Server::start(Source::Bucket(project.path("vendor")));
    let index = format!("url = 'http://{}'\npackages = 'engine*'", vendor.address);
    write_manifest(&project, &index, "model = '*'");
    project.run("lock").exits(0);
    assert_eq!(versions(&project), ["2+rocm6.4", "4", "1"]);

    project.append("env.toml", "engine = '2'\n");
    forget_lock(&project);
    project.run("lock --offline").exits(0);
    assert_eq!(versions(&project), ["2+rocm6.4", "4", "1"]);

    project.edit("env.toml", "engine = '2'", "engine = '99'");
    for line in ["lock", "lock --offline"] {
        project
            .run(line)
            .exits(1)
            .says("no version of engine==99")
            .never_says("`--")
            .never_says("/proc/");
    }
}

#[test]
#[ignore = "needs conda-forge"]
fn a_failed_solve_names_the_declared_index_that_has_the_package() {
    let project = Project::local().with_real_uv();
    fill(&project, "+rocm6.4");
    let url = format!("url = 'http://{}'", serve(project.path("vendor"), None));

    write_manifest(&project, &url, "engine = { index = 'vendor' }");
    project
        .run("lock")
        .exits(1)
        .says("add `\"engine-kernels\"` to `packages` in `[index.vendor]`");

    write_manifest(&project, &url, "engine = '2+rocm6.4'");
    project
        .run("lock")
        .exits(1)
        .says("add `\"engine\"` and `\"engine-kernels\"` to `packages`");
    project.edit(
        "env.toml",
        "[pypi]",
        "packages = ['engine', 'engine-kernels']\n[pypi]",
    );
    project.run("lock").exits(0);
    assert_eq!(versions(&project), ["2+rocm6.4", "3", "1"]);

    // A default index that answers 403 for an absent name makes no difference.
    let bucket = Server::start(Source::Bucket(project.path(INDEX)));
    project.write(
        MORE_CONFIG,
        format!("mirrors.pypi = 'http://{}'", bucket.address),
    );
    project.edit("env.toml", ", 'engine-kernels'", "");
    project
        .run("lock")
        .exits(1)
        .says("add `\"engine-kernels\"` to `packages`")
        .never_says("403");
    project.edit("env.toml", "'engine'", "'engine*'");
    project.append("env.toml", "bsae = '*'\n");
    project.run("lock").exits(4).says("check the name `bsae`");
    project.edit("env.toml", "bsae = '*'\n", "");

    // The vendor has `base`, but not in a release that would help.
    project.append("env.toml", "base = '50'\n");
    project.run("lock").exits(1).never_says("`vendor` has");
}

#[test]
#[ignore = "needs conda-forge"]
fn offline_a_package_with_no_wheel_is_not_called_uncached() {
    let project = Project::local().with_real_uv();
    add_to_index(&project, "vendor", "backend", "backend-1.tar.gz", b"unread");
    project.write(
        "mine/pyproject.toml",
        "build-system.requires = ['backend']\n[project]\nname = 'mine'\nversion = '1'",
    );
    write_manifest(
        &project,
        "url = './vendor'\npackages = 'backend'",
        "mine = { path = 'mine' }",
    );
    for line in ["lock", "lock --offline"] {
        project
            .run(line)
            .exits(1)
            .says("no usable wheels")
            .never_says("`--");
    }
}

#[test]
fn a_build_requirement_comes_from_the_index_that_claims_it() {
    let project = Project::local();
    fill(&project, "");
    project.setup_tree("ext", &["engine"], "import engine\nseen = engine.VERSION");
    write_manifest(
        &project,
        "url = './vendor'\npackages = 'engine*'",
        "ext.path = 'ext'",
    );
    project.run("lock").exits(0);
    assert_eq!(project.lock("env")["version"].as_integer(), Some(2));
    project.run("build --cache-dir other").exits(0);
    assert_eq!(project.seen("ext"), "2");
}

#[test]
#[ignore = "needs conda-forge"]
fn a_release_that_does_not_suit_the_target_gets_the_edit_that_would_help() {
    let project = Project::local().with_real_uv();
    for (name, tag) in [
        ("newer", "cp399-cp399-manylinux_2_17_x86_64"),
        ("linked", "py3-none-manylinux_2_39_x86_64"),
    ] {
        wheel(name, "1").tag(tag).upload(&project, "vendor");
    }
    wheel("engine", "2+rocm6.4").upload(&project, "vendor");

    for (entry, hint) in [
        ("newer = '*'", "set `python = \"3.99\"`"),
        ("linked = '*'", "set `glibc = \"2.39\"`"),
        ("engine = '2+rocm6.3'", "has, such as `2+rocm6.4`"),
    ] {
        write_manifest(&project, "url = './vendor'\npackages = '*'", entry);
        project.run("lock").exits(1).says(hint);
    }
}

#[test]
fn a_wrong_path_or_password_is_not_taken_for_another_fault() {
    let project = Project::local();
    for (url, complaint) in [
        ("./absent", "the index `vendor` is not at"),
        ("http://me:pass#word@127.0.0.1/", "write `#` as `%23`"),
    ] {
        let index = format!("url = '{url}'\nflat = true\npackages = 'engine'");
        write_manifest(&project, &index, "engine = '*'");
        project
            .run("lock")
            .exits(2)
            .says(complaint)
            .never_says("#word");
    }
}

//! Input as people type it gives the same result as the clean form, or a message that names the
//! cause.

use crate::support::mirror::INDEX;
use crate::support::packages::{source_tree, wheel};
use crate::support::{PYTHON, Project, run};

const CLEAN: &str = r#"[environment]
python = "3.10"
[target]
gpus = ["gfx942", "sm_90"]
compressors = ["zstd"]
[rocm]
version = "6.2.0"
[pypi]
hip-python = "==6.2.0.*"
small-one = { path = "dist/small_one-1-py3-none-any.whl" }
tree = { path = "tree" }
[smoke]
imports = ["small_one"]
[[smoke.test]]
name = "own"
files = ["check it.py"]
run = ["python", "check it.py"]
"#;

const TYPED: &str = "\u{feff}# mine\r\nenvironment.python = 3.10\r\n\
    target = { gpus = ['MI300A', 'GFX942', 'NVIDIA H100'], compressors = 'ZSTD' }\r\n\
    rocm = { version = ' 6.2.0', from = 'Site' }\r\n\
    [pypi]\r\nHIP_Python = '6.2.0'\r\n\
    'Small.One'.path = '~/my things/dist/small_one-1-py3-none-any.whl'\r\n\
    Tree.path = '~/my things/tree/'\r\n\
    [smoke]\r\nimports = 'small_one'\r\n\
    test = { name = 'own', files = './check it.py', run = 'python \"check it.py\"' }";

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn a_manifest_as_typed_in_folders_with_spaces_gives_the_same_lock_and_image() {
    let project = Project::online().with_backends();
    project.pin("env", "backends");
    project.write(
        "home/my things/lockfiles/env.lock",
        project.read("lockfiles/env.lock"),
    );
    for version in ["6.2.0.499.16", "6.2.4.499.16"] {
        wheel("hip-python", version).upload(&project, INDEX);
    }
    wheel("small-one", "1").save(&project, "dist");
    source_tree(&project, "tree", "1", "");
    project
        .write("check it.py", "import tree")
        .write("env.toml", CLEAN)
        .run("lock")
        .exits(0);
    project.run("build").exits(0);

    project
        .shell(" mv dist tree 'check it.py' 'home/my things'")
        .exits(0);
    project.write("home/my things/env.toml", TYPED);
    let typed = |line: &str| {
        let mut command = project.command(line);
        run(command
            .env("ENVBUILD_CACHE_DIR", "~/my cache")
            .env("ENVBUILD_LOCAL_DIR", project.path("my local")))
    };
    std::os::unix::fs::symlink(project.cache(), project.path("home/my cache")).unwrap();
    typed("up '~/my things/env.toml' --no-device '--output=~/my image.sqfs'")
        .exits(3)
        .says("passed own");
    assert_eq!(
        project.read("home/my things/lockfiles/env.lock"),
        project.read("lockfiles/env.lock")
    );
    assert_eq!(
        project.digest("home/my image.sqfs"),
        project.digest("images/env.sqfs")
    );
    typed("publish '~/my image.sqfs' '--to=~/for all' --without-device none").exits(0);
    typed("pull '~/for all/env:0' -o '~/pulled here.sqfs'").exits(0);
    typed("run '~/pulled here.sqfs' -- python -V")
        .exits(0)
        .says("Python 3.10.");
    run(project
        .program(project.path("home/for all/env/0/bin/python"))
        .arg("-V"))
    .exits(0)
    .says("Python 3.10.");
    assert!(!project.path("~").exists());
}

#[test]
fn what_is_ambiguous_gets_a_message_that_names_the_cause() {
    let project = Project::new();
    for (line, message) in [
        (
            "[pypi]\nruamel.yaml = '*'",
            "goes in quotes: `\"ruamel.yaml\"`",
        ),
        ("[pypi]\nnumba.verison = '*'", "did you mean `version`?"),
        (
            "[pypi]\nmine.path = '~someone/mine'",
            "only a shell knows the home directory",
        ),
        ("[pypi]\nnumba = 0.60.0", "go in double quotes"),
        ("[pypi]\nnumba = “0.60.0”", "curly quotes"),
        ("[target]\ngpus = 'sm_80, sm_90'", "list each GPU by itself"),
        (
            "[[smoke.test]]\nname = 'a'\nrun = 'true'\nfiles = 'absent.py'",
            "cannot read `absent.py`",
        ),
    ] {
        project
            .write("env.toml", format!("{PYTHON}{line}"))
            .run("check")
            .exits(2)
            .says(message);
    }
    // In Latin-1, which has no mark to recognise it by, this byte is "é".
    let latin1 = [PYTHON.as_bytes(), b"# caf\xe9\n"].concat();
    project
        .write("env.toml", latin1)
        .run("check")
        .exits(2)
        .says("save it as UTF-8");
}

#[test]
fn a_manifest_that_powershell_saved_as_utf16_reads_like_any_other() {
    let project = Project::new();
    let text = format!("\u{feff}{PYTHON}[pypi]\nnumba.verison = '*' # café\n");
    let utf8 = project.write("env.toml", &text).run("check").exits(2);
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let ran = project.write("env.toml", utf16).run("check").exits(2);
    assert_eq!(ran.says("# café").stderr, utf8.stderr);
}

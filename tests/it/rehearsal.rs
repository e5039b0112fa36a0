//! Rehearsals, on the stand-ins for numba-hip and harmonize. The bindings and comgr are real, and
//! `hipcc` is a script.

use std::path::Path;

use crate::support::binaries::Binary;
use crate::support::{BASE, Project, REPOSITORY, run};

/// As the real one, it takes gfx906 unless it is told of a GPU.
const HIPCC: &str = r#"#!/bin/sh
gpu=${HCC_AMDGPU_TARGET:-gfx906}
for word; do
    case $word in
        --offload-arch=*) gpu=${word#*=} ;;
        --bitcode) echo "ld.lld: error: undefined symbol: __hip_gpubin_handle_1" >&2; exit 1 ;;
    esac
done
cp "$ROCM_PATH/made/$gpu.so" "$word"
"#;

const PROGRAM: &str = "import sys, harmonize
harmonize.RuntimeSpec(*sys.argv[1:])
harmonize.RuntimeSpec.load_specs()
print('launching')
";

/// The entry in `[pypi]` for a stand-in, which is built with the tools that the real one is locked
/// with.
fn stand_in(name: &str) -> String {
    let real = Project::shipped().locked("tuolumne", name).unwrap();
    let mut pins = Vec::new();
    for tool in real["build-requires"].as_array().unwrap() {
        let parts = ["name", "version"].map(|key| tool[key].as_str().unwrap());
        pins.push(parts.join("=="));
    }
    format!("{name} = {{ path = '{name}', build-requires = {pins:?} }}\n")
}

/// The manifest `env`, for a site that has conda's ROCm 6.3.3.
fn project() -> Project {
    let project = Project::online();
    project.pin("rocm", "usual");
    let start = format!("{BASE}[target]\ngpus = ['gfx942', 'gfx90a']\n[rocm]\nversion = '6.3.3'\n");
    project
        .write("rocm.toml", format!("{start}from = 'conda'\n"))
        .run("lock rocm")
        .exits(0);
    project.run("build").exits(0);
    let copy = "mkdir rocm; cp -a $ENVBUILD_PREFIX/lib rocm/; chmod -R u+w rocm";
    run(project.command("run rocm -- sh -ec").arg(copy)).exits(0);
    project
        .write_program("rocm/bin/hipcc", HIPCC)
        .write("rocm/llvm/lib/libclang.so", "")
        .write("rocm/llvm/lib/clang/19/x", "");

    for gpu in ["gfx906", "gfx90a", "gfx942"] {
        Binary {
            gpu_code: vec![gpu.to_owned()],
            ..Binary::default()
        }
        .build(&project, &format!("rocm/made/{gpu}.so"));
    }
    project.copy_in(&Path::new(REPOSITORY).join("tests/standins"), "");
    let rest = format!(
        "[pypi]\nnumba = '0.60.0'\n{}{}\
         [substitute]\nhip-python-as-cuda = 'hip-python-interop'\n[image]\nfixes = 'numba-hip'\n\
         [[smoke.test]]\nname = 'own'\nfiles = 'own.py'\nrun = 'python own.py'\n\
         gpu = true\nrehearse = true\n",
        stand_in("numba-hip"),
        stand_in("harmonize"),
    );
    project.write("own.py", PROGRAM).write(
        "env.toml",
        format!("{start}prefix = {:?}\n{rest}", project.path("rocm")),
    );
    project
}

#[test]
#[ignore = "needs conda-forge, PyPI and a C compiler"]
fn programs_are_compiled_linked_and_loaded_with_no_gpu_and_never_from_another_image_s_cache() {
    let project = project();
    project
        .run("up env")
        .exits(1)
        .says("error[llvm-mismatch]")
        .says("is LLVM 18.0.0git")
        .says("is on LLVM 19.1");
    project.append(
        "env.toml",
        "[allow]\nllvm-mismatch = 'the stand-in reads no bitcode'\n",
    );
    let ran = project
        .run("up env --no-device --json")
        .exits(0)
        .never_says("launching")
        .never_says("host-leak");
    let rehearsed = [
        "jit:numba-hip:gfx942",
        "jit:numba-hip:gfx90a",
        "rehearse:own:gfx942",
        "rehearse:own:gfx90a",
    ];
    assert_eq!(
        ran.tests()[7..11],
        rehearsed.map(|name| format!("{name} passed"))
    );

    project
        .run("run env -- sh -c 'cat $ENVBUILD_PREFIX/meta/image.json'")
        .exits(0)
        .says("\"format\": 2");

    from_the_command_line(&project);
    before_the_queue(&project);

    let compiles = |image: &str| {
        project
            .run(&format!("run {image} -- python own.py"))
            .exits(0)
            .stdout
            .contains("compiling")
    };
    assert_eq!([compiles("env"), compiles("env")], [true, false]);
    project.edit("env.toml", "[environment]", "[environment]\nversion = 2");
    project.run("build env -o new.sqfs").exits(0);
    assert_eq!(
        [
            compiles("new.sqfs"),
            compiles("new.sqfs"),
            compiles("images/env.sqfs")
        ],
        [true, false, false]
    );
}

fn from_the_command_line(project: &Project) {
    let rehearse = |line: &str| project.run(&format!("run env --rehearse {line}"));
    rehearse("--gpu MI250X -- sh -c 'python own.py && touch later'")
        .exits(0)
        .says("it made harmonize.so for gfx90a, and stopped before the first launch");
    assert!(!project.path("later").exists() && !project.path("__harmonize_cache__").exists());
    rehearse("-- python own.py --offload-arch=gfx906")
        .exits(1)
        .says("harmonize.so is for gfx906, not gfx942");
    rehearse("-- python own.py --bitcode")
        .exits(1)
        .says("was given the host's code as bitcode");
    rehearse("-- python -c 'import harmonize'")
        .exits(1)
        .says("ended without compiling GPU code");
    rehearse("--gpu sm_90 -- true")
        .exits(2)
        .says("needs an AMD GPU");

    let caught = "from numba import hip\ntry:\n    hip.jit(print)[1, 1]()\n\
                  except BaseException:\n    print('caught')";
    run(project
        .command("run env --rehearse -- python -c")
        .arg(caught))
    .exits(0)
    .says("a Numba kernel")
    .never_says("caught");
}

/// The scheduler is a script that refuses every job.
fn before_the_queue(project: &Project) {
    project.write_program("bin/flux", "#!/bin/sh\ntouch submitted; exit 1\n");
    let path = format!("{}:/usr/bin:/bin", project.path("bin").display());
    let smoke = || {
        run(project
            .command("smoke env --launcher flux")
            .env("PATH", &path))
    };
    project
        .shell("cd rocm/made; mv gfx90a.so kept; cp gfx906.so gfx90a.so")
        .exits(0);
    smoke()
        .exits(1)
        .says("no job is submitted")
        .says("`rehearse:own:gfx90a` failed");
    assert!(!project.path("submitted").exists());
    project
        .run("publish env --to out --without-device reason")
        .exits(1)
        .says("failed `rehearse:own:gfx90a`");

    project.shell("cd rocm/made; mv kept gfx90a.so").exits(0);
    smoke().exits(4).says("passed rehearse:own:gfx90a");
    assert!(project.path("submitted").exists());
}

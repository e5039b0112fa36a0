//! `uv.lock` and `pylock.toml`.

use super::{import, init, with_arm_site};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

const UV_LOCK: &str = r#"
version = 1
requires-python = ">=3.10"
conflicts = [[{ package = "app", extra = "cpu" }, { package = "app", extra = "gpu" }]]

[[package]]
name = "app"
source = { virtual = "." }
dependencies = [
  { name = "numpy", version = "1.26.4", source = PYPI, marker = "python_full_version < '3.11'" },
  { name = "numpy", version = "2.2.0", source = PYPI, marker = "python_full_version >= '3.11'" },
  { name = "tool", extra = ["fast"] },
]
optional-dependencies = { cpu = [], gpu = [] }
dev-dependencies = { dev = [{ name = "pytest" }] }
metadata.provides-extras = ["cpu", "gpu", "empty"]

[[package]]
name = "tool"
source = { git = "https://example.org/tool?subdirectory=py&branch=main#COMMIT" }
dependencies = [{ name = "six", marker = "platform_machine == 'x86_64'" }]
optional-dependencies.fast = [{ name = "kernels", marker = "extra == 'extra-3-app-gpu'" }]

[[package]]
name = "kernels"
version = "1.0+hip"
source = { registry = "https://me:hunter2@example.org/simple" }
wheels = [{ url = "https://example.org/kernels-1.0%2Bhip-cp311-cp311-linux_x86_64.whl" }]

[[package]]
name = "numpy"
version = "1.26.4"
source = PYPI

[[package]]
name = "numpy"
version = "2.2.0"
source = PYPI

[[package]]
name = "pytest"
version = "8.0.0"
source = PYPI

[[package]]
name = "six"
version = "1.16.0"
source = PYPI
"#;

#[test]
fn a_uv_lock_gives_the_pins_of_the_target_s_fork() {
    let project = with_arm_site();
    let lock = UV_LOCK.replace("PYPI", "{ registry = 'https://pypi.example/simple' }");
    project.write("uv.lock", lock.replace("COMMIT", COMMIT));
    let tool = format!(
        "[pypi]\ntool = {{ git = 'https://example.org/tool', rev = '{COMMIT}', \
         subdirectory = 'py', extras = ['fast'] }}\n"
    );

    import(&project, "uv.lock")
        .has(&format!("{tool}numpy = '==2.2.0'\nsix = '==1.16.0'"))
        .has("smoke.imports = ['numpy']")
        .lacks("[index")
        .notes("left out `dev`");
    let arguments = "uv.lock --python 3.10 --site site/arm.toml --with gpu --with dev,empty";
    import(&project, arguments)
        .has(&format!(
            "{tool}numpy = '==1.26.4'\npytest = '==8.0.0'\n\
             kernels = {{ version = '==1.0+hip', index = 'example' }}"
        ))
        .lacks("hunter2")
        .notes("`kernels`: the lock has no file of it for Python 3.10 on aarch64");

    init(&project, "uv.lock --with cpu,gpu")
        .exits(2)
        .says("`cpu` and `gpu` conflict");
    init(&project, "uv.lock --python 3.9")
        .exits(2)
        .says("not for Python 3.9")
        .says("uv.lock:3");
}

const PYLOCK: &str = r#"
lock-version = "1.0"
environments = ["platform_machine == 'x86_64'"]
extras = ["Big_Data"]
default-groups = ["main"]

[[packages]]
name = "numpy"
version = "2.2.0"
marker = "'main' in dependency_groups"
wheels = [{ url = "https://example.org/p/00/11/DIGEST60/numpy-2.2.0-cp313-cp313-manylinux1_x86_64.whl" }]

[[packages]]
name = "fast"
version = "1.0"
marker = "'big-data' in extras and sys_platform == 'linux'"
wheels = [
  { url = "https://example.org/fast-1.0-cp39-abi3-win_amd64.whl" },
  { url = "https://example.org/fast-1.0-cp39-abi3-linux_x86_64.whl", hashes.sha256 = "DIGEST60aaaa" },
]

[[packages]]
name = "ours"
version = "2"
index = "https://example.org/simple"

[[packages]]
name = "tool"
marker = "'big-data' not in extras"
vcs = { type = "git", url = "https://example.org/tool", commit-id = "COMMIT" }
"#;

#[test]
fn a_pylock_gives_its_pins_for_the_python_of_its_wheels() {
    let project = with_arm_site();
    let digest = "a".repeat(60);
    let lock = PYLOCK.replace("COMMIT", COMMIT);
    project.write("pylock.hpc.toml", lock.replace("DIGEST60", &digest));
    let always = "[pypi]\nnumpy = '==2.2.0'\nours = { version = '==2', index = 'example' }\n";

    import(&project, "pylock.hpc.toml")
        .has_python("3.13")
        .has(&format!(
            "{always}tool = {{ git = 'https://example.org/tool', rev = '{COMMIT}' }}"
        ));
    import(&project, "pylock.hpc.toml --with big-data").has(&format!(
        "{always}fast.url = 'https://example.org/fast-1.0-cp39-abi3-linux_x86_64.whl'\n\
         fast.sha256 = '{digest}aaaa'"
    ));
    init(&project, "pylock.hpc.toml --site site/arm.toml")
        .exits(2)
        .says("on aarch64 Linux")
        .says("pylock.hpc.toml:3");
}

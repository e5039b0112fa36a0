//! `pyproject.toml`, with the tables of each tool.

use super::{import, init, with_arm_site};
use crate::support::Project;

const STANDARD: &str = r#"
[build-system]
requires = ["flit-core"]

[project]
name = "My_Solver"
requires-python = ">=3.12"
dependencies = ["numpy>=2", "tomli; python_version < '3.11'"]

[project.optional-dependencies]
mpi = ["mpi4py"]
all = ["my-solver[mpi]", "numpy<3"]

[dependency-groups]
test = ["pytest"]
dev = [{ include-group = "test" }, { include-group = "dev" }]
"#;

#[test]
fn a_project_brings_its_requirements_and_itself() {
    let project = Project::new();
    project.write("pyproject.toml", STANDARD);
    import(&project, "pyproject.toml")
        .has("pypi.numpy = '>=2'")
        .has_python("3.12")
        .notes("left out the project `My_Solver`")
        .notes("left out `all` and `mpi`: `init --with NAME` imports an extra");

    project
        .write("src/my_solver/__init__.py", "")
        .write(".python-version", "3.13\n");
    import(&project, "pyproject.toml --with all --group dev")
        .has("pypi = { numpy = '>=2,<3', mpi4py = '*', pytest = '*', my-solver.path = '.' }")
        .has("smoke.imports = ['mpi4py', 'my_solver', 'numpy']")
        .has_python("3.13")
        .lacks("left out");
    import(&project, "pyproject.toml --python 3.10").notes("asks for Python `>=3.12`");

    project.write("pyproject.toml", STANDARD.replace("flit-core", "hatch-vcs"));
    import(&project, "pyproject.toml").notes("it takes its version from git");

    project
        .write(".git/HEAD", "")
        .write("environments/README", "");
    project.run("init --from pyproject.toml").exits(0);
    let manifest = project.read("environments/My_Solver.toml");
    assert!(manifest.contains("my-solver = { path = \"..\" }"));
}

#[test]
fn dynamic_requirements_are_read_from_their_files() {
    let project = Project::new();
    project.write("base.txt", "six\n").write(
        "pyproject.toml",
        "[project]\nname = 'a'\ndynamic = ['dependencies']\n[tool.setuptools.dynamic]\n\
         dependencies.file = ['base.txt']\noptional-dependencies.mpi.file = 'mpi.txt'",
    );
    import(&project, "pyproject.toml --with mpi")
        .has("pypi.six = '*'")
        .notes("left out the requirements in `mpi.txt`");

    project.write("pyproject.toml", "project.dynamic = ['dependencies']");
    import(&project, "pyproject.toml").notes("known only to its build backend");
}

const UV: &str = r#"
[project]
name = "top"
dependencies = ["core", "fast>=1", "six<1.10"]
optional-dependencies = { cpu = ["torch"], amd = ["torch"] }

[tool.uv]
workspace.members = ["packages/*"]
constraint-dependencies = ["fast<2"]
override-dependencies = ["six==1.17.0"]
no-binary-package = ["fast", "absent"]
extra-build-variables.fast = { MPI = "ON" }
exclude-newer = "2025-01-01"
index = [
  { name = "cpu", url = "https://example.org/cpu", explicit = true },
  { name = "amd", url = "https://example.org/amd", explicit = true, format = "flat" },
]

[tool.uv.sources]
core = { workspace = true }
tool = { git = "https://example.org/tool", branch = "next" }
torch = [
  { index = "cpu", extra = "cpu" },
  { index = "amd", extra = "amd", marker = "platform_machine == 'x86_64'" },
]
"#;

#[test]
fn uv_s_sources_follow_the_extra_the_processor_and_the_workspace() {
    let project = with_arm_site();
    project
        .write("pyproject.toml", UV)
        .write("packages/a/core.py", "")
        .write(
            "packages/a/pyproject.toml",
            "project = { name = 'core', dependencies = ['tool', 'idna'] }",
        );
    let expected = "index.amd = { url = 'https://example.org/amd', flat = true }\n[pypi]\n\
                    core.path = 'packages/a'\nsix = '==1.17.0'\ntorch.index = 'amd'\n\
                    tool = { git = 'https://example.org/tool', branch = 'next' }\n\
                    fast = { version = '>=1,<2', build = 'source', env.MPI = 'ON' }";
    import(&project, "pyproject.toml --with amd")
        .has(expected)
        .notes("cannot override `six`")
        .notes("left out `tool.uv.exclude-newer`");
    import(&project, "pyproject.toml --with amd --site site/arm.toml").lacks("[index");

    let member = import(&project, "packages/a/pyproject.toml");
    assert_eq!(member.manifest["pypi"]["tool"]["branch"], "next".into());
}

const POETRY: &str = r#"
[tool.poetry]
name = "ours"
package-mode = false
source = [{ name = "vendor", url = "https://example.org/simple", priority = "explicit" }]
extras.mpi = ["mpi4py"]
group.docs.dependencies.sphinx = "*"

[tool.poetry.dependencies]
python = "~3.9 || ~3.10"
a = "^1.2.3"
b = "^0.0.3"
c = "~1.2"
d = ">= 1, != 1.5 <2"
e = { version = "1.*", source = "vendor", extras = ["x"] }
f = [{ version = "1.0", python = "<3.10" }, { version = "2.0", python = "^3.10" }]
g = { version = "*", platform = "darwin" }
h = "^1 || ^3"
mpi4py = { version = "^0.4", optional = true }
"#;

#[test]
fn poetry_s_ranges_are_translated() {
    let project = Project::new();
    project.write("pyproject.toml", POETRY);
    let expected = "[pypi]\na = '>=1.2.3,<2'\nb = '>=0.0.3,<0.0.4'\nc = '>=1.2,<1.3'\n\
                    d = '>=1,!=1.5,<2'\nf = '==2.0'\nh = '>=3,<4'\n\
                    e = { version = '==1.*', index = 'vendor', extras = ['x'] }\n";
    import(&project, "pyproject.toml")
        .has(expected)
        .has_python("3.10")
        .notes("kept only the last of the ranges for `h`");
    import(&project, "pyproject.toml --with mpi,docs")
        .has(&format!("{expected}mpi4py = '>=0.4,<0.5'\nsphinx = '*'"));
}

#[test]
fn pixi_s_tables_take_packages_from_conda_instead() {
    let project = Project::new();
    let pixi = "[tool.pixi]\nworkspace.channels = ['conda-forge']\nenvironments.big = ['mpi']\n\
                dependencies = { numpy = '2.*', python = '>=3.13' }";
    project.write("pyproject.toml", format!("{STANDARD}{pixi}"));
    import(&project, "pyproject.toml --environment big")
        .has("conda.numpy = '2.*'\npypi.mpi4py = '*'")
        .has_python("3.13");
}

#[test]
fn extras_that_uv_keeps_apart_are_refused_together() {
    let project = Project::new();
    let text = "[project]\nname = 'a'\noptional-dependencies = { cpu = [], gpu = [] }\n\
                [tool.uv]\nconflicts = [[{ extra = 'cpu' }, { extra = 'gpu' }]]\n";
    project.write("pyproject.toml", text);
    import(&project, "pyproject.toml --with gpu");
    let refused = init(&project, "pyproject.toml --with gpu,cpu").exits(2);
    refused.says("`cpu` and `gpu` conflict");
}

"""A build backend that needs nothing installed, and runs `setup.py` for each hook as setuptools does.

That file sets `name`, and may set `version`, `requires`, `build_requires` and `seen`, which the package's module holds
as `SEEN`. It can read `config`, and `building`, which is true only when a wheel is being built.
"""

from __future__ import annotations

import tempfile
import zipfile
from pathlib import Path
from typing import Any


def run_setup(config: object, building: bool = False) -> dict[str, Any]:
    setup = dict(version="1", requires=[], build_requires=[], seen=None, config=config, building=building)
    exec(Path("setup.py").read_text(), setup)
    return setup


def write_metadata(directory: str, setup: dict[str, Any]) -> Path:
    info = Path(directory, "{name}-{version}.dist-info".format_map(setup))
    info.mkdir()
    lines = ["Metadata-Version: 2.1", "Name: {name}".format_map(setup), "Version: {version}".format_map(setup)]
    lines += [f"Requires-Dist: {line}" for line in setup["requires"]]
    (info / "METADATA").write_text("\n".join(lines) + "\n")
    return info


def get_requires_for_build_wheel(config: object = None) -> Any:
    return run_setup(config)["build_requires"]


def prepare_metadata_for_build_wheel(directory: str, config: object = None) -> str:
    return write_metadata(directory, run_setup(config)).name


def build_wheel(directory: str, config: object = None, metadata_directory: object = None) -> str:
    setup = run_setup(config, building=True)
    info = write_metadata(tempfile.mkdtemp(), setup)
    name = info.name.replace(".dist-info", "-py3-none-any.whl")
    with zipfile.ZipFile(Path(directory, name), "w") as wheel:
        wheel.writestr(zipfile.ZipInfo("{name}.py".format_map(setup)), "SEEN = {seen!r}\n".format_map(setup))
        wheel.writestr(zipfile.ZipInfo(f"{info.name}/METADATA"), (info / "METADATA").read_text())
    return name

"""Calls one hook of the build backend of the project in the working directory (PEP 517).

Its argument is a JSON file with `hook`, `backend`, `backend-path` and `config-settings`. The answer is the file
`answer` beside that, and a wheel is built there too.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import zipfile
from pathlib import Path
from typing import Any


def load(spec: str, search_path: list[str]) -> Any:
    sys.path[:0] = [os.path.abspath(directory) for directory in search_path]
    module, _, attributes = spec.partition(":")
    backend = importlib.import_module(module)
    for name in filter(None, attributes.split(".")):
        backend = getattr(backend, name)
    return backend


def requirements(backend: Any, _: Path, settings: Any) -> bytes:
    """What the backend needs beyond `build-system.requires`, one on each line."""
    hook = getattr(backend, "get_requires_for_build_wheel", None)
    return "\n".join(hook(settings) if hook else []).encode()


def wheel(backend: Any, directory: Path, settings: Any) -> bytes:
    """The name of the wheel."""
    return os.fsencode(backend.build_wheel(str(directory), settings))


def metadata(backend: Any, directory: Path, settings: Any) -> bytes:
    hook = getattr(backend, "prepare_metadata_for_build_wheel", None)
    if hook:
        return Path(directory, hook(str(directory), settings), "METADATA").read_bytes()
    with zipfile.ZipFile(directory / backend.build_wheel(str(directory), settings)) as built:
        names = [name for name in built.namelist() if name.endswith(".dist-info/METADATA")]
        return built.read(min(names, key=lambda name: name.count("/")))


def main() -> None:
    path = Path(sys.argv.pop())
    request = json.loads(path.read_text())
    # The programs of the build requirements come first, whatever activation has done to `PATH`.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])

    backend = load(request["backend"], request["backend-path"])
    hook = {"requirements": requirements, "metadata": metadata, "wheel": wheel}[request["hook"]]
    answer = hook(backend, path.parent, request["config-settings"])
    path.with_name("answer").write_bytes(answer)


if __name__ == "__main__":
    main()

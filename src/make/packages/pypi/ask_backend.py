"""Asks the build backend of the project in the working folder one question (PEP 517).

Arguments: the question, a folder for the answer, the backend, and its search path.
The answer is the file `answer` in that folder.
"""

from __future__ import annotations

import importlib
import os
import sys
import zipfile
from pathlib import Path
from typing import Any


def load(spec: str, search_path: list[str]) -> Any:
    sys.path[:0] = [os.path.abspath(folder) for folder in search_path]
    module, _, attributes = spec.partition(":")
    backend = importlib.import_module(module)
    for name in filter(None, attributes.split(".")):
        backend = getattr(backend, name)
    return backend


def requirements(backend: Any) -> bytes:
    """What the backend needs beyond `build-system.requires`, one on each line."""
    hook = getattr(backend, "get_requires_for_build_wheel", None)
    return "\n".join(hook() if hook else []).encode()


def metadata(backend: Any, folder: Path) -> bytes:
    hook = getattr(backend, "prepare_metadata_for_build_wheel", None)
    if hook:
        return Path(folder, hook(str(folder)), "METADATA").read_bytes()
    with zipfile.ZipFile(folder / backend.build_wheel(str(folder))) as wheel:
        names = [name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")]
        return wheel.read(min(names, key=lambda name: name.count("/")))


def main() -> None:
    question, folder, spec, *search_path = sys.argv[1:]
    del sys.argv[1:]
    backend = load(spec, search_path)
    answer = requirements(backend) if question == "requirements" else metadata(backend, Path(folder))
    Path(folder, "answer").write_bytes(answer)


if __name__ == "__main__":
    main()

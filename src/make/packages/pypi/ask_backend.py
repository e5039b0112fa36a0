"""Asks the build backend of the project in the working directory one question (PEP 517).

Arguments: the question, a directory for the answer, the backend, and its search path.
The answer is the file `answer` in that directory.
"""

from __future__ import annotations

import importlib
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


def requirements(backend: Any) -> bytes:
    """What the backend needs beyond `build-system.requires`, one on each line."""
    hook = getattr(backend, "get_requires_for_build_wheel", None)
    return "\n".join(hook() if hook else []).encode()


def metadata(backend: Any, directory: Path) -> bytes:
    hook = getattr(backend, "prepare_metadata_for_build_wheel", None)
    if hook:
        return Path(directory, hook(str(directory)), "METADATA").read_bytes()
    with zipfile.ZipFile(directory / backend.build_wheel(str(directory))) as wheel:
        names = [name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")]
        return wheel.read(min(names, key=lambda name: name.count("/")))


def main() -> None:
    question, directory, spec, *search_path = sys.argv[1:]
    del sys.argv[1:]
    backend = load(spec, search_path)
    out = Path(directory)
    answer = requirements(backend) if question == "requirements" else metadata(backend, out)
    (out / "answer").write_bytes(answer)


if __name__ == "__main__":
    main()

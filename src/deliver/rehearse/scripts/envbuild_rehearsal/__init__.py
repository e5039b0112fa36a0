"""Takes a program up to its first kernel launch with no GPU.

Each run-time compiler has an adapter in this package, whose `attach(module)` is called once the
program has imported that compiler. The adapter makes the compiler work for `gpu()`, passes the
compiled code to `keep`, and calls `stop` in place of a launch.
"""

from __future__ import annotations

import importlib
import importlib.abc
import os
import sys
import tempfile
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, Sequence

# The adapter for each compiler's module.
ADAPTERS = {"harmonize": "harmonize", "numba.hip": "numba_hip"}

# envbuild creates this directory for one rehearsal, and reads it afterwards.
FOLDER = Path(__file__).parents[2]

# The exit code after a stop. It is not zero, so that a shell's `&&` or an MPI launcher ends the
# rest of the command too.
STOPPED = 86


def gpu() -> str:
    return (FOLDER / "gpu").read_text()


def keep(name: str, code: bytes) -> None:
    """Hands envbuild a code object or a library, whose architecture it verifies."""
    # Other ranks write files of the same name, and this rank may be killed while it writes.
    own = Path(tempfile.mkdtemp(dir=FOLDER / "made"))
    (own / ".partial").write_bytes(code)
    (own / ".partial").rename(own / name)


def stop() -> NoReturn:
    """Ends the process at once, since the program might catch an exception and carry on."""
    (FOLDER / "stopped").touch()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(STOPPED)


class Attaching:
    """Wraps a module's own loader, and attaches the adapter once the module has run."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        adapter = ADAPTERS[module.__name__]
        self.loader.exec_module(module)
        importlib.import_module(f"{__name__}.{adapter}").attach(module)


class Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in ADAPTERS:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = Attaching(spec.loader)
        return spec  # type: ignore[no-any-return]


def start() -> None:
    sys.meta_path.insert(0, Finder())

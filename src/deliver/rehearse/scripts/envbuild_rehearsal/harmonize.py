"""The rehearsal's adapter for harmonize.

harmonize compiles a whole program into one library through `hipcc`, and launches nothing until it
has loaded that library. The rehearsal therefore stops right after the load.
"""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import Any

from . import FOLDER, gpu, keep, stop


def attach(harmonize: Any) -> None:
    # harmonize names no architecture, and with no visible GPU hipcc would assume gfx906.
    os.environ["HCC_AMDGPU_TARGET"] = gpu()
    specs = harmonize.RuntimeSpec
    # The cache starts empty, so that everything is compiled. It is also temporary, so that no later
    # job in the working directory gets code for another GPU.
    specs.cache_path = f"{FOLDER}/harmonize/"
    construct, load = specs.__init__, specs.load_specs

    def construct_for_amd(*arguments: object, **named: object) -> None:
        # harmonize hides a failure of this import, and falls back to CUDA.
        importlib.import_module("numba.hip")
        construct(*arguments, **named)

    def load_and_stop() -> None:
        load()
        keep("harmonize.so", Path(specs.cache_path, "harmonize.so").read_bytes())
        stop()

    specs.__init__ = construct_for_amd
    specs.load_specs = staticmethod(load_and_stop)

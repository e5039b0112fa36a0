"""The `link` test: links relocatable device code into a library with hipcc, as harmonize does.

Usage: link.py ARCHITECTURE OUTPUT
"""

from __future__ import annotations

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

from outcome import report

SOURCE = """#include <hip/hip_runtime.h>
__device__ __attribute__((noinline)) float attenuation(float depth) { return 1.0f / (1.0f + depth); }
extern "C" __global__ void attenuate(float *flux) { flux[threadIdx.x] *= attenuation(flux[0]); }
"""


def loaded_runtime() -> str:
    ctypes.CDLL("libamdhip64.so")
    lines = Path("/proc/self/maps").read_text().splitlines()
    return next(line.split(maxsplit=5)[5] for line in lines if "/libamdhip64.so" in line)


def check_one_rocm() -> None:
    """Fails unless `hipcc`, `ROCM_PATH` and the loaded runtime all belong to the same ROCm.

    harmonize finds ROCm through `hipcc`, other tools through `ROCM_PATH`, and the dynamic loader
    through neither, so the three can disagree.
    """
    rocm = Path(os.environ["ROCM_PATH"]).resolve()
    for what, path in [("`hipcc` on PATH", shutil.which("hipcc") or "missing"), ("HIP runtime", loaded_runtime())]:
        if rocm not in Path(path).resolve().parents and rocm not in Path(path).parent.resolve().parents:
            report(failure=f"`ROCM_PATH` is `{rocm}`, but the {what} is `{path}`")
            sys.exit(1)


def main() -> None:
    check_one_rocm()
    Path("kernel.hip").write_text(SOURCE)
    # With no visible GPU and no architecture given, hipcc would silently compile for gfx906.
    hipcc = ["hipcc", f"--offload-arch={sys.argv[1]}", "-fPIC", "-fgpu-rdc"]
    # This compiles to an object file, because from ROCm 6.2 on, linking the host's code as bitcode
    # loses `__hip_gpubin_handle`.
    compile_step = ["-c", "-x", "hip", "kernel.hip", "-o", "kernel.o"]
    for step in (compile_step, ["-shared", "--hip-link", "kernel.o", "-o", sys.argv[2]]):
        print(*hipcc, *step, flush=True)
        if status := subprocess.run(hipcc + step, check=False).returncode:
            sys.exit(f"hipcc failed with status {status}")


if __name__ == "__main__":
    main()

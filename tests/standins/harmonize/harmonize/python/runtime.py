"""Links one library with the `hipcc` on the path, unless the one in the cache is newer than this file."""

import ctypes
import os
import subprocess


class RuntimeSpec:
    cache_path = "__harmonize_cache__/"

    def __init__(self, *flags):
        library = f"{self.cache_path}harmonize.so"
        os.makedirs(self.cache_path, exist_ok=True)
        if not os.path.exists(library) or os.path.getmtime(__file__) > os.path.getmtime(library):
            print("compiling", flush=True)
            subprocess.run(["hipcc", *flags, "-o", library], check=True)

    @staticmethod
    def load_specs():
        ctypes.CDLL(os.path.abspath(f"{RuntimeSpec.cache_path}harmonize.so"))

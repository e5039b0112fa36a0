#!/usr/bin/env python3
"""Builds an image of a million files and one of 100 GB, and tests one of many modules, from made-up wheels.

Usage: bench/large.py PROGRAM
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

PARTS = 23
PART_MEBIBYTES = 4200


def finish_wheel(path: Path, name: str) -> str:
    """Adds the metadata, and returns the wheel's line in a manifest."""
    with zipfile.ZipFile(path, "a") as wheel:
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    return f"{name}.path = '{path.name}'\n"


def many_files(folder: Path) -> str:
    path = folder / "many-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for number in range(1_000_000):
            wheel.writestr(f"many/{number // 1000}/{number}.txt", str(number))
    return finish_wheel(path, "many")


def many_modules(folder: Path, count: int) -> str:
    path = folder / "modules-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for number in range(count):
            wheel.writestr(f"modules/m{number}.py", f"NUMBER = {number}\n")
    return finish_wheel(path, "modules")


def many_bytes(folder: Path) -> str:
    """Each wheel has one file of over 4 GiB, which compresses to almost nothing."""
    template = folder / "template"
    with zipfile.ZipFile(template, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:  # noqa: SIM117
        with wheel.open("partNN/data", "w", force_zip64=True) as member:
            for number in range(PART_MEBIBYTES):
                member.write(number.to_bytes(8, "little") + b"x" * ((1 << 20) - 8))
    lines = ""
    for name in (f"part{number:02}" for number in range(PARTS)):
        path = folder / f"{name}-1-py3-none-any.whl"
        path.write_bytes(template.read_bytes().replace(b"partNN", name.encode()))
        lines += finish_wheel(path, name)
    return lines


def build(program: str, folder: Path, name: str, entries: str) -> None:
    start = "environment.python = '3.11.8'\ntarget.compressors = 'zstd'\n[pypi]\n"
    (folder / f"{name}.toml").write_text(start + entries)
    flags = [name, "-q", "--json", f"--cache-dir={folder}/cache"]
    for command in ("lock", "fetch"):
        subprocess.run([program, command, *flags], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    began = time.monotonic()
    built = json.loads(subprocess.check_output([program, "build", *flags], cwd=folder))
    seconds = time.monotonic() - began
    print(f"{name}: {built['files']} files, an image of {built['size'] // 10**6} MB, {seconds:.0f} s")
    subprocess.run([program, "verify", *flags], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def smoke(program: str, folder: Path, name: str) -> None:
    began = time.monotonic()
    subprocess.run([program, "smoke", name, "-q", f"--cache-dir={folder}/cache"], cwd=folder, check=True)
    print(f"{name}: smoke takes {time.monotonic() - began:.1f} s")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    program = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (20_000, 200_000):
            build(program, folder, f"modules-{count}", many_modules(folder, count))
            smoke(program, folder, f"modules-{count}")
        build(program, folder, "files", many_files(folder))
        build(program, folder, "bytes", many_bytes(folder))


if __name__ == "__main__":
    main()

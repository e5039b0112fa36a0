#!/usr/bin/env python3
"""Measures a release build of envbuild against its fastest peer, and prints medians and ratios.

The peer is `pixi install --frozen`, then `compileall`, then `mksquashfs`. The two take turns within each round.
It needs cargo, micromamba and Debian's `docker-registry`, and works in `target/bench`.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import shutil
import socket
import statistics
import subprocess
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

BENCH = Path(__file__).resolve().parent
WORK = BENCH.parent / "target" / "bench"
ENVBUILD = str(BENCH.parent / "target" / "release" / "envbuild")
PREFIX = WORK / "peer" / ".pixi" / "envs" / "default"
LEVELS = {"zstd": "3", "gzip": "6"}
# The small package that changes.
RELEASES = ["1.16.0", "1.17.0"]
IMPORTS = "import numba, scipy.linalg, h5py"

samples: dict[str, list[float]] = defaultdict(list)


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def envbuild(*arguments: str) -> str:
    return run(ENVBUILD, "-q", *arguments)


def pixi(*arguments: str) -> None:
    done = subprocess.run(["pixi", *arguments, "--manifest-path", "peer/pixi.toml"], capture_output=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr.decode())


@contextmanager
def timed(name: str) -> Iterator[None]:
    os.sync()
    start = time.perf_counter()
    yield
    samples[name].append(time.perf_counter() - start)


def remove(*paths: str | Path) -> None:
    for path in filter(os.path.exists, paths):
        run("chmod", "-R", "u+w", path)
        run("rm", "-rf", path)


def evict(path: str) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def choose(compressor: str, release: str, more: str = "") -> None:
    manifest = f"extends = 'workload.toml'\nenvironment.version = '{release}'\n"
    manifest += f"target.compressors = '{compressor}'\npypi.six = '{release}'\n{more}"
    Path("env.toml").write_text(manifest)
    envbuild("lock", "env")


def keep_only_archives() -> None:
    remove("cache/packs", "cache/memos", "local", "images")


def set_up() -> None:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=BENCH.parent, check=True)
    (WORK / "peer").mkdir(parents=True, exist_ok=True)
    os.chdir(WORK)
    if not Path("peers/bin/pixi").exists():
        packages = ["pixi", "squashfs-tools"]
        run("micromamba", "create", "-yqp", WORK / "peers", "--override-channels", "-c", "conda-forge", *packages)
    os.environ["PATH"] = f"{WORK}/peers/bin:{os.environ['PATH']}"
    folders = {"ENVBUILD_CACHE_DIR": "cache", "ENVBUILD_LOCAL_DIR": "local", "PIXI_CACHE_DIR": "peer/cache"}
    os.environ.update({name: str(WORK / folder) for name, folder in folders.items()})
    shutil.copy(BENCH / "workload.toml", ".")
    shutil.copy(BENCH / "pixi.toml", "peer")
    # pixi would fetch a table of conda's names for PyPI's from a host of its own.
    Path("peer/names.json").write_text("{}")
    pixi("install")
    for release in RELEASES:
        choose("zstd", release)
        envbuild("fetch")


def one_round() -> None:
    remove(PREFIX)
    with timed("peer install"):
        pixi("install", "--frozen")
        compileall = ["-m", "compileall", "-qq", "-f", "-j0", "--invalidation-mode", "unchecked-hash"]
        # Some shipped files do not compile.
        subprocess.run([PREFIX / "bin/python", "-W", "ignore", *compileall, PREFIX / "lib"], check=False)
    for compressor, level in LEVELS.items():
        remove("peer.sqfs")
        with timed(f"peer repack {compressor}"):
            run("mksquashfs", PREFIX, "peer.sqfs", "-comp", compressor, "-Xcompression-level", level, "-no-progress")
        samples[f"peer build {compressor}"].append(
            samples["peer install"][-1] + samples[f"peer repack {compressor}"][-1]
        )
        samples[f"peer size {compressor}"].append(os.path.getsize("peer.sqfs") / 1e6)

        choose(compressor, RELEASES[0])
        keep_only_archives()
        with timed(f"build {compressor}"):
            envbuild("build")
        shutil.copy("images/env.sqfs", "earlier.sqfs")
        choose(compressor, RELEASES[1])
        with timed(f"rebuild {compressor}"):
            image = envbuild("build")
        samples[f"size {compressor}"].append(os.path.getsize(image) / 1e6)
        with timed(f"floor {compressor}"), open(image, "rb") as source, open("copy", "wb") as copy:
            digest = hashlib.sha256()
            while block := source.read(1 << 20):
                digest.update(block)
                copy.write(block)
            os.fsync(copy.fileno())
        remove("copy")
        build_with_reuse(compressor, image)


def build_with_reuse(compressor: str, clean_image: str) -> None:
    """The cache has nothing, so the changed package and uv are downloaded while the clock runs."""
    empty = [f"ENVBUILD_CACHE_DIR={WORK}/empty/cache", f"ENVBUILD_LOCAL_DIR={WORK}/empty/local"]
    with timed(f"reuse {compressor}"):
        run("env", *empty, ENVBUILD, "-q", "build", "--reuse", "earlier.sqfs", "-o", "empty/env.sqfs")
    run("cmp", "empty/env.sqfs", clean_image)
    remove("empty", "earlier.sqfs")


@contextmanager
def registry() -> Iterator[str]:
    """Gives the address of a registry on loopback, which logs to `registry/log`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    remove("registry")
    os.mkdir("registry")
    storage = f"storage: {{filesystem: {{rootdirectory: {WORK}/registry}}}}"
    Path("registry/config.yml").write_text(f"version: 0.1\n{storage}\nhttp: {{addr: '127.0.0.1:{port}'}}\n")
    with open("registry/log", "w") as log:
        server = subprocess.Popen(["docker-registry", "serve", "registry/config.yml"], stdout=log, stderr=log)
    try:
        yield f"oci://127.0.0.1:{port}"
    finally:
        server.kill()
        remove("registry")


def bytes_served() -> int:
    return sum(map(int, re.findall(r"http\.response\.written=(\d+)", Path("registry/log").read_text())))


def pull_both_releases() -> None:
    """The second pull finds the first beside its output. The registry counts the bytes."""
    with registry() as address:
        for release in RELEASES:
            choose("zstd", release)
            envbuild("up", "env")
            envbuild("publish", "env", "--to", address)
        for name, release in zip(["first pull", "second pull"], RELEASES):
            before = bytes_served()
            envbuild("pull", f"{address}/env:{release}", "-o", f"registry/env-{release}.sqfs")
            samples[name].append((bytes_served() - before) / 1e6)


def bisect_forty_changes() -> None:
    """Counts the runs of the command, for a culprit at each of several places."""
    names = [f"part{number:02}" for number in range(40)]
    remove("bisect")
    os.makedirs("bisect/index")
    for version in ("1", "2"):
        for name in names:
            with zipfile.ZipFile(f"bisect/index/{name}-{version}-py3-none-any.whl", "w") as wheel:
                wheel.writestr(f"{name}.py", f"VERSION = {version}\n")
                metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
                wheel.writestr(f"{name}-{version}.dist-info/METADATA", metadata)
        index = f"index.own = {{ url = 'file://{WORK}/bisect/index', flat = true, packages = ['part*'] }}\n"
        pins = "".join(f"pypi.{name} = '{version}'\n" for name in names)
        Path(f"bisect/{version}.toml").write_text(f"environment.python = '3.11'\n{index}{pins}")
        envbuild("lock", f"bisect/{version}.toml")
    for culprit in names[::13]:
        remove("bisect/runs")
        script = f"echo >> bisect/runs; python -c 'import {culprit}; exit({culprit}.VERSION - 1)'"
        found = envbuild("bisect", "bisect/1.toml", "bisect/2.toml", "--", "sh", "-c", script)
        if found.split() != ["Changed", culprit, "1", "->", "2"]:
            raise SystemExit(f"bisect has found `{found}` in place of {culprit}")
        samples["trials"].append(len(Path("bisect/runs").read_text()) - 2)
    samples["trials"] = [max(samples["trials"])]


def quick_round(mount: str) -> None:
    for command in ("build", "lock", "check"):
        with timed(f"unchanged {command}"):
            envbuild(command, "env")
    remove("peer/pixi.lock", "lockfiles/workload.lock")
    with timed("peer lock"):
        pixi("lock")
    with timed("solve"):
        envbuild("lock", "workload")
    with timed("run"):
        envbuild("run", "env", "--", "true")
    for name, prefix in [("import", mount), ("peer import", str(PREFIX))]:
        for _ in range(2):
            run(f"{prefix}/bin/python", "-c", IMPORTS)
        with timed(name):
            run(f"{prefix}/bin/python", "-c", IMPORTS)
    with timed("audit"):
        envbuild("audit", "images/env.sqfs")
    # `audit` keeps nothing between runs, so the kernel's cache of the image is all that there is to empty.
    evict("images/env.sqfs")
    with timed("cold audit"):
        envbuild("audit", "images/env.sqfs")


def has_started(child: int) -> bool:
    """Until a child starts its own program, it shows all of envbuild's memory as its own."""
    with suppress(OSError):
        return not os.path.samefile(f"/proc/{child}/exe", ENVBUILD)
    return False


def resident(process: int) -> int:
    """In kB, with its descendants. Shared pages count once."""
    with suppress(OSError, IndexError):
        own = int(Path(f"/proc/{process}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        lists = Path(f"/proc/{process}/task").glob("*/children")
        children = [int(child) for listed in lists for child in listed.read_text().split()]
        return own + sum(resident(child) for child in children if has_started(child))
    return 0


def watch_build(name: str) -> None:
    envbuild("fetch", "env")
    keep_only_archives()
    peak = 0
    with timed(f"{name} time"):
        build = subprocess.Popen([ENVBUILD, "-q", "build", "env"], stdout=subprocess.DEVNULL)
        while build.poll() is None:
            peak = max(peak, resident(build.pid))
            time.sleep(0.05)
    if build.returncode:
        raise SystemExit("the build failed")
    samples[f"{name} memory"].append(peak / 1000)


def ten_times() -> None:
    """Adds wheels with copies of the workload's files of over 1 MB, until there are ten times the bytes."""
    more = ""
    sizes = {path: path.stat().st_size for path in PREFIX.rglob("*") if path.is_file() and not path.is_symlink()}
    files = [path for path, size in sizes.items() if size > 1e6 and path.suffix not in (".py", ".pyc")]
    copies = round(9 * sum(sizes.values()) / sum(sizes[path] for path in files))
    for name in (f"copy{number}" for number in range(copies)):
        with zipfile.ZipFile(f"{name}-1-py3-none-any.whl", "w", strict_timestamps=False) as wheel:
            wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
            for path in files:
                # With this folder's name the audit passes over the copied libraries, which could not load.
                wheel.write(path, f"{name}/stubs/{path.relative_to(PREFIX)}")
        more += f"pypi.{name}.path = '{wheel.filename}'\n"
    choose("zstd", RELEASES[0], more)
    watch_build("tenfold")
    remove(*Path().glob("copy*.whl"), "cache", "images")


def show(title: str, own: str, other: str = "", unit: str = "s") -> None:
    if own in samples:
        ours, theirs = (statistics.median(samples.get(name, [0])) for name in (own, other))
        against = f"{theirs:10.3f} {unit:<2} {ours / theirs:6.3f}" if theirs else ""
        print(f"{title:<44}{ours:10.3f} {unit:<2}{against}")


def report() -> None:
    print(f"{'':<44}{'envbuild':>13}{'against':>13}  ratio")
    for compressor in LEVELS:
        show(f"Rebuild, {compressor}, against the peer's repack", f"rebuild {compressor}", f"peer repack {compressor}")
        show(f"Rebuild, {compressor}, against the floor", f"rebuild {compressor}", f"floor {compressor}")
        show(f"First build, {compressor}", f"build {compressor}", f"peer build {compressor}")
        show(f"Empty cache and `--reuse`, {compressor}", f"reuse {compressor}", f"peer build {compressor}")
        show(f"Image, {compressor}", f"size {compressor}", f"peer size {compressor}", "MB")
    show("A pull after one change, against the first", "second pull", "first pull", "MB")
    show("Most trials of `bisect` over 40 changes", "trials", unit="")
    for command in ("build", "lock", "check"):
        show(f"`{command}` with nothing changed", f"unchanged {command}")
    show("`lock` with warm metadata", "solve", "peer lock")
    show("`run -- true`, mounted", "run")
    show("Warm imports, against a plain folder", "import", "peer import")
    show("`audit` of the gzip image", "audit")
    show("The same, cold", "cold audit")
    show("Peak memory of a first build", "single memory", unit="MB")
    show("The same at ten times the bytes", "tenfold memory", unit="MB")
    show("Its time, against the workload's", "tenfold time", "single time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tenfold", action="store_true", help="also build ten times the bytes; it takes 30 GB of disk")
    options = parser.parse_args()
    set_up()
    for _ in range(options.rounds):
        one_round()
    mount = envbuild("mount", "env")
    try:
        for _ in range(options.rounds * 3):
            quick_round(mount)
    finally:
        envbuild("umount")
    pull_both_releases()
    bisect_forty_changes()
    choose("zstd", RELEASES[0])
    watch_build("single")
    try:
        if options.tenfold:
            ten_times()
    finally:
        report()


if __name__ == "__main__":
    main()

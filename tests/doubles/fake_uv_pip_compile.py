"""Stands in for `uv pip compile`, so that the tests can lock Python packages on a machine that has no uv.

It reads the files that envbuild writes for uv, asks the test's index, and prints pins as uv does. It is no solver: it
takes the newest release that fits the first requirement on a name, and never goes back. It refuses what it does not
know, such as extras, markers and logins. The tests of solving use the real uv.
"""

from __future__ import annotations

import io
import operator
import re
import sys
import zipfile
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.parse import urljoin
from urllib.request import urlopen

COMPARISONS = {"==": operator.eq, ">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
REQUIREMENT = re.compile(r"([a-z0-9-]+) ?((?:[=<>]+[0-9.]+,? ?)*)")


def numbers(version: str) -> list[int]:
    return [int(part) for part in (version + ".0.0").split(".")[:3]]


def fits(version: str, bounds: str) -> bool:
    pairs = re.findall(r"([=<>]+)([0-9.]+)", bounds)
    return all(COMPARISONS[sign](numbers(version), numbers(bound)) for sign, bound in pairs)


def download(url: str) -> bytes:
    with urlopen(url) as reply:
        return bytes(reply.read())


def version_of(wheel_url: str) -> str:
    return wheel_url.rpartition("/")[2].split("-")[1]


def wheels_on(indexes: list[str], name: str) -> list[str]:
    """The wheels on the first index that has a page for the name."""
    for index in indexes:
        page = f"{index}{name}/"
        try:
            text = download(page + "index.html" if index.startswith("file:") else page).decode()
        except HTTPError as error:
            if error.code != 404:
                raise
        except URLError:
            if not index.startswith("file:"):
                raise
        else:
            return [urljoin(page, link) for link in re.findall(r'href="([^"#]+\.whl)', text)]
    return []


def requirements_of(wheel_url: str) -> list[str]:
    wheel = zipfile.ZipFile(io.BytesIO(download(wheel_url)))
    (metadata,) = (name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
    return re.findall(r"^Requires-Dist: (.*)", wheel.read(metadata).decode(), re.MULTILINE)


def flag(name: str) -> str:
    (value,) = (word.partition("=")[2] for word in sys.argv if word.startswith(f"{name}="))
    return value


def main() -> None:
    if "compile" not in sys.argv:
        sys.exit("the stand-in for uv knows only `pip compile`")
    # Patterns read the two TOML files, since Python has no parser for them before 3.11.
    project = Path(sys.argv[sys.argv.index("compile") + 1]).read_text()
    settings = Path(flag("--config-file")).read_text()
    searched = "".join(table for table in settings.split("[[index]]") if "explicit = true" not in table)
    indexes = re.findall(r'^url = "(.*)"', searched, re.MULTILINE)
    (dependencies,) = re.findall(r"^dependencies = \[(.*)\]", project, re.MULTILINE)
    # What conda or a path provides comes as a wheel that holds only metadata.
    constraints = Path(flag("--constraints")).read_text()
    stubs = dict(re.findall(r"^(\S+) @ (\S+)", constraints, re.MULTILINE))

    chosen: dict[str, str] = {}
    needed_by: dict[str, list[str]] = {}
    wanted = [(line, "the-manifest (project/pyproject.toml)") for line in re.findall(r'"([^"]*)"', dependencies)]
    while wanted:
        line, parent = wanted.pop(0)
        requirement = REQUIREMENT.fullmatch(line)
        if not requirement:
            sys.exit(f"the stand-in for uv cannot read the requirement `{line}`")
        name, bounds = requirement.groups()
        decided = chosen.get(name) or stubs.get(name)
        candidates = [decided] if decided else wheels_on(indexes, name)
        fitting = [url for url in candidates if fits(version_of(url), bounds)]
        if not fitting:
            sys.exit(f"the stand-in for uv finds no release for `{line}`")
        if name not in chosen:
            chosen[name] = max(fitting, key=lambda url: numbers(version_of(url)))
            wanted += [(needed, name) for needed in requirements_of(chosen[name])]
        needed_by.setdefault(name, []).append(parent)

    for name, url in sorted(chosen.items()):
        pin = f"{name} @ {url}" if name in stubs else f"{name}=={version_of(url)}"
        print(f"{pin}  # via {', '.join(needed_by[name])}")


if __name__ == "__main__":
    main()

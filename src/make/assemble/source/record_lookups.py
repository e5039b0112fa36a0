"""Records the name of each environment variable that the Python code of a build looks up, whether or not it is set.

Every Python of the build's virtual environment imports this as it starts. The names go to the file `lookups` there.
"""

from __future__ import annotations

import os
import sys
from typing import Any, Iterator

RECORD = os.path.join(sys.prefix, "lookups")


def install() -> None:
    environ: Any = type(os.environ)
    get_item, iterate = environ.__getitem__, environ.__iter__
    recorded: set[Any] = set()
    # Copying the environment looks up every name, with the very objects that iterating over it gave.
    listed: dict[int, Any] = {}

    def noting_iterate(self: Any) -> Iterator[Any]:
        for name in iterate(self):
            listed[id(name)] = name
            yield name

    def noting_get_item(self: Any, name: Any) -> Any:
        if id(name) not in listed and isinstance(name, (str, bytes)) and name not in recorded:
            recorded.add(name)
            with open(RECORD, "ab") as record:
                record.write(os.fsencode(name) + b"\n")
        return get_item(self, name)

    environ.__getitem__, environ.__iter__ = noting_get_item, noting_iterate


install()

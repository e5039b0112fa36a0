"""Lets a built-in test tell envbuild more than an exit code can, through `report.json`.

envbuild reads the fields `skipped` and `failure`, which are reasons, and `devices`.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import NoReturn

_fields: dict[str, object] = {}


def report(**fields: object) -> None:
    _fields.update(fields)
    Path("report.json").write_text(json.dumps(_fields))


def not_run(reason: str) -> NoReturn:
    report(skipped=reason)
    sys.exit(0)

"""Byte-compiles the sources on standard input, so that the same input always gives the same bytes.

Input is a name and a source for each module, output a `.pyc` for each, all as length-prefixed records.
A source that does not compile gives an empty record. Only built-in modules are imported: others would
change reference counts, which marshal's output depends on.
"""

import _imp
import marshal
import sys
from _frozen_importlib_external import MAGIC_NUMBER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

UNCHECKED_HASH = (1).to_bytes(4, "little")
FLAG_REF = 0x80


def sized(data: bytes) -> bytes:
    return len(data).to_bytes(4, "little") + data


def set_aside(code: "CodeType", sets: "dict[bytes, frozenset[object]]") -> "CodeType":
    """Puts a mark in the place of each constant set."""
    constants = []
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            constant = set_aside(constant, sets)
        elif isinstance(constant, frozenset):
            mark = b"\0envbuild set %d\0" % len(sets)
            sets[mark] = constant
            constant = mark
        constants.append(constant)
    return code.replace(co_consts=tuple(constants))


def dump(code: "CodeType") -> bytes:
    if sys.version_info >= (3, 11):
        return marshal.dumps(code)
    # Older releases write a set in hash order, and the hash of None is its address. So sets are written
    # here, sorted, in a version of the format that has no references to upset the numbering.
    sets: dict[bytes, frozenset[object]] = {}
    data = marshal.dumps(set_aside(code, sets))
    for mark, members in sets.items():
        before, _, after = data.partition(sized(mark))
        kind = bytes([ord(">") | before[-1] & FLAG_REF])
        items = sorted(marshal.dumps(member, 2) for member in members)
        data = before[:-1] + kind + len(items).to_bytes(4, "little") + b"".join(items) + after
    return data


def compiled(name: str, source: bytes) -> bytes:
    try:
        code = compile(source, name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return b""
    digest = _imp.source_hash(int.from_bytes(MAGIC_NUMBER, "little"), source)
    return MAGIC_NUMBER + UNCHECKED_HASH + digest + dump(code)


def main() -> None:
    records = []
    while header := sys.stdin.buffer.read(4):
        records.append(sys.stdin.buffer.read(int.from_bytes(header, "little")))
    for name, source in zip(records[::2], records[1::2]):
        sys.stdout.buffer.write(sized(compiled(name.decode(), source)))


if __name__ == "__main__":
    main()

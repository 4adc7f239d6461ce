"""The envelope of packs, log segments, undo records and keys: version, body, header, checksum."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from vfs_core.errors import CorruptError, InvalidPathError, LimitError, VFSError
from vfs_core.history.compression import compress, decompress
from vfs_core.views.state import FORMAT_VERSION, require_known_format

_MAGIC = b"vfsh"
_PREFIX = struct.Struct(">4sIQ")
#: Where a frame's body starts, for reading part of it.
BODY_OFFSET = _PREFIX.size

_Value = TypeVar("_Value")


def to_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


class Frame(NamedTuple):
    version: int
    header: dict[str, Any]
    body: bytes


def frame(header: dict[str, Any], *body: bytes) -> bytes:
    prefix = _PREFIX.pack(_MAGIC, FORMAT_VERSION, sum(map(len, body)))
    parts = [prefix, *body, compress(to_json(header))]
    checksum = sha256()
    for part in parts:
        checksum.update(part)
    return b"".join([*parts, checksum.digest()])


def unframe(data: bytes, what: str) -> Frame:
    """Verify and split a frame. `what` names the file in errors."""
    if len(data) < BODY_OFFSET + 32 or sha256(memoryview(data)[:-32]).digest() != data[-32:]:
        raise damaged(what, "fails its checksum")
    version, end = header_offset(data, what)
    return Frame(version, parse_header(version, data[end:], what), data[BODY_OFFSET:end])


def header_offset(start: bytes, what: str) -> tuple[int, int]:
    """Return the version of the frame that begins with `start`, and where its header is."""
    with parsing(what):
        magic, version, length = _PREFIX.unpack_from(start)
        require(magic == _MAGIC)
    require_known_format(version)
    return version, BODY_OFFSET + length


def parse_header(version: int, rest: bytes, what: str) -> dict[str, Any]:
    with parsing(what):
        return typed(json.loads(rest[:-32] if version == 1 else decompress(rest[:-32])), dict)


def damaged(what: str, how: str) -> CorruptError:
    return CorruptError(f"the history is damaged: {what} {how}")


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turn parsing errors into `CorruptError`. A crafted file can have a valid checksum."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
        RecursionError,
        struct.error,
        AttributeError,
        OSError,
    ) as error:
        if isinstance(error, VFSError) and not isinstance(error, InvalidPathError | LimitError):
            raise
        raise damaged(what, "is malformed") from None


def require(condition: object) -> None:
    if not condition:
        raise ValueError


def typed(value: object, kind: type[_Value]) -> _Value:
    if type(value) is not kind:
        raise TypeError
    return value


def optional(value: object, kind: type[_Value]) -> _Value | None:
    return None if value is None else typed(value, kind)


def natural(value: object) -> int:
    number = typed(value, int)
    require(0 <= number < 2**63)
    return number

"""The format of log segments, undo records and keys: version, body, JSON header and checksum."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, TypeVar

from vfs_core.errors import CorruptError, InvalidPathError, LimitError, VFSError
from vfs_core.views.state import FORMAT_VERSION, require_known_format

_MAGIC = b"vfsh"
_PREFIX = struct.Struct(">4sIQ")
#: Where a frame's body starts, for reading part of it.
BODY_OFFSET = _PREFIX.size

_Value = TypeVar("_Value")


def to_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def frame(header: dict[str, Any], *body: bytes) -> bytes:
    prefix = _PREFIX.pack(_MAGIC, FORMAT_VERSION, sum(map(len, body)))
    content = b"".join((prefix, *body, to_json(header)))
    return content + sha256(content).digest()


def unframe(data: bytes, what: str) -> tuple[dict[str, Any], bytes]:
    """Verify a frame, and return its header and body. `what` names the file in errors."""
    if len(data) < BODY_OFFSET + 32 or sha256(memoryview(data)[:-32]).digest() != data[-32:]:
        raise damaged(what, "fails its checksum")
    magic, version, length = _PREFIX.unpack_from(data)
    require_known_format(version)
    with parsing(what):
        require(magic == _MAGIC)
        end = BODY_OFFSET + length
        return typed(json.loads(data[end:-32]), dict), data[BODY_OFFSET:end]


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

"""How packs, log segments, undo records and keys are encoded: compression, and their envelope.

The envelope is a frame: version, body, header, checksum.
"""

from __future__ import annotations

import json
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from vfs_core.errors import CorruptError, InvalidPathError, LimitError, VFSError
from vfs_core.views.state import FORMAT_VERSION, require_known_format

_MAGIC = b"vfsh"
_PREFIX = struct.Struct(">4sIQ")
#: Where a frame's body starts, for reading part of it.
BODY_OFFSET = _PREFIX.size

FAST, TIGHT = 3, 9
#: zstd leaves short or random input as it is, and a text search must not find it.
_MASK = bytes(byte ^ 0xA5 for byte in range(256))
#: Beyond `_ALWAYS_ALLOWED` bytes, nothing expands more than `_MOST_RATIO` times, so that a crafted
#: history cannot exhaust memory.
_ALWAYS_ALLOWED = 8 * 2**20
_MOST_RATIO = 100

_Value = TypeVar("_Value")


@cache
def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def compress(data: bytes, level: int = FAST) -> bytes:
    """Compress `data` with zstd, then mask it so that no text shows."""
    if not data:
        return b""
    zstd = _zstd()
    parameter = zstd.CompressionParameter
    options = {parameter.compression_level: level, parameter.checksum_flag: True}
    packed: bytes = zstd.compress(data, options=options)
    if len(data) > _ALWAYS_ALLOWED:
        packed = packed.ljust(len(data) // _MOST_RATIO + 1, b"\0")
    return packed.translate(_MASK)


def decompress(stored: bytes) -> bytes:
    """Reverse `compress`, or raise `ValueError`."""
    if not stored:
        return b""
    zstd = _zstd()
    decompressor = zstd.ZstdDecompressor()
    most = max(_ALWAYS_ALLOWED, _MOST_RATIO * len(stored)) + 1
    try:
        data: bytes = decompressor.decompress(stored.translate(_MASK), most)
    except zstd.ZstdError:
        raise ValueError from None
    if not decompressor.eof:
        raise ValueError
    return data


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

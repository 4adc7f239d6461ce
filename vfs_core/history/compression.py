"""How stored bytes are encoded: compressed with zstd, then masked so that no text shows."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

FAST, TIGHT = 3, 9
#: zstd leaves short or random input as it is, and a text search must not find it.
_MASK = bytes(byte ^ 0xA5 for byte in range(256))
#: Beyond `_ALWAYS_ALLOWED` bytes, nothing expands more than `_MOST_RATIO` times, so that a crafted
#: history cannot exhaust memory.
_ALWAYS_ALLOWED = 8 * 2**20
_MOST_RATIO = 100


@cache
def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def compress(data: bytes, level: int = FAST) -> bytes:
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

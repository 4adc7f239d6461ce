"""Cursors: a position in a long answer, which any replica can resume from."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

from vfs_actions.definition.errors import ActionError

_MAX_CHARACTERS = 65_536


def encode_cursor(question: object, *position: int | str) -> str:
    """Pack a position. `question` is a tuple of the arguments that must stay the same."""
    packed = json.dumps(position, separators=(",", ":"), ensure_ascii=False)[1:-1]
    body = packed.encode("utf-8", "surrogatepass")
    return base64.urlsafe_b64encode(_checksum(question, body) + body).decode().rstrip("=")


def decode_cursor(cursor: str, question: object, *types: type[int | str]) -> tuple[Any, ...]:
    """The position in `cursor`: one value of each of `types`, with no integer below zero.

    The checksum catches a garbled cursor, not a forged one, so treat the values as arguments.
    """
    try:
        raw = base64.urlsafe_b64decode(cursor.strip()[:_MAX_CHARACTERS] + "==")
        if raw[:4] == _checksum(question, raw[4:]):
            position = json.loads(f"[{raw[4:].decode('utf-8', 'surrogatepass')}]")
            if tuple(map(type, position)) == types and all(
                0 <= value < 2**62 for value in position if type(value) is int
            ):
                return tuple(position)
    except (ValueError, RecursionError):
        pass
    raise ActionError(
        "invalid_arguments",
        "This cursor is not from this call. Repeat the earlier arguments with the cursor copied"
        " exactly, or leave it out to start again.",
    )


def cut_note(cursor: str) -> str:
    """The last line of a page that has a next one."""
    return f'\n[Cut. For more, repeat the call with cursor="{cursor}"]'


def _checksum(question: object, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(ascii(question).encode())).to_bytes(4)

"""Splitting a long answer into pages, with cursors that any replica can resume from."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from vfs_actions.definition.errors import ActionError, quoted
from vfs_core import Entry

_MAX_CURSOR_LENGTH = 65_536

_Item = TypeVar("_Item")


def encode_cursor(question: object, *position: int | str) -> str:
    """Encode `position`. `question` holds the arguments that the next call must repeat."""
    packed = json.dumps(position, separators=(",", ":"), ensure_ascii=False)[1:-1]
    body = packed.encode("utf-8", "surrogatepass")
    return base64.urlsafe_b64encode(_checksum(question, body) + body).decode().rstrip("=")


def decode_cursor(cursor: str, question: object, *types: type[int | str]) -> tuple[Any, ...]:
    """Return the position in `cursor`: one value of each of `types`, with no negative integer.

    The checksum catches a garbled cursor, not a forged one, so treat the values as untrusted.
    """
    try:
        raw = base64.urlsafe_b64decode(cursor.strip()[:_MAX_CURSOR_LENGTH] + "==")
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


def _checksum(question: object, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(ascii(question).encode())).to_bytes(4)


def version_tag(entry: Entry) -> int:
    """Return a checksum of a file's size and version, short enough for a cursor. Never 0."""
    return zlib.crc32(f"{entry.size} {entry.version}".encode()) + 1


class OutOfTime(Exception):
    """Raised by a page's source at the deadline. Everything before `cursor` has been yielded."""

    def __init__(self, cursor: str) -> None:
        self.cursor = cursor


def fill_page(
    source: Iterable[tuple[_Item, str]],
    cursor_after: Callable[[_Item], str],
    max_chars: int,
    max_items: int = -1,
) -> tuple[list[_Item], str, str | None]:
    """Take `(item, text)` pairs from `source` while they fit, and always at least one.

    Return the items, the page's text, and the cursor of the next page if there is one.
    """
    items: list[_Item] = []
    lines: list[str] = []
    size = -1
    try:
        for item, line in source:
            if (size + len(line) >= max_chars and items) or len(items) == max_items:
                break
            items.append(item)
            lines.append(line)
            size += len(line) + 1
        else:
            return items, "\n".join(lines), None
    except OutOfTime as stop:
        note = out_of_time_note(stop.cursor)
        if not items or size + len(note) <= max_chars:
            return items, ("\n".join(lines) + note).removeprefix("\n"), stop.cursor
    while size + len(note := cut_note(cursor := cursor_after(items[-1]))) > max_chars:
        if len(items) == 1:
            break
        items.pop()
        size -= len(lines.pop()) + 1
    return items, "\n".join(lines) + note, cursor


def room_for_items(max_chars: int) -> int:
    """Return the room left on a page after reserving some for a note such as `refusal_note`."""
    return max_chars - min(90, max_chars // 10)


def cut_note(cursor: str) -> str:
    """Return the line that ends every page but the last."""
    return f'\n[Cut. For more, repeat the call with cursor="{cursor}"]'


def out_of_time_note(cursor: str) -> str:
    return "\n[Out of time: this result is partial.]" + cut_note(cursor)


def refusal_note(refused: list[str]) -> str:
    """Return a line about unreadable paths, so that the model does not take them to be empty."""
    more = f" and {len(refused) - 1:,} more" if len(refused) > 1 else ""
    return f"[No access to {quoted(min(refused), 40)}{more}]\n" if refused else ""

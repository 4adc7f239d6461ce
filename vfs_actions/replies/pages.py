"""Filling one page of a list, and leaving room for the note that says where the next begins."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from vfs_actions.definition.errors import quoted
from vfs_actions.replies.cursors import cut_note
from vfs_core import Entry

_Item = TypeVar("_Item")


class OutOfTime(Exception):
    """Raised by a page's source at the deadline. Everything before `cursor` has been yielded."""

    def __init__(self, cursor: str) -> None:
        self.cursor = cursor


class Filled(NamedTuple, Generic[_Item]):
    items: list[_Item]
    text: str
    cursor: str | None


def out_of_time_note(cursor: str) -> str:
    return "\n[Out of time: this result is partial.]" + cut_note(cursor)


def fill_page(
    source: Iterable[tuple[_Item, str]],
    cursor_after: Callable[[_Item], str],
    max_chars: int,
    max_items: int = -1,
) -> Filled[_Item]:
    """Take items, each with its text, while they fit. The first is always taken."""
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
            return Filled(items, "\n".join(lines), None)
    except OutOfTime as stop:
        note = out_of_time_note(stop.cursor)
        if not items or size + len(note) <= max_chars:
            return Filled(items, ("\n".join(lines) + note).removeprefix("\n"), stop.cursor)
    while size + len(note := cut_note(cursor := cursor_after(items[-1]))) > max_chars:
        if len(items) == 1:
            break
        items.pop()
        size -= len(lines.pop()) + 1
    return Filled(items, "\n".join(lines) + note, cursor)


def room_for_items(max_chars: int) -> int:
    """What is left of a page once `refusal_note`, or a line like it, has its place."""
    return max_chars - min(90, max_chars // 10)


def refusal_note(refused: list[str]) -> str:
    """A page's first line if something could not be read, so that silence is not absence."""
    more = f" and {len(refused) - 1:,} more" if len(refused) > 1 else ""
    return f"[No access to {quoted(min(refused), 40)}{more}]\n" if refused else ""


def version_tag(entry: Entry) -> int:
    """A short stand-in for a version, for a cursor to carry. Never 0."""
    return zlib.crc32(f"{entry.size} {entry.version}".encode()) + 1

"""Output as text or JSON. Text from a store never reaches a terminal unescaped."""

from __future__ import annotations

import json
import os
import posixpath
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click

from vfs_core import Change, Filesystem

# Control characters except tab and newline, bidi controls, line separators, and non-UTF-8 bytes.
_UNSAFE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_LINE = re.compile(rf"[\n{_UNSAFE}]")
_UNSAFE_IN_TEXT = re.compile(rf"[{_UNSAFE}]")
_PATHS_SHOWN = 3
CHANGE_COLOURS = {"added": "green", "modified": "yellow", "deleted": "red", "moved": "cyan"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan", "[": "yellow"}


def escaped(line: str) -> str:
    """Escape unsafe characters. Pipes need this too, since they usually end on a terminal."""
    return _UNSAFE_IN_LINE.sub(_as_escape, line)


def _as_escape(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1]


def listed(paths: Sequence[str]) -> str:
    if len(paths) <= _PATHS_SHOWN:
        return ", ".join(paths)
    if directory := posixpath.commonpath(paths):
        return f"{len(paths):,} paths in {directory}/"
    return f"{paths[0]}, {paths[1]} and {len(paths) - 2:,} more"


def local_time(moment: datetime | None) -> str:
    return "" if moment is None else moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def note(text: str) -> None:
    """Print a remark on standard error, where it stays out of the results."""
    sys.stdout.flush()
    print(escaped(text), file=sys.stderr, flush=True)


class Printer:
    """Standard output, as lines or as one JSON value."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        is_capable = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        is_forced = bool(os.environ.get("FORCE_COLOR"))
        self._has_colour = (is_capable or is_forced) and not os.environ.get("NO_COLOR")
        if reconfigure := getattr(sys.stdout, "reconfigure", None):
            reconfigure(errors="backslashreplace")

    def line(self, *parts: str | tuple[str, str | None]) -> None:
        """Write one escaped line. Each part is text, or a pair of text and its colour."""
        sys.stdout.write("".join(map(self._shown, parts)) + "\n")

    def text(self, lines: str) -> None:
        sys.stdout.write(_UNSAFE_IN_TEXT.sub(_as_escape, lines))

    def result(self, data: dict[str, Any], text: str) -> None:
        if self.as_json:
            sys.stdout.write(_encoded(data) + "\n")
        else:
            self.line(text)

    def json_list(self, items: Iterable[dict[str, Any]]) -> None:
        """Stream a JSON array. A failure leaves it unclosed, so that it cannot parse as whole."""
        opening = "["
        for item in items:
            sys.stdout.write(f"{opening}\n{_encoded(item)}")
            opening = ","
        sys.stdout.write("[]\n" if opening == "[" else "\n]\n")

    def changes(self, changes: Iterable[Change]) -> None:
        if self.as_json:
            self.json_list(change._asdict() for change in changes)
            return
        for path, kind, entry_kind, to in changes:
            slash = "/" * (entry_kind == "directory")
            where = "" if to is None else f" -> {to}{slash}"
            self.line((f"{kind:<9}", CHANGE_COLOURS[kind]), path, slash, where)

    def diff(self, old: Filesystem, new: Filesystem, changes: Sequence[Change]) -> None:
        """Write a diff: for a pipe or a file as an exact patch, and otherwise for reading."""
        from vfs_actions.text.diffs import describe_change, for_reading
        from vfs_actions.text.patches import patch

        if not (self.as_json or self._has_colour or sys.stdout.isatty()):
            left_out: list[str] = []
            sys.stdout.flush()
            sys.stdout.buffer.writelines(patch(old, new, changes, left_out.append))
            if left_out:
                note(f"Note: a patch cannot hold the change to {listed(left_out)}.")
            return
        if self.as_json:
            self.json_list(c._asdict() | {"diff": describe_change(old, new, c)} for c in changes)
            return
        for change, was in for_reading(changes):
            self.diff_text(describe_change(old, new, change, was=was))

    def diff_text(self, diff: str) -> None:
        """Write one file's diff for reading."""
        for number, line in enumerate(diff.split("\n")[:-1]):
            self.line((line, "bold" if number < 2 else _DIFF_COLOURS.get(line[:1])))

    def _shown(self, part: str | tuple[str, str | None]) -> str:
        text, colour = (part, None) if isinstance(part, str) else part
        if colour is None or not self._has_colour:
            return escaped(text)
        if colour == "bold":
            return click.style(escaped(text), bold=True)
        return click.style(escaped(text), fg=colour)


def _encoded(data: dict[str, Any]) -> str:
    return json.dumps(data, default=datetime.isoformat)

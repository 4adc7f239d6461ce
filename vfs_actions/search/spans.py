"""Finding each match of one file, for searches that show only matches or that span lines."""

from __future__ import annotations

import time
from collections.abc import Iterator

from vfs_actions.search.lines import Chunk, Hit, LineSearch, Paused
from vfs_actions.search.patterns import LinePattern

# A hit holds this many bytes of the lines at the ends of a match, and of the match, at most.
_MARGIN = 2000
_LONGEST_HIT = 2**20


class SpanSearch(LineSearch):
    """Searches in overlapping windows, so that no single search outlasts the deadline by much."""

    by_line = False

    def __init__(
        self, pattern: LinePattern, context_lines: int, deadline: float, only_matching: bool
    ) -> None:
        super().__init__(pattern, context_lines, deadline)
        self._only_matching = only_matching

    def hits(
        self, chunk: Chunk, first_line: int, after: int, neighbours: tuple[bytes, bytes]
    ) -> Iterator[Hit]:
        """Yield the matches that start in `chunk`, from byte `after` on."""
        text, own = chunk.text, len(chunk.text) - chunk.overlap
        if self.pattern.is_multiline:
            text, neighbours = text + neighbours[1], (neighbours[0], b"")
        # As for lines, anchors must not match where a very long line was cut.
        start, limit = max(after, chunk.starts_mid_line), len(text) - chunk.ends_mid_line
        own += chunk.ends_mid_line
        self.split_a_line |= chunk.starts_mid_line or chunk.ends_mid_line
        began, line, counted_to = start, first_line, 0
        is_ascii, window = text.isascii(), self.pattern.longest_line
        while start < own:
            if start > began and time.monotonic() > self._deadline:
                raise Paused(line - 1, start)
            stop = min(start + window, limit)
            # A match that starts late in a window may be cut by its end. The next window has it.
            sure = own if stop == limit else min(start + window * 3 // 4, own)
            span = self.pattern.span(text, start, stop, is_ascii)
            if span is None or span[0] >= sure:
                start = sure
                continue
            found, end = span
            if end == found:
                start = end + 1
                continue
            line += text.count(b"\n", counted_to, found)
            counted_to, start = found, end
            first, last = (found, end) if self._only_matching else _whole_lines(text, found, end)
            is_whole = text[first - 1 : first] in b"\n" and text[last : last + 1] in b"\n"
            around = self._around(text, first, last, neighbours) if is_whole else ([], [])
            shown = text[first : min(last, first + _LONGEST_HIT)]
            yield Hit(line, shown, found - first, *around, chunk.guess, end)


def _whole_lines(text: bytes, start: int, end: int) -> tuple[int, int]:
    earliest = max(start - _MARGIN, 0)
    last = text.find(b"\n", end - 1, end + _MARGIN)
    first = text.rfind(b"\n", earliest, start) + 1 or earliest
    return first, min(end + _MARGIN, len(text)) if last < 0 else last

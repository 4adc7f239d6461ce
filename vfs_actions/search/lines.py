"""Finding the matching lines or spans of one file of any size, with their context lines."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

from vfs_actions.search.patterns import LinePattern
from vfs_actions.text.decoding import UTF8, Encoding
from vfs_actions.text.excerpts import Block, TextFile

# A line of more blocks than this is searched in pieces that overlap by one block.
_BLOCKS_HELD = 8
# A span's hit holds at most this many bytes on each side of the match, and of the match itself.
_MARGIN = 2000
_LONGEST_HIT = 2**20


class Chunk(NamedTuple):
    """Whole lines as UTF-8 with LF ends, or a piece of a very long one."""

    #: The file offset of its first block.
    offset: int
    text: bytes
    #: The file's encoding, if it had to be guessed here.
    guess: Encoding | None
    starts_mid_line: bool = False
    ends_mid_line: bool = False
    #: How many bytes at the end of `text` the next chunk repeats.
    overlap: int = 0


class Hit(NamedTuple):
    line: int
    text: bytes
    #: Where in `text` the match begins.
    column: int
    before: list[bytes]
    after: list[bytes]
    guess: Encoding | None
    #: In a search for spans, where in its chunk the match ends.
    end: int = 0
    #: In a document, the marker of the page, sheet, slide or cell.
    section: str = ""
    #: How many matches it stands for.
    weight: int = 1


class Paused(Exception):
    """The deadline passed inside a chunk, which has been searched to the end of `line`.

    A search for spans has instead reached byte `end` of it.
    """

    def __init__(self, line: int, end: int = 0) -> None:
        self.line = line
        self.end = end


def chunks(file: TextFile, offset: int, mid_line: bool) -> Iterator[Chunk]:
    pieces: list[bytes] = []
    guess = None
    for block in file.blocks(offset):
        if not pieces:
            offset, guess = block.offset, None
        text, encoding = _as_utf8(file, block)
        pieces.append(text)
        guess = encoding if encoding.is_guess else guess
        if pieces[-1].endswith(b"\n") or block.is_last:
            yield Chunk(offset, b"".join(pieces), guess, mid_line)
            pieces, mid_line = [], False
        elif len(pieces) > _BLOCKS_HELD:
            text, pieces = b"".join(pieces), pieces[-1:]
            yield Chunk(offset, text, guess, mid_line, True, len(pieces[0]))
            offset, mid_line = block.offset, True


def _as_utf8(file: TextFile, block: Block) -> tuple[bytes, Encoding]:
    raw = block.raw
    is_plain = not (file.encoding or file.has_cr_lines)
    if is_plain and (raw.isascii() or block.decoded.encoding is UTF8):
        return raw.replace(b"\r\n", b"\n") if b"\r" in raw else raw, UTF8
    return block.text().encode("utf-8", "replace"), block.decoded.encoding


class LineSearch:
    """Matches a pattern in bounded windows of text, checking the deadline between them."""

    by_line = True

    def __init__(self, pattern: LinePattern, context_lines: int, deadline: float) -> None:
        self.pattern = pattern
        self.context_lines = context_lines
        self._deadline = deadline
        # A cursor cannot point inside a line, so each slow line gets a time limit of its own.
        self._seconds_per_line = deadline - time.monotonic()
        self.split_a_line = False
        self.gave_up_a_line = False

    def hits(
        self, chunk: Chunk, first_line: int, after: int, neighbours: tuple[bytes, bytes]
    ) -> Iterator[Hit]:
        """Yield the matches past line `after`. `neighbours` is the text on each side of `chunk`."""
        text, line = chunk.text, first_line
        # Skip one byte where a line was cut, so that `^`, `$` and `\b` cannot match at the cut.
        start, limit = int(chunk.starts_mid_line), len(text) - chunk.ends_mid_line
        self.split_a_line |= chunk.starts_mid_line or chunk.ends_mid_line
        if after >= first_line:
            parts = text.split(b"\n", after - first_line + 1)
            if len(parts) <= after - first_line + 1:
                return
            line, start = after + 1, len(text) - len(parts[-1])
        is_ascii, stop = text.isascii(), -1
        while start < limit:
            if start > stop:
                if stop >= 0 and time.monotonic() > self._deadline:
                    raise Paused(line - 1)
                stop = self._end_of_window(text, start, limit)
            found = self._find(text, start, stop, is_ascii)
            if found >= 0:
                line += self.pattern.simd.count(text, b"\n", start, found)
                start = text.rfind(b"\n", 0, found) + 1
                if start == len(text):
                    return
                end = _line_end(text, found)
                around = self._around(text, start, end, neighbours)
                yield Hit(line, text[start:end], found - start, *around, chunk.guess)
                line, start = line + 1, end + 1
            elif stop == limit:
                return
            else:
                line, start = line + text.count(b"\n", start, stop) + 1, stop + 1

    def _end_of_window(self, text: bytes, start: int, limit: int) -> int:
        """Return the end of the whole lines that fit in one window, or of one longer line."""
        reach = start + self.pattern.window
        if reach >= limit:
            return limit
        end = text.rfind(b"\n", start, reach)
        return end if end >= 0 else min(_line_end(text, reach), limit)

    def _find(self, text: bytes, start: int, stop: int, is_ascii: bool) -> int:
        find, longest = self.pattern.find, self.pattern.longest_line
        if stop - start <= longest:
            return find(text, start, stop, is_ascii)
        self.split_a_line = True
        give_up_at = time.monotonic() + self._seconds_per_line
        for piece in range(start, stop, longest * 3 // 4):
            if piece > start and time.monotonic() > give_up_at:
                self.gave_up_a_line = True
                break
            if (found := find(text, piece, min(piece + longest, stop), is_ascii)) >= 0:
                return found
        return -1

    def _around(
        self, text: bytes, start: int, end: int, neighbours: tuple[bytes, bytes]
    ) -> tuple[list[bytes], list[bytes]]:
        if not (count := self.context_lines):
            return [], []
        before = _lines_before(text, start, count)
        before[:0] = _lines_before(neighbours[0], len(neighbours[0]), count - len(before))
        after = _lines_from(text, end + 1, count)
        return before, after + _lines_from(neighbours[1], 0, count - len(after))


class SpanSearch(LineSearch):
    """Finds each match rather than each line, for `only_matching` and `multiline`.

    It searches in overlapping windows, so that no single search outlasts the deadline by much.
    """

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


def _line_end(text: bytes, start: int) -> int:
    end = text.find(b"\n", start)
    return len(text) if end < 0 else end


def _lines_before(text: bytes, end: int, count: int) -> list[bytes]:
    lines: list[bytes] = []
    while end > 0 and len(lines) < count:
        start = text.rfind(b"\n", 0, end - 1) + 1
        lines.append(text[start : end - 1])
        end = start
    return lines[::-1]


def _lines_from(text: bytes, start: int, count: int) -> list[bytes]:
    lines: list[bytes] = []
    while start < len(text) and len(lines) < count:
        end = _line_end(text, start)
        lines.append(text[start:end])
        start = end + 1
    return lines

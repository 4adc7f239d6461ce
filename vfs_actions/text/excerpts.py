"""Reading a file of any size as blocks of text, and numbered lines from anywhere in it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from io import BufferedIOBase
from operator import add
from typing import NamedTuple

from vfs_actions.text.decoding import Decoded, decode_part, encoding_from_start, is_binary

BLOCK_SIZE = 2**20
_HEAD_SIZE = 2**16
# Most reads are of a file's start, and formatting a number costs more than the rest of its line.
_LINE_NUMBERS = [f"{number}\t" for number in range(1000)]


class TextFile:
    """An open file, read in blocks. Their boundaries are stable, so a cursor can point at one.

    `given` and `forced` are as for `encoding_from_start`.
    """

    def __init__(
        self, reader: BufferedIOBase, size: int, given: str = "", *, forced: bool = True
    ) -> None:
        self._reader = reader
        self._has_moved = False
        self.size = size
        self.given = given
        self.head = head = reader.read(min(size, _HEAD_SIZE))
        self.is_binary = is_binary(head, given, forced=forced)
        #: `None` if each block has to be judged by its own bytes.
        self.encoding = encoding = encoding_from_start(head, given, forced=forced)
        self.is_wide = encoding is not None and encoding.is_wide
        self._cr, self._lf = b"\r", b"\n"
        if encoding and self.is_wide:
            self._cr, self._lf = "\r".encode(encoding.name), "\n".encode(encoding.name)
        #: Whether a lone CR ends a line, as it does in a file that has no LF.
        self.has_cr_lines = self._cr in head and self._lf not in head

    def blocks(self, offset: int = 0) -> Iterator[Block]:
        raw = self.head if offset == 0 else b""
        if offset or self._has_moved:
            self._reader.seek(min(offset, self.size) + len(raw))
        self._has_moved = True
        # Stop at the size that the file had when opened, in case it keeps growing.
        while offset < self.size:
            wanted = min(BLOCK_SIZE, self.size - offset)
            if len(raw) < wanted:
                raw += self._reader.read(wanted - len(raw))
            if len(raw) < BLOCK_SIZE or offset + len(raw) == self.size:
                yield Block(self, offset, raw, True)
                return
            end = self._last_line_end(raw) or self._last_character_end(raw)
            yield Block(self, offset, raw[:end], False)
            offset, raw = offset + end, raw[end:]

    def _last_line_end(self, raw: bytes) -> int:
        line_end = self._cr if self.has_cr_lines else self._lf
        found = raw.rfind(line_end)
        while found > 0 and found % len(line_end):
            found = raw.rfind(line_end, 0, found + len(line_end) - 1)
        return 0 if found < 0 else found + len(line_end)

    def _last_character_end(self, raw: bytes) -> int:
        """Return where to cut a very long line without splitting a character or a CRLF."""
        if self.is_wide:
            unit = raw[-len(self._lf) :]
            last = int.from_bytes(unit, "little" if self._lf[0] else "big")
            is_first_half = unit == self._cr or 0xD800 <= last < 0xDC00
            return len(raw) - len(unit) * is_first_half
        tail = range(len(raw) - 1, len(raw) - 1024, -1)
        # No code page uses a byte below "0" inside a character; UTF-8 uses only 0x80 to 0xBF.
        plain = (place for place in tail if raw[place] < 0x30)
        leading = (place for place in tail if not 0x80 <= raw[place] < 0xC0)
        return next(plain, 0) or next(leading, len(raw))


class Block:
    __slots__ = ("_decoded", "_file", "is_last", "offset", "raw")

    def __init__(self, file: TextFile, offset: int, raw: bytes, is_last: bool) -> None:
        self._file = file
        self._decoded: Decoded | None = None
        self.offset = offset
        self.raw = raw
        self.is_last = is_last

    @property
    def decoded(self) -> Decoded:
        if self._decoded is None:
            encoding = self._file.encoding
            body = self.raw[len(encoding.bom) :] if encoding and not self.offset else self.raw
            self._decoded = decode_part(body, encoding, self._file.given)
        return self._decoded

    def text(self) -> str:
        """Return the decoded text, with every line end as LF."""
        text = self.decoded.text
        if "\r" not in text:
            return text
        text = text.replace("\r\n", "\n")
        return text.replace("\r", "\n") if self._file.has_cr_lines else text

    def count_line_ends(self) -> int:
        if self._file.is_wide or self._file.has_cr_lines:
            return self.text().count("\n")
        return self.raw.count(b"\n")


class TextPosition(NamedTuple):
    """The position of a character, valid for one version of a file."""

    block_offset: int = 0
    character: int = 0
    line: int = 1
    #: 1 if the position is not at the start of its line.
    mid_line: int = 0


class Excerpt(NamedTuple):
    content: str
    start: TextPosition
    #: For each block used: its start in `content`, the block, and the first character taken.
    sources: list[tuple[int, Block, int]]

    def place_at(self, index: int) -> TextPosition:
        begins, block, character = next(s for s in reversed(self.sources) if s[0] <= index)
        line = self.start.line + self.content.count("\n", 0, index)
        mid_line = self.content[index - 1] != "\n" if index else self.start.mid_line
        return TextPosition(block.offset, character + index - begins, line, int(mid_line))


class LineNotReached(Exception):
    """The deadline passed while skipping to `start_line`."""

    def __init__(self, reached: TextPosition) -> None:
        self.reached = reached


def read_excerpt(
    file: TextFile,
    place: TextPosition,
    start_line: int,
    max_lines: int,
    max_chars: int,
    deadline: float,
) -> Excerpt:
    """Read from `place` or `start_line`, whichever is later, until either limit is exceeded."""
    resumed_at, character, line, mid_line = place
    content = ""
    sources: list[tuple[int, Block, int]] = []
    for block in file.blocks(resumed_at):
        if line < start_line:
            if block.offset > resumed_at and time.monotonic() > deadline:
                raise LineNotReached(TextPosition(block.offset, 0, line, mid_line))
            ends = block.text().count("\n", character) if character else block.count_line_ends()
            if line + ends < start_line:
                line, character = line + ends, 0
                mid_line = int(block.is_last and block.text()[-1:] not in ("", "\n"))
                continue
        text = block.text()
        if line < start_line:
            character = len(text) - len(text[character:].split("\n", start_line - line)[-1])
            line, mid_line = start_line, 0
        sources.append((len(content), block, character))
        content += text[character : character + max_chars + 1 - len(content)]
        character = 0
        if len(content) > max_chars or (
            len(content) > max_lines and content.count("\n", 0, -1) >= max_lines
        ):
            break
    return Excerpt(content, TextPosition(0, 0, line, mid_line), sources)


def numbered(excerpt: Excerpt, max_lines: int) -> list[str]:
    """Number the lines. One that continues from the previous page has a `+` after its number."""
    lines = excerpt.content.split("\n", max_lines)
    if len(lines) > max_lines or not lines[-1]:
        lines.pop()
    shown = with_numbers(lines, excerpt.start.line)
    if shown and excerpt.start.mid_line:
        shown[0] = f"{excerpt.start.line}+\t{lines[0]}"
    return shown


def with_numbers(lines: list[str], first: int) -> list[str]:
    numbers = _LINE_NUMBERS[first : first + len(lines)]
    if len(numbers) < len(lines) or first < 0:
        numbers = [f"{number}\t" for number in range(first, first + len(lines))]
    return list(map(add, numbers, lines))

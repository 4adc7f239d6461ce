"""The matching lines of one file of any size, with the lines around them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from vfs_actions.search.patterns import LinePattern
from vfs_actions.text.blocks import BLOCK_SIZE, Block, TextFile

#: A longer line is searched in pieces.
MAX_LINE_BYTES = 8 * BLOCK_SIZE


class Chunk(NamedTuple):
    """Whole lines as UTF-8 with LF ends, and the block of the file at which they start."""

    offset: int
    text: bytes


class Hit(NamedTuple):
    line: int
    text: bytes
    #: Where in `text` the match begins.
    column: int
    before: list[bytes]
    after: list[bytes]


def chunks(file: TextFile, offset: int) -> Iterator[Chunk]:
    pieces: list[bytes] = []
    for block in file.blocks(offset):
        if not pieces:
            offset = block.offset
        pieces.append(_as_utf8(file, block))
        if pieces[-1].endswith(b"\n") or len(pieces) * BLOCK_SIZE > MAX_LINE_BYTES:
            text, pieces = b"".join(pieces), []
            yield Chunk(offset, text)
    if pieces:
        yield Chunk(offset, b"".join(pieces))


def _as_utf8(file: TextFile, block: Block) -> bytes:
    if block.decoded[1:] != ("utf-8", b"") or file.has_cr_lines:
        return block.text().encode("utf-8", "replace")
    return block.raw.replace(b"\r\n", b"\n") if b"\r" in block.raw else block.raw


def hits(
    pattern: LinePattern,
    text: bytes,
    first_line: int,
    after_line: int,
    context_lines: int,
    neighbours: tuple[bytes, bytes],
) -> Iterator[Hit]:
    """The matches past `after_line`. `neighbours` are the chunks on either side of `text`."""
    line, start, is_ascii = first_line, 0, text.isascii()
    if after_line >= first_line:
        parts = text.split(b"\n", after_line - first_line + 1)
        if len(parts) <= after_line - first_line + 1:
            return
        line, start = after_line + 1, len(text) - len(parts[-1])
    while start < len(text) and (found := pattern.find(text, start, is_ascii=is_ascii)) >= 0:
        line += text.count(b"\n", start, found)
        start = text.rfind(b"\n", 0, found) + 1
        if start == len(text):
            return
        end = text.find(b"\n", found)
        end = len(text) if end < 0 else end
        before: list[bytes] = []
        after: list[bytes] = []
        if context_lines:
            before = _lines_before(text, start, context_lines)
            before[:0] = _lines_before(neighbours[0], None, context_lines - len(before))
            after = _lines_from(text, end + 1, context_lines)
            after += _lines_from(neighbours[1], 0, context_lines - len(after))
        yield Hit(line, text[start:end], found - start, before, after)
        line, start = line + 1, end + 1


def _lines_before(text: bytes, end: int | None, count: int) -> list[bytes]:
    lines: list[bytes] = []
    end = len(text) if end is None else end
    while end > 0 and len(lines) < count:
        start = text.rfind(b"\n", 0, end - 1) + 1
        lines.append(text[start : end - 1])
        end = start
    return lines[::-1]


def _lines_from(text: bytes, start: int, count: int) -> list[bytes]:
    lines: list[bytes] = []
    while start < len(text) and len(lines) < count:
        end = text.find(b"\n", start)
        end = len(text) if end < 0 else end
        lines.append(text[start:end])
        start = end + 1
    return lines

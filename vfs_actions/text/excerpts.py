"""A run of numbered lines from anywhere in a file, within a budget."""

from __future__ import annotations

import time
from operator import add
from typing import NamedTuple

from vfs_actions.text.blocks import Block, TextFile

# Most reads are of a file's start, and formatting a number costs more than the rest of its line.
_FIRST_MARGINS = [f"{number}\t" for number in range(1000)]


class Place(NamedTuple):
    """One character of one version of a file."""

    block_offset: int = 0
    character: int = 0
    line: int = 1
    #: 1 if the line began before this place.
    mid_line: int = 0


class Excerpt(NamedTuple):
    content: str
    start: Place
    #: Each block that `content` draws on: where it starts in `content`, and where in the block.
    sources: list[tuple[int, Block, int]]

    def place_at(self, index: int) -> Place:
        begins, block, character = next(s for s in reversed(self.sources) if s[0] <= index)
        line = self.start.line + self.content.count("\n", 0, index)
        mid_line = self.content[index - 1] != "\n" if index else self.start.mid_line
        return Place(block.offset, character + index - begins, line, int(mid_line))


class LineNotReached(Exception):
    """The deadline passed on the way to the first line wanted."""

    def __init__(self, reached: Place) -> None:
        self.reached = reached


def read_excerpt(
    file: TextFile, place: Place, start_line: int, max_lines: int, max_chars: int, deadline: float
) -> Excerpt:
    """The text from `place` or `start_line`, whichever is later, to just past either limit."""
    resumed_at, character, line, mid_line = place
    content = ""
    sources: list[tuple[int, Block, int]] = []
    for block in file.blocks(resumed_at):
        if line < start_line:
            if block.offset > resumed_at and time.monotonic() > deadline:
                raise LineNotReached(Place(block.offset, 0, line, mid_line))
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
    return Excerpt(content, Place(0, 0, line, mid_line), sources)


def numbered(excerpt: Excerpt, max_lines: int) -> list[str]:
    """A line that carries on from the page before has a `+` after its number."""
    lines = excerpt.content.split("\n", max_lines)
    if len(lines) > max_lines or not lines[-1]:
        lines.pop()
    first, count = excerpt.start.line, len(lines)
    margins = _FIRST_MARGINS[first : first + count]
    if len(margins) < count:
        margins = [f"{number}\t" for number in range(first, first + count)]
    shown = list(map(add, margins, lines))
    if shown and excerpt.start.mid_line:
        shown[0] = f"{first}+\t{lines[0]}"
    return shown

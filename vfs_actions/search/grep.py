"""A search through many files that can stop anywhere and go on from there, on any replica."""

from __future__ import annotations

import io
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from vfs_actions.context import ActionContext
from vfs_actions.pages import OutOfTime, version_tag
from vfs_actions.search.contents import VANISHED, Contents
from vfs_actions.search.lines import Chunk, Hit, chunks, hits
from vfs_actions.search.patterns import LinePattern
from vfs_actions.text.blocks import TextFile
from vfs_core import Entry


class Position(NamedTuple):
    """How far a search has come. With no `offset_line`, it is past the whole of `path`."""

    path: str = ""
    #: The last line reported.
    line: int = 0
    #: A block to go on from, and its first line, as long as the file is still this version.
    offset: int = 0
    offset_line: int = 0
    version: int = 0


class Grep:
    def __init__(
        self,
        context: ActionContext,
        contents: Contents,
        pattern: LinePattern,
        cursor_at: Callable[[Position], str],
        *,
        context_lines: int,
        files_only: bool,
    ) -> None:
        self._context = context
        self._contents = contents
        self._pattern = pattern
        self._cursor_at = cursor_at
        self._context_lines = 0 if files_only else context_lines
        self._files_only = files_only
        self.files_searched = 0
        self.split_a_line = False

    def search(
        self, files: Iterable[Entry], start: Position
    ) -> Generator[tuple[Position, Hit], None, None]:
        """Each match, with the position just past it."""
        deadline, may_match = self._context.deadline, self._pattern.may_match
        previous = ""
        with closing(self._contents.each(files)) as fetched:
            for path, data in fetched:
                if time.monotonic() > deadline and previous:
                    raise OutOfTime(self._cursor_at(Position(previous)))
                previous = path
                self.files_searched += 1
                if data is None or (data and may_match(data)):
                    yield from self._in(path, data, start if path == start.path else Position(path))

    def _in(self, path: str, data: bytes | None, start: Position) -> Iterator[tuple[Position, Hit]]:
        if data is not None:
            yield from self._in_file(TextFile(io.BytesIO(data), len(data)), start, 0)
            return
        with suppress(*VANISHED), self._context.fs.open(path) as reader:
            file = TextFile(reader, reader.entry.size)
            yield from self._in_file(file, start, version_tag(reader.entry))

    def _in_file(
        self, file: TextFile, start: Position, version: int
    ) -> Iterator[tuple[Position, Hit]]:
        path, reported = start.path, start.line
        is_same = version and start.version == version
        offset, line = (start.offset, start.offset_line) if is_same else (0, 1)
        remaining = chunks(file, offset)
        chunk, earlier, earlier_line = next(remaining, None), Chunk(offset, b""), line
        while chunk:
            following = next(remaining, None)
            # Lines of context may lie in the chunk before, so that is the place to go on from.
            if not self._context_lines:
                earlier, earlier_line = Chunk(chunk.offset, b""), line
            if version and earlier.offset > offset and time.monotonic() > self._context.deadline:
                stop = Position(path, reported, earlier.offset, earlier_line, version)
                raise OutOfTime(self._cursor_at(stop))
            neighbours = earlier.text, following.text if following else b""
            for hit in hits(
                self._pattern, chunk.text, line, reported, self._context_lines, neighbours
            ):
                if self._files_only:
                    yield Position(path), hit
                    return
                reported = hit.line
                yield Position(path, reported, earlier.offset, earlier_line, version), hit
            earlier, earlier_line = chunk, line
            if following:
                line += chunk.text.count(b"\n")
                self.split_a_line |= not chunk.text.endswith(b"\n")
            chunk = following

"""A search through many files that can stop anywhere and go on from there, on any replica."""

from __future__ import annotations

import io
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from vfs_actions.definition.context import ActionContext
from vfs_actions.replies.pages import OutOfTime, version_tag
from vfs_actions.search.contents import VANISHED, Contents
from vfs_actions.search.lines import Hit, LineSearch, Paused, chunks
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
    #: 1 if that block starts inside its line.
    mid_line: int = 0


class Grep:
    def __init__(
        self,
        context: ActionContext,
        contents: Contents,
        lines: LineSearch,
        cursor_at: Callable[[Position], str],
        *,
        files_only: bool,
    ) -> None:
        self._context = context
        self._contents = contents
        self._lines = lines
        self._cursor_at = cursor_at
        self._files_only = files_only
        self.files_searched = 0

    def search(
        self, files: Iterable[Entry], start: Position
    ) -> Generator[tuple[Position, Hit], None, None]:
        """Each match, with the position just past it."""
        deadline, may_match = self._context.deadline, self._lines.pattern.may_match
        previous, now = "", time.monotonic
        with closing(self._contents.each(files)) as fetched:
            for path, data in fetched:
                if now() > deadline and previous:
                    raise OutOfTime(self._cursor_at(Position(previous)))
                previous = path
                self.files_searched += 1
                if data is None or may_match(data):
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
        if file.is_binary:
            return
        path, reported = start.path, start.line
        if not version or start.version != version:
            start = Position(path, reported, 0, 1, version)
        remaining = chunks(file, start.offset, bool(start.mid_line))
        chunk, line = next(remaining, None), start.offset_line
        place, earlier = start, b""
        while chunk:
            following = next(remaining, None)
            here = Position(path, 0, chunk.offset, line, version, int(chunk.starts_mid_line))
            # Lines of context may lie in the chunk before, so that is the place to go on from.
            place = place if self._lines.context_lines else here
            neighbours = earlier, following.text if following and not chunk.ends_mid_line else b""
            try:
                if place.offset > start.offset and time.monotonic() > self._context.deadline:
                    raise Paused(line - 1)
                for hit in self._lines.hits(chunk, line, reported, neighbours):
                    if self._files_only:
                        yield Position(path), hit
                        return
                    reported = hit.line
                    yield Position(path, reported, *place[2:]), hit
            except Paused as pause:
                stop = place._replace(line=max(reported, pause.line))
                raise OutOfTime(self._cursor_at(stop)) from None
            place, earlier = here, b"" if chunk.ends_mid_line else chunk.text
            if following:
                line += chunk.text.count(b"\n")
            chunk = following

"""A resumable search through many files."""

from __future__ import annotations

import io
import re
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from vfs_actions.definition.running import RunningContext
from vfs_actions.documents.kinds import FIRST_BYTES
from vfs_actions.documents.limits import BINARY
from vfs_actions.replies.pages import OutOfTime, version_tag
from vfs_actions.search.lines import Chunk, Hit, LineSearch, Paused, chunks
from vfs_actions.search.sources import Source, version_key
from vfs_actions.search.walk import VANISHED, Contents
from vfs_actions.text.decoding import BINARY_SAMPLE, Encoding
from vfs_actions.text.excerpts import TextFile
from vfs_core import Entry

_SECTION = re.compile(rb"^\[((?:Page|Sheet|Slide|Cell) .{1,80})\]$", re.MULTILINE)


class SearchPosition(NamedTuple):
    """Where a search resumes. If `offset_line` is 0, all of `path` has been searched."""

    path: str = ""
    #: The last line reported.
    line: int = 0
    #: The block to resume at and its first line number, valid while the file has `version`.
    offset: int = 0
    offset_line: int = 0
    version: int = 0
    #: 1 if that block starts in the middle of a line.
    mid_line: int = 0
    #: For a search for spans, how many bytes of that block's text have been searched.
    searched: int = 0


class Grep:
    def __init__(
        self,
        context: RunningContext,
        contents: Contents,
        lines: LineSearch,
        cursor_at: Callable[[SearchPosition], str],
        *,
        files_only: bool,
        is_counting: bool,
        encoding: str,
        is_one_file: bool,
    ) -> None:
        self._context = context
        self._contents = contents
        self._lines = lines
        self._cursor_at = cursor_at
        self._files_only = files_only
        self._is_counting = is_counting
        self._encoding = encoding
        # In a tree, the files that are plainly UTF-8 are read as that whatever `encoding` says.
        self._is_forced = is_one_file
        self.files_met = 0
        #: The files that were not searched, and those searched only in part, each with the reason.
        self.skipped: dict[str, str] = {}
        self.unfinished: dict[str, str] = {}
        #: The first file searched whose encoding was a guess.
        self.first_guess: tuple[str, Encoding] | None = None

    def search(
        self, files: Iterable[Entry], start: SearchPosition
    ) -> Generator[tuple[SearchPosition, Hit], None, None]:
        """Yield each match with the position just past it. Raise `OutOfTime` at the deadline."""
        deadline, may_match = self._context.deadline, self._lines.pattern.may_match
        contents, is_forced = self._contents, self._is_forced
        has_converters = bool(self._context._transaction.policy.converters)
        previous, now = "", time.monotonic
        with closing(contents.each(files)) as fetched:
            for path, data in fetched:
                if now() > deadline and previous:
                    raise OutOfTime(self._cursor_at(SearchPosition(previous)))
                previous = path
                self.files_met += 1
                if data is None or is_forced:
                    pass
                elif data.find(0, 0, BINARY_SAMPLE) >= 0:
                    if contents.is_opaque(path, data):
                        self.skipped[path] = BINARY
                        continue
                elif not may_match(data):
                    # Most files end here, so they are spared the full test for a document.
                    is_plain = data and data[0] not in FIRST_BYTES and data.isascii()
                    if (is_plain and not has_converters) or not contents.is_document(path, data):
                        continue
                position = start if path == start.path else SearchPosition(path)
                yield from self._open_and_search(data, position)

    def _open_and_search(
        self, data: bytes | None, start: SearchPosition
    ) -> Iterator[tuple[SearchPosition, Hit]]:
        if data is not None:
            version = zlib.crc32(data) + 1
            yield from self._search_source(io.BytesIO(data), len(data), None, start, version)
            return
        opened_at = time.time()
        with suppress(*VANISHED), self._context.fs.open(start.path) as reader:
            entry = reader.entry
            key = version_key(entry, opened_at)
            yield from self._search_source(reader, entry.size, key, start, version_tag(entry))

    def _search_source(
        self, reader: io.BufferedIOBase, size: int, key: object, start: SearchPosition, version: int
    ) -> Iterator[tuple[SearchPosition, Hit]]:
        path, forced = start.path, self._is_forced
        source = Source(
            self._context, path, reader, size, self._encoding, forced=forced, version_key=key
        )
        if source.text is None:
            self.skipped[path] = source.problem or BINARY
            return
        if source.kind == "archive":
            self.unfinished[path] = "it is an archive, so only the names in it were"
        try:
            sections = _Sections(source.converted_text) if source.kind == "document" else None
            yield from self._search_file(source.text, start, version, sections)
        finally:
            if source.problem:
                self.unfinished[path] = source.problem

    def _search_file(
        self, file: TextFile, start: SearchPosition, version: int, sections: _Sections | None
    ) -> Iterator[tuple[SearchPosition, Hit]]:
        path, reported, lines = start.path, start.line, self._lines
        passed = 0
        if start.version != version:
            start, passed = SearchPosition(path, reported, 0, 1, version), reported
        remaining = chunks(file, start.offset, bool(start.mid_line))
        chunk, line = next(remaining, None), start.offset_line
        place, earlier, searched = start, b"", start.searched
        while chunk:
            following = next(remaining, None)
            if chunk.guess and not self.first_guess:
                self.first_guess = path, chunk.guess
            here = SearchPosition(path, 0, chunk.offset, line, version, int(chunk.starts_mid_line))
            # Context lines may be in the previous chunk, so a search with context resumes there.
            place = place if lines.context_lines and lines.by_line else here
            neighbours = earlier, following.text if following and not chunk.ends_mid_line else b""
            try:
                if place.offset > start.offset and time.monotonic() > self._context.deadline:
                    raise Paused(line - 1, searched)
                for hit in self._hits(
                    chunk, line, reported if lines.by_line else searched, neighbours
                ):
                    if hit.line <= passed:
                        continue
                    if sections:
                        hit = hit._replace(section=sections.at(hit.line))
                    if self._files_only:
                        yield SearchPosition(path), hit
                        return
                    reported, searched = hit.line, hit.end
                    yield SearchPosition(path, reported, *place[2:6], searched), hit
            except Paused as pause:
                stop = place._replace(line=max(reported, pause.line), searched=pause.end)
                raise OutOfTime(self._cursor_at(stop)) from None
            place, earlier = here, b"" if chunk.ends_mid_line else chunk.text
            # A match may have run on into the next chunk.
            searched = max(searched - len(chunk.text) + chunk.overlap, 0)
            if following:
                line += chunk.text.count(b"\n")
            chunk = following

    def _hits(
        self, chunk: Chunk, line: int, after: int, neighbours: tuple[bytes, bytes]
    ) -> Iterable[Hit]:
        is_whole = after < line and not (chunk.starts_mid_line or chunk.ends_mid_line)
        if self._is_counting and self._lines.by_line and is_whole:
            count = self._lines.pattern.count_lines(chunk.text)
            if count is not None:
                return [Hit(line, b"", 0, [], [], None, weight=count)] if count else []
        return self._lines.hits(chunk, line, after, neighbours)


class _Sections:
    """The lines at which a document's pages, sheets, slides or cells begin."""

    def __init__(self, text: bytes) -> None:
        self._markers = _SECTION.finditer(text)
        self._text = text
        self._current, self._next = "", ""
        self._line, self._place = 1, 0

    def at(self, line: int) -> str:
        """Return the section of `line`, which is no earlier than the last one asked for."""
        while self._line <= line:
            self._current = self._next
            if (marker := next(self._markers, None)) is None:
                break
            self._line += self._text.count(b"\n", self._place, marker.start())
            self._place, self._next = marker.start(), marker[1].decode(errors="ignore")
        return self._current

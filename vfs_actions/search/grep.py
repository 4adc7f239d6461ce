"""A resumable search through many files."""

from __future__ import annotations

import io
import re
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
from functools import partial
from typing import NamedTuple

from vfs_actions.definition.running import RunningContext
from vfs_actions.documents.limits import BINARY
from vfs_actions.replies.pages import OutOfTime, version_tag
from vfs_actions.search.contents import LARGE, OPAQUE, Contents, Sample
from vfs_actions.search.lines import Chunk, Hit, LineSearch, Paused, chunks
from vfs_actions.search.sources import Source, version_key
from vfs_actions.search.stretches import Stretch
from vfs_actions.search.walk import VANISHED, Walk
from vfs_actions.text.decoding import Encoding
from vfs_actions.text.excerpts import BLOCK_SIZE
from vfs_core import Entry

#: How much of the files after a document is read and held while the document is converted.
_BYTES_AHEAD = 16 * 2**20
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
        walk: Walk,
        lines: LineSearch,
        cursor_at: Callable[[SearchPosition], str],
        *,
        files_only: bool,
        is_counting: bool,
        encoding: str,
        is_one_file: bool,
    ) -> None:
        self._context = context
        self._walk = walk
        self._contents = Contents(context, walk)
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

    def search_file(
        self, entry: Entry, start: SearchPosition
    ) -> Generator[tuple[SearchPosition, Hit], None, None]:
        """Yield each match in the file `start.path` with the position just past it."""
        self.files_met += 1
        sample = self._contents.sample_of(entry)
        # With an encoding, even a file that looks binary is searched.
        yield from self._search_sample(LARGE if sample is OPAQUE else sample, start)

    def search_tree(
        self,
        stretches: Iterable[Stretch],
        wanted: Callable[[str], bool] | None,
    ) -> Generator[tuple[SearchPosition, Hit], None, None]:
        """As `search_file`, for the files of a walk. Raise `OutOfTime` at the deadline."""
        deadline, now = self._context.deadline, time.monotonic
        stop_after = None
        with closing(self._converting_ahead(self._candidates(stretches, wanted))) as files:
            for path, sample in files:
                if stop_after:
                    raise OutOfTime(self._cursor_at(SearchPosition(stop_after)))
                if sample is OPAQUE:
                    self.skipped[path] = BINARY
                elif sample:
                    yield from self._search_sample(sample, SearchPosition(path))
                if now() > deadline:
                    stop_after = path
        if self._walk.stopped_at:
            raise OutOfTime(self._cursor_at(SearchPosition(self._walk.stopped_at)))

    def _candidates(
        self, stretches: Iterable[Stretch], wanted: Callable[[str], bool] | None
    ) -> Generator[tuple[str, Sample], None, None]:
        contents, done = self._contents, self._walk.after
        for stretch in stretches:
            paths = stretch.file_paths
            chosen: Sequence[int] = range(bisect_right(paths, done), len(paths))
            if wanted is not None:
                chosen = [index for index in chosen if wanted(paths[index])]
            self.files_met += len(chosen)
            yield from contents.candidates(stretch, chosen, self._lines.pattern.may_match)
            done = stretch.last

    def _converting_ahead(
        self, files: Generator[tuple[str, Sample], None, None]
    ) -> Generator[tuple[str, Sample], None, None]:
        """Yield `files` in order. While a process converts one, read on and hold the rest."""
        context = self._context
        held: deque[tuple[tuple[str, Sample], Future[None] | None, int]] = deque()
        pool, size = None, 0
        try:
            for file in files:
                path, sample = file
                data = sample if isinstance(sample, bytes) else sample.data or b""
                is_slow = not isinstance(sample, bytes) and sample.needs_process
                if not (held or is_slow):
                    yield file
                    continue
                job = None
                if is_slow:
                    pool = pool or ThreadPoolExecutor(1, thread_name_prefix="vfs")
                    job = pool.submit(copy_context().run, self._convert, path, data)
                held.append((file, job, len(data) + 200))
                size += len(data) + 200
                is_late = time.monotonic() > context.deadline
                while held and (is_late or size > _BYTES_AHEAD or _is_ready(held[0][1])):
                    size -= held[0][2]
                    yield held.popleft()[0]
            yield from (file for file, _, _ in held)
        finally:
            files.close()
            if pool is not None:
                pool.shutdown(cancel_futures=True)

    def _convert(self, path: str, data: bytes) -> None:
        """Put a document's text in the toolkit's cache, where the search then finds it."""
        if time.monotonic() < self._context.deadline:
            Source(self._context, path, io.BytesIO(data), len(data))

    def _search_sample(
        self, sample: Sample, start: SearchPosition
    ) -> Iterator[tuple[SearchPosition, Hit]]:
        data, key = (sample, None) if isinstance(sample, bytes) else (sample.data, sample.key)
        if data is None:
            return self._open_and_search(start)
        version = self._lines.pattern.simd.hash(data) % 2**32 + 1
        is_one_block = data is sample and 0 < len(data) < BLOCK_SIZE and not self._encoding
        if is_one_block and data.isascii() and b"\r" not in data:
            return self._search_chunks(lambda *_: iter([Chunk(0, data, None)]), start, version)
        return self._search_source(io.BytesIO(data), len(data), key, start, version)

    def _open_and_search(self, start: SearchPosition) -> Iterator[tuple[SearchPosition, Hit]]:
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
            yield from self._search_chunks(partial(chunks, source.text), start, version, sections)
        finally:
            if source.problem:
                self.unfinished[path] = source.problem

    def _search_chunks(
        self,
        chunks_from: Callable[[int, bool], Iterator[Chunk]],
        start: SearchPosition,
        version: int,
        sections: _Sections | None = None,
    ) -> Iterator[tuple[SearchPosition, Hit]]:
        path, reported, lines = start.path, start.line, self._lines
        passed = 0
        if start.version != version:
            start, passed = SearchPosition(path, reported, 0, 1, version), reported
        remaining = chunks_from(start.offset, bool(start.mid_line))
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


def _is_ready(job: Future[None] | None) -> bool:
    return job is None or job.done()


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

"""A resumable search through many files, and the formatting of its matches."""

from __future__ import annotations

import io
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

from vfs_actions.definition.running import RunningContext
from vfs_actions.replies.pages import OutOfTime, room_for_items, version_tag
from vfs_actions.replies.wording import shown
from vfs_actions.search.lines import Hit, LineSearch, Paused, chunks
from vfs_actions.search.patterns import LinePattern
from vfs_actions.search.walk import VANISHED, Contents
from vfs_actions.text.decoding import Encoding
from vfs_actions.text.excerpts import TextFile
from vfs_core import Entry

_MAX_LINE_WIDTH = 1000
_CUT = "[…]"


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


class Grep:
    def __init__(
        self,
        context: RunningContext,
        contents: Contents,
        lines: LineSearch,
        cursor_at: Callable[[SearchPosition], str],
        *,
        files_only: bool,
        encoding: str,
        is_one_file: bool,
    ) -> None:
        self._context = context
        self._contents = contents
        self._lines = lines
        self._cursor_at = cursor_at
        self._files_only = files_only
        self._encoding = encoding
        # In a tree, the files that are plainly UTF-8 are read as that whatever `encoding` says.
        self._is_forced = is_one_file
        self.files_searched = 0
        #: The first file searched whose encoding was a guess.
        self.first_guess: tuple[str, Encoding] | None = None

    def search(
        self, files: Iterable[Entry], start: SearchPosition
    ) -> Generator[tuple[SearchPosition, Hit], None, None]:
        """Yield each match with the position just past it. Raise `OutOfTime` at the deadline."""
        deadline, may_match = self._context.deadline, self._lines.pattern.may_match
        previous, now = "", time.monotonic
        with closing(self._contents.each(files)) as fetched:
            for path, data in fetched:
                if now() > deadline and previous:
                    raise OutOfTime(self._cursor_at(SearchPosition(previous)))
                previous = path
                self.files_searched += 1
                if data is None or may_match(data) or self._is_forced:
                    position = start if path == start.path else SearchPosition(path)
                    yield from self._open_and_search(data, position)

    def _open_and_search(
        self, data: bytes | None, start: SearchPosition
    ) -> Iterator[tuple[SearchPosition, Hit]]:
        if data is not None:
            yield from self._search_file(self._text_file(io.BytesIO(data), len(data)), start, 0)
            return
        with suppress(*VANISHED), self._context.fs.open(start.path) as reader:
            file = self._text_file(reader, reader.entry.size)
            yield from self._search_file(file, start, version_tag(reader.entry))

    def _text_file(self, reader: io.BufferedIOBase, size: int) -> TextFile:
        return TextFile(reader, size, self._encoding, forced=self._is_forced)

    def _search_file(
        self, file: TextFile, start: SearchPosition, version: int
    ) -> Iterator[tuple[SearchPosition, Hit]]:
        if file.is_binary:
            return
        path, reported = start.path, start.line
        if not version or start.version != version:
            start = SearchPosition(path, reported, 0, 1, version)
        remaining = chunks(file, start.offset, bool(start.mid_line))
        chunk, line = next(remaining, None), start.offset_line
        place, earlier = start, b""
        while chunk:
            following = next(remaining, None)
            if chunk.guess and not self.first_guess:
                self.first_guess = path, chunk.guess
            here = SearchPosition(path, 0, chunk.offset, line, version, int(chunk.starts_mid_line))
            # Context lines may be in the previous chunk, so a search with context resumes there.
            place = place if self._lines.context_lines else here
            neighbours = earlier, following.text if following and not chunk.ends_mid_line else b""
            try:
                if place.offset > start.offset and time.monotonic() > self._context.deadline:
                    raise Paused(line - 1)
                for hit in self._lines.hits(chunk, line, reported, neighbours):
                    if self._files_only:
                        yield SearchPosition(path), hit
                        return
                    reported = hit.line
                    yield SearchPosition(path, reported, *place[2:]), hit
            except Paused as pause:
                stop = place._replace(line=max(reported, pause.line))
                raise OutOfTime(self._cursor_at(stop)) from None
            place, earlier = here, b"" if chunk.ends_mid_line else chunk.text
            if following:
                line += chunk.text.count(b"\n")
            chunk = following


def _guess_note(guess: Encoding | None) -> str:
    return f" [read as {guess}]" if guess else ""


class MatchReport:
    """Formats the matches of one page. No line is shown twice on it."""

    def __init__(self, pattern: LinePattern, max_chars: int, files_only: bool) -> None:
        self._pattern = pattern
        self._files_only = files_only
        self._width = min(_MAX_LINE_WIDTH, max_chars // 4)
        if files_only:
            self._width //= 5
        self._path = ""
        self._guess: Encoding | None = None
        self._last_shown = 0
        self.room = room_for_items(max_chars)
        #: Bounds the size of `data`, where a short match takes far more room than in the text.
        self.max_matches = max_chars // 40

    def add(self, path: str, hit: Hit) -> tuple[dict[str, Any], str]:
        """Return the match as data, and the text that it adds to the page."""
        text, is_cut = self._fitted(hit.text, hit.column, self._width)
        match: dict[str, Any] = {"path": path, "line": hit.line, "text": text}
        if is_cut:
            match["truncated"] = True
        if hit.guess:
            match["guessed_encoding"] = hit.guess.name
        if self._files_only:
            return match, shown(path) + _guess_note(hit.guess)
        heading = ""
        if path != self._path:
            heading = ("\n" if self._path else "") + shown(path) + _guess_note(hit.guess) + "\n"
            self._path, self._last_shown = path, 0
        elif hit.guess and hit.guess != self._guess:
            heading = _guess_note(hit.guess).lstrip() + "\n"
        self._guess = hit.guess
        if not (hit.before or hit.after):
            return match, f"{heading}{hit.line}:{text}"
        return match, heading + "\n".join(self._with_context(hit, match))

    def _with_context(self, hit: Hit, match: dict[str, Any]) -> list[str]:
        # One match with all its context takes at most half a page.
        count = len(hit.before) + len(hit.after)
        share = self.room // (2 * count) - len(str(hit.line)) - 8
        width = max(min(self._width, share), 10)
        reach = count if share >= 10 else self.room // 120
        before = hit.before[-reach:]
        first = hit.line - len(before)
        match["before"], match["after"] = [], []
        lines = ["--"] if 0 < self._last_shown < first - 1 else []
        for number, line in enumerate(before, first):
            if number > self._last_shown:
                match["before"].append(text := self._fitted(line, 0, width)[0])
                lines.append(f"{number}-{text}")
        lines.append(f"{hit.line}:{match['text']}")
        for number, line in enumerate(hit.after[:reach], hit.line + 1):
            end = min(len(line), self._pattern.stretch)
            if self._pattern.find(line, 0, end, line.isascii()) >= 0:
                break
            match["after"].append(text := self._fitted(line, 0, width)[0])
            lines.append(f"{number}-{text}")
        self._last_shown = hit.line + len(match["after"])
        return lines

    @staticmethod
    def _fitted(line: bytes, column: int, width: int) -> tuple[str, bool]:
        """Return the line, or the part of it around byte `column`, and whether it was cut."""
        if len(line) <= 4 * width and len(text := line.decode()) <= width:
            return text, False
        start = max(column - width // 4, 0)
        text = line[start : start + 4 * width + 8].decode(errors="ignore")
        return _CUT * (start > 0) + text[:width] + _CUT * (len(text) > width), True

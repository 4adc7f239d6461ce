"""Matches as a model reads them: under their file's name, `12:` a match and `13-` its context."""

from __future__ import annotations

from typing import Any

from vfs_actions.replies.pages import room_for_items
from vfs_actions.replies.wording import shown
from vfs_actions.search.lines import Hit
from vfs_actions.search.patterns import LinePattern

MAX_LINE_WIDTH = 1000
_CUT = "[…]"


class Report:
    """One page. A line that was already shown on it is not shown again."""

    def __init__(self, pattern: LinePattern, max_chars: int, files_only: bool) -> None:
        self._pattern = pattern
        self._files_only = files_only
        self._width = min(MAX_LINE_WIDTH, max_chars // 4)
        self._path = ""
        self._last_shown = 0
        self.room = room_for_items(max_chars)
        #: Short lines cost far more as `data` than as text.
        self.max_matches = max_chars // 40

    def add(self, path: str, hit: Hit) -> tuple[dict[str, Any], str]:
        """The match as data, and the text that it adds to the page."""
        text, is_cut = self._fitted(hit.text, hit.column, self._width)
        match: dict[str, Any] = {"path": path, "line": hit.line, "text": text}
        if self._files_only:
            match["text"], is_cut = self._fitted(hit.text, hit.column, self._width // 5)
        if is_cut:
            match["truncated"] = True
        if self._files_only:
            return match, shown(path)
        heading = ""
        if path != self._path:
            heading = ("\n" if self._path else "") + shown(path) + "\n"
            self._path, self._last_shown = path, 0
        if not (hit.before or hit.after):
            return match, f"{heading}{hit.line}:{text}"
        return match, heading + "\n".join(self._with_context(hit, match))

    def _with_context(self, hit: Hit, match: dict[str, Any]) -> list[str]:
        # One match with all its context takes at most half a page.
        share = self.room // (2 * (len(hit.before) + len(hit.after))) - len(str(hit.line)) - 8
        width = max(min(self._width, share), 10)
        reach = None if share >= 10 else self.room // 120
        first = hit.line - len(hit.before[::-1][:reach])
        before = hit.before[len(hit.before) - (hit.line - first) :]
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
        """The line, or the part of it around byte `column`, and whether it was cut."""
        if len(line) <= 4 * width and len(text := line.decode()) <= width:
            return text, False
        start = max(column - width // 4, 0)
        text = line[start : start + 4 * width + 8].decode(errors="ignore")
        return _CUT * (start > 0) + text[:width] + _CUT * (len(text) > width), True

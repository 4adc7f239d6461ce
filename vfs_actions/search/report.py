"""Formatting the matches of a search."""

from __future__ import annotations

from typing import Any

from vfs_actions.replies.pages import room_for_items
from vfs_actions.replies.wording import shown
from vfs_actions.search.lines import Hit
from vfs_actions.search.patterns import LinePattern
from vfs_actions.text.decoding import Encoding

_MAX_LINE_WIDTH = 1000
_CUT = "[…]"
# Matches in the part of a line that is cut off are looked for this far, and counted up to this.
_BYTES_CHECKED = 2**20
_MAX_COUNTED = 20
# How far back to look for a match that the cut runs through.
_STRADDLE = 40


def _guess_note(guess: Encoding | None) -> str:
    return f" [read as {guess}]" if guess else ""


class MatchReport:
    """Formats the matches of one page. No line is shown twice on it."""

    def __init__(
        self, pattern: LinePattern, max_chars: int, files_only: bool, by_line: bool
    ) -> None:
        self._pattern = pattern
        self._files_only = files_only
        self._by_line = by_line
        self._width = min(_MAX_LINE_WIDTH, max_chars // 4)
        if files_only:
            self._width //= 5
        self._path = self._section = ""
        self._guess: Encoding | None = None
        self._last_shown = 0
        self.room = min(room_for_items(max_chars), max_chars - min(500, max_chars // 10))
        #: Bounds the size of `data`, where a short match takes far more room than in the text.
        self.max_matches = max_chars // 40

    def add(self, path: str, hit: Hit) -> tuple[dict[str, Any], str]:
        """Return the match as data, and the text that it adds to the page."""
        if self._by_line:
            row, is_cut = self._fitted(hit.text, hit.column, self._width)
            text = f"{hit.line}:{row}"
        else:
            rows, is_cut = self._rows(hit)
            row = "\n".join(rows)
            text = "\n".join(f"{number}:{each}" for number, each in enumerate(rows, hit.line))
        match: dict[str, Any] = {"path": path, "line": hit.line, "text": row}
        if is_cut:
            match["truncated"] = True
        if hit.guess:
            match["guessed_encoding"] = hit.guess.name
        if hit.section:
            match["section"] = hit.section
        if self._files_only:
            return match, shown(path) + _guess_note(hit.guess)
        heading = ""
        if path != self._path:
            heading = ("\n" if self._path else "") + shown(path) + _guess_note(hit.guess) + "\n"
            self._path, self._section, self._last_shown = path, "", 0
        elif hit.guess and hit.guess != self._guess:
            heading = _guess_note(hit.guess).lstrip() + "\n"
        if hit.section != self._section:
            heading += f"[{hit.section}]\n"
        self._guess, self._section = hit.guess, hit.section
        if is_cut and self._by_line and (note := self._unseen_note(hit, row)):
            match["more_matches"] = True
            text += note
        if hit.before or hit.after:
            text = "\n".join(self._with_context(hit, match, text))
        return match, heading + text

    def _rows(self, hit: Hit) -> tuple[list[str], bool]:
        """Return the lines of a hit, in at most a quarter of a page, and whether any was cut."""
        first, *others = hit.text.removesuffix(b"\n").split(b"\n")
        text, is_cut = self._fitted(first, hit.column, self._width)
        rows, room = [text], (0 if self._files_only else self.room // 4) - len(text)
        for shown_count, line in enumerate(others):
            text, is_long = self._fitted(line, 0, self._width)
            if (room := room - len(text) - 12) < 0:
                return [*rows, f"[… and {len(others) - shown_count:,} more lines]"], True
            rows.append(text)
            is_cut |= is_long
        return rows, is_cut

    def _unseen_note(self, hit: Hit, part: str) -> str:
        """Return a note if the line has matches besides the `part` that is shown."""
        line, pattern = hit.text, self._pattern
        start = max(hit.column - self._width // 4, 0) + len(part.strip(_CUT).encode())
        is_ascii, reach = line.isascii(), min(len(line), hit.column + pattern.longest_line)
        first = pattern.span(line, hit.column, reach, is_ascii)
        count, place = 0, max(start - _STRADDLE, first[1] if first else 0)
        # Each search may scan to `end`, and a page has about as many cut lines as this count.
        end = min(len(line), place + min(_BYTES_CHECKED, pattern.longest_line // _MAX_COUNTED**2))
        while count < _MAX_COUNTED and place < end:
            if (span := pattern.span(line, place, end, is_ascii)) is None or span[0] == span[1]:
                break
            count, place = count + (span[1] > start), span[1]
        if count == _MAX_COUNTED or end < len(line):
            number = f"At least {count} more" if count else "Perhaps more"
        elif not (number := f"{count} more" if count else ""):
            return ""
        return f" [{number} in this line: set only_matching]"

    def _with_context(self, hit: Hit, match: dict[str, Any], numbered: str) -> list[str]:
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
        lines.append(numbered)
        last = hit.line + hit.text.count(b"\n")
        for number, line in enumerate(hit.after[:reach], last + 1):
            end = min(len(line), self._pattern.window)
            if self._pattern.find(line, 0, end, line.isascii()) >= 0:
                break
            match["after"].append(text := self._fitted(line, 0, width)[0])
            lines.append(f"{number}-{text}")
        self._last_shown = last + len(match["after"])
        return lines

    @staticmethod
    def _fitted(line: bytes, column: int, width: int) -> tuple[str, bool]:
        """Return the line, or the part of it around byte `column`, and whether it was cut."""
        if len(line) <= 4 * width and len(text := line.decode(errors="ignore")) <= width:
            return text, False
        start = max(column - width // 4, 0)
        text = line[start : start + 4 * width + 8].decode(errors="ignore")
        return _CUT * (start > 0) + text[:width] + _CUT * (len(text) > width), True

"""Finding the one place where each hunk of a patch belongs, and applying it there."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise

from vfs_actions.text.edits import AmbiguousMatchError, EditableText, LineChange, NoMatchError
from vfs_actions.text.encoding import TextError
from vfs_actions.text.near_misses import CHARACTERS_SEARCHED, no_match_message
from vfs_actions.text.patch_parsing import FilePatch, Hunk
from vfs_core.errors import LimitError

_MAX_LINES = 4_000_000
#: The most lines that may be compared for one file: about a second's work.
_MAX_WORK = 200_000_000
# What one step of a loop of our own costs, in lines compared.
_LOOP_COST = 40
_PLACES_NAMED = 10
_INVALID_BYTE = re.compile("[\udc80-\udcff]")


def new_content(file: FilePatch) -> str:
    """Return the text of a file that the patch creates."""
    lines: list[str] = []
    for hunk in file.hunks:
        if any(mark == "-" for mark, _ in hunk.lines):
            raise TextError("The patch removes lines from a file that it says is new.")
        lines += (_ended(hunk, index) for index in range(len(hunk.lines)))
    is_unterminated = bool(file.hunks) and file.hunks[-1].final_newline is False
    return "".join(lines)[: -1 if is_unterminated else None]


def _ended(hunk: Hunk, index: int) -> str:
    return hunk.lines[index][1] + ("\r\n" if index in hunk.crlf else "\n")


def apply_hunks(text: EditableText, file: FilePatch, is_as_read: bool) -> bool:
    """Apply a file's hunks. Return whether any matched only when whitespace was ignored.

    `is_as_read` is false if the file has changed since the model read it. Line numbers then do not
    choose between places.
    """
    if text.line_count > _MAX_LINES:
        raise LimitError(f"a file of over {_MAX_LINES:,} lines cannot be patched")
    hunks = [hunk for hunk in file.hunks if hunk.lines]
    if text.encoding.bom:
        if any(line.startswith("\ufeff") for hunk in hunks for line in _old_lines(hunk)):
            text._include_mark()  # Git takes a byte order mark for a part of the first line.
        else:
            for hunk in hunks:
                hunk.lines = [(mark, line.removeprefix("\ufeff")) for mark, line in hunk.lines]
    finder = _Finder(text.content, hunks, file.is_unified, is_as_read)
    starts = finder.starts()
    changes = sorted(
        (
            change
            for hunk, start in zip(hunks, starts, strict=True)
            for change in _changes(hunk, start)
        ),
        key=lambda change: change[:2],
    )
    for earlier, later in pairwise(changes):
        if earlier.stop > later.start:
            raise TextError(f"Two hunks change line {later.start + 1}. Make them one hunk.")
    # Only a diff made from the file's own bytes has a CR in it.
    has_exact_ends = any(hunk.crlf for hunk in hunks)
    last = [h for h, start in zip(hunks, starts, strict=True) if finder.reaches_end(h, start)]
    final_newline = last[-1].final_newline if last else None
    text._change_lines(changes, final_newline=final_newline, exact_ends=has_exact_ends)
    return finder.ignored_whitespace


def _old_lines(hunk: Hunk) -> list[str]:
    return [line for mark, line in hunk.lines if mark != "+"]


def _changes(hunk: Hunk, line: int) -> Iterator[LineChange]:
    """Yield each run of removed and added lines. Context is never rewritten."""
    for is_context, group in groupby(range(len(hunk.lines)), lambda i: hunk.lines[i][0] == " "):
        indexes = list(group)
        added = [_ended(hunk, index) for index in indexes if hunk.lines[index][0] == "+"]
        stop = line + len(indexes) - len(added)
        if not is_context:
            yield LineChange(line, stop, "".join(added))
        line = stop


class _Index:
    """A file's lines, normalised by `key`, and the line numbers of the `wanted` ones."""

    def __init__(self, lines: list[str], wanted: set[str], key: Callable[[str], str]) -> None:
        self.key = key
        self.lines = lines if key is str else list(map(key, lines))
        self.places: dict[str, list[int]] = {key(line): [] for line in wanted}
        for number, line in enumerate(self.lines):
            if line in self.places:
                self.places[line].append(number)


class _Finder:
    def __init__(self, content: str, hunks: list[Hunk], is_unified: bool, is_as_read: bool) -> None:
        # The model sees each invalid byte as U+FFFD.
        self._content = content if content.isascii() else _INVALID_BYTE.sub("\ufffd", content)
        self._lines = self._content.removesuffix("\n").split("\n") if content else []
        self._hunks = hunks
        self._wanted = {line for hunk in hunks for line in (*_old_lines(hunk), *hunk.anchors)}
        # OpenAI's format is defined to ignore indentation as a last resort. A unified diff is not.
        self._keys: list[Callable[[str], str]] = [str, str.rstrip, *[str.strip] * (not is_unified)]
        self._indexes: dict[object, _Index] = {}
        self._trusts_numbers = is_as_read
        #: How far from its stated line the last numbered hunk was found.
        self._shift = 0
        self._work_left = _MAX_WORK
        self.ignored_whitespace = False

    def reaches_end(self, hunk: Hunk, start: int) -> bool:
        return start + len(_old_lines(hunk)) == len(self._lines)

    def starts(self) -> list[int]:
        """Return where each hunk starts. Raise unless there is exactly one way to place them."""
        choices = [self._choices(number, hunk) for number, hunk in enumerate(self._hunks)]
        if all(len(places) == 1 for places in choices):
            return [places[0] for places in choices]
        # Hunks come in the file's order. So if placing each as early as it can go gives the same
        # as placing each as late as it can go, there is no other way.
        sizes = [len(_old_lines(hunk)) for hunk in self._hunks]
        earliest, latest, floor, ceiling = [], [], 0, len(self._lines)
        for number, places in enumerate(choices):
            if (index := bisect_left(places, floor)) == len(places):
                several = next(n for n, each in enumerate(choices) if len(each) > 1)
                raise self._ambiguous(several, choices[several])
            earliest.append(places[index])
            floor = places[index] + sizes[number]
        for places, size in zip(reversed(choices), reversed(sizes), strict=True):
            ceiling = places[bisect_right(places, ceiling - size) - 1]
            latest.append(ceiling)
        for number, (first, last) in enumerate(zip(earliest, reversed(latest), strict=True)):
            if first != last:
                raise self._ambiguous(number, [p for p in choices[number] if first <= p <= last])
        return earliest

    def _choices(self, number: int, hunk: Hunk) -> list[int]:
        """Return the places where one hunk could start, in order."""
        if not _old_lines(hunk):
            return self._places_to_insert(number, hunk)
        for key in self._keys:
            if places := self._matches(hunk, key):
                self.ignored_whitespace |= key is not str
                if hunk.start is not None and len(places) == 1:
                    self._shift = places[0] - hunk.start
                return places
        if hunk.lines[-1] == (" ", "") and not hunk.is_at_end:
            # Models often add an empty context line after the file's final line end.
            shorter = Hunk(hunk.lines[:-1])
            start = len(self._lines) - len(old := _old_lines(shorter))
            if old and start >= 0 and self._lines[start:] == old:
                hunk.lines.pop()
                return [start]
        shown, old_text = self._content[:CHARACTERS_SEARCHED], "\n".join(_old_lines(hunk))
        if hunk.anchors and self._matches(Hunk(hunk.lines), self._keys[-1]):
            raise NoMatchError(f"{self._name(number)} does not come after its @@ lines.")
        subject = f"The text that {self._name(number).lower()} keeps and removes"
        raise NoMatchError(no_match_message(shown, old_text, subject))

    def _matches(self, hunk: Hunk, key: Callable[[str], str]) -> list[int]:
        old = list(map(key, _old_lines(hunk)))
        lines = self._lines if key is str else self._index(key).lines

        def matching(starts: Sequence[int]) -> list[int]:
            self._spend(len(starts) * (len(old) + _LOOP_COST))
            return [s for s in starts if s >= 0 and lines[s : s + len(old)] == old]

        if hunk.is_at_end and (places := matching([len(lines) - len(old)])):
            return places
        # In a generated diff, a hunk is usually off by as many lines as the previous one. In one
        # that a model wrote, the errors are unrelated.
        shift = self._shift if hunk.is_counted else 0
        stated = () if hunk.start is None else sorted({hunk.start, hunk.start + shift})
        if self._trusts_numbers and (places := matching(stated)):
            return places
        index = self._index(key)
        offset = min(range(len(old)), key=lambda n: len(index.places[old[n]]))
        places = matching([place - offset for place in index.places[old[offset]]])
        anchors = self._anchors(hunk) if places else None
        return places if anchors is None else self._under(anchors, places)

    def _anchors(self, hunk: Hunk) -> list[int] | None:
        """Return where the last `@@` line is. A lone one that is not in the file is ignored."""
        found = None
        for anchor in hunk.anchors:
            places = (
                self._index(str).places[anchor] or self._index(str.strip).places[anchor.strip()]
            )
            found = places if found is None else self._under(found, places, 1)
        return found if found or len(hunk.anchors) > 1 else None

    def _under(self, anchors: list[int], places: list[int], skip: int = 0) -> list[int]:
        """Return the `places` in each anchor's indented block, or else the first after it."""
        found: set[int] = set()
        for anchor in anchors:
            end = self._end_of_block(anchor)
            under = places[bisect_left(places, anchor + skip) : bisect_left(places, end)]
            if not under or end == anchor + 1:
                after = bisect_right(places, anchor)
                under += places[after : after + 1]
            self._spend(_LOOP_COST + len(under))
            found.update(under)
        return sorted(found)

    def _end_of_block(self, head: int) -> int:
        lines = self._lines
        depth = len(lines[head]) - len(lines[head].lstrip())
        for number in range(head + 1, len(lines)):
            self._spend(_LOOP_COST)
            bare = lines[number].lstrip()
            if bare[:1] not in ("", "{", ")") and len(lines[number]) - len(bare) <= depth:
                return number
        return len(lines)

    def _places_to_insert(self, number: int, hunk: Hunk) -> list[int]:
        if hunk.is_at_end or not self._lines:
            return [len(self._lines)]
        if anchors := self._anchors(hunk):
            return [anchor + 1 for anchor in anchors]
        is_numbered = self._trusts_numbers and not self._shift
        if is_numbered and hunk.start is not None and hunk.start <= len(self._lines):
            return [hunk.start]
        raise AmbiguousMatchError(
            f"{self._name(number)} only adds lines, and nothing shows where they go."
            " Include a few unchanged lines around them."
        )

    def _index(self, key: Callable[[str], str]) -> _Index:
        if key not in self._indexes:
            self._indexes[key] = _Index(self._lines, self._wanted, key)
        return self._indexes[key]

    def _spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise LimitError("these hunks match in too many places; give them more distinct lines")

    def _name(self, number: int) -> str:
        return f"Hunk {number + 1}" if len(self._hunks) > 1 else "The hunk"

    def _ambiguous(self, number: int, places: list[int]) -> AmbiguousMatchError:
        lines = ", ".join(str(place + 1) for place in places[:_PLACES_NAMED])
        more = " and more" * (len(places) > _PLACES_NAMED)
        return AmbiguousMatchError(
            f"{self._name(number)} matches at lines {lines}{more}."
            " Include more unchanged lines around it, and keep the hunks in the file's order."
        )

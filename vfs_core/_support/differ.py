"""The line differ, for diffs and merges. Its time grows about as the number of lines does."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

MAX_DIFF_BYTES = 8 * 2**20
_MAX_DIFF_LINES = 250_000
# difflib takes up to cubic time, so it is only given this many lines at once, this many times.
_WINDOW = 80
_WINDOWS = 400

Lines = Sequence[Hashable]


class Difference(NamedTuple):
    """`old[old_start:old_end]` is replaced by `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def is_too_large(data: bytes) -> bool:
    return len(data) > MAX_DIFF_BYTES or data.count(b"\n") > _MAX_DIFF_LINES


def differences(old: Lines, new: Lines) -> Iterator[Difference]:
    """Yield where two lists of lines differ, in order, with an unchanged line between any two."""
    old_done = new_done = 0
    for old_line, new_line in _unchanged_lines(old, new):
        if old_line > old_done or new_line > new_done:
            yield Difference(old_done, old_line, new_done, new_line)
        old_done, new_done = old_line + 1, new_line + 1


def _unchanged_lines(old: Lines, new: Lines) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of unchanged lines in order, and finally `(len(old), len(new))`."""
    i = j = 0
    windows = _WINDOWS
    for old_stop, new_stop in (*_anchors(old, new), (len(old), len(new))):
        old_end, new_end = old_stop, new_stop
        while i < old_end and j < new_end and old[old_end - 1] == new[new_end - 1]:
            old_end, new_end = old_end - 1, new_end - 1
        while i < old_end and j < new_end:
            if old[i] == new[j]:
                yield i, j
                i, j = i + 1, j + 1
                continue
            left, right = old[i : min(i + _WINDOW, old_end)], new[j : min(j + _WINDOW, new_end)]
            if not windows or set(left).isdisjoint(right):
                i, j = i + len(left), j + len(right)
                continue
            windows -= max(len(left), len(right)) > _WINDOW // 4
            blocks = SequenceMatcher(None, left, right).get_matching_blocks()[:-1]
            for a, b, size in blocks:
                yield from zip(range(i + a, i + a + size), range(j + b, j + b + size), strict=True)
            i, j = i + blocks[-1].a + blocks[-1].size, j + blocks[-1].b + blocks[-1].size
        yield from zip(range(old_end, old_stop + 1), range(new_end, new_stop + 1), strict=True)
        i, j = old_stop + 1, new_stop + 1


def _anchors(old: Lines, new: Lines) -> list[tuple[int, int]]:
    """Return the longest common subsequence of the lines unique in each file (patience diff)."""
    old_counts, new_counts = Counter(old), Counter(new)
    place = {line: j for j, line in enumerate(new) if new_counts[line] == 1 == old_counts[line]}
    pairs = [(i, place[line]) for i, line in enumerate(old) if line in place]
    tops: list[int] = []
    piles: list[int] = []
    for _, j in pairs:
        pile = bisect_left(tops, j)
        tops[pile : pile + 1] = [j]
        piles.append(pile)
    run, wanted = [], len(tops) - 1
    for pair, pile in zip(reversed(pairs), reversed(piles), strict=True):
        if pile == wanted:
            run.append(pair)
            wanted -= 1
    return run[::-1]

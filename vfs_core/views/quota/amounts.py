"""`Amount`: what a quota counts, and measuring it by listing a tree or a history."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from vfs_core.adapter import WHOLE_TREE, Adapter, scan_readable
from vfs_core.entries import Entry, Kind


class Amount(NamedTuple):
    """Bytes, files, and `others`: directories and links. Each method works unit by unit."""

    bytes: int = 0
    files: int = 0
    others: int = 0

    @classmethod
    def of(cls, kind: Kind | None, size: int = 0) -> Amount:
        return cls(size, 1) if kind == "file" else cls(others=int(kind in ("directory", "symlink")))

    @classmethod
    def of_entry(cls, entry: Entry | None) -> Amount:
        return NOTHING if entry is None else cls.of(entry.kind, entry.size)

    def plus(self, other: Amount) -> Amount:
        return Amount(self[0] + other[0], self[1] + other[1], self[2] + other[2])

    def minus(self, other: Amount) -> Amount:
        return Amount(self[0] - other[0], self[1] - other[1], self[2] - other[2])

    def beyond(self, other: Amount) -> Amount:
        """As `minus`, but never below zero."""
        return self.minus(other).at_least(NOTHING)

    def at_least(self, other: Amount) -> Amount:
        return Amount(*map(max, self, other))

    def at_most(self, other: Amount) -> Amount:
        return Amount(*map(min, self, other))

    def scaled(self, times: int, over: int = 1) -> Amount:
        return Amount(*(each * times // over for each in self))

    def is_within(self, other: Amount) -> bool:
        return self[0] <= other[0] and self[1] <= other[1] and self[2] <= other[2]

    def unit_over(self, limit: Amount, growth: Amount) -> int | None:
        """Return the index of a unit that is over `limit`, out of those that `growth` adds to."""
        for unit in range(len(self)):
            if growth[unit] > 0 and self[unit] > limit[unit]:
                return unit
        return None


NOTHING = Amount()
UNLIMITED = Amount(2**80, 2**80, 2**80)


def total(amounts: Iterable[Amount]) -> Amount:
    return Amount(*map(sum, zip(*amounts, strict=True)))


#: The directory of the history that holds the counts.
DIRECTORY = "quota"
#: Matches the paths in a history that are not part of its size: the counts, those of its scopes,
#: and the two files that writing a count creates in an empty history.
is_bookkeeping = re.compile(
    rf"(scopes/[^/]+/)*{DIRECTORY}(/|\Z)|(reserve|format|\.gitignore)\Z"
).match


def measure(store: Adapter) -> tuple[int, int]:
    """Return the total bytes and the number of files in the readable directories of `store`."""
    amount = amount_in(store)
    return amount.bytes, amount.files


def measure_history(state: Adapter) -> int:
    """Return the size in bytes of the history in `state`."""
    return amount_in_history(state).bytes


def amount_in(store: Adapter) -> Amount:
    return _add_up(_everything_readable(store))


def amount_in_history(state: Adapter) -> Amount:
    return _add_up(each for each in _everything_readable(state) if not is_bookkeeping(each.path))


def _everything_readable(store: Adapter) -> Iterable[Entry]:
    return scan_readable(store, "", WHOLE_TREE, denied=lambda _: None)


def _add_up(entries: Iterable[Entry]) -> Amount:
    size, kinds = 0, Counter[str]()
    for entry in entries:
        kinds[entry.kind] += 1
        if entry.kind == "file":
            size += entry.size
    return Amount(size, kinds["file"], kinds["directory"] + kinds["symlink"])

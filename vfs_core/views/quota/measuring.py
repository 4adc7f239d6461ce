"""Measuring a tree or a history by listing it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from vfs_core.adapter import WHOLE_TREE, Adapter, scan_readable
from vfs_core.entries import Entry
from vfs_core.views.quota.amounts import Amount
from vfs_core.views.quota.count import DIRECTORY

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

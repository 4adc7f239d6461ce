"""The changes that a context has made, so that an undo can tell when their records have gone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple


class Landed(NamedTuple):
    """One call's change to one filesystem."""

    record_id: str
    action: str
    #: When the change had been made.
    timestamp: datetime
    #: The ids of the records that the call reversed.
    undoes: tuple[str, ...]


def standing(ledger: Sequence[Landed], undone_elsewhere: Iterable[str] = ()) -> list[Landed]:
    """Return the changes that are not undos and have not been undone, newest first."""
    undone, found = set(undone_elsewhere), []
    for each in reversed(ledger):
        if each.record_id not in undone:
            undone.update(each.undoes)
            if not each.undoes:
                found.append(each)
    return found

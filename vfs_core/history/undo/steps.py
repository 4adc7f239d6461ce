"""`Steps`: announcing edits in the journal, making them, and noting how each turned out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from vfs_core._support.concurrency import in_parallel, outcome_of
from vfs_core.adapter import Adapter, mode_for
from vfs_core.entries import Attributes
from vfs_core.errors import AccessDeniedError, ConflictError, StorageError, VFSError
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.saving import Saver
from vfs_core.operations import files
from vfs_core.operations.edits import Edit, Node
from vfs_core.operations.landing import in_batches

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Steps:
    """What every recorded change does. Callers are inside `changing`."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.store = journal.files
        self.saver = Saver(journal)

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self.journal.lock:
            if not self.journal.is_open:
                raise AccessDeniedError("the recording has ended")
            yield

    def land_one(self, edit: Edit, act: Callable[[], _Result]) -> _Result:
        return or_raise(self.land([edit], lambda: [outcome_of(act)()], quota_exempt=False)[0])

    def land(
        self, edits: Sequence[Edit], act: Callable[[], Sequence[_Result]], quota_exempt: bool
    ) -> Sequence[_Result]:
        """Write `edits` to the journal, make them by calling `act`, and note each outcome."""
        numbers = self.announce(edits, quota_exempt)
        try:
            outcomes = act()
        except VFSError as refusal:
            self.settle(numbers, [refusal] * len(edits))
            raise
        self.settle(numbers, outcomes)
        return outcomes

    def announce(self, edits: Sequence[Edit], quota_exempt: bool) -> range:
        """Write `edits` to the journal, after one for each parent that they create.

        Return the numbers of `edits`. The parents stay uncertain, as a failed write may make them.
        """
        parents = [new_directory(self.store, path) for path in self.saver.missing_parents(edits)]
        return self.journal.announce([*parents, *edits], quota_exempt)[len(parents) :]

    def settle(self, numbers: range, outcomes: Sequence[object]) -> None:
        journal = self.journal
        for number, outcome in zip(numbers, outcomes, strict=True):
            if not isinstance(outcome, VFSError):
                landed = self.saver.as_landed(journal.edits[number], outcome)
                journal.landed(number, outcome, landed)
            elif not isinstance(outcome, StorageError):
                journal.void(number)

    def save_and_land(
        self,
        items: Sequence[_Item],
        save: Callable[[_Item], Edit],
        land: Callable[[Sequence[tuple[_Item, Edit]]], Sequence[_Result]],
    ) -> Sequence[_Result | VFSError]:
        """Call `save` on each item, then `land` on each batch. Return every item's outcome."""
        outcomes: dict[int, _Result | VFSError] = {}
        for batch in in_batches(range(len(items)), lambda _: 0):
            chosen = (items[index] for index in batch)
            prepared = in_parallel(outcome_of(save), chosen, files.readers(self.store))
            ready = {}
            for index, each in zip(batch, prepared, strict=True):
                if isinstance(each, VFSError):
                    outcomes[index] = each
                else:
                    ready[index] = items[index], each
            try:
                landed: Sequence[_Result | VFSError] = land(list(ready.values())) if ready else ()
            except ConflictError as conflict:
                if conflict.path is not None:
                    raise
                landed = [conflict] * len(ready)  # Nothing was tried, so each may be tried again.
            outcomes.update(zip(ready, landed, strict=True))
        return [outcomes[index] for index in range(len(items))]


def new_directory(store: Adapter, path: str, mode: int | None = None) -> Edit:
    attributes = Attributes(mode_for(store, "directory", path, mode))
    return Edit(path, None, Node("directory", attributes=attributes))


def or_raise(outcome: _Result | VFSError) -> _Result:
    if isinstance(outcome, VFSError):
        raise outcome
    return outcome

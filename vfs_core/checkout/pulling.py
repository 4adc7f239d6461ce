"""Bringing a filesystem's changes into a checkout's folder."""

from __future__ import annotations

import math
import time
from collections.abc import Container, Iterator, Mapping

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import WHOLE_TREE, ScanOptions, find_unless_behind_link, scan_readable
from vfs_core.checkout.sides import Side, Transfer
from vfs_core.entries import Attributes, Entry, kind_of
from vfs_core.errors import LimitError, VFSError
from vfs_core.operations import files
from vfs_core.operations.apply import restore
from vfs_core.operations.edits import Edit, Node
from vfs_core.operations.landing import ApplyOptions

_SECOND = 1_000_000_000
#: A file dated further ahead than this is given the current time, not one later still.
_FAR_FUTURE = 3600 * _SECOND


def listing(source: Side, max_bytes: int | None, left_out: dict[str, str]) -> dict[str, Entry]:
    """Return all that the filesystem shows, or raise as soon as that is over `max_bytes`."""

    def denied(error: VFSError) -> None:
        left_out[error.path or ""] = error.reason

    entries, total = {}, 0
    for entry in scan_readable(source.store, "", WHOLE_TREE, denied):
        if entry.kind != "other":
            entries[entry.path] = entry
            total += entry.size
            if max_bytes is not None and total > max_bytes:
                raise LimitError(f"too large to check out: the files are over {max_bytes:,} bytes")
    return entries


def outdated(source: Side, entries: Mapping[str, Entry]) -> set[str]:
    """Return the paths that have changed in the filesystem, whose listing is `entries`."""
    seen = source.seen
    doubtful = [entry for path, entry in entries.items() if path in seen]
    verdicts = in_parallel(
        lambda entry: source.has_changed(entry.path, entry), doubtful, files.readers(source.store)
    )
    changed = {entry.path for entry, verdict in zip(doubtful, verdicts, strict=True) if verdict}
    return changed | (entries.keys() ^ seen.keys())


def sparing(
    wanted: set[str], entries: Mapping[str, Entry], work: Mapping[str, Entry | None]
) -> set[str]:
    """Return the paths in `wanted` that can be brought in without touching the folder's `work`."""
    holding = paths.all_ancestors(work)

    def is_free(path: str) -> bool:
        if path in holding and kind_of(entries.get(path)) != "directory":
            return False
        above = (work[each] for each in paths.ancestors(path) if each in work)
        return all(kind_of(entry) == "directory" for entry in above)

    return {path for path in wanted if path not in work and is_free(path)}


class Pull:
    """Makes some paths of the folder what they are in the filesystem.

    `times` has the last time of each file that was ever replaced or removed, and is added to.
    """

    def __init__(self, source: Side, folder: Side, times: dict[str, int], is_first: bool) -> None:
        self._source, self._folder = source, folder
        self._transfer = Transfer(source, folder)
        self._times = times
        self._is_first = is_first

    def run(
        self, wanted: set[str], entries: Mapping[str, Entry], left_out: dict[str, str]
    ) -> list[Edit]:
        store, transfer = self._folder.store, self._transfer
        # A file that is given a time of our choosing cannot be edited and keep its version.
        options = ApplyOptions(
            unconditional=True,
            workers=files.readers(self._source.store),
            on_written=lambda entry: transfer.arrived(entry, math.inf),
            left_out=left_out,
        )

        def find(path: str) -> Entry | None:
            return None if self._is_first else find_unless_behind_link(store, path)

        lost = (p for p in paths.all_ancestors(wanted & entries.keys()) - wanted if p in entries)
        wanted = wanted | {path for path in lost if kind_of(find(path)) != "directory"}
        edits: list[Edit] = []
        for path in sorted(wanted):
            try:
                edits += self._edits_for(path, find(path), entries.get(path), wanted)
            except VFSError as error:
                options.pass_over(path, error)
        restore(store, edits, options)
        done = [edit for edit in edits if not options.is_left_out(edit.path)]
        transfer.note_the_rest(done)
        return done

    def _edits_for(
        self, path: str, here: Entry | None, entry: Entry | None, planned: Container[str]
    ) -> Iterator[Edit]:
        if here is not None and here.kind == "file":
            self._times[path] = round((here.mtime or 0) * _SECOND)
        if entry is None:
            if here is None:
                self._transfer.gone(path)
            else:
                yield Edit.removing(here)
            return
        if kind_of(here) == "directory" != entry.kind:
            inside = self._folder.store.scan(path, ScanOptions(everything=True))
            yield from (Edit.removing(each) for each in inside if each.path not in planned)
        yield Edit(path, Node.or_none(here), self._transfer.copy_of(entry, self._attributes))

    def _attributes(self, entry: Entry) -> Attributes:
        if entry.kind == "symlink":
            return Attributes()
        mode, store = entry.mode, self._source.store
        if mode is None:
            # Keep a mode that only the folder can hold. Else take the one in an object's metadata.
            was = self._folder.seen.get(entry.path)
            mode = (
                was.mode if was and was.kind == entry.kind else store.attributes(entry, False).mode
            )
        if mode is None:
            mode = self._folder.store.new_mode(entry.kind, entry.path)
        return Attributes(mode, self._time_for(entry) if entry.kind == "file" else None)

    def _time_for(self, entry: Entry) -> int:
        now = time.time_ns()
        if self._is_first:
            return now if entry.mtime is None else round(entry.mtime * _SECOND)
        # Python takes a `.pyc` for current if the size and the whole second of its source are.
        later = (self._times.get(entry.path, 0) // _SECOND + 1) * _SECOND
        return now if later > now + _FAR_FUTURE else max(now, later)

"""Bringing a filesystem's changes into a checkout's folder."""

from __future__ import annotations

import math
import os
import stat
import sys
import time
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import ScanOptions, find_unless_behind_link
from vfs_core.adapters.local.directories import write_all
from vfs_core.adapters.local.entry import LocalEntry
from vfs_core.checkout.sides import Side, Transfer
from vfs_core.entries import Attributes, Entry, kind_of
from vfs_core.errors import VFSError
from vfs_core.operations import files, spelling, steady
from vfs_core.operations.apply import restore
from vfs_core.operations.content import content_id
from vfs_core.operations.edits import SMALL_FILE, Edit, Node
from vfs_core.operations.landing import ApplyOptions, UnreadableError, reading

_SECOND = 1_000_000_000
#: A file dated further ahead than this is given the current time, not one later still.
_FAR_FUTURE = 3600 * _SECOND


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

    def fill(self, entries: Mapping[str, Entry], top: Path) -> None:
        """Make the directories and small files of the new, empty folder `top`, with few calls.

        Nobody else can see it yet, and it holds no link. So a write need not be atomic, locked or
        confined. Whatever is unusual or fails is left to `run`, which reports it.
        """
        source, folder, started = self._source, self._folder, time.time()
        if sys.platform == "win32" or any(spelling.respellings(folder.store, entries)):
            return
        prefix, made, small = os.fsencode(top) + b"/", {""}, []

        def arrived(entry: Entry, content: bytes, status: os.stat_result) -> None:
            source.note(entry, content, started)
            folder.note(LocalEntry(entry.path, status), content, math.inf)

        def read(entry: Entry) -> tuple[Entry, bytes, Attributes] | None:
            with suppress(UnreadableError), reading(entry.path):
                opened, data = steady.read(source.store, entry.path)
                return opened, data, self._attributes(opened)
            return None

        for path, entry in entries.items():
            if paths.parent(path) not in made:
                continue
            if entry.kind == "file" and entry.size <= SMALL_FILE:
                small.append(entry)
            elif entry.kind == "directory":
                with suppress(OSError):
                    mode = self._attributes(entry).mode or 0
                    status = _new_directory(prefix + paths.encode(path), mode | 0o700)
                    made.add(path)
                    if stat.S_IMODE(status.st_mode) == mode:
                        arrived(entry, b"", status)
        for opened, data, wanted in filter(
            None, in_parallel(read, small, files.readers(source.store))
        ):
            with suppress(OSError, OverflowError):
                status = _new_file(prefix + paths.encode(opened.path), data, wanted)
                arrived(opened, content_id(data), status)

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


def _new_directory(location: bytes, mode: int) -> os.stat_result:
    os.mkdir(location, mode)
    if stat.S_IMODE((status := os.lstat(location)).st_mode) == mode:
        return status
    os.chmod(location, mode)  # The umask has taken some of it.
    return os.lstat(location)


def _new_file(location: bytes, data: bytes, wanted: Attributes) -> os.stat_result:
    mode, modified = (wanted.mode or 0) & 0o777, wanted.modified_ns or 0
    descriptor = os.open(location, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        write_all(descriptor, data)
        os.utime(descriptor, ns=(modified, modified))
        if stat.S_IMODE((status := os.fstat(descriptor)).st_mode) == mode:
            return status
        os.fchmod(descriptor, mode)
        return os.fstat(descriptor)
    except BaseException:
        os.unlink(location)
        raise
    finally:
        os.close(descriptor)

"""Reading live files from the packs that hold their bytes, which takes far fewer requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing, suppress
from functools import partial
from operator import call
from typing import TypeAlias

from vfs_core._support.concurrency import in_parallel, outcome_of
from vfs_core.adapter import Adapter
from vfs_core.entries import Entry
from vfs_core.errors import VFSError
from vfs_core.history import storage
from vfs_core.history.objects.contents import BYTES
from vfs_core.history.objects.packs import PackReader, Place
from vfs_core.history.revisions import log as logs
from vfs_core.history.revisions.store import RevisionStore
from vfs_core.history.revisions.trees import content_in
from vfs_core.operations.content import content_id
from vfs_core.views.protocol import is_view, origin

#: Fewer files than this are read from the store in less time than the log takes to load.
_FEWEST_FILES = 64
#: The log is not loaded if it is larger than this for each file that is wanted.
_LOG_BYTES_PER_FILE = 32 * 1024
#: A group of a pack is about a mebibyte. It is fetched if it saves at least this many requests.
_FEWEST_IN_GROUP = 3
#: As many as a `PackReader` keeps.
_GROUPS_AT_ONCE = 16

_Stored: TypeAlias = tuple[bytes, Place]
_Read: TypeAlias = Callable[[Entry], bytes | VFSError]
_Outcomes: TypeAlias = Generator[bytes | VFSError, None, None]


class UnchangedFiles:
    """Finds files that have the stamp that a commit saw. A fault of the history never raises."""

    def __init__(self, files: Adapter, revisions: RevisionStore) -> None:
        self._files = files
        self._revisions = revisions
        self._packs = PackReader(revisions.state)
        self._log: logs.Log | None = None

    def read(self, entries: Sequence[Entry], length: int | None, read_live: _Read) -> _Outcomes:
        """Yield the first `length` bytes of each file, from a pack or else by `read_live`."""
        located: list[_Stored | None] = [None] * len(entries)
        if self._log is not None or len(entries) >= _FEWEST_FILES:
            try:
                log = self._log = self._log or self._load(len(entries))
                located = [self._locate(log, entry) for entry in entries]
            except VFSError:
                self._log = logs.Log()
        wanted = Counter(each[1][:3] for each in located if each)
        located = [e if e and wanted[e[1][:3]] >= _FEWEST_IN_GROUP else None for e in located]
        run: list[tuple[Entry, _Stored | None]] = []
        groups: dict[object, Place] = {}
        for entry, stored in zip(entries, located, strict=True):
            if stored and stored[1][:3] not in groups:
                if len(groups) == _GROUPS_AT_ONCE:
                    yield from self._fetch(run, groups.values(), length, read_live)
                    run, groups = [], {}
                groups[stored[1][:3]] = stored[1]
            run.append((entry, stored))
        yield from self._fetch(run, groups.values(), length, read_live)

    def _load(self, wanted: int) -> logs.Log:
        # An old log will do, since bytes are used only for the stamp and the hash that it gives.
        if not (self._revisions.cache.log and self._revisions.cache.log.segments):
            segments = storage.files_in(self._revisions.state, logs.DIRECTORY)
            if not 0 < sum(each.size for each in segments) <= wanted * _LOG_BYTES_PER_FILE:
                return logs.Log()
            return self._revisions.load()
        return self._revisions.last_loaded()

    def _locate(self, log: logs.Log, entry: Entry) -> _Stored | None:
        for segment in log.segments:
            stamp, _, row = segment.hints.get(entry.path, "").rpartition("\n")
            if stamp and stamp == entry.stamp and row.startswith("f "):
                place = log.place_of(content := content_in(row))
                is_whole = place and place.role == BYTES and place.group_length
                return (content, place) if place and is_whole and self._is_shown(entry) else None
        return None

    def _is_shown(self, entry: Entry) -> bool:
        """Whether the views let the file be read, and none of them wants to see it being read."""
        with suppress(VFSError):
            return not is_view(origin(self._files, entry.path).adapter)
        return False

    def _fetch(
        self,
        run: list[tuple[Entry, _Stored | None]],
        groups: Collection[Place],
        length: int | None,
        read_live: _Read,
    ) -> _Outcomes:
        """Fetch the `groups`, and meanwhile the first of the files that are not in them."""
        unpack, workers = outcome_of(self._packs.read), self._files.concurrency
        jobs: list[Callable[[], bytes | VFSError | None]] = [
            partial(unpack, place) for place in groups
        ]
        jobs += (partial(read_live, entry) for entry, stored in run if stored is None)
        with closing(in_parallel(call, jobs, workers)) as outcomes:
            if all(isinstance(next(outcomes), bytes) for _ in groups):
                for entry, stored in run:
                    if stored is None:
                        yield next(outcomes) or b""
                    elif (
                        isinstance(data := unpack(stored[1]), bytes)
                        and content_id(data) == stored[0]
                    ):
                        yield data[:length]
                    else:
                        yield read_live(entry)
                return
        self._log = logs.Log()  # A pack is damaged, or a prune has replaced it.
        yield from in_parallel(read_live, [entry for entry, _ in run], workers)

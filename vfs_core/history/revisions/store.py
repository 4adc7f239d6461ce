"""`RevisionStore`: loading and extending the log, and the packs that it refers to."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter, WriteOptions, find
from vfs_core.entries import Entry
from vfs_core.errors import AlreadyExistsError, RevisionNotFoundError, VFSError
from vfs_core.history import migration, storage
from vfs_core.history.cache import Cache
from vfs_core.history.frames import FAST, TIGHT, damaged, parsing, require
from vfs_core.history.objects import packs
from vfs_core.history.objects.contents import DIRECTORY, Objects, ObjectWriter
from vfs_core.history.objects.packs import KEY_SIZE, PackBuilder, Place
from vfs_core.history.revisions import log as logs
from vfs_core.history.revisions import trees
from vfs_core.history.revisions.log import Additions, Log, Segment, segment_path
from vfs_core.history.revisions.trees import Rows
from vfs_core.operations.content import content_id
from vfs_core.operations.edits import Node
from vfs_core.operations.files import readers

#: A segment is absorbed when it is smaller than this, or than `_GROWTH` times the one over it.
_SMALL_SEGMENT = 8192
_GROWTH = 3
#: An absorbed segment is kept for this many more, so that a concurrent listing is never empty.
_LINGER = 8
_MOST_COUNTED = 4096
_DIRECTORIES_CACHED = 2048
#: A file of one byte. Deleting it gives a prune on a full disk the one block that it needs.
RESERVE = "reserve"


class RevisionStore:
    """The revisions of one history."""

    def __init__(self, state: Adapter, cache: Cache) -> None:
        self.state = state
        self.cache = cache

    def load(self, *, trust_cache: bool = True, newest: int | None = None) -> Log:
        """Return the current log. Segments are immutable, so cached ones are not read again.

        With `newest`, it may load only enough segments to list that many revisions. Such a log must
        not be used for anything else.
        """
        known: Log = (trust_cache and self.cache.log) or Log()
        doubted = None
        while True:
            listed = self._listed()
            log = self._assemble(listed, known, newest) if listed else Log()
            # A listing that races with a prune can miss segments. So list again before accepting
            # an empty or shorter log, and report damage only if two listings in a row are the same.
            if log is not None and (log.number >= max(known.number, 1) or doubted is not None):
                if len(log.segments) >= len(known.segments) or newest is None:
                    self.cache.log = log
                return log
            if listed.keys() == doubted:
                raise damaged("a segment of the log", "is missing")
            doubted = listed.keys()

    def last_loaded(self) -> Log:
        """Return a log that may be out of date, but is whole: the cached one need not be."""
        log: Log | None = self.cache.log
        if log is None or (log.segments and len(log.segments) <= len(log.segments[0].below)):
            return self.load()
        return log

    def remember_directories(self, directories: Mapping[bytes, Rows]) -> None:
        cached = self.cache.directories
        if len(cached) + len(directories) > _DIRECTORIES_CACHED:
            cached.clear()
        cached.update(islice(directories.items(), _DIRECTORIES_CACHED))

    def _listed(self) -> dict[int, Entry]:
        entries = storage.files_in(self.state, logs.DIRECTORY)
        return {int(entry.name): entry for entry in entries if logs.is_segment_name(entry.name)}

    def _assemble(self, listed: Mapping[int, Entry], known: Log, newest: int | None) -> Log | None:
        def read(number: int) -> Segment | None:
            found = storage.read_if_there(self.state, segment_path(number))
            return found and Segment(number, found[1])

        number = max(listed)
        version = listed[number].version
        is_known = (known.number, known.head_version) == (number, version)
        head = known.segments[0] if is_known else read(number)
        if head is None:
            return None
        at_hand = {(segment.number, segment.token): segment for segment in known.segments}

        def fetch(name: tuple[int, str]) -> Segment | None:
            segment = (at_hand.get(name) or read(name[0])) if name[0] in listed else None
            return segment if segment and segment.token == name[1] else None

        has_much_to_read = newest is None and len(set(head.below) - at_hand.keys()) > 1
        below = in_parallel(fetch, head.below, readers(self.state) if has_much_to_read else 1)
        segments = [head]
        for _ in head.below:
            if newest is not None and sum(each.revision_count for each in segments) >= newest:
                break
            if (segment := next(below)) is None:
                return None
            segments.append(segment)
        below.close()
        return Log(segments, frozenset(listed), version)

    def extend(self, log: Log, additions: Additions, options: WriteOptions = storage.CREATE) -> Log:
        """Try to publish `additions` after `log`, and return the log as it is afterwards.

        Another writer may win the race, so the caller must look for its additions in the result.
        """
        size = (
            len(additions.revisions) // 2 + 30 * len(additions.places) + 70 * len(additions.hints)
        )
        count = 0
        for segment in log.segments:
            if segment.size >= max(_SMALL_SEGMENT, _GROWTH * size):
                break
            size += segment.size
            count += 1
        absorbed, below = log.segments[:count], log.segments[count:]
        built = logs.next_segment(log, log.epoch, additions, absorbed, below)
        now = self._publish(log, *built, options)
        if len(stale := absorbed_paths(now)) >= _LINGER:
            with suppress(VFSError):
                storage.remove(self.state, stale)
        return now

    def start_epoch(self, log: Log, additions: Additions, *, replacing: bool) -> Log:
        """As `extend`, for a prune. If `replacing`, the new segment stands for all the others."""
        below = () if replacing else log.segments
        built = logs.next_segment(log, log.number + 1, additions, (), below, TIGHT)
        return self._publish(log, *built, storage.CREATE_FOR_UPKEEP)

    def _publish(self, log: Log, segment: Segment, data: bytes, options: WriteOptions) -> Log:
        def is_head(entry: Entry | None) -> bool:
            return entry is not None and entry.version == log.head_version

        state, number = self.state, segment.number
        try:
            written = storage.write(state, segment_path(number), data, options)
        except AlreadyExistsError:
            return self.load()
        # The write may have succeeded only because an earlier segment with this number was absorbed
        # and deleted, or the history was erased. In both cases the previous segment is gone too.
        listed = self._listed()
        if max(listed, default=0) != number:
            return self.load()
        if log.number and segment.epoch != number and not is_head(listed.get(log.number)):
            # Look for a later segment last, since one that appears meanwhile may rightly have
            # deleted the previous one.
            is_gone = not is_head(find(state, segment_path(log.number)))
            if is_gone and max(self._listed(), default=0) == number:
                storage.remove(state, [segment_path(number)])
            return self.load()
        if number > 1 and not state.supports("remote") and find(state, RESERVE) is None:
            with suppress(VFSError):
                storage.write(state, RESERVE, b"\0", storage.UPKEEP)
        below = [each for each in log.segments if (each.number, each.token) in segment.below]
        self.cache.log = now = Log((segment, *below), frozenset(listed), written.version)
        return now


def absorbed_paths(log: Log, linger: int = _LINGER) -> list[str]:
    """Return the unused segments that are before the last prune, or over `linger` numbers old."""
    unused = log.listed - {segment.number for segment in log.segments}
    limit = max(log.epoch, log.number - linger)
    return [segment_path(number) for number in sorted(unused) if number < limit]


class StoredObjects(Objects):
    """The objects of a log. It follows them when a prune moves them to other packs."""

    def __init__(self, store: RevisionStore, log: Log) -> None:
        super().__init__(store.state)
        self._store = store
        self._log = log
        self._first_epoch = log.epoch
        #: Directories that have just been hashed or edited, and may be in no pack.
        self.unsaved: dict[bytes, Rows] = {}
        #: Directories whose sizes have been checked. Every lookup of a path passes its parents.
        self._counted: set[tuple[bytes, int]] = set()

    def locate(self, digest: bytes) -> Place | None:
        return self._log.place_of(digest)

    def _look_again(self, digest: bytes, place: Place | None) -> None:
        log = self._log
        self._log = now = self._store.load()
        was_dropped = log.epoch != self._first_epoch and (place is None or log.dropped)
        if now.segments and now.epoch == log.epoch and not was_dropped:
            raise damaged(place.file if place else "an object", "is missing")
        if now.place_of(digest) is None or now.epoch == log.epoch:
            raise RevisionNotFoundError("the revision has been pruned or erased")

    def children(self, directory: Node) -> Rows:
        digest, cached = directory.content, self._store.cache.directories
        if (rows := self.unsaved.get(digest)) is not None:
            return rows
        with parsing("a directory"):
            if (rows := cached.get(digest)) is None:
                role, data = self.get(digest)
                if role == DIRECTORY:
                    rows = trees.checked(trees.pairs_in(data))
                else:
                    rows = trees.checked(migration.directory_rows(role, data, self._whole))
                self._store.remember_directories({digest: rows})
            if (digest, directory.size) not in self._counted:
                require(trees.count(rows) == directory.size)
                if len(self._counted) >= _MOST_COUNTED:
                    self._counted.clear()
                self._counted.add((digest, directory.size))
        return rows

    def link_objects(self, directory: Node) -> list[bytes]:
        """Return the objects that hold the targets of a directory's links, as in format 1."""
        place = self.locate(directory.content)
        if place is None or place.role == DIRECTORY:
            return []
        links = (trees.node_in(row) for row in self.children(directory).values() if row[0] == "s")
        return [content_id(link.content) for link in links if link]

    def _whole(self, content: bytes, size: int) -> bytes:
        return b"".join(self.chunks(content, size))


class PackWriter(ObjectWriter):
    """Writes objects that `log` lacks into new packs, for the epoch `epoch`."""

    def __init__(self, state: Adapter, log: Log, epoch: int, *, for_prune: bool = False) -> None:
        super().__init__(self.has, self.add)
        self.places: dict[bytes, Place] = {}
        self._state = state
        self._log = log.for_reuse()
        self._level = TIGHT if for_prune else FAST
        self._options = storage.CREATE_FOR_UPKEEP if for_prune else storage.CREATE
        self._prefix = f"{logs.PACKS}/{epoch:010x}{self._level:02x}"
        self._builder = PackBuilder(self._level)

    def has(self, digest: bytes) -> bool:
        key = digest[:KEY_SIZE]
        return key in self._builder.keys or key in self.places or bool(self._log.place_of(key))

    def add(self, digest: bytes, role: bytes, data: bytes) -> None:
        self._builder.add(digest, role, data)
        if self._builder.size >= packs.PACK_SIZE:
            self.flush()

    def add_directories(self, root: Node, made: Mapping[bytes, Rows]) -> dict[bytes, Rows]:
        """Add the directories in `made` that `root` needs and the log lacks, and return them."""
        # The contents of a stored directory are all stored too, so descend only into new ones.
        waiting, added = [root.content], {}
        while waiting:
            if (digest := waiting.pop()) in made and not self.has(digest):
                added[digest] = made[digest]
                self.add(digest, DIRECTORY, trees.encode(made[digest]))
                inner = (row for row in made[digest].values() if row[0] == "d")
                waiting += map(trees.content_in, inner)
        return added

    def flush(self) -> None:
        if self._builder.keys:
            file = self._prefix + os.urandom(10).hex()
            header: dict[str, Any] = {}
            storage.write(self._state, file, self._builder.build(header), self._options)
            self.places.update(packs.places_in(file, header))
            self._builder = PackBuilder(self._level)

    def abandon(self) -> None:
        """Delete the packs written so far. `prune` removes any that this fails to delete."""
        with suppress(VFSError):
            storage.remove(self._state, {place.file for place in self.places.values()})


def epoch_of(file: str) -> int:
    """Return a pack's epoch. In any later epoch, it is garbage unless something refers to it."""
    return int(file[-32:-22], 16)


def is_tight(place: Place) -> bool:
    """Whether a prune wrote the pack, with like files together and compressed harder."""
    return place.group_length > 0 and int(place.file[-22:-20], 16) == TIGHT

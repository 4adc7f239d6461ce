"""Dropping old revisions and freeing their space, while others commit and read."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from vfs_core._support.concurrency import attempts
from vfs_core.adapter import Adapter
from vfs_core.entries import Entry
from vfs_core.errors import ConflictError, NotFoundError
from vfs_core.history import clock, storage
from vfs_core.history.frames import damaged
from vfs_core.history.revisions import log as logs
from vfs_core.history.revisions import packs
from vfs_core.history.revisions.log import Additions, Log, Place
from vfs_core.history.revisions.packs import Objects, PackWriter
from vfs_core.history.revisions.records import Recorded
from vfs_core.history.revisions.trees import BLOCK, BLOCK_LIST, BLOCK_SIZE, TREE
from vfs_core.operations.files import CONTENTION_SECONDS
from vfs_core.views.stack import Stack

#: Until it is this old, a pack that the log does not refer to may belong to a running commit.
_ORPHAN_SECONDS = 3600


def mark(objects: Objects, revisions: Iterable[Recorded], roles: dict[bytes, bytes]) -> None:
    """Add to `roles` every object that `revisions` need."""
    waiting = [recorded.root for recorded in revisions]
    while waiting:
        node = waiting.pop()
        if node.digest in roles:
            continue
        if node.kind == "directory":
            waiting += objects.children(node).values()
            roles[node.digest] = TREE
        else:
            roles.update(dict.fromkeys(objects.block_digests(node), BLOCK))
            roles[node.digest] = BLOCK_LIST if node.size > BLOCK_SIZE else BLOCK


def split(
    log: Log, keep_last: int | None, older_than: timedelta | None
) -> tuple[list[Recorded], list[Recorded]]:
    """Return the revisions to keep and those to drop, newest first."""
    revisions = list(log.revisions())
    if keep_last is None and older_than is None:
        return revisions, []
    count = max(keep_last or 0, 1)
    if older_than is not None:
        now = clock.to_datetime(clock.now())
        count = max(count, sum(now - each.revision.timestamp < older_than for each in revisions))
    return revisions[:count], revisions[count:]


def prune_revisions(stack: Stack, keep_last: int | None, older_than: timedelta | None) -> int:
    state = stack.writable_history()
    log = logs.load(stack)
    repacking = _Repacking(stack, log)
    for _ in attempts(CONTENTION_SECONDS):
        kept, dropped = split(log, keep_last, older_than)
        if not dropped and not any(_old_orphans(state, log)):
            break
        try:
            everything = repacking.keep(log, kept)
        except NotFoundError:
            log = logs.load(stack)
        else:
            log = logs.replace(stack, log, everything)
        if log.epoch != repacking.epoch:
            if not dropped or not any(log.matching(dropped[0].revision.id)):
                _remove_unused(state, log)
                return len(dropped)
            repacking = _Repacking(stack, log)
    else:
        raise ConflictError("commits kept getting in ahead of the prune")
    _remove_unused(state, log)
    return 0


class _Repacking:
    """Repacks the objects for one new epoch. It keeps its work, so that a retry is faster."""

    def __init__(self, stack: Stack, log: Log) -> None:
        self.epoch = log.epoch
        self._stack = stack
        self._roles: dict[bytes, bytes] = {}
        self._writer = PackWriter(stack.history(), log.number + 1, storage.CREATE_FOR_UPKEEP)

    def keep(self, log: Log, revisions: Sequence[Recorded]) -> Additions:
        objects = Objects(self._stack, log)
        mark(objects, revisions, self._roles)
        stored = dict(_places(log))
        if not stored.keys() >= self._roles.keys():
            raise damaged("an object", "is missing")
        needed = {digest: stored[digest] for digest in self._roles}
        used: Counter[bytes] = Counter()
        for pack, _, length in needed.values():
            used[pack] += length
        sizes = {bytes.fromhex(e.name): e.size for e in _pack_files(self._stack.history())}
        # Rewrite every pack that has unused bytes, so that pruned content is really deleted.
        for digest, place in sorted(needed.items(), key=lambda item: item[1]):
            if used[place.pack] != sizes.get(place.pack) and digest not in self._writer.places:
                self._writer.add(digest, objects.get(self._roles[digest], digest))
        self._writer.flush()
        hints = {p: h for p, h in log.hints().items() if bytes.fromhex(h[-64:]) in needed}
        lines = b"".join(recorded.encode() for recorded in reversed(revisions))
        return Additions(lines, needed | self._writer.places, hints)


def _places(log: Log) -> Iterator[tuple[bytes, Place]]:
    return (pair for segment in log.segments for pair in segment.places())


def _pack_files(state: Adapter) -> list[Entry]:
    return [e for e in storage.files_in(state, packs.DIRECTORY) if packs.is_pack_name(e.name)]


def _unnamed(state: Adapter, log: Log) -> Iterator[tuple[Entry, int]]:
    """Yield the packs that `log` does not refer to, each with its epoch."""
    named = {place.pack for _, place in _places(log)}
    for entry in _pack_files(state):
        if (pack := bytes.fromhex(entry.name)) not in named:
            yield entry, packs.epoch_of(pack)


def _old_orphans(state: Adapter, log: Log) -> Iterator[Entry]:
    long_ago = time.time() - _ORPHAN_SECONDS
    return (
        e for e, epoch in _unnamed(state, log) if epoch >= log.epoch and (e.mtime or 0) < long_ago
    )


def _remove_unused(state: Adapter, log: Log) -> None:
    # No later commit can refer to an unused pack from a past epoch.
    storage.remove(state, (e.path for e, epoch in _unnamed(state, log) if epoch < log.epoch))
    storage.remove(state, logs.absorbed_paths(log))


def verify_revisions(stack: Stack) -> None:
    while True:
        log = logs.load(stack, trust_cache=False)
        objects = Objects(stack, log)
        roles: dict[bytes, bytes] = {}
        try:
            for segment in log.segments:
                _ = segment.hints
            mark(objects, log.revisions(), roles)
            for digest in sorted(roles, key=lambda each: log.place_of(each) or Place(b"", 0, 0)):
                objects.get(roles[digest], digest)
        except NotFoundError:
            continue  # A concurrent prune dropped a revision, so start again.
        return

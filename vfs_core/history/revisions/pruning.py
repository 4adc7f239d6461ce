"""Dropping old revisions and freeing their space, while others commit and read."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple, TypeAlias

from vfs_core._support.concurrency import attempts
from vfs_core.adapter import Adapter
from vfs_core.entries import Entry
from vfs_core.errors import ConflictError, LimitError, NotFoundError
from vfs_core.history import clock, storage
from vfs_core.history.frames import damaged
from vfs_core.history.objects import packs
from vfs_core.history.objects.contents import DIRECTORY
from vfs_core.history.objects.packs import KEY_SIZE, Place
from vfs_core.history.revisions import log as logs
from vfs_core.history.revisions import store as stores
from vfs_core.history.revisions import trees
from vfs_core.history.revisions.log import Additions, Log
from vfs_core.history.revisions.records import Recorded
from vfs_core.history.revisions.store import PackWriter, RevisionStore, StoredObjects
from vfs_core.operations.files import CONTENTION_SECONDS

#: Until it is this old, a pack that the log does not refer to may belong to a running commit.
_ORPHAN_SECONDS = 3600
#: How many bytes of objects are sorted by name at a time.
_SORTED_AT_ONCE = 48 * 2**20
#: When anything is repacked, packs smaller than this join it, so that they do not pile up.
_SMALL_PACK = 2**21

#: Returns the objects that undo records have borrowed from the log, each with the packs that the
#: record found them in.
Borrowed: TypeAlias = Callable[[], Mapping[bytes, Sequence[str]]]


class Selection(NamedTuple):
    """What the log is to hold after a prune or a purge."""

    #: Newest first.
    kept: Sequence[Recorded]
    dropped: Sequence[Recorded] = ()
    #: Whether any of `kept` has been rewritten.
    is_rewritten: bool = False
    keeps_hint: Callable[[str], bool] = bool


def mark(
    objects: StoredObjects, revisions: Iterable[Recorded], names: dict[bytes, str], seen: set[bytes]
) -> None:
    """Add to `names` every object that `revisions` need, with the name of a file that needs it."""
    for recorded in revisions:
        waiting = [("", recorded.root)]
        while waiting:
            path, node = waiting.pop()
            if node.kind == "file":
                name = f"{path.rpartition('/')[2][::-1]}/{path}"
                names.update(dict.fromkeys(objects.needs(node.content, node.size, seen), name))
            elif node.kind == "directory" and node.content not in seen:
                rows = objects.children(node)
                for name, row in rows.items():
                    # Most rows are shared with a revision that has been walked already.
                    if trees.content_in(row) not in seen and (child := trees.node_in(row)):
                        waiting.append((trees.child_path(path, name), child))
                names[node.content] = f"/{path}"
                seen.add(node.content)
                if node.content not in objects.unsaved:
                    names.update(dict.fromkeys(objects.link_objects(node), f"/{path}"))


def select(log: Log, keep_last: int | None, older_than: timedelta | None) -> Selection:
    revisions = list(log.revisions())
    if keep_last is None and older_than is None:
        return Selection(revisions)
    tagged = set(log.tags().values())
    moment = now = clock.to_datetime(clock.now())
    kept, dropped = [], []
    for position, recorded in enumerate(revisions):
        # One that is dated in the future is taken to be as old as the revision after it.
        timestamp = moment if recorded.revision.timestamp > now else recorded.revision.timestamp
        moment = timestamp
        is_young = older_than is not None and now - timestamp < older_than
        if position < max(keep_last or 0, 1) or is_young or recorded.revision.id in tagged:
            kept.append(recorded)
        else:
            dropped.append(recorded)
    return Selection(kept, dropped)


def prune(
    store: RevisionStore, choose: Callable[[Log, StoredObjects], Selection], borrowed: Borrowed
) -> int:
    """Make the log hold what `choose` selects, and delete all else. Return how many it dropped."""
    try:
        return _Repacking(store, choose, borrowed, repack=True).run()
    except LimitError:
        pass
    # The disk is full. Free whole packs first, which takes next to no room.
    dropped = _drop_without_room(store, choose, borrowed)
    dropped += _Repacking(store, choose, borrowed, repack=False).run()
    with suppress(LimitError):
        dropped += _Repacking(store, choose, borrowed, repack=True).run()
    return dropped


class _Repacking:
    """Builds the segment that starts a new epoch. It keeps its work, so that a retry is faster."""

    def __init__(
        self,
        store: RevisionStore,
        choose: Callable[[Log, StoredObjects], Selection],
        borrowed: Borrowed,
        *,
        repack: bool,
    ) -> None:
        self._store = store
        self._choose = choose
        self._borrowed = borrowed
        self._repack = repack

    def _start(self, log: Log) -> None:
        self._epoch = log.epoch
        self._names: dict[bytes, str] = {}
        self._seen: set[bytes] = set()
        self._writer = PackWriter(self._store.state, Log(), log.number + 1, for_prune=True)

    def run(self) -> int:
        store = self._store
        self._start(log := store.load())
        for _ in attempts(CONTENTION_SECONDS):
            try:
                selection = self._choose(log, objects := StoredObjects(store, log))
                if (everything := self._keep(log, objects, selection)) is None:
                    break
                before, log = log, store.start_epoch(log, everything, replacing=True)
            except NotFoundError:
                self._start(log := store.load())
                continue
            except LimitError:
                self._writer.abandon()
                raise
            if log.epoch > before.number and _holds_only(log, selection):
                remove_unused(store.state, log, self._borrowed)
                return len(selection.dropped)
            if log.epoch != self._epoch:
                self._start(log)
        else:
            raise ConflictError("commits kept getting in ahead of the prune")
        remove_unused(store.state, log, self._borrowed)
        return 0

    def _keep(self, log: Log, objects: StoredObjects, selection: Selection) -> Additions | None:
        """Repack what `selection` needs. Return `None` if the log is as it should be."""
        stored, names = log.places(), self._names
        mark(objects, selection.kept, names, self._seen)
        names.update((d, "") for d in self._borrowed() if d not in names and d[:KEY_SIZE] in stored)
        needed = {digest: stored.get(digest[:KEY_SIZE]) for digest in names}
        new = [d for d, place in needed.items() if place is None and not self._writer.has(d)]
        if not objects.unsaved.keys() >= set(new):
            raise damaged("an object", "is missing")
        used = Counter(place.file for place in needed.values() if place)
        held = Counter(place.file for place in stored.values())
        files = {entry.path: entry for entry in _pack_files(self._store.state)}
        loose = _worth_repacking(needed, names, files)
        # Rewrite every pack that has unused objects, so that pruned content is really deleted.
        rewritten = loose | {file for file in used if used[file] != held[file]}
        is_tidy = not (rewritten or held.keys() - used.keys() or log.dropped)
        is_changed = selection.dropped or selection.is_rewritten
        if is_tidy and not is_changed and not any(_old_orphans(files.values(), held, log)):
            return None
        if rewritten:
            rewritten |= {file for file in used if file in files and files[file].size < _SMALL_PACK}
        for digest in new:
            self._writer.add(digest, DIRECTORY, trees.encode(objects.unsaved[digest]))
        if self._repack:
            self._rewrite(objects, [(d, p) for d, p in needed.items() if p and p.file in rewritten])
        self._writer.flush()
        places = {d[:KEY_SIZE]: place for d, place in needed.items() if place} | self._writer.places
        hints = {
            path: hint
            for path, hint in log.hints().items()
            if selection.keeps_hint(path) and _is_backed(hint, places)
        }
        lines = b"".join(recorded.encode() for recorded in reversed(selection.kept))
        return Additions(lines, places, hints, log.tags())

    def _rewrite(self, objects: StoredObjects, moving: Sequence[tuple[bytes, Place]]) -> None:
        """Write objects anew with the versions of each file together, which compress well."""
        batch: list[tuple[bytes, bytes, bytes]] = []
        size = 0
        waiting = packs.in_stored_order(each for each in moving if not self._writer.has(each[0]))
        for number, (digest, place) in enumerate(waiting, 1):
            batch.append((digest, *objects.get(digest)))
            size += place.length
            if size >= _SORTED_AT_ONCE or number == len(waiting):
                for each in sorted(batch, key=lambda each: self._names[each[0]]):
                    self._writer.add(*each)
                batch, size = [], 0


def _worth_repacking(
    needed: Mapping[bytes, Place | None], names: Mapping[bytes, str], files: Mapping[str, Entry]
) -> set[str]:
    """Return the packs that commits wrote, except those that are just part of one large file."""
    names_in: dict[str, set[str]] = {}
    always = set()
    for digest, place in needed.items():
        if place is not None and not stores.is_tight(place):
            names_in.setdefault(place.file, set()).add(names[digest])
            if not place.group_length:
                always.add(place.file)  # It is in format 1, and so not compressed at all.
    large = {file for file, entry in files.items() if entry.size >= _SMALL_PACK}
    return always | {file for file, held in names_in.items() if len(held) > 1 or file not in large}


def _holds_only(log: Log, selection: Selection) -> bool:
    """Whether the epoch that `log` is in began with `selection`, and not with another prune's."""
    now = {each.revision.id: each.root for each in log.revisions()}
    if any(each.revision.id in now for each in selection.dropped):
        return False
    return all(now.get(each.revision.id, each.root) == each.root for each in selection.kept)


def _is_backed(hint: str, places: Mapping[bytes, Place]) -> bool:
    row = hint.rpartition("\n")[2]
    return row[:1] != "f" or trees.content_in(row)[:KEY_SIZE] in places


def _drop_without_room(
    store: RevisionStore, choose: Callable[[Log, StoredObjects], Selection], borrowed: Borrowed
) -> int:
    """Publish only the ids of the dropped revisions, then delete the packs that only they used."""
    state = store.state
    for _ in attempts(CONTENTION_SECONDS):
        log = store.load()
        storage.remove(state, [*stores.absorbed_paths(log, linger=0), stores.RESERVE])
        selection = choose(log, objects := StoredObjects(store, log))
        if selection.is_rewritten:
            raise LimitError("there is no room to rewrite the history", about_history=True)
        names: dict[bytes, str] = {}
        mark(objects, selection.kept, names, set())
        ids = [each.revision.id for each in selection.dropped]
        now = store.start_epoch(log, Additions(dropped=ids), replacing=False) if ids else log
        if now.dropped and now.dropped >= set(ids) and now.number <= log.number + 1:
            used = {place.file for d in {*names, *borrowed()} if (place := log.place_of(d))}
            storage.remove(state, {place.file for place in log.places().values()} - used)
            return len(ids)
        if not ids:
            return 0
    raise ConflictError("commits kept getting in ahead of the prune")


def _pack_files(state: Adapter) -> list[Entry]:
    return [e for e in storage.files_in(state, logs.PACKS) if logs.is_pack_name(e.name)]


def _old_orphans(files: Iterable[Entry], named: Mapping[str, int], log: Log) -> Iterator[Entry]:
    long_ago = time.time() - _ORPHAN_SECONDS
    unnamed = (entry for entry in files if entry.path not in named)
    return (
        e for e in unnamed if stores.epoch_of(e.path) >= log.epoch and (e.mtime or 0) < long_ago
    )


def remove_unused(state: Adapter, log: Log, borrowed: Borrowed) -> None:
    """Delete the packs and segments of past epochs. No later commit can refer to them."""
    named = {place.file for place in log.places().values()}
    unnamed = [e.path for e in _pack_files(state) if e.path not in named]
    if past := {file for file in unnamed if stores.epoch_of(file) < log.epoch}:
        # A recording may have borrowed an object just before this epoch began without it.
        for digest, files in borrowed().items():
            past -= set() if log.place_of(digest) else set(files)
    storage.remove(state, [*past, *stores.absorbed_paths(log)])


def verify(store: RevisionStore) -> None:
    while True:
        store.cache.directories.clear()
        log = store.load(trust_cache=False)
        objects = StoredObjects(store, log)
        names: dict[bytes, str] = {}
        try:
            log.hints()
            mark(objects, log.revisions(), names, set())
            for digest in sorted(names, key=lambda each: log.place_of(each) or ()):
                objects.get(digest)
        except NotFoundError:
            continue  # A concurrent prune dropped a revision, so start again.
        return

"""Erasing one path's past from every revision and undo record."""

from __future__ import annotations

import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise, takewhile

from vfs_core import paths
from vfs_core.adapter import ScanOptions, find
from vfs_core.entries import Entry
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    ConflictError,
    CorruptError,
    InvalidPathError,
    RevisionNotFoundError,
)
from vfs_core.history import clock, storage, upkeep
from vfs_core.history.drafts import DRAFTS
from vfs_core.history.drafts import upkeep as drafts
from vfs_core.history.frames import frame, natural, parsing, unframe
from vfs_core.history.history import BACKUPS, PRIVATE, SCOPES, History, hashed_name
from vfs_core.history.objects.packs import KEY_SIZE, PackBuilder, PackReader, Place, places_in
from vfs_core.history.revisions import pruning
from vfs_core.history.revisions.comparing import changes
from vfs_core.history.revisions.log import PACKS, Log
from vfs_core.history.revisions.pruning import Selection
from vfs_core.history.revisions.records import Recorded
from vfs_core.history.revisions.store import StoredObjects
from vfs_core.history.revisions.trees import Editor, differences, node_at
from vfs_core.history.undo import borrowing, expiry, liveness, records
from vfs_core.history.undo.log import Stored, UndoLog
from vfs_core.history.undo.objects import SavedObjects, upgrade_records
from vfs_core.history.undo.records import END, Record, part_path
from vfs_core.operations.apply import apply
from vfs_core.operations.edits import Edit
from vfs_core.views.rules import Rules
from vfs_core.views.shelter import DISPLACED
from vfs_core.views.tree import Tree, rules_for

#: Holds the names that an unfinished purge has found, since it erases the moves that show them.
_PURGING = "purging"
_FOR_EVER = 2**62


def purge_path(tree: Tree, history: History, path: str) -> None:
    if not path:
        raise InvalidPathError("to erase the past of the whole tree, use delete_history", path="")
    guarded = tree.hidden.plus(tree.protected)
    if guarded.matches(path, False) or guarded.matches(path, True):
        raise AccessDeniedError(path=path)
    homes = [history, *(history.within(each.path) for each in _listed(history, DISPLACED))]
    inside = [each for home in homes if _listed(each := home.scope(path), "")]
    if guarded and inside:
        raise AccessDeniedError("a restricted view cannot erase the history of a scope", path=path)

    note = f"{_PURGING}/{hashed_name(path)}"
    names = _Names({path: _FOR_EVER} | _noted(history, note))
    purges = _follow(homes, names, guarded, path)
    for purge in purges:
        purge.require_allowed()
    if len(names) > 1:
        storage.write(history.state, note, frame(names), storage.UPKEEP)
    for purge in purges:
        purge.run()
    for scope in inside:
        _erase_scope(scope)
    if len(names) > 1:
        storage.remove(history.state, [note])
    # No listing shows what a crashed writer left, or the deleted bytes in a database's log.
    for store, directory in ((history.state, ""), (tree.files, path)):
        with suppress(*ABSENT):
            store.sweep(directory)


def _listed(history: History, directory: str, *, recursive: bool = False) -> list[Entry]:
    with suppress(*ABSENT):
        return list(history.state.scan(directory, ScanOptions(recursive=recursive)))
    return []


def _noted(history: History, note: str) -> dict[str, int]:
    with suppress(CorruptError), parsing(note):
        if found := storage.read_if_there(history.state, note):
            return {name: natural(until) for name, until in unframe(found[1], note).header.items()}
    return {}


def _erase_scope(scope: History) -> None:
    backups = f"/{PRIVATE}/{hashed_name(BACKUPS)}/"
    listed = _listed(scope, "", recursive=True)
    copies = [each for each in listed if backups in f"/{each.path}"]
    copies += (each for each in listed if upkeep.area_of(each.path) == DRAFTS)
    apply(scope.state, map(Edit.removing, copies))
    upkeep.erase(scope, private=False)


class _Names(dict[str, int]):
    """The path and its earlier names, each with the time until which it was that file's."""

    def until(self, path: str) -> int:
        return max(self.get(each, 0) for each in (path, *paths.ancestors(path)))


def _follow(homes: Sequence[History], names: _Names, guarded: Rules, path: str) -> list[_Purge]:
    """Add the earlier names to `names`, and return a purge for each history that may hold one."""
    purges = {(n, ""): _Purge(home, "", names, guarded, path) for n, home in enumerate(homes)}
    with_scopes = [n for n, home in enumerate(homes) if find(home.state, SCOPES) is not None]
    seen: set[str] = set()
    while True:
        known = dict(names)
        for root in paths.all_ancestors(names) - seen:
            seen.add(root)
            for number in with_scopes:
                if _listed(scope := homes[number].scope(root), ""):
                    purges[number, root] = _Purge(scope, root, names, guarded.scoped(root), path)
        for purge in purges.values():
            purge.find_earlier_names()
        if names == known:
            return list(purges.values())


def _renames(edits: Sequence[Edit]) -> Iterator[tuple[str, str]]:
    """Yield the old and the new path of what was moved, or deleted and added with equal bytes."""
    gone: dict[bytes, list[str]] = {}
    for path, before, after, *_ in edits:
        if before and not after and before.kind == "file" and before.size and before.content:
            gone.setdefault(before.content, []).append(path)
    # Files come before their directory, so that each is named and every scope above it is found.
    for path, _, after, moved_from, *_ in reversed(edits):
        if moved_from is not None:
            yield moved_from, path
        elif after and after.kind == "file":
            yield from ((old, path) for old in gone.get(after.content, ()))


class _Purge:
    """The purge of one history, which is that of the directory `root`."""

    def __init__(
        self, history: History, root: str, names: _Names, guarded: Rules, asked: str
    ) -> None:
        self._history = history
        self._root = root
        self._names = names
        self._guarded = guarded
        self._asked = asked
        self._log = log = history.undo
        self._records = [each.record for each in expiry.read_all(log, log.stored()) if each.record]

    def _own_names(self) -> dict[str, int]:
        root = self._root
        inside = (name for name in self._names if name != root and paths.is_within(name, root))
        return {paths.relative(name, root): self._names[name] for name in inside}

    def _until(self, path: str) -> int:
        return self._names.until(paths.join(self._root, path))

    def _is_erased(self, edit: Edit, record: Record) -> bool:
        return any(record.header.began < self._until(path) for path in records.touched(edit))

    def _is_drafted_copy(self, entry: Entry) -> bool:
        return (entry.mtime or 0) * 1e6 < self._until(entry.path)

    # Looking.

    def find_earlier_names(self) -> None:
        for record in self._records:
            self._add_names(record.edits, record.header.began, record.header.began + 1)
        while True:
            with suppress(RevisionNotFoundError):  # A prune dropped one meanwhile.
                return self._find_in_revisions()

    def _find_in_revisions(self) -> None:
        store = self._history.revisions
        objects = StoredObjects(store, log := store.load())
        for (newer, moment), (older, _) in pairwise(_dated(log)):
            tops = (name for name, until in self._own_names().items() if moment < until)
            edits = (e for top in tops for e in changes(objects, older, *newer[1:], top))
            if any(edit.after for edit in edits):
                self._add_names(list(changes(objects, older, *newer[1:], "")), moment, moment)

    def _add_names(self, edits: Sequence[Edit], moment: int, until: int) -> None:
        for old, new in _renames(edits):
            if moment < self._until(new) and self._until(old) < until:
                self._names[paths.join(self._root, old)] = until

    def require_allowed(self) -> None:
        for record in self._records:
            erased = [edit for edit in record.edits if self._is_erased(edit, record)]
            self._require_finished(record)
            self._require_unguarded(erased)
        self._require_unguarded(map(Edit.removing, self._backups()))
        drafts.require_unguarded(self._history.state, self._is_drafted_copy, self._guarded)
        if self._guarded:
            store = self._history.revisions
            self._choose(log := store.load(), StoredObjects(store, log))

    def _require_finished(self, record: Record) -> None:
        if record.outcome == "open" and any(self._is_erased(e, record) for e in record.edits):
            raise ConflictError("a recording that changed it is still running", path=self._asked)

    def _require_unguarded(self, edits: Iterable[Edit]) -> None:
        if self._guarded and any(records.is_matched(self._guarded, edit) for edit in edits):
            raise AccessDeniedError(
                "its past holds something hidden or protected", path=self._asked
            )

    def _backups(self) -> list[Entry]:
        with suppress(*ABSENT):
            return [e for e in self._history.private(BACKUPS).scan("") if self._until(e.path)]
        return []

    # Erasing.

    def run(self) -> None:
        history = self._history
        upkeep.tidy_records(self._log)
        upgrade_records(self._log, list(self._log.stored(details=True)))
        self._purge_records()
        pruning.prune(history.revisions, self._choose, upkeep.Borrowings(self._log))
        history.cache.directories.clear()
        drafts.purge(history.state, self._is_drafted_copy)
        apply(history.private(BACKUPS), map(Edit.removing, self._backups()))

    def _choose(self, log: Log, objects: StoredObjects) -> Selection:
        revisions = list(log.revisions())
        kept = [self._without(objects, *each) for each in _dated(log)]
        if kept != revisions:
            # No revision says any longer what was there, so no rollback touches the live file.
            live = rules_for(n for n, until in self._own_names().items() if until == _FOR_EVER)
            kept = [each._replace(left_out=each.left_out.plus(live)) for each in kept]
        # A new epoch also deletes the packs of commits that crashed.
        has_packs = bool(kept or storage.files_in(self._history.state, PACKS))
        return Selection(kept, (), has_packs, lambda path: not self._until(path))

    def _without(self, objects: StoredObjects, recorded: Recorded, moment: int) -> Recorded:
        children = objects.children
        if moment < self._until(""):
            names = list(children(recorded.root))
        else:
            names = [name for name, until in self._own_names().items() if moment < until]
        if not (held := [name for name in names if node_at(children, recorded.root, name)]):
            return recorded
        root = Editor(children, objects.unsaved).with_nodes(recorded.root, dict.fromkeys(held))
        gone = differences(children, recorded.root, root, "", lambda *_: False)
        self._require_unguarded(edit for edit, is_change in gone if is_change)
        return recorded._replace(root=root, left_out=recorded.left_out.plus(rules_for(held)))

    def _purge_records(self) -> None:
        """Rewrite the seals before the parts, so that no record ever lacks its saved bytes."""
        log, needs = self._log, _Needs(self._log)
        finished: list[tuple[Stored, Record]] = []
        for stored, record, is_damaged in expiry.read_all(log, log.stored(details=True)):
            if record is None:
                self._clear_unfinished(stored, is_damaged)
                continue
            self._require_finished(record)
            if record.outcome != "open":
                record = self._rewrite_seal(record if stored.sealed_id else log.fenced(record))
                finished.append((stored, record))
            needs.add(record)
        for stored, record in finished:
            for part in stored.parts:
                if part.size and not part.name.endswith(END):
                    self._rewrite_part(part.path, record, needs, borrowing.may_lend(stored))

    def _clear_unfinished(self, stored: Stored, is_damaged: bool) -> None:
        """Delete saved bytes whose paths no step names, as a mirror that crashed leaves them."""
        data = [part.path for part in stored.parts if part.name.endswith(".data")]
        if time.time() - stored.last_written > liveness.LEASE_SECONDS:
            storage.remove(self._log.state, data)
        elif data or is_damaged:
            reason = "an unfinished undo record may hold it; try again in a minute"
            raise ConflictError(reason, path=self._asked)

    def _rewrite_seal(self, record: Record) -> Record:
        edits = [edit for edit in record.edits if not self._is_erased(edit, record)]
        if len(edits) < len(record.edits):
            # The stored answer of an action may quote the file.
            record = record._replace(edits=edits, result=None)
            self._replace(part_path(record.id, END), frame(record.fields()))
        return record

    def _rewrite_part(self, file: str, record: Record, needs: _Needs, may_lend: bool) -> None:
        reader = PackReader(self._log.state)
        places: dict[bytes, Place] = {}
        # A part that cannot be read is of no use, and may still hold the file.
        with suppress(CorruptError), parsing(file):
            if (read := reader.header(file)) is None:
                return
            places = dict(places_in(file, read[1]))
            edits = records.decode_edits(read[1].get("edits", []))
            if places.keys() <= needs.keys and not any(self._is_erased(e, record) for e in edits):
                return
        objects = {}
        for key, place in places.items():
            with suppress(CorruptError):
                objects[key] = place.role, reader.read(place) or b""

        def keep(keys: Container[bytes]) -> None:
            # The seal has the edits, so a step need keep only its objects.
            pack = PackBuilder()
            for key, (role, data) in objects.items():
                if key in keys:
                    pack.add(key, role, data)
            self._replace(file, pack.build({"header": record.header}))

        keep(needs.keys)
        while may_lend and (borrowers := needs.new_borrowers(file)):
            # What they need can be worked out only while it is there.
            keep(objects)
            for each in borrowers:
                needs.add(each)
            keep(needs.keys)

    def _replace(self, file: str, data: bytes) -> None:
        storage.write(self._log.state, file, data, storage.UPKEEP)


def _dated(log: Log) -> Iterator[tuple[Recorded, int]]:
    """Yield the revisions newest first, with times that fall even if a clock was wrong."""
    moment = _FOR_EVER
    for recorded in log.revisions():
        moment = min(moment - 1, clock.from_datetime(recorded.revision.timestamp))
        yield recorded, moment


class _Needs:
    """The objects that undo records need."""

    def __init__(self, log: UndoLog) -> None:
        self.keys: set[bytes] = set()
        self._log = log
        self._added: dict[str, Record] = {}

    def add(self, record: Record) -> None:
        self._added[records.stem_of(record.id)] = record
        if not record.is_expired:
            with suppress(CorruptError):
                needed = SavedObjects(self._log, record).needed()
                self.keys.update(digest[:KEY_SIZE] for digest in needed)

    def new_borrowers(self, file: str) -> list[Record]:
        """Return the records that use `file`, and have begun or gone on since they were added."""
        log, added, lender = self._log, self._added, records.number_of(paths.name_of(file))
        if not lender or log.cache.newest_record > lender + 2 * borrowing.REACH:
            return []
        later = takewhile(lambda each: records.number_of(each.stem) > lender, log.stored())
        unsure = (e for e in later if e.stem not in added or added[e.stem].outcome == "open")
        return [
            record
            for stored, record, _ in expiry.read_all(log, unsure)
            if record and file in record.uses and record != added.get(stored.stem)
        ]

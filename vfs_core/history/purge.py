"""Erasing one path's past from every revision and undo record."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from vfs_core import paths
from vfs_core.adapter import find
from vfs_core.errors import ABSENT, AccessDeniedError, ConflictError, CorruptError, InvalidPathError
from vfs_core.history import clock, migration, storage, upkeep
from vfs_core.history.frames import frame, parsing
from vfs_core.history.history import BACKUPS, SCOPES, History
from vfs_core.history.objects.packs import KEY_SIZE, PackBuilder, PackReader, places_in
from vfs_core.history.revisions import pruning
from vfs_core.history.revisions.comparing import trail
from vfs_core.history.revisions.log import Log
from vfs_core.history.revisions.pruning import Selection
from vfs_core.history.revisions.records import Recorded
from vfs_core.history.revisions.store import StoredObjects
from vfs_core.history.revisions.trees import Editor, differences, node_at
from vfs_core.history.undo import records
from vfs_core.history.undo.expiry import Found
from vfs_core.history.undo.log import Stored, UndoLog
from vfs_core.history.undo.records import END, Record, part_path
from vfs_core.history.undo.saved import SavedObjects
from vfs_core.operations import trees
from vfs_core.operations.edits import Edit
from vfs_core.views.rules import NO_RULES, Rules
from vfs_core.views.shelter import DISPLACED
from vfs_core.views.tree import Tree, rules_for

_FOR_EVER = 2**63


def purge_path(tree: Tree, history: History, path: str) -> None:
    if not path:
        raise InvalidPathError("to erase the past of the whole tree, use delete_history", path="")
    guarded = tree.hidden.plus(tree.protected)
    if guarded.matches(path, False) or guarded.matches(path, True):
        raise AccessDeniedError(path=path)
    inside = history.scope(path)
    if guarded and any(inside.state.scan("")):
        raise AccessDeniedError("a restricted view cannot erase the history of a scope", path=path)
    _Purge(history, path, guarded).run()
    if find(history.state, SCOPES) is not None:
        for directory in paths.ancestors(path):
            _Purge(
                history.scope(directory), paths.relative(path, directory), guarded.scoped(directory)
            ).run()
        upkeep.erase(inside, private=False)
    if find(history.state, DISPLACED) is not None:
        upkeep.erase(history.within(DISPLACED), private=True)


class _Purge:
    def __init__(self, history: History, path: str, guarded: Rules) -> None:
        self._store = history.revisions
        self._log = history.undo
        self._backups = history.private(BACKUPS)
        self._path = path
        self._guarded = guarded
        #: The path and its earlier names, each with the time until which it was this file's.
        self._names = {path: _FOR_EVER}

    def run(self) -> None:
        found = upkeep.tidy_records(self._log)
        live = [record for _, record, _ in found if record is not None]
        objects = StoredObjects(self._store, log := self._store.load())
        self._find_earlier_names(objects, log, live)
        self._choose(log, objects)  # It raises now if it is going to.
        for record in live:
            erased = [edit for edit in record.edits if self._is_erased(edit, record)]
            if erased and record.outcome == "open":
                raise ConflictError("a recording that changed it is still running", path=self._path)
            if self._guarded and any(records.is_matched(self._guarded, edit) for edit in erased):
                raise _refusal(self._path)
        self._purge_records(found)
        pruning.prune(self._store, self._choose, upkeep.Borrowings(self._log))
        self._store.cache.directories.clear()
        for name in self._names:
            with suppress(*ABSENT):
                trees.delete_directory(self._backups, name, recursive=True)

    def _find_earlier_names(self, objects: StoredObjects, log: Log, live: Sequence[Record]) -> None:
        names = self._names
        for record in live:
            for edit in reversed(record.edits):
                if edit.moved_from is not None and self._has(edit.path, record.header.began):
                    names.setdefault(edit.moved_from, record.header.began + 1)
        for name in list(names):
            until = _FOR_EVER
            for recorded, then, _ in trail(objects, log.revisions(), name, NO_RULES, guess=False):
                names.setdefault(then, until)
                until = clock.from_datetime(recorded.revision.timestamp)

    def _has(self, path: str, moment: int) -> bool:
        return any(moment < self._names.get(each, 0) for each in (path, *paths.ancestors(path)))

    def _is_erased(self, edit: Edit, record: Record) -> bool:
        return any(self._has(path, record.header.began) for path in records.touched(edit))

    # Revisions.

    def _choose(self, log: Log, objects: StoredObjects) -> Selection:
        revisions = list(log.revisions())
        kept = [self._without(objects, recorded) for recorded in revisions]
        return Selection(kept, (), kept != revisions, lambda path: not self._has(path, 0))

    def _without(self, objects: StoredObjects, recorded: Recorded) -> Recorded:
        moment = clock.from_datetime(recorded.revision.timestamp)
        names = (name for name, until in self._names.items() if moment < until)
        if not (held := [name for name in names if node_at(objects.children, recorded.root, name)]):
            return recorded
        root = Editor(objects.children, objects.unsaved).with_nodes(
            recorded.root, dict.fromkeys(held)
        )
        if self._guarded:
            gone = differences(objects.children, recorded.root, root, "", lambda *_: False)
            if any(
                is_change and records.is_matched(self._guarded, edit) for edit, is_change in gone
            ):
                raise _refusal(self._path)
        # It no longer says what was there, so a rollback to it leaves the live file alone.
        return recorded._replace(root=root, left_out=recorded.left_out.plus(rules_for(held)))

    # Undo records.

    def _purge_records(self, found: Sequence[Found]) -> None:
        """Rewrite the parts first, and the seals last, so that a second try finds what is left."""
        log = self._log
        needed: set[bytes] = set()
        finished: list[tuple[Stored, Record, Record]] = []
        for stored, record, _ in found:
            if record is None:
                continue
            if record.outcome == "interrupted" and not stored.sealed_id:
                record = log.fenced(record)
            edits = [edit for edit in record.edits if not self._is_erased(edit, record)]
            # The stored answer of an action may quote the file.
            after = (
                record if edits == list(record.edits) else record._replace(edits=edits, result=None)
            )
            if not record.is_expired:
                with suppress(CorruptError):
                    needed.update(digest[:KEY_SIZE] for digest in SavedObjects(log, after).needed())
            if record.outcome != "open":
                finished.append((stored, record, after))
        for stored, record, after in finished:
            if migration.is_record_id(record.id):
                if after is not record:
                    _rewrite_format_1(log, stored, record, after)
                continue
            for part in stored.parts:
                if part.size and not part.name.endswith(END):
                    self._rewrite_part(part.path, record, needed)
        for _, record, after in finished:
            if after is not record and not migration.is_record_id(record.id):
                storage.write(
                    log.state, part_path(record.id, END), frame(after.fields()), storage.UPKEEP
                )

    def _rewrite_part(self, file: str, record: Record, needed: set[bytes]) -> None:
        reader = PackReader(self._log.state)
        if (read := reader.header(file)) is None:
            return
        with parsing(file):
            places = dict(places_in(file, header := read[1]))
            edits = records.decode_edits(header.get("edits", []))
            if places.keys() <= needed and not any(self._is_erased(edit, record) for edit in edits):
                return
        # The seal has the edits, so a step need keep only its objects.
        pack = PackBuilder()
        for key, place in places.items():
            if key in needed and (data := reader.read(place)) is not None:
                pack.add(key, place.role, data)
        storage.write(self._log.state, file, pack.build({"header": record.header}), storage.UPKEEP)


def _rewrite_format_1(log: UndoLog, stored: Stored, record: Record, after: Record) -> None:
    """Give each file that stays a part of its own, and delete the parts that it shared."""
    objects, saved_at = SavedObjects(log, record), {}
    for node in (node for edit in after.edits for node in records.saved_nodes(edit)):
        part = f"{int.from_bytes(os.urandom(4))}.data"
        storage.write(log.state, part_path(record.id, part), objects.of(node), storage.UPKEEP)
        saved_at[node.content.hex()] = part, 0
    end = part_path(record.id, END)
    # Until the old parts have gone, the seal must still name the path, for a second try to find it.
    for each in (record, after):
        fields = each._replace(saved_at=saved_at, result=None).fields()
        storage.write(log.state, end, frame(fields), storage.UPKEEP)
        storage.remove(log.state, (part.path for part in stored.parts if part.path != end))


def _refusal(path: str) -> AccessDeniedError:
    return AccessDeniedError("its past holds something hidden or protected", path=path)

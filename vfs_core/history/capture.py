"""`Capture`: an undo record of changes that were made behind the filesystem's back.

Beginning stores the tree as a commit would, but adds no revision. A marker names its root, and
keeps a prune from dropping it. Ending records the difference from the live tree.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple, Self

from vfs_core._support.concurrency import attempts
from vfs_core.entries import Change
from vfs_core.errors import ConflictError, CorruptError, NotFoundError
from vfs_core.history import clock, storage
from vfs_core.history.frames import frame, natural, parsing, typed, unframe
from vfs_core.history.history import hashed_name
from vfs_core.history.revisions import baseline, pruning
from vfs_core.history.revisions.comparing import changes
from vfs_core.history.revisions.log import Additions
from vfs_core.history.revisions.records import ID_LENGTH, Recorded, Revision
from vfs_core.history.revisions.store import PackWriter, StoredObjects
from vfs_core.history.revisions.trees import node_at
from vfs_core.history.undo import records
from vfs_core.history.undo.held import Held, before_at, holds
from vfs_core.history.undo.lifecycle import recording
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.steps import Saver
from vfs_core.operations.edits import Edit, Node, describe, whole_if_small
from vfs_core.operations.files import CONTENTION_SECONDS
from vfs_core.views.tree import Tree, rules_for

CAPTURES = "captures"


class Capture:
    """Records what any program changes in the tree, as `Filesystem.capture` returns it.

    `with` calls `begin` and `end`. A block that raises is recorded too, and is not put back.

    Attributes:
        undo_id: After `end`, the id to pass to `Filesystem.undo`, or `""` if nothing changed.
        changes: After `end`, what changed, in path order.
        left_out: Why each path that could not be read, and so is not covered, was left out.
    """

    def __init__(
        self,
        tree: Tree,
        log: UndoLog,
        label: str,
        key: str | None,
        actor: str | None,
        group: str | None,
    ) -> None:
        self._tree, self._log = tree, log
        self._label, self._actor, self._group = label, actor, group
        self._has_key = key is not None
        self._marker = f"{CAPTURES}/{hashed_name(os.urandom(16).hex() if key is None else key)}"
        self.undo_id = ""
        self.changes: list[Change] = []
        self.left_out: dict[str, str] = {}

    def begin(self) -> None:
        """Save the tree as it is. The cost follows what has changed since the last time.

        If a capture with the same key was never ended, it is ended first. Its record gets no group,
        since anyone may have made those changes.
        """
        log, store = self._log, self._log.revisions
        if self._has_key and (unfinished := _read_marker(log, self._marker)):
            with suppress(NotFoundError, CorruptError):
                objects, edits = self._edits_since(unfinished)
                self._record(objects, edits, "unfinished capture", None)
        newest = next(log.stored(), None)
        last_record = records.number_of(newest.stem) if newest else 0
        for _ in attempts(CONTENTION_SECONDS):
            start = now = store.load()
            writer = PackWriter(store.state, start, start.epoch)
            try:
                live = baseline.take(self._tree, store, start, writer)
                writer.add_directories(live.root, live.directories)
                writer.flush()
                moment = clock.now()
                revision = Revision("0" * ID_LENGTH, None, "", None, clock.to_datetime(moment))
                tree = Recorded(
                    revision, live.root, self._tree.left_out.plus(rules_for(live.missed))
                )
                marker = _Marker(tree, last_record, moment + log.ttl // clock.MICROSECOND)
                storage.write(log.state, self._marker, marker.encode(), storage.UPKEEP)
            except BaseException:
                writer.abandon()
                raise
            self.left_out = dict(live.missed)
            # Adding to the log makes a running prune start again, and so see the marker.
            while now.continues(start):
                before, now = now, store.extend(now, Additions(b"", writer.places, live.hints))
                has_landed = now.number > before.number and all(map(now.place_of, writer.places))
                if has_landed and now.continues(start):
                    baseline.remember(self._tree, store, now, live, live.root)
                    return
        raise ConflictError("the history kept being pruned while the capture began")

    def end(self) -> str:
        """Record what has changed since `begin`, which another process may have called.

        Changes that have undo records of their own are left to those.

        Returns:
            `undo_id`.

        Raises:
            NotFoundError: No capture with this key has begun, or what it saved has since expired,
                been purged or been erased.
        """
        if (marker := _read_marker(self._log, self._marker)) is None:
            raise NotFoundError("this capture has not begun, has ended already, or has expired")
        try:
            objects, edits = self._edits_since(marker)
            # An undo through this view could not change these, and would refuse all the others.
            is_protected = [records.is_matched(self._tree.protected, edit) for edit in edits]
            for protected, group in ((True, None), (False, self._group)):
                part = [e for e, each in zip(edits, is_protected, strict=True) if each == protected]
                self.undo_id = self._record(objects, part, self._label, group)
        except CorruptError:
            if self._log.revisions.load().place_of(marker.tree.root.content):
                raise
            raise NotFoundError("the history was purged or erased during the capture") from None
        self.changes = sorted(set(describe(edits)), key=lambda change: change[:3])
        storage.remove(self._log.state, [self._marker])
        return self.undo_id

    def _edits_since(self, marker: _Marker) -> tuple[StoredObjects, list[Edit]]:
        tree, store = self._tree, self._log.revisions
        objects = StoredObjects(store, log := store.load())
        live = baseline.take(tree, store, log)
        self.left_out |= live.missed
        objects.unsaved = live.directories
        unknown = tree.left_out.plus(marker.tree.left_out, rules_for(live.missed))
        found = list(changes(objects, marker.tree, live.root, unknown, ""))
        since = takewhile(
            lambda each: records.number_of(each.id) > marker.last_record, self._log.current()
        )
        recorded = [
            edit
            for record in reversed(list(since))
            for edit in record.edits
            if not records.is_matched(unknown, edit)
        ]
        held = {path for edit in recorded for path in records.touched(edit)}
        then, now = (
            {path: node_at(objects.children, root, path) for path in held}
            for root in (marker.tree.root, live.root)
        )
        others = [edit for edit in found if edit.path not in held]
        return objects, [*_between(recorded, then, now), *others]

    def _record(
        self, objects: StoredObjects, edits: Sequence[Edit], label: str, group: str | None
    ) -> str:
        if not edits:
            return ""
        with recording(self._tree, self._log, label, actor=self._actor, group=group) as (
            _,
            journal,
        ):
            saver = Saver(journal)
            for edit in _as_made(edits):
                node = edit.before
                if node and node.kind == "file" and node.content and objects.locate(node.content):
                    content = whole_if_small(node.size, objects.chunks(node.content, node.size))
                    journal.save(content, node.size, True)
                    edit = edit._replace(saved=True)
                saver.keep_from_tree(edit)
                journal.observed.append(edit)
            journal.announce([], True)
        return journal.id

    def __enter__(self) -> Self:
        self.begin()
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()


def _between(
    recorded: Sequence[Edit], then: dict[str, Node | None], now: dict[str, Node | None]
) -> Iterator[Edit]:
    """Yield the edits that, together with the `recorded` ones, lead from `then` to `now`."""
    held = dict(then)
    for edit in recorded:
        for path in records.touched(edit):
            if not _is_same(held[path], expected := before_at(edit, path)):
                yield Edit(path, held[path], expected)
                held[path] = expected
        if edit.moved_from is None:
            held[edit.path] = edit.after
        else:
            held[edit.path], held[edit.moved_from] = held[edit.moved_from], None
    yield from (
        Edit(path, held[path], now[path]) for path in held if not _is_same(held[path], now[path])
    )


def _is_same(one: Node | None, other: Node | None) -> bool:
    """Compare two nodes as far as a record knows them: it need not have hashed a file."""
    hashed, rest = (one, other) if one and one.content else (other, one)
    modes = {node.mode for node in (one, other) if node and node.kind != "symlink"} - {None}
    return len(modes) < 2 and holds(hashed and Held(hashed, None), rest)


def _as_made(edits: Sequence[Edit]) -> Iterator[Edit]:
    """Yield `edits` as a recording has them: a change of kind is a removal and a creation."""
    for path, *nodes in (edit[:3] for edit in edits):
        before, after = (
            Node("directory", attributes=node.attributes)
            if node and node.kind == "directory"
            else node
            for node in nodes
        )
        if before and after and before.kind != after.kind:
            yield Edit(path, before, None)
            before = None
        yield Edit(path, before, after)


class _Marker(NamedTuple):
    tree: Recorded
    #: The number of the newest undo record when the capture began.
    last_record: int
    expires: int

    def encode(self) -> bytes:
        return frame(self._asdict() | {"tree": self.tree.encode()[1:].decode()})


def _read_marker(log: UndoLog, path: str) -> _Marker | None:
    if (found := storage.read_if_there(log.state, path)) is None:
        return None
    with suppress(CorruptError), parsing(path):
        fields = unframe(found[1], path).header
        tree = Recorded.decode(typed(fields["tree"], str).encode())
        marker = _Marker(tree, natural(fields["last_record"]), natural(fields["expires"]))
        return marker if marker.expires > clock.now() else None
    return None


def needed_by_captures(log: UndoLog) -> dict[bytes, Sequence[str]]:
    """Return the objects that running captures need, as `pruning.Borrowed`. Drop old markers."""
    names: dict[bytes, str] = {}
    for entry in storage.files_in(log.state, CAPTURES):
        if (marker := _read_marker(log, entry.path)) is None:
            log.state.delete_many([entry])
            continue
        # Its objects may not be in the log yet. If so, it is about to make this prune start again.
        with suppress(CorruptError, NotFoundError):
            objects = StoredObjects(log.revisions, log.revisions.load())
            pruning.mark(objects, [marker.tree], names, set())
    return dict.fromkeys(names, ())

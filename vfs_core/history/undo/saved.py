"""Reading the bytes that an undo record has saved."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel, new_lock
from vfs_core.errors import CorruptError
from vfs_core.history import migration
from vfs_core.history.frames import damaged, natural, parsing
from vfs_core.history.objects.contents import Objects
from vfs_core.history.objects.packs import KEY_SIZE, Place, places_in
from vfs_core.history.revisions.log import PACKS, Log
from vfs_core.history.undo import records
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.records import END, Record
from vfs_core.operations.edits import Node
from vfs_core.operations.files import readers


class SavedObjects(Objects):
    """The objects that one record uses, wherever they are."""

    def __init__(self, log: UndoLog, record: Record) -> None:
        super().__init__(log.state)
        self._undo_log = log
        self._record = record
        self._unread = [file for file in record.uses if paths.parent(file) != PACKS]
        self._packs_of_the_log = [file for file in record.uses if paths.parent(file) == PACKS]
        self._places: dict[bytes, Place] = {}
        self._log: Log | None = None
        self._lock = new_lock()

    def locate(self, digest: bytes) -> Place | None:
        key = digest[:KEY_SIZE]
        with self._lock:
            self._read_headers(self._unread)
            if key not in self._places and (self._packs_of_the_log or self._log):
                self._log = self._log or self._undo_log.revisions.load()
                if place := self._log.place_of(key):
                    return place
                # The log no longer has it, so a prune has kept its pack for this record.
                self._read_headers(self._packs_of_the_log)
            return self._places.get(key)

    def _read_headers(self, files: list[str]) -> None:
        def places(file: str) -> list[tuple[bytes, Place]]:
            # A damaged file matters only if an object in it is needed, which is then missing.
            with suppress(CorruptError):
                if read := self.packs.header(file):
                    return list(places_in(file, read[1]))
            return []

        for found in in_parallel(places, files, readers(self._undo_log.state)):
            self._places.update(found)
        files.clear()

    def _look_again(self, digest: bytes, place: Place | None) -> None:
        log = self._log
        self._log = log and self._undo_log.revisions.load()
        if log is None or self._log is None or self._log.epoch == log.epoch:
            raise damaged(
                records.part_path(self._record.id, END),
                "needs saved bytes that are missing or damaged",
            )

    def of(self, node: Node) -> Iterator[bytes]:
        """Yield the chunks of a saved file. Damage raises before a write of them can publish."""
        if not migration.is_plain_hash(node.content):
            return self.chunks(node.content, node.size)
        with parsing(records.part_path(self._record.id, END)):
            part, offset = self._record.saved_at[node.content.hex()]
            file = records.part_path(self._record.id, paths.name_of(part))
            return migration.saved_chunks(self._undo_log.state, file, natural(offset), node)

    def needed(self) -> set[bytes]:
        """Return the digest of every object that the record needs."""
        seen: set[bytes] = set()
        for node in self.nodes():
            if not migration.is_plain_hash(node.content):
                deque(self.needs(node.content, node.size, seen), maxlen=0)
        return seen

    def nodes(self) -> Iterator[Node]:
        """Yield every file whose bytes the record has."""
        for edit in self._record.edits:
            yield from records.saved_nodes(edit)
            if edit.after is not None and edit.moved_from is None and self.has(edit.after):
                yield edit.after

    def has(self, node: Node) -> bool:
        """Whether the bytes of a file that the record wrote are kept. No flag says so."""
        if node.kind != "file" or not node.content or migration.is_plain_hash(node.content):
            return False
        with suppress(CorruptError):
            return all(map(self.locate, self.needs(node.content, node.size, set())))
        return False

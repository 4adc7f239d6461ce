"""The bytes that an undo record has saved: reading them, and storing them anew."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from hashlib import sha256

from vfs_core import paths
from vfs_core._support.concurrency import Lock, in_parallel
from vfs_core.adapter import Adapter, WriteOptions
from vfs_core.errors import AlreadyExistsError, ConflictError, CorruptError, NotFoundError
from vfs_core.history import migration, storage
from vfs_core.history.frames import damaged, frame, header_offset, natural, parsing
from vfs_core.history.objects import packs
from vfs_core.history.objects.contents import Objects, ObjectWriter
from vfs_core.history.objects.packs import KEY_SIZE, PackBuilder, Place, places_in
from vfs_core.history.revisions.log import PACKS, Log
from vfs_core.history.undo import keys, liveness, records
from vfs_core.history.undo.log import Stored, UndoLog
from vfs_core.history.undo.records import END, Record, part_path
from vfs_core.operations.edits import Node, whole_if_small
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
        self._lock = Lock()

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


class PartWriter(ObjectWriter):
    """Writes objects into new parts of `record`, except those that `borrow` finds a file for."""

    def __init__(
        self,
        state: Adapter,
        record: Record,
        options: WriteOptions,
        borrow: Callable[[bytes], str | None] = lambda digest: None,
    ) -> None:
        super().__init__(self._has_or_borrows, self._add_to_pack)
        #: The file of each object that the record uses.
        self._files: dict[bytes, str] = {}
        self._state = state
        self._record = record
        self._options = options
        self._borrow = borrow
        self._pack = PackBuilder()

    def fill(self, objects: SavedObjects) -> Record:
        """Store all that the record has saved, and return it as it is then to be sealed."""
        record = self._record
        for digest in sorted(objects.needed(), key=lambda each: objects.locate(each) or ()):
            if not self._has_or_borrows(digest):
                self._add_to_pack(digest, *objects.get(digest))
        saved = (node for edit in record.edits for node in records.saved_nodes(edit))
        old = {node.content: node for node in saved if migration.is_plain_hash(node.content)}
        stored = {plain: self._put_file(objects, node) for plain, node in old.items()}
        self._flush()

        def renamed(node: Node | None) -> Node | None:
            if node is None or node.kind != "file" or node.content not in stored:
                return node
            return node._replace(content=stored[node.content], size=old[node.content].size)

        edits = [e._replace(before=renamed(e.before), after=renamed(e.after)) for e in record.edits]
        return record._replace(edits=edits, uses=sorted(set(self._files.values())), saved_at={})

    def _put_file(self, objects: SavedObjects, node: Node) -> bytes:
        data = whole_if_small(node.size, objects.of(node))
        return self.put(data) if isinstance(data, bytes) else self.put_stream(data, node.size)[0]

    def _has_or_borrows(self, digest: bytes) -> bool:
        key = digest[:KEY_SIZE]
        if key not in self._files and (lender := self._borrow(digest)):
            self._files[key] = lender
        return key in self._files or key in self._pack.keys

    def _add_to_pack(self, digest: bytes, role: bytes, data: bytes) -> None:
        self._pack.add(digest, role, data)
        if self._pack.size >= packs.PACK_SIZE:
            self._flush()

    def _flush(self) -> None:
        pack, self._pack = self._pack, PackBuilder()
        if not pack.keys:
            return
        # The name comes from the content, so a second try or another process writes the same part.
        number = int.from_bytes(sha256(b"".join(sorted(pack.keys))).digest()[:8])
        file = part_path(self._record.id, f"{number}.data")
        data = pack.build({"header": self._record.header})
        with suppress(AlreadyExistsError):
            storage.write(self._state, file, data, self._options)
        self._files.update(dict.fromkeys(pack.keys, file))


def upgrade_records(log: UndoLog, listed: Iterable[Stored]) -> None:
    """Rewrite the finished format 1 records among `listed`, and their keys. Their ids stay."""
    for stored in listed:
        if migration.is_record_id(stored.stem):
            # It is damaged, or someone else has rewritten or deleted it meanwhile.
            with suppress(CorruptError, ConflictError, NotFoundError):
                _upgrade(log, stored)


def _upgrade(log: UndoLog, stored: Stored) -> None:
    state, end = log.state, part_path(stored.stem, END)
    if not stored.sealed_id:
        record = log.read_listed(stored)
        if record is None and time.time() - stored.last_written > liveness.LEASE_SECONDS:
            # Its process died while it saved a large file, before its first step.
            storage.remove(state, (part.path for part in stored.parts))
        if record is None or record.outcome == "open":
            return
        log.fenced(record)
    seal, data = state.read(end)
    if (record := log.read_sealed(stored.stem)) is None:
        return
    if header_offset(data, end)[0] == 1 or record.saved_at:
        claim = record.header.key and keys.read(state, record.header.key)
        if claim and claim.record_id == record.id:
            keys.take(state, record.id, claim.header, claim)
        writer = PartWriter(state, record, storage.CREATE_FOR_UPKEEP)
        record = writer.fill(SavedObjects(log, record))
        unchanged = storage.UPKEEP._replace(if_version=seal.version)
        storage.write(state, end, frame(record.fields()), unchanged)
    storage.remove(state, {part.path for part in stored.parts} - {end, *record.uses})

"""Writing one undo record, ahead of the changes that it describes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, NoReturn

from vfs_core import paths
from vfs_core._support.concurrency import Lock, attempts
from vfs_core.adapter import PLAIN_WRITE, Adapter, Content
from vfs_core.entries import Entry
from vfs_core.errors import (
    AlreadyExistsError,
    ConflictError,
    LimitError,
    StorageError,
    UnsupportedError,
)
from vfs_core.history import storage
from vfs_core.history.frames import frame
from vfs_core.history.objects import packs
from vfs_core.history.objects.contents import ObjectWriter
from vfs_core.history.objects.packs import KEY_SIZE, PackBuilder
from vfs_core.history.undo import borrowing, keys, records
from vfs_core.history.undo.keys import Claim
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.records import FIRST, Header, Record, part_path
from vfs_core.operations.edits import SMALL_FILE, Edit
from vfs_core.operations.files import CONTENTION_SECONDS
from vfs_core.views.protocol import quotas

#: How much of the text that it writes one recording keeps. A bulk copy need not be stored twice.
_MOST_RESULT_BYTES = 32 * 2**20

_section: ContextVar[tuple[Journal | None, set[int] | None]] = ContextVar(
    "section", default=(None, None)
)


class Journal:
    """Writes the undo record of one recording.

    Callers hold `lock` from saving a path's state until they have noted the change's outcome.
    """

    def __init__(self, files: Adapter, log: UndoLog, header: Header, max_bytes: int | None) -> None:
        #: The tree, below the recorder.
        self.files = files
        self.log = log
        self.header = header
        self.token = records.new_token(header.group)
        self.claim: Claim | None = None
        self.lock = Lock()
        self.is_open = True
        #: Whether a seal as done has been sent. One whose reply is lost may still have landed.
        self.may_be_done = False
        #: Whether this process knows that the record is sealed as done.
        self.is_done = False
        #: Set by an undo, which must work even when the history's quota is full.
        self.quota_exempt = False
        self.result: Any = None
        self.part_of: str | None = None
        #: The records that it reverses, each with the tags of its parts unless it is whole.
        self.undoes: dict[str, list[str] | None] = {}
        #: The edits by number, except those known not to have landed.
        self.edits: dict[int, Edit] = {}
        #: Edits that others have made. Only the seal lists them, so they are never put back.
        self.observed: list[Edit] = []
        #: Called if the recording fails, once its changes have been put back as far as they can be.
        self.on_failure: list[Callable[[], object]] = []
        #: Called once the recording has ended, in whatever way.
        self.on_end: list[Callable[[], object]] = []
        #: The parts that have been written, or may have been.
        self.written: list[str] = []
        self._number = log.next_number()
        self._has_number = False
        self._max_bytes = max_bytes
        self._saved_bytes = 0
        self.room_for_results = min(
            _MOST_RESULT_BYTES, math.inf if max_bytes is None else max_bytes
        )
        self._object_bytes = 0
        self._count = 0
        self._parts = itertools.count(1)
        self._void: list[int] = []
        self._own_files: dict[str, tuple[str, int]] = {}
        #: Held while objects are added or a part is written: several threads save a batch.
        self._writing = Lock()
        self._borrower = borrowing.Borrower(log)
        #: The objects that go into the next step.
        self._pack = PackBuilder()
        self._stored: set[bytes] = set()
        self._uses: dict[str, None] = {}
        self._to_offer: list[borrowing.Lender] = []
        #: The files saved since the last step, to save again if a remembered lender has gone, and
        #: their size. Once that passes `SMALL_FILE`, no more are kept.
        self._to_repeat: list[bytes] = []
        self._since_step: float = 0

    # The record's number.

    @property
    def planned_id(self) -> str:
        """The id that the record has, or will have unless another takes its number first."""
        return records.id_of(self._number, self.token)

    @property
    def id(self) -> str:
        if not self._has_number:
            with self._writing:
                if not self._has_number:
                    self._write_step([], self._count, True, PackBuilder())
        return self.planned_id

    def _write_first(self, build: Callable[[], bytes], quota_exempt: bool) -> Entry | None:
        """Take a number by writing step 0. Return `None` if an earlier try turns out to have."""
        log = self.log
        options = storage.CREATE_FOR_UPKEEP if quota_exempt else storage.CREATE
        for _ in attempts(CONTENTION_SECONDS):
            path = part_path(self.planned_id, FIRST)
            try:
                written = storage.write(log.state, path, build(), options)
                break
            except StorageError:
                self.written.append(path)
                raise
            except AlreadyExistsError:
                # An earlier try that failed may have landed after all.
                if path in self.written and log.read(self.planned_id) is not None:
                    self._has_number = True
                    return None
            self.written.clear()
            next(log.stored(), None)
            self._number = max(log.cache.newest_record, self._number) + 1
            if self.claim is not None:
                if not (claim := keys.take(log.state, self.planned_id, self.header, self.claim)):
                    raise ConflictError("the recording was silent for so long that it lost its key")
                self.claim = claim
        else:
            raise ConflictError("other recordings kept getting in first")
        self.written.append(path)
        self._has_number = True
        log.cache.newest_record = max(log.cache.newest_record, self._number)
        return written

    def beat(self) -> None:
        if self.is_open or self._has_number:
            storage.write(self.log.state, part_path(self.id, records.BEAT), b"", storage.UPKEEP)

    # Saving bytes.

    @contextmanager
    def section(self) -> Iterator[set[int]]:
        """Yield a set that collects the numbers of this block's edits, not other threads'."""
        numbers: set[int] = set()
        token = _section.set((self, numbers))
        try:
            yield numbers
        finally:
            _section.reset(token)

    def _this_section(self) -> set[int] | None:
        journal, numbers = _section.get()
        return numbers if journal is self else None

    def content_if_own(self, entry: Entry) -> bytes | None:
        """Return the content id of `entry` if this recording wrote it, which needs no saving.

        Inside a `section`, only its own writes count, since it may be put back alone.
        """
        version, number = self._own_files.get(entry.path, (None, -1))
        edit, section = self.edits.get(number), self._this_section()
        if version != entry.version or edit is None or edit.after is None:
            return None
        return edit.after.content if section is None or number in section else None

    def require_room(self, size: int, path: str) -> None:
        if self._max_bytes is not None and self._saved_bytes + size > self._max_bytes:
            reason = f"too large to undo: it would have to save over {self._max_bytes:,} bytes"
            raise LimitError(reason, path=path, about_history=True)

    def save(self, content: Content, size: int, quota_exempt: bool) -> tuple[bytes, int]:
        """Save a file's bytes, at the latest with the next step. Return their id and size."""
        with self._writing:
            self._borrower.expect(size, self._number, quota_exempt)
            writer = ObjectWriter(self._has_or_borrows, partial(self._add_object, quota_exempt))
            if not isinstance(content, bytes):
                self._since_step = math.inf
                return writer.put_stream(content, size)
            self._since_step += size
            if self._since_step <= SMALL_FILE:
                self._to_repeat.append(content)
            return writer.put(content), len(content)

    def keep(self, data: bytes) -> None:
        """Save bytes that no undo depends on, if there is room. It never looks for a lender."""
        with self._writing:
            if len(data) <= min(self.room_for_results, self._spare_bytes - self._object_bytes):
                self.room_for_results -= len(data)
                ObjectWriter(self._has_or_borrows, partial(self._add_object, False)).put(data)

    @cached_property
    def _spare_bytes(self) -> float:
        """Half of a quota is left to the bytes that an undo needs."""
        if not quotas(self.log.state, ""):
            return math.inf
        from vfs_core.views.quota.view import spare_bytes

        return spare_bytes(self.log.state)

    def _has_or_borrows(self, digest: bytes) -> bool:
        if (key := digest[:KEY_SIZE]) in self._stored or key in self._pack.keys:
            return True
        file = self._borrower.borrow(digest, self._number if self._has_number else 2**48)
        if file is not None:
            self._uses[file] = None
        return file is not None

    def _add_object(self, quota_exempt: bool, digest: bytes, role: bytes, data: bytes) -> None:
        self._pack.add(digest, role, data)
        self._object_bytes += len(data)
        if self._pack.size >= packs.PACK_SIZE:
            pack, self._pack = self._pack, PackBuilder()
            data = pack.build({"header": self.header})
            self._wrote(pack, self._write_part(f"{next(self._parts)}.data", data, quota_exempt))

    def _wrote(self, pack: PackBuilder, part: Entry) -> None:
        if pack.keys:
            self._stored.update(pack.keys)
            self._uses[part.path] = None
            self._to_offer += borrowing.worth_offering(part, self.header, pack.keys)

    # Steps.

    def announce(self, edits: Sequence[Edit], quota_exempt: bool) -> range:
        """Write a step that lists the coming `edits`, and return their numbers."""
        for edit in edits:
            paths.require_length(edit.path)
        edits = [edit.with_doubt(True) for edit in edits]
        with self._writing:
            numbers = range(self._count, self._count + len(edits))
            # Use up the numbers even if the write fails, since a failed write may still land.
            self._count = numbers.stop
            try:
                self._write_with_objects(edits, numbers.start, quota_exempt)
            except BaseException:
                self._void += numbers
                self._stored.clear()  # A stored pointer may lead to pieces that never were.
                raise
        if (section := self._this_section()) is not None:
            section.update(numbers)
        self._saved_bytes += sum(e.before.size for e in edits if e.saved and e.before)
        self.edits.update(zip(numbers, edits, strict=True))
        return numbers

    def _write_with_objects(self, edits: Sequence[Edit], first: int, quota_exempt: bool) -> None:
        pack, borrowed = self._pack, self._borrower.take_borrowed()
        to_repeat = self._to_repeat if self._since_step <= SMALL_FILE else None
        self._pack, self._to_repeat, self._since_step = PackBuilder(), [], 0
        part = self._write_step(edits, first, quota_exempt, pack)
        while (files := self._borrower.confirm(borrowed, self._number)) is not None:
            if files <= self._uses.keys():
                self._stored |= borrowed.keys()
                return self._wrote(pack, part)
            # A prune has moved some, and the next one spares only the packs that a step names.
            self._uses.update(dict.fromkeys(files))
            self._write_step([], self._count, quota_exempt, PackBuilder())
        # A lender has gone, and a pointer that has been stored may lead to it.
        self._stored.clear()
        if to_repeat is None:
            raise ConflictError("the history was pruned during the change")
        for content in to_repeat:
            self.save(content, len(content), quota_exempt)
        return self._write_with_objects([], self._count, quota_exempt)

    def _write_step(
        self, edits: Sequence[Edit], first: int, quota_exempt: bool, pack: PackBuilder
    ) -> Entry:
        quota_exempt = quota_exempt or self.quota_exempt
        fields = {
            "header": self.header,
            "first": first,
            "edits": records.encode_edits(edits),
            "void": self._void,
            "part_of": self.part_of,
        }

        def build(part: str) -> bytes:
            own = [part_path(self.planned_id, part)] if pack.keys else []
            return pack.build(fields | {"id": self.planned_id, "uses": [*self._uses, *own]})

        written = (
            None if self._has_number else self._write_first(partial(build, FIRST), quota_exempt)
        )
        if written is None:
            written = self._write_part(part := str(next(self._parts)), build(part), quota_exempt)
        self._void = []
        return written

    def _write_part(self, part: str, data: bytes, quota_exempt: bool) -> Entry:
        self.written.append(path := part_path(self.id, part))
        options = storage.UPKEEP if quota_exempt or self.quota_exempt else PLAIN_WRITE
        return storage.write(self.log.state, path, data, options)

    def seal_as_done(self) -> bool:
        """Seal the record, or return `False` if another process has."""
        name, self.may_be_done = self.id, True
        if is_first := self.log.seal(self.record("done")):
            self.is_done = True
            borrowing.offer(self.log, records.number_of(name), self._to_offer)
        return is_first

    def landed(self, number: int, result: object, edit: Edit | None = None) -> None:
        """Note that an edit has landed, as announced or as `edit`."""
        edit = edit or self.edits[number]
        is_whole = edit.after is not None and edit.after.content and edit.appended is None
        if isinstance(result, Entry) and result.kind == "file" and result.version and is_whole:
            self._own_files[result.path] = result.version, number
        self.edits[number] = edit.with_doubt(False)

    def void(self, number: int) -> None:
        del self.edits[number]
        self._void.append(number)

    def record(self, outcome: str) -> Record:
        name, uses = self.planned_id, list(self._uses)
        if outcome == "put back":
            return Record(name, self.header, outcome, part_of=self.part_of)
        undoes, result = (self.undoes, self.result) if outcome == "done" else ({}, None)
        edits = [*self.edits.values(), *(self.observed if outcome == "done" else ())]
        record = Record(name, self.header, outcome, edits, [*undoes], result, self.part_of, uses)
        return record._replace(undoes_parts={n: t for n, t in undoes.items() if t is not None})

    def discard_parts(self) -> None:
        """Delete the parts, after a put-back. Step 0 is only emptied, to keep its number taken."""
        first = part_path(self.id, FIRST)
        storage.remove(self.log.state, (path for path in self.written if path != first))
        storage.write(self.log.state, first, frame({}), storage.UPKEEP)

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a recording cannot be pickled; record in the process that writes")

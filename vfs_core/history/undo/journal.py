"""Writing one undo record, ahead of the changes that it describes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

from vfs_core import paths
from vfs_core._support.concurrency import attempts, new_lock
from vfs_core.adapter import PLAIN_WRITE, Adapter, Content
from vfs_core.entries import Entry
from vfs_core.errors import (
    AlreadyExistsError,
    ConflictError,
    CorruptError,
    LimitError,
    StorageError,
    UnsupportedError,
)
from vfs_core.history import storage
from vfs_core.history.frames import frame
from vfs_core.history.objects import packs
from vfs_core.history.objects.contents import WHOLE_FILE, ObjectWriter
from vfs_core.history.objects.packs import KEY_SIZE, PackBuilder
from vfs_core.history.revisions.log import Log
from vfs_core.history.undo import keys, records, saved
from vfs_core.history.undo.keys import Claim
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.records import FIRST, Header, Record, part_path
from vfs_core.operations.edits import SMALL_FILE, Edit
from vfs_core.operations.files import CONTENTION_SECONDS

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
        self.lock = new_lock()
        self.is_open = True
        #: Set by an undo, which must work even when the history's quota is full.
        self.quota_exempt = False
        self.result: Any = None
        self.part_of: str | None = None
        self.undoes: list[str] = []
        #: The edits by number, except those known not to have landed.
        self.edits: dict[int, Edit] = {}
        #: Called if the recording fails, once its changes have been put back as far as they can be.
        self.on_failure: list[Callable[[], object]] = []
        #: The parts that have been written, or may have been.
        self.written: list[str] = []
        self._number = log.cache.newest_record + 1
        self._has_number = False
        self._max_bytes = max_bytes
        self._saved_bytes = 0
        self._count = 0
        self._parts = itertools.count(1)
        self._void: list[int] = []
        self._own_files: dict[str, tuple[str, int]] = {}
        #: Held while objects are added or a part is written: several threads save a batch.
        self._writing = new_lock()
        self._objects = _Objects(self)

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

    def _write_first(self, build: Callable[[], bytes], quota_exempt: bool) -> None:
        """Take a number by writing step 0, or raise `AlreadyExistsError` if this record has one."""
        log = self.log
        options = storage.CREATE_FOR_UPKEEP if quota_exempt else storage.CREATE
        for _ in attempts(CONTENTION_SECONDS):
            path = part_path(self.planned_id, FIRST)
            try:
                storage.write(log.state, path, build(), options)
                break
            except StorageError:
                self.written.append(path)
                raise
            except AlreadyExistsError:
                # An earlier try that failed may have landed after all.
                if path in self.written and log.read(self.planned_id) is not None:
                    self._has_number = True
                    raise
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
            self._objects.expect(size, quota_exempt)
            if isinstance(content, bytes):
                return self._objects.put(content), len(content)
            return self._objects.put_stream(content, size)

    # Steps.

    def announce(self, edits: Sequence[Edit], quota_exempt: bool) -> range:
        """Write a step that lists the coming `edits`, and return their numbers."""
        for edit in edits:
            paths.require_length(edit.path)
        edits = [edit._replace(uncertain=True) for edit in edits]
        with self._writing:
            numbers = range(self._count, self._count + len(edits))
            # Use up the numbers even if the write fails, since a failed write may still land.
            self._count = numbers.stop
            try:
                self._objects.write(partial(self._write_step, edits, numbers.start, quota_exempt))
            except BaseException:
                self._void += numbers
                raise
        if (section := self._this_section()) is not None:
            section.update(numbers)
        self._saved_bytes += sum(e.before.size for e in edits if e.saved and e.before)
        self.edits.update(zip(numbers, edits, strict=True))
        return numbers

    def _write_step(
        self, edits: Sequence[Edit], first: int, quota_exempt: bool, pack: PackBuilder
    ) -> str:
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
            return pack.build(fields | {"id": self.planned_id, "uses": [*self._objects.uses, *own]})

        if not self._has_number:
            with suppress(AlreadyExistsError):
                self._write_first(lambda: build(FIRST), quota_exempt)
                self._void = []
                return self.written[-1]
        path = self.write_part(part := str(next(self._parts)), build(part), quota_exempt)
        self._void = []
        return path

    def write_part(self, part: str, data: bytes, quota_exempt: bool) -> str:
        self.written.append(path := part_path(self.id, part))
        options = storage.UPKEEP if quota_exempt or self.quota_exempt else PLAIN_WRITE
        storage.write(self.log.state, path, data, options)
        return path

    def landed(self, number: int, result: object, edit: Edit | None = None) -> None:
        """Note that an edit has landed, as announced or as `edit`."""
        edit = edit or self.edits[number]
        is_whole = edit.after is not None and edit.after.content and edit.appended is None
        if isinstance(result, Entry) and result.kind == "file" and result.version and is_whole:
            self._own_files[result.path] = result.version, number
        self.edits[number] = edit._replace(uncertain=False)

    def void(self, number: int) -> None:
        del self.edits[number]
        self._void.append(number)

    def record(self, outcome: str) -> Record:
        name, uses = self.planned_id, list(self._objects.uses)
        if outcome == "put back":
            return Record(name, self.header, outcome, part_of=self.part_of)
        undoes, result = (self.undoes, self.result) if outcome == "done" else ((), None)
        edits = list(self.edits.values())
        return Record(name, self.header, outcome, edits, undoes, result, self.part_of, uses)

    def discard_parts(self) -> None:
        """Delete the parts, after a put-back. Step 0 is only emptied, to keep its number taken."""
        first = part_path(self.id, FIRST)
        storage.remove(self.log.state, (path for path in self.written if path != first))
        storage.write(self.log.state, first, frame({}), storage.UPKEEP)

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a recording cannot be pickled; record in the process that writes")


class _Objects(ObjectWriter):
    """The objects that one recording saves, or borrows from recent records and from revisions.

    Looking for lenders costs a listing, so it is done only once there is much to save.
    """

    def __init__(self, journal: Journal) -> None:
        super().__init__(self._has_or_borrows, self._add_to_pack)
        self.uses: dict[str, None] = {}
        self._journal = journal
        self._expected = 0
        self._quota_exempt = False
        self._pack = PackBuilder()
        self._stored: set[bytes] = set()
        self._lendable: dict[bytes, str] | None = None
        self._log: Log | None = None
        self._newly_borrowed: dict[bytes, str] = {}

    def expect(self, size: int, quota_exempt: bool) -> None:
        journal = self._journal
        self._expected += size
        self._quota_exempt = quota_exempt
        # A delete is never refused, so a loop of deletes and undos must not store a copy each time.
        is_cheap = quota_exempt and not journal.log.state.supports("remote")
        if self._lendable is None and self._expected > (
            saved.WORTH_READING if is_cheap else WHOLE_FILE
        ):
            before = journal._number if journal._has_number else 2**48
            self._lendable = saved.lendable(journal.log, before)
        if self._log is None and self._expected > SMALL_FILE:
            self._log = Log()
            with suppress(CorruptError):
                log = journal.log.revisions.load()
                # A prune by version 0.1.0 would not know what records have borrowed.
                if log.segments and log.segments[0].version > 1:
                    self._log = log.for_reuse()

    def _has_or_borrows(self, digest: bytes) -> bool:
        key = digest[:KEY_SIZE]
        if key in self._stored or key in self._pack.keys or key in self._newly_borrowed:
            return True
        place = self._log and self._log.place_of(key)
        if file := place.file if place else (self._lendable or {}).get(key):
            self._newly_borrowed[key] = file
            self.uses[file] = None
        return bool(file)

    def _add_to_pack(self, digest: bytes, role: bytes, data: bytes) -> None:
        self._pack.add(digest, role, data)
        if self._pack.size >= packs.PACK_SIZE:
            journal, pack, self._pack = self._journal, self._pack, PackBuilder()
            data = pack.build({"header": journal.header})
            self._wrote(
                pack, journal.write_part(f"{next(journal._parts)}.data", data, self._quota_exempt)
            )

    def _wrote(self, pack: PackBuilder, file: str) -> None:
        if pack.keys:
            self._stored |= pack.keys
            self.uses[file] = None

    def write(self, write_step: Callable[[PackBuilder], str]) -> None:
        """Have `write_step` store the waiting objects. Raise if a lender has gone meanwhile."""
        pack, self._pack = self._pack, PackBuilder()
        borrowed, self._newly_borrowed = self._newly_borrowed, {}
        file = write_step(pack)
        if borrowed and not self._are_still_there(borrowed):
            self._lendable, self._log = {}, Log()
            raise ConflictError("the history was pruned during the change")
        self._stored |= borrowed.keys()
        self._wrote(pack, file)

    def _are_still_there(self, borrowed: dict[bytes, str]) -> bool:
        journal = self._journal
        from_records = [file for file in borrowed.values() if file.startswith(records.DIRECTORY)]
        oldest = min(
            (records.number_of(paths.name_of(file)) for file in from_records), default=None
        )
        if oldest is not None and not 0 < journal._number - oldest <= saved.REACH:
            return False
        if len(from_records) == len(borrowed):
            return True
        # From now on a prune sees this step. One that did not has already started its epoch.
        now = journal.log.revisions.load().for_reuse()
        from_log = (key for key, file in borrowed.items() if not file.startswith(records.DIRECTORY))
        return now.continues(self._log or now) or all(map(now.place_of, from_log))

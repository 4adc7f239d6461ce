"""Writing one undo record, ahead of the changes that it describes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import sha256
from typing import Any, NoReturn

from vfs_core import paths
from vfs_core._support.concurrency import new_lock
from vfs_core.adapter import PLAIN_WRITE, Adapter
from vfs_core.entries import Entry
from vfs_core.errors import AlreadyExistsError, LimitError, UnsupportedError
from vfs_core.history import storage
from vfs_core.history.frames import BODY_OFFSET, frame
from vfs_core.history.undo import records
from vfs_core.history.undo.records import Header, Record, part_path
from vfs_core.history.undo.states import State, Transition

_section: ContextVar[tuple[Journal | None, set[int] | None]] = ContextVar(
    "section", default=(None, None)
)


class Journal:
    """Writes the undo record of one recording.

    Callers hold `lock` from saving a path's state until they have noted the change's outcome.
    """

    def __init__(
        self, files: Adapter, state: Adapter, header: Header, max_bytes: int | None
    ) -> None:
        self.id = records.new_id(header.group)
        #: The tree, below the recorder.
        self.files = files
        self.state = state
        self.header = header
        self.lock = new_lock()
        self.is_open = True
        #: Set by an undo, which must work even when the history's quota is full.
        self.quota_exempt = False
        self.result: Any = None
        self.part_of: str | None = None
        self.undoes: list[str] = []
        #: The transitions by number, except those known not to have landed.
        self.transitions: dict[int, Transition] = {}
        #: The entries written while putting back. They have the old content but new versions.
        self.restored: list[Entry] = []
        self.written: list[str] = []
        self._max_bytes = max_bytes
        self._saved_bytes = 0
        self._count = 0
        self._parts = itertools.count()
        self._saving_large = new_lock()
        self._void: list[int] = []
        self._own_files: dict[str, tuple[str, int]] = {}

    @contextmanager
    def section(self) -> Iterator[set[int]]:
        """Yield a set that collects the numbers of this block's transitions, not other threads'."""
        numbers: set[int] = set()
        token = _section.set((self, numbers))
        try:
            yield numbers
        finally:
            _section.reset(token)

    def _this_section(self) -> set[int] | None:
        journal, numbers = _section.get()
        return numbers if journal is self else None

    def digest_if_own(self, entry: Entry) -> str | None:
        """Return the hash of `entry` if this recording wrote it, so that it need not be saved.

        Inside a `section`, only its own writes count, since it may be put back alone.
        """
        version, number = self._own_files.get(entry.path, (None, -1))
        transition, section = self.transitions.get(number), self._this_section()
        if version != entry.version or transition is None or transition.after is None:
            return None
        return transition.after.content if section is None or number in section else None

    def require_room(self, size: int, path: str) -> None:
        if self._max_bytes is not None and self._saved_bytes + size > self._max_bytes:
            reason = f"too large to undo: it would have to save over {self._max_bytes:,} bytes"
            raise LimitError(reason, path=path, about_history=True)

    def save_large(self, state: State, chunks: Iterable[bytes], quota_exempt: bool) -> State:
        """Stream a file's bytes into a part of their own."""
        hasher = sha256()

        def hashed() -> Iterator[bytes]:
            for chunk in chunks:
                hasher.update(chunk)
                yield chunk

        # A batch is saved from several threads. Stream only one large file at a time.
        with self._saving_large:
            part = f"{next(self._parts)}.data"
            size = self._write(part, hashed(), quota_exempt)
            self._saved_bytes += size
        return state._replace(content=hasher.hexdigest(), size=size, saved=(part, 0))

    def announce(
        self, changes: Sequence[tuple[Transition, bytes | None]], quota_exempt: bool
    ) -> range:
        """Write a step that lists the coming `changes`, and return their transition numbers.

        Each change comes with the bytes of the small file that it replaces, if any.
        """
        part, offset = str(next(self._parts)), BODY_OFFSET
        transitions, body = [], []
        for transition, data in changes:
            paths.require_length(transition.path)
            if data is not None and transition.before is not None:
                transition = transition._replace(
                    before=transition.before._replace(saved=(part, offset))
                )
                body.append(data)
                offset += len(data)
            transitions.append(transition._replace(uncertain=True))
        numbers = range(self._count, self._count + len(transitions))
        # Use up the numbers even if the write fails, since a failed write may still land.
        self._count = numbers.stop
        fields = {
            "header": self.header,
            "first": numbers.start,
            "transitions": transitions,
            "void": self._void,
            "part_of": self.part_of,
        }
        try:
            self._write(part, frame(fields, *body), quota_exempt)
        except BaseException:
            self._void += numbers
            raise
        self._void = []
        if (section := self._this_section()) is not None:
            section.update(numbers)
        self._saved_bytes += offset - BODY_OFFSET
        self.transitions.update(zip(numbers, transitions, strict=True))
        return numbers

    def _write(self, part: str, content: bytes | Iterable[bytes], quota_exempt: bool) -> int:
        quota_exempt = quota_exempt or self.quota_exempt
        self.written.append(path := part_path(self.id, part))
        return storage.write(
            self.state, path, content, storage.UPKEEP if quota_exempt else PLAIN_WRITE
        ).size

    def landed(self, number: int, result: object) -> None:
        if isinstance(result, Entry) and result.kind == "file" and result.version:
            self._own_files[result.path] = result.version, number
        self.transitions[number] = self.transitions[number]._replace(uncertain=False)

    def void(self, number: int) -> None:
        del self.transitions[number]
        self._void.append(number)

    def beat(self) -> None:
        storage.write(self.state, part_path(self.id, records.BEAT), b"", storage.UPKEEP)

    def record(self, outcome: str) -> Record:
        transitions = [] if outcome == "put back" else list(self.transitions.values())
        undoes, result = (self.undoes, self.result) if outcome == "done" else ((), None)
        return Record(self.id, self.header, outcome, transitions, undoes, result, self.part_of)

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a recording cannot be pickled; record in the process that writes")


def seal(state: Adapter, record: Record) -> bool:
    """Seal `record`, or return `False` if it is already sealed. Its owner and recovery may race."""
    try:
        storage.write(
            state, part_path(record.id, records.END), record.encode(), storage.CREATE_FOR_UPKEEP
        )
    except AlreadyExistsError:
        return False
    return True

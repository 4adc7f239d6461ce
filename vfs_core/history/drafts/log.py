"""`DraftLog`: reading and changing the files of one saved draft, from any number of processes.

A change writes a new part, and then replaces the head on condition that nobody else has. So a crash
leaves the old draft or the new one, and at worst a part that nothing names.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import BinaryIO

from vfs_core._support.concurrency import attempts, in_parallel
from vfs_core.adapter import PLAIN_WRITE, Adapter, WriteOptions, find
from vfs_core.errors import ABSENT, AlreadyExistsError, ConflictError, VFSError
from vfs_core.history import storage
from vfs_core.history.drafts.rows import Head, Piece, Row
from vfs_core.history.frames import damaged, frame, parsing, unframe
from vfs_core.history.objects import packs
from vfs_core.history.objects.contents import WHOLE_FILE, Objects, ObjectWriter
from vfs_core.history.objects.packs import KEY_SIZE, PackBuilder, PackReader, Place, places_in
from vfs_core.operations.files import CONTENTION_SECONDS, readers

HEAD = "head"
#: By path. `None` takes back the row of an older part.
Rows = Mapping[str, Row | None]


def new_epoch() -> str:
    return os.urandom(4).hex()


def tries() -> Iterator[int]:
    """Yield the number of each try at a change, with a pause between two. In the end, raise."""
    yield from attempts(CONTENTION_SECONDS)
    raise ConflictError("others kept changing the draft, or are still applying it")


class DraftLog:
    """The draft in `directory` of `state`, as it was last read. Use it from one thread at a time.

    Attributes:
        touched: The paths whose rows have changed. The caller empties it as it catches up.
    """

    def __init__(self, state: Adapter, directory: str, name: str = "") -> None:
        self.state = state
        self.directory = directory
        self._name = name
        #: The name in the last head that was read, even if its parts could not be.
        self.stored_name = ""
        self.head = Head(name, new_epoch())
        self.rows: dict[str, Row] = {}
        self.touched: set[str] = set()
        #: The version of the head, or `None` if the draft has none yet.
        self.version: str | None = None
        self._parts: dict[str, Rows] = {}
        self._users: Counter[str] = Counter()
        self._objects = _PartReader(self)

    def path_of(self, name: str) -> str:
        return f"{self.directory}/{name}"

    @property
    def files(self) -> set[str]:
        """The names of all the files that the draft needs."""
        return {HEAD, *self.head.parts, *self._users}

    # Reading.

    def refresh(self) -> None:
        """Catch up with what others have changed. If nothing has, this takes one look."""
        path = self.path_of(HEAD)
        if self.version and (entry := find(self.state, path)) and entry.version == self.version:
            return
        failed = None
        while (found := storage.read_if_there(self.state, path)) is not None:
            with parsing(path):
                head = Head.decode(unframe(found[1], path).header)
            self.stored_name = head.name
            new = [name for name in head.parts if name not in self._parts]
            read = dict(zip(new, in_parallel(self._read, new, readers(self.state)), strict=True))
            if None not in read.values():
                self._adopt(head, found[0].version, {n: r or {} for n, r in read.items()})
                return
            # Someone has merged a part away since the head was read, unless the head is the same.
            if failed == found[1]:
                raise damaged(path, "names a part that is missing")
            failed = found[1]
        if self.version is not None:
            self._adopt(Head(self.head.name, new_epoch()), None, {})

    def _read(self, name: str) -> Rows | None:
        if (read := PackReader(self.state).header(file := self.path_of(name))) is None:
            return None
        with parsing(file):
            rows = read[1]["rows"].items()
            return {path: None if row is None else Row.decode(path, row) for path, row in rows}

    def _adopt(self, head: Head, version: str | None, new: Mapping[str, Rows]) -> set[str]:
        """Take on `head`, whose unknown parts are `new`. Return the parts that may be unused."""
        gone = {name: rows for name, rows in self._parts.items() if name not in head.parts}
        self._parts = {name: new[name] if name in new else self._parts[name] for name in head.parts}
        self.head, self.version = head, version
        newest_first, released = list(self._parts.values())[::-1], set(gone)
        for path in {path for rows in (*gone.values(), *new.values()) for path in rows}:
            row = next((rows[path] for rows in newest_first if path in rows), None)
            if row is (old := self.rows.get(path)):
                continue
            self.touched.add(path)
            if old is not None:
                del self.rows[path]
                self._users.subtract(old.uses)
                released.update(old.uses)
            if row is not None:
                self.rows[path] = row
                self._users.update(row.uses)
        for name in released:
            if not self._users[name]:
                del self._users[name]
        return released

    def open(self, piece: Piece) -> BinaryIO:
        """Open stored bytes. Any thread may."""
        return _RowObjects(self._objects, piece.parts).open(piece.content, piece.size)

    def chunks(self, piece: Piece) -> Iterable[bytes]:
        return _RowObjects(self._objects, piece.parts).chunks(piece.content, piece.size)

    # Writing.

    def commit(self, head: Head, rows: Rows, writer: PartWriter | None = None) -> bool:
        """Store `rows` and `head`. Return false, with nothing changed, if someone got in first.

        `writer` has the bytes of the rows. Without it, the change is exempt from any quota.
        """
        is_own, writer = writer is None, writer or PartWriter(self, head.epoch, storage.UPKEEP)
        parts, new = list(head.parts), {}
        if rows:
            # Merge like a binary counter, so that n rows lie in about log n parts.
            rows = dict(rows)
            while parts and len(self._parts[parts[-1]]) <= len(rows):
                rows = {**self._parts[parts.pop()], **rows}
            if rows := rows if parts else {path: row for path, row in rows.items() if row}:
                parts.append(name := writer.finish(rows))
                new[name] = rows
        # A prune may have written the first head, without knowing the name.
        head = head._replace(name=self._name or head.name, parts=tuple(parts))
        if (version := self._replace_head(head, writer.options)) is None:
            if is_own:
                writer.abandon()
            return False
        released = self._adopt(head, version, new) | writer.written
        writer.written = set()
        self.remove(name for name in released if name not in parts and name not in self._users)
        return True

    def _replace_head(self, head: Head, options: WriteOptions) -> str | None:
        # The token makes each head differ from all before it, as a version may be its hash.
        data = frame(head._asdict() | {"token": os.urandom(8).hex()})
        options = options._replace(overwrite=self.version is not None, if_version=self.version)
        try:
            return storage.write(self.state, self.path_of(HEAD), data, options).version
        except (AlreadyExistsError, ConflictError, *ABSENT):
            return None

    def remove(self, names: Iterable[str]) -> None:
        """Delete unused parts. What cannot be deleted now is left to `prune`."""
        with suppress(VFSError):
            storage.remove(self.state, map(self.path_of, names))

    def turns(self, is_fresh: bool = False) -> Iterable[None]:
        """Yield for each try at a change, having caught up. Raise if the loop is never left."""
        for number in tries():
            if number or not is_fresh:
                self.refresh()
            yield


class PartWriter:
    """Writes the parts of one change. Large ones are written early, and kept for another try."""

    def __init__(self, log: DraftLog, epoch: str, options: WriteOptions = PLAIN_WRITE) -> None:
        self.epoch = epoch
        self.options = options
        #: The parts that have been written, and that no head names yet.
        self.written: set[str] = set()
        self._log = log
        self._holders: dict[bytes, str] = {}
        self._begin_part()

    def _begin_part(self) -> None:
        self._name, self._pack = f"{self.epoch}-{os.urandom(10).hex()}", PackBuilder()

    def put(self, chunks: Iterable[bytes], size: int) -> Piece:
        """Store the `size` bytes of `chunks`."""
        uses: set[str] = set()

        def has(digest: bytes) -> bool:
            if holder := self._holders.get(digest):
                uses.add(holder)
            return holder is not None

        def add(digest: bytes, role: bytes, data: bytes) -> None:
            self._pack.add(digest, role, data)
            uses.add(self._holders.setdefault(digest, self._name))
            if self._pack.size >= packs.PACK_SIZE:
                self._write({})

        # A large file is always cut, since that is what finds every part that it lies in.
        if size <= WHOLE_FILE:
            content = ObjectWriter(has, add).put(b"".join(chunks))
        else:
            content = ObjectWriter(has, add).put_stream(chunks, size)[0]
        return Piece(size, content, tuple(sorted(uses)))

    def finish(self, rows: Rows) -> str:
        """Write the part with `rows`, and return its name."""
        return self._write({"rows": {path: row and row.encode() for path, row in rows.items()}})

    def _write(self, header: dict[str, object]) -> str:
        name, data = self._name, self._pack.build(header)
        self._begin_part()
        storage.write(self._log.state, self._log.path_of(name), data, self.options)
        self.written.add(name)
        return name

    def abandon(self) -> None:
        """Delete what has been written, unless a head that seemed to be refused has landed."""
        if self.written:
            self._log.refresh()
            self._log.remove(self.written - self._log.files)


class _PartReader:
    """Finds objects in parts. A part never changes, so what it lists can be remembered."""

    def __init__(self, log: DraftLog) -> None:
        self.log = log
        self.packs = PackReader(log.state)
        self._known: dict[str, dict[bytes, Place]] = {}

    def places(self, name: str) -> dict[bytes, Place]:
        if (known := self._known.get(name)) is None:
            file = self.log.path_of(name)
            read = self.packs.header(file)
            known = dict(places_in(file, read[1])) if read else {}
            if len(self._known) >= 4096:
                self._known = {}
            self._known[name] = known
        return known


class _RowObjects(Objects):
    """The objects of one row."""

    def __init__(self, reader: _PartReader, uses: Sequence[str]) -> None:
        self.packs = reader.packs
        self._reader = reader
        self._uses = uses

    def locate(self, digest: bytes) -> Place | None:
        found = (self._reader.places(name).get(digest[:KEY_SIZE]) for name in self._uses)
        return next(filter(None, found), None)

    def _look_again(self, digest: bytes, place: Place | None) -> None:
        now = DraftLog(self._reader.log.state, self._reader.log.directory)
        now.refresh()
        if now.files.issuperset(self._uses):
            raise damaged(now.directory, "needs bytes that are missing")
        raise ReplacedError("someone changed the draft while it was being read")


class ReplacedError(ConflictError):
    """The bytes of a row have gone, because the row has."""

"""The `io` objects that `Filesystem.open` returns."""

from __future__ import annotations

import io
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import index
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Self

from vfs_core._support.readers import SeekableReader
from vfs_core.adapter import Adapter, Content, WriteOptions, require_replaceable
from vfs_core.entries import Entry
from vfs_core.errors import ConfigError, ConflictError, StorageError, UnsupportedError, VFSError
from vfs_core.operations import files, links
from vfs_core.operations.steady import changes_in_place
from vfs_core.views.protocol import Intent, admit

if TYPE_CHECKING:
    from tempfile import SpooledTemporaryFile

    from _typeshed import ReadableBuffer

_BUFFER_SIZE = 2**16
_SPILL_SIZE = 8 * 2**20
#: By the sorted letters of a mode, since the built-in `open` takes them in any order.
_PURPOSES = {
    "".join(sorted(purpose + form)): purpose
    for purpose in ("r", "w", "x", "a", "r+")
    for form in ("", "t", "b")
}


class TextOptions(NamedTuple):
    encoding: str
    errors: str | None
    newline: str | None


def parse_mode(
    mode: str, encoding: str | None, errors: str | None, newline: str | None
) -> tuple[str, TextOptions | None]:
    """Validate the arguments of `open`. Return the mode without b or t, and any text options."""
    if not isinstance(mode, str) or (purpose := _PURPOSES.get("".join(sorted(mode)))) is None:
        raise ConfigError("mode must be r, w, x, a or r+, with b for binary")
    if "b" in mode:
        if (encoding, errors, newline) != (None, None, None):
            raise ConfigError("a binary mode takes no encoding, errors or newline")
        return purpose, None
    text = TextOptions("utf-8" if encoding is None else encoding, errors, newline)
    try:
        io.TextIOWrapper(io.BytesIO(), *text)
    except (LookupError, TypeError, ValueError) as error:
        raise ConfigError(str(error)) from None
    return purpose, text


def open_reader(
    store: Adapter, path: str, text: TextOptions | None, if_version: str | None
) -> BinaryReader | TextReader:
    reader = BinaryReader(*files.open_version(store, path, if_version))
    return reader if text is None else TextReader(reader, text)


def open_writer(
    store: Adapter, path: str, text: TextOptions | None, options: WriteOptions
) -> BinaryWriter | TextWriter:
    require_replaceable(store, path, _admitted(store, path, options.is_conditional), options)
    mode = "wb" if options.overwrite else "xb"
    writer = BinaryWriter(path, mode, lambda content: files.write(store, path, content, options))
    return writer if text is None else TextWriter(writer, text)


def open_changer(
    store: Adapter,
    path: str,
    purpose: str,
    text: TextOptions | None,
    options: WriteOptions,
    publish: files.Publish,
) -> BinaryWriter | TextWriter:
    """Open `path` in mode "a" or "r+", which keep its content and its attributes."""
    if options.visibility or options.content_type:
        raise ConfigError(f"mode {purpose} keeps the file's visibility and content_type")
    if purpose == "a" and options.if_version is not None:
        raise ConfigError("mode a adds to any version; to change only one, use r+")
    found = _admitted(store, path, is_conditional=True)
    writer: BinaryWriter
    if purpose == "a":
        require_replaceable(store, path, found, options)
        writer = _Appender(store, path, found, publish)
    else:
        old, reader = links.follow(store.open, path)
        with reader:
            if options.if_version not in (None, old.version):
                raise ConflictError(path=path)
            kept = files.rewriting(store, old)
            writer = _Editor(old.at(path), reader, lambda new: publish(store, path, new, kept))
    return writer if text is None else TextWriter(writer, text)


def _admitted(store: Adapter, path: str, is_conditional: bool) -> Entry | None:
    """Return what a write would replace, or refuse it before the caller has produced the data."""
    if is_conditional:
        files.require_conditions(store, path)
    target, found = links.locate(store, path)
    admit(store, [Intent(target, files.file_or_none(found), "file")])
    return found


def _position(offset: int, whence: int, current: int, size: int) -> int:
    """Return where a seek leads. A `BytesIO` would stop at 0 where a file raises."""
    bases = {io.SEEK_SET: 0, io.SEEK_CUR: current, io.SEEK_END: size}
    if whence not in bases:
        raise ConfigError("whence must be 0, 1 or 2")
    if (position := bases[whence] + index(offset)) < 0:
        raise ConfigError("cannot seek before the start of a file")
    return position


class _RawReader(SeekableReader):
    """Wraps an adapter's reader, to put the caller's path in errors and to hide its `fileno`."""

    mode = "rb"

    def __init__(self, entry: Entry, reader: BinaryIO) -> None:
        self.name = entry.path
        self._size = entry.size
        self._reader = reader

    def tell(self) -> int:
        return self._reader.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._reader.seek(_position(offset, whence, self.tell(), self._size))

    def readall(self) -> bytes:
        return self.read()

    def read(self, size: int = -1) -> bytes:
        try:
            return self._reader.read(size)
        except VFSError as error:
            error.path = self.name
            raise

    def close(self) -> None:
        self._reader.close()
        super().close()


class BinaryReader(io.BufferedReader):
    """A seekable binary file, from `Filesystem.open(path, "rb")`.

    Attributes:
        entry: The `Entry` of the version that is being read.
    """

    def __init__(self, entry: Entry, reader: BinaryIO) -> None:
        super().__init__(_RawReader(entry, reader), _BUFFER_SIZE)
        self.entry = entry


class TextReader(io.TextIOWrapper):
    """A seekable text file, from `Filesystem.open(path, "r")`.

    Attributes:
        entry: The `Entry` of the version that is being read.
    """

    mode = "r"

    def __init__(self, reader: BinaryReader, text: TextOptions) -> None:
        super().__init__(reader, *text)
        self.entry = reader.entry


class BinaryWriter(io.BufferedIOBase):
    """A seekable binary file, from `Filesystem.open` with mode "wb", "xb", "ab" or "r+b".

    Data is buffered in memory, then past 8 MiB in a temporary file. `close`, or a clean exit from
    `with`, publishes it atomically. `flush` does so only in mode "ab", outside `with`. Nothing
    more is published if the block raises, after `discard`, or if the object is garbage-collected.

    Attributes:
        entry: The new file's `Entry` once it is published, and `None` until then.
        publish: Called with the whole content to store it.
    """

    def __init__(self, path: str, mode: str, publish: Callable[[Content], Entry]) -> None:
        from tempfile import SpooledTemporaryFile

        self.entry: Entry | None = None
        self.name = path
        self.mode = mode
        self.publish = publish
        self._held = SpooledTemporaryFile(_SPILL_SIZE)  # noqa: SIM115
        self._in_with = self._is_abandoned = False
        # Closing calls `flush`, which must then publish nothing.
        self._is_ending = False
        self._failure: StorageError | None = None

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        with self._using_buffer() as held:
            return held.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._using_buffer() as held:
            position = _position(offset, whence, held.tell(), self._size())
            if position > _SPILL_SIZE:
                held.rollover()  # Otherwise the next write would fill the gap in memory.
            return held.seek(position)

    def truncate(self, size: int | None = None) -> int:
        with self._using_buffer() as held:
            size = held.tell() if size is None else index(size)
            if size < 0:
                raise ConfigError("a size cannot be negative")
            if size > self._size():
                held.rollover()  # A file grows when it is truncated, but a buffer does not.
            held.truncate(size)
            return size

    def _size(self) -> int:
        position, size = self._held.tell(), self._held.seek(0, io.SEEK_END)
        self._held.seek(position)
        return size

    def write(self, buffer: ReadableBuffer) -> int:
        with self._using_buffer() as held:
            return held.write(buffer)

    @contextmanager
    def _using_buffer(self, is_publishing: bool = False) -> Iterator[SpooledTemporaryFile[bytes]]:
        if self.closed and not is_publishing:
            raise ValueError("I/O operation on closed file")
        try:
            yield self._held
        except OSError as error:
            # Keep the failure, so that a caller who ignores it cannot publish an incomplete file.
            reason = f"cannot hold the data until it is published: {error.strerror}"
            self._failure = StorageError(reason, path=self.name)
            raise self._failure from None

    def close(self) -> None:
        """Close the file and publish it. Inside `with`, publishing waits for the block to end.

        It raises what `Filesystem.write` would, such as `ConflictError` for a stale `if_version`.
        """
        self._is_ending = True
        super().close()
        if not self._in_with:
            self.discard() if self._is_abandoned else self._finish()

    def discard(self) -> None:
        """Close the file without publishing it."""
        self._is_ending = True
        super().close()
        with suppress(OSError):
            self._held.close()

    def _chunks(self) -> Iterator[bytes]:
        self._held.seek(0)
        return iter(lambda: self._held.read(files.CHUNK_SIZE), b"")

    def _finish(self) -> None:
        if self._held.closed:
            return
        try:
            self.entry = self._publish_held()
        finally:
            self.discard()

    def _publish_held(self) -> Entry:
        if self._failure is not None:
            raise self._failure
        with self._using_buffer(is_publishing=True):
            size = self._held.seek(0, io.SEEK_END)  # This flushes, so it can fail.
        self._held.seek(0)
        return self._publish(self._held.read() if size <= _SPILL_SIZE else self._chunks())

    def _publish(self, content: Content) -> Entry:
        return self.publish(content)

    def __enter__(self) -> Self:
        self._in_with = True
        return super().__enter__()

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if kind is None:
            self._finish()
        self.discard()

    def __del__(self) -> None:
        self.discard()

    def _dealloc_warn(self, source: object) -> None:
        """Stop `close` from publishing. A `TextIOWrapper` calls this when garbage-collected."""
        self._is_abandoned = True


class _Appender(BinaryWriter):
    """Holds only what is added, and puts it after whatever the file holds when it is published."""

    def __init__(
        self, store: Adapter, path: str, found: Entry | None, publish: files.Publish
    ) -> None:
        self._append = partial(files.append, store, path, publish=publish)
        super().__init__(path, "ab", self._append)
        self._store, self._last, self._is_plain = store, found, publish is files.write

    def tell(self) -> int:
        # A text file writes a byte order mark only at position 0.
        return (self._last.size if self._last else 0) + super().tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if _position(offset, whence, end := self.tell(), end) != end:
            raise UnsupportedError("mode a writes only at the end; use r+", path=self.name)
        return end

    def truncate(self, size: int | None = None) -> int:
        return self.seek(self.tell() if size is None else size)

    def _publish(self, content: Content) -> Entry:
        if not isinstance(content, bytes):
            return self._add_in_place() or self._append(self._chunks)
        if not content and self._last and self._is_plain:
            return self._last.at(self.name)
        return self._append(content)

    def _add_in_place(self) -> Entry | None:
        """Add the temporary file on disk, where another program may have the file open."""
        if not (self._is_plain and self._last and changes_in_place(self._last)):
            return None
        # Mapped, since one call must add all of it, and it may not fit in memory.
        data: Any = memoryview(mmap.mmap(self._held.fileno(), 0, access=mmap.ACCESS_READ))
        entry = links.follow(self._store.append, self.name, data)
        return entry and entry.at(self.name)

    def flush(self) -> None:
        """Outside `with`, add what has been written. A logger flushes, but never closes."""
        super().flush()
        if not (self._in_with or self._is_ending or self._is_abandoned) and self._size():
            try:
                self._last = self._publish_held()
            finally:
                self._held.seek(0, io.SEEK_END)
            self._held.seek(0)
            self._held.truncate()


class _Editor(BinaryWriter):
    """Holds a copy of one version of a file, and publishes it only if it was written to."""

    def __init__(self, old: Entry, reader: BinaryIO, publish: Callable[[Content], Entry]) -> None:
        super().__init__(old.path, "rb+", publish)
        for chunk in files.stream(old, reader):
            self.write(chunk)
        self.seek(0)
        self._unchanged: Entry | None = old

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        with self._using_buffer() as held:
            return held.read(-1 if size is None else size)

    read1 = read

    def readline(self, size: int | None = -1) -> bytes:
        with self._using_buffer() as held:
            return held.readline(-1 if size is None else size)

    def write(self, buffer: ReadableBuffer) -> int:
        self._unchanged = None
        return super().write(buffer)

    def truncate(self, size: int | None = None) -> int:
        self._unchanged = None
        return super().truncate(size)

    def _publish(self, content: Content) -> Entry:
        return self._unchanged or self.publish(content)


class TextWriter(io.TextIOWrapper):
    """A text file, from `Filesystem.open` with mode "w", "x", "a" or "r+".

    `close`, or a clean exit from `with`, publishes it atomically, as for `BinaryWriter`.
    """

    def __init__(self, writer: BinaryWriter, text: TextOptions) -> None:
        self._writer = writer
        super().__init__(writer, *text)

    @property
    def mode(self) -> str:
        """`"w"`, `"x"`, `"a"` or `"r+"`."""
        return self._writer.mode.replace("b", "")

    @property
    def entry(self) -> Entry | None:
        """The new file's `Entry` once it is published, and `None` until then."""
        return self._writer.entry

    def discard(self) -> None:
        """Close the file without publishing it."""
        self._writer.discard()

    def close(self) -> None:
        """Close the file and publish it, as `BinaryWriter.close` does."""
        self._writer._is_ending = True
        super().close()

    def __enter__(self) -> Self:
        self._writer.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        try:
            if kind is None:
                self.close()
                self._writer.__exit__(None)
        finally:
            self.discard()

    def __del__(self) -> None:
        self.discard()

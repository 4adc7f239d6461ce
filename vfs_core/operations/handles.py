"""The `io` objects that `Filesystem.open` returns."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import index
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Self

from vfs_core._support.readers import SeekableReader
from vfs_core.adapter import Adapter, Content, WriteOptions, require_replaceable
from vfs_core.entries import Entry
from vfs_core.errors import ConfigError, StorageError, VFSError
from vfs_core.operations import files, links
from vfs_core.views.protocol import Intent, admit

if TYPE_CHECKING:
    from tempfile import SpooledTemporaryFile

    from _typeshed import ReadableBuffer

_BUFFER_SIZE = 2**16
_SPILL_SIZE = 8 * 2**20


class TextOptions(NamedTuple):
    encoding: str
    errors: str | None
    newline: str | None


def parse_mode(
    mode: str, encoding: str | None, errors: str | None, newline: str | None
) -> tuple[str, TextOptions | None]:
    """Validate the arguments of `open`. Return "r", "w" or "x", and any text options."""
    if mode not in ("r", "rt", "rb", "w", "wt", "wb", "x", "xt", "xb"):
        raise ConfigError("mode must be r, w or x, with b for binary; to add to a file use append")
    if mode.endswith("b"):
        if (encoding, errors, newline) != (None, None, None):
            raise ConfigError("a binary mode takes no encoding, errors or newline")
        return mode[0], None
    text = TextOptions("utf-8" if encoding is None else encoding, errors, newline)
    try:
        io.TextIOWrapper(io.BytesIO(), *text)
    except (LookupError, TypeError, ValueError) as error:
        raise ConfigError(str(error)) from None
    return mode[0], text


def open_reader(
    store: Adapter, path: str, text: TextOptions | None, if_version: str | None
) -> BinaryReader | TextReader:
    reader = BinaryReader(*files.open_version(store, path, if_version))
    return reader if text is None else TextReader(reader, text)


def open_writer(
    store: Adapter, path: str, text: TextOptions | None, options: WriteOptions
) -> BinaryWriter | TextWriter:
    # Fail on opening rather than on closing, before the caller has produced the data.
    if options.is_conditional:
        files.require_conditions(store, path)
    target, found = links.locate(store, path)
    admit(store, [Intent(target, files.file_or_none(found), "file")])
    require_replaceable(store, path, found, options)
    mode = "wb" if options.overwrite else "xb"
    writer = BinaryWriter(path, mode, lambda content: files.write(store, path, content, options))
    return writer if text is None else TextWriter(writer, text)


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
    """A seekable binary file, from `Filesystem.open` with mode "wb" or "xb".

    Data is buffered in memory, then past 8 MiB in a temporary file. `close`, or a clean exit from
    `with`, publishes it atomically. `flush` does not. Nothing is published if the `with` block
    raises, after `discard`, or if the object is garbage-collected while open.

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
        super().close()
        if not self._in_with:
            self.discard() if self._is_abandoned else self._finish()

    def discard(self) -> None:
        """Close the file without publishing it."""
        super().close()
        with suppress(OSError):
            self._held.close()

    def _finish(self) -> None:
        if self._held.closed:
            return
        try:
            if self._failure is not None:
                raise self._failure
            with self._using_buffer(is_publishing=True):
                size = self._held.seek(0, io.SEEK_END)  # This flushes, so it can fail.
            self._held.seek(0)
            chunks = iter(lambda: self._held.read(files.CHUNK_SIZE), b"")
            self.entry = self.publish(self._held.read() if size <= _SPILL_SIZE else chunks)
        finally:
            self.discard()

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


class TextWriter(io.TextIOWrapper):
    """A text file, from `Filesystem.open` with mode "w" or "x".

    `close`, or a clean exit from `with`, publishes it atomically, as for `BinaryWriter`.
    """

    def __init__(self, writer: BinaryWriter, text: TextOptions) -> None:
        self._writer = writer
        super().__init__(writer, *text)

    @property
    def mode(self) -> str:
        """`"w"` or `"x"`."""
        return self._writer.mode[0]

    @property
    def entry(self) -> Entry | None:
        """The new file's `Entry` once it is published, and `None` until then."""
        return self._writer.entry

    def discard(self) -> None:
        """Close the file without publishing it."""
        self._writer.discard()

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

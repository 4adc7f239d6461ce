"""Reading one version of an object, over several connections when it is large."""

from __future__ import annotations

import io
import os
from collections import deque
from contextlib import closing
from mmap import mmap
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from vfs_core._support.readers import SizedReader
from vfs_core.adapters.s3 import failures
from vfs_core.adapters.s3.bucket import MIB, Bucket, Reply, entry_of, header
from vfs_core.adapters.s3.buffers import Buffers, room
from vfs_core.adapters.s3.headers import ObjectEntry
from vfs_core.entries import Entry
from vfs_core.errors import ConflictError, NotFoundError, StorageError

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor


_BLOCK = 8 * MIB
_FEWEST_AHEAD, _MOST_AHEAD = 2, 7
_SMALLEST_FETCH = 256 * 1024
_LARGEST_OFFSET = 2**62
_RESUMES = 4


def read(bucket: Bucket, path: str, offset: int, length: int | None) -> tuple[Entry, bytes]:
    if length != 0 and offset < _LARGEST_OFFSET:
        end = None if length is None else min(offset + length, _LARGEST_OFFSET)
        try:
            entry, first = _begin(bucket, path, offset, end)
        except StorageError as error:
            if failures.code_of(error) not in ("InvalidRange", "416"):
                raise
        else:
            if first.end - offset <= _BLOCK:
                return entry, first.read(first.end - offset)
            with _Reader(bucket, entry, offset, first.end, first.read_start()) as reader:
                return entry, reader.readall()
    reply = bucket.head(path)
    if reply is None:
        raise bucket.no_file(path)
    entry = entry_of(path, reply)
    if length != 0 and offset < entry.size:
        # The file has grown since S3 refused the range.
        with _Reader(bucket, entry, offset, entry.size, b"") as reader:
            return entry, reader.read(length)
    return entry, b""


def open_reader(bucket: Bucket, path: str) -> tuple[Entry, BinaryIO]:
    entry, first = _begin(bucket, path, 0, None)
    if entry.size <= MIB:
        return entry, io.BytesIO(first.read(entry.size))
    return entry, cast(BinaryIO, _Reader(bucket, entry, 0, entry.size, first.read_start()))


def read_small(bucket: Bucket, path: str) -> tuple[ObjectEntry, bytes] | None:
    """Return a file's entry and bytes, or `None` if it is missing or over 1 MiB."""
    reply = bucket.get(path)
    if reply is None:
        return None
    entry = entry_of(path, reply)
    with closing(_Range(bucket, entry, 0, entry.size)) as whole:
        whole.attach(reply, entry)
        return (entry, whole.read(entry.size)) if entry.size <= MIB else None


def _begin(bucket: Bucket, path: str, start: int, end: int | None) -> tuple[Entry, _Range]:
    # Omit the range where possible, since S3 refuses any range of an empty object.
    wanted = {"Range": f"bytes={start}-{end - 1 if end else ''}"} if start or end else {}
    reply = bucket.get(path, **wanted)
    if reply is None:
        raise bucket.no_file(path)
    entry = entry_of(path, reply)
    first = _Range(bucket, entry, start, min(end or entry.size, entry.size))
    first.attach(reply, entry)
    return entry, first


def _state(entry: Entry) -> object:
    return entry.version or (entry.size, entry.mtime)


class _Reader(SizedReader):
    """Prefetches more the longer it is read sequentially. A seek elsewhere resets that."""

    def __init__(self, bucket: Bucket, entry: Entry, start: int, end: int, head: bytes) -> None:
        self._bucket = bucket
        self._entry = entry
        self._size = end
        self._position = self._block_start = self._run_start = start
        self._block: bytes | mmap = head
        self._buffers = Buffers()
        #: The end offset and future of each prefetch, in order, following the current block.
        self._ahead: deque[tuple[int, Future[mmap]]] = deque()
        self._pool: ThreadPoolExecutor | None = None
        self._process = os.getpid()

    def _take(self, count: int) -> bytes:
        goal = self._position + count
        first = self._next(goal)
        if self._position == goal:
            return first
        # Unlike joining the blocks, this holds the bytes only once.
        whole = io.BytesIO()
        whole.write(first)
        while self._position < goal:
            whole.write(self._next(goal))
        return whole.getvalue()

    def _next(self, goal: int) -> bytes:
        """Return some bytes at the position. `goal` is the offset that the caller will read to."""
        while not 0 <= (offset := self._position - self._block_start) < len(self._block):
            try:
                self._load(goal)
            except BaseException:
                self._drop_fetches()
                raise
        data = self._block[offset : offset + goal - self._position]
        self._position += len(data)
        return data

    def _load(self, goal: int) -> None:
        """Replace the current block with the one at the position, or the next one towards it."""
        if self._process != os.getpid():
            # Threads do not survive a fork.
            self._pool, self._ahead = None, deque()
            self._process = os.getpid()
        start = self._block_start + len(self._block)
        coming = self._ahead[-1][0] if self._ahead else start
        if not start <= self._position <= coming:
            self._drop_fetches()
            start = self._run_start = self._position
        if isinstance(self._block, mmap) and (room() >= 0 or len(self._ahead) <= _FEWEST_AHEAD):
            self._buffers.give_back(self._block)
        self._block, self._block_start = b"", start
        if self._ahead:
            self._block = self._ahead[0][1].result()
            self._fetch_ahead(self._ahead.popleft()[0], goal)
        else:
            wanted = max(goal - start, start - self._run_start, _SMALLEST_FETCH)
            end = min(start + min(wanted, _BLOCK), self._size)
            block = self._buffers.take(end - start)
            self._fetch_ahead(end, goal)
            self._block = self._fill(block, start)

    def _fetch_ahead(self, in_hand: int, goal: int) -> None:
        run = self._position - self._run_start
        # A caller that reads a MiB at a time is probably copying the whole file.
        lead = 64 * run if goal - self._position >= MIB else 4 * run
        horizon = min(goal + (lead if run >= MIB else 0), self._size)
        start = self._ahead[-1][0] if self._ahead else in_hand
        while start < horizon and len(self._ahead) < _MOST_AHEAD:
            if len(self._ahead) >= _FEWEST_AHEAD and not self._buffers.can_afford(_BLOCK):
                return
            if self._pool is None:
                from concurrent.futures import ThreadPoolExecutor

                self._pool = ThreadPoolExecutor(_MOST_AHEAD, thread_name_prefix="vfs")
            end = min(start + _BLOCK, self._size)
            block = self._buffers.take(end - start)
            self._ahead.append((end, self._pool.submit(self._fill, block, start)))
            start = end

    def _fill(self, block: mmap, start: int) -> mmap:
        _Range(self._bucket, self._entry, start, start + len(block)).fill(memoryview(block))
        return block

    def _drop_fetches(self) -> None:
        if self._process == os.getpid():
            for _, fetch in self._ahead:
                fetch.cancel()
        self._ahead.clear()

    def close(self) -> None:
        self._drop_fetches()
        if self._pool is not None and self._process == os.getpid():
            self._pool.shutdown(wait=False)
        self._block, self._pool, self._buffers = b"", None, Buffers()
        super().close()


class _Range:
    """A byte range of one version. If the connection drops, a new request resumes it."""

    def __init__(self, bucket: Bucket, entry: Entry, start: int, end: int) -> None:
        self._bucket = bucket
        self._entry = entry
        self._body: Any = None
        self._interruptions = 0
        self.position = start
        self.end = end

    def attach(self, reply: Reply, found: Entry) -> None:
        self._body = reply["Body"]
        given = header(reply, "content-range") or "bytes 0-"
        if _state(found) != _state(self._entry):
            self.close()
            raise ConflictError(path=self._entry.path)
        if not given.startswith(f"bytes {self.position}-"):
            self.close()
            raise StorageError("the server ignored the range asked for", path=self._entry.path)

    def read(self, size: int) -> bytes:
        """Return `size` bytes, or all that are left."""
        # `getvalue` does not copy, once the view is released.
        data = io.BytesIO(bytes(min(size, self.end - self.position)))
        with data.getbuffer() as view:
            self.fill(view)
        return data.getvalue()

    def fill(self, buffer: memoryview) -> None:
        start, goal = self.position, self.position + len(buffer)
        # The reply for an empty object is read too, or its connection could not be reused.
        while self.position < goal or (self.position == self.end and self._body is not None):
            if self._body is None:
                self._request()
            try:
                # A user's client reads into a copy first, so ask for little at a time.
                with buffer[self.position - start :][:MIB] as rest:
                    count = self._body.readinto(rest) if rest else 0
                if self.position + count == self.end:
                    self._body.read(1)  # This frees the connection, and verifies any checksum.
                    self.close()
                elif not count:
                    raise ConnectionError
            except Exception as error:
                self.close()
                failure = failures.translated(error, self._entry.path)
                self._interruptions += 1
                if self._interruptions > _RESUMES or not getattr(failure, "retryable", False):
                    raise failure from None
            else:
                self.position += count

    def read_start(self) -> bytes:
        """Read the first MiB, then close the reply: MinIO blocks writers while one is open."""
        try:
            return self.read(MIB)
        finally:
            self.close()

    def _request(self) -> None:
        path = self._entry.path
        try:
            # No If-Match, which not every server reads alike: `attach` checks the version.
            span = f"bytes={self.position}-{self.end - 1}"
            reply = self._bucket.on_file("GetObject", path, Range=span)
        except NotFoundError:
            raise ConflictError("deleted while it was being read", path=path) from None
        except StorageError as error:
            if failures.code_of(error) == "InvalidRange":
                raise ConflictError(path=path) from None
            raise
        self.attach(reply, entry_of(path, reply))

    def close(self) -> None:
        if self._body is not None:
            self._body.close()
            self._body = None

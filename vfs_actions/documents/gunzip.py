"""Reading through gzip as a stream, within the bounds on time and unpacked size."""

from __future__ import annotations

import gzip
import io
import time
import zlib

from vfs_actions.documents import limits
from vfs_actions.documents.limits import Unreadable

_PIECE = 2**20


class Gunzipped(io.BufferedIOBase):
    """The content of a gzip file. At damage or a bound it ends early, and `problem` says why."""

    def __init__(self, packed: io.BufferedIOBase) -> None:
        packed.seek(0)
        self._file = gzip.GzipFile(fileobj=_Timed(packed, time.monotonic() + limits.MAX_SECONDS))
        self._position = 0
        self._end = limits.MAX_UNPACKED_BYTES + 1
        self.problem = ""

    def read(self, size: int | None = -1) -> bytes:
        assert size is not None and size >= 0
        pieces, stop = [], min(self._position + size, self._end)
        try:
            # `read` would drop the bytes that it had unpacked before an error.
            while self._position < stop and (piece := self._file.read1(stop - self._position)):
                pieces.append(piece)
                self._position += len(piece)
            if self._position >= limits.MAX_UNPACKED_BYTES:
                raise Unreadable(limits.UNPACKS_TOO_LARGE)
        except Unreadable as error:
            self.problem = str(error)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            self.problem, self._end = "it is damaged or cut short", self._position
        return b"".join(pieces)

    def seek(self, offset: int, whence: int = 0) -> int:
        if offset < self._position:
            self._file.rewind()
            self._position = 0
        while self._position < offset and self.read(min(offset - self._position, _PIECE)):
            pass
        return self._position


class _Timed:
    """Ends a read at the deadline: gzip may consume any amount of input and give no output."""

    def __init__(self, reader: io.BufferedIOBase, deadline: float) -> None:
        self._reader = reader
        self._deadline = deadline

    def read(self, size: int) -> bytes:
        if time.monotonic() > self._deadline:
            raise Unreadable(limits.TOO_SLOW)
        return self._reader.read(size)

    def seek(self, offset: int) -> int:
        return self._reader.seek(offset)

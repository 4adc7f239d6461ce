"""Reading a large blob from git's `objects` folder in bounded memory, which libgit2 cannot do.

The formats are those of gitformat-loose and gitformat-pack.
"""

from __future__ import annotations

import mmap
import struct
import weakref
import zlib
from bisect import bisect_left
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from vfs_core._support.readers import open_blocks
from vfs_core.adapters.git.failures import translated

#: A smaller blob is read whole. Each block that has been reached costs 100 kB, to seek back to it.
BLOCK_SIZE = 8 * 2**20
_INPUT_SIZE = 2**16
_BLOB = 3
#: Where the ids start in a pack's index, after its header and its table of 256 counts.
_IDS = 1032


def open_blob(folder: str, oid: bytes, size: int) -> BinaryIO | None:
    """Return a reader, or `None` if the blob is a delta, is elsewhere, or has just moved."""
    with suppress(OSError, ValueError, struct.error):
        if (loose := Path(folder, oid[:1].hex(), oid[1:].hex())).exists():
            return open_blocks(size, BLOCK_SIZE, _Inflater(loose, 0, b"blob %d\0" % size, size))
        for index in Path(folder, "pack").glob("*.idx"):
            if (offset := _offset_in(index, oid)) is not None:
                with open(pack := index.with_suffix(".pack"), "rb") as file:
                    file.seek(offset)
                    header = file.read(10)
                if header and header[0] >> 4 & 7 == _BLOB:
                    start = offset + [byte >> 7 for byte in header].index(0) + 1
                    return open_blocks(size, BLOCK_SIZE, _Inflater(pack, start, b"", size))
    return None


def _offset_in(index: Path, oid: bytes) -> int | None:
    with open(index, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        [count] = struct.unpack_from(">I", data, _IDS - 4)
        places = range(_IDS, _IDS + 20 * count, 20)
        row = bisect_left(places, oid, key=lambda place: data[place : place + 20])
        found = data[_IDS + 20 * row : _IDS + 20 * row + 20]
        if data[:8] != b"\xfftOc\0\0\0\2" or row == count or found != oid:
            return None
        [offset] = struct.unpack_from(">I", data, _IDS + 24 * count + 4 * row)
        if offset >= 2**31:
            [offset] = struct.unpack_from(">Q", data, _IDS + 28 * count + 8 * (offset - 2**31))
        return int(offset)


class _Inflater:
    """A call returns a block by its number. The file stays open, since `git gc` may delete it."""

    def __init__(self, file: Path, offset: int, header: bytes, size: int) -> None:
        self._file = file.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._size = size
        self._header = header
        #: The offset in the file and zlib's state, at the start of each block reached so far.
        self._starts = [(offset, zlib.decompressobj())]

    def __call__(self, number: int) -> bytes:
        try:
            while len(self._starts) <= number:
                self._block(len(self._starts) - 1)
            return self._block(number)
        except (OSError, zlib.error) as error:
            raise translated(error, "read") from None

    def _block(self, number: int) -> bytes:
        offset, state = self._starts[number]
        state, skip = state.copy(), 0 if number else len(self._header)
        left = self._size - number * BLOCK_SIZE
        # Asking for one byte past the end makes zlib go on to check its checksum.
        room = skip + (left + 1 if left <= BLOCK_SIZE else BLOCK_SIZE)
        parts = []
        while room and not state.eof:
            self._file.seek(offset)
            if not (data := self._file.read(_INPUT_SIZE)):
                raise zlib.error("it ends early")
            parts.append(state.decompress(data, room))
            offset += len(data) - len(state.unconsumed_tail)
            room -= len(parts[-1])
        if len(block := b"".join(parts)[skip:]) != min(left, BLOCK_SIZE):
            raise zlib.error("it has another size")
        if number + 1 == len(self._starts):
            self._starts.append((offset, state))
        return block

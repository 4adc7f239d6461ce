"""Writing and reading the files of git's `objects` folder, where libgit2 will not do.

It flushes the disk twice for each object, which takes most of a commit's time. Here all files are
written before any is flushed, and many objects go in one pack. It also reads a blob only whole, and
here a large one is read in bounded memory. The formats are gitformat-loose and gitformat-pack.
"""

from __future__ import annotations

import hashlib
import mmap
import os
import stat
import struct
import sys
import weakref
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from vfs_core._support.concurrency import in_parallel
from vfs_core._support.readers import open_blocks, read_fully
from vfs_core.adapters.git.failures import translated
from vfs_core.adapters.git.objects import NewObject

#: As git's `transfer.unpackLimit`. Each pack slows every lookup, so a few objects stay loose.
_MOST_LOOSE = 100
_CHUNK_SIZE = 2**20
_LEVEL = zlib.Z_BEST_SPEED  # As git has for loose objects.
_TYPES = {"commit": 1, "tree": 2, "blob": 3}
#: A smaller blob is read whole. Each block that has been reached costs 100 kB, to seek back to it.
BLOCK_SIZE = 8 * 2**20
_INPUT_SIZE = 2**16
#: Where the ids start in a pack's index, after its header and its table of 256 counts.
_IDS = 1032


def store(folder: str, objects: Iterable[NewObject]) -> None:
    """Add `objects`, even those that are there already: `git gc` may be about to prune them."""
    unique = list({each.oid: each for each in objects}.values())
    files = _as_loose(unique) if len(unique) <= _MOST_LOOSE else _as_pack(unique)
    # So a repository that a group shares, or that is private, stays so whatever the umask is.
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    unpublished: list[str] = []
    try:
        with ExitStack() as opened:
            written = []
            for directory, content, name in files:
                # `git gc` removes the files with this prefix that a crash leaves.
                unpublished.append(temporary := f"{folder}/tmp_obj_{os.urandom(8).hex()}")
                file = opened.enter_context(open(temporary, "xb", 2**16, opener=_private))
                if sys.platform != "win32":  # Windows could not delete a read-only file.
                    os.fchmod(file.fileno(), mode & 0o444)
                file.writelines(content)
                file.flush()
                if sys.platform == "linux":  # Starts the write, so that the flushes overlap.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                written.append((file, temporary, f"{folder}/{directory}", name()))
            for file, *_ in written:
                os.fsync(file.fileno())
        changed = set()
        for _, temporary, directory, final in written:
            if not os.path.isdir(directory):
                changed.add(folder)
                with suppress(FileExistsError):
                    os.mkdir(directory)
                    os.chmod(directory, mode)
            if _publish(temporary, f"{directory}/{final}"):
                unpublished.remove(temporary)
            changed.add(directory)
        for directory in changed:
            flush_directory(directory)
    finally:
        for temporary in unpublished:
            with suppress(FileNotFoundError):
                os.unlink(temporary)


_File = tuple[str, Iterable[bytes], Callable[[], str]]


def _as_loose(objects: Sequence[NewObject]) -> Iterator[_File]:
    """Yield each file's directory, its content, and a function that names it once it is written."""
    for each in objects:
        header = b"%s %d\0" % (each.kind.encode(), each.size)
        # A tree is mostly ids, which do not compress.
        level = 0 if each.kind == "tree" else _LEVEL
        yield each.oid[:1].hex(), _compressed(header, each, level), each.oid[1:].hex


def _as_pack(objects: Sequence[NewObject]) -> Iterator[_File]:
    digest = hashlib.sha1(start := b"PACK" + struct.pack(">II", 2, len(objects)))
    rows: list[tuple[bytes, int, int]] = []

    def pack() -> Iterator[bytes]:
        yield start
        end = len(start)
        compressed = chain.from_iterable(in_parallel(_compress_all, _in_batches(objects), 2))
        for each, whole in zip(objects, compressed, strict=True):
            offset, checksum = end, 0
            body = _compressed(b"", each, _LEVEL) if whole is None else [whole]
            for data in chain([_entry_header(each)], body):
                digest.update(data)
                end, checksum = end + len(data), zlib.crc32(data, checksum)
                yield data
            rows.append((each.oid, checksum, offset))
        yield digest.digest()

    yield "pack", pack(), lambda: f"pack-{digest.hexdigest()}.pack"
    yield "pack", [_index(sorted(rows), digest.digest())], lambda: f"pack-{digest.hexdigest()}.idx"


def _in_batches(objects: Sequence[NewObject]) -> Iterator[list[bytes | None]]:
    """Read the objects, on the thread that has their transaction. A large one is left as `None`."""
    batch: list[bytes | None] = []
    size = 0
    for each in objects:
        if each.size > _CHUNK_SIZE:
            batch.append(None)
            continue
        with each.open() as reader:
            batch.append(read_fully(reader, each.size))
        if (size := size + each.size) >= _CHUNK_SIZE:
            yield batch
            batch, size = [], 0
    yield batch


def _compress_all(batch: list[bytes | None]) -> list[bytes | None]:
    return [None if data is None else zlib.compress(data, _LEVEL) for data in batch]


def _entry_header(each: NewObject) -> bytes:
    header, rest = [_TYPES[each.kind] << 4 | each.size & 0xF], each.size >> 4
    while rest:
        header[-1] |= 0x80
        header.append(rest & 0x7F)
        rest >>= 7
    return bytes(header)


def _index(rows: Sequence[tuple[bytes, int, int]], pack_digest: bytes) -> bytes:
    oids, checksums, offsets = zip(*rows, strict=True)
    fanout = [bisect_left(oids, bytes([first])) for first in range(1, 256)]
    far = {offset: n for n, offset in enumerate(each for each in offsets if each >= 2**31)}
    near = (2**31 | far[each] if each in far else each for each in offsets)
    data = b"\xfftOc" + struct.pack(">257I", 2, *fanout, len(rows)) + b"".join(oids)
    data += struct.pack(f">{2 * len(rows)}I{len(far)}Q", *checksums, *near, *far) + pack_digest
    return data + hashlib.sha1(data).digest()


def _compressed(header: bytes, each: NewObject, level: int) -> Iterator[bytes]:
    compressor = zlib.compressobj(level)
    with each.open() as reader:
        chunks = iter(partial(reader.read, _CHUNK_SIZE), b"")
        yield from map(compressor.compress, chain([header], chunks))
    yield compressor.flush()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _publish(temporary: str, final: str) -> bool:
    try:
        os.replace(temporary, final)
    except PermissionError:
        os.utime(final)  # Windows does not replace a read-only file. It has the same content.
        return False
    return True


def flush_directory(directory: str) -> None:
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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
                if header and header[0] >> 4 & 7 == _TYPES["blob"]:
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

"""Adding the objects of one commit to git's `objects` folder, durably and in bounded memory.

libgit2 flushes the disk twice for each object, which takes most of a commit's time. Here, as with
git's `core.fsyncMethod=batch`, all files are written before any is flushed. Many objects go in one
pack. The formats are those of gitformat-loose and gitformat-pack.
"""

from __future__ import annotations

import hashlib
import os
import stat
import struct
import sys
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain

from vfs_core._support.concurrency import in_parallel
from vfs_core._support.readers import read_fully
from vfs_core.adapters.git.objects import NewObject

#: As git's `transfer.unpackLimit`. Each pack slows every lookup, so a few objects stay loose.
_MOST_LOOSE = 100
_CHUNK_SIZE = 2**20
_LEVEL = zlib.Z_BEST_SPEED  # As git has for loose objects.
_TYPES = {"commit": 1, "tree": 2, "blob": 3}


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

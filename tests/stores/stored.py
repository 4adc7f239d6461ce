"""A history's files as docs/format.md describes them, read and written without the library."""

import hashlib
import itertools
import json
import random
import struct
import sys
from contextlib import suppress
from pathlib import Path

from vfs_core import Filesystem, MemoryAdapter, NotFoundError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MASK = bytes(byte ^ 0xA5 for byte in range(256))


def encode(data):
    return data and zstd.compress(data).translate(_MASK)


def decode(data):
    return data and zstd.ZstdDecompressor().decompress(data.translate(_MASK))


def frame(header, body=b"", version=2):
    text = json.dumps(header).encode()
    content = struct.pack(">4sIQ", b"vfsh", version, len(body)) + body
    content += text if version == 1 else encode(text)
    return content + hashlib.sha256(content).digest()


def unframe(data):
    version, length = struct.unpack_from(">IQ", data, 4)
    text = data[16 + length : -32]
    return json.loads(text if version == 1 else decode(text)), data[16 : 16 + length]


def split(header, body):
    """The groups of a pack, or the sections of a segment."""
    ends = header.get("sections") or itertools.accumulate(n for n, _ in header.get("groups", ()))
    return [body[start:end] for start, end in itertools.pairwise([0, *ends, None])]


def in_the_clear(data):
    """All that a file of the history holds, decompressed."""
    if not data.startswith(b"vfsh\0\0\0\2"):
        return data
    header, body = unframe(data)
    return b"\n".join([json.dumps(header).encode(), *map(decode, split(header, body))])


def _files(store):
    listed = list(store.scan(""))
    with suppress(NotFoundError):
        listed += store.scan(".vfs")
    return {each.path: store.read(each.path)[1] for each in listed if each.kind == "file"}


def raw_files(store):
    """{path: bytes} of all that is in `.vfs`, in a folder or a `MemoryAdapter`."""
    if isinstance(store, MemoryAdapter):
        return {path: data for path, data in _files(store).items() if path.startswith(".vfs/")}
    found = (path for path in Path(store, ".vfs").rglob("*") if path.is_file())
    return {str(path.relative_to(store)): path.read_bytes() for path in found}


def holding(store, *texts):
    """The files of a history in which any of `texts` can be found, even by decompressing."""
    clear = {path: in_the_clear(data) for path, data in raw_files(store).items()}
    assert clear
    return [path for path, data in clear.items() if any(text in data for text in texts)]


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


class Crash(BaseException):
    pass


class Mortal(MemoryAdapter):
    """A copy of a folder or of a memory store. After `lives` more changes, all others crash."""

    def __init__(self, original=None):
        super().__init__()
        self.lives = None
        if isinstance(original, MemoryAdapter):
            for path, data in _files(original).items():
                self.write(path, data)
        elif original is not None:
            for path in filter(Path.is_file, original.rglob("*")):
                self.write(str(path.relative_to(original)), path.read_bytes())

    def _live(self):
        if self.lives == 0:
            raise Crash
        self.lives = self.lives and self.lives - 1

    def write(self, *arguments):
        self._live()
        return super().write(*arguments)

    def delete(self, *arguments):
        self._live()
        return super().delete(*arguments)


def after_each_crash(original, act):
    """Yield copies of `original` on which `act(fs)` has crashed: at its first change, and so on."""
    for lives in itertools.count():
        store = Mortal(original)
        store.lives = lives
        with suppress(Crash):
            act(Filesystem(store))
            assert lives > 3
            return
        store.lives = None
        yield store

"""The content id: the one hash by which history, drafts and mirrors know a file's bytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from hashlib import sha256

_BLOCK_SIZE = 4 * 2**20


class ContentHasher:
    """Computes a content id. It does not depend on how the bytes are cut up, here or in storage."""

    def __init__(self) -> None:
        self.size = 0
        self._block = sha256(b"b")
        self._full_blocks: list[bytes] = []

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if self.size and not self.size % _BLOCK_SIZE:
                self._full_blocks.append(self._block.digest())
                self._block = sha256(b"b")
            taken = rest[: _BLOCK_SIZE - self.size % _BLOCK_SIZE]
            self._block.update(taken)
            self.size += len(taken)
            rest = rest[len(taken) :]

    def passing(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield `chunks`, hashing them on the way."""
        for chunk in chunks:
            self.update(chunk)
            yield chunk

    def digest(self) -> bytes:
        if not self._full_blocks:
            return self._block.digest()
        return sha256(b"".join([b"l", *self._full_blocks, self._block.digest()])).digest()


def content_id(content: bytes | Iterable[bytes]) -> bytes:
    if isinstance(content, bytes) and len(content) <= _BLOCK_SIZE:
        block = sha256(b"b")
        block.update(content)
        return block.digest()
    hasher = ContentHasher()
    for chunk in (content,) if isinstance(content, bytes) else content:
        hasher.update(chunk)
    return hasher.digest()

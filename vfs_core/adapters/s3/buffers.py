"""Memory for the parts of one transfer."""

from __future__ import annotations

from contextlib import suppress
from mmap import ACCESS_COPY, mmap


class Buffers:
    """Mapped and reused, since each thread's heap would hold on to its peak long afterwards."""

    def __init__(self) -> None:
        self._spare: list[mmap] = []

    def take(self, size: int) -> mmap:
        """A buffer of exactly `size` bytes, at position 0."""
        with suppress(IndexError):
            if len(used := self._spare.pop()) == size:
                used.seek(0)
                return used
        return mmap(-1, size, access=ACCESS_COPY)

    def give_back(self, buffer: mmap) -> None:
        self._spare.append(buffer)

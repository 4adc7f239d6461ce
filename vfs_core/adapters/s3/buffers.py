"""Memory for the parts of transfers, counted across the process."""

from __future__ import annotations

import weakref
from contextlib import suppress
from mmap import ACCESS_COPY, mmap
from threading import Condition

#: Transfers take what they need whatever this says, and run more parts at once only within it.
_SHARED_BYTES = 64 << 20
_sizes: dict[int, int] = {}


def room() -> int:
    """The bytes that are left to share, which is negative while transfers need more."""
    return _SHARED_BYTES - sum(_sizes.copy().values())


class Buffers:
    """One transfer's. Mapped and reused, since each thread's heap would hold on to its peak."""

    def __init__(self) -> None:
        self._spare: list[mmap] = []

    def take(self, size: int) -> mmap:
        """A buffer of exactly `size` bytes, at position 0."""
        with suppress(IndexError):
            if len(used := self._spare.pop()) == size:
                used.seek(0)
                return used
        buffer = mmap(-1, size, access=ACCESS_COPY)
        _sizes[id(buffer)] = size
        weakref.finalize(buffer, _sizes.pop, id(buffer))
        return buffer

    def give_back(self, buffer: mmap) -> None:
        self._spare.append(buffer)

    def can_afford(self, size: int) -> bool:
        return bool(self._spare) or size <= room()


class PacedBuffers(Buffers):
    """Once `fewest` are in use and there is no room for more, `take` waits for one to come back."""

    def __init__(self, fewest: int) -> None:
        super().__init__()
        self._fewest = fewest
        self._in_use = 0
        self._returned = Condition()

    def take(self, size: int) -> mmap:
        with self._returned:
            self._returned.wait_for(lambda: self._in_use < self._fewest or self.can_afford(size))
            self._in_use += 1
            return super().take(size)

    def give_back(self, buffer: mmap) -> None:
        with self._returned:
            self._in_use -= 1
            super().give_back(buffer)
            self._returned.notify()

"""Memory for the parts of transfers, counted across the process."""

from __future__ import annotations

import sys
import weakref
from contextlib import suppress
from mmap import ACCESS_COPY, mmap
from threading import Condition

if sys.platform == "linux":
    from mmap import MADV_HUGEPAGE

#: A soft limit. Each transfer always gets its minimum, and extra buffers only within this.
_SHARED_BYTES = 64 << 20
_HUGE_PAGE = 2 << 20
_sizes: dict[int, int] = {}


def room() -> int:
    """Return the bytes left under the shared limit. Negative if it is exceeded."""
    return _SHARED_BYTES - sum(_sizes.copy().values())


class Buffers:
    """One transfer's reusable buffers. They use `mmap`, as a thread's heap keeps its peak size."""

    def __init__(self) -> None:
        self._spare: list[mmap] = []

    def take(self, size: int) -> mmap:
        """Return a buffer of exactly `size` bytes, at position 0."""
        with suppress(IndexError):
            if len(used := self._spare.pop()) == size:
                used.seek(0)
                return used
        buffer = mmap(-1, size, access=ACCESS_COPY)
        # Faulting in small pages costs more than filling them. A short file needs no large one.
        if sys.platform == "linux" and size > _HUGE_PAGE:
            with suppress(OSError):
                buffer.madvise(MADV_HUGEPAGE, _HUGE_PAGE)
        _sizes[id(buffer)] = size
        weakref.finalize(buffer, _sizes.pop, id(buffer))
        return buffer

    def give_back(self, buffer: mmap) -> None:
        self._spare.append(buffer)

    def can_afford(self, size: int) -> bool:
        return bool(self._spare) or size <= room()


class PacedBuffers(Buffers):
    """Buffers whose `take` blocks while `fewest` are in use and no more can be afforded."""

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

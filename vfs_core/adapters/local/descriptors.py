"""File descriptors that cannot leak, even if a `KeyboardInterrupt` arrives between two steps."""

from __future__ import annotations

from functools import partial
from typing import Self

from vfs_core.adapters.local.platforms import system


class Descriptor(int):
    """A descriptor, which a `with` block closes. Never pass one to `os.close`.

    An interrupt can skip any Python code that would close it, so it also closes when it is
    garbage-collected. Closing changes its class, so that normally no finalizer runs: one would
    swallow an interrupt that arrived during it.
    """

    __slots__ = ()

    def close(self) -> None:
        self.__class__ = _Closed  # type: ignore[assignment]
        system.close(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.__class__ = _Closed  # type: ignore[assignment]
        system.close(self)

    def __del__(self) -> None:
        if self >= 0:
            system.close(self)


class _Closed(int):
    __slots__ = ()

    def close(self) -> None:
        pass


def failed(result: Descriptor) -> None:
    """Discard the negative `result` of an open that failed, without running its finalizer."""
    result.__class__ = _Closed  # type: ignore[assignment]


def open_in(directory: int | None, name: bytes | str, flags: int, mode: int = 0o777) -> Descriptor:
    """As `os.open` with `dir_fd`."""
    # `map` hands the number over within C, where no signal handler can run.
    [descriptor] = map(
        Descriptor, map(partial(system.open, name, flags, dir_fd=directory), (mode,))
    )
    return descriptor

"""Locks and thread pools that keep working in the child of a `fork`, and retries with backoff."""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from operator import attrgetter
from typing import TYPE_CHECKING, TypeVar

from vfs_core.errors import VFSError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _Forwarded(property):
    """A method of `Lock.inner`. `with` reaches it by no Python code, so Ctrl-C leaks no lock."""

    def __call__(self, lock: Lock, *arguments: object) -> object:
        return self.__get__(lock)(*arguments)  # `ExitStack` calls the methods through the class.


class Lock:
    """A re-entrant lock. A forked child finds it unlocked if another thread held it."""

    def __init__(self) -> None:
        self.inner = threading.RLock()
        _locks.add(self)

    if TYPE_CHECKING:

        def __enter__(self) -> bool: ...
        def __exit__(self, *details: object) -> None: ...
        def acquire(self, blocking: bool = True, timeout: float = -1) -> bool: ...
        def release(self) -> None: ...

    else:
        __enter__ = _Forwarded(attrgetter("inner.__enter__"))
        __exit__ = _Forwarded(attrgetter("inner.__exit__"))
        acquire = _Forwarded(attrgetter("inner.acquire"))
        release = _Forwarded(attrgetter("inner.release"))


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_USUAL_WORKERS = 32
_widest = threading.Lock()


def _free_locks() -> None:
    global _widest
    _widest = threading.Lock()
    for lock in _locks:
        # The forking thread lives on in the child, and will release what it holds.
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock.inner = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks)


def spare_descriptors() -> int:
    """Return a quarter of the number of files that this process may have open."""
    if sys.platform != "win32" and (limit := os.sysconf("SC_OPEN_MAX")) > 0:
        return limit // 4
    return 1024


@contextmanager
def _granted(workers: int) -> Generator[int, None, None]:
    """Let one batch at a time have more than the usual workers, as each may hold a descriptor."""
    lock = _widest
    if workers > _USUAL_WORKERS and lock.acquire(blocking=False):
        try:
            yield workers
        finally:
            lock.release()
    else:
        yield min(workers, _USUAL_WORKERS)


def in_parallel(
    work: Callable[[_Item], _Result], items: Iterable[_Item], workers: int
) -> Generator[_Result, None, None]:
    """Yield `work(item)` for each item, in order, computing them on up to `workers` threads.

    At most `workers` + 1 results are held at once. No thread outlives the iterator, so no work is
    still running when an error reaches the caller.
    """
    remaining = iter(items)
    first = list(islice(remaining, 2 if workers > 1 else 0))
    if len(first) < 2:
        yield from map(work, chain(first, remaining))
        return

    from concurrent.futures import Future, ThreadPoolExecutor
    from contextvars import copy_context

    pending: deque[Future[_Result]] = deque()
    with _granted(workers) as workers:
        pool = ThreadPoolExecutor(workers, thread_name_prefix="vfs")
        try:
            for item in chain(first, remaining):
                pending.append(pool.submit(copy_context().run, work, item))
                if len(pending) > workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def all_in_parallel(
    work: Callable[[_Item], _Result], items: Sequence[_Item], workers: int
) -> list[_Result]:
    """Return `list(in_parallel(...))`. It is faster, since a slow item holds up no other."""
    workers = min(workers, len(items))
    if workers < 2:
        return list(map(work, items))

    from concurrent.futures import ThreadPoolExecutor, wait
    from contextvars import copy_context

    waiting = deque(enumerate(items))
    results: dict[int, _Result] = {}
    errors: dict[int, BaseException] = {}

    def drain() -> None:
        with suppress(IndexError):
            while True:
                number, item = waiting.popleft()
                try:
                    results[number] = work(item)
                except BaseException as error:
                    errors[number] = error
                    waiting.clear()

    with (
        _granted(workers) as workers,
        ThreadPoolExecutor(workers, thread_name_prefix="vfs") as pool,
    ):
        try:
            wait([pool.submit(copy_context().run, drain) for _ in range(workers) if waiting])
        finally:
            waiting.clear()
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(items))]


def attempts(seconds: float) -> Generator[int, None, None]:
    """Yield 0, 1, 2... for a retry loop, sleeping between them with exponential backoff and jitter.

    It ends once the sleeps add up to `seconds`. The time spent in the attempts does not count.
    """
    attempt, waited = 0, 0.0
    while waited < seconds:
        yield attempt
        attempt += 1
        pause = min(0.0005 * 2 ** min(attempt, 10), 0.1) * os.urandom(1)[0] / 255
        time.sleep(pause)
        waited += pause


def outcome_of(work: Callable[..., _Result]) -> Callable[..., _Result | VFSError]:
    """Wrap `work` so that it returns a `VFSError` instead of raising it."""

    def attempt(*arguments: object) -> _Result | VFSError:
        try:
            return work(*arguments)
        except VFSError as error:
            return error

    return attempt

"""Checks of use from the child of a `fork`, and of conditions between two processes."""

from __future__ import annotations

import gc
import os
import signal
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing import Pipe
from typing import Any

import pytest

from vfs_core.errors import AlreadyExistsError, ConflictError
from vfs_core.filesystem import Filesystem
from vfs_core.testing.checks import Checks

#: How long the child may take over one step, in seconds.
PATIENCE = 60.0
_ROUNDS = 4


class _Child:
    """A forked process that runs the `steps` it is asked for, and sends back each result."""

    def __init__(self, *steps: Callable[[], object]) -> None:
        self._steps = steps
        self._pipe, far_end = Pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads is the test.
            self._id = os.fork()
        if self._id == 0:
            try:
                gc.disable()  # The parent's garbage may own the parent's connections.
                self._pipe.close()
                while True:
                    step = steps[far_end.recv()]
                    try:
                        far_end.send((step(), None))
                    except BaseException:
                        far_end.send((None, traceback.format_exc()))
            finally:
                os._exit(0)
        far_end.close()

    def start(self, step: Callable[[], object]) -> None:
        self._pipe.send(self._steps.index(step))

    def result(self) -> Any:
        if not self._pipe.poll(PATIENCE):
            pytest.fail("the child of a fork hangs, perhaps on a lock that another thread held")
        value, failure = self._pipe.recv()
        if failure:
            pytest.fail(f"in the child of a fork:\n{failure}")
        return value

    def call(self, step: Callable[[], object]) -> Any:
        self.start(step)
        return self.result()

    def close(self) -> None:
        os.kill(self._id, signal.SIGKILL)
        os.waitpid(self._id, 0)
        self._pipe.close()


@contextmanager
def _in_mid_write(fs: Filesystem, path: str) -> Iterator[None]:
    """Hold another thread inside a write to `path` for the length of the block."""
    has_begun, may_end = threading.Event(), threading.Event()

    def chunks() -> Iterator[bytes]:
        yield b"par"
        has_begun.set()
        may_end.wait(2)  # Not for ever: a store may make `fork` wait until the write has ended.
        yield b"ent"

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(fs.write_stream, path, chunks())
        writing.add_done_callback(lambda _: has_begun.set())
        has_begun.wait()
        try:
            yield
        finally:
            may_end.set()
        writing.result()


class ProcessChecks(Checks):
    def test_a_forked_child_works_and_conditions_hold_between_processes(
        self, fs: Filesystem
    ) -> None:
        # One test, because a fork and a new connection cost more than all the rest of it.
        if not self.forks:
            return

        def overwrite() -> bytes:
            fs.write("a", b"the child")
            return fs.read("a")

        def read() -> bytes:
            return fs.read("a")

        def race() -> list[int]:
            created = []
            for number in range(_ROUNDS):
                with suppress(AlreadyExistsError):
                    fs.write(f"new-{number}", b"", overwrite=False)
                    created.append(number)
                fs.update("count", lambda old: old + b"1", default=b"")
            return created

        with ExitStack() as cleanup:
            with _in_mid_write(fs, "a"):
                child = cleanup.enter_context(closing(_Child(overwrite, read, race)))
            version = fs.stat("a").version
            assert read() == b"parent"
            assert child.call(overwrite) == b"the child"
            if not fs.supports("conditional_write"):
                assert read() in (b"parent", b"the child")
                return
            try:
                fs.write("a", b"stale", if_version=version)
            except ConflictError:
                assert read() == b"the child"
            else:
                # That is right only if each process has its own copy of the store, as in memory.
                assert child.call(read) == b"the child", "a write on a stale version was accepted"
                return
            child.start(race)
            created = race() + child.result()
            assert sorted(created) == list(range(_ROUNDS)), "both processes created one file"
            assert fs.read("count") == b"11" * _ROUNDS, "an update was lost"

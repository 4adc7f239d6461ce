"""The changes that this process is landing, so that `undo_all` does not miss one.

A host may stop waiting for a call that still runs: the OpenAI Agents SDK does when its run is
cancelled, and so does a request that misses its deadline.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from vfs_actions.definition.errors import ActionError

_WAIT_SECONDS = 30.0

#: A lock that is held while each change lands, with the change's undo group and its thread.
_landing: dict[threading.Lock, tuple[str, int]] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_landing.clear)


@contextmanager
def landing(group: str) -> Iterator[None]:
    lock = threading.Lock()
    with lock:
        try:
            _landing[lock] = group, threading.get_ident()
            yield
        finally:
            _landing.pop(lock, None)


def wait_for(group: str) -> None:
    """Block until the changes of `group` that other threads are landing now have ended."""
    deadline = time.monotonic() + _WAIT_SECONDS
    for lock, (its_group, thread) in _landing.copy().items():
        if its_group == group and thread != threading.get_ident():
            if not lock.acquire(timeout=max(0.0, deadline - time.monotonic())):
                message = "Nothing was undone, because a change of this run is still being made."
                raise ActionError("conflict", message)
            lock.release()

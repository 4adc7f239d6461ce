"""A thread that renews leases while a change is in flight. It does nothing between changes."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from vfs_core._support.concurrency import new_lock

_TICK_SECONDS = 0.5

_lock = new_lock()
#: For each function to call: the thread of its latest call.
_beats: dict[Callable[[], object], threading.Thread | None] = {}
_is_ticking = False


def start(beat: Callable[[], object]) -> None:
    """Call `beat` on another thread about twice a second, until `stop`."""
    global _is_ticking
    with _lock:
        _beats.setdefault(beat)
        _is_ticking = _is_ticking or _spawn(_tick) is not None


def stop(beat: Callable[[], object]) -> None:
    with _lock:
        _beats.pop(beat, None)


def _tick() -> None:
    global _is_ticking
    while True:
        time.sleep(_TICK_SECONDS)
        with _lock:
            if not _beats:
                _is_ticking = False
                return
            # Each gets its own thread, so that one slow store cannot make another's lease expire.
            for beat, thread in _beats.items():
                if thread is None or not thread.is_alive():
                    _beats[beat] = _spawn(beat)


def _spawn(work: Callable[[], object]) -> threading.Thread | None:
    thread = threading.Thread(target=work, name="vfs-quota", daemon=True)
    # No thread can start while the interpreter shuts down, and a write must still work then.
    with suppress(RuntimeError):
        thread.start()
        return thread
    return None


def _forget_the_parent() -> None:
    global _is_ticking
    _beats.clear()
    _is_ticking = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parent)

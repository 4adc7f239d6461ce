"""Keeping the leases of recordings and quotas alive, and telling whether their holder has died.

The thread that renews them runs only while a change is in flight.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from vfs_core._support.concurrency import Lock
from vfs_core.errors import VFSError

_TICK_SECONDS = 0.5


@dataclass(slots=True)
class _Schedule:
    seconds: float
    last_called: float
    #: The thread of the latest call.
    thread: threading.Thread | None = None


_lock = Lock()
_beats: dict[Callable[[], object], _Schedule] = {}
_is_ticking = False


def start(beat: Callable[[], object], seconds: float = 0.0) -> None:
    """Call `beat` on another thread every `seconds`, and at most twice a second, until `stop`."""
    global _is_ticking
    with _lock:
        if beat not in _beats:
            _beats[beat] = _Schedule(seconds, time.monotonic())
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
            now = time.monotonic()
            for beat, schedule in _beats.items():
                is_busy = schedule.thread is not None and schedule.thread.is_alive()
                if not is_busy and now - schedule.last_called >= schedule.seconds:
                    schedule.last_called, schedule.thread = now, _spawn(beat)


def _spawn(work: Callable[[], object]) -> threading.Thread | None:
    def run() -> None:
        with suppress(VFSError):  # The next beat tries again.
            work()

    thread = threading.Thread(target=run, name="vfs-heartbeat", daemon=True)
    # No thread can start while the interpreter shuts down, and a write must still work then.
    with suppress(RuntimeError):
        thread.start()
        return thread
    return None


def process_exists(pid: int) -> bool:
    """Whether a process on this machine is running. If not, its leases can be taken at once."""
    if sys.platform == "win32":
        from vfs_core._support import nt

        return nt.process_exists(pid)
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        return True
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        # A zombie is dead, although it still has its PID.
        return status.read().rpartition(b") ")[2][:1] != b"Z"
    return True


def _forget_the_parent() -> None:
    global _is_ticking
    _beats.clear()
    _is_ticking = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parent)

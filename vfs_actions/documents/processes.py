"""Running `worker.py`: starting and reusing its processes, and killing one that passes a bound."""

from __future__ import annotations

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from vfs_actions.documents import limits
from vfs_actions.documents.kinds import OFFICE_PART
from vfs_actions.documents.limits import Unreadable
from vfs_actions.documents.worker import READY

#: Only Linux both enforces a memory limit and can safely fork after any import.
_FORKS = sys.platform == "linux"
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; from vfs_actions.documents.worker import serve;"
    " serve(sys.argv[1] == 'True')"
)
# What Python needs to start. The rest of the host's environment may hold credentials.
_ENVIRONMENT = ("PATH", "SYSTEMROOT", "PYTHONHOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_POLL_SECONDS = 0.02
_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"


def _python() -> str:
    """Return an interpreter. In a frozen or embedding host, `sys.executable` is the host itself."""
    if not getattr(sys, "frozen", False):
        for path in (sys.executable or "", os.path.join(sys.exec_prefix, "bin", _PYTHON)):
            name = os.path.basename(path).lower()
            if ("python" in name or "pypy" in name) and os.path.isfile(path):
                return os.path.abspath(path)
    raise FileNotFoundError("this host has no Python interpreter to start")


def _search_path() -> list[str]:
    """Return `sys.path` without the current directory and the script's.

    A model may have written a `docx.py` there. One that also holds this package has to stay.
    """
    own = _real(str(Path(__file__).parents[2]))
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    unsafe = {"", _real(os.curdir), script and os.path.dirname(_real(script))} - {own}
    return [*(each for each in map(_real, sys.path) if each not in unsafe), own]


def _real(path: str) -> str:
    with suppress(OSError):  # The current directory may have been deleted.
        return os.path.realpath(path)
    return ""


class _Worker:
    def __init__(self) -> None:
        python = _python()
        self.process = subprocess.Popen(
            [python, "-P", "-c", _START, str(_FORKS), *_search_path()],
            cwd=os.path.dirname(python),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={name: os.environ[name] for name in _ENVIRONMENT if name in os.environ},
            start_new_session=True,
        )
        self._killed_because: str | None = None
        self._has_started = False

    def convert(self, request: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(done,), daemon=True)
        watcher.start()
        try:
            self._has_started = self._has_started or replies.read(len(READY)) == READY
            if not (self._has_started or self._killed_because):
                raise ChildProcessError("it ended at once, or is not Python")
            with suppress(OSError, ValueError):
                requests.write(json.dumps(request).encode() + b"\n")
                requests.write(data)
                requests.flush()
                facts = json.loads(replies.readline(4096))
                content = replies.read(min(facts["size"], limits.MAX_TEXT_BYTES + 1))
                if len(content) == facts["size"]:
                    return facts, content
        finally:
            done.set()
            watcher.join()
        raise Unreadable(self._killed_because or f"it is damaged, or {limits.OUT_OF_MEMORY}")

    def _watch(self, done: threading.Event) -> None:
        deadline = time.monotonic() + limits.MAX_SECONDS
        while not done.wait(_POLL_SECONDS):
            if time.monotonic() > deadline:
                self._killed_because = limits.TOO_SLOW
            elif not _FORKS and self._memory() > limits.MAX_MEMORY_BYTES:
                self._killed_because = limits.OUT_OF_MEMORY
            if self._killed_because:
                self._kill()
                return

    def _memory(self) -> int:
        import psutil

        with suppress(psutil.Error):
            # On Windows, a virtual environment's Python starts the real one as its child.
            process = psutil.Process(self.process.pid)
            return sum(each.memory_info().rss for each in (process, *process.children()))
        return 0

    def _kill(self) -> None:
        if not _FORKS:
            self.process.kill()
        elif self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    @property
    def is_reusable(self) -> bool:
        return _FORKS and not self._killed_because and self.process.poll() is None

    def close(self) -> None:
        self._kill()
        with suppress(OSError), self.process:
            pass


_idle: list[_Worker] = []
_turns = threading.Semaphore(limits.MAX_AT_ONCE)


def turn() -> threading.Semaphore:
    """Return what to hold while a file is in memory for conversion."""
    return _turns


def convert(kind: str, data: bytes, is_gzipped: bool) -> tuple[dict[str, Any], bytes]:
    """Return a worker's reply. Raise `Unreadable` if it died or had to be killed.

    Raise `OSError` if none can be started.
    """
    worker = _take()
    request = {"kind": kind, "size": len(data), "is_gzipped": is_gzipped}
    # A zip lists its members at its end. The worker imports the library before it forks.
    office = OFFICE_PART.search(data, max(len(data) - 2**18, 0)) if kind == "zip" else None
    request["import"] = office.lastgroup if office else kind
    try:
        reply = worker.convert(request | {"seconds": limits.MAX_SECONDS}, data)
    except BaseException:
        worker.close()
        raise
    if worker.is_reusable:
        _idle.append(worker)
    else:
        worker.close()
    return reply


def _take() -> _Worker:
    with suppress(IndexError):
        while not (worker := _idle.pop()).is_reusable:
            worker.close()
        return worker
    return _Worker()


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close()


def _start_afresh() -> None:
    """A forked host must not talk to its parent's workers."""
    global _turns
    while _idle:
        with _idle.pop().process:  # Closes this side's pipes. There is no child here to wait for.
            pass
    _turns = threading.Semaphore(limits.MAX_AT_ONCE)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)

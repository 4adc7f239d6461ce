"""Detecting whether a recording is still running or its process has died.

On the same machine a dead process is seen at once. Otherwise a heartbeat renews a lease. A
recording that is wrongly presumed dead fails when it tries to seal, and puts its changes back.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from vfs_core._support.concurrency import new_lock
from vfs_core.errors import VFSError

#: A recording that has written nothing for this long is presumed dead.
LEASE_SECONDS = 60.0
_BEAT_SECONDS = 10.0
_WINDOWS_ID_KEY = r"SOFTWARE\Microsoft\Cryptography"


class Owner(NamedTuple):
    #: Equal for processes that share a PID namespace. Empty if that cannot be determined.
    machine: str
    pid: int
    process: str


@cache
def this_process() -> Owner:
    # A host name alone is not enough: two machines may have the same one.
    boot = _boot_id()
    host = os.environ.get("COMPUTERNAME") if sys.platform == "win32" else os.uname().nodename
    machine = boot and sha256(f"{host} {boot}".encode()).hexdigest()[:16]
    return Owner(machine, os.getpid(), os.urandom(8).hex())


def _boot_id() -> str:
    with suppress(OSError):
        if sys.platform == "win32":
            import winreg

            # It names the installation, not the boot. A PID that is reused only means a wait.
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _WINDOWS_ID_KEY) as key:
                return str(winreg.QueryValueEx(key, "MachineGuid")[0])
        if sys.platform == "darwin":
            import subprocess

            command = ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"]
            return subprocess.run(command, capture_output=True, text=True).stdout
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return boot + os.readlink("/proc/self/ns/pid")
    return ""


_lock = new_lock()
#: For each running recording: when its next heartbeat is due, and the function that sends it.
_running: dict[str, tuple[float, Callable[[], object]]] = {}
_beater: threading.Thread | None = None


def started(name: str, beat: Callable[[], object]) -> None:
    global _beater
    with _lock:
        _running[name] = time.monotonic() + _BEAT_SECONDS, beat
        if _beater is None:
            _beater = threading.Thread(target=_keep_beating, name="vfs-heartbeat", daemon=True)
            _beater.start()


def ended(name: str) -> None:
    with _lock:
        _running.pop(name, None)


def _keep_beating() -> None:
    global _beater
    while True:
        time.sleep(_BEAT_SECONDS / 4)
        with _lock:
            if not _running:
                _beater = None
                return
            now = time.monotonic()
            due = {name: beat for name, (when, beat) in _running.items() if when <= now}
            _running.update((name, (now + _BEAT_SECONDS, beat)) for name, beat in due.items())
        for beat in due.values():
            with suppress(VFSError):
                beat()


def is_running(name: str, owner: Owner, last_heard: float) -> bool:
    me = this_process()
    if owner.process == me.process:
        return name in _running
    if me.machine and owner.machine == me.machine and not _process_exists(owner.pid):
        return False
    return time.time() - last_heard < LEASE_SECONDS


def _process_exists(pid: int) -> bool:
    if sys.platform == "win32":
        from vfs_core._support import nt

        return nt.process_exists(pid)
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        return True
    with suppress(OSError):
        # A zombie is dead, although it still has its PID.
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    return True


def _forget_the_parent() -> None:
    global _beater
    this_process.cache_clear()
    _running.clear()
    _beater = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parent)

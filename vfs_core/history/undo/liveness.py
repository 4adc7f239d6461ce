"""Detecting whether a recording is still running or its process has died.

On the same machine a dead process is seen at once. Otherwise a heartbeat renews a lease. A
recording that is wrongly presumed dead fails when it tries to seal, and puts its changes back.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from vfs_core._support import heartbeat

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


#: The function that renews each running recording's lease.
_running: dict[str, Callable[[], object]] = {}


def started(name: str, beat: Callable[[], object]) -> None:
    _running[name] = beat
    heartbeat.start(beat, _BEAT_SECONDS)


def ended(name: str) -> None:
    if beat := _running.pop(name, None):
        heartbeat.stop(beat)


def is_running(name: str, owner: Owner, last_heard: float) -> bool:
    me = this_process()
    if owner.process == me.process:
        return name in _running
    if me.machine and owner.machine == me.machine and not heartbeat.process_exists(owner.pid):
        return False
    return time.time() - last_heard < LEASE_SECONDS


def _forget_the_parent() -> None:
    this_process.cache_clear()
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parent)

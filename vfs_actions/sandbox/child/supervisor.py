"""Starts one command, and ends every process that it leaves behind.

The host sends a plan on standard input, and closes that to stop the command. So the command also
stops if the host is killed.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` takes longer to import than all the rest.
import _thread
import marshal
import os
import sys
import time

if sys.platform != "win32":  # There it is imported only for the sandbox to refuse.
    import resource

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

IS_LINUX = sys.platform == "linux"
#: A command may have this many threads for each process that it may have.
THREADS_PER_PROCESS = 16
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_KEYCTL, _JOIN_NEW_KEYRING = {"x86_64": 250, "aarch64": 219, "riscv64": 219}, 1


def main() -> NoReturn:
    if IS_LINUX:
        import ctypes

        libc = ctypes.CDLL(None)
        prctl = libc.prctl
        # An orphan becomes this process's child, so not even a daemon gets out of its sight.
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    plan = marshal.load(sys.stdin.buffer)
    os.set_inheritable(plan["report"], False)
    if IS_LINUX and plan["in_namespaces"] and (keyctl := _KEYCTL.get(os.uname().machine)):
        # No namespace hides the session's keyring, which may hold Kerberos tickets.
        libc.syscall(keyctl, _JOIN_NEW_KEYRING, None)
    landlock = None
    if plan["landlock"]:
        from .landlock import Landlock

        landlock = Landlock(*plan["landlock"])
    if (command := os.fork()) == 0:
        try:
            if IS_LINUX:
                prctl(_PR_SET_PDEATHSIG, _signal.SIGKILL, 0, 0, 0)
            _prepare(plan)
            if landlock:
                landlock.enter()
            os.execvpe(plan["argv"][0], plan["argv"], plan["env"])
        except BaseException as error:
            os.write(plan["report"], ascii(error).encode()[:1000] + b"\n")
        os._exit(126)
    if landlock:
        _thread.start_new_thread(landlock.serve, (lambda: descendants(os.getpid()),))
    _thread.start_new_thread(_stop_when_told, (command, plan["grace"]))
    while (ended := os.wait())[0] != command:
        pass
    _end_all(command)
    code = os.waitstatus_to_exitcode(ended[1])
    written = resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock * 512
    os.write(plan["report"], b"%d %d" % (code if code >= 0 else 128 - code, written))
    os._exit(0)


def _prepare(plan: dict[str, Any]) -> None:
    os.setsid()
    if plan["in_namespaces"] and os.stat(os.devnull).st_uid == os.geteuid():
        from .devices import protect_devices

        protect_devices()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.chdir(plan["cwd"])
    # Python ignores the first two, and a host may ignore the others. Both would be inherited.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGINT, _signal.SIGTERM):
        _signal.signal(number, _signal.SIG_DFL)
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: plan["file_size"]}
    if IS_LINUX:
        try:
            # This limit counts all of a user's threads, so it only slows a fork bomb down.
            threads = int(read_proc("/proc/loadavg").split()[3].partition(b"/")[2])
            limits[resource.RLIMIT_NPROC] = threads + 4096 + plan["processes"] * THREADS_PER_PROCESS
            # If the machine runs out of memory, the kernel should end the command, not the host.
            with open("/proc/self/oom_score_adj", "wb") as score:
                score.write(b"1000")
        except OSError:
            pass
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (limit, limit))


def _stop_when_told(command: int, grace: float) -> None:
    os.read(0, 1)
    if grace:
        # A container's client needs the chance to stop its container.
        _send(command, _signal.SIGTERM)
        time.sleep(grace)
    _send(command, _signal.SIGKILL)


def _end_all(command: int) -> None:
    _send(-command, _signal.SIGKILL)
    while alive := descendants(os.getpid(), command):
        if not sum(_send(pid, _signal.SIGKILL) for pid in alive):
            return  # What is left has changed its user, as `sudo` does.
        time.sleep(0.001)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            pass


def _send(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


def descendants(root: int, session: int | None = None) -> list[int]:
    """Return the processes below `root`. Where orphans leave the tree, add those of `session`."""
    found = [root]
    if IS_LINUX and os.path.exists("/proc/thread-self/children"):
        for pid in found:
            found += _children(pid)
        return found[1:]
    parents = _parents()
    for pid in found:
        found += (child for child, parent in parents.items() if parent == pid)
    return list({*found[1:], *(pid for pid in parents if session and _session(pid) == session)})


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [
        int(c)
        for thread in threads
        for c in read_proc(f"/proc/{pid}/task/{thread}/children").split()
    ]


def _parents() -> dict[int, int]:
    if not IS_LINUX:
        return process_table("ppid")
    stats = {
        int(name): read_proc(f"/proc/{name}/stat") for name in os.listdir("/proc") if name.isdigit()
    }
    return {pid: int(stat.rpartition(b")")[2].split()[1]) for pid, stat in stats.items() if stat}


def process_table(column: str) -> dict[int, int]:
    """Return one numeric column of `ps` by process id, for systems without `/proc`."""
    import subprocess

    arguments = ["/bin/ps", "-A", "-o", "pid=", "-o", f"{column}="]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as ps:
        rows = map(bytes.split, ps.communicate()[0].splitlines())
    return {int(pid): int(value) for pid, value in rows if int(pid) != ps.pid}


def _session(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def read_proc(path: str) -> bytes:
    """Return a file of `/proc`, or nothing if its process has ended."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""

"""Run a function in a forked child, in which one system call that changes the disk goes wrong."""

import errno
import itertools
import os
import signal
import traceback

from vfs_core import VFSError
from vfs_core.adapters.local import syscalls

FAULTS = ("exception", "full disk", "kill")
_NEEDS_SPACE = {"open", "write", "mkdir", "symlink"}
_STEPS = [(os, name) for name in (*_NEEDS_SPACE, "fsync", "unlink", "rmdir", "fchmod", "utime")]
_STEPS += [(syscalls, "rename"), (syscalls, "syncfs")]
_REFUSED, _BROKEN = 1, 2


def _arm(fault, at):
    counter = itertools.count()

    def wrap(name, real):
        def step(*arguments, **options):
            if name == "open" and not arguments[1] & os.O_CREAT:
                return real(*arguments, **options)
            number = next(counter)
            if fault == "kill" and number == at:
                if name == "write":
                    real(arguments[0], arguments[1][: len(arguments[1]) // 2])
                os.kill(os.getpid(), signal.SIGKILL)
            if fault == "exception" and number == at:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            if fault == "full disk" and (number == at or (number > at and name in _NEEDS_SPACE)):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments, **options)

        return step

    for module, name in _STEPS:
        setattr(module, name, wrap(name, getattr(module, name)))
    return counter


def run(act, fault=None, at=0):
    """How `act` ended ("done", "refused" or "killed"), and how many steps it took if it lived."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        status, report = 0, os.write
        counter = _arm(fault, at)
        try:
            act()
        except VFSError:
            status = _REFUSED
        except BaseException:
            traceback.print_exc()
            status = _BROKEN
        report(writing, str(next(counter)).encode())
        os._exit(status)
    os.close(writing)
    with open(reading) as pipe:
        steps = int(pipe.read() or 0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status != _BROKEN, "an untyped error came out"
    return {0: "done", _REFUSED: "refused", -signal.SIGKILL: "killed"}[status], steps

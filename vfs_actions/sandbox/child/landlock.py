"""Confinement without namespaces: Landlock for files and signals, and seccomp for the rest.

Landlock does not cover sockets of every kind, or a file's mode and times. So a seccomp filter
refuses the sockets, and hands `chmod` and `utimensat` to the supervisor, which checks the path.
The filter also stands in for what an older Landlock lacks.
"""

from __future__ import annotations

import _socket
import ctypes
import errno
import fcntl
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

#: The versions of Landlock that first cover each of these, in Linux 5.19, 6.2, 6.10 and 6.12.
_ABI_RENAME, _ABI_TRUNCATE, _ABI_IOCTL, _ABI_SIGNALS = 2, 3, 5, 6
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE, _IOCTL = 1, 2, 4, 8, 1 << 14, 1 << 15
_MAKE_DEVICES, _EVERYTHING = 1 << 6 | 1 << 11, (1 << 16) - 1
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL
_SCOPE_SOCKETS_AND_SIGNALS = 3
_PR_SET_NO_NEW_PRIVS, _CAPABILITY_VERSION = 38, 0x20080522

_ALLOW, _ERRNO, _NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
_NOT_EQUAL, _LESS, _GREATER, _MASKED_EQUAL = 1, 2, 6, 7
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_SET_FLAGS_IOCTLS = (0x40086602, 0x401C5820)
#: F_SETOWN, F_SETOWN_EX, FIOSETOWN and SIOCSPGRP have the kernel signal a process later.
_SET_OWNER = (("fcntl", 8), ("fcntl", 15), ("ioctl", 0x8901), ("ioctl", 0x8902))

_REFUSED = {
    # Objects that all of a user's processes share, and ways around the other rules.
    errno.EPERM: "add_key keyctl request_key shmget shmat shmctl semget semop semtimedop semctl"
    " msgget msgsnd msgrcv msgctl mq_open mq_unlink socketcall ipc",
    # A watch would tell the names in any directory.
    errno.ENOSYS: "io_uring_setup utime utimes futimesat inotify_init inotify_init1 fanotify_init",
    errno.EOPNOTSUPP: "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
    " getxattr lgetxattr listxattr llistxattr",
    # Owners are never applied, so these succeed and do nothing.
    0: "chown lchown fchown fchownat",
}
_CHECKED = ("chmod", "fchmod", "fchmodat", "utimensat")
_SIGNALLING = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
#: These may name only the calling process.
_ABOUT_A_PROCESS = {"prlimit64": 0, "setpriority": 1, "sched_setscheduler": 0, "sched_setattr": 0}
#: `fchmodat2`, and all from `setxattrat` on. C libraries fall back to the calls that are checked.
_TOO_NEW = (452, *range(463, 512))

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _syscall(*arguments: int | bytes | None) -> int:
    return _checked(
        _libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    )


class Landlock:
    """Made before the fork. The command then calls `enter`, and the supervisor `serve`."""

    def __init__(self, readable: list[str], writable: list[str], network: bool, abi: int) -> None:
        self._readable, self._writable, self._network = readable, writable, network
        self._abi = min(abi, _libc.syscall(_CREATE_RULESET, None, ctypes.c_long(0), 1))
        self._supervisor, self._command = _socket.socketpair()

    def enter(self) -> None:
        """Confine this process and all that it starts."""
        if self._abi < _ABI_RENAME:
            raise OSError("it needs Linux 5.19 or later, with Landlock enabled")
        _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        # With no new privileges allowed, not even root gets its capabilities back on `exec`.
        _checked(_libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))
        listener = self._filter_system_calls()
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))
        self._command.sendmsg([b"."], [rights])
        os.close(listener)
        self._restrict_files()

    def _restrict_files(self) -> None:
        known = _EVERYTHING & ~(_TRUNCATE * (self._abi < _ABI_TRUNCATE))
        known &= ~(_IOCTL * (self._abi < _ABI_IOCTL))
        scope = _SCOPE_SOCKETS_AND_SIGNALS * (self._abi >= _ABI_SIGNALS)
        handled = struct.pack("QQQ", known, 0, scope)
        ruleset = _syscall(_CREATE_RULESET, handled, len(handled), 0)
        rules = dict.fromkeys(self._readable, _EXECUTE | _READ_FILE | _READ_DIR)
        rules |= dict.fromkeys(self._writable, _EVERYTHING & ~_MAKE_DEVICES)
        for path, access in rules.items():
            access &= known if os.path.isdir(path) else known & _FOR_FILES
            _syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", access, os.open(path, os.O_PATH)), 0)
        _syscall(_RESTRICT_SELF, ruleset, 0)

    def _filter_system_calls(self) -> int:
        """Load the seccomp filter, and return the descriptor on which its questions arrive."""
        seccomp = ctypes.CDLL("libseccomp.so.2")
        seccomp.seccomp_init.restype = ctypes.c_void_p
        rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))

        def add(action: int, call: str | int, *condition: int) -> None:
            if isinstance(call, str):
                call = seccomp.seccomp_syscall_resolve_name(call.encode())
            packed = struct.pack("IIQQ", *condition) if condition else None
            if failed := seccomp.seccomp_rule_add_array(rules, action, call, bool(packed), packed):
                raise OSError(-failed, f"seccomp has no rule for system call {call}")

        for code, names in _REFUSED.items():
            for name in names.split():
                add(_ERRNO | code, name)
        for number in _TOO_NEW:
            add(_ERRNO | errno.ENOSYS, number)
        denied = _ERRNO | errno.EACCES
        for name, argument in _ABOUT_A_PROCESS.items():
            add(denied, name, argument, _NOT_EQUAL, 0, 0)
        for request in _SET_FLAGS_IOCTLS:
            add(denied, "ioctl", 1, _MASKED_EQUAL, 0xFFFFFFFF, request)
        # Unix sockets stay refused with the network on: they lead to Docker, D-Bus and ssh-agent.
        if self._network:
            add(denied, "socket", 0, _LESS, _socket.AF_INET, 0)
            add(denied, "socket", 0, _GREATER, _socket.AF_NETLINK, 0)
        else:
            add(denied, "socket")
        # One of a pair of datagram sockets can still send to any address.
        for kind in (_socket.SOCK_DGRAM, _socket.SOCK_RAW):
            add(denied, "socketpair", 1, _MASKED_EQUAL, 0xF, kind)
        for name in _CHECKED:
            add(_NOTIFY, name)
        if self._abi < _ABI_TRUNCATE:
            # What is left empties only a file that is open for writing.
            add(denied, "truncate")
            add(_ERRNO | errno.ENOSYS, "openat2")
            mask = os.O_TRUNC | os.O_ACCMODE
            for name, argument in (("open", 1), ("openat", 2)):
                for flags in (os.O_TRUNC, mask):
                    add(denied, name, argument, _MASKED_EQUAL, mask, flags)
        if self._abi < _ABI_SIGNALS:
            add(_ERRNO | errno.ENOSYS, "pidfd_send_signal")
            for name, request in _SET_OWNER:
                add(denied, name, 1, _MASKED_EQUAL, 0xFFFFFFFF, request)
            for name in _SIGNALLING:
                add(_NOTIFY, name)
        if failed := seccomp.seccomp_load(rules):
            raise OSError(-failed, "the seccomp filter was refused")
        return int(seccomp.seccomp_notify_fd(rules))

    def serve(self, processes: Callable[[], list[int]]) -> None:
        """Answer the system calls that the filter hands over from the command's `processes`."""
        self._command.close()
        if not (rights := self._supervisor.recvmsg(1, _socket.CMSG_SPACE(4))[1]):
            return
        (listener,) = struct.unpack("i", rights[0][2])
        number_of = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
        names = {number_of(n.encode()): n for n in (*_CHECKED, *_SIGNALLING)}
        while True:
            request = bytearray(80)
            try:
                fcntl.ioctl(listener, _RECEIVE, request)
                key, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
                if names[number] in _SIGNALLING:
                    code = _signal_error(ctypes.c_int(arguments[0]).value, processes())
                    flags = 0 if code else _CONTINUE
                else:
                    code, flags = self._answer(pid, names[number], arguments), 0
                fcntl.ioctl(listener, _SEND, struct.pack("QqiI", key, 0, -code, flags))
            except OSError:
                continue  # The caller was interrupted or killed.

    def _answer(self, pid: int, name: str, arguments: list[int]) -> int:
        """Carry out one system call if its file is writable, and return its error number."""
        if name == "chmod":
            arguments = [_AT_FDCWD, *arguments]
        elif name == "fchmod":
            arguments = [arguments[0], 0, arguments[1]]
        directory, address, value = ctypes.c_int(arguments[0]).value, arguments[1], arguments[2]
        follows = name != "utimensat" or not arguments[3] & _AT_SYMLINK_NOFOLLOW
        try:
            start = f"/proc/{pid}/" + ("cwd" if directory == _AT_FDCWD else f"fd/{directory}")
            path = os.fsdecode(_memory(pid, address, 4096).partition(b"\0")[0]) if address else ""
            if path.startswith("/proc/self/"):
                path = path.replace("self", str(pid), 1)
            flags = os.O_PATH | (0 if follows or not path else os.O_NOFOLLOW)
            # The check and the change use one descriptor, so the path cannot be swapped between.
            file = os.open(os.path.join(start, path) if path else start, flags)
            try:
                opened = f"/proc/self/fd/{file}"
                real = os.readlink(opened) + "/"
                if not any(real.startswith(f"{w}/") and os.path.isdir(w) for w in self._writable):
                    return errno.EACCES
                if name == "utimensat":
                    times = _memory(pid, value, 32) if value else None
                    _checked(_libc.utimensat(_AT_FDCWD, opened.encode(), times, 0))
                else:
                    os.chmod(opened, value & 0o1777)
            finally:
                os.close(file)
        except OSError as error:
            return error.errno or errno.EACCES
        except OverflowError:
            return errno.EFAULT
        return 0


def _signal_error(target: int, processes: list[int]) -> int:
    """Return 0 if `target`, a process, thread or group as `kill` takes it, is the command's."""
    if target == 0:
        return 0  # Its own group, in a session that holds nothing else.
    for pid in processes:
        try:
            if os.getpgid(pid) == -target or os.path.exists(f"/proc/{pid}/task/{target}"):
                return 0
        except OSError:
            continue  # It has just ended.
    return errno.ESRCH


def _memory(pid: int, address: int, size: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address).ljust(size, b"\0")

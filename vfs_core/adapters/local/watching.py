"""`Tracker`: learning from inotify which paths have changed, so that nobody need scan the rest.

The kernel queues an event before the call that caused it returns. So the queue is read only when
someone asks, and there is no thread and no waiting.

A directory gets its watch just before it is first listed. A file that was written earlier is in
that listing, and a later one causes an event. Directories that nobody lists cost nothing.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import takewhile
from stat import S_ISDIR
from weakref import WeakSet

from vfs_core import paths
from vfs_core._support.changes import EVERYTHING, NOT_WATCHED, Changes, Mark, outermost
from vfs_core._support.concurrency import Lock, spare_descriptors
from vfs_core.adapter import LinkMet
from vfs_core.adapters.local import syscalls
from vfs_core.adapters.local.descriptors import open_in
from vfs_core.adapters.local.root import DIRECTORY, Root

# The bits of an event, from <sys/inotify.h>.
_MODIFY, _ATTRIB, _CLOSE_WRITE = 0x2, 0x4, 0x8
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_DELETE_SELF, _MOVE_SELF, _OVERFLOW, _IGNORED = 0x400, 0x800, 0x4000, 0x8000
_ARRIVED = _CREATE | _MOVED_TO
#: After one of these, the path no longer leads to what it did.
_REPLACED = _ARRIVED | _MOVED_FROM | _DELETE | _DELETE_SELF | _MOVE_SELF
#: A write through `mmap` has no event, but closing the file afterwards has.
_WANTED = _MODIFY | _ATTRIB | _CLOSE_WRITE | _REPLACED
_EVENT = struct.Struct("iIII")
_READ_BYTES = 64 * 1024
#: Past this many changed paths, the older half is forgotten, and marks from then get everything.
_MOST_REMEMBERED = 50_000
_NOT_THERE = (FileNotFoundError, NotADirectoryError, LinkMet)

_sessions: WeakSet[_Session] = WeakSet()


class Tracker:
    """Watches a root from the first call of `changed_since`. It starts afresh when in doubt.

    Only `with_reserved` does it watch and report `.vfs` and temporary files.
    """

    def __init__(self, root: Root, *, with_reserved: bool = False) -> None:
        self._root = root
        self._skips: Callable[[str], bool] = (
            (lambda _: False) if with_reserved else paths.is_reserved
        )
        self._lock = Lock()
        self._view = object()
        self._session: _Session | None = None

    def changed_since(self, mark: Mark | None) -> Changes:
        with self._lock:
            # If an interrupt loses events that have been read, the session goes with them.
            session, self._session = self._session, None
            if session is None or not session.catch_up():
                session = None  # Its watches count against the user's limit until it is freed.
                try:
                    session = _Session(self._root, self._skips)
                except OSError:
                    return NOT_WATCHED
            self._session = session
            now = Mark(self._view, (session.name, session.clock))
            if mark is None or mark.view is not self._view or mark.moment[0] is not session.name:
                return Changes(now, EVERYTHING)
            return Changes(now, session.changed_after(mark.moment[1]))

    def before_listing(self, directory: str) -> None:
        with self._lock:
            session = self._session
            if session and directory not in session.watches:
                self._session = None
                if session.process == os.getpid():
                    session.watch_down_to(directory)
                    self._session = session

    def close(self) -> None:
        with self._lock:
            self._session = None

    def __reduce__(self) -> tuple[type[Tracker], tuple[Root]]:
        return Tracker, (self._root,)


class _Session:
    """One inotify instance and what it has told. Its descriptors close when it is freed."""

    def __init__(self, root: Root, skips: Callable[[str], bool]) -> None:
        if len(_sessions) >= _most_sessions():
            raise OSError("this process has its share of inotify instances")
        self._root, self._skips = root, skips
        self._queue = syscalls.new_inotify()
        # Mounting has no inotify event, but makes this file signal `POLLPRI`.
        self._mounts = open_in(None, "/proc/self/mountinfo", os.O_RDONLY)
        self._ready = syscalls.poller(self._queue, self._mounts)
        self.name, self.process = object(), os.getpid()
        #: The number of each directory's watch, and the reverse.
        self.watches: dict[str, int] = {}
        self._directories: dict[int, str] = {}
        #: Paths that can change without an event. They are reported every time.
        self._blind: set[str] = set()
        #: The watched and the blind paths directly in each watched directory.
        self._children: dict[str, set[str]] = {}
        #: The `clock` at which each path last changed, oldest first, and how far back that goes.
        self._changed: dict[str, int] = {}
        self.clock = self._known_from = 0
        self._top = root.status("")
        self._watch("")
        _sessions.add(self)

    def changed_after(self, clock: int) -> frozenset[str]:
        if clock < self._known_from:
            return EVERYTHING
        changed = self._changed
        recent = takewhile(lambda path: changed[path] > clock, reversed(changed))
        return outermost([*recent, *self._blind])

    def _note(self, path: str) -> None:
        self.clock += 1
        self._changed.pop(path, None)
        self._changed[path] = self.clock
        if len(self._changed) > _MOST_REMEMBERED:
            self._changed = dict(list(self._changed.items())[_MOST_REMEMBERED // 2 :])
            self._known_from = next(iter(self._changed.values()))

    # Adding and removing watches.

    def watch_down_to(self, directory: str) -> None:
        """Watch `directory` and those above it, as far down as they exist and can be watched."""
        unwatched = takewhile(
            lambda path: path not in self.watches, (directory, *paths.ancestors(directory))
        )
        for path in reversed(list(unwatched)):
            if self._skips(paths.name_of(path)):
                return
            try:
                self._watch(path)
            except _NOT_THERE:
                return
            except OSError:
                self._blind.add(path)
                self._children[paths.parent(path)].add(path)
                return
            self._children[paths.parent(path)].add(path)
            if path in self._blind:
                self._blind.remove(path)
                self._note(path)

    def _watch(self, path: str) -> None:
        with self._root.open(path, DIRECTORY) as directory:
            if not syscalls.reports_every_change(directory):
                raise OSError("inotify cannot be trusted on this disk")
            number = syscalls.add_watch(self._queue, directory, _WANTED)
            if number in self._directories:
                raise OSError("already watched by another path, as after a move or a bind mount")
            # A write to a file is reported only for the name that it was opened by.
            linked = {paths.join(path, name) for name in _names_in(directory, self._skips)[0]}
        self.watches[path], self._directories[number] = number, path
        self._children[path] = linked
        self._blind |= linked

    def _unwatch(self, top: str) -> None:
        self._children.get(paths.parent(top), set()).discard(top)
        waiting = [top]
        while waiting:
            path = waiting.pop()
            self._blind.discard(path)
            if (number := self.watches.pop(path, None)) is not None:
                del self._directories[number]
                syscalls.remove_watch(self._queue, number)
                waiting += self._children.pop(path)

    # Reading events.

    def catch_up(self) -> bool:
        """Note the events that are waiting. Return `False` if they may not be the whole story."""
        # The child of a `fork` shares the queue, and must not take its parent's events.
        if self.process != os.getpid():
            return False
        ready = dict(self._ready(0))
        try:
            # Moving a directory above the root has no event either.
            if self._mounts in ready or not os.path.samestat(self._top, self._root.status("")):
                return False
        except OSError:
            return False
        arrivals: set[str] = set()
        for number, mask, name in self._events() if ready else ():
            if mask & _OVERFLOW:
                return False
            directory = self._directories.get(number)
            if directory is None or self._skips(name):
                continue
            self._note(path := paths.join(directory, name))
            if mask & (_REPLACED | _IGNORED):
                self._unwatch(path)
            if mask & _ARRIVED:
                arrivals.add(path)
        # Nothing says which file a new hard link is to, so every directory must be examined again.
        return "" in self.watches and not any(map(self._has_hard_link, arrivals))

    def _events(self) -> Iterator[tuple[int, int, str]]:
        # Only what is waiting now is read, or a busy writer could keep this going for ever.
        left = syscalls.bytes_waiting(self._queue)
        while left > 0:
            data, offset = os.read(self._queue, _READ_BYTES), 0
            left -= len(data)
            while offset < len(data):
                number, mask, _, length = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + length
                yield number, mask, paths.decode(data[offset - length : offset].rstrip(b"\0"))

    def _has_hard_link(self, top: str) -> bool:
        waiting = []
        with suppress(OSError):
            if not S_ISDIR((status := self._root.status(top)).st_mode):
                return status.st_nlink > 1
            waiting.append(top)
        while waiting:
            with suppress(OSError), self._root.open(path := waiting.pop(), DIRECTORY) as directory:
                linked, inner = _names_in(directory, self._skips)
                if linked:
                    return True
                waiting += (f"{path}/{name}" for name in inner)
        return False


def _most_sessions() -> int:
    """Leave half of the user's inotify instances, and three quarters of the descriptors, free."""
    most = spare_descriptors() // 2
    with suppress(OSError), open("/proc/sys/fs/inotify/max_user_instances", "rb") as limit:
        return min(most, int(limit.read()) // 2)
    return most


def _names_in(directory: int, skips: Callable[[str], bool]) -> tuple[list[str], list[str]]:
    """Return the names of the files that have several hard links, and those of directories."""
    linked: list[str] = []
    directories: list[str] = []
    with os.scandir(directory) as found:
        for item in found:
            try:
                if item.is_dir(follow_symlinks=False):
                    names = directories
                elif item.stat(follow_symlinks=False).st_nlink > 1:
                    names = linked
                else:
                    continue
            except FileNotFoundError:
                continue
            if not skips(item.name):
                names.append(paths.decode(os.fsencode(item.name)))
    return linked, directories

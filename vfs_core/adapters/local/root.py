"""Confinement: turning a virtual path into a descriptor without ever following a link.

There are two methods. `openat2` resolves the whole path in one call. The walk opens one name at a
time with `O_NOFOLLOW`. It works everywhere, and also finds the cause when `openat2` fails.

No descriptor is kept between calls, so none can pile up, go stale or be shared by a fork. If
another program moves a directory out of the root during a call, the call still finishes in it.
"""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, TypeAlias

from vfs_core import paths
from vfs_core._support.host_paths import extended, in_one_case
from vfs_core.adapter import LinkMet
from vfs_core.adapters.local.descriptors import Descriptor, open_in
from vfs_core.adapters.local.directories import flush
from vfs_core.adapters.local.failures import BAD_NAME, NAME_TOO_LONG
from vfs_core.adapters.local.platforms import system
from vfs_core.adapters.local.syscalls import HOW, failure, openat2
from vfs_core.errors import (
    AccessDeniedError,
    InvalidPathError,
    NotFoundError,
    StorageError,
    VFSError,
)

if sys.platform == "win32":
    from vfs_core.adapters.local.windows import names as windows_names

Confinement: TypeAlias = Literal["auto", "walk"]

_O_PATH = getattr(system, "O_PATH", 0)
#: To list, lock or flush a directory.
DIRECTORY = os.O_RDONLY | getattr(system, "O_DIRECTORY", 0)
#: To pass through a directory, which on Linux needs no permission to read it.
TRAVERSAL = DIRECTORY | _O_PATH
#: Opening a FIFO would otherwise wait for a writer.
READING = os.O_RDONLY | getattr(system, "O_NONBLOCK", 0) | getattr(system, "O_NOCTTY", 0)
WRITING = READING | os.O_WRONLY | getattr(system, "O_NOFOLLOW", 0)
#: To call `fstat` on a file or a link. On Linux that needs no permission to read it.
ENTRY_ITSELF = (_O_PATH or READING) | getattr(system, "O_NOFOLLOW", 0)
#: The directory that `history=FOLDER` makes in that folder.
_SEPARATE_STATE = "vfs-history"

_MAX_NAME = 255
_MAYBE_A_LINK = {errno.ELOOP, errno.ENOTDIR, errno.EMLINK}
#: How many times a step is tried when it keeps losing a race with another program.
RETRIES = 100


class Root:
    """The directory that an adapter is confined to. Its methods may raise a plain `OSError`."""

    def __init__(self, location: bytes, *, made_on_write: bool, confinement: Confinement) -> None:
        self.location = os.path.realpath(location)
        self.made_on_write = made_on_write
        spellings = [paths.decode(self.location), paths.decode(os.path.abspath(location))]
        if sys.platform == "win32":
            self.location = os.fsencode(extended(os.fsdecode(self.location)))
            # As `_from_root` spells the absolute target of a link, without the doubled slash.
            spellings = [extended(each).replace("\\", "/")[1:] for each in spellings]
        self._spellings = tuple(spellings)
        self._prefix = self.location.rstrip(b"/") + b"/"
        self._walks = confinement == "walk"
        self._openat2 = None if self._walks else openat2()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_openat2": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        # This process may not have `openat2`, though the one that pickled the root did.
        self._openat2 = None if self._walks else openat2()

    def open(self, path: str, flags: int) -> Descriptor:
        if self._openat2 is not None:
            try:
                location = self._prefix + path.encode()
            except UnicodeEncodeError:
                location = self.host_path(path)
            how, size = HOW[flags]
            descriptor = self._openat2(location, how, size)
            if descriptor >= 0:
                return descriptor
            if failure(descriptor) == errno.ENOENT:
                raise NotFoundError()
        return self._walk(path, flags)

    def host_path(self, path: str) -> bytes:
        """Return the absolute form of `path`. A call on it follows links, so it is not confined."""
        return self._prefix + path.encode("utf-8", "surrogateescape")

    def status(self, path: str) -> os.stat_result:
        """Return the `lstat` of `path`."""
        if not path or self._openat2 is not None:
            descriptor = self.open(path, ENTRY_ITSELF if path else TRAVERSAL)
            try:
                return system.fstat(descriptor)
            finally:
                descriptor.close()
        parent, name = split(path)
        with self._walk(parent, TRAVERSAL) as directory:
            return system.lstat(name, dir_fd=directory)

    def is_not_made_yet(self, path: str, error: OSError) -> bool:
        """Whether `error` only means that `path` is the root, which the first write will create."""
        return not path and self.made_on_write and isinstance(error, FileNotFoundError)

    def _walk(self, path: str, flags: int) -> Descriptor:
        names = paths.encode(path).split(b"/") if path else []
        current = self._open_root(TRAVERSAL if names else flags)
        for depth, name in enumerate(names, 1):
            try:
                inner = self._step(current, name, flags if depth == len(names) else TRAVERSAL)
            except _Link as link:
                raise self.link_met(paths.decode(b"/".join(names[:depth])), link.text) from None
            finally:
                current.close()
            current = inner
        return current

    def _open_root(self, flags: int) -> Descriptor:
        try:
            return self._step(None, self.location, flags | system.O_DIRECTORY)
        except _Link:
            raise AccessDeniedError("the root has been replaced by a symbolic link") from None

    @staticmethod
    def _step(directory: int | None, name: bytes, flags: int) -> Descriptor:
        for _ in range(RETRIES):
            try:
                return open_in(directory, name, flags | system.O_NOFOLLOW)
            except OSError as error:
                if error.errno not in _MAYBE_A_LINK:
                    raise
                with suppress(OSError):
                    raise _Link(system.readlink(name, dir_fd=directory)) from None
                # `readlink` found no link. Either a file is in the way, or the name was swapped
                # between the two calls and the open is retried.
                mode = system.lstat(name, dir_fd=directory).st_mode
                if error.errno == errno.ENOTDIR and not (stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
                    raise
        raise kept_changing()

    def link_met(self, link: str, text: bytes) -> LinkMet:
        """Build the `LinkMet` for `link`, resolving an absolute target that is inside the root."""
        return LinkMet.at(link, paths.decode(text), self._read_link, self._from_root)

    def _read_link(self, path: str) -> str | None:
        parent, name = split(path)
        with suppress(OSError), self.open(parent, TRAVERSAL) as directory:
            return paths.decode(system.readlink(name, dir_fd=directory))
        return None

    def _from_root(self, target: str) -> str | None:
        """Return the absolute `target` relative to the root, or `None` if it leads elsewhere."""
        while True:
            target = "".join(f"/{name}" for name in target.split("/") if name not in ("", "."))
            for root in self._spellings:
                if paths.is_within(in_one_case(target), in_one_case(root.rstrip("/"))):
                    return target[len(root) :]
            above, climbs, rest = f"{target}/".partition("/../")
            if not climbs or sys.platform == "win32":
                return None
            target = paths.decode(os.path.realpath(paths.encode(above + climbs))) + "/" + rest

    def refuses_name(self, error: OSError, parent: str, directory: int) -> bool:
        """Whether `error`, from making a name in the open `parent`, means that it is not allowed.

        exFAT and Windows shares forbid characters such as `:`. Some say so with `ENOENT`, which
        otherwise means that the directory has been removed.
        """
        if error.errno != errno.ENOENT or isinstance(error, VFSError):
            return error.errno == errno.EINVAL
        with suppress(OSError):
            status = system.fstat(directory)
            return status.st_nlink > 0 and os.path.samestat(status, self.status(parent))
        return False

    def open_nearest(self, path: str) -> tuple[str, Descriptor]:
        """Open `path` or its deepest existing ancestor. Return that path and its descriptor."""
        for candidate in (path, *paths.ancestors(path)):
            with suppress(FileNotFoundError):
                return candidate, self.open(candidate, DIRECTORY)
        try:
            return "", self.open("", DIRECTORY)
        except FileNotFoundError:
            if not self.made_on_write:
                raise NotFoundError("the root directory is gone") from None
        self.make()
        return "", self.open("", DIRECTORY)

    def make(self) -> None:
        """Create the root itself, and the directories above it."""
        missing = []
        location = self.location
        while not os.path.lexists(location) and location not in missing:
            missing.append(location)
            location = os.path.dirname(location)
        for location in reversed(missing):
            with suppress(FileExistsError):
                os.mkdir(location)
            with (
                suppress(PermissionError),
                open_in(None, os.path.dirname(location), DIRECTORY) as above,
            ):
                flush(above)

    def open_or_make(
        self, path: str, durable: bool, *, mode: int | None = None, parent_mode: int | None = None
    ) -> Descriptor:
        """Return a descriptor of the directory `path`, creating it and its parents if missing."""
        with suppress(FileNotFoundError):
            return self.open(path, DIRECTORY)
        check_names(path)
        for _ in range(RETRIES):
            reached, current = self.open_nearest(path)
            missing = paths.relative(path, reached).split("/") if reached != path else []
            # Someone may remove a directory, or put a link there, between two steps.
            with suppress(FileNotFoundError, _Link):
                for depth, name in enumerate(missing, 1):
                    wanted = mode if depth == len(missing) else parent_mode
                    with current as above:
                        reached = paths.join(reached, name)
                        current = self._make_in(above, reached, wanted, durable)
                return current
        raise kept_changing()

    def _make_in(self, above: int, path: str, mode: int | None, durable: bool) -> Descriptor:
        name = split(path)[1]
        try:
            # POSIX would take the umask off `mode`, so there it is set afterwards.
            at_first = 0o777 if mode is None else mode if sys.platform == "win32" else 0o700
            system.mkdir(name, at_first, dir_fd=above)
            is_new = True
        except FileExistsError:
            is_new = False
        except OSError as error:
            if self.refuses_name(error, paths.parent(path), above):
                raise InvalidPathError(BAD_NAME, path=path) from None
            raise
        directory = self._step(above, name, DIRECTORY)
        try:
            if is_new:
                if mode is not None:
                    system.fchmod(directory, mode | system.fstat(directory).st_mode & stat.S_ISGID)
                self.hand_over(path, directory)
            if durable:
                flush(above)
        except BaseException:
            directory.close()
            raise
        return directory

    def hand_over(self, path: str, descriptor: int) -> None:
        """If the new entry `path` is part of a history, give it to the user whose history it is.

        That is the owner of the folder that holds the history. In the caller's own folder, it is
        whoever started the history. Otherwise one commit by root would lock that user out.
        """
        if sys.platform == "win32" or "vfs" not in path:
            return
        names = path.split("/")
        for depth, name in enumerate(names):
            if name in (paths.STATE_DIRECTORY, _SEPARATE_STATE):
                for folder in (names[:depth], names[: depth + 1]):
                    # Most users may not give files away, and then the history is theirs.
                    with suppress(OSError):
                        status = self.status("/".join(folder))
                        if status.st_uid != os.geteuid():
                            os.fchown(descriptor, status.st_uid, status.st_gid)
                            return
                return

    def flush_all(self, directories: Sequence[str]) -> None:
        for path in directories:
            # A missing directory has been moved or removed by a later change.
            with suppress(FileNotFoundError), self.open(path, DIRECTORY) as directory:
                flush(directory)


class _Link(Exception):
    def __init__(self, text: bytes) -> None:
        self.text = text


def split(path: str) -> tuple[str, bytes]:
    """Return the parent of `path`, and its last name as bytes."""
    parent, _, name = path.rpartition("/")
    return parent, paths.encode(name)


def check_names(path: str) -> None:
    """Refuse a name that no disk of this platform can hold, before any directory is made for it."""
    if sys.platform == "win32":
        for name in paths.encode(path).split(b"/"):
            windows_names.checked(name)
        return
    spelled = path if sys.platform == "darwin" else paths.encode(path).decode("latin-1")
    if len(spelled) > _MAX_NAME and max(map(len, spelled.split("/"))) > _MAX_NAME:
        raise InvalidPathError(NAME_TOO_LONG, path=path)


def kept_changing() -> StorageError:
    return StorageError("another program keeps changing the path", retryable=True)

"""`Driver`, the base for each family of stores, and the entries, reader and errors they share."""

from __future__ import annotations

import errno
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from vfs_core._support.concurrency import Lock
from vfs_core._support.readers import SizedReader
from vfs_core.adapter import Capability, Content, WriteOptions
from vfs_core.entries import Entry
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    IsDirectoryError,
    LimitError,
    MissingExtraError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

_BY_TYPE: dict[type[Exception], type[VFSError]] = {
    FileNotFoundError: NotFoundError,
    FileExistsError: AlreadyExistsError,
    IsADirectoryError: IsDirectoryError,
    NotADirectoryError: NotDirectoryError,
    PermissionError: AccessDeniedError,
    NotImplementedError: UnsupportedError,
}
_BY_ERRNO: dict[object, type[VFSError]] = {
    errno.ENOTEMPTY: NotEmptyError,
    errno.ENOSPC: LimitError,
    errno.EDQUOT: LimitError,
}

_EXTRA_WITH = {"paramiko": "sftp", "aiohttp": "http", "requests": "http"}
#: How old an mtime must be to be trusted. It allows for the server's clock resolution and skew.
_SETTLING_SECONDS = 120


class Driver(ABC):
    """The operations that `FsspecAdapter` needs from one family of stores.

    Paths are relative to the root. The adapter checks them first, and translates any exception.
    """

    capabilities: frozenset[Capability] = frozenset({"remote"})
    concurrency = 1
    #: Whether paths are plain keys, so that a file needs no parent directory and `put` is atomic.
    is_flat = False
    #: Whether `rename` takes a directory or a link.
    renames_anything = False
    #: Whether `put` can give a file a time, in whole seconds.
    sets_times = False

    def __init__(self, fs: Any, root: str, is_owner: bool) -> None:
        self._fs = fs
        self._root = root
        self._is_owner = is_owner
        self._lock = Lock()
        self._process = os.getpid()
        self._inherited: list[object] = []

    @property
    def fs(self) -> Any:
        """The fsspec filesystem, made again in the child of a `fork`."""
        if self._process != os.getpid():
            with self._lock:
                if self._process != os.getpid():
                    # Keep the old objects alive: collecting them would end the parent's session.
                    self._inherited.append(dict(vars(self)))
                    self._renew()
                    self._process = os.getpid()
        return self._fs

    def _renew(self) -> None:
        old = self._fs
        self._fs = type(old)(*old.storage_args, **old.storage_options, skip_instance_cache=True)
        self._is_owner = True

    @abstractmethod
    def describe(self, paths: Sequence[str]) -> Iterator[Entry | None]:
        """Yield each path's entry or `None`, without following links. Callers may stop early."""

    @abstractmethod
    def list(self, path: str) -> Iterable[Entry]: ...

    @abstractmethod
    def open(self, entry: Entry) -> tuple[Entry, BinaryIO]: ...

    @abstractmethod
    def addresses(self) -> Sequence[str]:
        """Return names for the root's storage, as in `Adapter.addresses`."""

    def prepare(self, create: bool) -> None:  # noqa: B027
        """Check the root. With `create`, make it if it is missing."""

    def put(self, path: str, content: Content, options: WriteOptions, old: Entry | None) -> Entry:
        """Write a file in place of `old`, with the mode, time and content type that it can keep."""
        raise UnsupportedError

    def rename(self, source: str, path: str) -> None:
        """Rename `source` to `path`, replacing a file there if the store can."""
        raise UnsupportedError

    def renamed(self, entry: Entry, path: str) -> Entry:
        """Return the entry of a file that was just `put` as `entry` and renamed to `path`."""
        return entry.at(path)

    def touch(self, entry: Entry) -> None:
        """Advance a file's mtime, to give it a new version."""
        raise UnsupportedError

    def remove(self, path: str) -> None:
        raise UnsupportedError

    def make_directory(self, path: str, mode: int | None) -> None:
        raise UnsupportedError

    def remove_directory(self, path: str) -> None:
        raise UnsupportedError

    def set_mode(self, path: str, mode: int) -> None:
        raise UnsupportedError("this store has no file modes")

    def read_link(self, path: str) -> str:
        raise UnsupportedError("this store has no symbolic links")

    def make_link(self, path: str, target: str) -> None:
        raise UnsupportedError("this store cannot hold a symbolic link")

    def close(self) -> None:  # noqa: B027
        pass


class TimedEntry(Entry):
    """An entry whose version is derived from its modification time."""

    __slots__ = ()

    def at(self, path: str) -> Entry:
        return type(self)(
            path, self.kind, self.size, self.mtime, self.version, self.mode, self._content_type
        )

    def is_settled(self, read_started: float) -> bool:
        return self.mtime is not None and self.mtime + _SETTLING_SECONDS < read_started


class UnconfirmedEntry(TimedEntry):
    """An entry that must not be cached. One fetched after a write may be a later writer's."""

    __slots__ = ()

    def is_settled(self, read_started: float) -> bool:
        return False


def reader_of(
    entry: Entry,
    fetch: Callable[[int, int], bytes],
    release: Callable[[], object] | None = None,
    block: int = 0,
) -> tuple[Entry, BinaryIO]:
    """Return `entry` and a reader that calls `fetch(offset, size)` for `block` bytes or more."""
    return entry, cast(BinaryIO, _Reader(entry, fetch, release, block))


class _Reader(SizedReader):
    def __init__(
        self,
        entry: Entry,
        fetch: Callable[[int, int], bytes],
        release: Callable[[], object] | None,
        block: int,
    ) -> None:
        self._entry = entry
        self._fetch = fetch
        self._release = release
        self._block = block
        self._size = entry.size
        self._held_from = 0
        self._held = b""

    def _take(self, count: int) -> bytes:
        start = self._position - self._held_from
        if start < 0 or start + count > len(self._held):
            wanted = min(max(count, self._block), self._size - self._position)
            with translating(self._entry.path):
                fetched = self._fetch(self._position, wanted)
            if len(fetched) != wanted:
                raise ConflictError("changed while it was read", path=self._entry.path)
            self._held, self._held_from, start = fetched, self._position, 0
        return self._held[start : start + count]

    def close(self) -> None:
        release, self._release = self._release, None
        super().close()
        if release is not None:
            with translating(self._entry.path):
                release()


@contextmanager
def translating(path: str | None) -> Iterator[None]:
    try:
        yield
    except VFSError as error:
        error.path = path if error.path is None else error.path
        raise
    except Exception as error:
        raise _translated(error, path) from None


def refusal_to_open(error: Exception, scheme: str) -> VFSError:
    """Translate an error that was raised while creating an fsspec filesystem."""
    if isinstance(error, VFSError):
        return error
    if isinstance(error, ImportError):
        cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
        package = (cause.name or "its driver").partition(".")[0]
        if package in _EXTRA_WITH:
            return MissingExtraError.naming(_EXTRA_WITH[package], f"{scheme}://")
        return ConfigError(f"{scheme}:// needs a package that is not installed: {package}")
    if isinstance(error, TypeError | ValueError) and not isinstance(error, OSError):
        if name := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
            return ConfigError(f"unknown option {name[1]!r} for {scheme}://")
        if name := re.match(r"Protocol not known: ([\w+.-]+)$", str(error)):
            return ConfigError(f"no store is known for {name[1]}://")
        return ConfigError(f"the URL or an option is not valid for {scheme}://")
    return _translated(error, None)


def _translated(error: Exception, path: str | None) -> VFSError:
    for builtin, kind in _BY_TYPE.items():
        if isinstance(error, builtin):
            return kind(path=path)
    if (status := _http_status(error)) is not None:
        return error_for_status(status, path)
    number = getattr(error, "errno", None)
    if number in _BY_ERRNO:
        return _BY_ERRNO[number](path=path)
    # A TLS error has an `errno` too, but it is not a system error number.
    is_system = number in errno.errorcode and "SSL" not in type(error).__name__
    cause = os.strerror(number) if number and is_system else type(error).__name__
    retryable = isinstance(error, OSError | EOFError)
    return StorageError(f"the store failed ({cause})", path=path, retryable=retryable)


def _http_status(error: Exception) -> int | None:
    """Return the status of the reply that a cloud driver raised `error` for, if it shows."""
    # gcsfs gives a 403 no class or field of its own.
    if type(error) is OSError and str(error).startswith("Forbidden"):
        return 403
    found = (getattr(error, name, None) for name in ("status_code", "status", "code"))
    return next((each for each in found if isinstance(each, int) and 400 <= each < 600), None)


def error_for_status(status: int, path: str | None = None) -> VFSError:
    if status in (401, 403):
        return AccessDeniedError(path=path)
    retryable = status >= 500 or status in (408, 429)
    return StorageError(f"the server answered {status}", path=path, retryable=retryable)

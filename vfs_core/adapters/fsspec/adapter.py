"""`FsspecAdapter`: the adapter contract, implemented once on top of any `Driver`."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

from fsspec.implementations.local import LocalFileSystem

from vfs_core import paths
from vfs_core._support.concurrency import attempts, in_parallel
from vfs_core.adapter import (
    PLAIN_WRITE,
    Adapter,
    Content,
    ScanOptions,
    WriteOptions,
    require_replaceable,
)
from vfs_core.adapters.fsspec import connection
from vfs_core.adapters.fsspec.driver import Driver, refusal_to_open, translating
from vfs_core.entries import Attributes, Entry, mode_with
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    UnsupportedError,
)

#: The name of the empty file that stands for a directory on a flat store. It is never listed.
_MARKER = re.sub(r"[0-9a-f]{24}", "0" * 24, paths.temporary_name())
_ABANDONED_SECONDS = 24 * 3600


class FsspecAdapter(Adapter):
    """The store for a directory of an fsspec filesystem.

    It has no conditional writes, so revisions and undo need `history=` on another store. Given
    fsspec's local filesystem, the constructor returns a `LocalAdapter`, which has no such limit.

    Args:
        fs: The fsspec filesystem. Closing the adapter leaves it open.
        root: The directory of `fs` that becomes the root.
        create: Create `root` if it is missing.

    Raises:
        ConfigError: `fs` is caching or asynchronous. Or the store has real directories, `root` is
            missing and `create` is false.
    """

    def __new__(cls, fs: Any, root: str = "", *, create: bool = False) -> Any:
        fs, root = connection.unwrapped(fs, root)
        if isinstance(fs, LocalFileSystem):
            from vfs_core.adapters.local import LocalAdapter

            return LocalAdapter(root, create=create)
        return super().__new__(cls)

    def __init__(self, fs: Any, root: str = "", *, create: bool = False) -> None:
        self._start(fs, root, create, is_owner=False)
        self._reopen: Callable[[], Adapter] = partial(FsspecAdapter, fs, root)

    @classmethod
    def from_url(cls, url: str, /, *, create: bool = False, **options: Any) -> Adapter:
        """Connect to `url`, passing `options` to its fsspec driver, and return the adapter.

        `create` makes the root if it is missing. The connection is not shared with other adapters.

        Raises:
            ConfigError: The URL or an option is not valid, or the driver is not installed.
        """
        if not isinstance(url, str) or not (named := re.match(r"([\w+.-]+)(://|::)", url)):
            raise ConfigError("give a URL, such as sftp://host/directory")
        scheme = named[1].lower()
        try:
            fs, root = connection.connect(scheme, url, options)
        except Exception as error:
            raise refusal_to_open(error, scheme) from None
        adapter: Adapter = cls.__new__(cls, fs, root, create=create)
        if isinstance(adapter, cls):
            adapter._start(fs, root, create, is_owner=True)
            adapter._reopen = partial(cls.from_url, url, **options)
        return adapter

    def _start(self, fs: Any, root: str, create: bool, is_owner: bool) -> None:
        with translating(None):
            inner, root = connection.unwrapped(fs, root)
            self._driver = connection.driver_for(inner, root, is_owner and inner is fs)
            try:
                self._driver.prepare(create)
            except BaseException:
                self._driver.close()
                raise
        self.capabilities = self._driver.capabilities
        self.concurrency = self._driver.concurrency

    def __repr__(self) -> str:
        return f"<FsspecAdapter over {type(self._driver._fs).__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, ()

    def _find(self, path: str) -> tuple[Entry | None, Sequence[str]]:
        """Return the entry at `path` or `None`, and its missing ancestors, outermost first."""
        if not path:
            return Entry("", "directory"), ()
        above = [] if self._driver.is_flat else [*paths.ancestors(path)][::-1]
        with translating(path):
            found = self._driver.describe([*above, path])
            for depth, directory in enumerate(above):
                if (entry := next(found)) is None:
                    return None, above[depth:]
                if entry.kind == "symlink":
                    raise self.link_met(directory)
                if entry.kind != "directory":
                    raise NotDirectoryError
            return next(found), ()

    def stat(self, path: str) -> Entry:
        if (entry := self._find(path)[0]) is None:
            raise NotFoundError(path=path)
        return entry

    def _stat_unless_link(self, path: str) -> Entry:
        if (entry := self.stat(path)).kind == "symlink":
            raise self.link_met(path)
        return entry

    def list(self, path: str) -> Iterable[Entry]:
        with translating(path):
            # A flat store has no links, so `path` needs checking only if the listing is empty.
            if self._driver.is_flat and (entries := tuple(self._driver.list(path))):
                return [entry for entry in entries if entry.name != _MARKER]
            if self._stat_unless_link(path).kind != "directory":
                raise NotDirectoryError
            return () if self._driver.is_flat else tuple(self._driver.list(path))

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        with translating(path):
            entry = self._stat_unless_link(path)
            if entry.kind == "directory":
                raise IsDirectoryError
            if entry.kind != "file":
                raise UnsupportedError("not a plain file")
            return self._driver.open(entry)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        for _ in attempts(1):
            with suppress(ConflictError):
                return super().read(path, offset, length)
        return super().read(path, offset, length)

    @contextmanager
    def _changing(self, path: str, is_conditional: bool = False) -> Iterator[None]:
        with translating(path):
            if "write" not in self.capabilities:
                raise UnsupportedError("this store is read-only")
            if is_conditional:
                raise UnsupportedError("this store cannot make a change conditional")
            yield

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        with _passing_errors_of(content) as chunks, self._changing(path, options.is_conditional):
            if options.visibility is not None and "visibility" not in self.capabilities:
                raise UnsupportedError("this store has no visibility")
            old, missing = self._replaceable(path)
            mode = old.mode if old and options.mode is None else options.mode
            if options.visibility is not None:
                mode = mode_with(0o600 if mode is None else mode, options.visibility)
            options = options._replace(mode=mode)
            if self._driver.is_flat:
                return self._driver.put(path, chunks, options, old)
            # Write in the nearest existing directory, so that a failure leaves no new ones.
            with _temporary_file(self._driver, paths.parent([*missing, path][0])) as temporary:
                written = self._driver.put(temporary, chunks, options, old)
                if not isinstance(content, bytes):
                    old, missing = self._replaceable(path)
                self._make_directories(missing, options.parent_mode)
                _replace(self._driver, temporary, path)
            return self._driver.renamed(written, path)

    def _replaceable(self, path: str) -> tuple[Entry | None, Sequence[str]]:
        old, missing = self._find(path)
        require_replaceable(self, path, old, PLAIN_WRITE)
        if old is not None and old.kind != "file":
            raise UnsupportedError("not a plain file")
        return old, missing

    def _make_directories(self, directories: Iterable[str], mode: int | None) -> None:
        for directory in directories:
            try:
                self._driver.make_directory(directory, mode)
            except Exception:
                # Someone else may have just created it. Not every store has an error for that.
                found = next(self._driver.describe([directory]))
                if found is None or found.kind != "directory":
                    raise

    def delete(self, path: str, if_version: str | None = None) -> None:
        with self._changing(path, if_version is not None):
            if self.stat(path).kind == "directory":
                raise IsDirectoryError
            self._driver.remove(path)

    def make_directory(self, path: str, mode: int | None = None) -> None:
        with self._changing(path):
            found, missing = self._find(path)
            if found is not None and found.kind != "directory":
                raise self.link_met(path) if found.kind == "symlink" else AlreadyExistsError
            if self._driver.is_flat and path:
                above = self._driver.describe([*paths.ancestors(path)])
                if any(entry and entry.kind != "directory" for entry in above):
                    raise NotDirectoryError
                self._driver.put(paths.join(path, _MARKER), b"", PLAIN_WRITE, None)
            elif found is None:
                self._make_directories([*missing, path], mode)

    def remove_directory(self, path: str) -> None:
        with self._changing(path):
            if not path:
                raise InvalidPathError("the root cannot be removed")
            if self.stat(path).kind != "directory":
                raise NotDirectoryError
            contents = tuple(self._driver.list(path))
            if not all(entry.name == _MARKER or _is_abandoned(entry) for entry in contents):
                raise NotEmptyError
            for entry in contents:
                self._driver.remove(entry.path)
            if not self._driver.is_flat:
                self._driver.remove_directory(path)

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        if not self._driver.renames_anything:
            return False
        top, (found, missing) = self.stat(source), self._find(path)
        if found is not None and not overwrite:
            raise AlreadyExistsError(path=path)
        if found is not None and "directory" in (found.kind, top.kind):
            return False
        moving = [top]
        if top.kind == "directory":
            moving += self.scan(source, ScanOptions(everything=True))
        if any(paths.is_reserved(entry.name) for entry in moving):
            return False
        with self._changing(path):
            try:
                # A version is a size and an mtime. With its old mtime, a moved file could have the
                # same version as an earlier file at the destination.
                files = [entry for entry in moving if entry.kind == "file"]
                tuple(in_parallel(self._driver.touch, files, self.concurrency))
            except (AccessDeniedError, UnsupportedError):
                return False
            self._make_directories(missing, None)
            _replace(self._driver, source, path)
        return True

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        found = super().attributes(entry, with_acl)
        if self._driver.sets_times and entry.kind == "file" and entry.mtime is not None:
            return found._replace(modified_ns=int(entry.mtime) * 10**9)
        return found

    def set_mode(self, path: str, mode: int) -> None:
        with self._changing(path):
            self._stat_unless_link(path)
            self._driver.set_mode(path, mode)

    def read_link(self, path: str) -> str:
        with translating(path):
            if self.stat(path).kind != "symlink":
                raise InvalidPathError("not a symbolic link")
            return self._driver.read_link(path)

    def make_link(self, path: str, target: str) -> Entry:
        with self._changing(path):
            if "links" not in self.capabilities:
                return super().make_link(path, target)
            found, missing = self._find(path)
            if found is not None:
                raise AlreadyExistsError
            self._make_directories(missing, None)
            self._driver.make_link(path, target)
        return self.stat(path)

    def addresses(self, path: str) -> Sequence[str]:
        return [paths.join(root, path) for root in self._driver.addresses()]

    def sweep(self, path: str) -> None:
        directories = [path] if "write" in self.capabilities else []
        for directory in directories:
            with suppress(*ABSENT, AccessDeniedError):
                for entry in self.list(directory):
                    if entry.kind == "directory":
                        directories.append(entry.path)
                    elif _is_abandoned(entry):
                        self.delete(entry.path)

    def close(self) -> None:
        with translating(None):
            self._driver.close()


def _is_abandoned(entry: Entry) -> bool:
    is_old = entry.mtime is not None and entry.mtime + _ABANDONED_SECONDS < time.time()
    return is_old and entry.kind == "file" and paths.is_temporary(entry.name)


class _CallerFailed(BaseException):
    """Wraps an error from the caller's chunks, so that `translating` leaves it alone."""


@contextmanager
def _passing_errors_of(content: Content) -> Iterator[Content]:
    def chunks() -> Iterator[bytes]:
        assert not isinstance(content, bytes)
        try:
            yield from content
        except Exception as error:
            raise _CallerFailed(error) from None

    try:
        yield content if isinstance(content, bytes) else chunks()
    except _CallerFailed as carried:
        error = carried.args[0]
        raise error from error.__cause__


@contextmanager
def _temporary_file(driver: Driver, directory: str) -> Iterator[str]:
    """Yield a temporary path in `directory`, and remove the file if the block fails."""
    path = paths.join(directory, paths.temporary_name())
    try:
        yield path
    except BaseException:
        with suppress(Exception):
            driver.remove(path)
        raise


def _replace(driver: Driver, source: str, path: str) -> None:
    """Rename `source` to `path`, also on a server that will not rename over a file."""
    try:
        driver.rename(source, path)
        return
    except Exception:
        new, old = driver.describe([source, path])
        if new is None or old is None or old.kind == "directory":
            raise
    # Not a temporary name, which would be hidden and swept: after a crash this is the only copy.
    aside = f"{path}.replaced-{os.urandom(4).hex()}"
    driver.rename(path, aside)
    try:
        driver.rename(source, path)
    except BaseException:
        driver.rename(aside, path)
        raise
    with suppress(Exception):
        driver.remove(aside)

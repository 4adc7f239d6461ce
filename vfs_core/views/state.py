"""`StateDirectory`: the view through which history is stored."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Adapter,
    Content,
    ScanOptions,
    WriteOptions,
    find,
)
from vfs_core.entries import Entry, Visibility
from vfs_core.errors import (
    ABSENT,
    AlreadyExistsError,
    ConfigError,
    CorruptError,
    StorageError,
    UnsupportedError,
)
from vfs_core.views.base import View
from vfs_core.views.router import Route, Router

FORMAT_VERSION = 1
_FORMAT_FILE = "format"
_OWNER_ONLY = WriteOptions(overwrite=False, mode=0o600, parent_mode=0o700, durable=True)


def require_known_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise UnsupportedError(
            f"the history is in format {version}, and this vfs-core reads up to format "
            f"{FORMAT_VERSION}; upgrade vfs-core",
            about_history=True,
        )


class StateDirectory(View, fast_reads=True, fast_deletes=True):
    """Shows `directory` as the root, and makes every write to it durable and owner-only.

    It checks the format version before reading, and sets the directory up before writing.
    """

    def __init__(self, store: Adapter, directory: str) -> None:
        super().__init__(Router([Route("", store, directory)]))
        self._format_checked = False
        self._prepared = False

    def check_read(self, path: str) -> None:
        if not self._format_checked:
            self._check_format()

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        # A scan of the root measures or erases the history, which must work in any format.
        return super().scan(path, options) if path else self.inner.scan(path, options)

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        self._prepare()
        options = options._replace(mode=0o600, parent_mode=0o700, durable=True, visibility=None)
        return self.inner.write(path, content, options)

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        # A rename keeps the owner-only mode, so it need not go through `write`.
        return self.inner.move(source, path, overwrite)

    def make_directory(self, path: str, mode: int | None = None) -> None:
        self._prepare()
        self.inner.make_directory(path, 0o700)

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        raise UnsupportedError("what is kept with the history is always private", path=path)

    def _check_format(self) -> bool:
        """Whether the format file exists. Raise if it is damaged or names a newer format."""
        try:
            marker = self.inner.read(_FORMAT_FILE, 0, 100)[1]
        except ABSENT:
            return False
        found = re.fullmatch(rb"vfs history (\d+)\r?\n", marker)
        if found is None:
            raise CorruptError("the history's format file is damaged")
        require_known_format(int(found[1]))
        self._format_checked = True
        return True

    def _prepare(self) -> None:
        # The directory may have been deleted. Check each time, unless that costs a request.
        if self._prepared and (self.supports("remote") or find(self.inner, _FORMAT_FILE)):
            return
        if not self.supports("conditional_write"):
            raise UnsupportedError(
                "this store cannot hold history; pass history= to keep it elsewhere"
            )
        if self.inner.is_public():
            raise ConfigError("the bucket is public, so history in it would be too; pass history=")
        is_made = (self._format_checked and self.supports("remote")) or self._check_format()
        # If the same file can be created twice, the store does not enforce create-if-absent.
        if self._create(".gitignore", b"*\n") and self._create(".gitignore", b"*\n"):
            raise UnsupportedError(
                "this store ignores create-if-absent, so it could lose revisions; "
                "pass history= to keep them elsewhere"
            )
        if not is_made:
            self._create(_FORMAT_FILE, b"vfs history %d\n" % FORMAT_VERSION)
        self._prepared = self._format_checked = True

    def _create(self, path: str, data: bytes) -> bool:
        """Create a file, and return `False` if it already exists."""
        with suppress(AlreadyExistsError):
            try:
                self.inner.write(path, data, _OWNER_ONLY)
            except StorageError:
                # The write may have landed. A retry is safe, as all writers write the same bytes.
                self.inner.write(path, data, _OWNER_ONLY)
            return True
        return False

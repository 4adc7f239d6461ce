"""`StateDirectory`: the view through which history is stored."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from vfs_core._support.concurrency import attempts
from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Adapter,
    Content,
    ScanOptions,
    WriteOptions,
    find,
)
from vfs_core.entries import Attributes, Entry, Visibility
from vfs_core.errors import (
    ABSENT,
    ConfigError,
    ConflictError,
    CorruptError,
    UnsupportedError,
    VFSError,
)
from vfs_core.views import shelter
from vfs_core.views.base import View
from vfs_core.views.router import Route, Router
from vfs_core.views.shelter import FORMAT_FILE

FORMAT_VERSION = 2
#: What the format file beside a shelter holds. Version 0.1.0 refuses its number. The leading zero
#: marks the layout, so that a folder which was copied to S3 is still read from its shelter.
_SIGNPOST = b"vfs history 02\n"
_RACE_SECONDS = 10


def require_known_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise UnsupportedError(
            f"the history is in format {version}, and this vfs-core reads up to format "
            f"{FORMAT_VERSION}; upgrade vfs-core",
            about_history=True,
        )


def blaming_history(error: VFSError, attempt: str) -> VFSError:
    """Reword `error` without its path, which the caller would mistake for one in its own tree."""
    error.reason, error.path = f"cannot {attempt}: {error.reason}", None
    error.about_history = True
    return error


class _Format(NamedTuple):
    """What a format file holds, and the version of that file."""

    text: bytes
    version: str

    @classmethod
    def of(cls, directory: Adapter) -> _Format | None:
        try:
            entry, text = directory.read(FORMAT_FILE, 0, 100)
        except ABSENT:
            return None
        return cls(text, entry.version)

    def number(self) -> int:
        """Return the format that it names. Raise if it is damaged or names a newer one."""
        found = re.fullmatch(rb"vfs history (\d+)\r?\n", self.text)
        if found is None:
            raise CorruptError("the history's format file is damaged")
        require_known_format(int(found[1]))
        return int(found[1])


class StateDirectory(View, fast_reads=True, fast_deletes=True):
    """Shows the history in `directory` as the root. Every write to it is durable and owner-only.

    It checks the format version before reading, and sets the directory up before writing. On a
    local disk the history lies in a shelter within `directory`, and elsewhere directly in it.
    """

    def __init__(self, store: Adapter, directory: str) -> None:
        self._outer = Router([Route("", store, directory)])
        self._home = Router([Route("", store, f"{directory}/{shelter.HOME}")])
        self._is_on_disk = not store.supports("remote", directory) and any(
            address.startswith("file:") for address in store.addresses(directory)
        )
        super().__init__(self._outer)
        self._forget()

    def _forget(self) -> None:
        self._format_checked = self._prepared = False
        self._format: _Format | None = None
        self._signpost_version = ""
        self.inner = shelter.Unmoved(self._outer, self._home) if self._is_on_disk else self._outer

    def check_read(self, path: str) -> None:
        if not self._format_checked:
            self._check_format()

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        if path:
            return super().scan(path, options)
        # A scan of the root measures or erases the history, which must work in any format.
        entries = self.inner.scan(path, options)
        if self.inner is not self._outer or (first := next(entries, None)) is None:
            return entries
        if first.path != ".git":
            return chain([first], entries)
        self.inner = self._home
        return self._home.scan(path, options)

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        self._prepare()
        options = options._replace(
            mode=0o600, parent_mode=0o700, durable=True, visibility=None, extras=None
        )
        return self.inner.write(path, content, options)

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        # A rename keeps the owner-only mode, so it need not go through `write`.
        self._prepare()
        return self.inner.move(source, path, overwrite)

    def make_directory(self, path: str, mode: int | None = None) -> None:
        self._prepare()
        self.inner.make_directory(path, 0o700)

    def make_link(self, path: str, target: str) -> Entry:
        self._prepare()
        return self.inner.make_link(path, target)

    def set_mode(self, path: str, mode: int) -> None:
        self._prepare()
        self.inner.set_mode(path, mode)

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        self._prepare()
        self.inner.set_attributes(path, attributes)

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        raise UnsupportedError("what is kept with the history is always private", path=path)

    def remove_directory(self, path: str) -> None:
        if path:
            self.inner.remove_directory(path)
            return
        try:
            if self.inner is self._outer:
                self._outer.remove_directory("")
            else:
                shelter.remove(self._outer)
        finally:
            self._forget()

    def addresses(self, path: str) -> Sequence[str]:
        return self._outer.addresses(path)

    def sweep(self, path: str) -> None:
        (self.inner if path else self._outer).sweep(path)

    def _check_format(self) -> None:
        """Find the history and read its format file. Raise if that is damaged or too new."""
        is_flat = self.inner is self._outer
        found = _Format.of(self._outer) if is_flat else None
        if not is_flat or (found and found.text == _SIGNPOST):
            found = _Format.of(self._home)
            is_unmoved = self._is_on_disk and found is None
            self.inner = shelter.Unmoved(self._outer, self._home) if is_unmoved else self._home
            if is_unmoved and (flat := _Format.of(self._outer)) and flat.text != _SIGNPOST:
                flat.number()
        if found is not None:
            found.number()
        self._format, self._format_checked = found, found is not None

    def _prepare(self) -> None:
        if self._prepared and self._is_intact():
            return
        if not self.supports("conditional_write"):
            raise UnsupportedError(
                "this store cannot hold history; pass history= to keep it elsewhere"
            )
        if self.inner.is_public():
            raise ConfigError("the bucket is public, so history in it would be too; pass history=")
        if not (self._format_checked and self.supports("remote")):
            self._check_format()
        try:
            if self._is_on_disk:
                self._set_up_shelter()
            else:
                self._require_create_if_absent(shelter.IGNORE_FILE, shelter.IGNORE_ALL)
                _bring_up_to_date(self.inner, self._format)
        except VFSError as error:
            if error.path is not None:
                blaming_history(error, "write the history")
            raise
        self._prepared = self._format_checked = True

    def _is_intact(self) -> bool:
        """Whether nothing has deleted or cleaned the directory. Assume so if asking is costly."""
        if self._is_on_disk:
            signpost = find(self._outer, FORMAT_FILE)
            if signpost is None or signpost.version != self._signpost_version:
                return False
        return self.supports("remote") or find(self.inner, FORMAT_FILE) is not None

    def _set_up_shelter(self) -> None:
        found = _Format.of(self._home)
        shelter.build(self._outer, is_established=found is not None)
        self._require_create_if_absent(shelter.HEAD, shelter.HEAD_TEXT)
        _bring_up_to_date(self._home, found)
        self.inner = self._home
        signpost = _Format.of(self._outer)
        if signpost is None or signpost.text != _SIGNPOST:
            written = self._outer.write(FORMAT_FILE, _SIGNPOST, shelter.REPLACE)
            signpost = _Format(_SIGNPOST, written.version)
        self._signpost_version = signpost.version

    def _require_create_if_absent(self, path: str, data: bytes) -> None:
        # If the same file can be created twice, the store does not enforce create-if-absent.
        if shelter.create(self._outer, path, data) and shelter.create(self._outer, path, data):
            raise UnsupportedError(
                "this store ignores create-if-absent, so it could lose revisions; "
                "pass history= to keep them elsewhere"
            )


def _bring_up_to_date(directory: Adapter, found: _Format | None) -> None:
    """Make the format file name the current format. `found` is what it held when last read."""
    text = b"vfs history %d\n" % FORMAT_VERSION
    if found is not None and found.number() < FORMAT_VERSION:
        # That may be long ago, and some servers ignore the condition below.
        found = _Format.of(directory)
    for _ in attempts(_RACE_SECONDS):
        if found is None:
            if shelter.create(directory, FORMAT_FILE, text):
                return
        elif found.number() == FORMAT_VERSION:
            return
        else:
            with suppress(ConflictError):
                unchanged = shelter.REPLACE._replace(if_version=found.version)
                directory.write(FORMAT_FILE, text, unchanged)
                return
        found = _Format.of(directory)
    raise ConflictError("the history's format file kept changing")

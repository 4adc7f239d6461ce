"""`View`: the base class of views that wrap one adapter and keep its paths."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import BinaryIO

from vfs_core._support.changes import NOT_WATCHED, Changes, Mark
from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Adapter,
    Capability,
    Content,
    LinkMet,
    Origin,
    ScanOptions,
    Write,
    WriteOptions,
    url_from,
)
from vfs_core.entries import Attributes, Entry, Kind, Visibility
from vfs_core.errors import VFSError
from vfs_core.views.protocol import Intent, ViewProtocol, admit, origin, quotas

#: A view that overrides one of these may show something else than the store has.
_READING = ("check_read", "stat", "list", "scan", "open", "read", "attributes", "read_link")


class View(ViewProtocol):
    """An adapter that passes calls on to the adapter `inner`. Subclass it to add a rule.

    To refuse by path, override `check_read` or `check_change`. To see or alter data, override
    `open`, `list`, `write` or `delete`. By default no call goes around those four: a view that
    overrides `write` also sees each file of a `write_many`, a copy and a move. If its `write`
    refuses some files, such as by size, override `admit` as well.

    That gives up the store's fast paths, such as a rename or a server-side copy. A subclass takes
    back those that it has no need to see with class keywords, which are not inherited:

    - `fast_reads=True`: `read`, `scan` and the source of a copy skip `open` and `list`.
      If no reading method is overridden, `watch=True` works through the view too.
    - `fast_writes=True`: `write_many`, `copy_from`, `append` and `truncate` skip `write`.
    - `fast_deletes=True`: `delete_many` and `remove_directories` skip their single forms.
    - All three, and neither check overridden: `move` is a rename.

    In `Filesystem(view)`, the history in `.vfs` is read and written through the view too. If the
    rule would refuse or damage those files, keep them elsewhere with `history=`.

    Example:
        >>> class Logged(View, fast_reads=True, fast_deletes=True):
        ...     def write(self, path, *arguments):
        ...         print("writing", path)
        ...         return super().write(path, *arguments)
        >>> logged = Filesystem(Logged(MemoryAdapter()), history="memory://")
        >>> entries = logged.write_many({"a.txt": "hello"})
        writing a.txt
        >>> logged.move("a.txt", "b.txt")
        writing b.txt
    """

    _fast_reads = _fast_writes = _fast_deletes = _renames = _shows_inner = False

    def __init_subclass__(
        cls, *, fast_reads: bool = False, fast_writes: bool = False, fast_deletes: bool = False
    ) -> None:
        super().__init_subclass__()
        cls._fast_reads, cls._fast_writes, cls._fast_deletes = fast_reads, fast_writes, fast_deletes
        # Renaming a directory would move the paths below it without checking them.
        checks = cls.check_read is not View.check_read or cls.check_change is not View.check_change
        cls._renames = fast_reads and fast_writes and fast_deletes and not checks
        cls._shows_inner = fast_reads and all(getattr(cls, m) is getattr(View, m) for m in _READING)

    def __init__(self, inner: Adapter) -> None:
        self.inner = inner
        self.concurrency = inner.concurrency

    def check_read(self, path: str) -> None:
        """Raise to refuse a look at `path`. To keep it out of listings too, override `list`.

        It does not cover revisions. To hide a path there as well, use `Filesystem.restricted`.
        """

    def check_change(self, path: str, kind: Kind | None = None) -> None:
        """Raise to refuse a change to `path`, which creates an entry of this `kind`, if any.

        It is also called ahead of time, so that a draft or a change to many paths is refused
        before it begins. So it must have no effects. Undo goes through it too: if it allows a
        file to be deleted but not to be created, that delete cannot be undone.
        """

    def admit(self, intents: Sequence[Intent]) -> None:
        """Raise if one of `intents` would be refused. The default asks `check_change` of each.

        It is called before a change to many paths begins, and for each change staged in a draft.
        Repeat here any refusal that `write` makes, or such a change is refused only part-way.
        """
        for intent in intents:
            self.check_change(intent.path, intent.kind)
        admit(self.inner, intents)

    # Reading.

    def stat(self, path: str) -> Entry:
        self.check_read(path)
        return self.inner.stat(path)

    def list(self, path: str) -> Iterable[Entry]:
        self.check_read(path)
        return self.inner.list(path)

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        self.check_read(path)
        return self.inner.open(path)

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        self.check_read(entry.path)
        return self.inner.attributes(entry, with_acl)

    def get_visibility(self, path: str) -> Visibility:
        self.check_read(path)
        return self.inner.get_visibility(path)

    def read_link(self, path: str) -> str:
        self.check_read(path)
        return self.inner.read_link(path)

    def link_met(self, path: str) -> LinkMet:
        self.check_read(path)
        return self.inner.link_met(path)

    def signed_url(self, path: str, expires_in: timedelta, disposition: str | None = None) -> str:
        self.check_read(path)
        return url_from(self.inner, path, expires_in, disposition)

    def signed_upload(
        self, path: str, expires_in: timedelta, max_bytes: int, content_type: str
    ) -> tuple[str, dict[str, str]]:
        self.check_change(path, "file")
        return self.inner.signed_upload(path, expires_in, max_bytes, content_type)

    def public_url(self, path: str) -> str:
        self.check_read(path)
        return self.inner.public_url(path)

    # Changing.

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        self.check_change(path, "file")
        return self.inner.write(path, content, options)

    def delete(self, path: str, if_version: str | None = None) -> None:
        self.check_change(path)
        self.inner.delete(path, if_version)

    def make_directory(self, path: str, mode: int | None = None) -> None:
        self.check_change(path, "directory")
        self.inner.make_directory(path, mode)

    def remove_directory(self, path: str) -> None:
        self.check_change(path)
        self.inner.remove_directory(path)

    def make_link(self, path: str, target: str) -> Entry:
        self.check_change(path, "symlink")
        return self.inner.make_link(path, target)

    def set_mode(self, path: str, mode: int) -> None:
        self.check_change(path)
        self.inner.set_mode(path, mode)

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        self.check_change(path)
        self.inner.set_attributes(path, attributes)

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        self.check_change(path)
        self.inner.set_visibility(path, visibility)

    # Fast paths. Without its keyword, each is `Adapter`'s default, which calls the methods above.

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        if not self._fast_reads:
            return super().read(path, offset, length)
        self.check_read(path)
        return self.inner.read(path, offset, length)

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        if not self._fast_reads:
            return super().scan(path, options)
        self.check_read(path)
        return self.inner.scan(path, options)

    def changed_since(self, mark: Mark | None) -> Changes:
        return self.inner.changed_since(mark) if self._shows_inner else NOT_WATCHED

    def origin(self, path: str) -> Origin:
        self.check_read(path)
        below = origin(self.inner, path)
        return below if self._fast_reads else Origin(self, path)

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        if not self._fast_writes:
            return super().write_many(writes)
        for write in writes:
            self.check_change(write.path, "file")
        return self.inner.write_many(writes)

    def copy_from(
        self, origin: Origin, source: Entry, path: str, options: WriteOptions
    ) -> Entry | None:
        if not self._fast_writes:
            return None
        self.check_change(path, "file")
        return self.inner.copy_from(origin, source, path, options)

    def append(self, path: str, data: bytes) -> Entry | None:
        if not self._fast_writes:
            return None
        self.check_change(path, "file")
        return self.inner.append(path, data)

    def truncate(self, path: str, size: int, if_version: str) -> Entry | None:
        if not self._fast_writes:
            return None
        self.check_change(path, "file")
        return self.inner.truncate(path, size, if_version)

    def make_directories(self, modes: Mapping[str, int | None]) -> None:
        if not self._fast_writes or type(self).make_directory is not View.make_directory:
            return super().make_directories(modes)
        for path in modes:
            self.check_change(path, "directory")
        return self.inner.make_directories(modes)

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        if not self._fast_deletes:
            return super().delete_many(entries)
        for entry in entries:
            self.check_change(entry.path)
        return self.inner.delete_many(entries)

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        if not self._fast_deletes:
            return super().remove_directories(entries)
        for entry in entries:
            self.check_change(entry.path)
        return self.inner.remove_directories(entries)

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        return self._renames and self.inner.move(source, path, overwrite)

    # Facts about the store, and its upkeep.

    def supports(self, capability: Capability, path: str = "") -> bool:
        return self.inner.supports(capability, path)

    def new_mode(self, kind: Kind, path: str) -> int:
        return self.inner.new_mode(kind, path)

    def quotas(self, path: str) -> Sequence[object]:
        return quotas(self.inner, path)

    def is_same_name(self, path: str, other: str) -> bool:
        return self.inner.is_same_name(path, other)

    def addresses(self, path: str) -> Sequence[str]:
        return self.inner.addresses(path)

    def is_public(self) -> bool:
        return self.inner.is_public()

    def sweep(self, path: str) -> None:
        self.inner.sweep(path)

    def close(self) -> None:
        self.inner.close()

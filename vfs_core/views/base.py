"""The base of views that keep every path where it is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import BinaryIO

from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Adapter,
    Capability,
    Content,
    Intent,
    LinkMet,
    Origin,
    ScanOptions,
    Write,
    WriteOptions,
)
from vfs_core.entries import Entry, Kind, Visibility
from vfs_core.errors import VFSError


class Wrapper(Adapter):
    """Forwards every call through one of two gates, so a view's rule is written in two places."""

    def __init__(self, inner: Adapter) -> None:
        self.inner = inner
        self.concurrency = inner.concurrency

    def _to_read(self, path: str) -> Adapter:
        return self.inner

    def _to_change(self, path: str, kind: Kind | None = None) -> Adapter:
        """`kind` is what the change creates, if anything."""
        return self.inner

    def stat(self, path: str) -> Entry:
        return self._to_read(path).stat(path)

    def list(self, path: str) -> Iterable[Entry]:
        return self._to_read(path).list(path)

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        return self._to_read(path).scan(path, options)

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        return self._to_read(path).open(path)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        return self._to_read(path).read(path, offset, length)

    def get_visibility(self, path: str) -> Visibility:
        return self._to_read(path).get_visibility(path)

    def read_link(self, path: str) -> str:
        return self._to_read(path).read_link(path)

    def link_met(self, path: str) -> LinkMet:
        return self._to_read(path).link_met(path)

    def signed_url(self, path: str, expires_in: timedelta) -> str:
        return self._to_read(path).signed_url(path, expires_in)

    def public_url(self, path: str) -> str:
        return self._to_read(path).public_url(path)

    def origin(self, path: str) -> Origin:
        return self._to_read(path).origin(path)

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        return self._to_change(path, "file").write(path, content, options)

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        for write in writes:
            self._to_change(write.path, "file")
        return self.inner.write_many(writes)

    def copy_from(
        self, origin: Origin, source: Entry, path: str, options: WriteOptions
    ) -> Entry | None:
        return self._to_change(path, "file").copy_from(origin, source, path, options)

    def delete(self, path: str, if_version: str | None = None) -> None:
        self._to_change(path).delete(path, if_version)

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        for entry in entries:
            self._to_change(entry.path)
        return self.inner.delete_many(entries)

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        self._to_change(source)
        return self._to_change(path).move(source, path, overwrite)

    def make_directory(self, path: str, mode: int | None = None) -> None:
        self._to_change(path, "directory").make_directory(path, mode)

    def remove_directory(self, path: str) -> None:
        self._to_change(path).remove_directory(path)

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        for entry in entries:
            self._to_change(entry.path)
        return self.inner.remove_directories(entries)

    def make_link(self, path: str, target: str) -> Entry:
        return self._to_change(path, "symlink").make_link(path, target)

    def set_mode(self, path: str, mode: int) -> None:
        self._to_change(path).set_mode(path, mode)

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        self._to_change(path).set_visibility(path, visibility)

    def sweep(self, path: str) -> None:
        self.inner.sweep(path)

    def admit(self, intents: Sequence[Intent]) -> None:
        self.inner.admit(intents)

    def supports(self, capability: Capability, path: str = "") -> bool:
        return self.inner.supports(capability, path)

    def new_mode(self, kind: Kind, path: str) -> int:
        return self.inner.new_mode(kind, path)

    def quotas(self, path: str) -> Sequence[object]:
        return self.inner.quotas(path)

    def addresses(self, path: str) -> Sequence[str]:
        return self.inner.addresses(path)

    def is_public(self) -> bool:
        return self.inner.is_public()

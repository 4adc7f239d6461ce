"""Zip, tar and the other archives, read-only."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from inspect import signature
from typing import Any, BinaryIO

from vfs_core import paths
from vfs_core.adapters import refuse_unknown
from vfs_core.adapters.fsspec.driver import Driver, reader_of
from vfs_core.entries import Entry, Kind
from vfs_core.errors import ConfigError, InvalidPathError


class ArchiveDriver(Driver):
    """Keeps its own index, because fsspec scans every member for each listing."""

    capabilities = frozenset({"links"})

    def prepare(self, create: bool) -> None:
        if self._is_owner:
            # These drivers take any option, and ignore one that they do not know.
            _self, *known, _rest = signature(type(self.fs).__init__).parameters
            refuse_unknown(self.fs.storage_options, known)
        # Stands in for a missing checksum, so that versions from two archives never match.
        self._token = os.urandom(8).hex()
        self._entries = {"": Entry("", "directory")}
        self._children: dict[str, dict[str, None]] = {"": {}}
        #: Each file's name in the archive, and each link's target.
        self._stored: dict[str, str] = {}
        self.fs._get_dirs()
        members = self.fs.tar.getmembers() if hasattr(self.fs, "tar") else ()
        special = {each.name: each for each in members if each.issym() or each.isdev()}
        root = paths.normalize(self._root)
        for name, info in self.fs.dir_cache.items():
            try:
                path = paths.normalize(name)
            except InvalidPathError:
                continue
            if path != root and paths.is_within(path, root):
                self._add(paths.relative(path, root), name, info, special.get(name))
        if root and len(self._entries) == 1 and root not in self.fs.dir_cache:
            raise ConfigError("the archive has no such directory")

    def _add(self, path: str, name: str, info: dict[str, Any], special: Any) -> None:
        kind: Kind = "directory" if info["type"] == "directory" else "file"
        if special is not None:
            kind, name = ("symlink" if special.issym() else "other"), special.linkname
        size = info["size"] if kind == "file" else 0
        version = "" if kind == "directory" else f"{size:x}-{info.get('CRC', self._token)}"
        self._entries[path] = Entry(path, kind, size, info.get("mtime"), version)
        self._stored[path] = name
        for child in (path, *paths.ancestors(path)):
            self._entries.setdefault(child, Entry(child, "directory"))
            self._children.setdefault(paths.parent(child), {})[child] = None

    def describe(self, paths: Sequence[str]) -> Iterator[Entry | None]:
        return map(self._entries.get, paths)

    def list(self, path: str) -> Iterable[Entry]:
        return [self._entries[child] for child in self._children.get(path, ())]

    def open(self, entry: Entry) -> tuple[Entry, BinaryIO]:
        with self._lock:
            member = self.fs.open(self._stored[entry.path], "rb")

        def fetch(offset: int, size: int) -> bytes:
            # Members share the archive's one file position.
            with self._lock:
                member.seek(offset)
                return bytes(member.read(size))

        return reader_of(entry, fetch, member.close)

    def read_link(self, path: str) -> str:
        return self._stored[path]

    def addresses(self) -> Sequence[str]:
        return [f"archive:{self._token}"]

    def close(self) -> None:
        if self._is_owner and hasattr(self._fs, "close"):
            self._fs.close()

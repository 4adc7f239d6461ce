"""`MemoryAdapter`: a store in this process's memory."""

from __future__ import annotations

import io
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import BinaryIO, NoReturn

from vfs_core import paths
from vfs_core._support.concurrency import Lock
from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Adapter,
    Content,
    Origin,
    ScanOptions,
    WriteOptions,
    require_replaceable,
)
from vfs_core.entries import Attributes, Entry, Extras, Kind, mode_with
from vfs_core.errors import (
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


class MemoryAdapter(Adapter):
    """A new, empty store in this process's memory, as opened by `memory://`.

    It has modes, links and conditional writes, and keeps any extras that it is given. Files are
    private by default. Its signed URLs lead to a server on 127.0.0.1, which the first one starts.
    It cannot be pickled.
    """

    capabilities = frozenset(
        {
            "write",
            "conditional_write",
            "visibility",
            "modes",
            "links",
            "attributes",
            "metadata",
            "signed_url",
            "signed_upload",
        }
    )

    def __init__(self) -> None:
        self._lock = Lock()
        # The count starts at random, so that versions from two stores never match.
        self._versions = map(hex, itertools.count(int.from_bytes(os.urandom(7)) << 4))
        #: The entry of each path, with a file's bytes or a link's target.
        self._nodes: dict[str, tuple[Entry, bytes]] = {"": (self._new_entry("", "directory"), b"")}
        #: Each directory's entries, by sort key.
        self._children: dict[str, dict[str, Entry]] = {"": {}}
        #: Only for the files that were given an exact time.
        self._times: dict[str, int] = {}

    def stat(self, path: str) -> Entry:
        with self._lock:
            return self._node(path)[0]

    def list(self, path: str) -> Iterable[Entry]:
        with self._lock:
            return tuple(self._directory(path).values())

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        if options.recursive or options.everything or options.after is not None:
            return super().scan(path, options)
        with self._lock:
            children = self._directory(path)
            entries = [
                children[key]
                for key in sorted(children)
                if ".vfs" not in key.casefold() or not paths.is_reserved(children[key].name)
            ]
        return iter(entries)

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        entry, data = self.read(path)
        return entry, io.BytesIO(data)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        with self._lock:
            entry, data = self._node(path)
            if entry.kind == "symlink":
                raise self.link_met(path)
        if entry.kind == "directory":
            raise IsDirectoryError(path=path)
        return entry, data[offset : None if length is None else offset + length]

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        if not isinstance(content, bytes):
            with self._lock:
                self._replaceable(path, options)
            content = b"".join(content)
        with self._lock:
            found = self._replaceable(path, options)
            mode = options.mode
            if mode is None:
                mode = (found.mode or 0) if found else 0o600
            if options.visibility:
                mode = mode_with(mode, options.visibility)
            version = next(self._versions)
            mtime = time.time() if options.modified_ns is None else options.modified_ns / 1e9
            extras = found._extras if found else ()
            if extras or options is not PLAIN_WRITE:
                extras = options.extras_over(extras)
            size, content_type = len(content), options.content_type
            entry = Entry(path, "file", size, mtime, version, mode, content_type, extras)
            self._put(entry, content, options.parent_mode)
            if options.modified_ns is not None:
                self._times[path] = options.modified_ns
            elif self._times:
                self._times.pop(path, None)
        return entry

    def append(self, path: str, data: bytes) -> Entry | None:
        with self._lock:
            found = self._replaceable(path, PLAIN_WRITE)
            return found and self._refill(found, self._nodes[path][1] + data)

    def truncate(self, path: str, size: int, if_version: str) -> Entry | None:
        with self._lock:
            found = self._replaceable(path, PLAIN_WRITE)
            if found is None:
                return None
            if found.version != if_version:
                raise ConflictError(path=path)
            if not 0 <= size <= found.size:
                raise ConfigError("a file can be cut only to a size within it", path=path)
            return self._refill(found, self._nodes[path][1][:size])

    def _refill(self, file: Entry, data: bytes) -> Entry:
        # Not through `self.write`: a subclass that watches writes would count this change twice.
        options = WriteOptions(content_type=file._content_type, extras=file.extras)
        return MemoryAdapter.write(self, file.path, data, options)

    def copy_from(
        self, origin: Origin, source: Entry, path: str, options: WriteOptions
    ) -> Entry | None:
        if not isinstance(origin.adapter, MemoryAdapter):
            return None
        entry, data = origin.adapter.read(origin.path)
        content_type = options.content_type or entry.content_type
        extras = options.extras
        if extras is None:
            extras = tuple(extra for extra in entry.extras if extra[0] != "own:grants")
        return self.write(path, data, options._replace(content_type=content_type, extras=extras))

    def delete(self, path: str, if_version: str | None = None) -> None:
        with self._lock:
            entry = self._node(path)[0]
            if entry.kind == "directory":
                raise IsDirectoryError(path=path)
            if if_version is not None and entry.version != if_version:
                raise ConflictError(path=path)
            self._drop(entry)

    def make_directory(self, path: str, mode: int | None = None) -> None:
        with self._lock:
            found = self._find(path)
            if found is None:
                self._put(self._new_entry(path, "directory", mode), b"")
            elif found.kind == "symlink":
                raise self.link_met(path)
            elif found.kind != "directory":
                raise AlreadyExistsError(path=path)

    def remove_directory(self, path: str) -> None:
        with self._lock:
            entry = self._node(path)[0]
            if entry.kind != "directory":
                raise NotDirectoryError(path=path)
            if self._children[path] or not path:
                raise NotEmptyError(path=path)
            del self._children[path]
            self._drop(entry)

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        with self._lock:
            entry = self._node(source)[0]
            found = self._find(path)
            if found is not None and not overwrite:
                raise AlreadyExistsError(path=path)
            if found is not None and "directory" in (found.kind, entry.kind):
                return False
            moving = [entry]
            for each in moving:
                moving += self._children.get(each.path, {}).values()
            for each in moving:
                moved = paths.rebase(each.path, source, path)
                self._put(each.at(moved), self._nodes[each.path][1])
                self._times.pop(moved, None)
                if each.path in self._times:
                    self._times[moved] = self._times[each.path]
            for each in reversed(moving):
                self._children.pop(each.path, None)
                self._drop(each)
        return True

    def set_mode(self, path: str, mode: int) -> None:
        with self._lock:
            if self._node(path)[0].kind == "symlink":
                raise self.link_met(path)
            self._restamp(path, mode)

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        with self._lock:
            now = self._nodes.get(entry.path, (None,))[0]
            if now is None or now.kind != entry.kind:
                raise NotFoundError(path=entry.path)
            extras = now.extras
            if now.kind != "file":
                return Attributes(now.mode if now.kind == "directory" else None, extras=extras)
            modified_ns = self._times.get(now.path, round((now.mtime or 0) * 1e9))
            return Attributes(now.mode, modified_ns, now._content_type, None, extras)

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        with self._lock:
            self._restamp(path, attributes.mode, attributes.extras)

    def _restamp(self, path: str, mode: int | None, extras: Extras | None = None) -> None:
        """Give `path` a new version, and each argument that is not `None`. A link has no mode."""
        old, data = self._node(path)
        mode = old.mode if mode is None or old.kind == "symlink" else mode
        kept = mode, old._content_type, old.extras if extras is None else extras
        self._put(Entry(path, old.kind, old.size, old.mtime, next(self._versions), *kept), data)

    def read_link(self, path: str) -> str:
        with self._lock:
            entry, target = self._node(path)
        if entry.kind != "symlink":
            raise InvalidPathError("not a symbolic link", path=path)
        return paths.decode(target)

    def make_link(self, path: str, target: str) -> Entry:
        with self._lock:
            if self._find(path) is not None:
                raise AlreadyExistsError(path=path)
            entry = self._new_entry(path, "symlink", 0o777)
            self._put(entry, paths.encode(target))
        return entry

    def signed_url(self, path: str, expires_in: timedelta, disposition: str | None = None) -> str:
        from vfs_core.adapters import loopback

        with self._lock:
            self._replaceable(path, PLAIN_WRITE)
        return loopback.download_url(self, path, expires_in, disposition)

    def signed_upload(
        self, path: str, expires_in: timedelta, max_bytes: int, content_type: str
    ) -> tuple[str, dict[str, str]]:
        from vfs_core.adapters import loopback

        return loopback.upload_form(self, path, expires_in, max_bytes, content_type)

    def __repr__(self) -> str:
        return "MemoryAdapter()"

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a memory filesystem cannot be pickled: the copy would be separate")

    def _new_entry(self, path: str, kind: Kind, mode: int | None = None) -> Entry:
        mode = self.new_mode(kind, path) if mode is None else mode
        return Entry(path, kind, 0, time.time(), next(self._versions), mode)

    def _find(self, path: str) -> Entry | None:
        """Return the entry at `path`, or `None`. Raise if an ancestor is a file or a link."""
        if node := self._nodes.get(path):
            return node[0]
        above = path
        while (above := above.rpartition("/")[0]) not in self._children:
            if node := self._nodes.get(above):
                is_link = node[0].kind == "symlink"
                raise self.link_met(above) if is_link else NotDirectoryError(path=path)
        return None

    def _node(self, path: str) -> tuple[Entry, bytes]:
        if node := self._nodes.get(path):
            return node
        self._find(path)  # Raises a more exact error if an ancestor is in the way.
        raise NotFoundError(path=path)

    def _directory(self, path: str) -> dict[str, Entry]:
        if path in self._children:
            return self._children[path]
        is_link = self._node(path)[0].kind == "symlink"
        raise self.link_met(path) if is_link else NotDirectoryError(path=path)

    def _replaceable(self, path: str, options: WriteOptions) -> Entry | None:
        found = self._find(path)
        require_replaceable(self, path, found, options)
        return found

    def _put(self, entry: Entry, data: bytes, parent_mode: int | None = None) -> None:
        path = entry.path
        parent = path.rpartition("/")[0]
        if parent not in self._children:
            missing = [above for above in paths.ancestors(path) if above not in self._children]
            for directory in reversed(missing):
                self._put(self._new_entry(directory, "directory", parent_mode), b"")
        if entry.kind == "directory":
            self._children.setdefault(path, {})
        if path:
            self._children[parent][entry.sort_key] = entry
        self._nodes[path] = entry, data

    def _drop(self, entry: Entry) -> None:
        del self._nodes[entry.path]
        self._times.pop(entry.path, None)
        del self._children[paths.parent(entry.path)][entry.sort_key]

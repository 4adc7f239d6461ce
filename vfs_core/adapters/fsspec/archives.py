"""Zip, tar and the other archives, read-only."""

from __future__ import annotations

import io
import os
import posixpath
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from inspect import signature
from typing import Any, BinaryIO, NamedTuple, cast

import fsspec

from vfs_core import paths
from vfs_core.adapters import open_adapter, refuse_unknown
from vfs_core.adapters.fsspec.driver import Driver, reader_of
from vfs_core.entries import Entry, Kind
from vfs_core.errors import ConfigError, InvalidPathError, UnsupportedError

#: fsspec finds the drivers of a chained URL by name alone.
CHAINED_S3 = "vfss3"


class _Member(NamedTuple):
    kind: Kind
    size: int = 0
    mtime: float | None = None
    checksum: int | None = None
    #: What opens a file, or a link's target.
    stored: Any = None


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
        self._stored: dict[str, Any] = {}
        root = paths.normalize(self._root)
        has_root = not root
        for name, member in _members(self.fs).items():
            try:
                path = paths.normalize(name)
            except InvalidPathError:
                continue
            if paths.is_within(path, root):
                has_root = True
                if path != root:
                    self._add(paths.relative(path, root), member)
        if not has_root:
            raise ConfigError("the archive has no such directory")

    def _add(self, path: str, member: _Member) -> None:
        kind, size, mtime, checksum, self._stored[path] = member
        version = f"{size:x}-{self._token if checksum is None else checksum}"
        self._entries[path] = Entry(path, kind, size, mtime, "" if kind == "directory" else version)
        for child in (path, *paths.ancestors(path)):
            self._entries.setdefault(child, Entry(child, "directory"))
            self._children.setdefault(paths.parent(child), {})[child] = None

    def describe(self, paths: Sequence[str]) -> Iterator[Entry | None]:
        return map(self._entries.get, paths)

    def list(self, path: str) -> Iterable[Entry]:
        return [self._entries[child] for child in self._children.get(path, ())]

    def open(self, entry: Entry) -> tuple[Entry, BinaryIO]:
        with self._lock:
            member = _open_member(self.fs, self._stored[entry.path])

        def fetch(offset: int, size: int) -> bytes:
            # Members share the archive's one file position.
            with self._lock:
                member.seek(offset)
                return bytes(member.read(size))

        return reader_of(entry, fetch, member.close)

    def read_link(self, path: str) -> str:
        return str(self._stored[path])

    def addresses(self) -> Sequence[str]:
        return [f"archive:{self._token}"]

    def close(self) -> None:
        if self._is_owner and hasattr(self._fs, "close"):
            self._fs.close()


def _members(fs: Any) -> dict[str, _Member]:
    if hasattr(fs, "tar"):
        return _tar_members(fs.tar)
    if hasattr(fs, "zip"):
        return {
            each.filename: _Member("directory")
            if each.is_dir()
            else _Member("file", each.file_size, None, each.CRC, each)
            for each in fs.zip.infolist()
        }
    return {
        name: _Member("directory")
        if info["type"] == "directory"
        else _Member("file", info["size"], info.get("mtime"), None, name)
        for name, info in fs.find("", withdirs=True, detail=True).items()
    }


def _tar_members(archive: tarfile.TarFile) -> dict[str, _Member]:
    members: dict[str, _Member] = {}
    for each in archive.getmembers():
        if each.islnk():
            # A hard link has no content of its own. It is another name for an earlier member.
            member = members.get(posixpath.normpath(each.linkname), _Member("other"))
        elif each.issym():
            member = _Member("symlink", 0, each.mtime, None, each.linkname)
        elif each.isdir() or each.isdev():
            member = _Member("directory" if each.isdir() else "other", 0, each.mtime)
        else:
            member = _Member("file", each.size, each.mtime, None, each)
        members[posixpath.normpath(each.name)] = member
    return members


def _open_member(fs: Any, stored: object) -> Any:
    if isinstance(stored, tarfile.TarInfo):
        return fs.tar.extractfile(stored)
    return fs.zip.open(stored) if isinstance(stored, zipfile.ZipInfo) else fs.open(stored, "rb")


class _S3Files(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """The S3 end of a chained URL, such as `zip://::s3://bucket/a.zip`, read without s3fs."""

    protocol = CHAINED_S3
    cachable = False

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = options

    def _open(self, path: str, mode: str = "rb", **unused: Any) -> io.BufferedIOBase:
        if mode != "rb":
            raise UnsupportedError("an archive on S3 is read-only")
        bucket, _, key = path.partition("/")
        _, raw = open_adapter(f"s3://{bucket}", **self._options).open(paths.normalize(key))
        reader = io.BufferedReader(cast(io.RawIOBase, raw))
        vars(reader)["path"] = path  # The tar driver infers the compression from it.
        return reader


fsspec.register_implementation(CHAINED_S3, _S3Files, clobber=True)

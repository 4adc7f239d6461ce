"""Stores that are reached through fsspec's own calls: GCS, Azure, FTP, SMB and the rest.

Only calls on one literal path are used. `exists`, `rm`, `copy` and `cat` swallow errors or expand
patterns.
"""

from __future__ import annotations

import hashlib
import io
import os
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from importlib import import_module
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from fsspec import AbstractFileSystem
from fsspec.asyn import AsyncFileSystem

from vfs_core import paths
from vfs_core.adapter import Content, WriteOptions
from vfs_core.adapters.fsspec.driver import Driver, TimedEntry, UnconfirmedEntry, reader_of
from vfs_core.entries import Entry, guess_content_type
from vfs_core.errors import ConfigError, ConflictError, InvalidPathError, StorageError

_BLOCK = 4 * 2**20
#: The names, in lower case, that fsspec drivers use for a version, a time and a server.
_VERSION_KEYS = (
    "etag",
    "generation",
    "md5hash",
    "sha",
    "hex",
    "blob_id",
    "content_hash",
    "checksum",
)
_TIME_KEYS = ("mtime", "lastmodified", "last_modified", "updated", "modified", "modify", "created")
_SERVICE_ATTRIBUTES = ("host", "port", "url", "account_name", "endpoint_url", "org", "repo")


def _implements(fs: Any, *methods: str) -> bool:
    bases = (AbstractFileSystem, AsyncFileSystem)
    return any(
        name in vars(kind) for kind in type(fs).__mro__ if kind not in bases for name in methods
    )


class _EncodedEntry(UnconfirmedEntry):
    """A file stored with a `Content-Encoding`. Its size is known only from a read of all of it."""

    __slots__ = ()


class GenericDriver(Driver):
    def __init__(self, fs: Any, root: str, is_owner: bool) -> None:
        super().__init__(fs, root, is_owner)
        # The drivers built on asyncio are those of object stores, and are safe to share.
        self.is_flat = bool(fs.async_impl)
        self.concurrency = 16 if self.is_flat else 1
        self._call_lock = nullcontext() if self.is_flat else self._lock
        if _implements(fs, "_rm", "rm_file", "_rm_file"):
            self.capabilities |= {"write"}
        if self.is_flat:
            self.capabilities |= {"implicit_directories"}

    def _renew(self) -> None:
        if self._fs.protocol != "memory":
            super()._renew()

    def _full(self, path: str) -> str:
        if not path:
            return self._root
        fs = self.fs
        full = f"{self._root.rstrip('/')}/{path}" if self._root else fs.root_marker + path
        # Some drivers take "?" or "#" for the start of a version.
        key = fs.split_path(full)[1] if "/" in full and hasattr(fs, "split_path") else full
        if fs._strip_protocol(full) != full or not key.endswith(paths.name_of(path)):
            raise InvalidPathError("this store would take the name for another", path=path)
        return full

    def _call(self, method: Callable[..., Any], *arguments: object, **options: object) -> Any:
        with self._call_lock:
            self.fs.invalidate_cache()
            return method(*arguments, **options)

    def _info(self, path: str) -> Mapping[str, Any] | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return dict(self._call(self.fs.info, self._full(path)))
        return None

    def prepare(self, create: bool) -> None:
        if self.is_flat or not self._root.strip("/"):
            return
        if create:
            self._call(self.fs.makedirs, self._root, exist_ok=True)
        if (self._info("") or {}).get("type") != "directory":
            raise ConfigError("the root is not a directory; create=True makes a missing one")

    def describe(self, paths: Sequence[str]) -> Iterator[Entry | None]:
        for path in paths:
            info = self._info(path)
            yield None if info is None else _entry(path, info)

    def list(self, path: str) -> Iterable[Entry]:
        full = self._full(path)
        try:
            rows = self._call(self.fs.ls, full, detail=True)
        except FileNotFoundError:
            if path:
                raise
            return
        directory = full.strip("/")
        prefix = directory + "/" if directory else ""
        for row in rows:
            # Object stores also list the directory's own marker.
            name = row["name"].strip("/")
            if name.startswith(prefix) and is_name(name := name.removeprefix(prefix)):
                yield _entry(paths.join(path, name), row)

    def open(self, entry: Entry) -> tuple[Entry, BinaryIO]:
        def fetch(offset: int, size: int) -> bytes:
            span = {} if size == entry.size else {"start": offset, "end": offset + size}
            data = bytes(self._call(self.fs.cat_file, self._full(entry.path), **span))
            if next(self.describe([entry.path])) != entry:
                raise ConflictError("changed while it was read")
            return data

        if not isinstance(entry, _EncodedEntry):
            return reader_of(entry, fetch, block=_BLOCK)
        # The drivers decode such a file, and cannot decode a range of it.
        whole = fetch(0, entry.size)
        decoded = _EncodedEntry(
            entry.path, "file", len(whole), entry.mtime, entry.version, None, entry.content_type
        )
        return decoded, io.BytesIO(whole)

    def put(self, path: str, content: Content, options: WriteOptions, old: Entry | None) -> Entry:
        full, md5 = self._full(path), hashlib.md5(usedforsecurity=False)
        typed = _content_type_option(self.fs, options.content_type or guess_content_type(path))
        if isinstance(content, bytes):
            size = len(content)
            md5.update(content)
            self._call(self.fs.pipe_file, full, content, **typed)
        else:
            # Spool to disk first: a driver's own writer publishes a partial file when it is closed.
            with TemporaryDirectory() as folder:
                # Closed before the driver opens it, as Windows requires.
                with open(os.path.join(folder, "content"), "wb") as held:
                    for chunk in content:
                        md5.update(chunk)
                        held.write(chunk)
                    size = held.tell()
                self._call(self.fs.put_file, held.name, full, **typed)
        if not self.is_flat:
            return Entry(path, "file", size)
        return self._written(path, size, (md5.hexdigest(), b64encode(md5.digest()).decode()))

    def renamed(self, entry: Entry, path: str) -> Entry:
        return self._written(path, entry.size, ())

    def _written(self, path: str, size: int, checksums: Sequence[str]) -> Entry:
        # The write has landed, so a failure to fetch its entry must not be raised.
        with suppress(Exception):
            info = self._info(path) or {}
            if (found := _entry(path, info)).size == size:
                if any(str(value).strip('"') in checksums for value in info.values()):
                    return found
                return UnconfirmedEntry(
                    path, "file", size, found.mtime, found.version, None, found.content_type
                )
        return Entry(path, "file", size)

    def rename(self, source: str, path: str) -> None:
        if not _implements(self.fs, "mv"):
            self._call(self.fs.cp_file, self._full(source), self._full(path))
            self.remove(source)
            return
        self._call(self.fs.mv, self._full(source), self._full(path))
        if self._info(source) is not None:
            raise StorageError("the store did not rename the file")

    def remove(self, path: str) -> None:
        self._call(self.fs.rm_file, self._full(path))

    def make_directory(self, path: str, mode: int | None) -> None:
        self._call(self.fs.mkdir, self._full(path), create_parents=False)

    def remove_directory(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._call(self.fs.rmdir, self._full(path))

    def addresses(self) -> Sequence[str]:
        fs = self._fs
        protocol = fs.protocol if isinstance(fs.protocol, str) else fs.protocol[0]
        place = (
            [id(fs.store)]
            if protocol == "memory"
            else [vars(fs).get(n) for n in _SERVICE_ATTRIBUTES]
        )
        service = hashlib.sha256(repr(place).encode()).hexdigest()
        return [paths.join(f"{protocol}:{service}", self._root.strip("/"))]


def _content_type_option(fs: Any, content_type: str) -> dict[str, Any]:
    """Return the option that makes an upload store `content_type`. Each driver has its own."""
    protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
    if "gcs" in protocols:
        return {"content_type": content_type}
    if "abfs" in protocols:
        settings = import_module("azure.storage.blob").ContentSettings
        return {"content_settings": settings(content_type=content_type)}
    return {}


def is_name(name: str) -> bool:
    """Whether a name that a store has listed can be a name in a path."""
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name


def _entry(path: str, info: Mapping[str, Any]) -> Entry:
    facts = {key.lower(): value for key, value in info.items() if value is not None}
    if facts.get("islink") or facts["type"] not in ("file", "directory"):
        return Entry(path, "other")
    if facts["type"] == "directory":
        return Entry(path, "directory")
    size = int(facts["size"])
    mtime = next((_seconds(facts[key]) for key in _TIME_KEYS if key in facts), None)
    if tag := next((str(facts[key]).strip('"') for key in _VERSION_KEYS if facts.get(key)), None):
        settings = facts.get("content_settings") or {}  # Azure's. GCS has a key for each.
        content_type = facts.get("contenttype") or settings.get("content_type")
        encoding = facts.get("contentencoding") or settings.get("content_encoding") or "identity"
        kind = Entry if encoding == "identity" else _EncodedEntry
        return kind(path, "file", size, mtime, tag, None, content_type)
    return TimedEntry(path, "file", size, mtime, f"{size:x}-{mtime}")


def _seconds(moment: object) -> float | None:
    if isinstance(moment, int | float):
        return float(moment)
    if isinstance(moment, str):
        try:
            # FTP's form, 20240131120000, is ISO but for the "T".
            moment = datetime.fromisoformat(
                f"{moment[:8]}T{moment[8:]}" if moment[:14].isdigit() else moment
            )
        except ValueError:
            return None
    if not isinstance(moment, datetime):
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

"""A `Filesystem` as an fsspec filesystem, for pandas, pyarrow, Dask and the like."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, BinaryIO

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.spec import AbstractBufferedFile

from vfs_core import paths
from vfs_core.bridge.expansion import Names, local_names
from vfs_core.bridge.writer import BridgeTextWriter, BridgeWriter
from vfs_core.entries import Entry
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    InvalidPathError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    UnsupportedError,
)
from vfs_core.filesystem import Filesystem
from vfs_core.operations.handles import BinaryReader

Info = dict[str, Any]

_tokens: weakref.WeakKeyDictionary[Filesystem, str] = weakref.WeakKeyDictionary()


class FsspecBridge(AbstractFileSystem):  # type: ignore[misc]
    """The fsspec interface to `filesystem`, as `Filesystem.as_fsspec` returns it.

    Paths are relative to the filesystem's root, errors are `VFSError`s, and nothing is cached.
    Unlike in most drivers, `exists`, `isfile`, `find` and `walk` raise on a refusal or an outage.
    `token` is the bridge's identity for fsspec and Dask, and is passed only when unpickling.
    """

    protocol = "vfs"
    cachable = False

    def __init__(self, filesystem: Filesystem, token: str | None = None, /, **_: Any) -> None:
        # fsspec adds the defaults that are configured for the protocol, which do not apply here.
        if not isinstance(filesystem, Filesystem):
            raise ConfigError("FsspecBridge takes a Filesystem")
        super().__init__()
        self.filesystem = filesystem
        # fsspec would derive the token from the `repr`, which two tenants' filesystems can share.
        self._token = token or _tokens.setdefault(filesystem, os.urandom(16).hex())

    @property
    def _fs_token(self) -> str:
        return self._token

    def __dask_tokenize__(self) -> str:
        return self._token

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FsspecBridge) and other._token == self._token

    def __hash__(self) -> int:
        return hash(self._token)

    def __reduce__(self) -> tuple[Any, ...]:
        return FsspecBridge, (self.filesystem, self._token)

    def __repr__(self) -> str:
        # fsspec caches a wrapper, such as its "dir" driver, by the `repr` of its arguments.
        return f"<FsspecBridge {self._token} over {self.filesystem!r}>"

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        if isinstance(path, str):
            path = path.removeprefix("vfs://").lstrip("/")
        return paths.normalize(path)

    # Patterns.

    @property
    def _names(self) -> Names:
        return Names(self, self._strip_protocol, self._is_taken)

    def _is_taken(self, path: str) -> bool:
        # A pattern such as `*.key` can itself be a hidden name, or one that the store cannot hold.
        with suppress(*ABSENT, AccessDeniedError, InvalidPathError):
            self.filesystem.stat(path, follow_links=False)
            return True
        return False

    def glob(self, path: str, maxdepth: int | None = None, **options: Any) -> Any:
        if (pattern := self._names.pattern(path)) is not None:
            return super().glob(pattern, maxdepth, **options)
        found = [self._strip_protocol(path)] if self.exists(path) else []
        return {name: self.info(name) for name in found} if options.get("detail") else found

    def expand_path(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **options: Any
    ) -> list[str]:
        return self._names.expand(path, recursive, maxdepth)

    # Given two lists, fsspec expands nothing.

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **options: Any,
    ) -> None:
        pairs = self._names.pair(path1, self._names, path2, recursive, maxdepth)
        super().copy(*pairs, recursive=recursive, on_error=on_error, **options)

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        pairs = self._names.pair(rpath, local_names(), lpath, recursive, maxdepth)
        super().get(*pairs, callback=callback, **options)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        pairs = local_names().pair(lpath, self._names, rpath, recursive, maxdepth)
        super().put(*pairs, callback=callback, **options)

    # Metadata and listings.

    def info(self, path: str, **options: Any) -> Info:
        try:
            return self._info_of(self.filesystem.stat(self._strip_protocol(path)))
        except NotDirectoryError as error:
            raise NotFoundError(path=error.path) from None

    def _info_of(self, entry: Entry) -> Info:
        is_link = entry.kind == "symlink"
        if is_link:
            # Report a link to a file as that file. Any other stays a link, and is never walked.
            with suppress(*ABSENT, AccessDeniedError, InvalidPathError):
                if (target := self.filesystem.stat(entry.path)).kind == "file":
                    entry = target
        kind = entry.kind
        return {
            "name": entry.path,
            "type": "link" if kind == "symlink" else kind,
            "size": entry.size,
            "mtime": entry.mtime or 0.0,  # Callers sort by it, and S3 has none for a directory.
            "version": entry.version,
            "islink": is_link,
        }

    def _kind(self, path: str) -> str | None:
        """Return the kind of `path`, or `None` if it is missing. Any other failure raises."""
        try:
            return self.filesystem.stat(self._strip_protocol(path)).kind
        except ABSENT:
            return None

    def exists(self, path: str, **options: Any) -> bool:
        return self._kind(path) is not None

    def isdir(self, path: str) -> bool:
        return self._kind(path) == "directory"

    def isfile(self, path: str) -> bool:
        return self._kind(path) == "file"

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        path = self._strip_protocol(path)
        try:
            entries = self.filesystem.list_contents(path, details=detail)
        except NotDirectoryError:
            return [self.info(path) if detail else self.info(path)["name"]]
        return [self._info_of(entry) if detail else entry.path for entry in entries]

    def walk(
        self,
        path: str,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: str | Callable[[OSError], object] | None = None,
        **options: Any,
    ) -> Iterator[Any]:
        def unless_missing(error: OSError) -> None:
            if not isinstance(error, ABSENT):
                raise error

        yield from super().walk(path, maxdepth, topdown, on_error or unless_missing, **options)

    def find(
        self,
        path: str,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **options: Any,
    ) -> Any:
        if maxdepth is not None and maxdepth < 1:
            raise ConfigError("maxdepth must be at least 1")
        top = self._strip_protocol(path)
        deepest = (maxdepth or 0) + top.count("/") - (not top)
        descend = None if maxdepth is None else lambda below: below.count("/") < deepest
        try:
            listing = self.filesystem.list_contents(
                top, recursive=True, descend=descend, details=detail
            )
            entries = [entry for entry in listing if withdirs or entry.kind != "directory"]
            entries += [Entry(top, "directory")] if withdirs and top else []
        except ABSENT:
            entries = [self.filesystem.stat(top)] if self.isfile(top) else []
        if not detail:
            return sorted(entry.path for entry in entries)
        entries.sort(key=lambda entry: entry.path)
        infos = [self._info_of(entry) for entry in entries]
        # pyarrow needs each name to start with the directory as given, such as "/data" or "./data".
        if isinstance(path, str) and (path.rstrip("/") or path) != top:
            for info in infos:
                below = paths.relative(info["name"], top)
                info["name"] = f"{path.rstrip('/')}/{below}".rstrip("/")
        return {info["name"]: info for info in infos}

    def modified(self, path: str) -> datetime:
        entry = self.filesystem.stat(self._strip_protocol(path))
        if entry.modified is None and entry.kind != "directory":
            raise UnsupportedError("the store gives no time for this", path=entry.path)
        return entry.modified or datetime.fromtimestamp(0, UTC)

    def sign(self, path: str, expiration: int = 100, **options: Any) -> str:
        lifetime = timedelta(seconds=expiration)
        return self.filesystem.signed_url(self._strip_protocol(path), expires_in=lifetime)

    # Content.

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **options: Any
    ) -> bytes:
        path, start = self._strip_protocol(path), start or 0
        if start >= 0 and (end is None or end >= 0):
            length = None if end is None else max(end - start, 0)
            return self.filesystem.read(path, offset=start, length=length)
        with self.filesystem.open(path) as reader:
            span = range(reader.entry.size)[start:end]
            reader.seek(span.start)
            return reader.read(len(span))

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **options: Any) -> None:
        # `_intrans` is private to fsspec. If it is ever removed, `open` is slower but still right.
        if getattr(self, "_intrans", True):
            with self.open(path, "xb" if mode == "create" else "wb") as writer:
                writer.write(value)
        else:
            self.filesystem.write(self._strip_protocol(path), value, overwrite=mode != "create")

    def put_file(
        self,
        lpath: str,
        rpath: str,
        callback: Any = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        **options: Any,
    ) -> None:
        if os.path.isdir(lpath):
            self.makedirs(rpath, exist_ok=True)
            return
        with open(lpath, "rb") as file, self.open(rpath, "xb" if mode == "create" else "wb") as to:
            callback.set_size(os.fstat(file.fileno()).st_size)
            while block := file.read(self.blocksize):
                callback.relative_update(to.write(block))

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        if "r" in mode and "+" not in mode:
            reader = super().open(path, mode, block_size, cache_options, compression, **options)
            if "b" not in mode:
                reader.mode = mode
            return reader
        if "b" not in mode:
            text = {key: options.pop(key, None) for key in ("encoding", "errors", "newline")}
            binary = self.open(
                path, mode.replace("t", "") + "b", compression=compression, **options
            )
            return BridgeTextWriter(binary, **text)
        # Compress inside our writer. fsspec would return the compressor, whose `close` does not
        # close the file under it, so the file would never be published.
        codec = get_compression(self._strip_protocol(path), compression)
        if codec is not None and "+" in mode:
            raise UnsupportedError("a compressed file cannot be opened with +", path=path)
        writer = super().open(path, mode, **options)
        if codec is not None:
            writer.compress(compr[codec])
        return writer

    def _open(
        self, path: str, mode: str = "rb", autocommit: bool = True, **options: Any
    ) -> BinaryIO | BridgeWriter | _BlockFile:
        if mode == "rb":
            reader = self.filesystem.open(path)
            if options.get("cache_type") == "none":
                return _BlockFile(self, path, reader, options.get("block_size"))
            vars(reader).update(fs=self, path=path, size=reader.entry.size)
            return reader
        if mode not in ("wb", "xb", "ab", "r+b", "rb+"):
            raise UnsupportedError("the mode must be r, w, x, a or r+", path=path)
        return BridgeWriter(self, path, mode, autocommit)

    # Changing the tree.

    def mkdir(self, path: str, create_parents: bool = True, **options: Any) -> None:
        path = self._strip_protocol(path)
        if not create_parents:
            self.filesystem.stat(paths.parent(path))
        self.makedirs(path)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        path = self._strip_protocol(path)
        if not exist_ok and self.exists(path):
            raise AlreadyExistsError(path=path)
        self.filesystem.create_directory(path)

    def rmdir(self, path: str) -> None:
        self.filesystem.delete_directory(self._strip_protocol(path))

    def rm_file(self, path: str) -> None:
        self.filesystem.delete(self._strip_protocol(path))

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        whole = recursive and maxdepth is None
        names = self.expand_path(path, recursive=recursive and not whole, maxdepth=maxdepth)
        for name in reversed(names):
            try:
                kind = self.filesystem.stat(name, follow_links=False).kind
            except NotFoundError:
                # On S3, a directory disappears when its last file is deleted.
                if any(other.startswith(name + "/") for other in names):
                    continue
                raise
            if kind != "directory":
                self.filesystem.delete(name)
            elif whole and not name:
                self.filesystem.clear()
            else:
                with suppress(NotEmptyError) if maxdepth else nullcontext():
                    self.filesystem.delete_directory(name, recursive=whole)

    def cp_file(self, path1: str, path2: str, **options: Any) -> None:
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
        else:
            source, target = self._strip_protocol([path1, path2])
            self.filesystem.copy(source, target, overwrite=True)

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        """Move each path with `Filesystem.move`. `maxdepth` is not supported.

        fsspec's default copies and then deletes, and can delete paths that it did not copy.
        """
        if maxdepth is not None:
            raise UnsupportedError("a move takes whole directories, without maxdepth")
        if isinstance(path1, list) and isinstance(path2, list):
            moves = list(zip(*self._strip_protocol([path1, path2]), strict=True))
        else:
            target = self._strip_protocol(path2)
            is_many = isinstance(path1, list) or self._names.pattern(path1) is not None
            goes_inside = is_many or str(path2).endswith("/") or self.isdir(target)
            # As in fsspec, "dir/" stands for what is in the directory.
            if isinstance(path1, str) and path1.endswith("/"):
                goes_inside = is_many
            moves = [
                (source, paths.join(target, paths.name_of(source)) if goes_inside else target)
                for source in self.expand_path(path1)
            ]
        # Skip moves onto the same path, and paths that move with a directory above them.
        sources = {source for source, _ in moves}
        moves = [m for m in moves if m[0] != m[1] and sources.isdisjoint(paths.ancestors(m[0]))]
        if len({target for _, target in moves}) < len(moves):
            raise AlreadyExistsError("two of the files would get one name")
        for source, target in moves:
            if recursive or len(sources) == 1 or not self.isdir(source):
                self.filesystem.move(source, target, overwrite=True)


class _BlockFile(AbstractBufferedFile):  # type: ignore[misc]
    """A reader of fsspec's own class, for a driver such as "blockcache" to put its cache in."""

    def __init__(self, fs: FsspecBridge, path: str, reader: BinaryReader, block_size: Any) -> None:
        self._reader, self.entry = reader, reader.entry
        super().__init__(fs, path, block_size=block_size, cache_type="none", size=reader.entry.size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        self._reader.seek(start)
        return self._reader.read(end - start)

    def close(self) -> None:
        super().close()
        self._reader.close()

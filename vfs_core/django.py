"""`Storage`: a Django storage backend on any filesystem. It needs the `django` extra."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Self, cast
from urllib.parse import urljoin

from vfs_core._support import arguments
from vfs_core._support.arguments import Duration
from vfs_core._support.concurrency import Lock
from vfs_core.entries import Visibility
from vfs_core.errors import (
    ABSENT,
    AlreadyExistsError,
    ConfigError,
    InvalidPathError,
    IsDirectoryError,
    MissingExtraError,
    UnsupportedError,
)
from vfs_core.filesystem import Filesystem
from vfs_core.functions import open_filesystem
from vfs_core.operations import files
from vfs_core.paths import PathLike, normalize
from vfs_core.registry import Registry, shared_registry

try:
    from django.conf import settings
    from django.core.exceptions import SuspiciousFileOperation
    from django.core.files import File, storage
    from django.utils.deconstruct import deconstructible
    from django.utils.encoding import filepath_to_uri
except ImportError as error:
    raise MissingExtraError.naming("django", "the Django storage") from error

__all__ = ["Storage"]

_lock = Lock()


@deconstructible(path="vfs_core.django.Storage")
class Storage(storage.Storage):  # type: ignore[misc]
    """Django's file storage API on a filesystem, which is opened on first use.

    Args:
        url: A folder or a URL, as for `open_filesystem`. A folder or a SQLite file is made on the
            first write.
        name: In place of `url`, the name of a filesystem in `registry`.
        registry: A `Registry`, or the path of its config. The default is `settings.VFS_REGISTRY`.
        tenant: The tenant for `name`, or a function that returns the current one at each call.
        base_url: The URL at which the files are served. Without it, `url(name)` is the filesystem's
            `public_url` if it has one, a signed URL on S3, or else below `settings.MEDIA_URL`.
        expires_in: How long a signed URL lasts.
        allow_overwrite: Replace a file of the same name, rather than find another name.
        visibility, headers: For every file that is saved, as for `Filesystem.write`.
        options: With `url`, any other arguments of `open_filesystem`.

    Raises:
        ConfigError: There is not exactly one of `url` and `name`, or an argument is not valid.
    """

    def __init__(
        self,
        url: PathLike | None = None,
        *,
        name: str | None = None,
        registry: Registry | PathLike | None = None,
        tenant: str | Callable[[], str] | None = None,
        base_url: str | None = None,
        expires_in: Duration = timedelta(hours=1),
        allow_overwrite: bool = False,
        visibility: Visibility | None = None,
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        if (url is None) == (name is None):
            raise ConfigError("give the storage either url, or the name of a filesystem")
        if url is not None and (registry, tenant) != (None, None):
            raise ConfigError("registry and tenant go with name, not with url")
        if name is not None and options:
            raise ConfigError(f"{min(options)} goes with url; with name, put it in the config")
        self._location, self._name, self._registry, self._tenant = url, name, registry, tenant
        self._base_url, self._options = base_url, options
        self._expires_in = arguments.duration("expires_in", expires_in)
        self._writing = files.write_options(allow_overwrite, None, visibility, None, None, headers)
        self._opened: Filesystem | None = None

    @property
    def filesystem(self) -> Filesystem:
        """The `Filesystem` behind this storage, for revisions, signed uploads and the rest."""
        if self._location is None:
            tenant = self._tenant() if callable(self._tenant) else self._tenant
            return _registry_of(self._registry).get(self._name or "", tenant=tenant)
        if self._opened is None:
            scheme, is_url, _ = str(self._location).partition("://")
            is_local = not is_url or scheme.lower() in ("file", "sqlite")
            options: dict[str, Any] = ({"create": "on_write"} if is_local else {}) | self._options
            with _lock:  # Two threads must not each open their own `memory://`.
                self._opened = self._opened or open_filesystem(self._location, **options)
        return self._opened

    def _open(self, name: PathLike, mode: str = "rb") -> File:
        return _StoredFile(self, _path_of(name), mode)

    def _save(self, name: str, content: File) -> str:
        fs, options = self.filesystem, self._writing
        store = fs._stack.files
        if options.visibility is None and store.supports("modes", _path_of(name)):
            options = options._replace(
                mode=settings.FILE_UPLOAD_PERMISSIONS,
                parent_mode=settings.FILE_UPLOAD_DIRECTORY_PERMISSIONS,
            )
        if not store.supports("conditional_write", _path_of(name)):
            options = options._replace(overwrite=True)  # Django has just seen that it is free.
        while True:
            try:
                # The type is guessed from the name: an upload's own is whatever the browser said.
                chunks = arguments.as_chunks(content.chunks())
                return files.write(store, _path_of(name), chunks, options).path
            except AlreadyExistsError:
                # Someone took the name first. Content that has been read and cannot be read again
                # would be saved cut short.
                taken, name = name, self.get_available_name(name)
                if name == taken or not _can_rewind(content):
                    raise

    def is_name_available(self, name: str, max_length: int | None = None) -> bool:
        """Whether a file can be saved as `name`, within `max_length` characters."""
        is_free = self._writing.overwrite or not self.exists(name)
        return is_free and not (max_length and len(name) > max_length)

    def get_alternative_name(self, file_root: str, file_ext: str) -> str:
        """Return another name for `file_root` and `file_ext`, unless files are overwritten."""
        if self._writing.overwrite:
            return file_root + file_ext
        return str(super().get_alternative_name(file_root, file_ext))

    def delete(self, name: PathLike) -> None:
        """Delete the file or empty directory `name`, if it exists."""
        if not name:
            raise ValueError("The name must be given to delete().")
        try:
            self.filesystem.delete(_path_of(name), missing_ok=True)
        except IsDirectoryError:
            self.filesystem.delete_directory(_path_of(name), missing_ok=True)

    def exists(self, name: PathLike) -> bool:
        """Whether anything is at `name`, even a broken link."""
        with suppress(*ABSENT):
            self.filesystem.stat(_path_of(name), follow_links=False)
            return True
        return False

    def listdir(self, path: PathLike) -> tuple[list[str], list[str]]:
        """Return the names of the directories in `path`, and those of all else."""
        entries = list(self.filesystem.list_contents(_path_of(path), details=False))
        return (
            [entry.name for entry in entries if entry.kind == "directory"],
            [entry.name for entry in entries if entry.kind != "directory"],
        )

    def size(self, name: PathLike) -> int:
        """Return the size of the file `name` in bytes."""
        return self.filesystem.stat(_path_of(name)).size

    def get_modified_time(self, name: PathLike) -> datetime:
        """Return when `name` last changed: in UTC, or naive and local without `USE_TZ`."""
        if (modified := self.filesystem.stat(_path_of(name)).modified) is None:
            raise NotImplementedError("this store does not give the time")
        return modified if settings.USE_TZ else modified.astimezone().replace(tzinfo=None)

    @property
    def base_url(self) -> str:
        """The `base_url` argument with a `/` at its end, or else `settings.MEDIA_URL`."""
        if self._base_url is None:
            return str(settings.MEDIA_URL)
        return str(self._base_url).removesuffix("/") + "/"

    def url(self, name: PathLike | None) -> str:
        """Return the URL from which a browser gets `name`. It makes no request for each name."""
        if self._base_url is None and name:
            fs = self.filesystem
            with suppress(UnsupportedError):
                return fs.public_url(_path_of(name))
            if fs.supports("remote"):
                with suppress(UnsupportedError):
                    return fs.signed_url(_path_of(name), expires_in=self._expires_in)
        return urljoin(self.base_url, (filepath_to_uri(name) or "").lstrip("/"))


class _StoredFile(File):  # type: ignore[misc]
    """Django's `File` looks on the local disk for its name, to reopen it and to find its size."""

    def __init__(self, owner: Storage, path: str, mode: str) -> None:
        self._open = cast("Callable[..., Any]", owner.filesystem.open)
        super().__init__(self._open(path, mode), path)
        self.mode = mode

    @property
    def size(self) -> int:
        if entry := getattr(self.file, "entry", None):
            return int(entry.size)
        position = self.file.tell()
        size = self.file.seek(0, os.SEEK_END)
        self.file.seek(position)
        return int(size)

    def open(self, mode: str | None = None, **options: Any) -> Self:
        if not self.closed and mode in (None, self.mode):
            self.seek(0)
            return self
        self.close()
        self.mode = mode or self.mode
        self.file: Any = self._open(self.name, self.mode, **options)
        return self

    def __exit__(self, *exception: object) -> None:
        # A writer publishes nothing if the block raised.
        self.file.__exit__(*exception)


def _path_of(name: PathLike) -> str:
    try:
        return normalize(name)
    except InvalidPathError as error:
        raise SuspiciousFileOperation(str(error)) from None


def _can_rewind(content: File) -> bool:
    with suppress(AttributeError, OSError):
        content.seek(0)
        return True
    return False


def _registry_of(given: Registry | PathLike | None) -> Registry:
    given = given or getattr(settings, "VFS_REGISTRY", None)
    if given is None:
        raise ConfigError("give the storage registry, or set VFS_REGISTRY in Django's settings")
    return shared_registry(given)

"""One run of the program, and the filesystems that its locations open."""

from __future__ import annotations

import getpass
import os
import re
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import vfs_core
from vfs_actions.cli.locations import Location, folder_of, joined, name_and_path, store_and_path
from vfs_core import (
    ConfigError,
    Filesystem,
    NotDirectoryError,
    NotFoundError,
    VFSError,
    normalize_path,
    open_filesystem,
)

if TYPE_CHECKING:
    from vfs_core import Registry

DEFAULT_CONFIG = "vfs.toml"

_ID = re.compile("[0-9a-f]{8,}")


class Session(ExitStack):
    """It closes what it opened."""

    config: str | None = None
    tenant: str | None = None
    json = False

    def __init__(self) -> None:
        super().__init__()
        self._stores: dict[str, Filesystem] = {}
        self._located: list[Location] = []

    @property
    def user(self) -> str | None:
        with suppress(KeyError, OSError):
            return getpass.getuser()
        return None

    @cached_property
    def registry(self) -> Registry:
        return self.enter_context(vfs_core.Registry.from_file(self.config or DEFAULT_CONFIG))

    def locate(self, text: str, *, follow_link: bool = True) -> Location:
        """A file or directory, as a path in its whole disk, bucket or named filesystem."""
        name, path = self.split(text)
        if name is not None:
            fs = self._named(name)
        else:
            store, path = store_and_path(text, follow_link)
            if store not in self._stores:
                self._stores[store] = self._open(store, text)
            fs = self._stores[store]
        try:
            return self.remember(Location(fs, normalize_path(path.lstrip("/")), text))
        except VFSError as error:
            error.path = text
            raise

    def remember(self, location: Location) -> Location:
        """So that `as_typed` knows it."""
        self._located.append(location)
        return location

    def root(self, text: str, *, create: bool = False) -> Filesystem:
        """A directory as a filesystem of its own, with its own history."""
        name, path = self.split(text)
        if name is None:
            if not create and _ID.fullmatch(text) and not os.path.lexists(text):
                raise NotFoundError(f"no such folder; an id comes after ROOT, as in '. {text}'")
            is_new = create and folder_of(text) is not None
            return self._open(text, text, **{"create": "on_write"} if is_new else {})
        fs = self._named(name)
        if path and not create and fs.stat(path).kind != "directory":
            raise NotDirectoryError("not a directory", path=text)
        return fs.scoped(path) if path else fs

    def split(self, text: str) -> tuple[str | None, str]:
        """As `name_and_path`, refusing what was probably meant the other way."""
        name, path = name_and_path(text)
        if name is not None and self.config is None and not os.path.exists(DEFAULT_CONFIG):
            raise ConfigError(
                f"{name}: names a filesystem, but there is no {DEFAULT_CONFIG} here;"
                f" pass --config, or for a file write ./{text}"
            )
        if (
            self.config
            and "/" not in text
            and not os.path.lexists(text)
            and text in self.registry.names
        ):
            raise ConfigError(f"write {text}: for the filesystem, or ./{text} for a file")
        return name, path

    def as_typed(self, path: str) -> str:
        """A path from an error, in the user's own spelling where it lies in a location."""
        for known in sorted(self._located, key=lambda each: -len(each.path)):
            if path == known.path:
                return known.text
            if path.startswith(known.path + "/"):
                return joined(known.text, path[len(known.path) + 1 :])
        return path

    def _named(self, name: str) -> Filesystem:
        if self.tenant is None and self.registry.needs_tenant(name):
            raise ConfigError(f"the filesystem {name!r} is one per tenant; pass --tenant")
        return self.registry.get(name, tenant=self.tenant)

    def _open(self, location: str, text: str, **options: Any) -> Filesystem:
        try:
            return self.enter_context(open_filesystem(location, **options))
        except VFSError as error:
            error.path = None if isinstance(error, ImportError) else text
            raise

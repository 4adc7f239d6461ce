"""The `vfs://` protocol. Its options choose the filesystem, and a URL is only a path in it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from vfs_core._support import arguments
from vfs_core.bridge.fsspec import FsspecBridge
from vfs_core.errors import ConfigError, InvalidPathError
from vfs_core.filesystem import Filesystem
from vfs_core.functions import open_filesystem
from vfs_core.paths import PathLike
from vfs_core.registry import Registry, shared_registry

if TYPE_CHECKING:
    from vfs_core.history import RevisionName

#: Libraries pass these to any driver. They tune caches and event loops, and the bridge has neither.
_IGNORED = {"asynchronous", "loop", "use_listings_cache", "listings_expiry_time", "max_paths"}


class ProtocolBridge(FsspecBridge):
    """What fsspec makes for `vfs://`, from `storage_options`. fsspec never caches one.

    Args:
        filesystem: A `Filesystem`, or a folder or URL to open. It cannot be called `url`, which is
            the name of fsspec's own argument.
        options: With a folder or URL, the other arguments of `open_filesystem`.
        name: In place of `filesystem`, the name of one in `registry`.
        registry: A `Registry`, or the path of its config.
        tenant: The tenant for `name`.
        revision: Show the files as they were at this revision, read-only.
    """

    def __init__(
        self,
        *,
        filesystem: Filesystem | PathLike | None = None,
        options: Mapping[str, Any] | None = None,
        name: str | None = None,
        registry: Registry | PathLike | None = None,
        tenant: str | None = None,
        revision: RevisionName | None = None,
        **others: Any,
    ) -> None:
        # fsspec turns the end of "vfs://a::file:///etc" into these options.
        if "target_protocol" in others:
            raise InvalidPathError("a vfs:// URL cannot have '::' after it")
        if unknown := others.keys() - _IGNORED:
            raise ConfigError(
                f"vfs:// has no option {min(unknown)!r}; give a URL as 'filesystem',"
                " and its store's options in 'options'"
            )
        if (filesystem is None) == (name is None):
            raise ConfigError("vfs:// needs storage_options with either 'filesystem' or 'name'")
        if options is not None and (filesystem is None or isinstance(filesystem, Filesystem)):
            raise ConfigError("'options' goes with a folder or a URL")
        if not isinstance(options, Mapping | None):
            raise arguments.refusal("options", "a mapping", options)
        if name is not None:
            if registry is None:
                raise ConfigError("'name' needs 'registry': a Registry, or the path of its config")
            filesystem = shared_registry(registry).get(name, tenant=tenant)
        elif tenant is not None or registry is not None:
            raise ConfigError("'registry' and 'tenant' go with 'name', not with 'filesystem'")
        elif str(filesystem).lower().startswith("memory://"):
            raise ConfigError("memory:// would be a new store at each call; pass its Filesystem")
        token = None
        if not isinstance(filesystem, Filesystem):
            if not options and revision is None:
                # Two paths made from one location must be equal, and able to meet in `rename`.
                token = sha256(ascii((os.getcwd(), str(filesystem))).encode()).hexdigest()[:32]
            filesystem = open_filesystem(filesystem or "", **options or {})
        super().__init__(filesystem if revision is None else filesystem.at(revision), token)

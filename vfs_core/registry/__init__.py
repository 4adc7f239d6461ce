"""Named and per-tenant filesystems, from a config or from code."""

from __future__ import annotations

import os
import tomllib
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from vfs_core._support import arguments
from vfs_core._support.concurrency import Lock
from vfs_core.errors import ConfigError, NotDirectoryError, NotFoundError
from vfs_core.filesystem import Filesystem
from vfs_core.paths import PathLike
from vfs_core.registry.assembly import Assembly, count_home, restricted_as_defined
from vfs_core.registry.census import tenants_in
from vfs_core.registry.definitions import Config, with_members
from vfs_core.registry.separation import require_separate
from vfs_core.registry.settings import Setting, checked_id, suggestion

if TYPE_CHECKING:
    from vfs_core.aio import AsyncFilesystem

__all__ = ["Registry"]

_MAX_CONFIG_BYTES = 16 * 2**20
_MAX_OPEN = 1024

#: The name, the tenant, and whether it is unrestricted.
_Key: TypeAlias = tuple[str, str | None, bool]


class Registry:
    """Opens and caches filesystems by name and tenant. Thread-safe.

    Load a config with `from_file` or `from_dict`, or start empty and call `register`. The cache
    keeps the `max_open` most recently used filesystems, and never drops an in-memory store.

    Example:
        >>> registry = Registry.from_dict({"filesystems": {"home": {"url": "memory://{tenant}"}}})
        >>> registry.get("home", tenant="acme").write("plan.md", "# Plan").size
        6
    """

    def __init__(self, *, max_open: int = _MAX_OPEN) -> None:
        self._config = Config(Setting({}, ""), "")
        self._registered: dict[str, Filesystem | Callable[[str], Filesystem]] = {}
        self._cache = _FilesystemCache(arguments.count("max_open", max_open, minimum=1))
        self._assembly = Assembly()
        #: The names for which all tenants without overrides get the same filesystem.
        self._shared: set[str] = set()

    @classmethod
    def from_file(cls, path: PathLike, *, max_open: int = _MAX_OPEN) -> Self:
        """Load the TOML config at `path`, without making a request or creating anything.

        Relative folders start from the config file's folder. `max_open` is the size of the cache.

        Raises:
            ConfigError: The file is unreadable or invalid, a shared folder is missing, or some
                tenant id could reach another tenant's files.
        """
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"give the path of a config file, not {type(path).__name__}")
        file = os.path.expanduser(os.fsdecode(path))
        document = _read_toml(Setting(None, file if file.isprintable() else repr(file)), file)
        if not document.value:
            raise document.error("the file defines nothing; add a [filesystems.NAME] table")
        return cls(max_open=max_open)._load(document, os.path.dirname(os.path.abspath(file)))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, max_open: int = _MAX_OPEN) -> Self:
        """As `from_file`, for a config in `data`. Relative folders start from the current one."""
        return cls(max_open=max_open)._load(Setting(data, "config"), os.getcwd())

    def _load(self, document: Setting, folder: str) -> Self:
        self._config = Config(document, folder)
        require_separate(self._config)
        for definition in self._config.defaults.values():
            if definition.store is not None:
                definition.store.require_present()
        self._shared = {name for name in self.names if not self.needs_tenant(name)}
        return self

    @property
    def names(self) -> list[str]:
        """The names that `get` takes, sorted."""
        return sorted((*self._config.defaults, *self._registered))

    def needs_tenant(self, name: str) -> bool:
        """Whether `get` requires a tenant for `name`. An unknown name is a `ConfigError`."""
        self._require_known(name)
        if name in self._registered:
            return not isinstance(self._registered[name], Filesystem)
        return self._is_template(name, None)

    def get(
        self, name: str, *, tenant: str | None = None, unrestricted: bool = False
    ) -> Filesystem:
        """Return the filesystem `name`. It may be shared, so closing it has no effect.

        Args:
            tenant: A tenant id: 1 to 128 ASCII letters, digits and `._@+-`, with no dot at either
                end. Required if `needs_tenant(name)`.
            unrestricted: Leave out the config's `hide`, `protect` and `read_only`, for the
                service's own work. The quota still applies.

        Raises:
            ConfigError: The name is unknown, or the tenant is missing or invalid.
        """
        if found := self._cached(name, tenant, unrestricted):
            return found
        self._require_known(name)
        arguments.flag("unrestricted", unrestricted)
        tenant = None if tenant is None else checked_id(tenant)
        if tenant is None and self.needs_tenant(name):
            raise ConfigError(f"the filesystem {name!r} is one per tenant, so pass a tenant")
        if name in self._registered:
            key = name, tenant if self.needs_tenant(name) else None, False
            return self._cache.get(key, partial(self._open_registered, name, tenant))
        if not self._varies(name, tenant):
            tenant = None
        key = name, tenant, unrestricted
        return self._cache.get(key, partial(self._open_configured, *key))

    async def aget(
        self, name: str, *, tenant: str | None = None, unrestricted: bool = False
    ) -> AsyncFilesystem:
        """As `get`, but return an `AsyncFilesystem`. A cache miss is opened on a thread."""
        from vfs_core._support.thread_calls import look

        found = self._cached(name, tenant, unrestricted) or await look(
            partial(self.get, name, tenant=tenant, unrestricted=unrestricted)
        )
        return found.aio

    def register(self, name: str, fs_or_factory: Filesystem | Callable[[str], Filesystem]) -> None:
        """Add a filesystem under `name`, replacing any that was registered there before.

        `fs_or_factory` is a filesystem that all tenants share, or a function that takes a tenant id
        and returns that tenant's own. The registry closes neither.

        Raises:
            ConfigError: The config already defines `name`.
        """
        if arguments.text("name", name) in self._config.defaults:
            raise ConfigError(f"the config already has a filesystem {name!r}")
        if not isinstance(fs_or_factory, Filesystem) and not callable(fs_or_factory):
            raise ConfigError("register takes a Filesystem, or a function from a tenant id to one")
        self._registered[name] = fs_or_factory
        self._cache.forget(name, None)

    def invalidate(self, *, tenant: str | None = None) -> None:
        """Drop the cached filesystems of `tenant`, or of everyone, so that `get` reopens them.

        Factories are called again. The config's memory stores keep their files.
        """
        self._cache.forget(None, None if tenant is None else checked_id(tenant))

    def tenants(self, name: str) -> list[str]:
        """Return the sorted ids of the tenants that have files or history of their own in `name`.

        It lists the storage, so it finds what any process wrote. That covers each location that
        `delete_tenant` would erase for `name` or for what it mounts.

        Raises:
            ConfigError: `name` is unknown, or was registered rather than defined in the config.
        """
        self._require_configured(name)
        stores = {
            store
            for tenant in (None, *self._config.overrides)
            for _, member in with_members(self._config.of(tenant), name)
            for store in member.stores
            if store.is_private
        }
        return sorted({each for store in stores for each in tenants_in(store, self._assembly)})

    def delete_tenant(self, tenant: str, *, names: Iterable[str] | None = None) -> None:
        """Permanently erase the files and history of `tenant`, even hidden and protected ones.

        This covers every location that has `{tenant}` or comes from the tenant's overrides, in the
        filesystems `names` or by default in the whole config. Shared locations stay, and so does
        what a factory opened. Stop the tenant's work first. After a failure, call it again.

        Raises:
            ConfigError: The id is invalid, or one of `names` is not in the config.
            UnsupportedError: One of the locations is a git repository. Nothing is erased.
        """
        tenant = checked_id(tenant)
        defaults = self._config.defaults
        chosen = list(defaults) if names is None else arguments.one_or_more("names", names)
        for name in chosen:
            self._require_configured(name)
        definitions = self._config.of(tenant)
        moved = [name for name in chosen if definitions[name].places != defaults[name].places]
        try:
            self._assembly.erase([definitions[name] for name in chosen], tenant)
            # The tenant may have used the default location before an override moved it. A
            # `ConfigError` means that the location was never set up.
            for name in moved:
                with suppress(ConfigError):
                    self._assembly.erase([defaults[name]], tenant)
        finally:
            self._cache.forget(None, tenant)

    def close(self) -> None:
        """Close the connections that were opened from the config. A later `get` reopens them."""
        for name in self._config.defaults:
            self._cache.forget(name, None)
        self._assembly.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        # Unique, for the same reason as that of a `Filesystem`.
        return f"<Registry {', '.join(map(repr, self.names))} at {id(self):#x}>"

    def _cached(self, name: str, tenant: str | None, unrestricted: bool) -> Filesystem | None:
        """Return the cached filesystem, if any. A key in the cache has already been validated."""
        if (type(name), type(unrestricted)) != (str, bool) or type(tenant) not in (str, NoneType):
            return None
        if name in self._shared and tenant is not None and tenant not in self._config.overrides:
            checked_id(tenant)
            tenant = None
        return self._cache.find((name, tenant, unrestricted))

    def _require_known(self, name: str) -> None:
        arguments.note("name", name)
        if name not in self._config.defaults and name not in self._registered:
            raise ConfigError(f"unknown filesystem {name[:100]!r}; {suggestion(name, self.names)}")

    def _require_configured(self, name: str) -> None:
        self._require_known(name)
        if name not in self._config.defaults:
            raise ConfigError(f"the registry cannot tell what in {name!r} is a tenant's own")

    def _is_template(self, name: str, tenant: str | None) -> bool:
        members = with_members(self._config.of(tenant), name)
        return any(store.is_template for _, member in members for store in member.stores)

    def _varies(self, name: str, tenant: str | None) -> bool:
        """Whether the filesystem `name` depends on the tenant, by a template or an override."""
        own = self._config.overrides.get(tenant or "", ())
        members = with_members(self._config.of(tenant), name)
        return any(member in own for member, _ in members) or self._is_template(name, tenant)

    def _open_configured(
        self, name: str, tenant: str | None, unrestricted: bool
    ) -> tuple[Filesystem, bool]:
        definitions = self._config.of(tenant)
        definition = definitions[name]
        if definition.mounts and definition.quota and not unrestricted:
            counted = self.get(name, tenant=tenant, unrestricted=True)._stack
            return Filesystem._over(restricted_as_defined(counted, definitions, name)), False
        members = {
            point: self.get(member, tenant=tenant, unrestricted=unrestricted)
            for point, member in definition.mounts.items()
        }
        home = count_home(name, tenant, definitions, members) if definition.quota else None
        try:
            return self._assembly.build(definition, tenant, members, unrestricted, home), False
        except (ConfigError, NotFoundError, NotDirectoryError) as error:
            error.reason = f"cannot open the filesystem {name!r}: {error.reason}"
            raise

    def _open_registered(self, name: str, tenant: str | None) -> tuple[Filesystem, bool]:
        source = self._registered[name]
        opened = source if isinstance(source, Filesystem) else source(checked_id(tenant))
        if not isinstance(opened, Filesystem):
            kind = type(opened).__name__
            raise ConfigError(f"the factory of {name!r} must return a Filesystem, not {kind}")
        stack = opened._stack
        stores = filter(None, (stack.files, stack.state))
        # An "object:" address means an in-memory store, whose files would be lost if evicted.
        is_in_memory = any(at.startswith("object:") for s in stores for at in s.addresses(""))
        return Filesystem._over(stack), is_in_memory


_by_config: dict[str, Registry] = {}


def shared_registry(given: Registry | PathLike) -> Registry:
    """Return one registry for each config file, so that its users share stores and connections."""
    if isinstance(given, Registry):
        return given
    if not isinstance(given, str | os.PathLike):
        raise arguments.refusal("registry", "a Registry or the path of a config", given)
    file = os.path.abspath(os.path.expanduser(given))
    return _by_config.get(file) or _by_config.setdefault(file, Registry.from_file(file))


class _FilesystemCache:
    """An LRU cache. Eviction does not close a filesystem, since a caller may still be using it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._recent: OrderedDict[_Key, Filesystem] = OrderedDict()
        self._pinned: dict[_Key, Filesystem] = {}
        self._lock = Lock()
        self._key_locks: weakref.WeakValueDictionary[_Key, Any] = weakref.WeakValueDictionary()
        #: Keys being opened. `forget` removes a key, so that a stale result is not cached.
        self._opening: set[_Key] = set()

    def find(self, key: _Key) -> Filesystem | None:
        with self._lock:
            found = self._recent.get(key)
            if found is None:
                return self._pinned.get(key)
            self._recent.move_to_end(key)
            return found

    def get(self, key: _Key, open_new: Callable[[], tuple[Filesystem, bool]]) -> Filesystem:
        """Return the filesystem for `key`, calling `open_new` under a per-key lock on a miss.

        `open_new` returns the filesystem, and whether to pin it so that it is never evicted.
        """
        with self._lock:
            key_lock = self._key_locks.setdefault(key, Lock())
        with key_lock:
            if found := self.find(key):
                return found
            self._opening.add(key)
            try:
                opened, is_pinned = open_new()
                with self._lock:
                    if key in self._opening:
                        (self._pinned if is_pinned else self._recent)[key] = opened
                    if len(self._recent) > self._limit:
                        self._recent.popitem(last=False)
            finally:
                self._opening.discard(key)
            return opened

    def forget(self, name: str | None, tenant: str | None) -> None:
        """Drop the entries for `name` and `tenant`. `None` matches any."""
        with self._lock:
            for key in (*self._recent, *self._pinned, *self._opening):
                if name in (None, key[0]) and tenant in (None, key[1]):
                    self._recent.pop(key, None)
                    self._pinned.pop(key, None)
                    self._opening.discard(key)


def _read_toml(blank: Setting, file: str) -> Setting:
    try:
        with open(file, "rb") as source:
            data = source.read(_MAX_CONFIG_BYTES + 1)
    except (OSError, ValueError) as error:
        raise blank.error(getattr(error, "strerror", None) or "not a valid path") from None
    if len(data) > _MAX_CONFIG_BYTES:
        raise blank.error(f"the file is over {_MAX_CONFIG_BYTES:,} bytes")
    try:
        return blank._replace(value=tomllib.loads(data.decode("utf-8-sig")))
    except UnicodeDecodeError:
        problem = "the file is not UTF-8, as TOML must be; save it as UTF-8"
    except tomllib.TOMLDecodeError as error:
        problem = f"not valid TOML: {error}"
        if "\N{NO-BREAK SPACE}".encode() in data:
            problem += "; the file has a no-break space, which TOML does not take for a space"
    except (ValueError, RecursionError):
        problem = "not valid TOML: a value is too long or too deeply nested"
    # Raised outside `except`, so that `__context__` does not carry the file's text.
    raise blank.error(problem)

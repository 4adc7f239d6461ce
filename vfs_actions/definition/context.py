"""`ActionContext`: whose call this is, and on which files."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from vfs_core import ConfigError, Filesystem
from vfs_core.paths import is_within

if TYPE_CHECKING:
    from vfs_actions.definition.running import Access
    from vfs_core import Registry

#: The name by which a model means the context's own filesystem.
DEFAULT_FILESYSTEM = "default"


class ActionContext:
    """What the host knows about a call, and the model cannot choose. Thread-safe.

    `filesystem`, and each of the other `filesystems` that a copy may reach, is a `Filesystem` or
    a name in `registry`. Contexts with the same `tenant` and `run_id` are one run; without a
    `run_id` the run is this object. Absolute paths below `absolute_root` are taken as relative.
    `versions` holds which version of each file the model has read; contexts may share one.

    An action is handed a copy whose `fs` is under the toolkit's policy.
    """

    _access: Access | None = None

    def __init__(
        self,
        filesystem: Filesystem | str,
        *,
        filesystems: Mapping[str, Filesystem | str] | None = None,
        registry: Registry | None = None,
        tenant: str | None = None,
        actor: str | None = None,
        run_id: str | None = None,
        deps: Any = None,
        absolute_root: str | None = None,
        versions: MutableMapping[str, str] | None = None,
    ) -> None:
        self.filesystem = filesystem
        self.filesystems = dict(filesystems or {})
        self.registry = registry
        self.tenant = tenant
        self.actor = actor
        self.run_id = run_id
        self.deps = deps
        self.absolute_root = absolute_root
        self._check()
        #: The `group` of this run's undo records.
        self.undo_group = fingerprint(tenant, os.urandom(16) if run_id is None else run_id)
        self.versions = {} if versions is None else versions

    def _check(self) -> None:
        for name in ("tenant", "actor", "run_id", "absolute_root"):
            if not isinstance(getattr(self, name), str | None):
                raise ConfigError(f"{name} must be a str or None")
        if self.run_id == "":
            raise ConfigError("run_id must not be empty; leave it out for a run of its own")
        if not all(
            isinstance(n, str) and n not in ("", DEFAULT_FILESYSTEM) for n in self.filesystems
        ):
            raise ConfigError(
                f"the keys of filesystems must be names, and not {DEFAULT_FILESYSTEM!r}"
            )
        for given in (self.filesystem, *self.filesystems.values()):
            if not isinstance(given, Filesystem | str) or (
                isinstance(given, str) and self.registry is None
            ):
                raise ConfigError(
                    "a context takes a Filesystem (from open_filesystem), or a name and registry="
                )

    def over(
        self, filesystem: Filesystem, *, filesystems: Mapping[str, Filesystem | str] | None = None
    ) -> ActionContext:
        """The same run on another filesystem, such as a draft. It reaches only `filesystems`."""
        derived = self._copy(None)
        derived.filesystem = filesystem
        derived.filesystems = dict(filesystems or {})
        derived.versions = {}
        derived._check()
        return derived

    def resolve(self, name: str = DEFAULT_FILESYSTEM) -> Filesystem:
        """One of this context's filesystems as the host gave it, with no policy. For hosts."""
        given = self.filesystem if name == DEFAULT_FILESYSTEM else self.filesystems[name]
        if not isinstance(given, str):
            return given
        assert self.registry is not None
        return self.registry.get(given, tenant=self.tenant)

    # What an action uses.

    @property
    def fs(self) -> Filesystem:
        """In an action: the filesystem under policy, and read-only unless the action mutates."""
        return self.resolve() if self._access is None else self._access.fs

    def named(self, name: str | None, *, writing: bool = False) -> Filesystem:
        """One of `filesystems` under the same policy, read-only unless `writing`."""
        return self._running.open(name or DEFAULT_FILESYSTEM, writing)

    def on_success(self, callback: Callable[[], object]) -> None:
        """Call this once the call has succeeded: not for a dry run, a refusal or a replay.

        An action may run on a draft, or twice, so its effects outside `fs` belong here.
        """
        self._running.callbacks.append(callback)

    @property
    def request_key(self) -> str | None:
        """For a change with a `request_id`: a digest that is the same each time it is sent."""
        return self._running.key

    @property
    def max_chars(self) -> int:
        return self._running.policy.max_chars

    @property
    def deadline(self) -> float:
        """The `time.monotonic()` at which a search should stop and return what it has."""
        return self._running.deadline

    def note_version(self, path: str, version: str | None) -> None:
        """Note that the model knows this version of a file, or with `None` that it is gone.

        Overwriting any other version is then a conflict. The note holds once the call succeeds.
        """
        self._running.versions[path] = version

    def known_version(self, path: str) -> str | None:
        noted = self._running.versions
        return noted[path] if path in noted else self.versions.get(path)

    def known_paths(self, directory: str) -> list[str]:
        """The files at or below `directory` of which the model knows a version."""
        return [path for path in list(self.versions) if is_within(path, directory)]

    def note_paths(self, paths: Iterable[str]) -> None:
        """Add to the paths that are audited, which start as the call's `VirtualPath` arguments."""
        self._running.paths += paths

    def remember(self, key: Hashable, value: object, size: int) -> None:
        """Keep about `size` bytes for later calls on this same view, while there is room.

        Nothing is dropped when files change, so `key` must hold a version or come from a cursor.
        """
        access = self._running
        access.policy.cache.put((access.view_id, key), value, size)

    def recall(self, key: Hashable) -> Any:
        """What `remember` kept, or `None`."""
        access = self._running
        return access.policy.cache.get((access.view_id, key))

    @property
    def _running(self) -> Access:
        if self._access is None:
            raise ConfigError("only the context that a toolkit hands to an action has this")
        return self._access

    def _copy(self, access: Access | None) -> ActionContext:
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        copy._access = access
        return copy

    def _keep_versions(self, versions: Mapping[str, str | None]) -> None:
        for path, version in versions.items():
            if version is None:
                self.versions.pop(path, None)
            else:
                self.versions[path] = version

    def __repr__(self) -> str:
        return (
            f"ActionContext({self.filesystem!r}, tenant={self.tenant!r}, actor={self.actor!r},"
            f" run_id={self.run_id!r})"
        )


def fingerprint(*parts: object) -> str:
    """A digest of plain values that is the same in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]

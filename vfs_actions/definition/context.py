"""`ActionContext`: what a host passes with each call. An action receives a `RunningContext`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, MutableMapping
from copy import copy
from typing import TYPE_CHECKING, Any

from vfs_actions.definition.runs import LedgerEntry, group_of
from vfs_core import ConfigError, Filesystem

if TYPE_CHECKING:
    from vfs_core import Registry

#: The name by which a model refers to the context's own filesystem.
DEFAULT_FILESYSTEM = "default"


def prefix_of(name: str) -> str:
    """Return what stands before a path of the filesystem `name` in an answer."""
    return "" if name == DEFAULT_FILESYSTEM else f"{name}:"


class ActionContext:
    """Whose call this is, and on which files. The host chooses these, never the model.

    Keep one for each conversation. It is thread-safe.

    Args:
        filesystem: A `Filesystem`, or the name of one in `registry`.
        filesystems: Other filesystems that actions may reach, by the names that the model uses.
        registry: Where a filesystem that is given by name is looked up, for `tenant`.
        tenant: Whose files these are.
        actor: Who is acting, as shown in undo records, revisions and audit events.
        run_id: Contexts with the same tenant and `run_id` are one run, which is undone as a whole.
            Without it, this object is a run of its own.
        deps: The host's own data, for its own actions.
        absolute_root: Absolute paths below this one are taken as relative to it.
        versions: Where to keep the version of each file that the model has read. Contexts that
            share it refuse each other's stale overwrites.

    Attributes:
        undo_group: The `group` of this run's undo records. It is `run_id`, or with a tenant
            `tenant=TENANT/RUN_ID`.

    Raises:
        ConfigError: An argument has the wrong type, or a name is given without `registry`.

    Example:
        >>> context = ActionContext(fs, actor="assistant", run_id="conversation-17")
        >>> Toolkit().run("file_exists", {"path": "plan.md"}, context).text
        'No.'
    """

    #: Builds what an action receives. `tasks` sets it, to hand out an `AgentContext`.
    _new_running_context: Callable[[Any], Any] | None = None
    #: The `Transaction` of the action that this context was handed to, which calls on it join.
    _transaction: Any = None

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
        self.undo_group = os.urandom(16).hex() if run_id is None else group_of(tenant, run_id)
        self.versions = {} if versions is None else versions
        self._ledger: list[LedgerEntry] = []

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
        """Return a context of the same run on another `filesystem`, such as a draft.

        Of other filesystems it reaches only those in `filesystems`.
        """
        derived = copy(self)
        derived.filesystem = filesystem
        derived.filesystems = dict(filesystems or {})
        derived.versions = {}
        derived._ledger = []
        derived._check()
        return derived

    def resolve(self, name: str = DEFAULT_FILESYSTEM) -> Filesystem:
        """Return the filesystem called `name` as the host gave it, outside any toolkit's policy."""
        given = self.filesystem if name == DEFAULT_FILESYSTEM else self.filesystems[name]
        if not isinstance(given, str):
            return given
        assert self.registry is not None
        return self.registry.get(given, tenant=self.tenant)

    @property
    def _filesystem_names(self) -> tuple[str, ...]:
        return DEFAULT_FILESYSTEM, *self.filesystems

    @property
    def fs(self) -> Filesystem:
        """The context's own filesystem. Inside an action, see `RunningContext.fs`."""
        return self.resolve()

    def __repr__(self) -> str:
        return (
            f"ActionContext({self.filesystem!r}, tenant={self.tenant!r}, actor={self.actor!r},"
            f" run_id={self.run_id!r})"
        )

"""Parsing a config into a definition of each filesystem, and each tenant's overrides."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from vfs_core import paths
from vfs_core.adapters.memory import MemoryAdapter
from vfs_core.filesystem import Filesystem
from vfs_core.registry.settings import SLOT, Setting, checked_id, suggestion
from vfs_core.registry.stores import Store, options_of_the_place, read_options, read_store

MAX_MOUNT_DEPTH = 16
_PLAIN_KEYS = {
    "read_only": Setting.flag,
    "hide": Setting.patterns,
    "protect": Setting.patterns,
    "history_exclude": Setting.patterns,
    "undo_ttl": Setting.duration,
}
_QUOTA_KEYS = {
    "max_bytes": Setting.size,
    "max_files": Setting.number,
    "max_history_bytes": Setting.size,
}
_NOT_FOR_MOUNTS = ("options", "history_exclude", "undo_ttl", "public_base_url")
_KEYS = {"url", "mounts", "history", "quota", *_PLAIN_KEYS, *_NOT_FOR_MOUNTS}


@dataclass(frozen=True, eq=False, repr=False)
class Definition:
    """The config of one filesystem: either a `store` or `mounts`, with its history and views."""

    setting: Setting
    store: Store | None = None
    #: Maps each mount point to the name of a filesystem.
    mounts: Mapping[str, str] = field(default_factory=dict)
    history: Store | bool = True
    history_exclude: tuple[str, ...] | None = None
    undo_ttl: timedelta = timedelta(days=7)
    public_base_url: str | None = None
    quota: Mapping[str, int] = field(default_factory=dict)
    hide: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    read_only: bool = False

    @property
    def stores(self) -> list[Store]:
        return [store for store in (self.store, self.history) if isinstance(store, Store)]

    @property
    def places(self) -> set[tuple[str, str]]:
        return {(store.service(), store.location) for store in self.stores}


Definitions = Mapping[str, Definition]


def with_members(definitions: Definitions, name: str) -> Iterator[tuple[str, Definition]]:
    """Yield the filesystem `name` and all that it mounts, at any depth, each once."""
    names = [name]
    for each in names:
        yield each, definitions[each]
        names += sorted(set(definitions[each].mounts.values()) - set(names))


class Config:
    def __init__(self, document: Setting, folder: str) -> None:
        self._folder = folder
        sections = document.table(("filesystems", "tenants"))
        tables = sections.get("filesystems", document.child("filesystems", {})).table()
        self._names = tables.keys()
        self.defaults = self._read_definitions(tables, None, {})
        #: By tenant, only the definitions that its overrides change.
        self.overrides: dict[str, dict[str, Definition]] = {}
        for tenant, table in sections.get("tenants", document.child("tenants", {})).table().items():
            with table.prefixing_errors():
                checked_id(tenant)
            self.overrides[tenant] = self._read_definitions(
                self._override_tables(table), tenant, self.defaults
            )

    def of(self, tenant: str | None) -> Definitions:
        """Return every definition, with the overrides of `tenant` applied."""
        own = self.overrides.get(tenant or "")
        return ChainMap(own, self.defaults) if own else self.defaults

    def _override_tables(self, tenant: Setting) -> dict[str, Setting]:
        tables = tenant.table()
        for name, table in tables.items():
            if name not in self._names:
                has_dot = isinstance(table.value, Mapping) and self._names & table.value.keys()
                quote = 'put a tenant id with a dot in quotes, as in [tenants."a.com".NAME]'
                hint = quote if has_dot else suggestion(name, self._names)
                raise table.error(f"unknown filesystem; {hint}")
        return tables

    def _read_definitions(
        self, tables: Mapping[str, Setting], tenant: str | None, defaults: Definitions
    ) -> dict[str, Definition]:
        own = {
            name: self._definition(table, tenant, defaults.get(name) or Definition(table))
            for name, table in tables.items()
        }
        every = {**defaults, **own}
        depths: dict[str, int] = {}
        for name in (*own, *defaults):
            _mount_depth(every, (name,), depths)
        for name, table in tables.items():
            # Read last, because a mount's history inherits the options of its members.
            if history := table.table().get("history"):
                chosen = self._history(history, tenant, every, name)
                every[name] = own[name] = replace(own[name], history=chosen)
        for name in every:
            _require_private_history(every, name, tenant)
        return own

    def _definition(self, table: Setting, tenant: str | None, base: Definition) -> Definition:
        given = table.table(_KEYS)
        changes: dict[str, Any] = {
            key: read(given[key]) for key, read in _PLAIN_KEYS.items() if key in given
        }
        if quota := given.get("quota"):
            limits = quota.table(_QUOTA_KEYS).items()
            changes["quota"] = {**base.quota, **{k: _QUOTA_KEYS[k](limit) for k, limit in limits}}
        if "url" in given and "mounts" in given:
            raise table.error("takes url or mounts, not both")
        if "mounts" in given:
            changes |= {"store": None, "mounts": self._mounts(given["mounts"])}
        elif "url" in given or base.store:
            store = self._store(table, given, tenant, base.store)
            changes |= {"store": store, "mounts": {}}
            if "public_base_url" in given:
                changes["public_base_url"] = _public_base_url(given["public_base_url"], store)
            elif "url" in given:
                changes["public_base_url"] = None
        elif not base.mounts:
            raise table.error("needs url or mounts")
        definition = replace(base, setting=table, **changes)
        for key in _NOT_FOR_MOUNTS if definition.mounts else ():
            if key in given:
                raise given[key].error("does not go with mounts; set it on a member")
        return definition

    def _store(
        self, table: Setting, given: Mapping[str, Setting], tenant: str | None, base: Store | None
    ) -> Store:
        store = read_store(given["url"], self._folder, tenant) if "url" in given else base
        assert store is not None
        inherited = base.options if base and base.scheme == store.scheme else {}
        is_same_server = base is not None and base.authority == store.authority
        if "options" in given:
            options = read_options(given["options"], store.scheme)
            if is_same_server:
                options = options_of_the_place(inherited, options) | options
            return replace(store, options=options)
        if inherited and not is_same_server:
            raise table.child("options").error(
                "is needed, since credentials are not passed on to another bucket or host; "
                "write options = {} for those of the environment"
            )
        return store if store is base else replace(store, options=inherited)

    def _mounts(self, setting: Setting) -> dict[str, str]:
        mounts = {}
        for point, member in setting.table().items():
            with member.prefixing_errors():
                path = paths.normalize(point)
            if "{tenant}" in path:
                raise member.error("{tenant} goes in the url of the member, not in its path here")
            if path in mounts:
                raise member.error("two filesystems are mounted at this path")
            if not isinstance(member.value, str):
                raise member.error("must be the name of a filesystem")
            if member.value not in self._names:
                raise member.error(f"unknown filesystem; {suggestion(member.value, self._names)}")
            mounts[path] = member.value
        if not mounts:
            raise setting.error("must not be empty")
        return mounts

    def _history(
        self, setting: Setting, tenant: str | None, every: Definitions, name: str
    ) -> Store | bool:
        if isinstance(setting.value, bool):
            if setting.value and every[name].mounts:
                raise setting.error("mounts have no root of their own; give a folder or a URL")
            return setting.value
        given = {"url": setting}
        if isinstance(setting.value, Mapping):
            given = setting.table(("url", "options"))
            if "url" not in given:
                raise setting.error("needs url")
        store = read_store(given["url"], self._folder, tenant)
        if "options" in given:
            return replace(store, options=read_options(given["options"], store.scheme))
        alike = [
            member.store.options
            for _, member in with_members(every, name)
            if member.store and member.store.scheme == store.scheme
            if store.scheme == "s3" or member.store.authority == store.authority
        ]
        if any(options != alike[0] for options in alike):
            if store.scheme == "file":
                return store
            raise setting.error(
                "the members differ in options, so write history = { url = ..., options = ... }"
            )
        return replace(store, options=alike[0]) if alike else store


def _public_base_url(setting: Setting, store: Store) -> str:
    template = setting.template()
    if store.is_template and store.owner is None and SLOT not in template:
        raise setting.error("needs {tenant}, as url has it")
    if SLOT in template and not store.is_private:
        raise setting.error("cannot have {tenant} unless url has it")
    with setting.prefixing_errors():
        Filesystem(MemoryAdapter(), public_base_url=store.fill(template, "x"))
    return template


def _mount_depth(every: Definitions, trail: tuple[str, ...], known: dict[str, int]) -> int:
    """Return how deeply mounts nest from the last name in `trail`. Raise on a cycle or too deep."""
    name = trail[-1]
    if name in trail[:-1]:
        cycle = " -> ".join(map(repr, trail[trail.index(name) :]))
        raise every[name].setting.child("mounts").error(f"the mounts form a cycle: {cycle}")
    if name not in known and len(trail) <= MAX_MOUNT_DEPTH:
        members = every[name].mounts.values()
        known[name] = 1 + max((_mount_depth(every, (*trail, m), known) for m in members), default=0)
    if known.get(name, 1) + len(trail) - 1 > MAX_MOUNT_DEPTH:
        problem = f"mounts are nested over {MAX_MOUNT_DEPTH} deep"
        raise every[trail[0]].setting.child("mounts").error(problem)
    return known[name]


def _require_private_history(every: Definitions, name: str, tenant: str | None) -> None:
    history = every[name].history
    if not isinstance(history, Store) or history.is_private:
        return
    for _, member in with_members(every, name):
        if member.store and member.store.is_private:
            advice = "needs {tenant}" if tenant is None else "must be overridden too"
            raise history.setting.error(
                f"{advice}: {member.store.setting.key} is a tenant's own, and tenants would read "
                "each other's files in a shared history"
            )

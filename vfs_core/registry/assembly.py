"""Building filesystems from definitions, and sharing their stores and quotas."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from vfs_core._support.concurrency import new_lock
from vfs_core.adapter import Adapter
from vfs_core.adapters import open_adapter
from vfs_core.adapters.memory import MemoryAdapter
from vfs_core.errors import ABSENT, NotEmptyError
from vfs_core.filesystem import Filesystem
from vfs_core.functions import mount
from vfs_core.registry.definitions import Definition, Definitions
from vfs_core.registry.stores import Store
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, admit
from vfs_core.views.router import Route, Router
from vfs_core.views.stack import Stack, mount_stacks


class Assembly:
    def __init__(self) -> None:
        self._lock, self._connecting = new_lock(), new_lock()
        self._parents: weakref.WeakValueDictionary[Store, Adapter] = weakref.WeakValueDictionary()
        self._memory: dict[tuple[str, str | None], Adapter] = {}
        self._opened: weakref.WeakSet[Adapter] = weakref.WeakSet()
        self._quotas: weakref.WeakValueDictionary[Any, Adapter] = weakref.WeakValueDictionary()

    def build(
        self,
        definition: Definition,
        tenant: str | None,
        members: Mapping[str, Filesystem],
        unrestricted: bool,
    ) -> Filesystem:
        store = definition.store
        history = definition.history
        kept = self._history(history, tenant) if isinstance(history, Store) else history
        if store is None:
            filesystem = mount(members, None if isinstance(kept, bool) else kept)
        else:
            public = definition.public_base_url
            filesystem = Filesystem(
                self._adapter(store, tenant),
                history=kept,
                history_exclude=definition.history_exclude,
                undo_ttl=definition.undo_ttl,
                public_base_url=public and store.fill(public, tenant),
            )
        # The quota goes below `hide`, so that hidden files count.
        if definition.quota:
            filesystem = self._with_quota(filesystem, definition, tenant)
        stack = filesystem._stack
        return Filesystem._over(stack if unrestricted else _restricted(stack, definition))

    def _history(self, store: Store, tenant: str | None) -> Filesystem:
        return Filesystem(self._adapter(store, tenant, is_history=True), history=False)

    def _adapter(self, store: Store, tenant: str | None, is_history: bool = False) -> Adapter:
        if store.parent_url is not None:
            parent = self._parent(store, store.parent_url)
            return Router([Route("", parent, store.directory(tenant))])
        adapter = store.open(tenant, is_history=is_history)
        with self._lock:
            if store.scheme == "memory":
                key = store.setting.key, tenant if store.is_private else None
                return self._memory.setdefault(key, adapter)
            self._opened.add(adapter)
        return adapter

    def _parent(self, store: Store, url: str) -> Adapter:
        with self._connecting:
            if (adapter := self._parents.get(store)) is None:
                adapter = self._parents[store] = open_adapter(url, **store.options)
                with self._lock:
                    self._opened.add(adapter)
            return adapter

    def _with_quota(
        self, filesystem: Filesystem, definition: Definition, tenant: str | None
    ) -> Filesystem:
        """Add the quota, reusing a `Quota` that is still in use so that they share one count."""
        bare, limited = filesystem._stack, filesystem.with_quota(**definition.quota)._stack
        store = definition.store
        is_shared = store is not None and not store.is_private
        tree = store or definition, None if is_shared else tenant, definition.public_base_url
        limits = tuple(sorted(definition.quota.items()))
        files, state = limited.files, limited.state
        with self._lock:
            if files is not bare.files:
                files = self._quotas.setdefault((tree, limits), files)
            if state is not None and state is not bare.state:
                history = definition.history
                whose = tenant if isinstance(history, Store) and history.is_private else None
                state = self._quotas.setdefault((tree, limits, history, whose), state)
        return Filesystem._over(limited._replace(files=files, state=state))

    def erase(self, definitions: list[Definition], tenant: str) -> None:
        """Delete the tenant's own stores in `definitions`, bypassing their views."""
        trees = dict.fromkeys(d.store for d in definitions if d.store and d.store.is_private)
        histories = dict.fromkeys(
            d.history for d in definitions if isinstance(d.history, Store) and d.history.is_private
        )
        for store in histories:
            Filesystem(MemoryAdapter(), history=self._history(store, tenant)).delete_history()
        opened = [Filesystem(self._adapter(store, tenant)) for store in trees]
        # Delete all histories first: a tree may contain another, and `clear` skips its `.vfs`.
        for filesystem in opened:
            if filesystem.supports("revisions"):
                filesystem.delete_history()
        for filesystem in opened:
            filesystem.clear()
        for store in (*histories, *trees):
            with self._lock:
                self._memory.pop((store.setting.key, tenant), None)
            if store.scheme == "file":
                _remove_empty_folders(store, tenant)
            elif store.parent_url is not None:
                with suppress(*ABSENT, NotEmptyError):
                    self._parent(store, store.parent_url).remove_directory(store.directory(tenant))

    def forget_counts(self, tenant: str) -> None:
        with self._lock:
            for key in list(self._quotas):
                if tenant in (key[0][1], key[-1]):
                    self._quotas.pop(key, None)

    def close(self) -> None:
        with self._lock:
            opened = list(self._opened)
            self._opened.clear()
            self._parents.clear()
            self._quotas.clear()
        for adapter in opened:
            adapter.close()


def _remove_empty_folders(store: Store, tenant: str) -> None:
    """Remove the tenant's root and its per-tenant parent folders, as far as they are empty."""
    template = store.location
    with suppress(OSError):
        while (folder := store.fill(template, tenant)) != template:
            os.rmdir(folder)
            template = os.path.dirname(template)


def _restricted(stack: Stack, definition: Definition) -> Stack:
    stack = stack.restricted(definition.hide, definition.protect)
    return stack.read_only() if definition.read_only else stack


def restricted_as_defined(stack: Stack, definitions: Definitions, name: str) -> Stack:
    """Add to the unrestricted `stack` of `name` its own restrictions and those of its mounts.

    Mounting restricted members instead would leave their hidden files out of the mount's quota.
    """
    definition = definitions[name]
    if definition.mounts:
        members = {
            point: restricted_as_defined(stack.scoped(point), definitions, member)
            for point, member in definition.mounts.items()
        }
        again = mount_stacks(members, None)
        files = _AdmittedWhole(again.files, stack.files)
        stack = stack._replace(files=files, hidden=again.hidden, protected=again.protected)
    return _restricted(stack, definition)


class _AdmittedWhole(View, fast_reads=True, fast_writes=True, fast_deletes=True):
    """Also has `whole` admit each plan in one piece, so that its quota sees the total.

    The router in `inner` splits a plan by mount.
    """

    def __init__(self, inner: Adapter, whole: Adapter) -> None:
        super().__init__(inner)
        self._whole = whole

    def admit(self, intents: Sequence[Intent]) -> None:
        admit(self.inner, intents)
        admit(self._whole, intents)

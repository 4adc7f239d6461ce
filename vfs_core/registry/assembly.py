"""Building filesystems from definitions, and sharing their stores."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress

from vfs_core import paths
from vfs_core._support.concurrency import Lock, attempts
from vfs_core.adapter import Adapter, ScanOptions
from vfs_core.adapters import GIT_SCHEMES, open_adapter
from vfs_core.adapters.memory import MemoryAdapter
from vfs_core.errors import ABSENT, ConflictError, NotEmptyError, UnsupportedError
from vfs_core.filesystem import Filesystem
from vfs_core.functions import mount
from vfs_core.operations.apply import apply
from vfs_core.operations.edits import Edit
from vfs_core.registry.definitions import Definition, Definitions
from vfs_core.registry.stores import Store
from vfs_core.stack import Stack, mount_stacks
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, admit
from vfs_core.views.quota.amounts import DIRECTORY as COUNTS
from vfs_core.views.router import Route, Router

#: How long erasing a tenant pauses in all, while someone else keeps writing.
_ERASING_SECONDS = 5


class Assembly:
    def __init__(self) -> None:
        self._lock, self._connecting = Lock(), Lock()
        self._parents: weakref.WeakValueDictionary[Store, Adapter] = weakref.WeakValueDictionary()
        self._memory: dict[tuple[str, str | None], Adapter] = {}
        self._opened: weakref.WeakSet[Adapter] = weakref.WeakSet()

    def build(
        self,
        definition: Definition,
        tenant: str | None,
        members: Mapping[str, Filesystem],
        unrestricted: bool,
        count_home: Adapter | None = None,
    ) -> Filesystem:
        """Open `definition`. If it has no history, its quota keeps the count in `count_home`."""
        store = definition.store
        history = definition.history
        kept = self._history(history, tenant) if isinstance(history, Store) else history
        if store is None:
            filesystem = mount(members, None if isinstance(kept, bool) else kept)
        else:
            public = definition.public_base_url
            filesystem = Filesystem(
                self.adapter(store, tenant),
                history=kept,
                history_exclude=definition.history_exclude,
                undo_ttl=definition.undo_ttl,
                public_base_url=public and store.fill(public, tenant),
            )
        # The quota goes below `hide`, so that hidden files count.
        stack = filesystem._stack
        if definition.quota and stack.state is None and count_home is not None:
            lent = Filesystem._over(stack._replace(state=count_home)).with_quota(**definition.quota)
            stack = lent._stack._replace(state=None)
        elif definition.quota:
            stack = filesystem.with_quota(**definition.quota)._stack
        return Filesystem._over(stack if unrestricted else _restricted(stack, definition))

    def _history(self, store: Store, tenant: str | None) -> Filesystem:
        return Filesystem(self.adapter(store, tenant, is_history=True), history=False)

    def memory_stores(self, store: Store) -> dict[str, Adapter]:
        """Return the adapters that have been opened for the in-memory `store`, by tenant."""
        with self._lock:
            opened = self._memory.items()
            return {who: each for (key, who), each in opened if who and key == store.setting.key}

    def adapter(self, store: Store, tenant: str | None, is_history: bool = False) -> Adapter:
        """Open `store`. For a history, a folder is not made before the first write."""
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

    def erase(self, definitions: list[Definition], tenant: str) -> None:
        """Delete the tenant's own stores in `definitions`, bypassing their views."""
        trees = dict.fromkeys(d.store for d in definitions if d.store and d.store.is_private)
        histories = dict.fromkeys(
            d.history for d in definitions if isinstance(d.history, Store) and d.history.is_private
        )
        if any(store.scheme in GIT_SCHEMES for store in (*histories, *trees)):
            raise UnsupportedError("git's commits are never erased; delete the tenant's repository")
        for store in histories:
            _erase_history(Filesystem(MemoryAdapter(), history=self._history(store, tenant)))
        for store in trees:
            _erase_tree(self.adapter(store, tenant))
        for store in (*histories, *trees):
            # No listing shows an abandoned upload, or the deleted bytes in a database's log.
            self.adapter(store, tenant, is_history=True).sweep("")
            with self._lock:
                self._memory.pop((store.setting.key, tenant), None)
            if store.scheme == "file":
                _remove_empty_folders(store, tenant)
            elif store.parent_url is not None:
                with suppress(*ABSENT, NotEmptyError):
                    self._parent(store, store.parent_url).remove_directory(store.directory(tenant))

    def close(self) -> None:
        with self._lock:
            opened = list(self._opened)
            self._opened.clear()
            self._parents.clear()
        for adapter in opened:
            adapter.close()


def _erase_history(filesystem: Filesystem) -> None:
    """Erase all that is kept with the history, including private files and quota counts."""
    if filesystem.supports("revisions"):
        filesystem.delete_history(private=True)


def _erase_tree(store: Adapter) -> None:
    """Erase `store` and every history in it, and repeat until a listing shows nothing.

    One pass is not enough on MinIO, which lists `a/b` only once the file `a` has gone.
    """
    pauses, deleted = attempts(_ERASING_SECONDS), set[str]()
    while True:
        _erase_history(Filesystem(store))
        left = list(store.scan("", ScanOptions(everything=True)))
        if not left:
            return
        # A directory that a deleted file was hiding costs no pause. Anything else is a new write.
        is_uncovered = any(e.kind == "directory" and e.path in deleted for e in left)
        if not is_uncovered and next(pauses, None) is None:
            break
        for entry in left:
            # Scans do not enter a `.vfs`, such as that of a subfolder that was opened on its own.
            if entry.kind == "directory" and paths.is_reserved(entry.name):
                _erase_tree(Router([Route("", store, entry.path)]))
        with suppress(ConflictError):
            apply(store, map(Edit.removing, left))
        deleted = {entry.path for entry in left if entry.kind == "file"}
    raise ConflictError("the tenant's files kept being written while they were erased")


def count_home(
    name: str, tenant: str | None, definitions: Definitions, members: Mapping[str, Filesystem]
) -> Adapter | None:
    """Return a place for the count of the mounts `name`, in the history of one of its `members`.

    It prefers a member that is the tenant's own, so that the count is erased with the tenant.
    """
    from hashlib import sha256

    def is_shared(point: str) -> bool:
        return not any(store.is_private for store in mounted[point].stores)

    mounted = {point: definitions[member] for point, member in definitions[name].mounts.items()}
    for point in sorted(mounted, key=lambda point: (is_shared(point), point)):
        state = members[point]._stack.state
        if state is not None and not mounted[point].read_only and state.supports("write"):
            label = sha256(ascii((name, tenant)).encode()).hexdigest()[:32]
            return Router([Route("", state, f"{COUNTS}/mounts-{label}")])
    return None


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

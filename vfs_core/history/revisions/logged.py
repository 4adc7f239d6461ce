"""`LogTimeline`: the library's own revision store, as a `Timeline`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile, islice
from typing import Any

from vfs_core.errors import ConfigError
from vfs_core.history import storage
from vfs_core.history.revisions import baseline
from vfs_core.history.revisions.committing import commit_snapshot
from vfs_core.history.revisions.log import Additions, Log
from vfs_core.history.revisions.records import Recorded, Revision, is_id_prefix
from vfs_core.history.revisions.snapshot import Snapshot
from vfs_core.history.revisions.store import RevisionStore, StoredObjects
from vfs_core.history.revisions.timeline import Live, Note, Timeline
from vfs_core.operations.edits import Node
from vfs_core.views.tree import Tree


class LogTimeline(Timeline):
    """It loads the log on first use, since on a remote store each load costs a request."""

    def __init__(self, store: RevisionStore) -> None:
        self._store = store
        self._loaded: Log | None = None
        self._objects: StoredObjects | None = None
        self._has_committed = False
        self.concurrency = store.state.concurrency

    @property
    def _log(self) -> Log:
        if self._loaded is None:
            self._loaded = self._store.last_loaded() if self._has_committed else self._store.load()
        return self._loaded

    @property
    def contents(self) -> StoredObjects:
        if self._objects is None:
            self._objects = StoredObjects(self._store, self._log)
        return self._objects

    def reload(self, newest: int | None = None) -> None:
        self._loaded, self._objects = self._store.load(newest=newest), None

    def revisions(self, start: Recorded | None = None) -> Iterator[Recorded]:
        if start is None:
            return self._log.revisions()
        return dropwhile(lambda each: each.revision.id != start.revision.id, self._log.revisions())

    def named(self, name: str) -> Recorded | None:
        prefix = self.tags().get(name, name).lower()
        found = list(islice(self._log.matching(prefix), 2)) if is_id_prefix(prefix) else []
        if len(found) > 1:
            raise ConfigError(f"several revisions start with {prefix!r}; give more of the id")
        return found[0] if found else None

    def with_ids(self, ids: Iterable[str]) -> dict[str, Revision]:
        wanted = set(ids)
        every = (each.revision for each in (self.revisions() if wanted else ()))
        return {revision.id: revision for revision in every if revision.id in wanted}

    def tags(self) -> dict[str, str]:
        return self._log.tags()

    def set_tag(self, name: str, revision: Revision | None) -> None:
        options = storage.CREATE_FOR_UPKEEP if revision is None else storage.CREATE
        additions = Additions(tags={name: revision and revision.id})
        self._loaded = self._store.extend(self._log, additions, options)

    def look(self, tree: Tree, path: str) -> Live:
        return self._as_live(baseline.take(tree, self._store, self._log, top=path))

    def record(
        self,
        tree: Tree,
        note: Note,
        tops: Sequence[str],
        *,
        must_exist: bool = False,
        back_to: Recorded | None = None,
        restored: Mapping[str, Node | None] | None = None,
    ) -> tuple[Recorded, Live]:
        recorded, snapshot = commit_snapshot(
            tree,
            self._store,
            note,
            tops,
            must_exist=must_exist,
            back_to=back_to and back_to.root,
            log=self._store.last_loaded() if self._has_committed else self._loaded,
            written={path: node for path, node in (restored or {}).items() if node},
        )
        self._loaded, self._objects, self._has_committed = None, None, True
        if back_to is None:
            return recorded, Live(snapshot.root, snapshot.entries.get, snapshot.missed)
        return recorded, self._as_live(snapshot)

    def _as_live(self, snapshot: Snapshot) -> Live:
        self.contents.unsaved = snapshot.directories
        return Live(snapshot.root, snapshot.entries.get, snapshot.missed, snapshot.busy)

    def __reduce__(self) -> tuple[Any, ...]:
        return LogTimeline, (self._store,)

"""`GitSupplier`: how a git repository's revisions follow the views of a filesystem."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vfs_core import paths
from vfs_core.adapter import Adapter
from vfs_core.adapters.git import GitAdapter, syncing
from vfs_core.adapters.git.branch import Branch
from vfs_core.adapters.git.remote import Remote
from vfs_core.errors import AccessDeniedError, IncompleteError, UnsupportedError
from vfs_core.history.git.sources import Drafted, Source, Staged
from vfs_core.history.git.timeline import GitTimeline
from vfs_core.views.rules import Rules


class GitSupplier(NamedTuple):
    """A `Supplier`.

    Attributes:
        excluded: `history_exclude`, from the repository's root.
        scope: The directory that is the view's root.
    """

    remote: Remote | None
    source: Source
    excluded: Rules
    scope: str = ""

    @classmethod
    def of(cls, adapter: GitAdapter, excluded: Rules) -> GitSupplier:
        return cls(adapter.remote, Staged(adapter.branch), excluded)

    @property
    def branch(self) -> Branch:
        return self.source.branch

    def timeline(self) -> GitTimeline:
        return GitTimeline(self.source, self.scope, self.excluded)

    def scoped(self, directory: str) -> GitSupplier:
        return self._replace(scope=paths.join(self.scope, directory))

    def drafted(self, state: Adapter) -> GitSupplier:
        return self._replace(source=Drafted(self.source, state))

    def verify(self) -> None:
        if (tip := self.branch.tip()) is not None:
            self.branch.repository.verify(tip)

    def purge(self, path: str) -> None:
        self.branch.staging.database.erase_log()
        if self.branch.repository.has_ever_held(paths.join(self.scope, path)):
            causes = {path: "git's commits hold it, and they are never rewritten"}
            raise IncompleteError("only the undo records were purged", causes=causes)

    def push(self, tags: Sequence[str]) -> None:
        syncing.push(self.branch, self._server(), tags)

    def pull(self, author: str | None) -> None:
        fetched = syncing.fetch(self.branch.repository, self._server())
        syncing.catch_up(self.branch, fetched, merging=True, author=author)

    def _server(self) -> Remote:
        if self.remote is None:
            raise UnsupportedError("the repository was opened on disk, not from a server; use git")
        if self.scope:
            raise AccessDeniedError("a scope cannot push or pull the whole branch")
        if isinstance(self.source, Drafted):
            raise UnsupportedError("a draft cannot push or pull")
        return self.remote

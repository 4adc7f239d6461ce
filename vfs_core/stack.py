"""`Stack`: the contents of a `Filesystem`. Each kind of view is a method that makes a new stack."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, cast, get_args

from vfs_core import history, paths
from vfs_core.adapter import Adapter, Capability, overlap
from vfs_core.errors import AccessDeniedError, ConfigError, UnsupportedError
from vfs_core.history.cache import Cache
from vfs_core.history.history import BACKUPS, History, Supplier
from vfs_core.patterns import VERSION_CONTROL
from vfs_core.views.guard import READ_ONLY, Guard
from vfs_core.views.router import Route, Router
from vfs_core.views.rules import NO_RULES, Rule, Rules
from vfs_core.views.state import StateDirectory
from vfs_core.views.tree import Tree

if TYPE_CHECKING:
    from vfs_core.history import Journal, RevisionName

DEFAULT_EXCLUDED = ("node_modules/", ".venv/", "__pycache__/")
_CAPABILITIES = get_args(Capability)


class Stack(NamedTuple):
    """The files and the history of one filesystem, each behind its views.

    A view can wrap either or both. History code applies `hidden` and `protected` itself.

    Attributes:
        files: The tree, through every view.
        state: The directory that history is kept in, or `None` if history is off.
        cache: What has been read from `state`.
        description: The text of the filesystem's `repr`.
        undo_ttl: How long undo records are kept.
        excluded, hidden, protected, unknown: As for `Tree`.
        journal: The journal of the recording that `files` passes through, if it writes to `state`.
        supplier: The revisions, if the store keeps its own.
    """

    files: Adapter
    state: Adapter | None
    cache: Cache
    description: str
    undo_ttl: timedelta
    excluded: Rules = NO_RULES
    hidden: Rules = NO_RULES
    protected: Rules = NO_RULES
    unknown: Rules = NO_RULES
    journal: Journal | None = None
    supplier: Supplier | None = None

    def supports(self, name: str) -> bool:
        if name == "revisions":
            return self.state is not None
        if name == "git":
            return self.supplier is not None
        if name not in _CAPABILITIES:
            known = ", ".join(sorted(("revisions", "git", *_CAPABILITIES)))
            raise ConfigError(f"unknown feature {name!r}; the features are {known}")
        return self.files.supports(cast(Capability, name))

    @property
    def tree(self) -> Tree:
        return Tree(self.files, self.excluded, self.hidden, self.protected, self.unknown)

    def history(self) -> History:
        if self.state is None:
            raise UnsupportedError("this filesystem has no history; open it with history=")
        return History(self.state, self.cache, self.undo_ttl, self.supplier)

    def writable_history(self) -> History:
        if not (kept := self.history()).state.supports("write"):
            raise AccessDeniedError(
                self.state.reason if isinstance(self.state, Guard) else READ_ONLY
            )
        return kept

    def whole_branch(self) -> Supplier:
        """Return what pushes and pulls. Both can concern any path, so no rule may apply here."""
        if self.supplier is None or self.journal is not None:
            raise UnsupportedError("only a git filesystem can push and pull, outside a recording")
        if self.hidden or self.protected or not self.files.supports("write"):
            raise AccessDeniedError("a read-only or restricted view cannot push or pull")
        return self.supplier

    def viewed(self, note: str, **changes: Any) -> Stack:
        """Return a copy with `changes` to its fields, and `note` added to its description."""
        return self._replace(description=f"{self.description}, {note}", **changes)

    # Views.

    def scoped(self, directory: str) -> Stack:
        """Make `directory` the root, with a history of its own."""
        if not directory:
            return self
        if self.hidden.matches(directory, True):
            raise AccessDeniedError(path=directory)
        # A caller who scopes to an excluded directory wants its files in revisions, so apply the
        # lines afresh from the new root.
        if self.excluded.matches(directory, True):
            excluded = Rules(Rule(rule.patterns) for rule in self.excluded)
        else:
            excluded = self.excluded.scoped(directory)
        return self.viewed(
            "scoped",
            files=Router([Route("", self.files, directory)]),
            state=self.state and self.history().scope(directory).state,
            cache=Cache(),
            excluded=excluded,
            hidden=self.hidden.scoped(directory),
            protected=self.protected.scoped(directory),
            unknown=self.unknown.scoped(directory),
            supplier=self.supplier and self.supplier.scoped(directory),
            journal=None,
        )

    def at(self, revision: RevisionName) -> Stack:
        """Show the tree of `revision`, read-only."""
        frozen = history.RevisionAdapter(self.files, self.history().timeline(), revision)
        files = Guard(frozen, self.hidden) if self.hidden else frozen
        bare = Stack(files, None, Cache(), f"revision {frozen.id}", self.undo_ttl)
        return bare._replace(hidden=self.hidden, unknown=frozen.left_out).read_only()

    def excerpt(self, files: Adapter, description: str) -> Stack:
        """Show `files`, which hold some paths as they once were, read-only."""
        return Stack(files, None, Cache(), description, self.undo_ttl).read_only()

    def private(self, name: str, ttl: timedelta | None) -> Stack:
        """Make a program's private directory, inside the history, the root."""
        files = self.history().private(name, ttl)
        if name == BACKUPS and self.hidden:
            # Unlike any other, this directory holds the tree's own files, under their paths.
            files = Guard(files, self.hidden)
        return Stack(files, None, Cache(), f"{self.description}, private", self.undo_ttl)

    def read_only(self) -> Stack:
        """Refuse every change, to the history too."""
        return self.viewed(
            "read-only",
            files=Guard.refusing_changes(self.files, AccessDeniedError),
            state=self.state and Guard.refusing_changes(self.state, AccessDeniedError),
            protected=Rules.of(["*"], folded=False),
        )

    def restricted(self, hide: Iterable[str], protect: Iterable[str]) -> Stack:
        """Hide some paths, and refuse changes to others."""
        hidden, protected = Rules.of(hide, folded=True), Rules.of(protect, folded=True)
        if not hidden and not protected:
            return self
        return self.viewed(
            "restricted",
            files=Guard(self.files, hidden, protected),
            hidden=self.hidden.plus(hidden),
            protected=self.protected.plus(protected),
        )

    def with_quota(
        self, max_bytes: int | None, max_files: int | None, max_history_bytes: int | None
    ) -> Stack:
        """Limit the size of the files, of the history, or of both."""
        from vfs_core.views.quota import limit_files, limit_history

        files, state = self.files, self.state
        if max_bytes is not None or max_files is not None:
            files = limit_files(files, state, self.hidden, max_bytes, max_files)
        if state is not None and max_history_bytes is not None:
            state = limit_history(self.files, state, max_history_bytes)
        return self.viewed("with quota", files=files, state=state)


def open_stack(
    adapter: Adapter,
    history: Adapter | bool,
    history_exclude: Iterable[str] | None,
    undo_ttl: timedelta,
    public_base_url: str | None,
) -> Stack:
    """Build the stack of a newly opened store."""
    files = adapter
    if public_base_url is not None:
        from vfs_core.views.public_urls import PublicUrls

        files = PublicUrls(files, public_base_url)
    excluded = _exclusions(DEFAULT_EXCLUDED if history_exclude is None else history_exclude)
    if getattr(adapter, "keeps_revisions", False):
        return _git_stack(adapter, files, history, excluded, undo_ttl)
    if not adapter.supports("write"):
        files = Guard.refusing_changes(files, UnsupportedError)
    name = type(adapter).__name__.removesuffix("Adapter").lower()
    return Stack(files, _state(files, history, adapter), Cache(), name, undo_ttl, excluded)


def _state(files: Adapter, history: Adapter | bool, home: Adapter) -> Adapter | None:
    """Return the directory for the history of `files`. By default it is `.vfs` in `home`."""
    if not isinstance(history, bool):
        return _separate_state(files, history)
    can_hold = history and home.supports("conditional_write")
    return StateDirectory(home, paths.STATE_DIRECTORY) if can_hold else None


def _git_stack(
    adapter: Adapter, files: Adapter, history: Adapter | bool, excluded: Rules, undo_ttl: timedelta
) -> Stack:
    """Take the revisions from git. The rest of the history lies beside its own files."""
    from vfs_core.adapters.git import GitAdapter
    from vfs_core.adapters.local import LocalAdapter
    from vfs_core.history.git import GitSupplier

    assert isinstance(adapter, GitAdapter)
    state = _state(files, history, LocalAdapter(adapter.branch.home, create="on_write"))
    if reason := adapter.read_only_because:
        files = Guard(files, read_only=AccessDeniedError, reason=reason)
        state = state and Guard(state, read_only=AccessDeniedError, reason=reason)
    supplier = None if state is None else GitSupplier.of(adapter, excluded)
    return Stack(files, state, Cache(), "git", undo_ttl, excluded, supplier=supplier)


def mount_stacks(members: Mapping[str, Stack], history: Adapter | None) -> Stack:
    """Build one stack that shows each of `members` at its path."""
    files = Router(Route(point, member.files) for point, member in members.items())
    excluded = hidden = protected = unknown = NO_RULES
    for point, member in members.items():
        covered = [other for other in members if other != point and paths.is_within(other, point)]
        excluded = excluded.plus(member.excluded.mounted(point, covered))
        hidden = hidden.plus(member.hidden.mounted(point, covered))
        protected = protected.plus(member.protected.mounted(point, covered))
        unknown = unknown.plus(member.unknown.mounted(point, covered))
    state = history and _separate_state(files, history)
    undo_ttl = max(member.undo_ttl for member in members.values())
    return Stack(files, state, Cache(), "mounts", undo_ttl, excluded, hidden, protected, unknown)


def _exclusions(lines: Iterable[str]) -> Rules:
    own = Rules.of(lines, folded=False)
    # Version control goes last, so that no `!` line can include it again.
    return Rules.of([*(own[0].patterns.lines if own else ()), *VERSION_CONTROL], folded=False)


def _separate_state(files: Adapter, store: Adapter) -> Adapter:
    state = StateDirectory(store, paths.SEPARATE_STATE_DIRECTORY)
    if overlap(files, "", state, ""):
        raise ConfigError("history= must lie outside the tree whose history it keeps")
    return state

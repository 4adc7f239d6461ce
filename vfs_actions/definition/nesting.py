"""Calls that an action makes with its own context, which join that action's transaction."""

from __future__ import annotations

from contextlib import ExitStack

from vfs_actions.definition.context import DEFAULT_FILESYSTEM, ActionContext
from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.policy import Policy, Views
from vfs_actions.definition.running import Transaction
from vfs_core import Filesystem, Recording


def enclosing(context: ActionContext) -> Transaction | None:
    """Return the transaction that a call on `context` must join, if any.

    Once an action's call has succeeded, as in `on_success`, its context is like the host's own.
    """
    outer: Transaction | None = context._transaction
    return None if outer is None or outer.success.is_set else outer


class NestedTransaction(Transaction):
    """Works on the filesystems that `outer` has opened, and leaves its effects to `outer`.

    So both policies' path rules apply, and its changes go to the outer draft or undo record.
    """

    def __init__(
        self, outer: Transaction, policy: Policy, context: ActionContext, paths: list[str]
    ) -> None:
        if not outer.is_running:
            raise ActionError("access_denied", "The action that was given this context has ended.")
        self.outer = outer
        self._outer_name = outer.name_of(context.resolve())
        super().__init__(policy, context, paths)
        self.deadline = min(self.deadline, outer.deadline)

    def views(self, name: str) -> Views:
        given = self.context.resolve(self._known(name))
        outer_name = self.outer.name_of(given)
        return self.policy.views_of(self.outer.current(outer_name) if outer_name else given)

    def open(self, name: str, writing: bool) -> Filesystem:
        # A preview changes nothing, so an action that only reads may still ask for one.
        if writing and self.is_writing and (self.outer.is_writing or not self._on_drafts):
            given = self.context.resolve(self._known(name))
            self.outer.open(self.outer.name_of(given) or DEFAULT_FILESYSTEM, True)
        return super().open(name, writing)

    def _record(self, fs: Filesystem, recordings: ExitStack) -> Filesystem:
        return fs

    @property
    def recording(self) -> Recording | None:
        fs = self.outer.current(self._outer_name) if self._outer_name else None
        return fs if isinstance(fs, Recording) else None

    @property
    def is_undoable(self) -> bool:
        return self.outer.is_undoable

    def is_approved_by(self, policy: Policy, approve: object) -> bool:
        return super().is_approved_by(policy, approve) or self.outer.is_approved_by(policy, approve)

    def known_version(self, path: str) -> str | None:
        if path not in self.versions and self._outer_name == DEFAULT_FILESYSTEM:
            return self.outer.known_version(path)
        return super().known_version(path)

    def succeed(self) -> None:
        if self._outer_name == DEFAULT_FILESYSTEM:
            self.outer.versions.update(self.versions)
        else:
            self._keep_versions()
        self.outer.undoes += self.undoes
        self.outer.callbacks += self.callbacks
        self.outer.wrote_history |= self.wrote_history

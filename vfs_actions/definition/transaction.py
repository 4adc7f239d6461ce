"""`Transaction`: one execution of an action, and how the calls that the action makes join it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from pydantic import BaseModel

from vfs_actions.definition.context import DEFAULT_FILESYSTEM, ActionContext
from vfs_actions.definition.errors import ActionError, listed, logger, quoted
from vfs_actions.definition.policy import Policy, Views
from vfs_actions.definition.runs import LedgerEntry
from vfs_core import AccessDeniedError, Draft, Filesystem, Recording


class Transaction:
    """One execution of an action: the filesystems that it opens, and its pending effects.

    It is read-only outside `writing`. A call may have several: one on drafts for the preview, and
    one for real.
    """

    #: What the action returned.
    output: BaseModel | str = ""
    key: str | None = None
    #: Whether the action's function is running, so that its own calls can join.
    is_running = False
    #: Whether one of those calls wrote history, which applying a draft would not carry over.
    wrote_history = False
    #: The `approve` function that decides on this change, and so on every part of it.
    approve: object = None
    #: Whether the caller has stopped waiting. A running command asks, and is then stopped.
    is_cancelled: Callable[[], bool] = staticmethod(lambda: False)
    _recordings: ExitStack | None = None

    def __init__(self, policy: Policy, context: ActionContext, paths: list[str]) -> None:
        self.policy = policy
        self.context = context
        self.paths = paths
        views = self.views(DEFAULT_FILESYSTEM)
        self.fs = views.readable
        self.view_id = views.id
        self.deadline = time.monotonic() + policy.search_seconds
        self.versions: dict[str, str | None] = {}
        #: Set once the call has succeeded. A callback sets it, because the callbacks are handed to
        #: whichever transaction applies this one's drafts.
        self.success = _Flag()
        self.callbacks: list[Callable[[], object]] = [self.success.set]
        self.records: list[Recording] = []
        self.drafts: dict[str, Draft] = {}
        #: The ids of the undo records that the action has reversed.
        self.undoes: list[str] = []
        #: For each version that an append made, the version that it extended.
        self.appends: dict[str, str] = {}
        self._opened: dict[object, Filesystem] = {}
        self._opening = threading.Lock()

    @contextmanager
    def writing(self, label: str, key: str | None, *, on_drafts: bool = False) -> Iterator[None]:
        """Allow changes, in one recording for each filesystem. If the block raises, all are undone.

        With `on_drafts`, each recording is made in a draft, so that a preview is refused for the
        same reasons as the real call.
        """
        self.key, self.label, self._on_drafts = key, label, on_drafts
        self.view_id = object()  # What it caches is never shared with another call.
        with ExitStack() as self._recordings:
            self.fs = self.open(DEFAULT_FILESYSTEM, True)
            yield

    def views(self, name: str) -> Views:
        """Return the filesystem called `name` under the policy, without any draft or recording."""
        return self.policy.views(self.context, self._known(name))

    def _known(self, name: str) -> str:
        if name != DEFAULT_FILESYSTEM and name not in self.context.filesystems:
            known = listed(self.context._filesystem_names)
            raise ActionError("not_found", f"No filesystem is named {quoted(name)}. Use {known}.")
        return name

    def current(self, name: str) -> Filesystem:
        """Return the filesystem called `name` as it is now, without opening it for writing."""
        views = self.views(name)
        return self._opened.get(views.id, views.writable)

    def name_of(self, fs: Filesystem) -> str | None:
        """Return the name of `fs`, if it is a filesystem of the host's or was opened from one."""
        for name in self.context._filesystem_names:
            if fs is self.current(name) or fs is self.context.resolve(name):
                return name
        return None

    @property
    def is_writing(self) -> bool:
        return self._recordings is not None

    @property
    def recording(self) -> Recording | None:
        """The recording that a draft of the context's own filesystem is applied into."""
        return self.fs if isinstance(self.fs, Recording) else None

    @property
    def has_callbacks(self) -> bool:
        """Whether the action has used `on_success`. The first callback is the one for `success`."""
        return len(self.callbacks) > 1

    @property
    def is_undoable(self) -> bool:
        return self.policy.undo

    def is_approved_by(self, policy: Policy, approve: object) -> bool:
        """Whether approving this change also covers an inner call on a toolkit with `approve`."""
        return policy is self.policy or approve == self.approve

    def known_version(self, path: str) -> str | None:
        return self.versions[path] if path in self.versions else self.context.versions.get(path)

    def open(self, name: str, writing: bool) -> Filesystem:
        """Return the filesystem called `name`, with the changes made so far."""
        views = self.views(name)
        if not writing:
            fs = self._opened.get(views.id)
            return views.readable if fs is None else fs.read_only()
        if self._recordings is None:
            raise AccessDeniedError("this action may only read")
        with self._opening:
            if (fs := self._opened.get(views.id)) is None:
                fs = views.writable
                is_writable = fs.supports("write")
                if is_writable and self._on_drafts:
                    fs = self.drafts[name] = fs.draft()
                if is_writable and self.policy.undo:
                    fs = self._record(fs, self._recordings)
                self._opened[views.id] = fs
        return fs

    def _record(self, fs: Filesystem, recordings: ExitStack) -> Filesystem:
        if not fs.supports("revisions"):
            raise ActionError(
                "unsupported",
                "This filesystem keeps no history, so a change could not be undone. The host must"
                " give it history=, or pass undo=False to the Toolkit.",
            )
        key = None if self._on_drafts else self.key
        if key and self.records:
            # Two names may share one history, where a second use of the key would wait for ever.
            key = f"{key}-{len(self.records)}"
        recording = fs.recording(
            self.label,
            key=key,
            actor=self.context.actor,
            group=self.context.undo_group,
            part_of=self.records[0].undo_id if self.records else None,
            max_bytes=self.policy.max_undo_bytes,
        )
        self.records.append(recordings.enter_context(recording))
        return self.records[-1]

    def succeed(self) -> None:
        """Carry out the pending effects: keep the noted versions, and run the callbacks."""
        self._keep_versions()
        # A draft's undo records are deleted with it, so the ledger must not expect to find them.
        if not isinstance(self.context.filesystem, Draft):
            self.context._ledger.extend(
                LedgerEntry(record.undo_id, self.label, datetime.now(UTC), tuple(self.undoes))
                for record in self.records
                if record.paths
            )
        run_callbacks(self.callbacks)

    def _keep_versions(self) -> None:
        for path, version in self.versions.items():
            if version is None:
                self.context.versions.pop(path, None)
            else:
                self.context.versions[path] = version


class _Flag:
    is_set = False

    def set(self) -> None:
        self.is_set = True


def run_callbacks(callbacks: Iterable[Callable[[], object]]) -> None:
    """Run `on_success` callbacks. A failure is only logged, since the change has been made."""
    for callback in callbacks:
        try:
            callback()
        except Exception:
            logger.exception("An on_success callback failed")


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

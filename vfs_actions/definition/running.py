"""What a running action needs: `RunningContext`, and the `Transaction` behind it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from vfs_actions.definition.context import DEFAULT_FILESYSTEM, ActionContext
from vfs_actions.definition.errors import ActionError, listed, logger, quoted
from vfs_actions.definition.ledger import Landed
from vfs_actions.definition.policy import Policy, Views
from vfs_actions.definition.seen import as_seen
from vfs_core import AccessDeniedError, Draft, Filesystem, Recording
from vfs_core.paths import is_within


class RunningContext(ActionContext):
    """The context that an action receives: the host's, with its files under the toolkit's policy.

    The toolkit makes one each time that it runs an action. A host never does. A call that the
    action makes with it, on any toolkit, is a part of the action's own call.
    """

    _transaction: Transaction

    def __init__(self, transaction: Transaction) -> None:
        vars(self).update(vars(transaction.context))
        self._transaction = transaction

    @property
    def fs(self) -> Filesystem:
        """The filesystem to work on. It is read-only unless the action declares `mutates`.

        Changes are recorded for undo. In a preview, they go to a draft.
        """
        return self._transaction.fs

    def named(self, name: str | None, *, writing: bool = False) -> Filesystem:
        """Return the filesystem called `name` under the same policy, read-only unless `writing`.

        Raises:
            ActionError: The context has no filesystem of that name.
        """
        return self._transaction.open(name or DEFAULT_FILESYSTEM, writing)

    def over(
        self, filesystem: Filesystem, *, filesystems: Mapping[str, Filesystem | str] | None = None
    ) -> ActionContext:
        transaction = self._transaction
        derived = transaction.context.over(filesystem, filesystems=filesystems)
        derived._transaction = transaction if transaction.name_of(filesystem) else None
        return derived

    def on_success(self, callback: Callable[[], object]) -> None:
        """Run `callback` once the call has succeeded: not after a dry run, a refusal or a replay.

        An action may run on a draft, or twice, so put every effect outside `fs` here.
        """
        self._transaction.callbacks.append(callback)

    @property
    def request_key(self) -> str | None:
        """For a change with a `request_id`, a digest that is the same each time it is sent."""
        return self._transaction.key

    @property
    def max_chars(self) -> int:
        """The length of the longest text that fits in one answer."""
        return self._transaction.policy.max_chars

    @property
    def deadline(self) -> float:
        """The `time.monotonic()` at which a search should stop and return what it has."""
        return self._transaction.deadline

    def note_version(self, path: str, version: str | None) -> None:
        """Note that the model has seen this `version` of `path`, or with `None` that it is gone.

        Overwriting any other version is then a conflict. The note is kept if the call succeeds.
        """
        self._transaction.versions[path] = version

    def known_version(self, path: str) -> str | None:
        """Return the version of `path` that the model last saw, if any.

        If the file has a new version but the same bytes, as after a `touch`, return the new one.
        """
        known = self._transaction.known_version(path)
        return None if known is None else as_seen(known).current_version(self.fs, path)

    def known_paths(self, directory: str) -> list[str]:
        """Return the files at or below `directory` of which the model has seen a version."""
        return [path for path in list(self.versions) if is_within(path, directory)]

    def converter_for(self, path: str) -> Callable[[bytes], str] | None:
        """Return the one of the toolkit's `converters` that gives the text of `path`, if any."""
        for suffix, converter in self._transaction.policy.converters.items():
            if path.lower().endswith(suffix):
                return converter
        return None

    def note_paths(self, paths: Iterable[str]) -> None:
        """Add `paths` to the audit event, which starts with the call's `VirtualPath` arguments."""
        self._transaction.paths += paths

    def remember(self, key: Hashable, value: object, size: int) -> None:
        """Cache `value`, of about `size` bytes, for later read-only calls on this filesystem.

        Nothing is dropped when files change, so `key` must hold a version or come from a cursor.
        """
        transaction = self._transaction
        transaction.policy.cache.put((transaction.view_id, key), value, size)

    def recall(self, key: Hashable) -> Any:
        """Return what `remember` cached under `key`, or `None`."""
        transaction = self._transaction
        return transaction.policy.cache.get((transaction.view_id, key))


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
    is_cancelled: Callable[[], bool] = bool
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
        #: Set by the first callback, so also when another transaction lands this one's changes.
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
        self.view_id = object()  # Nothing that is cached may outlast these changes.
        with ExitStack() as self._recordings:
            self.fs = self.open(DEFAULT_FILESYSTEM, True)
            yield

    def views(self, name: str) -> Views:
        """Return the filesystem called `name` under the policy, without any draft or recording."""
        return self.policy.views(self.context, self._known(name))

    def _known(self, name: str) -> str:
        if name != DEFAULT_FILESYSTEM and name not in self.context.filesystems:
            known = listed([DEFAULT_FILESYSTEM, *self.context.filesystems])
            raise ActionError("not_found", f"No filesystem is named {quoted(name)}. Use {known}.")
        return name

    def current(self, name: str) -> Filesystem:
        """Return the filesystem called `name` as it is now, without opening it for writing."""
        views = self.views(name)
        return self._opened.get(views.id, views.writable)

    def name_of(self, fs: Filesystem) -> str | None:
        """Return the name of `fs`, if it is a filesystem of the host's or was opened from one."""
        for name in (DEFAULT_FILESYSTEM, *self.context.filesystems):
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
    def is_undoable(self) -> bool:
        return self.policy.undo

    def is_approved_by(self, policy: Policy, approve: object) -> bool:
        """Whether the approval of this change stands for that of a toolkit's `approve`."""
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
        # A draft's records end with the draft, so their absence will mean nothing.
        if not isinstance(self.context.filesystem, Draft):
            self.context._ledger.extend(
                Landed(record.undo_id, self.label, datetime.now(UTC), tuple(self.undoes))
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

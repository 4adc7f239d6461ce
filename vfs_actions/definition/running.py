"""The filesystems of one run of an action: read-only, recorded, or drafts for a preview."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from vfs_actions.definition.context import DEFAULT_FILESYSTEM
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.policy import Policy, Views
from vfs_actions.replies.wording import listed
from vfs_core import AccessDeniedError, Draft, Filesystem, Recording

if TYPE_CHECKING:
    from vfs_actions.definition.context import ActionContext

#: Ends the label of a record in another filesystem, before the id that undoes them together.
PART_OF = ", part of "


class Access:
    """What an action reaches through its context. This one only reads."""

    def __init__(self, policy: Policy, context: ActionContext) -> None:
        self.policy = policy
        self.context = context
        views = policy.views(context)
        self.fs = views.readable
        self.view_id = views.id
        self.deadline = time.monotonic() + policy.search_seconds
        self.key: str | None = None
        self.versions: dict[str, str | None] = {}
        self.paths: list[str] = []
        self.callbacks: list[Callable[[], object]] = []

    def open(self, name: str, writing: bool) -> Filesystem:
        views = self.views(name)
        if writing:
            raise AccessDeniedError("this action may only read")
        return views.readable

    def views(self, name: str) -> Views:
        if name != DEFAULT_FILESYSTEM and name not in self.context.filesystems:
            known = listed([DEFAULT_FILESYSTEM, *self.context.filesystems])
            raise ActionError("not_found", f"No filesystem is named {quoted(name)}. Use {known}.")
        return self.policy.views(self.context, name)


class WriteAccess(Access):
    """Opens a recording on each filesystem that is written. All end when `recordings` does."""

    def __init__(
        self,
        policy: Policy,
        context: ActionContext,
        label: str,
        key: str | None,
        recordings: ExitStack,
    ) -> None:
        super().__init__(policy, context)
        self.key = key
        self.view_id = object()
        self.records: list[Recording] = []
        self._label = label
        self._recordings = recordings
        self._opened: dict[object, Filesystem] = {}
        self.fs = self.open(DEFAULT_FILESYSTEM, True)

    def open(self, name: str, writing: bool) -> Filesystem:
        views = self.views(name)
        fs = self._opened.get(views.id)
        if not writing:
            return views.readable if fs is None else fs.read_only()
        if fs is None:
            fs = views.writable
            if fs.supports("write"):
                fs = self._begin(name, fs)
            self._opened[views.id] = fs
        return fs

    def _begin(self, name: str, fs: Filesystem) -> Filesystem:
        return self._record(fs, self.key)

    def _record(self, fs: Filesystem, key: str | None) -> Filesystem:
        if not self.policy.undo:
            return fs
        if not fs.supports("revisions"):
            raise ActionError(
                "unsupported",
                "This filesystem keeps no history, so a change could not be undone. The host must"
                " give it history=, or pass undo=False to the Toolkit.",
            )
        if self.records:
            # A key of its own, in case two names share one history and would wait for each other.
            label, key = (
                self._label + PART_OF + self.records[0].undo_id,
                key and f"{key}-{len(self.records)}",
            )
        else:
            label = self._label
        recording = fs.recording(
            label,
            key=key,
            actor=self.context.actor,
            group=self.context.undo_group,
            max_bytes=self.policy.max_undo_bytes,
        )
        self.records.append(self._recordings.enter_context(recording))
        return self.records[-1]


class DraftAccess(WriteAccess):
    """The same over drafts, so that a preview is refused whatever the real call would be."""

    def __init__(
        self,
        policy: Policy,
        context: ActionContext,
        label: str,
        key: str | None,
        recordings: ExitStack,
        drafts: dict[str, Draft],
    ) -> None:
        self.drafts = drafts
        super().__init__(policy, context, label, key, recordings)

    def _begin(self, name: str, fs: Filesystem) -> Filesystem:
        self.drafts[name] = fs.draft()
        return self._record(self.drafts[name], None)

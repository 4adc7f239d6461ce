"""An action that has run on drafts: its `Preview`, and landing exactly that."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from vfs_actions.definition.action import Action
from vfs_actions.definition.context import DEFAULT_FILESYSTEM, fingerprint
from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.paths import entry_at
from vfs_actions.definition.results import Preview
from vfs_actions.definition.running import DraftAccess, WriteAccess
from vfs_actions.text.diffs import describe_change
from vfs_core import Change, Draft, Filesystem, NotFoundError, Recording, VFSError
from vfs_core._support.concurrency import in_parallel

MAX_DIFF_CHARS = 1_000_000
_READERS = 8


class Rehearsal:
    def __init__(
        self,
        action: Action,
        params: BaseModel,
        call_id: str,
        access: DraftAccess,
        output: BaseModel | str,
    ) -> None:
        self._action = action
        self._access = access
        self._output = output
        self._params = params
        arguments = params.model_dump(mode="json", by_alias=True, exclude_unset=True)
        self.preview = _preview(action.name, arguments, call_id, access)

    @cached_property
    def writes_history(self) -> bool:
        """Whether applying the drafts would lose something, such as a revision made in one."""
        declared = self._action.writes_history
        if declared(self._params) if callable(declared) else declared:
            return True
        return any(map(self._made_a_revision, self._access.drafts))

    def _made_a_revision(self, name: str) -> bool:
        draft = self._access.drafts[name]
        for newest in draft.list_revisions(limit=1) if draft.supports("revisions") else ():
            try:
                self._access.views(name).readable.at(newest.id)
            except NotFoundError:
                return True
        return False

    def apply(self, access: WriteAccess) -> BaseModel | str:
        """Land the drafts, and restate the versions that they gave as the real files' versions."""
        drafted, output = self._access, self._output
        given = {path: version for path, version in drafted.versions.items() if version}
        reported_path, reported = getattr(output, "path", None), getattr(output, "version", None)
        if isinstance(reported_path, str) and isinstance(reported, str):
            given[reported_path] = reported
        contents = {}
        for path in given if DEFAULT_FILESYSTEM in drafted.drafts else ():
            # A host's action may mean something else by `path` and `version`.
            with suppress(VFSError):
                contents[path] = _content_of(drafted.drafts[DEFAULT_FILESYSTEM], path)
        for name, draft in drafted.drafts.items():
            target = access.open(name, True)
            draft.apply(self._action.name, into=target if isinstance(target, Recording) else None)
        access.callbacks = drafted.callbacks
        access.versions = dict(drafted.versions)
        for path, (content, version) in contents.items():
            landed, real_version = _content_of(access.fs, path)
            if (landed, given[path]) != (content, version):
                continue
            if access.versions.get(path) == version:
                access.versions[path] = real_version
            if isinstance(output, BaseModel) and reported == version:
                output = output.model_copy(update={"version": real_version})
        return output

    def require_same_changes(self, access: WriteAccess) -> None:
        """For an action that had to run again for real. Raising puts its recordings back."""
        if len(access.records) != len(self._access.records):
            raise stale_preview()
        for real, drafted in zip(access.records, self._access.records, strict=True):
            if real.paths != drafted.paths or _differ(real, drafted, real.paths):
                raise stale_preview()
        # What a rollback replaced is in the revision before its own.
        for name, draft in self._access.drafts.items():
            if self._made_a_revision(name):
                live = access.open(name, False)
                changed = [change.path for change in draft.changes()]
                if _differ(_previous_revision(live), _previous_revision(draft), changed):
                    raise stale_preview()


def stale_preview() -> ActionError:
    return ActionError(
        "conflict",
        "The files have changed since this call was previewed, so nothing was done."
        " Read them again, then repeat the call.",
    )


def _previous_revision(fs: Filesystem) -> Filesystem:
    return fs.at(fs.list_revisions(limit=2)[-1])


def _differ(one: Filesystem, other: Filesystem, paths: Iterable[str]) -> bool:
    return any(in_parallel(lambda path: _state(one, path) != _state(other, path), paths, _READERS))


def _preview(action: str, arguments: dict[str, Any], call_id: str, access: DraftAccess) -> Preview:
    changes: list[Change] = []
    diffs: list[str] = []
    digest = hashlib.sha256(fingerprint(call_id, access.context.tenant).encode())
    room = MAX_DIFF_CHARS
    for name, draft in access.drafts.items():
        base = access.views(name).readable
        prefix = "" if name == DEFAULT_FILESYSTEM else f"{name}:"
        for change, before, after in _states(base, draft):
            digest.update(fingerprint(name, change.path, before, after).encode())
            changes.append(change._replace(path=prefix + change.path))
            if room > 0:
                heading = f"In {name}:\n" if prefix else ""
                diffs.append(heading + _describe(base, draft, change, before == after))
                room -= len(diffs[-1])
    diff = "".join(diffs)
    if room < 0 or len(diffs) < len(changes):
        diff = f"{diff[:MAX_DIFF_CHARS]}\n[The diff is cut here. The list of changes is whole.]\n"
    return Preview(action, arguments, changes, diff, digest.hexdigest()[:32])


def _describe(base: Filesystem, draft: Draft, change: Change, same_content: bool) -> str:
    if same_content and change.entry_kind != "symlink" and base.supports("visibility"):
        before, after = base.get_visibility(change.path), draft.get_visibility(change.path)
        if before != after:
            return f"Visibility of {change.path!r}: {before} -> {after}\n"
    return describe_change(base, draft, change)


def _states(base: Filesystem, draft: Draft) -> Iterator[tuple[Change, str | None, str | None]]:
    def both(change: Change) -> tuple[Change, str | None, str | None]:
        before = None if change.kind == "added" else _state(base, change.path)
        after = None if change.kind == "deleted" else _state(draft, change.path)
        return change, before, after

    return in_parallel(both, draft.changes(), _READERS)


def _state(fs: Filesystem, path: str) -> str | None:
    entry = entry_at(fs, path, follow_links=False)
    kind = None if entry is None else entry.kind
    if kind == "symlink":
        return f"link to {fs.read_link(path)}"
    return _content_of(fs, path)[0] if kind == "file" else kind


def _content_of(fs: Filesystem, path: str) -> tuple[str, str]:
    """The hash of a file's bytes, and the version that held them."""
    content = hashlib.sha256()
    with fs.open(path) as reader:
        while chunk := reader.read(1 << 20):
            content.update(chunk)
        return content.hexdigest(), reader.entry.version

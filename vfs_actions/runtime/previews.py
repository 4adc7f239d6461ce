"""Previews: describing what an action did to its drafts, and applying exactly that."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pydantic import BaseModel

from vfs_actions.definition.context import DEFAULT_FILESYSTEM, fingerprint
from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.paths import entry_at
from vfs_actions.definition.results import Preview
from vfs_actions.definition.running import Transaction
from vfs_actions.text.diffs import describe_change
from vfs_core import Change, Draft, Filesystem, NotFoundError, Recording, VFSError
from vfs_core._support.concurrency import in_parallel

_MAX_DIFF_CHARS = 1_000_000
_READERS = 8


def preview_of(action: str, params: BaseModel, call_id: str, drafted: Transaction) -> Preview:
    """Describe what the drafts hold. The digest covers each path's content before and after."""
    arguments = params.model_dump(mode="json", by_alias=True, exclude_unset=True)
    changes: list[Change] = []
    diffs: list[str] = []
    digest = hashlib.sha256(fingerprint(call_id, drafted.context.tenant).encode())
    room = _MAX_DIFF_CHARS
    for name, draft in drafted.drafts.items():
        base = drafted.views(name).readable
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
        diff = f"{diff[:_MAX_DIFF_CHARS]}\n[The diff is cut here. The list of changes is whole.]\n"
    return Preview(action, arguments, changes, diff, digest.hexdigest()[:32])


def apply_drafts(drafted: Transaction, real: Transaction, label: str) -> None:
    """Apply the drafts inside `real`, and give it their output, callbacks and noted versions.

    A version that the action took from a draft is replaced with that of the real file.
    """
    output = drafted.output
    given = {path: version for path, version in drafted.versions.items() if version}
    reported_path, reported = getattr(output, "path", None), getattr(output, "version", None)
    if isinstance(reported_path, str) and isinstance(reported, str):
        given[reported_path] = reported
    contents = {}
    for path in given if DEFAULT_FILESYSTEM in drafted.drafts else ():
        # A host's action may mean something else by `path` and `version`.
        with suppress(VFSError):
            contents[path] = _hash_and_version(drafted.drafts[DEFAULT_FILESYSTEM], path)
    for name, draft in drafted.drafts.items():
        target = real.open(name, True)
        draft.apply(label, into=target if isinstance(target, Recording) else None)
    real.callbacks = drafted.callbacks
    real.versions = dict(drafted.versions)
    for path, (content, version) in contents.items():
        landed, real_version = _hash_and_version(real.fs, path)
        if (landed, given[path]) != (content, version):
            continue
        if real.versions.get(path) == version:
            real.versions[path] = real_version
        if isinstance(output, BaseModel) and reported == version:
            output = output.model_copy(update={"version": real_version})
    real.output = output


def require_same_changes(drafted: Transaction, real: Transaction) -> None:
    """Raise unless the action's real run made the same changes as its run on the drafts."""
    if len(real.records) != len(drafted.records):
        raise stale_preview()
    for made, shown in zip(real.records, drafted.records, strict=True):
        if made.paths != shown.paths or _differ(made, shown, made.paths):
            raise stale_preview()
    # A rollback first commits what it is about to replace, so compare those revisions too.
    for name, draft in drafts_with_revisions(drafted).items():
        live = real.open(name, False)
        changed = [change.path for change in draft.changes()]
        if _differ(_previous_revision(live), _previous_revision(draft), changed):
            raise stale_preview()


def drafts_with_revisions(drafted: Transaction) -> dict[str, Draft]:
    """Return, by name, the drafts in which the action committed."""
    drafts = drafted.drafts.items()
    return {name: d for name, d in drafts if has_own_revision(d, drafted.views(name).readable)}


def has_own_revision(draft: Draft, base: Filesystem) -> bool:
    """Whether a revision was made in `draft`. Applying the draft would not carry it over."""
    for newest in draft.list_revisions(limit=1) if draft.supports("revisions") else ():
        try:
            base.at(newest.id)
        except NotFoundError:
            return True
    return False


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
    """Return a value that identifies what is at `path`, for comparing two filesystems."""
    entry = entry_at(fs, path, follow_links=False)
    kind = None if entry is None else entry.kind
    if kind == "symlink":
        return f"link to {fs.read_link(path)}"
    return _hash_and_version(fs, path)[0] if kind == "file" else kind


def _hash_and_version(fs: Filesystem, path: str) -> tuple[str, str]:
    content = hashlib.sha256()
    with fs.open(path) as reader:
        while chunk := reader.read(1 << 20):
            content.update(chunk)
        return content.hexdigest(), reader.entry.version

"""From the drafts that an action ran on to a `Preview`."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from vfs_actions.access import Access
from vfs_actions.context import DEFAULT_FILESYSTEM, fingerprint
from vfs_actions.results import Preview
from vfs_actions.text.changes import describe_change
from vfs_core import Change, Draft, Filesystem, NotDirectoryError, NotFoundError
from vfs_core.concurrency import in_parallel

MAX_DIFF_CHARS = 1_000_000
_READERS = 8


def preview(
    action: str,
    arguments: dict[str, Any],
    call_id: str,
    access: Access,
    drafts: Mapping[str, Draft],
) -> Preview:
    changes: list[Change] = []
    diffs: list[str] = []
    digest = hashlib.sha256(fingerprint(call_id, access.context.tenant).encode())
    room = MAX_DIFF_CHARS
    for name, draft in drafts.items():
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
    try:
        kind = fs.stat(path, follow_links=False).kind
    except (NotFoundError, NotDirectoryError):
        return None
    if kind == "symlink":
        return f"link to {fs.read_link(path)}"
    return content_of(fs, path)[0] if kind == "file" else kind


def content_of(fs: Filesystem, path: str) -> tuple[str, str]:
    """The hash of a file's bytes, and the version that held them."""
    content = hashlib.sha256()
    with fs.open(path) as reader:
        while chunk := reader.read(1 << 20):
            content.update(chunk)
        return content.hexdigest(), reader.entry.version
